"""Runs a graph whose shapes depend on data, compiling each segment once its shapes are known."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from time import perf_counter

import numpy as np

from ringlet.compiler.description import describe
from ringlet.errors import ExecutionError
from ringlet.graph import Array, Graph, Node, Port, Tensor
from ringlet.graph.origin import origin
from ringlet.ops.control_flow import Calling
from ringlet.ops.core import Fault, bind
from ringlet.ops.filtering import Filtering
from ringlet.program import Layer, Signatures
from ringlet.runtime import watch
from ringlet.runtime.arrays import dense, joined
from ringlet.runtime.runner import Pool, SessionPool, largest_batch
from ringlet.runtime.segments import Values
from ringlet.runtime.session import Session
from ringlet.runtime.stages import Stages
from ringlet.verification.structure import is_deferred

# What the host spends on an inference, roughly; the segments are unknown beforehand.
_CYCLES = 300_000


class StagedRunner:
    def __init__(
        self,
        graph: Graph,
        inputs: list[Port],
        outputs: list[Port],
        signatures: Signatures,
        stages: Stages,
    ) -> None:
        self.inputs, self.outputs, self.signatures = inputs, outputs, signatures
        self.isa = stages.device.label if stages.device else stages.target.name
        self.cycles, self.batch = float(_CYCLES), 1
        self.idle: list[Session] = []
        self.layers: list[Layer] = []
        self._graph, self._stages = graph, stages
        graphs = list(_with_subgraphs(graph))
        for each in graphs:
            # The verifier has computed these.
            each.nodes = [n for n in each.nodes if not any(t.is_constant for t in n.outputs)]
        self.is_stateful = any(_has_state(node) for each in graphs for node in each.nodes)
        if inputs and not self.is_stateful and not any(map(is_deferred, graph.nodes)):
            results = [tensor for node in graph.nodes for tensor in node.outputs]
            size = sum(tensor.size * tensor.dtype.numpy.itemsize for tensor in results)
            self.batch = largest_batch(size)

    @property
    def arena_bytes(self) -> int:
        return max((pool.arena_bytes for pool in self._stages.pools()), default=0)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, _Inference(self._stages))

    def run_samples(self, inputs: Sequence[Array], count: int, alone: bool = False) -> list[Array]:
        if not count:
            return [np.empty((0, *port.shape), port.dtype.numpy) for port in self.outputs]
        with self._lock():
            results = [
                self._run_together([array[first : first + self.batch] for array in inputs])
                for first in range(0, count, self.batch)
            ]
        return [joined(list(parts)) for parts in zip(*results, strict=True)]

    def time_layers(self, inputs: Sequence[Array]) -> list[float]:
        """A layer that runs many times, or in many forms, is listed once with its total."""
        inference = _TimedInference(self._stages)
        self._run(inputs, inference)
        self.layers = [layer for layer, _ in inference.totals.values()]
        return [time for _, time in inference.totals.values()]

    def scramble(self) -> None:
        for pool in self._stages.pools():
            pool.scramble()

    def _run_together(self, inputs: Sequence[Array]) -> list[Array]:
        if not inputs or len(inputs[0]) == 1:
            return [each[np.newaxis] for each in self.run([array[0, ...] for array in inputs])]
        return self._run(inputs, _BatchedInference(self._stages, len(inputs[0])))

    def _run(self, inputs: Sequence[Array], inference: _Inference) -> list[Array]:
        with self._lock():
            outputs = inference.run_graph(self._graph, inputs)
        # An output may be an input, a constant or a small part of a large array.
        return [array.copy() for array in outputs]

    def _lock(self) -> AbstractContextManager[object]:
        return self._stages.state.lock if self.is_stateful else nullcontext()


class _Inference:
    def __init__(self, stages: Stages) -> None:
        self._stages = stages

    def run_graph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        watch.check()
        values = dict(zip(graph.inputs, inputs, strict=True))
        position = 0
        while position < len(graph.nodes):
            node = graph.nodes[position]
            segment, pool = self._stages.stage(graph, position, self._of_one_sample(values))
            if pool is None:
                values.update(zip(node.outputs, self._run_on_host(node, values), strict=True))
                position += 1
            else:
                if pool.is_stateful and isinstance(pool, SessionPool):
                    self._stages.state.bring_home()
                outputs = self._run_segment(pool, [values[tensor] for tensor in segment.inputs])
                values.update(zip(segment.outputs, outputs, strict=True))
                position = segment.end
        return [self._value(tensor, values) for tensor in graph.outputs]

    def state(self, name: str, initial: Array) -> Array:
        self._stages.state.bring_home()
        return self._stages.state.piece(name, initial)

    def _of_one_sample(self, values: Values) -> Values:
        return values

    def _run_segment(self, pool: Pool, inputs: Sequence[Array]) -> list[Array]:
        return pool.run(inputs)

    def _run_on_host(self, node: Node, values: Values) -> list[Array]:
        inputs = [self._value(tensor, values) for tensor in node.present_inputs]
        try:
            return self._stages.hosted(node).run_on_host(self, inputs)
        except Fault as fault:
            subgraph, position = origin(node) or (None, None)
            place = f"subgraph {subgraph}, operator {position} ({node.operator})"
            raise ExecutionError(f"{place}: {fault}") from None

    def _value(self, tensor: Tensor, values: Values) -> Array:
        if tensor.is_variable and (reader := self._stages.reader(tensor)):
            return reader.run([])[0]
        if tensor in values:
            return values[tensor]
        assert tensor.data is not None
        return dense(tensor.data)


class _BatchedInference(_Inference):
    """For a graph of fixed shapes and no state. Values have a leading axis of samples."""

    def __init__(self, stages: Stages, count: int) -> None:
        super().__init__(stages)
        self._count = count

    def _of_one_sample(self, values: Values) -> Values:
        return {tensor: array[0, ...] for tensor, array in values.items()}

    def _run_segment(self, pool: Pool, inputs: Sequence[Array]) -> list[Array]:
        return pool.run_samples(inputs, self._count)

    def _value(self, tensor: Tensor, values: Values) -> Array:
        return np.broadcast_to(super()._value(tensor, values), (self._count, *tensor.shape))


class _TimedInference(_Inference):
    def __init__(self, stages: Stages) -> None:
        super().__init__(stages)
        self.totals: dict[object, tuple[Layer, float]] = {}

    def _run_segment(self, pool: Pool, inputs: Sequence[Array]) -> list[Array]:
        outputs, seconds = pool.run_timed(inputs)
        for layer, time in zip(pool.layers, seconds, strict=True):
            self._add(layer, time)
        return outputs

    def _run_on_host(self, node: Node, values: Values) -> list[Array]:
        start, counted = perf_counter(), self._total()
        outputs = super()._run_on_host(node, values)
        layer = replace(describe([node], 0, 0, []), is_on_host=self._stages.device is not None)
        # The layers of its subgraphs are listed themselves.
        self._add(layer, max(perf_counter() - start - (self._total() - counted), 0))
        return outputs

    def _add(self, layer: Layer, time: float) -> None:
        key = layer.subgraph, layer.index, layer.is_on_host
        self.totals[key] = layer, time + self.totals.get(key, (layer, 0))[1]

    def _total(self) -> float:
        return sum(time for _, time in self.totals.values())


def _with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for callee in node.subgraphs():
            yield from _with_subgraphs(callee)


def _has_state(node: Node) -> bool:
    operator = bind(node)
    return not (operator.is_pure or isinstance(operator, Calling | Filtering))
