"""Convolutions of volumes: each output slice is a flat one over input slices laid side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ringlet.graph import Shape
from ringlet.kernel import Convolution, View, select, temporary
from ringlet.ops.core import (
    INT32,
    REAL,
    Bias,
    Fault,
    Input,
    OptionalInput,
    Output,
    Runtimes,
    Weights,
    Window,
    fused_activation,
    lowering,
    operator,
    padding_option,
    real_zero,
    step_option,
)
from ringlet.ops.transposed_convolution import (
    Phases,
    by_phases,
    depth_faults,
    leading_padding,
    phase_faults,
    phases,
    stated_shape,
)
from ringlet.ops.weighted import (
    BIAS_TYPES,
    WEIGHT_TYPES,
    Values,
    Weighted,
    reshaped,
    taken,
    transposed,
    trimmed,
)

# Each is a kernel to compile. Only a dilated filter under a stride comes near this.
_MAX_PARTS = 512


class _Volumetric(Weighted):
    padding = padding_option()
    stride_d = step_option()
    stride_h = step_option()
    stride_w = step_option()
    dilation_d_factor = step_option()
    dilation_h_factor = step_option()
    dilation_w_factor = step_option()
    activation = fused_activation()
    runtimes = Runtimes(litert="float32")

    def convolutions(self) -> Iterator[Convolution]:
        """None reads the input itself, so the compiler has nothing to lay out."""
        return iter(())

    def geometry(self, axis: int) -> tuple[int, int, int]:
        """The filter's size, the stride and the dilation along an axis of the input."""
        strides = self.stride_d, self.stride_h, self.stride_w
        dilations = self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor
        return self.weights.shape[axis - 1], strides[axis - 1], dilations[axis - 1]

    def side_by_side(self, slices: Window) -> View:
        """[batch * positions, height, width, the channels of each slice under the window]"""
        batch, depth, height, width, channels = self.input.shape
        stack = temporary(
            self.input.dtype, (batch, slices.count, height, width, slices.size, channels)
        )
        for n, position, y, x, tap, c in stack.indices():
            z = position * slices.stride + tap * slices.dilation - slices.before
            value = select((z >= 0) & (z < depth), self.input[n, z, y, x, c], real_zero(self.input))
            stack[n, position, y, x, tap, c] = value
        return stack.reshaped(batch * slices.count, height, width, slices.size * channels)

    def flattened(self, input: View, filter: Values, output: View) -> Convolution:
        """`filter` is [output channels, height, width, slices, channels]."""
        flat_filter = reshaped(filter, 1, *filter.shape[:3], math.prod(filter.shape[3:]))
        images = output.reshaped(input.shape[0], *output.shape[2:])
        return self.finished(Convolution(input, flat_filter, images), self.activation)


@operator("CONV_3D")
class Conv3D(_Volumetric):
    """Convolution of NDHWC volumes."""

    input = Input(REAL, rank=5)
    weights = Input(WEIGHT_TYPES, rank=5, role=Weights(axis=4))
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        yield from depth_faults(self.input, self.weights, 3)

    def windows(self) -> list[Window]:
        return [
            Window.sliding(self.input, axis, self.padding, *self.geometry(axis))
            for axis in (1, 2, 3)
        ]

    def shapes(self) -> Sequence[Shape]:
        counts = [window.count for window in self.windows()]
        return [(self.input.shape[0], *counts, self.weights.shape[4])]

    def emit(self) -> None:
        slices, rows, columns = self.windows()
        filter = transposed(self.filter, 4, 1, 2, 0, 3)
        convolution = replace(
            self.flattened(self.side_by_side(slices), filter, self.output),
            strides=(rows.stride, columns.stride),
            dilations=(rows.dilation, columns.dilation),
            padding=(rows.before, columns.before),
        )
        lowering().convolve(trimmed(convolution))


@operator("CONV_3D_TRANSPOSE")
class Conv3DTranspose(_Volumetric):
    """Adds the weights, times each input voxel, into the output at every stride."""

    output_shape = Input(INT32, rank=1, static=True)
    weights = Input(WEIGHT_TYPES, rank=5, role=Weights(axis=3))
    input = Input(REAL, rank=5)
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        yield from depth_faults(self.input, self.weights, 4)
        window = self.weights.shape[:3]
        yield from phase_faults(self.shapes()[0], window, self.stride_h, self.stride_w)
        slices, rows, columns = self.phases()
        if (parts := sum(map(len, slices)) * len(rows) * len(columns)) > _MAX_PARTS:
            found = f"the strides and dilations split it into {parts} convolutions"
            yield Fault("limit", f"{found}; the limit is {_MAX_PARTS}", "use smaller strides")

    def shapes(self) -> Sequence[Shape]:
        return [stated_shape(self.output_shape, self.input, self.weights.shape[3])]

    def phases(self) -> list[list[Phases]]:
        (shape,) = self.shapes()
        axes = [(shape[axis], *self.geometry(axis)) for axis in (1, 2, 3)]
        return [phases(*axis, leading_padding(self.padding, *axis)) for axis in axes]

    def emit(self) -> None:
        slices, rows, columns = self.phases()
        batch, _, *image = self.output.shape
        for run in slices:
            window = Window(run.taps.shape[1], 1, run.dilation, run.count, run.before)
            input = self.side_by_side(window)
            for phase in run.apart():
                origin, steps = (0, phase.first, 0, 0, 0), (1, phase.stride, 1, 1, 1)
                output = self.output.window(origin, (batch, phase.count, *image), steps)
                filter = transposed(taken(self.filter, 0, phase.taps[0]), 3, 1, 2, 0, 4)
                for part in by_phases(self.flattened(input, filter, output), rows, columns):
                    lowering().convolve(part)
