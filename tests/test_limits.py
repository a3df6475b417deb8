"""Models that ask for too much, or are wired in ways that once crashed."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.devices import device
from support.differential import error_codes
from support.flow import counted_loop, handle, read, with_signatures

import ringlet
from ringlet import Builder, InvalidModelError
from ringlet.graph import Node
from ringlet.passes import optimize

TOOLS = Path(__file__).parents[1] / "tools"


def one(operator, *inputs, **options):
    """Tuples stand for inputs of that shape."""
    net = Builder()
    operands = [net.input(each) if isinstance(each, tuple) else each for each in inputs]
    return net.model(net.add(operator, *operands, **options))


def much_state():
    net = Builder()
    return net.model(*[read(net, handle(net, name), [1 << 26]) for name in "abc"])


def large_arena():
    net = Builder()
    x = net.add("FILL", [1 << 30], net.input([]))
    return net.model(net.add("SUM", net.add("CUMSUM", x, 0), [0]))


BEFORE_ANY_CODE = {
    "inputs and outputs": lambda: one("ADD_N", *[np.float32(1)] * 10_000, shape=[]),
    "has shape": lambda: one("TILE", (1 << 16,), [1 << 15]),
    "rank": lambda: one("ABS", (1,) * 9, shape=[]),
    "state": much_state,
    "channels at run time": lambda: one("FULLY_CONNECTED", (1, 2), (1 << 28, 2), shape=[]),
    "window": lambda: one(
        "TRANSPOSE_CONV", [1, 2, 2, 1], (1, 1, 1 << 29, 1), (1, 2, 2, 1), shape=[]
    ),
    "the window": lambda: one(
        "CONV_3D_TRANSPOSE", [1, 2, 2, 2, 1], (1 << 29, 1, 1, 1, 1), (1, 2, 2, 2, 1), shape=[]
    ),
    "strides times channels": lambda: one(
        "TRANSPOSE_CONV",
        *([1, 9000, 9000, 1], (1, 3, 3, 1), (1, 2, 2, 1)),
        stride_h=4500,
        stride_w=4500,
        shape=[],
    ),
}
WHILE_COMPILING = {
    "cycles": lambda: one("BATCH_MATMUL", (32768, 32768), (32768, 32768)),
    "working memory": large_arena,
    "a buffer": lambda: one("CONV_3D", (1, 300, 300, 300, 1), (200, 3, 3, 1, 1)),
}


@pytest.mark.parametrize("words", BEFORE_ANY_CODE | WHILE_COMPILING)
def test_too_much_is_refused(words):
    model = (BEFORE_ANY_CODE | WHILE_COMPILING)[words]()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidModelError, match=f"{words}.*; the limit is") as refusal:
            ringlet.compile(model, cache=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refusal.value.diagnostics[0].code == "limit" and peak < 200 << 20


def test_a_model_in_memory_has_the_limit_of_a_file():
    model = one("ABS", (1,))
    model.main.nodes += [Node("ABS", [], []) for _ in range(100_000)]
    assert error_codes(model) == ["limit"]


def test_folding_does_not_multiply_a_small_file():
    net = Builder()
    x = net.add("FILL", [60_000], 1.0)
    for _ in range(4):
        x = net.add("CONCATENATION", *[x] * 10)
    graph = net.graph(x)
    optimize(graph)
    assert max(each.size for each in graph.used_tensors() if each.is_constant) == 60_000


def test_a_long_chain_of_views():
    net = Builder()
    x = net.add("NEG", net.input([6, 20]))
    for shape in [[4, 30], [2, 3, 20]] * 200:
        x = net.add("RESHAPE", x, shape)
    values = np.arange(120, dtype=np.float32)
    [y] = ringlet.compile(net.model(net.add("NEG", x)), cache=False).run(values.reshape(6, 20))
    np.testing.assert_array_equal(y, values.reshape(2, 3, 20))


def test_a_result_marked_as_a_variable_is_a_plain_one():
    model = one("WHERE", (3,))
    model.main.outputs[0].is_variable = True
    assert ringlet.compile(model).run(np.float32([0, 1, 1]))[0].tolist() == [[1], [2]]


def test_an_operator_cannot_read_its_own_result():
    net = Builder()
    model = net.model(net.add("ABS", net.variable([3])))
    model.main.nodes[0].outputs = model.main.outputs = model.main.nodes[0].present_inputs
    assert error_codes(model) == ["graph"]


def test_a_callers_array_is_never_state():
    net, weights = Builder(), np.ones((2, 2), np.float32)
    state = net.variable([1, 2])
    model = net.model(net.add("RNN", net.input([1, 2]), weights, weights, weights[0], state))
    model.main.inputs.append(model.main.nodes[0].inputs[-1])
    assert error_codes(model) == ["state"]


def test_a_signature_may_name_a_former_input():
    model = with_signatures(main=one("ADD", (1, 2), (1, 2)).main)
    model.main.inputs.pop().data = np.float32([[1, 2]])
    quantized = ringlet.quantize(model, np.float32([[0, 1], [1, 0]]), fast=True, keep_graph=True)
    assert list(quantized.signatures[0].inputs) == ["x0"]


def test_uint8_weights_may_have_a_scale_of_zero():
    net = Builder()
    x = net.input([1, 2], "uint8", ringlet.Quantization(1, 90))
    weights = net.constant(np.uint8([[3, 200]]), quant=ringlet.Quantization(0))
    model = net.model(net.add("FULLY_CONNECTED", x, weights))
    assert ringlet.compile(model).run([[0, 255]])[0].tolist() == [[90]]


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer needs Linux")


@linux_only
def test_mutated_models_are_safe():
    command = [sys.executable, TOOLS / "fuzz.py", "--count", "250"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = dict(reversed(part.split()) for part in result.stdout.split(", "))
    assert int(counts["ran"]) > 50


@linux_only
def test_guided_mutations_are_safe(tmp_path):
    pytest.importorskip("atheris")
    command = [sys.executable, TOOLS / "fuzz_guided.py", tmp_path, "-seed=1", "-runs=2000"]
    # With these, no choice depends on the clock.
    command += ["--compile-share=1", "-entropic_scale_per_exec_time=0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-5000:]
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert "failed" not in counts, result.stdout
    assert counts["tried"] >= 500 and counts["ran"] > 5


STRAYING = """
import numpy as np, ringlet
from fuzzing.guards import Guards
from ringlet.custom import FLOAT, Input, Operator, Output, operator
from ringlet.kernel import assume, parallel, temporary

