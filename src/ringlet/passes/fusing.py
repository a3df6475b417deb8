"""Rewrites that move an operator into the one before it."""

from __future__ import annotations

import numpy as np

from ringlet.builder import Argument
from ringlet.graph import Array, DType, Node, Tensor
from ringlet.ops.activations import Relu
from ringlet.ops.core import ACTIVATION_RANGES, bind
from ringlet.ops.weighted import Weighted
from ringlet.passes.editing import ACTIVATION, Editor, activation, integers, same_kind

_AFFINE = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "INSTANCE_NORM")
# Other operators have the option too, but some runtimes refuse or ignore it there.
_ACTIVATED = (*_AFFINE, "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D")


def fuse_scale(editor: Editor, node: Node) -> Tensor | None:
    """A MUL or DIV by a constant for each channel goes into the weights: half of a batch norm."""
    scaling = _scaling(editor, node)
    return _absorbed(editor, node, *scaling, None) if scaling else None


def _scaling(editor: Editor, node: Node) -> tuple[Tensor, Array] | None:
    """The tensor that the node multiplies by a constant, and the constant."""
    if node.operator not in ("MUL", "DIV") or not (operands := editor.with_constant(node)):
        return None
    tensor, factor = operands
    if node.operator == "MUL":
        return operands
    with np.errstate(all="ignore"):
        return (tensor, np.asarray(1 / factor)) if tensor is node.inputs[0] else None


def _is_by_channel(constant: Array) -> bool:
    return constant.size in (1, *constant.shape[-1:]) and bool(np.isfinite(constant).all())


def fuse_bias(editor: Editor, node: Node) -> Tensor | None:
    """An ADD or SUB of a constant for each channel goes into the bias: the other half."""
    if node.operator not in ("ADD", "SUB") or not (operands := editor.with_constant(node)):
        return None
    tensor, term = operands
    if node.operator == "SUB" and tensor is not node.inputs[0]:
        return None
    return _absorbed(editor, node, tensor, None, term if node.operator == "ADD" else -term)


def _absorbed(
    editor: Editor, node: Node, tensor: Tensor, factor: Array | None, term: Array | None
) -> Tensor | None:
    layer, constant = editor.sole_writer(tensor, *_AFFINE), term if factor is None else factor
    assert constant is not None
    if not (layer and _is_by_channel(constant) and node.outputs[0].shape == tensor.shape):
        return None
    if activation(layer) != "NONE" or layer.options.get("weights_format", "DEFAULT") != "DEFAULT":
        return None
    if layer.operator == "INSTANCE_NORM" and tensor.rank != 4:
        return None
    operator = bind(layer)
    is_weighted = isinstance(operator, Weighted)
    slots = [slot.name for slot in operator.slots_of(is_output=False)]
    at_weights, at_bias = map(
        slots.index, ("weights", "bias") if is_weighted else ("gamma", "beta")
    )
    inputs = layer.inputs + [None] * (len(slots) - len(layer.inputs))
    weights, bias = inputs[at_weights], inputs[at_bias]
    old_bias = editor.values(bias) if bias else np.zeros(tensor.shape[-1], np.float32)
    assert weights is not None
    # Weights in a narrower type would have to grow.
    if old_bias is None or (factor is not None and not _is_plain(editor, weights)):
        return None
    flat = np.broadcast_to(constant.reshape(-1), tensor.shape[-1:])
    if factor is not None:
        axis = operator.channel_axis if isinstance(operator, Weighted) else weights.rank - 1
        scaled = weights.real_values() * flat.reshape(-1, *[1] * (weights.rank - 1 - axis))
        inputs[at_weights] = Tensor.constant(weights.name, scaled)
    new_bias = old_bias.reshape(-1) + flat if factor is None else old_bias.reshape(-1) * flat
    inputs[at_bias] = Tensor.constant("bias", new_bias)
    return editor.again(layer, inputs, tensor.shape, **{ACTIVATION: activation(node)})


def _is_plain(editor: Editor, tensor: Tensor) -> bool:
    return tensor.is_constant and editor.values(tensor) is not None


