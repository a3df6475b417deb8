"""Scales channels so that all use the codes of their tensor. Weights make and undo the gains."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ringlet.graph import Array, Node, Tensor
from ringlet.quantizer.refinement.balancing import Term, balanced_gains
from ringlet.quantizer.refinement.channels import PINNED, Channels
from ringlet.quantizer.refinement.draft import Draft
from ringlet.quantizer.refinement.linear import Linear
from ringlet.quantizer.refinement.observing import Observation
from ringlet.schemes import Granularity, Precision

_MOST_GAIN, _MOST_BELOW_MEDIAN = 256.0, 8.0
# Balancing leaves weak channels headroom of its own.
_SHARE_OF_SAFE_REACH = 0.5
# With 0, errors count alike in all channels; with 2, errors relative to their ranges do.
_EVENNESS = 1.5
# What a tensor's rounding counts for, by its bits. Weights count less, as they are compensated.
_ACTIVATION_WEIGHTS = {8: 1.0, 16: 0.01}
_WEIGHT_WEIGHTS = {4: 16.0, 8: 0.25, 16: 0.002}


def equalize(draft: Draft) -> None:
    channels = Channels(draft)
    if channels.count == 1 or not (terms := list(_terms(draft, channels))):
        return
    gains = balanced_gains(terms, *_bounds(draft, channels))
    for layer in channels.layers:
        into, out = (gains[channels.classes(t)] for t in _ends(layer))
        scale_layer(layer, into, out)
    for node, constant in channels.offsets:
        if ((own := gains[channels.classes(node.outputs[0])]) != 1).any():
            _replace_constant(node, constant, constant.real_values() * own)
    for tensor in draft.observations:
        if (own := gains[channels.classes(tensor)]).size and (own != 1).any():
            draft.rescale(tensor, own)


def scale_layer(layer: Linear, into: Array, out: Array) -> None:
    """Makes a layer take input channels that have the gains `into`, and give its own `out`."""
    operator = layer.operator
    if (into == 1).all() and (out == 1).all():
        return
    matrix = (
        layer.matrix * out.reshape(layer.groups, -1, 1) / into[layer.column_channels()][:, None]
    )
    if bias := operator.bias:
        _replace_constant(operator.node, bias.tensor, (layer.bias * out).reshape(bias.shape))
    _replace_constant(operator.node, operator.weights.tensor, layer.as_weights(matrix))


def _replace_constant(node: Node, old: Tensor, values: Array) -> None:
    new = Tensor.constant(old.name, values.astype(np.float32))
    node.inputs = [new if tensor is old else tensor for tensor in node.inputs]


def _ends(layer: Linear) -> tuple[Tensor, Tensor]:
    return layer.operator.input.tensor, layer.operator.output.tensor


def reaches(observation: Observation) -> tuple[Array, Array]:
    """Below and above zero. A channel that has stayed nearly silent may yet speak up."""
    low, high = observation.expected_extremes
    widths = high - low
    floor = max(widths.max() / _MOST_GAIN, np.median(widths) / _MOST_BELOW_MEDIAN, 1e-30)
    # A channel that swings both ways needs its reach on each side.
    sides = widths.sum() / (np.maximum(high, -low).sum() + 1e-30)
    floor = max(floor, _SHARE_OF_SAFE_REACH * sides * observation.least_safe_reach)
    activity = observation.activity
    if activity.any():
        floor = np.maximum(floor, (1 - activity) * np.quantile(widths[activity > 0], 0.75))
    missing = np.maximum(floor - widths, 0) / (widths.sum() + 1e-30)
    return -low - missing * low.sum(), high + missing * high.sum()


def _terms(draft: Draft, channels: Channels) -> Iterator[Term]:
    narrow = draft.eight_bit_tensors()
    for tensor, observation in draft.observations.items():
        if (classes := channels.classes(tensor)).any():
            below, above = reaches(observation)
            weight = _ACTIVATION_WEIGHTS[8 if tensor in narrow else 16]
            importance = (below + above + 1e-30) ** -_EVENNESS
            yield Term(classes, np.full_like(classes, PINNED), below, above, importance, weight)
    for layer in channels.layers:
        if precision := draft.precisions.get(layer.operator.node):
            yield from _weight_terms(draft, channels, layer, precision)


def _weight_terms(
    draft: Draft, channels: Channels, layer: Linear, precision: Precision
) -> Iterator[Term]:
    source, result = _ends(layer)
    into, out = channels.classes(source), channels.classes(result)
    magnitudes = np.abs(layer.matrix, dtype=np.float64)
    weight = _WEIGHT_WEIGHTS[precision.weights.bits]
    rows = magnitudes.max(axis=2)
    floored = np.maximum(rows, rows.max() / _MOST_GAIN**2 + 1e-30)
    columns = layer.column_channels()
    if precision.granularity is Granularity.LAYER:
        is_depthwise = (columns == columns[:, :1]).all()
        down = np.repeat(into[columns[:, 0]], rows.shape[1]) * is_depthwise
        reach = floored.reshape(-1)
        yield Term(out, down, reach, reach, reach**-1, 4 * weight)
    if layer.groups == 1 and into.any():
        reach = np.zeros(len(into))
        np.maximum.at(reach, columns[0], np.sqrt(((magnitudes[0] / floored.T) ** 2).mean(axis=0)))
        power = np.square(draft.observations[source].rows, dtype=np.float64).mean(axis=0)
        yield Term(np.full_like(into, PINNED), into, reach, reach, power, weight)


def _bounds(draft: Draft, channels: Channels) -> tuple[Array, Array]:
    """Under a clamp, a channel may only grow, and only until it meets the limit."""
    least, most = np.full(channels.count, 1 / _MOST_GAIN), np.full(channels.count, _MOST_GAIN)
    for tensor, limits in channels.clamped.items():
        if (classes := channels.classes(tensor)).any():
            least[classes] = 1
            for reach, limit in zip(reaches(draft.observations[tensor]), limits, strict=True):
                if limit:
                    np.minimum.at(most, classes, np.maximum(abs(limit) / (reach + 1e-30), 1))
    least[PINNED] = most[PINNED] = 1
    return least, most
