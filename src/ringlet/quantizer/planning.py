"""Settles every type, scale and constant, without changing the float model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ringlet.graph import DType, Graph, Model, Node, Quantization, Tensor
from ringlet.ops.core import Bias, CellState, Fixed, Operator, Parameter, Scales, Use, Weights, bind
from ringlet.quantizer import formulas
from ringlet.quantizer.boundary import boundary_types
from ringlet.quantizer.constants import Encoder
from ringlet.quantizer.forms import Precisions, operand_type, real_inputs
from ringlet.quantizer.options import Options
from ringlet.quantizer.ranges import Span
from ringlet.quantizer.sharing import Group, Sharing
from ringlet.schemes import Origin, Precision, Scheme

# Calibration sees a cell only after the last step of each sequence, so it gets room to spare.
_LEAST_CELL_REACH, _MOST_CELL_REACH = 16.0, 64.0


class Form(NamedTuple):
    """How real values are held."""

    dtype: DType
    quant: Quantization | None = None

    def given_to(self, tensor: Tensor) -> Tensor:
        return replace(tensor, dtype=self.dtype, quant=self.quant, extras={}, observed_range=None)


@dataclass
class Plan:
    """All that turns a float model into a quantized one."""

    # Of each float tensor as it is written, and of each use as it is read.
    forms: dict[Tensor | Use, Form] = field(default_factory=dict)
    # What replaces a float constant, or a bias that was left out.
    constants: dict[Use, Tensor] = field(default_factory=dict)
    intermediates: dict[Node, list[Tensor]] = field(default_factory=dict)
    origin: Origin = Origin.TFLITE


def plan(
    model: Model, precisions: Precisions, spans: Mapping[Tensor, Span], options: Options
) -> Plan:
    boundary = boundary_types(model, options)
    sharing = Sharing(model, precisions, spans, boundary, options.tf_style_maxpool)
    planner = _Planner(sharing, Encoder(spans), options.default.scheme)
    for graph in model.graphs:
        planner.visit(graph, precisions)
    return planner.plan


class _Planner:
    """Goes in the order of execution, since an input's scale limits those of weights and output."""

    def __init__(self, sharing: Sharing, encoder: Encoder, scheme: Scheme) -> None:
        self.plan = Plan(origin=scheme.origin)
        self._sharing, self._encoder, self._scheme = sharing, encoder, scheme
        self._forms: dict[Group, Form] = {}

    def visit(self, graph: Graph, precisions: Precisions) -> None:
        for tensor in graph.inputs:
            self._write(tensor)
        for node in graph.nodes:
            operator, finest = bind(node), 0.0
            for position, _, tensor in real_inputs(operator):
                self._read((node, position), tensor)
            if precision := precisions.get(node):
                finest = self._encode_constants(operator, precision).finest_output_scale()
            for tensor in node.outputs:
                self._write(tensor, finest)
        for position, tensor in enumerate(graph.outputs):
            self._read((graph, position), tensor)

    def _write(self, tensor: Tensor, finest: float = 0.0) -> None:
        if group := self._sharing.groups.get(tensor):
            self.plan.forms[tensor] = self._form(group.root, finest)

    def _read(self, use: Use, tensor: Tensor) -> None:
        if (group := self._sharing.groups.get(use)) is None:
            return
        form = self._form(group.root)
        if not tensor.is_constant:
            self.plan.forms[use] = form
            if tensor.is_variable:
                self._write(tensor)
        elif form.quant:
            self.plan.constants[use] = self._encoder.imposed(tensor, form.dtype, form.quant)

    def _form(self, group: Group, finest: float = 0.0) -> Form:
        if group not in self._forms:
            is_float = group.dtype is DType.FLOAT32
            self._forms[group] = Form(group.dtype, None if is_float else self._quant(group, finest))
        return self._forms[group]

    def _quant(self, group: Group, finest: float) -> Quantization:
        dtype, rule = group.dtype, group.rule
        scheme = self._scheme.with_activations(dtype)
        if group.twin and (quant := self._form(group.twin.root).quant):
            return formulas.shifted(quant, group.twin.dtype, dtype)
        if isinstance(rule, Fixed) and (fixed := getattr(rule, scheme.name)):
            return Quantization(*fixed)
        if isinstance(rule, CellState):
            reach = min(max(2 * group.span.reach, _LEAST_CELL_REACH), _MOST_CELL_REACH)
            return Quantization(2.0 ** (math.ceil(math.log2(reach)) - 15))
        is_symmetric = group.is_symmetric or scheme.symmetric_activations
        quant = formulas.coarsened(formulas.fitted(*group.span, dtype, is_symmetric), finest)
        # Upward, because a smaller scale would clip.
        return formulas.coarsened(quant, math.ceil(quant.scale)) if rule is Scales.WHOLE else quant

    def _encode_constants(self, operator: Operator, precision: Precision) -> Operator:
        """Returns the operator as it is with quantized inputs."""
        node, constants = operator.node, self.plan.constants
        biases = _biases(operator)
        own = [
            (position, slot, tensor)
            for position, slot, tensor in real_inputs(operator)
            if tensor.is_constant and (node, position) not in self._sharing.groups
        ]
        for position, slot, tensor in own:
            if isinstance(slot.role, Parameter | None):
                constants[node, position] = self._encoder.data(tensor, precision, slot.role)
        inputs = self._so_far(node).operands
        for position, slot, tensor in own:
            if not isinstance(role := slot.role, Weights):
                continue
            limits = [
                self._encoder.least_weight_scales(
                    tensor, role.axis, bias, inputs[of.input][0].tensor, precision.scheme
                )
                for _, _, of, bias in biases
                if of.weights == slot.name and tensor.size % bias.size == 0
            ]
            dtype = operand_type(operator, slot, precision)
            constants[node, position] = self._encoder.weights(
                tensor, dtype, role, precision.granularity, *limits
            )
        self._add_intermediates(node)
        quantized = self._so_far(node)
        for position, name, of, bias in biases:
            scales = quantized.bias_scales(name, of)
            assert scales is not None
            constants[node, position] = self._encoder.bias(bias, precision.scheme.bias, scales)
        return quantized

    def _add_intermediates(self, node: Node) -> None:
        name = node.outputs[0].name if node.outputs else ""
        self.plan.intermediates[node] = [
            Tensor(f"{name}_Inner{number}", dtype, (0,), quant)
            for number, (dtype, quant) in enumerate(self._so_far(node).inner_parameters())
        ]

    def _so_far(self, node: Node) -> Operator:
        forms, constants = self.plan.forms, self.plan.constants
        inputs = [
            forms[node, i].given_to(tensor)
            if tensor and (node, i) in forms
            else constants.get((node, i), tensor)
            for i, tensor in enumerate(node.inputs)
        ]
        intermediates = self.plan.intermediates.get(node, [])
        return bind(replace(node, inputs=inputs, intermediates=intermediates))


def _biases(operator: Operator) -> list[tuple[int, str, Bias, Tensor]]:
    """Zeros replace one left out: runtimes need it, or take the width of sums from its type."""
    slots: dict[str, Any] = {slot.name: slot for slot in operator.slots_of(is_output=False)}
    biases = []
    for position, slot in enumerate(slots.values()):
        if not isinstance(slot.role, Bias) or not operator.operands[slot.role.weights]:
            continue
        if given := operator.operands[slot.name]:
            bias = given[0].tensor
        else:
            weights = operator.operands[slot.role.weights][0]
            rows = weights.shape[slots[slot.role.weights].role.axis]
            zeros = np.zeros(rows // operator.rows_per_bias(), np.float32)
            bias = Tensor.constant(f"{operator.node.outputs[0].name}_Bias", zeros)
        biases.append((position, slot.name, slot.role, bias))
    return biases
