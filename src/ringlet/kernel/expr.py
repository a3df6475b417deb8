"""Typed, pure expressions. Building one folds constants and drops what its bounds make needless.

An expression has one value for each of its `lanes`. Operators write scalars; vectors come from
the vectorizer and the templates, and a scalar operand counts for every lane. Operands must have
the same type, which a Python number takes from the other operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import primitives as p
from ringlet.kernel.primitives import Interval, Primitive

Value: TypeAlias = "Expr | int | float | np.generic | Array"
Index: TypeAlias = "Expr | int"

INDEX = DType.INT32


def full_range(dtype: DType) -> Interval:
    """Floats have no bounds; theirs are a placeholder."""
    return dtype.limits if dtype.is_integer else (0, 1)


class Expr:
    __slots__ = ("bounds", "dtype", "lanes", "operands")
    # NumPy scalars defer to the reflected operators below.
    __array_ufunc__ = None

    def __init__(
        self,
        dtype: DType,
        lanes: int,
        operands: tuple[Expr, ...] = (),
        bounds: Interval | None = None,
    ) -> None:
        self.dtype = dtype
        self.lanes = lanes
        self.operands = operands
        limits = full_range(dtype)
        wraps = bounds is None or bounds[0] < limits[0] or bounds[1] > limits[1]
        self.bounds: Interval = limits if wraps or bounds is None else bounds

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        """The same operation on other operands."""
        return self

    def within(self, low: int, high: int) -> bool:
        """Whether an integer is sure to lie in this closed range."""
        return low <= self.bounds[0] and self.bounds[1] <= high

    def cast(self, dtype: DType) -> Expr:
        """Integers wrap. Floats truncate and saturate, NaN to the lowest integer."""
        if dtype is self.dtype:
            return self
        if dtype is DType.BOOL:
            return self != 0
        if self.dtype.is_float and dtype.is_integer:
            value = self.cast(DType.FLOAT32) if self.dtype is DType.FLOAT16 else self
            low, high = dtype.limits
            spare_bits = max(high.bit_length() - np.finfo(value.dtype.numpy).nmant - 1, 0)
            highest_float = high >> spare_bits << spare_bits
            return apply(p.CAST, dtype, minimum(maximum(low, value), highest_float))
        return apply(p.CAST, dtype, self)

    def bitcast(self, dtype: DType) -> Expr:
        """The same bits. With another width, the number of lanes changes; low bytes come first."""
        return self if dtype is self.dtype else apply(p.BITCAST, dtype, self)

    def __add__(self, other: Value) -> Expr:
        return binary(p.ADD, self, other)

    def __radd__(self, other: Value) -> Expr:
        return binary(p.ADD, self, other)

    def __sub__(self, other: Value) -> Expr:
        return binary(p.SUBTRACT, self, other)

    def __rsub__(self, other: Value) -> Expr:
        return binary(p.SUBTRACT, other, self)

    def __mul__(self, other: Value) -> Expr:
        return binary(p.MULTIPLY, self, other)

    def __rmul__(self, other: Value) -> Expr:
        return binary(p.MULTIPLY, self, other)

    def __truediv__(self, other: Value) -> Expr:
        assert self.dtype.is_float, "integers take // or divide_truncating"
        return binary(p.DIVIDE, self, other)

    def __rtruediv__(self, other: Value) -> Expr:
        return as_expr(other, self.dtype) / self

    def __floordiv__(self, other: Value) -> Expr:
        """Rounds down, as Python does. A zero divisor counts as 1."""
        divisor = as_expr(other, self.dtype)
        if self.bounds[0] >= 0 and divisor.bounds[0] >= 0:
            return divide_truncating(self, divisor)
        low, high = divisor.bounds
        if low == high > 0 and low.bit_count() == 1:
            return self >> (low.bit_length() - 1)
        quotient = divide_truncating(self, divisor)
        remainder = self - quotient * divisor
        rounded_up = (remainder != 0) & ((remainder ^ divisor) < 0) & (divisor != 0)
        return quotient - rounded_up.cast(self.dtype)

    def __rfloordiv__(self, other: Value) -> Expr:
        return as_expr(other, self.dtype) // self

    def __divmod__(self, other: Value) -> tuple[Expr, Expr]:
        divisor = as_expr(other, self.dtype)
        quotient = self // divisor
        remainder = self - quotient * divisor
        if divisor.bounds[0] > 0:
            remainder = assume(remainder, 0, divisor.bounds[1] - 1)
        return quotient, remainder

    def __mod__(self, other: Value) -> Expr:
        return divmod(self, other)[1]

    def __and__(self, other: Value) -> Expr:
        return binary(p.AND, self, other)

    def __or__(self, other: Value) -> Expr:
        return binary(p.OR, self, other)

    def __xor__(self, other: Value) -> Expr:
        return binary(p.XOR, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Expr:
        return self ^ ~np.zeros((), self.dtype.numpy)

    def __lshift__(self, distance: Value) -> Expr:
        return binary(p.SHIFT_LEFT, self, self._distance(distance))

    def __rlshift__(self, other: Value) -> Expr:
        return as_expr(other, self.dtype) << self

    def __rshift__(self, distance: Value) -> Expr:
        return binary(p.SHIFT_RIGHT, self, self._distance(distance))

    def _distance(self, distance: Value) -> Expr:
        """Shift distances count modulo the width."""
        distance = distance if isinstance(distance, Expr) else const(distance, self.dtype)
        distance, widest = distance.cast(self.dtype), self.dtype.bits - 1
        return distance if distance.within(0, widest) else distance & widest

    def __neg__(self) -> Expr:
        return apply(p.NEGATE, self.dtype, self) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Expr:
        if self.dtype.is_float:
            return apply(p.ABSOLUTE, self.dtype, self)
        return self if self.bounds[0] >= 0 else maximum(self, -self)

    def __lt__(self, other: Value) -> Expr:
        return _compare(p.LESS, self, other)

    def __le__(self, other: Value) -> Expr:
        return _compare(p.LESS_EQUAL, self, other)

    def __gt__(self, other: Value) -> Expr:
        return _compare(p.LESS, other, self)

    def __ge__(self, other: Value) -> Expr:
        return _compare(p.LESS_EQUAL, other, self)

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return _compare(p.EQUAL, self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return _compare(p.NOT_EQUAL, self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until it runs; use select(), when(), & or |")


class Const(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Array, dtype: DType) -> None:
        self.value = value = value.reshape(()) if value.size == 1 else value
        bounds = None
        if not dtype.is_float:
            bounds = (int(value.min()), int(value.max())) if value.ndim else (int(value),) * 2
        super().__init__(dtype, value.size, (), bounds)


class Var(Expr):
    """A name that a statement binds once: a loop's index, or a value taken at a point in time."""

    __slots__ = ()


