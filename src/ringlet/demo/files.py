"""The demo's model and data, under the names that the manual's examples use."""

from __future__ import annotations

import io
import os
import zipfile
from pathlib import Path

from ringlet.errors import FileError
from ringlet.files import StrPath, read_file, write_folder
from ringlet.text import printable

MODEL = Path(__file__).with_name("digits.tflite")
# `calibration` holds training images; `x` and `y` are test images and their labels.
DATA = Path(__file__).with_name("digits.npz")


def write_files(folder: StrPath) -> list[Path]:
    """Writes net.tflite, samples.npy and test.npz, unless other files have those names."""
    files = {Path(folder, name): content for name, content in _contents().items()}
    for path, content in files.items():
        if os.path.lexists(path) and read_file(path) != content:
            raise FileError(f"{printable(str(path))} exists already; choose another folder")
    write_folder(folder, {path.name: [content] for path, content in files.items()})
    return list(files)


def _contents() -> dict[str, bytes]:
    test = io.BytesIO()
    with zipfile.ZipFile(DATA) as data, zipfile.ZipFile(test, "w") as archive:
        samples = data.read("calibration.npy")
        for name in ("x.npy", "y.npy"):
            # A bare ZipInfo has a fixed date, so that every call gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data.read(name))
    return {"net.tflite": MODEL.read_bytes(), "samples.npy": samples, "test.npz": test.getvalue()}
