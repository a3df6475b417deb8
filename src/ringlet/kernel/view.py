"""Arrays as kernels see them: something to index, wherever and however the elements lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ringlet.graph import Array, DType, Shape
from ringlet.kernel.buffers import Buffer, Lifetime
from ringlet.kernel.builder import index_below, parallel, read, recording, write
from ringlet.kernel.expr import Const, Expr, Index, Value, as_expr
from ringlet.kernel.functions import clamp, ravel, unravel
from ringlet.kernel.linear import Linear
from ringlet.kernel.statements import subexpressions

Position: TypeAlias = tuple[Expr, ...]
# How many elements lie before and after the real ones, along each axis.
Margins: TypeAlias = tuple[tuple[int, int], ...]


class Strided(NamedTuple):
    storage: Storage
    origin: Linear
    # In elements; 0 for an axis of size 1.
    strides: tuple[int, ...]


class View:
    """Indexing never leaves the array: what is not proved to be in range is clamped into it.

    So `select(is_inside, x[y, ...], 0)` is safe, and costs nothing where the proof succeeds.
    """

    shape: Shape
    dtype: DType

    def load(self, position: Position) -> Expr:
        raise NotImplementedError

    def store(self, position: Position, value: Expr) -> None:
        raise NotImplementedError

    def locate(self, position: Position) -> tuple[Storage, Linear] | None:
        """Where an element lies, unless it is computed."""
        return None

    @property
    def root(self) -> View:
        """The view of which this one is a rearrangement."""
        return self

    @property
    def before_reshaping(self) -> View:
        return self

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Index | Sequence[Index]) -> Expr:
        if not self.size:
            return Const(np.zeros((), self.dtype.numpy), self.dtype)
        return self.load(self._clamped(index))

    def __setitem__(self, index: Index | Sequence[Index], value: Value) -> None:
        if self.size:
            self.store(self._clamped(index), as_expr(value, self.dtype))

    def _clamped(self, index: Index | Sequence[Index]) -> Position:
        coordinates = map(as_expr, index if isinstance(index, Sequence) else (index,))
        return tuple(
            axis if axis.within(0, size - 1) else clamp(axis, 0, size - 1)
            for axis, size in zip(coordinates, self.shape, strict=True)
        )

    def indices(self) -> Iterator[Position]:
        """A parallel loop over every element."""
        return parallel(*self.shape)

    def assign(self, source: View | Value) -> None:
        """Copies a view, broadcasting it, or fills with one value."""
        if not isinstance(source, View):
            for index in self.indices():
                self[index] = source
        elif not self.is_same_memory(source := source.broadcast_to(self.shape)):
            for index in self.indices():
                self[index] = source[index]

    def is_same_memory(self, other: View) -> bool:
        if not self.size:
            return True
        probe = self._probe()
        here, there = self.locate(probe), other.locate(probe)
        if here is None or there is None:
            return False
        return here[0].buffer is there[0].buffer and here[1].same_as(there[1])

    def sample(self) -> Expr:
        """Any element, for the sake of its bounds. No code is written."""
        with recording():
            return self[self._probe()]

    def _probe(self) -> Position:
        return tuple(index_below(size) if size > 1 else as_expr(0) for size in self.shape)

    def strided(self) -> Strided | None:
        """The layout, if each axis walks memory with a fixed stride."""
        probe = self._probe()
        if (location := self.locate(probe)) is None:
            return None
        storage, address = location
        indices = set(probe)
        others = {term: factor for term, factor in address.terms.items() if term not in indices}
        if not indices.isdisjoint(subexpressions(others)):
            return None
        strides = [address.terms.get(index, 0) for index in probe]
        return Strided(storage, Linear(others, address.offset), tuple(strides))

    def mapped(self, shape: Sequence[int], mapping: Callable[..., Sequence[Index]]) -> View:
        """The view whose element at `index` is this one's at `mapping(*index)`."""
        return _Mapped(self, tuple(shape), mapping)

    def window(
        self, origin: Sequence[Index], shape: Sequence[int], steps: Sequence[int] | None = None
    ) -> View:
        axes = list(zip(origin, steps or [1] * self.rank, strict=True))
        return self.mapped(
            shape, lambda *index: [i * step + at for i, (at, step) in zip(index, axes, strict=True)]
        )

    def at(self, axis: int, coordinate: Index) -> View:
        """One slice along an axis, without that axis."""
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.mapped(shape, lambda *index: (*index[:axis], coordinate, *index[axis:]))

    def transposed(self, axes: Sequence[int]) -> View:
        inverse = np.argsort(axes).tolist()
        shape = [self.shape[axis] for axis in axes]
        return self.mapped(shape, lambda *index: [index[axis] for axis in inverse])

    def broadcast_to(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        extra = len(shape) - self.rank
        kept = [int(size != 1) for size in self.shape]
        return self.mapped(
            shape,
            lambda *index: [i * int(keep) for i, keep in zip(index[extra:], kept, strict=True)],
        )

    def reshaped(self, *shape: int) -> View:
        assert math.prod(shape) == self.size
        if shape == self.shape:
            return self

        def mapping(*index: Expr) -> list[Expr]:
            position: list[Expr] = []
            for new, old in _matching_axes(shape, self.shape):
                position += unravel(ravel(index[new], shape[new]), self.shape[old])
            return position

        return _Reshaped(self, shape, mapping)

    def converted(self, dtype: DType, convert: Callable[[Expr], Expr]) -> View:
        """Elements pass through `convert` on their way out of this view, or into it."""
        return _Converted(self, dtype, convert)


def _matching_axes(a: Shape, b: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    ends_a = {size: end for end, size in enumerate(accumulate(a, mul, initial=1))}
    ends_b = {size: end for end, size in enumerate(accumulate(b, mul, initial=1))}
    start_a = start_b = 0
    for size, end in ends_a.items():
        if size in ends_b:
            yield slice(start_a, end), slice(start_b, ends_b[size])
            start_a, start_b = end, ends_b[size]


class _Mapped(View):
    def __init__(self, base: View, shape: Shape, mapping: Callable[..., Sequence[Index]]) -> None:
        self.base, self.shape, self.dtype, self.mapping = base, shape, base.dtype, mapping

    def load(self, position: Position) -> Expr:
        return self.base[self.mapping(*position)]

    def store(self, position: Position, value: Expr) -> None:
        self.base[self.mapping(*position)] = value

    def locate(self, position: Position) -> tuple[Storage, Linear] | None:
        return self.base.locate(self.base._clamped(self.mapping(*position)))

    @property
    def root(self) -> View:
        return self.base.root


class _Reshaped(_Mapped):
    @property
    def before_reshaping(self) -> View:
        return self.base.before_reshaping


class _Converted(View):
    def __init__(self, base: View, dtype: DType, convert: Callable[[Expr], Expr]) -> None:
        self.base, self.shape, self.dtype, self.convert = base, base.shape, dtype, convert

    def load(self, position: Position) -> Expr:
        return self.convert(self.base.load(position))

    def store(self, position: Position, value: Expr) -> None:
        self.base.store(position, self.convert(value))


class Computed(View):
    """Elements that exist only as a formula of their index."""

    def __init__(self, dtype: DType, shape: Shape, formula: Callable[..., Expr]) -> None:
        self.dtype, self.shape, self.formula = dtype, shape, formula

    def load(self, position: Position) -> Expr:
        return self.formula(*position)


class Storage(View):
    """Elements in row-major order in a buffer, with room around them if there are margins.

    The buffer may hold 8-bit values as the type that an instruction wants: widened, or moved
    by `bias` into the range of the other 8-bit type.
    """

    def __init__(
        self, buffer: Buffer, shape: Shape, dtype: DType | None = None, margins: Margins = ()
    ) -> None:
        self.buffer, self.shape, self.dtype = buffer, shape, dtype or buffer.dtype
        self.margins = margins or ((0, 0),) * len(shape)
        self.outer_shape = _with_margins(shape, self.margins)
        self.strides = tuple(math.prod(self.outer_shape[axis + 1 :]) for axis in range(len(shape)))
        self._origin = sum(map(mul, self.strides, [before for before, _ in self.margins]))
        assert math.prod(self.outer_shape) == buffer.size

    @property
    def bias(self) -> int:
        return storage_bias(self.dtype, self.buffer.dtype)

    def locate(self, position: Position) -> tuple[Storage, Linear]:
        return self, Linear.sum(zip(position, self.strides, strict=True), self._origin)

    def load(self, position: Position) -> Expr:
        return recode(read(self.buffer, self.locate(position)[1]), self.dtype)

    def store(self, position: Position, value: Expr) -> None:
        write(self.buffer, self.locate(position)[1], recode(value, self.buffer.dtype))

    def including_margins(self) -> Storage:
        return Storage(self.buffer, self.outer_shape, self.dtype)


def storage_bias(dtype: DType, stored_as: DType) -> int:
    """What `recode` adds to a value."""
    is_moved = dtype is not stored_as and dtype.bits == stored_as.bits == 8
    return stored_as.limits[0] - dtype.limits[0] if is_moved else 0


def recode(value: Expr, dtype: DType) -> Expr:
    if value.dtype is not dtype and value.dtype.bits == dtype.bits == 8:
        return (value.bitcast(DType.UINT8) ^ 0x80).bitcast(dtype)
    return value.cast(dtype)


def _with_margins(shape: Shape, margins: Margins) -> Shape:
    return tuple(size + sum(margin) for size, margin in zip(shape, margins, strict=True))


def fill_margins(view: View, margins: Margins, value: Value) -> None:
    """Fills the outermost elements of a view, which includes its margins."""
    for axis, (before, after) in enumerate(margins):
        size = view.shape[axis]

        def slab(start: int, count: int, view: View = view, axis: int = axis) -> View:
            origin = [start * (other == axis) for other in range(view.rank)]
            return view.window(origin, (*view.shape[:axis], count, *view.shape[axis + 1 :]))

        slab(0, before).assign(value)
        slab(size - after, after).assign(value)
        view = slab(before, size - before - after)


def constant(values: ArrayLike, dtype: DType | None = None) -> Storage:
    array: Array = np.asarray(values, dtype and dtype.numpy)
    return Storage(Buffer.holding(array), array.shape)


def temporary(
    dtype: DType,
    shape: Shape,
    margins: Margins = (),
    stored_as: DType | None = None,
    lifetime: Lifetime = Lifetime.TEMPORARY,
) -> Storage:
    """Working memory in the arena. Iterations of a parallel loop must use different parts."""
    size = math.prod(_with_margins(shape, margins) if margins else shape)
    return Storage(Buffer(stored_as or dtype, size, lifetime), shape, dtype, margins)


def stored(view: View, margins: Margins = (), stored_as: DType | None = None) -> Storage:
    """A copy in working memory."""
    copy = temporary(view.dtype, view.shape, margins, stored_as)
    copy.assign(view)
    return copy


def state(initial: Array, name: str = "") -> Storage:
    """Memory that keeps its values between inferences, until a reset."""
    return Storage(Buffer.holding(initial, Lifetime.STATE, name), initial.shape)
