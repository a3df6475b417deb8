"""Forms of an operator that other runtimes cannot take, stated as data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ringlet.graph import DType
from ringlet.ops.core import (
    MAX_RANK,
    MICRO,
    Fault,
    Operator,
)


@dataclass(frozen=True)
class Limits:
    rank: int = MAX_RANK
    # Whether indices, axes and sizes must be int32.
    int32: bool = False


class Limited(Operator):
    litert_limits: ClassVar[Limits] = Limits()
    micro_limits: ClassVar[Limits] = Limits()

    def unsupported_forms(self, target: str) -> Iterator[str]:
        """What else the target refuses or gets wrong here, each as in "a negative axis"."""
        return iter(())

    def target_faults(self, target: str) -> Iterator[Fault]:
        limits = self.micro_limits if target == MICRO else self.litert_limits
        for slot, operand in self.bound():
            if operand.rank > limits.rank:
                found = f"has rank {operand.rank}; {target} takes at most {limits.rank}"
                yield operand.fault("target", found)
            is_index = DType.INT32 in slot.types and DType.FLOAT32 not in slot.types
            if limits.int32 and is_index and operand.dtype is not DType.INT32:
                yield operand.fault("target", f"has type {operand.dtype}; {target} needs int32")
        for form in self.unsupported_forms(target):
            yield Fault("target", f"has {form}, which {target} refuses or gets wrong")
