"""The step one-quantize, in each of its modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ringlet import quantizer
from ringlet.graph import Model
from ringlet.onecc.calibrating import Calibration, source_type
from ringlet.onecc.sections import Section
from ringlet.onecc.steps import Action, StepReport, profiled, save
from ringlet.quantizer.options import Progress

_MODES = ("force_quantparam", "copy_quantparam", "fake_quantize", "requantize")
# These tune a mode, and mean nothing unless it is on.
_DETAILS = ("tensor_name", "scale", "zero_point", "src_tensor_name", "dst_tensor_name")


def quantize(section: Section) -> Action:
    for key in _DETAILS:
        section.text(key)
    modes = [key for key in _MODES if section.is_on(key)]
    for key in modes[1:]:
        section.fault(key, f"cannot be combined with {modes[0]}; give each its own file")
    calibration = Calibration(section, is_used=not modes)
    action: Action = (
        partial(_edited, modes[0], _edit(section, modes[0])) if modes else calibration.run
    )
    action = profiled(section, action)
    section.finish()
    return action


def _edit(section: Section, mode: str) -> Callable[[str], Model]:
    def required(key: str) -> str:
        return section.text(key, is_required=True) or ""

    if mode == "force_quantparam":
        name, _, _ = map(required, ("tensor_name", "scale", "zero_point"))
        scale = section.parsed("scale", float, "a number") or 0.0
        zero_point = section.parsed("zero_point", int, "a whole number") or 0
        return partial(quantizer.force_parameters, parameters={name: (scale, zero_point)})
    if mode == "copy_quantparam":
        sources = {required("dst_tensor_name"): required("src_tensor_name")}
        return partial(quantizer.copy_parameters, sources=sources)
    if mode == "requantize":
        types = source_type(section), required("quantized_dtype")
        if set(types) != {"int8", "uint8"}:
            section.fault(mode, "needs int8 and uint8 as input_model_dtype and quantized_dtype")
        return partial(quantizer.requantize, dtype=types[1])
    return quantizer.fake_quantize


def _edited(
    mode: str, edit: Callable[[str], Model], report: StepReport, progress: Progress | None
) -> None:
    save(edit(report.input), report)
    report.summary = mode
