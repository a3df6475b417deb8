"""Cuts graphs into segments, and compiles each for the shapes and values that arrive."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from ringlet.compiler.native import compile_graph
from ringlet.graph import Graph, Node, Tensor, ports
from ringlet.ops.control_flow import Calling
from ringlet.ops.core import Fault, bind
from ringlet.ops.filtering import Filtering
from ringlet.program import Program
from ringlet.runtime.cache import Entry
from ringlet.runtime.recent import Recent
from ringlet.runtime.runner import Accelerator, Pool, SessionPool
from ringlet.runtime.segments import Segment, Values
from ringlet.runtime.state import State
from ringlet.targets import Target

# Each program counts as at least the second, so 1,024 are kept at most.
_MOST_BYTES_KEPT, _LEAST_BYTES = 256 << 20, 256 << 10


class Stages:
    """The segments of a model's graphs, and the programs that they were last compiled to."""

    def __init__(
        self,
        target: Target,
        state: State,
        threads: int,
        device: Accelerator | None,
        entry: Entry | None,
    ) -> None:
        """Only a graph whose segments are always the same has an `entry` in the cache."""
        self._entry = entry
        self.target, self.state, self._threads, self.device = target, state, threads, device
        self._segments: dict[tuple[Graph, int], Segment] = {}
        self._hosted: dict[Node, Calling | Filtering] = {}
        self._compiled = Recent(_MOST_BYTES_KEPT, _cost)

    def stage(self, graph: Graph, start: int, values: Values) -> tuple[Segment, Pool | None]:
        """What runs next. There is no program if the host must run the node at `start`."""
        if (segment := self._segments.get((graph, start))) is None:
            segment = self._segments[graph, start] = Segment.longest(graph, start, values)
        if segment.end == start:
            return segment, None
        return self._compiled.get(segment.key(values), lambda: self._compile(segment, values))

    def hosted(self, node: Node) -> Calling | Filtering:
        if node not in self._hosted:
            operator = bind(node)
            if not isinstance(operator, Calling | Filtering):
                raise Fault("shape", "its indices change in number; expected a fixed number")
            self._hosted[node] = operator
        return self._hosted[node]

    def reader(self, variable: Tensor) -> Pool | None:
        """A program that only gives the present value."""
        graph = Graph([], [variable], [])
        return self._compiled.get(variable, lambda: (Segment(graph, 0, 0), self._load(graph)))[1]

    def pools(self) -> list[Pool]:
        return [pool for _, pool in self._compiled.values() if pool]

    def _compile(self, segment: Segment, values: Values) -> tuple[Segment, Pool | None]:
        graph = segment.resolved(values)
        if self.device and graph.nodes:
            graph.nodes = list(next(groupby(graph.nodes, self.device.can_run))[1])
        if (end := segment.start + len(graph.nodes)) < segment.end:
            # With other shapes, the branches of an IF agreed, for example.
            shorter = replace(segment, end=end)
            return self._compile(shorter, values) if graph.nodes else (shorter, None)
        return segment, self._load(graph, self._entry and self._entry.part(segment.start))

    def _load(self, graph: Graph, entry: Entry | None = None) -> Pool:
        device = self.device if self.device and all(map(self.device.can_run, graph.nodes)) else None
        if not (program := entry and entry.load()):
            program = self._program(graph, device)
            if entry:
                entry.store(program)
        if device:
            return device.load(program, self.state)
        return SessionPool(program, self.state, self._threads)

    def _program(self, graph: Graph, device: Accelerator | None) -> Program:
        ends = ports(graph.inputs, {}), ports(graph.outputs, {})
        if device:
            return device.compile(graph, *ends)
        program = compile_graph(graph, *ends, self.target)
        if self.device:
            program.layers[:] = [replace(layer, is_on_host=True) for layer in program.layers]
        return program


def _cost(stage: tuple[Segment, Pool | None]) -> int:
    return max(stage[1].memory_bytes if stage[1] else 0, _LEAST_BYTES)
