"""A comparison as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

import math
import shlex
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2

from ringlet.comparison.results import Comparison, Histogram, LayerComparison
from ringlet.report import comparison as wording
from ringlet.report.terminal import duration, short_name, size, typed
from ringlet.text import counted, printable
from ringlet.version import __version__

# Errors below this are drawn at the top of the chart, with those that are zero.
_MOST_DECIBELS = 60


def comparison_page(
    comparison: Comparison, float_name: str = "float model", quantized_name: str = "Quantized model"
) -> str:
    """The text of an HTML file. It shows time only if the comparison was `timed`."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= _FILTERS
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        float_name=float_name,
        quantized_name=quantized_name,
        remarks=list(wording.remarks(comparison)),
        axis=_Axis.covering(comparison.layers),
        ticks=_ticks,
        times={cost.index: cost.seconds for cost in comparison.costs},
        version=__version__,
    )


@dataclass(frozen=True)
class _Axis:
    """Of decibels, the best at the top."""

    low: int
    high: int

    @staticmethod
    def covering(layers: list[LayerComparison]) -> _Axis:
        ratios = [x for each in layers for x in (each.own_db, each.accumulated_db) if x is not None]
        high = min(10 * math.floor(max(ratios, default=0) / 10) + 10, _MOST_DECIBELS)
        return _Axis(min(10 * math.floor(min(ratios, default=0) / 10), high - 20), high)

    @property
    def marks(self) -> range:
        return range(self.high, self.low - 1, -10 * math.ceil((self.high - self.low) / 80))

    def place(self, decibels: float | None) -> float:
        """In percent from the top."""
        value = self.high if decibels is None else min(decibels, self.high)
        return round(100 * (self.high - value) / (self.high - self.low), 2)


def _ticks(count: int) -> range:
    """Up to eight round positions."""
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    return range(0, count, next(step for step in steps if count <= 8 * step))


def _outline(histogram: Histogram) -> str:
    """An SVG path, a unit wide for each bin and 100 high. Counts are on a logarithmic scale."""
    most = math.log1p(max(histogram.counts)) or 1.0
    tops = (round(100 - 100 * math.log1p(count) / most) for count in histogram.counts)
    return "M0 100" + "".join(f"V{top}h1" for top in tops) + "V100z"


_FILTERS: dict[str, Any] = {
    "blame": wording.blame,
    "command": shlex.join,
    "counted": counted,
    "duration": duration,
    "grade": wording.grade,
    "label": wording.title,
    "measures": wording.measures,
    "outline": _outline,
    "ratio": wording.ratio,
    "share": wording.share,
    "short_name": short_name,
    "size": size,
    "span": wording.span,
    "typed": typed,
}
