"""A dense convolution's weights in flash: as small as in the file, in the order of their use."""

from __future__ import annotations

import numpy as np

from ringlet.compiler.templates.dots import offsets_into
from ringlet.graph import Array, DType
from ringlet.kernel import Expr, Index
from ringlet.kernel.buffers import Buffer
from ringlet.kernel.builder import read
from ringlet.kernel.linear import Linear
from ringlet.micro.templates.common import narrowest
from ringlet.targets.c.target import CTarget
from ringlet.targets.target import Dot

# With fewer in a sum, parting two channels' sums costs more than pairing their weights saves.
_FEWEST_PAIRED_PRODUCTS = 24
_FEWEST_NIBBLES = 256


def in_bytes(rows: Array, sums: DType) -> tuple[Array, Array | None]:
    """uint8 weights less a zero point fit int8 again, once they give up an offset."""
    rows = narrowest(rows)
    if rows.dtype != np.int16 or sums is not DType.INT32:
        return rows, None
    offsets = offsets_into(DType.INT8, rows)
    return (rows, None) if offsets is None else (narrowest(rows - offsets[:, None]), offsets)


class PackedWeights:
    """Weights of four bits share a byte with those of the next step, and come out times 16.

    Where one load brings two channels' weights a and b, they may instead be *paired*. The halfword
    256 * b + a is then multiplied as it is, which spares the unpacking of b. The sum for a is
    known too, so that for b follows, provided that it fits 24 bits.
    """

    def __init__(self, blocks: Array, dot: Dot, input: DType, target: CTarget) -> None:
        """`blocks` has, for each block and each of its channels, a row of whole steps."""
        self._dot, self._target = dot, target
        count, self._width, length = blocks.shape
        self._parts = target.unpacked_parts(DType.of(blocks), dot.weight) if dot.depth > 1 else 1
        self._loads = -(-self._width // self._parts)
        is_worthwhile = self._parts == 2 and length >= _FEWEST_PAIRED_PRODUCTS
        self.are_nibbles = blocks.size >= _FEWEST_NIBBLES and _fit_nibbles(blocks, dot, input)
        self.are_paired = is_worthwhile and not self.are_nibbles and _can_pair(blocks, input)
        blocks = np.pad(blocks, [(0, 0), (0, -self._width % self._parts), (0, 0)])
        if self.are_paired:
            blocks[:, 1::2] -= blocks[:, ::2] < 0
        by_load = blocks.reshape(count, self._loads, self._parts, -1, dot.depth)
        if self.are_nibbles:
            by_load = np.pad(by_load, [(0, 0)] * 3 + [(0, by_load.shape[3] % 2), (0, 0)])
            by_load = by_load[:, :, :, 0::2] & 15 | by_load[:, :, :, 1::2] << 4
        self._stored_steps = by_load.shape[3]
        # By block, step, load, depth and part.
        self._buffer = Buffer.holding(by_load.transpose(0, 3, 1, 4, 2))

    def at(self, block: Expr, first: Index, offset: int) -> list[Expr]:
        """Each channel's operand for the step `first + offset`. With nibbles, `first` is even."""
        size, sharing = self._parts * self._dot.depth, 2 if self.are_nibbles else 1
        step = block * self._stored_steps + _divided(first, sharing) + offset // sharing
        starts = [Linear.sum([(step, self._loads * size)], i * size) for i in range(self._loads)]
        loaded = [read(self._buffer, start.consecutive(size)) for start in starts]
        if self.are_nibbles:
            loaded = [self._target.nibbles(each, is_high=offset % 2 == 1) for each in loaded]
        parts = [part for each in loaded for part in self._target.unpacked(each, self._dot.weight)]
        if self.are_paired:
            parts[1::2] = [each.bitcast(self._dot.weight) for each in loaded]
        return parts[: self._width]


def _divided(multiple: Index, divisor: int) -> Expr:
    """Term by term, so that an address stays linear in the loop's index."""
    form = Linear.of(multiple)
    terms = {term: factor // divisor for term, factor in form.terms.items()}
    return Linear(terms, form.offset // divisor).expr()


def _largest_sum(blocks: Array, input: DType) -> int:
    return int(np.abs(blocks, dtype=np.int32).sum(axis=-1).max()) * max(map(abs, input.limits))


def _can_pair(blocks: Array, input: DType) -> bool:
    return _largest_sum(blocks, input) < 2**23 and int(blocks.min()) > -128


def _fit_nibbles(blocks: Array, dot: Dot, input: DType) -> bool:
    if dot.accumulator.is_float or blocks.dtype != np.int8 or blocks.min() < -8 or blocks.max() > 7:
        return False
    return 16 * _largest_sum(blocks, input) <= dot.accumulator.limits[1]
