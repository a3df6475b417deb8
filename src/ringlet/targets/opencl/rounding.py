"""Correctly rounded float32 division and square root, which OpenCL leaves optional.

They use integers alone, so they keep subnormal numbers too.
"""

from __future__ import annotations

from ringlet.graph import DType
from ringlet.kernel.expr import Expr, maximum, minimum, select
from ringlet.kernel.functions import leading_zeros

INT32, INT64, FLOAT32 = DType.INT32, DType.INT64, DType.FLOAT32

_FRACTION_BITS, _BIAS = 23, 127
_SIGN, _INFINITY, _NAN = -(1 << 31), 0x7F80_0000, 0x7FC0_0000
# Each doubles the correct bits of a root, of which the first guess has two.
_NEWTON_STEPS = 4


def quotient(dividend: Expr, divisor: Expr) -> Expr:
    a, b = _magnitude(dividend), _magnitude(divisor)
    (top, top_exponent), (bottom, bottom_exponent) = _unpacked(a), _unpacked(b)
    digits, rest = divmod(top << 26, bottom)
    finite = _rounded(digits, rest != 0, top_exponent - bottom_exponent - 26)
    is_zero, is_infinite = (a == 0) | (b == _INFINITY), (a == _INFINITY) | (b == 0)
    is_nan = (maximum(a, b) > _INFINITY) | (is_zero & is_infinite)
    bits = select(is_nan, _NAN, select(is_infinite, _INFINITY, select(is_zero, 0, finite)))
    sign = (dividend.bitcast(INT32) ^ divisor.bitcast(INT32)) & _SIGN
    return (bits | sign).bitcast(FLOAT32)


def square_root(value: Expr) -> Expr:
    bits, magnitude = value.bitcast(INT32), _magnitude(value)
    digits, exponent = _unpacked(magnitude)
    # Makes the exponent even, and the root 26 bits long.
    shift = 28 - (exponent & 1)
    square = digits << shift
    root = (square >> 27) + (1 << 25)
    for _ in range(_NEWTON_STEPS):
        root = (root + square // root) >> 1
    root -= (root * root > square).cast(INT64)
    finite = _rounded(root, root * root != square, (exponent - shift) >> 1)
    is_its_own_root = (magnitude == 0) | (bits >= _INFINITY)
    return select(is_its_own_root, bits, select(bits < 0, _NAN, finite)).bitcast(FLOAT32)


def _magnitude(value: Expr) -> Expr:
    return value.bitcast(INT32) & ~_SIGN


def _unpacked(magnitude: Expr) -> tuple[Expr, Expr]:
    """An int64 of 24 digits, and the power of two that it is multiplied by."""
    field = maximum(magnitude >> _FRACTION_BITS, 1)
    digits = magnitude - ((field - 1) << _FRACTION_BITS)
    shift = leading_zeros(digits) - 8
    normalized = (digits << shift) & ((1 << _FRACTION_BITS) - 1) | 1 << _FRACTION_BITS
    return normalized.cast(INT64), field - shift - _BIAS - _FRACTION_BITS


def _rounded(digits: Expr, is_inexact: Expr, exponent: Expr) -> Expr:
    """The bits of the float nearest to digits * 2 ** exponent. There are 26 or 27 digits."""
    spare = (digits >> 26).cast(INT32) + 2
    field = exponent + spare + _FRACTION_BITS + _BIAS
    dropped = minimum(spare + maximum(1 - field, 0), 30)
    marked = (digits | is_inexact.cast(INT64)).cast(INT32)
    kept = (marked + (1 << dropped - 1) - 1 + (marked >> dropped & 1)) >> dropped
    # The leading digit adds 1 to the field, and so does a carry.
    return select(field < 255, (maximum(field - 1, 0) << _FRACTION_BITS) + kept, _INFINITY)
