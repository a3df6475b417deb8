"""The memory in which one inference at a time runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from ringlet.graph import Array
from ringlet.program import Region
from ringlet.runtime.arrays import allocate, empty, output_maker, size_in_bytes
from ringlet.runtime.executable import Executable
from ringlet.runtime.gateway import gateway
from ringlet.runtime.state import State
from ringlet.runtime.team import Team
from ringlet.runtime.watch import watch_record

# Waking a thread takes tens of microseconds.
_LEAST_CYCLES_FOR_A_TEAM = 400_000
# A longer inference can be stopped between steps, and a much longer one between pieces of a step.
_LEAST_WATCHED_CYCLES, _CYCLES_PER_PIECE = 2e7, 1e9
# The driver counts the chunks of up to 256 threads in 16 bits.
_MOST_PIECES = 255
# Fields of the driver's job.
_FIRST_STEP, _END_STEP, _THREADS, _QUEUES, _SAMPLES = 3, 4, 6, 7, 8

_Result = TypeVar("_Result")


class Session:
    """Only `call` checks its inputs. The rest need contiguous arrays that fit the ports."""

    def __init__(self, executable: Executable, state: State, threads: int) -> None:
        self._executable = executable
        self._program = program = executable.program
        self._state = state
        self.arena = allocate(program.arena_bytes, "the arena")
        ports = program.inputs + program.outputs
        pieces = [state.piece(name, initial) for name, initial in program.states.items()]
        self._watch = watch_record(executable)
        self._regions = np.array(
            [
                self._watch.ctypes.data,
                *(self.arena.ctypes.data, program.constants.ctypes.data),
                *(0 for _ in ports),
                *(piece.ctypes.data for piece in pieces),
            ],
            np.uint64,
        )[1:]
        self._moves = np.array([*(0 for _ in Region), *map(size_in_bytes, ports)], np.uint64)
        constants = program.constants.ctypes.data
        self._job = np.array(
            [
                *(executable.address, constants, constants, 0, program.step_count),
                *(self._regions.ctypes.data, 1, 0, 0, len(self._moves), self._moves.ctypes.data),
                _pieces(program.cycles),
            ],
            np.uint64,
        )
        self._job_address = self._job.ctypes.data

        self._makers = list(map(output_maker, program.outputs))
        self._team: Team | None = None
        if threads > 1 and program.shared_cycles >= _LEAST_CYCLES_FOR_A_TEAM:
            self._team = Team(executable, self._job, threads)
            self._job[[_THREADS, _QUEUES]] = threads, self._team.lines.ctypes.data
        self.call = self._equipped(
            gateway(executable, self._job, self._regions[len(Region) :], self._makers)
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self.call(*inputs)
        return (
            [each[0, ...] for each in self.run_samples(inputs, 1)] if outputs is None else outputs
        )

    def run_samples(self, inputs: Sequence[Array], count: int) -> list[Array]:
        """Each input and output holds `count` samples, one after another."""
        outputs = [empty(port, count) for port in self._program.outputs]
        self._bind([*inputs, *outputs])
        self._job[_SAMPLES] = count
        if status := self._equipped(self._executable.run_samples)(self._job_address):
            raise self._executable.failure(status)
        return outputs

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """The outputs, and the seconds for each layer, less the cost of a call."""
        outputs = [make() for make in self._makers]
        self._bind([*inputs, *outputs])
        # Empty spans warm up and measure the call. Any one of them may be interrupted.
        spans = [(0, 0)] * 4 + [(each.first_step, each.end_step) for each in self._program.layers]
        seconds = self._equipped(self._time_spans)(spans)
        return outputs, [max(each - min(seconds[:4]), 0) for each in seconds[4:]]

    def _time_spans(self, spans: list[tuple[int, int]]) -> list[float]:
        seconds = []
        try:
            for self._job[_FIRST_STEP], self._job[_END_STEP] in spans:
                start = time.perf_counter()
                status = self._executable.run(self._job_address)
                seconds.append(time.perf_counter() - start)
                if status:
                    raise self._executable.failure(status)
        finally:
            self._job[[_FIRST_STEP, _END_STEP]] = 0, self._program.step_count
        return seconds

    def _equipped(self, work: Callable[..., _Result]) -> Callable[..., _Result]:
        """With the team awake and the state locked, if the program has them."""
        if self._team:
            work = partial(self._team.help_with, work)
        return partial(_with_state, self._state, work) if self._program.states else work

    def _bind(self, arrays: Sequence[Array]) -> None:
        for region, array in enumerate(arrays, len(Region)):
            self._regions[region] = array.ctypes.data


def _pieces(cycles: float) -> int:
    is_watched = cycles >= _LEAST_WATCHED_CYCLES
    return min(math.ceil(cycles / _CYCLES_PER_PIECE), _MOST_PIECES) if is_watched else 0


def _with_state(state: State, work: Callable[..., _Result], *arguments: object) -> _Result:
    with state.lock:
        return work(*arguments)
