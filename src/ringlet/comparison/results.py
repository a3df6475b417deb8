"""What a comparison finds, as plain data. A ratio in decibels is None where there is no error."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from ringlet.display import Report
from ringlet.text import counted


@dataclass(frozen=True)
class InputComparison:
    name: str
    # The least and greatest values in the samples, and those that the input can hold.
    seen: tuple[float, float]
    representable: tuple[float, float] | None
    saturated: float


@dataclass(frozen=True)
class OutputComparison:
    """ONE's measures are taken for each sample and averaged. Those that do not apply are None."""

    name: str
    dtype: str
    shape: list[int]
    mae: float | None = None
    mse: float | None = None
    # In percent. None if the float model gives an exact 0.
    mape: float | None = None
    mpeir: float | None = None
    top1_match: float | None = None
    top5_match: float | None = None
    max_error: float | None = None
    signal_to_noise_db: float | None = None
    # The share of rows along the last axis, such as pixels, whose greatest value stays in place.
    top1_agreement: float | None = None
    # Top-1, against the labels.
    float_accuracy: float | None = None
    quantized_accuracy: float | None = None


@dataclass(frozen=True)
class Histogram:
    """Equal bins from `low` to `high`. Values beyond those count in the outermost bins."""

    low: float
    high: float
    counts: list[int]


@dataclass(frozen=True)
class LayerComparison:
    # The operator's position in the quantized model; None for an input.
    index: int | None
    operator: str
    # The tensor's name in the float model, by which `quantize` knows the layer.
    name: str
    dtype: str
    shape: list[int]
    # Against the float layer on the same inputs, and against the whole float model.
    own_db: float | None
    accumulated_db: float | None
    # An estimate of its share in the error of the outputs.
    blame: float
    # The greatest accumulated error, in steps of the layer's scale.
    max_steps: float | None
    # The share of the float model's values that lie beyond `representable`.
    clipped: float
    codes_used: int | None
    codes: int | None
    seen: tuple[float, float]
    representable: tuple[float, float] | None
    histogram: Histogram | None
    # Whether each channel holds the float values times a gain, which the errors leave out.
    is_rescaled: bool


class Cause(StrEnum):
    CLIPPING = "clipping"
    WIDE_RANGE = "range too wide"
    UNEVEN_CHANNELS = "uneven channels"
    ROUNDING = "rounding"
    WEIGHTS = "weights"
    ARITHMETIC = "arithmetic"


@dataclass(frozen=True)
class Finding:
    # A position in `Comparison.layers`.
    layer: int
    cause: Cause
    explanation: str
    remedy: str
    # What to add to `ringlet quantize`.
    flags: list[str]


@dataclass(frozen=True)
class Cost:
    """Of one operator of the quantized model."""

    index: int | None
    operator: str
    name: str
    constant_bytes: int
    # All activations that must exist while it runs, before any fusion.
    live_bytes: int
    # On this machine, with the operators that are fused into it. None for those, or if not timed.
    seconds: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    samples: int
    inputs: list[InputComparison]
    outputs: list[OutputComparison]
    layers: list[LayerComparison]
    # The position in `layers` of the first that differs at all.
    first_difference: int | None
    worst: list[Finding]
    # Layers with no counterpart in the float model. Their error counts in the next layer's own.
    unmatched: list[str]
    costs: list[Cost]
    # The instruction set that `costs` were timed with.
    isa: str | None
    notes: list[str]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        ratios = [each.signal_to_noise_db for each in self.outputs]
        errors = ", ".join("no error" if each is None else f"{each:.1f} dB" for each in ratios)
        sizes = f"{counted(len(self.layers), 'layer')} on {counted(self.samples, 'sample')}"
        return f"<Comparison of {sizes}: {errors}>"
