"""Vectors of unusual values and lengths."""

import subprocess
import sys

import numpy as np
import pytest
from support.differential import ISAS, assert_matches

from ringlet import Builder, Quantization


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("dtype", "channels"), [("int8", 18), ("int8", 34), ("int16", 18)])
def test_a_whole_vector_of_dead_channels(dtype, channels, isa):
    """Its results fold to one constant, which must still reach every lane."""
    is_alive = np.arange(channels) >= channels - 2
    b = Builder()
    x = b.input([1, 3], dtype, Quantization(1))
    scales = Quantization(np.where(is_alive, 0.25, 1e-12), axis=0)
    weights = b.constant(np.ones((channels, 3), np.int8), quant=scales)
    model = b.model(b.add("FULLY_CONNECTED", x, weights, quant=Quantization(1)))
    runs = [[np.full((1, 3), 4, dtype)]]
    assert_matches(model, lambda x: (3 * is_alive[None]).astype(dtype), None, runs, isa=isa)


UNEVEN_MASK = """
import numpy as np
from ringlet import Builder, Quantization
from ringlet.compiler.native import compile_graph
from ringlet.graph import ports
from ringlet.targets.x86 import _AVX512, x86_targets
from ringlet.verification import resolved

b = Builder()
x = b.input([1, 3, 5, 19], "int16", Quantization(3e-4))
scales = np.geomspace(1e-3, 1e5, 19)
alpha = b.constant(np.ones((1, 1, 19), np.int16), quant=Quantization(scales, axis=2))
graph = resolved(b.model(b.add("PRELU", x, alpha, quant=Quantization(1.3e-4)))).main
target = next(x86_targets("x86_64-unknown-linux-gnu", "skylake-avx512", _AVX512))
print(compile_graph(graph, ports(graph.inputs, {}), ports(graph.outputs, {}), target).isa)
"""


def test_llvm_finishes_with_a_mask_of_19_lanes():
    """In another process, since nothing could stop LLVM here."""
    printed = subprocess.check_output([sys.executable, "-c", UNEVEN_MASK], text=True, timeout=60)
    assert printed == "avx512\n"
