"""Limits on a whole model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ringlet.formats.limits import MOST_OPERATORS
from ringlet.graph import Model
from ringlet.ops.core import Fault
from ringlet.ops.variables import Resource

MOST_OPERANDS = 10_000
# State is filled when compiling, although the file holds none of it.
MOST_STATE_BYTES = 1 << 29


def count_faults(model: Model) -> Iterator[Fault]:
    nodes = [node for graph in model.graphs for node in graph.nodes]
    if len(nodes) > MOST_OPERATORS:
        found = f"the model has {len(nodes):,} operators; the limit is {MOST_OPERATORS:,}"
        yield Fault("limit", found, "use a loop in the source model, or split it")
    count = max((len(node.inputs) + len(node.outputs) for node in nodes), default=0)
    if count > MOST_OPERANDS:
        found = f"an operator has {count:,} inputs and outputs; the limit is {MOST_OPERANDS:,}"
        yield Fault("limit", found, "join or split the tensors in several steps")


def state_faults(model: Model, resources: Iterable[Resource]) -> Iterator[Fault]:
    states = [each for graph in model.graphs for each in graph.used_tensors() if each.is_variable]
    states += [each.variable for each in resources if each.variable]
    size = sum(abs(each.size) * each.dtype.numpy.itemsize for each in states)
    if size > MOST_STATE_BYTES:
        found = f"the model has {size:,} bytes of state; the limit is {MOST_STATE_BYTES:,}"
        yield Fault("limit", found, "use a smaller batch")
