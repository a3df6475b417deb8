"""Convolution as a matrix product, a few pixels at a time, whose windows are gathered first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ringlet.compiler.templates.finish import Finish, Sum
from ringlet.compiler.tiling import block_starts, even_tile, tile_origin
from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, Expr, Index, Variable, const, let, parallel, serial
from ringlet.kernel.buffers import Buffer
from ringlet.kernel.builder import read
from ringlet.kernel.lanes import concatenate
from ringlet.kernel.linear import Linear
from ringlet.micro.templates.common import NO_OFFSET, emit_widest
from ringlet.micro.templates.direct import direct
from ringlet.micro.templates.records import RecordedChannels, Records
from ringlet.micro.templates.weights import PackedWeights, in_bytes
from ringlet.micro.templates.windows import Windows
from ringlet.targets.c.target import CTarget
from ringlet.targets.target import FLOAT_DOT, PLAIN_DOT, WIDE_DOT, Dot

# A loop's body has about so many multiplications; one of less than twice as many is written out.
_UNROLLED_PRODUCTS = 128
# Below this, a layer's time matters less than the flash that unrolling takes.
_LEAST_HEAVY_PRODUCTS = 1 << 16


def dense(convolution: Convolution, target: CTarget, most_scratch_bytes: int) -> None:
    *image, channels = convolution.output.shape
    pixels = math.prod(image)
    flat = replace(convolution, output=convolution.output.reshaped(1, 1, pixels, channels))
    finish = Finish(flat, convolution.input_zero_point, target)
    assert isinstance(convolution.filter, np.ndarray)
    weights, offsets = in_bytes(convolution.filter.reshape(channels, -1), finish.dtype)
    dot = _dot_for(convolution.input.dtype, weights, finish.dtype, target)
    windows = Windows(convolution, dot, target)
    if most_pixels := min(target.tile(dot)[0], windows.most_pixels(most_scratch_bytes)):
        template = _Dense(convolution, weights, offsets, finish, windows, most_pixels)
        lanes = target.lanes(dot.accumulator)
        emit_widest(template.write, [lanes, 1] if template.width % lanes == 0 else [1], target)
    else:
        direct(convolution, target)


def _dot_for(input: DType, weights: Array, sums: DType, target: CTarget) -> Dot:
    """The one with the fewest steps, and of those the one that needs the least padding."""

    def holds(wide: DType, narrow: DType) -> bool:
        return wide is narrow or wide.bits > narrow.bits

    if sums is not DType.INT32:
        return FLOAT_DOT if sums.is_float else WIDE_DOT
    stored, length = DType.of(weights), weights.shape[1]
    dots = target.integer_dots()
    fitting = (dot for dot in dots if holds(dot.activation, input) and holds(dot.weight, stored))
    return min(fitting, key=lambda dot: (-(-length // dot.depth), dot.depth), default=PLAIN_DOT)


class _Dense:
    def __init__(
        self,
        convolution: Convolution,
        weights: Array,
        offsets: Array | None,
        finish: Finish,
        windows: Windows,
        most_pixels: int,
    ) -> None:
        self.finish, self.windows, self.groups = finish, windows, convolution.groups
        self.offsets, self.ones = offsets, np.ones((1, weights.shape[1]), np.int8)
        self.dot, self.target = dot, target = windows.dot, windows.target
        self.pixels = convolution.output.size // len(weights)
        self.channels = len(weights) // self.groups
        self.is_light = self.pixels * weights.size < _LEAST_HEAVY_PRODUCTS
        # The tile, in pixels and channels. Fewer pixels leave registers for more channels.
        self.height = even_tile(self.pixels, most_pixels)
        self.width = min(target.tile(dot)[1] if self.height > 1 else 4, self.channels)
        self.blocks = -(-self.channels // self.width)
        self.firsts = block_starts(self.width, self.channels, self.groups)
        blocks = windows.arranged(weights)[self.firsts[:, None] + np.arange(self.width)]
        self.weights = PackedWeights(blocks, dot, convolution.input.dtype, target)

    def write(self, lanes: int, records: Records) -> None:
        for (tile,) in parallel(-(-self.pixels // self.height), is_tiled=True):
            pixel = tile_origin(tile, self.height, self.pixels)
            for group in serial(self.groups):
                self.windows.gather(pixel, self.height, group)
                window_sums = [] if self.offsets is None else self.window_sums()
                for block in serial(self.blocks):
                    number = group * self.blocks + block
                    channels = [
                        RecordedChannels(self.firsts, offsets, number, records=records)
                        for offsets in np.arange(self.width).reshape(-1, lanes)
                    ]
                    first = group * self.channels + tile_origin(block, self.width, self.channels)
                    for each in self.sums(number, channels):
                        if self.offsets is not None:
                            each.value += each.channels(self.offsets) * window_sums[each.columns]
                        self.finish.store([each], (const(0), const(0), pixel, first))

    def window_sums(self) -> list[Expr]:
        """What the weights' offsets are multiplied by."""
        ones = Buffer.holding(self.windows.arranged(self.ones).astype(self.dot.weight.numpy))
        totals, count = [Variable(0) for _ in range(self.height)], self.windows.steps_per_read
        for number in serial(self.windows.reads):
            for pixel, total in enumerate(totals):
                for step, operand in enumerate(self.windows.operands(pixel, number)):
                    start = Linear.of((number * count + step) * self.dot.depth)
                    mask = read(ones, start.consecutive(self.dot.depth))
                    total.value = self.dot.step(total.value, operand, mask)
        return [total.value for total in totals]

    def sums(self, block: Expr, channels: Sequence[RecordedChannels]) -> Iterator[Sum]:
        """Products are summed in scalars, which may then be finished as vectors."""
        dtype, lanes = self.dot.accumulator, len(channels[0].offsets)
        starts = [self.finish.initial(each, dtype) for each in channels]
        is_seeded = lanes == 1 and not self.weights.are_nibbles
        seeds: list[Expr] = starts if is_seeded else [const(0, dtype)] * self.width
        if self.weights.are_paired:
            seeds = [seeds[index & ~1] for index in range(self.width)]
        totals = self.accumulated(seeds * self.height, block)
        for index, (each, start) in enumerate(zip(channels, starts, strict=True)):
            for pixel in range(self.height):
                first = pixel * self.width + index * lanes
                value = concatenate(totals[first : first + lanes])
                if self.weights.are_paired and index % 2:
                    value = start + (value - totals[first - 1] >> 8)
                if self.weights.are_nibbles:
                    value >>= 4
                yield Sum(value if is_seeded else value + start, each, NO_OFFSET, np.array(pixel))

    def accumulated(self, totals: list[Expr], block: Expr) -> list[Expr]:
        reads = self.windows.reads
        most = _UNROLLED_PRODUCTS // (4 if self.is_light else 1 if self.dot.depth > 1 else 2)
        unrolled = max(most // (len(totals) * self.windows.steps_per_read), 1)
        unrolled = min(range(unrolled, unrolled // 2, -1), key=lambda count: reads % count)
        unrolled += unrolled % 2 * self.weights.are_nibbles
        rounds = reads // unrolled if reads >= 2 * unrolled else 0
        if rounds:
            variables = list(map(Variable, totals))
            for turn in serial(rounds):
                totals = [variable.value for variable in variables]
                for offset in range(unrolled):
                    totals = self.multiplied(totals, block, turn * unrolled, offset)
                for variable, total in zip(variables, totals, strict=True):
                    variable.value = total
            totals = [variable.value for variable in variables]
        for number in range(rounds * unrolled, reads):
            totals = self.multiplied(totals, block, 0, number)
        return totals

    def multiplied(self, totals: list[Expr], block: Expr, first: Index, offset: int) -> list[Expr]:
        """Adds the products for one read of each window: the number `first + offset`."""
        totals, count = list(totals), self.windows.steps_per_read
        operands: dict[int, list[Expr]] = {}
        for step in range(count):
            weights = self.weights.at(block, first * count, offset * count + step)
            for pixel in range(self.height):
                # Two loads in a row can become one instruction.
                for each in range(len(operands), min((pixel | 1) + 1, self.height)):
                    operands[each] = self.windows.operands(each, first + offset)
                for index, weight in enumerate(weights, pixel * self.width):
                    totals[index] = let(self.dot.step(totals[index], operands[pixel][step], weight))
        return totals
