"""Products of batches of matrices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ringlet.graph import Shape, Tensor
from ringlet.kernel import Convolution, View
from ringlet.ops.core import (
    MATRICES,
    REAL,
    Compose,
    Fault,
    Input,
    Operand,
    Option,
    Output,
    Runtimes,
    operator,
)
from ringlet.ops.weighted import WEIGHT_TYPES, MixedTypes, Weighted, reshaped, transposed


@operator("BATCH_MATMUL")
class BatchMatMul(Weighted):
    """Multiplies the matrices in the last two axes, and broadcasts the others."""

    input = Input(REAL, MATRICES)
    # No role: runtimes want even a constant here in the activations' type, with one scale.
    weights = Input(WEIGHT_TYPES, MATRICES, per_channel=True)
    output = Output(input)
    adj_x = Option(False)
    adj_y = Option(False)
    runtimes = Runtimes(litert="float32 int8 int16", micro="float32 int8 int16")
    mixed_types = MixedTypes(litert="float32:int8 int16:int8 int16:int16", micro="int16:int16")

    @property
    def channel_axis(self) -> int:
        return self.weights.rank - (2 if self.adj_y else 1)

    @property
    def left(self) -> View:
        """[..., rows, depth]"""
        *batch, rows, columns = range(self.input.rank)
        return self.input.transposed((*batch, columns, rows)) if self.adj_x else self.input

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        depth, found = self.left.shape[-1], self.weights.shape[-1 if self.adj_y else -2]
        if depth != found:
            lines = "columns" if self.adj_y else "rows"
            shape = f"has shape {list(self.weights.shape)}, with {found} {lines}"
            yield self.weights.fault("shape", f"{shape}; expected {depth}, to match the input")

    def shapes(self) -> Sequence[Shape]:
        try:
            batch = np.broadcast_shapes(self.input.shape[:-2], self.weights.shape[:-2])
        except ValueError:
            found = f"has shape {list(self.weights.shape)} and input {list(self.input.shape)}"
            expected = "expected equal sizes or 1 on each axis but the last two"
            raise self.weights.fault("shape", f"{found}; {expected}") from None
        return [(*batch, self.left.shape[-2], self.weights.shape[self.channel_axis])]

    def honours_weight_zero_point(self) -> bool:
        return not self.input.is_float

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        if self.is_per_channel and not self.input.is_float:
            yield self.weights, "has a scale for each channel"
        for operand in (self.input, self.weights):
            if operand.rank > 5:
                yield operand, "has a rank above 5"

    def convolutions(self) -> Iterator[Convolution]:
        *batch, rows, units = self.output.shape
        depth = self.left.shape[-1]
        count = math.prod(self.weights.shape[:-2])
        if self.adj_y:
            matrices = self.filter
        else:
            matrices = transposed(reshaped(self.filter, count, depth, units), 0, 2, 1)
        # Batch axes along which the right operand repeats only add rows to the left one.
        sizes = (1,) * (self.output.rank - self.weights.rank) + self.weights.shape[:-2]
        order = sorted(range(len(batch)), key=lambda axis: sizes[axis] == 1)

        def image(view: View) -> View:
            channels = view.shape[-1]
            view = view.broadcast_to((*batch, rows, channels))
            view = view.transposed((*order, len(batch), len(batch) + 1))
            return view.reshaped(count, math.prod(batch) // count, rows, channels)

        filter = reshaped(matrices, count, units, 1, 1, depth)
        yield self.finished(Convolution(image(self.left), filter, image(self.output)))


@operator("BatchMatMulV2", custom=True)
class BatchMatMulV2(BatchMatMul):
    """TensorFlow's name for BATCH_MATMUL, which older converters left as a custom operator."""

    runtimes = Runtimes()

    def parts(self, add: Compose) -> Tensor:
        return add("BATCH_MATMUL", self.input, self.weights, adj_x=self.adj_x, adj_y=self.adj_y)
