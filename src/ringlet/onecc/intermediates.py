"""The models that ONE makes on its way to a quantized one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ringlet.graph import DType, Model, Tensor
from ringlet.ops.core import Weights, bind
from ringlet.quantizer import Ranges
from ringlet.quantizer.ranges import range_names


def with_rounded_weights(model: Model, quantized: Model) -> Model:
    """A float model whose weights have the values that quantizing gave them."""
    rounded = {key: tensor for key, tensor in _weights(quantized) if tensor.quant}
    model = model.copy()
    for key, tensor in _weights(model):
        if tensor.dtype is DType.FLOAT32 and key in rounded:
            tensor.data = rounded[key].real_values()
    return model


def _weights(model: Model) -> Iterator[tuple[object, Tensor]]:
    """Each with a key that quantizing keeps, unless it is ambiguous."""
    found: dict[object, set[Tensor]] = {}
    for node in (node for graph in model.graphs for node in graph.nodes):
        for slot, operand in bind(node).bound():
            if isinstance(slot.role, Weights) and operand.is_constant:
                found.setdefault((operand.tensor.name, operand.shape), set()).add(operand.tensor)
    return ((key, tensors.pop()) for key, tensors in found.items() if len(tensors) == 1)


def with_ranges(model: Model, ranges: Ranges) -> Model:
    """A copy that carries them, as one from record-minmax does."""
    model = model.copy()
    for tensor, name in range_names(model).items():
        if name in ranges and not tensor.is_constant:
            low, high = np.array(ranges[name], np.float32).reshape(2, 1)
            tensor.observed_range = low, high
    return model
