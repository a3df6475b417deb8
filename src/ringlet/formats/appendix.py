"""Bytes after the model proper: usually a zip archive of label files."""

import struct

from ringlet.formats.schema import ALIGNMENT, Content

_END_MARK = b"PK\x05\x06"
_END = struct.Struct("<12xII2x")  # the directory's size and position
_ENTRY_MARK = b"PK\x01\x02"
_ENTRY = struct.Struct("<28x3H8xI")  # the lengths of three trailing parts; the member's position
_ZIP64_MARK = b"PK\x06\x07"


def split_off(data: Content, model_end: int) -> bytes:
    """What follows the model and its padding. An archive becomes one that stands alone."""
    aligned_end = model_end + -model_end % ALIGNMENT
    return relocated(bytes(data[model_end:aligned_end]).lstrip(b"\0") + data[aligned_end:], 0)


def relocated(appendix: bytes, position: int) -> bytes:
    """The appendix as it must be to start at `position` of a file.

    An archive counts its positions from the start of the file, and the readers on Android rely on
    them. Anything other than a plain, sound archive is left as it is.
    """
    end = appendix.rfind(_END_MARK)
    if not 0 <= end <= len(appendix) - _END.size or appendix.endswith(_ZIP64_MARK, 0, end - 16):
        return appendix
    size, stated_start = _END.unpack_from(appendix, end)
    entry = end - size
    if entry < 0:
        return appendix
    shift = position + entry - stated_start
    positions = {end + 16: stated_start + shift}
    while entry + _ENTRY.size <= end and appendix.startswith(_ENTRY_MARK, entry):
        *lengths, member = _ENTRY.unpack_from(appendix, entry)
        positions[entry + _ENTRY.size - 4] = member + shift
        entry += _ENTRY.size + sum(lengths)
    if entry != end or not all(0 <= value < 1 << 32 for value in positions.values()):
        return appendix
    moved = bytearray(appendix)
    for place, value in positions.items():
        struct.pack_into("<I", moved, place, value)
    return bytes(moved)
