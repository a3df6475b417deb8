"""What recurrent operators share: layers, state, and the order of time steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ringlet.graph import Array, DType, Shape
from ringlet.kernel import Expr, Multiplier, View, clamp, temporary
from ringlet.kernel.elementary import tanh
from ringlet.ops.core import (
    ACTIVATION_RANGES,
    LITERT,
    Fault,
    Operand,
    Operator,
    Option,
    Slot,
    Weights,
    lowering,
)
from ringlet.ops.core.fault import EXPORT_AGAIN
from ringlet.ops.weighted import (
    Values,
    as_view,
    centred_weights,
    factored_weights,
    flat_values,
    matrix_product,
    target_fault,
    weight_faults,
)


def activation_option(default: str) -> Option[str]:
    return Option(
        default, (*ACTIVATION_RANGES, "TANH", "SIGN_BIT"), key="fused_activation_function"
    )


def activate(value: Expr, activation: str) -> Expr:
    if activation == "TANH":
        return tanh(value)
    if activation == "SIGN_BIT":
        return (value.bitcast(DType.INT32) < 0).cast(DType.FLOAT32)
    return clamp(value, *ACTIVATION_RANGES[activation])


def matrix_faults(input: Operand, weights: Operand, *shape: int) -> Iterator[Fault]:
    yield from weight_faults(input, weights, axis=0)
    weights.expect_shape(*shape)


def state_faults(state: Operand, batch: int, length: int) -> Iterator[Fault]:
    if not state.tensor.is_variable:
        found = "is not a variable; expected state that the operator may update, and no input"
        yield state.fault("state", found, EXPORT_AGAIN)
    if state.size != batch * length:
        found = f"has shape {list(state.shape)}; expected [{batch}, {length}]"
        yield state.fault("shape", found, "give inputs the batch size that the state has")


def in_time_order(sequence: View, is_time_major: bool, is_reversed: bool = False) -> View:
    """[step, batch, features]. A sequence of rank 2 is one step."""
    if sequence.rank == 2:
        return sequence.reshaped(1, *sequence.shape)
    sequence = sequence if is_time_major else sequence.transposed((1, 0, 2))
    if is_reversed:
        return sequence.window((sequence.shape[0] - 1, 0, 0), sequence.shape, (-1, 1, 1))
    return sequence


def stacked(parts: Sequence[Values]) -> Values:
    """Joins parts of one shape along their first axis."""
    arrays = [part for part in parts if not isinstance(part, View)]
    if len(arrays) == len(parts):
        return np.concatenate(arrays)
    views = [as_view(part) for part in parts]
    widest = max((view.dtype for view in views), key=lambda dtype: dtype.bits)
    stack = temporary(widest, (len(views), *views[0].shape))
    for position, view in enumerate(views):
        stack.at(0, position).assign(view.converted(widest, lambda value: value.cast(widest)))
    return stack.reshaped(len(views) * views[0].shape[0], *views[0].shape[1:])


def float32_ratio(input_scale: float, weights: Operand, output_scale: float) -> Array:
    """The multipliers of references that form them in float32 throughout."""
    assert weights.quant
    with np.errstate(over="ignore"):
        return np.nan_to_num(weights.quant.scales * input_scale / output_scale)


@dataclass(frozen=True, eq=False)
class Scaling:
    """How a layer's integer sums become its outputs."""

    input_zero_point: int
    # For each matrix of the layer: one multiplier, or one for each row.
    multipliers: Sequence[Array]
    output_zero_point: int = 0


