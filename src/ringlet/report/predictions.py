"""A model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ringlet.graph import Array
from ringlet.predictions import Predictions
from ringlet.report.terminal import Cell, joined, note, styled, table, typed, wrote
from ringlet.text import counted

_MOST_SAMPLES, _MOST_VALUES = 10, 10


def prediction_lines(predictions: Predictions, saved_as: Path | None) -> list[Cell]:
    """Values are shown only if they were not saved."""
    lines: list[Cell] = list(map(note, predictions.notes))
    for name, values in zip(predictions.names, predictions.outputs, strict=True):
        form = (
            "varying shapes" if values.dtype == object else typed(values.dtype.name, values.shape)
        )
        lines.append(joined(styled(name, "bold"), "  ", styled(form, "cyan")))
        if not saved_as:
            header = ("sample", "argmax", "max", "values")
            lines += table(_samples(values[:_MOST_SAMPLES]), ">>><", header, shortens=False)
    samples = counted(predictions.count, "sample")
    if (accuracy := predictions.accuracy) is not None:
        lines.append(
            joined("top-1 accuracy ", styled(f"{accuracy:.2%}", "bold green"), f" on {samples}")
        )
    if saved_as:
        lines.append(wrote(str(saved_as), f"the outputs for {samples}"))
    elif predictions.count > _MOST_SAMPLES:
        lines.append(
            styled(f"the first {_MOST_SAMPLES} of {samples}; -o or --json gives all", "dim")
        )
    return lines


def _samples(values: Array) -> Iterator[list[Cell]]:
    samples = [np.ravel(sample) for sample in values]
    write = _notation(np.concatenate(samples))
    texts = [list(map(write, flat[:_MOST_VALUES].tolist())) for flat in samples]
    width = max((len(text) for row in texts for text in row), default=0)
    for number, (flat, row) in enumerate(zip(samples, texts, strict=True)):
        peak = ["", ""]
        if flat.size > 1 and flat.dtype.kind in "iuf":
            peak = [str(flat.argmax()), write(flat.max().item())]
        shown = " ".join(text.rjust(width) for text in row)
        yield [styled(number, "dim"), *peak, shown + " ..." * (flat.size > _MOST_VALUES)]


def _notation(values: Array) -> Callable[[object], str]:
    """One for all values, so that columns line up."""
    if values.dtype.kind not in "fc":
        return str
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return ("{:.4f}" if 0.1 <= largest < 100 else "{:.4g}").format
