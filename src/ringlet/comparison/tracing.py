"""Runs both models so that every matched tensor can be seen. This takes two programs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ringlet.comparison.matching import Tap
from ringlet.comparison.pairing import Pair
from ringlet.graph import Array, DType, Graph, Node, Tensor
from ringlet.quantizer.running import run_batch
from ringlet.quantizer.source import alone
from ringlet.runtime import compile
from ringlet.runtime.tasks import Batch, pieces
from ringlet.runtime.values import own_values, real_values

# Arrays whose first axis counts samples.
Values = dict[Tensor, Array]

# Of activations at a time: enough samples to hide Python's share, and few enough for the cache.
_MOST_BYTES = 8 << 20


@dataclass(frozen=True)
class Trace:
    """Of some samples."""

    count: int
    # The quantized model's tensors, in their own types and as real values without gains.
    codes: Values
    found: Values
    # The reference's tensors: from the samples, and from the quantized layers' inputs.
    exact: Values
    local: Values


class _Program:
    def __init__(self, graph: Graph, shown: Iterable[Tensor], keeps_state: bool) -> None:
        inputs = set(graph.inputs)
        outputs = [each for each in dict.fromkeys(shown) if each not in inputs]
        self._graph, self._keeps_state = replace(graph, outputs=outputs), keeps_state
        self.engine = compile(alone(self._graph))

    def run(self, inputs: Values) -> Values:
        batch = [inputs[tensor] for tensor in self._graph.inputs]
        outputs = run_batch(self.engine, batch, self._keeps_state)
        return inputs | dict(zip(self._graph.outputs, outputs, strict=True))


class Tracer:
    """The reference gets a switch before each layer, which then reads the quantized model's values.

    So one program gives both what the whole model would compute, and what each layer would.
    """

    def __init__(self, pair: Pair, taps: list[Tap], keeps_state: bool) -> None:
        self._pair, self._taps = pair, taps
        graph, reference = pair.quantized.graph, pair.reference.graph
        self._feeds = _feeds(graph, taps)
        self._switch = Tensor("is local", DType.BOOL, ())
        switched, self._given = _with_switches(reference, self._feeds, self._switch)
        shown = [*reference.outputs, *(tap.reference for tap in taps)]
        self._quantized = _Program(graph, graph.outputs + [t.tensor for t in taps], keeps_state)
        self._exact = self._local = _Program(switched, shown, keeps_state)
        if keeps_state and self._exact.engine.is_stateful:
            self._local = _Program(switched, shown, keeps_state)

    def reset(self) -> None:
        for program in (self._quantized, self._exact, self._local):
            program.engine.reset()

    def tasks(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        step = _MOST_BYTES // (4 * sum(tap.tensor.size for tap in self._taps) + 1) + 1
        return pieces(batches, step)

    def trace(self, task: Batch, gains: Mapping[Tensor, Array], is_brief: bool = False) -> Trace:
        """`task` has real values for the inputs of the quantized model.

        A brief trace has no local values, and its exact ones start from the quantized inputs.
        """
        count, inputs = len(task[0]), self._pair.quantized.graph.inputs
        codes = self._quantized.run(_encoded(dict(zip(inputs, task, strict=True))))
        found = {tensor: real_values(values, tensor) for tensor, values in codes.items()}
        for tensor, gain in gains.items():
            found[tensor] = found[tensor] / gain
        samples = dict(zip(self._pair.inputs, task, strict=True))
        fed = {reference: found[tensor] for reference, tensor in self._feeds.items()}
        given = _encoded({twin: fed[tensor] for tensor, twin in self._given.items()})

        def run(program: _Program, inputs: Values, is_local: bool) -> Values:
            switch = {self._switch: np.full(count, is_local)}
            results = program.run(_encoded(inputs) | given | switch)
            return {tensor: real_values(values, tensor) for tensor, values in results.items()}

        rounded = {tensor: fed.get(tensor, values) for tensor, values in samples.items()}
        exact = run(self._exact, rounded if is_brief else samples, False)
        local = {} if is_brief else run(self._local, rounded, True)
        return Trace(count, codes, found, exact, local)


def _encoded(values: Values) -> Values:
    return {tensor: own_values(real, tensor) for tensor, real in values.items()}


def _feeds(graph: Graph, taps: list[Tap]) -> dict[Tensor, Tensor]:
    """For each tensor of the reference, the first of its forms that a quantized layer reads."""
    conversions = {tap.node for tap in taps if tap.converted}
    read = {t for node in graph.nodes if node not in conversions for t in node.present_inputs}
    return {tap.reference: tap.tensor for tap in reversed(taps) if tap.tensor in read}


def _with_switches(
    graph: Graph, fed: Mapping[Tensor, Tensor], switch: Tensor
) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Also gives the further input for each of the fed tensors that a node writes."""
    nodes: list[Node] = []
    given: dict[Tensor, Tensor] = {}
    chosen: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        nodes.append(
            replace(node, inputs=[each and chosen.get(each, each) for each in node.inputs])
        )
        for tensor in filter(fed.__contains__, node.outputs):
            given[tensor] = replace(tensor, name=f"given {len(given)}")
            chosen[tensor] = replace(tensor)
            nodes.append(Node("SELECT_V2", [switch, given[tensor], tensor], [chosen[tensor]]))
    inputs = [*graph.inputs, switch, *given.values()]
    return replace(graph, inputs=inputs, nodes=nodes), given
