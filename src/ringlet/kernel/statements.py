"""Statements: what happens, and in which order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ringlet.graph import DType, Shape
from ringlet.kernel.buffers import Buffer
from ringlet.kernel.expr import Expr, Var
from ringlet.kernel.linear import Linear
from ringlet.kernel.primitives import Primitive


@dataclass(frozen=True, eq=False)
class Register:
    """A place for a value that changes."""

    dtype: DType
    lanes: int = 1


@dataclass(eq=False)
class Let:
    """Computes a value here, or takes the one that a register holds now."""

    var: Var
    value: Expr | Register


@dataclass(eq=False)
class Assign:
    register: Register
    value: Expr
    # The first assignment declares the register, for the rest of the block.
    declares: bool = False


@dataclass(eq=False)
class Accumulate:
    """register = primitive(register, value). A parallel loop may do these in any order."""

    register: Register
    primitive: Primitive
    value: Expr


@dataclass(eq=False)
class Store:
    """The counterpart of `Load`."""

    buffer: Buffer
    address: Linear
    value: Expr


@dataclass(eq=False)
class Require:
    """Ends the inference with an error unless the condition holds."""

    condition: Expr
    message: str


@dataclass(eq=False)
class When:
    condition: Expr
    body: Block = field(default_factory=list)


@dataclass(eq=False)
class While:
    """Repeats as long as a boolean register is true."""

    condition: Register
    body: Block = field(default_factory=list)
    # It may last for hours, so on the CPU each iteration asks whether to stop.
    is_interruptible: bool = False


@dataclass(eq=False)
class Serial:
    index: Var
    start: Expr
    stop: Expr
    body: Block = field(default_factory=list)


@dataclass(eq=False)
class Parallel:
    """Iterations that depend on no other, to be spread over lanes and threads."""

    indices: tuple[Var, ...]
    shape: Shape
    # A template's tiles are vector code already, and in the best order.
    is_tiled: bool = False
    body: Block = field(default_factory=list)


Compound: TypeAlias = When | While | Serial | Parallel
Statement: TypeAlias = Let | Assign | Accumulate | Store | Require | Compound
Block: TypeAlias = list[Statement]


@dataclass(eq=False)
class Kernel:
    """A function that does the work items from `begin` up to `end`, out of `items`.

    It is ready to print: it holds no `Parallel` and no `Accumulate`.
    """

    body: Block
    begin: Var
    end: Var
    items: int


def walk(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Compound):
            yield from walk(statement.body)


def outer_sums(loop: Parallel) -> dict[Register, Primitive]:
    """The registers from outside that it accumulates in, and how."""
    statements = list(walk(loop.body))
    own = {each.register for each in statements if isinstance(each, Assign)}
    added = [each for each in statements if isinstance(each, Accumulate)]
    return {each.register: each.primitive for each in added if each.register not in own}


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """Those that the statement itself evaluates."""
    match statement:
        case Let(_, Expr() as value) | Assign(_, value) | Accumulate(_, _, value):
            return (value,)
        case Store(_, address, value):
            return (*address.terms, value)
        case Require(condition) | When(condition):
            return (condition,)
        case Serial(_, start, stop):
            return start, stop
    return ()


def subexpressions(roots: Iterable[Expr], known: Container[object] = frozenset()) -> Iterator[Expr]:
    """Each expression once, after its operands, not looking inside those that are `known`."""
    seen: set[Expr] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            yield value
        elif value not in seen and value not in known:
            seen.add(value)
            pending.append((value, True))
            pending += [(operand, False) for operand in reversed(value.operands)]
