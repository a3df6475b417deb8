"""Turns printed kernels, with the driver that calls them, into one piece of machine code."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Self

import llvmlite.binding as llvm

from ringlet.targets.llvm.linker import link
from ringlet.targets.target import Target

# Each batch costs LLVM some milliseconds, and the last is not overlapped with anything.
_BATCH_CHARACTERS = 150_000
_DRIVERS = ("driver.ll", "gateway.ll")
_BASELINE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}
# Apple and Microsoft keep x18 for themselves.
_EXTRA_FEATURES = {"x86_64": (), "aarch64": ("reserve-x18",)}


class MachineCode:
    """Collects kernels, and compiles them on another thread while Python writes the next."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._target = target
        self._names: dict[str, str] = {}
        self._worker = ThreadPoolExecutor(1, "ringlet-llvm")
        self._objects = [self._worker.submit(_driver, target)]
        self._pending: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._worker.shutdown(wait=kind is not KeyboardInterrupt, cancel_futures=True)

    def add(self, kernel: str) -> str:
        """The name of the function, which kernels with the same text share."""
        if kernel not in self._names:
            self._names[kernel] = f"kernel{len(self._names)}"
            self._pending.append(f"define i32 @{self._names[kernel]}{kernel}")
            if sum(map(len, self._pending)) > _BATCH_CHARACTERS:
                self._submit()
        return self._names[kernel]

    def linked(self) -> tuple[bytes, dict[str, int]]:
        """Code that runs at any page-aligned address, and where each function starts in it."""
        self._submit()
        image = bytearray()
        functions: dict[str, int] = {}
        for each in self._objects:
            functions |= link(each.result(), image)
        return bytes(image), functions

    def _submit(self) -> None:
        if self._pending:
            name = f"kernels{len(self._objects):03}"
            self._objects.append(self._worker.submit(_compiled, self._pending, self._target, name))
            self._pending = []


@cache
def _driver(target: Target) -> bytes:
    """It takes longer to compile than a small model's kernels."""
    names = (*_DRIVERS, f"{_architecture(target)}.ll")
    sources = [files(__package__).joinpath(name).read_text("utf-8") for name in names]
    return _compiled(sources, target, "driver")


def _architecture(target: Target) -> str:
    return target.triple.split("-")[0]


def _compiled(sources: list[str], target: Target, name: str) -> bytes:
    attributes = (
        f'attributes #0 = {{ nounwind "tune-cpu"="{target.cpu}" "probe-stack"="inline-asm" '
        f'"min-legal-vector-width"="512" "prefer-vector-width"="{8 * target.vector_bytes}" }}'
    )
    text = "\n".join([f'target triple = "{target.triple}"', *sources, attributes])
    features = sorted((*target.features, *_EXTRA_FEATURES[_architecture(target)]))
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        _BASELINE_CPU[_architecture(target)],
        ",".join(f"+{feature}" for feature in features),
        reloc="pic",
        codemodel="small",
    )
    with machine, llvm.create_context() as context:
        if folder := os.environ.get("RINGLET_DUMP"):
            stem = Path(folder, name)
            stem.parent.mkdir(parents=True, exist_ok=True)
            stem.with_suffix(".ll").write_text(text, encoding="utf-8")
            with llvm.parse_assembly(text, context) as module:
                module.verify()
                assembly = machine.emit_assembly(module)
            stem.with_suffix(".s").write_text(assembly, encoding="utf-8")
        with llvm.parse_assembly(text, context) as module:
            return bytes(machine.emit_object(module))
