"""Rewrites of the pads that exporters put before convolutions and pools, and of crops."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ringlet.graph import Node, Tensor
from ringlet.kernel.view import Margins
from ringlet.ops.convolution import Conv2D
from ringlet.ops.core import ACTIVATION_RANGES, bind
from ringlet.ops.padding import Pad
from ringlet.ops.pooling import MaxPool2D
from ringlet.ops.transposed_convolution import leading_padding
from ringlet.passes.editing import Editor, activation, integers, same_kind

_LOWEST = float(np.finfo(np.float32).min)


class _Border(NamedTuple):
    """A constant around the rows and columns of an image."""

    node: Node
    image: Tensor
    margins: Margins
    value: float


def _border(editor: Editor, layer: Node) -> _Border | None:
    node = editor.writer(layer.inputs[0], "PAD", "PADV2")
    if not (node and layer.options.get("padding") == "VALID"):
        return None
    pad = bind(node)
    assert isinstance(pad, Pad)
    value = editor.values(pad.value.tensor) if pad.value else np.zeros(())
    image = pad.input.tensor
    if value is None or not (pad.paddings.is_constant and same_kind(image, node.outputs[0])):
        return None
    batch, rows, columns, channels = pad.margins
    return None if any(batch + channels) else _Border(node, image, (rows, columns), value.item())


def _never_wins(editor: Editor, border: _Border) -> bool:
    """Whether no element of the image lies below the border's value."""
    writer = editor.writer(border.image)
    limits = writer and ACTIVATION_RANGES.get(writer.operator)
    limits = limits or ACTIVATION_RANGES.get(activation(writer) if writer else "NONE")
    return limits is not None and border.value <= max(limits[0], _LOWEST)


def fuse_padding(editor: Editor, node: Node) -> Tensor | None:
    """A pad becomes the SAME padding of the convolution or MAX_POOL_2D after it."""
    layer = bind(node)
    if not (isinstance(layer, Conv2D | MaxPool2D) and editor.has_fixed_shapes):
        return None
    if not (border := _border(editor, node)):
        return None
    if not (_never_wins(editor, border) if isinstance(layer, MaxPool2D) else border.value == 0):
        return None
    inputs = [border.image, *node.inputs[1:]]
    same = bind(replace(node, inputs=inputs, options=node.options | {"padding": "SAME"}))
    assert isinstance(same, Conv2D | MaxPool2D)
    windows = zip(layer.windows(), same.windows(), border.margins, strict=True)
    if any((new.count, new.before) != (old.count, before) for old, new, (before, _) in windows):
        return None
    return editor.again(node, inputs, node.outputs[0].shape, padding="SAME")


def fuse_cropping(editor: Editor, node: Node) -> Tensor | None:
    """A SLICE becomes the SAME padding of the TRANSPOSE_CONV before it."""
    layer = (
        editor.sole_writer(node.inputs[0], "TRANSPOSE_CONV") if node.operator == "SLICE" else None
    )
    if not (layer and layer.options.get("padding") == "VALID" and editor.has_fixed_shapes):
        return None
    (_, weights, image, *_), whole, part = layer.present_inputs, layer.outputs[0], node.outputs[0]
    starts = integers(node.inputs[1])
    if not (starts and same_kind(whole, part) and whole.shape[::3] == part.shape[::3]):
        return None
    for axis, key in ((1, "stride_h"), (2, "stride_w")):
        length, stride = part.shape[axis], layer.options[key]
        start = leading_padding("SAME", length, weights.shape[axis], stride)
        if starts[axis] != start or -(-length // stride) != image.shape[axis]:
            return None
    return editor.again(layer, [part.shape, *layer.inputs[1:]], part.shape, padding="SAME")


def pad_pools_with_zeros(editor: Editor, node: Node) -> Tensor | None:
    """Between a RELU and a MAX_POOL_2D, zeros do what -inf does, and can be quantized."""
    pool = bind(node)
    if not (isinstance(pool, MaxPool2D) and editor.sole_writer(node.inputs[0], "PADV2")):
        return None
    border = _border(editor, node)
    if not (border and border.value <= 0 and _never_wins(editor, border._replace(value=0.0))):
        return None
    # A window that held nothing but border would give its value.
    sizes = pool.filter_height, pool.filter_width
    if any(max(margin) >= size for margin, size in zip(border.margins, sizes, strict=True)):
        return None
    old = border.node.outputs[0]
    padded = editor.add("PAD", *border.node.inputs[:2], shape=old.shape, name=old.name)
    padded.shape_signature = old.shape_signature
    return editor.again(node, [padded], node.outputs[0].shape)
