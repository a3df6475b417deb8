"""Arithmetic on two tensors, which broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from ringlet.graph import DType, Tensor
from ringlet.kernel import (
    Const,
    Expr,
    assume,
    clamp,
    const,
    copy_sign,
    divide_truncating,
    doubling_high_product,
    elementary,
    floor,
    leading_zeros,
    maximum,
    minimum,
    require,
    rescale,
    select,
    truncate,
)
from ringlet.kernel.fixed_point import Multiplier
from ringlet.kernel.integer_math import reciprocal, rescale_by
from ringlet.kernel.shortcuts import as_weighted_sum
from ringlet.ops.core import (
    ACTIVATION_RANGES,
    INDICES,
    INT32,
    LITERT,
    MICRO,
    Compose,
    Fault,
    Input,
    Inputs,
    Operand,
    Option,
    Output,
    Runtimes,
    Scales,
    SpanOf,
    activated,
    activation_limits,
    centred,
    fused_activation,
    operator,
    plain,
    requantize,
)
from ringlet.ops.pointwise import INT8, INT16, NUMBERS, UINT8, Binary, Pointwise

_NARROW = plain(INT8, INT16)


class Activated(Binary):
    left = Input(NUMBERS | INDICES)
    right = Input(left)
    output = Output(left)
    activation = fused_activation()
    coded_types = (INT8, UINT8, INT16)
    passes_masks = True

    def combine(self, a: Expr, b: Expr) -> Expr:
        raise NotImplementedError

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        value = self.combine(a, b)
        if value.dtype.is_float:
            return clamp(value, *ACTIVATION_RANGES[self.activation])
        return activated(value, self.activation, self.output)

    def rescaled(self, value: Expr, multiplier: float) -> Expr:
        low, _ = activation_limits(self.activation, self.output)
        zero_point = self.output.zero_point
        code = rescale(value, multiplier, zero_point, keeps_negatives=zero_point > low)
        return activated(code, self.activation, self.output)


def _on_common_scale(code: Expr, source: Operand, shift: int, multiplier: float) -> Expr:
    steps = centred(code, source)
    if multiplier == 0.5 and shift:
        return steps << (shift - 1)
    return rescale(steps << shift, multiplier)


@operator("ADD")
class Add(Activated):
    """The sum.

    Float arithmetic keeps infinities, as LiteRT's default kernels do; the references clamp them.
    """

    pot_scale_int16 = Option(False)
    # LiteRT's default takes a path that fails for some scales.
    int16_options: ClassVar = {"pot_scale_int16": False}
    runtimes = Runtimes(
        litert="float32 float16 int8 uint8 int16 int32 int64", micro="float32 int8 int16 int32"
    )

    sign: ClassVar[int] = 1

    def proportional_inputs(self) -> Sequence[Operand]:
        return [self.left, self.right]

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a + b if self.sign > 0 else a - b

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        return self.fastest(a, b)

    @cached_property
    def fastest(self) -> Callable[[Expr, Expr], Expr]:
        left, right, output = self.left, self.right, self.output
        if output.dtype is INT16 or 1 in (left.size, right.size):
            return self.exact
        slopes = left.scale / output.scale, self.sign * right.scale / output.scale
        intercept = output.zero_point - slopes[0] * left.zero_point - slopes[1] * right.zero_point
        shortcut = as_weighted_sum(self.exact, output.dtype, slopes, intercept, output.zero_point)
        return shortcut or self.exact

    @property
    def headroom(self) -> int:
        return 15 if self.output.dtype is INT16 else 20

    def exact(self, a: Expr, b: Expr) -> Expr:
        common = 2 * max(self.left.scale, self.right.scale) or 1.0
        a, b = (
            _on_common_scale(code, source, self.headroom, source.scale / common)
            for code, source in ((a, self.left), (b, self.right))
        )
        multiplier = common / (2**self.headroom * self.output.scale)
        return self.rescaled(self.combine(a, b), multiplier)

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        is_unclamped = (target, self.name, self.output.dtype) == (MICRO, "ADD", DType.INT32)
        if is_unclamped and self.activation != "NONE":
            yield Fault("target", f"{target} ignores the activation of int32", "use MAXIMUM")
        if not self.is_quantized:
            return
        scales = [operand.scale for operand in self.data_operands]
        coarser, result = max(scales[:2]), scales[2]
        if 2 * coarser >= 2**self.headroom * result:
            found = f"has scale {result:g}, too fine for {target} beside an input's {coarser:g}"
            yield self.output.fault("target", found, "calibrate it with a wider range")
        is_shifted = self.output.dtype is INT16 and self.pot_scale_int16 and target == LITERT
        if is_shifted and coarser != result and all(math.frexp(s)[0] == 0.5 for s in scales):
            found = f"has scale {result:g}; with pot_scale_int16, {target} expects {coarser:g}"
            yield self.output.fault("target", found, "clear the option pot_scale_int16")

    def finest_output_scale(self) -> float:
        return max(self.left.scale, self.right.scale) / 2**13


@operator("SUB")
class Sub(Add):
    """The difference."""

    runtimes = Runtimes(
        litert="float32 int8 uint8 int16 int32 int64", micro="float32 int8 int16 int32"
    )
    sign = -1


@operator("MUL")
class Mul(Activated):
    """The product."""

    left = Input(NUMBERS | INDICES | plain(INT16, DType.UINT32))
    right = Input(left)
    output = Output(left)
    runtimes = Runtimes(
        litert="float32 float16 int8 uint8 int16 int32 int64 uint32",
        micro="float32 int8 int16 int32",
    )

    def proportional_inputs(self) -> Sequence[Operand]:
        """Either would do, and the smaller is usually a gate."""
        return [max(self.left, self.right, key=lambda each: (not each.is_constant, each.size))]

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a * b

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        multiplier = self.ratio(self.left.scale, self.right.scale)
        return self.rescaled(centred(a, self.left) * centred(b, self.right), multiplier)

    def finest_output_scale(self) -> float:
        return self.left.scale * self.right.scale / 128


def _nonzero(divisor: Expr) -> Expr:
    require(divisor != 0, "integer division by zero")
    return divisor


@operator("DIV")
class Div(Activated):
    """The quotient; that of integers rounds toward zero.

    A quantized divisor of 0 saturates the result, as infinity would; the references fail. They
    also shift by more than 31 bits for some quotients that round to 0, and then give junk.
    """

    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32", micro="float32 int8 int32")

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a / b if a.dtype.is_float else divide_truncating(a, _nonzero(b))

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        a, b = centred(a, self.left), centred(b, self.right)
        a, b = select(b < 0, -a, a), abs(b)
        inverse, inverse_shift = reciprocal(maximum(b, 1), 31)
        headroom = leading_zeros(abs(a) - (a < 0).cast(a.dtype)) - 1
        quotient = doubling_high_product(a << headroom, inverse)
        multiplier = self.multiplier
        exponent = int(multiplier.exponent[0]) - inverse_shift - headroom
        steps = rescale_by(quotient, int(multiplier.mantissa[0]), exponent)
        steps = select((b == 0) | (self.right.scale == 0), clamp(a, -1, 1) << 16, steps)
        steps = clamp(steps, -(2**16), 2**16)
        return activated(steps + self.output.zero_point, self.activation, self.output)

    @property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(self.left.scale / ((self.right.scale or 1.0) * self.output.scale))

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if not self.is_quantized:
            return
        right = self.right
        codes = right.data if right.is_constant else np.array(right.dtype.limits)
        largest = int(np.abs(codes.astype(np.int32) - right.zero_point).max(initial=1))
        if self.multiplier.exponent[0] < largest.bit_length() - 1:
            found = f"{target} gives junk for small quotients under these scales"
            yield Fault("target", found, "divide in float32, or multiply by the reciprocal")

    def prefers_parts(self, dtype: DType) -> bool:
        return True

    def parts(self, add: Compose) -> Tensor | None:
        if not self.right.is_constant or not self.right.data.all():
            return None
        return add(
            "MUL",
            self.left,
            np.float32(1) / self.right.data,
            fused_activation_function=self.activation,
        )

    def parts_within(self, add: Compose, span: SpanOf, is_refused: bool) -> Tensor | None:
        """Twice the product with a reciprocal root, which no divisor's code can make fail."""
        low, high = span(self.right.tensor)
        if low <= 0 or self.activation != "NONE" or not (is_refused or low < high / 256):
            return None
        root = add("RSQRT", self.right, span=(high**-0.5, low**-0.5))
        # This product is the geometric mean of the dividend and the quotient.
        ends = zip(span(self.left.tensor), span(self.output.tensor), strict=True)
        means = [math.copysign(math.sqrt(abs(a * b)), a) for a, b in ends]
        halfway = add("MUL", self.left, root, span=means)
        return add("MUL", halfway, root)


