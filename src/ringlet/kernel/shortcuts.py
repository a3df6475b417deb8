"""Cheap forms of 8-bit formulas, each proved equal to the exact one on all 65,536 pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel.expr import Expr, const, folded, select
from ringlet.kernel.functions import clamp

# How far from the nearest integers the weights are sought, the nearest first.
_REACH = 3
_NUDGES = np.array(
    sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=lambda pair: np.abs(pair).sum())
)
# The search looks at so many pairs for each bound. The proof looks at all.
_MOST_PAIRS = 256


@dataclass(frozen=True)
class WeightedSum:
    """(a * weights[0] + b * weights[1] + offset) >> shift, in int32, clamped to `limits`.

    Sums from `pivot` upwards get `lift` more, which rounds ties away from a zero point.
    """

    weights: tuple[int, int]
    offset: int
    shift: int
    limits: tuple[int, int]
    pivot: int = 0
    lift: int = 0

    def __call__(self, a: Expr, b: Expr) -> Expr:
        first, second = self.weights
        total = a.cast(DType.INT32) * first + b.cast(DType.INT32) * second + self.offset
        if self.lift:
            total = select(total < self.pivot, total, total + self.lift)
        return clamp(total >> self.shift, *self.limits).cast(a.dtype)


def as_weighted_sum(
    exact: Callable[[Expr, Expr], Expr],
    dtype: DType,
    slopes: tuple[float, float],
    intercept: float,
    zero_point: int,
) -> WeightedSum | None:
    """An equal of `exact`, which rounds and clamps a * slopes[0] + b * slopes[1] + intercept."""
    corners = np.array(list(product(dtype.limits, repeat=2))) @ slopes
    shift = 31 - (int(np.abs([*corners, *(corners + intercept), intercept]).max()) + 3).bit_length()
    if shift < 16:
        return None
    codes = np.arange(dtype.limits[0], dtype.limits[1] + 1, dtype=dtype.numpy)
    a, b = const(codes.repeat(256)), const(np.tile(codes, 256))
    results = folded(exact(a, b), a.lanes)
    if results.min() == results.max():
        return None
    weights = np.rint(np.multiply(slopes, 2**shift)).astype(np.int64)
    candidates = _candidates(a.value, b.value, results, weights, shift, zero_point)
    proved = (each for each in candidates if np.array_equal(folded(each(a, b), a.lanes), results))
    return next(proved, None)


def _candidates(
    a: Array, b: Array, results: Array, weights: Array, shift: int, zero_point: int
) -> Iterator[WeightedSum]:
    """One without a lift, then one with.

    Each pair bounds the offset from both sides, unless it is clamped on one.
    """
    low, high = int(results.min()), int(results.max())
    least = (results.astype(np.int64) << shift) - a * weights[0] - b * weights[1]

    def greatest(bounds: Array, applies: Array, sign: int) -> Array:
        """For each nudge. Only the few pairs next to a rounding boundary can decide it."""
        top = bounds.max(initial=-(2**40), where=applies)
        near = np.flatnonzero(applies & (bounds >= top - 4 * 256 * _REACH))
        near = near[np.argsort(bounds[near])[-_MOST_PAIRS:]]
        moved = bounds[near] - sign * (_NUDGES[:, :1] * a[near] + _NUDGES[:, 1:] * b[near])
        return np.asarray(moved.max(axis=1, initial=-(2**40)))

    def offsets(first: int, last: int) -> tuple[Array, Array]:
        """Those that put right the steps up to the results `first` to `last`."""
        floor = greatest(least, (results >= first) & (results <= last), 1)
        ceiling = -greatest(-least, (results >= first - 1) & (results < last), -1)
        return floor, ceiling + (1 << shift) - 1

    def nudged(index: int) -> tuple[int, int]:
        first, second = (weights + _NUDGES[index]).tolist()
        return first, second

    pivot = min(max(zero_point, low), high)
    lower, upper = offsets(low + 1, pivot), offsets(pivot + 1, high)
    if low == pivot or pivot == high:
        lower = upper = upper if low == pivot else lower
    floor, ceiling = np.maximum(lower[0], upper[0]), np.minimum(lower[1], upper[1])
    for index in np.flatnonzero(floor <= ceiling).tolist()[:1]:
        yield WeightedSum(nudged(index), int(floor[index]), shift, (low, high))
    for index in np.flatnonzero((lower[0] <= lower[1]) & (upper[0] <= upper[1])).tolist()[:1]:
        offset, lift = int(lower[0][index]), int(upper[0][index] - lower[0][index])
        yield WeightedSum(nudged(index), offset, shift, (low, high), pivot << shift, lift)
