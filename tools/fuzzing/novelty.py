"""Tells models apart by what decides their verdict and their code."""

import numpy as np

from ringlet.graph import Graph

# Larger constants are weights, and not axes, sizes or indices.
_MOST_DECIDING_ELEMENTS = 16


def outline(model):
    """A hash that ignores names, weights, and small changes to real numbers."""
    return hash(tuple(map(_graph, model.graphs)))


def _graph(graph):
    numbers = {tensor: number for number, tensor in enumerate(graph.used_tensors())}
    nodes = [
        (
            node.operator,
            *map(numbers.get, node.inputs + node.outputs),
            *map(_option, node.options.values()),
            *node.extras,
            node.custom_options if node.is_custom else b"",
        )
        for node in graph.nodes
    ]
    return *nodes, *map(_tensor, numbers), *map(numbers.get, graph.inputs + graph.outputs)


def _option(value):
    if isinstance(value, float):
        return _magnitudes(value)
    return None if isinstance(value, Graph) else repr(value)


def _tensor(tensor):
    data, quant = tensor.data, tensor.quant
    decides = data is not None and not quant and data.dtype.kind in "iub"
    values = data.tobytes() if decides and data.size <= _MOST_DECIDING_ELEMENTS else data is None
    scales = quant and (_magnitudes(quant.scales), quant.zero_points.tobytes(), quant.axis)
    rare = tensor.shape_signature, tensor.is_variable, repr(tensor.sparsity), *tensor.extras
    return tensor.dtype, tensor.shape, values, scales, rare


def _magnitudes(numbers):
    """The signs and the exponents' upper bits."""
    return (np.asarray(numbers, np.float32).view(np.uint32) >> 26).tobytes()
