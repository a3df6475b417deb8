"""Rewrites that find an operator which a converter has spelled out."""

from __future__ import annotations

import math

import numpy as np

from ringlet.graph import Array, DType, Node, Tensor
from ringlet.ops.activations import Gelu
from ringlet.passes.algebra import ARITHMETIC, ONE, Expansion, equals, leading_to, power
from ringlet.passes.editing import ACTIVATION, Editor, activation
from ringlet.passes.fusing import reduced_axes

_DEEPEST_PRELU = 4


def fuse_gelu(editor: Editor, node: Node) -> Tensor | None:
    """x (1 + erf(x / sqrt 2)) / 2, or its approximation by TANH."""
    if node.operator not in ARITHMETIC or activation(node) != "NONE":
        return None
    near = list(leading_to(editor, node, depth=4))
    for curve in filter(None, (editor.writer(each, "TANH", "Erf") for each in near)):
        y, is_tanh = curve.outputs[0], curve.operator == "TANH"
        for x in (each for each in near if each.shape == node.outputs[0].shape and each is not y):
            inner = {power(x): Gelu.SLOPE if is_tanh else math.sqrt(0.5)}
            inner |= {power(x, 3): Gelu.SLOPE * Gelu.BEND} if is_tanh else {}
            outer, expansion = {power(x): 0.5, power(x) | power(y): 0.5}, Expansion(editor, (x, y))
            argument = expansion.of_tensor(curve.present_inputs[0])
            if equals(argument, inner) and equals(expansion.of_node(node), outer):
                gelu: Tensor = editor.add("GELU", x, approximate=is_tanh)
                return gelu
    return None


def fuse_hard_swish(editor: Editor, node: Node) -> Tensor | None:
    """x RELU6(x + 3) / 6."""
    if node.operator not in ("MUL", "DIV") or activation(node) != "NONE":
        return None
    near = list(leading_to(editor, node, depth=2))
    for gate in near:
        total = editor.writer(gate, "ADD")
        if not (total and activation(total) == "RELU6"):
            clamp = editor.writer(gate, "RELU6")
            total = clamp and editor.writer(clamp.inputs[0], "ADD")
            total = total if total and activation(total) == "NONE" else None
        if not (total and (operands := editor.with_constant(total))):
            continue
        x, shift = operands
        product = Expansion(editor, (x, gate)).of_node(node)
        is_swish = np.all(shift == 3) and equals(product, {power(x) | power(gate): 1 / 6})
        if is_swish and x.shape == node.outputs[0].shape:
            swish: Tensor = editor.add("HARD_SWISH", x)
            return swish
    return None


def fuse_rms_norm(editor: Editor, node: Node) -> Tensor | None:
    """gamma x / sqrt(the mean square along the last axis + epsilon)."""
    if node.operator not in ("MUL", "DIV") or activation(node) != "NONE":
        return None
    near = list(leading_to(editor, node, depth=3))
    for root in filter(None, (editor.writer(each, "SQRT", "RSQRT") for each in near)):
        if not (terms := _plus_epsilon(editor, root.present_inputs[0])):
            continue
        if not (squares := _mean_of(editor, terms[0], [terms[0].rank - 1])):
            continue
        gain = power(root.outputs[0], 1 if root.operator == "RSQRT" else -1)
        for x in (each for each in near if each.shape == node.outputs[0].shape):
            expansion = Expansion(editor, (x, root.outputs[0]))
            product = expansion.of_node(node) or {}
            gamma = product.pop(gain | power(x), None)
            if product or gamma is None or gamma.size not in (1, *gamma.shape[-1:]):
                continue
            if equals(expansion.of_tensor(squares), {power(x, 2): 1.0}):
                vector = np.resize(gamma, x.shape[-1]).astype(np.float32)
                norm: Tensor = editor.add("RMS_NORM", x, vector, epsilon=terms[1])
                return norm
    return None


def fuse_prelu(editor: Editor, node: Node) -> Tensor | None:
    """RELU(x), with a multiple of x's negative part added."""
    output = node.outputs[0] if node.operator in ("ADD", "SUB") else None
    if not output or output.dtype is not DType.FLOAT32 or activation(node) != "NONE":
        return None
    for relu in filter(None, (editor.writer(each, "RELU") for each in node.inputs)):
        x = relu.present_inputs[0]
        slopes = _node_slopes(editor, node, x, _DEEPEST_PRELU)
        if slopes and np.all(slopes[0] == 1) and x.shape == output.shape and x.rank:
            alpha = np.atleast_1d(slopes[1]).astype(np.float32)
            # Converters give the slopes no batch axis.
            is_batched = alpha.ndim == x.rank > 1 and len(alpha) == 1
            prelu: Tensor = editor.add("PRELU", x, alpha[0] if is_batched else alpha)
            return prelu
    return None


# Of a function that is 0 at 0 and linear on each side: for positive x, and for negative x.
_Slopes = tuple[Array, Array]


