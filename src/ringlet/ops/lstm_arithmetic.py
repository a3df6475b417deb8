"""The numbers that an LSTM cell computes with: floats, or either reference's integers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ringlet.graph import DType, Quantization
from ringlet.kernel import (
    Expr,
    assume,
    clamp,
    divide_truncating,
    let,
    primitives,
    reduce_over,
    rescale,
    rounding_shift,
    saturate,
    select,
    sqrt,
)
from ringlet.kernel.elementary import logistic
from ringlet.kernel.integer_math import (
    fixed_logistic,
    fixed_tanh,
    inverse_sqrt,
    logistic_int16,
    rescale_by,
    tanh_int16,
)
from ringlet.ops.core import Fault, Operand
from ringlet.ops.core.fault import QUANTIZE_AGAIN
from ringlet.ops.recurrence import Direction, Layer, Scaling, activate, float32_ratio
from ringlet.ops.weighted import as_view, centred_weights, scale_products

GATES = ("input", "forget", "cell", "output")

# One gate's values for one sample, by unit.
Row: TypeAlias = Callable[[Expr], Expr]

FLOAT32, INT16, INT32, INT64 = DType.FLOAT32, DType.INT16, DType.INT32, DType.INT64
# Integer gates take values with 12 bits after the point, and give values with 15.
_GATE_INPUT, _GATE_OUTPUT = 2.0**-12, 2.0**-15


@dataclass(frozen=True)
class Arithmetic(ABC):
    lstm: Direction

    @abstractmethod
    def faults(self) -> Iterator[Fault]: ...

    @abstractmethod
    def layer(
        self, source: Operand, matrices: Mapping[str, Operand], biases: Sequence[Operand] = ()
    ) -> Layer:
        """The products of a source with the matrix of each gate."""

    @abstractmethod
    def add(self, a: Expr, b: Expr) -> Expr: ...

    @abstractmethod
    def logistic(self, total: Expr) -> Expr: ...

    @abstractmethod
    def candidate(self, total: Expr) -> Expr:
        """The activation of the cell gate."""

    @abstractmethod
    def next_cell(self, cell: Expr, forget: Expr, candidate: Expr, admit: Expr) -> Expr: ...

    @abstractmethod
    def hidden(self, cell: Expr, output_gate: Expr) -> Expr:
        """The step's result, or what is projected to give it."""

    def clip(self, option: str) -> float:
        limit = float(self.lstm.operator.options.get(option, 0))
        return limit if limit > 0 else math.inf


class FullArithmetic(Arithmetic):
    """Also has what the variants of the cell need."""

    @abstractmethod
    def complement(self, gate: Expr) -> Expr: ...

    @abstractmethod
    def peephole(self, gate: str, unit: Expr, cell: Expr) -> Expr: ...

    @abstractmethod
    def normalized(self, gate: str, row: Row) -> Row:
        """Takes the row's statistics now. The result includes the gate's bias."""

    @abstractmethod
    def projection(self) -> Layer: ...

    def element(self, name: str, unit: Expr) -> Expr:
        return as_view(centred_weights(self.lstm[name], self.lstm.input.is_float))[unit]

    def bias(self, gate: str, unit: Expr) -> Expr:
        bias = self.lstm[f"{gate}_gate_bias"]
        return bias.reshaped(bias.size)[unit]

    def total(self, gate: str, dtype: DType, term: Row) -> Expr:
        return reduce_over(primitives.ADD, dtype, self.lstm[f"{gate}_norm_weights"].shape, term)


class Floats(FullArithmetic):
    def faults(self) -> Iterator[Fault]:
        if not (cell := self.lstm["cell_state"]).is_float:
            yield cell.fault("type", f"has type {cell.dtype}; expected float32, as the input has")

    def layer(
        self, source: Operand, matrices: Mapping[str, Operand], biases: Sequence[Operand] = ()
    ) -> Layer:
        return Layer(list(matrices.values()), biases)

    def add(self, a: Expr, b: Expr) -> Expr:
        return a + b

    def logistic(self, total: Expr) -> Expr:
        return logistic(total)

    def candidate(self, total: Expr) -> Expr:
        return activate(total, self.lstm.activation)

    def next_cell(self, cell: Expr, forget: Expr, candidate: Expr, admit: Expr) -> Expr:
        limit = self.clip("cell_clip")
        return clamp(cell * forget + candidate * admit, -limit, limit)

    def hidden(self, cell: Expr, output_gate: Expr) -> Expr:
        return activate(cell, self.lstm.activation) * output_gate

    def complement(self, gate: Expr) -> Expr:
        return 1.0 - gate

    def peephole(self, gate: str, unit: Expr, cell: Expr) -> Expr:
        return self.element(f"cell_to_{gate}_weights", unit) * cell

    def normalized(self, gate: str, row: Row) -> Row:
        name = f"{gate}_norm_weights"
        units = float(self.lstm[name].size)
        mean = let(self.total(gate, FLOAT32, row) / units)
        squares = self.total(gate, FLOAT32, lambda unit: (row(unit) - mean) * (row(unit) - mean))
        gain = let(1.0 / sqrt(squares / units + 1e-8))
        return lambda unit: (
            (row(unit) - mean) * gain * self.element(name, unit) + self.bias(gate, unit)
        )

    def projection(self) -> Layer:
        limit = self.clip("proj_clip")
        bias = self.lstm.find("projection_bias")
        return Layer([self.lstm["projection_weights"]], [bias], limits=(-limit, limit))


