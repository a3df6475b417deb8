"""The values that a tensor's readers can tell apart. Clipping beyond them costs nothing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from ringlet.graph import Graph, Node, Tensor
from ringlet.ops.core import Scales, bind


class Visible(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    # How far below the greatest of its row a value still counts, as before a softmax. It is 0
    # before a max pool, whose windows are no rows.
    depth: float = math.inf


def visibility(graph: Graph, exact: Container[Node] = ()) -> dict[Tensor, Visible]:
    """The `exact` nodes are taken to notice any change of their inputs."""
    views: defaultdict[Tensor, list[Visible]] = defaultdict(list)
    views.update((tensor, [Visible()]) for tensor in graph.outputs)
    for node in reversed(graph.nodes):
        operator = bind(node)
        if node in exact:
            view = Visible()
        elif operator.scales is Scales.KEPT:
            low, high, _ = _widest([each for tensor in node.outputs for each in views[tensor]])
            view = Visible(low, high)
        else:
            distance = operator.negligible_distance()
            view = Visible(*operator.visible_range(), math.inf if distance is None else distance)
        for tensor in node.present_inputs:
            views[tensor].append(view)
    return {tensor: _widest(each) for tensor, each in views.items()}


def _widest(views: list[Visible]) -> Visible:
    lows, highs, depths = zip(*views or [Visible()], strict=True)
    return Visible(min(lows), max(highs), max(depths))
