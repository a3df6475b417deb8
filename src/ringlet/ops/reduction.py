"""Reductions over a list of axes, and the position of an extreme along one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from ringlet.graph import DType, Shape, Tensor
from ringlet.kernel import (
    Expr,
    Multiplier,
    Variable,
    View,
    divide_truncating,
    reduce_over,
    rescale,
    rescale_wide,
    saturate,
    select,
    serial,
)
from ringlet.kernel.primitives import ADD, AND, MAXIMUM, MINIMUM, MULTIPLY, OR, Primitive
from ringlet.kernel.ranking import first_extreme
from ringlet.kernel.sums import integer_type_for, sum_over
from ringlet.ops.core import (
    BOOL,
    INDICES,
    NOT_SCALAR,
    REAL,
    AxisRoles,
    Compose,
    Fault,
    Input,
    Operand,
    Option,
    Output,
    Runtimes,
    Scales,
    centred,
    dequantize,
    operator,
    plain,
    quantize,
    requantize,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import integers
from ringlet.ops.pointwise import has_codes

NUMBERS = REAL | INDICES
# Order means the same with and without a scale.
ORDERED = NUMBERS | plain(DType.INT8, DType.UINT8, DType.INT16)


def rows(view: View) -> View:
    """As a matrix, with the last axis kept."""
    return view.reshaped(math.prod(view.shape[:-1]), view.shape[-1])


def requantized_sum(total: Expr, ratio: Multiplier, output: Operand) -> Expr:
    """The code for a sum of centred codes. Only sums beyond int32 take the 64-bit rescaling."""
    if total.within(*DType.INT32.limits):
        return saturate(rescale(total.cast(DType.INT32), ratio, output.zero_point), output.dtype)
    narrow = total.cast(DType.INT32)
    fits = narrow.cast(DType.INT64) == total
    steps = select(fits, rescale(narrow, ratio), rescale_wide(total, ratio))
    return saturate(steps + output.zero_point, output.dtype)


class Reducing(Limited):
    """Each output element is `reduced` of the input's elements along `reduced_axes`."""

    input = Input(NUMBERS)
    axes = Input(INDICES, static=True)
    output = Output(input)
    takes_epilogue = True

    @cached_property
    def reduced_axes(self) -> list[int]:
        """Axes may repeat. Those of a scalar are ignored, as in LiteRT."""
        listed = set(self.axes.integers) if self.input.rank else ()
        return sorted({self.input.axis(axis) for axis in listed})

    @property
    def kept_axes(self) -> list[int]:
        return [axis for axis in range(self.input.rank) if axis not in self.reduced_axes]

    @property
    def kept_shape(self) -> Shape:
        return tuple(self.input.shape[axis] for axis in self.kept_axes)

    def shapes(self) -> Sequence[Shape]:
        return [self.kept_shape]

    def emit(self) -> None:
        output = self.output.reshaped(*self.kept_shape)
        for index in output.indices():
            group = self.input.transposed(self.kept_axes + self.reduced_axes)
            for coordinate in index:
                group = group.at(0, coordinate)
            output[index] = self.reduced(group)

    def reduced(self, group: View) -> Expr:
        raise NotImplementedError


class Reduction(Reducing):
    keep_dims = Option(False)
    litert_limits = micro_limits = Limits(int32=True)

    primitive: ClassVar[Primitive]

    def shapes(self) -> Sequence[Shape]:
        if not self.keep_dims:
            return super().shapes()
        sizes = enumerate(self.input.shape)
        return [tuple(1 if axis in self.reduced_axes else size for axis, size in sizes)]

    def axis_roles(self) -> AxisRoles | None:
        return AxisRoles(axes=("axes",), dropped=() if self.keep_dims else tuple(self.reduced_axes))

    def reduced(self, group: View) -> Expr:
        return reduce_over(self.primitive, group.dtype, group.shape, lambda *index: group[index])


