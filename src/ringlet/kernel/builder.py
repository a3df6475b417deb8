"""Writing statements as Python: a `for` or `with` body runs once, and is recorded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ringlet.graph import DType, Shape
from ringlet.kernel import primitives as p
from ringlet.kernel.buffers import Buffer, load, runs
from ringlet.kernel.expr import INDEX, Const, Expr, Index, Value, Var, as_expr, assume, const
from ringlet.kernel.lanes import across_lanes, broadcast, shuffle
from ringlet.kernel.linear import Linear
from ringlet.kernel.primitives import Primitive
from ringlet.kernel.statements import (
    Accumulate,
    Assign,
    Block,
    Compound,
    Let,
    Parallel,
    Register,
    Require,
    Serial,
    Statement,
    Store,
    When,
    While,
)

_open_blocks: ContextVar[list[Block]] = ContextVar("open_blocks")


@contextmanager
def recording() -> Iterator[Block]:
    """Collects the statements that are written inside."""
    block: Block = []
    token = _open_blocks.set([block])
    try:
        yield block
    finally:
        _open_blocks.reset(token)


def emit(statement: Statement) -> None:
    _open_blocks.get()[-1].append(statement)


@contextmanager
def inside(statement: Compound) -> Iterator[None]:
    blocks = _open_blocks.get()
    blocks.append(statement.body)
    try:
        yield
    finally:
        blocks.pop()
    if statement.body:
        blocks[-1].append(statement)


def index_below(stop: int, start: int = 0) -> Var:
    return Var(INDEX, 1, (), (start, stop - 1))


def parallel(*shape: int, is_tiled: bool = False) -> Iterator[tuple[Expr, ...]]:
    """Every index of a shape. No iteration may read what another writes."""
    if 0 in shape:
        return
    index = tuple(index_below(size) if size > 1 else const(0) for size in shape)
    loops = tuple(axis for axis in index if isinstance(axis, Var))
    with inside(Parallel(loops, tuple(size for size in shape if size > 1), is_tiled)):
        yield index


def serial(start: Index, stop: Index | None = None) -> Iterator[Expr]:
    """As `range`, in order. The limits may be computed at run time."""
    first, limit = map(as_expr, (0, start) if stop is None else (start, stop))
    if first.bounds[0] >= limit.bounds[1]:
        return
    if isinstance(first, Const) and limit.bounds == (first.bounds[0] + 1,) * 2:
        yield first
        return
    index = index_below(limit.bounds[1], first.bounds[0])
    with inside(Serial(index, first, limit)):
        yield index


@contextmanager
def when(condition: Expr | bool) -> Iterator[None]:
    """A branch. No loop is vectorized along an index that it depends on; `select` allows that."""
    condition = as_expr(condition, DType.BOOL)
    if condition.bounds[0]:
        yield
    elif condition.bounds[1]:
        with inside(When(condition)):
            yield
    else:
        with recording():
            yield


@contextmanager
def repeat_while(flag: Variable, is_interruptible: bool = False) -> Iterator[None]:
    with inside(While(flag.register, is_interruptible=is_interruptible)):
        yield


def require(condition: Expr | bool, message: str) -> None:
    """Raises ExecutionError with the message, at run time, unless the condition holds."""
    condition = as_expr(condition, DType.BOOL)
    if not condition.bounds[0]:
        emit(Require(across_lanes(p.AND, condition), message))


def checked_index(value: Expr, size: int, message: str) -> Expr:
    """An index that comes from data, of any integer type, once it is known to be below `size`."""
    if value.dtype.bits < INDEX.bits:
        value = value.cast(INDEX)
    require((value >= 0) & (value < size), message)
    return assume(let(value.cast(INDEX)), 0, max(size - 1, 0))


def let(value: Expr) -> Expr:
    """Computes a value here and not where it is first used: before a loop, for example."""
    if isinstance(value, Const | Var):
        return value
    var = Var(value.dtype, value.lanes, (), value.bounds)
    emit(Let(var, value))
    return var


class Variable:
    """A value that changes. Inside a parallel loop, one from outside takes only `accumulate`."""

    def __init__(self, initial: Value, dtype: DType | None = None) -> None:
        initial = as_expr(initial, dtype)
        self.register = Register(initial.dtype, initial.lanes)
        emit(Assign(self.register, initial, declares=True))

    @property
    def value(self) -> Expr:
        var = Var(self.register.dtype, self.register.lanes)
        emit(Let(var, self.register))
        return var

    @value.setter
    def value(self, value: Value) -> None:
        emit(Assign(self.register, self._fitted(value)))

    def accumulate(self, primitive: Primitive, value: Value) -> None:
        emit(Accumulate(self.register, primitive, self._fitted(value)))

    def _fitted(self, value: Value) -> Expr:
        value = as_expr(value, self.register.dtype)
        assert value.lanes in (1, self.register.lanes)
        return broadcast(value, self.register.lanes)


def identity(primitive: Primitive, dtype: DType) -> Const:
    """The value that a reduction starts from."""
    low, high = (-math.inf, math.inf) if dtype.is_float else Expr(dtype, 1).bounds
    values = {p.ADD: 0, p.MULTIPLY: 1, p.OR: 0, p.AND: 1, p.MINIMUM: high, p.MAXIMUM: low}
    return const(values[primitive], dtype)


def reduce_over(
    primitive: Primitive, dtype: DType, shape: Shape, term: Callable[..., Expr]
) -> Expr:
    """Combines `term(*index)` over a shape, in any order. AND and OR are for booleans."""
    total = Variable(identity(primitive, dtype))
    for index in parallel(*shape):
        total.accumulate(primitive, term(*index))
    return total.value


def read(buffer: Buffer, address: Linear) -> Expr:
    value = load(buffer, address)
    return value if buffer.is_constant else let(value)


def write(buffer: Buffer, address: Linear, value: Expr) -> None:
    """Stores each lane at its address, with as few stores as the pattern allows."""
    assert value.dtype is buffer.dtype and not buffer.is_constant
    lanes = max(address.offset.size, *[term.lanes for term in (value, *address.terms)])
    value = broadcast(value, lanes)
    if lanes == 1 or not address.is_regular:
        emit(Store(buffer, address, value))
        return
    offsets, order = np.unique(address.offset, return_index=True)
    spans = runs(offsets)
    value = shuffle([value], order.tolist())
    if len(spans) > 1:
        value = let(value)
    for span in spans:
        emit(Store(buffer, address.at(offsets[span.start]), shuffle([value], span)))
