"""Moving values between lanes. Only the vectorizer, the templates and the targets need this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeGuard

import numpy as np

from ringlet.graph import DType
from ringlet.kernel.expr import INDEX, Const, Expr, binary, const
from ringlet.kernel.primitives import Primitive

Picks = tuple[int, ...]


class Shuffle(Expr):
    """Picks lanes from its operands, which are laid end to end."""

    __slots__ = ("picks",)

    def __init__(self, sources: tuple[Expr, ...], picks: Picks) -> None:
        lows, highs = zip(*[source.bounds for source in sources], strict=True)
        super().__init__(sources[0].dtype, len(picks), sources, (min(lows), max(highs)))
        self.picks = picks

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        widened = map(broadcast, operands, [source.lanes for source in self.operands])
        return shuffle(list(widened), self.picks)

    @property
    def is_concatenation(self) -> bool:
        return self.picks == tuple(range(sum(source.lanes for source in self.operands)))


class Instruction(Expr):
    """An instruction of one target, by the name that its printer knows."""

    __slots__ = ("name",)

    def __init__(self, name: str, dtype: DType, lanes: int, *operands: Expr) -> None:
        super().__init__(dtype, lanes, operands)
        self.name = name

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return Instruction(self.name, self.dtype, self.lanes, *operands)


def shuffle(sources: Sequence[Expr], picks: Iterable[int]) -> Expr:
    lanes = tuple(picks)
    if any(map(_is_transparent, sources)):
        sources, lanes = _seen_through(sources, lanes)
    if len(sources) > 1:
        sources, lanes = _without_spare_sources(sources, lanes)
    constants = [source.value.reshape(-1) for source in sources if isinstance(source, Const)]
    if len(constants) == len(sources):
        return Const(np.concatenate(constants)[list(lanes)], sources[0].dtype)
    if len(sources) == 1 and lanes == tuple(range(sources[0].lanes)):
        return sources[0]
    return Shuffle(tuple(sources), lanes)


def _is_transparent(value: Expr) -> TypeGuard[Shuffle]:
    """Whether it is a shuffle that adds no work when merged into the next."""
    return isinstance(value, Shuffle) and (len(value.operands) == 1 or value.is_concatenation)


def _seen_through(sources: Sequence[Expr], picks: Picks) -> tuple[list[Expr], Picks]:
    inner: list[Expr] = []
    moved: list[int] = []
    start = 0
    for source in sources:
        parts = source.operands if _is_transparent(source) else (source,)
        own = source.picks if _is_transparent(source) else range(source.lanes)
        moved += [start + pick for pick in own] if start else own
        inner += parts
        start += sum(part.lanes for part in parts)
    return inner, tuple([moved[pick] for pick in picks])


def _without_spare_sources(sources: Sequence[Expr], picks: Picks) -> tuple[list[Expr], Picks]:
    """Drops those that are not picked from, and repeats."""
    wanted = set(picks)
    starts: dict[Expr, int] = {}
    moved: list[int] = []
    total = 0
    for source in sources:
        lanes = range(len(moved), len(moved) + source.lanes)
        if source not in starts and not wanted.isdisjoint(lanes):
            starts[source], total = total, total + source.lanes
        start = starts.get(source, 0)
        moved += range(start, start + source.lanes)
    if len(starts) == len(sources):
        return list(sources), picks
    return list(starts), tuple([moved[pick] for pick in picks])


def lane_numbers(count: int) -> Const:
    return const(np.arange(count), INDEX)


def concatenate(parts: Sequence[Expr]) -> Expr:
    return shuffle(parts, range(sum(part.lanes for part in parts)))


def broadcast(value: Expr, lanes: int) -> Expr:
    """Repeats all of a value's lanes, or cuts them short, to fill `lanes`."""
    if value.lanes == lanes:
        return value
    return shuffle([value], [lane % value.lanes for lane in range(lanes)])


def across_lanes(primitive: Primitive, value: Expr) -> Expr:
    """Reduces a vector to a scalar by halving it."""
    odd_lanes = []
    while value.lanes > 1:
        half = value.lanes // 2
        if value.lanes % 2:
            odd_lanes.append(shuffle([value], [2 * half]))
        halves = shuffle([value], range(half)), shuffle([value], range(half, 2 * half))
        value = broadcast(binary(primitive, *halves), half)
    for lane in odd_lanes:
        value = binary(primitive, value, lane)
    return value


def by_registers(function: Callable[..., Expr], width: int, *operands: Expr) -> Expr:
    """Applies a function of vectors that have exactly `width` lanes to those of any length."""
    lanes = max(operand.lanes for operand in operands)
    results = []
    for start in range(0, lanes, width):
        picks = [start + lane % min(width, lanes - start) for lane in range(width)]
        parts = [shuffle([broadcast(operand, lanes)], picks) for operand in operands]
        results.append(broadcast(function(*parts), width))
    return shuffle(results, range(lanes))
