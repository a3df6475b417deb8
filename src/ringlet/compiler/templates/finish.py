"""The two ends of a tile: what its sums start from, and how they become outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ringlet.compiler.templates.float_rescale import FloatRescale, float_rescale
from ringlet.graph import Array, DType
from ringlet.kernel import (
    INDEX,
    Convolution,
    Expr,
    View,
    assume,
    clamp,
    const,
    let,
    multiply_add,
    rescale,
    rescale_wide,
    saturate,
    select,
)
from ringlet.kernel.buffers import Buffer, load
from ringlet.kernel.lanes import broadcast, concatenate, shuffle
from ringlet.kernel.linear import Linear
from ringlet.targets import Target


@dataclass(eq=False)
class Channels:
    """The output channels in one vector's lanes, as a loop runs over blocks of them."""

    # For each block, the first channel; for each lane, how much further on its channel is.
    firsts: Array
    offsets: Array
    block: Expr
    _loaded: dict[tuple[str, bytes], Expr] = field(default_factory=dict)

    def __call__(self, values: Array) -> Expr:
        """From a value or a row for each channel, packed so that it is one aligned load."""
        key = values.dtype.char, values.tobytes()
        if key not in self._loaded:
            self._loaded[key] = self._packed(values)
        return self._loaded[key]

    def _packed(self, values: Array) -> Expr:
        if values.size == 1:
            return const(values.reshape(()))
        table = values[self.firsts[:, None] + self.offsets].reshape(len(self.firsts), -1)
        width = table.shape[1]
        return load(Buffer.holding(table), Linear.sum([(self.block, width)], np.arange(width)))


@dataclass(eq=False)
class Sum:
    """One vector of a tile, and how far from the tile's first pixel each lane lies."""

    value: Expr
    channels: Channels
    rows: Array
    columns: Array


class Finish:
    def __init__(self, convolution: Convolution, input_zero: int, target: Target) -> None:
        """`input_zero` is what is stored for real zero; the bias takes off its products."""
        self._convolution, self._target = convolution, target
        bias, dtype = convolution.bias, convolution.sum_type
        self._late_bias = bias if isinstance(bias, View) else None
        channels = convolution.output.shape[3]
        start = bias if isinstance(bias, np.ndarray) else np.zeros(channels, dtype.numpy)
        self._bound = 2**63
        self._in_floats: FloatRescale | None = None
        if dtype.is_integer:
            start = start.astype(np.int64)
            if self._late_bias is None:
                least, most = convolution.sum_ranges(convolution.input_zero_point)
                reach = start + least, start + most
                self._bound = max(-int(reach[0].min()), int(reach[1].max()))
                self._in_floats = self._float_rescale(reach)
            if self._in_floats:
                start = start + self._in_floats.offset
            if input_zero:
                assert convolution.has_one_known_filter
                start = start - input_zero * np.add(*convolution.weight_sums)[0]
        # int64 sums that are sure to fit int32 stay there.
        self.dtype = DType.INT32 if self._bound < 2**31 else dtype
        self._start = start.astype(self.dtype.numpy)

    def _float_rescale(self, reach: tuple[Array, Array]) -> FloatRescale | None:
        convolution, dtype = self._convolution, self._convolution.output.dtype
        is_usual = convolution.sum_type is DType.INT32 and dtype.bits == 8
        if not (self._target.floor_multiply_add and convolution.multiplier and is_usual):
            return None
        low, high = np.clip(convolution.limits, *dtype.limits).astype(int).tolist()
        zero_point = convolution.output_zero_point
        return float_rescale(convolution.multiplier, zero_point, (low, high), reach)

    def initial(self, channels: Channels, dtype: DType) -> Expr:
        start = channels(self._start) if self._starts_with_bias(dtype) else const(0, dtype)
        return broadcast(start, len(channels.offsets))

    def _starts_with_bias(self, sums: DType) -> bool:
        """Sums that are narrower than the result, or yet to be scaled, get it at the end."""
        return sums is self.dtype and self._convolution.filter_scales is None

    def store(self, sums: Sequence[Sum], position: Sequence[Expr]) -> None:
        """`sums` come in the order of the output; `position` is that of the tile's origin."""
        output = self._convolution.output
        # One vector of channels at a time, so that few of their parameters need registers.
        order = {
            channels: rank for rank, channels in enumerate(dict.fromkeys(s.channels for s in sums))
        }
        scaled = {
            each: broadcast(let(self._scaled(each, position[3])), each.value.lanes)
            for each in sorted(sums, key=lambda each: order[each.channels])
        }
        is_narrowed = output.dtype.is_integer and output.dtype.bits < 32
        is_packed = is_narrowed and scaled[sums[0]].dtype is DType.INT32
        is_packed &= sums[0].value.lanes == self._target.lanes(DType.INT32)
        count = self._target.lanes(output.dtype) // sums[0].value.lanes if is_packed else 1
        for first in range(0, len(sums), count):
            group = sums[first : first + count]
            parts = [scaled[each] for each in group]
            if is_packed:
                value, lanes = self._target.narrow(parts, output.dtype)
            else:
                value = concatenate([broadcast(saturate(p, output.dtype), p.lanes) for p in parts])
                lanes = np.arange(value.lanes)
            places = np.concatenate(
                [
                    np.stack(np.broadcast_arrays(s.rows, s.columns, s.channels.offsets))
                    for s in group
                ],
                axis=1,
            )[:, lanes]
            # Lanes that only fill a vector repeat a place, and drop out here.
            keys = np.ravel_multi_index(places, places.max(axis=1) + 1)
            kept = np.unique(keys, return_index=True)[1]
            value = shuffle([broadcast(self._clamped(value), len(lanes))], kept.tolist())
            offsets = [const(axis if np.ptp(axis) else axis[0], INDEX) for axis in places[:, kept]]
            index = [at + offset for at, offset in zip(position[1:], offsets, strict=True)]
            output[position[0], *index] = value

    def _scaled(self, total: Sum, first_channel: Expr) -> Expr:
        convolution, value, channels = self._convolution, total.value, total.channels
        if (scales := convolution.filter_scales) is not None:
            value = multiply_add(value.cast(self.dtype), channels(scales), channels(self._start))
        elif not self._starts_with_bias(value.dtype):
            value = value.cast(self.dtype) + channels(self._start)
        if self._late_bias is not None:
            value += self._late_bias[first_channel + const(channels.offsets, INDEX)].cast(
                self.dtype
            )
        multiplier, zero_point = convolution.multiplier, convolution.output_zero_point
        if multiplier is None:
            return value
        if self._in_floats and self._target.floor_multiply_add:
            return self._in_floats(value, channels, self._target.floor_multiply_add)
        value = assume(value, -self._bound, self._bound)
        if convolution.accumulator is DType.INT64:
            return rescale_wide(value, multiplier, zero_point, channels)
        keeps_negatives = (
            max(convolution.limits[0], convolution.output.dtype.limits[0]) < zero_point
        )
        narrow = value.cast(DType.INT32)
        code = rescale(narrow, multiplier, zero_point, channels, keeps_negatives=keeps_negatives)
        if value.dtype is DType.INT32:
            return code
        wide = rescale_wide(value, multiplier, zero_point, channels)
        return select(abs(value) < 2**31, code, wide)

    def _clamped(self, value: Expr) -> Expr:
        return clamp(value, *self._convolution.limits)
