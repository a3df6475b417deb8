"""ONE's `ampq`: which layers of a uint8 model take int16."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, cast

from ringlet.errors import OptionError
from ringlet.files import read_settings
from ringlet.graph import DType, Graph, Node
from ringlet.onecc.sections import Section

# The error of the model in which the layers of these names are int16.
ErrorOf = Callable[[list[str]], float]

_SIDES = {"auto": None, "i16_front": True, "i16_back": False}


class Mixer:
    def __init__(self, section: Section) -> None:
        self.is_on = section.is_on("ampq")
        self.bisects = section.choice("ampq_algorithm", ("bisection", "pattern")) != "pattern"
        ratio = section.parsed("ampq_qerror_ratio", _ratio, "a number from 0 to 1")
        self._ratio = 0.5 if ratio is None else ratio
        self._widens_front = _SIDES[section.choice("bisection_type", _SIDES) or "auto"]
        self._patterns = [find for key, find in _PATTERNS.items() if section.is_on(key)]
        self._layer_errors: Mapping[str, float] = {}
        if (path := section.path("ampq_bisection_visq")) and self.is_on:
            with section.blaming("ampq_bisection_visq"):
                self._layer_errors = read_settings(path, _layer_errors)
        if self.is_on and not (self.bisects or self._patterns):
            section.fault("ampq_algorithm", f"names no pattern; turn on {' or '.join(_PATTERNS)}")

    def wide_layers(self, graph: Graph, error_of: ErrorOf) -> list[str]:
        depths = _depths(graph)
        if not self.bisects:
            found = {_name(node) for find in self._patterns for node in find(graph)}
            return [name for name in depths if name in found]
        deepest = max(depths.values(), default=0)

        def layers(count: int, is_front: bool) -> list[str]:
            """Those within so many levels of one end."""
            levels = range(1, count + 1) if is_front else range(deepest - count + 1, deepest + 1)
            return [name for name, depth in depths.items() if depth in levels]

        @cache
        def error(count: int, is_front: bool) -> float:
            return error_of(layers(count, is_front))

        def gain(is_front: bool) -> float:
            if not self._layer_errors:
                return -error(deepest // 2, is_front)
            return sum(self._layer_errors.get(name, 0) for name in layers(deepest // 2, is_front))

        front = max((True, False), key=gain) if self._widens_front is None else self._widens_front
        narrow, wide = error(0, front), error(deepest, front)
        target = narrow * self._ratio + wide * (1 - self._ratio)
        if narrow <= target:
            return []
        count = bisect_left(range(deepest), True, key=lambda count: error(count, front) <= target)
        return layers(count, front)


def _ratio(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def _layer_errors(report: Any) -> Mapping[str, float]:
    match report:
        case {"error": [{**errors}, *_]} if all(
            isinstance(e, int | float) for e in errors.values()
        ):
            return cast("dict[str, float]", errors)
    raise OptionError('it has no list "error" of numbers by layer; give what visq wrote, or none')


def _name(node: Node) -> str:
    return node.outputs[0].name


def _depths(graph: Graph) -> dict[str, int]:
    """For each float layer with a name of its own, the longest way to it from an input."""
    depths, layers = dict.fromkeys(graph.inputs, 0), list[Node]()
    for node in graph.nodes:
        if reached := [depths[tensor] for tensor in node.present_inputs if tensor in depths]:
            depths |= dict.fromkeys(node.outputs, 1 + max(reached))
            layers += [node] * any(each.dtype is DType.FLOAT32 for each in node.outputs[:1])
    uses = Counter(tensor.name for tensor in graph.producers())
    return {_name(node): depths[node.outputs[0]] for node in layers if uses[_name(node)] == 1}


def _chains(graph: Graph, *links: tuple[str, ...]) -> Iterator[list[Node]]:
    """Runs of nodes that each read the one before, with operators from each link in turn."""
    consumers = graph.consumers()
    chains = [[node] for node in graph.nodes if node.operator in links[0]]
    for operators in links[1:]:
        chains = [
            [*chain, node]
            for chain in chains
            for node in consumers[chain[-1].outputs[0]]
            if node.operator in operators
        ]
    return iter(chains)


def _variances(graph: Graph) -> Iterator[Node]:
    squares = ("MUL", "SQUARE", "SQUARED_DIFFERENCE")
    for chain in _chains(graph, squares, ("MEAN",), ("ADD",), ("RSQRT", "SQRT")):
        if chain[0].operator != "MUL" or chain[0].inputs[0] is chain[0].inputs[1]:
            yield from chain


def _exponentials(graph: Graph) -> Iterator[Node]:
    for scaling in ([], [("MUL",)]):
        for chain in _chains(graph, ("REDUCE_MAX",), ("SUB",), *scaling, ("EXP",)):
            yield from chain[1:]


_PATTERNS = {
    "u8_layernorm_with_s16_variance": _variances,
    "u8_softmax_with_s16_sub_exp": _exponentials,
}
