"""BATCH_MATMUL and BatchMatMulV2."""

from dataclasses import replace

import numpy as np
import pytest
from support import layers
from support.differential import ISAS, assert_matches, random_quant, random_values
from support.layers import (
    add_input,
    assert_claims_are_true,
    assert_right,
    pick,
    random_channels,
    random_weights,
    seeded,
)
from support.oracles import tflite_micro

from ringlet import Builder, OptionError, Quantization

INT16 = replace(layers.INT16, per_channel=False, oracle=tflite_micro)
SCHEMES = [
    *(layers.FLOAT, layers.INT8_WEIGHTS, layers.INT8, layers.INT8_PER_TENSOR),
    *(layers.UINT8, replace(layers.INT16X8, per_channel=False), INT16),
]


def random_model(rng, scheme, is_constant, batches=None):
    builder = Builder()
    batch = rng.integers(1, 4, rng.integers(4))
    batches = batches or [
        [int(pick(rng, size, size, 1)) for size in batch[pick(rng, 0, 0, 1) :]] for _ in range(2)
    ]
    rows, depth, units = int(rng.integers(1, 20)), random_channels(rng), random_channels(rng)
    adj_x, adj_y = (rng.random(2) < 0.5).tolist()
    left = add_input(rng, builder, (*batches[0], *(rows, depth)[:: -1 if adj_x else 1]), scheme)
    shape = (*batches[1], *(depth, units)[:: -1 if adj_y else 1])
    axis = len(shape) - 1 - adj_y
    right = random_weights(rng, builder, shape, scheme, axis, not is_constant)
    if scheme is layers.INT8_PER_TENSOR and rng.random() < 0.7:
        right.quant = Quantization(right.quant.scale, rng.integers(-128, 128))
    quant = random_quant(rng, scheme.activations)
    output = builder.add("BATCH_MATMUL", left, right, adj_x=adj_x, adj_y=adj_y, quant=quant)
    return builder.model(output)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_random_products(scheme, is_constant, seed):
    rng = seeded(scheme, is_constant, seed)
    assert_right(random_model(rng, scheme, is_constant), scheme, rng)


def test_custom_operator_broadcasts_both_ways_beyond_rank_five():
    rng, builder = seeded(), Builder()
    right = random_values(rng, (3, 1, 2, 5, 4), "float32")
    output = builder.add("BatchMatMulV2", builder.input((2, 1, 2, 2, 3, 4)), right, adj_y=True)
    assert_matches(builder.model(output), lambda left: left @ np.swapaxes(right, -1, -2), rng)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("batches", [([2], []), ([2, 1], [3]), ([2, 1, 2, 2], [1])], ids=str)
def test_claims_about_other_runtimes(scheme, batches):
    rng = seeded(scheme)
    assert_claims_are_true(random_model(rng, scheme, True, batches), rng)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ((2, 3), (4, 5), "with 4 rows; expected 3"),
        ((2, 2, 3), (3, 3, 5), "expected equal sizes or 1"),
        ((3,), (3, 5), "has rank 1"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(left, right, message):
    builder = Builder()
    with pytest.raises(OptionError, match=message):
        builder.add("BATCH_MATMUL", builder.input(left), builder.input(right))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("zero_points", [(-128, 127), (127, -128), (0, 5), (-7, 0)], ids=str)
def test_zero_points_of_two_run_time_operands(zero_points, isa):
    rng, builder = seeded(zero_points), Builder()
    left, right = (
        builder.input(shape, "int8", Quantization(0.02, zero_point))
        for shape, zero_point in zip([(2, 9, 37), (2, 37, 21)], zero_points, strict=True)
    )
    output = builder.add("BATCH_MATMUL", left, right, quant=Quantization(2.0, 3))
    assert_matches(builder.model(output), tflite_micro, rng, isa=isa)


def test_int16_with_a_zero_point_meets_run_time_weights():
    rng, builder = seeded(), Builder()
    left = builder.input((2, 5, 300), "int16", Quantization(1e-4, -30000))
    right = builder.input((2, 300, 7), "int16", Quantization(1e-4))
    model = builder.model(builder.add("BATCH_MATMUL", left, right, quant=Quantization(0.02)))
    assert_matches(model, layers.real_twin(model), rng, steps=1)
