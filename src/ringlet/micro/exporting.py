"""Writing a model as C files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ringlet.diagnostics import Diagnostic
from ringlet.display import Report
from ringlet.errors import InvalidModelError
from ringlet.files import StrPath
from ringlet.graph import Model
from ringlet.micro.entry import Shapes
from ringlet.micro.firmware import Firmware
from ringlet.micro.folder import write_files
from ringlet.micro.model_array import model_array_files
from ringlet.micro.self_test import DECLARATION, self_test_files
from ringlet.micro.text import check_name
from ringlet.runtime import compile
from ringlet.storage import loaded, to_bytes
from ringlet.verification import verify

# The codes of faults that firmware can make up for with kernels of its own.
_REMEDIABLE = ("target", "unsupported-operator")


@dataclass(frozen=True, repr=False)
class Export(Report):
    paths: list[Path]
    firmware: Firmware


def export(
    model: Model | StrPath,
    directory: StrPath,
    name: str = "net",
    *,
    target: str = "c",
    ram: int | None = None,
    signature: str | None = None,
    shapes: Shapes | None = None,
    self_test: bool = False,
) -> Export:
    """Writes `name`.h and `name`.c for the target "c", "cortex-m4" or "cortex-m55".

    With `ram`, the arena takes at most so many bytes. `self_test` adds `name`_self_test.c, with
    a known input and the host's outputs for it, and a CMakeLists.txt.
    """
    model = loaded(model)
    firmware = Firmware(model, name, target=target, ram=ram, signature=signature, shapes=shapes)
    files = firmware.files(DECLARATION.format(name=name) if self_test else "")
    if self_test:
        inputs = firmware.example_inputs()
        outputs = compile(model, signature=signature, shapes=shapes).run(*inputs)
        files |= self_test_files(
            name,
            list(zip(firmware.inputs, inputs, strict=True)),
            list(zip(firmware.outputs, outputs, strict=True)),
            _is_exact(model),
        )
    return Export(write_files(files, directory), firmware)


def export_array(
    model: Model | StrPath, directory: StrPath, name: str = "net"
) -> tuple[list[Path], list[Diagnostic]]:
    """Writes the .tflite file as an array, in `name`_model.h and `name`_model.c.

    Also gives what TFLite Micro would refuse or get wrong, which a custom build of it may not.
    """
    check_name(name)
    content = to_bytes(loaded(model), "tflite")
    faults = verify(content, target="tflite-micro")
    if broken := [
        each for each in faults if each.severity == "error" and each.code not in _REMEDIABLE
    ]:
        raise InvalidModelError(broken)
    return write_files(model_array_files(name, content), directory), faults


def _is_exact(model: Model) -> bool:
    """Whether no float arithmetic, but for conversions, takes part."""
    nodes = (node for graph in model.graphs for node in graph.nodes)
    return not any(
        tensor.dtype.is_float
        for node in nodes
        if node.operator != "DEQUANTIZE"
        for tensor in node.outputs
    )
