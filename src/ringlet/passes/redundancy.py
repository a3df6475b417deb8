"""Rewrites that drop work which changes nothing, or which is done already."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

import numpy as np

from ringlet.graph import DType, Node, Tensor
from ringlet.passes.editing import Editor, activation, integers, same_kind
from ringlet.passes.reshapes import RESHAPES

# These give back their input if the result has its shape.
_SHAPING = (*RESHAPES, "SLICE", "PAD", "PADV2", "TILE", "BROADCAST_TO", "SPLIT", "SPLIT_V")
_NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1}


def share_subexpressions(editor: Editor, node: Node) -> list[Tensor] | None:
    """Equal operators on equal inputs run once."""
    options = repr(sorted(node.options.items())), node.custom_options, node.is_custom
    kinds = [(each.dtype, each.quant, each.shape) for each in node.outputs + node.intermediates]
    key = node.operator, options, *map(_identity, node.inputs), *kinds
    twin = editor.memory.get(key)
    if twin and twin is not node and all(editor.writer(each) is twin for each in twin.outputs):
        return twin.outputs or None
    editor.memory[key] = node
    return None


def _identity(tensor: Tensor | None) -> Hashable:
    if tensor is None or tensor.data is None or tensor.sparsity:
        return tensor
    digest = hashlib.sha256(np.ascontiguousarray(tensor.data).data).digest()
    return tensor.dtype, tensor.shape, tensor.quant, digest


def remove_identities(editor: Editor, node: Node) -> Tensor | None:
    """Adding 0, multiplying by 1, and a slice, split, pad, cast or reshape that changes nothing."""
    if len(node.outputs) != 1 or activation(node) != "NONE":
        return None
    source, output = _passed_through(editor, node), node.outputs[0]
    return source if source and source.shape == output.shape and same_kind(source, output) else None


def _passed_through(editor: Editor, node: Node) -> Tensor | None:
    if node.operator in _NEUTRAL and (operands := editor.with_constant(node)):
        tensor, constant = operands
        is_in_order = tensor is node.inputs[0] or node.operator in ("ADD", "MUL")
        is_neutral = bool(np.all(constant == _NEUTRAL[node.operator]))
        return tensor if is_in_order and is_neutral else None
    if node.operator == "CAST" or (node.operator == "CONCATENATION" and len(node.inputs) == 1):
        return node.inputs[0]
    if editor.has_fixed_shapes and (node.operator in _SHAPING or slices_forwards(node)):
        return node.inputs[1 if node.operator == "SPLIT" else 0]
    return None


def slices_forwards(node: Node) -> bool:
    return node.operator == "STRIDED_SLICE" and min(integers(node.inputs[3]) or [0]) > 0


def remove_exact_conversions(editor: Editor, node: Node) -> Tensor | None:
    """A QUANTIZE that gives back the codes that it, or a DEQUANTIZE before it, was given."""
    if node.operator != "QUANTIZE":
        return None
    source = (editor.writer(node.inputs[0], "DEQUANTIZE") or node).present_inputs[0]
    return source if same_kind(source, node.outputs[0]) and source.dtype.bits <= 16 else None


def merge_conversions(editor: Editor, node: Node) -> Tensor | None:
    """A float is quantized once, where it was quantized twice in a row."""
    before = editor.writer(node.inputs[0], "QUANTIZE") if node.operator == "QUANTIZE" else None
    if not (before and before.present_inputs[0].dtype is DType.FLOAT32):
        return None
    return editor.again(node, before.inputs, node.outputs[0].shape)


def remove_fake_quant(editor: Editor, node: Node) -> Tensor | None:
    """Drops FAKE_QUANT, and its rounding."""
    return node.inputs[0] if node.operator == "FAKE_QUANT" else None


def remove_round_trips(editor: Editor, node: Node) -> Tensor | None:
    """Drops a QUANTIZE with the DEQUANTIZE after it, and their rounding."""
    before = editor.writer(node.inputs[0], "QUANTIZE") if node.operator == "DEQUANTIZE" else None
    return before.inputs[0] if before and before.present_inputs[0].dtype is DType.FLOAT32 else None
