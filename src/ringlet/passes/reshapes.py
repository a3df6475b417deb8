"""Rewrites of operators that leave every element where it is."""

from __future__ import annotations

from ringlet.graph import Node, Tensor
from ringlet.ops.core import Elementwise, bind
from ringlet.passes.editing import Editor, same_kind
from ringlet.passes.transposing import moves_elements, order_of

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def is_reshape(node: Node) -> bool:
    """A TRANSPOSE counts if it moves only axes of size 1."""
    if order := order_of(node):
        return not moves_elements(node.present_inputs[0].shape, order)
    return node.operator in RESHAPES and same_kind(node.present_inputs[0], node.outputs[0])


def reshaped(editor: Editor, tensor: Tensor, like: Tensor) -> Tensor:
    result: Tensor = editor.add("RESHAPE", tensor, like.shape, shape=like.shape)
    return result


def merge_reshapes(editor: Editor, node: Node) -> Tensor | None:
    """Reshapes in a row become one, or none."""
    if not (editor.has_fixed_shapes and is_reshape(node)):
        return None
    if not ((before := editor.writer(node.inputs[0])) and is_reshape(before)):
        return None
    source, output = before.present_inputs[0], node.outputs[0]
    return source if source.shape == output.shape else reshaped(editor, source, output)


def forward_reshapes(editor: Editor, node: Node) -> Tensor | None:
    """A reshape moves past an elementwise operator that has one input."""
    if node.is_custom or len(node.inputs) != 1 or not isinstance(bind(node), Elementwise):
        return None
    before = editor.sole_writer(node.inputs[0], *RESHAPES) if editor.has_fixed_shapes else None
    if not (before and is_reshape(before)):
        return None
    source = before.present_inputs[0]
    return reshaped(editor, editor.again(node, [source], source.shape), node.outputs[0])
