"""Finds, for each tensor of the quantized model, the float tensor that it stands for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from ringlet.comparison.pairing import Pair
from ringlet.graph import DType, Graph, Node, Tensor
from ringlet.layer_settings import UNCONVERTED
from ringlet.ops.conversion import Recoding
from ringlet.ops.core import Weights, bind
from ringlet.quantizer.source import holds_codes
from ringlet.verification.structure import is_deferred


@dataclass(frozen=True, eq=False)
class Tap:
    """A tensor of the quantized model, and its counterpart."""

    tensor: Tensor
    reference: Tensor
    # What writes it; None for an input.
    node: Node | None
    # The tensor whose values it repeats in another type or scale, unlike its counterpart.
    converted: Tensor | None = None


def weights_of(node: Node | None) -> Tensor | None:
    operands = bind(node).bound() if node else ()
    found = (each.tensor for slot, each in operands if isinstance(slot.role, Weights))
    return next((tensor for tensor in found if tensor.is_constant), None)


def match_layers(pair: Pair) -> tuple[list[Tap], list[Node]]:
    """In the order of execution. Also gives the nodes whose results match nothing."""
    graph = pair.quantized.graph
    matches = dict(zip(graph.inputs, pair.inputs, strict=True))
    pinned = dict(zip(graph.outputs, pair.outputs, strict=True))
    candidates = _Candidates(pair.reference.graph)
    for node in reversed(graph.nodes):
        if node.outputs and node.outputs[0] in pinned and _converts(node):
            pinned.setdefault(node.present_inputs[0], candidates.source(pinned[node.outputs[0]]))
    candidates.taken.update(pinned.values())
    taps = [Tap(*each, None) for each in matches.items() if all(map(_is_real, each))]
    unmatched: dict[Node, None] = {}
    for node in graph.nodes:
        for position, tensor in enumerate(node.outputs):
            if not _is_real(tensor):
                continue
            source = node.inputs[0] if _converts(node) and node.inputs[0] in matches else None
            reference = pinned.get(tensor) or candidates.take(node, position, matches)
            if source and not (reference and candidates.source(reference) is not reference):
                reference = matches[source]
            if reference and _is_real(reference) and not is_deferred(node):
                matches[tensor] = reference
                is_repeated = source and matches[source] is reference
                taps.append(Tap(tensor, reference, node, source if is_repeated else None))
            else:
                unmatched[node] = None
    return taps, list(unmatched)


class _Candidates:
    """The reference's results, by name and by how they are computed. Each is taken once."""

    def __init__(self, graph: Graph) -> None:
        self.taken: set[Tensor] = set()
        # By name, by formula, and by both.
        self._queues: defaultdict[Hashable, deque[Tensor]] = defaultdict(deque)
        # The reference may be quantized too. A conversion's result stands for its source.
        self._sources: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            if _converts(node):
                self._sources[node.outputs[0]] = self.source(node.present_inputs[0])
            if not is_deferred(node):
                operands = list(map(self.source, _activations(node)))
                for position, tensor in enumerate(node.outputs):
                    name, formula = _name(tensor), _formula(node, position, operands)
                    for key in ((name, formula), name, formula):
                        self._queues[key].append(tensor)

    def take(self, node: Node, position: int, matches: dict[Tensor, Tensor]) -> Tensor | None:
        """Names come first, since fusion keeps them. Structure decides among equal names."""
        tensor = node.outputs[position]
        operands = [self.source(matches.get(each, each)) for each in _activations(node)]
        name, formula = _name(tensor), _formula(node, position, operands)
        is_named = tensor.name and not _converts(node)
        for key in ((name, formula), name if is_named else None, formula):
            queue = self._queues[key]
            while queue:
                if (found := queue.popleft()) not in self.taken:
                    self.taken.add(found)
                    return found
        return None

    def source(self, tensor: Tensor) -> Tensor:
        return self._sources.get(tensor, tensor)


def _name(tensor: Tensor) -> Hashable:
    return tensor.name.removesuffix(UNCONVERTED), tensor.shape


def _formula(node: Node, position: int, operands: list[Tensor]) -> Hashable:
    weights, activation = weights_of(node), node.options.get("fused_activation_function", "NONE")
    result = position, node.outputs[position].shape
    return node.operator, activation, weights and weights.shape, result, *operands


def _activations(node: Node) -> list[Tensor]:
    inputs = node.present_inputs
    return [each for each in inputs if _is_real(each) and not each.is_variable]


def _converts(node: Node) -> bool:
    return isinstance(bind(node), Recoding)


def _is_real(tensor: Tensor) -> bool:
    """Whether it is an activation that holds real numbers, with at most one scale."""
    has_one_scale = tensor.quant is not None and not tensor.quant.per_channel
    is_real = tensor.dtype is DType.FLOAT32 or (holds_codes(tensor) and has_one_scale)
    return is_real and tensor.size > 0 and not tensor.is_constant
