"""The same elements under another shape, or in another order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ringlet.graph import Shape
from ringlet.kernel import View
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    INDICES,
    MICRO,
    Fault,
    Input,
    Option,
    OptionalInput,
    Output,
    Runtimes,
    operator,
    same_parameters,
)
from ringlet.ops.limits import Limits
from ringlet.ops.moving import Rearranging, integers, listed, span


@operator("RESHAPE")
class Reshape(Rearranging):
    """The same elements under the shape of the second input, or else of the option."""

    shape = OptionalInput(INDICES, static=True)
    new_shape: Option[Shape] = Option(())
    runtimes = Runtimes(litert=EVERY_TYPE, micro=EVERY_TYPE)
    litert_limits = Limits(int32=True)

    def _requested(self) -> Shape:
        if self.shape is not None and self.shape.rank == 1:
            return self.shape.integers
        # Old converters wrote [0] for a scalar, and some write nothing but the output's shape.
        if self.new_shape == (0,) and self.input.size:
            return ()
        return self.new_shape or self.output.shape

    def source(self) -> View:
        shape, size = self._requested(), self.input.size
        if len(shape) <= 32 and min(shape, default=0) >= -1 and shape.count(-1) <= 1:
            # Beside an empty axis any size would fit, so the axes that are not empty decide.
            total = math.prod(filter(None, self.input.shape)) if 0 in shape else size
            missing = total // abs(math.prod(filter(None, shape)))
            complete = [missing if each == -1 else each for each in shape]
            if math.prod(complete) == size:
                return self.input.reshaped(*complete)
        found = f"the input has shape {list(self.input.shape)} and the new shape is {listed(shape)}"
        expected = f"{size:,} elements, and at most one size of -1"
        raise Fault("shape", f"{found}; expected {expected}", tensor=self.output.tensor)


@operator("SQUEEZE")
class Squeeze(Rearranging):
    """Drops the given axes of size 1, or all of them."""

    squeeze_dims: Option[Shape] = Option(())
    runtimes = Runtimes(litert=EVERY_TYPE, micro=EVERY_TYPE)

    def source(self) -> View:
        shape = self.input.shape
        dropped = {self.input.axis(axis) for axis in self.squeeze_dims}
        for axis in dropped:
            if shape[axis] != 1:
                found = f"has shape {list(shape)}; expected size 1 along axis {axis}"
                raise self.input.fault("shape", found)
        dropped = dropped or {axis for axis, size in enumerate(shape) if size == 1}
        return self.input.reshaped(*[n for axis, n in enumerate(shape) if axis not in dropped])


@operator("EXPAND_DIMS")
class ExpandDims(Rearranging):
    """Inserts an axis of size 1."""

    axis = Input(INDICES, static=True)
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16")
    micro_limits = Limits(int32=True)

    def source(self) -> View:
        shape = self.input.shape
        axis = self.input.axis(integers(self.axis, 1)[0], len(shape) + 1)
        return self.input.reshaped(*shape[:axis], 1, *shape[axis:])


@operator("TRANSPOSE")
class Transpose(Rearranging):
    """Puts the axes in another order."""

    permutation = Input(INDICES, rank=1, static=True)
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16")
    litert_limits = Limits(int32=True)
    micro_limits = Limits(rank=5, int32=True)

    def source(self) -> View:
        given = integers(self.permutation, self.input.rank)
        axes = [self.input.axis(axis) for axis in given]
        if len(set(axes)) < len(axes):
            raise self.permutation.fault("axis", f"is {listed(given)}; expected each axis once")
        return self.input.transposed(axes)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if target == MICRO and (self.permutation.data < 0).any():
            yield "a negative axis"


@operator("REVERSE_V2")
class Reverse(Rearranging):
    """Reverses the order along the given axes."""

    axes = Input(INDICES, rank=range(2), static=True)
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16")
    litert_limits = Limits(int32=True)
    micro_limits = Limits(rank=6, int32=True)

    def source(self) -> View:
        axes = {self.input.axis(axis) for axis in self.axes.integers}
        if len(axes) < self.axes.size:
            found = f"holds {listed(self.axes.integers)}; expected no axis twice"
            raise self.axes.fault("axis", found)
        view: View = self.input
        for axis in axes:
            view = span(view, axis, view.shape[axis] - 1, view.shape[axis], -1)
        return view

    def unsupported_forms(self, target: str) -> Iterator[str]:
        axes = [self.input.axis(axis) for axis in self.axes.integers]
        if not axes or max(axes) - min(axes) >= len(axes):
            yield "axes that are not one unbroken run"


@operator("DENSIFY")
class Densify(Rearranging):
    """A sparse constant as a dense one. Ringlet expands every sparse constant before it runs."""

    input = Input(ANY, per_channel=True)
    output = Output(input, per_channel=True)
    runtimes = Runtimes(litert="float32 float16 int8")

    def source(self) -> View:
        if not same_parameters(self.input, self.output):
            found = f"has {self.output.quant}; expected the input's {self.input.quant}"
            raise self.output.fault("scale", found)
        return self.input
