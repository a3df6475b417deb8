"""The float model that is to be quantized: plain float weights, fixed shapes, nothing unused."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ringlet.errors import OptionError, QuantizationError
from ringlet.graph import DType, Graph, Model, Node, Port, Tensor, ports, reachable
from ringlet.ops.control_flow import Calling, While
from ringlet.ops.conversion import Dequantize
from ringlet.ops.core import Weights, bind
from ringlet.ops.weighted import centred_weights
from ringlet.passes.folding import fold_constants, remove_dead_nodes
from ringlet.passes.inlining import inline_calls
from ringlet.passes.lists import update_lists_in_place
from ringlet.text import one_of, printable, quoted, suggestion
from ringlet.verification import resolved
from ringlet.verification.structure import is_deferred


@dataclass(frozen=True, eq=False)
class Entry:
    """A graph that users call: a signature's, or the first."""

    key: str | None
    graph: Graph
    inputs: list[Port]
    outputs: list[Port]


def entries(model: Model) -> list[Entry]:
    found: dict[Graph, Entry] = {}
    if all(signature.graph is not model.main for signature in model.signatures):
        main, key = model.main, model.main.name or "main" if model.signatures else None
        found[main] = Entry(key, main, ports(main.inputs, {}), ports(main.outputs, {}))
    for each in model.signatures:
        graph = each.graph
        inputs, outputs = ports(graph.inputs, each.inputs), ports(graph.outputs, each.outputs)
        found.setdefault(graph, Entry(each.key, graph, inputs, outputs))
    return list(found.values())


def alone(graph: Graph) -> Model:
    """A model of just this graph and those that it calls."""
    return Model(reachable([graph]))


def tensor_at(place: Hashable) -> Tensor | None:
    """The tensor at one of the places that an operator ties."""
    match place:
        case Tensor():
            return place
        case (Node() as node, int(position)):
            return node.inputs[position]
        case (Graph() as graph, int(position)):
            return graph.outputs[position]
    return None


def described(node: Node) -> str:
    return " ".join([printable(node.operator), *[quoted(each.name) for each in node.outputs[:1]]])


def with_fixed_shapes(
    model: Model, batch: int | None, shapes: Mapping[str, Sequence[int]]
) -> Model:
    """A verified copy whose shape arithmetic has become constants."""
    model = model.copy()
    if model.graphs:
        _set_input_shapes(entries(model), batch, shapes)
    update_lists_in_place(model)
    model = resolved(model)
    for graph in model.graphs:
        if not any(map(is_deferred, graph.nodes)):
            for tensor in graph.used_tensors():
                tensor.shape_signature = None
    return model


def _set_input_shapes(
    called: list[Entry], batch: int | None, shapes: Mapping[str, Sequence[int]]
) -> None:
    inputs = [pair for each in called for pair in zip(each.inputs, each.graph.inputs, strict=True)]
    for name in shapes:
        if not any(port.answers_to(name) for port, _ in inputs):
            names = [port.name for port, _ in inputs]
            choices = one_of([*map(quoted, names)] or ["none"])
            remedy = suggestion(str(name), names) or f"choose {choices}"
            raise OptionError(f"input_shapes names {quoted(str(name))}; {remedy}")
    if batch is not None and not any(port.shape_signature[:1] == (-1,) for port, _ in inputs):
        raise OptionError("batch is given, but no input has an open batch; use input_shapes")
    for port, tensor in inputs:
        shape = next((shapes[name] for name in shapes if port.answers_to(name)), None)
        if shape is not None:
            is_list = isinstance(shape, Sequence) and len(shape) == tensor.rank
            if not (is_list and all(isinstance(size, Integral) and size > 0 for size in shape)):
                found = f"input_shapes gives {quoted(port.name)} the shape {shape!r}"
                raise OptionError(f"{found}; expected {tensor.rank} positive sizes")
            tensor.shape, tensor.shape_signature = tuple(map(int, shape)), (-1,) * tensor.rank
        elif -1 in port.shape_signature[1:]:
            axis = port.shape_signature.index(-1, 1)
            raise OptionError(
                f"dimension {axis} of the input {quoted(port.name)} {list(port.shape_signature)} "
                "is open; give the input's whole shape with the option input_shapes"
            )
        elif port.shape_signature[:1] == (-1,):
            tensor.shape = (batch or max(tensor.shape[0], 1), *tensor.shape[1:])


