"""A model as C source, and what that needs of a device."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from ringlet.errors import OptionError
from ringlet.files import StrPath
from ringlet.graph import Array, Model
from ringlet.micro.budget import plan_within
from ringlet.micro.entry import Entry, Shapes
from ringlet.micro.header import header
from ringlet.micro.source import Source
from ringlet.micro.text import check_name
from ringlet.storage import loaded
from ringlet.targets.c.target import PORTABLE
from ringlet.targets.cortex_m import CORTEX_M4
from ringlet.targets.helium import CORTEX_M55
from ringlet.text import one_of, quoted
from ringlet.timing import random_inputs

TARGETS = {each.name: each for each in (PORTABLE, CORTEX_M4, CORTEX_M55)}


@dataclass(frozen=True)
class Needs:
    target: str
    arena_bytes: int
    state_bytes: int
    # Flash. Weights and tables are exact; the size of the code depends on the compiler.
    constant_bytes: int
    estimated_code_bytes: int
    uses_floats: bool
    # The layers during which the arena is fullest, and the bytes of each thing in it then.
    peak_layers: list[str]
    peak_contents: list[tuple[str, int]]


class Firmware:
    """Making one plans the memory and prints the kernels, but writes nothing."""

    def __init__(
        self,
        model: Model | StrPath,
        name: str = "net",
        *,
        target: str = "c",
        ram: int | None = None,
        signature: str | None = None,
        shapes: Shapes | None = None,
    ) -> None:
        check_name(name)
        if target not in TARGETS:
            raise OptionError(f"there is no target {quoted(target)}; choose {one_of(TARGETS)}")
        if ram is not None and not (isinstance(ram, Integral) and ram > 0):
            raise OptionError(f"ram is {ram!r}; give a positive number of bytes")
        self.name = name
        entry = Entry.of(loaded(model), signature, shapes or {})
        self.inputs, self.outputs, self._pinned = entry.inputs, entry.outputs, entry.pinned
        self._plan = planned = plan_within(entry, TARGETS[target], ram)
        self._source = source = Source(planned, name)
        # The titles of the layers, and what each error code from 1 on means.
        self.layers, self.failures = source.layers, source.failures
        self.needs = Needs(
            target,
            planned.arena_bytes,
            planned.state_bytes,
            source.constant_bytes,
            source.estimated_code_bytes,
            source.uses_floats,
            planned.titles(planned.peak) if planned.peak else [],
            list(planned.contents(planned.peak)) if planned.peak else [],
        )

    def example_inputs(self) -> list[Array]:
        """Random ones, always the same."""
        return [self._pinned.get(*each) for each in enumerate(random_inputs(self.inputs))]

    def files(self, declarations: str = "") -> dict[str, str]:
        """The text of the header, with any further declarations, and of the source."""
        return {
            f"{self.name}.h": header(
                self._plan, self.name, self.layers, self.failures, declarations
            ),
            f"{self.name}.c": self._source.text(),
        }
