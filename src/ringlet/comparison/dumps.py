"""Checks the tensors that a device or another runtime computed, code by code."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ringlet.comparison.pairing import prepared
from ringlet.data.source import reading_file
from ringlet.errors import DataError
from ringlet.files import StrPath
from ringlet.graph import Array, Tensor
from ringlet.graph.origin import origin
from ringlet.quantizer.source import alone
from ringlet.runtime import compile
from ringlet.storage import ModelSource, loaded
from ringlet.text import quoted


@dataclass(frozen=True)
class TensorDifference:
    index: int | None
    operator: str
    name: str
    # The share of its elements that differ, and the greatest difference: in steps, for codes.
    differing: float
    largest: float


def compare_tensors(
    model: ModelSource, tensors: Mapping[str, ArrayLike] | StrPath, signature: str | None = None
) -> list[TensorDifference]:
    """For each result among `tensors`, in the order of execution, how it differs from Ringlet's.

    `tensors` is a mapping or a .npz file, with one inference's inputs and any results, by their
    names and in the model's own types. Names that several tensors have are passed over.
    """
    graph = prepared(loaded(model), signature, {}).graph
    writers = graph.producers()
    counts = Counter(tensor.name for tensor in [*graph.inputs, *writers])
    dump = _read(tensors, set(counts))
    for tensor in (each for each in graph.inputs if each.name not in dump):
        raise DataError(f"the tensors lack the input {quoted(tensor.name)}; add it under that name")
    shown = [tensor for tensor in writers if tensor.name in dump and counts[tensor.name] == 1]
    if not shown:
        raise DataError("the tensors hold no layer's result; name them as `ringlet inspect` does")
    engine = compile(alone(replace(graph, outputs=shown)))
    results = engine.run(*(_fitted(dump, each, each.shape) for each in graph.inputs))
    differences = []
    for tensor, ours in zip(shown, results, strict=True):
        theirs, node = _fitted(dump, tensor, ours.shape), writers[tensor]
        differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))
        gaps = np.abs(ours[differs].astype(np.complex128) - theirs[differs])
        share, place = gaps.size / max(ours.size, 1), origin(node)
        index, largest = place.position if place else None, float(gaps.max(initial=0))
        differences.append(TensorDifference(index, node.operator, tensor.name, share, largest))
    return differences


def _read(tensors: Mapping[str, ArrayLike] | StrPath, names: set[str]) -> dict[str, Array]:
    if isinstance(tensors, Mapping):
        return {name: np.asarray(tensors[name]) for name in names.intersection(tensors)}
    with (
        reading_file(Path(tensors), ".npz file", ValueError, EOFError, zipfile.BadZipFile),
        Path(tensors).open("rb") as file,
        np.lib.npyio.NpzFile(file) as archive,
    ):
        return {name: np.asarray(archive[name]) for name in names.intersection(archive)}


def _fitted(dump: dict[str, Array], tensor: Tensor, shape: tuple[int, ...]) -> Array:
    """A device's buffers are flat."""
    values = dump[tensor.name]
    if values.dtype != tensor.dtype.numpy or values.shape not in (shape, (np.prod(shape),)):
        raise DataError(
            f"{quoted(tensor.name)} is given as {values.dtype}{list(values.shape)}; "
            f"expected {tensor.dtype}{list(shape)}, or the same as a flat array"
        )
    return values.reshape(shape)
