"""From a model to something that runs. A cached run never imports this."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ringlet.compiler.native import compile_graph
from ringlet.diagnostics import Diagnostic
from ringlet.errors import InvalidModelError, OptionError
from ringlet.graph import Graph, Model, Port, Signature, ports
from ringlet.passes import optimize
from ringlet.passes.layouts import port_orders, transpose_ports
from ringlet.passes.lists import update_lists_in_place
from ringlet.passes.transposing import Order, inverse, permuted, with_order
from ringlet.program import Program
from ringlet.runtime.cache import Entry
from ringlet.runtime.inputs import OPEN, describe, position_of, what_it_takes
from ringlet.runtime.loader import InputShapes, Loader, unknown_signature
from ringlet.runtime.runner import Runner
from ringlet.runtime.stages import Stages
from ringlet.runtime.staging import StagedRunner
from ringlet.targets import host_target
from ringlet.text import quoted
from ringlet.verification import resolved, verify
from ringlet.verification.structure import is_deferred

_REGISTERS_OF_SMALL_TILES = 8


def build(
    model: Model, signature: str | None, shapes: InputShapes, loader: Loader, entry: Entry | None
) -> Program | Runner:
    """Changes the model. Gives a runner where shapes depend on data, as no one program will do."""
    target, device = host_target(loader.isa), loader.device
    if loader.has_small_tiles:
        target = replace(target, registers=_REGISTERS_OF_SMALL_TILES)
    graph, inputs, outputs, names = resolved_entry(model, signature, shapes, loader.layout)
    is_dynamic = any(map(is_deferred, graph.nodes))
    if is_dynamic or (device and not all(map(device.can_run, graph.nodes))):
        if not is_dynamic:
            # Weights must be folded before a cut can part them from their layer.
            optimize(graph)
        stages = Stages(target, loader.state, loader.threads, device, None if is_dynamic else entry)
        return StagedRunner(graph, inputs, outputs, names, stages)
    is_open = any(OPEN in port.shape_signature for port in inputs)
    outputs = [_output(port, is_open) for port in outputs]
    compiler = device.compile if device else partial(compile_graph, target=target)
    return replace(compiler(graph, inputs, outputs), signatures=names)


def resolved_entry(
    model: Model, signature: str | None, shapes: InputShapes, layout: str | None = None
) -> tuple[Graph, list[Port], list[Port], dict[str, bool]]:
    """Changes the model. Gives the graph, its ports, and for each signature whether it is this."""
    if not model.graphs:
        raise InvalidModelError(verify(model))
    entry = _entry(model, signature)
    names = {each.key: each is entry for each in model.signatures}
    _empty_unreached_graphs(model, entry.graph)
    update_lists_in_place(model)
    input_orders = port_orders(entry.graph, entry.graph.inputs, layout)
    inputs = _resize_inputs(entry, shapes, input_orders)
    try:
        model = resolved(model)
    except InvalidModelError as error:
        raise InvalidModelError(
            [_explained(each, inputs, shapes) for each in error.diagnostics]
        ) from None

    entry = _entry(model, signature)
    graph = entry.graph
    output_orders = port_orders(graph, graph.outputs, layout)
    outputs = _reordered(ports(graph.outputs, entry.outputs), output_orders)
    transpose_ports(graph, input_orders, output_orders)
    return graph, inputs, outputs, names


def _reordered(ports: list[Port], orders: list[Order | None]) -> list[Port]:
    pairs = zip(ports, orders, strict=True)
    return [with_order(port, order) if order else port for port, order in pairs]


def _entry(model: Model, key: str | None) -> Signature:
    """By default the first subgraph, with its signature's names if it has one."""
    for signature in model.signatures:
        if signature.key == key or (key is None and signature.graph is model.main):
            return signature
    if key is None:
        return Signature("", model.main, {}, {})
    raise unknown_signature(key, [signature.key for signature in model.signatures])


def _empty_unreached_graphs(model: Model, entry: Graph) -> None:
    """A signature for training must not keep the one for inference from running."""
    reached, pending = {entry}, [entry]
    while pending:
        called = {graph for node in pending.pop().nodes for graph in node.subgraphs()} - reached
        reached |= called
        pending += called
    model.signatures = [each for each in model.signatures if each.graph is entry]
    for graph in model.graphs:
        if graph not in reached:
            graph.inputs, graph.outputs, graph.nodes, graph.declared = [], [], [], []


def _resize_inputs(entry: Signature, shapes: InputShapes, orders: list[Order | None]) -> list[Port]:
    """Gives the ports, on which a shape that was chosen is no longer open."""
    inputs = _reordered(ports(entry.graph.inputs, entry.inputs), orders)
    for name, shape in shapes.items():
        position = name if isinstance(name, int) else position_of(name, inputs)
        if position is None or position >= len(inputs):
            found = f"shapes names the input {quoted(str(name))}"
            raise OptionError(f"{found}, but {what_it_takes(inputs, name)}")
        tensor = entry.graph.inputs[position]
        if len(shape) != tensor.rank:
            found = f"shapes gives {list(shape)} for {describe([inputs[position]])}"
            raise OptionError(f"{found}; expected a shape of rank {tensor.rank}")
        own = permuted(shape, inverse(order)) if (order := orders[position]) else shape
        if own != tensor.shape:
            # Tells the verifier that the shapes in the file are only defaults now.
            tensor.shape, tensor.shape_signature = own, (OPEN,) * len(shape)
        inputs[position] = replace(inputs[position], shape=shape, shape_signature=shape)
    return inputs


def _output(port: Port, is_open: bool) -> Port:
    if is_open and len(port.shape_signature) == len(port.shape):
        sizes = zip(port.shape, port.shape_signature, strict=True)
        return replace(port, shape_signature=tuple(OPEN if b == OPEN else a for a, b in sizes))
    return replace(port, shape_signature=port.shape)


def _explained(diagnostic: Diagnostic, inputs: list[Port], shapes: InputShapes) -> Diagnostic:
    """Points to the inputs' shapes, where they may be the cause."""
    open_inputs = [port for port in inputs if OPEN in port.shape_signature[1:]]
    if diagnostic.code not in ("shape", "limit") or not (open_inputs or shapes):
        return diagnostic
    if open_inputs:
        defaults = ", ".join(f"{quoted(port.name)}: {list(port.shape)}" for port in open_inputs)
        return replace(
            diagnostic,
            help=f"open dimensions took their defaults; set them with shapes={{{defaults}}}",
        )
    return replace(
        diagnostic, help=f"the inputs are {describe(inputs)}; give shapes that it can take"
    )
