"""Finding OpenCL devices, and what each can do."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from ringlet.errors import OptionError
from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.graph import Graph, Node, Port
    from ringlet.program import Program
    from ringlet.runtime.runner import Pool
    from ringlet.runtime.state import State

_NO_PACKAGE = "OpenCL needs the package pyopencl; install it with: pip install pyopencl"
_NO_DRIVER = (
    "no OpenCL device was found; install your GPU's OpenCL driver, or PoCL to use the processor "
    "(on Debian and Ubuntu: apt install pocl-opencl-icd)"
)
KHR_DOT_PRODUCT = "cl_khr_integer_dot_product"
_DOT_PRODUCTS = {KHR_DOT_PRODUCT, "cl_arm_integer_dot_product_int8"}
# In the order in which a device is chosen.
_KINDS = ("gpu", "accelerator", "cpu")


@dataclass(frozen=True)
class Device:
    """All that decides the code for a device. `number` is its place in `devices()`."""

    number: int
    name: str
    kind: str
    driver: str
    compute_units: int
    memory_bytes: int
    largest_buffer_bytes: int
    vector_lanes: int
    has_dot_product: bool
    # Arithmetic in half precision, rounded to the nearest.
    has_float16: bool
    has_float64: bool
    has_subnormals: bool
    # Whether float32 division and square root can be rounded correctly.
    has_exact_division: bool
    uses_half_precision: bool = False

    @property
    def label(self) -> str:
        precision = ", half precision" * self.uses_half_precision
        return f"opencl:{self.number} ({self.name}{precision})"

    @property
    def uses_dot_product(self) -> bool:
        """On a processor, the extension's scalar function is slower than whole vectors."""
        return self.has_dot_product and self.kind != "cpu"

    # A cached program needs no compiler, so these import their work only when called.

    def can_run(self, node: Node) -> bool:
        from ringlet.opencl.exactness import is_exact_on

        return is_exact_on(self, node)

    def compile(self, graph: Graph, inputs: list[Port], outputs: list[Port]) -> Program:
        from ringlet.opencl.compiling import compile_graph

        return compile_graph(graph, inputs, outputs, self)

    def load(self, program: Program, state: State) -> Pool:
        from ringlet.opencl.runner import DeviceRunner

        return DeviceRunner(program, state, self)


def devices() -> list[Device]:
    """GPUs come first. Raises OptionError, which says what to install, if there is none."""
    return [_described(number, handle) for number, handle in enumerate(handles())]


def find_device(name: str) -> Device:
    """The first for "opencl", and another as in "opencl:1"."""
    found = {f"opencl:{device.number}": device for device in devices()}
    if (device := found.get("opencl:0" if name == "opencl" else name)) is None:
        choices = ", ".join(device.label for device in found.values())
        raise OptionError(
            f"device is {name!r}, but there is {counted(len(found), 'OpenCL device')}: {choices}"
        )
    return device


@cache
def handles() -> Sequence[Any]:
    """pyopencl's objects, in the order of `devices`."""
    try:
        import pyopencl as cl
    except ImportError:
        raise OptionError(_NO_PACKAGE) from None
    driver_process()
    found = [
        handle
        for platform in _listed(cl.get_platforms)
        for handle in _listed(platform.get_devices)
        if _is_usable(handle)
    ]
    if not found:
        raise OptionError(_NO_DRIVER)
    return sorted(found, key=lambda handle: _KINDS.index(_kind(handle)))


@cache
def driver_process() -> int:
    """The one that started the drivers."""
    return os.getpid()


def _listed(query: Any) -> Any:
    """OpenCL reports an empty list as an error."""
    import pyopencl as cl

    try:
        return query()
    except cl.Error:
        return []


def _is_usable(handle: Any) -> bool:
    has_int64 = handle.profile == "FULL_PROFILE" or "cles_khr_int64" in handle.extensions
    is_recent = not handle.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    is_ready = handle.available and handle.compiler_available
    return bool(is_ready and is_recent and has_int64 and handle.endian_little)


def _kind(handle: Any) -> str:
    from pyopencl import device_type

    is_gpu, is_cpu = handle.type & device_type.GPU, handle.type & device_type.CPU
    return "gpu" if is_gpu else "cpu" if is_cpu else "accelerator"


def _described(number: int, handle: Any) -> Device:
    from pyopencl import device_fp_config as rules

    extensions, floats = set(handle.extensions.split()), handle.single_fp_config
    return Device(
        number,
        handle.name.strip(),
        _kind(handle),
        f"{handle.platform.name.strip()} {handle.driver_version.strip()}",
        handle.max_compute_units,
        handle.global_mem_size,
        handle.max_mem_alloc_size,
        handle.native_vector_width_float,
        has_dot_product=not extensions.isdisjoint(_DOT_PRODUCTS),
        has_float16="cl_khr_fp16" in extensions
        and bool(handle.half_fp_config & rules.ROUND_TO_NEAREST),
        has_float64="cl_khr_fp64" in extensions,
        has_subnormals=bool(floats & rules.DENORM),
        has_exact_division=bool(floats & rules.CORRECTLY_ROUNDED_DIVIDE_SQRT),
    )