class Apply(Expr):
    __slots__ = ("primitive",)

    def __init__(self, primitive: Primitive, dtype: DType, operands: tuple[Expr, ...]) -> None:
        lanes = max(operand.lanes for operand in operands)
        assert all(operand.lanes in (1, lanes) for operand in operands), "lanes differ"
        if primitive is p.BITCAST:
            lanes = lanes * operands[0].dtype.bits // dtype.bits
        bounds = None
        if primitive.interval and dtype.is_integer and not operands[-1].dtype.is_float:
            bounds = primitive.interval(*[operand.bounds for operand in operands])
        super().__init__(dtype, lanes, operands, bounds)
        self.primitive = primitive

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return apply(self.primitive, self.dtype, *operands)


class Assume(Expr):
    """Its operand, with bounds that the author knows and interval arithmetic does not."""

    __slots__ = ()

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return assume(operands[0], *self.bounds)


def const(value: Any, dtype: DType | None = None) -> Const:
    """Python numbers are bool, int32 or float32 unless `dtype` says otherwise."""
    if dtype is None:
        plain = {bool: DType.BOOL, int: INDEX, float: DType.FLOAT32}
        dtype = plain.get(type(value)) or DType.of(value)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(np.asarray(value, dtype.numpy), dtype)
    array = np.asarray(value, dtype.numpy)
    assert type(value) is int or np.array_equal(array, value), f"{dtype} cannot hold {value}"
    return Const(array, dtype)


def folded(value: Expr, lanes: int) -> Array:
    """The result, in each lane, of a formula that was given constants alone."""
    assert isinstance(value, Const)
    return np.broadcast_to(value.value, lanes)


def as_expr(value: Value, dtype: DType | None = None) -> Expr:
    if not isinstance(value, Expr):
        return const(value, dtype)
    assert dtype is None or value.dtype is dtype, f"expected {dtype}, found {value.dtype}"
    return value


