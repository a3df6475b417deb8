"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from ringlet.graph import Array, DType, Tensor
from ringlet.kernel import (
    Expr,
    Index,
    Multiplier,
    View,
    along,
    clamp,
    const,
    divide_truncating,
    doubling_high_product,
    elementary,
    integer_math,
    maximum,
    multiply_add,
    rescale,
    rounding_shift,
    saturate,
    select,
)
from ringlet.ops.core import (
    MAX_RANK,
    MICRO,
    Compose,
    Fault,
    Fixed,
    Input,
    Operand,
    Option,
    Output,
    Parameter,
    Runtimes,
    centred,
    dequantize,
    operator,
    quantize,
    same_parameters,
)
from ringlet.ops.pointwise import (
    INT8,
    INT16,
    NUMBERS,
    UINT8,
    Pointwise,
    Tabulated,
    Unary,
    channel_indices,
    correctly_rounded,
)


@operator("RELU")
class Relu(Unary):
    """Negative values become 0."""

    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    coded_types = (INT8, UINT8, INT16)

    limits: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def proportional_inputs(self) -> Sequence[Operand]:
        return [self.input]

    def visible_range(self) -> tuple[float, float]:
        return self.limits

    def on_numbers(self, x: Expr) -> Expr:
        return clamp(x, *self.limits)

    def on_codes(self, code: Expr) -> Expr:
        source, target = self.input, self.output
        if not same_parameters(source, target):
            steps = centred(code, source)
            steps = maximum(steps, 0) if self.limits[0] == 0 else steps
            code = self.rescaled(steps, self.ratio(source.scale))
        return clamp(code, *(quantize(const(limit), target) for limit in self.limits))


@operator("RELU6")
class Relu6(Relu):
    """Clamps to the range from 0 to 6.

    tflite-micro ignores the output's parameters.
    """

    limits = (0.0, 6.0)

    def target_faults(self, target: str) -> Iterator[Fault]:
        if target == MICRO and not same_parameters(self.input, self.output):
            found = f"has {self.output.quant}; {target} assumes the input's {self.input.quant}"
            yield self.output.fault("target", found, "give both the same, or fuse the activation")

    def ties_parameters(self, dtype: DType) -> bool:
        return True


@operator("RELU_N1_TO_1")
class ReluN1To1(Relu):
    """Clamps to the range from -1 to 1."""

    runtimes = Runtimes(litert="float32 int8 uint8")
    limits = (-1.0, 1.0)

    def parts(self, add: Compose) -> Tensor:
        low, high = self.limits
        return add("MINIMUM", add("MAXIMUM", self.input, low), high)


@operator("RELU_0_TO_1")
class Relu0To1(ReluN1To1):
    """Clamps to the range from 0 to 1."""

    limits = (0.0, 1.0)


@operator("LEAKY_RELU")
class LeakyRelu(Unary):
    """Negative values are multiplied by the option `alpha`."""

    alpha = Option(0.0)
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    coded_types = (INT8, UINT8, INT16)

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        if self.is_quantized and not math.isfinite(self.alpha):
            yield Fault("option", f"alpha is {self.alpha}; expected a finite number")

    def proportional_inputs(self) -> Sequence[Operand]:
        return [self.input]

    def on_numbers(self, x: Expr) -> Expr:
        return select(x > 0.0, x, x * float(self.alpha))

    def on_codes(self, code: Expr) -> Expr:
        source, target = self.input, self.output
        steps = centred(code, source)
        above = rescale(maximum(steps, 0), self.ratio(source.scale))
        below = rescale(steps, self.ratio(source.scale, abs(self.alpha)))
        steps = select(steps < 0, -below if self.alpha < 0 else below, above)
        return saturate(steps + target.zero_point, target.dtype)


