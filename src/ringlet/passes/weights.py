"""Keeping integer weights small in models that compute in float."""

from __future__ import annotations

from ringlet.graph import Graph, Tensor
from ringlet.ops.core import bind
from ringlet.ops.weighted import WEIGHT_TYPES, Weighted


def absorb_dequantizing(graph: Graph) -> None:
    """Layers read the codes of their weights, and not the floats that a DEQUANTIZE makes."""
    conversions = (node for node in graph.nodes if node.operator == "DEQUANTIZE")
    sources = {node.outputs[0]: node.present_inputs[0] for node in conversions}
    for node in graph.nodes:
        if sources.keys().isdisjoint(node.inputs) or not isinstance(layer := bind(node), Weighted):
            continue
        codes = sources.get(layer.weights.tensor)
        is_shuffled = node.options.get("weights_format", "DEFAULT") != "DEFAULT"
        if codes and not is_shuffled and _suit(codes, layer.channel_axis):
            node.inputs[layer.slots_of(is_output=False).index(type(layer).weights)] = codes


def _suit(codes: Tensor, channel_axis: int) -> bool:
    """Layers take some uint8 weights for int8, which DEQUANTIZE does not."""
    is_narrow = codes.dtype in WEIGHT_TYPES and codes.dtype.is_signed and codes.dtype.bits <= 8
    if not (codes.is_constant and codes.quant and is_narrow):
        return False
    return not codes.quant.per_channel or codes.quant.axis == channel_axis
