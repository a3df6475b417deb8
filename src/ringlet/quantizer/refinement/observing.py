"""What the values of each tensor look like, channel by channel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ringlet.graph import Array, DType, Graph, Tensor
from ringlet.quantizer.refinement.linear import chunks
from ringlet.quantizer.refinement.walking import NodeRunner, Values, steps

_KEPT_VALUES, _FEWEST_ROWS = 1 << 15, 128
# The extremes of so many samples tell how quickly a channel's tail falls off.
_TAIL = 8
_TRUST_IN_TAIL, _LEAST_MARGIN = 0.4, 0.5
_FLOORS = 2.0 ** np.linspace(-10, 0, 41)
# Between the ends of an 8-bit range.
STEPS = 255


@dataclass(frozen=True)
class Observation:
    """The last axis of each array counts channels."""

    # For each sample.
    lows: Array
    highs: Array
    # A random choice of rows, each of which stands for `weight` rows.
    rows: Array
    weight: float

    @staticmethod
    def of(values: Array) -> Observation:
        extremes = [_extremes(values[chunk]) for chunk in chunks(len(values), values[0].size)]
        lows, highs = map(np.concatenate, zip(*extremes, strict=True))
        rows = values.reshape(-1, values.shape[-1])
        chosen = some_of(len(rows), max(_KEPT_VALUES // rows.shape[1], _FEWEST_ROWS))
        return Observation(lows, highs, rows[chosen], len(rows) / len(chosen))

    def mapped(self, change: Callable[[Array], Array]) -> Observation:
        """`change` must keep each channel's values in their order."""
        return replace(
            self, lows=change(self.lows), highs=change(self.highs), rows=change(self.rows)
        )

    def scaled(self, gains: Array | float) -> Observation:
        return self.mapped(lambda values: np.asarray(values * gains, np.float32))

    def clipped(self, low: Array | float, high: Array | float) -> Observation:
        return self.mapped(lambda values: np.asarray(values.clip(low, high), np.float32))

    @property
    def activity(self) -> Array:
        """For each channel, from 0 if it was always zero to 1 if enough samples show its tail.

        With few samples none reaches 1, and so channels get more nearly the same room.
        """
        counts = np.count_nonzero(self.highs.astype(bool) | self.lows.astype(bool), axis=0)
        return np.asarray(np.minimum(counts / _TAIL, 1))

    @cached_property
    def cluster(self) -> float:
        """How many values are extreme together, as neighbours in a smooth image are."""
        low, high = np.median(self.lows, axis=0), np.median(self.highs, axis=0)

        def excess(values: Array) -> float:
            return float(np.square(values - values.clip(low, high), dtype=np.float64).sum())

        at_peaks = excess(np.minimum(self.lows, high)) + excess(np.maximum(self.highs, low))
        return max(excess(self.rows) * self.weight / at_peaks, 1.0) if at_peaks else 1.0

    @property
    def independent_rows(self) -> float:
        return len(self.rows) * self.weight / self.cluster

    def pooled_extremes(self) -> tuple[Array, Array]:
        """As `expected_extremes`, of all channels together."""
        count = self.rows.size * self.weight / self.cluster
        lows, highs = self.lows.min(axis=1), self.highs.max(axis=1)
        return -_extrapolated(-lows, count), _extrapolated(highs, count)

    @cached_property
    def expected_extremes(self) -> tuple[Array, Array]:
        """Those of each channel, with room for samples that were not seen. They include zero."""
        count = self.independent_rows
        return -_extrapolated(-self.lows, count), _extrapolated(self.highs, count)

    @cached_property
    def least_safe_reach(self) -> float:
        """The room that every channel should get, however quiet it has been.

        Some layers' channels answer to rare things, and then far exceed what their tails foretell.
        To see how often, each channel's greatest sample is foretold from its others.
        """
        peaks = np.sort(np.maximum(self.highs, -self.lows), axis=0)
        foretold = _extrapolated(peaks[:-1], self.independent_rows)
        floors = float(peaks.max()) * _FLOORS
        reaches = np.maximum(foretold, floors[:, None])
        clipping = self.cluster * np.square(np.maximum(peaks[-1] - reaches, 0))
        rounding = np.count_nonzero(self.rows, axis=0) * self.weight * (reaches / STEPS) ** 2 / 12
        return float(floors[(clipping + rounding).sum(axis=1).argmin()])


Observations = dict[Tensor, Observation]


def _extremes(values: Array) -> tuple[Array, Array]:
    lows = highs = values
    # Axis by axis, NumPy's inner loop runs over all later axes and not just the channels.
    while lows.ndim > 2:
        lows, highs = lows.min(axis=1), highs.max(axis=1)
    return lows, highs


def some_of(count: int, most: int) -> Array:
    """Ascending indices, one from each of at most `most` equal runs, and always the same."""
    if count <= most:
        return np.arange(count)
    # Multiples of the golden ratio never fall into step with the rows of an image.
    offsets = np.arange(most) * (math.sqrt(5) - 1) / 2 % 1
    return np.asarray((np.arange(most) + offsets) * (count / most), np.int64)


def _extrapolated(peaks: Array, count: float) -> Array:
    """Fits an exponential tail to the greatest few, and goes as far along it as pays.

    Each further scale of the tail divides the error of clipping by e, and adds to that of rounding
    all `count` values. Most real tails are lighter, so it goes only part of the way.
    """
    top = np.sort(np.maximum(peaks, 0), axis=0)[-_TAIL - 1 :].astype(np.float64)
    scale = (top[1:] - top[0]).sum(axis=0) / max(len(top) - 1, 1)
    odds = scale / (top[-1] + 1e-30) * 12 * STEPS**2 / count
    return np.asarray(top[-1] + scale * np.maximum(_TRUST_IN_TAIL * np.log1p(odds), _LEAST_MARGIN))


def observe(
    graph: Graph,
    inputs: list[Array],
    runner: NodeRunner,
    keep_state: bool,
    tick: Callable[[], None],
) -> Observations:
    """Of all float tensors that hold values and stay finite."""
    observations: Observations = {}

    def record(values: Values) -> Values:
        for tensor, array in values.items():
            if tensor.dtype is DType.FLOAT32 and tensor.size:
                found = Observation.of(array if tensor.rank else array[:, None])
                if np.isfinite(found.lows).all() and np.isfinite(found.highs).all():
                    observations[tensor] = found
        return values

    values = record(dict(zip(graph.inputs, inputs, strict=True)))
    for node in steps(graph, values):
        values |= record(runner.run(node, values, keep_state))
        tick()
    return observations
