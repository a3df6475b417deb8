"""Nodes, graphs and models. They can be invalid; the verifier says how."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ringlet.display import Displayed
from ringlet.files import StrPath
from ringlet.graph.tensor import Tensor
from ringlet.text import counted, quoted


@dataclass(eq=False, repr=False)
class Node:
    """One use of an operator."""

    # A builtin's name in the schema, such as "CONV_2D", or the name of a custom operator.
    operator: str
    # None stands for an omitted operand.
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    # By the schema's field names. An enumerated value is its name, a type is a DType and a vector
    # is a tuple. `body_subgraph_index` and its kin are `body_subgraph`, and hold a Graph.
    options: dict[str, Any] = field(default_factory=dict)
    # None: the writer derives the version from the operands and options.
    version: int | None = None
    is_custom: bool = False
    custom_options: bytes = b""
    # Tensors that only carry the scales of an operator's inner values.
    intermediates: list[Tensor] = field(default_factory=list)
    # What a file says beyond this, kept for the writer.
    extras: Mapping[str, Any] = field(default_factory=dict)

    @property
    def present_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def subgraphs(self) -> Iterator[Graph]:
        for value in self.options.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Graph):
                    yield item

    def __repr__(self) -> str:
        return f"<Node {self.operator!r} -> {[tensor.name for tensor in self.outputs]}>"


@dataclass(eq=False, repr=False)
class Graph:
    """Nodes in the order of execution."""

    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    name: str = ""
    # The tensors that the file listed, used or not: metadata may refer to their positions.
    declared: list[Tensor] = field(default_factory=list)
    extras: Mapping[str, Any] = field(default_factory=dict)

    def used_tensors(self) -> list[Tensor]:
        tensors = list(self.inputs)
        for node in self.nodes:
            tensors += node.present_inputs + node.intermediates + node.outputs
        return list(dict.fromkeys(tensors + self.outputs))

    def tensors(self) -> list[Tensor]:
        """Every tensor once, in the order that a file lists them."""
        return list(dict.fromkeys(self.declared + self.used_tensors()))

    def forget_unused_tensors(self) -> None:
        used = set(self.used_tensors())
        self.declared = [tensor for tensor in self.declared if tensor in used]

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def consumers(self) -> defaultdict[Tensor, list[Node]]:
        """The nodes that read each tensor, once for each operand."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.present_inputs:
                readers[tensor].append(node)
        return readers

    def copy(self) -> Graph:
        """A graph with its own nodes and tensors. Constant data and subgraphs are shared."""
        twin = {tensor: replace(tensor) for tensor in self.tensors()}
        nodes = [
            replace(
                node,
                inputs=[tensor and twin[tensor] for tensor in node.inputs],
                outputs=[twin[tensor] for tensor in node.outputs],
                intermediates=[twin[tensor] for tensor in node.intermediates],
                options=dict(node.options),
            )
            for node in self.nodes
        ]
        inputs = [twin[tensor] for tensor in self.inputs]
        outputs = [twin[tensor] for tensor in self.outputs]
        return Graph(inputs, outputs, nodes, self.name, list(twin.values()), self.extras)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} operators>"


def reachable(roots: Iterable[Graph]) -> list[Graph]:
    """The graphs, and then all that they call, each once."""
    graphs = list(seen := dict.fromkeys(roots))
    for graph in graphs:
        called = dict.fromkeys(sub for node in graph.nodes for sub in node.subgraphs())
        graphs += [sub for sub in called if sub not in seen]
        seen |= called
    return graphs


@dataclass(eq=False)
class Signature:
    """A named entry point, with names of its own for a graph's inputs and outputs."""

    key: str
    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False, repr=False)
class Model(Displayed):
    graphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    description: str = ""
    # Names may repeat, so this is no mapping.
    metadata: list[tuple[str, bytes]] = field(default_factory=list)
    # Bytes after the model proper: usually a zip archive of label files.
    appendix: bytes = b""
    extras: Mapping[str, Any] = field(default_factory=dict)

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    def copy(self) -> Model:
        """A model that can be edited without changing this one. Constant data is shared."""
        graphs = {graph: graph.copy() for graph in self.graphs}

        def relink(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(relink, value))
            return graphs.get(value, value) if isinstance(value, Graph) else value

        twin: dict[Tensor, Tensor] = {}
        for graph, copy in graphs.items():
            twin.update(zip(graph.tensors(), copy.declared, strict=True))
            for node in copy.nodes:
                node.options = {name: relink(value) for name, value in node.options.items()}
        signatures = [
            Signature(
                signature.key,
                graphs[signature.graph],
                {name: twin[tensor] for name, tensor in signature.inputs.items()},
                {name: twin[tensor] for name, tensor in signature.outputs.items()},
            )
            for signature in self.signatures
        ]
        return replace(
            self, graphs=list(graphs.values()), signatures=signatures, metadata=list(self.metadata)
        )

    def save(self, path: StrPath) -> None:
        """Writes the model atomically, as .tflite or .circle according to the suffix."""
        # The only import against the layering: `model.save` is what users expect to find.
        from ringlet.storage import save

        save(self, path)

    def __repr__(self) -> str:
        def listed(tensors: list[Tensor]) -> str:
            return ", ".join(f"{quoted(each.name)} {each.describe()}" for each in tensors) or "none"

        size = counted(sum(len(graph.nodes) for graph in self.graphs), "operator")
        if len(self.graphs) != 1:
            size += f" in {len(self.graphs)} subgraphs"
        ports = (
            f": {listed(self.main.inputs)} -> {listed(self.main.outputs)}" if self.graphs else ""
        )
        return f"<Model of {size}{ports}>"
