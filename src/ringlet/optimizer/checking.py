"""Runs a model before and after rewriting, on the same inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ringlet.errors import ExecutionError
from ringlet.graph import Array, Model, Port
from ringlet.quantizer import running
from ringlet.quantizer.evaluation import ErrorMeter
from ringlet.quantizer.options import Options
from ringlet.quantizer.source import Entry, alone, entries
from ringlet.runtime import compile
from ringlet.runtime.tasks import Batch
from ringlet.runtime.values import own_values, real_values

_RANDOM_SAMPLES = 4


def differences(before: Model, after: Model, samples: Any, options: Options) -> dict[str, float]:
    """For each output, the root of its error's energy over that of its values."""
    called = entries(before)
    given = {} if samples is None else running.samples_by_entry(samples, called, options)
    found: dict[str, float] = {}
    for old, new in zip(called, entries(after), strict=True):
        batches = given[old].batches() if old in given else _random_batches(old.inputs)
        try:
            for port, difference in zip(old.outputs, _compared(old, new, batches), strict=True):
                found[port.name] = max(difference, found.get(port.name, 0.0))
        except ExecutionError as error:
            if samples is not None:
                raise
            remedy = "give real samples for the check, or turn it off"
            raise ExecutionError(f"on random inputs, {error}; {remedy}") from None
    return found


def _compared(old: Entry, new: Entry, batches: Iterable[Batch]) -> list[float]:
    engines = [compile(alone(entry.graph), cache=False) for entry in (old, new)]
    meters, misfits = [ErrorMeter() for _ in old.outputs], set()
    for batch in batches:
        codes = list(map(own_values, batch, old.inputs))
        for inputs in zip(*codes, strict=True) if batch else [()]:
            results = zip(old.outputs, *(engine.run(*inputs) for engine in engines), strict=True)
            for meter, (port, *pair) in zip(meters, results, strict=True):
                a, b = (real_values(each[np.newaxis], port) for each in pair)
                if a.shape == b.shape and np.array_equal(np.isfinite(a), np.isfinite(b)):
                    meter.add(a, b)
                else:
                    misfits.add(meter)
    return [math.inf if meter in misfits else _relative(meter) for meter in meters]


def _relative(meter: ErrorMeter) -> float:
    return math.sqrt(meter.noise / meter.signal if meter.signal else meter.noise)


def _random_batches(ports: list[Port]) -> Iterator[Batch]:
    rng = np.random.default_rng(0)

    def values(port: Port) -> Array:
        shape = (1, *port.shape)
        if port.quant:
            return port.quant.dequantize(rng.integers(*port.dtype.limits, port.shape))[np.newaxis]
        # Plain integers are often indices, and small ones are the most likely to be in range.
        return rng.normal(size=shape) if port.dtype.is_float else rng.integers(0, 2, shape)

    return (list(map(values, ports)) for _ in range(_RANDOM_SAMPLES))
