"""Keeps integer results exact on devices that lack something which OpenCL makes optional."""

from __future__ import annotations

from collections.abc import Iterator

from ringlet.compiler.description import port_view
from ringlet.compiler.lower import lower
from ringlet.graph import DType, Graph, Node, Tensor, ports
from ringlet.kernel import Expr
from ringlet.kernel import primitives as p
from ringlet.kernel.expr import Apply
from ringlet.kernel.statements import expressions, subexpressions, walk
from ringlet.opencl.device import Device
from ringlet.ops.core import Elementwise, bind
from ringlet.targets import Target

# A formula on codes of such scales stays far from the subnormal numbers, or ends at the code of 0.
_ORDINARY_SCALES = 2.0**-40, 2.0**40


def needs_exact_floats(node: Node) -> bool:
    """Floats have a tolerance, but integers and booleans that follow from them have none."""
    if inner := _called(node):
        return any(map(needs_exact_floats, inner))
    return not all(each.dtype.is_float or each.dtype is DType.COMPLEX64 for each in node.outputs)


def is_exact_on(device: Device, node: Node) -> bool:
    if device.has_float64 and device.has_subnormals:
        return True
    if inner := _called(node):
        return all(is_exact_on(device, each) for each in inner)
    values = list(_values(node))
    if not device.has_float64 and any(value.dtype is DType.FLOAT64 for value in values):
        return False
    if device.has_subnormals or not needs_exact_floats(node) or _ignores_subnormals(node):
        return True
    return not any(
        isinstance(value, Apply)
        and value.primitive is not p.BITCAST
        and value.operands[-1].dtype is DType.FLOAT32
        for value in values
    )


def _called(node: Node) -> list[Node]:
    return [each for graph in node.subgraphs() for each in graph.nodes]


def _ignores_subnormals(node: Node) -> bool:
    """Whether it is a formula from or to codes, which cannot tell a subnormal number from 0."""
    tensors = node.present_inputs + node.outputs
    low, high = _ORDINARY_SCALES
    scales = [each.quant.scales for each in tensors if each.quant and _is_coded(each)]
    return (
        isinstance(bind(node), Elementwise)
        and (all(map(_is_coded, node.present_inputs)) or all(map(_is_coded, node.outputs)))
        and all(low <= each.min() and each.max() <= high for each in scales)
    )


def _is_coded(tensor: Tensor) -> bool:
    return tensor.quant is not None and tensor.dtype.is_integer


def _values(node: Node) -> Iterator[Expr]:
    """All that it computes, but for convolutions, which need nothing optional."""
    read = dict.fromkeys(node.present_inputs)
    inputs = [tensor for tensor in read if not (tensor.is_constant or tensor.is_variable)]
    views = [list(map(port_view, ports(tensors, {}))) for tensors in (inputs, node.outputs)]
    graph = Graph(inputs, node.outputs, [node])
    for layer in lower(graph, views[0], views[1], Target("any"), template=lambda _: None):
        yield from subexpressions(value for each in walk(layer.body) for value in expressions(each))
