"""The end of every command that writes a model or ranges."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.graph import Model
    from ringlet.quantizer import QuantizationResult, Ranges


def save_model(model: Model, output: Path, json: bool) -> None:
    from ringlet.report.terminal import show, show_json, size, wrote

    model.save(output)
    count = output.stat().st_size
    if json:
        show_json({"output": str(output), "bytes": count})
    else:
        show(wrote(str(output), size(count)))


def save_quantized(result: QuantizationResult, output: Path, json: bool, is_held_out: bool) -> None:
    from ringlet.report.quantization import quantization_lines
    from ringlet.report.terminal import show, show_json

    result.model.save(output)
    report = replace(result.report, quantized_bytes=output.stat().st_size)
    if json:
        show_json({"output": str(output), **report.to_json()})
    else:
        usual = "set-aside sample" if report.refinement else "calibration sample"
        show(*quantization_lines(report, str(output), "test sample" if is_held_out else usual))


def save_ranges(ranges: Ranges, output: Path, json: bool) -> None:
    from ringlet.report.terminal import show, show_json, wrote

    ranges.save(output)
    if json:
        show_json({"output": str(output), "tensors": len(ranges)})
    else:
        show(wrote(str(output), f"the ranges of {counted(len(ranges), 'tensor')}"))
