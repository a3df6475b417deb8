"""Computes a group's elementwise operators, one position at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ringlet.compiler.fusion import Group
from ringlet.graph import Array, DType, Tensor
from ringlet.kernel import Const, Expr, Position, View, clamp, const, every_code, lookup
from ringlet.kernel.builder import recording
from ringlet.kernel.view import recode
from ringlet.ops.core import Elementwise, Operand, machine_type

_BYTES = (DType.INT8, DType.UINT8)


@dataclass(frozen=True)
class _Table:
    """A tensor's value for every code of the one 8-bit tensor that it depends on."""

    source: Operand
    values: Array


class Epilogue(View):
    """Stands in for the anchor's output: what is stored here goes on through the formulas."""

    def __init__(self, group: Group, destinations: Mapping[Tensor, View]) -> None:
        self.shape, self.dtype = group.shape, machine_type(group.results[0].dtype)
        self._group, self._destinations = group, destinations
        self._producers = {operator.result.tensor: operator for operator in group.epilogue}
        self._tables: dict[Tensor, _Table] = {}
        for operator in group.epilogue:
            if table := self._tabulated(operator):
                self._tables[operator.result.tensor] = table

    def store(self, position: Position, value: Expr) -> None:
        self.compute(position, {self._group.results[0]: value})

    def compute(self, position: Position, known: dict[Tensor, Expr]) -> None:
        def argument(view: View) -> Expr:
            if not isinstance(view, Operand):
                return view.broadcast_to(self.shape)[position]
            if view.tensor not in known:
                is_computed = view.tensor in self._producers
                known[view.tensor] = (
                    result(view.tensor) if is_computed else view.broadcast_to(self.shape)[position]
                )
            return known[view.tensor].cast(view.dtype)

        def result(tensor: Tensor) -> Expr:
            if (table := self._tables.get(tensor)) and tensor.dtype in _BYTES:
                return _look_up(table.values, argument(table.source))
            operator = self._producers[tensor]
            return _result(operator, map(argument, operator.arguments()))

        values = {tensor: argument(Operand("", tensor)) for tensor in self._destinations}
        for tensor, value in values.items():
            self._destinations[tensor][position] = value

    def _tabulated(self, operator: Elementwise) -> _Table | None:
        sources: dict[Tensor, Operand] = {}
        arguments: list[Expr] = []
        with recording() as statements:
            for view in operator.arguments():
                if isinstance(view, Operand) and (table := self._tables.get(view.tensor)):
                    sources[table.source.tensor] = table.source
                    arguments.append(const(table.values).cast(view.dtype))
                elif isinstance(view, Operand) and not (view.is_constant and view.size == 1):
                    if view.dtype not in _BYTES:
                        return None
                    sources[view.tensor] = view
                    arguments.append(every_code(view.dtype))
                elif view.size == 1 and (view.root is view or not isinstance(view.root, Operand)):
                    arguments.append(view[(0,) * view.rank])
                else:
                    return None
            values = _result(operator, arguments) if len(sources) == 1 else None
        # A formula that can fail must see the real values.
        if statements or not isinstance(values, Const):
            return None
        return _Table(next(iter(sources.values())), np.resize(values.value, 256))


def _result(operator: Elementwise, arguments: Iterable[Expr]) -> Expr:
    value = operator.formula(*arguments)
    return value.cast(DType.FLOAT16) if operator.result.is_widened else value


def _look_up(table: Array, code: Expr) -> Expr:
    """Tables that only clamp, perhaps after moving to the other 8-bit type, need no lookup."""
    dtype, low, high = DType.of(table), table.min(), table.max()

    def clamped(codes: Expr) -> Expr:
        return clamp(recode(codes, dtype), low, high)

    simple = clamped(every_code(code.dtype))
    is_simple = isinstance(simple, Const) and np.array_equal(simple.value, table)
    return clamped(code) if is_simple else lookup(table, code)
