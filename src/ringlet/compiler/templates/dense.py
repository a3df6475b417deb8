"""Convolution as outer products: a few pixels times a few vectors of channels, in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from ringlet.compiler.templates.dense_plan import plan_dense
from ringlet.compiler.templates.dots import LONGEST_HALF_SUM, largest_sum, products_that_fit
from ringlet.compiler.templates.finish import Channels, Finish, Sum
from ringlet.compiler.templates.image import prepare_image
from ringlet.compiler.templates.packing import is_filler, pack_weights
from ringlet.compiler.templates.weight_offsets import WeightOffsets
from ringlet.compiler.tiling import tile_origin
from ringlet.graph import DType
from ringlet.kernel import (
    Convolution,
    Expr,
    Variable,
    const,
    parallel,
    select,
    serial,
)
from ringlet.kernel.builder import read
from ringlet.kernel.lanes import broadcast
from ringlet.kernel.linear import Linear
from ringlet.targets import Dot, Target

# Loops this short are written out.
_MOST_UNROLLED_STEPS = 3


def dense(convolution: Convolution, dot: Dot, target: Target, is_compact: bool = False) -> None:
    """`is_compact` is for code that seldom runs: its tiles are small, and quick to compile."""
    target = replace(target, registers=7) if is_compact else target
    _Dense(_without_zero_point_if_needed(convolution), dot, target).emit()


def _without_zero_point_if_needed(convolution: Convolution) -> Convolution:
    """The bias can make up for the zero point only if one set of weights is known beforehand."""
    zero_point = convolution.input_zero_point
    if convolution.has_one_known_filter or convolution.input.dtype.is_float:
        return convolution
    if zero_point == 0 and convolution.input.dtype is DType.INT16:
        return convolution
    centred = convolution.input.converted(DType.INT16, lambda x: x.cast(DType.INT16) - zero_point)
    return replace(convolution, input=centred, input_zero_point=0)


class _Dense:
    def __init__(self, convolution: Convolution, dot: Dot, target: Target) -> None:
        self.convolution, self.dot = convolution, dot
        self.image = prepare_image(convolution, [dot.activation], reads_beyond=dot.depth > 1)
        self.plan = plan_dense(convolution, self.image, dot, target)
        self.finish = Finish(convolution, self.image.zero, target)
        self.offsets = WeightOffsets(convolution, self.image, dot)
        self.weights = pack_weights(convolution, self.offsets.values, self.plan, dot, target)
        overflows = self.finish.dtype is DType.INT64 and largest_sum(convolution) >= 2**31
        is_half = dot.accumulator is DType.FLOAT16
        self.spills = is_half or (overflows and dot.accumulator is DType.INT32)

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
                    partial = [Variable(zero) for _ in sums] if self.spills else totals
                    for step, variables in self.steps(first, count, partial):
                        input = self.input_at(origin, row, column, step)
                        self.step(variables, input, run * plan.steps + step)
                    if self.spills:
                        for total, part in zip(totals, partial, strict=True):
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
        pixels, size = plan.pixels(), plan.lanes * dot.depth
        start = Linear.sum([(number, plan.vectors * size)])

        @cache
        def weights(vector: int) -> Expr:
            lanes = start.offset + vector * size + np.arange(size)
            return broadcast(read(self.weights, start.at(lanes)).cast(dot.weight), size)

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
            old = total.value
            new = dot.step(old, activations(pixel), weights(vector))
            if plan.fold > 1 and dot.weight.is_float:
                # Zero times a neighbour's NaN would be NaN.
                new = select(is_filler(weights(vector)), old, new)
            total.value = new
