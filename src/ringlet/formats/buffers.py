"""The data of a model that is being written. It follows the tables, and is never copied."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping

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
        self._metadata: set[int] = set()

    def add(self, payload: Content) -> int:
        digest = hashlib.sha256(payload).digest()
        if digest not in self._by_content:
            self._by_content[digest] = self._append(payload)
        return self._by_content[digest]

    def add_metadata(self, content: bytes) -> int:
        self._metadata.add(index := self.add(content))
        return index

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
        payloads = {index: payload for index, payload in enumerate(self._payloads) if payload}
        is_large = sum(map(len, payloads.values())) > MAX_INLINE_DATA
        # Metadata stays inside, for tools that read nothing but the FlatBuffer.
        inside = {i: bytes(payloads.pop(i)) for i in self._metadata & set(payloads) if is_large}
        starts, parts = _laid_out(payloads)

        def buffer(index: int, origin: int) -> Record:
            if index not in payloads:
                return {"data": inside.get(index)}
            if is_large:
                return {"offset": origin + starts[index], "size": len(payloads[index])}
            return {"data": Following(starts[index] - _LENGTH_BYTES)}

        def tables(length: int) -> bytes:
            buffers = [buffer(index, length) for index in range(len(self._payloads))]
            return encode(root | {"buffers": buffers}, format)

        # Any offsets take as much room as the right ones.
        return [tables(len(tables(0)) if is_large else 0), *parts]


def _laid_out(payloads: Mapping[int, Content]) -> tuple[dict[int, int], list[Content]]:
    """Where each starts, counted from the end of the tables, and all that follows these."""
    starts, position = {}, 0
    parts: list[Content] = []
    for index, payload in payloads.items():
        padding = bytes(-(position + _LENGTH_BYTES) % ALIGNMENT)
        # Only a vector needs its length, but one layout serves both kinds of file.
        length = (len(payload) % 2**32).to_bytes(_LENGTH_BYTES, "little")
        parts += [padding + length, payload]
        starts[index] = position + len(padding) + _LENGTH_BYTES
        position = starts[index] + len(payload)
    return starts, [*parts, bytes(-position % ALIGNMENT)]
