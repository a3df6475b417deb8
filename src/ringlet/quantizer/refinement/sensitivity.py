"""Measures how much the outputs suffer when just one layer is disturbed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ringlet.builder import Builder
from ringlet.graph import Array, Graph, Node, Tensor
from ringlet.quantizer import running
from ringlet.quantizer.options import Options
from ringlet.quantizer.refinement.scoring import sample_noise

# Adds the operators that compute a disturbed form of a node's one output, and returns that.
Disturbance = Callable[[Builder, Node], Tensor]

_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_WORK = 32, 4, 4e7


def sensitivities(
    graph: Graph, disturbances: Mapping[Node, Disturbance], inputs: list[Array], options: Options
) -> dict[Node, float]:
    """The noise of the outputs, relative to their signal, that each causes in the float graph."""
    work = sum(tensor.size for node in graph.nodes for tensor in node.outputs)
    count = min(max(int(_MOST_WORK / work), _FEWEST_SAMPLES), _MOST_SAMPLES, len(inputs[0]))
    inputs = [array[:count] for array in inputs]
    nodes = [node for node in graph.nodes if node in disturbances]
    compiled = running.Compiled.of(_with_switches(graph, disturbances), options)

    def outputs(chosen: Node | None) -> list[Array]:
        switches = [np.full((count, 1), node is chosen, np.float32) for node in nodes]
        return compiled.outputs(inputs + switches)

    exact, noise = outputs(None), {}
    for node in nodes:
        pairs = zip(exact, outputs(node), strict=True)
        noise[node] = sum(float(sample_noise(a, b).mean()) for a, b in pairs if a.size)
        options.announce("weighing layers", len(noise), len(nodes))
    return noise


def _with_switches(graph: Graph, disturbances: Mapping[Node, Disturbance]) -> Graph:
    """A further input turns each disturbance on, so that one compilation serves for all."""
    nodes: list[Node] = []
    switches: list[Tensor] = []
    for node in graph.nodes:
        if node not in disturbances:
            nodes.append(node)
            continue
        builder, exact = Builder(), replace(node.outputs[0])
        nodes.append(replace(node, outputs=[exact]))
        error = builder.add("SUB", disturbances[node](builder, nodes[-1]), exact)
        switches.append(builder.input([1], name=f"switch {len(switches)}"))
        builder.add("ADD", exact, builder.add("MUL", error, switches[-1]))
        nodes += builder.graph().nodes
        nodes[-1].outputs = node.outputs
    return Graph(graph.inputs + switches, graph.outputs, nodes)
