"""Threads that help with one inference at a time, and sleep in between."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ringlet.graph import Array
from ringlet.program import aligned_bytes
from ringlet.runtime.executable import Executable

# As in the driver: words in a line, and the lines before the queues.
_LINE = 16
_FAILURE, _RUNNING, _QUEUES = 1 * _LINE, 2 * _LINE, 3 * _LINE

_Result = TypeVar("_Result")


@dataclass
class _Shared:
    """All that a worker touches, and keeps alive; it must not keep the team alive too."""

    executable: Executable
    job: Array
    lines: Array
    is_dismissed: bool = False


class Team:
    def __init__(self, executable: Executable, job: Array, threads: int) -> None:
        self.lines = aligned_bytes(8 * (_QUEUES + threads * _LINE), 128).view(np.int64)
        self._words = self.lines.data
        self._shared = _Shared(executable, job, self.lines)
        self._threads = threads
        self._process = 0
        self._bells: list[threading.Lock] = []
        weakref.finalize(self, _dismiss, self._shared, self._bells)

    def help_with(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Not a context manager: Ctrl-C could skip its exit, and leave the workers spinning."""
        if self._process != os.getpid():
            self._start()
        try:
            self._words[_FAILURE], self._words[_RUNNING] = 0, 1
            _ring(self._bells)
            return work(*arguments)
        finally:
            self._words[_RUNNING] = 0

    def _start(self) -> None:
        """Also after a fork, which threads do not survive."""
        self._process = os.getpid()
        self._bells[:] = [threading.Lock() for _ in range(1, self._threads)]
        for number, bell in enumerate(self._bells, 1):
            arguments = self._shared, bell, number
            # If the system has no thread to spare, the others take over its share.
            with suppress(RuntimeError):
                threading.Thread(target=_work, args=arguments, name="ringlet", daemon=True).start()


def _work(shared: _Shared, bell: threading.Lock, number: int) -> None:
    job = shared.job.ctypes.data
    while bell.acquire() and not shared.is_dismissed:
        shared.executable.assist(job, number)


def _ring(bells: list[threading.Lock]) -> None:
    for bell in bells:
        if bell.locked():
            bell.release()


def _dismiss(shared: _Shared, bells: list[threading.Lock]) -> None:
    shared.is_dismissed = True
    _ring(bells)
