"""What the elementwise operators share: one formula for numbers, and one for quantized codes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

import numpy as np

from ringlet.graph import Array, DType, round_half_away
from ringlet.kernel import (
    INDEX,
    Computed,
    Expr,
    View,
    as_expr,
    every_code,
    lookup,
    rescale,
    saturate,
)
from ringlet.kernel.elementary import reproducible
from ringlet.kernel.integer_math import interpolate, interpolation_table
from ringlet.ops.core import (
    MAX_RANK,
    MICRO,
    QUANTIZED,
    REAL,
    Elementwise,
    Fault,
    Input,
    Operand,
    Output,
    dequantize,
    plain,
    quantize,
)
from ringlet.ops.core.fault import QUANTIZE_AGAIN

INT8, UINT8, INT16 = DType.INT8, DType.UINT8, DType.INT16

NUMBERS = REAL | plain(DType.FLOAT16)


class Pointwise(Elementwise):
    """Codes go through `on_codes` where a reference kernel says how, and else become floats."""

    on_numbers: Callable[..., Expr]
    on_codes: Callable[..., Expr]
    # The types for which there is `on_codes`.
    coded_types: ClassVar[tuple[DType, ...]] = ()
    # The highest rank at which LiteRT and tflite-micro broadcast.
    broadcast_ranks: ClassVar[tuple[int, int]] = (MAX_RANK, 7)

    @property
    def data_operands(self) -> list[Operand]:
        return [operand for _, operand in self.bound() if operand.dtype is not DType.BOOL]

    @property
    def is_quantized(self) -> bool:
        return any(map(has_codes, self.data_operands))

    @property
    def is_coded(self) -> bool:
        """The references leave no room for a zero point in int16 arithmetic."""
        operands = self.data_operands
        is_shifted = any(
            each.quant.zero_points.any() for each in operands if each.quant and each.dtype is INT16
        )
        return operands[0].dtype in self.coded_types and not is_shifted

    def check(self) -> Iterator[Fault]:
        for operand in self.data_operands if self.is_quantized else ():
            if not operand.is_quantized:
                found = f"is {operand.dtype} with no scale and zero point, unlike other operands"
                yield operand.fault("missing-quantization", found, QUANTIZE_AGAIN)

    def formula(self, *values: Expr) -> Expr:
        if not self.is_quantized:
            values = tuple(x.cast(DType.FLOAT32) if x.dtype is DType.FLOAT16 else x for x in values)
            return self.on_numbers(*values).cast(self.result.dtype)
        if self.is_coded:
            return self.on_codes(*values)
        with reproducible():
            return quantize(self.on_numbers(*self.reals(*values)), self.result)

    def reals(self, *codes: Expr) -> Iterable[Expr]:
        return map(dequantize, codes, self.data_operands)

    def ratio(self, *scales: float) -> float:
        """Their product over the output's scale."""
        return math.prod(scales) / self.result.scale

    def rescaled(self, value: Expr, multiplier: float) -> Expr:
        """The output's code for an int32 value times a real number."""
        (low, _), zero_point = self.result.dtype.limits, self.result.zero_point
        code = rescale(value, multiplier, zero_point, keeps_negatives=zero_point > low)
        return saturate(code, self.result.dtype)

    def target_faults(self, target: str) -> Iterator[Fault]:
        limit = self.broadcast_ranks[target == MICRO]
        if self.result.rank > limit and len({each.shape for _, each in self.bound()}) > 1:
            found = f"has rank {self.result.rank}; {target} broadcasts up to rank {limit}"
            yield self.result.fault("target", found, "merge neighbouring axes with RESHAPE")


class Unary(Pointwise):
    input = Input(NUMBERS)
    output = Output(input)


class Binary(Pointwise):
    left = Input(NUMBERS)
    right = Input(left)
    output = Output(left)


class Tabulated(Unary):
    """The references fill a table from `curve`: one entry for each 8-bit code, 513 for int16."""

    coded_types: ClassVar[tuple[DType, ...]] = (INT8, UINT8, INT16)

    def curve(self, x: Array) -> Array:
        """On float32 values, rounding where the reference does."""
        raise NotImplementedError

    def on_codes(self, code: Expr) -> Expr:
        source, target = self.input, self.output
        if source.dtype is INT16:
            table = interpolation_table(
                lambda x: self.curve(x.astype(np.float32)), source.scale, 0, target.scale
            )
            return interpolate(table, code)
        steps = every_code(source.dtype).value.astype(np.float32) - source.zero_point
        with np.errstate(all="ignore"):
            reals = self.curve(steps * source.scale) * (1 / np.float32(target.scale))
            codes = np.nan_to_num(round_half_away(reals)) + target.zero_point
        return lookup(codes.clip(*target.dtype.limits).astype(target.dtype.numpy), code)


def correctly_rounded(function: Callable[[Array], Array], x: Array) -> Array:
    """A function of float32 as C libraries compute it; NumPy's own varies with the processor."""
    return function(x.astype(np.float64)).astype(np.float32)


def has_codes(operand: Operand) -> bool:
    """Converters leave parameters on wide integers too, where runtimes ignore them."""
    return operand.is_quantized and operand.dtype in QUANTIZED


def channel_indices(operand: Operand) -> View:
    """For each element, which of the operand's scales it has."""
    quant = operand.quant
    axis = quant.axis % operand.rank if quant and quant.per_channel else None
    return Computed(
        INDEX, operand.shape, lambda *index: as_expr(0 if axis is None else index[axis])
    )
