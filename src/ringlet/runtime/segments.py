"""Runs of nodes whose shapes follow from what is known when the first of them starts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from ringlet.errors import ExecutionError
from ringlet.graph import Array, Graph, Model, Node, Tensor
from ringlet.ops.core import bind
from ringlet.verification import check_results
from ringlet.verification.calls import Calls
from ringlet.verification.report import Report
from ringlet.verification.structure import GraphResolver, is_deferred

Values = Mapping[Tensor, Array]

_FIRST_LENGTH = 32


@dataclass(frozen=True, eq=False)
class Segment:
    """Part of a resolved graph."""

    graph: Graph
    start: int
    end: int

    @staticmethod
    def longest(graph: Graph, start: int, values: Values) -> Segment:
        """It is empty if the host must run the node at `start`.

        A node whose code depends on values stands alone, so that a new value costs little.
        """
        limit = start + 1 if Segment(graph, start, start + 1).specialised else len(graph.nodes)
        # Resolving copies the nodes, so looking at all the rest each time would be quadratic.
        length = _FIRST_LENGTH
        while True:
            trial = Segment(graph, start, min(start + length, limit))
            end = start + len(trial.resolved(values).nodes)
            if end < trial.end or end == limit:
                return replace(trial, end=end)
            length *= 4

    @property
    def nodes(self) -> list[Node]:
        return self.graph.nodes[self.start : self.end]

    @cached_property
    def specialised(self) -> list[Tensor]:
        """Static operands whose values have arrived at run time."""
        static = [tensor for node in self.nodes[:1] for tensor in bind(node).static_inputs()]
        return [tensor for tensor in static if not tensor.is_constant]

    @cached_property
    def inputs(self) -> list[Tensor]:
        known = {*self.specialised, *(tensor for node in self.nodes for tensor in node.outputs)}
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.present_inputs)
        return [
            each
            for each in read
            if each not in known and not (each.is_constant or each.is_variable)
        ]

    @cached_property
    def outputs(self) -> list[Tensor]:
        later = self.graph.nodes[self.end :]
        read = {*self.graph.outputs, *(tensor for node in later for tensor in node.present_inputs)}
        return [tensor for node in self.nodes for tensor in node.outputs if tensor in read]

    def key(self, values: Values) -> Hashable:
        """All that the code depends on."""
        shapes = [values[tensor].shape for tensor in self.inputs]
        return self, *shapes, *[(values[t].shape, values[t].tobytes()) for t in self.specialised]

    def resolved(self, values: Values) -> Graph:
        """A verified copy for these values, which stops before a node that they leave open."""
        part = Graph(self.inputs, self.outputs, self.nodes)
        graph = part.copy()
        twins = dict(zip(part.tensors(), graph.declared, strict=True))
        for tensor in self.inputs + self.specialised:
            twins[tensor].shape = values[tensor].shape
        for tensor in self.specialised:
            twins[tensor].data = values[tensor].copy()

        calls, report = Calls(), Report(Model([]))
        resolver = GraphResolver(graph, report, calls)
        resolver.is_open = True
        graph.nodes = list(takewhile(lambda node: not is_deferred(node), resolver.steps()))
        check_results(Model([graph, *calls.copies]), report)
        if errors := report.errors:
            first = errors[0]
            raise ExecutionError(f"{first.place}: with these inputs, {first.message}")
        return graph
