"""The demo's classifier before and after quantizing."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from pathlib import Path

from ringlet.demo import MODEL, Demo
from ringlet.report.diagnostics import verdict_lines
from ringlet.report.terminal import Cell, duration, joined, size, styled, table, wrote


def demo_lines(demo: Demo, written: list[Path]) -> list[Cell]:
    before, after = demo.float32, demo.int8
    points = f"{100 * (after.accuracy - before.accuracy):+.1f} points"
    rows: list[list[Cell]] = [
        ["accuracy", f"{before.accuracy:.1%}", styled(f"{after.accuracy:.1%}", "bold"), points],
        _row("file", size, before.file_bytes, after.file_bytes, "smaller", "larger"),
        _row("arena", size, before.arena_bytes, after.arena_bytes, "smaller", "larger"),
        _row("time", duration, before.median_seconds, after.median_seconds, "faster", "slower"),
    ]
    method = f"  Accuracy on {demo.test_samples} other images; median time, one thread, {demo.isa}."
    return [
        joined(styled(MODEL.name, "bold"), " reads handwritten digits of 8x8 pixels"),
        f"quantized to int8 per channel, from {demo.calibration_samples} training images",
        *verdict_lines("the int8 model", demo.diagnostics, demo.passes, demo.target),
        "",
        *table(rows, "<>><", ("", "float32", "int8", "")),
        styled(method, "dim"),
        "",
        *_next_steps(written),
    ]


def _next_steps(written: list[Path]) -> list[Cell]:
    model, samples, _ = written or map(Path, ("net.tflite", "samples.npy", "test.npz"))
    output = model.with_suffix(".int8.tflite")
    line = shlex.join(map(str, ("ringlet", "quantize", model, "--data", samples, "-o", output)))
    if written:
        return [wrote(", ".join(map(str, written)), "next, try"), styled(f"  {line}", "cyan")]
    return [
        "Next, with a model of your own, or with this one after `ringlet demo -o .`:",
        styled(f"  {line}", "cyan"),
    ]


def _row(
    label: str, write: Callable[[float], str], before: float, after: float, less: str, more: str
) -> list[Cell]:
    change = f"{before / after:.1f}x {less}" if after <= before else f"{after / before:.1f}x {more}"
    return [label, write(before), styled(write(after), "bold"), change]
