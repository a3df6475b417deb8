"""Long short-term memory layers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from ringlet.graph import Array, DType, Quantization, Tensor
from ringlet.ops.core import (
    FLOAT,
    MICRO,
    Bias,
    CellState,
    Fault,
    Input,
    Operand,
    Option,
    OptionalInput,
    Output,
    Outputs,
    Runtimes,
    Slot,
    Weights,
    operator,
    quantized,
    requantize,
)
from ringlet.ops.lstm_arithmetic import GATES, LiteRtIntegers
from ringlet.ops.lstm_cell import LstmPass
from ringlet.ops.recurrence import Bidirectional, Unidirectional, activation_option
from ringlet.ops.weighted import BIAS_TYPES, WEIGHT_TYPES, target_fault

_ACTIVATIONS = FLOAT | quantized(DType.INT8, DType.INT16)
_WEIGHTS = Weights(axis=0, has_one_scale=True)


def _weights(
    pattern: str, rank: int | range, gates: tuple[str, ...] = GATES
) -> dict[str, Slot[Any]]:
    """Which of them a node must give depends on the others, so `check` decides."""
    return {
        pattern.format(gate): OptionalInput(WEIGHT_TYPES, rank, role=_WEIGHTS) for gate in gates
    }


def _parameters(prefix: str = "") -> dict[str, Slot[Any]]:
    """The seventeen slots that describe a cell, in the order of the file format."""

    def bias(input: str, weights: str) -> Slot[Any]:
        return OptionalInput(BIAS_TYPES, role=Bias(input, prefix + weights))

    slots = {
        **_weights("input_to_{}_weights", 2),
        **_weights("recurrent_to_{}_weights", range(1, 3)),
        **_weights("cell_to_{}_weights", 1, ("input", "forget", "output")),
        **{f"{gate}_gate_bias": bias("input", f"input_to_{gate}_weights") for gate in GATES},
        "projection_weights": OptionalInput(WEIGHT_TYPES, 2, role=_WEIGHTS),
        "projection_bias": bias(f"{prefix}output_state", "projection_weights"),
    }
    return {prefix + name: slot for name, slot in slots.items()}


class _SingleLstm(Unidirectional):
    input = Input(_ACTIVATIONS)
    vars().update(_parameters())
    output_state = Input(input)
    cell_state = Input(FLOAT | quantized(DType.INT16), role=CellState())
    vars().update(_weights("{}_norm_weights", 1))
    output = Output(input)
    activation = activation_option("TANH")
    cell_clip = Option(0.0)
    proj_clip = Option(0.0)
    direction = LstmPass
    wide_slots = tuple(
        name for gate in GATES for name in (f"cell_to_{gate}_weights", f"{gate}_norm_weights")
    )

    def bias_scales(self, name: str, role: Bias) -> Array | None:
        if name == "projection_bias":
            # It is added to products of the hidden values, whose scale no operand has.
            hidden = [tensor.quant for tensor in self.node.intermediates[len(GATES) :]]
            weights = self.operands[role.weights][0].quant if self.operands[role.weights] else None
            return (
                hidden[0].scales[:1] * weights.scales if hidden and hidden[0] and weights else None
            )
        for norm in self.operands[name.replace("gate_bias", "norm_weights")]:
            # Normalized values have ten bits after the point.
            return norm.quant.scales / 1024 if norm.quant else None
        return super().bias_scales(name, role)

    def target_faults(self, target: str) -> Iterator[Fault]:
        yield from super().target_faults(target)
        if self.runtimes.accepts(target, self.input.dtype):
            for operand, found in self._unsupported_forms(target):
                yield target_fault(target, operand, found)

    def _unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        lstm, cell, is_micro = self.forward, self.cell_state, target == MICRO
        assert isinstance(lstm, LstmPass)
        if is_micro and (lstm.is_diagonal or not lstm.is_plain):
            yield cell, "belongs to a variant of the plain cell"
        if self.activation == "NONE" or (is_micro and self.activation != "TANH"):
            yield cell, f"has the activation {self.activation}"
        if self.input.is_float:
            return
        if self.output_state.quant != self.output.quant:
            yield self.output, "has other parameters than the state"
        exponent, (low, high) = LiteRtIntegers(lstm).cell_exponent, LiteRtIntegers.cell_exponents
        if exponent is None:
            yield cell, "has a scale that is no power of two"
        elif not (is_micro or low <= exponent <= high):
            yield cell, f"has a scale outside 2**{low} to 2**{high}"
        if not is_micro:
            yield from self._integer_forms_that_litert_lacks(lstm)

    def _integer_forms_that_litert_lacks(self, lstm: LstmPass) -> Iterator[tuple[Operand, str]]:
        state, projection = self.output_state, lstm.find("projection_weights")
        last = [tensor.quant for tensor in self.node.intermediates[len(GATES) :]]
        if not projection and last != [state.quant]:
            yield state, "has parameters that the fifth intermediate tensor does not repeat"
        if projection and lstm.find("cell_to_forget_weights") and lstm.width != lstm.units:
            yield projection, "follows integer peepholes"
        if projection and self.proj_clip > 0 and state.zero_point:
            yield state, "is clipped and has a zero point"

    def emit(self) -> None:
        convert = partial(requantize, source=self.output_state, target=self.output)
        self.forward.run(self.output.converted(self.output.dtype, convert))

    def ties(self) -> list[list[Tensor]]:
        return [[self.output_state.tensor, self.output.tensor]]

    def inner_parameters(self) -> list[tuple[DType, Quantization | None]]:
        """Those of the four gates before their normalization, and of the hidden values."""
        lstm = self.forward
        gates = [
            (DType.INT16, Quantization(self._gate_reach(gate) / 32767))
            if lstm.find(f"{gate}_norm_weights")
            else (DType.FLOAT32, None)
            for gate in GATES
        ]
        # Hidden values are products of a logistic and a tanh.
        is_projected = lstm.find("projection_weights")
        hidden = Quantization(1 / 127) if is_projected else self.output_state.quant
        return [*gates, (DType.INT8 if is_projected else self.output_state.dtype, hidden)]

    def _gate_reach(self, gate: str) -> float:
        """A bound on the gate's sums that holds for any input."""
        reach = 1e-3
        sources = {"input": self.input, "recurrent": self.output_state, "cell": self.cell_state}
        for name, source in sources.items():
            if weights := self.forward.find(f"{name}_to_{gate}_weights"):
                steps = max(abs(code - source.zero_point) for code in source.dtype.limits)
                rows = abs(weights.tensor.real_values()).reshape(weights.shape[0], -1)
                reach += float(rows.sum(axis=1).max()) * steps * source.scale
        return reach


