"""Sums of products, which operators describe and the compiler's templates carry out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel.fixed_point import Multiplier
from ringlet.kernel.view import Margins, View


@dataclass(frozen=True, eq=False)
class Convolution:
    """output[n, y, x, o] = clamp(rescale(bias[o] + the sum of input times filter)).

    A matrix product is a convolution with a 1x1 filter. Where the input is deeper than the
    filter, the channels form groups. Beyond the input's edges lie zeros.
    """

    # [batch, height, width, channels]
    input: View
    # [1 or batch, output channels, height, width, depth], less its zero points. An array is
    # packed when compiling, a view on every run. Integers must fit 16 bits.
    filter: Array | View
    # [batch, height, width, output channels]. An element may be written twice, with one value.
    output: View
    # [output channels]
    bias: Array | View | None = None
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    # How far the first window starts above and left of the input; the output's size says the rest.
    padding: tuple[int, int] = (0, 0)
    input_zero_point: int = 0
    # int32 sums go through `rescale`; int64 sums, and those past int32, through `rescale_wide`.
    accumulator: DType = DType.FLOAT32
    # Without one, the output takes the sums themselves.
    multiplier: Multiplier | None = None
    output_zero_point: int = 0
    limits: tuple[float, float] = (-math.inf, math.inf)
    # [output channels]: a factor on float sums, so that a filter of integer codes can stay small.
    filter_scales: Array | None = None

    @property
    def sum_type(self) -> DType:
        """Products of int16 soon overflow int32, where the references wrap and are wrong."""
        is_wide = self.input.dtype is DType.INT16 and self.multiplier is not None
        return DType.INT64 if is_wide else self.accumulator

    @property
    def groups(self) -> int:
        return self.input.shape[3] // max(self.filter.shape[4], 1)

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.filter.shape[4] == 1 and self.has_one_known_filter

    @property
    def has_one_known_filter(self) -> bool:
        return isinstance(self.filter, np.ndarray) and len(self.filter) == 1

    @cached_property
    def weight_range(self) -> tuple[int, int]:
        """The least and the greatest integer weight, or bounds on them."""
        if isinstance(self.filter, View):
            return self.filter.sample().bounds
        return int(self.filter.min()), int(self.filter.max())

    @cached_property
    def weight_sums(self) -> tuple[Array, Array]:
        """By batch and channel: of the negative and of the positive integer weights, or bounds."""
        if isinstance(self.filter, View):
            (low, high), count = self.weight_range, math.prod(self.filter.shape[2:])
            return np.full((1, 1), count * min(low, 0)), np.full((1, 1), count * max(high, 0))
        rows = self.filter.reshape(*self.filter.shape[:2], -1)
        total, positive = (each.sum(2, dtype=np.int64) for each in (rows, np.maximum(rows, 0)))
        return total - positive, positive

    def sum_ranges(self, zero_point: int) -> tuple[Array, Array]:
        """For each channel, the least and the greatest sum over inputs less `zero_point`."""
        low, high = (limit - zero_point for limit in self.input.dtype.limits)
        negative, positive = self.weight_sums
        return (low * positive + high * negative).min(0), (high * positive + low * negative).max(0)

    @property
    def margins(self) -> Margins:
        """How far the windows reach beyond the input."""

        def beyond(axis: int) -> tuple[int, int]:
            last_window = (self.output.shape[axis + 1] - 1) * self.strides[axis]
            reach = last_window + (self.filter.shape[axis + 2] - 1) * self.dilations[axis] + 1
            before = self.padding[axis]
            return max(before, 0), max(reach - before - self.input.shape[axis + 1], 0)

        return (0, 0), beyond(0), beyond(1), (0, 0)
