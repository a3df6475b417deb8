"""Finds the tensors whose channels hold the float values times a gain, and those gains.

A quantizer may scale a channel in one layer's weights and undo that in the next. The file does not
say so. A gain is believed only if constants have changed to make it, and it explains the error.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ringlet.comparison.matching import Tap, weights_of
from ringlet.comparison.pairing import Pair
from ringlet.comparison.tracing import Trace
from ringlet.graph import Array, Node, Tensor
from ringlet.ops.conversion import Recoding
from ringlet.ops.core import Fixed, Moving, bind
from ringlet.quantizer.source import holds_codes

# Weights count as changed if they moved this far, beyond what rounding explains.
_LEAST_CHANGE = 0.05
# Gains must bring the error's energy down to this share.
_MOST_LEFT = 0.9


def suspects(pair: Pair, taps: list[Tap]) -> list[Tap]:
    """Those that changed constants may have rescaled. Inputs and outputs keep their meaning."""
    graph, writers = pair.quantized.graph, pair.reference.graph.producers()
    twins = {tap.node: writers.get(tap.reference) for tap in taps if not tap.converted}
    touched: set[Tensor] = set()
    for node in graph.nodes:
        inherits = touched.intersection(node.present_inputs)
        is_changed = inherits or ((twin := twins.get(node)) and _has_changed(node, twin))
        if is_changed and not isinstance(bind(node).scales, Fixed):
            touched.update(node.outputs)
    kept = set(graph.outputs)
    for node in reversed(graph.nodes):
        if isinstance(bind(node), Moving | Recoding) and kept.intersection(node.outputs):
            kept.update(node.present_inputs)
    touched -= kept
    return [tap for tap in taps if tap.tensor in touched and tap.tensor.rank and not tap.converted]


def with_conversions(gains: dict[Tensor, Array], taps: list[Tap]) -> dict[Tensor, Array]:
    """A conversion's result has the gains of its source."""
    result = dict(gains)
    for tap in taps:
        if tap.converted and tap.converted in result:
            result[tap.tensor] = result[tap.converted]
    return result


def _has_changed(node: Node, twin: Node) -> bool:
    ours, theirs = _factor(node), _factor(twin)
    if not (ours and theirs and ours.shape == theirs.shape):
        return ours is not None
    old = theirs.real_values().astype(np.float64)
    steps = ours.quant.broadcast(ours.rank)[0] if ours.quant and holds_codes(ours) else 0
    with np.errstate(invalid="ignore"):
        moved = np.maximum(np.abs(ours.real_values() - old) - steps, 0)
        return bool(np.sum(moved**2) > _LEAST_CHANGE**2 * np.sum(old**2))


def _factor(node: Node) -> Tensor | None:
    """The constant that a gain would be folded into."""
    constants = (each for each in node.present_inputs if each.is_constant)
    real = (each for each in constants if each.dtype.is_float or holds_codes(each))
    return weights_of(node) or next(real, None)


def estimate_gains(taps: list[Tap], traces: Iterable[Trace]) -> dict[Tensor, Array]:
    """Along the last axis, for those of the tensors that have any."""
    sums = {tap: np.zeros((3, tap.tensor.shape[-1])) for tap in taps}
    for trace in traces:
        for tap, total in sums.items():
            exact = trace.exact[tap.reference].reshape(-1, total.shape[1])
            found = trace.found[tap.tensor].reshape(exact.shape)
            if holds_codes(tap.tensor):
                # A clipped value says nothing of its gain.
                codes, (first, last) = trace.codes[tap.tensor], tap.tensor.dtype.limits
                is_held = ((codes > first) & (codes < last)).reshape(exact.shape)
                exact, found = np.where(is_held, exact, 0), np.where(is_held, found, 0)
            factors = (exact, exact), (exact, found), (found, found)
            total += [np.einsum("ic,ic->c", a, b) for a, b in factors]
    fitted = {tap.tensor: _fitted(*total) for tap, total in sums.items()}
    return {tensor: gains for tensor, gains in fitted.items() if gains is not None}


def _fitted(exact: Array, mixed: Array, found: Array) -> Array | None:
    """From each channel's sums of products."""
    is_live = (exact > 0) & (found > 0)
    if not (is_live.any() and np.isfinite(exact + found).all()):
        return None
    with np.errstate(all="ignore"):
        # Regression ignores noise, but needs a channel that still follows the float one.
        follows = mixed > np.sqrt(exact * found / 2)
        gains = np.where(follows, mixed / exact, np.sqrt(found / exact))
    gains = np.where(is_live, gains, gains[is_live].max())
    before, after = (np.sum(found / g**2 - 2 * mixed / g + exact) for g in (1.0, gains))
    return gains.astype(np.float32) if after < _MOST_LEFT * before else None
