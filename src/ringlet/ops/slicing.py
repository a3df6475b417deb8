"""Taking a part of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ringlet.graph import Shape, Tensor
from ringlet.kernel import Index, View, checked_index, select
from ringlet.ops.core import (
    EVERY_TYPE,
    INDICES,
    MICRO,
    AxisRoles,
    Fault,
    Input,
    Move,
    Option,
    Runtimes,
    Scales,
    operator,
)
from ringlet.ops.limits import Limits
from ringlet.ops.moving import Rearranging, expect_count, integers, listed, span


@dataclass(frozen=True)
class Cut:
    """What is taken along one axis."""

    count: int
    start: int = 0
    step: int = 1
    # The element of `begin` that holds the start, unless that is known to be in range.
    entry: int | None = None

    def starts(self, size: int) -> tuple[int, int]:
        """The first and the last from which it fits into an axis of that size."""
        reach = (self.count - 1) * self.step
        return (max(-reach, 0), size - 1 - max(reach, 0)) if self.count else (0, size)


class Slicing(Rearranging):
    """A slice whose shape is fixed may start where a run-time value says, as it does in loops."""

    begin = Input(INDICES, rank=1)
    counts_from_end: bool

    def cuts(self) -> Sequence[Cut]:
        """One for each axis of the input."""
        raise NotImplementedError

    def check(self) -> Iterator[Fault]:
        for axis, cut in enumerate(self.cuts()):
            if cut.entry is not None and self.begin.is_constant:
                first, last = cut.starts(self.input.shape[axis])
                found = f"holds {self.begin.integers[cut.entry]} for axis {axis}"
                yield self.begin.fault("value", f"{found}; expected {first} to {last}")

    def moves(self) -> Iterator[Move]:
        if all(cut.entry is None for cut in self.cuts()):
            yield Move(self.output, self.source())

    def emit(self) -> None:
        Move(self.output, self.source()).emit()

    def source(self) -> View:
        view: View = self.input
        for axis, cut in enumerate(self.cuts()):
            step = cut.step if cut.count > 1 else 1
            view = span(view, axis, self._start(cut, view.shape[axis]), cut.count, step)
        return view

    def _start(self, cut: Cut, size: int) -> Index:
        if cut.entry is None:
            return cut.start
        start = self.begin[cut.entry]
        if self.counts_from_end:
            start = select(start < 0, start + size, start)
        first, last = cut.starts(size)
        message = f"begin[{cut.entry}] is out of range; expected {first} to {last}"
        return checked_index(start - first, last + 1 - first, message) + first


@operator("SLICE")
class Slice(Slicing):
    """A box with a given corner and size. A size of -1 takes the rest of its axis."""

    size = Input(INDICES, rank=1, static=True)
    counts_from_end = False
    scales = Scales.SHARED
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16 int32 bool")
    micro_limits = Limits(rank=5)

    def static_inputs(self) -> list[Tensor]:
        sizes = super().static_inputs()
        if all(size.data is not None and -1 not in size.data for size in sizes):
            return sizes
        return self.node.present_inputs[1:]

    def axis_roles(self) -> AxisRoles | None:
        return AxisRoles(lists=("begin", "size"))

    def cuts(self) -> Sequence[Cut]:
        shape, is_known = self.input.shape, self.begin.is_constant
        expect_count(self.begin, len(shape))
        cuts = []
        for axis, size in enumerate(integers(self.size, len(shape), least=-1)):
            if size > shape[axis]:
                found = f"holds {size} for axis {axis}; expected at most {shape[axis]}"
                raise self.size.fault("value", found)
            start = self.begin.integers[axis] if is_known else -1
            if 0 <= start <= shape[axis] - max(size, 0):
                cuts.append(Cut(shape[axis] - start if size == -1 else size, start))
            else:
                cuts.append(Cut(max(size, 0), entry=axis))
        return cuts

    def shapes(self) -> Sequence[Shape]:
        return [tuple(cut.count for cut in self.cuts())]


class _Entry(Enum):
    """What one position of a subscript is, in Python's terms."""

    ELLIPSIS = auto()
    NONE = auto()
    INDEX = auto()
    SLICE = auto()


