"""Recurrent layers with one vector of state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ringlet.graph import DType, Shape
from ringlet.kernel import View, let, parallel, serial, temporary
from ringlet.kernel.elementary import logistic, tanh
from ringlet.ops.core import (
    FLOAT,
    LITERT,
    Bias,
    Fault,
    Input,
    Operator,
    Option,
    OptionalInput,
    Output,
    Outputs,
    Runtimes,
    Weights,
    operator,
)
from ringlet.ops.recurrence import (
    Bidirectional,
    Direction,
    Layer,
    Unidirectional,
    activate,
    activation_option,
    add_into,
    in_time_order,
    matrix_faults,
    state_faults,
)
from ringlet.ops.weighted import WEIGHT_TYPES, bias_faults, target_fault

_MATRIX = Weights(axis=0, has_one_scale=True)


class _RnnPass(Direction):
    """state = activation(weights * input + recurrent weights * state + bias)"""

    @property
    def width(self) -> int:
        return self["weights"].shape[0]

    def faults(self) -> Iterator[Fault]:
        input, units = self.input, self.width
        yield from matrix_faults(input, self["weights"], units, input.shape[-1])
        yield from matrix_faults(input, self["recurrent_weights"], units, units)
        yield from bias_faults(input, self["bias"], units)
        yield from state_faults(self["state"], self.batch, units)
        if self.auxiliary:
            yield from matrix_faults(input, self["aux_weights"], units, self.auxiliary.shape[-1])

    def run(self, output: View) -> None:
        sums = Layer([self["weights"]], [self["bias"]])(self.input)
        if self.auxiliary:
            add_into(sums, Layer([self["aux_weights"]])(self.auxiliary))
        recurrent = Layer([self["recurrent_weights"]])
        from_input, output = self.steps(sums), self.steps(output)
        state = self["state"].reshaped(self.batch, self.width)
        for step in serial(output.shape[0]):
            from_state = recurrent(state)
            for n, unit in state.indices():
                total = from_input[step, n, unit] + from_state[n, unit]
                state[n, unit] = output[step, n, unit] = let(activate(total, self.activation))


@operator("RNN")
class Rnn(Unidirectional):
    """One step of a plain recurrent layer."""

    input = Input(FLOAT, rank=2)
    weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    recurrent_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    bias = Input(FLOAT, role=Bias("input", "weights"))
    state = Input(FLOAT)
    output = Output(input)
    activation = activation_option("TANH")
    runtimes = Runtimes(litert="float32")
    direction = _RnnPass


@operator("UNIDIRECTIONAL_SEQUENCE_RNN")
class SequenceRnn(Rnn):
    """A plain recurrent layer over a sequence."""

    input = Input(FLOAT, rank=3)
    time_major = Option(False)


@operator("BIDIRECTIONAL_SEQUENCE_RNN")
class BidirectionalRnn(Bidirectional):
    """Two plain recurrent layers, which read a sequence from either end.

    Unless it is time-major, LiteRT ignores an auxiliary input that has no weights. Ringlet gives
    it to the backward layer in either order.
    """

    input = Input(FLOAT, rank=3)
    forward_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    forward_recurrent_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    forward_bias = Input(FLOAT, role=Bias("input", "forward_weights"))
    forward_state = Input(FLOAT)
    backward_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    backward_recurrent_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    backward_bias = Input(FLOAT, role=Bias("input", "backward_weights"))
    backward_state = Input(FLOAT)
    auxiliary_input = OptionalInput(FLOAT, rank=3)
    forward_aux_weights = OptionalInput(WEIGHT_TYPES, rank=2, role=_MATRIX)
    backward_aux_weights = OptionalInput(WEIGHT_TYPES, rank=2, role=_MATRIX)
    outputs = Outputs(input)
    time_major = Option(False)
    activation = activation_option("TANH")
    runtimes = Runtimes(litert="float32")
    direction = _RnnPass

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if target != LITERT:
            return
        if (second := self.directions[1].input) is not self.input and not self.time_major:
            yield target_fault(target, second, "feeds the backward pass of a batch-major layer")
        if self.time_major and self.forward_weights.is_quantized:
            yield target_fault(target, self.forward_weights, "is quantized in a time-major layer")


@operator("GRU")
class Gru(Operator):
    """Circle's gated recurrent layer, which starts from the given state on every run.

    The weights hold the update, reset and candidate gates, and the reset gate applies after the
    product. onert-micro reads the first axis as time whatever `time_major` says; Ringlet does so
    where the state's batch size allows no other reading.
    """

    input = Input(FLOAT, rank=3)
    weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    bias = OptionalInput(FLOAT, role=Bias("input", "weights"))
    recurrent_weights = Input(WEIGHT_TYPES, rank=2, role=_MATRIX)
    recurrent_bias = OptionalInput(FLOAT, role=Bias("initial_state", "recurrent_weights"))
    initial_state = Input(FLOAT)
    output = Output(input)
    # Converters leave it unset, and mean tanh.
    activation = Option("NONE", ("NONE", "TANH"), key="fused_activation_function")
    return_sequences = Option(False)
    time_major = Option(False)

    @property
    def units(self) -> int:
        return self.recurrent_weights.shape[1]

    @property
    def time_axis(self) -> int:
        is_batch_first = self.input.shape[0] * self.units == self.initial_state.size
        return int(is_batch_first and not self.time_major)

    def check(self) -> Iterator[Fault]:
        input, rows, batch = self.input, 3 * self.units, self.input.shape[1 - self.time_axis]
        yield from matrix_faults(input, self.recurrent_weights, rows, self.units)
        yield from matrix_faults(input, self.weights, rows, input.shape[2])
        yield from bias_faults(input, self.bias, rows)
        yield from bias_faults(input, self.recurrent_bias, rows)
        if self.initial_state.size != batch * self.units:
            self.initial_state.expect_shape(batch, self.units)

    def shapes(self) -> Sequence[Shape]:
        shape = [*self.input.shape[:2], self.units]
        if not self.return_sequences:
            shape[self.time_axis] = 1
        return [tuple(shape)]

    def emit(self) -> None:
        sums = Layer([self.weights], [self.bias])(self.input)
        recurrent = Layer([self.recurrent_weights], [self.recurrent_bias])
        sums, output = (in_time_order(each, self.time_axis == 0) for each in (sums, self.output))
        steps, batch, _ = sums.shape
        from_input = sums.reshaped(steps, batch, 3, self.units)
        state = temporary(DType.FLOAT32, (batch, self.units))
        state.assign(self.initial_state.reshaped(*state.shape))
        for step in serial(steps):
            from_state = recurrent(state).reshaped(batch, 3, self.units)
            for n, unit in parallel(batch, self.units):
                update, reset = (
                    logistic(from_input[step, n, gate, unit] + from_state[n, gate, unit])
                    for gate in (0, 1)
                )
                candidate = tanh(from_input[step, n, 2, unit] + reset * from_state[n, 2, unit])
                state[n, unit] = state[n, unit] * update + candidate * (1.0 - update)
            if self.return_sequences:
                output.at(0, step).assign(state)
        if not self.return_sequences:
            output.assign(state)
