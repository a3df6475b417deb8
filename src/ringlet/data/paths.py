"""Chooses the reader for a path."""

import os
from pathlib import Path

from ringlet.data import binary
from ringlet.data.npy import open_npy, open_npz
from ringlet.data.options import FORMATS
from ringlet.data.sample_files import IMAGE_SUFFIXES, open_directory, open_list, open_sample
from ringlet.data.source import Reading, Source, reading_file
from ringlet.data.stacks import StackSource
from ringlet.data.table import open_csv
from ringlet.errors import DataError
from ringlet.text import one_of

_FORMAT_BY_SUFFIX = {
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".txt", ".lst", ".list"), "list"),
    **dict.fromkeys((".bin", ".raw", ".dat", ".data"), "binary"),
    **dict.fromkeys(IMAGE_SUFFIXES, "image"),
}


def open_path(path: Path, reading: Reading) -> Source:
    numbered = binary.numbered_files(path, len(reading.ports))
    if not os.path.lexists(path) and os.path.lexists(numbered[0]):
        return open_sample(numbered, reading)
    with reading_file(path, "path", ValueError):
        path.stat()
    if not (path.is_dir() or path.is_file()):
        raise DataError(f"{reading.name} can be read only once; save the data to a file first")
    apparent = "directory" if path.is_dir() else _FORMAT_BY_SUFFIX.get(path.suffix.lower())
    match reading.options.format or apparent:
        case "npy":
            return StackSource(reading, lambda: open_npy(path), from_file=True)
        case "npz":
            return StackSource(reading, lambda: open_npz(path), from_file=True)
        case "hdf5":
            from ringlet.data.hdf5 import open_hdf5

            return open_hdf5(path, reading)
        case "csv":
            return open_csv(path, reading)
        case "list":
            return open_list(path, reading)
        case "directory":
            return open_directory(path, reading)
        case "binary" | "image":
            return open_sample([path], reading)
    raise DataError(
        f"the name {reading.name} does not tell its format; "
        f"set the data format to {one_of(FORMATS)}"
    )
