"""Reductions over parts of an axis: its prefixes, its windows or its segments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ringlet.graph import DType, Shape
from ringlet.kernel import (
    Expr,
    Multiplier,
    Variable,
    View,
    assume,
    checked_index,
    const,
    identity,
    parallel,
    reduce_over,
    select,
    serial,
    temporary,
    when,
)
from ringlet.kernel.expr import binary
from ringlet.kernel.primitives import ADD, AND, MAXIMUM, MINIMUM, MULTIPLY, OR, Primitive
from ringlet.kernel.sums import integer_type_for
from ringlet.ops.core import (
    BOOL,
    INDICES,
    MICRO,
    NOT_SCALAR,
    Fault,
    Input,
    Option,
    Output,
    Runtimes,
    centred,
    dequantize,
    operator,
    plain,
    quantize,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import expect_count, integers
from ringlet.ops.pointwise import has_codes
from ringlet.ops.reduction import NUMBERS, ORDERED, requantized_sum

# tflite-micro's int8 running sums carry this many bits of fraction, and so hold less than 4096.
_FRACTION_BITS = 19
_ROWS_WORTH_TURNING = 8


@operator("CUMSUM")
class CumulativeSum(Limited):
    """The running sum along an axis.

    Quantized sums start from real zero and never overflow; tflite-micro's do neither.
    """

    input = Input(NUMBERS, rank=NOT_SCALAR)
    axis = Input(INDICES, static=True)
    output = Output(input)
    exclusive = Option(False)
    reverse = Option(False)
    runtimes = Runtimes(litert="float32 int32 int64", micro="float32 int8")
    litert_limits = micro_limits = Limits(int32=True)
    takes_epilogue = True

    @property
    def extents(self) -> tuple[int, int, int]:
        """How many elements lie before the axis, along it and after it."""
        shape, axis = self.input.shape, self.input.axis(integers(self.axis, 1)[0])
        return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])

    @property
    def reach(self) -> int:
        """The largest magnitude of a sum of centred codes."""
        offsets = [abs(limit - self.input.zero_point) for limit in self.input.dtype.limits]
        return max(offsets) * self.extents[1]

    def shapes(self) -> Sequence[Shape]:
        self.input.axis(integers(self.axis, 1)[0])
        return [self.input.shape]

    def emit(self) -> None:
        before, length, after = self.extents
        input, output = self.input.reshaped(*self.extents), self.output.reshaped(*self.extents)
        if has_codes(self.input):
            dtype = integer_type_for(-self.reach, self.reach, 32)
            input = input.converted(dtype, lambda code: centred(code, self.input).cast(dtype))
            output = output.converted(dtype, self._code)
        if after > 1 or before < _ROWS_WORTH_TURNING:
            self._scan(input, output)
            return
        # Neighbouring lanes should hold neighbouring rows, so the rows are turned into columns.
        columns = temporary(input.dtype, (1, length, before))
        columns.assign(input.transposed((2, 1, 0)))
        self._scan(columns, columns)
        output.assign(columns.transposed((2, 1, 0)))

    def _scan(self, input: View, output: View) -> None:
        before, length, after = input.shape
        for i, j in parallel(before, after):
            running = Variable(0, input.dtype)
            for step in serial(length):
                at = i, (length - 1 - step if self.reverse else step), j
                previous = running.value
                running.value = total = previous + input[at]
                output[at] = previous if self.exclusive else total

    def _code(self, total: Expr) -> Expr:
        total, ratio = assume(total, -self.reach, self.reach), self.input.scale / self.output.scale
        code = requantized_sum(total, Multiplier.of(ratio), self.output)
        if self.input.dtype is not DType.INT8:
            return code
        fine = total.cast(DType.INT32) << _FRACTION_BITS
        fine_code = requantized_sum(fine, Multiplier.of(ratio / 2**_FRACTION_BITS), self.output)
        return select(abs(total) < 2 ** (31 - _FRACTION_BITS), fine_code, code)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if target == MICRO and self.input.zero_point:
            yield "an input zero point other than 0"
        if target == MICRO and self.input.is_quantized and self.reach >> 31 - _FRACTION_BITS:
            yield "sums that may pass 4095 of the input's steps"


_WINDOW_FUNCTIONS = {
    "ADD": ADD,
    "MUL": MULTIPLY,
    "MINIMUM": MINIMUM,
    "MAXIMUM": MAXIMUM,
    "ALL": AND,
    "ANY": OR,
}


@operator("REDUCE_WINDOW")
class ReduceWindow(Limited):
    """Combines an initial value with each window, which has a size on every axis."""

    input = Input(ORDERED | BOOL | plain(DType.FLOAT64), rank=NOT_SCALAR)
    initial = Input(input)
    window_shape = Input(INDICES, static=True)
    strides = Input(INDICES, static=True)
    dilations = Input(INDICES, static=True)
    output = Output(input)
    reduce_function = Option("UNSUPPORTED", tuple(_WINDOW_FUNCTIONS))
    runtimes = Runtimes(litert="float32 float64 int32 int64 bool")
    litert_limits = Limits(rank=6)
    takes_epilogue = True

    def shapes(self) -> Sequence[Shape]:
        expect_count(self.initial, 1)
        operands = self.window_shape, self.strides, self.dilations
        steps = [integers(operand, self.input.rank, least=1) for operand in operands]
        return [
            tuple(
                max((length - (size - 1) * dilation - 1) // stride + 1, 0)
                for length, size, stride, dilation in zip(self.input.shape, *steps, strict=True)
            )
        ]

    def emit(self) -> None:
        # A step beyond the input's size is never taken, and need not fit an index.
        strides = list(map(min, self.strides.integers, self.input.shape))
        dilations = list(map(min, self.dilations.integers, self.input.shape))
        for index in self.output.indices():
            origin = [i * stride for i, stride in zip(index, strides, strict=True)]
            window = self.input.window(origin, self.window_shape.integers, dilations)
            self.output[index] = self._reduced(window, self.initial.reshaped()[()])

    def _reduced(self, window: View, initial: Expr) -> Expr:
        primitive = _WINDOW_FUNCTIONS[self.reduce_function]
        if primitive in (AND, OR) or window.dtype is DType.BOOL:
            primitive = OR if primitive in (OR, ADD, MAXIMUM) else AND
            truths = window.converted(DType.BOOL, lambda value: value.cast(DType.BOOL))
            return _combined(primitive, initial.cast(DType.BOOL), truths).cast(window.dtype)
        if not has_codes(self.input):
            return _combined(primitive, initial, window)
        # In order, so that every target rounds alike.
        real, codes = Variable(dequantize(initial, self.initial)), window.reshaped(window.size)
        for i in serial(codes.size):
            real.value = binary(primitive, real.value, dequantize(codes[i], self.input))
        return quantize(real.value, self.output)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if any(tensor.dtype is not DType.INT64 for tensor in self.static_inputs()):
            yield "a window that is not given as int64"


def _combined(primitive: Primitive, initial: Expr, values: View) -> Expr:
    total = reduce_over(primitive, values.dtype, values.shape, lambda *index: values[index])
    return binary(primitive, initial, total)


class Segmenting(Limited):
    """Combines the slices of the data that have the same segment number."""

    data = Input(NUMBERS)
    segment_ids = Input(INDICES)
    output = Output(data)
    runtimes = Runtimes(litert="float32 int32")
    litert_limits = Limits(int32=True)

    primitive: ClassVar[Primitive] = ADD

    def segments(self) -> int:
        raise NotImplementedError

    def shapes(self) -> Sequence[Shape]:
        ids = self.segment_ids
        if ids.shape != self.data.shape[: ids.rank]:
            found = f"has shape {list(ids.shape)}; expected the start of {list(self.data.shape)}"
            raise ids.fault("shape", f"{found}, the shape of the data")
        return [(self.segments(), *self.data.shape[ids.rank :])]

    def emit(self) -> None:
        count, segments = self.segment_ids.size, self.output.shape[0]
        width = math.prod(self.output.shape[1:])
        ids, data = self.segment_ids.reshaped(count), self.data.reshaped(count, width)
        totals = output = self.output.reshaped(segments, width)
        if has_codes(self.data):
            data = data.converted(DType.FLOAT32, lambda code: dequantize(code, self.data))
            totals = temporary(DType.FLOAT32, output.shape)
        totals.assign(self._start(totals.dtype))
        for i in serial(count):
            with when(ids[i] >= 0):
                message = f"a segment number is out of range; expected less than {segments}"
                segment = checked_index(ids[i], segments, message)
                for (j,) in parallel(width):
                    totals[segment, j] = binary(self.primitive, totals[segment, j], data[i, j])
        if totals is not output:
            output.assign(totals.converted(output.dtype, lambda real: quantize(real, self.output)))

    def _start(self, dtype: DType) -> Expr:
        """An empty segment's extreme is the last finite number, not infinity."""
        return const(np.nan_to_num(identity(self.primitive, dtype).value), dtype)


