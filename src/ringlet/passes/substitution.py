"""Rewrites that say the same with a more common operator, for back ends that have few."""

from __future__ import annotations

from typing import Any

import numpy as np

from ringlet.builder import Argument
from ringlet.graph import DType, Node, Tensor
from ringlet.ops.core import Operand, bind
from ringlet.passes.editing import ACTIVATION, Editor, activation, same_kind
from ringlet.passes.redundancy import slices_forwards
from ringlet.passes.reshapes import is_reshape, reshaped


def use_reshape(editor: Editor, node: Node) -> Tensor | None:
    """A PACK, SQUEEZE, EXPAND_DIMS, STRIDED_SLICE or TRANSPOSE that moves no element."""
    if node.operator == "RESHAPE" or not editor.has_fixed_shapes:
        return None
    if not node.present_inputs or len(node.outputs) != 1:
        return None
    source, output = node.present_inputs[0], node.outputs[0]
    is_still = node.operator == "PACK" or is_reshape(node) or slices_forwards(node)
    is_whole = source.size == output.size > 0 and same_kind(source, output)
    return reshaped(editor, source, output) if is_still and is_whole else None


def use_pad(editor: Editor, node: Node) -> Tensor | None:
    """A PADV2 with zeros."""
    fill = editor.values(node.inputs[-1]) if node.operator == "PADV2" else None
    if fill is None or fill.any():
        return None
    pad: Tensor = editor.add("PAD", *node.inputs[:2], shape=node.outputs[0].shape)
    return pad


def use_split(editor: Editor, node: Node) -> list[Tensor] | Tensor | None:
    """A SPLIT_V into equal parts."""
    if node.operator != "SPLIT_V" or not editor.has_fixed_shapes:
        return None
    (source, _, axis), shape = node.present_inputs, node.outputs[0].shape
    if not all(each.shape == shape and same_kind(each, source) for each in node.outputs):
        return None
    parts: list[Tensor] = editor.add(
        "SPLIT", axis, source, num_splits=len(node.outputs), shape=shape
    )
    return parts


def use_add(editor: Editor, node: Node) -> Tensor | None:
    """A SUB of a constant."""
    term = editor.values(node.inputs[1]) if node.operator == "SUB" else None
    if term is None:
        return None
    options = {"shape": node.outputs[0].shape, ACTIVATION: activation(node)}
    total: Tensor = editor.add("ADD", node.inputs[0], np.asarray(-term), **options)
    return total


def use_rsqrt(editor: Editor, node: Node) -> Tensor | None:
    """A DIV by a SQRT."""
    root = editor.sole_writer(node.inputs[1], "SQRT") if node.operator == "DIV" else None
    if not (root and _is_float(node)):
        return None
    inverse: Tensor = editor.add("RSQRT", root.inputs[0])
    options = {"shape": node.outputs[0].shape, ACTIVATION: activation(node)}
    product: Tensor = editor.add("MUL", node.inputs[0], inverse, **options)
    return product


def use_depthwise_convolution(editor: Editor, node: Node) -> Tensor | None:
    """A MUL of an image by a constant for each channel. `fuse_bias` then takes an ADD after it."""
    if node.operator != "MUL" or not (operands := editor.with_constant(node)):
        return None
    image, factor = operands
    if image.rank != 4 or factor.shape[-1:] != image.shape[3:] or factor.size != image.shape[3]:
        return None
    weights, bias = factor.reshape(1, 1, 1, -1), np.zeros(factor.size, np.float32)
    options = {"depth_multiplier": 1, "padding": "VALID", ACTIVATION: activation(node)}
    result: Tensor = editor.add("DEPTHWISE_CONV_2D", image, weights, bias, **options)
    return result if result.shape == node.outputs[0].shape else None


def expand_constants(editor: Editor, node: Node) -> Tensor | None:
    """A constant that an ADD, MUL or DIV broadcasts takes the result's shape."""
    if node.operator not in ("ADD", "MUL", "DIV") or not editor.has_fixed_shapes:
        return None
    operands, shape = editor.with_constant(node), node.outputs[0].shape
    if not operands or operands[1].shape == shape:
        return None
    whole = np.broadcast_to(operands[1], shape)
    inputs: list[Argument] = [each if each is operands[0] else whole for each in node.inputs]
    return editor.again(node, inputs, shape)


def split_hard_swish(editor: Editor, node: Node) -> Tensor | None:
    """A float HARD_SWISH becomes an ADD with RELU6, and two MULs."""
    if node.operator != "HARD_SWISH" or not _is_float(node):
        return None

    def add(operator: str, *inputs: Any, **options: Any) -> Any:
        tensors = (each.tensor if isinstance(each, Operand) else each for each in inputs)
        return editor.add(operator, *tensors, **options)

    return bind(node).parts(add)


def split_softmax(editor: Editor, node: Node) -> Tensor | None:
    """A float SOFTMAX becomes REDUCE_MAX, SUB, EXP, SUM and DIV."""
    beta = node.options.get("beta", 0.0)
    if node.operator != "SOFTMAX" or not _is_float(node) or beta <= 0:
        return None
    add, x = editor.add, node.inputs[0]
    distance = add("SUB", x, add("REDUCE_MAX", x, [-1], keep_dims=True))
    weights = add("EXP", distance if beta == 1 else add("MUL", distance, beta))
    result: Tensor = add("DIV", weights, add("SUM", weights, [-1], keep_dims=True))
    return result


def _is_float(node: Node) -> bool:
    return node.outputs[0].dtype is DType.FLOAT32


def use_batch_matmul(editor: Editor, node: Node) -> Tensor | None:
    """A float FULLY_CONNECTED whose weights are computed."""
    if node.operator != "FULLY_CONNECTED" or not editor.has_fixed_shapes:
        return None
    (x, weights, *bias), output = node.present_inputs, node.outputs[0]
    is_stored = weights.is_constant or editor.writer(weights, "DEQUANTIZE", "DENSIFY")
    if is_stored or weights.dtype is not DType.FLOAT32 or not weights.size:
        return None
    channels, depth = weights.shape
    rows = x if x.shape[1:] == (depth,) else editor.add("RESHAPE", x, [-1, depth])
    result: Tensor = editor.add("BATCH_MATMUL", rows, weights, adj_y=True)
    if bias or activation(node) != "NONE":
        term = bias[0] if bias else np.zeros(channels, np.float32)
        result = editor.add("ADD", result, term, fused_activation_function=activation(node))
    return result if result.shape == output.shape else reshaped(editor, result, output)
