"""One entry point of a model that is being refined."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from ringlet.graph import Array, Graph, Node, Tensor
from ringlet.quantizer.forms import Precisions
from ringlet.quantizer.ranges import Spans
from ringlet.quantizer.refinement.observing import Observations
from ringlet.quantizer.refinement.walking import NodeRunner
from ringlet.quantizer.visibility import visibility

EVERYTHING = (-math.inf, math.inf)


@dataclass
class Draft:
    """The steps edit the graph, and keep the other fields true of it."""

    graph: Graph
    precisions: Precisions
    spans: Spans
    # Only of the tensors whose ranges are the recipe's to choose.
    observations: Observations
    # Weights that several layers read. A copy for each would cost flash.
    shared: Set[Tensor]
    runner: NodeRunner
    # The inputs and outputs that callers see in 8 bits.
    narrow_ports: Set[Tensor] = frozenset()
    # Beyond these limits, for the tensor or for each channel, its readers see no difference.
    visible: dict[Tensor, tuple[Array | float, Array | float]] = field(default_factory=dict)
    # The factor by which each channel differs from that of the float model.
    gains: dict[Tensor, Array] = field(default_factory=dict)

    def eight_bit_tensors(self) -> set[Tensor]:
        """Those that some layer writes or reads in 8 bits."""
        nodes = [node for node in self.graph.nodes if self.is_eight_bit(node)]
        return {t for node in nodes for t in node.present_inputs + node.outputs} | {
            *self.narrow_ports
        }

    def is_eight_bit(self, node: Node) -> bool:
        return node in self.precisions and self.precisions[node].scheme.activations.bits == 8

    def narrow_to_visible(self) -> None:
        """Forgets the values that no reader can tell from smaller ones."""
        wide = {node for node in self.graph.nodes if not self.is_eight_bit(node)}
        inner = self.observations.keys() - self.graph.inputs
        for tensor, (low, high, _) in visibility(self.graph, exact=wide).items():
            if tensor in inner and (low, high) != EVERYTHING:
                self.visible[tensor] = low, high
                self.observations[tensor] = self.observations[tensor].clipped(low, high)

    def rescale(self, tensor: Tensor, gains: Array) -> None:
        """Records that the graph now computes each channel times its gain."""
        self.observations[tensor] = self.observations[tensor].scaled(gains)
        self.gains[tensor] = self.gains.get(tensor, np.ones(tensor.shape[-1])) * gains
        if limits := self.visible.get(tensor):
            self.visible[tensor] = limits[0] * gains, limits[1] * gains
