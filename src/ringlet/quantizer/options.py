"""Everything that a caller can choose about quantizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any, TypeAlias

from ringlet.data import DataOptions
from ringlet.errors import OptionError
from ringlet.layer_settings import LayerSettings, LayerSource
from ringlet.quantizer.ranges import RangeSource
from ringlet.schemes import Precision
from ringlet.text import one_of, suggestion

# Gets the stage, how many samples it has finished, and how many there are if that is known.
Progress: TypeAlias = Callable[[str, int, int | None], None]

METHODS = ("minmax", "percentile", "moving_average")


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/quantizing.md describes each."""

    # None: what `layers` gives as the default, or else int8 per channel.
    dtype: str | None = None
    granularity: str | None = None
    weights: str | None = None
    layers: LayerSource = None
    input_type: str | Sequence[str] | None = None
    output_type: str | Sequence[str] | None = None
    allow_float: bool = False
    tf_style_maxpool: bool = False
    save_min_max: bool = False
    fast: bool = False
    keep_graph: bool = False
    # Budgets: in decibels for the worst output, and in bytes for the file.
    min_snr: float | None = None
    max_size: int | None = None

    batch: int | None = None
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    method: str = "minmax"
    min_percentile: float = 1.0
    max_percentile: float = 99.0
    moving_average_batch: int = 16
    moving_average_constant: float = 0.1
    ranges: RangeSource | None = None
    mask_value: float | None = None
    keep_state: bool | None = None

    data_options: DataOptions = field(default_factory=DataOptions)
    # None: all cores.
    threads: int | None = None
    progress: Progress | None = None

    @staticmethod
    def given(**options: Any) -> Options:
        known = [each.name for each in fields(Options)]
        for name in sorted(options.keys() - set(known)):
            remedy = suggestion(name, known) or f"use {one_of(known)}"
            raise OptionError(f"there is no option {name!r}; {remedy}")
        return Options(**options)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise OptionError(f"method is {self.method!r}; choose {one_of(METHODS)}")
        self._check("min_percentile", Real, 0, 100, "a number from 0 to 100")
        self._check("max_percentile", Real, 0, 100, "a number from 0 to 100")
        self._check("moving_average_constant", Real, 0, 1, "a number from 0 to 1")
        self._check("moving_average_batch", Integral, 1, math.inf, "a whole number, at least 1")
        for name in ("batch", "threads", "max_size"):
            if getattr(self, name) is not None:
                self._check(name, Integral, 1, math.inf, "a whole number, at least 1")
        if self.min_snr is not None:
            self._check("min_snr", Real, -100, 140, "a number of decibels, at most 140")
        given = [name for name in ("min_snr", "max_size") if getattr(self, name) is not None]
        if given and self.fast:
            raise OptionError(f"{given[0]} needs the refinement that fast leaves out; drop one")
        if len(given) > 1:
            raise OptionError(
                "min_snr and max_size are both given; meet one, and give the configuration that "
                "it leads to as layers when meeting the other"
            )
        if self.mask_value is not None:
            self._check("mask_value", Real, -1e38, -1e-38, "a finite, negative number")
        if not isinstance(self.input_shapes, Mapping):
            raise OptionError(f"input_shapes is {self.input_shapes!r}; give {{name: shape}}")

    def _check(self, name: str, kind: Any, low: float, high: float, expected: str) -> None:
        value = getattr(self, name)
        if not (isinstance(value, kind) and low <= value <= high):
            raise OptionError(f"{name} is {value!r}; give {expected}")

    @cached_property
    def settings(self) -> LayerSettings:
        return LayerSettings.of(self.layers)

    @cached_property
    def default(self) -> Precision:
        return self.settings.default(self.dtype, self.granularity, self.weights)

    def announce(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self.progress:
            self.progress(stage, done, total)
