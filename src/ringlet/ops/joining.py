"""Joining tensors along an axis, and taking them apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from ringlet.graph import DType, Shape, Tensor, round_half_away
from ringlet.kernel import Expr, View, lookup
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    INDICES,
    MICRO,
    AxisRoles,
    Compose,
    Fault,
    Input,
    Inputs,
    Move,
    Moving,
    Operand,
    Option,
    Output,
    Outputs,
    Runtimes,
    Scales,
    activated,
    fused_activation,
    operator,
    requantize,
    same_parameters,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import integers, listed, replaced, span


def _pieces(whole: View, axis: int, sizes: Sequence[int]) -> list[View]:
    starts = accumulate(sizes, initial=0)
    return [span(whole, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@operator("CONCATENATION")
class Concatenation(Limited, Moving):
    """Joins tensors along one of their axes."""

    inputs = Inputs(ANY)
    output = Output(inputs)
    axis = Option(0)
    activation = fused_activation()
    scales = Scales.JOINED
    runtimes = Runtimes(
        litert=EVERY_TYPE,
        micro="float32 int8 int16 int32 int64 bool",
        litert_rescales="uint8",
    )
    micro_limits = Limits(rank=6)

    def check(self) -> Iterator[Fault]:
        if self.activation != "NONE" and self.output.tensor.dtype in ("bool", "complex64"):
            found = f"has type {self.output.tensor.dtype}; expected real numbers"
            yield self.output.fault("type", f"{found} under the activation {self.activation}")

    def _joined(self) -> tuple[int, list[int]]:
        """The axis and each input's size along it. Scalars join into a vector."""
        shapes = [each.shape or (1,) for each in self.inputs]
        axis = self.inputs[0].axis(self.axis, len(shapes[0]))
        for input, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) != len(shapes[0]) or replaced(shape, axis) != replaced(shapes[0], axis):
                expected = f"{list(shapes[0])}, as inputs[0], with any size along axis {axis}"
                raise input.fault("shape", f"has shape {list(input.shape)}; expected {expected}")
        return axis, [shape[axis] for shape in shapes]

    def axis_roles(self) -> AxisRoles | None:
        return AxisRoles(axes=("axis",))

    def shapes(self) -> Sequence[Shape]:
        axis, sizes = self._joined()
        return [replaced(self.inputs[0].shape, axis, sum(sizes))]

    def _places(self) -> Iterator[tuple[View, Operand]]:
        return zip(_pieces(self.output, *self._joined()), self.inputs, strict=True)

    def _is_copied(self, input: Operand) -> bool:
        return self.activation == "NONE" and same_parameters(input, self.output)

    def moves(self) -> Iterator[Move]:
        return (Move(place, input) for place, input in self._places() if self._is_copied(input))

    def emit(self) -> None:
        super().emit()
        for place, input in self._places():
            if not self._is_copied(input):
                place.assign(input.converted(place.dtype, partial(self._converted, input)))

    def _converted(self, input: Operand, code: Expr) -> Expr:
        output = self.output
        with np.errstate(over="ignore"):
            ratio = np.float32(input.scale) * (1 / np.float32(output.scale))
        if input.dtype is DType.UINT8 and not same_parameters(input, output) and ratio < 2**16:
            # LiteRT rescales uint8 here, and only here, in float32. A table spares devices that.
            reals = np.arange(256, dtype=np.float32) * ratio + ratio * -input.zero_point
            table = (round_half_away(reals) + output.zero_point).clip(0, 255)
            code = lookup(table.astype(np.uint8), code)
        else:
            code = requantize(code, input, output)
        return code if self.activation == "NONE" else activated(code, self.activation, output)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if self.activation != "NONE":
            yield "a fused activation"
        if any(not input.rank and not input.is_constant for input in self.inputs):
            yield "scalar inputs"
        if target == MICRO and len(self.inputs) > 10:
            yield "more than 10 inputs"

    def prefers_parts(self, dtype: DType) -> bool:
        return self.activation != "NONE"

    def parts(self, add: Compose) -> Tensor | None:
        if self.activation == "NONE":
            return None
        return add(self.activation, add(self.name, *self.inputs, axis=self.axis))


