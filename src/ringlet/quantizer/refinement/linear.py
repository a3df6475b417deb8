"""Convolutions and matrix products as linear regressions: rows of inputs times a matrix."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ringlet.graph import Array, Node
from ringlet.ops.convolution import Conv2D
from ringlet.ops.core import ACTIVATION_RANGES, Operator, Window, bind
from ringlet.ops.fully_connected import FullyConnected
from ringlet.runtime.tasks import mapped_ahead

# So many elements stay in the cache from one NumPy call to the next.
_CHUNK = 1 << 16
_ONE_TAP = Window(size=1, stride=1, dilation=1, count=1, before=0)


def chunks(count: int, size: int) -> Iterator[slice]:
    """Cuts `count` items, of `size` elements each, into runs that fit the cache."""
    step = _CHUNK // max(size, 1) + 1
    return (slice(start, start + step) for start in range(0, count, step))


def output_limits(operator: Operator) -> tuple[float, float]:
    """Those of a fused activation. A recurrent layer's is no clamp on its output."""
    name = operator.options.get("fused_activation_function") if operator.is_pure else None
    return ACTIVATION_RANGES.get(str(name), ACTIVATION_RANGES["NONE"])


class Linear:
    """A layer whose matrix is [groups, outputs of a group, taps times depth]."""

    def __init__(self, operator: Conv2D | FullyConnected) -> None:
        self.operator = operator
        self.channels = operator.weights.shape[operator.channel_axis]
        if isinstance(operator, Conv2D):
            self._windows, self._axes = operator.windows(), operator.weight_axes
            self._image = operator.input.shape[1:]
            self._depth = operator.filter_shape[3]
        else:
            self._windows, self._axes = (_ONE_TAP, _ONE_TAP), (0, 1)
            self._depth = operator.weights.shape[1]
            self._image = (1, 1, self._depth)
        self.groups = self._image[2] // self._depth

    @staticmethod
    def of(node: Node) -> Linear | None:
        operator = bind(node)
        if not isinstance(operator, Conv2D | FullyConnected):
            return None
        constants = [operator.weights, *([operator.bias] if operator.bias else [])]
        is_shuffled = isinstance(operator, FullyConnected) and operator.is_shuffled
        is_usable = operator.input.is_float and operator.output.size and not is_shuffled
        if is_usable and all(each.is_constant and each.is_float for each in constants):
            return Linear(operator)
        return None

    @cached_property
    def matrix(self) -> Array:
        return self.as_matrix(self.operator.weights.data)

    @cached_property
    def bias(self) -> Array:
        bias = self.operator.bias
        return bias.data.reshape(-1) if bias else np.zeros(self.channels, np.float32)

    def as_matrix(self, weights: Array) -> Array:
        return weights.transpose(self._axes).reshape(self.groups, self.channels // self.groups, -1)

    def as_weights(self, matrix: Array) -> Array:
        shape = [self.operator.weights.shape[axis] for axis in self._axes]
        return np.ascontiguousarray(matrix.reshape(shape).transpose(np.argsort(self._axes)))

    def column_channels(self) -> Array:
        """For [group, column], the place on the input's last axis that it reads."""
        taps = self.matrix.shape[2] // self._depth
        places = np.arange(self._image[2]).reshape(self.groups, self._depth)
        return np.asarray(np.tile(places, taps) % self.operator.input.shape[-1])

    def rows(self, inputs: Array, positions: Array) -> Array:
        """[group, position, column], for positions that count the outputs of all samples."""
        images = inputs.reshape(-1, *self._image)
        down, across = self._windows
        image, *corner = np.unravel_index(positions, (len(images), down.count, across.count))
        y, x = (
            at[:, None] * w.stride - w.before + np.arange(w.size) * w.dilation
            for at, w in zip(corner, self._windows, strict=True)
        )
        inner_y, inner_x = y.clip(0, self._image[0] - 1), x.clip(0, self._image[1] - 1)
        taps = images[image[:, None, None], inner_y[:, :, None], inner_x[:, None, :]]
        taps[(y != inner_y)[:, :, None] | (x != inner_x)[:, None, :]] = 0
        grouped = taps.reshape(len(positions), -1, self.groups, self._depth).transpose(2, 0, 1, 3)
        return np.ascontiguousarray(grouped).reshape(self.groups, len(positions), -1)

    def apply(self, inputs: Array, threads: int = 1) -> Array:
        """The layer's outputs for many samples. They do not depend on the number of threads."""
        images, matrix = inputs.reshape(-1, *self._image), self.matrix
        down, across = self._windows
        outputs = np.empty((len(images), down.count, across.count, self.channels), np.float32)
        is_depthwise = self.groups == self.channels > 1 and self._depth == 1
        multiply = self._by_channels if is_depthwise else self._by_matrices
        # A large matrix is worth reading only for many rows at a time.
        runs = list(chunks(len(images), outputs[0].size // (1 + matrix.size // _CHUNK)))
        bias, limits = np.tile(self.bias, across.count), output_limits(self.operator)

        @np.errstate(all="ignore")
        def compute(share: list[slice]) -> None:
            for run in share:
                part = outputs[run]
                multiply(self._patches(images[run]), matrix, part)
                part.reshape(-1, len(bias))[:] += bias
                part.clip(*limits, out=part)

        shares = [runs[first::threads] for first in range(min(threads, len(runs)))]
        for _ in mapped_ahead(compute, shares, threads, ahead=threads):
            pass
        return outputs.reshape(len(inputs), *self.operator.output.shape)

    def _patches(self, images: Array) -> Array:
        """A view: [image, y, x, tap down, tap across, channel]."""
        down, across = self._windows
        reach = [(w.size - 1) * w.dilation + 1 for w in self._windows]
        height, width = (
            max((w.count - 1) * w.stride + span, w.before + size)
            for w, span, size in zip(self._windows, reach, self._image, strict=False)
        )
        if (height, width) != self._image[:2]:
            padded = np.zeros((len(images), height, width, self._image[2]), np.float32)
            padded[:, down.before :, across.before :][:, : self._image[0], : self._image[1]] = (
                images
            )
            images = padded
        view: Array = sliding_window_view(images, (reach[0], reach[1]), axis=(1, 2))
        view = view[:, :: down.stride, :: across.stride, :, :: down.dilation, :: across.dilation]
        return view.transpose(0, 1, 2, 4, 5, 3)

    def _by_channels(self, patches: Array, matrix: Array, outputs: Array) -> None:
        taps = matrix.reshape(self.channels, -1).T.reshape(*patches.shape[3:5], 1, self.channels)
        # Repeated along a line, the weights let NumPy's inner loop run over all of it.
        lines = np.ascontiguousarray(np.repeat(taps, outputs.shape[2], axis=2))
        np.einsum("nyxijc,ijxc->nyxc", patches, lines, out=outputs)

    def _by_matrices(self, patches: Array, matrix: Array, outputs: Array) -> None:
        results = outputs.reshape(-1, self.groups, matrix.shape[1])
        for group, weights in enumerate(matrix):
            rows = patches[..., group * self._depth : (group + 1) * self._depth]
            np.matmul(rows.reshape(len(results), -1), weights.T, out=results[:, group])