@operator("LSTM")
class Lstm(_SingleLstm):
    """One step of a long short-term memory layer."""

    input = Input(FLOAT | quantized(DType.INT8), rank=2)
    kernel_type = Option("FULL", ("FULL",))
    runtimes = Runtimes(litert="float32 int8")


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
class SequenceLstm(_SingleLstm):
    """A long short-term memory layer over a sequence.

    The plain integer cell has tflite-micro's arithmetic, and its variants have LiteRT's. Ringlet
    lacks these faults of LiteRT's: the activation NONE gives stale values; under an integer
    projection, peepholes miss some units and clipping ignores the zero point.
    """

    input = Input(_ACTIVATIONS, rank=3)
    time_major = Option(False)
    runtimes = Runtimes(litert="float32 int8", micro="float32 int8 int16")


@operator("BIDIRECTIONAL_SEQUENCE_LSTM")
class BidirectionalLstm(Bidirectional):
    """Two long short-term memory layers, which read a sequence from either end."""

    input = Input(FLOAT, rank=3)
    vars().update(_parameters("forward_") | _parameters("backward_"))
    forward_output_state = Input(FLOAT)
    forward_cell_state = Input(FLOAT, role=CellState())
    backward_output_state = Input(FLOAT)
    backward_cell_state = Input(FLOAT, role=CellState())
    auxiliary_input = OptionalInput(FLOAT, rank=3)
    vars().update(_weights("forward_aux_to_{}_weights", 2))
    vars().update(_weights("backward_aux_to_{}_weights", 2))
    outputs = Outputs(input)
    activation = activation_option("TANH")
    cell_clip = Option(0.0)
    proj_clip = Option(0.0)
    time_major = Option(True)
    runtimes = Runtimes(litert="float32")
    direction = LstmPass
