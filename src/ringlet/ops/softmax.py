"""Softmax and its logarithm, along the last axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.graph import Array, DType, Shape
from ringlet.kernel import (
    Expr,
    Multiplier,
    Variable,
    View,
    clamp,
    const,
    doubling_high_product,
    leading_zeros,
    let,
    lookup,
    maximum,
    minimum,
    multiply_add_high,
    parallel,
    reduce_over,
    rescale,
    rounding_shift,
    saturate,
)
from ringlet.kernel.elementary import exp, log
from ringlet.kernel.expr import folded
from ringlet.kernel.integer_math import (
    exp_on_negative_values,
    fixed_log,
    interpolate,
    interpolation_table,
    reciprocal,
)
from ringlet.kernel.primitives import ADD, MAXIMUM, MINIMUM
from ringlet.kernel.sums import sum_over
from ringlet.ops.core import (
    MICRO,
    NOT_SCALAR,
    REAL,
    Fault,
    Fixed,
    Input,
    Option,
    Output,
    Runtimes,
    operator,
    quantize,
)
from ringlet.ops.limits import Limited
from ringlet.ops.reduction import rows

INT16, INT32, INT64 = DType.INT16, DType.INT32, DType.INT64

# The reference's fixed-point formats: bits before the point of an exponent, and of a sum.
_EXPONENT_BITS, _SUM_BITS = 5, 12
_EXPONENT_UNIT = 2 ** (31 - _EXPONENT_BITS)
# The reference's int16 table of exponentials covers -10 to 0.
_TABLE_STEP = 10 / 65535


class Exponential(Limited):
    """Works on exp(x - the row's peak), which for codes depends only on their distance."""

    input = Input(REAL, rank=NOT_SCALAR)
    output = Output(input)

    # For each pair of input and output types, the output's parameters that the references assume.
    assumed: ClassVar[dict[tuple[DType, DType], tuple[float, int]]]

    @property
    def steepness(self) -> float:
        """What the input's elements are multiplied by."""
        return self.input.scale

    @property
    def follows_reference(self) -> bool:
        """Runtimes allow the scale some slack, which must not take in ONE's 1/32767."""
        scale, zero_point = self.assumed.get((self.input.dtype, self.output.dtype), (0, 0))
        is_close = math.isclose(self.output.scale, scale, rel_tol=1e-3)
        is_ones = math.isclose(self.output.scale, 1 / 32767, rel_tol=1e-6)
        return is_close and not is_ones and self.output.zero_point == zero_point

    def shapes(self) -> Sequence[Shape]:
        return [self.input.shape]

    def emit(self) -> None:
        if not self.input.size:
            return
        inputs, outputs = rows(self.input), rows(self.output)
        for (row,) in parallel(inputs.shape[0]):
            distances, output = self._distances(inputs.at(0, row)), outputs.at(0, row)
            (self.of_floats if self.input.is_float else self.of_codes)(distances, output)

    def of_floats(self, distances: View, output: View) -> None:
        raise NotImplementedError

    def of_codes(self, distances: View, output: View) -> None:
        raise NotImplementedError

    def _distances(self, row: View) -> View:
        """How far each element lies from the peak. Those of codes are unsigned, and as narrow."""
        rises = self.steepness >= 0
        peak = reduce_over(MAXIMUM if rises else MINIMUM, row.dtype, row.shape, lambda i: row[i])
        dtype = row.dtype if row.dtype.is_float else DType(f"uint{row.dtype.bits}")
        return row.converted(dtype, lambda x: (peak - x if rises else x - peak).bitcast(dtype))

    @cached_property
    def exponents(self) -> Array:
        """The reference's exponent for each 8-bit distance; the lowest int32 past its range."""
        multiplier = Multiplier.of(min(abs(self.steepness) * _EXPONENT_UNIT, 2**31 - 1))
        radius = 31 * _EXPONENT_UNIT >> max(int(multiplier.exponent[0]), 0)
        distances = np.arange(256, dtype=np.int32)
        exponents = folded(rescale(const(-np.minimum(distances, radius)), multiplier), 256)
        return np.where(distances <= radius, exponents, INT32.limits[0])

    @cached_property
    def _tables(self) -> list[Array]:
        """The exponential of each byte of a distance, with 31 bits of fraction."""
        if self.input.dtype is INT16:
            exact = np.exp(-abs(self.steepness) * np.outer([1, 256], np.arange(256)))
            return list(np.rint(exact * INT32.limits[1]).astype(np.int32))
        powers = folded(exp_on_negative_values(const(self.exponents), _EXPONENT_BITS), 256)
        return [np.where(self.exponents > INT32.limits[0], powers, 0)]

    def exponential(self, distance: Expr) -> Expr:
        low = lookup(self._tables[0], distance.cast(DType.UINT8))
        if distance.dtype is DType.UINT8:
            return low
        return doubling_high_product(
            low, lookup(self._tables[1], (distance >> 8).cast(DType.UINT8))
        )

    def total(self, distances: View) -> tuple[Expr, Expr]:
        """The sum of exponentials in the reference's format, and the power of two that it lacks."""
        if self.follows_reference:
            terms = (((self._tables[0] >> _SUM_BITS - 1) + 1) >> 1).astype(np.int32)
            total, twos = sum_over(distances.shape, lambda i: lookup(terms, distances[i])), 0
        else:
            total = sum_over(distances.shape, lambda i: self.exponential(distances[i]))
            twos = -_SUM_BITS
        if total.dtype is not INT64:
            return total.cast(INT32), const(twos)
        excess = maximum(33 - leading_zeros(total), 0)
        return (total >> excess).cast(INT32), excess.cast(INT32) + twos

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if self.input.is_quantized and not self.follows_reference:
            yield f"an output with {self.output.quant}"
        if self.input.is_quantized and self.steepness * _EXPONENT_UNIT <= 1:
            yield "a negative or vanishing product of beta and the input's scale"


@operator("SOFTMAX")
class Softmax(Exponential):
    """exp(beta * x), divided by its sum along the last axis.

    Flat 8-bit rows of 512 or more elements, on which both references abort, get the right value.
    """

    output = Output(REAL)
    beta = Option(1.0)
    scales = Fixed(
        int8=(1 / 256, -128), int16x8=(1 / 32768, 0), uint8=(1 / 255, 0), int16=(1 / 32767, 0)
    )
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    assumed: ClassVar = {
        (DType.INT8, DType.INT8): (1 / 256, -128),
        (DType.UINT8, DType.UINT8): (1 / 256, 0),
        (DType.INT8, INT16): (1 / 65536, -32768),
        (DType.UINT8, INT16): (1 / 65536, -32768),
        (INT16, INT16): (1 / 32768, 0),
    }

    @property
    def steepness(self) -> float:
        return self.input.scale * self.beta

    @property
    def follows_reference(self) -> bool:
        overflows = self.input.dtype is INT16 and self.input.shape[-1] > 1 << 16
        return super().follows_reference and not overflows

    def output_types(self) -> Sequence[DType]:
        return [self.input.dtype]

    def check(self) -> Iterator[Fault]:
        if not math.isfinite(self.beta):
            yield Fault("option", f"beta is {self.beta}; expected a finite number")
        if not self.input.is_float and self.output.dtype is INT16:
            return
        if self.output.dtype is not self.input.dtype:
            found = f"has type {self.output.dtype}; expected {self.input.dtype}, the type of input"
            yield self.output.fault("type", found)

    def of_floats(self, distances: View, output: View) -> None:
        total = Variable(0.0)
        for i in output.indices():
            output[i] = power = exp(distances[i] * -abs(self.beta))
            total.accumulate(ADD, power)
        share = let(1.0 / total.value)
        for i in output.indices():
            output[i] *= share

    def of_codes(self, distances: View, output: View) -> None:
        if self.follows_reference and self.input.dtype is INT16:
            self._interpolated(distances, output)
            return
        total, twos = self.total(distances)
        share, shift = reciprocal(total, _SUM_BITS)
        if self.follows_reference:
            gain_bits = self.output.dtype.bits
        else:
            gain = Multiplier.of(1 / self.output.scale)
            share = doubling_high_product(share, int(gain.mantissa[0]))
            gain_bits = int(gain.exponent[0])
        # The reference rounds the product and then its shift; the two are one floor.
        share, shift = let(share), let(clamp(shift + twos + 30 - gain_bits, 1, 31))
        half = let(1 << shift - 1)
        for i in output.indices():
            product = multiply_add_high(self.exponential(distances[i]), share, 2**30)
            output[i] = saturate((product + half >> shift) + self.output.zero_point, output.dtype)

    def _interpolated(self, distances: View, output: View) -> None:
        """The reference's int16 form, which reads exponentials and the reciprocal from tables."""
        exponentials, reciprocals = _int16_tables()
        total = Variable(0)
        for i in output.indices():
            exponent = rescale(-distances[i].cast(INT32), abs(self.steepness) / _TABLE_STEP, 32767)
            output[i] = power = interpolate(exponentials, saturate(exponent, INT16))
            total.accumulate(ADD, power.cast(INT32))
        headroom = let(leading_zeros(total.value))
        normal = (((total.value << headroom - 1) >> 13) + 1) >> 1
        share = let(interpolate(reciprocals, saturate(normal - (3 << 15), INT16)).cast(INT32))
        shift, half = let(31 - headroom), let(1 << 30 - headroom)
        for i in output.indices():
            output[i] = clamp(output[i].cast(INT32) * share + half >> shift, 0, 32767).cast(INT16)

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if target == MICRO and self.output.dtype is DType.INT8 and self.input.shape[-1] >= 512:
            yield Fault(
                "target",
                f"has {self.input.shape[-1]} classes; {target} aborts when 512 or more are level",
                "drop the softmax, or give it an int16 output",
                severity=Severity.WARNING,
            )

    def negligible_distance(self) -> float | None:
        # There a probability is below half a step of int16.
        return math.log(2**16) / self.beta if self.beta > 0 else None


@cache
def _int16_tables() -> tuple[Array, Array]:
    return (
        interpolation_table(np.exp, _TABLE_STEP, 32767, 2 / 65535),
        interpolation_table(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535),
    )


@operator("LOG_SOFTMAX")
class LogSoftmax(Exponential):
    """The logarithm of the softmax along the last axis."""

    scales = Fixed(int8=(1 / 16, 127))
    runtimes = Runtimes(litert="float32 int8 uint8", micro="float32 int8")
    takes_epilogue = True
    assumed: ClassVar = {
        (DType.INT8, DType.INT8): (1 / 16, 127),
        (DType.UINT8, DType.UINT8): (1 / 16, 255),
    }

    def of_floats(self, distances: View, output: View) -> None:
        logarithm = let(log(sum_over(distances.shape, lambda i: exp(-distances[i]))))
        for i in output.indices():
            output[i] = -distances[i] - logarithm

    def of_codes(self, distances: View, output: View) -> None:
        total, twos = self.total(distances)
        logarithm = let(fixed_log(total, _SUM_BITS) + twos * round(math.log(2) * _EXPONENT_UNIT))
        if not self.follows_reference:
            offset = let(logarithm.cast(DType.FLOAT32) / float(_EXPONENT_UNIT))
            for i in output.indices():
                real = distances[i].cast(DType.FLOAT32) * -self.input.scale - offset
                output[i] = quantize(real, self.output)
            return
        # Either term alone saturates the output at -16, and stopping there keeps both in range.
        limit = 16 * _EXPONENT_UNIT
        exponents, logarithm = np.maximum(self.exponents, -limit), let(minimum(logarithm, limit))
        for i in output.indices():
            steps = rounding_shift(lookup(exponents, distances[i]) - logarithm, 22)
            output[i] = saturate(steps + self.output.zero_point, output.dtype)
