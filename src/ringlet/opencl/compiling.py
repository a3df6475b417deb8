"""Compiles a verified graph to a program for one OpenCL device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ringlet.compiler.description import describe, initial_bytes, named_states, port_view
from ringlet.compiler.lower import lower
from ringlet.compiler.memory import Allocator, plan_arena
from ringlet.errors import ExecutionError
from ringlet.graph import Array, Graph, Port
from ringlet.kernel.buffers import Buffer, Lifetime
from ringlet.kernel.statements import Kernel
from ringlet.opencl.convolutions import convolve
from ringlet.opencl.device import Device
from ringlet.opencl.exactness import needs_exact_floats
from ringlet.opencl.launches import Grain, Loop, launches
from ringlet.opencl.plan import CODES_PER_STEP, Plan, Step
from ringlet.passes import optimize
from ringlet.program import SLACK, Program, aligned_bytes
from ringlet.targets.arguments import ALIGNMENT, PrintedKernel
from ringlet.targets.opencl.printer import prelude, print_kernel
from ringlet.targets.opencl.target import OpenCLTarget
from ringlet.targets.opencl.vectors import MOST_LANES

# GPUs call themselves scalar, and yet fetch 16 bytes at once best.
_FEWEST_LANES = 4
# Vectors that a tile may hold: 64 of a GPU's own registers.
_REGISTERS = 16
# A GPU hides the wait for memory by running other work-items.
_TILES_PER_UNIT = 256
# Offsets have 32 bits.
_MOST_BYTES = (1 << 32) - 1


@dataclass(frozen=True)
class _Step:
    # A loop has no text, and its buffers are its flag and then all that it uses.
    kernel: PrintedKernel
    size: int


@dataclass(frozen=True)
class _Memory:
    """For one sample: the status, the state, the ports and then the arena."""

    offsets: dict[Buffer, int]
    states: dict[str, int]
    arena_bytes: int
    size: int


def compile_graph(graph: Graph, inputs: list[Port], outputs: list[Port], device: Device) -> Program:
    """Changes the graph, which must be resolved."""
    optimize(graph)
    target, grain = _target(device), Grain.of(device)
    views = list(map(port_view, inputs + outputs))
    steps: list[_Step] = []
    layers = []
    states: dict[Buffer, str] = {}
    template = partial(convolve, target=target)
    for layer in lower(graph, views[: len(inputs)], views[len(inputs) :], target, template):
        emulates = not device.has_exact_division and any(map(needs_exact_floats, layer.nodes))
        own_target = replace(target, emulates_division=emulates)
        if own := list(_printed(launches(layer.body, target, grain), own_target, grain)):
            failures = [step.kernel.failures for step in own]
            layers.append(describe(layer.nodes, layer.multiply_adds, len(steps), failures))
            states = named_states(layer.nodes, _buffers(own)) | states
            steps += own

    ports = [view.buffer for view in views]
    memory = _lay_out(steps, ports, states)
    _check_size(device, "tensors", memory.size)
    records, constants = _constants(steps, memory, device)
    source, names = _source(steps)
    plan = Plan(
        source,
        [
            Step(names[step.kernel.text], step.size, record)
            if step.kernel.text
            else Step("", step.size, memory.offsets[step.kernel.buffers[0]])
            for step, record in zip(steps, records, strict=True)
        ],
        [memory.offsets[port] for port in ports],
        memory.states,
        memory.size,
    )
    return Program(
        device.label,
        inputs,
        outputs,
        layers,
        code=plan.encoded(),
        entry_points={},
        constants=constants,
        states={name: initial_bytes(buffer) for buffer, name in states.items()},
        arena_bytes=memory.arena_bytes,
        cycles=sum(layer.multiply_adds for layer in layers) / target.vector_bytes,
        shared_cycles=0,
    )


def _target(device: Device) -> OpenCLTarget:
    lanes = min(max(device.vector_lanes, _FEWEST_LANES), MOST_LANES)
    return OpenCLTarget(
        "opencl",
        vector_bytes=4 * lanes,
        registers=_REGISTERS,
        has_dot_product=device.uses_dot_product,
        has_float16=device.has_float16,
        enough_tiles=1 if device.kind == "cpu" else _TILES_PER_UNIT * device.compute_units,
        stores_halves=device.uses_half_precision,
    )


def _printed(steps: Iterable[Kernel | Loop], target: OpenCLTarget, grain: Grain) -> Iterator[_Step]:
    for step in steps:
        if isinstance(step, Kernel):
            chunk = grain.chunk(step.items)
            yield _Step(print_kernel(step, target, chunk), -(-step.items // chunk))
        else:
            body = list(_printed(step.steps, target, grain))
            yield _Step(PrintedKernel("", [step.flag, *_buffers(body)], []), len(body))
            yield from body


def _buffers(steps: Iterable[_Step]) -> list[Buffer]:
    return list(dict.fromkeys(buffer for step in steps for buffer in step.kernel.buffers))


def _source(steps: Iterable[_Step]) -> tuple[str, dict[str, str]]:
    """Also gives each kernel's name, by its text. Steps with the same text share a kernel."""
    texts = dict.fromkeys(step.kernel.text for step in steps if step.kernel.text)
    names = {text: f"step{number}" for number, text in enumerate(texts)}
    kernels = [text.replace("$name", name) for text, name in names.items()]
    return "\n".join([prelude(), *kernels]), names


