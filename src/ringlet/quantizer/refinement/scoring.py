"""Judges quantized models on the samples that were set aside, with the real integer kernels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ringlet.graph import Array, Model
from ringlet.quantizer import running
from ringlet.quantizer.evaluation import comparable
from ringlet.quantizer.options import Options
from ringlet.quantizer.reservoir import Subset
from ringlet.quantizer.source import entries
from ringlet.runtime.values import own_values

# Keeps the ratio of two errors finite where one is zero.
_NEGLIGIBLE = 1e-14


@dataclass(frozen=True)
class Score:
    """For each output: every sample's squared error, over the mean squared value."""

    noise: list[Array]

    @property
    def decibels(self) -> float:
        """The signal-to-noise ratio of the worst output."""
        return -10 * math.log10(max((each.mean() for each in self.noise), default=0) + _NEGLIGIBLE)

    def relative_noise(self, other: Score) -> float:
        """A pessimistic estimate: the mean over outputs, plus its standard error."""
        ratios = []
        for own, theirs in zip(self.noise, other.noise, strict=True):
            base = theirs.mean() + _NEGLIGIBLE
            ratio = (own.mean() + _NEGLIGIBLE) / base
            ratios.append(ratio + (own - ratio * theirs).std() / math.sqrt(len(own) - 1) / base)
        return float(np.mean(ratios)) if ratios else 1.0


def score(quantized: Model, set_aside: Mapping[int, Subset], options: Options) -> Score:
    """`set_aside` is by the entry's position."""
    noise = []
    for position, subset in set_aside.items():
        entry = entries(quantized)[position]
        codes = list(map(own_values, subset.inputs, entry.inputs))
        engine = running.engine_for(entry.graph)
        keep_state = running.keeps_state(entry.graph, options)
        outputs = running.outputs_for(engine, codes, keep_state, options.threads)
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
