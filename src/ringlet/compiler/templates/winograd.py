"""3x3 convolution with up to four times fewer multiplications, by Winograd's method."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from operator import add

import numpy as np

from ringlet.compiler.templates.dense import dense
from ringlet.compiler.templates.finish import Channels, Finish, Sum
from ringlet.compiler.templates.image import prepare_image, types_that_widen_to
from ringlet.compiler.templates.winograd_plan import WinogradPlan
from ringlet.compiler.tiling import tile_origin, tile_origins
from ringlet.graph import DType
from ringlet.kernel import (
    Convolution,
    Expr,
    Index,
    Variable,
    View,
    const,
    let,
    multiply_add,
    parallel,
    primitives,
    serial,
    temporary,
    when,
)
from ringlet.kernel.buffers import Lifetime
from ringlet.kernel.lanes import across_lanes, broadcast, lane_numbers
from ringlet.targets import Target

# So many vectors of int32 narrow to one of bytes.
_SUMS_PER_STORE = 4


def winograd(convolution: Convolution, plan: WinogradPlan, target: Target) -> None:
    template = _Floats if plan.transform.dtype.is_float else _Integers
    template(convolution, plan, target).emit()


class _Winograd:
    def __init__(self, convolution: Convolution, plan: WinogradPlan, target: Target) -> None:
        self.convolution, self.plan, self.target = convolution, plan, target
        self.transform = plan.transform
        self.image = prepare_image(
            convolution, types_that_widen_to(plan.dot.activation, convolution)
        )
        self.finish = Finish(convolution, self.image.zero, target)

    def store(self, sums: Iterator[Sum], square: Sequence[Expr], origin: Sequence[Expr]) -> None:
        """Takes one vector of channels for each pixel of a square."""
        raise NotImplementedError

    def emit(self) -> None:
        batches, height, width, _ = self.convolution.output.shape
        if not self.plan.is_banded:
            self.band((0, 0, 0), batches)
            return
        (rows, columns), side = self.plan.band, self.transform.side
        bands = -(-height // (rows * side)), -(-width // (columns * side))
        for batch, down, across in parallel(batches, *bands, is_tiled=True):
            self.band((batch, down * rows, across * columns), 1)

    def band(self, first: Sequence[Index], batches: int) -> None:
        weights, dot, shape = self.convolution.filter, self.plan.dot, (batches, *self.plan.band)
        assert isinstance(weights, np.ndarray)
        _, outputs, _, _, inputs = weights.shape
        evaluated = self.scratch(dot.activation, shape, inputs)
        products = self.scratch(dot.accumulator, shape, outputs)

        def squares() -> Iterator[tuple[Sequence[Expr], Sequence[Expr]]]:
            """Each by its index in the band, and in the whole output."""
            for local in parallel(*shape, is_tiled=True):
                yield local, list(map(add, first, local))

        for local, square in squares():
            self.evaluate(square, evaluated, local)
        flat = self.transform.span**2, 1, math.prod(shape)
        product = Convolution(
            evaluated.reshaped(*flat, inputs),
            self.transform.filters(weights[0]),
            products.reshaped(*flat, outputs),
            accumulator=dot.accumulator,
        )
        dense(product, dot, self.target)
        for local, square in squares():
            self.interpolate(square, products, local)

    def scratch(self, dtype: DType, squares: tuple[int, ...], channels: int) -> View:
        """[point, batch, row, column, channel]. An odd stride spreads points over the cache."""
        points, count = self.transform.span**2, math.prod(squares)
        margins = (0, 0), (0, 1 - count % 2), (0, -channels % self.target.lanes(dtype))
        lifetime = Lifetime.LOCAL if self.plan.is_banded else Lifetime.TEMPORARY
        storage = temporary(dtype, (points, count, channels), margins, lifetime=lifetime)
        return storage.reshaped(points, *squares, channels)

    def origin(self, square: Sequence[Expr]) -> tuple[Expr, Expr]:
        _, height, width, _ = self.convolution.output.shape
        side = self.transform.side
        return tile_origin(square[1], side, height), tile_origin(square[2], side, width)

    def vectors(self, scratch: View) -> Iterator[tuple[Channels, Expr, Expr]]:
        """A loop over its channels: each vector of them, its first, and that of each lane."""
        count = scratch.shape[-1]
        lanes = min(self.target.lanes(scratch.dtype), count)
        firsts = tile_origins(lanes, count)
        for block in serial(len(firsts)):
            first = tile_origin(block, lanes, count)
            yield Channels(firsts, np.arange(lanes), block), first, first + lane_numbers(lanes)

    def evaluate(self, square: Sequence[Expr], evaluated: View, local: Sequence[Expr]) -> None:
        (y, x), span = self.origin(square), self.transform.span
        for _, _, channel in self.vectors(evaluated):
            for i, j, value in self.in_both_directions(
                self.transform.evaluated,
                lambda i, j, c=channel: self.image[square[0], y + i, x + j, c].cast(
                    evaluated.dtype
                ),
            ):
                evaluated[i * span + j, *local, channel] = value

    def interpolate(self, square: Sequence[Expr], products: View, local: Sequence[Expr]) -> None:
        transform, (y, x) = self.transform, self.origin(square)
        for channels, first, channel in self.vectors(products):
            start = let(self.finish.initial(channels, products.dtype))
            values = self.in_both_directions(
                transform.interpolated,
                lambda i, j, c=channel: products[i * transform.span + j, *local, c],
            )
            sums = (
                Sum(transform.divided(value) + start, channels, np.array(i), np.array(j))
                for i, j, value in values
            )
            self.store(sums, square, (square[0], y, x, first))

    def in_both_directions(
        self, transform: Callable[[Sequence[Expr]], list[Expr]], element: Callable[..., Expr]
    ) -> Iterator[tuple[int, int, Expr]]:
        steps = range(self.transform.span)
        columns = [list(map(let, transform([element(i, j) for i in steps]))) for j in steps]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(list(map(let, transform(row)))):
                yield i, j, value


class _Integers(_Winograd):
    def store(self, sums: Iterator[Sum], square: Sequence[Expr], origin: Sequence[Expr]) -> None:
        for group in zip(*[sums] * _SUMS_PER_STORE, strict=True):
            self.finish.store(group, origin)


class _Floats(_Winograd):
    def emit(self) -> None:
        self.met_non_finite = temporary(DType.BOOL, ())
        self.met_non_finite[()] = False
        super().emit()
        # The transforms spread NaN and infinity to outputs whose windows hold neither.
        with when(self.met_non_finite[()]):
            dense(self.convolution, self.plan.dot, self.target, is_compact=True)

    def interpolate(self, square: Sequence[Expr], products: View, local: Sequence[Expr]) -> None:
        lanes = min(self.target.lanes(products.dtype), products.shape[-1])
        self.corners = Variable(broadcast(const(0.0), lanes))
        super().interpolate(square, products, local)
        with when(across_lanes(primitives.ADD, self.corners.value) != 0):
            self.met_non_finite[()] = True

    def store(self, sums: Iterator[Sum], square: Sequence[Expr], origin: Sequence[Expr]) -> None:
        _, height, width, _ = self.convolution.output.shape
        for each in sums:
            i, j = int(each.rows), int(each.columns)
            if {i, j} <= {0, self.transform.side - 1}:
                # Every input of the square reaches one of its corners.
                self.corners.value = multiply_add(each.value, 0, self.corners.value)
            with when(self.owns(square[1], i, height) & self.owns(square[2], j, width)):
                self.finish.store([each], origin)

    def owns(self, square: Expr, offset: int, extent: int) -> Expr:
        """The last square overlaps another and rounds differently, so only one may write."""
        side = self.transform.side
        if offset >= -extent % side:
            return const(True)
        return tile_origin(square, side, extent) + offset >= square * side