def _lay_out(steps: Sequence[_Step], ports: Sequence[Buffer], states: dict[Buffer, str]) -> _Memory:
    memory = Allocator(end=ALIGNMENT)
    sizes = {name: buffer.bytes for buffer, name in states.items()}
    state_offsets = {name: memory.take(size) for name, size in sizes.items()}
    offsets = {buffer: state_offsets[name] for buffer, name in states.items()}
    offsets |= {port: memory.take(port.bytes) for port in ports}
    in_arena, arena_bytes = plan_arena(list(_uses_at_one_time(steps)), ALIGNMENT)
    arena = memory.take(arena_bytes)
    offsets |= {buffer: arena + offset for buffer, offset in in_arena.items()}
    return _Memory(offsets, state_offsets, arena_bytes, memory.take(0))


def _uses_at_one_time(steps: Sequence[_Step]) -> Iterator[list[Buffer]]:
    """A loop counts as one step, since its end comes before its start."""
    position = 0
    while position < len(steps):
        step = steps[position]
        yield [buffer for buffer in step.kernel.buffers if buffer.lifetime is Lifetime.TEMPORARY]
        position += 1 if step.kernel.text else 1 + step.size


def _check_size(device: Device, noun: str, size: int) -> None:
    size += SLACK
    if size > (most := min(device.largest_buffer_bytes, _MOST_BYTES)):
        raise ExecutionError(
            f"the model's {noun} take {size:,} bytes, and a buffer on {device.label} holds at "
            f"most {most:,}; use a smaller model or run it on the processor"
        )


def _constants(steps: Sequence[_Step], memory: _Memory, device: Device) -> tuple[list[int], Array]:
    """Where each step's record starts, and the bytes of the records and the weights."""
    room = Allocator()
    records = [room.take(4 + 4 * len(step.kernel.buffers), alignment=4) for step in steps]
    weights = {each: room.take(each.bytes) for each in _buffers(steps) if each.is_constant}
    _check_size(device, "weights", room.end)
    image, offsets = aligned_bytes(room.end), memory.offsets | weights
    for number, (step, start) in enumerate(zip(steps, records, strict=True)):
        record = [number * CODES_PER_STEP, *[offsets[buffer] for buffer in step.kernel.buffers]]
        image[start : start + 4 * len(record)].view(np.uint32)[:] = record
    for buffer, start in weights.items():
        buffer.move_into(image, start)
    return records, image
