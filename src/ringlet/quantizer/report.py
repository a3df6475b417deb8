"""What quantizing did, and what it cost."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ringlet.display import Report
from ringlet.graph import Model
from ringlet.layer_settings import LayerSettings
from ringlet.quantizer.ranges import Ranges


@dataclass
class Notes:
    # Operators and values that were replaced.
    substitutions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InputReport:
    signature: str | None
    name: str
    dtype: str
    shape: list[int]
    scale: float | None
    zero_point: int | None
    # The range that calibration saw; None unless the input was float.
    min: float | None
    max: float | None
    # The share of the compared samples' values that the input's type cannot hold.
    saturated: float | None


@dataclass(frozen=True)
class ErrorReport:
    """An output of the integer kernels against that of the float model."""

    samples: int
    mean_absolute: float
    max_absolute: float
    # None where there is no error, or no signal.
    signal_to_noise_db: float | None
    # The share of rows along the last axis whose greatest value is in the same place.
    top1_agreement: float | None


@dataclass(frozen=True)
class OutputReport:
    signature: str | None
    name: str
    dtype: str
    shape: list[int]
    scale: float | None
    zero_point: int | None
    error: ErrorReport | None


@dataclass(frozen=True)
class Clipping:
    """A range that is narrower than the values seen."""

    tensor: str
    seen: tuple[float, float]
    kept: tuple[float, float]


@dataclass(frozen=True)
class Refinement:
    """What the default did beyond min/max. No steps means that none was seen to help."""

    steps: list[str]
    rewrites: list[str]
    learning_samples: int
    samples_set_aside: int
    # Of the worst output, on the samples set aside.
    plain_signal_to_noise_db: float
    signal_to_noise_db: float


@dataclass(frozen=True, repr=False)
class QuantizationReport(Report):
    dtype: str
    granularity: str
    # Those that calibrated the model.
    samples: int
    float_bytes: int
    quantized_bytes: int
    inputs: list[InputReport]
    outputs: list[OutputReport]
    float_layers: list[str]
    clipped: list[Clipping]
    data_notes: list[str]
    substitutions: list[str]
    warnings: list[str]
    # None under `fast`, and where the model or the number of samples allows none.
    refinement: Refinement | None = None
    # The layer settings that a budget led to. Save them, and give them as `layers`.
    configuration: LayerSettings | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class QuantizationResult(NamedTuple):
    model: Model
    report: QuantizationReport
    # Those that the parameters were made from.
    ranges: Ranges

    def _repr_html_(self) -> str:
        return self.report._repr_html_()
