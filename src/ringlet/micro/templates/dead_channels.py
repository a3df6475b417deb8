"""Trained models have channels whose output never changes, often with extreme multipliers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, Multiplier, const, rescale
from ringlet.kernel.expr import folded

# Any multiplier would do that is exact, and that takes the cheapest path through `rescale`.
_ORDINARY_DIVISOR = 256


def without_extreme_multipliers(convolution: Convolution) -> Convolution:
    """One such channel would otherwise force a slower rescaling on all of its layer."""
    bias, weights, multiplier = convolution.bias, convolution.filter, convolution.multiplier
    is_per_channel = multiplier is not None and multiplier.mantissa.size > 1
    if not (multiplier and is_per_channel and convolution.sum_type is DType.INT32):
        return convolution
    if not (isinstance(bias, np.ndarray) and isinstance(weights, np.ndarray)):
        return convolution
    reach = np.stack(convolution.sum_ranges(convolution.input_zero_point)) + bias
    if np.abs(reach).max() >= 2**31:
        return convolution
    least, most = (_rescaled(sums, multiplier) for sums in reach)
    is_dead = (least == most) & (np.abs(least) < 2**16)
    ordinary = Multiplier.of(1 / _ORDINARY_DIVISOR)
    return replace(
        convolution,
        filter=weights * ~is_dead.reshape(-1, 1, 1, 1),
        bias=np.where(is_dead, least * _ORDINARY_DIVISOR, bias),
        multiplier=Multiplier(
            np.where(is_dead, ordinary.mantissa, multiplier.mantissa),
            np.where(is_dead, ordinary.exponent, multiplier.exponent),
        ),
    )


def _rescaled(sums: Array, multiplier: Multiplier) -> Array:
    return folded(rescale(const(sums.astype(np.int32)), multiplier, per_channel=const), len(sums))
