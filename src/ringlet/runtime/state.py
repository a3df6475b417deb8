"""What a model remembers from one inference to the next."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable

from ringlet.errors import ExecutionError
from ringlet.graph import Array
from ringlet.runtime.arrays import allocate
from ringlet.text import printable


class State:
    """Named pieces of memory, shared by all programs of a model. Hold `lock` to use them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._pieces: dict[str, tuple[Array, Array]] = {}
        # While a device has the newest values, this copies them into the pieces.
        self.borrower: Callable[[], None] | None = None
        _living.add(self)

    def piece(self, name: str, initial: Array) -> Array:
        """Bytes that start as `initial`, unless another program has asked for them before."""
        with self.lock:
            if name not in self._pieces:
                memory = allocate(len(initial), "the model's state")
                memory[:] = initial
                self._pieces[name] = memory, initial
            memory, _ = self._pieces[name]
        if len(memory) != len(initial):
            raise ExecutionError(
                f"{printable(name)} holds {len(memory):,} bytes, and is now used with "
                f"{len(initial):,}; state keeps its shape, so compile another engine for this one"
            )
        return memory

    def bring_home(self) -> None:
        """Makes the pieces current, for a program other than the one that last ran on a device."""
        with self.lock:
            if self.borrower:
                self.borrower()
            self.borrower = None

    def reset(self) -> None:
        with self.lock:
            self.borrower = None
            for memory, initial in self._pieces.values():
                memory[:] = initial


_living: weakref.WeakSet[State] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one at a fork does not exist in the child."""
    for state in _living:
        state.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