class _Integers(Arithmetic):
    """Values are int32 expressions that lie in the range of int16."""

    # The least and greatest power of two that the cell state's scale may be.
    cell_exponents: tuple[int, int]

    @property
    def cell_scale(self) -> float:
        return self.lstm["cell_state"].scale

    @property
    def cell_exponent(self) -> int | None:
        """The scale's logarithm, if the references would take it for a whole number."""
        exponent = math.log2(self.cell_scale)
        return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None

    def faults(self) -> Iterator[Fault]:
        cell, (low, high) = self.lstm["cell_state"], self.cell_exponents
        if cell.dtype is not INT16 or not cell.quant:
            raise cell.fault("type", f"has type {cell.dtype}; expected quantized int16")
        if cell.quant.per_channel or cell.zero_point or not 2.0**low <= cell.scale <= 2.0**high:
            expected = f"expected zero point 0 and one scale from 2**{low} to 2**{high}"
            raise cell.fault("scale", f"has {cell.quant}; {expected}")
        if self.lstm.activation != "TANH":
            found = f"the activation is {self.lstm.activation}"
            yield Fault("option", f"{found}; expected TANH in a quantized LSTM")

    def add(self, a: Expr, b: Expr) -> Expr:
        return clamp(a + b, *INT16.limits)

    def clipped_sum(self, kept: Expr, admitted: Expr) -> Expr:
        steps = self.clip("cell_clip") / self.cell_scale
        limit = int(min(steps, INT16.limits[1]))
        total = self.add(kept, admitted)
        return (total if math.isinf(steps) else clamp(total, -limit, limit)).cast(INT16)


def _fraction(gate: Expr) -> Expr:
    """Knowing that a logistic is positive keeps the products with it in 32 bits."""
    return assume(gate.cast(INT32), 0, INT16.limits[1])


class MicroIntegers(_Integers):
    """tflite-micro's, which has only the plain cell."""

    cell_exponents = (-24, 0)

    def layer(
        self, source: Operand, matrices: Mapping[str, Operand], biases: Sequence[Operand] = ()
    ) -> Layer:
        multipliers = [scale_products(source, matrix) / _GATE_INPUT for matrix in matrices.values()]
        scaling = Scaling(source.zero_point, multipliers)
        return Layer(list(matrices.values()), biases, scaling, INT16.limits)

    def logistic(self, total: Expr) -> Expr:
        return _fraction(logistic_int16(total))

    def candidate(self, total: Expr) -> Expr:
        return tanh_int16(total).cast(INT32)

    def next_cell(self, cell: Expr, forget: Expr, candidate: Expr, admit: Expr) -> Expr:
        kept = rescale(cell.cast(INT32) * forget, _GATE_OUTPUT)
        admitted = rescale(candidate * admit, _GATE_OUTPUT**2 / self.cell_scale)
        return self.clipped_sum(kept, clamp(admitted, *INT16.limits))

    def hidden(self, cell: Expr, output_gate: Expr) -> Expr:
        scale = self.cell_scale if self.cell_exponent is None else 2.0**self.cell_exponent
        fraction, exponent = math.frexp(3 * scale / _GATE_INPUT)
        squashed = tanh_int16(cell, round(fraction * 2**15), 15 - exponent).cast(INT32)
        state = self.lstm["output_state"]
        product = rescale(squashed * output_gate, _GATE_OUTPUT**2 / state.scale, state.zero_point)
        return saturate(product, state.dtype)