@operator("SQUARED_DIFFERENCE")
class SquaredDifference(Binary):
    """The square of the difference."""

    left = Input(NUMBERS | INT32)
    right = Input(left)
    output = Output(left)
    runtimes = Runtimes(litert="float32 int8 int32", micro="float32 int8 int16 int32")
    coded_types = (INT8, UINT8, INT16)

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        difference = a - b
        return difference * difference

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        shift = 0 if self.output.dtype is INT16 else 7
        common = 2 * max(self.left.scale, self.right.scale) or 1.0
        a = _on_common_scale(a, self.left, shift, self.left.scale / common)
        b = _on_common_scale(b, self.right, shift, self.right.scale / common)
        square = assume(self.on_numbers(a, b), 0, 2**31 - 1)
        return self.rescaled(square, common * common / (4**shift * self.output.scale))

    def parts(self, add: Compose) -> Tensor:
        return add("SQUARE", add("SUB", self.left, self.right))


@operator("ADD_N")
class AddN(Pointwise):
    """The sum of any number of tensors.

    tflite-micro subtracts the inputs' zero point once too often.
    """

    inputs = Inputs(NUMBERS | INDICES)
    output = Output(inputs)
    runtimes = Runtimes(litert="float32 int32", micro="float32 int8")

    @property
    def is_coded(self) -> bool:
        """More inputs would overflow the reference's int32."""
        quants = {each.quant for each in self.inputs}
        return self.output.dtype.bits == 8 and len(quants) == 1 and len(self.inputs) <= 16

    def on_numbers(self, *terms: Expr) -> Expr:
        half = len(terms) // 2
        return (
            self.on_numbers(*terms[:-half]) + self.on_numbers(*terms[-half:]) if half else terms[0]
        )

    def on_codes(self, *codes: Expr) -> Expr:
        total = self.on_numbers(*map(centred, codes, self.inputs))
        return self.rescaled(total << 19, self.inputs[0].scale / (2**19 * self.output.scale))

    def target_faults(self, target: str) -> Iterator[Fault]:
        if len(self.inputs) < 2 or len({each.shape for each in self.inputs}) > 1:
            yield Fault("target", f"{target} expects two or more inputs of one shape", "use ADD")
        if self.is_quantized and (not self.is_coded or self.inputs[0].zero_point):
            found = f"{target} is right only for up to 16 inputs of one scale with zero point 0"
            yield Fault("target", found, "use ADD")

    def parts(self, add: Compose) -> Tensor:
        first, *others = self.inputs
        total = first.tensor
        for other in others:
            total = add("ADD", total, other)
        return total if others else add("ADD", total, 0.0)


