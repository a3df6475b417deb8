"""Matrix products whose outputs are wider than their inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ringlet.graph import DType, Node, Shape
from ringlet.kernel import Convolution, Expr, round_away
from ringlet.ops.core import (
    INT32,
    MATRICES,
    NOT_SCALAR,
    Fault,
    Input,
    Operand,
    Option,
    Output,
    Runtimes,
    activated,
    form_of,
    plain,
    quantized,
)
from ringlet.ops.fully_connected import FullyConnected
from ringlet.ops.matmul import BatchMatMul
from ringlet.ops.weighted import Values, matrix_product

# The rows and columns of a block of shuffled weights.
_ROWS, _COLUMNS = 4, 16


def _widens(node: Node, output_type: DType) -> bool:
    inputs = [each.dtype for each in node.present_inputs[:1]]
    outputs = [each.dtype for each in node.outputs[:1]]
    return inputs in ([DType.INT8], [DType.UINT8]) and outputs == [output_type]


@form_of(FullyConnected)
class WideFullyConnected(FullyConnected):
    """From 8 bits to int16, as inside early quantized LSTMs."""

    input = Input(quantized(DType.INT8, DType.UINT8), rank=NOT_SCALAR)
    output = Output(quantized(DType.INT16))
    weights_format = Option("DEFAULT", ("DEFAULT",))
    runtimes = Runtimes(litert="uint8 int16")

    @staticmethod
    def describes(node: Node) -> bool:
        return _widens(node, DType.INT16) and not ShuffledFullyConnected.describes(node)

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        if not self.bias:
            yield self.weights, "has no bias"

    def rounded_once(self, total: Expr, ratio: float) -> Expr:
        steps = round_away(total.cast(DType.FLOAT64) * ratio) + float(self.output.zero_point)
        return activated(steps, self.activation, self.output)


@form_of(FullyConnected)
class ShuffledFullyConnected(FullyConnected):
    """With `weights_format` SHUFFLED4x16INT8: signed weights, stored as uint8 in blocks of 4 by 16.

    The second output is working memory, which holds zeros.
    """

    input = Input(quantized(DType.UINT8), rank=NOT_SCALAR)
    output = Output(quantized(DType.INT16))
    workspace = Output(plain(DType.UINT8))
    weights_format = Option("SHUFFLED4x16INT8")
    runtimes = Runtimes(litert="uint8 int16")
    takes_epilogue = False

    @staticmethod
    def describes(node: Node) -> bool:
        return node.options.get("weights_format") == "SHUFFLED4x16INT8"

    def check(self) -> Iterator[Fault]:
        yield from super().check()
        units, depth = self.weights.shape
        if units % _ROWS or depth % _COLUMNS or not self.weights.is_constant:
            found = f"has shape {[units, depth]}; expected a constant in blocks of 4 by 16"
            yield self.weights.fault("shape", found)

    def shapes(self) -> Sequence[Shape]:
        return [*super().shapes(), self.input.shape]

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        if self.input.zero_point != 128 or self.is_per_channel or not self.bias:
            yield self.input, "lacks the zero point 128, a bias, or weights with one scale"
        if self.input.size // self.weights.shape[1] not in (1, 4):
            yield self.input, "has a batch of neither 1 nor 4"

    @cached_property
    def filter(self) -> Values:
        units, depth = self.weights.shape
        blocks = self.weights.data.view(np.int8).reshape(-1, depth // _COLUMNS, _ROWS, _COLUMNS)
        return blocks.transpose(0, 2, 1, 3).reshape(units, depth)

    def convolutions(self) -> Iterator[Convolution]:
        yield self.finished(matrix_product(self.input, self.filter, self.output), self.activation)

    def emit(self) -> None:
        super().emit()
        self.workspace.assign(0)


@form_of(BatchMatMul)
class IntegerBatchMatMul(BatchMatMul):
    """From int8 to int32: the sums of products of codes, whatever their scales and zero points."""

    input = Input(plain(DType.INT8), MATRICES)
    weights = Input(input, MATRICES, per_channel=True)
    output = Output(INT32)
    runtimes = Runtimes(litert="int8")

    @staticmethod
    def describes(node: Node) -> bool:
        return _widens(node, DType.INT32)

    def unsupported_forms(self, target: str) -> Iterator[tuple[Operand, str]]:
        yield from super().unsupported_forms(target)
        for operand in (self.input, self.weights):
            if operand.quant and operand.quant.zero_points.any():
                yield operand, "has a zero point under int32 sums"

    @cached_property
    def filter(self) -> Values:
        return self.weights.data if self.weights.is_constant else self.weights

    def finished(self, geometry: Convolution, activation: str = "NONE") -> Convolution:
        return replace(geometry, accumulator=DType.INT32, limits=DType.INT32.limits)
