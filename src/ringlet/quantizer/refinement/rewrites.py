"""Replaces operators by others that compute the same, and lose less when quantized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ringlet.builder import Builder
from ringlet.graph import Node, Tensor
from ringlet.layer_settings import PART
from ringlet.ops.activations import HardSwish, Logistic
from ringlet.ops.arithmetic import Add, Mul
from ringlet.ops.core import ACTIVATION_RANGES, bind
from ringlet.ops.pooling import AveragePool2D
from ringlet.quantizer.ranges import Span
from ringlet.quantizer.refinement.channels import Channels
from ringlet.quantizer.refinement.draft import EVERYTHING, Draft
from ringlet.quantizer.refinement.equalizing import reaches, scale_layer
from ringlet.quantizer.refinement.linear import Linear, output_limits
from ringlet.schemes import Origin
from ringlet.text import counted

# A gate of its own adds roundings and work, so a typical channel must gain at least this factor.
_WORTHWHILE_GAIN = 2.0

_GATE_REWRITES = {
    "HARD_SWISH": "became a 1x1 DEPTHWISE_CONV_2D and a MUL",
    "ADD": "became a 1x1 DEPTHWISE_CONV_2D",
    "LOGISTIC": "got a 1x1 DEPTHWISE_CONV_2D in front",
}


class _Gated(NamedTuple):
    """A layer's output times a function of itself, which starts with `gate`."""

    producer: Node
    gate: Node
    product: Node

    @property
    def source(self) -> Tensor:
        return self.producer.outputs[0]


def rewrite(draft: Draft, candidates: list[Node]) -> Iterator[str]:
    """Rewrites those of the nodes that gain by it, and says what it did."""
    nodes = [node for node in candidates if node in draft.precisions]
    if pools := [node for node in nodes if _is_global_pool(draft, node)]:
        _substitute(draft, {node: _pool_as_mean(node) for node in pools})
        yield f"AVERAGE_POOL_2D became MEAN in {counted(len(pools), 'place')}, for a finer scale"
    gated = _worth_separating(draft, set(nodes))
    _substitute(draft, {each.gate: _separated(draft, each) for each in gated})
    for name, count in Counter(each.gate.operator for each in gated).items():
        places = counted(count, "place")
        yield f"{name} {_GATE_REWRITES[name]} in {places}, so that channels can be equalized"


def _substitute(draft: Draft, replacements: Mapping[Node, list[Node]]) -> None:
    for node, parts in replacements.items():
        parts[-1].outputs = node.outputs
        draft.precisions |= dict.fromkeys(parts, draft.precisions.pop(node))
    graph = draft.graph
    graph.nodes = [part for node in graph.nodes for part in replacements.get(node, [node])]


def _is_global_pool(draft: Draft, node: Node) -> bool:
    pool = bind(node)
    return (
        isinstance(pool, AveragePool2D)
        and draft.is_eight_bit(node)
        and draft.precisions[node].scheme.origin is Origin.TFLITE
        and output_limits(pool) == EVERYTHING
        and pool.output.shape[1:3] == (1, 1)
        and (pool.filter_height, pool.filter_width) == pool.input.shape[1:3] != (1, 1)
    )


def _pool_as_mean(node: Node) -> list[Node]:
    builder = Builder()
    axes = builder.constant([1, 2], name=f"{node.outputs[0].name}{PART}1")
    builder.add("MEAN", node.inputs[0], axes, keep_dims=True)
    return builder.graph().nodes


def _gated(producer: Node, readers: list[Node]) -> _Gated | None:
    match [bind(node) for node in readers]:
        case [HardSwish() as swish]:
            return _Gated(producer, swish.node, swish.node)
        case [Logistic() as gate, Mul() as product]:
            return _Gated(producer, gate.node, product.node)
        case [Add(name="ADD") as gate, Mul() as product] if gate.right.is_constant:
            return _Gated(producer, gate.node, product.node) if gate.right.size == 1 else None
    return None


def _worth_separating(draft: Draft, nodes: set[Node]) -> list[_Gated]:
    consumers, found = draft.graph.consumers(), []
    for layer in filter(None, map(Linear.of, draft.graph.nodes)):
        source = layer.operator.output.tensor
        gated = _gated(layer.operator.node, consumers[source])
        if not (
            gated and gated.gate in nodes and source.rank == 4 and source in draft.observations
        ):
            continue
        widths = np.add(*reaches(draft.observations[source]))
        is_uneven = widths.max() >= _WORTHWHILE_GAIN * np.median(widths)
        keeps_shape = gated.gate.outputs[0].shape == gated.product.outputs[0].shape == source.shape
        if is_uneven and keeps_shape and output_limits(layer.operator) == EVERYTHING:
            # Of two operands of one size, the left carries the gains.
            if gated.product.inputs[0] is not source:
                gated.product.inputs.reverse()
            found.append(gated)
    if not found:
        return []
    channels = Channels(draft, {each.gate: each.product.outputs[0] for each in found})
    return [each for each in found if channels.classes(each.source).all()]


def _separated(draft: Draft, gated: _Gated) -> list[Node]:
    """Starts the gate with a convolution, whose weights can undo any gains."""
    source, builder = gated.source, Builder()
    ones, name = np.ones(source.shape[-1], np.float32), f"{gated.gate.outputs[0].name}{PART}"

    def convolution(weight: float, bias: float, activation: str) -> Tensor:
        result: Tensor = builder.add(
            "DEPTHWISE_CONV_2D",
            source,
            builder.constant(weight * ones.reshape(1, 1, 1, -1), name=f"{name}Weights"),
            builder.constant(bias * ones, name=f"{name}Bias"),
            name=f"{name}Gate",
            depth_multiplier=1,
            fused_activation_function=activation,
        )
        return result

    def observe(tensor: Tensor, bias: float, limits: tuple[float, float]) -> None:
        draft.observations[tensor] = draft.observations[source].mapped(
            lambda x: (x + bias).clip(*limits)
        )
        draft.spans[tensor] = Span(*np.add(draft.spans[source], bias).clip(*limits).tolist())

    match bind(gated.gate):
        case Add() as add:
            convolution(1.0, add.right.data.item(), add.activation)
        case Logistic() as logistic:
            builder.add("LOGISTIC", copy := convolution(1.0, 0.0, "NONE"))
            limits = logistic.visible_range() if draft.is_eight_bit(gated.gate) else EVERYTHING
            observe(copy, 0.0, limits)
            draft.visible[copy] = limits
        case _:
            # A hard swish is (x / 6) * relu6(x + 3), and the producer can do the dividing.
            builder.add("MUL", source, gate := convolution(6.0, 3.0, "RELU6"))
            observe(gate, 3.0, ACTIVATION_RANGES["RELU6"])
            layer = Linear.of(gated.producer)
            assert layer
            scale_layer(layer, np.ones(layer.operator.input.shape[-1]), ones / 6)
            draft.rescale(source, ones / 6)
    return builder.graph().nodes
