"""Compiles a verified graph to a program for one processor."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ringlet.compiler.description import describe, initial_bytes, named_states, port_view
from ringlet.compiler.limits import check_arena, check_work
from ringlet.compiler.lower import lower
from ringlet.compiler.memory import Allocator, plan_arena
from ringlet.compiler.outlining import outline
from ringlet.compiler.vectorize import vectorized
from ringlet.graph import Array, Graph, Port
from ringlet.kernel.buffers import Buffer, Lifetime
from ringlet.passes import optimize
from ringlet.program import Program, Region, aligned_bytes
from ringlet.targets import Target
from ringlet.targets.arguments import ALIGNMENT, PrintedKernel
from ringlet.targets.llvm.machine_code import MachineCode
from ringlet.targets.llvm.printer import print_kernel

_MOST_CHUNKS_PER_THREAD = 8
_CYCLES_PER_CHUNK = 20_000


@dataclass(frozen=True)
class _Step:
    kernel: PrintedKernel
    function: str
    items: int
    cycles: float

    @property
    def chunks_per_thread(self) -> int:
        """More chunks let a thread take over from a slower one."""
        wanted = min(self.cycles // _CYCLES_PER_CHUNK, self.items // 4, _MOST_CHUNKS_PER_THREAD)
        return max(int(wanted), 1) if self.items > 1 else 0


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Expressions are many and form no cycles; searching them would add an eighth to the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_graph(graph: Graph, inputs: list[Port], outputs: list[Port], target: Target) -> Program:
    """Changes the graph, which must be resolved."""
    optimize(graph)
    ports = list(map(port_view, inputs + outputs))
    steps: list[_Step] = []
    layers = []
    states: dict[Buffer, str] = {}
    with MachineCode(target) as machine_code, _collector_paused():
        for layer in lower(graph, ports[: len(inputs)], ports[len(inputs) :], target):
            first = len(steps)
            for kernel, cycles in outline(vectorized(layer.body, target), target):
                printed = print_kernel(kernel, target)
                steps.append(_Step(printed, machine_code.add(printed.text), kernel.items, cycles))
            if len(steps) > first:
                check_work(layer.nodes, sum(step.cycles for step in steps[first:]))
                own = [step.kernel for step in steps[first:]]
                failures = [kernel.failures for kernel in own]
                layers.append(describe(layer.nodes, layer.multiply_adds, first, failures))
                states = named_states(layer.nodes, (b for k in own for b in k.buffers)) | states
        code, functions = machine_code.linked()
    initial = {name: initial_bytes(buffer) for buffer, name in states.items()}
    regions = {port.buffer: index for index, port in enumerate(ports, len(Region))}
    numbers = {name: index for index, name in enumerate(initial, len(Region) + len(ports))}
    memory = _Memory(steps, regions | {buffer: numbers[name] for buffer, name in states.items()})
    return Program(
        target.name,
        inputs,
        outputs,
        layers,
        code,
        {name: offset for name, offset in functions.items() if name.startswith("ringlet_")},
        memory.constants([functions[step.function] for step in steps]),
        initial,
        memory.arena_bytes,
        sum(step.cycles for step in steps),
        sum(step.cycles for step in steps if step.chunks_per_thread),
    )


class _Memory:
    """Gives every buffer a region and an offset."""

    def __init__(self, steps: Sequence[_Step], regions: dict[Buffer, int]) -> None:
        """`regions` has the buffers that fill one."""
        self._steps = steps
        self._places = {buffer: (region, 0) for buffer, region in regions.items()}
        used = [step.kernel.buffers for step in steps]
        temporaries = [[b for b in each if b.lifetime is Lifetime.TEMPORARY] for each in used]
        offsets, self.arena_bytes = plan_arena(temporaries, ALIGNMENT)
        check_arena(self.arena_bytes)
        self._places |= {buffer: (Region.ARENA, offset) for buffer, offset in offsets.items()}
        self._constants = Allocator(end=8 * (4 * len(steps) + 2 * sum(map(len, used))))
        for buffer in (buffer for each in used for buffer in each):
            if buffer not in self._places:
                self._places[buffer] = Region.CONSTANTS, self._constants.take(buffer.bytes)

    def constants(self, functions: Sequence[int]) -> Array:
        """With the driver's table of steps in front, and then the places of their buffers."""
        records: list[int] = []
        places: list[int] = []
        for step, function in zip(self._steps, functions, strict=True):
            places_at = 8 * (4 * len(self._steps) + len(places))
            records += [function, step.items, step.chunks_per_thread, places_at]
            places += [number for buffer in step.kernel.buffers for number in self._places[buffer]]
        image = aligned_bytes(self._constants.end)
        for buffer, (_, offset) in self._places.items():
            if buffer.is_constant:
                buffer.move_into(image, offset)
        image[: 8 * len(records + places)].view(np.int64)[:] = records + places
        return image
