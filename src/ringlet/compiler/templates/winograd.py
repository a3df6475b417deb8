"""Float 3x3 convolution with up to four times fewer multiplications, by Winograd's method.

A square of outputs is a product of polynomials. Evaluating both at 0, at pairs of opposite points
and at infinity leaves one matrix product for each pair of points; interpolating gives the outputs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from ringlet.compiler.templates.dense import dense
from ringlet.compiler.templates.image import prepare_image
from ringlet.compiler.tiling import even_tile, tile_origin
from ringlet.graph import Array, DType
from ringlet.kernel import (
    INDEX,
    Convolution,
    Expr,
    Index,
    Variable,
    View,
    clamp,
    const,
    constant,
    let,
    multiply_add,
    parallel,
    primitives,
    serial,
    temporary,
    when,
)
from ringlet.kernel.buffers import Lifetime
from ringlet.kernel.lanes import across_lanes, broadcast
from ringlet.targets import Target
from ringlet.targets.target import FLOAT_DOT

FLOAT = DType.FLOAT32
# The positive points, by the side of the square. Those near 1 keep the rounding errors small.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
# A band's transformed inputs and outputs lie on its thread's stack.
_MOST_BAND_BYTES, _MOST_BAND_SQUARES, _FEWEST_BAND_SQUARES = 192 << 10, 16, 6
_MOST_CACHED_WEIGHT_BYTES = 640 << 10
_FAR_BYTES_PER_CYCLE = 14
# Code for small tiles must compile quickly, and the transforms do not.
_FEWEST_REGISTERS = 16


@dataclass(frozen=True)
class WinogradPlan:
    side: int
    # Squares down and across that are transformed, multiplied and transformed back in one go.
    band: tuple[int, int]
    is_banded: bool
    cycles: float


def plan_winograd(convolution: Convolution, target: Target) -> WinogradPlan | None:
    """None where the direct method is as good."""
    weights, lanes = convolution.filter, target.lanes(FLOAT)
    _, outputs, *window, inputs = weights.shape
    is_plain = convolution.strides == convolution.dilations == (1, 1) and convolution.groups == 1
    is_known = convolution.has_one_known_filter and not isinstance(convolution.bias, View)
    if not (is_plain and is_known and window == [3, 3] and convolution.accumulator is FLOAT):
        return None
    if target.registers < _FEWEST_REGISTERS:
        return None
    _, height, width, _ = convolution.output.shape
    input_vectors, output_vectors = -(-inputs // lanes), -(-outputs // lanes)

    def plan(side: int) -> WinogradPlan:
        points, down, across = (side + 2) ** 2, -(-height // side), -(-width // side)
        weight_bytes = 4 * points * inputs * outputs
        most = min(_MOST_BAND_BYTES // (4 * points * (inputs + outputs)), _MOST_BAND_SQUARES)
        is_banded = most >= _FEWEST_BAND_SQUARES and weight_bytes <= _MOST_CACHED_WEIGHT_BYTES
        band = _best_band(down, across, most) if is_banded else (down, across)
        squares = -(-down // band[0]) * -(-across // band[1]) * math.prod(band)
        is_banded &= squares > math.prod(band)
        multiplying = squares * points * inputs * output_vectors / 2
        transforming = squares * points * (input_vectors + output_vectors) * (3 if is_banded else 5)
        cycles = max(multiplying, weight_bytes / _FAR_BYTES_PER_CYCLE) + transforming
        return WinogradPlan(side, band, is_banded, cycles)

    plans = [plan(side) for side in _POINTS if side <= min(height, width)]
    best = min(plans, key=lambda plan: plan.cycles, default=None)
    multiplying = height * width * 9 * inputs * outputs / lanes / 2
    direct = max(multiplying, 36 * inputs * outputs / _FAR_BYTES_PER_CYCLE)
    return best if best and best.cycles < 0.85 * direct else None


def _best_band(down: int, across: int, most: int) -> tuple[int, int]:
    def waste(band: tuple[int, int]) -> float:
        return -(-down // band[0]) * -(-across // band[1]) * (math.prod(band) + 2)

    heights = {even_tile(down, count) for count in range(1, min(most, down) + 1)}
    return min([(rows, even_tile(across, most // rows)) for rows in sorted(heights)], key=waste)


def winograd(convolution: Convolution, plan: WinogradPlan, target: Target) -> None:
    met_non_finite = temporary(DType.BOOL, ())
    met_non_finite[()] = False
    _Winograd(convolution, plan, target, met_non_finite).emit()
    # The transforms spread NaN and infinity to outputs whose windows hold neither.
    with when(met_non_finite[()]):
        dense(convolution, FLOAT_DOT, target, is_compact=True)


class _Winograd:
    def __init__(
        self, convolution: Convolution, plan: WinogradPlan, target: Target, met_non_finite: View
    ) -> None:
        self.convolution, self.plan, self.target = convolution, plan, target
        self.met_non_finite = met_non_finite
        self.points, self.span = _POINTS[plan.side], plan.side + 2
        self.image = prepare_image(convolution, [FLOAT])
        bias, channels = convolution.bias, convolution.output.shape[3]
        self.bias = constant(bias if isinstance(bias, np.ndarray) else np.zeros(channels), FLOAT)

    def emit(self) -> None:
        batches, height, width, _ = self.convolution.output.shape
        if not self.plan.is_banded:
            self.band((0, 0, 0), batches)
            return
        (rows, columns), side = self.plan.band, self.plan.side
        bands = -(-height // (rows * side)), -(-width // (columns * side))
        for batch, down, across in parallel(batches, *bands, is_tiled=True):
            self.band((batch, down * rows, across * columns), 1)

    def band(self, first: Sequence[Index], batches: int) -> None:
        _, outputs, _, _, inputs = self.convolution.filter.shape
        shape = (batches, *self.plan.band)
        evaluated, products = self.scratch(shape, inputs), self.scratch(shape, outputs)

        def squares() -> Iterator[tuple[Sequence[Expr], Sequence[Expr]]]:
            """Each by its index in the band, and in the whole output."""
            for local in parallel(*shape, is_tiled=True):
                yield local, list(map(add, first, local))

        for local, square in squares():
            self.evaluate(square, evaluated, local)
        flat = self.span**2, 1, math.prod(shape)
        product = Convolution(
            evaluated.reshaped(*flat, inputs), self.weights(), products.reshaped(*flat, outputs)
        )
        dense(product, FLOAT_DOT, self.target)
        for local, square in squares():
            self.interpolate(square, products, local)

    def scratch(self, squares: tuple[int, ...], channels: int) -> View:
        """[point, batch, row, column, channel]. An odd stride spreads points over the cache."""
        count, lanes = math.prod(squares), self.target.lanes(FLOAT)
        margins = (0, 0), (0, 1 - count % 2), (0, -channels % lanes)
        lifetime = Lifetime.LOCAL if self.plan.is_banded else Lifetime.TEMPORARY
        storage = temporary(FLOAT, (self.span**2, count, channels), margins, lifetime=lifetime)
        return storage.reshaped(self.span**2, *squares, channels)

    def weights(self) -> Array:
        roots = np.array([0, *itertools.chain(*[(point, -point) for point in self.points])])
        gaps = (roots[:, None] - roots + np.eye(len(roots))).prod(axis=1)
        evaluation = np.vstack([np.vander(roots, 3, increasing=True) / gaps[:, None], [0, 0, 1]])
        weights = self.convolution.filter
        assert isinstance(weights, np.ndarray)
        _, outputs, _, _, inputs = weights.shape
        taps = weights.reshape(outputs, 9, inputs).transpose(1, 0, 2).reshape(9, -1)
        with np.errstate(all="ignore"):
            evaluated = np.kron(evaluation, evaluation).astype(np.float32) @ taps
        return np.asarray(evaluated.reshape(-1, outputs, 1, 1, inputs))

    def origin(self, square: Sequence[Expr]) -> tuple[Expr, Expr]:
        _, height, width, _ = self.convolution.output.shape
        side = self.plan.side
        return tile_origin(square[1], side, height), tile_origin(square[2], side, width)

    def channel_vectors(self, channels: int) -> Iterator[Expr]:
        lanes = min(self.target.lanes(FLOAT), channels)
        for block in serial(-(-channels // lanes)):
            yield tile_origin(block, lanes, channels) + const(np.arange(lanes), INDEX)

    def evaluate(self, square: Sequence[Expr], evaluated: View, local: Sequence[Expr]) -> None:
        y, x = self.origin(square)
        for channel in self.channel_vectors(evaluated.shape[-1]):
            for i, j, value in self.in_both_directions(
                _evaluated, lambda i, j, c=channel: self.image[square[0], y + i, x + j, c]
            ):
                evaluated[i * self.span + j, *local, channel] = value

    def interpolate(self, square: Sequence[Expr], products: View, local: Sequence[Expr]) -> None:
        convolution, side, (y, x) = self.convolution, self.plan.side, self.origin(square)
        _, height, width, channels = convolution.output.shape
        corners = Variable(broadcast(const(0.0), min(self.target.lanes(FLOAT), channels)))
        for channel in self.channel_vectors(channels):
            bias = let(self.bias[channel])
            for i, j, value in self.in_both_directions(
                _interpolated, lambda i, j, c=channel: products[i * self.span + j, *local, c]
            ):
                if {i, j} <= {0, side - 1}:
                    # Every input of the square reaches one of its corners.
                    corners.value = multiply_add(value, 0, corners.value)
                with when(self.owns(square[1], i, height) & self.owns(square[2], j, width)):
                    result = clamp(value + bias, *convolution.limits)
                    convolution.output[square[0], y + i, x + j, channel] = result
        with when(across_lanes(primitives.ADD, corners.value) != 0):
            self.met_non_finite[()] = True

    def owns(self, square: Expr, offset: int, extent: int) -> Expr:
        """The last square overlaps another and rounds differently, so only one may write."""
        side = self.plan.side
        if offset >= -extent % side:
            return const(True)
        return tile_origin(square, side, extent) + offset >= square * side

    def in_both_directions(
        self,
        transform: Callable[[Sequence[Expr], Sequence[float]], list[Expr]],
        element: Callable[..., Expr],
    ) -> Iterator[tuple[int, int, Expr]]:
        steps = range(self.span)
        columns = [
            list(map(let, transform([element(i, j) for i in steps], self.points))) for j in steps
        ]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(list(map(let, transform(row, self.points)))):
                yield i, j, value


def _weighted_sum(values: Sequence[Expr], factors: Sequence[float]) -> Expr:
    terms = sorted(zip(values, factors, strict=False), key=lambda term: term[1] != 1)
    total = terms[0][0] if terms[0][1] == 1 else terms[0][0] * terms[0][1]
    for value, factor in terms[1:]:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = multiply_add(value, factor, total)
    return total


def _evaluated(values: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    def without(first: int, roots: Sequence[float]) -> Expr:
        """Applies the even polynomial that vanishes at these points and their opposites."""
        coefficients = np.atleast_1d(np.poly(np.square(roots)))[::-1]
        return _weighted_sum(values[first::2], coefficients.tolist())

    results = [without(0, points)]
    for point in points:
        others = [other for other in points if other != point]
        parts = without(2, others), without(1, others)
        results += [_weighted_sum(parts, (1, point)), _weighted_sum(parts, (1, -point))]
    return [*results, without(1, points)]


def _interpolated(values: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
    ends = {0: values[0], len(values) - 3: values[-1]}
    return [
        _weighted_sum(
            [*parts[power % 2], *([ends[power]] if power in ends else [])],
            [*(point**power for point in points), 1],
        )
        for power in range(len(values) - 2)
    ]
