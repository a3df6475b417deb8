"""Encodes the constants of a layer: weights, biases that fit, and the rest."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ringlet.errors import QuantizationError
from ringlet.graph import Array, DType, Quantization, Tensor
from ringlet.ops.core import Parameter, Weights
from ringlet.quantizer import formulas
from ringlet.quantizer.ranges import Span
from ringlet.schemes import INT16X8, Granularity, Origin, Precision, Scheme
from ringlet.text import quoted

# A little below what an int32 sum holds, and what the rescaling of a 64-bit sum takes.
_NARROW_LIMIT, _WIDE_LIMIT = 2.0**31 * 15 / 16, 2.0**46


def no_code_for(value: float, constant: Tensor) -> QuantizationError:
    return QuantizationError(
        f"the constant {quoted(constant.name)} holds {value}, which no code stands for; "
        "correct the model, or leave the layer in float32"
    )


class Encoder:
    """Users that need the same integers get the same tensor."""

    def __init__(self, spans: Mapping[Tensor, Span]) -> None:
        self._spans = spans
        self._codes: dict[tuple[Tensor, DType, Quantization], Tensor] = {}

    def values(self, tensor: Tensor, allow_infinity: bool = False) -> Array:
        """A constant that has a range, as a mask does, is clipped to it."""
        values = tensor.real_values()
        if tensor in self._spans:
            values = np.asarray(values.clip(*self._spans[tensor]))
        is_usable = ~np.isnan(values) if allow_infinity else np.isfinite(values)
        if not is_usable.all():
            raise no_code_for(values[~is_usable][0], tensor)
        return values

    def imposed(self, tensor: Tensor, dtype: DType, quant: Quantization) -> Tensor:
        """With the parameters of the data that it joins. A huge fill saturates."""
        values = self.values(tensor, allow_infinity=True)
        return self._encoded(tensor, values, dtype, quant, dtype is DType.INT16, is_own=False)

    def data(self, tensor: Tensor, precision: Precision, role: Parameter | None) -> Tensor:
        """With a range of its own. A learned parameter has the weights' type."""
        values, scheme = self.values(tensor), precision.scheme
        dtype = scheme.weights if role else scheme.activations
        is_symmetric = scheme.symmetric_activations
        by_channel = scheme.origin is Origin.ONE and precision.granularity is Granularity.CHANNEL
        if role and by_channel and tensor.shape[-1:] == (tensor.size,):
            codes, quant = formulas.exact(values, dtype)
            return self._shared(tensor, dtype, quant, codes)
        quant = formulas.fitted_to(values, dtype, is_symmetric, None)
        return self._encoded(tensor, values, dtype, quant, is_symmetric)

    def weights(
        self,
        tensor: Tensor,
        dtype: DType,
        role: Weights,
        granularity: Granularity,
        least_scales: Array | None = None,
    ) -> Tensor:
        values = self.values(tensor)
        by_channel = granularity is Granularity.CHANNEL and not role.has_one_scale
        quant = formulas.fitted_to(
            values, dtype, dtype.is_signed, role.axis if by_channel else None
        )
        if least_scales is not None:
            quant = formulas.coarsened(quant, least_scales if by_channel else least_scales.max())
        return self._encoded(tensor, values, dtype, quant, dtype.is_signed)

    def least_weight_scales(
        self, weights: Tensor, axis: int, bias: Tensor, input: Tensor, scheme: Scheme
    ) -> Array:
        """For each channel, the scale at which the bias and the largest sum just fit."""
        assert input.quant
        offset = np.abs(self.values(bias), dtype=np.float64).reshape(-1) / input.quant.scale
        magnitudes = np.moveaxis(np.abs(self.values(weights)), axis, 0).reshape(len(offset), -1)
        step = max(abs(code - input.quant.zero_point) for code in input.dtype.limits)
        limit = _NARROW_LIMIT if scheme.bias is DType.INT32 else _WIDE_LIMIT
        # Rounding adds up to half a code to each weight, but never more than doubles one.
        room = max(limit - magnitudes.shape[1] * step / 2, limit / 2)
        scales: Array = (offset + magnitudes.sum(axis=1, dtype=np.float64) * step) / room
        # LiteRT's kernels for int16x8 lose channels whose bias is beyond int32.
        return np.maximum(scales, offset / _NARROW_LIMIT) if scheme is INT16X8 else scales

    def bias(self, tensor: Tensor, dtype: DType, scales: Array) -> Tensor:
        quant = Quantization(scales, axis=max(tensor.rank - 1, 0) if len(scales) > 1 else 0)
        return self._encoded(tensor, self.values(tensor), dtype, quant, is_symmetric=True)

    def _encoded(
        self,
        tensor: Tensor,
        values: Array,
        dtype: DType,
        quant: Quantization,
        is_symmetric: bool,
        is_own: bool = True,
    ) -> Tensor:
        if known := self._codes.get((tensor, dtype, quant)):
            return known
        codes = formulas.encoded(values, quant, dtype, is_symmetric, is_own)
        return self._shared(tensor, dtype, quant, codes)

    def _shared(self, tensor: Tensor, dtype: DType, quant: Quantization, codes: Array) -> Tensor:
        encoded = Tensor(tensor.name, dtype, tensor.shape, quant, codes)
        return self._codes.setdefault((tensor, dtype, quant), encoded)
