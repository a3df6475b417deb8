"""Writing nnpackages, which ONE's runtime loads."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ringlet.errors import FileError
from ringlet.files import StrPath, replacing
from ringlet.formats import Format, identify, nnpackage
from ringlet.formats.archives import write_archive
from ringlet.formats.schema import Content
from ringlet.graph import Model
from ringlet.storage import load, model_bytes, to_parts
from ringlet.text import printable


def pack(model: Model | StrPath, destination: StrPath) -> None:
    """Writes a folder, or an archive if the name ends in .zip. The model takes that name.

    A model's file goes in unchanged, and a `Model` as .circle.
    """
    if isinstance(model, Model):
        parts = to_parts(model, Format.CIRCLE)
    else:
        load(model)
        parts = [model_bytes(model)]
    path = Path(os.path.abspath(destination))  # noqa: PTH100 - a link keeps its own name
    is_archive = path.suffix.lower() == ".zip"
    name = path.stem if is_archive else path.name
    files = nnpackage.contents(name, parts, identify(parts[0]))
    if is_archive:
        with replacing(path) as file:
            write_archive(file, {f"{name}/{member}": files[member] for member in files})
        return
    # A new package appears whole or not at all. In an old one, other files stay.
    is_new = not os.path.lexists(path)
    folder = path.with_name(f".ringlet-{os.urandom(8).hex()}.tmp") if is_new else path
    try:
        _write_files(folder, files)
        if is_new:
            folder.rename(path)
    except OSError as error:
        found = f"cannot make the folder {printable(os.fspath(destination))}: {error.strerror}"
        raise FileError(f"{found}; choose another name") from error
    finally:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)


def _write_files(folder: Path, files: Mapping[str, list[Content]]) -> None:
    for member, parts in files.items():
        (folder / member).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / member) as file:
            file.writelines(parts)
