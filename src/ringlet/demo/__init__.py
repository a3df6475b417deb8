"""A small classifier of handwritten digits, and the whole job done on it. See NOTICE.md."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ringlet.demo.files import DATA, MODEL, write_files
from ringlet.diagnostics import Diagnostic
from ringlet.graph import Array, Model
from ringlet.predictions import Predictions
from ringlet.quantizer import quantize
from ringlet.quantizer.options import Progress
from ringlet.runtime import compile
from ringlet.storage import load, to_bytes
from ringlet.timing import benchmark
from ringlet.verification import verify

__all__ = ["DATA", "MODEL", "Demo", "demo", "write_files"]

_TARGET = "tflite-micro"
_SECONDS = 0.2


@dataclass(frozen=True)
class Measurement:
    file_bytes: int
    accuracy: float
    median_seconds: float
    arena_bytes: int


@dataclass(frozen=True)
class Demo:
    calibration_samples: int
    test_samples: int
    isa: str
    target: str
    diagnostics: list[Diagnostic]
    float32: Measurement
    int8: Measurement

    @property
    def passes(self) -> bool:
        return all(each.severity != "error" for each in self.diagnostics)


def demo(progress: Progress | None = None) -> Demo:
    """Quantizes and verifies the classifier, and measures it before and after."""
    with np.load(DATA) as data:
        calibration, test = data["calibration"], {"x": data["x"], "y": data["y"]}
    model = load(MODEL)
    small = quantize(model, calibration, progress=progress)
    diagnostics = verify(small, dtype="int8", granularity="channel", target=_TARGET)
    if progress:
        progress("measuring", 0, None)
    (before, isa), (after, _) = _measured(model, test), _measured(small, test)
    return Demo(len(calibration), len(test["y"]), isa, _TARGET, diagnostics, before, after)


def _measured(model: Model, test: dict[str, Array]) -> tuple[Measurement, str]:
    engine = compile(model)
    accuracy = Predictions.of(engine, test).accuracy
    assert accuracy is not None
    timing = benchmark(engine, test, seconds=_SECONDS)
    size = len(to_bytes(model, "tflite"))
    return Measurement(size, accuracy, timing.median_seconds, timing.arena_bytes), timing.isa
