"""Which operators a scheme has, and their replacement by parts where it lacks them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from ringlet.builder import Builder
from ringlet.errors import QuantizationError
from ringlet.graph import DType, Model, Node, Tensor
from ringlet.layer_settings import PART
from ringlet.ops.core import (
    Bias,
    CellState,
    Compose,
    Operand,
    Operator,
    Scales,
    Slot,
    Weights,
    bind,
)
from ringlet.quantizer.ranges import Span, Spans, span_of
from ringlet.quantizer.report import Notes
from ringlet.quantizer.source import described
from ringlet.schemes import Origin, Precision
from ringlet.text import counted, printable
from ringlet.verification.structure import is_deferred

# Only for layers that are quantized.
Precisions: TypeAlias = dict[Node, Precision]

_MOST_LISTED = 20


def real_inputs(operator: Operator) -> Iterator[tuple[int, Slot[Any], Tensor]]:
    """The float inputs, with their positions."""
    slots = operator.slots_of(is_output=False)
    for position, tensor in enumerate(operator.node.inputs):
        if tensor and tensor.dtype is DType.FLOAT32:
            yield position, slots[min(position, len(slots) - 1)], tensor


def hands_on(operator: Operator) -> bool:
    """Whether its results are its inputs' values, and so can have the same parameters."""
    return isinstance(operator.scales, Scales) and operator.scales.are_tied


def operand_type(operator: Operator, slot: Slot[Any], precision: Precision) -> DType:
    if slot.name in operator.wide_slots or isinstance(slot.role, CellState):
        return DType.INT16
    if isinstance(slot.role, Weights):
        return precision.weights
    return precision.scheme.bias if isinstance(slot.role, Bias) else precision.scheme.activations


def obstacle(operator: Operator, precision: Precision) -> str | None:
    """Why the node cannot have this precision, as far as that shows without ranges."""
    scheme = precision.scheme
    for slot, operand in operator.bound():
        dtype = operand.tensor.dtype
        if dtype.is_float and dtype is not DType.FLOAT32:
            return f"its {operand.role} is {dtype}"
        if not dtype.is_float:
            continue
        if slot.is_static or operand_type(operator, slot, precision) not in slot.types:
            return f"its {operand.role} can only be float"
        if isinstance(slot.role, Bias) and not operand.is_constant:
            return f"its {operand.role} is not a constant"
    if scheme.origin is Origin.TFLITE and not operator.runtimes.accepts(
        "tflite", scheme.activations
    ):
        return f"LiteRT does not compute it in {scheme.activations}"
    return None


@dataclass
class Forms:
    """The precision of each layer of a float model."""

    model: Model
    notes: Notes
    allow_float: bool
    precisions: Precisions = field(default_factory=dict)

    def choose(self, default: Precision, settings: Mapping[Node, Precision | None]) -> None:
        """Edits the model: operators that a scheme lacks become parts that it has."""
        obstacles = {}
        for graph in self.model.graphs:
            nodes = []
            for node in graph.nodes:
                precision = settings.get(node, default)
                if precision is None or not _has_floats(node):
                    nodes.append(node)
                elif parts := quantizable_parts(node, precision):
                    self._note_parts(node, parts)
                    self.precisions |= {part: precision for part in parts if _has_floats(part)}
                    nodes += parts
                else:
                    self.precisions[node] = precision
                    obstacles[node] = obstacle(bind(node), precision) or ""
                    nodes.append(node)
            graph.nodes = nodes
            graph.forget_unused_tensors()
        self.leave_in_float(obstacles)

    def split(self, spans: Spans, refused: Container[Node] = ()) -> bool:
        """Replaces the operators that have parts for these ranges. Says whether there were any."""

        def span(tensor: Tensor) -> Span:
            return span_of(tensor, spans)

        count = len(self.precisions)
        for graph in self.model.graphs:
            nodes = []
            for node in graph.nodes:
                precision, parts = self.precisions.get(node), []
                if precision and precision.scheme.origin is Origin.TFLITE:
                    within = partial(bind(node).parts_within, span=span, is_refused=node in refused)
                    parts = _parts(node, within, spans)
                if precision and parts:
                    self._note_parts(node, parts)
                    del self.precisions[node]
                    self.precisions |= dict.fromkeys(parts, precision)
                nodes += parts or [node]
            graph.nodes = nodes
        return len(self.precisions) > count

    def leave_in_float(self, obstacles: Mapping[Node, str]) -> None:
        """Raises an error unless the caller allows that."""
        lines = [
            f"{described(node)} has no {self.precisions[node].scheme} form: {reason}"
            for node, reason in obstacles.items()
        ]
        if lines and not self.allow_float:
            more = [f"and {len(lines) - _MOST_LISTED:,} more"] * (len(lines) > _MOST_LISTED)
            raise QuantizationError(
                f"{counted(len(lines), 'operator')} cannot be quantized:\n  "
                + "\n  ".join(lines[:_MOST_LISTED] + more)
                + "\nleave such operators in float32 with the option allow_float, "
                "or choose another dtype"
            )
        for node, line in zip(obstacles, lines, strict=True):
            del self.precisions[node]
            self.notes.warnings.append(f"{line}; it stays in float32")

    def float_layers(self) -> list[Node]:
        nodes = (node for graph in self.model.graphs for node in graph.nodes)
        return [node for node in nodes if _has_floats(node) and node not in self.precisions]

    def _note_parts(self, node: Node, parts: list[Node]) -> None:
        if parts != [node]:
            names = ", ".join(printable(part.operator) for part in parts)
            self.notes.substitutions.append(f"{described(node)} became {names}")


def _has_floats(node: Node) -> bool:
    return any(tensor.dtype.is_float for tensor in node.present_inputs + node.outputs)


def quantizable_parts(node: Node, precision: Precision) -> list[Node]:
    """The node itself if it will do; none if neither it nor its parts will."""
    if not _has_floats(node):
        return [node]
    operator, scheme = bind(node), precision.scheme
    whole = [] if obstacle(operator, precision) else [node]
    may_prefer_parts = scheme.origin is Origin.TFLITE and not is_deferred(node)
    if whole and not (may_prefer_parts and operator.prefers_parts(scheme.activations)):
        return whole
    parts = [quantizable_parts(part, precision) for part in _parts(node, operator.parts, {})]
    return [node for each in parts for node in each] if parts and all(parts) else whole


def _parts(node: Node, compose: Callable[[Compose], Tensor | None], spans: Spans) -> list[Node]:
    builder, output = Builder(), node.outputs[:1]
    # Parts may rely on shapes.
    if is_deferred(node):
        return []
    if any(each.dtype.is_float and each.dtype.bits != 32 for each in node.present_inputs + output):
        return []

    def add(name: str, *inputs: Any, span: Any = None, **options: Any) -> Tensor:
        tensors = [each.tensor if isinstance(each, Operand) else each for each in inputs]
        result: Tensor = builder.add(name, *tensors, **options)
        spans.update({result: Span(*sorted(span))} if span else {})
        return result

    result = compose(add)
    if result is None:
        return []
    graph = builder.graph()
    assert graph.nodes[-1].outputs == [result] and result.shape == output[0].shape
    graph.nodes[-1].outputs = output
    old = {*node.present_inputs, *output}
    for number, tensor in enumerate((each for each in graph.used_tensors() if each not in old), 1):
        tensor.name = f"{output[0].name}{PART}{number}"
    return graph.nodes
