"""The steps that import, resize, optimize and pack. Each reads its keys now, and runs later."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ringlet import storage
from ringlet.comparison.results import OutputComparison
from ringlet.errors import OptionError
from ringlet.formats import Format
from ringlet.graph import Model
from ringlet.onecc.passes import O1, PASSES
from ringlet.onecc.profiling import with_profile_tables
from ringlet.onecc.sections import Section
from ringlet.optimizer import optimize_with_report
from ringlet.optimizer.optimizing import FIX_SHAPES
from ringlet.packing import pack
from ringlet.quantizer.options import Progress
from ringlet.quantizer.source import entries
from ringlet.storage import load
from ringlet.text import counted
from ringlet.verification import resolved


@dataclass
class StepReport:
    section: str
    input: str
    output: str
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For `evaluate_result`.
    evaluation: list[OutputComparison] = field(default_factory=list)


# Reads the report's input, writes its output, and fills in the rest.
Action: TypeAlias = Callable[[StepReport, Progress | None], None]


def format_for(path: str) -> Format:
    """ONE writes Circle under any name."""
    return Format.TFLITE if Path(path).suffix.lower() == ".tflite" else Format.CIRCLE


def save(model: Model, report: StepReport) -> None:
    storage.save(model, report.output, format_for(report.output))


def profiled(section: Section, action: Action) -> Action:
    """The action, followed by what the key generate_profile_data asks for."""

    def run(report: StepReport, progress: Progress | None) -> None:
        source = load(report.input)
        action(report, progress)
        save(with_profile_tables(load(report.output), source), report)

    return run if section.is_on("generate_profile_data") else action


def import_tflite(section: Section) -> Action:
    section.finish()

    def run(report: StepReport, progress: Progress | None) -> None:
        save(model := load(report.input), report)
        report.summary = counted(sum(len(graph.nodes) for graph in model.graphs), "operator")

    return run


def resize(section: Section) -> Action:
    section.text("input_shapes", is_required=True)
    shapes = section.parsed("input_shapes", _shapes, "positive sizes, as in [1,2],[3,4]") or []
    section.finish()

    def run(report: StepReport, progress: Progress | None) -> None:
        model = load(report.input)
        ports = entries(resolved(model))[0].inputs
        if len(ports) != len(shapes):
            raise OptionError(
                f"input_shapes has {counted(len(shapes), 'shape')} for "
                f"{counted(len(ports), 'input')}; give one for each"
            )
        named = {port.name: shape for port, shape in zip(ports, shapes, strict=True)}
        save(optimize_with_report(model, only=(), input_shapes=named).model, report)
        report.summary = f"inputs of {', '.join(map(str, shapes))}"

    return run


def _shapes(text: str) -> list[list[int]]:
    shapes: list[list[int]] = json.loads(f"[{text}]")
    for shape in shapes:
        if not (isinstance(shape, list) and all(type(n) is int and n > 0 for n in shape)):
            raise ValueError(shape)
    return shapes


def optimize(section: Section, has_o1: bool) -> Action:
    has_o1 |= section.choice("include", ["O1"]) is not None
    keys = [key for key in PASSES if section.is_on(key) or (has_o1 and key in O1)]
    rewrites = {rewrite for key in keys for rewrite in PASSES[key]}
    sides = [side for side in ("input", "output") if section.is_on(f"nchw_to_nhwc_{side}_shape")]
    for side in sides if "convert_nchw_to_nhwc" not in keys else ():
        section.fault(f"nchw_to_nhwc_{side}_shape", "needs convert_nchw_to_nhwc=True; add that")
    nhwc = "both" if len(sides) == 2 else f"{sides[0]}s" if sides else None
    has_single_batch = section.is_on("dynamic_batch_to_single_batch")

    def run(report: StepReport, progress: Progress | None) -> None:
        model = load(report.input)
        signatures = [tensor.shape_signature for g in model.graphs[:1] for tensor in g.inputs]
        is_batched = any(each and each[0] == -1 for each in signatures)
        batch = 1 if has_single_batch and is_batched else None
        result = optimize_with_report(model, only=rewrites, nhwc=nhwc, batch=batch)
        save(result.model, report)
        before, after = result.report.operators_before, result.report.operators_after
        report.summary = f"{counted(before, 'operator')} -> {after:,}"
        remedy = "fix them with dynamic_batch_to_single_batch or one-resize"
        report.notes += [note.replace(FIX_SHAPES, remedy) for note in result.report.notes]

    action = profiled(section, run)
    section.finish(has_switches=True)
    return action


def package(section: Section) -> Action:
    section.finish()

    def run(report: StepReport, progress: Progress | None) -> None:
        report.output = str(Path(report.output, Path(report.input).stem))
        pack(report.input, report.output)
        report.summary = "an nnpackage"

    return run