def holds_codes(tensor: Tensor) -> bool:
    """Converters leave parameters on floats and wide integers too, where they mean nothing."""
    return tensor.quant is not None and tensor.dtype.is_integer and tensor.dtype.bits <= 16


def first_quantized(model: Model) -> Tensor | None:
    """Among the activations."""
    tensors = (tensor for graph in model.graphs for tensor in graph.used_tensors())
    return next((each for each in tensors if holds_codes(each) and not each.is_constant), None)


def refuse_quantized(model: Model) -> None:
    if tensor := first_quantized(model):
        raise QuantizationError(
            f"the model is already quantized: {quoted(tensor.name)} is {tensor.dtype} with "
            f"{tensor.quant}; start from its float source, since rounding errors add up"
        )


def restore_float_weights(graph: Graph) -> None:
    """Replaces float16 and integer constants under float activations by their real values."""
    real: dict[Tensor, Tensor] = {}
    kept = []
    for node in graph.nodes:
        operator = bind(node)
        if isinstance(operator, Dequantize) and operator.input.is_constant:
            node.outputs[0].data = operator.input.tensor.real_values()
            continue
        kept.append(node)
        if all(tensor.dtype is not DType.FLOAT32 for tensor in node.outputs):
            continue
        for slot, operand in operator.bound():
            tensor = operand.tensor
            is_narrow = tensor.dtype is DType.FLOAT16 or holds_codes(tensor)
            if tensor.is_constant and is_narrow and DType.FLOAT32 in slot.types:
                if tensor not in real:
                    is_weights = isinstance(slot.role, Weights)
                    values = centred_weights(operand, True) if is_weights else tensor.real_values()
                    real[tensor] = Tensor.constant(tensor.name, np.asarray(values))
                node.inputs = [real[tensor] if each is tensor else each for each in node.inputs]
    graph.nodes = kept


def simplified(model: Model) -> Model:
    """Edits a resolved model so that it holds only what runs, with float32 weights."""
    roots = [entry.graph for entry in entries(model)]
    for graph in reversed(reachable(roots)):
        outputs = graph.outputs
        inline_calls(graph)
        graph.outputs, inlined = outputs, graph.outputs
        replace_outputs(graph, inlined, model)
    used = reachable(roots)
    for graph in used:
        restore_float_weights(graph)
        remove_dead_nodes(graph)
        fold_constants(graph)
        for node in graph.nodes:
            if isinstance(operator := bind(node), Calling):
                _drop_constant_arguments(operator)
        graph.forget_unused_tensors()
    return replace(model, graphs=[graph for graph in model.graphs if graph in used])


def replace_outputs(graph: Graph, outputs: list[Tensor], model: Model) -> None:
    """The new ones take the names of the old, and their places in signatures."""
    after = dict(zip(graph.outputs, outputs, strict=True))
    graph.outputs, inputs = outputs, set(graph.inputs)
    for old, new in after.items():
        if new not in inputs:
            new.name = old.name
    for signature in model.signatures:
        signature.outputs = {name: after.get(t, t) for name, t in signature.outputs.items()}


def _drop_constant_arguments(call: Calling) -> None:
    """The subgraphs know their values, and can quantize them as the weights that they are."""
    node, callees = call.node, list(call.callees.values())
    first = len(node.inputs) - len(call.arguments)
    for position in reversed(range(len(call.arguments))):
        if all(callee.inputs[position].is_constant for callee in callees):
            argument = node.present_inputs[first + position]
            del node.inputs[first + position]
            for callee in callees:
                del callee.inputs[position]
            if isinstance(call, While):
                node.outputs.pop(position).data = argument.data
                del call.body.outputs[position]


def forget_marks(model: Model, original: Model) -> None:
    """Removes what resolving has noted in `extras`, for which files have no place."""

    def items(graphs: list[Graph]) -> list[Any]:
        return [item for each in graphs for item in [each, *each.nodes, *each.tensors()]]

    keys = {key for item in items(original.graphs) for key in item.extras}
    for item in items(model.graphs):
        item.extras = {key: value for key, value in item.extras.items() if key in keys}
