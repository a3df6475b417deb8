"""Data sets with files for each sample: folders and ONE's lists."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ringlet.data import binary
from ringlet.data.npy import open_npy
from ringlet.data.records import Record, RecordSource
from ringlet.data.shapes import describe
from ringlet.data.source import Reading, Source, reading_file, text_lines
from ringlet.errors import DataError
from ringlet.graph import Array, Port
from ringlet.text import counted, printable, quoted

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")

# What operating systems leave in folders, besides names that start with a dot.
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


def open_sample(paths: Sequence[Path], reading: Reading) -> Source:
    """One sample, in a file for each input or one for all."""
    return RecordSource(reading, lambda: iter([_record(paths, reading)]), length=1)


def open_directory(folder: Path, reading: Reading) -> Source:
    with reading_file(folder, "folder"):
        files = sorted(_files_under(folder), key=_natural_order)
    chosen = (
        [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
        or [path for path in files if path.suffix.lower() == ".npy"]
        or [path for path in files if path.parent == folder]
    )
    if len(chosen) < len(files):
        example = quoted(str(min(set(files) - set(chosen)).relative_to(folder)))
        reading.note(f"{counted(len(files) - len(chosen), 'file')} left out, such as {example}")
    labels = None
    if all(path.parent.parent == folder and path.parent.name.isdecimal() for path in chosen):
        labels = np.array([int(path.parent.name) for path in chosen])
    return RecordSource(
        reading, lambda: (_record([path], reading) for path in chosen), len(chosen), labels
    )


def open_list(path: Path, reading: Reading) -> Source:
    def samples() -> Iterator[list[Path]]:
        for number, line in enumerate(text_lines(path), start=1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield _listed(line.strip(), path.parent, f"{reading.name}, line {number}", reading)

    length = sum(1 for _ in samples())
    return RecordSource(reading, lambda: (_record(paths, reading) for paths in samples()), length)


def _files_under(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.lower() in _LITTER:
            continue
        if path.is_dir():
            yield from _files_under(path, ancestors | {real})
        elif path.is_file() or not path.exists():
            # A broken link is a missing sample, reported when it is read.
            yield path


def _natural_order(path: Path) -> tuple[str, Path]:
    """Puts 2.bin before 10.bin."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path


def _listed(line: str, folder: Path, place: str, reading: Reading) -> list[Path]:
    if (whole := _find(line, folder, place)) is not None:
        return [whole]
    try:
        names = next(csv.reader([line.replace("\t", " ")], delimiter=" ", skipinitialspace=True))
    except csv.Error as error:
        raise DataError(f"{place} is no list of files ({error}); check the data format") from error
    paths = []
    for name in names:
        if (path := _find(name, folder, place)) is None:
            raise DataError(
                f"{place}: there is no file {quoted(name)} beside the list or in the working "
                "directory; list one sample's files on each line, or set the data format to csv "
                "if the lines hold numbers"
            )
        paths.append(path)
    if len(paths) not in (1, len(reading.ports)):
        raise DataError(
            f"{place} names {len(paths)} files, but the model takes {describe(reading.ports)}; "
            "name one file for each input, or one for all"
        )
    return paths


def _find(name: str, folder: Path, place: str) -> Path | None:
    # Path.is_file would raise on a line too long to be a name.
    found = [path for path in (folder / name, Path(name)) if os.path.isfile(path)]  # noqa: PTH113
    if len(found) == 2 and not found[0].samefile(found[1]):
        raise DataError(
            f"{place}: {quoted(name)} is both beside the list and in the working directory; "
            "write the full path"
        )
    return found[0] if found else None


def _record(paths: Sequence[Path], reading: Reading) -> Record:
    place = printable(" ".join(map(str, paths)))
    shares = [reading.ports] if len(paths) == 1 else [[port] for port in reading.ports]
    arrays: list[Array] = []
    native: list[int] = []
    for path, ports in zip(paths, shares, strict=True):
        if _has_header(path) and reading.options.format != "binary":
            arrays.append(_read_array(path, ports, reading))
        else:
            native += range(len(arrays), len(arrays) + len(ports))
            arrays += _read_binary(path, ports)
    return Record(place, arrays, native)


def _has_header(path: Path) -> bool:
    return path.suffix.lower() in (".npy", *IMAGE_SUFFIXES)


def _read_binary(path: Path, ports: Sequence[Port]) -> list[Array]:
    place = printable(str(path))
    with reading_file(path, "binary sample"):
        binary.check_size(path.stat().st_size, ports, place)
        return binary.decode(path.read_bytes(), ports, place)


def _read_array(path: Path, ports: Sequence[Port], reading: Reading) -> Array:
    if len(ports) > 1:
        raise DataError(
            f"{printable(str(path))} can feed one input, but the model takes {describe(ports)}; "
            "give a list file that names a file for each input on each line"
        )
    if path.suffix.lower() == ".npy":
        with open_npy(path) as array:
            return array[...]
    from ringlet.data.images import read_image

    return read_image(path, ports[0], reading)
