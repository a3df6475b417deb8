"""Rewrites of operators that leave every element where it is."""

from __future__ import annotations

import math

from ringlet.builder import Argument
from ringlet.graph import Node, Shape, Tensor
from ringlet.ops.core import ACTIVATION_RANGES, Elementwise, bind
from ringlet.ops.reduction import Reduction
from ringlet.ops.weighted import Weighted
from ringlet.passes.editing import Editor, same_kind
from ringlet.passes.fusing import reduced_axes
from ringlet.passes.transposing import moves_elements, order_of

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")

# From a reshape back to a layer: over a transpose, and both halves of a batch norm.
_LONGEST_WAY = 4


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
    """A reshape moves past an elementwise operator whose other operands are constants."""
    if not (editor.has_fixed_shapes and (tensor := _sole_variable(editor, node))):
        return None
    before = editor.sole_writer(tensor, *RESHAPES)
    if not (before and is_reshape(before)):
        return None
    source = before.present_inputs[0]
    result = _applied_to(editor, node, source)
    return result and reshaped(editor, result, node.outputs[0])


def fuse_across_reshapes(editor: Editor, node: Node) -> Tensor | None:
    """The same, where it brings a batch norm or an activation to its layer, as in a 1D network."""
    is_fusible = node.operator in ("MUL", "DIV", "ADD", "SUB", *ACTIVATION_RANGES)
    before = editor.sole_writer(_sole_variable(editor, node), *RESHAPES) if is_fusible else None
    # What lies between will fuse first.
    for _ in range(_LONGEST_WAY):
        before = before and editor.sole_writer(_sole_variable(editor, before) or before.inputs[0])
        if not before or isinstance(bind(before), Weighted):
            return forward_reshapes(editor, node) if before else None
        if not (order_of(before) or before.operator in ("MUL", "DIV", "ADD", "SUB")):
            break
    return None


def keep_reduced_axes(editor: Editor, node: Node) -> Tensor | None:
    """A reduction keeps the axes that a reshape after it, or after an epsilon, puts back."""
    if not (editor.has_fixed_shapes and node.operator in RESHAPES and is_reshape(node)):
        return None
    before, between = editor.sole_writer(node.inputs[0]), None
    if before and (tensor := _sole_variable(editor, before)):
        before, between = editor.sole_writer(tensor), before
    if not (before and isinstance(bind(before), Reduction) and (axes := reduced_axes(before))):
        return None
    sizes = enumerate(before.present_inputs[0].shape)
    shape = tuple(1 if axis in axes else size for axis, size in sizes)
    if shape != node.outputs[0].shape:
        return None
    result = editor.again(before, before.inputs, shape, keep_dims=True)
    return _applied_to(editor, between, result) if between else result


def _sole_variable(editor: Editor, node: Node) -> Tensor | None:
    """The operand of an elementwise operator that has just one, apart from float constants."""
    if node.is_custom or not isinstance(operator := bind(node), Elementwise):
        return None
    variables = [each for each in node.present_inputs if editor.values(each) is None]
    is_alike = len(variables) == 1 and variables[0].shape == node.outputs[0].shape
    return variables[0] if is_alike and operator.axis_roles() is not None else None


def _applied_to(editor: Editor, node: Node, source: Tensor) -> Tensor | None:
    """Such an operator on the same elements in another shape, if its constants can follow."""
    inputs: list[Argument] = []
    for tensor in node.present_inputs:
        if (values := editor.values(tensor)) is None:
            inputs.append(source)
        elif (shape := _following(values.shape, node.outputs[0].shape, source.shape)) is not None:
            inputs.append(values.reshape(shape))
        else:
            return None
    return editor.again(node, inputs, source.shape)


def _following(constant: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape in which a constant meets the same elements once `old` has become `new`."""
    if math.prod(constant) == 1:
        return ()
    if constant[-1] == math.prod(constant) and old[-1:] == new[-1:]:
        return constant[-1:]
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    padded = (1,) * (len(old) - len(constant)) + constant
    own = (size for size, whole in zip(padded, old, strict=True) if whole != 1)
    return tuple(1 if size == 1 else next(own) for size in new)