@operator("SEGMENT_SUM")
class SegmentSum(Segmenting):
    """The sum of each run of slices with one segment number."""

    segment_ids = Input(INDICES, rank=1, static=True)

    def check(self) -> Iterator[Fault]:
        ids = self.segment_ids.data
        if (ids[:1] < 0).any() or (ids[1:] < ids[:-1]).any():
            found = "is negative or falls; expected segment numbers that rise from 0"
            yield self.segment_ids.fault("shape", found, "use UNSORTED_SEGMENT_SUM")

    def segments(self) -> int:
        return int(self.segment_ids.data.max(initial=-1)) + 1

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if len(np.unique(self.segment_ids.data)) < self.segments():
            yield "an empty segment"


@operator("UNSORTED_SEGMENT_SUM")
class UnsortedSegmentSum(Segmenting):
    """The sum of the slices with each segment number. Negative numbers drop a slice."""

    num_segments = Input(INDICES, static=True)

    def segments(self) -> int:
        return integers(self.num_segments, 1, least=0)[0]


@operator("UNSORTED_SEGMENT_PROD")
class UnsortedSegmentProd(UnsortedSegmentSum):
    """The product of the slices with each segment number."""

    primitive = MULTIPLY


@operator("UNSORTED_SEGMENT_MAX")
class UnsortedSegmentMax(UnsortedSegmentSum):
    """The maximum of the slices with each segment number."""

    primitive = MAXIMUM


@operator("UNSORTED_SEGMENT_MIN")
class UnsortedSegmentMin(UnsortedSegmentSum):
    """The minimum of the slices with each segment number."""

    primitive = MINIMUM