class LiteRtIntegers(_Integers, FullArithmetic):
    """LiteRT's, for the variants that tflite-micro lacks. Intermediates carry further scales."""

    cell_exponents = (-15, -9)

    def faults(self) -> Iterator[Fault]:
        yield from super().faults()
        lstm, cell = self.lstm, self.lstm["cell_state"]
        if lstm.input.dtype is not DType.INT8:
            expected = "expected float32 or int8 for this form of LSTM"
            yield lstm.input.fault("type", f"has type {lstm.input.dtype}; {expected}")
        if self.cell_exponent is None:
            yield cell.fault("scale", f"has {cell.quant}; expected a power of two")
        for gate in GATES:
            self.gate_scale(gate)
            for vector in map(lstm.find, (f"cell_to_{gate}_weights", f"{gate}_norm_weights")):
                if vector and (not vector.quant or vector.quant.per_channel):
                    found = f"is {vector.tensor.describe()}; expected integers with one scale"
                    yield vector.fault("granularity", found)
        self.hidden_quant()

    def _intermediate(self, position: int, what: str) -> Quantization:
        tensors = self.lstm.operator.node.intermediates
        quant = tensors[position].quant if len(tensors) == len(GATES) + 1 else None
        if not (
            quant
            and len(quant.scales) == len(quant.zero_points) == 1
            and np.finfo(np.float32).tiny <= quant.scales[0] < math.inf
            and abs(quant.zero_point) <= 128
        ):
            found = f"lacks the scale of {what}; expected five intermediate tensors that give them"
            raise Fault("missing-quantization", found, QUANTIZE_AGAIN)
        return quant

    def gate_scale(self, gate: str) -> float:
        if self.lstm.find(f"{gate}_norm_weights"):
            return self._intermediate(GATES.index(gate), f"the {gate} gate").scale
        return _GATE_INPUT

    def hidden_quant(self) -> tuple[float, int]:
        if not self.lstm.find("projection_weights"):
            return self.lstm["output_state"].scale, self.lstm["output_state"].zero_point
        quant = self._intermediate(len(GATES), "what it projects")
        # The reference negates it, both when it writes these values and when it reads them.
        return quant.scale, min(-quant.zero_point, 127)

    def layer(
        self, source: Operand, matrices: Mapping[str, Operand], biases: Sequence[Operand] = ()
    ) -> Layer:
        multipliers = [
            float32_ratio(source.scale, matrix, self.gate_scale(gate))
            for gate, matrix in matrices.items()
        ]
        # The state's part is not saturated until it has been added to the input's.
        limits = INT16.limits if source is self.lstm.input else (-(2**16), 2**16)
        scaling = Scaling(source.zero_point, multipliers)
        return Layer(list(matrices.values()), biases, scaling, limits)

    def logistic(self, total: Expr) -> Expr:
        return _fraction(fixed_logistic(total.cast(INT16), 3))

    def candidate(self, total: Expr) -> Expr:
        return fixed_tanh(total.cast(INT16), 3).cast(INT32)

    def next_cell(self, cell: Expr, forget: Expr, candidate: Expr, admit: Expr) -> Expr:
        assert self.cell_exponent
        kept = rounding_shift(cell.cast(INT32) * forget, 15)
        return self.clipped_sum(kept, rounding_shift(candidate * admit, 30 + self.cell_exponent))

    def hidden(self, cell: Expr, output_gate: Expr) -> Expr:
        assert self.cell_exponent
        squashed = fixed_tanh(cell, 15 + self.cell_exponent).cast(INT32)
        scale, zero_point = self.hidden_quant()
        multiplier = float(np.float32(_GATE_OUTPUT**2 / scale))
        return saturate(rescale(squashed * output_gate, multiplier, zero_point), DType.INT8)

    def complement(self, gate: Expr) -> Expr:
        return INT16.limits[1] - gate

    def peephole(self, gate: str, unit: Expr, cell: Expr) -> Expr:
        name = f"cell_to_{gate}_weights"
        multiplier = float32_ratio(self.cell_scale, self.lstm[name], self.gate_scale(gate))
        product = self.element(name, unit).cast(INT32) * cell.cast(INT32)
        return rescale(product, multiplier.item())

    def normalized(self, gate: str, row: Row) -> Row:
        name = f"{gate}_norm_weights"
        units, scale = self.lstm[name].size, self.lstm[name].scale
        # The mean and the normalized values have ten bits after the point.
        total = self.total(gate, INT64, lambda unit: row(unit).cast(INT64))
        squares = self.total(gate, INT64, lambda unit: (row(unit) * row(unit)).cast(INT64))
        mean = let(divide_truncating(total << 10, units))
        variance = ((squares * (2**20 // units) - mean * mean) >> 20).cast(INT32)
        fallback = int(np.clip(np.float32(min(scale, 1e5)) * 10000, 1, None))
        mantissa, exponent = map(let, inverse_sqrt(select(variance < 1, fallback, variance)))

        def value(unit: Expr) -> Expr:
            deviation = rescale_by((row(unit) << 10) - mean.cast(INT32), mantissa, exponent)
            weighted = deviation * self.element(name, unit).cast(INT32) + self.bias(gate, unit)
            return clamp(rescale(rounding_shift(weighted, 10), scale / _GATE_INPUT), *INT16.limits)

        return value

    def projection(self) -> Layer:
        weights, state = self.lstm["projection_weights"], self.lstm["output_state"]
        scale, zero_point = self.hidden_quant()
        multiplier = float32_ratio(scale, weights, state.scale)
        steps = int(np.float32(min(self.clip("proj_clip") / state.scale, 255)))
        low, high = state.dtype.limits
        if steps:
            low, high = max(state.zero_point - steps, low), min(state.zero_point + steps, high)
        scaling = Scaling(zero_point, [multiplier], state.zero_point)
        return Layer([weights], [self.lstm.find("projection_bias")], scaling, (low, high))
