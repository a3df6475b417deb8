"""What quantizing did, and what it cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringlet.report.terminal import Cell, facts, joined, note, size, styled, typed, warning, wrote
from ringlet.text import counted, quoted

if TYPE_CHECKING:
    from ringlet.quantizer.report import (
        ErrorReport,
        InputReport,
        OutputReport,
        QuantizationReport,
        Refinement,
    )

_MOST_NOTES = 8


def quantization_lines(
    report: QuantizationReport, saved_as: str = "", sample: str = "sample"
) -> list[Cell]:
    """`sample` says what kind the error was measured on."""
    source = f", from {counted(report.samples, 'sample')}" if report.samples else ""
    rows = [
        ("scheme", f"{report.dtype} per {report.granularity}{source}"),
        *_refinement(report.refinement),
        ("size", _size_change(report.float_bytes, report.quantized_bytes)),
        *_budget(report),
        *_ports(report, sample),
    ]
    notes = [*report.data_notes, *report.substitutions, *_clipping(report)]
    notes += report.refinement.rewrites if report.refinement else []
    if report.float_layers:
        notes.insert(0, f"{counted(len(report.float_layers), 'layer')} left in float32")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = [f"and {len(notes) - _MOST_NOTES + 1} more, which --json lists"]
    title = wrote(saved_as, "verified") if saved_as else styled("quantized and verified", "bold")
    return [*map(note, notes), *map(warning, report.warnings), title, *facts(rows)]


def _size_change(before: int, after: int) -> Cell:
    ratio = f"{before / after:.1f}x smaller" if after < 0.95 * before else f"{after / before:.0%}"
    return joined(f"{size(before)} -> ", styled(size(after), "bold green"), f" ({ratio})")


def _refinement(refinement: Refinement | None) -> Iterator[tuple[str, Cell]]:
    if refinement and refinement.steps:
        before, after = refinement.plain_signal_to_noise_db, refinement.signal_to_noise_db
        aside = f"  over min/max, on {counted(refinement.samples_set_aside, 'sample')} set aside"
        yield "refined", ", ".join(refinement.steps)
        yield "  SNR", joined(f"{before:.1f} -> {after:.1f} dB", styled(aside, "dim"))
    elif refinement:
        yield "refined", "nothing did better than min/max"


def _budget(report: QuantizationReport) -> Iterator[tuple[str, Cell]]:
    if report.configuration:
        layers = report.configuration.layers
        kinds = Counter(f"{s.weights} weights" if s.weights else s.dtype or "" for s in layers)
        mixed = [f"{counted(count, 'layer')} with {kind}" for kind, count in kinds.items() if kind]
        yield "budget", f"met by {', '.join(mixed)}" if mixed else "met without mixing"


def _ports(report: QuantizationReport, sample: str) -> Iterator[tuple[str, Cell]]:
    for each in report.inputs:
        yield "input", _port(each)
        if each.min is not None:
            saturated = f"; {each.saturated:.2%} of values saturate" if each.saturated else ""
            yield "  range", f"{each.min:.6g} to {each.max:.6g}{saturated}"
    for output in report.outputs:
        yield "output", _port(output)
        if output.error:
            yield from _error(output.error, counted(output.error.samples, sample))


def _port(port: InputReport | OutputReport) -> Cell:
    parameters = f"  scale {port.scale:.6g}, zero point {port.zero_point}" if port.scale else ""
    signature = styled(f"  in {port.signature}" if port.signature else "", "dim")
    form = styled(typed(port.dtype, port.shape), "cyan")
    return joined(port.name, "  ", form, parameters, signature)


def _error(error: ErrorReport, samples: str) -> Iterator[tuple[str, Cell]]:
    sizes = f"mean {error.mean_absolute:.3g}, max {error.max_absolute:.3g}"
    yield "  error", joined(sizes, styled(f"  against float, on {samples}", "dim"))
    if error.signal_to_noise_db is not None:
        yield "  SNR", styled(f"{error.signal_to_noise_db:.1f} dB", "bold")
    if error.top1_agreement is not None:
        yield "  top-1", joined(styled(f"{error.top1_agreement:.1%}", "bold"), " agree with float")


def _clipping(report: QuantizationReport) -> Iterator[str]:
    def kept_share(seen: tuple[float, float], kept: tuple[float, float]) -> float:
        return (kept[1] - kept[0]) / ((seen[1] - seen[0]) or 1.0)

    if report.clipped:
        most = min(report.clipped, key=lambda each: kept_share(each.seen, each.kept))
        yield (
            f"clipped the ranges of {counted(len(report.clipped), 'tensor')}, most of all "
            f"{quoted(most.tensor)}: [{most.seen[0]:.4g}, {most.seen[1]:.4g}] to "
            f"[{most.kept[0]:.4g}, {most.kept[1]:.4g}]"
        )
