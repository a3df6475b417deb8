"""ONE's nnpackage: a folder or a zip archive with a model, and a manifest that names it."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from ringlet.errors import FileError, FormatError
from ringlet.formats.archives import Archive
from ringlet.formats.schema import Content, Format
from ringlet.text import counted, printable, quoted

MANIFEST = "metadata/MANIFEST"

_MOST_MANIFEST_BYTES, _MOST_UNPACKED_BYTES = 1 << 20, 1 << 31
# Weights hardly compress, so beyond a modest size a member may be only so many times its archive.
_MODEST_BYTES, _MOST_EXPANSION = 64 << 20, 100
_AGAIN = "pack the model again"


def model_in_folder(folder: Path) -> Path:
    manifest = _inside(folder, MANIFEST)
    try:
        with manifest.open("rb") as file:
            return _inside(folder, _model_name(file.read(_MOST_MANIFEST_BYTES + 1)))
    except OSError as error:
        raise FileError(f"cannot read {printable(str(manifest))}: {error.strerror}") from error


def _inside(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise FormatError(f"{quoted(name)} is a link out of the package; copy the file into it")
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path's, this never raises
        raise FileError(
            f"cannot read {printable(str(folder))}: it is a folder without {quoted(name)}; "
            "name a model's file, or a whole nnpackage"
        )
    return path


def model_in_archive(data: Content) -> Content | None:
    """None if the archive is no package. It may hold the package's folder, or what is in that."""
    try:
        with Archive(data) as archive:
            # Some of Windows' tools write its own separator.
            members = {
                PurePosixPath(each.filename.replace("\\", "/")): each for each in archive.infolist()
            }
            found = [path for path in members if path.match(MANIFEST) and len(path.parts) <= 3]
            if not found:
                return None
            if len(found) > 1:
                raise FormatError(
                    f"the archive holds {len(found)} packages; unpack it, and name one"
                )
            manifest = _content(archive, members[found[0]], _MOST_MANIFEST_BYTES)
            path = found[0].parent.parent / _model_name(manifest)
            if path not in members:
                raise FormatError(f"the package lacks {quoted(str(path))}; {_AGAIN}")
            limit = min(max(_MODEST_BYTES, _MOST_EXPANSION * len(data)), _MOST_UNPACKED_BYTES)
            return _content(archive, members[path], max(limit, len(data)))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        cause = printable(str(error))[:200]
        raise FormatError(f"the zip archive cannot be read ({cause}); {_AGAIN}") from None


def _content(archive: Archive, info: zipfile.ZipInfo, limit: int) -> Content:
    name = quoted(info.filename)
    if info.file_size > limit:
        found = f"{name} unpacks to {info.file_size:,} bytes, and the limit is {limit:,}"
        raise FormatError(f"{found}; if you trust the archive, unpack it and name the folder")
    # Only these stop unpacking at the stated size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"{name} is not stored or deflated; unpack it and name the folder")
    return archive.content(info)


def _model_name(manifest: Content) -> str:
    if len(manifest) > _MOST_MANIFEST_BYTES:
        raise FormatError(f"{MANIFEST} has over {_MOST_MANIFEST_BYTES:,} bytes; {_AGAIN}")
    try:
        fields = json.loads(bytes(manifest))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{MANIFEST} is not JSON: {error}; {_AGAIN}") from None
    match fields:
        case {"models": [_, _, *_] as names} if fields.get("model-connect"):
            found = f"the package connects {counted(len(names), 'model')}"
            raise FormatError(f"{found}; name the file of one")
        case {"models": [str(name), *_]}:
            # Windows' rules see every separator and root that any system does.
            path = PureWindowsPath(name)
            if path.anchor or ".." in path.parts or not name.isprintable():
                found = f"{MANIFEST} names {quoted(name)}, which is outside the package"
                raise FormatError(f"{found}; {_AGAIN}")
            return path.as_posix()
    raise FormatError(f'{MANIFEST} has no list of "models" with a name in it; {_AGAIN}')


def contents(name: str, model: list[Content], format: Format) -> dict[str, list[Content]]:
    """The files of a package in parts, by their paths in it, the manifest last."""
    file = f"{name}.{format.value}"
    version = {"major-version": "1", "minor-version": "2", "patch-version": "0"}
    manifest = version | {"configs": [], "models": [file], "model-types": [format.value]}
    return {file: model, MANIFEST: [json.dumps(manifest, indent=2).encode(), b"\n"]}
