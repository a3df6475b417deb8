"""What convolutions and matrix products share: weights, a bias, and how sums become outputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import Computed, Convolution, Expr, Multiplier, View, const, constant
from ringlet.ops.core import (
    FLOAT,
    INDICES,
    INT32,
    MICRO,
    REAL,
    Convolving,
    Fault,
    Operand,
    Option,
    Slot,
    Weights,
    activation_limits,
    plain,
    quantized,
)

# An array if they are known when compiling.
Values: TypeAlias = Array | View

WEIGHT_TYPES = REAL | quantized(DType.INT4, DType.INT2) | plain(DType.FLOAT16)
BIAS_TYPES = FLOAT | INDICES
# The compiler makes tables with an entry for each, although the file may hold no weight.
MOST_CHANNELS = 1 << 22

_WEIGHTS_FOR = {
    DType.INT8: quantized(DType.INT8, DType.INT4, DType.INT2),
    DType.UINT8: quantized(DType.UINT8),
    DType.INT16: quantized(DType.INT8, DType.INT4, DType.INT16),
}
_BIAS_FOR = {DType.FLOAT32: FLOAT, DType.INT8: INT32, DType.UINT8: INT32, DType.INT16: INDICES}


def weight_faults(input: Operand, weights: Operand, axis: int) -> Iterator[Fault]:
    """`axis` is the one that counts the output channels."""
    if weights.tensor.dtype not in (allowed := _WEIGHTS_FOR.get(input.dtype, WEIGHT_TYPES)):
        found = f"has type {weights.tensor.dtype}; expected {allowed}"
        yield weights.fault("type", f"{found} for {input.dtype} activations")
    if quant := weights.quant:
        if quant.per_channel and quant.axis != axis:
            yield weights.fault("granularity", f"has {quant}; expected them along axis {axis}")
        if weights.dtype is DType.INT16 and quant.zero_points.any():
            yield weights.fault("zero-point", "is int16 with a zero point; expected 0")
    if not weights.is_constant and weights.shape[axis] > MOST_CHANNELS:
        found = f"has {weights.shape[axis]:,} channels at run time; the limit is {MOST_CHANNELS:,}"
        yield weights.fault("limit", found)
    if 0 in weights.shape:
        raise weights.fault("shape", f"has shape {list(weights.shape)}; expected no empty axis")


def bias_faults(input: Operand, bias: Operand | None, channels: int) -> Iterator[Fault]:
    if bias is None:
        return
    if bias.dtype not in (allowed := _BIAS_FOR[input.dtype]):
        found = f"has type {bias.dtype}; expected {allowed} for {input.dtype} activations"
        yield bias.fault("type", found)
    if bias.size != channels:
        found = f"has shape {list(bias.shape)}; expected [{channels}]"
        yield bias.fault("shape", f"{found}, one value for each output channel")


def centred_weights(weights: Operand, as_float: bool) -> Values:
    """Weights less their zero points, or as real values."""
    quant = weights.quant
    if not quant:
        if weights.is_constant:
            return weights.tensor.real_values()
        return weights.converted(DType.FLOAT32, lambda value: value.cast(DType.FLOAT32))
    scales, zero_points = quant.broadcast(weights.rank)
    if weights.is_constant:
        if as_float and _is_disguised_int8(weights):
            return quant.dequantize(weights.data.view(np.int8))
        if as_float:
            return weights.tensor.real_values()
        is_centred = weights.dtype is not DType.UINT8 and not zero_points.any()
        return weights.data if is_centred else weights.data - zero_points.astype(np.int16)
    if not as_float and not zero_points.any() and weights.dtype is not DType.UINT8:
        return weights
    scale = constant(scales).broadcast_to(weights.shape)
    zero_point = constant(zero_points, DType.INT16).broadcast_to(weights.shape)

    def element(*index: Expr) -> Expr:
        value = weights[index].cast(DType.INT16) - zero_point[index]
        return value.cast(DType.FLOAT32) * scale[index] if as_float else value

    return Computed(DType.FLOAT32 if as_float else DType.INT16, weights.shape, element)


def _is_disguised_int8(weights: Operand) -> bool:
    """Converters from before the format had int8 stored it as uint8; LiteRT still reads so."""
    zero_points = weights.quant.zero_points.tolist() if weights.quant else []
    return weights.dtype is DType.UINT8 and zero_points == [0]


def factored_weights(weights: Operand, axis: int) -> tuple[Values, Array | None]:
    """For float activations: the real values, or codes and a scale for each index along `axis`."""
    if not (weights.quant and weights.is_constant):
        return centred_weights(weights, as_float=True), None
    is_disguised = _is_disguised_int8(weights)
    codes = weights.data.view(np.int8) if is_disguised else centred_weights(weights, as_float=False)
    return codes, np.broadcast_to(weights.quant.scales, weights.shape[axis])


def flat_values(operand: Operand) -> Values:
    return operand.data.reshape(-1) if operand.is_constant else operand.reshaped(operand.size)


def transposed(values: Values, *axes: int) -> Values:
    return values.transposed(axes) if isinstance(values, View) else values.transpose(axes)


def reshaped(values: Values, *shape: int) -> Values:
    return values.reshaped(*shape) if isinstance(values, View) else values.reshape(shape)


def taken(values: Values, axis: int, indices: Array) -> Values:
    """As `numpy.take`: the axes of `indices` replace `axis`."""
    if not isinstance(values, View):
        return values.take(indices, axis)
    table, end = constant(indices, DType.INT32), axis + indices.ndim
    shape = (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :])
    return values.mapped(shape, lambda *i: (*i[:axis], table[i[axis:end]], *i[end:]))


def as_view(values: Values) -> View:
    return values if isinstance(values, View) else constant(values)


def matrix_product(rows: View, weights: Values, output: View) -> Convolution:
    """`weights` is [units, depth]; the views hold rows of those lengths, in any shape."""
    units, depth = weights.shape
    width = next((size for size in reversed(output.shape[:-1]) if size > 1), 1)
    image = (1, output.size // units // width, width)
    filter = reshaped(weights, 1, units, 1, 1, depth)
    return Convolution(rows.reshaped(*image, depth), filter, output.reshaped(*image, units))


def bias_alone(convolution: Convolution) -> Convolution:
    """For outputs that no tap reaches. A zero filter on the real input would spread its NaNs."""
    *image, channels = convolution.output.shape
    zero = const(convolution.input_zero_point, convolution.input.dtype)
    weight_type = DType.FLOAT32 if zero.dtype.is_float else DType.INT8
    return replace(
        convolution,
        input=Computed(zero.dtype, (*image, 1), lambda *_: zero),
        filter=np.zeros((1, channels, 1, 1, 1), weight_type.numpy),
        strides=(1, 1),
        padding=(0, 0),
    )


def trimmed(convolution: Convolution) -> Convolution:
    """Drops the taps that only ever meet padding, so that no dilation makes the margins vast."""
    filter, padding = convolution.filter, list(convolution.padding)
    for axis in (0, 1):
        size, dilation = filter.shape[axis + 2], convolution.dilations[axis]
        travel = (convolution.output.shape[axis + 1] - 1) * convolution.strides[axis]
        starts = np.arange(size) * dilation - padding[axis]
        kept = np.flatnonzero((starts >= -travel) & (starts < convolution.input.shape[axis + 1]))
        if not kept.size:
            return bias_alone(convolution)
        if kept.size < size:
            filter, padding[axis] = taken(filter, axis + 2, kept), -int(starts[kept[0]])
    return replace(convolution, filter=filter, padding=(padding[0], padding[1]))


def scale_products(input: Operand, weights: Operand) -> Array:
    """What a unit of each channel's sum stands for, unrounded, as the packaged runtimes have it."""
    assert weights.quant
    return input.scale * weights.quant.scales.astype(np.float64)


