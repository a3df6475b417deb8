"""Rules for biases and accumulators. A fault here changes the numbers in every runtime."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.graph import Array, DType, Quantization
from ringlet.kernel import Convolution
from ringlet.ops.core import Bias, Convolving, Fault, Operand, Operator
from ringlet.ops.core.codes import coded
from ringlet.ops.core.fault import QUANTIZE_AGAIN
from ringlet.ops.weighted import Weighted

# Converters round the product of two scales to float32, and some print it to six digits.
BIAS_TOLERANCE = 1e-5

_WIDEN = "quantize the float model again, with a larger weight scale for that channel"


def biases(operator: Operator) -> Iterator[tuple[Operand, Array]]:
    """Each integer bias, with the scales that it must have."""
    for slot, operand in operator.bound():
        if isinstance(slot.role, Bias) and operand.dtype.is_integer:
            scales = operator.bias_scales(slot.name, slot.role)
            if scales is not None and len(scales) in (1, operand.size) and operand.size:
                yield operand, scales


def corrupting_faults(operator: Operator) -> Iterator[Fault]:
    """Those that would put Ringlet's own result off by a step or more."""
    for bias, scales in biases(operator):
        if bias.quant and (wrong := _misscaled(bias.quant, scales, bias.size)).any():
            steps = _misreading(bias, scales) / _step(operator)
            if (wrong := wrong & (steps >= 0.5)).any():
                yield _scale_fault(bias, scales, wrong, Severity.ERROR)
    for convolution in _integer_convolutions(operator):
        yield from _overflow_faults(operator, convolution, convolution.sum_type, warns=False)


def bias_faults(operator: Operator, is_strict: bool) -> Iterator[Fault]:
    """Unless strict, what cannot affect a result is a warning."""
    lenient = Severity.ERROR if is_strict else Severity.WARNING
    for bias, scales in biases(operator):
        if bias.quant is None:
            found = f"is {bias.dtype} with no scale; expected input scale times weight scale"
            yield Fault("bias-scale", f"{bias.role} {found}", "", bias.tensor, lenient)
        else:
            wrong = _misscaled(bias.quant, scales, bias.size)
            if (matters := wrong & (_misreading(bias, scales) > 0)).any():
                yield _scale_fault(bias, scales, matters, Severity.ERROR)
            elif wrong.any():
                yield _scale_fault(bias, scales, wrong, lenient)
            if (zero_points := bias.quant.zero_points).any():
                found = f"has zero point {zero_points[zero_points != 0][0]}; expected 0"
                yield bias.fault("zero-point", found, QUANTIZE_AGAIN)
        if bias.is_constant:
            yield from _limit_faults(operator, bias)


def headroom_faults(operator: Operator) -> Iterator[Fault]:
    """Whether any input can overflow the sums, at the width that the file asks for."""
    for convolution in _integer_convolutions(operator):
        for fault in _overflow_faults(operator, convolution, convolution.accumulator, warns=True):
            yield fault
            if fault.severity is Severity.ERROR:
                return


def _step(operator: Operator) -> float:
    return min((output.scale for output in coded(operator, is_output=True)), default=1.0)


def _misscaled(quant: Quantization, scales: Array, channels: int) -> Array:
    # Below float32's normal range a product keeps too few digits to compare.
    allowed = BIAS_TOLERANCE * scales + np.finfo(np.float32).smallest_subnormal
    return np.broadcast_to(np.abs(quant.scales - scales) > allowed, channels)


def _misreading(bias: Operand, scales: Array) -> Array:
    """How far the value that runtimes add lies from the one that the file states."""
    assert bias.quant
    codes = bias.data.reshape(-1) if bias.is_constant else np.full(bias.size, 2.0**31)
    return np.asarray(np.abs(codes * (bias.quant.scales - scales)))


def _channels(wrong: Array) -> tuple[int, str]:
    """The first wrong channel, and words for all of them."""
    first, others = int(wrong.argmax()), int(wrong.sum()) - 1
    return first, f"channel {first}" + (f" (and {others:,} more)" if others else "")


