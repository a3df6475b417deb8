"""Chooses ranges by the error that they cause: clipping on one side, rounding on the other."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ringlet.graph import Array, DType, Tensor
from ringlet.ops.core import Scales, bind
from ringlet.ops.softmax import Softmax
from ringlet.quantizer.forms import hands_on
from ringlet.quantizer.ranges import Span
from ringlet.quantizer.refinement.draft import Draft
from ringlet.quantizer.refinement.linear import output_limits
from ringlet.quantizer.refinement.observing import STEPS, Observation, some_of
from ringlet.quantizer.reservoir import OUTLIER_RATIO

_FRACTIONS = 2.0 ** -np.linspace(0, 10, 161)
# In 16 bits, a lost bit costs far less than one clipped value.
_WIDE_HEADROOM = 2.0
# Callers depend on an input's parameters, so only gross outliers may change them.
_LEAST_INPUT_SHRINKING = 2.0
_NEARLY_A_TIE = 0.45
_MOST_LOGITS = 1 << 14
_SHIFTS = (-1.0, 0.0, 1.0)
# Fewer show no tail: ranges fitted to them came out two to four times too wide.
_ENOUGH_SAMPLES = 16
# A few long samples can still show that a range may shrink.
_ENOUGH_ROWS = 4096


def choose_ranges(draft: Draft) -> None:
    graph, narrow, whole = draft.graph, draft.eight_bit_tensors(), _never_clipped(draft)
    producers, consumers, inputs = graph.producers(), graph.consumers(), set(graph.inputs)
    for tensor, observation in draft.observations.items():
        seen, readers = draft.spans[tensor], list(map(bind, consumers[tensor]))
        limits = output_limits(bind(producers[tensor])) if tensor in producers else seen
        low, high = _limited(draft, tensor, observation.expected_extremes, limits)
        expected = Span(float(low.min()), float(high.max()))
        # All samples went into `seen`: those that were not observed, and also gross outliers.
        if tensor in draft.gains or seen.width > OUTLIER_RATIO * expected.width > 0:
            seen = expected
        else:
            seen = Span(*map(float, _limited(draft, tensor, np.array(seen), limits)))
        if tensor not in narrow:
            span = Span(*np.clip(np.multiply(seen, _WIDE_HEADROOM), *limits).tolist())
        elif tensor not in whole and len(readers) == 1 and isinstance(readers[0], Softmax):
            span = _for_softmax(observation, Span.hull([seen, expected]), readers[0].beta)
        elif tensor not in draft.gains and len(observation.highs) < _ENOUGH_SAMPLES:
            is_known = tensor not in whole and observation.independent_rows >= _ENOUGH_ROWS
            span = _least_error(observation, *np.array(seen)[:, None]) if is_known else seen
        elif tensor in whole:
            ends = _limited(draft, tensor, observation.pooled_extremes(), limits)
            span = Span.hull([seen, Span(*map(float, ends))])
        else:
            span = _least_error(observation, np.append(low, seen.low), np.append(high, seen.high))
        if tensor in inputs and span.width * _LEAST_INPUT_SHRINKING > seen.width:
            span = _off_the_ties(observation, seen) if tensor in narrow else seen
        draft.spans[tensor] = span
    _hand_ranges_back(draft)


def _hand_ranges_back(draft: Draft) -> None:
    """Where an operator only picks among its input's values, its output says which matter."""
    graph, consumers = draft.graph, draft.graph.consumers()
    ports = {*graph.inputs, *graph.outputs}
    for node in reversed(graph.nodes):
        operator = bind(node)
        picks = operator.scales is Scales.KEPT or operator.negligible_distance() == 0
        if picks and len(node.outputs) == 1:
            source, result = node.present_inputs[0], node.outputs[0]
            is_inner = consumers[source] == [node] and source not in ports
            if is_inner and source in draft.observations and result in draft.observations:
                draft.spans[source] = draft.spans[result]


