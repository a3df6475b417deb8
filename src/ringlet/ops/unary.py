"""Mathematical functions of one element."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.graph import Array, DType, Tensor
from ringlet.kernel import (
    Expr,
    ceil,
    const,
    elementary,
    floor,
    maximum,
    minimum,
    round_even,
    saturate,
    select,
    sqrt,
)
from ringlet.kernel.integer_math import inverse_sqrt, rescale_by
from ringlet.ops.core import (
    INDICES,
    LITERT,
    Compose,
    Fault,
    Input,
    Output,
    Runtimes,
    Scales,
    centred,
    dequantize,
    operator,
    plain,
)
from ringlet.ops.pointwise import (
    INT8,
    INT16,
    NUMBERS,
    UINT8,
    Tabulated,
    Unary,
    correctly_rounded,
)


class Signed(Unary):
    input = Input(NUMBERS | INDICES | plain(INT8, INT16, DType.FLOAT64))
    output = Output(input)


@operator("ABS")
class Abs(Signed):
    """The magnitude."""

    runtimes = Runtimes(litert="float32 int8 int16 int32", micro="float32 int8 int16")
    coded_types = (INT8, UINT8, INT16)

    def on_numbers(self, x: Expr) -> Expr:
        return abs(x)

    def on_codes(self, code: Expr) -> Expr:
        ratio = self.ratio(self.input.scale)
        return self.rescaled(self.on_numbers(centred(code, self.input)), ratio)


@operator("NEG")
class Neg(Abs):
    """The negative.

    LiteRT negates codes, which is wrong for quantized values.
    """

    runtimes = Runtimes(litert="float32 float16 int32 int64", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return -x

    def parts(self, add: Compose) -> Tensor:
        return add("MUL", self.input, -1.0)


@operator("SIGN")
class Sign(Signed):
    """-1, 0 or 1."""

    runtimes = Runtimes(litert="float32 float64 int32")

    def on_numbers(self, x: Expr) -> Expr:
        return select(x > 0, 1, select(x < 0, -1, abs(x)))


@operator("SQUARE")
class Square(Signed):
    """The square."""

    runtimes = Runtimes(litert="float32", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return x * x

    def parts(self, add: Compose) -> Tensor:
        return add("MUL", self.input, self.input)


@operator("SQRT")
class Sqrt(Unary):
    """The square root. In int8 and int16 it is rounded down, as LiteRT does.

    A negative quantized value counts as 0; LiteRT fails.
    """

    runtimes = Runtimes(litert="float32 int8 int16", micro="float32")
    coded_types = (INT8, INT16)

    def on_numbers(self, x: Expr) -> Expr:
        return sqrt(maximum(x, 0.0) if self.is_quantized else x)

    def on_codes(self, code: Expr) -> Expr:
        steps = self.on_numbers(dequantize(code, self.input)) / self.output.scale
        whole = steps.cast(DType.INT32)
        return saturate(minimum(whole, 2**16) + self.output.zero_point, code.dtype)


@operator("RSQRT")
class Rsqrt(Unary):
    """1 / sqrt(x).

    A negative quantized value counts as 0, which gives the highest code; the references fail.
    """

    runtimes = Runtimes(litert="float32 int8 int16", micro="float32 int8 int16")
    coded_types = (INT8, INT16)

    def on_numbers(self, x: Expr) -> Expr:
        return 1.0 / sqrt(maximum(0.0, x) if self.is_quantized else x)

    def on_codes(self, code: Expr) -> Expr:
        steps, extra_bits = centred(code, self.input), 20
        mantissa, exponent = inverse_sqrt(maximum(steps, 1))
        root = rescale_by(const(1), mantissa, exponent + extra_bits)
        unit = math.sqrt(self.input.scale) * self.output.scale
        result = self.rescaled(root, 2**-extra_bits / (unit or 1e-30))
        return select(steps > 0, result, code.dtype.limits[1])

    def target_faults(self, target: str) -> Iterator[Fault]:
        if target == LITERT and self.input.dtype is INT16:
            found = f"{target} interpolates int16 in a table, thousands of steps off next to 0"
            yield Fault("target", found, severity=Severity.WARNING)


@operator("EXP")
class Exp(Tabulated):
    """The exponential function."""

    runtimes = Runtimes(litert="float32 int8 int16", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.exp(x)

    def curve(self, x: Array) -> Array:
        return correctly_rounded(np.exp, x)


@operator("LOG")
class Log(Tabulated):
    """The natural logarithm. A quantized value that is not positive gives the lowest code."""

    runtimes = Runtimes(litert="float32 int8 int16", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.log(x)

    def curve(self, x: Array) -> Array:
        lowest = (self.output.dtype.limits[0] - self.output.zero_point) * self.output.scale
        return np.where(x > 0, correctly_rounded(np.log, x), np.float32(lowest))


@operator("SIN")
class Sin(Unary):
    """The sine."""

    runtimes = Runtimes(litert="float32 float16", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.sin(x)


@operator("COS")
class Cos(Sin):
    """The cosine."""

    def on_numbers(self, x: Expr) -> Expr:
        return elementary.cos(x)


@operator("FLOOR")
class Floor(Unary):
    """Rounds down."""

    scales = Scales.WHOLE
    runtimes = Runtimes(litert="float32 float16", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return floor(x)


@operator("CEIL")
class Ceil(Floor):
    """Rounds up."""

    runtimes = Runtimes(litert="float32", micro="float32")

    def on_numbers(self, x: Expr) -> Expr:
        return ceil(x)


@operator("ROUND")
class Round(Floor):
    """Rounds to the nearest whole number, and halves to the even one."""

    scales = Scales.FREE

    def on_numbers(self, x: Expr) -> Expr:
        return round_even(x)
