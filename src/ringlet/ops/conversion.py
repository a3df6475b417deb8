"""Changes of element type."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ringlet.graph import DType, Shape, Tensor, round_half_away
from ringlet.kernel import (
    Expr,
    Index,
    View,
    clamp,
    const,
    maximum,
    minimum,
    round_away,
    select,
    sqrt,
)
from ringlet.ops.core import (
    ANY,
    FLOAT,
    MICRO,
    QUANTIZED,
    Compose,
    Elementwise,
    Fault,
    Input,
    Operand,
    Operator,
    Option,
    Output,
    Runtimes,
    dequantize,
    operator,
    plain,
    quantize,
    quantized,
    requantize,
)
from ringlet.ops.pointwise import channel_indices, has_codes

FLOAT32, UINT32, UINT64 = DType.FLOAT32, DType.UINT32, DType.UINT64

_CODES = QUANTIZED | quantized(DType.INT32, DType.INT4, DType.UINT4, DType.INT2)


class Recoding(Elementwise):
    """Either side may have a scale for each channel."""

    input = Input(_CODES)
    output = Output(_CODES)

    @property
    def is_per_channel(self) -> bool:
        return any(each.quant and each.quant.per_channel for each in (self.input, self.output))

    def arguments(self) -> Sequence[View]:
        channels = map(channel_indices, (self.input, self.output)) if self.is_per_channel else ()
        return [self.input, *channels]

    def formula(self, value: Expr, source_channel: Index = 0, target_channel: Index = 0) -> Expr:
        source, target = self.input, self.output
        if source.is_quantized and target.is_quantized and not self.is_per_channel:
            return clamp(requantize(value, source, target), *target.tensor.dtype.limits)
        return quantize(dequantize(value, source, source_channel), target, target_channel)


@operator("QUANTIZE")
class Quantize(Recoding):
    """The nearest code under the output's parameters, for a float or for another code."""

    input = Input(FLOAT | _CODES, per_channel=True)
    output = Output(_CODES, per_channel=True)
    runtimes = Runtimes(
        litert="float32 int8 uint8 int16 int32", micro="float32 int8 uint8 int16 int32"
    )

    # The outputs that each type of input may have.
    _OUTPUTS: ClassVar = {
        "float32": Runtimes(litert="int8 uint8 int16", micro="int8 int16"),
        "int8": Runtimes(litert="int8 uint8 int16", micro="int8 uint8 int16 int32"),
        "uint8": Runtimes(litert="int8 uint8 int16", micro="int8"),
        "int16": Runtimes(litert="int8 int16 int32", micro="int8 int16 int32"),
        "int32": Runtimes(litert="int8 int16", micro="int8 int16"),
    }

    def target_faults(self, target: str) -> Iterator[Fault]:
        source, result = self.input.tensor.dtype, self.output.tensor.dtype
        if not self._OUTPUTS.get(source, Runtimes()).accepts(target, result):
            yield self.output.fault(
                "target", f"is {result}, which {target} cannot make of {source}"
            )
        if self.is_per_channel and (target == MICRO or self.input.is_quantized):
            yield Fault("target", f"{target} expects one scale for each whole tensor here")


@operator("DEQUANTIZE")
class Dequantize(Recoding):
    """The real value of a code, or of a float16."""

    input = Input(_CODES | plain(DType.FLOAT16), per_channel=True)
    output = Output(FLOAT)
    runtimes = Runtimes(
        litert="float32 float16 int4 int8 uint8 int16", micro="float32 int8 uint8 int16"
    )

    def target_faults(self, target: str) -> Iterator[Fault]:
        if self.output.is_widened:
            yield self.output.fault("target", f"is float16; {target} expects float32")
        if self.is_per_channel and (target == MICRO or self.input.dtype.bits > 8):
            found = f"has {self.input.quant}; {target} expects one for the whole tensor"
            yield self.input.fault("target", found)


@operator("FAKE_QUANT")
class FakeQuant(Elementwise):
    """Rounds floats to the values that codes of `num_bits` bits have between `min` and `max`."""

    input = Input(FLOAT)
    output = Output(input)
    low = Option(0.0, key="min")
    high = Option(0.0, key="max")
    num_bits = Option(8, range(2, 17))
    narrow_range = Option(False)
    runtimes = Runtimes(litert="float32")

    @property
    def steps(self) -> int:
        return (1 << self.num_bits) - 1 - bool(self.narrow_range)

    def check(self) -> Iterator[Fault]:
        if not 1e-30 < self.high - self.low < 1e38:
            yield Fault("option", f"min is {self.low:g} and max {self.high:g}; expected a range")

    def formula(self, x: Expr) -> Expr:
        scale = (np.float32(self.high) - np.float32(self.low)) / self.steps
        # The range moves so that 0 is one of the values.
        zero_point = round_half_away(np.clip(-self.low / scale, 0, self.steps))
        low, high = const(-zero_point * scale), const((self.steps - zero_point) * scale)
        inside = minimum(high, maximum(low, x))
        return round_away((inside - low) * const(1 / scale)) * const(scale) + low

    def target_faults(self, target: str) -> Iterator[Fault]:
        if self.narrow_range:
            yield Fault("target", f"{target} refuses the option narrow_range")


