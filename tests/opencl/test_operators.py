"""Each operator once, against the host. RINGLET_TEST_DEVICE=opencl runs all of tests/ops here."""

from dataclasses import replace

import numpy as np
import pytest
from support.devices import device
from support.differential import assert_same, random_inputs
from support.every_operator import NAMES, sample, side_by_side
from support.networks import random_network

import ringlet
from ringlet import Builder, Quantization
from ringlet.opencl.plan import Plan
from ringlet.verification import resolved

# Their results have no fixed shape, which would cut a shared model into many programs.
APART = ["BROADCAST_ARGS", "RANGE", "UNIQUE", "WHERE"]
SHARED = [name for name in NAMES if name not in APART]
GROUPS = [APART, *[SHARED[start : start + 14] for start in range(0, len(SHARED), 14)]]


def assert_matches_host(model, inputs, on, **closeness):
    engine = ringlet.compile(model, device=device(on), cache=False)
    engine.scramble()
    expected = ringlet.compile(model, cache=False).run(*inputs)
    for tensor, ours, theirs in zip(model.main.outputs, engine.run(*inputs), expected, strict=True):
        try:
            assert_same(ours, theirs, **closeness)
        except AssertionError as error:
            error.add_note(f"in {tensor}")
            raise
    return engine


@pytest.mark.parametrize("number", range(len(GROUPS)), ids=lambda i: f"from {GROUPS[i][0]}")
def test_every_operator(number):
    model, inputs = side_by_side([sample(name) for name in GROUPS[number]])
    used = {node.operator for graph in model.graphs for node in graph.nodes}
    assert used.issuperset(GROUPS[number])
    assert_matches_host(model, inputs, ("opencl", "opencl-as-gpu")[number % 2])


@pytest.mark.parametrize(
    ("dtype", "on"), [("int8", "opencl-as-gpu"), ("uint8", "opencl"), ("int16x8", "opencl-as-gpu")]
)
def test_quantized_networks_give_the_hosts_bits(dtype, on):
    rng = np.random.default_rng(1)
    model = random_network(rng, dtype, layers=4)
    assert_matches_host(model, random_inputs(rng, model), on)


def test_a_gpu_shares_long_sums_among_work_items():
    rng, b = np.random.default_rng(0), Builder()
    image, codes = b.input((1, 28, 30, 6)), b.input((2, 25, 25, 3), "int8", Quantization(0.1, 5))
    model = b.model(
        b.add("MEAN", image, [1, 2]),
        b.add("SUM", b.input((1001,), "int32"), [0]),
        b.add("REDUCE_MAX", codes, [1, 2]),
        b.add("MEAN", codes, [1, 2]),
        b.add("AVERAGE_POOL_2D", codes, filter_height=25, filter_width=25, padding="VALID"),
        b.add("INSTANCE_NORM", image, np.ones(6, "f"), np.zeros(6, "f"), epsilon=0.01),
    )
    engine = assert_matches_host(model, random_inputs(rng, model), "opencl-as-gpu")
    steps = Plan.decoded(engine._runner._program.code).steps
    for layer in engine.layers:
        assert layer.end_step - layer.first_step > 1 and steps[layer.first_step].size > 1


def test_floats_that_decide_integers_round_as_on_the_host():
    """Halfway cases, subnormals and the ends of each type."""
    scale = np.float32(0.0371)
    halfway = (np.arange(-130, 130, dtype=np.float32) + np.float32(0.5)) * scale
    special = np.float32([np.nan, np.inf, -np.inf, 1e-40, -1e-45, -0.0, 3e9, -3e38])
    values = np.concatenate([halfway, np.nextafter(halfway, 9), np.nextafter(halfway, -9), special])
    b = Builder()
    x = b.input(values.shape)
    model = b.model(
        b.add("QUANTIZE", x, dtype="int8", quant=Quantization(scale, 3)),
        b.add("GREATER", x, 0.0),
        b.add("SQRT", x),
        b.add("SUB", b.add("MUL", x, x), 1.0),
        *[b.add("CAST", x, dtype=dtype) for dtype in ("int32", "uint8", "float16")],
    )
    assert_matches_host(model, [values], "opencl", tolerance=0)


def test_a_device_with_nothing_optional_leaves_few_operators_to_the_host():
    """Most phones lack some of these."""
    plain = replace(
        device("opencl"), has_float64=False, has_subnormals=False, has_exact_division=False
    )
    nodes = [node for name in SHARED for node in resolved(sample(name)[0]).main.nodes]
    hosted = {node.operator for node in nodes if not plain.can_run(node)}
    assert {"FLOOR_DIV", "MULTINOMIAL", "TOPK_V2"} <= hosted
    assert not hosted & {"QUANTIZE", "RFFT2D", "BITCAST", "ELU"}
    assert not hosted & {"CONV_2D", "DIV", "ADD", "SOFTMAX", "WHILE", "READ_VARIABLE", "MEAN"}
