"""3x3 convolutions with fewer multiplications: floats within tolerance, integers exactly."""

import numpy as np
import pytest
from support import layers
from support.differential import ISAS, assert_matches, random_inputs, random_quant
from support.layers import add_input, assert_right, random_bias, random_weights, seeded
from support.oracles import tflite_micro

import ringlet
from ringlet import Quantization
from ringlet.compiler import templates
from ringlet.compiler.templates import winograd_plan


@pytest.fixture
def sides(monkeypatch):
    """Makes the method seem worthwhile wherever it is exact, and lists the squares chosen."""
    chosen, winograd = [], templates.winograd

    def recorded(convolution, plan, target):
        chosen.append(plan.transform.side)
        winograd(convolution, plan, target)

    monkeypatch.setattr(winograd_plan, "_WORTHWHILE_SHARE", np.inf)
    monkeypatch.setattr(templates, "winograd", recorded)
    return chosen


@pytest.mark.parametrize("scheme", [layers.INT8, layers.INT8X4, layers.UINT8], ids=str)
@pytest.mark.parametrize(
    ("shape", "channels", "padding"),
    [((2, 21, 30, 19), 37, "SAME"), ((1, 9, 7, 70), 16, "VALID"), ((1, 3, 17, 1), 48, "SAME")],
)
def test_integers_are_exact(scheme, shape, channels, padding, sides):
    rng, net = seeded(scheme, shape), ringlet.Builder()
    x = add_input(rng, net, shape, scheme)
    weights = random_weights(rng, net, (channels, 3, 3, shape[3]), scheme)
    bias = random_bias(rng, net, x, weights, channels, scheme)
    y = net.add("CONV_2D", x, weights, bias, padding=padding, quant=random_quant(rng, x.dtype))
    assert_right(net.model(y), scheme, rng)
    assert sides


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("depth", "side"), [(113, 4), (120, 2)])
def test_extreme_integers_are_exact(depth, side, isa, sides):
    """Squares of 4 serve up to the depth at which a sum could need their lost bits."""
    rng, net = np.random.default_rng(0), ringlet.Builder()
    x = net.input((1, 12, 12, depth), "int8", Quantization(1.0, -128))
    signs = rng.choice([-1, 1], (32, 3, 3, 1))
    signs[0], signs[1] = 1, -1
    weights = net.constant((127 * signs).repeat(depth, 3), "int8", Quantization(1.0))
    bias = net.constant(np.zeros(32), "int32", Quantization(1.0))
    model = net.model(net.add("CONV_2D", x, weights, bias, quant=Quantization(3e5)))
    images = [*rng.choice([-128, 127], (3, 1, 12, 12, 1)), np.full((1, 12, 12, 1), 127)]
    runs = [[image.repeat(depth, 3).astype(np.int8)] for image in images]
    assert_matches(model, tflite_micro, rng, runs, isa=isa)
    assert sides == [side]


def square_convolution(rng, shape, channels):
    net = ringlet.Builder()
    weights = rng.standard_normal((channels, 3, 3, shape[3])).astype(np.float32)
    bias = rng.standard_normal(channels).astype(np.float32)
    return net.model(net.add("CONV_2D", net.input(shape), weights, bias))


@pytest.mark.parametrize(
    ("shape", "channels"), [((2, 37, 50, 24), 29), ((1, 9, 11, 100), 90), ((1, 3, 40, 32), 32)]
)
def test_nan_and_infinity_stay_in_their_windows(shape, channels):
    rng = np.random.default_rng(0)
    model = square_convolution(rng, shape, channels)
    runs = [random_inputs(rng, model) for _ in range(4)]
    runs[1][0][0, 2, 5, 3], runs[2][0][-1, -1, -1, -1] = np.nan, np.inf
    _, weights, bias = model.main.nodes[0].inputs

    def direct(image):
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        return np.einsum("nyxcij,oijc->nyxo", windows, weights.data) + bias.data

    assert_matches(model, direct, rng, runs, isa=ISAS[0])


def test_threads_give_the_same_floats_where_tiles_overlap():
    rng = np.random.default_rng(0)
    model = square_convolution(rng, (1, 70, 61, 40), 36)
    inputs = random_inputs(rng, model)
    [expected], engine = ringlet.compile(model).run(*inputs), ringlet.compile(model, threads=2)
    for _ in range(20):
        np.testing.assert_array_equal(engine.run(*inputs)[0], expected)
