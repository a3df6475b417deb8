"""Calls to a device's driver: its context and compiler, transfers, and its errors."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyopencl as cl

from ringlet.errors import ExecutionError
from ringlet.graph import Array
from ringlet.opencl.device import KHR_DOT_PRODUCT, Device, driver_process, handles
from ringlet.program import SLACK
from ringlet.text import printable

# An array, and its offset in a buffer.
Place = tuple[Array, int]


@cache
def _context(number: int) -> Any:
    return cl.Context([handles()[number]])


def new_queue(device: Device) -> Any:
    return cl.CommandQueue(_context(device.number))


def built(source: str, device: Device) -> Any:
    """The code is OpenCL C 1.2, but compilers show Khronos's dot products only to 3.0."""
    handle = handles()[device.number]
    extensions = [name for name in handle.extensions.split() if f"has_{name}" in source]
    is_recent = not handle.version.startswith(("OpenCL 1.", "OpenCL 2."))
    needs_recent = device.uses_dot_product and KHR_DOT_PRODUCT in extensions
    options = ["-cl-std=CL3.0" if needs_recent and is_recent else "-cl-std=CL1.2", "-w"]
    options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * device.has_exact_division
    options += [f"-Dhas_{name}" for name in extensions]
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return cl.Program(_context(device.number), source).build(options)


class Memory:
    """A buffer on a device. Transfers give events; pyopencl waits for one when it is dropped."""

    def __init__(self, queue: Any, size: int, is_constant: bool = False) -> None:
        flags = cl.mem_flags.READ_ONLY if is_constant else cl.mem_flags.READ_WRITE
        self._queue, self.buffer = queue, cl.Buffer(queue.context, flags, size + SLACK)

    def write(self, places: Iterable[Place]) -> list[Any]:
        return [
            cl.enqueue_copy(self._queue, self.buffer, array, dst_offset=offset, is_blocking=False)
            for array, offset in places
            if array.size
        ]

    def read(self, places: Iterable[Place]) -> list[Any]:
        return [
            cl.enqueue_copy(self._queue, array, self.buffer, src_offset=offset, is_blocking=False)
            for array, offset in places
            if array.size
        ]

    def read_now(self, places: Iterable[Place]) -> None:
        for event in self.read(places):
            event.wait()

    def fill(self, pattern: Array, start: int) -> None:
        cl.enqueue_fill_buffer(self._queue, self.buffer, pattern, start, self.buffer.size - start)


@contextmanager
def calling(device: Device) -> Iterator[None]:
    """Turns whatever goes wrong in the driver into an ExecutionError."""
    if os.getpid() != driver_process():
        # The driver's threads are gone, and any call would wait for them for ever.
        raise ExecutionError(
            'OpenCL cannot be used after a fork; start processes with the method "spawn"'
        )
    try:
        yield
    except cl.Error as error:
        found = printable(" ".join(str(error).split())[:1000])
        raise ExecutionError(
            f"the driver of {device.label} failed ({found}); "
            "try another device, or run the model on the processor"
        ) from None