@operator("SUM")
class Sum(Reduction):
    """The sum over some axes.

    Quantized sums never overflow, and int8 is signed, which LiteRT's reference kernel forgets.
    """

    primitive = ADD
    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32 int64", micro="float32 int8 int16")

    def reduced(self, group: View) -> Expr:
        if not has_codes(self.input):
            return super().reduced(group)
        total = sum_over(group.shape, lambda *index: group[index])
        reach = 2 * group.size << group.dtype.bits
        total = total.cast(integer_type_for(-reach, reach, 32)) - self.input.zero_point * group.size
        return requantized_sum(total, self.ratio(group.size), self.output)

    def proportional_inputs(self) -> Sequence[Operand]:
        return [self.input] if self.input.rank - 1 in self.kept_axes else []

    def ratio(self, count: int) -> Multiplier:
        return Multiplier.of(self.input.scale / self.output.scale)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if has_codes(self.input) and self.prefers_parts(self.input.dtype):
            yield "sums that may overflow int32"

    def prefers_parts(self, dtype: DType) -> bool:
        return math.prod(self.input.shape[axis] for axis in self.reduced_axes) << dtype.bits > 2**32

    def parts(self, add: Compose) -> Tensor | None:
        """Two shorter reductions. A single axis is folded into two first."""
        if not (self.input.size and self.prefers_parts(DType.INT16)):
            return None
        shape, axes = self.input.shape, self.reduced_axes
        longest, *others = sorted(axes, key=lambda axis: -shape[axis])
        if any(shape[axis] > 1 for axis in others):
            partial = add(self.name, self.input, [longest], keep_dims=True)
            return add(self.name, partial, axes, keep_dims=self.keep_dims)
        length = shape[longest]
        width = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
        if width == 1:
            return None
        folded = add(
            "RESHAPE", self.input, [math.prod(shape[:longest]), length // width, width, -1]
        )
        return add("RESHAPE", add(self.name, folded, [1, 2]), list(self.output.shape))


@operator("MEAN")
class Mean(Sum):
    """The mean over some axes. Plain integers round toward zero."""

    def reduced(self, group: View) -> Expr:
        if has_codes(self.input):
            return super().reduced(group)
        if self.input.is_float:
            return super().reduced(group) / float(group.size)
        total = sum_over(group.shape, lambda *index: group[index].cast(DType.INT64))
        return divide_truncating(total, group.size).cast(group.dtype)

    def ratio(self, count: int) -> Multiplier:
        """The reference divides the mantissa, and drops the remainder."""
        ratio, count = super().ratio(count), max(count, 1)
        shift = np.minimum(count.bit_length() - 1, 31 + ratio.exponent)
        return Multiplier((ratio.mantissa << shift) // count, ratio.exponent - shift)


@operator("REDUCE_PROD")
class ReduceProd(Reduction):
    """The product over some axes."""

    primitive = MULTIPLY
    runtimes = Runtimes(litert="float32 int8 int16 int32 int64")

    def axis_roles(self) -> AxisRoles | None:
        """Quantized factors are rounded one after another."""
        return None

    def reduced(self, group: View) -> Expr:
        if not has_codes(self.input):
            return super().reduced(group)
        factors = group.reshaped(group.size)
        if self.input.dtype is DType.UINT8 or not factors.size:
            # In order, so that every target rounds alike.
            real = Variable(1.0)
            for i in serial(factors.size):
                real.value *= dequantize(factors[i], self.input)
            return quantize(real.value, self.output)
        # Each factor brings a root of the output's scale, which keeps the product in range.
        step = Multiplier.of(self.input.scale / math.pow(self.output.scale, 1 / factors.size))
        product = Variable(centred(factors[0], self.input))
        for i in serial(1, factors.size):
            factor = centred(factors[i], self.input).cast(DType.INT64)
            product.value = rescale_wide(product.value.cast(DType.INT64) * factor, step)
        steps = rescale_wide(product.value, step, self.output.zero_point)
        return saturate(steps, self.output.dtype)


@operator("REDUCE_MAX")
class ReduceMax(Reduction):
    """The largest element over some axes. NaN is passed over."""

    input = Input(ORDERED)
    output = Output(input)
    primitive = MAXIMUM
    scales = Scales.SHARED
    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32 int64", micro="float32 int8")

    def reduced(self, group: View) -> Expr:
        extreme = super().reduced(group)
        return requantize(extreme, self.input, self.output) if has_codes(self.input) else extreme


@operator("REDUCE_MIN")
class ReduceMin(ReduceMax):
    """The smallest element over some axes. NaN is passed over."""

    primitive = MINIMUM


@operator("REDUCE_ANY")
class ReduceAny(Reduction):
    """Whether any element over some axes is true."""

    input = Input(BOOL)
    output = Output(input)
    primitive = OR
    runtimes = Runtimes(litert="bool")


@operator("REDUCE_ALL")
class ReduceAll(ReduceAny):
    """Whether every element over some axes is true."""

    primitive = AND
    runtimes = Runtimes(litert="bool", micro="bool")


@operator("ARG_MAX")
class ArgMax(Reducing):
    """The position of the first largest element along an axis."""

    input = Input(ORDERED | BOOL, rank=NOT_SCALAR)
    output = Output(INDICES)
    output_type = Option(DType.INT32, (DType.INT32, DType.INT64))
    runtimes = Runtimes(litert="float32 int8 uint8 int32 bool", micro="float32 int8")
    micro_limits = Limits(int32=True)

    extreme: ClassVar[Primitive] = MAXIMUM

    @cached_property
    def reduced_axes(self) -> list[int]:
        return [self.input.axis(integers(self.axes, 1)[0])]

    def output_types(self) -> Sequence[DType]:
        return [self.output_type]

    def check(self) -> Iterator[Fault]:
        if self.output.dtype is not self.output_type:
            found = f"has type {self.output.dtype}; expected {self.output_type}, the output_type"
            yield self.output.fault("type", found)

    def reduced(self, group: View) -> Expr:
        return first_extreme(self.extreme, group).cast(self.output.dtype)


@operator("ARG_MIN")
class ArgMin(ArgMax):
    """The position of the first smallest element along an axis."""

    extreme = MINIMUM
