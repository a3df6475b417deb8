"""Follows the float model and the quantized one together, and corrects each layer in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ringlet.graph import Array, Node, Quantization, Tensor
from ringlet.quantizer import formulas
from ringlet.quantizer.constants import Encoder
from ringlet.quantizer.planning import Form, Plan
from ringlet.quantizer.refinement import fitting
from ringlet.quantizer.refinement.draft import EVERYTHING, Draft
from ringlet.quantizer.refinement.linear import Linear, chunks, output_limits
from ringlet.quantizer.refinement.observing import some_of
from ringlet.quantizer.refinement.walking import Values, computed_inputs, steps
from ringlet.schemes import Granularity

_WEIGHTS, _BIAS = 1, 2
_ROWS_PER_COLUMN, _FEWEST_ROWS, _MOST_ROWS, _MOST_ROW_ELEMENTS = 32, 8192, 16384, 6 << 20
_LEARNING_SHARE = 0.75
# Clamped outputs hide their errors, so one step of least squares falls short.
_REFITS = 2


def correct(
    draft: Draft, plan: Plan, inputs: list[Array], keep_state: bool, tick: Callable[[], None]
) -> None:
    """Replaces the plan's weights and biases by ones that make up for the errors before them."""
    graph, runner = draft.graph, draft.runner
    exact: Values = dict(zip(graph.inputs, inputs, strict=True))
    noisy = {t: _rounded(values.copy(), plan.forms.get(t)) for t, values in exact.items()}
    for node in steps(graph, exact, noisy):
        exact |= runner.run(node, exact, keep_state)
        read = _as_read(node, noisy, plan)
        layer = Linear.of(node) if node in draft.precisions else None
        if layer and layer.operator.weights.tensor not in draft.shared:
            source, result = layer.operator.input.tensor, node.outputs[0]
            _Correction(draft, plan, layer, read[source], exact[result]).write()
        simulated = runner.run(_with_rounded_constants(node, plan), read, keep_state)
        noisy |= {t: _rounded(values, plan.forms.get(t)) for t, values in simulated.items()}
        tick()


def _rounded(values: Array, form: Form | None) -> Array:
    """The nearest real values that the form holds. It overwrites the array."""
    if form is None or form.quant is None:
        return values
    scale, flat = np.float32(form.quant.scale), values.reshape(-1)
    low, high = (limit - form.quant.zero_point for limit in form.dtype.limits)
    for chunk in chunks(len(flat), 1):
        part = flat[chunk]
        part /= scale
        np.rint(part, out=part).clip(low, high, out=part)
        part *= scale
    return flat.reshape(values.shape)


def _as_read(node: Node, noisy: Values, plan: Plan) -> Values:
    read = {tensor: noisy[tensor] for tensor in computed_inputs(node)}
    for position, tensor in enumerate(node.inputs):
        form = plan.forms.get((node, position))
        if tensor and tensor in read and form != plan.forms.get(tensor):
            read[tensor] = _rounded(noisy[tensor].copy(), form)
    return read


def _with_rounded_constants(node: Node, plan: Plan) -> Node:
    """Only a linear layer takes the bias that the plan has added: others' is all zeros."""
    inputs, is_linear = list(node.inputs), Linear.of(node) is not None
    if is_linear:
        inputs += [None] * (_BIAS + 1 - len(inputs))
    for position, tensor in enumerate(inputs):
        if (tensor or is_linear) and (codes := plan.constants.get((node, position))):
            inputs[position] = Tensor.constant(codes.name, codes.real_values())
    return replace(node, inputs=inputs)


