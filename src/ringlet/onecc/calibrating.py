"""one-quantize's usual mode: ONE's formulas, by default in uint8 per layer and from percentiles."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ringlet import quantizer
from ringlet.comparison import compare
from ringlet.data import DataOptions, Samples
from ringlet.graph import Array, DType, Model, Port
from ringlet.layer_settings import LayerSetting, LayerSettings
from ringlet.onecc.intermediates import with_ranges, with_rounded_weights
from ringlet.onecc.mixing import Mixer
from ringlet.onecc.sections import Section
from ringlet.onecc.steps import StepReport, save
from ringlet.quantizer.options import Options, Progress
from ringlet.quantizer.source import entries, with_fixed_shapes
from ringlet.runtime import compile
from ringlet.storage import load
from ringlet.text import counted, quoted

_MEASURES = ("mae", "mape", "mpeir", "mse", "top1_match", "top5_match")
_NUMBERS: dict[str, tuple[str, Callable[[str], float]]] = {
    "min_percentile": ("min_percentile", float),
    "max_percentile": ("max_percentile", float),
    "moving_avg_batch": ("moving_average_batch", int),
    "moving_avg_const": ("moving_average_constant", float),
}
_RANDOM_SAMPLES = 3


def source_type(section: Section) -> str:
    old, new = section.text("input_dtype"), section.text("input_model_dtype")
    return new or old or "float32"


class Calibration:
    def __init__(self, section: Section, is_used: bool) -> None:
        self._data, self._test_data = (_existing(section, k) for k in ("input_data", "test_data"))
        self._evaluates = section.is_on("evaluate_result")
        self._keeps_intermediates, self._mixer = section.is_on("save_intermediate"), Mixer(section)
        for measure in _MEASURES:
            section.is_on(f"print_{measure}")
        layers, self._reading = LayerSettings(), DataOptions()
        with section.blaming("quant_config"):
            layers = LayerSettings.of(section.path("quant_config"))
        with section.blaming("input_data_format"):
            self._reading = DataOptions(format=section.text("input_data_format") or "h5")
        types = ("uint8", "int16") if is_used else ("uint8", "int16", "int8")
        granularity = section.choice("granularity", ("layer", "channel"))
        usual = "channel" if self._mixer.is_on else "layer"
        self._options: dict[str, Any] = {
            "dtype": section.choice("quantized_dtype", types) or layers.dtype or "uint8",
            "granularity": granularity or layers.granularity or usual,
            "layers": layers,
            "method": section.choice("mode", ("percentile", "moving_average")) or "percentile",
            "input_type": _port_types(section, "input_type"),
            "output_type": _port_types(section, "output_type"),
            "tf_style_maxpool": section.is_on("TF-style_maxpool"),
            "save_min_max": section.is_on("save_min_max"),
            "fast": True,
            "keep_graph": True,
        }
        for key, (option, kind) in _NUMBERS.items():
            if (value := section.parsed(key, kind, "a number")) is not None:
                with section.blaming(key):
                    Options.given(**{option: value})
                    self._options[option] = value
        if source_type(section) != "float32" and is_used:
            section.fault(
                "input_model_dtype", "must be float32 here; for int8, add requantize=True"
            )
        if is_used:
            self._check_precisions(section, layers)
            self._check_mixing(section)
        for key in () if is_used else ("evaluate_result", "save_intermediate", "ampq"):
            section.refuse(key, "needs a float input; turn it off")

    def _check_mixing(self, section: Section) -> None:
        if self._options["dtype"] != "uint8":
            section.refuse("ampq", "widens layers of a uint8 model; remove quantized_dtype")
        if self._mixer.bisects and self._data is None:
            section.refuse("ampq", "measures errors on input_data; add that")

    def _check_precisions(self, section: Section, layers: LayerSettings) -> None:
        with section.blaming("granularity"):
            default = layers.default(self._options["dtype"], self._options["granularity"])
            with section.blaming("quant_config"):
                for setting in layers.layers:
                    setting.precision(default)

    def run(self, report: StepReport, progress: Progress | None) -> None:
        model = load(report.input)
        if self._data is None:
            report.warnings.append(
                f"there is no input_data, so the ranges come from {_RANDOM_SAMPLES} random "
                "samples, as in ONE; do not rely on this model's results"
            )
        samples, reading = self._samples(self._data, model)
        options: dict[str, Any] = {**self._options, "data_options": reading, "progress": progress}
        if self._mixer.is_on:
            options["layers"] = self._mixed(model, samples, options, report)
        # ONE records the ranges of a model whose weights are already rounded.
        rounded = with_rounded_weights(model, quantizer.quantize(model, samples, **options))
        ranges = quantizer.calibrate(rounded, samples, **options)
        result = quantizer.quantize_with_report(model, samples, ranges=ranges, **options)
        if self._keeps_intermediates:
            rounded.save(_beside(report, "weights_fake_quant.circle"))
            with_ranges(rounded, ranges).save(_beside(report, "minmax_recorded.circle"))
            quantizer.fake_quantize(result.model).save(_beside(report, "fake_quant.circle"))
        if self._evaluates:
            samples, reading = self._samples(self._test_data, model)
            found = compare(model, result.model, samples, data_options=reading, progress=progress)
            report.evaluation = found.outputs
            if self._test_data is None:
                report.notes.append("there is no test_data, so the errors are for random samples")
        save(result.model, report)
        summary = result.report
        source = counted(summary.samples, "sample")
        report.summary = f"{summary.dtype} per {summary.granularity}, from {source}"
        report.notes += summary.data_notes + summary.substitutions
        report.warnings += summary.warnings

    def _mixed(
        self, model: Model, samples: Any, options: dict[str, Any], report: StepReport
    ) -> LayerSettings:
        """The int16 layers that ampq finds. Those of the quant_config prevail."""
        given: LayerSettings = options["layers"]

        def settings(names: list[str]) -> LayerSettings:
            wide = [LayerSetting(names=names, dtype="int16")] if names else []
            return LayerSettings([*wide, *given.layers], "uint8", options["granularity"])

        def outputs(each: Model) -> list[Array]:
            engine = compile(each, cache=False)
            found = engine.predict(Samples(samples, engine.inputs, options["data_options"]))
            return found if isinstance(found, list) else [found]

        expected = outputs(model) if self._mixer.bisects else []

        def error(names: list[str]) -> float:
            mixed: dict[str, Any] = {**options, "layers": settings(names)}
            trial = quantizer.quantize(model, samples, **mixed)
            pairs = zip(outputs(trial), expected, strict=True)
            return float(
                np.mean([np.abs(np.subtract(*pair, dtype=float)).mean() for pair in pairs])
            )

        names = self._mixer.wide_layers(model.main, error)
        report.notes.append(f"ampq gave int16 to {counted(len(names), 'layer')}")
        if self._keeps_intermediates:
            settings(names).save(_beside(report, "mpq.json"))
        return settings(names)

    def _samples(self, path: Path | None, model: Model) -> tuple[Any, DataOptions]:
        if path is not None:
            return path, self._reading
        rng = np.random.default_rng(0)
        ports = entries(with_fixed_shapes(model, None, {}))[0].inputs
        return {port.name: _random(port, rng) for port in ports}, DataOptions()


def _beside(report: StepReport, ending: str) -> Path:
    """The name of an intermediate file."""
    return Path(report.output).with_name(f"{Path(report.input).stem}.{ending}")


def _existing(section: Section, key: str) -> Path | None:
    path = section.path(key)
    if path and not os.path.exists(path):  # noqa: PTH110 - unlike Path's, this never raises
        section.fault(
            key, f"{quoted(str(path))} does not exist; paths start from the current folder"
        )
    return path


def _port_types(section: Section, key: str) -> list[DType] | None:
    def parse(text: str) -> list[DType]:
        return [DType(name.strip()) for name in text.split(",")]

    return section.parsed(key, parse, "uint8, int16 or float32, or a type for each")


def _random(port: Port, rng: np.random.Generator) -> Array:
    """In the ranges that ONE draws from."""
    shape = (_RANDOM_SAMPLES, *port.shape)
    if port.dtype.is_float:
        return rng.uniform(-5, 5, shape).astype(port.dtype.numpy)
    return rng.integers(0, 2 if port.dtype is DType.BOOL else 101, shape).astype(port.dtype.numpy)
