"""Runs the quantized model beside the float one."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from ringlet.graph import Array, Model, Port
from ringlet.quantizer.options import Options
from ringlet.quantizer.report import ErrorReport
from ringlet.quantizer.running import Compiled
from ringlet.quantizer.source import Entry, entries
from ringlet.runtime.tasks import Batch
from ringlet.runtime.values import own_values, real_values


class ErrorMeter:
    def __init__(self) -> None:
        self.samples = self.values = self.rows = self.agreeing = 0
        self.absolute = self.largest = self.noise = self.signal = 0.0

    def add(self, expected: Array, found: Array) -> None:
        self.samples += len(expected)
        if expected.dtype == object:
            # Shapes that depend on data need not even agree.
            return
        if expected.dtype.kind == "f" and expected.ndim > 1 and expected.shape[-1] > 1:
            agrees = expected.argmax(axis=-1) == found.argmax(axis=-1)
            self.rows, self.agreeing = self.rows + agrees.size, self.agreeing + int(agrees.sum())
        is_finite = np.isfinite(expected) & np.isfinite(found)
        if not is_finite.all():
            expected, found = expected[is_finite], found[is_finite]
        signal = expected.real.astype(np.float64).reshape(-1)
        error = np.abs(found.real.reshape(-1) - signal)
        self.values += error.size
        self.absolute += float(error.sum())
        self.largest = max(self.largest, float(error.max(initial=0)))
        self.noise += float(np.einsum("i,i", error, error))
        self.signal += float(np.einsum("i,i", signal, signal))

    def report(self) -> ErrorReport | None:
        if not self.values:
            return None
        ratio = 10 * math.log10(self.signal / self.noise) if self.signal and self.noise else None
        agreement = self.agreeing / self.rows if self.rows else None
        return ErrorReport(
            self.samples, self.absolute / self.values, self.largest, ratio, agreement
        )


class QuantizedModel:
    """Judging and reporting run the same code, which is compiled when it is first needed."""

    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.entries, self._options = model, entries(model), options
        self._compiled: dict[Entry, Compiled] = {}

    def compiled(self, entry: Entry) -> Compiled:
        if entry not in self._compiled:
            self._compiled[entry] = Compiled.of(entry.graph, self._options)
        return self._compiled[entry]


def comparable(found: Array, port: Port, expected: Array) -> Array:
    """An output as real values, if the float model's are."""
    return real_values(found, port) if expected.dtype.kind == "f" else found


class Evaluation:
    """Of one entry point of the quantized model, given inputs and the float model's outputs."""

    def __init__(
        self,
        entry: Entry,
        compiled: Compiled,
        pairs: Iterable[tuple[Batch, Batch]],
        options: Options,
    ) -> None:
        self._entry = entry
        self._saturated, self._values = np.zeros((2, len(entry.inputs)), np.int64)
        self._expected: deque[Batch] = deque()
        errors = [ErrorMeter() for _ in entry.outputs]
        done = 0
        for _, outputs in compiled.results(self._codes(pairs)):
            expected = self._expected.popleft()
            for error, port, want, got in zip(
                errors, entry.outputs, expected, outputs, strict=True
            ):
                error.add(want, comparable(got, port, want))
            done += len(outputs[0]) if outputs else 0
            options.announce("comparing", done)
        self.errors = [error.report() for error in errors]

    @property
    def saturated(self) -> list[float | None]:
        """For each input, the share of values beyond its range."""
        pairs = zip(self._saturated.tolist(), self._values.tolist(), strict=True)
        return [saturated / values if values else None for saturated, values in pairs]

    def _codes(self, pairs: Iterable[tuple[Batch, Batch]]) -> Iterator[Batch]:
        for inputs, expected in pairs:
            self._expected.append(expected)
            ports = enumerate(self._entry.inputs)
            yield [self._encoded(i, port, inputs[i]) for i, port in ports]

    def _encoded(self, position: int, port: Port, values: Array) -> Array:
        if port.quant is None or values.dtype.kind != "f":
            return values
        (first, last), quant = port.dtype.limits, port.quant
        low, high = (quant.scale * (code - quant.zero_point) for code in (first - 1, last + 1))
        self._saturated[position] += np.count_nonzero((values < low) | (values > high))
        self._values[position] += values.size
        return own_values(values, port)
