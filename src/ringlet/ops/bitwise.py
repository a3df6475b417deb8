"""Operators on truth values and on the bits of integers."""

from __future__ import annotations

from ringlet.graph import DType
from ringlet.kernel import Expr, clamp
from ringlet.ops.core import (
    BOOL,
    INDICES,
    Elementwise,
    Input,
    Output,
    Runtimes,
    operator,
    plain,
)
from ringlet.ops.pointwise import INT8, INT16, UINT8, Binary


@operator("LOGICAL_NOT")
class LogicalNot(Elementwise):
    """The opposite."""

    input = Input(BOOL)
    output = Output(input)
    runtimes = Runtimes(litert="bool", micro="bool")

    def formula(self, x: Expr) -> Expr:
        return ~x


@operator("LOGICAL_AND")
class LogicalAnd(Binary):
    """Whether both are true."""

    left = Input(BOOL)
    right = Input(left)
    output = Output(left)
    runtimes = LogicalNot.runtimes

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a & b


@operator("LOGICAL_OR")
class LogicalOr(LogicalAnd):
    """Whether either is true."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a | b


@operator("BITWISE_XOR")
class BitwiseXor(Binary):
    """The bits in which two integers differ."""

    left = Input(INDICES | plain(INT8, UINT8, INT16, DType.UINT16, DType.UINT32, DType.UINT64))
    right = Input(left)
    output = Output(left)
    runtimes = Runtimes(litert="int8 uint8 int16 uint16 int32 uint32")

    @property
    def is_quantized(self) -> bool:
        """Bits have no scale."""
        return False

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a ^ b


@operator("RIGHT_SHIFT")
class RightShift(BitwiseXor):
    """Shifts right, keeping the sign. The distance is clamped to the type's width."""

    def on_numbers(self, a: Expr, distance: Expr) -> Expr:
        return a >> clamp(distance, 0, a.dtype.bits - 1)
