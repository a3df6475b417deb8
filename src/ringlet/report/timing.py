"""The time of an inference, and where it goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringlet.report.terminal import Cell, amount, bar, duration, facts, joined, size, styled, table
from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.timing import Timing


def timing_lines(timing: Timing, name: str = "model", with_layers: bool = True) -> list[Cell]:
    lines: list[Cell] = []
    if with_layers and timing.layers:
        header = ("#", "operators", "output", "time", "share", "", "GMAC/s", "name")
        lines += [*table(_layers(timing), "><<>><><", header), ""]
    median = styled(duration(timing.median_seconds), "bold green")
    lines.append(joined(styled(name, "bold"), "  ", median, " for each inference"))
    spread = f"{duration(timing.p10_seconds)} to {duration(timing.p90_seconds)}"
    rate = amount(timing.multiply_adds / timing.median_seconds)
    work = f"{amount(timing.multiply_adds)} multiply-adds, {rate} a second"
    hosted = (name for layer in timing.layers if layer.is_on_host for name in layer.operators)
    rows = {
        "measured": f"the median of {counted(timing.runs, 'run')}; 80% took {spread}",
        "machine": f"{timing.isa}, {counted(timing.threads, 'thread')}",
        "on the host": ", ".join(dict.fromkeys(hosted)),
        "work": work if timing.multiply_adds else "",
        "arena": size(timing.arena_bytes),
    }
    return [*lines, *facts(rows.items())]


def _layers(timing: Timing) -> Iterator[list[Cell]]:
    times = [layer.median_seconds for layer in timing.layers]
    total, slowest = sum(times) or 1.0, max(times) or 1.0
    for layer, time in zip(timing.layers, times, strict=True):
        operators = [*layer.operators[:2], f"{len(layer.operators) - 2} more"]
        yield [
            styled("" if layer.index is None else layer.index, "dim"),
            "+".join(operators if len(layer.operators) > 3 else layer.operators)
            + " (host)" * layer.is_on_host,
            styled("x".join(map(str, layer.shape)), "cyan"),
            duration(time),
            f"{time / total:.1%}",
            bar(time / slowest, 8),
            f"{layer.multiply_adds / time / 1e9:.1f}" if layer.multiply_adds and time else "",
            styled(layer.name, "dim"),
        ]
