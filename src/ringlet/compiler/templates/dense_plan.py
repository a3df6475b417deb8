"""Chooses the tile and the loop order of a dense convolution, by a model of their cost."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ringlet.compiler.templates.image import Image
from ringlet.compiler.tiling import block_starts, even_tile
from ringlet.graph import Array
from ringlet.kernel import Convolution
from ringlet.targets import Dot, Target

# What recent cores have in common. Finer figures change few choices.
_PER_CYCLE = 2
_LATENCY = 4
_L1_BYTES, _L2_BYTES = 24 << 10, 384 << 10
_L2_BYTES_PER_CYCLE = 24
_LINE_BYTES, _L1_SETS, _SPARE_WAYS = 64, 64, 6
_MOST_PIXELS = 16
# Larger tiles seldom run faster, and take longer to compile.
_ENOUGH_SUMS = 16


@dataclass(frozen=True)
class DensePlan:
    # Output channels in a group, and lanes in a vector.
    channels: int
    lanes: int
    # With fewer channels than lanes, this many neighbouring pixels count as one.
    fold: int
    # The tile: folded pixels, and vectors of channels for each.
    rows: int
    columns: int
    vectors: int
    # The window is read in runs of contiguous elements, each taking `steps` multiplications.
    run_rows: int
    run_columns: int
    steps: int
    # The loops over batch, y, x, group and block, the outermost first.
    order: str = "nyxgb"

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def blocks(self) -> int:
        return -(-self.channels * self.fold // self.width)

    @property
    def ways(self) -> int:
        """How many copies of the sums keep the multipliers busy."""
        return max(_PER_CYCLE * _LATENCY // (self.rows * self.columns * self.vectors), 1)

    def pixels(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.rows), range(self.columns)))

    def lane_outputs(self) -> Array:
        """For each lane of a block, its folded channel. Spare lanes repeat the last."""
        return np.minimum(np.arange(self.width), self.channels * self.fold - 1)

    def first_channels(self, groups: int) -> Array:
        """Of each block of each group. The last block of a group overlaps the one before."""
        return block_starts(self.width, self.channels, groups)


def plan_dense(convolution: Convolution, image: Image, dot: Dot, target: Target) -> DensePlan:
    plans = _candidates(convolution, image, dot, target)
    by_cycles = sorted(plans, key=lambda plan: _cycles(plan, convolution, dot, target))
    plan = next((each for each in by_cycles if _fits_cache(each, convolution, image)), by_cycles[0])
    return replace(plan, order=_loop_order(plan, convolution, dot, target))


def _candidates(
    convolution: Convolution, image: Image, dot: Dot, target: Target
) -> Iterator[DensePlan]:
    _, height, width, _ = convolution.output.shape
    _, channels, window_height, window_width, depth = convolution.filter.shape
    channels //= convolution.groups
    lanes = target.lanes(dot.accumulator)
    is_known = isinstance(convolution.filter, np.ndarray)
    is_undilated = convolution.dilations[1] == 1
    merges_columns = is_known and is_undilated and image.strides[2] == depth
    folds = range(1, min(4 * lanes // channels, width, 16) + 1)
    can_fold = is_known and is_undilated and channels % lanes
    for fold in folds if can_fold and folds else [1]:
        columns_read = window_width + (fold - 1) * convolution.strides[1]
        run_columns, run = (1, columns_read * depth) if merges_columns else (columns_read, depth)
        all_vectors = -(-channels * fold // lanes)
        most = min(all_vectors, target.registers // 2)
        options = {even_tile(all_vectors, count) for count in range(1, most + 1)}
        for vectors in sorted(options) if fold == 1 else [all_vectors]:
            has_fillers = fold > 1 and dot.weight.is_float and not target.has_masks
            spare = target.registers - 2 + dot.is_fused - (2 + vectors) * has_fillers
            pixels = max((spare - vectors) // vectors, min(spare // (vectors + 1), vectors))
            pixels = min(max(pixels, 1), _MOST_PIXELS)
            steps = -(-run // dot.depth)
            for limit in {pixels, min(pixels, max(_ENOUGH_SUMS // vectors, 1))}:
                for rows in {even_tile(height, count + 1) for count in range(min(limit, height))}:
                    tile = rows, even_tile(width // fold, limit // rows), vectors
                    yield DensePlan(channels, lanes, fold, *tile, window_height, run_columns, steps)


def _fits_cache(plan: DensePlan, convolution: Convolution, image: Image) -> bool:
    """Pixels that lie a multiple of 4096 bytes apart compete for the same few lines."""
    rows, columns = np.array(plan.pixels()).T
    down, across = convolution.strides
    distances = image.distance(rows * down, columns * across * plan.fold)
    lines = set(np.ravel(distances * image.buffer.dtype.numpy.itemsize // _LINE_BYTES).tolist())
    return max(Counter(line % _L1_SETS for line in lines).values()) <= _SPARE_WAYS


def _block_bytes(plan: DensePlan, target: Target) -> int:
    steps = plan.run_rows * plan.run_columns * plan.steps
    return steps * plan.vectors * max(target.vector_bytes, 4)


def _cycles(plan: DensePlan, convolution: Convolution, dot: Dot, target: Target) -> float:
    _, height, width, _ = convolution.output.shape
    pixels = plan.rows * plan.columns
    sums = pixels * plan.vectors
    multiplying, loading = sums / _PER_CYCLE, (pixels + plan.vectors) / _PER_CYCLE
    fetching = 0.0
    if _block_bytes(plan, target) > _L1_BYTES:
        fetching = plan.vectors * target.vector_bytes / _L2_BYTES_PER_CYCLE
    # The units never overlap perfectly, so the lesser loads count for something too.
    step = max(multiplying, loading, fetching, _LATENCY / plan.ways) + 0.2 * loading + 0.3
    runs = plan.run_rows * plan.run_columns
    finishing = sums * (1 if dot.accumulator.is_float else 3) + pixels + 2 * plan.vectors + 10
    tiles = -(-height // plan.rows) * -(-width // (plan.columns * plan.fold)) * plan.blocks
    reluctance = 1 + 0.002 * plan.rows + 0.06 * (sums > _ENOUGH_SUMS)
    return tiles * (runs * (plan.steps * step + 1) + finishing) * reluctance


def _loop_order(plan: DensePlan, convolution: Convolution, dot: Dot, target: Target) -> str:
    """Whichever of weights and input is read again and again should come from a near cache."""
    weights = _block_bytes(plan, target) * plan.blocks * convolution.groups
    _, height, width, depth = convolution.input.shape
    row = width * depth * dot.activation.numpy.itemsize
    band = row * (plan.rows * convolution.strides[0] + convolution.filter.shape[2] - 1)
    if weights <= _L1_BYTES:
        return "nyxgb"
    if weights <= _L2_BYTES:
        return "nygbx" if band <= _L2_BYTES else "nyxgb"
    return "ngbyx" if height * row <= 8 * weights else "nygbx"
