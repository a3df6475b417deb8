"""Between real values and a tensor's own type. The first axis of each array counts samples."""

from __future__ import annotations

import numpy as np

from ringlet.graph import Array, DType, Port, Tensor
from ringlet.runtime.arrays import dense


def own_values(values: Array, holder: Port | Tensor) -> Array:
    """Integers are taken to be codes already."""
    if holder.quant and holder.dtype.is_integer and values.dtype.kind == "f":
        return dense(holder.quant.quantize(values, holder.dtype, values.ndim - 1))
    return dense(values.astype(holder.dtype.numpy, copy=False))


def real_values(values: Array, holder: Port | Tensor) -> Array:
    if values.dtype == object:
        samples = (real_values(each[np.newaxis], holder)[0, ...] for each in values)
        return np.fromiter(samples, object)
    if holder.quant and holder.dtype.is_integer:
        return holder.quant.dequantize(values, values.ndim - 1)
    return values.astype(np.float32) if holder.dtype is DType.FLOAT16 else values
