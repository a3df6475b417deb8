"""What the templates share: the reading of inputs, and the choice between vectors and scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ringlet.graph import Array
from ringlet.kernel import Convolution, Expr, Index, View, assume, let
from ringlet.kernel.builder import read, recording
from ringlet.kernel.linear import Linear
from ringlet.kernel.view import stored
from ringlet.micro.templates.records import Records
from ringlet.targets.c.target import CTarget

NO_OFFSET = np.array(0)


class Input:
    """An image whose channels are contiguous: the view itself if they are, or else a copy."""

    def __init__(self, view: View) -> None:
        layout = view.strided()
        if not (layout and layout.strides[3] == int(view.shape[3] > 1)):
            layout = stored(view).strided()
        assert layout
        self.buffer, self.origin = layout.storage.buffer, layout.origin
        self.strides = (*layout.strides[:3], 1)

    def read(self, position: Sequence[Index], lanes: int = 1) -> Expr:
        """Nothing is clamped: the position must lie inside."""
        terms = [*self.origin.terms.items(), *zip(position, self.strides, strict=True)]
        return read(self.buffer, Linear.sum(terms, self.origin.offset).consecutive(lanes))


def window_index(
    convolution: Convolution, axis: int, position: Expr, tap: Index, span: int = 1
) -> tuple[Expr, Expr]:
    """A row or column of the input, and the condition under which `span` from there exist."""
    start = position * convolution.strides[axis] - convolution.padding[axis]
    index, last = (
        start + tap * convolution.dilations[axis],
        convolution.input.shape[axis + 1] - span,
    )
    is_inside = (index >= 0) & (index <= last)
    return assume(let(index), 0, max(last, 0)), is_inside


def narrowest(weights: Array) -> Array:
    fits = weights.dtype.kind == "i" and np.array_equal(weights.astype(np.int8), weights)
    return weights.astype(np.int8) if fits else weights


def emit_widest(
    write: Callable[[int, Records], None], lane_counts: Iterable[int], target: CTarget
) -> None:
    """Writes a template with the first number of lanes for which the target has all operations."""
    for lanes in lane_counts:
        records = Records()
        with recording() as draft:
            write(lanes, records)
        if lanes == 1 or target.can_print(draft):
            records.seal()
            write(lanes, records)
            return
