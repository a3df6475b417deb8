"""Quantizing weights and activations."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ringlet.errors import OptionError, QuantizationError
from ringlet.graph import Model
from ringlet.quantizer.job import Job
from ringlet.quantizer.options import Options
from ringlet.quantizer.ranges import Ranges
from ringlet.quantizer.refinement.error_budget import meet_error_budget
from ringlet.quantizer.refinement.recipe import Outcome, Refiner
from ringlet.quantizer.refinement.size_budget import meet_size_budget
from ringlet.quantizer.refinement.trials import Trials
from ringlet.quantizer.report import QuantizationResult
from ringlet.quantizer.summary import summarize
from ringlet.storage import ModelSource, loaded


def quantize(
    model: ModelSource,
    samples: Any = None,
    dtype: str | None = None,
    granularity: str | None = None,
    **options: Any,
) -> Model:
    """A verified integer model, by default int8 per channel. `model` is not changed.

    `samples` calibrate it; with several signatures, give a mapping from each one's name.
    The options are the fields of `Options`.
    """
    job = _planned(model, samples, dtype=dtype, granularity=granularity, **options)
    return _best(job).model


def quantize_with_report(
    model: ModelSource,
    samples: Any = None,
    dtype: str | None = None,
    granularity: str | None = None,
    *,
    evaluation: Any = None,
    **options: Any,
) -> QuantizationResult:
    """As `quantize`, with a report. It measures error on `evaluation`, or on samples set aside."""
    job = _planned(model, samples, dtype=dtype, granularity=granularity, **options)
    best = _best(job)
    report = summarize(best.job, best.quantized, evaluation)
    report = replace(report, refinement=best.refinement, configuration=best.configuration)
    return QuantizationResult(best.model, report, job.ranges)


def calibrate(model: ModelSource, samples: Any, **options: Any) -> Ranges:
    """The ranges that `quantize` would find, to save, merge, and pass to it as `ranges`."""
    job = Job(model, Options.given(**{"allow_float": True, "fast": True} | options))
    job.find_ranges(samples)
    return job.ranges


def _best(job: Job) -> Outcome:
    refiner, options = Refiner(job), job.options
    if options.min_snr is not None:
        return meet_error_budget(Trials(job, refiner), options.min_snr)
    if options.max_size is not None:
        return meet_size_budget(Trials(job, refiner), options.max_size)
    return refiner.refined(job)


def _planned(model: ModelSource, samples: Any, **options: Any) -> Job:
    chosen, model = Options.given(**options), loaded(model)
    if samples is None:
        # Stored ranges may be of the layers apart, as `calibrate` gives them, or of the fused ones.
        with suppress(OptionError, QuantizationError):
            return _with_plan(Job(model, chosen), None)
    return _with_plan(Job.fused(model, chosen), samples)


def _with_plan(job: Job, samples: Any) -> Job:
    job.find_ranges(samples)
    job.make_plan()
    return job
