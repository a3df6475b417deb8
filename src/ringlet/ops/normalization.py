"""Scaling elements by a statistic of their neighbours, and rotary position embedding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from ringlet.graph import DType, Shape, Tensor
from ringlet.kernel import (
    Expr,
    View,
    assume,
    clamp,
    const,
    fill_margins,
    let,
    maximum,
    minimum,
    parallel,
    round_even,
    sqrt,
    temporary,
)
from ringlet.kernel.elementary import power, reproducible
from ringlet.kernel.integer_math import inverse_sqrt, rescale_by
from ringlet.kernel.sums import square, sum_over
from ringlet.ops.core import (
    NOT_SCALAR,
    REAL,
    Compose,
    Fault,
    Fixed,
    Input,
    Operand,
    Operator,
    Option,
    OptionalInput,
    Output,
    Parameter,
    Runtimes,
    activated,
    broadcast_shape,
    centred,
    dequantize,
    fused_activation,
    operator,
    quantize,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.reduction import rows

FLOAT32 = DType.FLOAT32


def _learned(parameter: Operand, channel: Expr) -> Expr:
    """A channel's real value. Its scale and zero point may be its own."""
    values = parameter.reshaped(parameter.size)
    return dequantize(values[channel if values.size > 1 else 0], parameter, channel)


def _sum_of_squares(values: View) -> Expr:
    return sum_over(values.shape, lambda i: square(values[i]))


class Normalization(Limited):
    """Statistics of codes are sums of integers, so that their order cannot change a result."""

    input = Input(REAL, rank=NOT_SCALAR)
    output = Output(input)
    takes_epilogue = True

    @property
    def channels(self) -> int:
        return self.input.shape[-1]

    @property
    def steps(self) -> View:
        """The input in units of its scale."""
        dtype = FLOAT32 if self.input.is_float else DType.INT32
        return self.input.converted(dtype, lambda code: centred(code, self.input))

    def each_row(self) -> Iterator[tuple[View, View]]:
        """A parallel loop over the rows of `steps` and of the output."""
        steps, output = rows(self.steps), rows(self.output)
        for (row,) in parallel(steps.shape[0] if steps.size else 0):
            yield steps.at(0, row), output.at(0, row)

    def real_square(self, steps: Expr) -> Expr:
        return steps.cast(FLOAT32) * self.input.scale**2

    def check(self) -> Iterator[Fault]:
        for slot, operand in self.bound():
            is_vector = operand.size == max(operand.shape, default=1)
            if slot.role and not (is_vector and operand.size in (1, self.channels)):
                found = f"has shape {list(operand.shape)}; expected [{self.channels}] or [1]"
                yield operand.fault("shape", found)

    def shapes(self) -> Sequence[Shape]:
        return [self.input.shape]


@operator("L2_NORMALIZATION")
class L2Normalization(Normalization):
    """Scales each vector along the last axis to length 1."""

    activation = fused_activation()
    scales = Fixed(int8=(1 / 128, 0))
    runtimes = Runtimes(litert="float32 int8 uint8", micro="float32 int8")
    micro_limits = Limits(rank=4)

    @property
    def follows_reference(self) -> bool:
        middle = {DType.INT8: 0, DType.UINT8: 128}.get(self.output.dtype)
        return (self.output.scale, self.output.zero_point) == (1 / 128, middle)

    def emit(self) -> None:
        for steps, output in self.each_row():
            total = _sum_of_squares(steps)
            if self.follows_reference and total.dtype is not DType.INT64:
                self._fixed_point(steps, total.cast(DType.INT32), output)
                continue
            gain = let(self.input.scale / maximum(sqrt(self.real_square(total)), 1e-6))
            for i in output.indices():
                value = quantize(steps[i].cast(FLOAT32) * gain, self.output)
                output[i] = activated(value, self.activation, self.output)

    def _fixed_point(self, steps: View, total: Expr, output: View) -> None:
        mantissa, exponent = map(let, inverse_sqrt(total))
        # The two references bring in the output's 128 steps on different sides of a rounding.
        early = 7 if self.output.dtype is DType.UINT8 else let(maximum(exponent + 7, 0))
        late = let(minimum(exponent + 7 - early, 0))
        for i in output.indices():
            value = rescale_by(steps[i] << early, mantissa, late) + self.output.zero_point
            output[i] = activated(value, self.activation, self.output)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if self.activation != "NONE":
            yield "a fused activation"
        if self.output.dtype is DType.UINT8 and not self.follows_reference:
            yield "an output other than scale 1/128 with zero point 128"


