"""Surrounding a tensor with a border."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ringlet.graph import Shape
from ringlet.kernel import View, fill_margins
from ringlet.kernel.view import Margins
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    INDICES,
    AxisRoles,
    Fault,
    Input,
    Move,
    Moving,
    Option,
    OptionalInput,
    Output,
    Runtimes,
    Scales,
    operator,
    real_zero,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import element, expect_count, interior, margins_in, span


class Padding(Limited, Moving):
    """The input moves into the middle of the output."""

    input = Input(ANY)
    paddings = Input(INDICES, rank=2, static=True)
    output = Output(input)
    scales = Scales.SHARED

    @property
    def margins(self) -> Margins:
        return margins_in(self.paddings, self.input.rank)

    def axis_roles(self) -> AxisRoles | None:
        return AxisRoles(lists=("paddings",))

    def shapes(self) -> Sequence[Shape]:
        axes = zip(self.input.shape, self.margins, strict=True)
        return [tuple(size + sum(margin) for size, margin in axes)]

    def moves(self) -> Iterator[Move]:
        yield Move(interior(self.output, self.margins), self.input)


@operator("PAD")
class Pad(Padding):
    """Pads with real zeros."""

    value = OptionalInput(Padding.input)
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16 int32")
    litert_limits = Limits(rank=5)
    micro_limits = Limits(rank=5, int32=True)

    def check(self) -> Sequence[Fault]:
        if self.value is not None:
            expect_count(self.value, 1)
        return ()

    def emit(self) -> None:
        super().emit()
        border = element(self.value, self.output) if self.value else real_zero(self.output)
        fill_margins(self.output, self.margins, border)


@operator("PADV2")
class PadV2(Pad):
    """Pads with the value of the third input."""

    scales = Scales.JOINED


@operator("MIRROR_PAD")
class MirrorPad(Padding):
    """Pads with a mirror image, which repeats the edge if SYMMETRIC and does not if REFLECT."""

    mode = Option("REFLECT", ("REFLECT", "SYMMETRIC"))
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")

    @property
    def _skipped(self) -> int:
        return int(self.mode == "REFLECT")

    def check(self) -> Iterator[Fault]:
        for axis, margin in enumerate(self.margins):
            if max(margin) > (most := max(self.input.shape[axis] - self._skipped, 0)):
                found = f"holds {list(margin)} for axis {axis}"
                yield self.paddings.fault("value", f"{found}; expected at most {most} to mirror")

    def emit(self) -> None:
        super().emit()
        margins = self.margins
        # Innermost first, so that the outer axes copy long rows whose borders are complete.
        for axis in reversed(range(len(margins))):
            (before, after), size = margins[axis], self.input.shape[axis]
            view: View = interior(self.output, margins[:axis] + ((0, 0),) * len(margins[axis:]))
            end = before + size
            leading = span(view, axis, 2 * before - 1 + self._skipped, before, -1)
            span(view, axis, 0, before).assign(leading)
            span(view, axis, end, after).assign(
                span(view, axis, end - 1 - self._skipped, after, -1)
            )
