"""Depthwise convolution: lanes hold channels, and one multiplication takes several rows' taps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ringlet.compiler.templates.finish import Channels, Finish, Sum
from ringlet.compiler.templates.image import prepare_image, types_that_widen_to
from ringlet.compiler.tiling import even_tile, tile_origin, tile_origins
from ringlet.graph import Array, DType
from ringlet.kernel import Const, Convolution, Expr, const, let, parallel
from ringlet.kernel.builder import read
from ringlet.kernel.lanes import broadcast, shuffle
from ringlet.targets import Dot, Target

# A tile is written out tap by tap.
_MOST_TAPS = 256
_MOST_SUMS, _MOST_MULTIPLICATIONS = 12, 200


def suits_depthwise(convolution: Convolution) -> bool:
    _, _, height, width, _ = convolution.filter.shape
    return convolution.is_depthwise and height * width <= _MOST_TAPS


@dataclass(frozen=True)
class _Plan:
    # A vector holds this many channels, of several pixels if there is room.
    channels: int
    rows_in_vector: int
    columns_in_vector: int
    # The tile, in vectors.
    rows: int
    columns: int

    @property
    def height(self) -> int:
        return self.rows * self.rows_in_vector

    @property
    def width(self) -> int:
        return self.columns * self.columns_in_vector

    def lanes(self, count: int) -> tuple[Array, Array, Array]:
        """The row, column and channel of each lane. Spare lanes repeat the first ones."""
        shape = self.rows_in_vector, self.columns_in_vector, self.channels
        rows, columns, channels = np.unravel_index(np.arange(count) % np.prod(shape), shape)
        return rows * self.rows, columns, channels

    def taps(self, axis: int, convolution: Convolution) -> dict[int, list[tuple[int, int]]]:
        """For each input row (axis 0) or column, the vectors that read it and with which tap."""
        count, spacing = (self.columns, self.columns_in_vector) if axis else (self.rows, 1)
        readers: dict[int, list[tuple[int, int]]] = {}
        for vector, tap in itertools.product(
            range(count), range(convolution.filter.shape[2 + axis])
        ):
            at = vector * spacing * convolution.strides[axis] + tap * convolution.dilations[axis]
            readers.setdefault(at, []).append((vector, tap))
        return dict(sorted(readers.items()))


def depthwise(convolution: Convolution, dot: Dot, target: Target) -> None:
    _Depthwise(_one_output_per_channel(convolution), dot, target).emit()


def _one_output_per_channel(convolution: Convolution) -> Convolution:
    input, outputs = convolution.input, convolution.output.shape[3]
    if (repeats := outputs // input.shape[3]) == 1:
        return convolution
    repeated = input.mapped((*input.shape[:3], outputs), lambda n, y, x, c: (n, y, x, c // repeats))
    return replace(convolution, input=repeated)


class _Depthwise:
    def __init__(self, convolution: Convolution, dot: Dot, target: Target) -> None:
        self.convolution, self.dot, self.target = convolution, dot, target
        self.image = prepare_image(convolution, types_that_widen_to(dot.activation, convolution))
        self.finish = Finish(convolution, self.image.zero, target)
        self.lanes = target.lanes(dot.accumulator) * dot.depth
        assert isinstance(convolution.filter, np.ndarray)
        self.planes = _planes(convolution.filter[0, ..., 0], dot.weight)
        self.plan = min(self.candidates(), key=self.cycles)

    def candidates(self) -> Iterator[_Plan]:
        _, height, width, all_channels = self.convolution.output.shape
        most_vectors = max(min(self.target.registers // 2, _MOST_SUMS) // self.dot.depth, 1)
        divisions = [self.lanes >> shift for shift in range(4) if self.lanes >> shift]
        for channels in {min(all_channels, size) for size in divisions}:
            pixels = self.lanes // channels
            for down, across in {(1, min(pixels, width)), (min(pixels, height), 1)}:
                for rows in range(1, min(height // down, 2 if self.dot.depth > 1 else 4) + 1):
                    for most in range(1, most_vectors // rows + 1):
                        plan = _Plan(channels, down, across, rows, even_tile(width // across, most))
                        if most == rows == 1 or self.multiplications(plan) <= _MOST_MULTIPLICATIONS:
                            yield plan

    def row_groups(self, plan: _Plan) -> list[dict[int, list[tuple[int, int]]]]:
        rows = list(plan.taps(0, self.convolution).items())
        return [dict(rows[i : i + self.dot.depth]) for i in range(0, len(rows), self.dot.depth)]

    def multiplications(self, plan: _Plan) -> int:
        groups = self.row_groups(plan)
        uses = sum(len({row for taps in group.values() for row, _ in taps}) for group in groups)
        taps = self.convolution.filter.shape[3]
        return uses * taps * plan.columns * self.dot.depth * len(self.planes)

    def cycles(self, plan: _Plan) -> float:
        _, height, width, channels = self.convolution.output.shape
        depth, groups = self.dot.depth, self.row_groups(plan)
        is_dense = self.image.strides[2] == plan.channels and self.convolution.strides[1] == 1
        pieces = plan.rows_in_vector * (1 if is_dense else min(plan.columns_in_vector, 4))
        stored_pieces = plan.rows_in_vector * (
            1 if plan.channels == channels else plan.columns_in_vector
        )
        per_column = sum(map(len, groups)) * (2 * pieces - 1) + len(groups) * depth * (depth // 2)
        loading = len(plan.taps(1, self.convolution)) * per_column
        finishing = 2 * stored_pieces + (2 if self.dot.weight.is_float else 8 * depth)
        multiplications = self.multiplications(plan)
        parameters = multiplications / (plan.rows * plan.columns) + 4 * depth
        tile = loading + multiplications + plan.rows * plan.columns * finishing
        tiles = -(-height // plan.height) * -(-width // plan.width) * -(-channels // plan.channels)
        return tiles * (tile + parameters + 8)

    def emit(self) -> None:
        plan = self.plan
        batches, *extents = self.convolution.output.shape
        sizes = plan.height, plan.width, plan.channels
        counts = [-(-extent // size) for extent, size in zip(extents, sizes, strict=True)]
        firsts = tile_origins(plan.channels, extents[2])
        for batch, *tile in parallel(batches, *counts, is_tiled=True):
            self.tile((batch, *map(tile_origin, tile, sizes, extents)), firsts, tile[2])

    def tile(self, position: Sequence[Expr], firsts: Array, block: Expr) -> None:
        plan, dot, convolution = self.plan, self.dot, self.convolution
        rows, columns, channels = plan.lanes(self.lanes)
        # Interleaving moves lanes about; each of its results becomes one vector of sums.
        parts = _interleaved_lanes(self.lanes, dot)
        vectors = [Channels(firsts, channels[part], block) for part in parts]
        sums = {
            (row, column): [
                Sum(
                    self.finish.initial(vector, dot.accumulator),
                    vector,
                    rows[part] + row,
                    columns[part] + column * plan.columns_in_vector,
                )
                for vector, part in zip(vectors, parts, strict=True)
            ]
            for row, column in itertools.product(range(plan.rows), range(plan.columns))
        }
        batch, y, x, channel = position
        row_stride, column_stride = convolution.strides
        origin = self.image.address((batch, y * row_stride, x * column_stride, channel))
        pattern = origin.offset + self.image.distance(rows * row_stride, columns * column_stride)
        for group in self.row_groups(plan):
            weights = self.group_weights(group)
            for input_column, readers in plan.taps(1, convolution).items():
                starts = [pattern + self.image.distance(row, input_column) for row in group]
                loaded = [read(self.image.buffer, origin.at(start + channels)) for start in starts]
                inputs = [broadcast(each, self.lanes).cast(dot.activation) for each in loaded]
                inputs += inputs[-1:] * (dot.depth - len(inputs))
                interleaved = list(map(let, _interleave(inputs)))
                for (column, tap), (row, values) in itertools.product(readers, weights):
                    for each, activations in zip(sums[row, column], interleaved, strict=True):
                        packed = broadcast(each.channels(values[tap]), self.lanes)
                        each.value = let(dot.step(each.value, activations, packed))
        self.finish.store([each for pixel in sums.values() for each in pixel], position)

    def group_weights(self, group: dict[int, list[tuple[int, int]]]) -> list[tuple[int, Array]]:
        """For each row of the tile that reads the group: [column tap, channel, input row]."""
        channels, _, width = self.planes[0].shape
        result: list[tuple[int, Array]] = []
        for plane in self.planes:
            by_row: dict[int, Array] = {}
            for slot, readers in enumerate(group.values()):
                for row, tap in readers:
                    empty = np.zeros((width, channels, self.dot.depth), plane.dtype)
                    by_row.setdefault(row, empty)[:, :, slot] = plane[:, tap].T
            result += by_row.items()
        return result


def _planes(weights: Array, dtype: DType) -> list[Array]:
    """Arrays of the instruction's type that add up to the weights."""
    if dtype.is_float:
        return [weights.astype(dtype.numpy)]
    planes: list[Array] = []
    rest = weights.astype(np.int32)
    while rest.any() or not planes:
        planes.append(rest.clip(*dtype.limits).astype(dtype.numpy))
        rest -= planes[-1]
    return planes


def _interleave(vectors: Sequence[Expr]) -> list[Expr]:
    """Makes neighbours of the elements in one lane, by shuffles that stay within 16 bytes."""
    if len(vectors) == 1:
        return list(vectors)
    dtype, half = vectors[0].dtype, len(vectors) // 2
    unit = DType(f"int{dtype.bits * half}")
    result = []
    for a, b in zip(_interleave(vectors[:half]), _interleave(vectors[half:]), strict=True):
        a, b = a.bitcast(unit), b.bitcast(unit)
        lanes = np.arange(2 * a.lanes).reshape(2, -1, 2, 64 // unit.bits)
        picks = lanes.transpose(2, 1, 3, 0).reshape(2, -1)
        result += [shuffle([a, b], each).bitcast(dtype) for each in picks.tolist()]
    return result


def _interleaved_lanes(lanes: int, dot: Dot) -> list[Array]:
    """For each result of `_interleave`, the lanes of its operands that it holds."""
    if dot.depth == 1:
        return [np.arange(lanes)]
    results = _interleave([const(np.arange(lanes), dot.activation)] * dot.depth)
    return [each.value[:: dot.depth].astype(int) for each in results if isinstance(each, Const)]
