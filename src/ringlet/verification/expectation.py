"""What the caller expects of each layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ringlet.graph import Model, Node
from ringlet.layer_settings import LayerSettings
from ringlet.ops.core import Operator
from ringlet.schemes import SCHEMES, Granularity, Precision, Scheme
from ringlet.verification.precision import possible_schemes


class Expected(NamedTuple):
    """What is None here is inferred from the layer itself."""

    precision: Precision | None = None
    granularity: Granularity | None = None
    stays_in_float: bool = False


def expectations(
    model: Model,
    operators: Sequence[Operator],
    dtype: str | None,
    granularity: str | None,
    settings: LayerSettings,
) -> dict[Node, Expected]:
    dtype, granularity = dtype or settings.dtype, granularity or settings.granularity
    default = settings.default(dtype or _likely_scheme(operators, settings).name, granularity)
    usual = Expected(default if dtype else None, default.granularity if granularity else None)
    expected = {node: usual for graph in model.graphs for node in graph.nodes}
    for node, setting in settings.prevailing(model).items():
        if precision := setting.precision(default):
            is_stated = granularity or setting.granularity
            expected[node] = Expected(precision, precision.granularity if is_stated else None)
        else:
            expected[node] = Expected(stays_in_float=True)
    return expected


def _likely_scheme(operators: Sequence[Operator], settings: LayerSettings) -> Scheme:
    """For settings that leave something to the default: the commonest that mixes with them."""
    named = [SCHEMES[each.dtype] for each in settings.layers if each.dtype in SCHEMES]
    counts = Counter(each for operator in operators for each in possible_schemes(operator, ()))
    candidates = named[0].family if named else list(SCHEMES.values())
    return max(candidates, key=counts.__getitem__) if settings.layers else candidates[0]
