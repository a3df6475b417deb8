"""One inference as a built-in function, which checks its arguments in machine code.

Through ctypes, the call and the arrays' addresses alone would take as long as a small model.
The other half is targets/llvm/gateway.ll.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from types import NoneType
from typing import NoReturn

import numpy as np

from ringlet.graph import Array
from ringlet.runtime.executable import Executable, python_functions

# Gives None unless the arguments are contiguous arrays of exactly the inputs' types and shapes.
Gateway = Callable[..., list[Array] | None]

_METH_FASTCALL = 0x80
_NAME = ctypes.create_string_buffer(b"run")
_PYTHON_FUNCTIONS = "PyObject_CallNoArgs", "PyList_New", "PyList_SetItem", "Py_DecRef"


class _Record(np.ndarray[tuple[int], np.dtype[np.uint64]]):
    """The function's `self`. It keeps alive what its words point to."""

    referents: object


def gateway(
    executable: Executable, job: Array, input_regions: Array, makers: list[Callable[[], Array]]
) -> Gateway:
    """`makers` allocate the outputs. The job must be set up for a whole inference."""
    if not _knows_layout_of_arrays():
        return lambda *inputs: None
    inputs, outputs = executable.program.inputs, executable.program.outputs
    forms = [
        word for each in inputs for word in (id(each.dtype.numpy), len(each.shape), *each.shape)
    ]
    method = [ctypes.addressof(_NAME), executable.call_address, _METH_FASTCALL, 0]
    tables = [np.array(words, np.uint64) for words in (forms, list(map(id, makers)), method)]
    forms_at, makers_at, method_at = (table.ctypes.data for table in tables)

    words = np.zeros(10 + len(_PYTHON_FUNCTIONS), np.uint64)
    raise_failure = partial(_raise_failure, executable, words)
    words[1:] = [
        *(job.ctypes.data, input_regions.ctypes.data, id(np.ndarray), len(inputs), len(outputs)),
        *(forms_at, makers_at, id(NoneType), id(raise_failure)),
        *python_functions(_PYTHON_FUNCTIONS),
    ]
    record = words.view(_Record)
    record.referents = job, input_regions, makers, tables, raise_failure
    function: Gateway = _new_function()(method_at, record, None)
    return function


def _raise_failure(executable: Executable, words: Array) -> NoReturn:
    raise executable.failure(int(words[0]))


@cache
def _new_function() -> Callable[[int, _Record, None], Gateway]:
    pointer, python_object = ctypes.c_void_p, ctypes.py_object
    prototype = ctypes.PYFUNCTYPE(python_object, pointer, python_object, pointer)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _knows_layout_of_arrays() -> bool:
    """NumPy 2 promises it, but free-threaded Python puts a longer header in front."""
    if sys.implementation.name != "cpython":
        return False
    probe = np.zeros((3, 5), np.int16)
    words = (ctypes.c_uint64 * 9).from_address(id(probe))
    found = words[1], words[2], words[3] & 0xFFFF_FFFF, words[7], words[8] & 0xFFFF_FFFF
    return found == (id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num)
