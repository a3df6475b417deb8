"""Operators that TFLite's schemes lack, or have only in some forms, as LiteRT computes them."""

import struct

import numpy as np
import pytest
from support.oracles import tflite_micro
from support.quantizing import decibels, errors, in_litert, operators, predict, quality, uniform

import ringlet
from ringlet import Builder

GAINS = uniform(0.5, 2, 4)
WINDOW = {"filter_height": 2, "filter_width": 2}

CASES = {
    "NEG": lambda b, x: b.add("NEG", x),
    "SQUARE": lambda b, x: b.add("SQUARE", x),
    "POW": lambda b, x: b.add("POW", x, 3.0),
    "ADD_N": lambda b, x: b.add("ADD_N", x, b.add("TANH", x), x),
    "DIV by a constant": lambda b, x: b.add("DIV", x, GAINS * 100),
    "DIV by a wide range": lambda b, x: b.add("DIV", x, b.add("ADD", b.add("MUL", x, x), 1.0)),
    "SQUARED_DIFFERENCE": lambda b, x: b.add("SQUARED_DIFFERENCE", x, GAINS),
    "HARD_SWISH": lambda b, x: b.add("HARD_SWISH", x),
    "ELU": lambda b, x: b.add("ELU", x),
    "RELU_0_TO_1": lambda b, x: b.add("RELU_0_TO_1", x),
    "RMS_NORM": lambda b, x: b.add("RMS_NORM", x, GAINS, epsilon=1.0),
    "INSTANCE_NORM": lambda b, x: b.add("INSTANCE_NORM", x, GAINS, -GAINS, epsilon=0.1),
    "L2_POOL_2D": lambda b, x: b.add("L2_POOL_2D", x, **WINDOW),
    "CONCATENATION": lambda b, x: b.add("CONCATENATION", x, x, fused_activation_function="RELU"),
    "CAST": lambda b, x: b.add("CAST", b.add("GREATER", x, 3.0), dtype="float32"),
    "ONE_HOT": lambda b, x: b.add(
        "ONE_HOT", b.add("CAST", b.add("LESS", x, 9.0), dtype="int32"), 3, 2.0, -1.0
    ),
    "MINIMUM": lambda b, x: b.add("MINIMUM", b.add("MAXIMUM", x, -1.0), 1e6),
    "CONV_2D without a bias": lambda b, x: b.add("CONV_2D", x, uniform(-1, 1, 2, 1, 1, 4)),
    "computed weights": lambda b, x: b.add(
        "FULLY_CONNECTED", x, b.add("RESHAPE", b.add("EXP", b.add("MUL", x, 0.2)), [-1, 4]), None
    ),
    "BATCH_MATMUL": lambda b, x: b.add("BATCH_MATMUL", x, uniform(-1, 2, 4, 3)),
    "SPACE_TO_DEPTH": lambda b, x: b.add("SPACE_TO_DEPTH", x, block_size=2),
    "DEPTH_TO_SPACE": lambda b, x: b.add("DEPTH_TO_SPACE", x, block_size=2),
    "PRELU": lambda b, x: b.add("PRELU", x, GAINS - 1.2),
    "Convolution2DTransposeBias": lambda b, x: b.add(
        "Convolution2DTransposeBias",
        x,
        uniform(-1, 1, 4, 3, 2, 4),
        GAINS,
        custom_options=struct.pack("<3i", 1, 2, 2),
    ),
    "BatchMatMulV2": lambda b, x: b.add("BatchMatMulV2", x, x, adj_y=True),
}


@pytest.mark.parametrize("dtype", ["int8", "int16x8"])
@pytest.mark.parametrize("case", CASES)
def test_litert_computes_the_quantized_form(case, dtype):
    b = Builder()
    model = b.model(CASES[case](b, b.input([1, 4, 4, 4])))
    samples = uniform(-4, 4, 8, 1, 4, 4, 4)
    if case == "CAST":
        samples[np.abs(samples - 3) < 0.1] = 0
    quantized = ringlet.quantize(model, samples, dtype)
    assert not errors(quantized, dtype=dtype, target="tflite")
    assert decibels(predict(model, samples)[0], in_litert(quantized, samples[:, None])[0]) > 25


def test_forms_that_tflite_micro_gets_wrong_are_avoided():
    b = Builder()
    x = b.input([1, 4, 4, 2])
    batches = b.add("SPACE_TO_BATCH_ND", b.add("RELU6", x), [2, 2], [[1, 1], [1, 1]])
    model, samples = b.model(batches, b.add("TANH", x)), uniform(-20, 20, 5, 1, 4, 4, 2)
    quantized = ringlet.quantize(model, samples)
    assert not errors(quantized, target="tflite-micro")
    found = in_litert(quantized, samples[:, None], tflite_micro)[0]
    assert decibels(predict(model, samples)[0], found) > 35


@pytest.mark.parametrize("operator", ["MEAN", "SUM"])
@pytest.mark.parametrize(("shape", "axes"), [((1, 400, 300, 2), [1, 2]), ((2, 120_000), [-1])])
def test_sums_that_would_overflow_are_taken_in_two_steps(operator, shape, axes):
    b = Builder()
    model, samples = b.model(b.add(operator, b.input(shape), axes)), uniform(3, 4, 2, *shape)
    quantized = ringlet.quantize(model, samples, "int16x8", fast=True)
    assert operators(quantized).count(operator) == 2
    assert not errors(quantized, target="tflite")
    assert decibels(predict(model, samples)[0], in_litert(quantized, samples[:, None])[0]) > 60


def test_a_mean_whose_axes_are_an_input_stays_whole():
    b = Builder()
    x, axes = b.input([4, 6], name="x"), b.input([1], "int32", name="axes")
    model = b.model(b.add("MEAN", x, axes, shape=[4]))
    samples = {"x": uniform(-1, 1, 3, 4, 6), "axes": np.ones((3, 1), np.int32)}
    assert operators(ringlet.quantize(model, samples, "int16x8", fast=True)) == ["MEAN"]


def test_a_table_keeps_rows_that_calibration_never_read():
    b = Builder()
    table = np.float32([[0.5, -1], [4, -3]])
    model = b.model(b.add("GATHER", table, b.input([1], "int32")))
    quantized = ringlet.quantize(model, np.zeros((3, 1), np.int32))
    assert operators(quantized) == ["GATHER"]
    assert quality(model, quantized, np.ones((1, 1), np.int32)) > 40


def test_a_small_divisor_cannot_become_a_division_by_zero():
    b = Builder()
    y = b.input([64])
    model = b.model(b.add("DIV", y, b.add("ADD", y, 1e-4)))
    samples = uniform(0, 1, 9, 64)
    samples[:, 0] = 0
    quantized = ringlet.quantize(model, samples)
    assert "DIV" not in operators(quantized)
    assert np.median(in_litert(quantized, samples[:, None])[0]) == pytest.approx(1, abs=0.05)
