"""Which precision a layer has, and whether that is the expected one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ringlet.diagnostics import Severity
from ringlet.graph import DType, Tensor
from ringlet.ops.conversion import Recoding
from ringlet.ops.core import Bias, Fault, Operand, Operator, Parameter, Scales, Slot, Weights
from ringlet.ops.core.codes import coded, is_coded, quantizable
from ringlet.ops.core.fault import QUANTIZE_AGAIN
from ringlet.schemes import SCHEMES, Granularity, Origin, Precision, Scheme


def possible_schemes(operator: Operator, origins: Iterable[Origin]) -> list[Scheme]:
    """Those that the types allow. Between the two of int16, the model's `origins` decide."""
    operands = [each for each in coded(operator) if not each.is_constant] or coded(operator)
    schemes = [s for s in SCHEMES.values() if operands and s.activations is operands[0].dtype]
    for slot, operand in operator.bound():
        if isinstance(slot.role, Weights):
            is_wide = operand.dtype is DType.INT16
            schemes = [s for s in schemes if (s.weights is DType.INT16) == is_wide] or schemes
    return [scheme for scheme in schemes if scheme.origin in origins] or schemes


def origins_of(operators: Iterable[Operator]) -> set[Origin]:
    """Whose schemes the layers follow, as far as they show it."""
    candidates = (possible_schemes(each, ()) for each in operators if not is_conversion(each))
    return {schemes[0].origin for schemes in candidates if len(schemes) == 1}


def is_conversion(operator: Operator) -> bool:
    """It stands between precisions, so its neighbours vouch for its types."""
    return isinstance(operator, Recoding)


def computes_in_float(operator: Operator) -> bool:
    operands = [each for slot, each in operator.bound() if not slot.is_static]
    is_real = any(each.is_float and not each.is_constant for each in operands)
    has_codes = any(is_coded(each) and not each.is_constant for each in operands)
    return is_real and operator.reads_values and not (has_codes or is_conversion(operator))


def weights_only_fault(
    operator: Operator, expanded: Mapping[Tensor, Tensor], severity: Severity
) -> Fault | None:
    """For a layer in float. `expanded` holds the source of each converted tensor."""
    for _, operand in operator.bound():
        source = expanded.get(operand.tensor, operand.tensor)
        if source.is_constant and source.quant and source.dtype.is_integer:
            found = f"{operand.role} is {source.dtype}, but the layer computes in float32"
            help = "for integer arithmetic, quantize the model with calibration data"
            return Fault("weights-only", found, help, source, severity)
    return None


def float_layer_fault(operator: Operator, expected: Precision | None) -> Fault:
    """For a layer in float, where the model has quantized layers or should have."""
    found, tensor = "computes in float32", next(iter(operator.node.outputs), None)
    if expected is None or not quantizable(operator):
        return Fault("float-layer", f"{found} in a quantized model", "", tensor, Severity.WARNING)
    help = "quantize it, or give the layer the type float32 if that is meant"
    return Fault("float-layer", f"{found}; expected {expected.scheme}", help, tensor)


def float_faults(operator: Operator) -> Iterator[Fault]:
    """For a layer that is expected to stay in float."""
    for operand in quantizable(operator):
        if is_coded(operand) and not operand.is_constant:
            yield operand.fault("scheme", f"has type {operand.dtype}; expected float32")


def type_faults(operator: Operator, precision: Precision) -> Iterator[Fault]:
    data = quantizable(operator)
    if not any(map(is_coded, data)):
        return
    for slot, operand in operator.bound():
        dtype = operand.tensor.dtype
        if slot.role is None:
            is_real = operand.is_quantized or dtype.is_float
            if not (is_real and any(each is operand for each in data)):
                continue
        allowed = _allowed_types(slot, operand, precision)
        if allowed and dtype not in allowed:
            found = f"has type {dtype}; expected {allowed[0]} in {precision.scheme}"
            yield operand.fault("scheme", found, QUANTIZE_AGAIN)


def type_option_faults(operator: Operator) -> Iterator[Fault]:
    """ONE takes a type from the option that repeats it. Left unset, such options read float32."""
    stated = {key: operator.options.get(key, DType.FLOAT32) for key in operator.type_options}
    if all(dtype is DType.FLOAT32 for dtype in stated.values()):
        return
    for key, name in operator.type_options.items():
        for operand in operator.operands[name]:
            if operand.tensor.dtype is not stated[key]:
                found = f"has type {operand.tensor.dtype}; expected {stated[key]}, as {key} says"
                yield operand.fault("scheme", found, QUANTIZE_AGAIN)


def _allowed_types(slot: Slot[Any], operand: Operand, precision: Precision) -> list[DType]:
    """The usual one first; none where the operator alone decides."""
    scheme = precision.scheme
    is_tflite = scheme.origin is Origin.TFLITE
    weights = [precision.weights, DType.INT4] if is_tflite else [precision.weights]
    if isinstance(slot.role, Weights):
        # Recurrent operators have int16 vectors among their weights.
        return [*weights, scheme.weights, DType.INT16] if slot.role.has_one_scale else weights
    if isinstance(slot.role, Bias):
        return [scheme.bias, DType.INT32] if is_tflite else [scheme.bias]
    if isinstance(slot.role, Parameter) or (slot.allows_per_channel and operand.is_constant):
        return [scheme.activations, scheme.weights, *weights]
    return [] if slot.role or operand.tensor.is_variable else [scheme.activations]


def granularity_faults(
    operator: Operator, granularity: Granularity | None, origin: Origin | None
) -> Iterator[Fault]:
    for slot, operand in operator.bound():
        if not operand.quant:
            continue
        count = len(operand.quant.scales)
        expected = _scale_count(operator, slot, operand, granularity, origin)
        if expected not in (None, count):
            wanted = (
                "one for the whole tensor" if expected == 1 else f"{expected}, one for each channel"
            )
            yield operand.fault(
                "granularity", f"has {operand.quant}; expected {wanted}", QUANTIZE_AGAIN
            )


def _scale_count(
    operator: Operator,
    slot: Slot[Any],
    operand: Operand,
    granularity: Granularity | None,
    origin: Origin | None,
) -> int | None:
    if slot.role is None:
        return None if operand.is_constant else 1
    if granularity is None or not operand.is_constant:
        return None
    if granularity is Granularity.LAYER:
        return 1
    if isinstance(slot.role, Weights) and not slot.role.has_one_scale:
        return operand.shape[slot.role.axis] if slot.role.axis < operand.rank else None
    if (
        isinstance(slot.role, Bias)
        and (scales := operator.bias_scales(slot.name, slot.role)) is not None
    ):
        return len(scales)
    is_vector = operand.rank > 0 and operand.size == operand.shape[-1]
    is_ones = isinstance(slot.role, Parameter) and origin is Origin.ONE
    return operand.size if is_ones and is_vector else None


def unscaled_faults(operator: Operator, severity: Severity) -> Iterator[Fault]:
    """Codes that gain or lose their meaning on the way through an operator that moves them."""
    if not (isinstance(operator.scales, Scales) and operator.scales.are_tied):
        return
    for scaled in coded(operator)[:1]:
        for operand in quantizable(operator):
            if operand.dtype is scaled.dtype and not operand.quant:
                found = f"is {operand.dtype} with no scale and zero point; expected {scaled.quant}"
                message = f"{operand.role} {found}, as {scaled.role} has"
                yield Fault(
                    "missing-quantization", message, QUANTIZE_AGAIN, operand.tensor, severity
                )
