"""Reading at indices that are data. An index out of range stops the inference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ringlet.graph import DType, Shape
from ringlet.kernel import (
    Expr,
    along,
    parallel,
    ravel,
    select,
    serial,
    sqrt,
    temporary,
)
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    FLOAT,
    INDICES,
    MATRICES,
    MICRO,
    NOT_SCALAR,
    Fault,
    Input,
    Option,
    Output,
    Runtimes,
    Scales,
    operator,
    plain,
    quantized,
    requantize,
)
from ringlet.ops.indexing import addressed, coordinates, index_faults, within
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import sizes_in

_POSITIONS = INDICES | plain(DType.INT16)


@operator("GATHER")
class Gather(Limited):
    """Picks slices along one axis. The first `batch_dims` axes are shared with the indices."""

    input = Input(ANY | quantized(DType.INT4), rank=NOT_SCALAR)
    indices = Input(_POSITIONS)
    output = Output(input)
    axis = Option(0)
    batch_dims = Option(0)
    scales = Scales.KEPT
    takes_epilogue = True
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")
    micro_limits = Limits(int32=True)

    def _axes(self) -> tuple[int, int]:
        axis, rank = self.input.axis(self.axis), self.indices.rank
        batches = self.batch_dims + rank * (self.batch_dims < 0)
        if not 0 <= batches <= min(axis, rank):
            expected = f"a count of axes up to the axis, {axis}, and the indices' rank, {rank}"
            raise Fault("option", f"batch_dims is {self.batch_dims}; expected {expected}")
        return batches, axis

    def check(self) -> Iterator[Fault]:
        batches, axis = self._axes()
        self.indices.expect_shape(*self.input.shape[:batches], *self.indices.shape[batches:])
        return index_faults(self.indices, [self.input.shape[axis]])

    def shapes(self) -> Sequence[Shape]:
        (batches, axis), shape = self._axes(), self.input.shape
        return [shape[:axis] + self.indices.shape[batches:] + shape[axis + 1 :]]

    def emit(self) -> None:
        (batches, axis), shape = self._axes(), self.input.shape
        parts = (
            shape[:batches],
            shape[batches:axis],
            self.indices.shape[batches:],
            shape[axis + 1 :],
        )
        batch, outer, count, inner = map(math.prod, parts)
        input = self.input.reshaped(batch, outer, shape[axis], inner)
        output = self.output.reshaped(batch, outer, count, inner)
        indices = self.indices.reshaped(batch, count)
        for n, row, i in parallel(batch, outer, count):
            index = within(indices[n, i], shape[axis], self.indices)
            for (k,) in parallel(inner):
                output[n, row, i, k] = requantize(input[n, row, index, k], self.input, self.output)


@operator("GATHER_ND")
class GatherNd(Limited):
    """Picks slices at coordinates, which run along the last axis of the indices."""

    input = Input(ANY, rank=NOT_SCALAR)
    indices = Input(_POSITIONS, rank=NOT_SCALAR)
    output = Output(input)
    scales = Scales.KEPT
    takes_epilogue = True
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")
    micro_limits = Limits(int32=True)

    def check(self) -> Iterator[Fault]:
        return index_faults(self.indices, addressed(self.indices, self.input.shape))

    def shapes(self) -> Sequence[Shape]:
        return [self.indices.shape[:-1] + self.input.shape[self.indices.shape[-1] :]]

    def emit(self) -> None:
        sizes, count = addressed(self.indices, self.input.shape), math.prod(self.indices.shape[:-1])
        inner = math.prod(self.input.shape[len(sizes) :])
        input, output = self.input.reshaped(*sizes, inner), self.output.reshaped(count, inner)
        for (i,) in parallel(count):
            index = coordinates(self.indices, i, sizes)
            for (k,) in parallel(inner):
                output[i, k] = requantize(input[*index, k], self.input, self.output)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if target == MICRO and self.indices.shape[-1] > 5:
            yield "more than 5 coordinates"


@operator("REVERSE_SEQUENCE")
class ReverseSequence(Limited):
    """Reverses the start of each sequence, up to a length of its own."""

    input = Input(ANY, rank=MATRICES)
    lengths = Input(INDICES, rank=1)
    output = Output(input)
    seq_dim = Option(0)
    batch_dim = Option(0)
    scales = Scales.SHARED
    takes_epilogue = True
    runtimes = Runtimes(litert="float32 uint8 int16 int32 int64")

    def check(self) -> Iterator[Fault]:
        steps, batch = self.input.axis(self.seq_dim), self.input.axis(self.batch_dim)
        if steps == batch:
            yield Fault("option", f"seq_dim and batch_dim are both {steps}; expected two axes")
        self.lengths.expect_shape(self.input.shape[batch])
        yield from index_faults(self.lengths, [self.input.shape[steps] + 1])

    def shapes(self) -> Sequence[Shape]:
        return [self.input.shape]

    def emit(self) -> None:
        axis, shape = self.input.axis(self.seq_dim), self.input.shape
        rows = max(axis, self.input.axis(self.batch_dim)) + 1
        for row in parallel(*shape[:rows]):
            length = self.lengths[row[self.input.axis(self.batch_dim)]]
            length, source = within(length, shape[axis] + 1, self.lengths), list(row)
            source[axis] = select(row[axis] < length, length - 1 - row[axis], row[axis])
            for rest in parallel(*shape[rows:]):
                value = self.input[*source, *rest]
                self.output[*row, *rest] = requantize(value, self.input, self.output)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if min(self.seq_dim, self.batch_dim) < 0:
            yield "a negative axis"


@operator("EMBEDDING_LOOKUP")
class EmbeddingLookup(Limited):
    """Picks rows of a table, and dequantizes them if the output is float.

    LiteRT then reads a uint8 table as int8; Ringlet follows the table's type and zero point.
    """

    indices = Input(INDICES, rank=1)
    table = Input(ANY | quantized(DType.INT4, DType.INT2), rank=MATRICES, per_channel=True)
    output = Output(ANY)
    scales = Scales.KEPT
    takes_epilogue = True
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")
    litert_limits = micro_limits = Limits(int32=True)

    @property
    def _is_hybrid(self) -> bool:
        return self.table.is_quantized and self.output.dtype.is_float

    def output_types(self) -> Sequence[DType]:
        return [DType.FLOAT32 if self.table.is_quantized else self.table.tensor.dtype]

    def check(self) -> Iterator[Fault]:
        quant, dtype = self.table.quant, self.table.tensor.dtype
        if not self._is_hybrid and self.output.tensor.dtype is not dtype:
            expected = f"{dtype}, the type of table" + (", or float32" if quant else "")
            yield self.output.fault(
                "type", f"has type {self.output.tensor.dtype}; expected {expected}"
            )
        if quant and quant.per_channel and (quant.axis or not self._is_hybrid):
            expected = "a single one or, with a float output, one for each row"
            yield self.table.fault("granularity", f"has {quant}; expected {expected}")
        yield from index_faults(self.indices, self.table.shape[:1])

    def shapes(self) -> Sequence[Shape]:
        return [self.indices.shape + self.table.shape[1:]]

    def emit(self) -> None:
        for (i,) in self.indices.indices():
            row = within(self.indices[i], self.table.shape[0], self.indices)
            for rest in parallel(*self.table.shape[1:]):
                self.output[i, *rest] = self._converted(self.table[row, *rest], row)

    def _converted(self, code: Expr, row: Expr) -> Expr:
        quant, of_row = self.table.quant, along(row)
        if not (quant and self._is_hybrid):
            return requantize(code, self.table, self.output)
        steps = code.cast(DType.INT32) - of_row(quant.zero_points.astype(np.int32))
        return (steps.cast(DType.FLOAT32) * of_row(quant.scales)).cast(self.output.dtype)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        quant, dtype = self.table.quant, self.table.tensor.dtype
        if not (quant and self._is_hybrid):
            return
        if quant.zero_points.any() or not dtype.is_signed or dtype.bits > 8:
            yield "a table that is not symmetric in at most 8 bits"
        elif target == MICRO and (quant.per_channel or dtype is not DType.INT8):
            yield "a table that is not int8 with one scale"
        elif math.prod(self.table.shape[1:]) * dtype.bits % 8:
            yield "rows that end inside a byte"


@operator("EMBEDDING_LOOKUP_SPARSE")
class EmbeddingLookupSparse(Limited):
    """Weighted sums of a table's rows, combined along the last axis of a sparse tensor of ids."""

    ids = Input(INDICES, rank=1)
    indices = Input(INDICES, rank=2)
    dense_shape = Input(INDICES, rank=1, static=True)
    weights = Input(FLOAT, rank=1)
    table = Input(FLOAT, rank=MATRICES)
    output = Output(FLOAT)
    combiner = Option("SUM", ("SUM", "MEAN", "SQRTN"))
    runtimes = Runtimes(litert="float32")
    litert_limits = Limits(int32=True)

    @property
    def _bags(self) -> Shape:
        return sizes_in(self.dense_shape)[:-1]

    def check(self) -> Iterator[Fault]:
        self.weights.expect_shape(self.ids.size)
        self.indices.expect_shape(self.ids.size, self.dense_shape.size)
        return index_faults(self.ids, self.table.shape[:1])

    def shapes(self) -> Sequence[Shape]:
        return [self._bags + self.table.shape[1:]]

    def emit(self) -> None:
        bags, (rows, *row_shape) = self._bags, self.table.shape
        table = self.table.reshaped(rows, width := math.prod(row_shape))
        sums = self.output.reshaped(math.prod(bags), width)
        totals, is_used = (temporary(each, sums.shape[:1]) for each in (DType.FLOAT32, DType.BOOL))
        for view in (sums, totals, is_used):
            view.assign(0)
        for i in serial(self.ids.size):
            row, weight = within(self.ids[i], rows, self.ids), self.weights[i]
            bag = ravel(coordinates(self.indices, i, bags), bags)
            totals[bag] += weight * weight if self.combiner == "SQRTN" else weight
            is_used[bag] = True
            for (k,) in parallel(width):
                sums[bag, k] += table[row, k] * weight
        if self.combiner != "SUM":
            for bag, k in sums.indices():
                total = sqrt(totals[bag]) if self.combiner == "SQRTN" else totals[bag]
                sums[bag, k] /= select(is_used[bag], total, 1.0)
