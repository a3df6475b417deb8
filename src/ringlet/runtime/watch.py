"""Lets Ctrl-C, and whoever waits for a thread, stop generated code.

Python handles a signal only between bytecodes, so a long inference calls `check` now and then.
The other half is targets/llvm/gateway.ll.
"""

from __future__ import annotations

import threading

import numpy as np

from ringlet.graph import Array
from ringlet.runtime.executable import Executable, python_functions

_PYTHON_FUNCTIONS = "PyObject_CallNoArgs", "Py_DecRef", "PyEval_SaveThread", "PyEval_RestoreThread"


class Abandoned(BaseException):
    """Nobody wants the result of this thread's work any more."""


class _Thread(threading.local):
    abandoned: threading.Event | None = None


_this_thread = _Thread()


def stop_when(abandoned: threading.Event) -> None:
    """Once the event is set, the calling thread's inferences raise Abandoned."""
    _this_thread.abandoned = abandoned


def check() -> None:
    if _this_thread.abandoned and _this_thread.abandoned.is_set():
        raise Abandoned


def watch_record(executable: Executable) -> Array:
    words = executable.poll_address, 0, 0, id(check), *python_functions(_PYTHON_FUNCTIONS)
    return np.array(words, np.uint64)
