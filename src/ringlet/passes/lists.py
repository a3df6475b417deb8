"""Storing into a list of tensors, as recurrent layers from Keras do in every step of their loop.

TensorFlow's converter joins the items before the index, the new item, and those after it. The two
slices have shapes that depend on data, so the loop could be neither compiled whole nor exported.
"""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from ringlet.graph import Graph, Model, Node, Tensor
from ringlet.graph.origin import origin_only
from ringlet.ops.scatter import MUST_FIT

# Of the operators between a loop's counter and the limits of a slice.
_DEEPEST_INDEX = 6


class _Index(NamedTuple):
    """The only element of a tensor, if there is one, plus a constant."""

    base: Tensor | None
    offset: int


def update_lists_in_place(model: Model) -> None:
    """Puts DYNAMIC_UPDATE_SLICE in place of each such join. The model need not be verified."""
    for graph in model.graphs:
        if any(node.operator == "SLICE" for node in graph.nodes):
            _Lists(graph).rewrite()


class _Lists:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._writers = graph, graph.producers()
        self._uses = Counter(tensor for node in graph.nodes for tensor in node.present_inputs)
        self._uses.update(graph.outputs)
        self._inputs = set(graph.inputs)
        self._indices = cache(self._traced)

    def rewrite(self) -> None:
        replacements: dict[Node, list[Node]] = {}
        for join in self._graph.nodes:
            if slices := self._slices_around_item(join):
                replacements |= {each: [] for each in slices}
                replacements[join] = _update(join, slices[1])
        nodes = self._graph.nodes
        self._graph.nodes = [new for node in nodes for new in replacements.get(node, [node])]

    def _slices_around_item(self, join: Node) -> tuple[Node, Node] | None:
        if not (_is_plain(join, "CONCATENATION", 3) and join.options.get("axis", 0) == 0):
            return None
        head, item, tail = join.present_inputs
        before, after = self._sole_slice(head), self._sole_slice(tail)
        if not (before and after and item.shape[:1] == (1,)):
            return None
        (whole, *limits), (same, *other_limits) = before.present_inputs, after.present_inputs
        begin, size, start, rest = map(self._indices, limits + other_limits)
        is_one_item = -1 not in (item.shape_signature or ())[:1]
        if not (whole is same and is_one_item and size and size[0].base and item.rank == len(size)):
            return None
        zeros, all_of = ([_Index(None, value)] * item.rank for value in (0, -1))
        following = size[0]._replace(offset=size[0].offset + 1)
        expected = zeros, all_of[1:], [following, *zeros[1:]], all_of
        keeps_codes = head.quant == tail.quant == whole.quant or not whole.dtype.is_integer
        return (
            (before, after) if keeps_codes and (begin, size[1:], start, rest) == expected else None
        )

    def _sole_slice(self, tensor: Tensor) -> Node | None:
        node = self._writers.get(tensor)
        return node if node and _is_plain(node, "SLICE", 3) and self._uses[tensor] == 1 else None

    def _traced(self, tensor: Tensor, depth: int = _DEEPEST_INDEX) -> list[_Index]:
        """The elements of a short vector; none where they are not understood."""
        node = self._writers.get(tensor)
        if (
            not tensor.dtype.is_integer
            or tensor.quant
            or tensor.sparsity
            or not 0 < tensor.size <= 8
        ):
            return []
        if tensor.data is not None and not node and tensor not in self._inputs:
            return [_Index(None, value) for value in tensor.data.reshape(-1).tolist()]
        found: list[_Index] = []
        if node and depth and len(node.inputs) <= tensor.size + 1:
            found = _evaluated(
                node, [self._indices(each, depth - 1) for each in node.present_inputs]
            )
        if len(found) == tensor.size:
            return found
        return [_Index(tensor, 0)] if tensor.size == 1 else []


def _evaluated(node: Node, operands: list[list[_Index]]) -> list[_Index]:
    if not _is_plain(node, node.operator, len(operands)):
        return []
    match node.operator, operands:
        case "RESHAPE" | "EXPAND_DIMS", [values, *_]:
            return values
        case "CONCATENATION" | "PACK", _ if all(operands) and node.outputs[0].rank == 1:
            return [index for operand in operands for index in operand]
        case "ADD", [[a], [b]] if not (a.base and b.base):
            return [_Index(a.base or b.base, a.offset + b.offset)]
    return []


def _is_plain(node: Node, operator: str, inputs: int) -> bool:
    is_complete = len(node.inputs) == len(node.present_inputs) == inputs and len(node.outputs) == 1
    has_activation = node.options.get("fused_activation_function", "NONE") != "NONE"
    return node.operator == operator and is_complete and not (node.is_custom or has_activation)


def _update(join: Node, after: Node) -> list[Node]:
    whole, following, _ = after.present_inputs
    name, item = join.outputs[0].name, join.present_inputs[1]
    step = Tensor.constant(f"{name}/step", np.eye(1, item.rank, dtype=following.dtype.numpy)[0])
    corner = Tensor(f"{name}/corner", following.dtype, step.shape)
    # The slices fail for an index beyond the list, where this operator would move the item.
    extras = {**origin_only(join), MUST_FIT: True}
    return [
        Node("SUB", [following, step], [corner], extras=origin_only(join)),
        Node("DYNAMIC_UPDATE_SLICE", [whole, item, corner], join.outputs, extras=extras),
    ]