def _off_the_ties(observation: Observation, seen: Span) -> Span:
    """Pixels scaled to [-1, 1] all lie halfway between two codes. One more step ends that."""
    steps = observation.rows * (STEPS / (seen.with_zero.width or 1.0))
    if np.abs(steps - np.rint(steps)).mean() < _NEARLY_A_TIE:
        return seen
    return Span(seen.low * STEPS / (STEPS - 1), seen.high * STEPS / (STEPS - 1))


def _limited(
    draft: Draft, tensor: Tensor, ends: Iterable[Array], limits: tuple[float, float]
) -> tuple[Array, Array]:
    visible = draft.visible.get(tensor, limits)
    low, high = (np.clip(np.clip(end, *visible), *limits) for end in ends)
    return low, high


def _never_clipped(draft: Draft) -> set[Tensor]:
    """Where the order of the largest values may be the whole result."""
    whole = set(draft.graph.outputs)
    for node in reversed(draft.graph.nodes):
        is_handed_on = hands_on(bind(node)) and not whole.isdisjoint(node.outputs)
        if is_handed_on or all(tensor.dtype is not DType.FLOAT32 for tensor in node.outputs):
            whole.update(node.present_inputs)
    return whole


def _least_error(observation: Observation, lows: Array, highs: Array) -> Span:
    values, weight = observation.rows.reshape(-1), observation.weight / observation.cluster
    below, low_errors = _tail(-values, weight, -observation.lows, -lows)
    above, high_errors = _tail(values, weight, observation.highs, highs)
    # Zero has a code of its own.
    rounded = np.count_nonzero(values) * weight
    errors = rounded * (np.add.outer(below, above) / STEPS) ** 2 / 12
    errors += np.add.outer(low_errors, high_errors)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Span(0.0 - float(below[low]), float(above[high]))


def _tail(values: Array, weight: float, peaks: Array, expected: Array) -> tuple[Array, Array]:
    """Places to clip the positive values, and the sum of squared errors for each.

    The random rows miss rare values, and the samples' peaks miss common ones.
    """
    ends = max(float(expected.max()), 0.0) * _FRACTIONS
    rare = _excess(peaks.reshape(-1), ends) + _excess(expected, ends)
    return ends, np.maximum(_excess(values, ends) * weight, rare)


def _excess(values: Array, ends: Array) -> Array:
    """For each end, the sum of the squares by which the values pass it."""
    ordered = np.sort(values[values > 0]).astype(np.float64)
    counts = len(ordered) - np.searchsorted(ordered, ends)
    sums, squares = (np.r_[0, np.cumsum(ordered[::-1] ** power)][counts] for power in (1, 2))
    return np.asarray(np.maximum(squares - 2 * ends * sums + counts * ends**2, 0))


def _for_softmax(observation: Observation, seen: Span, beta: float) -> Span:
    """By the error of the probabilities, to which only the few greatest of a row matter."""
    rows = observation.rows
    rows = rows[some_of(len(rows), max(_MOST_LOGITS // rows.shape[1], 64))].astype(np.float64)
    # A shift leaves the probabilities as they are, and stands in for rows that were not seen.
    rows = np.concatenate([rows + shift * rows.max(axis=1).std() for shift in _SHIFTS])

    def softmax(logits: Array) -> Array:
        powers = np.exp(beta * logits - (beta * logits).max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    p = softmax(rows)
    # The squares of the Jacobian's entries, summed.
    slope = beta**2 * (p**2 * (1 - 2 * p + (p**2).sum(axis=1, keepdims=True))).sum()

    def error(span: Span) -> float:
        clipping = ((softmax(rows.clip(*span)) - p) ** 2).sum()
        return float(clipping + slope * (span.width / STEPS) ** 2 / 12)

    # A few samples say little of where the greatest logits of others will lie.
    least = 1 - len(observation.highs) / _ENOUGH_SAMPLES
    fractions = [each for each in (*np.linspace(1, 0.1, 19).tolist(), 0.0) if each >= least]
    low, high = seen.with_zero
    low = min((low * f for f in fractions), key=lambda end: error(Span(end, high)))
    high = min((high * f for f in fractions if f), key=lambda end: error(Span(low, end)))
    return Span(low, high)
