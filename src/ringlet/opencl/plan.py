"""The `code` of a program for OpenCL: its source, and how to launch it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import NamedTuple

# A status is a step's number times this, plus its failure code.
CODES_PER_STEP = 1 << 12


class Step(NamedTuple):
    """A launch. With no kernel, it repeats the next `size` steps while a flag is set."""

    kernel: str
    # Work-items, or steps.
    size: int
    # Of the kernel's record in the constants, or of the flag in memory.
    offset: int


@dataclass(frozen=True)
class Plan:
    source: str
    steps: list[Step]
    # Offsets in the memory for one sample, and its size.
    ports: list[int]
    states: dict[str, int]
    memory_bytes: int

    def encoded(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @staticmethod
    def decoded(code: bytes) -> Plan:
        fields = json.loads(code)
        return Plan(**fields | {"steps": [Step(*step) for step in fields["steps"]]})