@operator("FLOOR_DIV")
class FloorDiv(Binary):
    """The quotient, rounded down."""

    left = Input(NUMBERS | INDICES | _NARROW)
    right = Input(left)
    output = Output(left)
    scales = Scales.WHOLE
    runtimes = Runtimes(litert="float32 int32", micro="float32")

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        if a.dtype.is_integer:
            return a // _nonzero(b)
        return floor(a.cast(DType.FLOAT64) / b.cast(DType.FLOAT64)).cast(a.dtype)


@operator("FLOOR_MOD")
class FloorMod(FloorDiv):
    """The remainder, with the sign of the divisor."""

    runtimes = Runtimes(litert="float32 int32 int64", micro="float32")

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        if a.dtype.is_integer:
            return a % _nonzero(b)
        # Long division. With digits of 28 bits, every step is exact in float64.
        rest = a.cast(DType.FLOAT64)
        for digit in reversed(range(10)):
            divisor = b.cast(DType.FLOAT64) * 2.0 ** (28 * digit)
            rest -= truncate(rest / divisor) * divisor
        # PoCL 7.1 miscompiles a choice between `a` and something with its sign.
        rest = copy_sign(select(abs(a) < abs(b), a, rest.cast(a.dtype)), a)
        return select((rest != 0.0) & ((rest < 0.0) ^ (b < 0.0)), rest + b, rest)


