"""Finds ranges by running the compiled float model, with a probe on every tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ringlet.data import Samples
from ringlet.errors import DataError, QuantizationError
from ringlet.graph import Array, DType, Model, Tensor, reachable
from ringlet.quantizer import running
from ringlet.quantizer.masks import STAND_IN, Masks
from ringlet.quantizer.options import Options
from ringlet.quantizer.probes import Field, attach_probes
from ringlet.quantizer.ranges import Span, Spans
from ringlet.quantizer.report import Notes
from ringlet.quantizer.reservoir import Reservoir, capacity
from ringlet.quantizer.source import Entry, alone
from ringlet.quantizer.statistics import STATISTICS, Outliers
from ringlet.runtime.tasks import Batch
from ringlet.text import quoted

# The first samples are kept, with their results, to measure the error on.
_MOST_KEPT_SAMPLES, _MOST_KEPT_BYTES = 32, 32 << 20


class ProbedEntry:
    """An entry point of the float model, compiled with probes."""

    def __init__(self, entry: Entry, masks: Masks, options: Options) -> None:
        self.entry, self._masks = entry, masks
        part = alone(entry.graph)
        model = part.copy()
        originals: dict[Tensor, Tensor] = {}
        for graph, copy in zip(part.graphs, model.graphs, strict=True):
            originals |= dict(zip(copy.declared, graph.tensors(), strict=True))
        field_counts = {}
        for twin, tensor in originals.items():
            if tensor.is_constant and tensor in masks.suspects:
                twin.data = np.asarray(tensor.real_values().clip(-STAND_IN, STAND_IN))
            elif tensor.dtype is DType.FLOAT32 and not (
                tensor.is_constant or tensor in masks.filled
            ):
                field_counts[twin] = len(Field) if tensor in masks.suspects else 2
        self.tensors = [originals[twin] for twin in attach_probes(model, field_counts)]
        keep_state = running.keeps_state(entry.graph, options)
        self._compiled = running.Compiled(model.main, keep_state, options.threads)

    def run(self, batches: Iterable[Batch] | None) -> Iterator[tuple[Batch, Batch, Array]]:
        """Inputs, outputs, and findings as [sample, tensor, field]. None is for no inputs."""
        count, done = len(self.entry.outputs), 0
        results: Iterable[tuple[Batch, Batch]]
        if batches is None:
            results = [([], [array[np.newaxis] for array in self._compiled.engine.run()])]
        else:
            results = self._compiled.results(batches)
        for inputs, outputs in results:
            samples = len(inputs[0]) if inputs else 1
            findings = np.full((samples, len(self.tensors), len(Field)), np.inf, np.float32)
            for position, found in enumerate(outputs[count:]):
                findings[:, position, : found.shape[1]] = found
            self._refuse_non_finite(findings, done)
            done += samples
            yield inputs, outputs[:count], findings

    def _refuse_non_finite(self, findings: Array, first_sample: int) -> None:
        if (wrong := np.isneginf(findings).any(axis=2)).any():
            sample, position = np.argwhere(wrong)[0]
            tensor = self.tensors[position]
            if constant := self._non_finite_constant_before(tensor):
                raise QuantizationError(
                    f"the constant {quoted(constant.name)} holds NaN or infinity, and so does the "
                    f"tensor {quoted(tensor.name)} that is computed from it; no code stands for "
                    "those, so give the constant finite values"
                )
            signature = f" of the signature {quoted(self.entry.key)}" if self.entry.key else ""
            raise DataError(
                f"sample {first_sample + sample}{signature} makes the float model give NaN or "
                f"infinity, first in the tensor {quoted(tensor.name)}; "
                "check the sample's range and normalisation, or leave it out"
            )

    def _non_finite_constant_before(self, tensor: Tensor) -> Tensor | None:
        """Masks were made finite. Fills pass through tensors that have no probe."""
        graphs = reachable([self.entry.graph])
        writers = {each: node for graph in graphs for each, node in graph.producers().items()}
        carriers = [tensor]
        for writer in filter(None, map(writers.get, carriers)):
            for each in writer.present_inputs:
                if each in self._masks.filled and each not in carriers:
                    carriers.append(each)
                is_data = each.dtype.is_float and each not in self._masks.suspects
                if is_data and each.is_constant and not np.isfinite(each.real_values()).all():
                    return each
        return None


@dataclass
class Calibration:
    # The ranges to quantize with, and the extremes that occurred.
    spans: Spans = field(default_factory=dict)
    seen: Spans = field(default_factory=dict)
    samples: int = 0
    # Conversions that the samples went through, and doubts about them.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Inputs and float outputs of the first few samples.
    kept: dict[Entry, list[tuple[Batch, Batch]]] = field(default_factory=dict)
    # What refinement works on.
    reservoirs: dict[Entry, Reservoir] = field(default_factory=dict)
    probed: dict[Entry, ProbedEntry] = field(default_factory=dict)


def calibrate(
    model: Model, called: list[Entry], data: Any, options: Options, notes: Notes
) -> Calibration:
    calibration, masks = Calibration(), Masks(model)
    sources = running.samples_by_entry(data, called, options)
    counts = [samples.count for samples in sources.values()]
    total = None if None in counts else sum(filter(None, counts))
    findings: dict[Tensor, Array] = {}
    for entry in called:
        options.announce("compiling")
        probed = calibration.probed[entry] = ProbedEntry(entry, masks, options)
        extremes, ranges = _gather(probed, sources.get(entry), calibration, total, options)
        for tensor, found, chosen in zip(probed.tensors, extremes, ranges, strict=True):
            if np.isfinite(found[Field.LOW]) or not tensor.size:
                findings[tensor] = np.minimum(found, findings.get(tensor, found))
                span = _span(chosen)
                calibration.spans[tensor] = Span.hull([span, calibration.spans.get(tensor, span)])
    narrowed = masks.narrowed(findings, calibration.spans, options.mask_value)
    calibration.spans |= narrowed
    calibration.seen = {t: _span(found) for t, found in findings.items() if t not in narrowed}
    results = {tensor for graph in model.graphs for tensor in graph.producers()}
    for tensor, span in narrowed.items():
        if tensor in masks.filled or tensor not in results:
            kind = "fill" if tensor in masks.filled else "mask"
            notes.substitutions.append(
                f"the huge {kind} in {quoted(tensor.name)} was limited to "
                f"[{span.low:.4g}, {span.high:.4g}], so that it does not swamp the data"
            )
    return calibration


def _gather(
    probed: ProbedEntry,
    samples: Samples | None,
    calibration: Calibration,
    total: int | None,
    options: Options,
) -> tuple[Array, Array]:
    """For each probed tensor: its findings over all samples, and its range by the chosen method."""
    entry, tensors = probed.entry, probed.tensors
    statistic = STATISTICS[options.method](len(tensors), options)
    extremes = np.full((len(tensors), len(Field)), np.inf)
    fed = set(entry.graph.inputs)
    outliers = {position: Outliers() for position, tensor in enumerate(tensors) if tensor in fed}
    kept = calibration.kept[entry] = []
    reservoir = calibration.reservoirs[entry] = Reservoir(
        0 if options.fast else capacity(entry.graph), running.keeps_state(entry.graph, options)
    )
    size = sum(4 * tensor.size for tensor in entry.graph.inputs + entry.graph.outputs)
    room = min(_MOST_KEPT_BYTES // (size + 1) + 1, _MOST_KEPT_SAMPLES)
    options.announce("calibrating", calibration.samples, total)
    for inputs, outputs, findings in probed.run(samples.batches() if samples else None):
        extremes = np.minimum(extremes, findings.min(axis=0))
        reservoir.add(inputs, outputs)
        statistic.add(findings[..., :2])
        for position, counter in outliers.items():
            counter.add(findings[:, position, :2])
        if inputs and room > 0:
            kept.append(([a[:room].copy() for a in inputs], [a[:room].copy() for a in outputs]))
        room -= len(findings)
        calibration.samples += len(findings) if inputs else 0
        options.announce("calibrating", calibration.samples, total)
    calibration.notes += samples.notes if samples else []
    ranges = statistic.result()
    for position, counter in outliers.items():
        span = _span(ranges[position])
        if usual := counter.usual_reach(span.reach):
            calibration.warnings.append(
                f"a few samples stretch the input {quoted(tensors[position].name)} to "
                f"[{span.low:.4g}, {span.high:.4g}], while most stay within ±{usual:.4g}; "
                "remove them, or clip them with the method percentile"
            )
    return extremes, ranges


def _span(found: Array) -> Span:
    """In float32, so that a saved range gives the same model. Percentiles can cross."""
    ends = found[Field.LOW], -found[Field.NEGATED_HIGH]
    # Adding zero turns -0.0 into 0.0, whichever the samples gave first.
    return Span(*sorted(float(np.float32(end)) + 0.0 if np.isfinite(end) else 0.0 for end in ends))
