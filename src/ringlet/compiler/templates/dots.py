"""Which multiplication a convolution uses, and how large its sums can grow."""

from __future__ import annotations

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import Convolution
from ringlet.targets import Dot, Target
from ringlet.targets.target import FLOAT_DOT, WIDE_DOT

# Emptying int32 sums into int64 ones more often than this is slower than multiplying wide.
_FEWEST_PRODUCTS_PER_SUM = 64
# A float16 sum loses accuracy with every product, so after this many it is added to a float32 one.
LONGEST_HALF_SUM = 16


def choose_dot(convolution: Convolution, target: Target) -> Dot:
    if convolution.accumulator.is_float:
        return FLOAT_DOT
    if convolution.sum_type is DType.INT64:
        if convolution.input_zero_point and not convolution.has_one_known_filter:
            # Its products are then added up at run time, in one sum.
            return WIDE_DOT
        is_short = products_that_fit(convolution) < _FEWEST_PRODUCTS_PER_SUM
        if (is_short or convolution.is_depthwise) and largest_sum(convolution) >= 2**31:
            return WIDE_DOT
    # A channel's weights need only span 8 bits: templates can take an offset out of them.
    weight_bits = 16 if weight_offsets(convolution, DType.INT8) is None else 8
    return next(
        dot
        for dot in target.integer_dots()
        if dot.activation.bits >= convolution.input.dtype.bits and dot.weight.bits >= weight_bits
    )


def by_channel(weights: Array) -> Array:
    """A row of weights for each batch and output channel."""
    return weights.reshape(weights.shape[0] * weights.shape[1], -1)


def weight_offsets(convolution: Convolution, dtype: DType) -> Array | None:
    """`offsets_into` for a layer. Unless it has one known filter, all channels share one."""
    if dtype.is_float:
        return np.zeros(1, np.int32)
    if isinstance(weights := convolution.filter, np.ndarray) and len(weights) == 1:
        return offsets_into(dtype, by_channel(weights))
    return offsets_into(dtype, np.array([convolution.weight_range], np.int32))


def offsets_into(dtype: DType, rows: Array) -> Array | None:
    """What to take off weights to make them fit: one number if that will do, else one a row."""
    if rows.itemsize * 8 <= dtype.bits:
        return np.zeros(1, np.int32)
    low, high = dtype.limits
    least, most = rows.max(axis=1).astype(np.int32) - high, rows.min(axis=1).astype(np.int32) - low
    if (least > most).any():
        return None
    if least.max() > most.min():
        return np.asarray(most)
    return np.clip(np.zeros(1, np.int32), least.max(), most.min())


def products_that_fit(convolution: Convolution) -> int:
    """How many can be added in int32, whatever the input."""
    largest = max(1, *map(abs, convolution.weight_range))
    return (2**31 - 1) // (largest << convolution.input.dtype.bits - 1)


def largest_sum(convolution: Convolution) -> int:
    """A bound on any partial sum of products of the stored inputs."""
    least, most = convolution.sum_ranges(0)
    return max(-int(least.min()), int(most.max()))
