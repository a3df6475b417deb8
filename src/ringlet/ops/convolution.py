"""Two-dimensional convolutions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

from ringlet.graph import DType, Shape
from ringlet.kernel import Convolution
from ringlet.ops.core import (
    LITERT,
    MICRO,
    REAL,
    Bias,
    Fault,
    Input,
    Operand,
    OptionalInput,
    Output,
    Runtimes,
    Weights,
    Window,
    fused_activation,
    operator,
    padding_option,
    step_option,
)
from ringlet.ops.weighted import (
    BIAS_TYPES,
    WEIGHT_TYPES,
    MixedTypes,
    Weighted,
    reshaped,
    transposed,
    trimmed,
)


@operator("CONV_2D")
class Conv2D(Weighted):
    """Convolution of NHWC images. Weights that are shallower than the input form groups."""

    input = Input(REAL, rank=4)
    weights = Input(WEIGHT_TYPES, rank=4, role=Weights(axis=0))
    bias = OptionalInput(BIAS_TYPES, role=Bias("input", "weights"))
    output = Output(input)
    padding = padding_option()
    stride_h = step_option()
    stride_w = step_option()
    dilation_h_factor = step_option()
    dilation_w_factor = step_option()
    activation = fused_activation()
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8 int16")
    mixed_types = MixedTypes(
        litert="float32:int8 float32:int4 int8:int4 int16:int8 int16:int4",
        micro="int8:int4 int16:int8",
    )

    # The weights' axes in the order: output channel, height, width, depth.
    weight_axes: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)
    takes_images = True

    @property
    def filter_shape(self) -> Shape:
        return tuple(self.weights.shape[axis] for axis in self.weight_axes)

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        channels, depth = self.filter_shape[0], self.filter_shape[3]
        groups, rest = divmod(self.input.shape[3], depth)
        if rest or not groups or channels % groups:
            yield self.weights.fault(
                "shape",
                f"has shape {list(self.weights.shape)}, which does not divide into groups over "
                f"the input's {self.input.shape[3]} channels",
            )

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        if target == LITERT and not self.bias:
            yield self.weights, "has no bias"
        is_hybrid = self.input.is_float and self.weights.is_quantized
        if is_hybrid and not self.is_per_channel and self.filter_shape[3] < self.input.shape[3]:
            yield self.weights, "has groups and only one scale, under float activations"

    def windows(self) -> tuple[Window, Window]:
        _, height, width, _ = self.filter_shape
        return (
            Window.sliding(
                self.input, 1, self.padding, height, self.stride_h, self.dilation_h_factor
            ),
            Window.sliding(
                self.input, 2, self.padding, width, self.stride_w, self.dilation_w_factor
            ),
        )

    def shapes(self) -> Sequence[Shape]:
        rows, columns = self.windows()
        return [(self.input.shape[0], rows.count, columns.count, self.filter_shape[0])]

    def convolutions(self) -> Iterator[Convolution]:
        rows, columns = self.windows()
        filter = reshaped(transposed(self.filter, *self.weight_axes), 1, *self.filter_shape)
        geometry = Convolution(
            self.input,
            filter,
            self.output,
            strides=(rows.stride, columns.stride),
            dilations=(rows.dilation, columns.dilation),
            padding=(rows.before, columns.before),
        )
        yield trimmed(self.finished(geometry, self.activation))


@operator("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(Conv2D):
    """Convolution of each channel by itself. The shapes decide the depth multiplier."""

    weights = Input(WEIGHT_TYPES, rank=4, role=Weights(axis=3))
    weight_axes = (3, 1, 2, 0)
    mixed_types = MixedTypes(
        litert="float32:int8 int8:int4 int16:int8", micro="int8:int4 int16:int8"
    )

    def accumulator(self) -> DType:
        return DType.INT64 if self.input.dtype is DType.INT16 else DType.INT32

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        if target == MICRO and not self.bias and len(self.node.inputs) > 2:
            yield self.weights, "is followed by a bias that is listed as omitted"
        if self.bias and (self.input.dtype, self.bias.dtype) == (DType.INT16, DType.INT32):
            yield self.bias, "is int32 under int16 activations"

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        if self.weights.shape[0] != 1:
            found = f"has shape {list(self.weights.shape)}; expected [1, height, width, channels]"
            yield self.weights.fault("shape", found)
