"""Shares long sums among work-items: one launch adds up parts of them, and the next the parts."""

from __future__ import annotations

import math

from ringlet.compiler.widening import Widener
from ringlet.kernel import temporary
from ringlet.kernel.builder import emit, identity, index_below, parallel, recording
from ringlet.kernel.expr import Expr, Var
from ringlet.kernel.statements import (
    Accumulate,
    Assign,
    Block,
    Let,
    Parallel,
    Store,
    outer_sums,
    walk,
)

# A shorter sum takes less time than another launch.
_FEWEST_TERMS = 600
# So many sums keep a GPU busy as they are.
_MOST_SUMS = 1 << 14


def with_shared_sums(block: Block) -> Block:
    """Takes code that is not yet vectorized."""
    with recording() as result:
        for statement in block:
            emit(_shortened(statement) if isinstance(statement, Parallel) else statement)
    return result


def _shortened(loop: Parallel) -> Parallel:
    """Emits the loops that compute the parts, and gives the one that is left."""
    if loop.is_tiled or math.prod(loop.shape) > _MOST_SUMS:
        return loop
    body = list(loop.body)
    for position, inner in enumerate(body):
        # The statements before a sum are repeated for each of its parts.
        if any(isinstance(each, Store) for each in walk([inner])):
            break
        if isinstance(inner, Parallel) and (parts := _part_count(inner)) > 1:
            body[position] = _from_parts(loop, body[:position], inner, parts)
    return Parallel(loop.indices, loop.shape, body=body)


def _part_count(inner: Parallel) -> int:
    """Equal parts of its first axis, at best as many as each has terms."""
    terms = math.prod(inner.shape)
    if terms < _FEWEST_TERMS or inner.is_tiled:
        return 1
    return max(count for count in range(1, math.isqrt(terms) + 1) if not inner.shape[0] % count)


def _from_parts(loop: Parallel, before: Block, inner: Parallel, parts: int) -> Parallel:
    sums = outer_sums(inner)
    if not sums.keys() <= {each.register for each in before if isinstance(each, Assign)}:
        return inner
    partials = {register: temporary(register.dtype, (parts, *loop.shape)) for register in sums}
    length = inner.shape[0] // parts
    for part, *outer in parallel(parts, *loop.shape):
        step = index_below(length)
        indices: dict[Expr, Expr] = dict(zip(loop.indices, outer, strict=True))
        indices[inner.indices[0]] = part * length + step
        own = Parallel((step, *inner.indices[1:]), (length, *inner.shape[1:]), body=inner.body)
        starts = [Assign(each, identity(primitive, each.dtype)) for each, primitive in sums.items()]
        Widener(indices, {}).emit([*before, *starts, own])
        for register, view in partials.items():
            emit(Let(total := Var(register.dtype, 1), register))
            view[part, *outer] = total
    index = index_below(parts)
    with recording() as body:
        for register, view in partials.items():
            emit(Accumulate(register, sums[register], view[index, *loop.indices]))
    return Parallel((index,), (parts,), body=body)
