"""A graph that is ready to run on inputs of fixed shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from ringlet.graph import Array, Graph, Node, Port
from ringlet.program import Layer, Program, Signatures
from ringlet.runtime.executable import Executable
from ringlet.runtime.session import Session
from ringlet.runtime.state import State

JUNK = 0xDB
_MOST_SAMPLES, _MOST_BATCH_BYTES = 64, 256 << 20


def largest_batch(sample_bytes: int, *rooms: int) -> int:
    """How many samples a device should take at once, given its own limits in bytes."""
    return min(max(min([_MOST_BATCH_BYTES, *rooms]) // max(sample_bytes, 1), 1), _MOST_SAMPLES)


class Runner(Protocol):
    """Any thread may use it. Inputs are contiguous arrays that fit the ports."""

    isa: str
    inputs: list[Port]
    outputs: list[Port]
    signatures: Signatures
    is_stateful: bool
    # An estimate for one inference.
    cycles: float
    # How many samples it can run at the same time.
    batch: int
    # Sessions that run the whole graph. Take one out to use it, and put it back.
    idle: list[Session]

    @property
    def layers(self) -> list[Layer]: ...

    @property
    def arena_bytes(self) -> int: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def run_samples(self, inputs: Sequence[Array], count: int, alone: bool = False) -> list[Array]:
        """With a leading axis of samples. `alone` leaves the other cores to other callers."""

    def time_layers(self, inputs: Sequence[Array]) -> list[float]: ...

    def scramble(self) -> None: ...


class Pool(Runner, Protocol):
    """The runner of one program."""

    memory_bytes: int

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]: ...


class Accelerator(Protocol):
    """A device other than the host. Its `repr` holds all that decides its code."""

    @property
    def label(self) -> str: ...

    def can_run(self, node: Node) -> bool: ...

    def compile(self, graph: Graph, inputs: list[Port], outputs: list[Port]) -> Program: ...

    def load(self, program: Program, state: State) -> Pool: ...


class SessionPool:
    """Runs one program, with as many sessions as there have been callers at one time."""

    def __init__(self, program: Program, state: State, threads: int) -> None:
        self.isa, self.inputs, self.outputs = program.isa, program.inputs, program.outputs
        self.layers, self.arena_bytes = program.layers, program.arena_bytes
        self.signatures, self.cycles = program.signatures, program.cycles
        self.memory_bytes = program.arena_bytes + len(program.constants) + len(program.code)
        self.is_stateful, self.batch = bool(program.states), 1
        self._executable, self._state, self._threads = Executable(program), state, threads
        self.idle = [Session(self._executable, state, threads)]
        self._idle_alone = self.idle if threads == 1 else []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # Spelled out, as `_session` costs more than a small model.
        session = self._take(self.idle, self._threads)
        try:
            return session.run(inputs)
        finally:
            self.idle.append(session)

    def run_samples(self, inputs: Sequence[Array], count: int, alone: bool = False) -> list[Array]:
        with self._session(alone) as session:
            return session.run_samples(inputs, count)

    def time_layers(self, inputs: Sequence[Array]) -> list[float]:
        return self.run_timed(inputs)[1]

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        with self._session() as session:
            return session.run_timed(inputs)

    def scramble(self) -> None:
        with self._session() as session:
            session.arena[:] = JUNK

    @contextmanager
    def _session(self, alone: bool = False) -> Iterator[Session]:
        idle, threads = (self._idle_alone, 1) if alone else (self.idle, self._threads)
        session = self._take(idle, threads)
        try:
            yield session
        finally:
            idle.append(session)

    def _take(self, idle: list[Session], threads: int) -> Session:
        # Lists pop atomically, so there is no lock for a fork to leave held.
        try:
            return idle.pop()
        except IndexError:
            return Session(self._executable, self._state, threads)