@operator("PRELU")
class PRelu(Pointwise):
    """Negative values are multiplied by the tensor `alpha`, which broadcasts."""

    input = Input(NUMBERS)
    alpha = Input(NUMBERS, role=Parameter())
    output = Output(input)
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    coded_types = (INT8, UINT8, INT16)
    broadcast_ranks = (MAX_RANK, 4)

    def check(self) -> Iterator[Fault]:
        found, expected = self.alpha.dtype, self.input.dtype
        if found is not expected and (found, expected) != (INT8, INT16):
            yield self.alpha.fault("type", f"has type {found}; expected {expected}, that of input")

    def arguments(self) -> Sequence[View]:
        is_per_channel = self.alpha.quant and self.alpha.quant.per_channel
        return [self.input, self.alpha, *([channel_indices(self.alpha)] if is_per_channel else [])]

    def reals(self, *codes: Expr) -> Iterable[Expr]:
        code, alpha, *channel = codes
        return dequantize(code, self.input), dequantize(alpha, self.alpha, *channel)

    def proportional_inputs(self) -> Sequence[Operand]:
        return [self.input]

    def on_numbers(self, x: Expr, alpha: Expr) -> Expr:
        return select(x < 0.0, x * alpha, x)

    def on_codes(self, code: Expr, alpha: Expr, channel: Index = 0) -> Expr:
        source, target = self.input, self.output
        assert self.alpha.quant is not None
        steps, scales = centred(code, source), self.alpha.quant.scales.tolist()
        above = rescale(maximum(steps, 0), self.ratio(source.scale))
        slopes = Multiplier.of([self.ratio(source.scale, scale) for scale in scales])
        below = rescale(steps * centred(alpha, self.alpha, channel), slopes, 0, along(channel))
        return saturate(select(steps < 0, below, above) + target.zero_point, target.dtype)

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if self.alpha.quant and self.alpha.quant.per_channel:
            found = f"has {self.alpha.quant}; {target} expects one for the whole tensor"
            yield self.alpha.fault("target", found)
        if self.alpha.dtype is INT16:
            yield self.alpha.fault("target", f"has type int16; {target} expects int8")
        if self.output.shape != self.input.shape:
            yield self.alpha.fault("target", f"is larger than the input, which {target} refuses")


def _short_multiplier(real: float) -> tuple[int, int]:
    """A mantissa of 15 bits, and its exponent."""
    multiplier = Multiplier.of(real)
    return min((int(multiplier.mantissa[0]) + 2**15) >> 16, 2**15 - 1), int(multiplier.exponent[0])


@operator("HARD_SWISH")
class HardSwish(Unary):
    """x * relu6(x + 3) / 6."""

    runtimes = Runtimes(litert="float32 int8 uint8", micro="float32 int8")
    coded_types = (INT8, UINT8)

    @property
    def is_coded(self) -> bool:
        return super().is_coded and 2**-9 <= self.ratio(self.input.scale) < 127.99

    def visible_range(self) -> tuple[float, float]:
        return -3.0, math.inf

    def on_numbers(self, x: Expr) -> Expr:
        gate = x * (1 / 6) + 0.5 if self.is_quantized else multiply_add(x, 1 / 6, 0.5)
        return x * clamp(gate, 0.0, 1.0)

    def on_codes(self, code: Expr) -> Expr:
        x = (centred(code, self.input) << 7).cast(INT16)
        mantissa, exponent = _short_multiplier(self.input.scale / 128 / (3 / 32768))
        # The gate, from -1 at x = -3 to 1 at x = 3.
        gate = integer_math.saturating_shift_left(x, min(max(exponent - 1, 0), 15))
        gate = doubling_high_product(gate, mantissa).cast(DType.INT32)
        gate = saturate(integer_math.saturating_shift_left(gate, min(exponent, 1)), INT16)
        mantissa, exponent = _short_multiplier(self.ratio(self.input.scale, 1 / 128))
        scaled = doubling_high_product(x, mantissa).cast(DType.INT32)
        product = divide_truncating(((gate.cast(DType.INT32) + 2**15) >> 1) * scaled, 2**15)
        return saturate(rounding_shift(product, -exponent) + self.output.zero_point, code.dtype)

    def target_faults(self, target: str) -> Iterator[Fault]:
        if self.is_quantized and self.input.scale >= 128 * self.output.scale:
            found = f"has scale {self.output.scale:g}; {target} needs over 1/128 of the input's"
            yield self.output.fault("target", found, "calibrate it with a wider range")

    def finest_output_scale(self) -> float:
        return self.input.scale / 127

    def parts(self, add: Compose) -> Tensor:
        gate = add("ADD", self.input, 3.0, fused_activation_function="RELU6")
        return add("MUL", self.input, add("MUL", gate, 1 / 6))