@operator("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseNormalization(Normalization):
    """x / (bias + alpha * the sum of squares within `radius` channels) ** beta.

    The window includes its last channel, as in LiteRT's usual kernel but not its reference kernel.
    """

    input = Input(REAL, rank=4)
    output = Output(input)
    radius = Option(0, range(1 << 31))
    bias = Option(0.0)
    alpha = Option(0.0)
    beta = Option(0.0)
    runtimes = Runtimes(litert="float32")
    takes_images = True

    def emit(self) -> None:
        if not self.input.size:
            return
        steps, output = rows(self.steps), rows(self.output)
        radius = min(self.radius, self.channels - 1)
        padded = temporary(steps.dtype, (steps.shape[0], self.channels + 2 * radius))
        fill_margins(padded, ((0, 0), (radius, radius)), 0)
        padded.window((0, radius), steps.shape).assign(steps)
        for row, c in output.indices():
            window = padded.at(0, row).window([c], [2 * radius + 1])
            if not self.input.is_float:
                window = window.converted(window.dtype, lambda x: assume(x, -65535, 65535))
            base = self.real_square(_sum_of_squares(window)) * self.alpha + self.bias
            real = dequantize(rows(self.input)[row, c], self.input) * self._gain(base)
            output[row, c] = quantize(real, self.output)

    def _gain(self, base: Expr) -> Expr:
        if self.beta in (0.5, 0.75):
            root = sqrt(base)
            return 1.0 / (root if self.beta == 0.5 else root * sqrt(root))
        with nullcontext() if self.output.is_float else reproducible():
            return power(base, const(-float(self.beta)))


@operator("RMS_NORM")
class RmsNorm(Normalization):
    """gamma * x / sqrt(the mean square along the last axis + epsilon). Early files add a beta."""

    gamma = Input(REAL, role=Parameter())
    beta = OptionalInput(REAL, role=Parameter())
    epsilon = Option(0.0)

    def emit(self) -> None:
        for steps, output in self.each_row():
            mean = self.real_square(_sum_of_squares(steps)) / float(self.channels)
            gain = let(self.input.scale / sqrt(mean + self.epsilon))
            for (c,) in output.indices():
                real = steps[c].cast(FLOAT32) * gain * _learned(self.gamma, c)
                if self.beta:
                    real += _learned(self.beta, c)
                output[c] = quantize(real, self.output)

    def parts(self, add: Compose) -> Tensor:
        mean = add("MEAN", add("SQUARE", self.input), [-1], keep_dims=True)
        normal = add("MUL", self.input, add("RSQRT", add("ADD", mean, self.epsilon)))
        scaled = add("MUL", normal, self.gamma)
        return add("ADD", scaled, self.beta) if self.beta else scaled


@operator("INSTANCE_NORM")
class InstanceNorm(Normalization):
    """Gives each channel of each sample the mean beta and the deviation gamma.

    Channels lie on the last of four axes, or the second of three.
    """

    input = Input(REAL, rank=range(3, 5))
    gamma = Input(input, role=Parameter())
    beta = Input(input, role=Parameter())
    output = Output(input)
    epsilon = Option(0.0)
    activation = fused_activation()
    takes_images = True

    @property
    def channels(self) -> int:
        return self.input.shape[1 if self.input.rank == 3 else 3]

    def _by_place(self, view: View) -> View:
        """As [sample, place, channel]."""
        if view.rank == 3:
            return view.transposed((0, 2, 1))
        return view.reshaped(view.shape[0], math.prod(view.shape[1:3]), self.channels)

    def emit(self) -> None:
        if not self.input.size:
            return
        steps, output = self._by_place(self.steps), self._by_place(self.output)
        means, gains = (temporary(FLOAT32, (steps.shape[0], self.channels)) for _ in range(2))
        for n, c in means.indices():
            means[n, c], variance = _moments(steps.at(2, c).at(0, n))
            deviation = sqrt(self.real_square(variance) + self.epsilon)
            gains[n, c] = _learned(self.gamma, c) * self.input.scale / deviation
        for n, i, c in output.indices():
            real = (steps[n, i, c].cast(FLOAT32) - means[n, c]) * gains[n, c] + _learned(
                self.beta, c
            )
            output[n, i, c] = activated(quantize(real, self.output), self.activation, self.output)

    def parts(self, add: Compose) -> Tensor:
        axes, shape = ([2], [-1, 1]) if self.input.rank == 3 else ([1, 2], [-1])
        gamma, beta = (
            each.data.reshape(shape) if each.is_constant else add("RESHAPE", each, shape)
            for each in (self.gamma, self.beta)
        )
        deviation = add("SUB", self.input, add("MEAN", self.input, axes, keep_dims=True))
        variance = add("MEAN", add("SQUARE", deviation), axes, keep_dims=True)
        normal = add("MUL", deviation, add("RSQRT", add("ADD", variance, self.epsilon)))
        return add(
            "ADD", add("MUL", normal, gamma), beta, fused_activation_function=self.activation
        )


def _moments(values: View) -> tuple[Expr, Expr]:
    """The mean and the variance, in two passes so that a large mean cancels nothing."""

    def average(term: Callable[[Expr], Expr]) -> Expr:
        return sum_over(values.shape, lambda i: term(values[i])).cast(FLOAT32) / float(values.size)

    rough = average(lambda x: x)
    centre = let(rough if values.dtype.is_float else _nearest_step(rough))
    # This also makes up for what the first sum lost to rounding.
    rest = let(average(lambda x: x - centre))
    variance = average(lambda x: square(x - centre)) - rest * rest
    return centre.cast(FLOAT32) + rest, maximum(variance, 0)


def _nearest_step(mean: Expr) -> Expr:
    return clamp(round_even(mean).cast(DType.INT32), -65535, 65535)


@operator("ROPE")
class RotaryEmbedding(Operator):
    """Rotates pairs along the last axis: its two halves (GPT_NEOX), or neighbours (GPT_J)."""

    input = Input(REAL, rank=NOT_SCALAR)
    sines = Input(input)
    cosines = Input(input)
    output = Output(input)
    mode = Option("GPT_NEOX", ("GPT_NEOX", "GPT_J"))
    takes_epilogue = True

    def shapes(self) -> Sequence[Shape]:
        shape = self.input.shape
        if shape[-1] % 2:
            raise self.input.fault("shape", f"has shape {list(shape)}; expected an even last size")
        for table in (self.sines, self.cosines):
            if broadcast_shape([self.input, table]) != shape or table.shape[-1:] != shape[-1:]:
                found = (
                    f"has shape {list(table.shape)}; expected an angle for each of {list(shape)}"
                )
                raise table.fault("shape", found)
        return [shape]

    def _paired(self, operand: Operand) -> View:
        """As [..., pair, 2]."""
        *outer, depth = shape = self.input.shape
        view = operand.broadcast_to(shape)
        if self.mode == "GPT_J":
            return view.reshaped(*outer, depth // 2, 2)
        axes = *range(len(outer)), len(outer) + 1, len(outer)
        return view.reshaped(*outer, 2, depth // 2).transposed(axes)

    def emit(self) -> None:
        output = self._paired(self.output)
        for index in parallel(*output.shape[:-1]):
            (x, y), sines, cosines = (
                [dequantize(self._paired(operand)[*index, side], operand) for side in (0, 1)]
                for operand in (self.input, self.sines, self.cosines)
            )
            output[*index, 0] = quantize(x * cosines[0] - y * sines[0], self.output)
            output[*index, 1] = quantize(x * sines[1] + y * cosines[1], self.output)
