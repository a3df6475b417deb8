"""Checks a model operator by operator, working out every shape on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial

from ringlet.diagnostics import Severity
from ringlet.formats.extras import UNKNOWN_OPTIONS
from ringlet.graph import DType, Graph, Model, Node, Shape, Tensor
from ringlet.ops.control_flow import Calling
from ringlet.ops.core import MAX_RANK, Fault, Operator, bind
from ringlet.ops.core.fault import EXPORT_AGAIN
from ringlet.ops.core.folding import fold
from ringlet.ops.filtering import Filtering
from ringlet.ops.variables import VarHandle, point_at, resource_of
from ringlet.passes.layouts import spell_out_layout
from ringlet.verification.calls import Calls
from ringlet.verification.limits import count_faults, state_faults
from ringlet.verification.report import Report
from ringlet.verification.tensors import is_stored_elsewhere, size_faults, tensor_faults

_DEFERRED = "deferred"


def resolve(model: Model, report: Report) -> None:
    """Sets the shapes of a model's tensors, and the values of those that decide shapes.

    A subgraph is resolved for what its caller passes. For further calls, the model gets copies.
    """
    if not model.graphs:
        report.add(Fault("graph", "the model has no subgraph", "export it again"))
        return
    if not report.passes(partial(count_faults, model), model.main):
        report.failed.update(node for graph in model.graphs for node in graph.nodes)
        return
    for graph in model.graphs:
        spell_out_layout(graph)
    for signature in model.signatures:
        signature.inputs = _among(signature.graph.inputs, signature.inputs)
        signature.outputs = _among(signature.graph.outputs, signature.outputs)
    entries = dict.fromkeys(model.graphs[:1] + [each.graph for each in model.signatures])
    calls = Calls([graph for graph in model.graphs if graph not in entries], list(entries))
    for graph in entries:
        for tensor in graph.inputs:
            # What the caller gives takes the place of anything that the file stores.
            tensor.data, tensor.sparsity, tensor.is_variable = None, None, False
        report.passes(partial(_port_faults, graph), graph)
        GraphResolver(graph, report, calls).run()
    while (uncalled := calls.take_uncalled()) is not None:
        GraphResolver(uncalled, report, calls).run()
    model.graphs += calls.copies
    report.passes(partial(state_faults, model, calls.resources.values()), model.main)


def _among(ports: list[Tensor], names: dict[str, Tensor]) -> dict[str, Tensor]:
    """Editing a graph can leave its signature naming other tensors, which a rewrite may remove."""
    known = set(ports)
    return {name: tensor for name, tensor in names.items() if tensor in known}


def is_deferred(node: Node) -> bool:
    """Whether a node of a resolved graph gets its shapes, and so its code, only at run time."""
    return bool(node.extras.get(_DEFERRED))


class GraphResolver:
    def __init__(self, graph: Graph, report: Report, calls: Calls) -> None:
        self.graph, self.report, self.calls = graph, report, calls
        # The graph that faults are reported for, and those that called it.
        self.path = [graph]
        # Tensors with a fault of their own: rules that read them could only mislead.
        self.faulty: set[Tensor] = set()
        # Tensors whose shapes are known only at run time.
        self.dynamic: set[Tensor] = set()
        self.checked: set[Tensor] = set()
        self.written = set(graph.inputs)
        # Whether the shapes that the file states are only defaults.
        self.is_open = any(-1 in (each.shape_signature or ()) for each in graph.inputs)

    def run(self) -> None:
        for _ in self.steps():
            pass
        self._tensors_pass(self.graph.inputs + self.graph.outputs, None)
        self._passes(self._boundary_faults)

    def steps(self) -> Iterator[Node]:
        """Resolves one node after another."""
        operators: dict[Node, Operator] = {}

        def binding(node: Node) -> Iterator[Fault]:
            operator = bind(node)
            if UNKNOWN_OPTIONS in node.extras:
                found = "has options from a newer schema, which may change what it computes"
                yield Fault("option", found, "upgrade Ringlet, or use an older converter")
            yield from operator.declaration_faults()
            operators[node] = operator

        deciding = _tensors_that_decide_shapes(self.graph)
        for node in self.graph.nodes:
            node.extras = {**node.extras, _DEFERRED: False}
            tensors = node.present_inputs + node.intermediates + node.outputs
            is_sound = self._tensors_pass(tensors, node)
            is_sound &= self._passes(partial(self._flow_faults, node), node)
            is_sound &= self._passes(partial(binding, node), node)
            if not is_sound:
                self.report.failed.add(node)
            elif self._resolves(operators[node]) and deciding.intersection(node.outputs):
                fold(operators[node])
            yield node

    def _passes(self, rule: Callable[[], Iterable[Fault]], node: Node | None = None) -> bool:
        return self.report.passes(rule, self.path[-1], node)

    def _tensors_pass(self, tensors: list[Tensor], node: Node | None) -> bool:
        for tensor in tensors:
            if tensor not in self.checked:
                self.checked.add(tensor)
                if not self._passes(partial(tensor_faults, tensor), node):
                    self.faulty.add(tensor)
        return self.faulty.isdisjoint(tensors)

    def _has_value(self, tensor: Tensor) -> bool:
        if tensor in self.written or is_stored_elsewhere(tensor):
            return True
        return tensor.dtype is not DType.RESOURCE and (
            tensor.data is not None or tensor.is_variable
        )

    def _flow_faults(self, node: Node) -> Iterator[Fault]:
        for tensor in node.present_inputs:
            if not self._has_value(tensor):
                found = "is read before anything writes it; expected an input, constant or result"
                yield Fault("graph", found, EXPORT_AGAIN, tensor)
        # A variable that has been read is state; one that is written first is a plain result.
        self.written.update(tensor for tensor in node.present_inputs if tensor.is_variable)
        for tensor in node.outputs:
            if tensor in self.written or tensor.data is not None:
                found = "is written here but already has a value; expected one source"
                yield Fault("graph", found, EXPORT_AGAIN, tensor)
            self.written.add(tensor)
            tensor.is_variable = False

    def _boundary_faults(self) -> Iterator[Fault]:
        if len(set(self.graph.inputs)) < len(self.graph.inputs):
            yield Fault(
                "graph", "lists a tensor twice among its inputs; expected once", EXPORT_AGAIN
            )
        for tensor in self.graph.outputs:
            if not self._has_value(tensor):
                yield Fault("graph", "is an output that nothing writes", tensor=tensor)

    def _resolves(self, operator: Operator) -> bool:
        node = operator.node
        if isinstance(operator, VarHandle):
            operator.open(self.calls.resources)
        if isinstance(operator, Calling) and not self._passes(
            partial(self._call_faults, operator), node
        ):
            return False
        if not self._passes(partial(_static_faults, operator), node):
            return False
        is_static = all(tensor.is_constant for tensor in operator.static_inputs())
        if not is_static or is_deferred(node) or self.dynamic.intersection(node.present_inputs):
            self._defer(node)
            return False
        if not (self._passes(operator.rank_faults, node) and self._passes(operator.check, node)):
            return False
        if isinstance(operator, Filtering) and not operator.is_counting:
            self._defer(node)
            return False
        return self._passes(partial(self._shape_faults, operator), node)

    def _defer(self, node: Node) -> None:
        node.extras = {**node.extras, _DEFERRED: True}
        self.dynamic.update(node.outputs)

    def _shape_faults(self, operator: Operator) -> Iterator[Fault]:
        outputs, shapes = operator.node.outputs, operator.shapes()
        if len(shapes) != len(outputs):
            raise Fault("operand-count", f"has {len(outputs)} outputs; expected {len(shapes)}")
        for tensor, shape in zip(outputs, shapes, strict=True):
            stated = tensor.shape
            tensor.shape = tuple(map(int, shape))
            if tensor.shape == stated:
                continue
            yield from tensor_faults(tensor) if tensor.quant else size_faults(tensor)
            if stated and not self.is_open and -1 not in (tensor.shape_signature or ()):
                found = f"the output has shape {list(stated)}; expected {list(tensor.shape)}"
                # Runtimes work out a called subgraph's shapes anew.
                is_harmless = len(self.path) > 1 or _only_rank_differs(operator, tensor, stated)
                severity = Severity.WARNING if is_harmless else Severity.ERROR
                yield Fault("shape", found, EXPORT_AGAIN, tensor, severity)

    def _call_faults(self, operator: Calling) -> Iterator[Fault]:
        """Resolves the subgraphs, and defers the node unless one piece of code will do for it."""
        node, graphs, carried = operator.node, operator.callees, operator.carried()
        arguments = [operand.tensor for operand in operator.arguments]
        varying = {i for i, tensor in enumerate(arguments) if tensor in self.dynamic}
        while True:
            callees = {k: self._called(graphs[k], arguments, carried, varying) for k in graphs}
            returning = [callees[key] for key in operator.returning]
            body = returning[0]
            growing = {
                i
                for i in carried - varying
                if body.graph.outputs[i] in body.dynamic
                or body.graph.outputs[i].shape != arguments[i].shape
            }
            if not growing:
                break
            varying |= growing
        node.options.update({key: callee.graph for key, callee in callees.items()})

        for i, output in enumerate(node.outputs):
            sources = [callee.graph.outputs[i] for callee in returning]
            sources += [arguments[i]] if i in carried else []
            if len({tensor.shape for tensor in sources}) > 1:
                self._defer(node)
            if output.dtype is DType.RESOURCE:
                point_at(output, resource_of(sources[0]))
                if len(set(map(resource_of, sources))) > 1:
                    found = "chooses between variables at run time; expected always the same one"
                    yield Fault("graph", found, "choose between their values instead", output)
        if any(
            callee.dynamic or any(map(is_deferred, callee.graph.nodes))
            for callee in callees.values()
        ):
            self._defer(node)

    def _called(
        self, graph: Graph, arguments: list[Tensor], carried: Set[int], varying: Set[int]
    ) -> GraphResolver:
        """From call to call, `carried` arguments change value and `varying` ones shape."""
        callee = GraphResolver(self.calls.instance(graph, self.path), self.report, self.calls)
        callee.path = [*self.path, graph]
        callee.is_open |= self.is_open
        for i, (input, argument) in enumerate(zip(callee.graph.inputs, arguments, strict=True)):
            callee.is_open |= input.shape != argument.shape
            input.shape, input.is_variable, input.sparsity = argument.shape, False, None
            input.data = argument.data if argument.is_constant and i not in carried else None
            if i in varying:
                callee.dynamic.add(input)
            if input.dtype is DType.RESOURCE:
                point_at(input, resource_of(argument))
        callee.run()
        return callee


def _only_rank_differs(operator: Operator, output: Tensor, stated: Shape) -> bool:
    """Early converters added and dropped axes of size 1: a scalar became [1], for example."""
    slot = next(slot for slot, operand in operator.bound() if operand.tensor is output)
    own, given = ([size for size in shape if size != 1] for shape in (output.shape, stated))
    return own == given and len(stated) != output.rank and len(stated) in slot.ranks


def _static_faults(operator: Operator) -> Iterator[Fault]:
    for tensor in operator.static_inputs():
        if tensor.is_variable:
            found = "decides a shape, but is a recurrent operator's state; expected a value"
            yield Fault("graph", found, EXPORT_AGAIN, tensor)


def _port_faults(graph: Graph) -> Iterator[Fault]:
    for tensor in dict.fromkeys(graph.inputs + graph.outputs):
        if tensor.dtype.is_opaque or tensor.dtype is DType.COMPLEX128:
            found = f"is an input or output of type {tensor.dtype}, which Ringlet does not compute"
            yield Fault("type", found, "convert it outside the model", tensor)


def _tensors_that_decide_shapes(graph: Graph) -> set[Tensor]:
    deciding: set[Tensor] = set()
    for node in reversed(graph.nodes):
        try:
            operator = bind(node)
            deciding.update(operator.static_inputs())
        except Fault:
            continue
        if isinstance(operator, Calling):
            deciding.update(filter(_may_be_a_shape, node.present_inputs))
        elif operator.reads_values and deciding.intersection(node.outputs):
            deciding.update(node.present_inputs)
    return deciding


def _may_be_a_shape(tensor: Tensor) -> bool:
    return tensor.dtype in (DType.INT32, DType.INT64) and tensor.size <= 2 * MAX_RANK
