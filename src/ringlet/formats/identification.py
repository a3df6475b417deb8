"""Tells the format from the content, and says what a file is when it is no model."""

from ringlet.errors import FormatError
from ringlet.formats.schema import Content, Format
from ringlet.text import counted

_CONVERT = "convert the model to .tflite first"
_DOWNLOAD = "download the raw file, not the page that shows it"
_UNPACK = "unpack it and give the model inside"
_ORDER = "check the order of the arguments"

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to fetch the model itself",
    b"\x89HDF": f"an HDF5 file; if it holds a Keras model, {_CONVERT}",
    b"PK\x03\x04": f"a zip archive; {_UNPACK}, or if it is from Keras or PyTorch, {_CONVERT}",
    b"\x1f\x8b": f"a gzip archive; {_UNPACK}",
    b"\x93NUMPY": f"a NumPy array; {_ORDER}",
    b"GGUF": f"a GGUF file; {_CONVERT}",
}


def identify(content: Content) -> Format:
    data = bytes(content[:512])
    for format in Format:
        if data[4:8] == format.identifier:
            return format
    if not data:
        raise FormatError("the file is empty; download or export the model again")
    if impostor := _impostor(data):
        raise FormatError(f"this is no .tflite or .circle model but {impostor}")
    if len(data) < 8:
        raise FormatError(
            f"the file has only {counted(len(data), 'byte')}, so it is truncated or no model; "
            "download or export the model again"
        )
    raise FormatError(
        f"this is no .tflite or .circle model: bytes 4 to 7 are {data[4:8]!r} instead of "
        f"TFL3 or CIR0; check the path, or {_CONVERT}"
    )


def _impostor(data: bytes) -> str | None:
    for magic, description in _IMPOSTORS.items():
        if data.startswith(magic):
            return description
    if data.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html")):
        return f"an HTML page; {_DOWNLOAD}"
    # ONNX has no magic number, but opens with its version and then its producer or its graph.
    if len(data) > 8 and data[0] == 0x08 and 3 <= data[1] < 32 and data[2] in b"\x12\x3a":
        return f"an ONNX model, by the look of it; {_CONVERT}"
    return None
