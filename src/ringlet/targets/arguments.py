"""How a printed kernel reaches its buffers and reports failures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ringlet.kernel.buffers import Buffer

ALIGNMENT = 64
# Smaller constants share one pointer, which spares registers.
_LARGEST_POOLED_BYTES = 1 << 14


@dataclass(frozen=True)
class PrintedKernel:
    """The text names no buffer and no message, so that layers of one shape share it."""

    text: str
    buffers: list[Buffer]
    # The kernel returns 0, or 1 plus an index into these.
    failures: list[str]


class Failures(list[str]):
    def code(self, message: str) -> int:
        if message not in self:
            self.append(message)
        return self.index(message) + 1


class Arguments:
    """Numbers buffers in the order in which a printer meets them."""

    def __init__(self) -> None:
        self._buffers: list[Buffer | None] = []
        self._places: dict[Buffer | bytes, tuple[int, int]] = {}
        self._pool = bytearray()
        self.failures = Failures()

    def __len__(self) -> int:
        return len(self._buffers)

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """The argument that points to a buffer, and how many bytes further on it starts."""
        if buffer not in self._places:
            if buffer.is_constant and buffer.bytes <= _LARGEST_POOLED_BYTES:
                self._places[buffer] = self._pooled(buffer)
            else:
                self._places[buffer] = len(self._buffers), 0
                self._buffers.append(buffer)
        return self._places[buffer]

    def _pooled(self, buffer: Buffer) -> tuple[int, int]:
        assert buffer.data is not None
        contents = buffer.data.tobytes()
        if contents not in self._places:
            if None not in self._buffers:
                self._buffers.append(None)
            self._pool += bytes(-len(self._pool) % ALIGNMENT)
            self._places[contents] = self._buffers.index(None), len(self._pool)
            self._pool += contents
        return self._places[contents]

    def printed(self, text: str) -> PrintedKernel:
        pool = Buffer.holding(np.frombuffer(self._pool, np.uint8))
        return PrintedKernel(text, [buffer or pool for buffer in self._buffers], self.failures)