class Layer:
    """Matrices that multiply the same rows, side by side. Without `scaling` they are floats."""

    def __init__(
        self,
        matrices: Sequence[Operand],
        biases: Sequence[Operand | None] = (),
        scaling: Scaling | None = None,
        limits: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.filter_scales: Array | None = None
        if scaling is None and all(each.quant and each.is_constant for each in matrices):
            codes, scales = zip(*[factored_weights(each, axis=0) for each in matrices], strict=True)
            self.weights, self.filter_scales = stacked(codes), np.concatenate(scales)
        else:
            self.weights = stacked([centred_weights(each, scaling is None) for each in matrices])
        addends = [flat_values(each) for each in biases if each]
        self.bias = stacked(addends) if addends else None
        self.scaling, self.limits = scaling, limits

    def write(self, rows: View, output: View) -> None:
        if not output.size:
            return
        product = matrix_product(rows, self.weights, output)
        product = replace(
            product, bias=self.bias, limits=self.limits, filter_scales=self.filter_scales
        )
        if scaling := self.scaling:
            units = output.shape[-1] // len(scaling.multipliers)
            multipliers = [np.broadcast_to(each, units) for each in scaling.multipliers]
            product = replace(
                product,
                input_zero_point=scaling.input_zero_point,
                accumulator=DType.INT64 if rows.dtype is DType.INT16 else DType.INT32,
                multiplier=Multiplier.of(np.concatenate(multipliers)),
                output_zero_point=scaling.output_zero_point,
            )
        lowering().convolve(product)

    def __call__(self, rows: View) -> View:
        """The products, as float32 or int32."""
        dtype = DType.INT32 if self.scaling else DType.FLOAT32
        output = temporary(dtype, (*rows.shape[:-1], self.weights.shape[0]))
        self.write(rows, output)
        return output


def add_into(total: View, term: View) -> None:
    for index in total.indices():
        total[index] += term[index]


@dataclass(frozen=True, eq=False)
class Direction:
    """One pass over a sequence. Its operands are those whose names start with `prefix`."""

    operator: Operator
    input: Operand
    is_time_major: bool
    prefix: str = ""
    is_reversed: bool = False
    # A second sequence that has weights of its own.
    auxiliary: Operand | None = None

    def find(self, name: str) -> Operand | None:
        return next(iter(self.operator.operands.get(self.prefix + name, ())), None)

    def __getitem__(self, name: str) -> Operand:
        if (operand := self.find(name)) is None:
            raise Fault("operand-count", f"lacks the input '{self.prefix}{name}'")
        return operand

    @property
    def activation(self) -> str:
        return str(self.operator.options.get("fused_activation_function", "NONE"))

    def steps(self, sequence: View) -> View:
        return in_time_order(sequence, self.is_time_major, self.is_reversed)

    @property
    def batch(self) -> int:
        return self.steps(self.input).shape[1]

    @property
    def width(self) -> int:
        """How many values each step gives for a sample."""
        raise NotImplementedError

    def faults(self) -> Iterator[Fault]:
        raise NotImplementedError

    def run(self, output: View) -> None:
        """`output` has the input's order of axes."""
        raise NotImplementedError


class Recurrent(Operator):
    input: Slot[Operand]
    is_pure = False

    def target_faults(self, target: str) -> Iterator[Fault]:
        """Only LiteRT has integer weights under float activations."""
        if not self.runtimes.accepts(target, self.input.dtype):
            return
        if self.input.is_float:
            types = [DType.FLOAT32] + [DType.INT8] * (target == LITERT)
        else:
            types = [DType.INT8, DType.INT16]
        for slot, weights in self.bound():
            if not isinstance(slot.role, Weights):
                continue
            if (dtype := weights.tensor.dtype) not in types:
                yield target_fault(target, weights, f"is {dtype} under {self.input.dtype} inputs")
            elif (quant := weights.quant) and (quant.per_channel or quant.zero_point):
                yield target_fault(target, weights, f"has {quant}")

    def reads_whole_sequences(self) -> bool:
        is_time_major = bool(self.options.get("time_major"))
        return self.input.rank == 3 and self.input.shape[0 if is_time_major else 1] > 1


class Unidirectional(Recurrent):
    output: Slot[Operand]
    direction: ClassVar[Callable[..., Direction]]

    @property
    def forward(self) -> Direction:
        return type(self).direction(self, self.input, bool(self.options.get("time_major")))

    def check(self) -> Iterator[Fault]:
        return self.forward.faults()

    def shapes(self) -> Sequence[Shape]:
        return [(*self.input.shape[:-1], self.forward.width)]

    def emit(self) -> None:
        self.forward.run(self.output)


class Bidirectional(Recurrent):
    """An auxiliary input without weights is what the backward pass reads instead of the input."""

    auxiliary_input: Slot[Operand | None]
    outputs: Slot[list[Operand]]
    time_major: Option[bool]
    direction: ClassVar[Callable[..., Direction]]
    merge_outputs = Option(False)

    @property
    def directions(self) -> tuple[Direction, Direction]:
        has_weights = any(operands for name, operands in self.operands.items() if "_aux" in name)
        shared = self.auxiliary_input if has_weights else None
        second = self.input if has_weights else self.auxiliary_input or self.input
        direction = type(self).direction
        return (
            direction(self, self.input, self.time_major, "forward_", False, shared),
            direction(self, second, self.time_major, "backward_", True, shared),
        )

    def check(self) -> Iterator[Fault]:
        if auxiliary := self.auxiliary_input:
            auxiliary.expect_shape(*self.input.shape[:2], auxiliary.shape[2])
        for direction in self.directions:
            yield from direction.faults()

    def output_types(self) -> Sequence[DType]:
        return [self.input.dtype] * (1 if self.merge_outputs else 2)

    def shapes(self) -> Sequence[Shape]:
        widths = [direction.width for direction in self.directions]
        widths = [sum(widths)] if self.merge_outputs else widths
        return [(*self.input.shape[:2], width) for width in widths]

    def emit(self) -> None:
        forward, backward = self.directions
        first, last = self.outputs[0], self.outputs[-1]
        forward.run(first.window((0, 0, 0), (*first.shape[:2], forward.width)))
        start = last.shape[2] - backward.width
        backward.run(last.window((0, 0, start), (*last.shape[:2], backward.width)))
