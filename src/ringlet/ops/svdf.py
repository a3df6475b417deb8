"""A filter over features and time that is factored into those two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ringlet.graph import DType, Shape
from ringlet.kernel import (
    Expr,
    primitives,
    reduce_over,
    rescale,
    temporary,
)
from ringlet.ops.core import (
    ACTIVATION_RANGES,
    FLOAT,
    INT32,
    MICRO,
    Bias,
    Fault,
    Input,
    Option,
    OptionalInput,
    Output,
    Runtimes,
    Weights,
    activated,
    activation_limits,
    centred,
    operator,
    quantized,
)
from ringlet.ops.recurrence import (
    Layer,
    Recurrent,
    Scaling,
    activate,
    activation_option,
    matrix_faults,
    state_faults,
)
from ringlet.ops.weighted import (
    WEIGHT_TYPES,
    as_view,
    bias_faults,
    centred_weights,
    scale_products,
    target_fault,
)


@operator("SVDF")
class Svdf(Recurrent):
    """Filters the input, remembers the last results of each filter, and filters those over time.

    For int8, the references ignore the activation, and let a state with a zero point wrap around.
    Ringlet applies the one and saturates the other.
    """

    input = Input(FLOAT | quantized(DType.INT8), rank=2)
    feature_weights = Input(WEIGHT_TYPES, rank=2, role=Weights(axis=0, has_one_scale=True))
    time_weights = Input(WEIGHT_TYPES, rank=2, role=Weights(axis=0, has_one_scale=True))
    bias = OptionalInput(FLOAT | INT32, role=Bias("state", "time_weights"))
    state = Input(FLOAT | quantized(DType.INT8, DType.INT16))
    output = Output(input)
    rank = Option(1, range(1, 1 << 31))
    activation = activation_option("NONE")
    runtimes = Runtimes(litert="float32 int8 int16", micro="float32 int8 int16")
    wide_slots = ("state", "time_weights")

    def check(self) -> Iterator[Fault]:
        (batch, depth), (filters, memory) = self.input.shape, self.time_weights.shape
        if self.state.is_float != self.input.is_float:
            found = f"has type {self.state.dtype}, and the input {self.input.dtype}"
            raise self.state.fault("type", f"{found}; expected both float32 or both quantized")
        yield from matrix_faults(self.state, self.time_weights, filters, memory)
        yield from matrix_faults(self.input, self.feature_weights, filters, depth)
        if filters % self.rank:
            raise Fault("option", f"rank is {self.rank}; expected a divisor of {filters} filters")
        yield from bias_faults(self.input, self.bias, filters // self.rank)
        yield from state_faults(self.state, batch, filters * memory)
        if self.input.is_float:
            return
        if self.activation not in ACTIVATION_RANGES:
            yield Fault("option", f"the activation is {self.activation}; int8 can only clamp")
        if (quant := self.time_weights.quant) and quant.per_channel:
            yield self.time_weights.fault("granularity", f"has {quant}; expected one")

    def shapes(self) -> Sequence[Shape]:
        return [(self.input.shape[0], self.time_weights.shape[0] // self.rank)]

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if self.input.is_float:
            return
        if activation_limits(self.activation, self.output) != self.output.dtype.limits:
            yield target_fault(target, self.output, f"is clamped by {self.activation}")
        if self.time_weights.dtype is not self.state.dtype:
            yield target_fault(target, self.time_weights, "differs in type from the state")
        if target == MICRO:
            if not self.bias:
                yield target_fault(target, self.time_weights, "has no bias")
        elif self.state.dtype is DType.INT8:
            yield target_fault(target, self.state, "is int8")
        elif self.activation != "RELU":
            yield target_fault(target, self.output, "is int8 with no RELU")

    def _feature_layer(self) -> Layer:
        if self.input.is_float:
            return Layer([self.feature_weights])
        # The reference saturates before it adds the zero point.
        (low, high), zero_point = self.state.dtype.limits, self.state.zero_point
        limits = low + max(zero_point, 0), high + min(zero_point, 0)
        multiplier = scale_products(self.input, self.feature_weights) / self.state.scale
        scaling = Scaling(self.input.zero_point, [multiplier], zero_point)
        return Layer([self.feature_weights], scaling=scaling, limits=limits)

    def _finished(self, total: Expr) -> Expr:
        if self.input.is_float:
            return activate(total, self.activation)
        multiplier = scale_products(self.state, self.time_weights) / self.output.scale
        scaled = rescale(total, multiplier.item(), self.output.zero_point)
        return activated(scaled, self.activation, self.output)

    def emit(self) -> None:
        (batch, units), (filters, memory) = self.output.shape, self.time_weights.shape
        state = self.state.reshaped(self.state.size)
        # One flat shift ages every filter's memory; what spills into a newest place is replaced.
        aged = temporary(state.dtype, state.shape)
        kept = (max(state.size - 1, 0),)
        aged.window((0,), kept).assign(state.window((1,), kept))
        newest = aged.reshaped(batch, filters, memory).at(2, memory - 1)
        self._feature_layer().write(self.input, newest)
        state.assign(aged)

        span = self.rank * memory
        history = aged.reshaped(batch, units, span)
        weights = as_view(centred_weights(self.time_weights, self.input.is_float))
        weights = weights.reshaped(units, span)
        sum_type = DType.FLOAT32 if self.input.is_float else DType.INT32
        for n, unit in self.output.indices():

            def term(tap: Expr, n: Expr = n, unit: Expr = unit) -> Expr:
                value = history[n, unit, tap]
                value = value if self.input.is_float else centred(value, self.state)
                return value * weights[unit, tap].cast(sum_type)

            total = reduce_over(primitives.ADD, sum_type, (span,), term)
            if self.bias:
                total += self.bias.reshaped(units)[unit]
            self.output[n, unit] = self._finished(total)

    def rows_per_bias(self) -> int:
        return self.rank
