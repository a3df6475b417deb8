"""What an exported model needs of a microcontroller, and what it took on an emulated one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from ringlet.report.terminal import Cell, bar, facts, joined, styled, table, warning, wrote

if TYPE_CHECKING:
    from ringlet.diagnostics import Diagnostic
    from ringlet.micro import Export, Measurement, Needs

_MOST_LISTED = 6


def export_lines(export: Export) -> list[Cell]:
    needs = export.firmware.needs
    title = wrote(", ".join(map(str, export.paths)), f"for the target {needs.target}")
    return [title, *_needs(needs)]


def array_lines(paths: Sequence[Path], faults: Sequence[Diagnostic]) -> list[Cell]:
    concerns = [warning(f"{each.place}: {each.message}") for each in faults]
    return [*concerns, wrote(", ".join(map(str, paths)), "the model as an array")]


def needs_lines(needs: Needs) -> list[Cell]:
    return [joined(styled("exported", "bold"), f"  for the target {needs.target}"), *_needs(needs)]


def _needs(needs: Needs) -> list[Text]:
    state = f", of which {needs.state_bytes:,} are state" if needs.state_bytes else ""
    code = max(round(needs.estimated_code_bytes, -3), 1000)
    largest = sorted(needs.peak_contents, key=lambda each: -each[1])[:_MOST_LISTED]
    rows = {
        "RAM": f"{needs.arena_bytes:,} bytes{state}",
        "flash": f"{needs.constant_bytes:,} bytes of constants, and roughly {code:,} of code",
        "floats": "used; slow on a core without an FPU" * needs.uses_floats,
        "peak": ", ".join(needs.peak_layers),
    }
    return facts([*rows.items(), *(("", f"{size:>9,}  {name}") for name, size in largest)])


def measurement_lines(measured: Measurement, name: str, with_layers: bool = True) -> list[Cell]:
    lines: list[Cell] = []
    if with_layers and measured.layers:
        counts = [layer.instructions for layer in measured.layers]
        rows: list[list[Cell]] = [
            [layer.name, f"{count:,}", f"{count / sum(counts):.1%}", bar(count / max(counts), 8)]
            for layer, count in zip(measured.layers, counts, strict=True)
        ]
        lines += [*table(rows, "<>><", ("layer", "instructions", "share", "")), ""]
    total = styled(f"{measured.instructions:,} instructions", "bold green")
    lines.append(joined(styled(name, "bold"), "  ", total, " for each inference"))
    figures = {
        "machine": f"an emulated {measured.target}, which counts instructions and not cycles",
        "arena": f"{measured.arena_bytes:,} bytes",
        "stack": f"{measured.stack_bytes:,} bytes",
        "flash": f"{measured.flash_bytes:,} bytes",
    }
    return [*lines, *facts(figures.items())]