class Sigmoid(Tabulated):
    """The integer kernels of int8 and int16 know one scale and zero point for the output."""

    scales: ClassVar[Fixed]
    runtimes = Runtimes(litert="float32 float16 int8 uint8 int16", micro="float32 int8 int16")

    # The int16 kernel's exact multipliers, by the input's binary exponent.
    exact_multipliers: ClassVar[dict[int, int]]

    def on_fixed_point(self, x: Expr) -> Expr:
        """From int32 with four integer bits, to steps of the int8 output."""
        raise NotImplementedError

    def on_int16(self, code: Expr, multiplier: int, shift: int) -> Expr:
        raise NotImplementedError

    @property
    def is_coded(self) -> bool:
        source, target = self.input, self.output
        scale, zero_point = (
            self.scales.int16x8 if target.dtype is INT16 else self.scales.int8
        ) or (0, 0)
        is_usual = (
            math.isclose(target.scale, scale, rel_tol=7e-4) and target.zero_point == zero_point
        )
        in_reach = 2**-28 <= source.scale < (4 if target.dtype is INT16 else 8)
        return target.dtype is UINT8 or (super().is_coded and is_usual and in_reach)

    def on_codes(self, code: Expr) -> Expr:
        source, target = self.input, self.output
        if target.dtype is UINT8:
            return super().on_codes(code)
        if target.dtype is INT16:
            return self.on_int16(code, *self._int16_multiplier())
        steps, multiplier = centred(code, source), Multiplier.of(source.scale * 2**27)
        radius = (15 << 27) >> max(int(multiplier.exponent[0]), 0)
        inside = self.on_fixed_point(rescale(steps, multiplier)) + target.zero_point
        return saturate(select(abs(steps) < radius, inside, steps << 8), INT8)

    def _int16_multiplier(self) -> tuple[int, int]:
        exponent = math.log2(self.input.scale)
        if abs(exponent - round(exponent)) < 1e-3 and round(exponent) in self.exact_multipliers:
            return self.exact_multipliers[round(exponent)], 0
        multiplier, shift = self.input.scale * 3 * 4096, 0
        while multiplier <= 32767 / 2:
            multiplier, shift = 2 * multiplier, shift + 1
        return int(multiplier), shift


@operator("LOGISTIC")
class Logistic(Sigmoid):
    """1 / (1 + exp(-x))."""

    scales = Fixed((1 / 256, -128), (1 / 32768, 0), (1 / 256, 0), (1 / 32768, 0))
    exact_multipliers: ClassVar = {-12: 3}

    def visible_range(self) -> tuple[float, float]:
        return -6.25, 6.25

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.logistic(x)

    def curve(self, x: Array) -> Array:
        return np.asarray(1 / (1 + correctly_rounded(np.exp, -x)))

    def on_fixed_point(self, x: Expr) -> Expr:
        return rounding_shift(integer_math.fixed_logistic(x, 4), 23)

    def on_int16(self, code: Expr, multiplier: int, shift: int) -> Expr:
        return integer_math.logistic_int16(code, multiplier, shift)


@operator("TANH")
class Tanh(Sigmoid):
    """The hyperbolic tangent."""

    scales = Fixed((1 / 128, 0), (1 / 32768, 0), (1 / 128, 128), (1 / 32768, 0))
    exact_multipliers: ClassVar = {-12: 3, -11: 6}

    def visible_range(self) -> tuple[float, float]:
        return -3.25, 3.25

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.tanh(x)

    def curve(self, x: Array) -> Array:
        return correctly_rounded(np.tanh, x)

    def on_fixed_point(self, x: Expr) -> Expr:
        return rounding_shift(integer_math.fixed_tanh(x, 4), 24)

    def on_int16(self, code: Expr, multiplier: int, shift: int) -> Expr:
        return integer_math.tanh_int16(code, multiplier, shift)


@operator("ELU")
class Elu(Tabulated):
    """Negative values become exp(x) - 1."""

    runtimes = Runtimes(litert="float32 int8", micro="float32 int8")
    coded_types = (INT8, UINT8)

    def on_numbers(self, x: Expr) -> Expr:
        return select(x < 0.0, elementary.expm1(x), x)

    def curve(self, x: Array) -> Array:
        return np.where(x < 0, correctly_rounded(np.exp, x) - 1, x)

    def parts(self, add: Compose) -> Tensor:
        curve = add("SUB", add("EXP", add("MINIMUM", self.input, 0.0)), 1.0)
        return add("ADD", add("RELU", self.input), curve)


@operator("Erf", custom=True)
class Erf(Unary):
    """The error function, which ONE's importers leave inside a GELU that is spelled out."""

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.erf(x)


@operator("GELU")
class Gelu(Tabulated):
    """x times the normal distribution's share below x, or the estimate of that by tanh."""

    approximate = Option(False)
    runtimes = Runtimes(litert="float32 float16 int8 uint8 int16")

    SLOPE, BEND = math.sqrt(2 / math.pi), 0.044715

    def on_numbers(self, x: Expr) -> Expr:
        if self.approximate:
            inner = x * (x * x * (self.SLOPE * self.BEND) + self.SLOPE)
            return 0.5 * x * (elementary.tanh(inner) + 1.0)
        return 0.5 * x * (elementary.erf(x * math.sqrt(0.5)) + 1.0)

    def curve(self, x: Array) -> Array:
        if self.approximate:
            inner = self.SLOPE * (x + self.BEND * x * x * x)
            return np.asarray(0.5 * x * (1 + correctly_rounded(np.tanh, inner)))
        return 0.5 * x * correctly_rounded(np.vectorize(math.erfc), x * -math.sqrt(0.5))
