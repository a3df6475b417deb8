"""Cuts a layer's code into launches, so that each large parallel loop becomes an NDRange.

What lies between those loops runs as one work-item. A loop or branch around one is left to the
host, which reads its condition back. Values pass from launch to launch through memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ringlet.compiler.cost import cycles
from ringlet.compiler.outlining import LEAST_SHARED_CYCLES, divided, undivided, uses
from ringlet.compiler.vectorize import vectorized
from ringlet.graph import DType
from ringlet.kernel.buffers import Buffer, Load
from ringlet.kernel.builder import index_below
from ringlet.kernel.expr import INDEX, Const, Expr, Var, const
from ringlet.kernel.functions import clamp
from ringlet.kernel.linear import Linear
from ringlet.kernel.statements import (
    Accumulate,
    Assign,
    Block,
    Compound,
    Kernel,
    Let,
    Parallel,
    Register,
    Serial,
    Statement,
    Store,
    When,
    While,
    walk,
)
from ringlet.opencl.device import Device
from ringlet.opencl.reductions import with_shared_sums
from ringlet.targets import Target

_START = Linear({}, np.asarray(0))


@dataclass(frozen=True)
class Grain:
    """How finely a device wants its work cut."""

    # A smaller loop is not worth a launch of its own.
    least_cycles: float
    # With so many items, inner loops stay inside them.
    enough_items: float
    # More work-items would only add to the driver's work.
    most_work_items: float
    shares_sums: bool

    @staticmethod
    def of(device: Device) -> Grain:
        """A processor's few cores each take many items. A GPU wants a work-item for every tile."""
        if device.kind == "cpu":
            return Grain(LEAST_SHARED_CYCLES, 64, 4 * device.compute_units, shares_sums=False)
        return Grain(200, math.inf, math.inf, shares_sums=True)

    def chunk(self, items: int) -> int:
        """How many of them one work-item takes."""
        return max(math.ceil(items / self.most_work_items), 1)


@dataclass(frozen=True)
class Loop:
    """Repeats as long as the one byte of `flag` is not 0."""

    flag: Buffer
    steps: list[Kernel | Loop]


def launches(block: Block, target: Target, grain: Grain) -> list[Kernel | Loop]:
    block = with_shared_sums(block) if grain.shares_sums else block
    return _Cutter(target, grain).steps(vectorized(block, target))


class _Cutter:
    def __init__(self, target: Target, grain: Grain) -> None:
        self._target, self._grain = target, grain
        self._cells: dict[Expr | Register, Buffer] = {}

    def steps(self, block: Block) -> list[Kernel | Loop]:
        groups = groupby(self._flattened(block), self._is_wide)
        runs = [
            (is_wide, run)
            for is_wide, group in groups
            for run in (_independent_runs(list(group)) if is_wide else [list(group)])
        ]
        # Last first, so that each step knows which of its values a later one reads.
        steps = [self._step(run) if is_wide else self._alone(run) for is_wide, run in runs[::-1]]
        return steps[::-1]

    def _is_wide(self, statement: Statement, least_cycles: float = 0) -> bool:
        if isinstance(statement, Parallel) and statement.indices:
            least_cycles = max(least_cycles, self._grain.least_cycles)
            # One that adds to a sum outside it stays in one work-item.
            return cycles([statement], self._target) >= least_cycles and not _written([statement])
        if not isinstance(statement, Parallel):
            # Waiting for a condition costs far more than a launch.
            least_cycles = LEAST_SHARED_CYCLES
        return isinstance(statement, Compound) and any(
            self._is_wide(each, least_cycles) for each in statement.body
        )

    def _flattened(self, block: Block) -> Iterator[Statement]:
        """Leaves only two kinds of wide statement: parallel loops with indices, and `While`."""
        for statement in block:
            if isinstance(statement, Parallel) and not statement.indices:
                yield from self._flattened(statement.body)
            elif isinstance(statement, When | Serial) and self._is_wide(statement):
                yield from _as_while(statement)
            else:
                yield statement

    def _step(self, run: Block) -> Kernel | Loop:
        if isinstance(loop := run[0], While):
            flag = self._cell(loop.condition)
            return Loop(flag, self.steps(loop.body))
        parts = [divided(each, self._grain.enough_items) for each in run if type(each) is Parallel]
        kernel = parts[0] if len(parts) == 1 else _end_to_end(parts)
        kernel.body[:0] = self._fetched(run)
        return kernel

    def _alone(self, run: Block) -> Kernel:
        fetched = self._fetched(run)
        definitions = [each for each in run if isinstance(each, Let | Assign)]
        declared = [name for each in definitions for name in _declared(each)]
        stores: Block = []
        for name in (*_written(run), *declared):
            if name in self._cells:
                copy = Var(name.dtype, name.lanes)
                stores += [Let(copy, name), Store(self._cells[name], _START, copy)]
        return undivided([*fetched, *run, *stores])

    def _fetched(self, run: Block) -> Block:
        """Defines what the statements take from earlier steps."""
        result: Block = []
        for name in _free_names(run):
            value = Load(self._cell(name), _START, name.lanes)
            result.append(Let(name, value) if isinstance(name, Var) else Assign(name, value, True))
        return result

    def _cell(self, name: Expr | Register) -> Buffer:
        return self._cells.setdefault(name, Buffer(name.dtype, name.lanes))


