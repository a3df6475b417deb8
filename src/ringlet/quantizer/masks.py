"""Huge values that only stand for "leave this out", and so must not decide a range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ringlet.graph import Array, DType, Graph, Model, Tensor
from ringlet.ops.core import bind
from ringlet.quantizer.forms import hands_on, real_inputs
from ringlet.quantizer.probes import HUGE, Field
from ringlet.quantizer.ranges import Span, Spans

# No data is this large, so such a fill saturates whatever reads it.
_BOUNDLESS = 1e30
# What calibration computes with in place of a lower mask, so that its sums stay finite.
STAND_IN = 2.0**40
# A mask lies at least this many times further out than it needs to.
_LEAST_GAP = 8


class Masks:
    def __init__(self, model: Model) -> None:
        # Tensors that only lead to softmaxes, each with the inputs of those softmaxes.
        self.suspects: dict[Tensor, set[Tensor]] = {}
        # Tensors that hold a huge fill, each with the data beside it, in the order of execution.
        self.filled: dict[Tensor, list[Tensor]] = {}
        self._distances: dict[Tensor, float] = {}
        for graph in model.graphs:
            self._find_suspects(graph)
            self._find_fills(graph)

    def _find_suspects(self, graph: Graph) -> None:
        leads: dict[Tensor, set[Tensor]] = {}
        cleared = set(graph.outputs)
        for node in reversed(graph.nodes):
            operator = bind(node)
            distance = operator.negligible_distance()
            passes = operator.passes_masks or hands_on(operator)
            ends = {end for tensor in node.outputs for end in leads.get(tensor, ())}
            for _, _, tensor in real_inputs(operator):
                if distance:
                    leads.setdefault(tensor, set()).add(tensor)
                    self._distances[tensor] = max(distance, self._distances.get(tensor, 0))
                elif passes and ends and cleared.isdisjoint(node.outputs):
                    leads.setdefault(tensor, set()).update(ends)
                else:
                    cleared.add(tensor)
        self.suspects |= {tensor: ends for tensor, ends in leads.items() if tensor not in cleared}

    def _find_fills(self, graph: Graph) -> None:
        consumers, outputs = graph.consumers(), set(graph.outputs)
        for node in graph.nodes:
            operator = bind(node)
            inputs = [tensor for _, _, tensor in real_inputs(operator)]
            data = [tensor for tensor in inputs if not tensor.is_constant]
            if not (data and hands_on(operator)) or operator.negligible_distance() is not None:
                continue
            fills = [Span.of(tensor.real_values()) for tensor in inputs if tensor.is_constant]
            for output in node.outputs:
                if output.dtype is not DType.FLOAT32 or output in self.suspects:
                    continue
                is_ignored = output not in outputs and all(
                    bind(reader).negligible_distance() == 0 for reader in consumers[output]
                )
                if any(each in self.filled for each in data) or any(
                    fill.reach >= _BOUNDLESS or (is_ignored and fill.high <= -HUGE)
                    for fill in fills
                ):
                    self.filled[output] = data

    def narrowed(
        self, findings: Mapping[Tensor, Array], spans: Spans, value: float | None
    ) -> Spans:
        """The ranges to use in place of `spans`. `value` is the caller's choice for a mask."""
        constants = [tensor for tensor in self.suspects if tensor.is_constant]
        findings = {**findings, **{tensor: _findings_of(tensor) for tensor in constants}}
        before: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in filter(findings.__contains__, self.suspects):
            for end in self.suspects[tensor]:
                before[end].append(tensor)
        factors = {end: self._factor(end, before[end], findings, value) for end in self._distances}
        result: Spans = {}
        for tensor, ends in self.suspects.items():
            found = findings.get(tensor)
            factor = max(factors[end] for end in ends)
            if found is None or factor == 1 or np.isinf(found[Field.LEAST_HUGE]):
                continue
            (low, high), mask = _modest(found), float(found[Field.LEAST_HUGE]) * factor
            if ends == {tensor} and value is None:
                # Here the mask has met the logits, and may saturate.
                mask = self._distances[tensor] - low
            result[tensor] = Span(
                min(low, -mask) if found[Field.LOW] <= -HUGE else low,
                max(high, mask) if found[Field.NEGATED_HIGH] <= -HUGE else high,
            )
        for tensor, data in self.filled.items():
            if known := [span for each in data if (span := result.get(each, spans.get(each)))]:
                result[tensor] = Span.hull(known)
        return result

    def _factor(
        self,
        end: Tensor,
        before: list[Tensor],
        findings: Mapping[Tensor, Array],
        value: float | None,
    ) -> float:
        """How much the huge values on the way to one softmax can shrink; 1 if they are no mask."""
        found = findings.get(end) if end in self.suspects else None
        if found is None or found[Field.LOW] > -HUGE or found[Field.NEGATED_HIGH] <= -HUGE:
            return 1
        # A masked logit may have been greater than any that was left.
        sized = [_modest(findings[each]) for each in before if each.size == end.size]
        highest = max(span.high for span in sized)
        needed = highest - _modest(found).low + self._distances[end]
        seen = float(found[Field.LEAST_HUGE])
        return (-value if value else needed) / seen if seen >= _LEAST_GAP * needed else 1


def _modest(found: Array) -> Span:
    return Span(float(found[Field.MODEST_LOW]), -float(found[Field.NEGATED_MODEST_HIGH])).with_zero


def _findings_of(constant: Tensor) -> Array:
    values = constant.real_values().clip(-STAND_IN, STAND_IN)
    modest, huge = values[np.abs(values) < HUGE], values[np.abs(values) >= HUGE]
    return np.array([v.min(initial=np.inf) for v in (values, -values, modest, -modest, abs(huge))])
