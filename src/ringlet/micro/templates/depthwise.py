"""Depthwise convolution, a stretch of a row at a time, so that neighbours share what they load."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ringlet.compiler.templates.finish import Finish, Sum
from ringlet.compiler.tiling import even_tile, tile_origin, tile_origins
from ringlet.graph import DType
from ringlet.kernel import Convolution, Expr, Index, Variable, const, let, parallel, serial, when
from ringlet.kernel.buffers import Buffer
from ringlet.kernel.builder import read
from ringlet.kernel.linear import Linear
from ringlet.micro.templates.common import NO_OFFSET, Input, emit_widest, narrowest, window_index
from ringlet.micro.templates.records import RecordedChannels, Records
from ringlet.targets.c.target import CTarget

_WIDEST_WINDOW = 9
_MOST_UNROLLED_ROWS = 3
# Below this, a layer's time matters less than the flash that unrolling takes.
_LEAST_HEAVY_PRODUCTS = 10_000
# How many pixels' sums fit the registers, beside a row of weights and the pointers.
_SCALAR_PIXELS, _VECTOR_PIXELS = 6, 3


def suits_depthwise(convolution: Convolution) -> bool:
    return convolution.is_depthwise and convolution.filter.shape[3] <= _WIDEST_WINDOW


def depthwise(convolution: Convolution, target: CTarget) -> None:
    channels, lanes = convolution.output.shape[3], target.lanes(DType.INT32)
    can_spread = channels == convolution.groups and channels >= lanes
    emit_widest(_Depthwise(convolution, target).write, [lanes, 1] if can_spread else [1], target)


class _Tiles(NamedTuple):
    """Neighbouring tiles of a row whose code is the same, since they reach beyond it alike."""

    first: int
    repeats: int
    pixels: int
    # The columns of the input that exist, counted from where the tile's first window starts.
    columns: range


class _Depthwise:
    def __init__(self, convolution: Convolution, target: CTarget) -> None:
        self.convolution, self.input = convolution, Input(convolution.input)
        self.finish = Finish(convolution, convolution.input_zero_point, target)
        assert isinstance(convolution.filter, np.ndarray)
        self.filter = narrowest(convolution.filter[0, ..., 0])

    def write(self, lanes: int, records: Records) -> None:
        batches, height, _, channels = self.convolution.output.shape
        firsts = tile_origins(lanes, channels)
        packed = np.moveaxis(self.filter[firsts[:, None] + np.arange(lanes)], 1, -1)
        self.lanes, self.weights = lanes, Buffer.holding(packed)
        for n, y in parallel(batches, height, is_tiled=True):
            for tiles in self.tiles():
                for tile in serial(tiles.repeats):
                    x = tiles.first + tile * tiles.pixels
                    for block in serial(len(firsts)):
                        channel = tile_origin(block, lanes, channels)
                        each = RecordedChannels(firsts, np.arange(lanes), block, records=records)
                        start = self.finish.initial(each, self.finish.dtype)
                        totals = [Variable(start) for _ in range(tiles.pixels)]
                        self.accumulate(totals, tiles, block, (n, y, x, channel))
                        for pixel, total in enumerate(totals):
                            result = Sum(total.value, each, NO_OFFSET, np.array(pixel))
                            self.finish.store([result], (n, y, x, channel))

    def tiles(self) -> Iterator[_Tiles]:
        convolution, width = self.convolution, self.convolution.output.shape[2]
        is_roomy = self.lanes == 1 and self.finish.dtype.bits == 32
        most = _SCALAR_PIXELS if is_roomy else _VECTOR_PIXELS
        size = even_tile(width, most)

        def form(x: int) -> tuple[int, range]:
            pixels, start = (
                min(size, width - x),
                x * convolution.strides[1] - convolution.padding[1],
            )
            reach = self.column(pixels - 1, self.filter.shape[2] - 1) + 1
            return pixels, range(max(-start, 0), min(convolution.input.shape[2] - start, reach))

        for (pixels, columns), group in groupby(range(0, width, size), form):
            starts = list(group)
            yield _Tiles(starts[0], len(starts), pixels, columns)

    def column(self, pixel: int, tap: int) -> int:
        return pixel * self.convolution.strides[1] + tap * self.convolution.dilations[1]

    def accumulate(
        self, totals: list[Variable], tiles: _Tiles, block: Expr, position: tuple[Expr, ...]
    ) -> None:
        convolution, height = self.convolution, self.filter.shape[1]
        n, y, x, channel = position
        channel //= convolution.output.shape[3] // convolution.groups
        left = x * convolution.strides[1] - convolution.padding[1]
        zero = const(convolution.input_zero_point, convolution.input.dtype)

        def element(row: Expr, column: int) -> Expr:
            if column not in tiles.columns:
                return zero
            return self.input.read((n, row, left + column, channel), self.lanes)

        rows: Iterator[Index] | range
        is_heavy = convolution.output.size * self.filter[0].size >= _LEAST_HEAVY_PRODUCTS
        rows = range(height) if is_heavy and height <= _MOST_UNROLLED_ROWS else serial(height)
        for row in rows:
            at_y, has_row = window_index(convolution, 0, y, row)
            with when(has_row):
                self.add_row(totals, block * height + row, partial(element, at_y))
            with when(~has_row):
                self.add_row(totals, block * height + row, lambda _: zero)

    def add_row(self, totals: list[Variable], row: Expr, element: Callable[[int], Expr]) -> None:
        dtype, width = self.finish.dtype, self.filter.shape[2]

        @cache
        def weight(tap: int) -> Expr:
            start = Linear.sum([(row, width * self.lanes)], tap * self.lanes)
            return let(read(self.weights, start.consecutive(self.lanes)).cast(dtype))

        uses = sorted(
            (self.column(pixel, tap), pixel, tap)
            for pixel in range(len(totals))
            for tap in range(width)
        )
        for column, group in groupby(uses, lambda use: use[0]):
            value = element(column).cast(dtype)
            for _, pixel, tap in group:
                totals[pixel].value += value * weight(tap)
