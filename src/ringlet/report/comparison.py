"""Where a quantized model's error comes from, and what to do about it."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringlet.report.terminal import (
    Cell,
    facts,
    joined,
    note,
    short_name,
    styled,
    table,
    typed,
    warning,
)
from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.comparison.dumps import TensorDifference
    from ringlet.comparison.results import Comparison, Finding, LayerComparison, OutputComparison

_MOST_UNMATCHED = 3
_HEADER = ("#", "operator", "type", "own", "accumulated", "blame", "clipped", "codes", "name")
_STYLES = {"poor": "bold red", "fair": "yellow", "good": ""}


def comparison_lines(comparison: Comparison, with_layers: bool = True) -> list[Cell]:
    lines: list[Cell] = []
    if with_layers and comparison.layers:
        lines += [*table(map(_layer, comparison.layers), "><<>>>>><", _HEADER), ""]
    if comparison.worst:
        lines.append(styled("worst layers", "bold"))
        for finding in comparison.worst:
            lines += _finding(finding, comparison.layers[finding.layer])
        lines.append("")
    lines.append(styled(f"on {counted(comparison.samples, 'sample')}", "bold"))
    lines += facts(_facts(comparison))
    return [*lines, *map(note, remarks(comparison)), *map(warning, comparison.warnings)]


def difference_lines(differences: list[TensorDifference]) -> list[Cell]:
    differing = [each for each in differences if each.differing]
    rows = [
        (str(each.index), each.operator, share(each.differing), f"{each.largest:.6g}", each.name)
        for each in differing
    ]
    checked = counted(len(differences), "tensor")
    if not differing:
        return [joined(styled("equal", "bold green"), f": {checked}")]
    first = styled(f"#{differing[0].index} {differing[0].operator}", "bold")
    lines = table(rows, "><>><", ("#", "operator", "differing", "by up to", "name"))
    return [*lines, joined(f"{len(differing)} of {checked} differ; the first is that of ", first)]


def grade(decibels: float | None) -> str:
    return "good" if decibels is None or decibels >= 20 else "fair" if decibels >= 10 else "poor"


def ratio(decibels: float | None) -> str:
    return "exact" if decibels is None else f"{decibels:.1f} dB"


def share(value: float) -> str:
    return "" if not value else "<0.01%" if value < 1e-4 else f"{value:.2%}"


def blame(layer: LayerComparison) -> str:
    return f"{layer.blame:.0%}" if layer.blame >= 0.005 else ""


def span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.4g} to {ends[1]:.4g}"


def title(layer: LayerComparison) -> str:
    return layer.operator if layer.index is None else f"#{layer.index} {layer.operator}"


def measures(output: OutputComparison) -> dict[str, str]:
    """ONE's, and the greatest error; empty where one does not apply."""
    values = {
        "MAE": (output.mae, "{:.4g}"),
        "MSE": (output.mse, "{:.4g}"),
        "MAPE": (output.mape, "{:.4g}%"),
        "MPEIR": (output.mpeir, "{:.4g}"),
        "max": (output.max_error, "{:.4g}"),
        "top-1 match": (output.top1_match, "{:.1%}"),
        "top-5 match": (output.top5_match, "{:.1%}"),
    }
    if output.top1_agreement is not None and math.prod(output.shape[:-1]) > 1:
        values["top-1 match by row"] = output.top1_agreement, "{:.1%}"
    return {name: "" if x is None else form.format(x) for name, (x, form) in values.items()}


def remarks(comparison: Comparison) -> Iterator[str]:
    yield from comparison.notes
    if rescaled := sum(layer.is_rescaled for layer in comparison.layers):
        yield (
            f"the quantizer rescaled the channels of {counted(rescaled, 'layer')}, marked *; "
            "their errors leave out a gain for each channel, estimated from the first samples"
        )
    if unmatched := comparison.unmatched:
        more = len(unmatched) - _MOST_UNMATCHED
        names = ", ".join(unmatched[:_MOST_UNMATCHED]) + f" and {more} more" * (more > 0)
        yield (
            f"the float model has no counterpart for {counted(len(unmatched), 'layer')}, "
            f"whose error counts in the next layer's own: {names}"
        )


def _ratio(decibels: float | None) -> Cell:
    return styled(ratio(decibels), "dim" if decibels is None else _STYLES[grade(decibels)])


def _layer(layer: LayerComparison) -> list[Cell]:
    return [
        styled("" if layer.index is None else layer.index, "dim"),
        layer.operator,
        styled(layer.dtype + "*" * layer.is_rescaled, "cyan"),
        _ratio(layer.own_db),
        _ratio(layer.accumulated_db),
        blame(layer),
        share(layer.clipped),
        "" if layer.codes_used is None else str(layer.codes_used),
        styled(layer.name, "dim"),
    ]


def _finding(finding: Finding, layer: LayerComparison) -> Iterator[Cell]:
    head = styled(title(layer), "bold")
    yield joined("  ", head, f"  {short_name(layer.name)}  about {blame(layer)} of the error")
    yield f"    {finding.cause}: {finding.explanation}"
    flags = joined(": ", styled(shlex.join(finding.flags), "cyan")) if finding.flags else ""
    yield joined("    ", styled("help: ", "cyan"), finding.remedy, flags)


def _facts(comparison: Comparison) -> Iterator[tuple[str, Cell]]:
    for each in comparison.inputs:
        held = f"; holds {span(each.representable)}" if each.representable else ""
        saturated = f"; {share(each.saturated)} of values saturate" if each.saturated else ""
        yield "input", f"{each.name}  {span(each.seen)}{held}{saturated}"
    for output in comparison.outputs:
        yield "output", joined(output.name, "  ", styled(typed(output.dtype, output.shape), "cyan"))
        yield from _output(output)
    if comparison.first_difference is None:
        yield "layers", "none differs"
    else:
        layer = comparison.layers[comparison.first_difference]
        steps = f", by up to {layer.max_steps:.3g} steps" if layer.max_steps else ""
        yield "layers", f"the first that differs is {title(layer)}{steps}"


def _output(output: OutputComparison) -> Iterator[tuple[str, Cell]]:
    if output.mae is None:
        yield "  error", "not measured, since the output is empty or its shape depends on the data"
        return
    texts = [f"{name} {text}" for name, text in measures(output).items() if text]
    if output.signal_to_noise_db is not None or not output.mae:
        yield "  SNR", _ratio(output.signal_to_noise_db)
    yield "  error", ", ".join(text for text in texts if "match" not in text)
    yield "  ranking", ", ".join(text for text in texts if "match" in text)
    if output.float_accuracy is not None:
        after = styled(f"{output.quantized_accuracy:.1%}", "bold")
        yield "  accuracy", joined(f"{output.float_accuracy:.1%} -> ", after)
