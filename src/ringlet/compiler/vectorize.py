"""Spreads parallel loops over lanes: tries the likely ways, and keeps the cheapest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ringlet.compiler.cost import cycles
from ringlet.compiler.tiling import tile_origin
from ringlet.compiler.widening import DivergenceError, ScalarRegisterError, Widener
from ringlet.graph import DType
from ringlet.kernel.buffers import Load
from ringlet.kernel.builder import (
    Variable,
    emit,
    identity,
    index_below,
    inside,
    parallel,
    recording,
)
from ringlet.kernel.expr import INDEX, Expr, const
from ringlet.kernel.lanes import across_lanes, broadcast
from ringlet.kernel.statements import (
    Accumulate,
    Assign,
    Block,
    Compound,
    Parallel,
    Register,
    Store,
    expressions,
    outer_sums,
    subexpressions,
    walk,
)
from ringlet.targets import Target

# How many indices of each axis one vector holds.
Widths = tuple[int, ...]


def vectorized(block: Block, target: Target) -> Block:
    result: Block = []
    for statement in block:
        if not isinstance(statement, Compound):
            result.append(statement)
        elif not isinstance(statement, Parallel):
            result.append(replace(statement, body=vectorized(statement.body, target)))
        elif statement.is_tiled:
            result.append(statement)
        else:
            result += _cheapest(_merged(statement), target)
    return result


class _Accesses:
    """What a loop's body does with memory and with its indices."""

    def __init__(self, loop: Parallel) -> None:
        statements = list(walk(loop.body))
        stores = [each for each in statements if isinstance(each, Store)]
        roots = [value for each in statements for value in expressions(each)]
        values = list(subexpressions(roots))
        loads = [value for value in values if isinstance(value, Load)]
        accesses: list[Store | Load] = [*stores, *loads]
        self.addresses = [each.address for each in accesses]
        self.buffers = [each.buffer for each in accesses if each.address.terms]
        # Expressions that serve as more than a term of an address.
        self.computed_with = {
            operand for each in values if not isinstance(each, Load) for operand in each.operands
        }
        for each in statements:
            self.computed_with.update(
                [each.value] if isinstance(each, Store) else expressions(each)
            )
        self.outer_sums = outer_sums(loop)
        rereads = {each.buffer for each in stores} & {each.buffer for each in loads}
        self.may_repeat = not (self.outer_sums or rereads)
        self.has_chains = any(isinstance(each, Accumulate | Assign) for each in statements)
        self.is_vector_code = any(value.lanes > 1 for value in values)

    def strides(self, index: Expr) -> list[int]:
        return [address.terms.get(index, 0) for address in self.addresses]


def _merged(loop: Parallel) -> Parallel:
    """Joins neighbouring axes that every access walks as one."""
    accesses = _Accesses(loop)
    runs: list[list[int]] = []
    for axis, index in enumerate(loop.indices):
        outer = loop.indices[axis - 1]
        steps_on = accesses.strides(outer) == [
            s * loop.shape[axis] for s in accesses.strides(index)
        ]
        if axis and steps_on and accesses.computed_with.isdisjoint((outer, index)):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if len(runs) == len(loop.indices) or accesses.is_vector_code:
        return loop
    shape = tuple(math.prod(loop.shape[axis] for axis in run) for run in runs)
    merged = Parallel(tuple(map(index_below, shape)), shape)
    indices: dict[Expr, Expr] = dict.fromkeys(loop.indices, const(0))
    indices |= {
        loop.indices[run[-1]]: index for run, index in zip(runs, merged.indices, strict=True)
    }
    with recording(), inside(merged):
        Widener(indices, {}).emit(loop.body)
    return merged


