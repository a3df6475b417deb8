"""The model behind an engine: known by its content, and parsed only if it must be compiled."""

from __future__ import annotations

import hashlib
import os
import weakref
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ringlet.errors import FileError, FormatError, OptionError
from ringlet.files import StrPath, reading
from ringlet.graph import Graph, Model, Quantization, Tensor
from ringlet.text import printable

ModelSource = Model | StrPath | bytes | bytearray | memoryview

_MOST_BYTES_KEPT = 1 << 20


class Source(Protocol):
    def digest(self) -> bytes: ...

    def model(self) -> Model:
        """A model that the caller may change."""


def open_source(model: ModelSource) -> Source:
    """Later changes to the argument have no effect on it."""
    if isinstance(model, Model):
        return _Objects(model.copy())
    if isinstance(model, bytes | bytearray | memoryview):
        return _Bytes(bytes(model))
    if not isinstance(model, str | os.PathLike):
        raise OptionError(f"cannot compile {type(model).__name__}; give a Model, a path or bytes")
    path = Path(model)
    with reading(path):
        if path.is_dir():
            from ringlet.storage import model_file

            path = Path(model_file(path))
        is_large = path.stat().st_size > _MOST_BYTES_KEPT
        return _File(path) if is_large else _Bytes(path.read_bytes(), path)


class _Bytes:
    def __init__(self, content: bytes | memoryview, path: Path | None = None) -> None:
        self._content, self._path = content, path

    def digest(self) -> bytes:
        return hashlib.sha256(self._content).digest()

    def model(self) -> Model:
        from ringlet.storage import parse

        try:
            return parse(self._content)
        except FormatError as error:
            if self._path is None:
                raise
            raise FormatError(f"{printable(str(self._path))}: {error}") from None


class _File:
    """Stays on disk, to save memory, and open, so that it may be deleted or replaced."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._digest = hashlib.file_digest(self._file, "sha256").digest()

    def digest(self) -> bytes:
        return self._digest

    def model(self) -> Model:
        with reading(self._path):
            content = _Bytes(self._read(), self._path)
        if content.digest() != self._digest:
            name = printable(str(self._path))
            raise FileError(f"{name} has changed since it was compiled; compile it again")
        return content.model()

    def _read(self) -> bytes | memoryview:
        from ringlet.storage import LEAST_MAPPED_BYTES, mapped

        if not os.fstat(self._file.fileno()).st_size:
            return b""
        # Threads and forks share the file's position, which a mapping does not use.
        content = mapped(self._file)
        return content if len(content) >= LEAST_MAPPED_BYTES else bytes(content)


class _Objects:
    def __init__(self, model: Model) -> None:
        self._model = model

    def digest(self) -> bytes:
        fingerprint = _Fingerprint()
        fingerprint.add([self._model.graphs, self._model.signatures])
        return fingerprint.hash.digest()

    def model(self) -> Model:
        return self._model.copy()


class _Fingerprint:
    """Takes in every field of every object, so that a new field cannot be forgotten."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256(b"objects")
        self._numbers: dict[Tensor | Graph, int] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, Tensor | Graph):
            is_new = value not in self._numbers
            self._mark("object", self._numbers.setdefault(value, len(self._numbers)))
            if is_new:
                self.add(vars(value))
        elif isinstance(value, np.ndarray):
            self._mark(value.dtype.str, value.shape)
            self.hash.update(np.ascontiguousarray(value).data)
        elif isinstance(value, Quantization):
            self.add((value.scales, value.zero_points, value.axis))
        elif is_dataclass(value):
            self.add(vars(value))
        elif isinstance(value, Mapping):
            self.add([item for pair in value.items() for item in pair])
        elif isinstance(value, list | tuple):
            self._mark("sequence", len(value))
            for item in value:
                self.add(item)
        else:
            self._mark("value", bytes(value) if isinstance(value, memoryview) else value)

    def _mark(self, kind: str, value: object) -> None:
        self.hash.update(f"{kind} {value!a}\n".encode())
