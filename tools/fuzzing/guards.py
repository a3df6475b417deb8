"""Memory between pages that fault, so that generated code cannot stray unnoticed."""

import ctypes
import itertools
import math
import mmap
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np

from ringlet.errors import ExecutionError
from ringlet.program import SLACK

PAGE = mmap.PAGESIZE
_NO_ACCESS = 0
_CANARY = 0xC5
# Beyond this, an arena is laid out as usual, with guards only around the whole.
_MOST_BUFFERS = 500

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _rounded_up(size, unit):
    return size + -size % unit


class Guards(ExitStack):
    """While entered, every temporary buffer, the constants, states and outputs have guards.

    A piece of memory can touch a guard with only one end: the last if `at_end`, else the first.
    Canaries fill the rest of its pages, and show stray writes.
    """

    def __init__(self, at_end):
        super().__init__()
        self._at_end = at_end
        self._canaries, self._buffers = [], []
        # The spans of each arena's buffers, by a size that is the arena's alone.
        self._arenas = {}

    def __enter__(self):
        from ringlet.compiler.native import plan_arena

        replacements = {
            "compiler.native.plan_arena": partial(self._plan_arena, plan_arena),
            "compiler.native.aligned_bytes": self._aligned_bytes,
            "runtime.arrays.aligned_bytes": self._aligned_bytes,
            "runtime.session.output_maker": lambda port: partial(self._output, port),
            "runtime.session.empty": self._output,
        }
        for name, replacement in replacements.items():
            self.enter_context(patch(f"ringlet.{name}", replacement))
        return self

    def holding(self, values):
        copy = self._array(values.shape, values.dtype)
        copy[...] = values
        return copy

    def scramble(self, junk):
        for buffer in self._buffers:
            buffer[:] = junk

    def check(self):
        if any((canary != _CANARY).any() for canary in self._canaries):
            raise AssertionError("generated code wrote outside a buffer")

    def _output(self, port, *count):
        try:
            return self._array((*count, *port.shape), port.dtype.numpy)
        except MemoryError:
            # A long loop can use up the mappings, since the guards of every output are kept.
            raise ExecutionError("there is no room for more guards") from None

    def _array(self, shape, dtype):
        return self._alone(math.prod(shape) * dtype.itemsize, 0, 1).view(dtype).reshape(shape)

    def _aligned_bytes(self, size):
        if size not in self._arenas:
            return self._alone(size, SLACK, 64)
        memory = self._mapped(size)
        self._buffers += [self._fenced(memory, *span) for span in self._arenas[size]]
        return memory[:size]

    def _alone(self, size, slack, alignment):
        span = self._span(0, size, slack, alignment)
        return self._fenced(self._mapped(span[-1] + PAGE), *span)

    def _plan_arena(self, usual, steps, alignment):
        buffers = dict.fromkeys(itertools.chain(*steps))
        if not 0 < len(buffers) <= _MOST_BUFFERS:
            return usual(steps, alignment)
        spans, end = [], 0
        for buffer in buffers:
            spans.append(self._span(end, buffer.bytes, SLACK, alignment))
            end = spans[-1][-1]
        size = end + PAGE + 1 + len(self._arenas)
        self._arenas[size] = spans
        return {buffer: span[1] for buffer, span in zip(buffers, spans, strict=True)}, size

    def _span(self, guard, size, slack, alignment):
        """Where the open pages begin, the bytes begin and end, and the next guard begins."""
        first, reach = guard + PAGE, _rounded_up(size + slack, alignment)
        last = first + _rounded_up(reach, PAGE)
        start = last - reach if self._at_end else first
        return first, start, start + size, last

    @staticmethod
    def _mapped(size):
        try:
            return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        except OSError as error:
            raise MemoryError from error

    def _fenced(self, memory, first, start, end, last):
        for guard in (first - PAGE, last):
            if _mprotect(memory.ctypes.data + guard, PAGE, _NO_ACCESS):
                raise MemoryError
        for canary in (memory[first:start], memory[end:last]):
            canary[:] = _CANARY
            self._canaries.append(canary)
        return memory[start:end]
