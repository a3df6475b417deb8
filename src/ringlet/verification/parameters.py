"""What a scheme demands of the scales and zero points of one operator."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.graph import Quantization
from ringlet.ops.core import Bias, Fault, Fixed, Operator, Parameter, Scales, Weights
from ringlet.ops.core.codes import coded, fixed_output, has_parameters, is_coded, untied
from ringlet.ops.core.fault import QUANTIZE_AGAIN
from ringlet.ops.weighted import Weighted
from ringlet.schemes import UINT8, Origin, Scheme


def parameter_faults(operator: Operator, scheme: Scheme, is_strict: bool) -> Iterator[Fault]:
    """Unless strict, forms that other runtimes compute rightly are warnings."""
    yield from _tied_faults(operator, scheme)
    yield from _fixed_faults(operator, scheme)
    yield from _whole_faults(operator)
    yield from _symmetry_faults(operator, scheme, is_strict)


def vanishing_scale_faults(operator: Operator) -> Iterator[Fault]:
    """Ringlet never divides by a constant's scale, but others do. ONE's parameters may be 0."""
    for slot, operand in operator.bound():
        is_scaled = is_coded(operand) or isinstance(slot.role, Bias)
        if not (is_scaled and operand.quant) or isinstance(slot.role, Parameter):
            continue
        if (wrong := operand.quant.scales < np.finfo(np.float32).tiny).any():
            channel = int(wrong.argmax())
            found = f"has scale {operand.quant.scales[channel]:g} in channel {channel}"
            yield operand.fault(
                "scale", f"{found}; expected a positive, normal number", QUANTIZE_AGAIN
            )


def _tied_faults(operator: Operator, scheme: Scheme) -> Iterator[Fault]:
    severity = Severity.ERROR
    if scheme.origin is Origin.ONE and operator.scales is not Scales.KEPT:
        is_clamped = operator.options.get("fused_activation_function", "NONE") != "NONE"
        if operator.scales is Scales.SHARED or is_clamped:
            return
        severity = Severity.WARNING
    for operand, model in untied(operator):
        message = f"{operand.role} has {operand.quant}; expected {model.quant}, as {model.role} has"
        help = "give both the same parameters, or put a QUANTIZE between them"
        yield Fault("unequal-parameters", message, help, operand.tensor, severity)


def _fixed_faults(operator: Operator, scheme: Scheme) -> Iterator[Fault]:
    if not (output := fixed_output(operator)):
        return
    assert isinstance(operator.scales, Fixed)
    if (expected := getattr(operator.scales, scheme.name)) is None:
        return
    # uint8 was TFLite's scheme before it was ONE's, and .tflite files still follow that.
    older = operator.scales.assumed_by_tflite(output.dtype) if scheme is UINT8 else None
    if not any(has_parameters(output, *each) for each in (expected, older) if each):
        found = f"has {output.quant}; expected {Quantization(*expected)}, which {scheme} fixes"
        yield output.fault("fixed-scale", found, QUANTIZE_AGAIN)


def _whole_faults(operator: Operator) -> Iterator[Fault]:
    for output in coded(operator, is_output=True) if operator.scales is Scales.WHOLE else ():
        if not output.scale.is_integer():
            found = f"has scale {output.scale:.9g}; expected a whole number, as its values are"
            yield output.fault("whole-scale", found, QUANTIZE_AGAIN)


def _symmetry_faults(operator: Operator, scheme: Scheme, is_strict: bool) -> Iterator[Fault]:
    is_honoured = isinstance(operator, Weighted) and operator.honours_weight_zero_point()
    activations = [each for each in coded(operator) if each.dtype is scheme.activations]
    for slot, operand in operator.bound():
        if not (operand.quant and operand.quant.zero_points.any()):
            continue
        severity = Severity.ERROR
        if isinstance(slot.role, Weights):
            is_symmetric = scheme.symmetric_weights
            severity = Severity.WARNING if is_honoured and not is_strict else severity
        else:
            is_parameter = isinstance(slot.role, Parameter) and operand.dtype is scheme.activations
            is_activation = is_parameter or any(each is operand for each in activations)
            is_symmetric = scheme.symmetric_activations and is_activation
        if is_symmetric:
            zero_points = operand.quant.zero_points
            found = f"has zero point {zero_points[zero_points != 0][0]}; expected 0 in {scheme}"
            yield Fault(
                "zero-point", f"{operand.role} {found}", QUANTIZE_AGAIN, operand.tensor, severity
            )
