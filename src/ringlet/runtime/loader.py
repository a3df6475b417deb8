"""Makes runners for one model: from the cache if it can, else with the compiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ringlet.errors import OptionError
from ringlet.graph import Shape
from ringlet.program import Program
from ringlet.runtime import cache
from ringlet.runtime.runner import Accelerator, Runner, SessionPool
from ringlet.runtime.source import Source
from ringlet.runtime.state import State
from ringlet.text import one_of, quoted, suggestion

# By an input's name or position.
InputShapes = Mapping[str | int, Shape]


@dataclass
class Loader:
    # None once there is nothing more to compile.
    source: Source | None
    isa: str | None
    threads: int
    uses_cache: bool
    state: State = field(default_factory=State)
    # For code that runs only briefly, and is not cached: it compiles in about half the time.
    has_small_tiles: bool = False
    device: Accelerator | None = None
    layout: str | None = None

    def runner(self, signature: str | None, shapes: InputShapes) -> Runner:
        assert self.source is not None
        entry = None
        if self.uses_cache and not os.environ.get("RINGLET_DUMP") and _is_builtin(self.source):
            request = signature, shapes, self.isa, self.device, self.layout
            entry = cache.Entry(self.source.digest(), request)
            if program := entry.load():
                return self._loaded(program)

        from ringlet.runtime.building import build

        built = build(self.source.model(), signature, shapes, self, entry)
        if not isinstance(built, Program):
            return built
        if entry:
            entry.store(built)
        return self._loaded(built)

    def _loaded(self, program: Program) -> Runner:
        if self.device:
            return self.device.load(program, self.state)
        return SessionPool(program, self.state, self.threads)


def unknown_signature(name: object, known: Sequence[str]) -> OptionError:
    remedy = f"choose {one_of(map(quoted, known))}" if known else "it has none, so name none"
    remedy = suggestion(str(name), known) or remedy
    return OptionError(f"the model has no signature {quoted(str(name))}; {remedy}")


def _is_builtin(source: Source) -> bool:
    """Whether Ringlet itself declares all its operators: no key covers a user's code."""
    # Nobody has declared an operator without importing this.
    declarations = sys.modules.get("ringlet.ops.core.operator")
    if declarations is None or not (by_users := declarations.declared_by_users()):
        return True
    nodes = (node for graph in source.model().graphs for node in graph.nodes)
    return not any((node.operator, node.is_custom) in by_users for node in nodes)
