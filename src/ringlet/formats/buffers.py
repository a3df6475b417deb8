"""The data of a model that is being written. It follows the tables, and is never copied."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from ringlet.errors import FormatError
from ringlet.formats import constants
from ringlet.formats.encoder import Following, encode
from ringlet.formats.schema import ALIGNMENT, Content, Format, Record
from ringlet.graph import Array, Tensor

# A FlatBuffer ends at 2 GiB. With more data than this, buffers are found by offset and size.
MAX_INLINE_DATA = 2**31 - 2**27

_LENGTH_BYTES = 4


class Buffers:
    """Holds equal data once. Buffer 0 is the empty one of tensors that have no data."""

    def __init__(self) -> None:
        self._payloads: list[Content] = [b""]
        self._by_content: dict[bytes, int] = {}
        self._by_memory: dict[Hashable, int] = {}

    def add(self, payload: Content) -> int:
        digest = hashlib.sha256(payload).digest()
        if digest not in self._by_content:
            self._by_content[digest] = self._append(payload)
        return self._by_content[digest]

    def add_constant(self, tensor: Tensor, data: Array) -> int:
        dtype = tensor.dtype
        is_flat = tensor.sparsity or dtype.is_opaque
        if data.dtype != dtype.numpy or not (is_flat or data.size == tensor.size):
            raise FormatError(
                f"it is declared {tensor.describe()}, but its data is "
                f"{data.dtype}{list(data.shape)}; make them agree"
            )
        if not data.size:
            return 0
        if tensor.is_variable:
            # State may be changed in place, so it shares with nothing.
            index = self._append(constants.pack(data, dtype))
        else:
            memory = (data.ctypes.data, data.size, dtype) if data.flags.c_contiguous else tensor
            if memory not in self._by_memory:
                self._by_memory[memory] = self.add(constants.pack(data, dtype))
            index = self._by_memory[memory]
        constants.check_size(tensor, len(self._payloads[index]))
        return index

    def _append(self, payload: Content) -> int:
        self._payloads.append(payload)
        return len(self._payloads) - 1

    def file(self, root: Record, format: Format) -> list[Content]:
        """The parts of a file with these buffers, for a model's other fields."""
        # Where each payload starts, counted from the end of the tables.
        starts, position = list[int](), 0
        parts: list[Content] = []
        for payload in self._payloads:
            if payload:
                padding = bytes(-(position + _LENGTH_BYTES) % ALIGNMENT)
                # Only a vector needs its length, but one layout serves both kinds of file.
                length = (len(payload) % 2**32).to_bytes(_LENGTH_BYTES, "little")
                parts += [padding + length, payload]
                position += len(padding) + _LENGTH_BYTES
            starts.append(position)
            position += len(payload)
        parts.append(bytes(-position % ALIGNMENT))
        placed = list(zip(starts, map(len, self._payloads), strict=True))

        def tables(buffers: list[Record]) -> bytes:
            return encode(root | {"buffers": buffers}, format)

        def by_offset(origin: int) -> bytes:
            return tables([{"offset": origin + at, "size": n} if n else {} for at, n in placed])

        if position > MAX_INLINE_DATA:
            # Any offsets take as much room as the right ones.
            return [by_offset(len(by_offset(0))), *parts]
        vectors = [{"data": Following(at - _LENGTH_BYTES)} if n else {} for at, n in placed]
        return [tables(vectors), *parts]
