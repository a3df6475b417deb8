"""Operators that run subgraphs.

Each is written twice over: as code, and for the host, which takes over where a subgraph's shapes
depend on data.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import ClassVar, Protocol, TypeVar

import numpy as np

from ringlet.graph import Array, DType, Graph, Shape, Tensor
from ringlet.graph.origin import graph_number
from ringlet.kernel import Variable, View, repeat_while, require, temporary, when
from ringlet.kernel.view import stored
from ringlet.ops.core import (
    BOOL,
    Fault,
    Input,
    Inputs,
    Operand,
    Operator,
    Option,
    Outputs,
    Runtimes,
    bind,
    lowering,
    operator,
)
from ringlet.ops.core.fault import EXPORT_AGAIN
from ringlet.ops.variables import COPIED, COPYING_RUNTIMES, HANDLE
from ringlet.text import counted

MOST_ITERATIONS = 1_000_000
# Nested loops multiply, so all those inside one loop share this many.
MOST_INNER_ITERATIONS = 10_000_000

_ENDLESS = f"the loop has not ended after {MOST_ITERATIONS:,} iterations, which is the limit"
_ENDLESS_NEST = (
    f"nested loops have reached their limit of {MOST_INNER_ITERATIONS:,} iterations in all"
)

# The count that the outermost loop keeps, while its code is written or while the host runs it.
_inner_count: ContextVar[Variable | None] = ContextVar("inner_count", default=None)
_inner_count_on_host: ContextVar[Iterator[int] | None] = ContextVar("on_host", default=None)

_Count = TypeVar("_Count")


class Host(Protocol):
    """Runs graphs a segment at a time."""

    def run_graph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]: ...

    def state(self, name: str, initial: Array) -> Array: ...


class Arguments(Inputs):
    is_optional = True


class Results(Outputs):
    is_optional = True


def _subgraph(key: str) -> Option[Graph]:
    """`declaration_faults` refuses a node that lacks it."""
    return Option(None, key=key)  # type: ignore[arg-type]


class Calling(Operator):
    """The verifier gives each use a copy of the subgraphs, resolved for its arguments."""

    arguments: Arguments
    results: Results
    # The options that hold a subgraph whose outputs become this operator's.
    returning: ClassVar[tuple[str, ...]]
    is_pure = False
    runtimes = COPYING_RUNTIMES

    @property
    def callees(self) -> dict[str, Graph]:
        keys = [option.key for option in self.declared_options]
        return {key: self.options[key] for key in keys if isinstance(self.options.get(key), Graph)}

    def carried(self) -> set[int]:
        """The positions of the arguments that the results replace for another call."""
        return set()

    def run_on_host(self, host: Host, inputs: list[Array]) -> list[Array]:
        raise NotImplementedError

    def declaration_faults(self) -> Iterator[Fault]:
        yield from super().declaration_faults()
        for option in self.declared_options:
            if option.key not in self.callees:
                raise Fault("option", f"lacks the option {option.key}", EXPORT_AGAIN)
        for key, graph in self.callees.items():
            yield from _mismatches(f"{key} takes", graph.inputs, "argument", self.arguments)
        for key in self.returning:
            yield from _mismatches(
                f"{key} gives", self.callees[key].outputs, "output", self.results
            )

    def output_types(self) -> Sequence[DType]:
        graph = self.callees.get(self.returning[0])
        return [tensor.dtype for tensor in graph.outputs] if graph else []

    def shapes(self) -> Sequence[Shape]:
        return [tensor.shape for tensor in self.callees[self.returning[0]].outputs]

    def ties(self) -> Iterator[list[Hashable]]:
        node, first = self.node, len(self.node.inputs) - len(self.arguments)
        for i in range(len(self.arguments)):
            yield [(node, first + i), *[graph.inputs[i] for graph in self.callees.values()]]
        for i, output in enumerate(node.outputs):
            yield [output, *[(self.callees[key], i) for key in self.returning]]


def _mismatches(
    subject: str, tensors: list[Tensor], noun: str, operands: Sequence[Operand]
) -> Iterator[Fault]:
    if len(tensors) != len(operands):
        found = f"has {counted(len(operands), noun)}, but {subject} {len(tensors)}"
        raise Fault("operand-count", found, EXPORT_AGAIN)
    for tensor, operand in zip(tensors, operands, strict=True):
        if tensor.dtype is not operand.tensor.dtype:
            yield operand.fault(
                "type", f"has type {operand.tensor.dtype}, but {subject} {tensor.dtype}"
            )


def _expect_one_truth(shape: Shape, what: str) -> None:
    if set(shape) - {1}:
        raise Fault("shape", f"{what} has shape {list(shape)}; expected a single element")


def _is_true(condition: Array) -> bool:
    _expect_one_truth(condition.shape, "the condition")
    return bool(condition.item())


@operator("CALL")
class Call(Calling):
    """Runs a subgraph. The compiler puts its operators in place of the call."""

    arguments = Arguments(COPIED | HANDLE, per_channel=True, mixed=True)
    results = Results(COPIED | HANDLE, per_channel=True, mixed=True)
    subgraph = _subgraph("subgraph")
    returning = ("subgraph",)
    runtimes = Runtimes()

    def emit(self) -> None:
        lowering().call(self.subgraph, self.arguments, self.results)

    def run_on_host(self, host: Host, inputs: list[Array]) -> list[Array]:
        return host.run_graph(self.subgraph, inputs)


@operator("STABLEHLO_COMPOSITE")
class Composite(Call):
    """A named pattern of operators, which runs as its decomposition."""

    subgraph = _subgraph("decomposition_subgraph")
    returning = ("decomposition_subgraph",)
    runtimes = Runtimes(litert=COPYING_RUNTIMES.litert)


@operator("CALL_ONCE")
class CallOnce(Calling):
    """Runs a subgraph in the first inference, and in the first after each `reset`."""

    arguments = Arguments(COPIED)
    results = Results(COPIED)
    subgraph = _subgraph("init_subgraph")
    returning = ("init_subgraph",)

    def declaration_faults(self) -> Iterator[Fault]:
        if self.arguments or self.results:
            raise Fault("operand-count", "has operands; expected none")
        return super().declaration_faults()

    @property
    def _flag_name(self) -> str:
        """Signatures that share an initializer run it once between them."""
        return f"the start of subgraph {graph_number(self.subgraph)}"

    def emit(self) -> None:
        has_run = lowering().view(Tensor(self._flag_name, DType.BOOL, (1,), is_variable=True))
        with when(~has_run[0]):
            lowering().call(self.subgraph, [], [])
            has_run[0] = True

    def run_on_host(self, host: Host, inputs: list[Array]) -> list[Array]:
        has_run = host.state(self._flag_name, np.zeros(1, np.uint8))
        if not has_run[0]:
            host.run_graph(self.subgraph, [])
            has_run[0] = True
        return []


@operator("IF")
class If(Calling):
    """Runs one of two subgraphs."""

    condition = Input(BOOL)
    arguments = Arguments(COPIED | HANDLE, per_channel=True, mixed=True)
    results = Results(COPIED | HANDLE, per_channel=True, mixed=True)
    then_branch = _subgraph("then_subgraph")
    else_branch = _subgraph("else_subgraph")
    returning = ("then_subgraph", "else_subgraph")

    def shapes(self) -> Sequence[Shape]:
        _expect_one_truth(self.condition.shape, "the condition")
        return super().shapes()

    def emit(self) -> None:
        is_true = self.condition.reshaped(1)[0]
        for branch, is_taken in ((self.then_branch, is_true), (self.else_branch, ~is_true)):
            with when(is_taken):
                lowering().call(branch, self.arguments, self.results)

    def run_on_host(self, host: Host, inputs: list[Array]) -> list[Array]:
        branch = self.then_branch if _is_true(inputs[0]) else self.else_branch
        return host.run_graph(branch, inputs[1:])


@contextmanager
def _enclosing(
    current: ContextVar[_Count | None], start: Callable[[], _Count]
) -> Iterator[_Count | None]:
    """The count of an enclosing loop. The outermost loop gets None, and starts one."""
    enclosing = current.get()
    token = current.set(enclosing or start())
    try:
        yield enclosing
    finally:
        current.reset(token)


@operator("WHILE")
class While(Calling):
    """Replaces its values by the body's results while the condition holds.

    A loop that has not ended after 1,000,000 iterations is an error. So are more than 10,000,000
    iterations of all the loops inside it.
    """

    arguments = Arguments(COPIED | HANDLE, per_channel=True, mixed=True)
    results = Results(COPIED | HANDLE, per_channel=True, mixed=True)
    condition = _subgraph("cond_subgraph")
    body = _subgraph("body_subgraph")
    returning = ("body_subgraph",)

    def declaration_faults(self) -> Iterator[Fault]:
        yield from super().declaration_faults()
        yield from _mismatches("body_subgraph gives", self.body.outputs, "argument", self.arguments)
        types = [str(tensor.dtype) for tensor in self.condition.outputs]
        if types != [DType.BOOL]:
            yield Fault(
                "type", f"cond_subgraph gives {', '.join(types) or 'nothing'}; expected one bool"
            )

    def carried(self) -> set[int]:
        pairs = zip(self.body.inputs, self.body.outputs, strict=True)
        return {i for i, (before, after) in enumerate(pairs) if before is not after}

    def shapes(self) -> Sequence[Shape]:
        _expect_one_truth(self.condition.outputs[0].shape, "the output of cond_subgraph")
        return [argument.shape for argument in self.arguments]

    def emit(self) -> None:
        # Values that the body passes through, such as weights, stay where they are.
        current: list[View] = list(self.arguments)
        following = list(current)
        in_place = self._updated_in_place()
        for i in (carried := sorted(self.carried())):
            current[i] = following[i] = stored(self.arguments[i])
            if i not in in_place:
                following[i] = temporary(current[i].dtype, current[i].shape)
        verdict = temporary(DType.BOOL, self.condition.outputs[0].shape)
        goes_on, iterations = Variable(True, DType.BOOL), Variable(0)
        with (
            _enclosing(_inner_count, lambda: Variable(0)) as shared,
            repeat_while(goes_on, is_interruptible=True),
        ):
            lowering().call(self.condition, current, [verdict])
            goes_on.value = verdict.reshaped(1)[0]
            with when(goes_on.value):
                require(iterations.value < MOST_ITERATIONS, _ENDLESS)
                iterations.value += 1
                if shared:
                    require(shared.value < MOST_INNER_ITERATIONS, _ENDLESS_NEST)
                    shared.value += 1
                lowering().call(self.body, current, following)
                for i in carried:
                    current[i].assign(following[i])
        for result, value in zip(self.results, current, strict=True):
            result.assign(value)

    def _updated_in_place(self) -> set[int]:
        """The values, such as a sequence of results, that one operator alone reads and replaces."""
        body, writers = self.body, self.body.producers()
        uses = Counter([*body.outputs, *[t for node in body.nodes for t in node.present_inputs]])

        def is_overwritten(old: Tensor, new: Tensor) -> bool:
            source = bind(writers[new]).overwritable_input() if new in writers else None
            return source is not None and source.tensor is old and uses[old] == uses[new] == 1

        pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
        return {i for i, pair in pairs if is_overwritten(*pair)}

    def run_on_host(self, host: Host, inputs: list[Array]) -> list[Array]:
        iterations = count()
        with _enclosing(_inner_count_on_host, count) as shared:
            while _is_true(host.run_graph(self.condition, inputs)[0]):
                if next(iterations) >= MOST_ITERATIONS:
                    raise Fault("limit", _ENDLESS)
                if shared and next(shared) >= MOST_INNER_ITERATIONS:
                    raise Fault("limit", _ENDLESS_NEST)
                inputs = host.run_graph(self.body, inputs)
        return inputs

    def ties(self) -> Iterator[list[Hashable]]:
        yield from super().ties()
        yield from ([(self.node, i), output] for i, output in enumerate(self.node.outputs))
