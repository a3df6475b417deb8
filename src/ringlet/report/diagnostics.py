"""Faults and errors, as a compiler prints them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ringlet.diagnostics import Diagnostic, Severity
from ringlet.errors import InvalidModelError, RingletError
from ringlet.report.terminal import Cell, joined, labelled, styled
from ringlet.text import counted

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow"}
# Of one warning that many layers share.
_MOST_REPEATS, _MOST_PLACES = 3, 40


def error_lines(error: RingletError) -> list[Cell]:
    if isinstance(error, InvalidModelError):
        verdict = labelled("error", f"the model has {_tally(error.diagnostics)}", "bold red")
        return [*_paragraphs(error.diagnostics), verdict]
    first, *rest = str(error).split("\n")
    return [labelled("error", first, "bold red"), *rest]


def verdict_lines(
    name: str, diagnostics: Sequence[Diagnostic], passes: bool, target: str | None
) -> list[Cell]:
    scope = f" for {target}" if target else ""
    verdict = (
        styled(f"passes{scope}", "bold green") if passes else styled(f"fails{scope}", "bold red")
    )
    tally = f": {_tally(diagnostics)}" if diagnostics else ""
    return [*_paragraphs(diagnostics), joined(styled(name, "bold"), " ", verdict, tally)]


def _tally(diagnostics: Sequence[Diagnostic]) -> str:
    counts = Counter(each.severity for each in diagnostics)
    return " and ".join(counted(counts[each], each) for each in Severity if counts[each])


def _paragraphs(diagnostics: Sequence[Diagnostic]) -> Iterator[Cell]:
    """Warnings first, so that the errors are next to the prompt."""
    warnings: dict[str, list[Diagnostic]] = {}
    for each in diagnostics:
        if each.severity is Severity.WARNING:
            warnings.setdefault(each.code, []).append(each)
    for alike in warnings.values():
        if len(alike) > _MOST_REPEATS:
            yield from diagnostic_lines(alike[0])
            yield styled(f"  and {len(alike) - 1} more like it {_places(alike[1:])}", "dim")
            yield ""
    few = [each for alike in warnings.values() if len(alike) <= _MOST_REPEATS for each in alike]
    for each in few + [each for each in diagnostics if each.severity is Severity.ERROR]:
        yield from diagnostic_lines(each)
        yield ""


def diagnostic_lines(diagnostic: Diagnostic) -> Iterator[Cell]:
    head = styled(f"{diagnostic.severity}[{diagnostic.code}]", _STYLES[diagnostic.severity])
    yield joined(head, " ", styled(diagnostic.place, "bold"))
    yield joined("  ", diagnostic.message)
    if diagnostic.help:
        yield joined("  ", labelled("help", diagnostic.help, "cyan"))


def _places(diagnostics: Sequence[Diagnostic]) -> str:
    operators = list(dict.fromkeys(each.operator for each in diagnostics))
    is_brief = len(operators) <= _MOST_PLACES and None not in operators
    if is_brief and not any(each.subgraph for each in diagnostics):
        return f"at operator{'s' * (len(operators) > 1)} {', '.join(map(str, operators))}"
    return "that --json lists"
