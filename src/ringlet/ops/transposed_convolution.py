"""Transposed convolutions, as ordinary ones that each write some phases of the stride."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from typing import Any

import numpy as np

from ringlet.graph import Array, DType, Shape, Tensor
from ringlet.kernel import Convolution, Expr, Multiplier, unravel
from ringlet.ops.core import (
    INT32,
    MICRO,
    REAL,
    Bias,
    Compose,
    Fault,
    Input,
    Operand,
    OptionalInput,
    Output,
    Runtimes,
    Weights,
    fused_activation,
    operator,
    padding_option,
    step_option,
)
from ringlet.ops.core.window import STEPS
from ringlet.ops.weighted import (
    BIAS_TYPES,
    MOST_CHANNELS,
    WEIGHT_TYPES,
    MixedTypes,
    Weighted,
    bias_alone,
    bias_type_option,
    reshaped,
    taken,
    transposed,
    trimmed,
)

# A few phases of rows get a convolution each, if each still has this many output channels.
_FEW_PHASES, _WIDE_ENOUGH = 4, 16


@dataclass(frozen=True, eq=False)
class Phases:
    """Neighbouring phases of a stride that read the same input positions, with other weights.

    Output `first + p + stride * q` sums input `q - before + dilation * t` times tap `taps[p, t]`.
    """

    first: int
    stride: int
    count: int
    before: int
    dilation: int
    taps: Array

    def __len__(self) -> int:
        return len(self.taps)

    def apart(self) -> list[Phases]:
        return [
            replace(self, first=self.first + phase, taps=taps[None])
            for phase, taps in enumerate(self.taps)
        ]

    def position(self, phase: Expr, step: Expr) -> Expr:
        return step * self.stride + phase + self.first


def phases(length: int, size: int, stride: int, dilation: int, before: int) -> list[Phases]:
    """Those of an output axis. Without dilation there are at most four, whatever the stride."""
    taps: dict[int, list[int]] = defaultdict(list)
    for tap in reversed(range(size)):
        taps[(tap * dilation - before) % stride].append(tap)

    def reach(phase: int) -> tuple[int, int, int]:
        """How many outputs the phase has, how far back its first tap reads, and how many taps."""
        back = (taps[phase][0] * dilation - before) // stride if taps[phase] else 0
        return len(range(phase, length, stride)), back, len(taps[phase])

    spacing = dilation // math.gcd(dilation, stride)
    found = []
    for (count, back, _), members in groupby(range(min(stride, length)), reach):
        run = list(members)
        table = np.array([taps[phase] for phase in run], np.int32)
        found.append(Phases(run[0], stride, count, back, spacing, table))
    return found


def leading_padding(padding: str, length: int, size: int, stride: int, dilation: int = 1) -> int:
    """That of the forward convolution over the output. VALID has none."""
    if padding == "VALID":
        return 0
    return max((length - 1) // stride * stride + (size - 1) * dilation + 1 - length, 0) // 2


def by_phases(
    whole: Convolution, rows: Sequence[Phases], columns: Sequence[Phases]
) -> Iterator[Convolution]:
    """Splits a transposed convolution, whose geometry the phases give, into ordinary ones."""
    for down, across in product(rows, columns):
        # Phases across lie side by side in memory; those down make the stores scatter.
        fills_vectors = len(across) * whole.output.shape[3] >= _WIDE_ENOUGH
        for part in down.apart() if fills_vectors and len(down) <= _FEW_PHASES else [down]:
            yield trimmed(_part(whole, part, across))


def _part(whole: Convolution, rows: Phases, columns: Phases) -> Convolution:
    """The part of a transposed convolution that gives some phases, as further output channels."""
    batch, _, _, channels = whole.output.shape
    spread = (len(rows), len(columns), channels)
    width = math.prod(spread)

    def position(n: Expr, y: Expr, x: Expr, channel: Expr) -> tuple[Expr, ...]:
        row, column, channel = unravel(channel, spread)
        return n, rows.position(row, y), columns.position(column, x), channel

    channel = np.arange(width) % channels
    multiplier = whole.multiplier
    if multiplier and multiplier.mantissa.size > 1:
        multiplier = Multiplier(multiplier.mantissa[channel], multiplier.exponent[channel])
    part = replace(
        whole,
        output=whole.output.mapped((batch, rows.count, columns.count, width), position),
        bias=None if whole.bias is None else taken(whole.bias, 0, channel),
        multiplier=multiplier,
        filter_scales=None if whole.filter_scales is None else whole.filter_scales[channel],
    )
    if not (rows.taps.size and columns.taps.size and whole.input.size):
        return bias_alone(part)
    # [1, channel, row phase, row tap, column phase, column tap, depth]
    taps = taken(taken(whole.filter, 3, columns.taps), 2, rows.taps)
    taps = transposed(taps, 0, 2, 4, 1, 3, 5, 6)
    return replace(
        part,
        filter=reshaped(taps, 1, width, *taps.shape[4:]),
        dilations=(rows.dilation, columns.dilation),
        padding=(rows.before, columns.before),
    )


def stated_shape(output_shape: Operand, input: Operand, channels: int) -> Shape:
    """The batch follows the input, so that a model written for one sample takes several."""
    output_shape.expect_shape(input.rank)
    _, *lengths, stated_channels = output_shape.integers
    if stated_channels != channels or min(lengths) < 0:
        found = f"is {list(output_shape.integers)}; expected no negative size"
        raise output_shape.fault("shape", f"{found}, and the weights' {channels} channels")
    return (input.shape[0], *lengths, channels)


def depth_faults(input: Operand, weights: Operand, axis: int) -> Iterator[Fault]:
    if weights.shape[axis] != input.shape[-1]:
        found = f"has shape {list(weights.shape)}; expected {input.shape[-1]} along axis {axis}"
        yield weights.fault("shape", f"{found}, the input's number of channels")


def phase_faults(output: Shape, window: Shape, stride_h: int, stride_w: int) -> Iterator[Fault]:
    """Each tap is sorted into a phase, and each phase adds a convolution's worth of channels."""
    if max(window) > STEPS[-1]:
        raise Fault("limit", f"the window is {list(window)}; the limit is {STEPS[-1]:,} a side")
    *_, height, width, channels = output
    if (count := min(stride_h, height) * min(stride_w, width) * channels) > MOST_CHANNELS:
        found = f"strides times channels make {count:,}; the limit is {MOST_CHANNELS:,}"
        yield Fault("limit", found, "use smaller strides")


