"""Promotes few multiply-adds to 16 bits, so that the outputs reach a signal-to-noise ratio."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ringlet.builder import Builder
from ringlet.errors import QuantizationError
from ringlet.graph import Node, Tensor
from ringlet.ops.core import bind
from ringlet.quantizer.forms import hands_on, quantizable_parts
from ringlet.quantizer.refinement.linear import Linear
from ringlet.quantizer.refinement.recipe import Outcome
from ringlet.quantizer.refinement.sensitivity import Disturbance, sensitivities
from ringlet.quantizer.refinement.trials import Trials
from ringlet.schemes import Granularity, Origin

_MOST_ATTEMPTS = 5


def meet_error_budget(trials: Trials, decibels: float) -> Outcome:
    """Searches along one order of promotion, taking the noise as linear in what was predicted."""
    if (worse := trials.decibels(trials.first)) >= decibels:
        return trials.first
    default = trials.job.options.default
    wide = default.scheme.family[-1]
    choices, removed = _order_of_promotion(trials) if wide is not default.scheme else ([[]], [0.0])

    def attempt(count: int) -> tuple[Outcome, float]:
        outcome = trials.attempt([trials.setting(name, dtype=wide.name) for name in choices[count]])
        return outcome, trials.decibels(outcome)

    low, high = 0, len(choices) - 1
    passing, better = attempt(high) if high else (trials.first, worse)
    if better < decibels:
        raise QuantizationError(
            f"min_snr is {decibels:g} dB, but with all that can be in 16 bits the worst output "
            f"reliably reaches only {max(better, worse):.1f} dB; ask for less, or widen the "
            "inputs and outputs with input_type and output_type"
        )
    for _ in range(_MOST_ATTEMPTS):
        if high - low < 2:
            break
        most, wanted, least = 10 ** (np.array([worse, decibels, better]) / -10)
        guess = removed[low] + (removed[high] - removed[low]) * (most - wanted) / (most - least)
        # Predictions flatten out towards the end, so a guess must also shrink the interval.
        margin = max((high - low) // 5, 1)
        count = int(np.clip(np.searchsorted(removed, guess), low + margin, high - margin))
        outcome, reached = attempt(count)
        if reached >= decibels:
            high, passing, better = count, outcome, reached
        else:
            low, worse = count, reached
    return passing


def _order_of_promotion(trials: Trials) -> tuple[list[list[str]], list[float]]:
    """Growing lists of layers, each with the noise that it is predicted to remove."""
    job, default = trials.first.job, trials.job.options.default
    granularity = (
        Granularity.CHANNEL if default.scheme.origin is Origin.ONE else default.granularity
    )
    wide = replace(default, scheme=default.scheme.family[-1], granularity=granularity)
    costs: dict[str, int] = {}
    names: dict[Node, str] = {}
    for node in job.forms.precisions:
        if (name := trials.layer_name(node)) and quantizable_parts(node, wide):
            names[node], costs[name] = name, costs.get(name, 0) + _multiply_adds(node)
    pending: list[tuple[float, set[str]]] = []
    for position, subset in trials.refiner.learning.items():
        graph = job.entries[position].graph
        disturbances: dict[Node, Disturbance] = {
            node: partial(_rounding, quant.scale)
            for node in graph.nodes
            if node in names and len(node.outputs) == 1 and node.outputs[0] in job.calibration.seen
            if not hands_on(bind(node)) and (quant := job.plan.forms[node.outputs[0]].quant)
        }
        consumers = graph.consumers()
        for node, noise in sensitivities(graph, disturbances, subset.inputs, job.options).items():
            pending.append((noise, {names[n] for n in _holders(node, consumers) if n in names}))
    chosen: set[str] = set()
    choices: list[list[str]] = [[]]
    removed = [0.0]
    while pending:
        _, best = max(
            pending, key=lambda p: p[0] / (1 + sum(map(costs.__getitem__, p[1] - chosen)))
        )
        chosen |= best
        choices.append([name for name in costs if name in chosen])
        removed.append(removed[-1] + sum(noise for noise, layers in pending if layers <= chosen))
        pending = [each for each in pending if not each[1] <= chosen]
    if len(chosen) < len(costs):
        return [*choices, list(costs)], [*removed, removed[-1]]
    return choices, removed


def _rounding(scale: float, builder: Builder, node: Node) -> Tensor:
    steps = builder.add("ROUND", builder.add("MUL", node.outputs[0], 1 / scale))
    result: Tensor = builder.add("MUL", steps, scale)
    return result


def _holders(node: Node, consumers: Mapping[Tensor, list[Node]]) -> list[Node]:
    """All that must be wide for the node's output to reach its readers in 16 bits."""
    holders, known = [node], {node}
    for holder in holders:
        if holder is node or hands_on(bind(holder)):
            readers = dict.fromkeys(each for t in holder.outputs for each in consumers[t])
            holders += [each for each in readers if each not in known]
            known.update(readers)
    return holders


def _multiply_adds(node: Node) -> int:
    layer = Linear.of(node)
    return sum(tensor.size for tensor in node.outputs) * (layer.matrix.shape[2] if layer else 1)