def target_fault(target: str, operand: Operand, found: str) -> Fault:
    return operand.fault("target", f"{found}, which {target} refuses or gets wrong")


def bias_type_option() -> Option[DType]:
    """The width of the sums where there is no bias to say so. Unset, it reads as float32."""
    choices = (DType.FLOAT32, DType.INT32, DType.INT64)
    return Option(DType.FLOAT32, choices, key="quantized_bias_type")


@dataclass(frozen=True)
class MixedTypes:
    """The pairs "activations:weights" that other runtimes take, beyond equal types but int16."""

    litert: str = ""
    micro: str = ""

    def accepts(self, target: str, activations: DType, weights: DType) -> bool:
        pairs = (self.micro if target == MICRO else self.litert).split()
        is_usual = activations is weights and weights is not DType.INT16
        return is_usual or f"{activations}:{weights}" in pairs


class Weighted(Convolving):
    """Subclasses declare `input`, `weights`, `output` and perhaps more, and give the geometry."""

    input: Slot[Operand]
    weights: Slot[Operand]
    output: Slot[Operand]

    mixed_types: ClassVar[MixedTypes] = MixedTypes()

    @property
    def addend(self) -> Operand | None:
        """The bias, if the operator has one and the node gives it."""
        return next(iter(self.operands.get("bias", ())), None)

    @property
    def channel_axis(self) -> int:
        role = type(self).weights.role
        assert isinstance(role, Weights)
        return role.axis

    def check(self) -> Iterator[Fault]:
        yield from weight_faults(self.input, self.weights, self.channel_axis)
        yield from bias_faults(self.input, self.addend, self.weights.shape[self.channel_axis])

    def target_faults(self, target: str) -> Iterator[Fault]:
        if self.runtimes.accepts(target, self.input.dtype):
            for operand, found in self.unsupported_forms(target):
                yield target_fault(target, operand, found)

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        weights, quant = self.weights, self.weights.quant
        own, given = self.input.dtype, weights.tensor.dtype
        if not self.mixed_types.accepts(target, own, given):
            yield weights, f"is {given} under {own} activations"
        elif quant and self.input.is_float and not weights.is_constant:
            yield weights, "is quantized under float activations, and not a constant"
        elif quant and given is DType.UINT8 and quant.per_channel:
            yield weights, "is uint8 with a scale for each channel"
        elif quant and quant.zero_points.any() and not self.honours_weight_zero_point():
            yield weights, f"is {given} with a zero point"

    def honours_weight_zero_point(self) -> bool:
        """Whether other runtimes do."""
        return self.input.dtype is DType.UINT8

    @property
    def is_per_channel(self) -> bool:
        return self.weights.quant is not None and self.weights.quant.per_channel

    @cached_property
    def _factors(self) -> tuple[Values, Array | None]:
        if self.input.is_float:
            return factored_weights(self.weights, self.channel_axis)
        return centred_weights(self.weights, as_float=False), None

    @cached_property
    def filter(self) -> Values:
        return self._factors[0]

    def accumulator(self) -> DType:
        """int16 inputs have int64 sums, unless the bias or its option asks for int32."""
        if self.input.dtype is not DType.INT16:
            return DType.INT32
        bias_type = self.addend.dtype if self.addend else self.options.get("quantized_bias_type")
        is_narrow = bias_type is DType.INT32 and self.weights.dtype is not DType.INT16
        return DType.INT32 if is_narrow else DType.INT64

    def finished(self, geometry: Convolution, activation: str = "NONE") -> Convolution:
        """Adds the bias and the arithmetic."""
        convolution = replace(
            geometry,
            bias=flat_values(self.addend) if self.addend else None,
            limits=activation_limits(activation, self.output),
        )
        if self.input.is_float:
            return replace(convolution, filter_scales=self._factors[1])
        products = scale_products(self.input, self.weights)
        return replace(
            convolution,
            input_zero_point=self.input.zero_point,
            accumulator=self.accumulator(),
            multiplier=Multiplier.of(products / self.output.scale),
            output_zero_point=self.output.zero_point,
        )

    def finest_output_scale(self) -> float:
        """Some runtimes refuse a multiplier of 256 or more."""
        return float(scale_products(self.input, self.weights).max()) / 128
