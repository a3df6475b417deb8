"""Fuses the layers that an exporter left apart, each of which would round its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ringlet.graph import Model, Node
from ringlet.passes import fuse_layers
from ringlet.schemes import Precision
from ringlet.verification.structure import is_deferred


def fuse(model: Model, names: set[str]) -> str | None:
    """Edits a simplified model, and says what it did, if anything. These names stay."""
    before = _nodes(model)
    for graph in model.graphs:
        if not any(map(is_deferred, graph.nodes)):
            fuse_layers(graph, names)
    if (after := _nodes(model)) == before:
        return None
    old, new = (Counter(node.operator for node in nodes) for nodes in (before, after))
    gone = ", ".join(f"{count} {name}" for name, count in (old - new).most_common())
    return f"fusing layers removed {gone}" if gone else "layers were reordered"


def names_to_keep(settings: Mapping[Node, Precision | None]) -> set[str]:
    """A layer with a setting may absorb those before it, unless that would leave them in float."""
    names = {tensor.name for node in settings for tensor in node.outputs}
    in_float = (node for node, precision in settings.items() if precision is None)
    return names | {tensor.name for node in in_float for tensor in node.present_inputs}


def _nodes(model: Model) -> list[Node]:
    return [node for graph in model.graphs for node in graph.nodes]
