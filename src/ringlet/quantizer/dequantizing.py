"""From quantized models back to float ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ringlet.errors import QuantizationError
from ringlet.graph import DType, Graph, Model, Node, Tensor
from ringlet.ops.conversion import Recoding
from ringlet.ops.core import Bias, Operator, Scales, bind
from ringlet.quantizer import source
from ringlet.quantizer.assembly import conversion, update_type_options, without_stale_metadata
from ringlet.quantizer.job import checked
from ringlet.quantizer.planning import Form
from ringlet.storage import ModelSource, loaded
from ringlet.verification import resolved, verify


def fake_quantize(model: ModelSource) -> Model:
    """A float32 model that rounds each result as the quantized model does."""
    twin = quantized_copy(model)
    for graph in twin.graphs:
        _simulate_rounding(graph, make_float(graph), twin)
    return checked(twin, verify(twin))


def quantized_copy(model: ModelSource) -> Model:
    """Of a verified model that has integer activations."""
    original = loaded(model)
    resolved(original)
    if source.first_quantized(original) is None:
        raise QuantizationError("the model has no quantized activations; quantize it first")
    return without_stale_metadata(original.copy())


def make_float(graph: Graph) -> dict[Tensor, Form]:
    """Edits the tensors, and returns the forms that activations had. Conversions are left."""
    for node in graph.nodes:
        _restore_biases(bind(node))
        node.intermediates, node.version = [], None
    source.restore_float_weights(graph)
    forms = {}
    for tensor in filter(source.holds_codes, graph.used_tensors()):
        if not tensor.is_constant:
            forms[tensor] = Form(tensor.dtype, tensor.quant)
        tensor.data = tensor.real_values() if tensor.is_constant else None
        tensor.dtype, tensor.quant, tensor.extras = DType.FLOAT32, None, {}
    for node in graph.nodes:
        update_type_options(node)
    graph.forget_unused_tensors()
    return forms


def _restore_biases(operator: Operator) -> None:
    """As runtimes read them: at the scale that the other operands imply."""
    inputs = list(operator.node.inputs)
    for position, slot in enumerate(operator.slots_of(is_output=False)):
        for bias in operator.operands[slot.name] if isinstance(slot.role, Bias) else ():
            assert isinstance(slot.role, Bias)
            scales = operator.bias_scales(slot.name, slot.role)
            if bias.is_constant and scales is not None:
                values = (bias.data * scales).astype(np.float32)
                inputs[position] = Tensor.constant(bias.tensor.name, values)
    operator.node.inputs = inputs


def drop_conversions(graph: Graph, model: Model) -> dict[Tensor, Tensor]:
    """In a graph that is all float. Returns what stands in for each of their results."""
    stand_ins: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        node.inputs = [tensor and stand_ins.get(tensor, tensor) for tensor in node.inputs]
        if _is_idle(node):
            stand_ins[node.outputs[0]] = node.present_inputs[0]
    graph.nodes = [node for node in graph.nodes if not _is_idle(node)]
    source.replace_outputs(graph, [stand_ins.get(each, each) for each in graph.outputs], model)
    graph.forget_unused_tensors()
    return stand_ins


def _is_idle(node: Node) -> bool:
    tensors = node.present_inputs + node.outputs
    return isinstance(bind(node), Recoding) and all(t.dtype is DType.FLOAT32 for t in tensors)


def _simulate_rounding(graph: Graph, forms: dict[Tensor, Form], model: Model) -> None:
    nodes: list[Node] = []

    def round_into(exact: Tensor, rounded: Tensor, form: Form) -> None:
        codes = replace(form.given_to(exact), name=f"{exact.name}_Quantize")
        nodes.extend([conversion(exact, codes), conversion(codes, rounded)])

    inputs = {t: replace(t, name=f"{t.name}_Dequantize") for t in graph.inputs if t in forms}
    for tensor, rounded in inputs.items():
        round_into(tensor, rounded, forms[tensor])
    for node in graph.nodes:
        given = {forms.get(tensor) for tensor in node.present_inputs if not tensor.is_constant}
        moves = bind(node).scales in (Scales.KEPT, Scales.JOINED)
        node.inputs = [tensor and inputs.get(tensor, tensor) for tensor in node.inputs]
        nodes.append(node)
        for position, tensor in enumerate(node.outputs):
            if tensor in forms and not (moves and given == {forms[tensor]}):
                node.outputs[position] = replace(tensor, name=f"{tensor.name}_Exact")
                round_into(node.outputs[position], tensor, forms[tensor])
    graph.nodes = nodes
    drop_conversions(graph, model)
