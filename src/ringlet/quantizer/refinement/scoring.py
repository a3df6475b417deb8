"""Judges quantized models on the samples that were set aside, with the real integer kernels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ringlet.graph import Array
from ringlet.quantizer.evaluation import QuantizedModel, comparable
from ringlet.quantizer.reservoir import Subset
from ringlet.runtime.values import own_values

# Keeps the ratio of two errors finite where one is zero.
_NEGLIGIBLE = 1e-14


@dataclass(frozen=True)
class Score:
    """For each output: every sample's squared error, over the mean squared value."""

    noise: list[Array]

    @property
    def samples(self) -> int:
        return min(map(len, self.noise), default=1)

    def decibels(self, standard_errors: float = 0.0) -> float:
        """The signal-to-noise ratio of the worst output, less a margin for other samples.

        The margin is taken on the scale of decibels, where it grows as a few samples dominate.
        """
        worst = _NEGLIGIBLE
        for noise in self.noise:
            mean = noise.mean() + _NEGLIGIBLE
            worst = max(worst, mean * math.exp(standard_errors * _standard_error(noise) / mean))
        return -10 * math.log10(worst)

    def __add__(self, other: Score) -> Score:
        """On the samples of both."""
        return Score([np.concatenate(pair) for pair in zip(self.noise, other.noise, strict=True)])

    def relative_noise(self, other: Score, standard_errors: float = 1.0) -> float:
        """The mean over outputs, by default with a margin that makes it pessimistic."""
        ratios = []
        for own, theirs in zip(self.noise, other.noise, strict=True):
            base = theirs.mean() + _NEGLIGIBLE
            ratio = (own.mean() + _NEGLIGIBLE) / base
            ratios.append(ratio + standard_errors * _standard_error(own - ratio * theirs) / base)
        return float(np.mean(ratios)) if ratios else 1.0


def _standard_error(values: Array) -> float:
    return float(values.std()) / math.sqrt(len(values) - 1)


def score(quantized: QuantizedModel, subsets: Mapping[int, Subset]) -> Score:
    """`subsets` are by the entry's position."""
    noise = []
    for position, subset in subsets.items():
        entry = quantized.entries[position]
        codes = list(map(own_values, subset.inputs, entry.inputs))
        outputs = quantized.compiled(entry).outputs(codes)
        noise += [
            sample_noise(expected, comparable(found, port, expected))
            for port, expected, found in zip(entry.outputs, subset.outputs, outputs, strict=True)
            if expected.size
        ]
    return Score(noise)


def sample_noise(expected: Array, found: Array) -> Array:
    """For indices and truth values, the share that differ."""
    expected, found = expected.reshape(len(expected), -1), found.reshape(len(found), -1)
    if expected.dtype.kind != "f":
        return np.asarray((expected != found).mean(axis=1))
    is_finite = np.isfinite(expected) & np.isfinite(found)
    expected, found = (
        np.where(is_finite, each, 0).astype(np.float64) for each in (expected, found)
    )
    return np.asarray(np.square(found - expected).mean(axis=1) / (np.square(expected).mean() or 1))
