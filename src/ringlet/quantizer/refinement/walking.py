"""Takes many samples through a float graph side by side, a layer at a time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from ringlet.graph import Array, Graph, Node, Tensor, reachable
from ringlet.ops.core import bind
from ringlet.ops.reshaping import ExpandDims, Reshape, Squeeze
from ringlet.quantizer import running
from ringlet.quantizer.refinement.linear import Linear
from ringlet.runtime import Engine
from ringlet.runtime.tasks import core_count
from ringlet.verification.structure import is_deferred

# The first axis counts samples.
Values = dict[Tensor, Array]


def can_walk(graph: Graph) -> bool:
    """Whether its layers can run apart: shapes are fixed, and no two of them share state."""
    nodes = [node for each in reachable([graph]) for node in each.nodes]
    variables = [t for node in nodes for t in set(node.present_inputs) if t.is_variable]

    def stands_alone(node: Node) -> bool:
        owns_state = any(tensor.is_variable for tensor in node.present_inputs)
        return bind(node).is_pure or owns_state or any(node.subgraphs())

    return (
        len(variables) == len(set(variables))
        and not any(tensor.is_variable for tensor in graph.outputs)
        and all(stands_alone(node) and not is_deferred(node) for node in nodes)
        and all(map(computed_inputs, graph.nodes))
    )


def computed_inputs(node: Node) -> list[Tensor]:
    return [t for t in dict.fromkeys(node.present_inputs) if not (t.is_constant or t.is_variable)]


def steps(graph: Graph, *stores: Values) -> Iterator[Node]:
    """The nodes in order. After each, the stores lose the values that nothing will read again."""
    last_readers = {tensor: node for node in graph.nodes for tensor in node.present_inputs}
    for node in graph.nodes:
        yield node
        for tensor in node.present_inputs + node.outputs:
            if last_readers.get(tensor, node) is node:
                for store in stores:
                    store.pop(tensor, None)


class NodeRunner:
    """Layers whose weights keep changing run in NumPy. The others are compiled, each kind once."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or core_count()
        self._engines: dict[Hashable, Engine] = {}

    def run(self, node: Node, values: Mapping[Tensor, Array], keep_state: bool = False) -> Values:
        inputs = [values[tensor] for tensor in computed_inputs(node)]
        if layer := Linear.of(node):
            outputs = [layer.apply(inputs[0], self._threads)]
        elif isinstance(bind(node), Reshape | Squeeze | ExpandDims):
            outputs = [inputs[0].reshape(len(inputs[0]), *node.outputs[0].shape)]
        else:
            engine = self._engine(node)
            engine.reset()
            outputs = running.run_batch(engine, inputs, keep_state)
        return dict(zip(node.outputs, outputs, strict=True))

    def _engine(self, node: Node) -> Engine:
        if (key := _kind(node)) not in self._engines:
            graph = Graph(computed_inputs(node), node.outputs, [replace(node, extras={})])
            self._engines[key] = running.engine_for(graph)
        return self._engines[key]


def _kind(node: Node) -> Hashable:
    numbers = {tensor: number for number, tensor in enumerate(node.inputs)}
    operands = [t and (numbers[t], t.dtype, t.shape, t.is_variable, _bytes(t)) for t in node.inputs]
    results = [(tensor.dtype, tensor.shape) for tensor in node.outputs]
    return node.operator, node.custom_options, *node.options.items(), *operands, *results


def _bytes(tensor: Tensor) -> bytes | None:
    return None if tensor.data is None else tensor.data.tobytes()
