"""How long an inference takes, in total and layer by layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ringlet.display import Report
from ringlet.errors import OptionError
from ringlet.graph import Array, Port
from ringlet.runtime import Engine
from ringlet.runtime.values import own_values

if TYPE_CHECKING:
    from ringlet.data import DataOptions, DataSource

T = TypeVar("T")

_FEWEST_RUNS, _MOST_LAYER_RUNS = 3, 1000
# One run says little of layers that take no longer than reading the clock.
_LEAST_LAYER_SECONDS = 0.005


@dataclass(frozen=True)
class LayerTiming:
    index: int | None
    operators: list[str]
    name: str
    shape: list[int]
    multiply_adds: int
    median_seconds: float
    # Whether the host runs it, although another device was asked for.
    is_on_host: bool


@dataclass(frozen=True, repr=False)
class Timing(Report):
    """Whole calls of `engine.run` from Python. Layers are timed apart, inside the native code."""

    isa: str
    threads: int
    runs: int
    median_seconds: float
    fastest_seconds: float
    p10_seconds: float
    p90_seconds: float
    multiply_adds: int
    arena_bytes: int
    layers: list[LayerTiming]


def benchmark(
    engine: Engine,
    samples: DataSource | None = None,
    options: DataOptions | None = None,
    *,
    seconds: float = 1.0,
    runs: int | None = None,
) -> Timing:
    """Times the first of the samples, or random values, for so many seconds or runs.

    A model with state is reset afterwards.
    """
    if not isinstance(engine, Engine):
        raise OptionError("benchmark takes an engine; give it the result of ringlet.compile")
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise OptionError(f"seconds is {seconds!r}; give a positive number")
    if runs is not None and not (isinstance(runs, Integral) and runs >= 1):
        raise OptionError(f"runs is {runs!r}; give a whole number, at least 1")
    inputs = (
        random_inputs(engine.inputs)
        if samples is None
        else first_inputs(engine.inputs, samples, options)
    )

    def timed() -> float:
        start = perf_counter()
        engine.run(*inputs)
        return perf_counter() - start

    # Warms the caches, wakes the threads, and compiles for the sample's shapes.
    list(_repeated(timed, seconds / 10, runs and 1))
    totals = np.fromiter(_repeated(timed, seconds, runs), float)
    median, fastest, p10, p90 = np.percentile(totals, [50, 0, 10, 90]).tolist()
    wanted = max(len(totals) // 4, int(_LEAST_LAYER_SECONDS / median))
    layer_runs = min(wanted + 1, _MOST_LAYER_RUNS)
    by_layer = np.median([engine.time_layers(inputs) for _ in range(layer_runs)], axis=0)
    engine.reset()
    layers = [
        LayerTiming(
            each.index,
            each.operators,
            each.name,
            each.shape,
            each.multiply_adds,
            time,
            each.is_on_host,
        )
        for each, time in zip(engine.layers, by_layer.tolist(), strict=True)
    ]
    work = sum(layer.multiply_adds for layer in layers)
    return Timing(
        engine.isa,
        engine.threads,
        len(totals),
        median,
        fastest,
        p10,
        p90,
        work,
        engine.arena_bytes,
        layers,
    )


def _repeated(action: Callable[[], T], seconds: float, runs: int | None) -> Iterator[T]:
    deadline = perf_counter() + seconds
    for done in count(1):
        yield action()
        if done == runs or (not runs and done >= _FEWEST_RUNS and perf_counter() > deadline):
            return


def random_inputs(ports: Sequence[Port]) -> list[Array]:
    rng = np.random.default_rng(0)

    def values(port: Port) -> Array:
        if port.dtype.is_float:
            return np.asarray(rng.random(port.shape), port.dtype.numpy)
        if port.quant and port.dtype.bits <= 16:
            low, high = port.dtype.limits
            return np.asarray(rng.integers(low, high + 1, port.shape), port.dtype.numpy)
        # Plain integers are often indices, and 0 is the one most likely to be in range.
        return np.zeros(port.shape, port.dtype.numpy)

    return list(map(values, ports))


def first_inputs(
    ports: Sequence[Port], source: DataSource, options: DataOptions | None
) -> list[Array]:
    from ringlet.data import DataOptions, Samples

    sample = next(iter(Samples(source, ports, options or DataOptions())))
    pairs = zip(ports, sample, strict=True)
    return [own_values(real[np.newaxis], port)[0, ...] for port, real in pairs]
