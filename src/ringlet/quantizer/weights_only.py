"""Smaller constants under float arithmetic."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ringlet.errors import OptionError, QuantizationError
from ringlet.graph import DType, Graph, Model, Node, Tensor
from ringlet.ops.core import Operator, Scales, Slot, Weights, bind
from ringlet.quantizer import running, source
from ringlet.quantizer.assembly import conversion, without_stale_metadata
from ringlet.quantizer.constants import Encoder
from ringlet.quantizer.evaluation import QuantizedModel
from ringlet.quantizer.forms import real_inputs
from ringlet.quantizer.job import checked
from ringlet.quantizer.options import Options
from ringlet.quantizer.ranges import Ranges
from ringlet.quantizer.report import QuantizationReport, QuantizationResult
from ringlet.quantizer.summary import measure_ports, size_of
from ringlet.schemes import Granularity, Precision
from ringlet.storage import ModelSource, loaded
from ringlet.text import counted, one_of
from ringlet.verification import resolved, verify

_TYPES = (DType.INT8, DType.INT4, DType.FLOAT16)
# The operator that expands a constant takes more room than smaller ones would save.
_LEAST_SIZE = 64


def quantize_weights(
    model: ModelSource, dtype: str = "int8", granularity: str | None = None, **options: Any
) -> Model:
    """A smaller model that still computes in float32. `dtype` is int8, int4 or float16.

    A DEQUANTIZE expands each constant, so that all runtimes compute the same. It takes `layers`.
    """
    return _narrowed(loaded(model), dtype, Options.given(granularity=granularity, **options))[0]


def quantize_weights_with_report(
    model: ModelSource,
    dtype: str = "int8",
    granularity: str | None = None,
    *,
    evaluation: Any = None,
    **options: Any,
) -> QuantizationResult:
    """As `quantize_weights`, with a report. It measures error only if there is `evaluation`."""
    original, chosen = loaded(model), Options.given(granularity=granularity, **options)
    narrow, layers = _narrowed(original, dtype, chosen)
    called, pairs, data_notes = source.entries(original), {}, []
    sources = {} if evaluation is None else running.samples_by_entry(evaluation, called, chosen)
    for entry, samples in sources.items():
        pairs[entry] = running.Compiled.of(entry.graph, chosen).results(samples.batches())
    inputs, outputs = measure_ports(called, QuantizedModel(narrow, chosen), pairs, {}, chosen)
    for samples in sources.values():
        data_notes += samples.notes
    warning = (
        f"only weights are {dtype}: {counted(len(layers), 'layer')} still compute in float32, "
        "which tflite-micro refuses or runs slowly; for integer arithmetic, quantize with samples"
    )
    report = QuantizationReport(
        dtype,
        chosen.default.granularity.value,
        0,
        size_of(original),
        size_of(narrow),
        inputs,
        outputs,
        float_layers=list(map(source.described, layers)),
        clipped=[],
        data_notes=data_notes,
        substitutions=[],
        warnings=[warning],
    )
    return QuantizationResult(narrow, report, Ranges({}))


def _narrowed(original: Model, dtype: str, options: Options) -> tuple[Model, list[Node]]:
    """Also gives the layers whose constants have changed."""
    if dtype not in _TYPES:
        raise OptionError(f"weights alone cannot be {dtype!r}; choose {one_of(_TYPES)}")
    source.refuse_quantized(original)
    resolved(original)
    model = without_stale_metadata(original.copy())
    default = options.settings.default(
        "int8", options.granularity, "int4" if dtype == "int4" else None
    )
    settings = options.settings.resolve(model, default)
    layers = []
    for graph in model.graphs:
        source.restore_float_weights(graph)
        precisions = {node: settings.get(node, default) for node in graph.nodes}
        layers += _narrow_graph(graph, precisions, dtype == DType.FLOAT16)
        graph.forget_unused_tensors()
    if not layers:
        raise QuantizationError(
            f"the model has no float weights of {_LEAST_SIZE} values or more; use it as it is"
        )
    return checked(model, verify(model)), layers


def _narrow_graph(
    graph: Graph, precisions: dict[Node, Precision | None], as_float16: bool
) -> list[Node]:
    encoder, nodes = Encoder({}), []
    changed: dict[Node, None] = {}
    halves: dict[Tensor, Tensor | None] = {}
    expanded: dict[Tensor, Tensor] = {}
    for node, precision in precisions.items():
        for position, role, tensor in _candidates(bind(node), as_float16) if precision else ():
            assert precision
            if as_float16:
                narrow = halves[tensor] = halves.get(tensor) or _as_float16(tensor)
            else:
                granularity = precision.granularity if role else Granularity.LAYER
                narrow = encoder.weights(tensor, precision.weights, role or Weights(0), granularity)
            if narrow is None:
                continue
            if narrow not in expanded:
                expanded[narrow] = Tensor(f"{tensor.name}_Dequantize", DType.FLOAT32, tensor.shape)
                nodes.append(conversion(narrow, expanded[narrow]))
            node.inputs[position], changed[node] = expanded[narrow], None
        nodes.append(node)
    graph.nodes = nodes
    return list(changed)


def _candidates(
    operator: Operator, takes_all: bool
) -> Iterator[tuple[int, Weights | None, Tensor]]:
    """Integers are for weights and tables; float16 is precise enough for any constant."""
    for position, slot, tensor in real_inputs(operator):
        is_plain = tensor.is_constant and not (slot.is_static or tensor.sparsity)
        if is_plain and tensor.size >= _LEAST_SIZE and (takes_all or _is_weights(operator, slot)):
            # DEQUANTIZE takes a scale for each channel, whatever the layer itself would.
            role = Weights(slot.role.axis) if isinstance(slot.role, Weights) else None
            yield position, role, tensor


def _is_weights(operator: Operator, slot: Slot[Any]) -> bool:
    is_table = slot.role is None and (slot.allows_per_channel or operator.scales is Scales.KEPT)
    return is_table or isinstance(slot.role, Weights)


def _as_float16(tensor: Tensor) -> Tensor | None:
    """None if a value would overflow."""
    values = tensor.real_values()
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    is_faithful = np.array_equal(np.isfinite(values), np.isfinite(halves))
    return Tensor.constant(tensor.name, halves) if is_faithful else None
