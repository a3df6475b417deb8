"""What optimizing changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ringlet.report.terminal import Cell, note, styled, table, wrote
from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.optimizer.optimizing import OptimizationReport


def optimization_lines(report: OptimizationReport, saved_as: str = "") -> list[Cell]:
    rows = [(styled(f"{count} x", "dim"), rewrite) for rewrite, count in report.rewrites.items()]
    change = f"{counted(report.operators_before, 'operator')} -> {report.operators_after:,}"
    if report.difference is not None:
        found = f"differ by {report.difference:.1g} of their size" if report.difference else "equal"
        change += f"; outputs {found} on the samples checked"
    lines = table(rows, "><")
    return [*map(note, report.notes), wrote(saved_as, change) if saved_as else change, *lines]
