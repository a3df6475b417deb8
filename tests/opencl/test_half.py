"""Half precision. A device without cl_khr_fp16 plays one by rounding after every operation."""

from dataclasses import replace

import numpy as np
import pytest
from support.devices import device
from support.differential import assert_same, random_inputs, random_values

import ringlet
from ringlet import Builder


def in_halves(model, name="opencl-as-gpu", has_float16=True):
    engine = ringlet.compile(
        model, device=replace(device(name), has_float16=has_float16), half=True
    )
    engine.scramble()
    return engine


def layers(rng):
    """Sums of every length, folded pixels, groups, a late bias and both kinds of matrix."""
    b = Builder()

    def w(*shape):
        return random_values(rng, shape, "float32") / np.float32(np.prod(shape[1:]) ** 0.5)

    image, deep, rows = b.input((1, 9, 7, 3)), b.input((2, 5, 6, 20)), b.input((5, 75))
    return b.model(
        b.add("CONV_2D", image, w(3, 3, 3, 3), w(3), fused_activation_function="RELU6"),
        b.add("CONV_2D", deep, w(22, 3, 3, 10), b.input((22,)), stride_h=2),
        b.add("DEPTHWISE_CONV_2D", deep, w(20, 3, 3, 1).T, w(20)),
        b.add("DEPTHWISE_CONV_2D", image, w(6, 7, 7, 1).T, w(6), depth_multiplier=2),
        b.add("TANH", b.add("FULLY_CONNECTED", rows, w(19, 75))),
        b.add("BATCH_MATMUL", deep, w(2, 1, 20, 9)),
        b.add("BATCH_MATMUL", rows, b.input((75, 4))),
    )


@pytest.mark.parametrize("name", ["opencl", "opencl-as-gpu"])
def test_layers_are_within_the_tolerance(name):
    rng = np.random.default_rng(0)
    model = layers(rng)
    inputs = random_inputs(rng, model)
    expected = ringlet.compile(model).run(*inputs)
    for ours, theirs in zip(in_halves(model, name).run(*inputs), expected, strict=True):
        assert_same(ours, theirs, tolerance=4e-3)


def product(weights, rows=4):
    b = Builder()
    return b.model(b.add("FULLY_CONNECTED", b.input((rows, weights.shape[1])), weights))


@pytest.mark.parametrize(("has_float16", "expected"), [(True, 2048), (False, 2049)])
def test_only_a_device_with_float16_adds_in_it(has_float16, expected):
    engine = in_halves(product(np.ones((8, 2), "f")), has_float16=has_float16)
    assert (engine.run(np.float32([[2048, 1]] * 4))[0] == expected).all()


def test_long_sums_keep_growing():
    engine = in_halves(product(np.ones((8, 5000), "f")))
    assert (engine.run(np.ones((4, 5000), "f"))[0] == 5000).all()


def test_no_sum_overflows_and_no_channel_vanishes():
    sizes = np.float32([1e-12, 1e-6, 0, 1, 0.99, 300, 1e6, 1e20])
    weights = np.outer(sizes, np.float32([1] * 24 + [-1] * 16))
    [actual] = in_halves(product(weights)).run(np.full((4, 40), 65504, "f"))
    np.testing.assert_allclose(actual, np.tile(sizes * 8 * 65504, (4, 1)), rtol=1e-2)