def merge_scales(editor: Editor, node: Node) -> Tensor | None:
    """A MUL or DIV by a constant joins the one before it, or the gamma of an RMS_NORM."""
    if not (outer := _scaling(editor, node)):
        return None
    (tensor, factor), output = outer, node.outputs[0]
    if not (before := editor.sole_writer(tensor)) or activation(before) != "NONE":
        return None
    options = {ACTIVATION: activation(node)}
    if before.operator == "RMS_NORM" and len(before.present_inputs) == 2:
        gamma, channels = editor.values(before.inputs[1]), tensor.shape[-1]
        fits = _is_by_channel(factor) and tensor.shape == output.shape
        if gamma is None or not fits or activation(node) != "NONE":
            return None
        gamma = np.resize(gamma, channels) * np.resize(factor, channels)
        return editor.again(before, [before.inputs[0], gamma], output.shape)
    inner = _scaling(editor, before)
    if not inner or np.broadcast(factor, inner[1]).size > max(factor.size, inner[1].size):
        return None
    with np.errstate(all="ignore"):
        product = np.asarray(factor * inner[1])
    if not np.isfinite(product).all():
        return None
    scaled: Tensor = editor.add("MUL", inner[0], product, shape=output.shape, **options)
    return scaled


def fuse_parallel_layers(editor: Editor, node: Node) -> Tensor | None:
    """The sum of two FULLY_CONNECTED layers on one input becomes one."""
    if node.operator != "ADD" or node.outputs[0].dtype is not DType.FLOAT32:
        return None
    a, b = (editor.sole_writer(each, "FULLY_CONNECTED") for each in node.inputs)
    if not (a and b and a.inputs[0] is b.inputs[0] and a.options == b.options):
        return None
    weights = [layer.present_inputs[1] for layer in (a, b)]
    biases = [bias for layer in (a, b) for bias in layer.present_inputs[2:]]
    is_plain = all(_is_plain(editor, each) for each in weights + biases)
    if not (is_plain and activation(a) == "NONE" and weights[0].shape == weights[1].shape):
        return None
    bias = sum((each.real_values().reshape(-1) for each in biases), np.zeros(weights[0].shape[0]))
    total = weights[0].real_values() + weights[1].real_values()
    inputs: list[Argument] = [a.inputs[0], total, np.asarray(bias, np.float32)]
    return editor.again(a, inputs, node.outputs[0].shape, **{ACTIVATION: activation(node)})


def fuse_activation(editor: Editor, node: Node) -> Tensor | None:
    """A RELU, RELU6 or RELU_N1_TO_1 becomes an option of the operator before it."""
    if node.operator not in ACTIVATION_RANGES:
        return None
    source, output = node.present_inputs[0], node.outputs[0]
    layer = editor.sole_writer(source, *_ACTIVATED)
    if not (layer and activation(layer) == "NONE" and same_kind(source, output)):
        return None
    return editor.again(layer, layer.inputs, output.shape, **{ACTIVATION: node.operator})


def fuse_clamps(editor: Editor, node: Node) -> Tensor | None:
    """Two clamps that leave 0 to 6, or -1 to 1, become one activation."""
    if not (outer := _clamp(editor, node)):
        return None
    if not ((before := editor.sole_writer(outer[0])) and (inner := _clamp(editor, before))):
        return None
    limits = max(inner[1], outer[1]), min(inner[2], outer[2])
    names = [name for name, each in ACTIVATION_RANGES.items() if each == limits and name != "NONE"]
    return editor.add(names[0], inner[0]) if names else None


def _clamp(editor: Editor, node: Node) -> tuple[Tensor, float, float] | None:
    """The float tensor that the node limits, and the limits."""
    if not all(tensor.dtype.is_float for tensor in node.outputs):
        return None
    if isinstance(operator := bind(node), Relu):
        return node.present_inputs[0], *operator.limits
    if node.operator in ("MINIMUM", "MAXIMUM") and (operands := editor.with_constant(node)):
        tensor, limit = operands
        if limit.size == 1 and tensor.shape == node.outputs[0].shape:
            is_upper = node.operator == "MINIMUM"
            return (tensor, -np.inf, limit.item()) if is_upper else (tensor, limit.item(), np.inf)
    return None


def fuse_means(editor: Editor, node: Node) -> Tensor | None:
    """A MEAN of a MEAN becomes one."""
    if node.operator != "MEAN" or not node.outputs[0].dtype.is_float:
        return None
    before = editor.sole_writer(node.inputs[0], "MEAN")
    if not before or (keeps := _keeps_axes(before)) != _keeps_axes(node):
        return None
    first, second = reduced_axes(before), reduced_axes(node)
    if first is None or second is None:
        return None
    source = before.present_inputs[0]
    left = [axis for axis in range(source.rank) if keeps or axis not in first]
    axes = sorted({*first, *(left[axis] for axis in second)})
    return editor.again(node, [source, axes], node.outputs[0].shape)


def _keeps_axes(node: Node) -> bool:
    return bool(node.options.get("keep_dims"))


def reduced_axes(node: Node) -> list[int] | None:
    axes, rank = integers(node.inputs[1]), node.present_inputs[0].rank
    return None if axes is None or not rank else sorted({axis % rank for axis in axes})
