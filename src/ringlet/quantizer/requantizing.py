"""Between int8 and uint8."""

from __future__ import annotations

from typing import Any

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.errors import OptionError, QuantizationError
from ringlet.graph import DType, Model
from ringlet.quantizer import formulas, source
from ringlet.quantizer.assembly import update_type_options
from ringlet.quantizer.dequantizing import drop_conversions, make_float, quantized_copy
from ringlet.quantizer.full import quantize
from ringlet.quantizer.ranges import Span, Spans, range_names
from ringlet.storage import ModelSource
from ringlet.text import quoted
from ringlet.verification import verify


def requantize(model: ModelSource, dtype: str, **options: Any) -> Model:
    """The same model in the other 8-bit type, "int8" or "uint8".

    Shifting every code by 128 loses nothing. Where the scheme forbids the result, as int8 does
    for weights with a zero point, the model is quantized again, with its ranges and `options`.
    """
    if dtype not in (DType.INT8, DType.UINT8):
        raise OptionError(f"dtype is {dtype!r}; choose int8 or uint8 for requantizing")
    new = DType(dtype)
    old = DType.UINT8 if new is DType.INT8 else DType.INT8
    original = quantized_copy(model)
    tensors = [tensor for graph in original.graphs for tensor in graph.used_tensors()]
    if not any(each.dtype is old and each.quant and not each.is_constant for each in tensors):
        raise QuantizationError(f"the model has no {old} activations to make {new}")
    shifted = _shifted(original.copy(), old, new)
    diagnostics = verify(shifted, target="tflite" if new is DType.INT8 else None)
    if all(each.severity is not Severity.ERROR for each in diagnostics):
        return shifted
    for tensor in tensors:
        if tensor.dtype is DType.INT16 and tensor.quant:
            raise QuantizationError(
                f"{quoted(tensor.name)} is int16, so the model cannot become {new} as it is; "
                "quantize its float source"
            )
    return _quantized_again(original, new, options)


def _shifted(model: Model, old: DType, new: DType) -> Model:
    for graph in model.graphs:
        for tensor in graph.tensors():
            if tensor.dtype is old and tensor.quant:
                tensor.dtype, tensor.extras = new, {}
                tensor.quant = formulas.shifted(tensor.quant, old, new)
                if tensor.data is not None:
                    tensor.data = np.asarray(tensor.data.view(np.uint8) ^ 0x80).view(new.numpy)
        for node in graph.nodes:
            node.version = None
            update_type_options(node)
    return model


def _quantized_again(model: Model, dtype: DType, options: dict[str, Any]) -> Model:
    graphs = [entry.graph for entry in source.entries(model)]
    ports = {
        "input_type": [tensor for graph in graphs for tensor in graph.inputs],
        "output_type": [tensor for graph in graphs for tensor in graph.outputs],
    }
    types = {
        option: [dtype if source.holds_codes(tensor) else tensor.dtype for tensor in tensors]
        for option, tensors in ports.items()
    }
    spans: Spans = {}
    for graph in model.graphs:
        for tensor, (codes, quant) in make_float(graph).items():
            assert quant
            spans[tensor] = Span(*[quant.scale * (end - quant.zero_point) for end in codes.limits])
        for result, stand_in in drop_conversions(graph, model).items():
            if result in spans:
                spans.setdefault(stand_in, spans[result])
    ranges = {name: spans[tensor] for tensor, name in range_names(model).items() if tensor in spans}
    return quantize(model, None, dtype, **{**types, "ranges": ranges, **options})
