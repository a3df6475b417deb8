"""Weights with a zero point, such as uint8 ones, on an instruction that takes int8.

They fit once an offset is taken off. The offset times the sum of a window's inputs makes up for it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ringlet.compiler.templates.dots import weight_offsets
from ringlet.compiler.templates.finish import Sum
from ringlet.compiler.templates.image import Image
from ringlet.graph import DType
from ringlet.kernel import INDEX, Convolution, Expr, Variable, View, const, parallel, temporary
from ringlet.kernel.primitives import ADD
from ringlet.targets import Dot


class WeightOffsets:
    def __init__(self, convolution: Convolution, image: Image, dot: Dot) -> None:
        """Writes the code that sums the windows, if there is any offset."""
        values = weight_offsets(convolution, dot.weight)
        assert values is not None
        self.values = values
        common = int(self.values[0]) if self.values.size == 1 else 1
        self._totals = _window_sums(convolution, image, common) if self.values.any() else None

    def add_back(self, sums: Sequence[Sum], origin: Sequence[Expr]) -> None:
        """`origin` is the tile's batch, row, column and group."""
        if self._totals is None:
            return
        batch, y, x, group = origin
        for each in sums:
            column = const(each.columns if np.ptp(each.columns) else each.columns[0], INDEX)
            total = self._totals[batch, y + int(each.rows), x + column, group]
            each.value += total * each.channels(self.values) if self.values.size > 1 else total


def _window_sums(convolution: Convolution, image: Image, factor: int) -> View:
    _, _, height, width, depth = convolution.filter.shape
    strides, dilations = convolution.strides, convolution.dilations
    sums = temporary(DType.INT32, (*convolution.output.shape[:3], convolution.groups))
    for batch, y, x, group in sums.indices():
        total = Variable(0)
        for row, column, channel in parallel(height, width, depth):
            at = y * strides[0] + row * dilations[0], x * strides[1] + column * dilations[1]
            total.accumulate(ADD, image[batch, *at, group * depth + channel].cast(DType.INT32))
        sums[batch, y, x, group] = total.value * factor
    return sums
