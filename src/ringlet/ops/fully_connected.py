"""The product with a matrix of weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ringlet.graph import DType, Shape
from ringlet.kernel import Convolution, Expr, clamp, lookup, minimum, select
from ringlet.ops.core import (
    MICRO,
    NOT_SCALAR,
    REAL,
    Bias,
    Fault,
    Input,
    Operand,
    Option,
    OptionalInput,
    Output,
    Runtimes,
    Weights,
    activated,
    fused_activation,
    operator,
)
from ringlet.ops.weighted import (
    BIAS_TYPES,
    WEIGHT_TYPES,
    MixedTypes,
    Weighted,
    bias_type_option,
    matrix_product,
    reshaped,
    transposed,
)

# ONE can store float weights in blocks of this many rows, each block column by column.
_SHUFFLED_ROWS = 16


@operator("FULLY_CONNECTED")
class FullyConnected(Weighted):
    """Multiplies rows of the input, as long as a row of the weights, by each of those.

    Under float inputs, uint8 weights with the zero point 0 are read as int8, here and in the other
    operators with weights: old converters stored them so.
    """

    input = Input(REAL, rank=NOT_SCALAR)
    weights = Input(WEIGHT_TYPES, rank=2, role=Weights(axis=0))
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)
    activation = fused_activation()
    keep_num_dims = Option(False)
    weights_format = Option("DEFAULT", ("DEFAULT", "SHUFFLED16x1FLOAT32"))
    bias_type = bias_type_option()
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    mixed_types = MixedTypes(
        litert="float32:int8 float32:int4 float32:int2 int8:int4 int8:int2 int16:int8 int16:int4",
        micro="int8:int4 int16:int8",
    )

    @property
    def is_shuffled(self) -> bool:
        return self.weights_format == "SHUFFLED16x1FLOAT32"

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        units, depth = self.weights.shape
        if self.is_shuffled and (units % _SHUFFLED_ROWS or not self.weights.is_float):
            found = f"is {self.weights.tensor.describe()} in the format {self.weights_format}"
            yield self.weights.fault("shape", f"{found}; expected float32 and blocks of 16 rows")
        if self.input.shape[-1] != depth if self.keep_num_dims else self.input.size % depth:
            found = f"has shape {list(self.input.shape)}; expected rows of {depth} elements"
            yield self.input.fault("shape", f"{found}, as in the weights")

    def shapes(self) -> Sequence[Shape]:
        units, depth = self.weights.shape
        rows = self.input.shape[:-1] if self.keep_num_dims else (self.input.size // depth,)
        return [(*rows, units)]

    def honours_weight_zero_point(self) -> bool:
        return not (self.input.is_float or self.is_per_channel)

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        if self.is_shuffled:
            yield self.weights, f"has the format {self.weights_format}"
        is_int4 = self.weights.tensor.dtype is DType.INT4
        if target == MICRO and is_int4 and self.is_per_channel:
            yield self.weights, "is int4 with a scale for each channel"

    def convolutions(self) -> Iterator[Convolution]:
        weights = self.filter
        if self.is_shuffled:
            units, depth = weights.shape
            blocks = reshaped(weights, units // _SHUFFLED_ROWS, depth, _SHUFFLED_ROWS)
            weights = reshaped(transposed(blocks, 0, 2, 1), units, depth)
        product = self.finished(matrix_product(self.input, weights, self.output), self.activation)
        if self.input.dtype is DType.UINT8 and not self.is_per_channel:
            # Only LiteRT has this type, and here its reference rounds once.
            ratio = self.input.scale * self.weights.scale / self.output.scale
            output = product.output.converted(DType.INT32, partial(self.rounded_once, ratio=ratio))
            product = replace(product, output=output, multiplier=None, limits=DType.INT32.limits)
        yield product

    def rounded_once(self, total: Expr, ratio: float) -> Expr:
        steps = _nearest_steps(total, ratio) + self.output.zero_point
        return activated(steps, self.activation, self.output)


def _nearest_steps(total: Expr, ratio: float) -> Expr:
    """round(total * ratio) as float64 gives it, up to 255 either way, in integers alone.

    An estimate that is at most one short is settled by the least total that reaches the next step.
    """
    highest = DType.INT32.limits[1]
    # Weights may have a scale of 0. Every total gives 0 steps long before that.
    ratio = max(ratio, 2.0**-64)
    halves = np.arange(256) + 0.5
    candidates = np.ceil(halves / ratio).clip(max=highest) + np.array([[-1], [0], [1]])
    thresholds = np.where(candidates * ratio >= halves, candidates, highest).min(axis=0)
    magnitude = abs(clamp(total, -highest + 1, highest - 1))
    capped = minimum(magnitude, int(min(256 / ratio + 1, highest))).cast(DType.INT64)
    estimate = minimum(capped * int(min(ratio, 256.0) * 2**40) >> 40, 254).cast(DType.INT32)
    threshold = lookup(thresholds.clip(max=highest).astype(np.int32), estimate.cast(DType.UINT8))
    steps = estimate + (magnitude >= threshold).cast(DType.INT32)
    return select(total < 0, -steps, steps)
