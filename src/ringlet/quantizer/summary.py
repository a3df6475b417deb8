"""Makes the report: measures the result, and warns of what valid files can still get wrong."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ringlet.errors import FormatError
from ringlet.formats import Format
from ringlet.graph import Model, Port
from ringlet.ops.core import Scales, bind
from ringlet.quantizer import running
from ringlet.quantizer.calibration import ProbedEntry
from ringlet.quantizer.evaluation import Evaluation, QuantizedModel
from ringlet.quantizer.forms import real_inputs
from ringlet.quantizer.job import Job
from ringlet.quantizer.masks import Masks
from ringlet.quantizer.options import Options
from ringlet.quantizer.ranges import Spans
from ringlet.quantizer.report import Clipping, InputReport, OutputReport, QuantizationReport
from ringlet.quantizer.source import Entry, described
from ringlet.runtime.tasks import Batch
from ringlet.storage import to_parts
from ringlet.text import quoted

FEWEST_CODES = 16
MOST_SATURATED = 0.05
LEAST_DECIBELS = 10


def summarize(job: Job, quantized: QuantizedModel, evaluation: Any) -> QuantizationReport:
    spans = job.spans | job.calibration.seen
    pairs = _float_results(job, evaluation)
    inputs, outputs = measure_ports(job.entries, quantized, pairs, spans, job.options)
    clipped = [
        Clipping(tensor.name, seen, job.spans[tensor])
        for tensor, seen in job.calibration.seen.items()
        if not job.spans[tensor].covers(seen)
    ]
    # Calibration samples saturate only where a range was narrowed on purpose.
    doubts = _poor_results([] if evaluation is None else inputs, outputs)
    default = job.options.default
    return QuantizationReport(
        default.scheme.name,
        default.granularity.value,
        job.calibration.samples,
        size_of(job.original),
        size_of(quantized.model),
        inputs,
        outputs,
        list(map(described, job.forms.float_layers())),
        clipped,
        list(dict.fromkeys(job.calibration.notes)),
        job.notes.substitutions,
        [
            *dict.fromkeys(job.calibration.warnings + job.notes.warnings),
            *_starved_operands(job),
            *doubts,
        ],
    )


def measure_ports(
    sources: list[Entry],
    quantized: QuantizedModel,
    pairs: Mapping[Entry, Iterable[tuple[Batch, Batch]]],
    spans: Spans,
    options: Options,
) -> tuple[list[InputReport], list[OutputReport]]:
    """`pairs` are inputs with the float model's outputs, for the entries that have any."""
    inputs, outputs = [], []
    for source, entry in zip(sources, quantized.entries, strict=True):
        options.announce("comparing")
        given = pairs.get(source)
        measured = Evaluation(entry, quantized.compiled(entry), given, options) if given else None
        for i, (port, tensor) in enumerate(zip(entry.inputs, source.graph.inputs, strict=True)):
            low, high = spans.get(tensor) or (None, None)
            saturated = measured.saturated[i] if measured else None
            inputs.append(InputReport(*_port(entry, port), low, high, saturated))
        for i, port in enumerate(entry.outputs):
            error = measured.errors[i] if measured else None
            outputs.append(OutputReport(*_port(entry, port), error))
    return inputs, outputs


def size_of(model: Model) -> int:
    """In bytes, as a .tflite file if it can be one."""
    try:
        return sum(map(len, to_parts(model, Format.TFLITE)))
    except FormatError:
        return sum(map(len, to_parts(model, Format.CIRCLE)))


def _port(entry: Entry, port: Port) -> tuple[str | None, str, str, list[int], Any, Any]:
    scale, zero_point = (port.quant.scale, port.quant.zero_point) if port.quant else (None, None)
    return entry.key, port.name, port.dtype.value, list(port.shape), scale, zero_point


def _float_results(job: Job, data: Any) -> Mapping[Entry, Iterable[tuple[Batch, Batch]]]:
    if data is None:
        return job.calibration.kept
    results = {}
    for entry, samples in running.samples_by_entry(data, job.entries, job.options).items():
        probed = job.calibration.probed.get(entry) or ProbedEntry(
            entry, Masks(job.model), job.options
        )
        results[entry] = ((given, outputs) for given, outputs, _ in probed.run(samples.batches()))
    return results


def _starved_operands(job: Job) -> Iterator[str]:
    """Unlike quantities in one tensor: its error as a whole looks small."""
    for node, precision in job.forms.precisions.items():
        operator = bind(node)
        for position, _, tensor in (
            real_inputs(operator) if operator.scales is Scales.JOINED else ()
        ):
            form, span = job.plan.forms.get((node, position)), job.spans.get(tensor)
            if form and form.quant and span and 0 < span.width < FEWEST_CODES * form.quant.scale:
                wider = precision.scheme.family[-1]
                remedy = f", or give that layer the dtype {wider}" * (wider is not precision.scheme)
                yield (
                    f"{quoted(tensor.name)} spans [{span.low:.4g}, {span.high:.4g}] and keeps only "
                    f"{round(span.width / form.quant.scale) + 1} codes in {described(node)}, where "
                    f"a step is {form.quant.scale:.4g}; make it an output of its own{remedy}"
                    + " and a wider output_type"
                    * bool(remedy)
                )


def _poor_results(inputs: list[InputReport], outputs: list[OutputReport]) -> Iterator[str]:
    for each in inputs:
        if each.saturated and each.saturated > MOST_SATURATED:
            yield (
                f"{each.saturated:.0%} of the values for the input {quoted(each.name)} saturate; "
                "check that the calibration samples are normalised as real inputs are"
            )
    for output in outputs:
        decibels = output.error.signal_to_noise_db if output.error else None
        if decibels is not None and decibels < LEAST_DECIBELS:
            yield (
                f"the output {quoted(output.name)} has a signal-to-noise ratio of only "
                f"{decibels:.1f} dB; check its accuracy, and consider 16-bit activations"
            )
