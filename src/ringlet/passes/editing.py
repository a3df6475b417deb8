"""The driver of rewrites. Each rewrite is a function of one node, and of what leads up to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from ringlet.builder import Argument, Builder
from ringlet.graph import Array, DType, Graph, Node, Shape, Tensor
from ringlet.graph.blockwise import block_fields
from ringlet.graph.origin import origin_only
from ringlet.ops.core import bind
from ringlet.passes.folding import remove_dead_nodes

# Gives what is to stand for the node's outputs, or None if it does not apply. It edits nothing.
NodeRewrite: TypeAlias = Callable[["Editor", Node], Tensor | Sequence[Tensor] | None]


class GraphRewrite:
    """Marks a rewrite that must weigh the whole graph. It edits that, and counts its changes."""

    def __init__(self, apply: Callable[[Editor], int]) -> None:
        self.apply, self.__name__ = apply, apply.__name__


Rewrite: TypeAlias = NodeRewrite | GraphRewrite

ACTIVATION = "fused_activation_function"


def activation(node: Node) -> str:
    return str(node.options.get(ACTIVATION, "NONE"))


def integers(tensor: Tensor | None) -> Shape | None:
    if tensor is None or tensor.data is None or not tensor.is_constant or tensor.sparsity:
        return None
    return tuple(tensor.data.reshape(-1).tolist())


def same_kind(a: Tensor, b: Tensor) -> bool:
    """Whether equal elements of the two mean the same."""
    return a.dtype is b.dtype and (a.quant == b.quant or not a.dtype.is_integer)


class Editor:
    """Sweeps over a graph whose shapes are worked out. Earlier nodes are already rewritten."""

    def __init__(self, graph: Graph, frozen: Collection[Node], has_fixed_shapes: bool) -> None:
        """The `frozen` nodes are left alone. Unless shapes are fixed, they are only defaults."""
        self.graph, self.has_fixed_shapes, self._frozen = graph, has_fixed_shapes, set(frozen)
        self._start_sweep()

    def _start_sweep(self) -> None:
        graph = self.graph
        # For rewrites to remember the nodes that they have seen.
        self.memory: dict[Hashable, Node] = {}
        self._writers: dict[Tensor, Node] = {}
        self._uses = Counter(tensor for node in graph.nodes for tensor in node.present_inputs)
        self._uses.update(graph.outputs)
        self._outputs = set(graph.outputs)
        self._stand_ins: dict[Tensor, Tensor] = {}
        # Tensors whose writers will write an output of the graph instead.
        self._adopted: dict[Tensor, Tensor] = {}
        # What the rewrite in hand has built, and the tensors to which it has given names.
        self._built: list[Node] = []
        self._named: set[Tensor] = set()

    def writer(self, tensor: Tensor | None, *operators: str) -> Node | None:
        """If it is one of these operators, or any if none is named."""
        node = self._writers.get(tensor) if tensor else None
        return node if node and (not operators or node.operator in operators) else None

    def sole_writer(self, tensor: Tensor | None, *operators: str) -> Node | None:
        """As `writer`, if nothing else needs the tensor."""
        return self.writer(tensor, *operators) if tensor and self._uses[tensor] == 1 else None

    def values(self, tensor: Tensor | None) -> Array | None:
        """Those of a float32 constant, which may be stored in a narrower type."""
        if tensor is None or tensor.dtype is not DType.FLOAT32:
            return None
        stored = node.present_inputs[0] if (node := self.writer(tensor, "DEQUANTIZE")) else tensor
        return stored.real_values() if stored.is_constant and not stored.sparsity else None

    def with_constant(self, node: Node) -> tuple[Tensor, Array] | None:
        """The two operands of a node in either order, if just one is a float32 constant."""
        left, right = node.present_inputs
        for tensor, other in ((left, right), (right, left)):
            if self.values(tensor) is None and (values := self.values(other)) is not None:
                return tensor, values
        return None

    def add(self, operator: str, *inputs: Argument, **options: Any) -> Any:
        """As `Builder.add`."""
        builder = Builder()
        result = builder.add(operator, *inputs, **options)
        self._built += builder.graph().nodes
        self._named.update(self._built[-1].outputs if "name" in options else ())
        return result

    def again(self, node: Node, inputs: Sequence[Argument], shape: Shape, **options: Any) -> Tensor:
        """The node's operator and options, with other inputs and a result of that shape."""
        like, options = node.outputs[0], node.options | options
        result: Tensor = self.add(
            node.operator, *inputs, dtype=like.dtype, quant=like.quant, shape=shape, **options
        )
        self._built[-1].extras = origin_only(node)
        return result

    def settle(self, rewrites: Sequence[NodeRewrite]) -> Counter[str]:
        """Applies them until none does, and counts how often each did."""
        total: Counter[str] = Counter()
        while applied := self._sweep(rewrites):
            total += applied
        return total

    def _sweep(self, rewrites: Sequence[NodeRewrite]) -> Counter[str]:
        self._start_sweep()
        applied: Counter[str] = Counter()
        kept, pending = [], self.graph.nodes[::-1]
        while pending:
            node = pending.pop()
            node.inputs = [each and self._stand_ins.get(each, each) for each in node.inputs]
            is_fit = self.may_change(node)
            for rewrite in rewrites if is_fit else ():
                self._built = []
                if (result := rewrite(self, node)) is None:
                    continue
                if self._replace(node, [result] if isinstance(result, Tensor) else list(result)):
                    pending += reversed(self._built)
                    applied[rewrite.__name__] += 1
                    break
            else:
                kept.append(node)
                self._writers.update(dict.fromkeys(node.outputs if is_fit else (), node))
        for node in kept if self._adopted else ():
            node.inputs = [each and self._adopted.get(each, each) for each in node.inputs]
            node.outputs = [self._adopted.get(each, each) for each in node.outputs]
        self.graph.nodes = kept
        remove_dead_nodes(self.graph)
        return applied

    def may_change(self, node: Node) -> bool:
        """State changes between its readers, and scales for channels or blocks tie the axes."""
        tensors = node.present_inputs + node.outputs
        is_tied = any(t.quant and t.quant.per_channel and not t.is_constant for t in tensors)
        is_tied |= any(map(block_fields, tensors))
        has_state = any(tensor.is_variable for tensor in tensors) or not bind(node).is_pure
        return not (node in self._frozen or is_tied or has_state or any(node.subgraphs()))

    def _replace(self, node: Node, results: list[Tensor]) -> bool:
        """Says whether it could. Outputs keep their identity, so signatures stay valid."""
        writers = {tensor: each for each in self._built for tensor in each.outputs}
        pairs = list(zip(node.outputs, results, strict=True))
        for old, new in pairs:
            is_spare = new in self._writers and not (new in self._outputs or new in self._adopted)
            if old in self._outputs and not (new in writers or is_spare):
                return False
        self._describe_built(node)
        self._uses.update(tensor for each in self._built for tensor in each.present_inputs)
        for old, new in pairs:
            if writer := writers.get(new):
                writer.outputs = [old if each is new else each for each in writer.outputs]
            elif new is not old:
                self._stand_ins[old] = new
                self._uses[new] += self._uses.pop(old, 0)
                self._adopted |= {new: old} if old in self._outputs else {}
        self._release(node)
        return True

    def _describe_built(self, replaced: Node) -> None:
        """Only what the rewrite has made is new to the count of uses."""
        tensors = Graph(nodes=self._built).used_tensors()
        new = (each for each in tensors if each not in self._uses and each not in self._named)
        for number, tensor in enumerate(new, 1):
            tensor.name = f"{replaced.outputs[0].name}/{number}"
        for node in self._built:
            node.extras = node.extras or origin_only(replaced)

    def _release(self, node: Node) -> None:
        dead = [node]
        for each in dead:
            for tensor in each.present_inputs:
                self._uses[tensor] -= 1
                writer = self._writers.get(tensor)
                if writer and not any(self._uses[output] for output in writer.outputs):
                    dead.append(writer)
                    for output in writer.outputs:
                        del self._writers[output]


def rewrite_graph(
    graph: Graph,
    rewrites: Iterable[Rewrite],
    frozen: Collection[Node] = (),
    has_fixed_shapes: bool = True,
) -> Counter[str]:
    """Counts how often each applied. Those of the whole graph run once, after the others."""
    editor, rewrites = Editor(graph, frozen, has_fixed_shapes), list(rewrites)
    local = [each for each in rewrites if not isinstance(each, GraphRewrite)]
    total = editor.settle(local)
    for rewrite in rewrites:
        if isinstance(rewrite, GraphRewrite) and (count := rewrite.apply(editor)):
            total[rewrite.__name__] += count
            total += editor.settle(local)
    graph.forget_unused_tensors()
    return total
