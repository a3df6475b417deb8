"""Loads and stores of vectors. Drivers take `vload` and `vstore` apart, element by element."""

from __future__ import annotations

import math

from ringlet.graph import DType
from ringlet.kernel.buffers import Buffer, Lifetime, Load
from ringlet.kernel.linear import Linear
from ringlet.kernel.statements import Store
from ringlet.targets.arguments import ALIGNMENT
from ringlet.targets.opencl.vectors import type_name


def sample_stride(buffer: Buffer) -> int:
    """The caller's samples lie end to end. State is one for all."""
    if buffer.lifetime is Lifetime.TEMPORARY:
        return buffer.bytes + -buffer.bytes % ALIGNMENT
    return buffer.bytes if buffer.lifetime is Lifetime.EXTERNAL else 0


def load(value: Load, pointer: str) -> str:
    unit, count = _units(value.buffer, value.address, value.lanes)
    typed = f"(global const {unit} *){pointer}"
    loaded = f"*{typed}" if count == 1 else f"vload{count}(0, {typed})"
    loaded = f"as_{type_name(value.dtype, value.lanes)}({loaded})"
    return f"min({loaded}, (uchar{value.lanes})1)" if value.dtype is DType.BOOL else loaded


def store(statement: Store, pointer: str, value: str) -> str:
    unit, count = _units(statement.buffer, statement.address, statement.value.lanes)
    typed = f"(global {unit} *){pointer}"
    if count == 1:
        return f"*{typed} = {value}"
    return f"vstore{count}(as_{unit}{count}({value}), 0, {typed})"


def _units(buffer: Buffer, address: Linear, lanes: int) -> tuple[str, int]:
    """The widest type for which the address is sure to be aligned, and how many it takes."""
    size = buffer.dtype.numpy.itemsize
    step = math.gcd(int(address.offset), *address.terms.values())
    alignment = math.gcd(step * size, sample_stride(buffer), ALIGNMENT)
    if alignment >= lanes * size:
        return type_name(buffer.dtype, lanes), 1
    # C lets another type reach only bytes.
    if size == 1 and alignment >= 4:
        return "uint", lanes // 4
    return type_name(buffer.dtype), lanes