def _as_while(statement: When | Serial) -> Block:
    goes_on = Register(DType.BOOL)
    if isinstance(statement, When):
        once = While(goes_on, [*statement.body, Assign(goes_on, const(False))])
        return [Assign(goes_on, statement.condition, declares=True), once]
    counter, index = Register(INDEX), statement.index
    stop = Var(INDEX, 1)
    advance = [Assign(counter, index + 1), Assign(goes_on, index + 1 < stop)]
    return [
        Let(stop, statement.stop),
        Assign(counter, statement.start, declares=True),
        Assign(goes_on, statement.start < stop, declares=True),
        While(goes_on, [Let(index, counter), *statement.body, *advance]),
    ]


def _independent_runs(wide: Block) -> Iterator[Block]:
    """Loops that store one constant, as those for the margins of an image do, share a launch."""
    return (list(run) for _, run in groupby(wide, lambda each: _filling(each) or each))


def _filling(statement: Statement) -> tuple[Buffer, bytes] | None:
    match [each for each in walk([statement]) if not isinstance(each, Parallel)]:
        case [Store(buffer, _, Const() as value)]:
            elements = {each.tobytes() for each in value.value.reshape(-1)}
            return (buffer, elements.pop()) if len(elements) == 1 else None
    return None


def _end_to_end(kernels: Sequence[Kernel]) -> Kernel:
    items = sum(kernel.items for kernel in kernels)
    whole, first = Kernel([], index_below(items + 1), index_below(items + 1), items), 0
    for kernel in kernels:
        for own, outer in ((kernel.begin, whole.begin), (kernel.end, whole.end)):
            whole.body.append(Let(own, clamp(outer - first, 0, kernel.items)))
        whole.body += kernel.body
        first += kernel.items
    return whole


def _declared(statement: Statement) -> Sequence[Var | Register]:
    match statement:
        case Let(var) | Serial(var):
            return [var]
        case Assign(register, declares=True):
            return [register]
        case Parallel(indices):
            return indices
    return []


def _outer(names: Sequence[Var | Register], block: Block) -> list[Var | Register]:
    own = {name for statement in walk(block) for name in _declared(statement)}
    return [name for name in dict.fromkeys(names) if name not in own]


def _written(block: Block) -> list[Var | Register]:
    """The registers from outside that it changes."""
    return _outer([e.register for e in walk(block) if isinstance(e, Assign | Accumulate)], block)


def _free_names(block: Block) -> list[Var | Register]:
    used = (each for statement in block for each in uses(statement))
    return _outer([each for each in used if isinstance(each, Var | Register)], block)