@operator("STRIDED_SLICE")
class StridedSlice(Slicing):
    """A NumPy subscript: slices with steps, single indices, new axes and an ellipsis."""

    end = Input(INDICES, rank=1)
    strides = Input(INDICES, rank=1, static=True)
    begin_mask = Option(0)
    end_mask = Option(0)
    ellipsis_mask = Option(0)
    new_axis_mask = Option(0)
    shrink_axis_mask = Option(0)
    # Whether `end` counts from `begin`.
    offset = Option(False)
    counts_from_end = True
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16 int32 bool")
    litert_limits = Limits(int32=True)
    micro_limits = Limits(rank=4, int32=True)

    def _entries(self) -> list[_Entry]:
        masks = self.ellipsis_mask, self.new_axis_mask, self.shrink_axis_mask, -1
        return [
            next(kind for kind, mask in zip(_Entry, masks, strict=True) if mask >> entry & 1)
            for entry in range(min(self.begin.size, 32))
        ]

    def static_inputs(self) -> list[Tensor]:
        static = super().static_inputs()
        if any(self.declaration_faults()):
            return static
        slices = sum(1 << i for i, kind in enumerate(self._entries()) if kind is _Entry.SLICE)
        if slices & ~self.begin_mask and not self.offset:
            static.append(self.begin.tensor)
        if slices & (-1 if self.offset else ~self.end_mask):
            static.append(self.end.tensor)
        return static

    def axis_roles(self) -> AxisRoles | None:
        if self._entries() != [_Entry.SLICE] * self.input.rank:
            return None
        return AxisRoles(lists=("begin", "end", "strides"), masks=("begin_mask", "end_mask"))

    def check(self) -> Iterator[Fault]:
        for operand in (self.end, self.strides):
            expect_count(operand, self.begin.size)
        entries = self._entries()
        if entries.count(_Entry.ELLIPSIS) > 1:
            raise Fault(
                "option", f"ellipsis_mask is {self.ellipsis_mask}; expected at most one bit"
            )
        if self._spare_axes() < 0 or self.begin.size > len(entries):
            expected = f"at most one for each of the input's {self.input.rank} axes"
            raise self.begin.fault("shape", f"has {self.begin.size} elements; expected {expected}")
        if (_Entry.SLICE, 0) in zip(entries, self.strides.integers, strict=False):
            found = f"holds {listed(self.strides.integers)}; expected no stride of 0"
            raise self.strides.fault("value", found)
        return super().check()

    def _spare_axes(self) -> int:
        """How many the ellipsis stands for."""
        entries = self._entries()
        return self.input.rank - entries.count(_Entry.INDEX) - entries.count(_Entry.SLICE)

    def _resolve(self) -> tuple[list[Cut], Shape]:
        entries = self._entries()
        if _Entry.ELLIPSIS not in entries:
            entries.append(_Entry.ELLIPSIS)
        cuts: list[Cut] = []
        shape: list[int] = []
        for entry, kind in enumerate(entries):
            sizes = self.input.shape[len(cuts) :]
            if kind is _Entry.NONE:
                shape.append(1)
            elif kind is _Entry.ELLIPSIS:
                shape += sizes[: self._spare_axes()]
                cuts += map(Cut, sizes[: self._spare_axes()])
            elif kind is _Entry.INDEX:
                cuts.append(self._index(entry, sizes[0]))
            else:
                cuts.append(self._slice(entry, sizes[0]))
                shape.append(cuts[-1].count)
        return cuts, tuple(shape)

    def _index(self, entry: int, size: int) -> Cut:
        if self.begin_mask >> entry & 1:
            index = 0 if self.strides.integers[entry] > 0 else -1
        elif self.begin.is_constant:
            index = self.begin.integers[entry]
        else:
            return Cut(1, entry=entry)
        return Cut(1, index % size) if -size <= index < size else Cut(1, entry=entry)

    def _slice(self, entry: int, size: int) -> Cut:
        step = self.strides.integers[entry]
        is_open = self.begin_mask >> entry & 1
        start = None if is_open or not self.begin.is_constant else self.begin.integers[entry]
        if not self.offset:
            stop = None if self.end_mask >> entry & 1 else self.end.integers[entry]
            taken = range(size)[start:stop:step]
            return Cut(len(taken), taken.start, step)
        length = self.end.integers[entry]
        count, most = len(range(0, length, step)), len(range(size)[::step])
        if count > most:
            found = f"holds the length {length}, which leaves an axis of size {size}"
            raise self.end.fault("value", f"{found}; expected at most {most} steps of {step}")
        room = range(size)[start::step]
        if is_open or (start is not None and count <= len(room)):
            return Cut(count, room.start, step)
        return Cut(count, 0, step, entry)

    def cuts(self) -> Sequence[Cut]:
        return self._resolve()[0]

    def shapes(self) -> Sequence[Shape]:
        return [self._resolve()[1]]

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if target == MICRO and (self.ellipsis_mask or self.new_axis_mask):
            yield "an ellipsis or a new axis"
        elif target == MICRO and self.begin.size < self.input.rank:
            yield "fewer indices than axes"
        if target == MICRO and not (self.begin.is_constant and self.end.is_constant):
            yield "limits that are not constant"
