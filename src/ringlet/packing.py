"""Writing nnpackages, which ONE's runtime loads."""

from __future__ import annotations

import os
from pathlib import Path

from ringlet.files import StrPath, replacing, write_folder
from ringlet.formats import Format, identify, nnpackage
from ringlet.formats.archives import write_archive
from ringlet.graph import Model
from ringlet.storage import load, model_bytes, to_parts


def pack(model: Model | StrPath | bytes, destination: StrPath) -> None:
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
    else:
        write_folder(destination, files)
