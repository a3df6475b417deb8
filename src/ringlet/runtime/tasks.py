"""Spreads a stream of samples over threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ringlet.graph import Array
from ringlet.runtime.watch import stop_when

# An array for each input or output, whose first axis counts samples.
Batch = list[Array]

_SECONDS_PER_WAIT = 0.1

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pieces(batches: Iterable[Batch], most_samples: int) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, len(batch[0]), most_samples):
            yield [array[start : start + most_samples] for array in batch]


def mapped_ahead(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], threads: int, ahead: int
) -> Iterator[_Result]:
    """As `map`, but `ahead` tasks before the caller. No more, as they may not fit in memory."""
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    pending: deque[Future[_Result]] = deque()

    def oldest() -> _Result:
        # A signal that reaches another thread, as it always does on Windows, ends no wait.
        while not pending[0].done():
            wait([pending[0]], _SECONDS_PER_WAIT)
        return pending.popleft().result()

    abandoned = threading.Event()
    workers = ThreadPoolExecutor(threads, "ringlet-task", stop_when, (abandoned,))
    try:
        for task in tasks:
            pending.append(workers.submit(work, task))
            if len(pending) > ahead:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        # After an error or Ctrl-C, nobody wants the remaining tasks, begun or not.
        abandoned.set()
        workers.shutdown(cancel_futures=True)