class _Correction:
    """Of one layer, given its noisy inputs and the float model's outputs."""

    def __init__(self, draft: Draft, plan: Plan, layer: Linear, inputs: Array, outputs: Array):
        self._plan, self._layer, self._node = plan, layer, layer.operator.node
        self._precision = draft.precisions[self._node]
        groups, _, columns = layer.matrix.shape
        outputs = outputs.reshape(-1, layer.channels)
        most = min(max(_ROWS_PER_COLUMN * columns, _FEWEST_ROWS), _MOST_ROWS)
        widest = max(groups * columns, layer.channels)
        positions = some_of(len(outputs), max(min(most, _MOST_ROW_ELEMENTS // widest), 64))
        self._samples = positions // (len(outputs) // len(inputs))
        self._rows = layer.rows(inputs, positions)
        self._centre = self._rows.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
        self._rows -= self._centre
        visible = draft.visible.get(self._node.outputs[0], EVERYTHING)
        self._low, self._high = (
            self._grouped(
                np.broadcast_to(np.clip(end, *output_limits(layer.operator)), (1, layer.channels))
            )
            for end in visible
        )
        self._wanted = self._grouped(outputs[positions]).clip(self._low, self._high)

    def write(self) -> None:
        if not (np.isfinite(self._wanted).all() and np.isfinite(self._centre).all()):
            return
        matrix = self._layer.matrix
        # The outputs where the inputs are at their mean. Changes of the matrix leave these alone.
        level = self._centre @ matrix.mT + self._grouped(self._layer.bias[None])
        samples = int(self._samples[-1]) + 1
        learning = int(np.searchsorted(self._samples, int(_LEARNING_SHARE * samples)))
        for _ in range(_REFITS):
            _, seen = self._outputs(matrix, level)
            errors = np.subtract(self._wanted, seen, out=seen)
            matrix = matrix + fitting.correction(self._rows, errors, learning)
        level = level + self._shift(matrix, level)
        weights = self._encoded_weights(matrix, self._bias(matrix, level))
        matrix = self._layer.as_matrix(weights.real_values())
        level = level + self._shift(matrix, level)
        source = self._input()
        assert source.quant and weights.quant
        scales = source.quant.scale * weights.quant.scales.astype(float)
        bias = Encoder({}).bias(self._bias(matrix, level), self._precision.scheme.bias, scales)
        self._plan.constants |= {(self._node, _WEIGHTS): weights, (self._node, _BIAS): bias}

    def _grouped(self, rows: Array) -> Array:
        grouped = rows.reshape(len(rows), self._layer.groups, -1).transpose(1, 0, 2)
        return np.ascontiguousarray(grouped, np.float32)

    def _input(self) -> Tensor:
        return self._plan.forms[self._node, 0].given_to(self._layer.operator.input.tensor)

    def _outputs(self, matrix: Array, level: Array) -> tuple[Array, Array]:
        """The sums, and what readers see of them. They are large, so nothing else is allocated."""
        sums = self._rows @ matrix.mT
        sums += level
        seen = np.maximum(sums, self._low)
        return sums, np.minimum(seen, self._high, out=seen)

    def _shift(self, matrix: Array, level: Array) -> Array:
        """The mean error, shrunk by how much it varies from one sample to the next."""
        sums, seen = self._outputs(matrix, level)
        is_seen = seen == sums
        errors = np.subtract(self._wanted, seen, out=seen)
        _, starts, counts = np.unique(self._samples, return_index=True, return_counts=True)
        means = np.add.reduceat(errors, starts, axis=1) / counts[:, None]
        mean = means.mean(axis=1, keepdims=True)
        doubt = means.var(axis=1, keepdims=True) / max(len(starts) - 1, 1)
        trust = np.maximum(1 - doubt / (mean**2 + 1e-60), 0)
        slope = np.maximum(is_seen.mean(axis=1, keepdims=True), 0.25)
        return np.asarray(trust * mean / slope, np.float32)

    def _bias(self, matrix: Array, level: Array) -> Tensor:
        planned = self._plan.constants[self._node, _BIAS]
        values = level - self._centre @ matrix.mT
        return Tensor.constant(planned.name, values.reshape(planned.shape))

    def _encoded_weights(self, matrix: Array, bias: Tensor) -> Tensor:
        layer, planned = self._layer, self._plan.constants[self._node, _WEIGHTS]
        dtype, axis = planned.dtype, layer.operator.channel_axis
        by_channel = self._precision.granularity is Granularity.CHANNEL
        real = Tensor.constant(planned.name, layer.as_weights(matrix))
        quant = formulas.fitted_to(
            real.real_values(), dtype, dtype.is_signed, axis if by_channel else None
        )

        def by_output(values: Array) -> Array:
            return self._grouped(np.broadcast_to(values, (1, layer.channels))).mT

        first, last = dtype.limits
        if dtype.bits < 8:
            scales = by_output(quant.scales) if by_channel else quant.scales
            scales = fitting.least_error_scales(self._rows, matrix, scales, last)
            quant = Quantization(scales, axis=quant.axis)
        least = Encoder({}).least_weight_scales(
            real, axis, bias, self._input(), self._precision.scheme
        )
        # The bias is corrected once more, and must still fit.
        quant = formulas.coarsened(quant, 1.5 * (least if by_channel else least.max()))
        zero_points = by_output(quant.zero_points)
        lowest = (-last if dtype.is_signed else first) - zero_points
        steps = matrix / by_output(quant.scales)
        codes = fitting.rounded(self._rows, steps, lowest, last - zero_points) + zero_points
        return replace(planned, quant=quant, data=layer.as_weights(codes).astype(dtype.numpy))
