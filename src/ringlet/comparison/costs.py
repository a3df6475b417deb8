"""The memory and time that each operator of the quantized model takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import accumulate

from ringlet.comparison.pairing import Pair
from ringlet.comparison.results import Cost
from ringlet.graph import Graph, Node, Tensor
from ringlet.graph.origin import origin
from ringlet.timing import Timing


def costs(pair: Pair, timing: Timing | None) -> list[Cost]:
    """`timing` is that of the graph alone, whose operators its layers count."""
    graph = pair.quantized.graph
    times: dict[int | None, float] = {}
    for layer in timing.layers if timing else ():
        times[layer.index] = times.get(layer.index, 0.0) + layer.median_seconds
    writers = {t: node for each in pair.original.graphs for t, node in each.producers().items()}
    results = []
    for position, (node, live) in enumerate(zip(graph.nodes, _live_bytes(graph), strict=True)):
        place = origin(node)
        stored = pair.original.graphs[place.subgraph].nodes[place.position] if place else node
        name = node.outputs[0].name if node.outputs else ""
        constants = _constant_bytes(stored, writers)
        index = place.position if place else None
        results.append(Cost(index, node.operator, name, constants, live, times.get(position)))
    return results


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(-(-tensor.size * tensor.dtype.bits // 8) for tensor in tensors)


def _constant_bytes(node: Node, writers: Mapping[Tensor, Node]) -> int:
    """Weights may be stored behind a DEQUANTIZE."""
    tensors = set(node.present_inputs)
    for writer in filter(None, map(writers.get, node.present_inputs)):
        if all(tensor.is_constant for tensor in writer.present_inputs):
            tensors.update(writer.present_inputs)
    return _bytes(tensor for tensor in tensors if tensor.is_constant)


def _live_bytes(graph: Graph) -> list[int]:
    end, outputs = len(graph.nodes), set(graph.outputs)
    first, last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
    for position, node in enumerate(graph.nodes):
        for tensor in node.present_inputs + node.outputs:
            first.setdefault(tensor, 0 if tensor.is_variable else position)
            last[tensor] = end if tensor.is_variable or tensor in outputs else position
    changes = [0] * (end + 2)
    for tensor in first:
        if not tensor.is_constant:
            changes[first[tensor]] += _bytes([tensor])
            changes[last[tensor] + 1] -= _bytes([tensor])
    return list(accumulate(changes[:end]))
