"""Locality-sensitive hashing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from ringlet.graph import DType, Shape
from ringlet.kernel import Computed, Expr, Variable, View, select, serial, temporary
from ringlet.kernel.fingerprint import fingerprint
from ringlet.kernel.sums import sum_over
from ringlet.ops.core import (
    ANY,
    FLOAT,
    INT32,
    NOT_SCALAR,
    Fault,
    Input,
    Operator,
    Option,
    OptionalInput,
    Output,
    Runtimes,
    operator,
)


def _byte(value: Expr, position: Expr) -> Expr:
    if value.dtype is not DType.BOOL:
        value = value.bitcast(DType(f"uint{value.dtype.bits}")) >> position * 8
    return value.cast(DType.UINT8)


@operator("LSH_PROJECTION")
class LshProjection(Operator):
    """For each seed, the sign of the weighted sum of the hashes of the input's slices.

    DENSE gives those bits. SPARSE packs each row of them into a number, after the row's own.
    """

    seeds = Input(FLOAT, rank=2)
    input = Input(ANY, rank=NOT_SCALAR)
    weights = OptionalInput(FLOAT)
    output = Output(INT32)
    kind = Option("UNKNOWN", ("SPARSE", "DENSE"), key="type")
    runtimes = Runtimes(litert="float32 int32 int64 bool")

    def check(self) -> Iterator[Fault]:
        if self.weights:
            self.weights.expect_shape(self.input.shape[0])
        if self.seeds.shape[1] > 32:
            found = f"has shape {list(self.seeds.shape)}; expected rows of at most 32"
            yield self.seeds.fault("shape", found)

    def shapes(self) -> Sequence[Shape]:
        return [(self.seeds.size if self.kind == "DENSE" else self.seeds.shape[0],)]

    def emit(self) -> None:
        functions, width = self.seeds.shape
        is_dense = self.kind == "DENSE"
        bits = (self.output if is_dense else temporary(DType.INT32, (self.seeds.size,))).reshaped(
            functions, width
        )
        for index in bits.indices():
            bits[index] = (self._score(self.seeds[index]) > 0).cast(DType.INT32)
        if not is_dense:
            for (row,) in self.output.indices():
                packed = sum_over((width,), lambda i, row=row: bits[row, i] << width - 1 - i)
                self.output[row] = packed.cast(DType.INT32) + (row << width)

    def _score(self, seed: Expr) -> Expr:
        items = self.input.reshaped(self.input.shape[0], math.prod(self.input.shape[1:]))
        length = 4 + items.shape[1] * items.dtype.numpy.itemsize
        score = Variable(0, DType.FLOAT64)
        for i in serial(items.shape[0]):
            key = Computed(DType.UINT8, (length,), partial(_key_byte, seed, items.at(0, i)))
            term = fingerprint(key).bitcast(DType.INT64).cast(DType.FLOAT64)
            score.value += term * self.weights[i].cast(DType.FLOAT64) if self.weights else term
        return score.value


def _key_byte(seed: Expr, item: View, position: Expr) -> Expr:
    """A key is the seed's four bytes, then the item's."""
    element, within = divmod(position - 4, item.dtype.numpy.itemsize)
    return select(position < 4, _byte(seed, position), _byte(item[element], within))
