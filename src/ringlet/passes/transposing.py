"""Tensors with their axes in another order, and the TRANSPOSE nodes that lead to and from them.

As in NumPy, axis `i` of the result is axis `order[i]` of the source.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ringlet.graph import Node, Port, Quantization, Shape, Tensor
from ringlet.graph.origin import origin_only

Order = tuple[int, ...]
_Shaped = TypeVar("_Shaped", Tensor, Port)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permuted(sizes: Shape, order: Sequence[int]) -> Shape:
    """A list of another length is faulty, which the verifier will say."""
    return tuple(sizes[axis] for axis in order) if len(sizes) == len(order) else sizes


def moves_elements(shape: Shape, order: Order) -> bool:
    """Moving axes of size 1 does not."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved != sorted(moved)


def with_order(item: _Shaped, order: Order) -> _Shaped:
    """The description alone: a tensor's data does not move."""
    quant, signature = item.quant, item.shape_signature
    if quant and quant.per_channel and quant.axis in order:
        quant = Quantization(quant.scales, quant.zero_points, order.index(quant.axis))
    item = replace(item, shape=permuted(item.shape, order), quant=quant)
    return replace(item, shape_signature=permuted(signature, order)) if signature else item


def result_of_transposing(tensor: Tensor, order: Order) -> Tensor:
    return replace(
        with_order(tensor, order),
        name=f"{tensor.name}/transposed",
        data=None,
        is_variable=False,
        sparsity=None,
        extras={},
    )


def transpose(source: Tensor, result: Tensor, order: Order, beside: Node | None = None) -> Node:
    """Messages place it at the node that it stands `beside`."""
    permutation = Tensor.constant(f"{result.name}/permutation", np.array(order, np.int32))
    return Node("TRANSPOSE", [source, permutation], [result], extras=origin_only(beside))


def order_of(node: Node) -> Order | None:
    """That of a TRANSPOSE which only moves elements, and always the same ones."""
    if node.operator != "TRANSPOSE" or node.is_custom:
        return None
    match node.inputs, node.outputs:
        case [Tensor() as source, Tensor(is_constant=True, data=np.ndarray() as axes)], [result]:
            is_plain = source.quant == result.quant or source.dtype.is_float
            if is_plain and axes.shape == (source.rank,) and not source.is_variable:
                return tuple(axis + source.rank * (axis < 0) for axis in axes.tolist())
    return None
