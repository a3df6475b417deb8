"""Making tensors from shapes and single values, and shapes from tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from ringlet.graph import DType, Shape, Tensor
from ringlet.kernel import constant, select
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    FLOAT,
    INDICES,
    INT32,
    Compose,
    Input,
    Operator,
    Option,
    Output,
    Runtimes,
    Scales,
    operator,
    real_zero,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import element, expect_count, integers, sizes_in


@operator("FILL")
class Fill(Operator):
    """A tensor of the given shape that holds one value."""

    shape = Input(INDICES, rank=1, static=True)
    value = Input(ANY)
    output = Output(value)
    scales = Scales.KEPT
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int32")

    def shapes(self) -> Sequence[Shape]:
        expect_count(self.value, 1)
        return [sizes_in(self.shape)]

    def emit(self) -> None:
        for index in self.output.indices():
            self.output[index] = element(self.value, self.output)


@operator("ZEROS_LIKE")
class ZerosLike(Operator):
    """Real zeros in the shape of the input.

    tflite-micro writes the code 0; Ringlet writes the zero point.
    """

    input = Input(ANY)
    output = Output(input)
    scales = Scales.KEPT
    reads_values = False
    runtimes = Runtimes(litert="float32 int32 int64", micro="float32 int32 int64")

    def shapes(self) -> Sequence[Shape]:
        return [self.input.shape]

    def emit(self) -> None:
        self.output.assign(real_zero(self.output))


@operator("ONE_HOT")
class OneHot(Limited):
    """A new axis that is `on` at each index and `off` elsewhere; all `off` if out of range."""

    indices = Input(INDICES)
    depth = Input(INDICES, static=True)
    on = Input(ANY)
    off = Input(on)
    output = Output(on)
    axis = Option(-1)
    scales = Scales.JOINED
    takes_epilogue = True
    runtimes = Runtimes(litert="float32 int8 uint8 int32 int64 bool")

    @property
    def _new_axis(self) -> int:
        return self.indices.axis(self.axis, self.indices.rank + 1)

    def shapes(self) -> Sequence[Shape]:
        expect_count(self.on, 1)
        expect_count(self.off, 1)
        shape, axis = self.indices.shape, self._new_axis
        return [shape[:axis] + integers(self.depth, 1, least=0) + shape[axis:]]

    def emit(self) -> None:
        output, axis = self.output, self._new_axis
        for index in output.indices():
            chosen = self.indices[index[:axis] + index[axis + 1 :]]
            is_on = chosen == index[axis].cast(chosen.dtype)
            output[index] = select(is_on, element(self.on, output), element(self.off, output))

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if self.axis < -1:
            yield "an axis below -1"

    def parts(self, add: Compose) -> Tensor:
        axis = self.axis % self.output.rank
        depth, after = self.output.shape[axis], self.output.rank - axis - 1
        classes = np.arange(depth, dtype=self.indices.dtype.numpy).reshape(-1, *[1] * after)
        is_on = add("EQUAL", add("EXPAND_DIMS", self.indices, axis), classes)
        return add("SELECT_V2", is_on, self.on, self.off)


@operator("RANGE")
class Range(Operator):
    """Evenly spaced numbers from a start up to a limit, which is left out.

    LiteRT adds the step again and again, so its floats drift; Ringlet multiplies.
    """

    start = Input(FLOAT | INDICES, static=True)
    limit = Input(start, static=True)
    step = Input(start, static=True)
    output = Output(start)
    runtimes = Runtimes(litert="float32 int32 int64")

    def shapes(self) -> Sequence[Shape]:
        start, limit, step = (integers(each, 1)[0] for each in (self.start, self.limit, self.step))
        count: float = math.nan
        if step and self.output.is_float:
            with np.errstate(all="ignore"):
                count = float((np.float32(limit) - np.float32(start)) / np.float32(step))
        elif step and (limit - start) * step >= 0:
            count = -((start - limit) // step)
        if not 0 <= count < math.inf:
            found = f"is {step}; expected a step that leads from {start} to {limit}"
            raise self.step.fault("value", found)
        return [(math.ceil(count),)]

    def emit(self) -> None:
        for (i,) in self.output.indices():
            start, step = (element(each, self.output) for each in (self.start, self.step))
            self.output[i] = (
                i.cast(self.output.dtype) * step + start if self.output.size > 1 else start
            )


class Measuring(Limited):
    """Its output follows from shapes alone."""

    output: Output

    def result(self) -> int | Shape:
        raise NotImplementedError

    def shapes(self) -> Sequence[Shape]:
        return [np.shape(self.result())]

    def emit(self) -> None:
        self.output.assign(constant(self.result(), self.output.dtype))


@operator("SHAPE")
class ShapeOf(Measuring):
    """The size of each axis."""

    input = Input(ANY, per_channel=True)
    output = Output(INDICES)
    out_type = Option(DType.INT32)
    reads_values = False
    runtimes = Runtimes(litert=EVERY_TYPE, micro=EVERY_TYPE)
    micro_limits = Limits(int32=True)

    def output_types(self) -> Sequence[DType]:
        return [self.out_type]

    def result(self) -> Shape:
        return self.input.shape


@operator("RANK")
class Rank(Measuring):
    """The number of axes."""

    input = Input(ANY, per_channel=True)
    output = Output(INT32)
    reads_values = False
    runtimes = Runtimes(litert=EVERY_TYPE)

    def result(self) -> int:
        return self.input.rank


@operator("BROADCAST_ARGS")
class BroadcastArgs(Measuring):
    """The shape to which two shapes broadcast."""

    first = Input(INDICES, rank=1, static=True)
    second = Input(first, rank=1, static=True)
    output = Output(first)
    runtimes = Runtimes(litert="int32 int64", micro="int32 int64")

    def result(self) -> Shape:
        first, second = sizes_in(self.first), sizes_in(self.second)
        pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            found = f"holds {list(second)}; expected a shape that broadcasts with {list(first)}"
            raise self.second.fault("shape", found)
        return tuple(b if a == 1 else a for a, b in reversed(pairs))
