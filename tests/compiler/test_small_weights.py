"""Integer weights under float activations stay integers in memory and in flash."""

import numpy as np
import pytest
from support import layers
from support.differential import ISAS, assert_matches
from support.firmware import assert_exports_match_host, needs
from support.oracles import litert_reference

import ringlet
from ringlet import Quantization
from ringlet.compiler.native import compile_graph
from ringlet.micro import Firmware
from ringlet.runtime.building import resolved_entry
from ringlet.targets import host_target

UNITS, DEPTH = 200, 300


def dequantized_layer(rng, axis=0, dtype="int8", zero_point=0):
    b = ringlet.Builder()
    quant = Quantization(rng.uniform(0.001, 0.01, (UNITS, DEPTH)[axis]), None, axis)
    if dtype == "uint8":
        quant = Quantization(0.01, zero_point)
    codes = b.constant(
        rng.integers(0, 128, (UNITS, DEPTH)) * 2 - 128 * (dtype == "int8"), dtype, quant
    )
    bias = rng.standard_normal(UNITS, np.float32)
    return b.model(b.add("FULLY_CONNECTED", b.input((2, DEPTH)), b.add("DEQUANTIZE", codes), bias))


@pytest.mark.parametrize("form", [(0, "int8"), (1, "int8"), (0, "uint8"), (0, "uint8", 100)])
def test_results_are_those_of_dequantized_weights(form):
    rng = np.random.default_rng(0)
    assert_matches(dequantized_layer(rng, *form), litert_reference, rng)


@pytest.mark.parametrize("isa", ISAS)
def test_a_weight_takes_a_byte_of_memory(isa):
    graph, inputs, outputs, _ = resolved_entry(dequantized_layer(layers.seeded()), None, {})
    program = compile_graph(graph, inputs, outputs, host_target(isa))
    assert len(program.constants) < 1.5 * UNITS * DEPTH


@pytest.mark.parametrize("target", ["c", "cortex-m4", "cortex-m55"])
def test_a_weight_takes_a_byte_of_flash(target):
    firmware = Firmware(dequantized_layer(layers.seeded()), target=target)
    assert firmware.needs.constant_bytes < 1.1 * UNITS * DEPTH


@needs("gcc")
@pytest.mark.parametrize("scheme", [layers.INT8_WEIGHTS, layers.INT4_WEIGHTS], ids=str)
def test_exported_layers_match_the_host(scheme):
    rng, b = layers.seeded(scheme), ringlet.Builder()
    x = b.input((1, 9, 8, 5))
    for operator, shape, axis in [
        ("CONV_2D", (21, 3, 3, 5), 0),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 21), 3),
        ("FULLY_CONNECTED", (7, 21), 0),
    ]:
        weights = layers.random_weights(rng, b, shape, scheme, axis)
        x = b.add(operator, x, weights, rng.standard_normal(shape[axis], np.float32))
    assert_exports_match_host([b.model(x)], rng)
