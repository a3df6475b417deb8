"""Checks of a command's output, made before any work."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ringlet.errors import FileError, OptionError
from ringlet.text import one_of, printable

MODEL_SUFFIXES = (".tflite", ".circle")
# A file that a command writes under one of these is never a sample of a folder or a list.
_NO_SAMPLES = (*MODEL_SUFFIXES, ".json", ".html", ".htm", ".npz", ".zip")
_LISTS = (".txt", ".lst", ".list")


def check_output(
    output: Path | None, suffixes: tuple[str, ...], *sources: str | Path | None
) -> None:
    """Refuses, before any work, a file that could not be written or would replace a source."""
    if output is None:
        return
    name = printable(str(output))
    if output.suffix.lower() not in suffixes:
        raise OptionError(
            f"cannot tell which format to give {name}; end the name with {one_of(suffixes)}"
        )
    if os.path.isdir(output):  # noqa: PTH112 - unlike Path's, these never raise
        raise FileError(f"cannot write {name}: it is a folder; name a file")
    if not os.path.isdir(output.parent):  # noqa: PTH112
        raise FileError(f"cannot write {name}: its folder does not exist; create it")
    if any(source and _is_part_of(output, Path(source)) for source in sources):
        raise OptionError(f"{name} is also an input, or part of one; give the output another name")


def _is_part_of(file: Path, source: Path) -> bool:
    """Whether an existing file is the source, or may be in that package, folder or list."""
    may_be_sample = file.suffix.lower() not in _NO_SAMPLES
    try:
        if file.samefile(source):
            return True
        if source.is_dir() and (may_be_sample or (source / "metadata" / "MANIFEST").is_file()):
            return any(map(source.samefile, file.resolve().parents))
        if may_be_sample and source.suffix.lower() in _LISTS and source.is_file():
            name = re.escape(os.fsencode(file.name))
            return bool(re.search(rb"(?<![\w.-])%s(?![\w.-])" % name, source.read_bytes()))
    except OSError:
        pass
    return False
