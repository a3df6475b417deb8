"""Real values in and out, for any number of samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from ringlet.data import Samples
from ringlet.graph import Array, DType, Graph, Model, Node, Port, Shape, Tensor
from ringlet.runtime.arrays import dense, empty, joined, size_in_bytes
from ringlet.runtime.inputs import OPEN
from ringlet.runtime.runner import Runner
from ringlet.runtime.tasks import Batch, core_count, mapped_ahead, pieces
from ringlet.runtime.values import own_values, real_values

# A task is long enough to hide what Python spends on it, and its data stays in the cache.
_CYCLES_PER_TASK = 6_000_000
_BYTES_PER_TASK = 1 << 19
_OPERATOR_TYPES = (DType.INT8, DType.UINT8, DType.INT16, DType.INT32)

Task = tuple[Runner, list[Runner | None], Batch]
# The runner for inputs of these shapes, and for each input that of its `quantizer`.
FindRunners = Callable[[tuple[Shape, ...]], tuple[Runner, list[Runner | None]]]


def quantizer(port: Port) -> Model | None:
    """The QUANTIZE operator itself, which is many times as fast as NumPy."""
    if port.quant is None or port.dtype not in _OPERATOR_TYPES:
        return None
    real = Tensor("real", DType.FLOAT32, port.shape)
    codes = Tensor(port.name, port.dtype, port.shape, port.quant)
    return Model([Graph([real], [codes], [Node("QUANTIZE", [real], [codes])])])


def predict(samples: Samples, find: FindRunners, in_order: bool) -> list[Array]:
    tasks = _tasks(samples.batches(), find)
    first = list(islice(tasks, 2))
    tasks = chain(first, tasks)
    cores = 1 if in_order or len(first) < 2 else core_count()
    runner, _, _ = first[0]
    outputs = [_Collector(port, samples.count) for port in runner.outputs]
    run = partial(_run, alone=cores > 1)
    for parts in mapped_ahead(run, tasks, cores, ahead=4 * cores) if cores > 1 else map(run, tasks):
        for output, part in zip(outputs, parts, strict=True):
            output.add(part)
    return [output.result() for output in outputs]


class _Collector:
    """Puts an output's parts straight into one array, while their count and shape allow it."""

    def __init__(self, port: Port, count: int | None) -> None:
        self._port, self._count = port, count or 0
        self._whole: Array | None = None
        self._filled = 0
        self._rest: list[Array] = []

    def add(self, part: Array) -> None:
        is_regular = part.dtype != object and not self._rest
        if self._whole is None and is_regular and len(part) < self._count:
            form = replace(self._port, dtype=DType.of(part), shape=part.shape[1:])
            self._whole = empty(form, self._count)
        end = self._filled + len(part)
        if (
            is_regular
            and self._whole is not None
            and self._whole[self._filled : end].shape == part.shape
        ):
            self._whole[self._filled : end] = part
            self._filled = end
        else:
            self._rest.append(part)

    def result(self) -> Array:
        front = [] if self._whole is None else [self._whole[: self._filled]]
        return joined(front + self._rest)


def _tasks(batches: Iterable[Batch], find: FindRunners) -> Iterator[Task]:
    for batch in batches:
        runner, quantizers = find(tuple(array.shape[1:] for array in batch))
        size = sum(map(size_in_bytes, runner.inputs + runner.outputs))
        step = 1 + int(min(_CYCLES_PER_TASK / (runner.cycles + 1), _BYTES_PER_TASK / (size + 1)))
        step += -step % runner.batch
        yield from ((runner, quantizers, piece) for piece in pieces([batch], step))


def _run(task: Task, alone: bool) -> Batch:
    runner, quantizers, arrays = task
    count = len(arrays[0])
    inputs = [
        operator.run_samples([dense(values)], count)[0] if operator else own_values(values, port)
        for values, port, operator in zip(arrays, runner.inputs, quantizers, strict=True)
    ]
    return list(map(real_values, runner.run_samples(inputs, count, alone), runner.outputs))


def without_batch_axis(values: Array, output: Port, inputs: list[Port]) -> Array:
    """An open first axis is a batch only if an input has one: it may count detections."""
    has_open_batch = any(port.shape_signature[:1] == (OPEN,) for port in inputs)
    first = output.shape_signature[:1]
    if not (first == (1,) or (first == (OPEN,) and has_open_batch)):
        return values
    if values.dtype != object:
        return values[:, 0] if values.shape[1:2] == (1,) else values
    if any(sample.shape[:1] != (1,) for sample in values):
        return values
    return np.fromiter((sample[0, ...] for sample in values), object)
