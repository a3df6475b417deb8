"""Runs one entry point of a model over a data set, on all cores."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ringlet.data import Samples
from ringlet.errors import DataError
from ringlet.graph import Graph, reachable
from ringlet.ops.core import bind
from ringlet.quantizer.options import Options
from ringlet.quantizer.source import Entry, alone
from ringlet.runtime import Engine
from ringlet.runtime.arrays import joined
from ringlet.runtime.loader import Loader
from ringlet.runtime.source import open_source
from ringlet.runtime.tasks import Batch, core_count, mapped_ahead, pieces
from ringlet.text import one_of, quoted, suggestion

# Small enough for progress to show and for all cores to get a share.
_MOST_SAMPLES_PER_TASK = 64
_MOST_BYTES_PER_TASK = 8 << 20


def samples_by_entry(data: Any, called: list[Entry], options: Options) -> dict[Entry, Samples]:
    """With several signatures, `data` maps each one's name to its samples."""
    fed = [entry for entry in called if entry.inputs]
    keys = [entry.key for entry in called]
    is_keyed = isinstance(data, Mapping) and any(key in data for key in keys)
    if len(fed) == 1 and (not is_keyed or any(port.name in data for port in fed[0].inputs)):
        data = {fed[0].key: data}
    data = data if isinstance(data, Mapping) else {}
    choices = one_of(quoted(key or "") for key in keys)
    for entry in fed:
        if entry.key not in data:
            raise DataError(
                f"there are no samples for the signature {quoted(entry.key or '')}; "
                f"give a mapping that has samples under each name, {choices}"
            )
    for key in data.keys() - set(keys):
        remedy = suggestion(str(key), [each for each in keys if each]) or f"choose {choices}"
        raise DataError(f"there is no signature {quoted(str(key))}; {remedy}")
    return {entry: Samples(data[entry.key], entry.inputs, options.data_options) for entry in fed}


def engine_for(graph: Graph) -> Engine:
    """Compiling takes longer than most data sets do, and no one will run this code again."""
    isa = os.environ.get("RINGLET_ISA") or None
    source = open_source(alone(graph))
    return Engine(Loader(source, isa, threads=1, uses_cache=False, has_small_tiles=True), None, {})


def keeps_state(graph: Graph, options: Options) -> bool:
    """Samples are a stream, unless the only state is that of layers that see whole sequences."""
    if options.keep_state is not None:
        return options.keep_state
    operators = (bind(node) for each in reachable([graph]) for node in each.nodes)
    return not all(each.is_pure or each.reads_whole_sequences() for each in operators)


class Compiled:
    """A graph that is ready for data sets. Each starts from the initial state."""

    def __init__(self, graph: Graph, keep_state: bool, threads: int | None) -> None:
        self.engine, self._keep_state = engine_for(graph), keep_state
        self._threads = threads or core_count()

    @staticmethod
    def of(graph: Graph, options: Options) -> Compiled:
        return Compiled(graph, keeps_state(graph, options), options.threads)

    def results(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Batch]]:
        """Inputs and outputs, in the order of the samples. Reads only a little ahead."""
        engine = self.engine
        size = sum(4 * math.prod(port.shape) for port in engine.inputs + engine.outputs)
        tasks = pieces(batches, min(_MOST_BYTES_PER_TASK // (size + 1) + 1, _MOST_SAMPLES_PER_TASK))

        def run(task: Batch) -> tuple[Batch, Batch]:
            return task, run_batch(engine, task, self._keep_state)

        if engine.is_stateful:
            engine.reset()
            return map(run, tasks)
        return mapped_ahead(run, tasks, self._threads, ahead=2 * self._threads)

    def outputs(self, batch: Batch) -> Batch:
        """As `results`, for samples that fit in memory."""
        parts = (outputs for _, outputs in self.results([batch]))
        return [joined(each) for each in zip(*parts, strict=True)]


def run_batch(engine: Engine, batch: Batch, keep_state: bool) -> Batch:
    """Unless state is kept, each sample starts afresh."""
    if keep_state or not engine.is_stateful:
        return engine.run_batch(batch)
    outputs = []
    for index in range(len(batch[0])):
        engine.reset()
        outputs.append(engine.run(*[array[index, ...] for array in batch]))
    return [np.stack(arrays) for arrays in zip(*outputs, strict=True)]