def unify(*values: Value) -> list[Expr]:
    """Gives numbers the type of the expressions among them."""
    typed = next((value for value in values if isinstance(value, Expr)), None)
    dtype = (const(values[0]) if typed is None else typed).dtype
    return [as_expr(value, dtype) for value in values]


def apply(primitive: Primitive, dtype: DType, *operands: Expr) -> Expr:
    values = [operand.value for operand in operands if isinstance(operand, Const)]
    if len(values) == len(operands):
        return Const(primitive.evaluate(dtype, *values), dtype)
    if (simpler := _simplified(primitive, dtype, operands)) is not None:
        return simpler
    result = Apply(primitive, dtype, operands)
    low, high = result.bounds
    return const(low, dtype) if low == high else result


def _simplified(primitive: Primitive, dtype: DType, operands: tuple[Expr, ...]) -> Expr | None:
    """Results may have fewer lanes than the operands: a scalar counts for every lane."""
    first, last = operands[0], operands[-1]
    if primitive is p.SELECT:
        low, high = first.bounds
        return operands[2 - low] if low == high else None
    if isinstance(first, Apply) and first.primitive is primitive:
        (source, *_) = first.operands
        if primitive is p.BITCAST:
            return source.bitcast(dtype)
        exact = source.dtype.is_integer and first.dtype.is_integer
        if primitive is p.CAST and exact and source.within(*first.dtype.limits):
            return source.cast(dtype)
    if last.dtype.is_float or len(operands) != 2:
        return None
    (a_low, a_high), (b_low, b_high) = first.bounds, last.bounds
    if primitive is p.MINIMUM:
        return first if a_high <= b_low else last if b_high <= a_low else None
    if primitive is p.MAXIMUM:
        return first if a_low >= b_high else last if b_low >= a_high else None
    if primitive in (p.LESS, p.LESS_EQUAL):
        strict = primitive is p.LESS
        always, never = a_high + strict <= b_low, a_low + strict > b_high
        return const(always) if always or never else None
    if primitive in (p.EQUAL, p.NOT_EQUAL):
        return const(primitive is p.NOT_EQUAL) if a_high < b_low or b_high < a_low else None
    if primitive is p.AND and dtype is DType.BOOL:
        return first if b_low else last if a_low else const(False) if not a_high * b_high else None
    neutral = _NEUTRAL.get(primitive)
    if b_low == b_high == neutral:
        return first
    return last if a_low == a_high == neutral and primitive in _COMMUTATIVE else None


_COMMUTATIVE = (p.ADD, p.MULTIPLY, p.OR, p.XOR)
_NEUTRAL = dict.fromkeys((p.ADD, p.SUBTRACT, p.OR, p.XOR, p.SHIFT_LEFT, p.SHIFT_RIGHT), 0)
_NEUTRAL |= {p.MULTIPLY: 1, p.DIVIDE: 1}


def binary(primitive: Primitive, a: Value, b: Value) -> Expr:
    a, b = unify(a, b)
    return apply(primitive, a.dtype, a, b)


def _compare(primitive: Primitive, a: Value, b: Value) -> Expr:
    return apply(primitive, DType.BOOL, *unify(a, b))


def assume(value: Expr, low: int, high: int) -> Expr:
    """Promises that an integer lies in a closed range. Memory safety may rest on it."""
    if value.within(low, high) or isinstance(value, Const):
        return value
    bounds = max(low, value.bounds[0]), min(high, value.bounds[1])
    return Assume(value.dtype, value.lanes, (value,), bounds)


def select(condition: Expr | bool, if_true: Value, if_false: Value) -> Expr:
    if_true, if_false = unify(if_true, if_false)
    return apply(p.SELECT, if_true.dtype, as_expr(condition, DType.BOOL), if_true, if_false)


def minimum(a: Value, b: Value) -> Expr:
    """As `std::min`: `a` where either is NaN."""
    return binary(p.MINIMUM, a, b)


def maximum(a: Value, b: Value) -> Expr:
    """As `std::max`: `a` where either is NaN."""
    return binary(p.MAXIMUM, a, b)


def divide_truncating(dividend: Value, divisor: Value) -> Expr:
    """Rounds toward zero, as C does, but never traps: a zero divisor counts as 1."""
    a, b = unify(dividend, divisor)
    assert a.dtype.is_integer
    if b.bounds[0] >= 0:
        return binary(p.DIVIDE, a, maximum(b, 1))
    overflows = (a == a.dtype.limits[0]) & (b == -1)
    return binary(p.DIVIDE, a, select((b == 0) | overflows, 1, b))