def _slopes(editor: Editor, tensor: Tensor, x: Tensor, depth: int) -> _Slopes | None:
    if tensor is x:
        return np.ones(()), np.ones(())
    node = editor.writer(tensor)
    if not (node and depth and activation(node) in ("NONE", "RELU")):
        return None
    slopes = _node_slopes(editor, node, x, depth - 1)
    return _rectified(slopes) if slopes and activation(node) == "RELU" else slopes


def _node_slopes(editor: Editor, node: Node, x: Tensor, depth: int) -> _Slopes | None:
    if node.operator in ("MUL", "MINIMUM") and (operands := editor.with_constant(node)):
        slopes, constant = _slopes(editor, operands[0], x, depth), operands[1]
        if slopes and node.operator == "MUL":
            return slopes[0] * constant, slopes[1] * constant
        if slopes and not constant.any():
            return np.minimum(slopes[0], 0), np.maximum(slopes[1], 0)
    if node.operator not in ("ADD", "SUB", "NEG", "ABS", "RELU"):
        return None
    match node.operator, [_slopes(editor, each, x, depth) for each in node.present_inputs]:
        case "ADD", [(a, b), (c, d)]:
            return a + c, b + d
        case "SUB", [(a, b), (c, d)]:
            return a - c, b - d
        case "NEG", [(a, b)]:
            return -a, -b
        case "ABS", [(a, b)]:
            return np.abs(a), -np.abs(b)
        case "RELU", [(a, b)]:
            return _rectified((a, b))
    return None


def _rectified(slopes: _Slopes) -> _Slopes:
    return np.maximum(slopes[0], 0), np.minimum(slopes[1], 0)


def fuse_instance_norm(editor: Editor, node: Node) -> Tensor | None:
    """gamma (x - mean) / sqrt(variance + epsilon) + beta, over height and width."""
    if node.operator not in ARITHMETIC or node.outputs[0].rank != 4:
        return None
    near = leading_to(editor, node, depth=4)
    for root in filter(None, (editor.writer(each, "SQRT", "RSQRT") for each in near)):
        if not (moments := _moments(editor, root.present_inputs[0])):
            continue
        (x, mean, epsilon), deviation = moments, root.outputs[0]
        terms = Expansion(editor, (x, mean, deviation)).of_node(node) or {}
        gain = power(deviation, 1 if root.operator == "RSQRT" else -1)
        gamma, minus_gamma = (terms.pop(gain | power(each), None) for each in (x, mean))
        beta = terms.pop(ONE, np.zeros(()))
        if terms or gamma is None or minus_gamma is None or np.any(gamma + minus_gamma):
            continue
        are_by_channel = all(each.size in (1, *each.shape[-1:]) for each in (gamma, beta))
        if are_by_channel and x.shape == node.outputs[0].shape:
            vectors = [np.resize(each, x.shape[3]).astype(np.float32) for each in (gamma, beta)]
            options = {"epsilon": epsilon, ACTIVATION: activation(node)}
            norm: Tensor = editor.add("INSTANCE_NORM", x, *vectors, **options)
            return norm
    return None


def _moments(editor: Editor, tensor: Tensor) -> tuple[Tensor, Tensor, float] | None:
    """x, its mean and epsilon, if the tensor is x's variance plus epsilon."""
    if not (terms := _plus_epsilon(editor, tensor)):
        return None
    squares = _spatial_mean_of(editor, terms[0])
    if not (squares and (writer := editor.writer(squares, *ARITHMETIC))):
        return None
    for mean in leading_to(editor, writer, depth=2):
        if x := _spatial_mean_of(editor, mean):
            expected = {power(x, 2): 1.0, power(x) | power(mean): -2.0, power(mean, 2): 1.0}
            if equals(Expansion(editor, (x, mean)).of_tensor(squares), expected):
                return x, mean, terms[1]
    return None


def _plus_epsilon(editor: Editor, tensor: Tensor) -> tuple[Tensor, float] | None:
    total = editor.writer(tensor, "ADD")
    operands = total and activation(total) == "NONE" and editor.with_constant(total)
    return (operands[0], operands[1].item()) if operands and operands[1].size == 1 else None


def _spatial_mean_of(editor: Editor, tensor: Tensor) -> Tensor | None:
    return _mean_of(editor, tensor, [1, 2]) if tensor.rank == 4 else None


def _mean_of(editor: Editor, tensor: Tensor, axes: list[int]) -> Tensor | None:
    """What the tensor is the mean of, over those axes, which it keeps."""
    node = editor.writer(tensor, "MEAN")
    is_alike = node and tensor.rank == node.present_inputs[0].rank
    if not (node and is_alike and (reduced := reduced_axes(node))):
        return None
    source = node.present_inputs[0]
    is_idle = [size == 1 and editor.has_fixed_shapes for size in source.shape]
    return source if all(is_idle[axis] for axis in {*reduced} ^ {*axes}) else None
