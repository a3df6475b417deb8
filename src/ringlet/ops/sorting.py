"""Operators that put elements in order."""

from __future__ import annotations

from collections.abc import Sequence

from ringlet.graph import DType, Shape
from ringlet.kernel import serial
from ringlet.kernel.ranking import Ranking
from ringlet.ops.core import (
    INDICES,
    NOT_SCALAR,
    Input,
    Operator,
    Output,
    Runtimes,
    Scales,
    operator,
    plain,
    requantize,
)
from ringlet.ops.moving import integers
from ringlet.ops.pointwise import has_codes
from ringlet.ops.reduction import ORDERED, rows


@operator("TOPK_V2")
class TopK(Operator):
    """The k largest elements along the last axis, and their positions. Ties keep their order."""

    input = Input(ORDERED, rank=NOT_SCALAR)
    k = Input(INDICES | plain(DType.INT16), static=True)
    values = Output(input)
    positions = Output(INDICES | plain(DType.INT16))
    scales = Scales.SHARED
    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32 int64")

    def shapes(self) -> Sequence[Shape]:
        k, depth = integers(self.k, 1)[0], self.input.shape[-1]
        if not 0 <= k <= depth:
            raise self.k.fault("shape", f"is {k}; expected 0 to {depth}, the input's last size")
        if depth - 1 > self.positions.dtype.limits[1]:
            found = f"has type {self.positions.dtype}; expected one that can count to {depth - 1}"
            raise self.positions.fault("type", found)
        return [(*self.input.shape[:-1], k)] * 2

    def emit(self) -> None:
        if not self.values.size:
            return
        input, values, positions = map(rows, (self.input, self.values, self.positions))
        # Rows take turns, so that they share one ranking's memory.
        for row in serial(input.shape[0]):
            ranking = Ranking(input.at(0, row))
            for place in serial(values.shape[1]):
                position = ranking.take()
                value = input[row, position]
                if has_codes(self.input):
                    value = requantize(value, self.input, self.values)
                values[row, place] = value
                positions[row, place] = position.cast(positions.dtype)
