"""Writing values into chosen places of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ringlet.graph import DType, Shape
from ringlet.kernel import (
    INDEX,
    Expr,
    View,
    clamp,
    parallel,
    rescale,
    saturate,
    serial,
    temporary,
)
from ringlet.ops.core import (
    ANY,
    BOOL,
    EVERY_TYPE,
    INDICES,
    MATRICES,
    NOT_SCALAR,
    REAL,
    Fault,
    Input,
    Move,
    Operand,
    Operator,
    Output,
    Runtimes,
    Scales,
    centred,
    operator,
    plain,
    real_zero,
    requantize,
    same_parameters,
)
from ringlet.ops.indexing import addressed, coordinates, index_faults, within
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import element, expect_count, integers, sizes_in

# In the extras of a DYNAMIC_UPDATE_SLICE: a box that does not fit is an error.
MUST_FIT = "must_fit"


@operator("SCATTER_ND")
class ScatterNd(Limited):
    """Adds slices into a tensor of zeros, at coordinates along the last axis of the indices.

    LiteRT adds quantized codes as plain integers; Ringlet adds the real values.
    """

    indices = Input(INDICES, rank=NOT_SCALAR)
    updates = Input(REAL | INDICES | BOOL | plain(DType.INT8, DType.UINT8))
    shape = Input(INDICES, rank=1, static=True)
    output = Output(updates)
    runtimes = Runtimes(litert="float32 int32 int64 bool")
    litert_limits = Limits(int32=True)

    def check(self) -> Iterator[Fault]:
        shape = sizes_in(self.shape)
        sizes = addressed(self.indices, shape)
        self.updates.expect_shape(*self.indices.shape[:-1], *shape[len(sizes) :])
        return index_faults(self.indices, sizes)

    def shapes(self) -> Sequence[Shape]:
        return [sizes_in(self.shape)]

    def emit(self) -> None:
        updates, output = self.updates, self.output
        if not (updates.is_quantized and output.is_quantized):
            self._add_up(updates, output)
            return
        can_overflow = math.prod(self.indices.shape[:-1]) << updates.dtype.bits >= 2**31
        sums = temporary(DType.INT64 if can_overflow else DType.INT32, output.shape)
        self._add_up(
            updates.converted(sums.dtype, lambda q: centred(q, updates).cast(sums.dtype)), sums
        )
        for index in output.indices():
            total, ratio = saturate(sums[index], DType.INT32), updates.scale / output.scale
            output[index] = saturate(rescale(total, ratio, output.zero_point), output.dtype)

    def _add_up(self, updates: View, sums: View) -> None:
        sizes, count = addressed(self.indices, sums.shape), math.prod(self.indices.shape[:-1])
        inner = math.prod(sums.shape[len(sizes) :])
        updates, sums = updates.reshaped(count, inner), sums.reshaped(*sizes, inner)
        sums.assign(0)
        for i in serial(count):
            index = coordinates(self.indices, i, sizes)
            for (k,) in parallel(inner):
                old, new = sums[*index, k], updates[i, k]
                sums[*index, k] = old | new if sums.dtype is DType.BOOL else old + new


@operator("SPARSE_TO_DENSE")
class SparseToDense(Limited):
    """A tensor of one default value, except at the given coordinates. The last value given wins."""

    indices = Input(INDICES, rank=range(3))
    shape = Input(INDICES, rank=1, static=True)
    values = Input(ANY, rank=range(2))
    default = Input(values)
    output = Output(values)
    scales = Scales.JOINED
    runtimes = Runtimes(litert="float32 int8 uint8 int32 int64")
    litert_limits = Limits(rank=4)

    @property
    def _count(self) -> int:
        return math.prod(self.indices.shape[:1])

    def check(self) -> Iterator[Fault]:
        expect_count(self.shape, math.prod(self.indices.shape[1:]))
        expect_count(self.default, 1)
        if self.values.rank:
            self.values.expect_shape(self._count)
        return index_faults(self.indices, sizes_in(self.shape))

    def shapes(self) -> Sequence[Shape]:
        return [sizes_in(self.shape)]

    def emit(self) -> None:
        shape, values = self.output.shape, self.values.broadcast_to((self._count,))
        indices = self.indices.reshaped(self._count, len(shape))
        self.output.assign(element(self.default, self.output))
        for i in serial(self._count):
            index = [within(indices[i, axis], n, self.indices) for axis, n in enumerate(shape)]
            self.output[index] = requantize(values[i], self.values, self.output)


@operator("DYNAMIC_UPDATE_SLICE")
class DynamicUpdateSlice(Limited):
    """Replaces a box, whose corner is data and is moved as far as it takes for the box to fit."""

    input = Input(ANY)
    update = Input(input)
    start = Input(INDICES, rank=1)
    output = Output(input)
    scales = Scales.JOINED
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8 int16 int32")
    micro_limits = Limits(rank=6)

    def shapes(self) -> Sequence[Shape]:
        shape, box = self.input.shape, self.update.shape
        expect_count(self.start, len(shape))
        if len(box) != len(shape) or any(map(int.__gt__, box, shape)):
            found = f"has shape {list(box)}; expected one that fits into {list(shape)}"
            raise self.update.fault("shape", found)
        return [shape]

    def emit(self) -> None:
        Move(self.output, self.input).emit()
        room = enumerate(map(int.__sub__, self.input.shape, self.update.shape))
        corner = [self._coordinate(self.start[axis], most) for axis, most in room]
        Move(self.output.window(corner, self.update.shape), self.update).emit()

    def _coordinate(self, start: Expr, most: int) -> Expr:
        if MUST_FIT in self.node.extras:
            return within(start, most + 1, self.start)
        return clamp(start, 0, most).cast(INDEX)

    def overwritable_input(self) -> Operand | None:
        return self.input if same_parameters(self.input, self.output) else None


@operator("DILATE")
class Dilate(Limited):
    """Spreads the elements apart, and fills the gaps with one value."""

    input = Input(ANY)
    dilations = Input(INDICES, rank=1, static=True)
    value = Input(input)
    output = Output(input)
    scales = Scales.JOINED
    runtimes = Runtimes(litert=EVERY_TYPE)
    litert_limits = Limits(int32=True)

    def _steps(self) -> list[int]:
        steps = integers(self.dilations, self.input.rank, least=1)
        return [step if size > 1 else 1 for size, step in zip(self.input.shape, steps, strict=True)]

    def shapes(self) -> Sequence[Shape]:
        expect_count(self.value, 1)
        axes = zip(self.input.shape, self._steps(), strict=True)
        return [tuple((size - 1) * step + 1 for size, step in axes)]

    def emit(self) -> None:
        self.output.assign(element(self.value, self.output))
        spread = self.output.window([0] * self.input.rank, self.input.shape, self._steps())
        Move(spread, self.input).emit()


def _diagonal(matrices: View) -> View:
    *batch, rows, columns = matrices.shape
    return matrices.mapped((*batch, min(rows, columns)), lambda *index: (*index, index[-1]))


@operator("MATRIX_DIAG")
class MatrixDiag(Operator):
    """Square matrices of real zeros, with the input's last axis on their diagonals.

    LiteRT fills with the code 0; Ringlet fills with the zero point.
    """

    diagonal = Input(ANY, rank=NOT_SCALAR)
    output = Output(diagonal)
    scales = Scales.SHARED
    runtimes = Runtimes(litert="float32 int16 int32 int64")

    def shapes(self) -> Sequence[Shape]:
        return [self.diagonal.shape + self.diagonal.shape[-1:]]

    def emit(self) -> None:
        self.output.assign(real_zero(self.output))
        Move(_diagonal(self.output), self.diagonal).emit()


@operator("MATRIX_SET_DIAG")
class MatrixSetDiag(Operator):
    """Replaces the diagonal of each matrix."""

    input = Input(ANY, rank=MATRICES)
    diagonal = Input(input)
    output = Output(input)
    scales = Scales.JOINED
    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32 int64")

    def shapes(self) -> Sequence[Shape]:
        self.diagonal.expect_shape(*_diagonal(self.input).shape)
        return [self.input.shape]

    def emit(self) -> None:
        Move(self.output, self.input).emit()
        Move(_diagonal(self.output), self.diagonal).emit()
