"""Gives buffers their offsets. In an arena, only those in use at one time need be apart."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

from ringlet.kernel.buffers import Buffer
from ringlet.targets.arguments import ALIGNMENT


@dataclass
class Allocator:
    """Gives out places one after the other."""

    end: int = 0

    def take(self, size: int, alignment: int = ALIGNMENT) -> int:
        offset = self.end + -self.end % alignment
        self.end = offset + size
        return offset


def plan_arena(steps: Sequence[Sequence[Buffer]], alignment: int) -> tuple[dict[Buffer, int], int]:
    """Takes the buffers of each step in order; gives their offsets and the arena's size.

    Each takes the lowest gap that fits, so the same few addresses stay in the cache.
    """
    last_use = {buffer: index for index, buffers in enumerate(steps) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for index, buffers in enumerate(steps):
        live = [buffer for buffer in live if last_use[buffer] >= index]
        for buffer in sorted(buffers, key=lambda buffer: -buffer.bytes):
            if buffer in offsets:
                continue
            offset = 0
            for neighbour in live:
                if offset + buffer.bytes <= offsets[neighbour]:
                    break
                end = offsets[neighbour] + neighbour.bytes
                offset = max(offset, end + -end % alignment)
            offsets[buffer] = offset
            insort(live, buffer, key=offsets.__getitem__)
    return offsets, max((offset + buffer.bytes for buffer, offset in offsets.items()), default=0)
