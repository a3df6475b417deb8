"""Writing several files that belong together."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ringlet.errors import FileError
from ringlet.files import StrPath, write_folder
from ringlet.micro.text import MARK
from ringlet.text import printable


def write_files(files: Mapping[str, str], directory: StrPath) -> list[Path]:
    """No file replaces an older one before all are written, nor ever one that a person wrote."""
    paths = [Path(directory, name) for name in files]
    try:
        foreign = [path for path in paths if path.exists() and not _is_generated(path)]
    except OSError as error:
        raise FileError(
            f"cannot write to {printable(str(directory))}: {error.strerror}; choose another folder"
        ) from error
    if foreign:
        raise FileError(
            f"{printable(str(foreign[0]))} exists and Ringlet did not write it; "
            "remove it, or choose another folder or name"
        )
    write_folder(directory, {name: [text.encode()] for name, text in files.items()})
    return paths


def _is_generated(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(200)
    return not start or MARK.encode() in start
