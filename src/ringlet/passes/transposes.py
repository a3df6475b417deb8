"""Folding away transposes, such as those around each convolution of a model from PyTorch.

Between two convolutions lie operators that work in any order of axes. Each connected region of
those takes another order if fewer elements then need to be transposed at its borders.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ringlet.graph import Array, Graph, Node, Quantization, Tensor
from ringlet.ops.core import AxisRoles, Operator, bind
from ringlet.ops.reduction import Reduction
from ringlet.passes.editing import Editor, GraphRewrite
from ringlet.passes.redundancy import share_subexpressions
from ringlet.passes.transposing import (
    Order,
    inverse,
    moves_elements,
    order_of,
    permuted,
    result_of_transposing,
    transpose,
    with_order,
)

# Each order that is tried in a round costs a walk through the graph.
_MOST_ORDERS, _MOST_ROUNDS = 8, 6
_TIE_BREAK = 1e-3


def merge_transposes(editor: Editor, node: Node) -> Tensor | list[Tensor] | None:
    """Transposes in a row become one, or none, and equal ones run once."""
    if not (order := order_of(node)):
        return None
    source, before = node.present_inputs[0], editor.writer(node.inputs[0])
    if before and (earlier := order_of(before)):
        source, order = before.present_inputs[0], permuted(earlier, order)
    if list(order) == sorted(order):
        return source
    if source is node.inputs[0]:
        return share_subexpressions(editor, node)
    return editor.again(node, [source, order], node.outputs[0].shape)


@GraphRewrite
def forward_transposes(editor: Editor) -> int:
    """Transposes move past all that works in any order of axes, until they cancel.

    Only a float sum over axes, whose order is free anyway, may round differently.
    """
    return _reorder(editor, Operator)


@GraphRewrite
def reduce_before_transposes(editor: Editor) -> int:
    """A MEAN, or another reduction, reads what a TRANSPOSE read."""
    return _reorder(editor, Reduction)


def _reorder(editor: Editor, kind: type[Operator]) -> int:
    """Gives operators of that kind another order where it saves work, and counts them."""
    graph, count = editor.graph, 0
    for _ in range(_MOST_ROUNDS):
        found = Counter(order for node in graph.nodes if (order := order_of(node)))
        orders = [each for order, _ in found.most_common() for each in (order, inverse(order))]
        operators = [bind(node) for node in graph.nodes if found and editor.may_change(node)]
        able = [each for each in operators if isinstance(each, kind)]
        plans = [
            _Regions(graph, each, able).plan() for each in [*dict.fromkeys(orders)][:_MOST_ORDERS]
        ]
        saving, order, members = max(plans, key=lambda plan: plan.saving, default=_Plan(0, (), {}))
        if not saving:
            break
        twins: dict[Tensor, Tensor] = {}
        graph.nodes = [
            new
            for node in graph.nodes
            for new in (members[node].rewritten(order, twins) if node in members else [node])
        ]
        editor.settle([merge_transposes])
        # Users know a layer by the name of its output.
        left = graph.producers()
        for tensor, twin in twins.items():
            twin.name = twin.name if tensor in left else tensor.name
        count += len(members)
    return count


@dataclass(frozen=True, eq=False)
class _Member:
    """A node that works in the other order too."""

    operator: Operator
    roles: AxisRoles
    # The tensors that take the other order.
    inputs: list[Tensor]
    outputs: list[Tensor]

    @staticmethod
    def of(operator: Operator, order: Order) -> _Member | None:
        node, is_known = operator.node, all(each.is_constant for each in operator.static_inputs())
        if not is_known or (roles := operator.axis_roles()) is None:
            return None
        settings = [operator.operands[name] for name in roles.names if name in operator.operands]
        fixed = [operand.tensor for operands in settings for operand in operands]
        data = [
            operand.tensor
            for slot, operand in operator.bound()
            if not (slot.is_output or slot.is_static or slot.name in roles.names)
        ]
        # One element broadcasts alike in any order.
        inputs = [each for each in data if each.rank == len(order) or not _is_single(each)]
        kept = [axis for axis in order if axis not in roles.dropped]
        if roles.dropped:
            outputs, fits = [], kept == sorted(kept) and all(t.rank == len(order) for t in data)
        else:
            outputs, fits = node.outputs, all(each.rank == len(order) for each in node.outputs)
        fits &= all(_can_follow(each, order) for each in inputs)
        is_steady = all(each.is_constant for each in fixed)
        return _Member(operator, roles, inputs, outputs) if fits and is_steady else None

    def rewritten(self, order: Order, results: dict[Tensor, Tensor]) -> Iterator[Node]:
        """With transposes all around it. `results` gets the twins of its outputs."""
        node, rank = self.operator.node, len(order)
        twins = {each: result_of_transposing(each, order) for each in self.inputs + self.outputs}
        for tensor in dict.fromkeys(self.inputs):
            if tensor.is_constant:
                twins[tensor] = _transposed_constant(tensor, order)
            else:
                yield transpose(tensor, twins[tensor], order, node)
        inputs, options = [each and twins.get(each, each) for each in node.inputs], {**node.options}
        positions = {slot.name: i for i, slot in enumerate(self.operator.slots_of(False))}
        keys = {option.name: option.key for option in self.operator.declared_options}
        for name in self.roles.names:
            old = getattr(self.operator, name)
            values = old.data if name in positions else np.array(old)
            if name in self.roles.axes:
                values = np.array(inverse(order), values.dtype)[values % rank]
            elif name in self.roles.lists:
                values = values[list(order)]
            else:
                values = np.array(sum((old >> axis & 1) << i for i, axis in enumerate(order)))
            if name in positions:
                inputs[positions[name]] = replace(old.tensor, data=np.asarray(values))
            else:
                options[keys[name]] = int(values)
        outputs = [twins.get(each, each) for each in node.outputs]
        yield replace(node, inputs=inputs, outputs=outputs, options=options)
        for tensor in self.outputs:
            results[tensor] = twins[tensor]
            yield transpose(twins[tensor], tensor, inverse(order), node)


def _is_single(tensor: Tensor) -> bool:
    return tensor.size == 1 and -1 not in (tensor.shape_signature or ())


def _can_follow(tensor: Tensor, order: Order) -> bool:
    if not tensor.is_constant:
        return tensor.rank == len(order)
    is_plain = not (tensor.sparsity or tensor.dtype.is_opaque)
    return is_plain and tensor.rank <= len(order)


def _transposed_constant(tensor: Tensor, order: Order) -> Tensor:
    assert tensor.data is not None
    missing, quant = len(order) - tensor.rank, tensor.quant
    data: Array = tensor.data.reshape((1,) * missing + tensor.shape)
    if quant and quant.per_channel:
        quant = Quantization(quant.scales, quant.zero_points, quant.axis + missing)
    full = replace(tensor, shape=data.shape, shape_signature=None, quant=quant)
    return replace(with_order(full, order), data=data.transpose(order).copy())


class _Plan(NamedTuple):
    saving: float
    order: Order
    members: dict[Node, _Member]


class _Regions:
    def __init__(self, graph: Graph, order: Order, operators: list[Operator]) -> None:
        self._order, self._results = order, set(graph.outputs)
        self._members = {each.node: m for each in operators if (m := _Member.of(each, order))}
        self._producers, self._consumers = graph.producers(), graph.consumers()

    def plan(self) -> _Plan:
        """For all the regions that are worth changing."""
        total, chosen, seen = 0.0, dict[Node, _Member](), set[Node]()
        for node in self._members:
            if node not in seen:
                region = self._region_of(node)
                seen.update(region)
                if (saving := self._saving(region)) > 0:
                    total += saving
                    chosen |= region
        return _Plan(total, self._order, chosen)

    def _region_of(self, first: Node) -> dict[Node, _Member]:
        region, pending = {first: self._members[first]}, [first]
        crossed: set[Tensor] = set()
        while pending:
            member = self._members[pending.pop()]
            for tensor in {*member.inputs, *member.outputs} - crossed:
                if tensor.is_constant:
                    continue
                crossed.add(tensor)
                for node in (self._producers.get(tensor), *self._consumers[tensor]):
                    other = self._members.get(node) if node else None
                    if node and other and tensor in other.inputs + other.outputs:
                        pending += [node] * (node not in region)
                        region[node] = other
        return region

    def _saving(self, region: dict[Node, _Member]) -> float:
        """How many fewer elements are transposed afterwards."""
        made = {tensor for member in region.values() for tensor in member.outputs}
        read = {t for member in region.values() for t in member.inputs if not t.is_constant}
        order, back, saving = self._order, inverse(self._order), 0.0
        for tensor in made | read:
            readers = [node for node in self._consumers[tensor] if node not in region]
            is_kept = tensor in self._results or not all(map(order_of, readers))
            if tensor in made:
                saving -= is_kept * _work(tensor, order)
                for own in filter(None, map(order_of, readers)):
                    after = _work(with_order(tensor, order), permuted(back, own))
                    saving += _work(tensor, own) - after
            elif (producer := self._producers.get(tensor)) and (first := order_of(producer)):
                source = producer.present_inputs[0]
                saving += (not is_kept) * _work(source, first)
                saving -= _work(source, permuted(first, order))
                # At equal cost, operators had better follow the layer that they may fuse with.
                saving += _TIE_BREAK * (first == back and source in self._producers and not is_kept)
            elif order not in map(order_of, readers):
                saving -= _work(tensor, order)
        return saving


def _work(source: Tensor, order: Order) -> int:
    """A transpose that moves no element is still an operator."""
    return (list(order) != sorted(order)) + source.size * moves_elements(source.shape, order)