@operator("Stray", custom=True)
class Stray(Operator):
    input, output = Input(FLOAT), Output(FLOAT)
    shapes = lambda self: [(4,)]
    def emit(self):
        scratch = temporary(self.input.dtype, (4,))
        for (i,) in parallel(4):
            stray = assume(self.input[i].cast(ringlet.DType.INT32), 0, 3)
            {statement}

net = ringlet.Builder()
with Guards(at_end=True) as guards:
    engine = ringlet.compile(net.model(net.add("Stray", net.input([4]))), cache=False)
    for index in (3, {index}):
        engine.run(guards.holding(np.full(4, index, np.float32)))
        guards.check()
        print(index, flush=True)
"""


@linux_only
@pytest.mark.parametrize(
    ("statement", "index"),
    [
        ("self.output[i] = self.input[stray]", 4),
        ("self.output[i] = scratch[stray]", 32),
        ("scratch[stray] = 1", 4),
    ],
)
def test_the_guards_notice_a_stray_access(statement, index):
    command = [sys.executable, "-c", STRAYING.format(statement=statement, index=index)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=TOOLS)
    assert (result.stdout, bool(result.returncode)) == ("3\n", True), result.stderr


def test_scales_on_complex_numbers_mean_nothing():
    net = Builder()
    x = net.input([3], "complex64", ringlet.Quantization(np.inf))
    model = net.model(net.add("GATHER", x, [2], quant=ringlet.Quantization(1, 31)))
    assert ringlet.compile(model).run(np.complex64([1, 2, 3j]))[0].tolist() == [3j]


@pytest.mark.parametrize(
    ("where", "is_on_host"), [("cpu", False), ("cpu", True), ("opencl", False)]
)
def test_nested_loops_share_one_budget(where, is_on_host, monkeypatch):
    monkeypatch.setattr("ringlet.ops.control_flow.MOST_INNER_ITERATIONS", 5 * 5 + 5 * 5 * 5)

    def nest(depth):
        def step(b, i, count, x):
            if depth:
                return counted_loop(b, count, [count, x], nest(depth - 1))
            return [count, b.add("UNIQUE", x)[0] if is_on_host else b.add("NEG", x)]

        return step

    b = Builder()
    count, x = b.input([], "int32"), b.input([2], "int32")
    model = b.model(counted_loop(b, count, [count, x], nest(2))[1])
    engine = ringlet.compile(model, device=device(where), cache=False)
    for _ in range(2):
        assert engine.run(5, [1, 2])[0].tolist() == ([1, 2] if is_on_host else [-1, -2])
        with pytest.raises(ringlet.ExecutionError, match=r"\(WHILE\): nested loops have reached"):
            engine.run(6, [1, 2])
