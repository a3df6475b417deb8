"""What the steps of an onecc file did."""

from __future__ import annotations

from collections.abc import Iterator

from ringlet.onecc.steps import StepReport
from ringlet.report.comparison import measures
from ringlet.report.terminal import Cell, joined, note, styled, warning, wrote


def step_lines(steps: list[StepReport], is_dry_run: bool) -> list[Cell]:
    return [line for step in steps for line in _step(step, is_dry_run)]


def _step(step: StepReport, is_dry_run: bool) -> Iterator[Cell]:
    result = f"would write {step.output}" if is_dry_run else wrote(step.output, step.summary)
    yield joined(styled(f"[{step.section}] ", "cyan"), result)
    yield from (joined("  ", note(text)) for text in step.notes)
    yield from (joined("  ", warning(text)) for text in step.warnings)
    for output in step.evaluation:
        texts = (f"{name} {text}" for name, text in measures(output).items() if text)
        yield f"  {output.name}: {', '.join(texts)}"