class _Transposed(Weighted):
    padding = padding_option()
    stride_h = step_option()
    stride_w = step_option()

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        yield from depth_faults(self.input, self.weights, 3)
        window = self.weights.shape[1:3]
        yield from phase_faults(self.shapes()[0], window, self.stride_h, self.stride_w)

    def _phases(self, axis: int, stride: int) -> list[Phases]:
        length, size = self.output.shape[axis], self.weights.shape[axis]
        return phases(length, size, stride, 1, leading_padding(self.padding, length, size, stride))

    def _parts(self, activation: str) -> Iterator[Convolution]:
        filter = reshaped(self.filter, 1, *self.weights.shape)
        whole = self.finished(Convolution(self.input, filter, self.output), activation)
        return by_phases(whole, self._phases(1, self.stride_h), self._phases(2, self.stride_w))


@operator("TRANSPOSE_CONV")
class TransposeConv(_Transposed):
    """Adds the weights, times each input pixel, into the output at every stride."""

    output_shape = Input(INT32, rank=1, static=True)
    weights = Input(WEIGHT_TYPES, rank=4, role=Weights(axis=0))
    input = Input(REAL, rank=4)
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)
    activation = fused_activation()
    bias_type = bias_type_option()
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    mixed_types = MixedTypes(litert="float32:int8 int16:int8", micro="int16:int8")
    takes_images = True

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        is_narrow = self.input.dtype is DType.INT16 and self.accumulator() is DType.INT32
        if target == MICRO and is_narrow:
            yield self.input, "is int16 with int32 sums"

    def shapes(self) -> Sequence[Shape]:
        return [stated_shape(self.output_shape, self.input, self.weights.shape[0])]

    def convolutions(self) -> Iterator[Convolution]:
        return self._parts(self.activation)


@operator("Convolution2DTransposeBias", custom=True)
class Convolution2DTransposeBias(_Transposed):
    """MediaPipe's transposed convolution, whose input and strides decide the output's size."""

    input = Input(REAL, rank=4)
    weights = Input(WEIGHT_TYPES, rank=4, role=Weights(axis=0))
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)
    runtimes = Runtimes(litert="float32")
    takes_images = True

    @cached_property
    def options(self) -> Mapping[str, Any]:
        """They are the bytes of a C struct that starts with three integers."""
        try:
            padding, stride_w, stride_h = struct.unpack_from("<3i", self.node.custom_options)
        except struct.error:
            found = f"the options take {len(self.node.custom_options)} bytes"
            raise Fault("option", f"{found}; expected at least 12") from None
        name = {1: "SAME", 2: "VALID"}.get(padding, str(padding))
        return {"padding": name, "stride_w": stride_w, "stride_h": stride_h}

    def shapes(self) -> Sequence[Shape]:
        def length(axis: int, stride: int) -> int:
            count, size = self.input.shape[axis], self.weights.shape[axis]
            trimmed = max(size - (count - 1) % stride - 1, 0) if self.padding == "SAME" else 0
            return (count - 1) * stride + size - trimmed

        height, width = length(1, self.stride_h), length(2, self.stride_w)
        return [(self.input.shape[0], height, width, self.weights.shape[0])]

    def convolutions(self) -> Iterator[Convolution]:
        return self._parts("NONE")

    def parts(self, add: Compose) -> Tensor:
        shape, bias = list(self.output.shape), [self.bias] if self.bias else []
        return add("TRANSPOSE_CONV", shape, self.weights, self.input, *bias, **self.options)
