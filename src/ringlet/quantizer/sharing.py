"""Decides which tensors have the same parameters. Wherever two groups meet, a conversion goes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ringlet.graph import DType, Graph, Model, Node, Tensor
from ringlet.ops.core import Bias, CellState, Fixed, Operator, Scales, Slot, Use, Weights, bind
from ringlet.quantizer.constants import no_code_for
from ringlet.quantizer.forms import Precisions, operand_type, real_inputs
from ringlet.quantizer.ranges import Span, span_of
from ringlet.quantizer.source import tensor_at
from ringlet.schemes import Origin, Precision

FLOAT32 = DType.FLOAT32


@dataclass(eq=False)
class Group:
    """Tensors of one type with one scale and zero point."""

    dtype: DType
    span: Span
    # Fixed, Scales.WHOLE or CellState restrict the parameters.
    rule: Fixed | Scales | CellState | None = None
    # Symmetric although the type is int8, as weights are.
    is_symmetric: bool = False
    # The group in the other 8-bit type whose real values this one has.
    twin: Group | None = None
    # Whether its parameters also hold in other places, so that it cannot join another group.
    is_pinned: bool = False
    # How many uses there are outside the operators that hold the group together.
    readers: int = 0
    members: int = 1
    _parent: Group | None = None

    @property
    def root(self) -> Group:
        group = self
        while group._parent:
            group._parent = group._parent._parent or group._parent
            group = group._parent
        return group

    def can_join(self, span: Span, uses: int) -> bool:
        """Whether the only reader can impose its range. It may clip only what it reads itself."""
        is_free = not (self.is_pinned or self.rule or self.twin)
        return is_free and self.readers == uses and (self.members == 1 or span.covers(self.span))

    def join(self, other: Group) -> None:
        self._parent = other
        other.members += self.members


class Sharing:
    """A group for each float tensor and each use of one. Constants have one only if it is imposed.

    `boundary` has the types of the inputs (by tensor) and outputs (by use) that callers see.
    """

    def __init__(
        self,
        model: Model,
        precisions: Precisions,
        spans: Mapping[Tensor, Span],
        boundary: Mapping[Tensor | Use, DType],
        tf_style_maxpool: bool,
    ) -> None:
        self.groups: dict[Tensor | Use, Group] = {}
        self._precisions, self._spans, self._boundary = precisions, spans, boundary
        self._tf_style_maxpool = tf_style_maxpool
        self._converted: dict[tuple[Tensor, DType], Group] = {}
        self._operators = {node: bind(node) for graph in model.graphs for node in graph.nodes}
        self._pinned = dict(self._ties())
        self._readers = Counter(use for graph in model.graphs for use in self._uses(graph))
        for graph in model.graphs:
            self._visit(graph)

    def _span(self, tensor: Tensor) -> Span:
        span = span_of(tensor, self._spans)
        if unusable := [end for end in span if not math.isfinite(end)]:
            raise no_code_for(unusable[0], tensor)
        return span

    def _ties(self) -> Iterator[tuple[Hashable, Group]]:
        sets: dict[Hashable, dict[Hashable, None]] = {}
        types: dict[Hashable, DType] = {}
        for node, operator in self._operators.items():
            for places in operator.ties():
                joined = {each: None for place in places for each in sets.get(place, [place])}
                sets |= dict.fromkeys(joined, joined)
                types |= dict.fromkeys(places, self._activations(node))
        for tied in {id(each): each for each in sets.values()}.values():
            tensors = [t for t in map(tensor_at, tied) if t and t.dtype is FLOAT32]
            if tensors:
                dtype = max((types[place] for place in tied), key=lambda each: each.bits)
                known = [each for each in tensors if each in self._spans or each.is_constant]
                is_float = dtype is FLOAT32
                span = Span(0.0, 0.0) if is_float else Span.hull(map(self._span, known or tensors))
                group = Group(dtype, span, is_pinned=True)
                yield from ((place, group) for place in tied)

    def _activations(self, node: Node) -> DType:
        precision = self._precisions.get(node)
        return precision.scheme.activations if precision else FLOAT32

    def _input_type(self, node: Node, position: int, slot: Slot[Any]) -> DType:
        if pinned := self._pinned.get((node, position)):
            return pinned.dtype
        precision = self._precisions.get(node)
        return operand_type(self._operators[node], slot, precision) if precision else FLOAT32

    def _output_type(self, graph: Graph, position: int) -> DType:
        pinned = self._pinned.get((graph, position))
        return pinned.dtype if pinned else self._boundary.get((graph, position), FLOAT32)

    def _uses(self, graph: Graph) -> Iterator[tuple[Tensor, DType]]:
        """A tensor's own type also counts the conversions from it."""
        uses = [(tensor, self._output_type(graph, i)) for i, tensor in enumerate(graph.outputs)]
        own = {tensor: self._boundary.get(tensor) for tensor in graph.inputs}
        for node in graph.nodes:
            own |= dict.fromkeys(node.outputs, self._activations(node))
            inputs = real_inputs(self._operators[node])
            uses += [(tensor, self._input_type(node, i, slot)) for i, slot, tensor in inputs]
        yield from uses
        for tensor, dtype in uses:
            if (own_type := own.get(tensor)) and own_type is not dtype:
                yield tensor, own_type

    def _visit(self, graph: Graph) -> None:
        for tensor in graph.inputs:
            if tensor.dtype is FLOAT32:
                self._write(tensor, self._new(tensor, self._boundary.get(tensor, FLOAT32)))
        for node in graph.nodes:
            self._visit_node(self._operators[node])
        for position, tensor in enumerate(graph.outputs):
            if tensor.dtype is FLOAT32:
                self._read((graph, position), tensor, self._output_type(graph, position))

    def _new(self, tensor: Tensor, dtype: DType) -> Group:
        if pinned := self._pinned.get(tensor):
            return pinned
        return Group(dtype, Span(0.0, 0.0) if dtype is FLOAT32 else self._span(tensor))

    def _write(self, tensor: Tensor, group: Group) -> None:
        self.groups[tensor] = group
        group.readers += self._readers[tensor, group.dtype]

    def _in_type(self, tensor: Tensor, dtype: DType) -> Group:
        """The group of a tensor, or of its conversion to another type."""
        if tensor not in self.groups:
            self._write(tensor, self._new(tensor, dtype))
        own = self.groups[tensor].root
        if own.dtype is dtype:
            return own
        if (tensor, dtype) not in self._converted:
            span = Span(0.0, 0.0) if dtype is FLOAT32 else self._span(tensor)
            twin = own if own.dtype.bits == dtype.bits else None
            readers = self._readers[tensor, dtype]
            self._converted[tensor, dtype] = Group(
                dtype, span, own.rule, twin=twin, readers=readers
            )
        return self._converted[tensor, dtype].root

    def _read(self, use: Use, tensor: Tensor, dtype: DType) -> None:
        pinned = self._pinned.get(use)
        if pinned and not tensor.is_constant:
            group = self._in_type(tensor, dtype)
            if group.can_join(pinned.span, uses=1):
                group.join(pinned)
        if pinned:
            self.groups[use] = pinned
        elif not tensor.is_constant:
            self.groups[use] = self._in_type(tensor, dtype)
        elif dtype is FLOAT32 or isinstance(use[0], Graph):
            self.groups[use] = self._new(tensor, dtype)

    def _visit_node(self, operator: Operator) -> None:
        node, precision = operator.node, self._precisions.get(operator.node)
        data: dict[Use, Tensor] = {}
        for position, slot, tensor in real_inputs(operator):
            dtype, use = self._input_type(node, position, slot), (node, position)
            if precision and isinstance(slot.role, Weights | Bias) and not tensor.is_constant:
                self.groups[use] = self._computed_weights(tensor, dtype, precision)
                continue
            self._read(use, tensor, dtype)
            if precision and isinstance(slot.role, CellState):
                self.groups[use].rule = slot.role
            if slot.role is None:
                data[use] = tensor
        outputs = [tensor for tensor in node.outputs if tensor.dtype is FLOAT32]
        if precision and data and self._is_tied(operator, precision):
            group = self._common_group(operator, data, outputs)
            self.groups |= dict.fromkeys(data, group)
            group.members += len(outputs)
            for tensor in outputs:
                self._write(tensor, group)
            return
        for tensor in outputs:
            self._write(tensor, group := self._new(tensor, self._activations(node)))
            if precision and (
                isinstance(operator.scales, Fixed) or operator.scales is Scales.WHOLE
            ):
                group.rule = operator.scales

    def _computed_weights(self, tensor: Tensor, dtype: DType, precision: Precision) -> Group:
        dtype = DType.INT8 if dtype is DType.INT4 else dtype
        group = self._in_type(tensor, dtype)
        if dtype is not DType.INT8 or not precision.scheme.symmetric_weights:
            return group
        weights = Group(dtype, self._span(tensor), is_symmetric=True, is_pinned=True)
        if group.can_join(weights.span, uses=1):
            group.join(weights)
        return weights

    def _is_tied(self, operator: Operator, precision: Precision) -> bool:
        scheme = precision.scheme
        if operator.scales in (Scales.KEPT, Scales.JOINED):
            return True
        if scheme.origin is Origin.ONE:
            return operator.has_tf_style and self._tf_style_maxpool
        return operator.scales is Scales.SHARED or operator.ties_parameters(scheme.activations)

    def _common_group(
        self, operator: Operator, data: Mapping[Use, Tensor], outputs: list[Tensor]
    ) -> Group:
        """One input hands its parameters on. Several take the output's, where they can.

        Operators with several only choose among their inputs' values, or clamp them. So clipping
        the inputs to the output's range changes no result.
        """
        dtype = self._activations(operator.node)
        sources = Counter(self.groups[use].root for use, t in data.items() if not t.is_constant)
        first = next(iter(sources), None)
        is_moved = len(data) == 1 and operator.scales in (Scales.KEPT, Scales.SHARED)
        if first and is_moved:
            first.readers -= 1
            return first
        span = Span.hull(map(self._span, outputs if first and outputs else data.values()))
        joining = [group for group, uses in sources.items() if group.can_join(span, uses)]
        # Sparing a conversion is worth up to one bit.
        if first and not joining and len(sources) == 1 and first.span.covers(span):
            is_close = first.span.with_zero.width <= 2 * span.with_zero.width
            if is_close or first.rule:
                first.readers -= sources[first]
                return first
        common = Group(dtype, span, members=0)
        is_alike = len({group.rule for group in sources}) == 1
        if first and is_alike and isinstance(first.rule, Fixed):
            is_inside = Span.hull(group.span for group in sources).covers(span)
            common.rule = first.rule if is_inside else None
        for group in joining:
            group.join(common)
        return common
