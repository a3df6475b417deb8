"""Zip archives whose stored members can be used where they lie."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from ringlet.formats.schema import ALIGNMENT, Content

# A member's own header ends with the lengths of its name and its extra fields.
_HEADER = struct.Struct("<26xHH")
# The extra field with which Android's tools align a member: its number, length and the alignment.
_PADDING_FIELD, _PADDING = 0xD935, struct.Struct("<3H")
_ZIP64_FIELD_BYTES = 20


class _Stream(io.RawIOBase):
    """Unlike BytesIO, it does not copy the content."""

    def __init__(self, content: Content) -> None:
        self._content, self._position = memoryview(content), 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("a position lies before its start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        part = self._content[self._position :][: None if size < 0 else size]
        self._position += len(part)
        return bytes(part)


class Archive(zipfile.ZipFile):
    def __init__(self, content: Content) -> None:
        stream: Any = _Stream(content)
        super().__init__(stream)
        self._content = memoryview(content)

    def content(self, member: zipfile.ZipInfo) -> Content:
        """A view of the archive, unless the member is compressed."""
        with self.open(member) as file:
            if member.compress_type != zipfile.ZIP_STORED:
                return file.read(member.file_size)
        lengths = _HEADER.unpack_from(self._content, member.header_offset)
        start = member.header_offset + _HEADER.size + sum(lengths)
        view = self._content[start : start + member.file_size]
        if zlib.crc32(view) != member.CRC:
            raise zipfile.BadZipFile(f"the checksum of {member.filename!r} is wrong")
        return view


def write_archive(file: BinaryIO, members: Mapping[str, Sequence[Content]]) -> None:
    """Each member is given in parts, and is stored aligned."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, parts in members.items():
            # With no date, the same members give the same archive.
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            is_large = sum(map(len, parts)) > zipfile.ZIP64_LIMIT
            start = file.tell() + _HEADER.size + len(name.encode()) + _PADDING.size
            padding = bytes(-(start + is_large * _ZIP64_FIELD_BYTES) % ALIGNMENT)
            member.extra = _PADDING.pack(_PADDING_FIELD, 2 + len(padding), ALIGNMENT) + padding
            with archive.open(member, "w", force_zip64=is_large) as stream:
                stream.writelines(parts)
