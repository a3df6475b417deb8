"""Memory, and the expressions that read it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel.expr import INDEX, Const, Expr
from ringlet.kernel.lanes import shuffle
from ringlet.kernel.linear import Linear
from ringlet.kernel.primitives import Interval


class TooLargeError(Exception):
    """A buffer has more elements than an index can count."""


class Lifetime(Enum):
    CONSTANT = auto()
    # From the first kernel that uses it to the last. It starts as junk.
    TEMPORARY = auto()
    # One iteration of a kernel's outermost loop: each thread has its own.
    LOCAL = auto()
    # From one inference to the next. `reset` restores its data.
    STATE = auto()
    # The caller's input or output: not a byte beyond it may be read.
    EXTERNAL = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    dtype: DType
    size: int
    lifetime: Lifetime = Lifetime.TEMPORARY
    data: Array | None = None
    # Of state that other programs share.
    name: str = ""

    def __post_init__(self) -> None:
        if self.size > (limit := INDEX.limits[1]):
            raise TooLargeError(f"needs a buffer of {self.size:,} elements; the limit is {limit:,}")

    @staticmethod
    def holding(values: Array, lifetime: Lifetime = Lifetime.CONSTANT, name: str = "") -> Buffer:
        return Buffer(DType.of(values), values.size, lifetime, values.reshape(-1), name)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.numpy.itemsize

    @property
    def is_constant(self) -> bool:
        return self.lifetime is Lifetime.CONSTANT

    def move_into(self, memory: Array, start: int) -> None:
        """Keeps its data among those bytes from now on, so that large weights never exist twice."""
        assert self.data is not None
        place = memory[start : start + self.bytes].view(self.dtype.numpy)
        place[:] = self.data
        object.__setattr__(self, "data", place)

    @cached_property
    def bounds(self) -> Interval | None:
        if not self.is_constant or self.data is None or self.dtype.is_float or not self.size:
            return None
        return int(self.data.min()), int(self.data.max())

    @cached_property
    def rearranged(self) -> dict[tuple[int, tuple[int, ...]], Buffer]:
        """Copies that `pick` has made, by the length of a row and the picks from it."""
        return {}


class Load(Expr):
    """Consecutive elements from a regular address, or one for each lane of an irregular one."""

    __slots__ = ("address", "buffer")

    def __init__(self, buffer: Buffer, address: Linear, lanes: int) -> None:
        super().__init__(buffer.dtype, lanes, tuple(address.terms), buffer.bounds)
        self.buffer = buffer
        self.address = address

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        offset = self.address.offset
        if self.address.is_regular and self.lanes > 1:
            offset = offset + np.arange(self.lanes)
        terms = zip(operands, self.address.terms.values(), strict=True)
        return load(self.buffer, Linear.sum(terms, offset))


class Lookup(Expr):
    """An entry of a table of 256, which many targets can keep in registers."""

    __slots__ = ("table",)

    def __init__(self, table: Buffer, index: Expr) -> None:
        super().__init__(table.dtype, index.lanes, (index,), table.bounds)
        self.table = table

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return lookup_in(self.table, operands[0])


def every_code(dtype: DType) -> Const:
    """All 256 values of an 8-bit type, in the order in which `lookup` wants their results."""
    return Const(np.arange(256, dtype=np.uint8).view(dtype.numpy), dtype)


def lookup(table: Array, code: Expr) -> Expr:
    """The result for an 8-bit code, from the results for `every_code`."""
    assert table.shape == (256,)
    return lookup_in(Buffer.holding(table), code.bitcast(DType.UINT8))


def lookup_in(table: Buffer, index: Expr) -> Expr:
    if isinstance(index, Const) and table.data is not None:
        return Const(np.asarray(table.data[index.value]), table.dtype)
    return Lookup(table, index)


def load(buffer: Buffer, address: Linear) -> Expr:
    """The element at each lane's address, fetched with as few loads as the pattern allows."""
    if not address.is_regular:
        return Load(buffer, address, max(term.lanes for term in address.terms))
    if address.offset.ndim == 0:
        if buffer.is_constant and buffer.data is not None and not address.terms:
            return Const(np.asarray(buffer.data[address.offset]), buffer.dtype)
        return Load(buffer, address, 1)
    first, lanes = int(address.offset[0]), len(address.offset)
    if address.offset.tolist() == list(range(first, first + lanes)):
        return Load(buffer, address.at(first), lanes)
    # Unless asked for more than the values, np.unique imports the slow numpy.ma.
    wanted, _ = np.unique(address.offset, return_index=True)
    if len(wanted) == 1:
        return load(buffer, address.at(wanted[0]))
    spans = [(int(wanted[run.start]), len(run)) for run in runs(wanted)]
    first, extent = int(wanted[0]), int(wanted[-1] - wanted[0]) + 1
    if len(spans) > 2 and extent <= 4 * len(wanted) and extent < 8 * len(spans) * len(spans):
        # Strided: two wide loads and a shuffle beat many narrow loads.
        width = 1 << ((extent - 1).bit_length() - 1)
        spans = [(first, width), (first + extent - width, width)]
    parts = [Load(buffer, address.at(start), length) for start, length in spans]
    offsets = [offset for start, length in spans for offset in range(start, start + length)]
    lane_of = {offset: lane for lane, offset in reversed(list(enumerate(offsets)))}
    return shuffle(parts, [lane_of[offset] for offset in address.offset.tolist()])


def pick(value: Expr, picks: Sequence[int]) -> Expr:
    """A shuffle. If the value is a row of a constant table, the table is shuffled beforehand."""
    if not isinstance(value, Load) or value.buffer.data is None or not value.buffer.is_constant:
        return shuffle([value], picks)
    buffer, address, width = value.buffer, value.address, value.lanes
    moves = buffer.size, *address.terms.values(), int(address.offset.flat[0])
    if not address.is_regular or any(move % width for move in moves):
        return shuffle([value], picks)
    key = width, tuple(picks)
    if key not in buffer.rearranged:
        buffer.rearranged[key] = Buffer.holding(
            value.buffer.data.reshape(-1, width)[:, list(picks)]
        )
    terms = {term: factor // width * len(picks) for term, factor in address.terms.items()}
    row = Linear(terms, address.offset // width * len(picks))
    return Load(buffer.rearranged[key], row, len(picks))


def runs(offsets: Array) -> list[range]:
    """The positions of each stretch of consecutive values in sorted offsets."""
    starts = [0, *(np.flatnonzero(np.diff(offsets) != 1) + 1).tolist(), len(offsets)]
    return list(map(range, starts, starts[1:]))