def _parts(number: Expr) -> tuple[Expr, Expr]:
    """The real and the imaginary part of a complex number."""
    return number.cast(UINT32).bitcast(FLOAT32), (number >> 32).cast(UINT32).bitcast(FLOAT32)


@operator("CAST")
class Cast(Elementwise):
    """The same number in another type. Integers wrap; floats round toward zero and saturate.

    A quantized operand stands for its real values, as in ONE's models; the references cast codes.
    """

    input = Input(ANY | plain(DType.INT4, DType.UINT4, DType.INT2))
    output = Output(ANY)
    runtimes = Runtimes(
        litert="float32 float16 float64 complex64 int32 int64 uint16 uint32 bool",
        micro="float32 int32 uint32 bool",
    )
    _UNSCALED: ClassVar = Runtimes(litert="int8 uint8 int16", micro="int8 int16")
    type_options: ClassVar = {"in_data_type": "input", "out_data_type": "output"}

    def is_computed_by(self, target: str, operand: Operand) -> bool:
        is_plain = self._UNSCALED.accepts(target, operand.dtype) and not self._is_scaled(operand)
        return is_plain or super().is_computed_by(target, operand)

    def formula(self, x: Expr) -> Expr:
        source, target = self.input.tensor.dtype, self.output.tensor.dtype
        if self._is_scaled(self.input):
            x = dequantize(x, self.input)
        elif source is DType.COMPLEX64 and target is not source:
            x, _ = _parts(x)
        if self._is_scaled(self.output):
            return quantize(x.cast(FLOAT32), self.output)
        if target is DType.COMPLEX64:
            return x if source is target else x.cast(FLOAT32).bitcast(UINT32).cast(UINT64)
        if x.dtype.is_float and target.is_integer:
            x = x.cast(FLOAT32) if x.dtype is DType.FLOAT16 else x
            highest = target.limits[1]
            return select(x < float(highest), x.cast(target), highest)
        return x.cast(target)

    @staticmethod
    def _is_scaled(operand: Operand) -> bool:
        return has_codes(operand) and (operand.scale, operand.zero_point) != (1, 0)

    def parts(self, add: Compose) -> Tensor | None:
        if self.input.dtype is DType.BOOL:
            return add("SELECT_V2", self.input, 1.0, 0.0)
        if self.output.dtype is DType.BOOL:
            return add("NOT_EQUAL", self.input, 0.0)
        is_copy = self.input.dtype is self.output.dtype
        return add("RESHAPE", self.input, list(self.input.shape)) if is_copy else None


@operator("BITCAST")
class Bitcast(Operator):
    """The same bytes as another type. A change of width adds or removes the last axis."""

    input = Input(ANY)
    output = Output(ANY)
    runtimes = Runtimes(litert=" ".join(ANY.plain).replace(" bool", ""))
    takes_epilogue = True

    def check(self) -> Iterator[Fault]:
        for operand in (self.input, self.output):
            if operand.dtype is DType.BOOL:
                yield operand.fault("type", "has type bool; expected a number", "use CAST")

    def shapes(self) -> Sequence[Shape]:
        shape, source, target = self.input.shape, self.input.dtype.bits, self.output.dtype.bits
        if source >= target:
            return [(*shape, source // target) if source > target else shape]
        self.input.expect_shape(*shape[:-1], target // source)
        return [shape[:-1]]

    def emit(self) -> None:
        source, target = self.input.dtype.bits, self.output.dtype.bits
        source_bits, target_bits = DType(f"uint{source}"), DType(f"uint{target}")
        for index in self.output.indices():
            if source > target:
                word = self.input[index[:-1]].bitcast(source_bits) >> index[-1] * target
            elif source < target:
                word = const(0, target_bits)
                for part in range(target // source):
                    word |= (
                        self.input[*index, part].bitcast(source_bits).cast(target_bits)
                        << part * source
                    )
            else:
                word = self.input[index].bitcast(source_bits)
            self.output[index] = word.cast(target_bits).bitcast(self.output.dtype)


@operator("REAL")
class Real(Elementwise):
    """The real part of a complex number."""

    input = Input(plain(DType.COMPLEX64))
    output = Output(FLOAT)
    runtimes = Runtimes(litert="complex64 float32")

    def formula(self, number: Expr) -> Expr:
        return _parts(number)[0]


@operator("IMAG")
class Imag(Real):
    """The imaginary part of a complex number."""

    def formula(self, number: Expr) -> Expr:
        return _parts(number)[1]


@operator("COMPLEX_ABS")
class ComplexAbs(Real):
    """The magnitude of a complex number."""

    def formula(self, number: Expr) -> Expr:
        x, y = map(abs, _parts(number))
        # A power of two keeps the squares in range.
        larger = maximum(x, y)
        unit = select(
            larger > 2.0**50, const(2.0**-70), select(larger < 2.0**-50, const(2.0**90), 1.0)
        )
        u, v = x * unit, y * unit
        return select((x == math.inf) | (y == math.inf), math.inf, sqrt(u * u + v * v) / unit)
