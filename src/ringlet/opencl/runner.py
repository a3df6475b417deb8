"""Runs a program on its device."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl

from ringlet.graph import Array
from ringlet.opencl.device import Device
from ringlet.opencl.driver import Memory, Place, built, calling, new_queue
from ringlet.opencl.plan import CODES_PER_STEP, Plan, Step
from ringlet.program import SLACK, Program
from ringlet.runtime.arrays import empty
from ringlet.runtime.runner import JUNK, largest_batch
from ringlet.runtime.session import Session
from ringlet.runtime.state import State

# A processor is kept busy by few samples, and is faster while a batch fits its cache.
_MOST_CACHED_BATCH_BYTES = 1 << 20
_WORK_GROUP_SIZE = 64


def _download(device: Device, memory: Memory, places: list[Place]) -> None:
    with calling(device):
        memory.read_now(places)


class DeviceRunner:
    """Weights are uploaded once. State stays on the device until another program needs it."""

    def __init__(self, program: Program, state: State, device: Device) -> None:
        self.isa, self.inputs, self.outputs = program.isa, program.inputs, program.outputs
        self.layers, self.arena_bytes = program.layers, program.arena_bytes
        self.signatures, self.cycles = program.signatures, program.cycles
        self.is_stateful = bool(program.states)
        self.idle: list[Session] = []
        self._program, self._state, self._device = program, state, device
        self._plan = plan = Plan.decoded(program.code)
        self._pieces = [
            (state.piece(name, initial), plan.states[name])
            for name, initial in program.states.items()
        ]
        self.memory_bytes = plan.memory_bytes + len(program.constants) + len(program.code)
        self.batch = self._largest_batch()
        self._lock = threading.Lock()
        self._status = np.zeros(1, np.int32)
        with calling(device):
            self._queue = new_queue(device)
            self._constants = Memory(self._queue, len(program.constants), is_constant=True)
            self._constants.write([(program.constants, 0)])
            self._kernels = self._built_kernels()
            self._make_room(1)
            self._queue.finish()
        # Does not refer to the runner, which may be dropped while its state lives on.
        self._download_state = partial(_download, device, self._memory, self._pieces)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return [each[0, ...] for each in self.run_samples([x[np.newaxis] for x in inputs], 1)]

    def run_samples(self, inputs: Sequence[Array], count: int, alone: bool = False) -> list[Array]:
        outputs = [empty(port, count) for port in self.outputs]
        with self._in_use():
            for first in range(0, count, self.batch):
                samples = min(self.batch, count - first)
                parts = [array[first : first + samples] for array in (*inputs, *outputs)]
                with self._inference(parts, samples):
                    self._enqueue(0, len(self._plan.steps), samples)
        return outputs

    def time_layers(self, inputs: Sequence[Array]) -> list[float]:
        return self.run_timed(inputs)[1]

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """Each layer's time includes one wait for the device."""
        outputs, seconds = [empty(port) for port in self.outputs], []
        with self._in_use(), self._inference([*inputs, *outputs], 1):
            self._queue.finish()
            for layer in self.layers:
                start = perf_counter()
                self._enqueue(layer.first_step, layer.end_step, 1)
                self._queue.finish()
                seconds.append(perf_counter() - start)
        return outputs, seconds

    def scramble(self) -> None:
        with self._in_use():
            state_end = max((at + len(piece) for piece, at in self._pieces), default=0)
            self._memory.fill(np.full(1, JUNK, np.uint8), state_end)

    def _largest_batch(self) -> int:
        """Samples go one by one if each depends on the last, or may take its own path."""
        if self.is_stateful or not all(step.kernel for step in self._plan.steps):
            return 1
        device = self._device
        rooms = [device.largest_buffer_bytes - SLACK, device.memory_bytes // 8]
        rooms += [_MOST_CACHED_BATCH_BYTES] * (device.kind == "cpu")
        return largest_batch(self._plan.memory_bytes, *rooms)

    def _built_kernels(self) -> dict[int, tuple[Any, int, int]]:
        """By step: the kernel, how many work-items it takes, and how many form a group."""
        program = built(self._plan.source, self._device)
        return {
            number: self._prepared(cl.Kernel(program, step.kernel), step)
            for number, step in enumerate(self._plan.steps)
            if step.kernel
        }

    def _prepared(self, kernel: Any, step: Step) -> tuple[Any, int, int]:
        group = 1
        if self._device.kind != "cpu" and step.size > 1:
            handle = self._queue.device
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)
            group = min(_WORK_GROUP_SIZE, most, handle.max_work_item_sizes[0])
        kernel.set_arg(1, self._constants.buffer)
        kernel.set_arg(2, np.uint32(step.offset))
        return kernel, step.size + -step.size % group, group

    def _make_room(self, samples: int) -> None:
        self._memory, self._room = Memory(self._queue, samples * self._plan.memory_bytes), samples
        for kernel, _, _ in self._kernels.values():
            kernel.set_arg(0, self._memory.buffer)

    @contextmanager
    def _inference(self, arrays: Sequence[Array], samples: int) -> Iterator[None]:
        """Uploads the inputs among `arrays`, and afterwards downloads the outputs."""
        if samples > self._room:
            self._make_room(self.batch)
        places = [(a, at * samples) for a, at in zip(arrays, self._plan.ports, strict=True)]
        self._status[0] = 0
        if self.is_stateful and self._state.borrower is not self._download_state:
            self._state.bring_home()
            self._memory.write(self._pieces)
            self._state.borrower = self._download_state
        pending = self._memory.write([(self._status, 0), *places[: len(self.inputs)]])
        try:
            yield
            pending += self._memory.read([*places[len(self.inputs) :], (self._status, 0)])
        finally:
            self._queue.finish()
        if status := int(self._status[0]):
            raise self._program.failure(*divmod(status, CODES_PER_STEP))

    def _enqueue(self, number: int, end: int, samples: int) -> None:
        while number < end:
            step, number = self._plan.steps[number], number + 1
            if step.kernel:
                kernel, count, group = self._kernels[number - 1]
                cl.enqueue_nd_range_kernel(self._queue, kernel, (count, samples), (group, 1))
                continue
            while self._goes_on(step.offset):
                self._enqueue(number, number + step.size, samples)
            number += step.size

    def _goes_on(self, flag_offset: int) -> bool:
        flag, status = np.zeros(1, np.uint8), np.zeros(1, np.int32)
        self._memory.read_now([(flag, flag_offset), (status, 0)])
        return bool(flag[0] and not status[0])

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with calling(self._device), self._state.lock if self.is_stateful else self._lock:
            yield
