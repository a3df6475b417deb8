"""The three linear maps of Winograd's method, for a filter of three taps.

A row of outputs is a product of polynomials. Evaluating both at 0, at pairs of opposite points and
at infinity leaves one product for each point; interpolating gives the outputs.

Integers stay exact. Interpolation would divide, so the filter is multiplied by a common denominator
instead. Sums may then wrap around: the odd part of the denominator has an inverse modulo 2 ** 32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, Expr, multiply_add


@dataclass(frozen=True)
class Transform:
    # The positive ones.
    points: tuple[float, ...]
    # Of inputs and weights, once evaluated.
    dtype: DType
    denominator: int = 1
    # The part of it that the weights at infinity have no room for.
    postponed: int = 1

    @property
    def side(self) -> int:
        """How many outputs one row has."""
        return 2 * len(self.points)

    @property
    def span(self) -> int:
        """How many inputs, and points."""
        return self.side + 2

    @cached_property
    def _evaluation(self) -> Array:
        roots = np.array([0, *[root for point in self.points for root in (point, -point)]])
        gaps = (roots[:, None] - roots + np.eye(len(roots))).prod(axis=1)
        finite = np.vander(roots, 3, increasing=True) * self.denominator / gaps[:, None]
        return np.vstack([finite, [0, 0, self.denominator / self.postponed]])

    @property
    def _lost_bits(self) -> int:
        """How many times 2 divides the denominator of a square."""
        return 2 * ((self.denominator & -self.denominator).bit_length() - 1)

    def is_exact_for(self, convolution: Convolution) -> bool:
        """Whether int16 holds the evaluated weights, and the sums can spare the lost bits."""
        negative, positive = convolution.weight_sums
        gain = np.abs(self._evaluation).sum(axis=1).max() ** 2
        fits = gain * max(map(abs, convolution.weight_range)) <= self.dtype.limits[1]
        # Whether inputs are stored as int8 or as uint8, no sum comes to 256 times as much.
        reach = 256 * max(-int(negative.min()), int(positive.max()))
        return bool(fits) and reach << self._lost_bits < 2**31

    def filters(self, weights: Array) -> Array:
        """From [outputs, 3, 3, inputs] to a 1x1 filter for each pair of points."""
        outputs, _, _, inputs = weights.shape
        taps = weights.reshape(outputs, 9, inputs).transpose(1, 0, 2).reshape(9, -1)
        with np.errstate(all="ignore"):
            evaluated = np.kron(self._evaluation, self._evaluation).astype(np.float32) @ taps
        return np.asarray(evaluated, self.dtype.numpy).reshape(-1, outputs, 1, 1, inputs)

    def evaluated(self, values: Sequence[Expr]) -> list[Expr]:
        def without(first: int, roots: Sequence[float]) -> Expr:
            """Applies the even polynomial that vanishes at these points and their opposites."""
            coefficients = np.atleast_1d(np.poly(np.square(roots)))[::-1]
            return _weighted_sum(values[first::2], coefficients.tolist())

        results = [without(0, self.points)]
        for point in self.points:
            others = [other for other in self.points if other != point]
            parts = without(2, others), without(1, others)
            results += [_weighted_sum(parts, (1, point)), _weighted_sum(parts, (1, -point))]
        return [*results, without(1, self.points)]

    def interpolated(self, values: Sequence[Expr]) -> list[Expr]:
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        ends = {0: [values[0]], self.side - 1: [values[-1]]}
        return [
            _weighted_sum(
                [*parts[power % 2], *ends.get(power, [])],
                [*(point**power for point in self.points), self.postponed if power else 1],
            )
            for power in range(self.side)
        ]

    def divided(self, value: Expr) -> Expr:
        """An output, from what interpolating in both directions gave."""
        if self.dtype.is_float:
            return value
        inverse = pow(self.denominator**2 >> self._lost_bits, -1, 2**32)
        return value * np.uint32(inverse).view(np.int32) >> self._lost_bits


# Points near 1 keep the rounding errors small.
FLOAT_TRANSFORMS = Transform((1.0,), DType.FLOAT32), Transform((0.625, 1.5), DType.FLOAT32)
# Evaluating a square makes an input at most 100 times as large, so 8 bits still fit 16.
INTEGER_TRANSFORMS = Transform((1,), DType.INT16, 2), Transform((1, 2), DType.INT16, 24, 2)


def _weighted_sum(values: Sequence[Expr], factors: Sequence[float]) -> Expr:
    terms = sorted(zip(values, factors, strict=False), key=lambda term: term[1] != 1)
    total = terms[0][0] if terms[0][1] == 1 else terms[0][0] * terms[0][1]
    for value, factor in terms[1:]:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = multiply_add(value, factor, total)
    return total
