"""Prints a kernel as the C function that it is, and an entry point that finds its buffers.

All kernels take the same arguments. The first dimension of a launch counts chunks of items, and
the second counts samples. `memory` starts with the status, which is 0 until something fails. A
step's record in `constants` holds its first failure code, and then an offset for each buffer.
"""

from __future__ import annotations

import re
from dataclasses import replace
from importlib.resources import files

from ringlet.graph import DType
from ringlet.kernel.buffers import Buffer, Lifetime
from ringlet.kernel.statements import Kernel
from ringlet.targets.arguments import Arguments, PrintedKernel
from ringlet.targets.c import printer as c_printer
from ringlet.targets.c.operations import type_name
from ringlet.targets.opencl.memory import sample_stride
from ringlet.targets.opencl.splitting import split_vectors
from ringlet.targets.opencl.target import OpenCLTarget

_POINTER = re.compile(r"(const )?\w+ \*\w+")
# Without the hint, Intel's compiler for processors spends minutes on vectorizing vector code.
_ENTRY = """\
static {result} $name_items{function}
__attribute__((vec_type_hint(float{lanes})))
kernel void $name(global uchar *memory, global const uchar *constants, uint record_at)
{{
    global const uint *record = (global const uint *)(constants + record_at);
    global int *status = (global int *)memory;
    const size_t sample = get_global_id(1), samples = get_global_size(1);
    if (get_global_id(0) >= {chunks} || *status) return;
    const int begin = (int)get_global_id(0) * {chunk}, end = {end};
    {call}
}}
"""


def prelude() -> str:
    return files(__package__).joinpath("prelude.cl").read_text("ascii")


def print_kernel(kernel: Kernel, target: OpenCLTarget, chunk: int) -> PrintedKernel:
    """A work-item takes `chunk` items. The text has `$name` where the kernel's name belongs."""
    kernel = replace(kernel, body=split_vectors(kernel.body, target))
    function = c_printer.print_kernel(kernel, target, lambda _, address, __: address)
    parameters, _, body = function.text.partition("\n")
    parameters = _POINTER.sub(r"global \g<0>", parameters)
    arguments = Arguments()
    pointers = [_pointer(buffer, *arguments.place(buffer)) for buffer in function.buffers]
    given = ",\n        ".join(["begin", "end"] * (kernel.items > 1) + pointers)
    call = f"$name_items({given});"
    if function.failures:
        call = f"const int code = {call}\n    if (code) *status = (int)record[0] + code;"
    text = _ENTRY.format(
        result="int" if function.failures else "void",
        function=f"{parameters}\n{body}",
        lanes=target.lanes(DType.FLOAT32),
        chunk=chunk,
        chunks=-(-kernel.items // chunk),
        end=f"min(begin + {chunk}, {kernel.items})" if kernel.items % chunk else f"begin + {chunk}",
        call=call,
    )
    return replace(arguments.printed(text), failures=function.failures)


def _pointer(buffer: Buffer, argument: int, offset: int) -> str:
    """With several samples, everything in `memory` but the status is so many times as large."""
    place = f"record[{argument + 1}]"
    if buffer.is_constant:
        return f"(global const {type_name(buffer.dtype)} *)(constants + {place} + {offset})"
    assert buffer.lifetime is not Lifetime.LOCAL, "no template for OpenCL asks for this"
    return f"memory + {place} * samples + {sample_stride(buffer)} * sample"
