"""A program's code in executable memory."""

from __future__ import annotations

import ctypes
import mmap
import sys
from functools import cache, partial

from ringlet.errors import ExecutionError
from ringlet.program import Program

_WINDOWS_EXECUTE_READ = 0x20
# This kind of function keeps the GIL, and raises the exception that it finds set afterwards.
_WithoutGil = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class Executable:
    """Each call releases the GIL. The memory goes when this object does."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._memory = mmap.mmap(-1, len(program.code), access=mmap.ACCESS_COPY)
        self._memory.write(program.code)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        _make_executable(self.address, len(program.code))
        starts = {name: self.address + offset for name, offset in program.entry_points.items()}
        self.call_address = starts["ringlet_call"]
        self.poll_address = starts["ringlet_poll"]
        without_gil = _WithoutGil(starts["ringlet_without_gil"])
        self.run = partial(without_gil, starts["ringlet_run"])
        self.run_samples = partial(without_gil, starts["ringlet_run_samples"])
        self.assist = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(
            starts["ringlet_assist"]
        )

    def failure(self, status: int) -> ExecutionError:
        """What the driver means by a status other than 0."""
        return self.program.failure((status >> 32) - 1, status & 0xFFFF_FFFF)


@cache
def python_functions(names: tuple[str, ...]) -> list[int]:
    """Their addresses, since generated code is linked to nothing."""
    return [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in names]


def _make_executable(address: int, size: int) -> None:
    span = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        previous = ctypes.byref(ctypes.c_ulong())
        succeeded = ctypes.windll.kernel32.VirtualProtect(*span, _WINDOWS_EXECUTE_READ, previous)
    else:
        system = ctypes.CDLL(None)
        succeeded = system.mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC) == 0
        if sys.platform == "darwin":
            # Linux does this when a page first becomes executable.
            system.sys_icache_invalidate(*span)
    if not succeeded:
        raise ExecutionError(
            "the system forbids generated code; allow executable memory for Python"
        )