@operator("PACK")
class Pack(Moving):
    """Stacks tensors of one shape along a new axis."""

    inputs = Inputs(ANY)
    output = Output(inputs)
    axis = Option(0)
    values_count = Option(0)
    scales = Scales.JOINED
    runtimes = Runtimes(
        litert="float32 int8 uint8 int16 int32 int64", micro="float32 int8 int16 int32 int64"
    )

    def check(self) -> Iterator[Fault]:
        if self.values_count != len(self.inputs):
            found = f"values_count is {self.values_count}"
            yield Fault("option", f"{found}; expected {len(self.inputs)}, the number of inputs")
        for input in self.inputs:
            input.expect_shape(*self.inputs[0].shape)

    @property
    def _new_axis(self) -> int:
        return self.inputs[0].axis(self.axis, self.inputs[0].rank + 1)

    def shapes(self) -> Sequence[Shape]:
        shape, axis = self.inputs[0].shape, self._new_axis
        return [(*shape[:axis], len(self.inputs), *shape[axis:])]

    def moves(self) -> Iterator[Move]:
        for position, input in enumerate(self.inputs):
            yield Move(self.output.at(self._new_axis, position), input)


class Splitting(Moving):
    """Each output is one view of the input, and an option says how many there are."""

    input: Input
    outputs: Outputs
    count: Option[int]
    scales = Scales.KEPT

    def pieces(self) -> Sequence[View]:
        raise NotImplementedError

    def output_types(self) -> Sequence[DType]:
        return list(super().output_types()) * self.count

    def check(self) -> Iterator[Fault]:
        if self.count != len(self.outputs):
            found = f"{type(self).count.key} is {self.count}"
            yield Fault("option", f"{found}; expected {len(self.outputs)}, the number of outputs")

    def shapes(self) -> Sequence[Shape]:
        return [part.shape for part in self.pieces()]

    def moves(self) -> Iterator[Move]:
        return map(Move, self.outputs, self.pieces())


class _Cutting(Splitting):
    axis: Input
    count = Option(1, key="num_splits")
    runtimes = Runtimes(
        litert="float32 int8 uint8 int16 int32 int64", micro="float32 int8 int16 int32"
    )

    def axis_roles(self) -> AxisRoles | None:
        return AxisRoles(axes=("axis",))

    @property
    def _axis(self) -> int:
        return self.input.axis(integers(self.axis, 1)[0])


@operator("SPLIT")
class Split(_Cutting):
    """Cuts a tensor into equal parts along an axis."""

    axis = Input(INDICES, static=True)
    input = Input(ANY)
    outputs = Outputs(input)

    def pieces(self) -> Sequence[View]:
        axis = self._axis
        size, rest = divmod(self.input.shape[axis], self.count)
        if rest:
            expected = f"a multiple of {self.count} along axis {axis}"
            found = f"has shape {list(self.input.shape)}"
            raise self.input.fault("shape", f"{found}; expected {expected}")
        return _pieces(self.input, axis, [size] * self.count)


@operator("SPLIT_V")
class SplitV(_Cutting):
    """Cuts a tensor into parts of the given sizes. A size of -1 takes the rest."""

    input = Input(ANY)
    sizes = Input(INDICES, rank=1, static=True)
    axis = Input(INDICES, static=True)
    outputs = Outputs(input)

    def pieces(self) -> Sequence[View]:
        axis = self._axis
        given, total = integers(self.sizes, self.count, least=-1), self.input.shape[axis]
        rest = total - sum(given) - given.count(-1)
        if rest < 0 or given.count(-1) > 1 or (rest and -1 not in given):
            expected = f"a sum of {total}, the input's size along axis {axis}, and at most one -1"
            raise self.sizes.fault("shape", f"holds {listed(given)}; expected {expected}")
        return _pieces(self.input, axis, [rest if size == -1 else size for size in given])


@operator("UNPACK")
class Unpack(Splitting):
    """Takes a tensor apart along an axis, which the outputs lack."""

    input = Input(ANY)
    outputs = Outputs(input)
    axis = Option(0)
    count = Option(1, key="num")
    runtimes = Runtimes(
        litert="float32 int8 uint8 int16 int32 bool", micro="float32 int8 int16 int32"
    )

    def pieces(self) -> Sequence[View]:
        axis = self.input.axis(self.axis)
        self.input.expect_shape(*replaced(self.input.shape, axis, self.count))
        return [self.input.at(axis, position) for position in range(self.count)]