@operator("POW")
class Pow(Binary):
    """The left operand to the power of the right. That of an integer must not be negative."""

    left = Input(NUMBERS | INT32)
    right = Input(left)
    output = Output(left)
    runtimes = Runtimes(litert="float32 int32")

    def on_numbers(self, base: Expr, exponent: Expr) -> Expr:
        if base.dtype.is_integer:
            require(exponent >= 0, "an integer has a negative exponent")
        elif isinstance(exponent, Const) and exponent.lanes == 1 and exponent.value in range(5):
            exponent = exponent.cast(DType.INT32)
        else:
            return elementary.power(base, exponent)
        result: Expr = const(1, base.dtype)
        for bit in range(max(exponent.bounds[1], 0).bit_length()):
            result = select((exponent & 1 << bit) != 0, result * base, result)
            base = base * base
        return result

    def parts(self, add: Compose) -> Tensor | None:
        x, exponents = self.left, np.unique(self.right.data if self.right.is_constant else [])
        if len(exponents) != 1 or x.shape != self.output.shape:
            return None
        match float(exponents[0]):
            case 0.5 | -0.5 as exponent:
                return add("SQRT" if exponent > 0 else "RSQRT", x)
            case 1:
                return add("MUL", x, 1.0)
            case 2:
                return add("SQUARE", x)
            case 3:
                return add("MUL", add("SQUARE", x), x)
            case 4:
                return add("SQUARE", add("SQUARE", x))
        return None


@operator("ATAN2")
class Atan2(Binary):
    """The angle of the point whose y is the left operand and whose x is the right."""

    runtimes = Runtimes(litert="float32 float16")
    broadcast_ranks = (0, 0)

    def on_numbers(self, y: Expr, x: Expr) -> Expr:
        return elementary.atan2(y, x)


@operator("MAXIMUM")
class Maximum(Binary):
    """The greater of two elements.

    The references compare codes, which is wrong where the parameters differ.
    """

    left = Input(NUMBERS | INDICES | _NARROW | plain(UINT8))
    right = Input(left)
    output = Output(left)
    scales = Scales.SHARED
    runtimes = Runtimes(
        litert="float32 float16 int8 uint8 int16 int32 int64",
        micro="float32 int8 int16 int32 int64",
    )
    coded_types = (INT8, UINT8, INT16)

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return maximum(b, a)

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        return self.on_numbers(
            requantize(a, self.left, self.output), requantize(b, self.right, self.output)
        )


@operator("MINIMUM")
class Minimum(Maximum):
    """The lesser of two elements.

    The references compare codes, which is wrong where the parameters differ.
    """

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return minimum(b, a)
