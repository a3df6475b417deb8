"""The error and the range of one layer's result, gathered a few samples at a time."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ringlet.comparison.matching import Tap
from ringlet.comparison.results import Histogram, LayerComparison
from ringlet.comparison.tracing import Trace
from ringlet.graph import Array
from ringlet.graph.origin import origin
from ringlet.quantizer.probes import HUGE
from ringlet.quantizer.source import holds_codes
from ringlet.quantizer.visibility import Visible

# The histogram has this many bins across the representable range, and this many on each side.
_INNER_BINS, _OUTER_BINS = 40, 10
_MOST_BINNED_PER_SAMPLE = 2048
# Float32 resolves no more.
_MOST_DECIBELS = 140.0


def decibels(signal: float, noise: float) -> float | None:
    if not noise:
        return None
    return max(10 * math.log10(signal / noise), -_MOST_DECIBELS) if signal else -_MOST_DECIBELS


def _energy(values: Array) -> float:
    flat = values.reshape(-1)
    total = float(flat @ flat)
    if math.isfinite(total):
        return total
    wide = flat[np.isfinite(flat)].astype(np.float64)
    return float(wide @ wide)


def _limited(values: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """As `clip`, which is slow with a limit for each channel."""
    if np.ndim(low) == np.ndim(high) == 0:
        return np.asarray(np.clip(values, low, high))
    result = np.maximum(values, low)
    return np.asarray(np.minimum(result, high, out=result))


class LayerMeter:
    """Errors are in the float model's units. Ranges are in those of the codes, gains included."""

    def __init__(self, tap: Tap, gains: Array | None, visible: Visible) -> None:
        self.tap, self._gains = tap, gains
        self.values = self._clipped = 0
        # Sums of squares.
        self.signal = self.noise = self.clipping_noise = 0.0
        self._unclipped_noise = self._inherited_noise = 0.0
        self.low, self.high, self._largest = math.inf, -math.inf, 0.0
        self.step, self.limits = 0.0, (-math.inf, math.inf)
        if (quant := tap.tensor.quant) and holds_codes(tap.tensor):
            first, last = tap.tensor.dtype.limits
            self.step = quant.scale
            self.limits = (
                (first - quant.zero_point) * self.step,
                (last - quant.zero_point) * self.step,
            )
        self._held = [np.float32(end) / (1 if gains is None else gains) for end in self.limits]
        self._visible = visible if self.step and tap.tensor.rank else Visible()
        self._is_used = np.zeros(1 << 8 * tap.tensor.dtype.numpy.itemsize if self.step else 0, bool)
        self._peaks = np.zeros(tap.tensor.shape[-1:] or 1, np.float32)
        self._counts = np.zeros(_INNER_BINS + 2 * _OUTER_BINS, np.int64)

    @property
    def is_rescaled(self) -> bool:
        return self._gains is not None

    @property
    def own_noise(self) -> float:
        return self._unclipped_noise + self.clipping_noise

    @property
    def added_noise(self) -> float:
        """Its own, without the part by which refitted weights make up for earlier errors."""
        least = self.rounding_noise + self.clipping_noise
        return min(self.own_noise, self.noise, max(self.noise - self._inherited_noise, least))

    @property
    def noisiness(self) -> float:
        return self.noise / self.signal if self.signal else float(self.noise > 0)

    @property
    def weak_channel_steps(self) -> float:
        """How far from zero the weakest quarter of the channels reach. Dead ones do not count."""
        live = self._peaks[self._peaks > 0]
        return float(np.percentile(live, 25)) / self.step if len(live) > 1 else math.inf

    @property
    def rounding_noise(self) -> float:
        """What rounding every value to a step would cause."""
        spread = 1.0 if self._gains is None else float(np.mean(self._gains**-2.0))
        return self.values * spread * self.step**2 / 12

    def add(self, trace: Trace) -> None:
        tap = self.tap
        found, exact = trace.found[tap.tensor], trace.exact[tap.reference]
        local = trace.local[tap.reference] if tap.node else exact
        if tap.converted and tap.converted in trace.found:
            local = trace.found[tap.converted]
        with np.errstate(all="ignore"):
            exact, local = self._as_visible(exact), self._as_visible(local)
            held = _limited(local, *self._held) if self.step else local
            self._add_errors(found, exact, local, held)
            if self._add_range(exact, trace.count):
                # Earlier layers may have clipped these already, or pushed others out of range.
                excesses = local - held, exact - _limited(exact, *self._held)
                self.clipping_noise += min(map(_energy, excesses))
        if self.step and not self._is_used.all():
            codes = trace.codes[tap.tensor].reshape(-1)
            counts = np.bincount(codes.view(f"u{codes.itemsize}"), minlength=len(self._is_used))
            self._is_used |= counts > 0

    def _scaled(self, values: Array) -> Array:
        return values if self._gains is None else values * self._gains

    def _as_visible(self, values: Array) -> Array:
        """Limits the values that the codes cannot hold, as far as no reader would notice."""
        if self._visible == Visible():
            return values
        low, high, depth = self._visible
        floor = np.array(low, np.float32)
        if 0 < depth < math.inf:
            floor = np.maximum(floor, values.max(axis=-1, keepdims=True) - depth)
        if depth < math.inf:
            # Masks and fills are meant to saturate.
            floor = np.where(values <= -HUGE, np.inf, floor)
        return _limited(values, np.minimum(floor, self._held[0]), np.maximum(high, self._held[1]))

    def _add_errors(self, found: Array, exact: Array, local: Array, held: Array) -> None:
        error = found - exact
        self.values += error.size
        self.signal += _energy(exact)
        self.noise += _energy(error)
        error = self._scaled(error)
        self._largest = max(self._largest, -float(error.min()), float(error.max()))
        self._inherited_noise += _energy(local - exact)
        self._unclipped_noise += _energy(found - held)

    def _add_range(self, exact: Array, samples: int) -> bool:
        """Says whether any value is clipped."""
        scaled = self._scaled(exact)
        least, greatest = float(scaled.min()), float(scaled.max())
        self.low, self.high = min(self.low, least), max(self.high, greatest)
        if not self.step:
            return False
        low, high = self.limits[0] - self.step, self.limits[1] + self.step
        if is_clipped := least < low or greatest > high:
            self._clipped += int(np.count_nonzero((scaled < low) | (scaled > high)))
        rows = scaled.reshape(samples, -1, len(self._peaks))
        self._peaks = np.fmax(self._peaks, np.abs(rows[:, :: rows.shape[1] // 64 + 1]).max((0, 1)))
        self._add_to_histogram(scaled.reshape(samples, -1))
        return is_clipped

    def _add_to_histogram(self, exact: Array) -> None:
        # The stride must not fall in step with any axis.
        stride = exact.shape[1] // _MOST_BINNED_PER_SAMPLE + 1
        while math.gcd(stride, self.tap.tensor.size) > 1:
            stride += 1
        places = (exact[:, ::stride] - self.limits[0]) / self._bin_width
        # The ends of the range belong to the bins inside it.
        is_held = np.abs(places - _INNER_BINS / 2) < _INNER_BINS / 2 + self.step / self._bin_width
        places = np.where(is_held, places.clip(0, _INNER_BINS - 1), places) + _OUTER_BINS
        bins = np.fmin(np.fmax(places, 0), len(self._counts) - 1).astype(np.intp)
        self._counts += np.bincount(bins.reshape(-1), minlength=len(self._counts))

    @property
    def clipped(self) -> float:
        return self._clipped / self.values

    @property
    def _bin_width(self) -> float:
        return (self.limits[1] - self.limits[0]) / _INNER_BINS

    def result(self, blame: float) -> LayerComparison:
        tensor, node, is_coded = self.tap.tensor, self.tap.node, bool(self.step)
        place, margin = node and origin(node), _OUTER_BINS * self._bin_width
        histogram = Histogram(
            self.limits[0] - margin, self.limits[1] + margin, self._counts.tolist()
        )
        return LayerComparison(
            index=place.position if place else None,
            operator=node.operator if node else "input",
            name=self.tap.reference.name,
            dtype=tensor.dtype.value,
            shape=list(tensor.shape),
            own_db=decibels(self.signal, self.own_noise),
            accumulated_db=decibels(self.signal, self.noise),
            blame=blame,
            max_steps=self._largest / self.step if is_coded else None,
            clipped=self.clipped,
            codes_used=int(self._is_used.sum()) if is_coded else None,
            codes=1 << tensor.dtype.bits if is_coded else None,
            seen=(self.low, self.high),
            representable=self.limits if is_coded else None,
            histogram=histogram if is_coded else None,
            is_rescaled=self.is_rescaled,
        )
