"""Convolution as outer products: a few pixels times a few vectors of channels, in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ringlet.compiler.templates.dense_plan import plan_dense
from ringlet.compiler.templates.dots import LONGEST_HALF_SUM, largest_sum, products_that_fit
from ringlet.compiler.templates.finish import Channels, Finish, Sum
from ringlet.compiler.templates.image import prepare_image
from ringlet.compiler.templates.packing import is_own, pack_weights
from ringlet.compiler.templates.weight_offsets import WeightOffsets
from ringlet.compiler.tiling import tile_origin
from ringlet.graph import DType
from ringlet.kernel import (
    Convolution,
    Expr,
    Variable,
    View,
    const,
    parallel,
    select,
    serial,
    temporary,
)
from ringlet.kernel.builder import read
from ringlet.kernel.lanes import broadcast, lane_numbers
from ringlet.kernel.linear import Linear
from ringlet.targets import Dot, Target

# Loops this short are written out.
_MOST_UNROLLED_STEPS = 3


def dense(convolution: Convolution, dot: Dot, target: Target, is_compact: bool = False) -> None:
    """`is_compact` is for code that seldom runs: its tiles are small, and quick to compile."""
    target = replace(target, registers=7) if is_compact else target
    _Dense(convolution, dot, target).emit()


class _Dense:
    def __init__(self, convolution: Convolution, dot: Dot, target: Target) -> None:
        self.convolution, self.dot, self.has_masks = convolution, dot, target.has_masks
        self.image = prepare_image(convolution, [dot.activation], reads_beyond=dot.depth > 1)
        self.plan = plan_dense(convolution, self.image, dot, target)
        # The bias can make up for the zero point only if one set of weights is known beforehand.
        early_zero = self.image.zero if convolution.has_one_known_filter else 0
        self.finish = Finish(convolution, early_zero, target)
        self.offsets = WeightOffsets(convolution, self.image, dot)
        self.weights = pack_weights(convolution, self.offsets.values, self.plan, dot, target)
        overflows = self.finish.dtype is DType.INT64 and largest_sum(convolution) >= 2**31
        is_half = dot.accumulator is DType.FLOAT16
        self.spills = is_half or (overflows and dot.accumulator is DType.INT32)
        self.zero_sums = self.sums_of_zeros() if self.image.zero != early_zero else None

    def sums_of_zeros(self) -> View:
        """What the tiles would sum for an input of real zeros: [block, vector, lane]."""
        plan, dot, convolution = self.plan, self.dot, self.convolution
        blocks = convolution.filter.shape[0] * convolution.groups * plan.blocks
        steps = plan.run_rows * plan.run_columns * plan.steps
        sums = temporary(dot.accumulator, (blocks, plan.vectors, plan.lanes))
        zeros = broadcast(const(self.image.zero, dot.activation), plan.lanes * dot.depth)
        of_offset = const(self.image.zero, dot.accumulator) * int(self.offsets.values[0])
        start = broadcast(of_offset * math.prod(convolution.filter.shape[2:]), plan.lanes)
        for (block,) in parallel(blocks, is_tiled=True):
            totals = [Variable(start) for _ in range(plan.vectors)]
            for step in serial(steps):
                for vector, total in enumerate(totals):
                    weights = self.weights_at(block * steps + step, vector)
                    total.value = dot.step(total.value, zeros, weights)
            for vector, total in enumerate(totals):
                sums[block, vector, lane_numbers(plan.lanes)] = total.value
        return sums

    def weights_at(self, step: Expr, vector: int) -> Expr:
        size = self.plan.lanes * self.dot.depth
        start = Linear.sum([(step, self.plan.vectors * size)], vector * size)
        return broadcast(read(self.weights, start.consecutive(size)).cast(self.dot.weight), size)

    def emit(self) -> None:
        plan, convolution = self.plan, self.convolution
        batches, height, width, _ = convolution.output.shape
        extents = {
            "n": batches,
            "y": -(-height // plan.rows),
            "x": -(-width // (plan.columns * plan.fold)),
            "g": convolution.groups,
            "b": plan.blocks,
        }
        for index in parallel(*[extents[axis] for axis in plan.order], is_tiled=True):
            at = dict(zip(plan.order, index, strict=True))
            y = tile_origin(at["y"], plan.rows, height)
            x = tile_origin(at["x"], plan.columns * plan.fold, width)
            self.tile(at["n"], y, x, at["g"], at["b"])

    def tile(self, batch: Expr, y: Expr, x: Expr, group: Expr, block: Expr) -> None:
        plan, convolution = self.plan, self.convolution
        first_channel = group * plan.channels
        if plan.blocks > 1:
            first_channel += tile_origin(block, plan.width, plan.channels)
        block = group * plan.blocks + block
        folds, offsets = np.divmod(plan.lane_outputs().reshape(plan.vectors, -1), plan.channels)
        firsts = plan.first_channels(convolution.groups)
        vectors = [Channels(firsts, each, block) for each in offsets]
        sums = [
            Sum(
                self.finish.initial(channels, self.sum_type),
                channels,
                np.array(row),
                column * plan.fold + fold,
            )
            for row, column in plan.pixels()
            for channels, fold in zip(vectors, folds, strict=True)
        ]
        self.offsets.add_back(sums, (batch, y, x, group))
        rows, columns = convolution.strides
        depth = convolution.filter.shape[4]
        origin = self.image.address((batch, y * rows, x * columns, group * depth))
        if convolution.filter.shape[0] > 1:
            block = batch * len(firsts) + block
        if self.zero_sums is not None:
            lanes = lane_numbers(plan.lanes)
            excesses = [self.zero_sums[block, vector, lanes] for vector in range(plan.vectors)]
            for each, excess in zip(sums, itertools.cycle(excesses)):
                each.value -= excess
        self.accumulate(sums, origin, block)
        self.finish.store(sums, (batch, y, x, first_channel))

    @property
    def sum_type(self) -> DType:
        return self.finish.dtype if self.spills else self.dot.accumulator

    def accumulate(self, sums: list[Sum], origin: Linear, block: Expr) -> None:
        plan, dot = self.plan, self.dot
        totals = [Variable(broadcast(each.value, plan.lanes)) for each in sums]
        zero = broadcast(const(0, dot.accumulator), plan.lanes)
        for row in serial(plan.run_rows):
            for column in serial(plan.run_columns):
                run = (block * plan.run_rows + row) * plan.run_columns + column
                for first, count in self.stretches():
                    # Narrow sums are emptied into the wide ones now and then.
                    parts = [Variable(zero) for _ in sums] if self.spills else totals
                    for step, variables in self.steps(first, count, parts):
                        input = self.input_at(origin, row, column, step)
                        self.step(variables, input, run * plan.steps + step)
                    if self.spills:
                        for total, part in zip(totals, parts, strict=True):
                            total.value += part.value.cast(self.sum_type)
        for each, total in zip(sums, totals, strict=True):
            each.value = total.value

    def stretches(self) -> Iterator[tuple[Expr, int]]:
        """The first step and the length of each part of a run that one narrow sum can hold."""
        steps = longest = self.plan.steps
        if self.dot.accumulator is DType.FLOAT16:
            longest = LONGEST_HALF_SUM
        elif self.spills:
            longest = products_that_fit(self.convolution) // self.dot.depth
        for stretch in serial(steps // longest):
            yield stretch * longest, longest
        if rest := steps % longest:
            yield const(steps - rest), rest

    def steps(
        self, start: Expr, count: int, totals: list[Variable]
    ) -> Iterator[tuple[Expr, list[Variable]]]:
        """A tile with few sums takes turns between copies of them, to hide the latency."""
        copies = [totals]
        # Tiles that overlap must add in one order, and folding moves a pixel's steps about.
        is_in_order = self.plan.fold == 1 or self.dot.accumulator.is_integer
        if count >= 8 * self.plan.ways and is_in_order:
            zero = broadcast(const(0, self.dot.accumulator), self.plan.lanes)
            copies += [[Variable(zero) for _ in totals] for _ in range(self.plan.ways - 1)]
        rounds = count // len(copies) if count > _MOST_UNROLLED_STEPS else 0
        for turn in serial(rounds):
            for way, copy in enumerate(copies):
                yield start + turn * len(copies) + way, copy
        for step in range(rounds * len(copies), count):
            yield start + step, totals
        for copy in copies[1:]:
            for total, part in zip(totals, copy, strict=True):
                total.value += part.value

    def input_at(self, origin: Linear, row: Expr, column: Expr, step: Expr) -> Linear:
        rows, columns = self.convolution.dilations
        _, row_stride, column_stride, _ = self.image.strides
        moves = [
            (row, rows * row_stride),
            (column, columns * column_stride),
            (step, self.dot.depth),
        ]
        return Linear.sum([*origin.terms.items(), *moves], origin.offset)

    def step(self, totals: list[Variable], input: Linear, number: Expr) -> None:
        plan, dot = self.plan, self.dot
        rows, columns = self.convolution.strides
        pixels, weights = plan.pixels(), cache(partial(self.weights_at, number))

        @cache
        def activations(pixel: int) -> Expr:
            row, column = pixels[pixel]
            at = input.offset + self.image.distance(row * rows, column * plan.fold * columns)
            group = read(self.image.buffer, input.at(at + np.arange(dot.depth)))
            word = group.bitcast(DType.INT32) if dot.depth > 1 else group
            return broadcast(word, plan.lanes).bitcast(dot.activation)

        pairs = list(itertools.product(range(len(pixels)), range(plan.vectors)))
        if plan.vectors > len(pixels):
            # The operand that stays in registers is the one of which there are fewer.
            pairs.sort(key=lambda pair: pair[1])
        for pixel, vector in pairs:
            total = totals[pixel * plan.vectors + vector]
            total.value = self.added(total.value, activations(pixel), weights(vector))

    def added(self, total: Expr, activations: Expr, weights: Expr) -> Expr:
        dot = self.dot
        if self.plan.fold == 1 or not dot.weight.is_float:
            return dot.step(total, activations, weights)
        # A filler times a neighbour's NaN would be NaN.
        if self.has_masks:
            return select(is_own(weights), dot.step(total, activations, weights), total)
        return dot.step(total, select(is_own(weights), activations, 0), weights)
