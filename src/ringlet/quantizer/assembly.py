"""Builds the quantized model from the float one and a plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ringlet.graph import DType, Graph, Model, Node, Signature, Tensor
from ringlet.layer_settings import UNCONVERTED
from ringlet.ops.core import Use, bind
from ringlet.quantizer import formulas
from ringlet.quantizer.planning import Form, Plan
from ringlet.quantizer.ranges import Span
from ringlet.quantizer.source import entries
from ringlet.schemes import Origin

# These describe positions, sizes, types or versions that no longer hold.
_STALE_METADATA = (
    "OfflineMemoryAllocation",
    "min_runtime_version",
    "model_control_dependencies",
    "reduced_precision_support",
    "CIRCLE_TRAINING",
    "ONE_",
)


def without_stale_metadata(model: Model) -> Model:
    metadata = [entry for entry in model.metadata if not entry[0].startswith(_STALE_METADATA)]
    return replace(model, metadata=metadata)


def conversion(source: Tensor, result: Tensor) -> Node:
    return Node("QUANTIZE" if result.quant else "DEQUANTIZE", [source], [result])


def update_type_options(node: Node) -> None:
    operator = bind(node)
    for key, slot in operator.type_options.items():
        if key in node.options:
            node.options[key] = operator.operands[slot][0].tensor.dtype


class Assembly:
    """`origins` gives the float node behind each node. `recorded` ranges go into the model."""

    def __init__(self, model: Model, plan: Plan, recorded: Mapping[Tensor, Span]) -> None:
        self.origins: dict[Node, Node] = {}
        self._plan, self._recorded = plan, recorded
        self._tensors: dict[Tensor, Tensor] = {}
        self._conversions: dict[tuple[Tensor, Form], Tensor] = {}
        self._graphs = {
            graph: Graph(name=graph.name, extras=graph.extras) for graph in model.graphs
        }
        for graph, quantized in self._graphs.items():
            self._fill(graph, quantized)
        for entry in entries(model):
            self._restore_output_names(entry.graph)
        signatures = list(map(self._signature, model.signatures))
        self.model = without_stale_metadata(
            replace(model, graphs=list(self._graphs.values()), signatures=signatures)
        )

    def _fill(self, graph: Graph, quantized: Graph) -> None:
        quantized.inputs = list(map(self._written, graph.inputs))
        for node in graph.nodes:
            quantized.nodes.append(self._node(node, quantized))
        quantized.outputs = [
            self._read((graph, position), tensor, quantized)
            for position, tensor in enumerate(graph.outputs)
        ]

    def _node(self, node: Node, graph: Graph) -> Node:
        operator, constants = bind(node), self._plan.constants
        inputs = [t and self._read((node, i), t, graph) for i, t in enumerate(node.inputs)]
        for position in range(len(operator.slots_of(is_output=False))):
            if (node, position) in constants:
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = constants[node, position]
        result = replace(
            node,
            inputs=inputs,
            outputs=list(map(self._written, node.outputs)),
            options={key: self._relinked(value) for key, value in node.options.items()},
            intermediates=self._plan.intermediates.get(node, node.intermediates),
            version=None,
        )
        update_type_options(result)
        if any(tensor.quant and tensor.dtype is DType.INT16 for tensor in result.outputs):
            result.options |= operator.int16_options
        self.origins[result] = node
        return result

    def _relinked(self, value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(self._relinked, value))
        return self._graphs[value] if isinstance(value, Graph) else value

    def _written(self, tensor: Tensor) -> Tensor:
        if tensor not in self._tensors:
            form = self._plan.forms.get(tensor)
            twin = form.given_to(tensor) if form else replace(tensor)
            twin.data = None if tensor.is_variable else tensor.data
            if form and (span := self._recorded.get(tensor)):
                low, high = np.array(span, np.float32).reshape(2, 1)
                twin.observed_range = low, high
            self._tensors[tensor] = twin
        return self._tensors[tensor]

    def _read(self, use: Use, tensor: Tensor, graph: Graph) -> Tensor:
        if constant := self._plan.constants.get(use):
            return constant
        form = self._plan.forms.get(use)
        return self._converted(tensor, form, graph) if form else self._written(tensor)

    def _converted(self, tensor: Tensor, form: Form, graph: Graph) -> Tensor:
        """Each form is made once, and straight from the tensor as it was written."""
        source = self._written(tensor)
        if (source.dtype, source.quant) == form:
            return source
        if (tensor, form) not in self._conversions:
            is_narrowed = (source.dtype, form.dtype) == (DType.INT16, DType.UINT8)
            if form.quant and is_narrowed and self._plan.origin is Origin.TFLITE:
                # TFLite's runtimes have no such QUANTIZE.
                signed = Form(DType.INT8, formulas.shifted(form.quant, DType.UINT8, DType.INT8))
                source = self._converted(tensor, signed, graph)
            result = form.given_to(tensor)
            result.name += "_Quantize" if form.quant else "_Dequantize"
            result.is_variable = False
            graph.nodes.append(conversion(source, result))
            self._conversions[tensor, form] = result
        return self._conversions[tensor, form]

    def _restore_output_names(self, graph: Graph) -> None:
        quantized = self._graphs[graph]
        ports = {*quantized.inputs, *quantized.outputs}
        for tensor, output in zip(graph.outputs, quantized.outputs, strict=True):
            if (written := self._written(tensor)) not in ports:
                written.name, output.name = tensor.name + UNCONVERTED, tensor.name

    def _signature(self, signature: Signature) -> Signature:
        graph, quantized = signature.graph, self._graphs[signature.graph]
        outputs = dict(zip(graph.outputs, quantized.outputs, strict=True))
        return Signature(
            signature.key,
            quantized,
            {name: self._written(tensor) for name, tensor in signature.inputs.items()},
            {name: outputs.get(t) or self._written(t) for name, t in signature.outputs.items()},
        )
