"""Setting the parameters of named tensors, and of all that depends on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ringlet.errors import OptionError
from ringlet.graph import DType, Graph, Model, Quantization, Tensor
from ringlet.ops.core import Bias, Weights, bind
from ringlet.ops.core.codes import coded
from ringlet.quantizer import formulas, source
from ringlet.quantizer.dequantizing import quantized_copy
from ringlet.quantizer.forms import hands_on
from ringlet.quantizer.job import checked
from ringlet.storage import ModelSource
from ringlet.text import counted, quoted, suggestion
from ringlet.verification import verify

_FLOAT32 = np.finfo(np.float32)


def force_parameters(model: ModelSource, parameters: Mapping[str, tuple[float, int]]) -> Model:
    """A copy in which each named tensor has that scale and zero point.

    Tensors that must have the same parameters follow, and constants and biases are encoded anew.
    """
    result, changes = quantized_copy(model), {}
    for name, value in parameters.items():
        tensor = _named(result, name)
        if not _are_parameters(value, tensor.dtype):
            raise OptionError(
                f"the parameters for {quoted(name)} are {value!r}; "
                f"give a positive scale, and a zero point that {tensor.dtype} holds"
            )
        changes[tensor] = Quantization(*value)
    return _changed(result, changes)


def copy_parameters(model: ModelSource, sources: Mapping[str, str]) -> Model:
    """As `force_parameters`, from {tensor: the tensor whose parameters it gets}."""
    result, changes = quantized_copy(model), {}
    for name, source_name in sources.items():
        tensor, other = _named(result, name), _named(result, source_name)
        assert other.quant
        if tensor.dtype is not other.dtype or (
            other.quant.per_channel and tensor.shape != other.shape
        ):
            raise OptionError(
                f"{quoted(name)} is {tensor.describe()} and {quoted(source_name)} is "
                f"{other.describe()} with {other.quant}; copy between tensors of one kind"
            )
        changes[tensor] = other.quant
    return _changed(result, changes)


def _are_parameters(value: Any, dtype: DType) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    (scale, zero_point), (first, last) = value, dtype.limits
    is_scale = isinstance(scale, Real) and float(_FLOAT32.tiny) <= float(scale) <= float(
        _FLOAT32.max
    )
    return is_scale and isinstance(zero_point, Integral) and first <= int(zero_point) <= last


def _named(model: Model, name: str) -> Tensor:
    tensors = [t for graph in model.graphs for t in graph.used_tensors() if source.holds_codes(t)]
    found = [tensor for tensor in tensors if tensor.name == name]
    if not found:
        remedy = suggestion(name, [t.name for t in tensors]) or "`ringlet inspect` lists them"
        raise OptionError(f"no quantized activation or weights are named {quoted(name)}; {remedy}")
    if len(found) > 1:
        raise OptionError(f"{counted(len(found), 'tensor')} are named {quoted(name)}; rename one")
    return found[0]


def _changed(model: Model, changes: dict[Tensor, Quantization]) -> Model:
    neighbours = _neighbours(model)
    pending = list(changes)
    for tensor in pending:
        for other in neighbours[tensor]:
            if other not in changes:
                changes[other] = changes[tensor]
                pending.append(other)
            elif changes[other] != changes[tensor]:
                raise OptionError(
                    f"{quoted(tensor.name)} and {quoted(other.name)} must have the same "
                    "parameters; set only one of them"
                )
    for graph in model.graphs:
        _change_graph(graph, changes)
    return checked(model, verify(model))


def _neighbours(model: Model) -> defaultdict[Tensor, list[Tensor]]:
    """For each tensor, those that hold the same codes."""
    sets = []
    joined: defaultdict[Hashable, list[Tensor]] = defaultdict(list)
    for operator in (bind(node) for graph in model.graphs for node in graph.nodes):
        if hands_on(operator):
            sets.append([operand.tensor for operand in coded(operator)])
        for places in map(list, operator.ties()):
            sets.append([tensor for tensor in map(source.tensor_at, places) if tensor])
            for key in (place for place in places if not source.tensor_at(place)):
                joined[key] += sets[-1]
    neighbours = defaultdict(list)
    for tensors in [*sets, *joined.values()]:
        first: dict[Quantization | None, Tensor] = {}
        for tensor in tensors:
            hub = first.setdefault(tensor.quant, tensor)
            neighbours[hub].append(tensor)
            neighbours[tensor].append(hub)
    return neighbours


def _change_graph(graph: Graph, changes: Mapping[Tensor, Quantization]) -> None:
    biases, weights = [], set()
    for node in graph.nodes:
        operator = bind(node)
        for position, slot in enumerate(operator.slots_of(is_output=False)):
            for operand in operator.operands[slot.name]:
                if isinstance(slot.role, Weights):
                    weights.add(operand.tensor)
                if isinstance(slot.role, Bias) and operand.is_constant:
                    scales = operator.bias_scales(slot.name, slot.role)
                    biases.append((operator, position, slot.name, slot.role, operand, scales))
    for tensor in filter(changes.__contains__, graph.used_tensors()):
        if tensor.is_constant:
            is_symmetric = tensor.dtype is DType.INT16 or (
                tensor in weights and tensor.dtype.is_signed
            )
            values, quant = tensor.real_values(), changes[tensor]
            tensor.data = formulas.encoded(values, quant, tensor.dtype, is_symmetric, is_own=False)
        tensor.quant, tensor.observed_range, tensor.extras = changes[tensor], None, {}
    for operator, position, name, role, bias, before in biases:
        after = operator.bias_scales(name, role)
        if before is not None and after is not None and not np.array_equal(before, after):
            quant, dtype = Quantization(after), bias.tensor.dtype
            codes = quant.quantize(bias.data * before, dtype)
            operator.node.inputs[position] = Tensor.constant(bias.tensor.name, codes, quant)
    graph.forget_unused_tensors()
