"""Lays out a dense convolution's weights in the order in which its tiles read them."""

from __future__ import annotations

import numpy as np

from ringlet.compiler.templates.dense_plan import DensePlan
from ringlet.compiler.tiling import tile_origin
from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, Expr, View, parallel, select, temporary
from ringlet.kernel.buffers import Buffer
from ringlet.targets import Dot, Target

# With no more pixels than this, fetching a weight takes longer than widening it.
_FEW_PIXELS = 16


def pack_weights(
    convolution: Convolution, offsets: Array, plan: DensePlan, dot: Dot, target: Target
) -> Buffer:
    """The axes are: batch, group, block, run, step, lane, and the depth of a multiplication."""
    weights = convolution.filter
    if isinstance(weights, View):
        return _packed_on_each_run(weights, int(offsets[0]), convolution.groups, plan, dot)
    if offsets.any():
        weights = weights - offsets.astype(np.int16).reshape(-1, 1, 1, 1)
    weights = weights.astype(
        _storage_type(weights, convolution, plan, dot, target).numpy, copy=False
    )
    weights = weights.reshape(len(weights), convolution.groups, -1, *weights.shape[2:])
    weights = _folded(weights, plan.fold, convolution.strides[1])
    weights = weights.reshape(*weights.shape[:3], plan.run_rows * plan.run_columns, -1)
    if missing := plan.steps * dot.depth - weights.shape[4]:
        weights = np.pad(weights, [(0, 0)] * 4 + [(0, missing)])
    lanes = plan.first_channels(1)[:, None] + plan.lane_outputs()
    # Moving each multiplication's weights as one word is several times faster.
    words = np.ascontiguousarray(weights).view(f"u{weights.itemsize * dot.depth}")
    packed = np.ascontiguousarray(np.moveaxis(words[:, :, lanes], 3, -1))
    return Buffer.holding(packed.view(weights.dtype))


def _storage_type(
    weights: Array, convolution: Convolution, plan: DensePlan, dot: Dot, target: Target
) -> DType:
    if convolution.output.size > _FEW_PIXELS * convolution.output.shape[3]:
        return dot.weight
    # The fillers of a folded float filter need a negative zero.
    has_fillers = dot.weight.is_float and plan.fold > 1
    choices = [DType.INT8] * (weights.dtype.kind == "i" and not has_fillers)
    choices += [DType.FLOAT16] * (dot.weight.is_float and target.converts_halves)

    def holds(dtype: DType) -> bool:
        with np.errstate(over="ignore"):
            parts = weights[:, :1], weights
            return all(np.array_equal(x.astype(dtype.numpy, copy=False), x) for x in parts)

    return next(filter(holds, choices), dot.weight)


def _folded(weights: Array, fold: int, stride: int) -> Array:
    """The filter that computes `fold` neighbouring pixels as the channels of one."""
    if fold == 1:
        return weights
    # Adding 0 turns the filter's own negative zeros into plain ones.
    own, filler = weights + weights.dtype.type(0), -0.0 if weights.dtype.kind == "f" else 0
    margins = [(pixel * stride, (fold - 1 - pixel) * stride) for pixel in range(fold)]
    copies = [
        np.pad(own, [(0, 0)] * 4 + [margin, (0, 0)], constant_values=filler) for margin in margins
    ]
    return np.concatenate(copies, axis=2)


def is_own(weights: Expr) -> Expr:
    """Which float weights are no fillers. In this form, LLVM masks the multiply-add with it."""
    return weights.cast(DType.FLOAT32).bitcast(DType.INT32) > -(2**31)


def _packed_on_each_run(
    weights: View, offset: int, groups: int, plan: DensePlan, dot: Dot
) -> Buffer:
    batches, _, height, width, depth = weights.shape
    outer = batches, groups, plan.blocks, height, width, plan.steps
    packed = temporary(dot.weight, (*outer, plan.width, dot.depth))
    filled = min(plan.width, plan.channels)
    if filled < plan.width:
        packed.assign(0)
    for index in parallel(*outer, filled, dot.depth):
        batch, group, block, row, column, step, lane, part = index
        channel = group * plan.channels + tile_origin(block, filled, plan.channels) + lane
        k = step * dot.depth + part
        value = weights[batch, channel, row, column, k]
        packed[index] = select(k < depth, (value - offset if offset else value).cast(dot.weight), 0)
    return packed.buffer
