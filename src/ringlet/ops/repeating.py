"""Repeating a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from ringlet.graph import Shape
from ringlet.kernel import View
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    INDICES,
    Input,
    Move,
    Operator,
    Output,
    Runtimes,
    Scales,
    operator,
)
from ringlet.ops.limits import Limits
from ringlet.ops.moving import Rearranging, integers, sizes_in

_SHORT_ROW = 16


@operator("BROADCAST_TO")
class BroadcastTo(Rearranging):
    """Repeats axes of size 1, and adds leading axes, to reach a shape."""

    shape = Input(INDICES, rank=1, static=True)
    runtimes = Runtimes(
        litert=EVERY_TYPE,
        micro=EVERY_TYPE,
    )
    micro_limits = Limits(rank=5)

    def source(self) -> View:
        old, new = self.input.shape, sizes_in(self.shape)
        pairs = zip(old[::-1], new[::-1], strict=False)
        if len(old) > len(new) or any(size not in (1, wanted) for size, wanted in pairs):
            found = f"has shape {list(old)}; expected one that broadcasts to {list(new)}"
            raise self.input.fault("shape", found)
        return self.input.broadcast_to(new)


@operator("TILE")
class Tile(Operator):
    """Lays copies of the input side by side, so many along each axis."""

    input = Input(ANY)
    multiples = Input(INDICES, rank=1, static=True)
    output = Output(input)
    scales = Scales.SHARED
    takes_epilogue = True
    runtimes = Runtimes(litert=EVERY_TYPE)

    def _axes(self) -> Iterator[tuple[int, int]]:
        multiples = integers(self.multiples, self.input.rank, least=0)
        return zip(multiples, self.input.shape, strict=True)

    def shapes(self) -> Sequence[Shape]:
        return [tuple(copies * size for copies, size in self._axes())]

    def emit(self) -> None:
        source: View = self.input
        axes = list(self._axes())
        if axes and math.prod(axes[-1]) <= _SHORT_ROW:
            # A whole row fits into one vector, where repeating is a fixed shuffle.
            row, size = math.prod(axes[-1]), max(axes[-1][1], 1)
            source = source.mapped((*source.shape[:-1], row), lambda *i: (*i[:-1], i[-1] % size))
            axes[-1] = 1, row
        tiles = self.output.reshaped(*chain(*axes))
        Move(tiles, source.mapped(tiles.shape, lambda *index: index[1::2])).emit()
