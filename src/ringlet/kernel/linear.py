"""Addresses as linear forms, which show how memory is walked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ringlet.graph import Array
from ringlet.kernel import primitives as p
from ringlet.kernel.expr import INDEX, Apply, Assume, Const, Expr, Index, const


@dataclass(frozen=True, eq=False)
class Linear:
    """The sum of each term times its coefficient, plus an offset that may differ by lane."""

    terms: dict[Expr, int]
    offset: Array

    @staticmethod
    def of(index: Index) -> Linear:
        return Linear.sum([(index, 1)])

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], offset: Array | int = 0) -> Linear:
        """Remainders are taken apart so that divisions cancel, unless int32 could not hold the
        products: they may be far larger than their sum, and printers add them in any width.
        """
        parts = list(parts)
        form = Linear._collected(parts, offset, opens_assumptions=True)
        reach = sum(abs(k) * max(-term.bounds[0], term.bounds[1]) for term, k in form.terms.items())
        return form if reach < 2**30 else Linear._collected(parts, offset, opens_assumptions=False)

    @staticmethod
    def _collected(
        parts: list[tuple[Index, int]], offset: Array | int, opens_assumptions: bool
    ) -> Linear:
        terms: dict[Expr, int] = {}
        total = np.asarray(offset, np.int64)
        pending = parts[::-1]
        while pending:
            value, factor = pending.pop()
            if not isinstance(value, Expr):
                total = total + value * factor
            elif isinstance(value, Const):
                total = total + value.value.astype(np.int64) * factor
            elif (opens_assumptions or not isinstance(value, Assume)) and (
                summands := _summands(value)
            ):
                pending += [(summand, factor * scale) for summand, scale in reversed(summands)]
            else:
                assert value.dtype is INDEX, f"an index is {INDEX}, not {value.dtype}"
                terms[value] = terms.get(value, 0) + factor
        return Linear({term: factor for term, factor in terms.items() if factor}, np.asarray(total))

    @property
    def is_regular(self) -> bool:
        """Whether the distances between lanes are constants."""
        return all(term.lanes == 1 for term in self.terms)

    def at(self, offset: Array | int) -> Linear:
        return Linear(self.terms, np.asarray(offset, np.int64))

    def consecutive(self, lanes: int) -> Linear:
        """This address and those after it, one for each lane."""
        return self.at(self.offset + np.arange(lanes)) if lanes > 1 else self

    def expr(self) -> Expr:
        total: Expr = const(self.offset, INDEX)
        for term, factor in self.terms.items():
            total = term * factor + total
        return total

    def same_as(self, other: Linear) -> bool:
        return self.terms == other.terms and np.array_equal(self.offset, other.offset)


def _summands(value: Expr) -> list[tuple[Expr, int]]:
    if isinstance(value, Assume):
        return [(value.operands[0], 1)] if _summands(value.operands[0]) else []
    # A sum that may have wrapped is not the sum of its parts.
    if not isinstance(value, Apply) or value.bounds == INDEX.limits or len(value.operands) != 2:
        return []
    a, b = value.operands
    if value.primitive in (p.ADD, p.SUBTRACT):
        return [(a, 1), (b, 1 if value.primitive is p.ADD else -1)]
    if value.primitive is p.MULTIPLY:
        return [(x, y.bounds[0]) for x, y in ((a, b), (b, a)) if y.bounds[0] == y.bounds[1]][:1]
    return []
