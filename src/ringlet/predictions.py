"""A model's outputs for a data set: naming, scoring and saving them."""

from __future__ import annotations

import os
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ringlet.data import DataOptions, DataSource, Samples
from ringlet.errors import OptionError
from ringlet.files import StrPath, replacing
from ringlet.graph import Array, Port
from ringlet.text import counted, printable

if TYPE_CHECKING:
    from ringlet.micro import Device
    from ringlet.runtime import Engine

SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class Predictions:
    ports: list[Port]
    # For each output, an array whose first axis counts samples.
    outputs: list[Array]
    labels: Array | None
    # The conversions that the samples went through.
    notes: list[str]

    @staticmethod
    def of(
        engine: Engine | Device, samples: DataSource | None, options: DataOptions | None = None
    ) -> Predictions:
        """Real values. A model without inputs needs no samples, and runs once."""
        if samples is None and not engine.inputs:
            pairs = zip(engine.outputs, engine.run(), strict=True)
            reals = [port.quant.dequantize(x) if port.quant else x for port, x in pairs]
            return Predictions(engine.outputs, [x[np.newaxis] for x in reals], None, [])
        if samples is None:
            raise OptionError(
                "the model has inputs, so it needs data; give it with the option samples"
            )
        data = Samples(samples, engine.inputs, options or DataOptions())
        result = engine.predict(data)
        outputs = result if isinstance(result, list) else [result]
        return Predictions(engine.outputs, outputs, data.labels, data.notes)

    def as_codes(self) -> Predictions:
        """With quantized outputs in the model's own types."""
        return replace(self, outputs=list(map(_codes, self.outputs, self.ports)))

    @property
    def count(self) -> int:
        return len(self.outputs[0]) if self.outputs else 0

    @property
    def names(self) -> list[str]:
        """The outputs' names, or their positions as NumPy writes them if names repeat."""
        names = [port.name for port in self.ports]
        return names if len(set(names)) == len(names) else _positional(len(names))

    @property
    def accuracy(self) -> float | None:
        """Top-1, where the data has class numbers and the only output has a score for each."""
        if self.labels is None or len(self.outputs) != 1 or self.labels.dtype.kind not in "iuf":
            return None
        scores, labels = self.outputs[0], self.labels.reshape(-1)
        if scores.ndim < 2 or scores.shape[-1] < 2 or scores.size != labels.size * scores.shape[-1]:
            return None
        if not np.isin(labels, np.arange(scores.shape[-1])).all():
            return None
        return float(np.mean(scores.argmax(axis=-1).reshape(-1) == labels))

    def save(self, path: StrPath) -> None:
        """As .npy if there is one output, or as .npz by name. Ragged ones are `name/sample`."""
        suffix = check_suffix(path, len(self.outputs))
        arrays: dict[str, Array] = {}
        names = (
            self.names if all(map(_is_member_name, self.names)) else _positional(len(self.ports))
        )
        for name, values in zip(names, self.outputs, strict=True):
            is_ragged = values.dtype == object
            arrays |= (
                {f"{name}/{n}": x for n, x in enumerate(values)} if is_ragged else {name: values}
            )
        if suffix == ".npy" and list(arrays) != names:
            raise OptionError("the output's shape differs between samples; save it as .npz")
        with replacing(path) as file:
            if suffix == ".npy":
                np.save(file, arrays[names[0]])
                return
            # `numpy.savez` takes names as keywords, so an output could not be called "file".
            with zipfile.ZipFile(file, "w") as archive:
                for name, values in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values)


def check_suffix(path: StrPath, outputs: int) -> str:
    suffix, name = Path(path).suffix.lower(), printable(os.fspath(path))
    if suffix not in SUFFIXES:
        raise OptionError(f"cannot tell which format to give {name}; end it with .npy or .npz")
    if suffix == ".npy" and outputs != 1:
        raise OptionError(
            f"the model has {counted(outputs, 'output')}, and {name} holds one; save them as .npz"
        )
    return suffix


def _positional(count: int) -> list[str]:
    return [f"arr_{position}" for position in range(count)]


def _is_member_name(name: str) -> bool:
    """Whether it is safe in an archive that someone may unpack."""
    parts = name.replace("\\", "/").split("/")
    return name.isprintable() and len(name) < 4096 and not {"", ".."} & set(parts)


def _codes(values: Array, port: Port) -> Array:
    if port.quant is None:
        return values
    if values.dtype == object:
        return np.fromiter((_codes(each, port) for each in values), object)
    return port.quant.quantize(values, port.dtype, len(port.shape))