def _scale_fault(bias: Operand, scales: Array, wrong: Array, severity: Severity) -> Fault:
    assert bias.quant
    channel, place = _channels(wrong)
    found, expected = (
        np.broadcast_to(each, bias.size)[channel] for each in (bias.quant.scales, scales)
    )
    message = (
        f"{bias.role} has scale {found:.7g} in {place}; "
        f"expected {expected:.7g}, the input's scale times the weights'"
    )
    help = "quantize the bias again after changing either scale, with a copy for each layer"
    return Fault("bias-scale", message, help, bias.tensor, severity)


def _limit_faults(operator: Operator, bias: Operand) -> Iterator[Fault]:
    codes, (_, highest) = bias.data.reshape(-1), bias.dtype.limits
    # Quantizers that clamp in floating point stop just short of the limit.
    reach = highest - (highest >> 23)
    above, below = codes >= reach, codes <= -reach
    if (wrong := above | below).any():
        channel, place = _channels(wrong)
        # Whatever negative value was cut short, a rectifier gives 0 for it.
        activation = operator.options.get("fused_activation_function")
        is_harmless = activation in ("RELU", "RELU6") and not above.any()
        message = (
            f"{bias.role} is {codes[channel]} in {place}, the limit of {bias.dtype}; "
            "expected a value inside the range, since one at the limit was cut short"
        )
        severity = Severity.WARNING if is_harmless else Severity.ERROR
        yield Fault("bias-limit", message, _WIDEN, bias.tensor, severity)


def _integer_convolutions(operator: Operator) -> list[Convolution]:
    """Those with known weights, unless they are sure to have room."""
    if not isinstance(operator, Convolving) or not coded(operator, is_output=True):
        return []
    if any(not tensor.size for tensor in operator.node.outputs):
        return []
    if (
        isinstance(operator, Weighted)
        and _rough_bound(operator) <= operator.accumulator().limits[1]
    ):
        return []
    return [each for each in operator.planned_convolutions if isinstance(each.filter, np.ndarray)]


def _rough_bound(operator: Weighted) -> int:
    """From the types alone: enough for nearly every layer, and reads no weight."""
    weights, bias = operator.weights, operator.addend
    products = weights.size // weights.shape[operator.channel_axis]
    bound = products << operator.input.dtype.bits + weights.dtype.bits
    if bias is None or not bias.is_constant:
        return bound
    return bound + max(-int(bias.data.min()), int(bias.data.max()))


def _overflow_faults(
    operator: Operator, convolution: Convolution, dtype: DType, warns: bool
) -> Iterator[Fault]:
    limit = float(dtype.limits[1])
    reach = _reach(convolution)
    if not (wrong := reach > limit).any():
        return
    # In a dead channel, even the whole range of the accumulator is less than a step of the output.
    matters = wrong
    if (multiplier := convolution.multiplier) is not None:
        steps = np.ldexp(multiplier.mantissa * (limit + reach), multiplier.exponent - 31)
        matters = wrong & (steps >= 0.5)
    if not (matters.any() or warns):
        return
    channel, place = _channels(matters if matters.any() else wrong)
    message = f"sums can reach {reach[channel]:.4g} in {place}; expected at most {limit:.4g}"
    is_narrow = dtype is not convolution.sum_type
    yield Fault(
        "accumulator",
        f"{message}, the limit of {dtype}" + ("" if matters.any() else "; no output changes"),
        "give the layer an int64 bias" if is_narrow else _WIDEN,
        operator.node.outputs[0],
        Severity.ERROR if matters.any() else Severity.WARNING,
    )


def _reach(convolution: Convolution) -> Array:
    """For each channel, the largest magnitude that some input gives the sum."""
    weights = convolution.filter
    assert isinstance(weights, np.ndarray)
    low, high = (each - convolution.input_zero_point for each in convolution.input.dtype.limits)
    rising = np.maximum(weights, 0).sum(axis=(2, 3, 4), dtype=np.float64)
    falling = np.minimum(weights, 0).sum(axis=(2, 3, 4), dtype=np.float64)
    bias = convolution.bias if isinstance(convolution.bias, np.ndarray) else 0
    highest, lowest = bias + rising * high + falling * low, bias + rising * low + falling * high
    return np.asarray(np.maximum(highest, -lowest - 1).max(axis=0))
