"""Loading and saving models."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ringlet.errors import FormatError, OptionError
from ringlet.files import StrPath, reading, replacing
from ringlet.formats.reader import read
from ringlet.formats.schema import Content, Format
from ringlet.graph import Model
from ringlet.text import printable

ModelSource = Model | StrPath | bytes

# Smaller files are read whole, so that nothing which happens to them later can reach the model.
LEAST_MAPPED_BYTES = 256 << 20


def load(source: StrPath | bytes | bytearray | memoryview) -> Model:
    """Reads a .tflite or .circle model or an nnpackage, from a path or from bytes.

    The content decides which. A large file is mapped into memory: it may be replaced or deleted
    while the model is in use, but not written to.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return parse(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"cannot load {type(source).__name__}; give a path or bytes")
    content = model_bytes(source)
    with _naming(source):
        return read(content)


def loaded(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else load(source)


def parse(content: Content) -> Model:
    """The model of a file's content, which must not change afterwards."""
    return read(_unzipped(content))


def model_bytes(path: StrPath | bytes) -> Content:
    """Those of the .tflite or .circle file itself, wherever in a package it is."""
    if isinstance(path, bytes):
        return _unzipped(path)
    with reading(path), Path(model_file(path)).open("rb") as file:
        is_large = os.fstat(file.fileno()).st_size >= LEAST_MAPPED_BYTES
        content = mapped(file) if is_large else file.read()
    with _naming(path):
        return _unzipped(content)


def mapped(file: BinaryIO) -> memoryview:
    """The content of a file that is not empty. It stays readable once the file is closed."""
    import mmap

    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def model_file(path: StrPath) -> StrPath:
    """The path itself, unless it is an nnpackage's folder."""
    if not os.path.isdir(path):  # noqa: PTH112 - unlike Path's, this never raises
        return path
    from ringlet.formats.nnpackage import model_in_folder

    with _naming(path):
        return model_in_folder(Path(path))


def _unzipped(content: Content) -> Content:
    if content[:4] != b"PK\x03\x04":
        return content
    from ringlet.formats.nnpackage import model_in_archive

    return model_in_archive(content) or content


@contextmanager
def _naming(path: StrPath, action: str = "") -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{action}{printable(os.fspath(path))}: {error}") from None


def to_parts(model: Model, format: Format | str) -> list[Content]:
    """The model as a file of that format, in pieces that share memory with its constants.

    A .tflite file gets a QUANTIZE wherever TFLite's runtimes would miss a change of scale.
    """
    # Imported here so that programs that only read need not load the flatbuffers library.
    from ringlet.formats.writer import parts

    format = Format.named(format)
    if format is Format.TFLITE and _is_quantized(model):
        from ringlet.passes.portability import for_tflite

        model = for_tflite(model)
    return parts(model, format)


def to_bytes(model: Model, format: Format | str) -> bytes:
    """The model as a file of that format: "tflite" or "circle"."""
    return b"".join(to_parts(model, format))


def _is_quantized(model: Model) -> bool:
    tensors = (tensor for graph in model.graphs for tensor in graph.used_tensors())
    return any(tensor.quant and not tensor.is_constant for tensor in tensors)


def save(model: Model, path: StrPath, format: Format | None = None) -> None:
    """Writes the model atomically; by default as .tflite or .circle according to the suffix."""
    with _naming(path, "cannot write "):
        parts = to_parts(model, format or format_of(path))
    with replacing(path) as file:
        file.writelines(parts)


def format_of(path: StrPath) -> Format:
    """The format that `save` gives a file of this name."""
    try:
        return Format(Path(path).suffix.lower().removeprefix("."))
    except ValueError:
        raise OptionError(
            f"cannot tell which format to give {printable(os.fspath(path))}; "
            "end the name with .tflite or .circle"
        ) from None
