"""ONE's headerless samples: each input's values in its own type, one input after another."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ringlet.data.shapes import describe
from ringlet.errors import DataError
from ringlet.files import StrPath, replacing
from ringlet.graph import Array, DType, Port


def check_size(size: int, ports: Sequence[Port], place: str) -> None:
    expected = sum(map(_size, ports))
    if size != expected:
        raise DataError(
            f"{place} has {size:,} bytes, but {describe(ports)} takes {expected:,}; "
            "store one sample in the input's own type, with no header"
        )


def decode(data: bytes, ports: Sequence[Port], place: str) -> list[Array]:
    check_size(len(data), ports, place)
    arrays, offset = [], 0
    for port in ports:
        stored = np.dtype(np.uint8) if port.dtype is DType.BOOL else port.dtype.numpy
        values = np.frombuffer(data, stored, math.prod(port.shape), offset)
        arrays.append(values.astype(port.dtype.numpy).reshape(port.shape))
        offset += _size(port)
    return arrays


def numbered_files(prefix: StrPath, count: int) -> list[Path]:
    """circle-interpreter's names for the files of so many inputs or outputs."""
    return [Path(f"{os.fspath(prefix)}{number}") for number in range(count)]


def write_numbered(prefix: StrPath, ports: Sequence[Port], outputs: Sequence[Array]) -> None:
    """A file for each port, with its samples one after another. All are written, or none."""
    with ExitStack() as files:
        paths = numbered_files(prefix, len(ports))
        for path, port, samples in zip(paths, ports, outputs, strict=True):
            file = files.enter_context(replacing(path))
            file.writelines(np.asarray(each, port.dtype.numpy).tobytes() for each in samples)
            file.flush()


def _size(port: Port) -> int:
    return math.prod(port.shape) * port.dtype.numpy.itemsize
