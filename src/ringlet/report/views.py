"""The reports of the command line, as text and HTML for Python's objects."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from rich.console import Console

from ringlet.report.comparison import comparison_lines
from ringlet.report.diagnostics import diagnostic_lines
from ringlet.report.firmware import export_lines
from ringlet.report.optimization import optimization_lines
from ringlet.report.quantization import quantization_lines
from ringlet.report.summary import engine_lines, summary_lines
from ringlet.report.terminal import Cell, stacked
from ringlet.report.timing import timing_lines
from ringlet.summary import summarize

if TYPE_CHECKING:
    from ringlet.display import Displayed

# By name, so that showing a model does not import the quantizer.
_VIEWS: dict[str, Callable[[Any], Iterable[Cell]]] = {
    "Comparison": comparison_lines,
    "Diagnostic": diagnostic_lines,
    "Engine": engine_lines,
    "Export": export_lines,
    "Model": lambda model: summary_lines(summarize(model)),
    "OptimizationReport": optimization_lines,
    "QuantizationReport": quantization_lines,
    "Summary": summary_lines,
    "Timing": timing_lines,
}
# Long tables scroll, and the notebook's own colours show through.
_FRAME = '<pre style="white-space:pre;overflow:auto;max-height:40em;line-height:1.3">{code}</pre>'


def as_text(value: Displayed) -> str:
    return stacked(_lines(value)).plain


def as_html(value: Displayed) -> str:
    page = Console(file=io.StringIO(), record=True, force_jupyter=False, soft_wrap=True)
    page.print(stacked(_lines(value)))
    return page.export_html(inline_styles=True, code_format=_FRAME)


def _lines(value: Displayed) -> Iterable[Cell]:
    name = next(kind.__name__ for kind in type(value).__mro__ if kind.__name__ in _VIEWS)
    return _VIEWS[name](value)
