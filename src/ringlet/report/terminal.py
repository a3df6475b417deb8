"""The few elements that all reports are made of. No text is ever read as markup."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ringlet.text import printable

if TYPE_CHECKING:
    from ringlet.quantizer.options import Progress

Cell = str | Text

_GAP = "  "
_LEAST_NAME_WIDTH = 16


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def styled(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def joined(*parts: Cell) -> Text:
    return Text.assemble(*(part if isinstance(part, Text) else styled(part) for part in parts))


def stacked(lines: Iterable[Cell]) -> Text:
    return Text("\n").join(map(joined, lines))


def show(*lines: Cell, stderr: bool = False) -> None:
    console(stderr).print(stacked(lines))


def table(
    rows: Iterable[Sequence[Cell]], align: str, header: Sequence[str] = (), shortens: bool = True
) -> list[Text]:
    """Indented lines. `align` has "<" or ">" for each column; empty columns are left out.

    In a terminal that is too narrow, the widest column's names are shortened. A pipe gets all.
    """
    cells = [list(map(joined, row)) for row in rows]
    used = [n for n in range(len(align)) if any(row[n] for row in cells)]
    heading = [[styled(title, "dim") for title in header]] if header else []
    cells = [[row[n] for n in used] for row in heading + cells]
    align = "".join(align[n] for n in used)
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    if shortens and widths and (terminal := console()).is_terminal:
        excess = sum(widths) + len(_GAP) * len(widths) - terminal.width
        widest = widths.index(max(widths))
        widths[widest] -= max(min(excess, widths[widest] - _LEAST_NAME_WIDTH), 0)
    lines = []
    for row in cells:
        line = joined(*(_fitted(*each) for each in zip(row, widths, align, strict=True)))
        line.rstrip()
        lines.append(line)
    return lines


def facts(rows: Iterable[tuple[str, Cell]]) -> list[Text]:
    """Labels and what they say, never shortened. One with nothing to say is left out."""
    said = [(styled(label, "dim"), text) for label, text in rows if text]
    return table(said, "<<", shortens=False)


def _fitted(cell: Text, width: int, align: str) -> Text:
    if cell.cell_len > width:
        cell = Text(_shortened(cell.plain, width), cell.style)
    padding = " " * (width - cell.cell_len)
    return joined(_GAP, cell, padding) if align == "<" else joined(_GAP, padding, cell)


def short_name(name: str) -> str:
    """Converters join the names of fused layers with semicolons; the first says most."""
    first, separator, _ = name.partition(";")
    return first + separator + "..." * len(separator)


def _shortened(name: str, width: int) -> str:
    name = short_name(name)
    if cell_len(name) <= width:
        return name
    name = name[3 - width :]
    while cell_len(name) > width - 3:
        name = name[1:]
    return f"...{name}"


def labelled(label: str, text: str, style: str) -> Text:
    return joined(styled(f"{label}: ", style), text)


def note(text: str) -> Text:
    return labelled("note", text, "bold cyan")


def warning(text: str) -> Text:
    return labelled("warning", text, "bold yellow")


def wrote(name: str, what: str) -> Text:
    return joined("wrote ", styled(name, "bold"), f": {what}")


def bar(share: float, width: int = 12) -> Text:
    mark = "━" if console().encoding.startswith("utf") else "#"
    return styled(mark * round(share * width), "cyan")


def typed(dtype: str, shape: Sequence[int]) -> str:
    return f"{dtype}[{','.join('?' if size < 0 else str(size) for size in shape)}]"


def size(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    return f"{count / 1024:.1f} KiB" if count < 1 << 20 else f"{count / (1 << 20):.2f} MiB"


def duration(seconds: float) -> str:
    unit, per_second = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * per_second
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def amount(count: float) -> str:
    for prefix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= unit:
            return f"{count / unit:.1f} {prefix}"
    return f"{count:.0f}"


def show_json(value: Any) -> None:
    """Strict JSON, in ASCII: NaN and infinity become null."""
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress() -> Iterator[Progress | None]:
    """A bar on standard error that leaves no trace, and none unless that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}", "dim", markup=False),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console(stderr=True), transient=True) as display:
        stages = {"": display.add_task("starting", total=None, count="")}

        def update(stage: str, done: int, total: int | None) -> None:
            if stage not in stages:
                display.remove_task(stages.popitem()[1])
                stages[stage] = display.add_task(printable(stage), total=total, count="")
            count = f"{done:,}/{total:,}" if total else f"{done:,}" if done else ""
            display.update(stages[stage], completed=done, total=total, count=count)

        yield update