def _cheapest(loop: Parallel, target: Target) -> Block:
    forms: list[Block] = [[replace(loop, is_tiled=True, body=vectorized(loop.body, target))]]
    accesses = _Accesses(loop)
    if target.vector_bytes and not accesses.is_vector_code:
        for widths in dict.fromkeys(_likely_widths(loop, accesses, target)):
            with suppress(DivergenceError):
                forms.append(_spread(loop, widths, accesses))
    return min(forms, key=lambda form: cycles(form, target))


def _likely_widths(loop: Parallel, accesses: _Accesses, target: Target) -> Iterator[Widths]:
    lanes = max([target.lanes(each.dtype) for each in accesses.buffers] + [target.lanes(INDEX)])
    if accesses.has_chains:
        # Several registers hide the latency of a sum.
        lanes = target.lanes(DType.INT8)
    axes = range(len(loop.shape))[::-1]
    unit_axes = [axis for axis in axes if {1, -1} & set(accesses.strides(loop.indices[axis]))]

    def widths(chosen: dict[int, int]) -> Widths:
        return tuple(min(chosen.get(axis, 1), size) for axis, size in enumerate(loop.shape))

    for axis in (unit_axes or list(axes))[:3]:
        extent = loop.shape[axis]
        yield widths({axis: lanes})
        if extent % lanes and extent > 4:
            yield widths({axis: 1 << (min(extent, lanes - 1).bit_length() - 1)})
        if extent < lanes and len(axes) > 1:
            partner = axis - 1 if axis else 1
            whole_registers = lanes // math.gcd(lanes, extent)
            count = whole_registers if whole_registers * extent <= 3 * lanes else lanes // extent
            yield widths({axis: extent, partner: count})
            yield widths({partner: lanes})
    if len(unit_axes) > 1:
        side = min(target.lanes(INDEX), 8)
        yield widths(dict.fromkeys(unit_axes[:2], side))


@dataclass(frozen=True)
class _Stretch:
    """Equal tiles along one axis."""

    start: int
    extent: int
    width: int

    @staticmethod
    def covering(extent: int, width: int, may_overlap: bool) -> list[_Stretch]:
        rest = 0 if may_overlap else extent % width
        tail = [_Stretch(extent - rest, rest, rest)] if rest else []
        return [_Stretch(0, extent - rest, width), *tail]


def _spread(loop: Parallel, widths: Widths, accesses: _Accesses) -> Block:
    axes = [
        _Stretch.covering(extent, width, accesses.may_repeat)
        for extent, width in zip(loop.shape, widths, strict=True)
    ]
    block: Block = []
    for stretches in itertools.product(*axes):
        varying: set[Register] = set()
        while True:
            try:
                block += _tiles(loop, stretches, accesses, varying)
                break
            except ScalarRegisterError as error:
                if error.register in varying:
                    raise DivergenceError from error
                varying.add(error.register)
    return block


def _tiles(
    loop: Parallel, stretches: tuple[_Stretch, ...], accesses: _Accesses, varying: set[Register]
) -> Block:
    offsets = np.indices([each.width for each in stretches]).reshape(len(stretches), -1)
    lanes = offsets.shape[1]
    with recording() as block:
        sums = {
            register: Variable(broadcast(identity(primitive, register.dtype), lanes))
            for register, primitive in accesses.outer_sums.items()
        }
        registers = {register: Register(register.dtype, lanes) for register in varying}
        registers |= {register: partial.register for register, partial in sums.items()}
        for tile in parallel(*[-(-each.extent // each.width) for each in stretches], is_tiled=True):
            indices: dict[Expr, Expr] = {}
            for index, number, each, offset in zip(
                loop.indices, tile, stretches, offsets, strict=True
            ):
                lane = const(offset, INDEX) if each.width > 1 else 0
                indices[index] = tile_origin(number, each.width, each.extent) + each.start + lane
            Widener(indices, registers).emit(loop.body)
        for register, primitive in accesses.outer_sums.items():
            emit(Accumulate(register, primitive, across_lanes(primitive, sums[register].value)))
    return block
