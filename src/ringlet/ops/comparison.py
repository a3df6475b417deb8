"""Comparing elements, and choosing between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import ClassVar

from ringlet.diagnostics import Severity
from ringlet.graph import DType, Shape
from ringlet.kernel import Expr, View, const, constant, minimum, rescale, select
from ringlet.ops.core import (
    ANY,
    BOOL,
    FLOAT,
    INDICES,
    INT32,
    MICRO,
    Elementwise,
    Fault,
    Input,
    Option,
    Output,
    Runtimes,
    Scales,
    centred,
    operator,
    plain,
    requantize,
    same_parameters,
)
from ringlet.ops.pointwise import INT8, INT16, NUMBERS, UINT8, Binary, has_codes

_ORDERED = NUMBERS | INDICES | plain(INT8, UINT8, INT16)
# The references round both sides to multiples of this before they compare them.
_RESOLUTION = 1 / 256


class Comparison(Binary):
    left = Input(_ORDERED)
    right = Input(left)
    output = Output(BOOL)
    runtimes = Runtimes(
        litert="float32 float16 int8 uint8 int16 int32 int64", micro="float32 int8 int32 int64"
    )
    # Whether LiteRT heeded the scales of int16 before version 2.5.
    is_int16_scaled: ClassVar[bool] = False

    @property
    def is_coded(self) -> bool:
        return same_parameters(self.left, self.right) or self._is_resolved

    @property
    def _is_resolved(self) -> bool:
        """Whether the references tell all of an operand's codes apart."""
        ceiling = 2.0 ** (22 - self.left.dtype.bits)
        return all(_RESOLUTION <= each.scale < ceiling for each in self.data_operands)

    def on_codes(self, a: Expr, b: Expr) -> Expr:
        if not same_parameters(self.left, self.right):
            a = rescale(centred(a, self.left) << 8, self.left.scale)
            b = rescale(centred(b, self.right) << 8, self.right.scale)
        return self.on_numbers(a, b)

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if not self.is_quantized:
            return
        if self.left.dtype is INT16 and not self.is_int16_scaled:
            if not same_parameters(self.left, self.right):
                found = f"has {self.right.quant}; LiteRT before 2.5 assumes {self.left.quant}"
                yield self.right.fault("target", found, "give both the same")
        elif not self._is_resolved:
            found = f"{target} takes values less than 1/256 apart for equal; Ringlet does not"
            yield Fault("target", found, severity=Severity.WARNING)
        for operand in self.data_operands:
            if target == MICRO and operand.dtype is INT8 and operand.scale >= 1:
                yield operand.fault(
                    "target", f"has scale {operand.scale:g}; {target} needs below 1"
                )

    def ties_parameters(self, dtype: DType) -> bool:
        return dtype is INT16 and not self.is_int16_scaled


@operator("EQUAL")
class Equal(Comparison):
    """Whether the elements are equal.

    All comparisons round quantized values to 1/256 first, as the references do, unless that is
    more than a step of either operand.
    """

    left = Input(_ORDERED | BOOL)
    right = Input(left)
    runtimes = Runtimes(
        litert=f"{Comparison.runtimes.litert} bool", micro=f"{Comparison.runtimes.micro} bool"
    )

    is_int16_scaled = True

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a == b


@operator("NOT_EQUAL")
class NotEqual(Equal):
    """Whether the elements differ."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a != b


@operator("LESS")
class Less(Comparison):
    """Whether the left element is less than the right."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a < b


@operator("LESS_EQUAL")
class LessEqual(Comparison):
    """Whether the left element is at most the right."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a <= b


@operator("GREATER")
class Greater(Comparison):
    """Whether the left element is greater than the right."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a > b


@operator("GREATER_EQUAL")
class GreaterEqual(Comparison):
    """Whether the left element is at least the right."""

    def on_numbers(self, a: Expr, b: Expr) -> Expr:
        return a >= b


@operator("SELECT_V2")
class SelectV2(Elementwise):
    """One of two elements, as a condition says. All three broadcast."""

    condition = Input(BOOL)
    if_true = Input(ANY)
    if_false = Input(if_true)
    output = Output(if_true)
    scales = Scales.SHARED
    runtimes = Runtimes(
        litert="float32 float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool",
        micro="float32 int8 int16",
    )

    def formula(self, condition: Expr, a: Expr, b: Expr) -> Expr:
        if has_codes(self.output):
            a, b = (
                requantize(a, self.if_true, self.output),
                requantize(b, self.if_false, self.output),
            )
        return select(condition, a, b)


@operator("SELECT")
class Select(SelectV2):
    """One of two elements, as a condition says: one for all, for each, or for each outer slice."""

    runtimes = Runtimes(litert=SelectV2.runtimes.litert)

    def arguments(self) -> Sequence[View]:
        inner = (1,) * (self.output.rank - self.condition.rank)
        outer = self.condition.shape[: self.output.rank]
        return [self.condition.reshaped(*outer, *inner), *self._choices()]

    def _choices(self) -> list[View]:
        return [each.reshaped(*self.output.shape) for each in (self.if_true, self.if_false)]

    def shapes(self) -> Sequence[Shape]:
        shape = self.if_true.shape
        if self.condition.size == self.if_true.size == self.if_false.size == 1:
            return [self.output.shape if self.output.size == 1 and self.output.rank else shape]
        self.if_false.expect_shape(*shape)
        if self.condition.shape not in ((), shape[:1]):
            self.condition.expect_shape(*shape)
        return [shape]


@operator("BUCKETIZE")
class Bucketize(Elementwise):
    """How many of the sorted `boundaries` are at most the element."""

    input = Input(FLOAT | INDICES | plain(DType.FLOAT64))
    output = Output(INT32)
    boundaries: Option[tuple[float, ...]] = Option(())
    runtimes = Runtimes(litert="float32 float64 int32 int64")

    def check(self) -> Iterator[Fault]:
        if not all(a <= b for a, b in pairwise(self.boundaries)):
            yield Fault("option", "boundaries are out of order; expected ascending numbers")

    def formula(self, x: Expr) -> Expr:
        x = x if x.dtype.is_float else x.cast(DType.FLOAT32)
        boundaries, total = constant(self.boundaries, DType.FLOAT32), len(self.boundaries)
        count: Expr = const(0)
        for bit in reversed(range(total.bit_length())):
            more = minimum(count + (1 << bit), total)
            count = select(x < boundaries[more - 1].cast(x.dtype), count, more)
        return count
