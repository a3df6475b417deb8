"""The long short-term memory cell, which is one for all operators and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ringlet.graph import DType
from ringlet.kernel import Expr, View, parallel, serial, temporary
from ringlet.ops.core import MICRO, Fault, Operand
from ringlet.ops.lstm_arithmetic import (
    GATES,
    Arithmetic,
    Floats,
    FullArithmetic,
    LiteRtIntegers,
    MicroIntegers,
    Row,
)
from ringlet.ops.recurrence import Direction, add_into, matrix_faults, stacked, state_faults
from ringlet.ops.weighted import as_view, bias_faults, centred_weights


class LstmPass(Direction):
    """Without weights for the input gate, it is one minus the forget gate."""

    @property
    def gates(self) -> Sequence[str]:
        return GATES if self.find("input_to_input_weights") else GATES[1:]

    def each(self, pattern: str) -> dict[str, Operand]:
        return {gate: self[pattern.format(gate)] for gate in self.gates}

    @property
    def units(self) -> int:
        return self["input_to_output_weights"].shape[0]

    @property
    def width(self) -> int:
        projection = self.find("projection_weights")
        return projection.shape[0] if projection else self.units

    @property
    def is_diagonal(self) -> bool:
        """Whether each unit sees only its own previous output."""
        is_vector = self["recurrent_to_output_weights"].rank == 1
        return is_vector and self.input.is_float and self.width == self.units

    def faults(self) -> Iterator[Fault]:
        input, units, width = self.input, self.units, self.width
        for weights in self.each("input_to_{}_weights").values():
            yield from matrix_faults(input, weights, units, input.shape[-1])
        shape = (units,) if self.is_diagonal else (units, width)
        for weights in self.each("recurrent_to_{}_weights").values():
            yield from matrix_faults(input, weights, *shape)
        for bias in self.each("{}_gate_bias").values():
            yield from bias_faults(input, bias, units)
        if self.auxiliary:
            for weights in self.each("aux_to_{}_weights").values():
                yield from matrix_faults(input, weights, units, self.auxiliary.shape[-1])
        if any(self.find(f"{gate}_norm_weights") for gate in self.gates):
            # All gates are normalized, or none.
            self.each("{}_norm_weights")
        for vector in self.vectors():
            vector.expect_shape(units)
        if projection := self.find("projection_weights"):
            yield from matrix_faults(input, projection, width, units)
            yield from bias_faults(input, self.find("projection_bias"), width)
        yield from state_faults(self["output_state"], self.batch, width)
        yield from state_faults(self["cell_state"], self.batch, units)
        yield from self.arithmetic().faults()

    def vectors(self) -> list[Operand]:
        """The weights of peepholes and normalization."""
        patterns = "cell_to_{}_weights", "{}_norm_weights"
        found = [self.find(pattern.format(gate)) for pattern in patterns for gate in self.gates]
        return [vector for vector in found if vector]

    @property
    def is_plain(self) -> bool:
        return self.gates == GATES and not (self.vectors() or self.find("projection_weights"))

    def arithmetic(self) -> Arithmetic:
        if self.input.is_float:
            return Floats(self)
        is_micro = self.is_plain and self.operator.runtimes.accepts(MICRO, self.input.dtype)
        return MicroIntegers(self) if is_micro else LiteRtIntegers(self)

    def variants(self) -> FullArithmetic:
        arithmetic = self.arithmetic()
        assert isinstance(arithmetic, FullArithmetic)
        return arithmetic

    def run(self, output: View) -> None:
        arithmetic, state = self.arithmetic(), self["output_state"]
        # The bias follows the normalization, if there is one.
        biases = () if self.find("output_norm_weights") else self.each("{}_gate_bias").values()
        matrices = self.each("input_to_{}_weights")
        sums = arithmetic.layer(self.input, matrices, list(biases))(self.input)
        if self.auxiliary:
            layer = arithmetic.layer(self.auxiliary, self.each("aux_to_{}_weights"))
            add_into(sums, layer(self.auxiliary))
        recurrent = self._recurrent_layer()
        projection = self.variants().projection() if self.find("projection_weights") else None

        from_input, output = self.steps(sums), self.steps(output)
        previous = state.reshaped(self.batch, self.width)
        hidden = temporary(state.dtype, (self.batch, self.units)) if projection else previous
        for step in serial(output.shape[0]):
            self._update(from_input.at(0, step), recurrent(previous), hidden)
            if projection:
                projection.write(hidden, previous)
            output.at(0, step).assign(previous)

    def _recurrent_layer(self) -> Callable[[View], View]:
        matrices = self.each("recurrent_to_{}_weights")
        if not self.is_diagonal:
            return self.arithmetic().layer(self["output_state"], matrices)
        diagonals = as_view(stacked([centred_weights(each, True) for each in matrices.values()]))

        def products(state: View) -> View:
            result = temporary(DType.FLOAT32, (self.batch, len(matrices), self.units))
            for n, gate, unit in result.indices():
                result[n, gate, unit] = state[n, unit] * diagonals[gate * self.units + unit]
            return result.reshaped(self.batch, diagonals.size)

        return products

    def _update(self, from_input: View, from_state: View, hidden: View) -> None:
        """One step, from the products for all gates to the next cell state and hidden values."""
        arithmetic, units = self.arithmetic(), self.units
        cell = self["cell_state"].reshaped(self.batch, units)

        def sums(gate: str, n: Expr) -> Row:
            def row(unit: Expr) -> Expr:
                index = n, self.gates.index(gate) * units + unit
                total = arithmetic.add(from_input[index], from_state[index])
                if not self.find(f"cell_to_{gate}_weights"):
                    return total
                return arithmetic.add(total, self.variants().peephole(gate, unit, cell[n, unit]))

            is_normalized = self.find("output_norm_weights")
            return self.variants().normalized(gate, row) if is_normalized else row

        for (n,) in parallel(self.batch):
            rows = {gate: sums(gate, n) for gate in self.gates[:-1]}
            for (unit,) in parallel(units):
                forget = arithmetic.logistic(rows["forget"](unit))
                candidate = arithmetic.candidate(rows["cell"](unit))
                if "input" in rows:
                    admit = arithmetic.logistic(rows["input"](unit))
                else:
                    admit = self.variants().complement(forget)
                cell[n, unit] = arithmetic.next_cell(cell[n, unit], forget, candidate, admit)
            # The output gate's peephole sees the new state.
            row = sums("output", n)
            for (unit,) in parallel(units):
                hidden[n, unit] = arithmetic.hidden(cell[n, unit], arithmetic.logistic(row(unit)))
