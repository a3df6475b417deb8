"""Streams samples through both models, and gathers what the meters find."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from numpy.typing import ArrayLike

from ringlet.comparison import rescaling
from ringlet.comparison.advice import Adviser
from ringlet.comparison.blame import blame
from ringlet.comparison.costs import costs
from ringlet.comparison.layers import LayerMeter
from ringlet.comparison.matching import Tap, match_layers
from ringlet.comparison.outputs import OutputMeter, read_labels
from ringlet.comparison.pairing import Pair, pair_models
from ringlet.comparison.results import Comparison
from ringlet.comparison.tracing import Tracer
from ringlet.data import DataOptions, DataSource, Samples
from ringlet.errors import DataError
from ringlet.files import StrPath
from ringlet.graph import Array, Model, Node, Tensor
from ringlet.quantizer import running
from ringlet.quantizer.options import Options, Progress
from ringlet.quantizer.source import alone, described, first_quantized
from ringlet.quantizer.visibility import Visible, visibility
from ringlet.runtime import compile
from ringlet.runtime.tasks import Batch, mapped_ahead
from ringlet.storage import ModelSource, loaded
from ringlet.text import counted
from ringlet.timing import Timing, benchmark

# Gains are estimated from the first samples, which are kept to be read again.
_MOST_KEPT_SAMPLES, _MOST_KEPT_BYTES = 256, 24 << 20
_TIMED_SECONDS = 0.2


def compare(
    float_model: ModelSource,
    quantized_model: ModelSource,
    samples: DataSource,
    labels: ArrayLike | StrPath | None = None,
    *,
    signature: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    keep_state: bool | None = None,
    data_options: DataOptions | None = None,
    timed: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Runs both models on the samples, and measures the error of each output and layer.

    `labels` are class numbers, where the samples do not carry them. `timed` also measures each
    layer's time. The first model may be quantized too: then `first_difference` is of interest.
    """
    options = Options(keep_state=keep_state, input_shapes=input_shapes or {}, progress=progress)
    models = loaded(float_model), loaded(quantized_model)
    pair, taps, unmatched = _matched(*models, signature, options.input_shapes)
    data = Samples(samples, pair.quantized.inputs, data_options or DataOptions())
    classes = data.labels if labels is None else read_labels(labels)
    outputs = _output_meters(pair, classes, are_given=labels is not None)

    options.announce("compiling")
    tracer = Tracer(pair, taps, running.keeps_state(pair.quantized.graph, options))
    tasks = tracer.tasks(data.batches())
    kept = list(_first_few(tasks))
    gains = _gains(pair, taps, tracer, kept)
    visible = visibility(pair.reference.graph)
    meters = [LayerMeter(t, gains.get(t.tensor), visible.get(t.reference, Visible())) for t in taps]
    ends = list(zip(outputs, pair.outputs, pair.quantized.graph.outputs, strict=True))
    count = 0
    # The models run on the next samples while the last are measured.
    for trace in mapped_ahead(partial(tracer.trace, gains=gains), chain(kept, tasks), 1, ahead=1):
        for meter in meters:
            meter.add(trace)
        for output, expected, found in ends:
            output.add(trace.exact[expected], trace.found[found])
        count += trace.count
        options.announce("comparing", count, data.count)
    if any(output.is_labelled for output in outputs):
        _check_label_count(classes, count, data.options.limit)

    timing = _timing(pair, kept[0], options) if timed else None
    adviser, shares = Adviser(pair, meters), blame(pair.quantized.graph, meters)
    return Comparison(
        samples=count,
        inputs=adviser.inputs(),
        outputs=[output.result() for output in outputs],
        layers=list(map(LayerMeter.result, meters, shares)),
        first_difference=next((n for n, meter in enumerate(meters) if meter.noise), None),
        worst=adviser.worst(shares),
        unmatched=list(map(described, unmatched)),
        costs=costs(pair, timing),
        isa=timing.isa if timing else None,
        notes=data.notes,
        warnings=list(adviser.warnings()),
    )


def _matched(
    first: Model, second: Model, signature: str | None, shapes: Mapping[str, Sequence[int]]
) -> tuple[Pair, list[Tap], list[Node]]:
    """Fusion changes the operators and layouts behind names, so the float model may follow."""
    pair = pair_models(first, second, signature, shapes)
    plain = pair, *match_layers(pair)
    if not _misfits(*plain) or first_quantized(first):
        return plain
    pair = pair_models(first, second, signature, shapes, fuses=True)
    return min(plain, (pair, *match_layers(pair)), key=lambda each: _misfits(*each))


def _misfits(pair: Pair, taps: list[Tap], unmatched: list[Node]) -> int:
    writers = pair.reference.graph.producers()
    layers = ((tap.node, writers.get(tap.reference)) for tap in taps if not tap.converted)
    return len(unmatched) + sum(a.operator != b.operator for a, b in layers if a and b)


def _output_meters(pair: Pair, labels: Array | None, are_given: bool) -> list[OutputMeter]:
    ports = pair.quantized.outputs
    meters = [OutputMeter(port, labels if are_given or len(ports) == 1 else None) for port in ports]
    if are_given and not any(meter.is_labelled for meter in meters):
        shapes = ", ".join(str(list(port.shape)) for port in ports)
        raise DataError(
            f"the labels fit no output ({shapes}); give each sample a class number, "
            "counted from 0 along the output's last axis"
        )
    return meters


def _check_label_count(labels: Array | None, samples: int, limit: int | None) -> None:
    count = 0 if labels is None else len(labels)
    if count < samples or (count > samples and samples != limit):
        found = f"there are {counted(count, 'label')} for {counted(samples, 'sample')}"
        raise DataError(f"{found}; give one for each")


def _first_few(tasks: Iterator[Batch]) -> Iterator[Batch]:
    samples = size = 0
    for task in tasks:
        yield [array.copy() for array in task]
        samples, size = samples + len(task[0]), size + sum(array.nbytes for array in task)
        if samples >= _MOST_KEPT_SAMPLES or size >= _MOST_KEPT_BYTES:
            return


def _gains(pair: Pair, taps: list[Tap], tracer: Tracer, kept: list[Batch]) -> dict[Tensor, Array]:
    if not (suspects := rescaling.suspects(pair, taps)):
        return {}
    traces = (tracer.trace(task, {}, is_brief=True) for task in kept)
    gains = rescaling.estimate_gains(suspects, traces)
    tracer.reset()
    return rescaling.with_conversions(gains, taps)


def _timing(pair: Pair, task: Batch, options: Options) -> Timing:
    """Of the model as it really runs: tracing keeps its layers from being fused."""
    options.announce("timing")
    engine = compile(alone(pair.quantized.graph))
    return benchmark(engine, iter([[array[0] for array in task]]), seconds=_TIMED_SECONDS)
