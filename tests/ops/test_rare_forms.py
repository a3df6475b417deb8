"""Forms of the layers with weights that few converters write."""

import numpy as np
import pytest
from support.differential import assert_matches, error_codes, random_inputs, random_values
from support.oracles import litert, litert_reference
from support.single import assert_near_real, generators

import ringlet
from ringlet import Builder, Quantization
from ringlet.formats.schema import Variant


def widening_layer(rng, dtype, batch, units, depth, zero_point, **options):
    net = Builder()
    x = net.input([batch, depth], dtype, Quantization(1 / 128, zero_point))
    codes = np.maximum(random_values(rng, (units, depth), dtype), 1)
    weights = net.constant(codes, dtype, Quantization(rng.uniform(0.002, 0.02), zero_point))
    bias = net.constant(
        rng.integers(-999, 999, units), "int32", Quantization(weights.quant.scale / 128)
    )
    y = net.add(
        "FULLY_CONNECTED", x, weights, bias, dtype="int16", quant=Quantization(2**-12), **options
    )
    return net.model(y[0] if options else y), weights.real_values(), bias.real_values()


def test_fully_connected_from_uint8_to_int16():
    for rng in generators(4):
        model, _, _ = widening_layer(rng, "uint8", 3, 21, 37, zero_point=120)
        assert_matches(model, litert_reference, rng)


def test_fully_connected_from_int8_to_int16():
    rng = np.random.default_rng(0)
    model, weights, bias = widening_layer(rng, "int8", 3, 21, 37, zero_point=0)
    assert_near_real(model, lambda x: x @ weights.T + bias, rng)
    assert [each.code for each in ringlet.verify(model, target="tflite")] == ["target"]


@pytest.mark.parametrize("batch", [1, 4])
def test_shuffled_integer_weights(batch):
    rng = np.random.default_rng(batch)
    model, _, _ = widening_layer(
        rng, "uint8", batch, 12, 48, zero_point=128, weights_format="SHUFFLED4x16INT8"
    )
    assert_matches(model, litert_reference, rng)


@pytest.mark.parametrize("quant", [None, Quantization(0.1)], ids=["plain", "quantized"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_batch_matmul_gives_int32_sums_of_codes(quant, is_constant):
    rng, net = np.random.default_rng(0), Builder()
    x = net.input([2, 5, 37], "int8", quant)
    if is_constant:
        weights = net.constant(random_values(rng, (21, 37), "int8"), "int8", quant)
    else:
        weights = net.input([2, 21, 37], "int8", quant)
    model = net.model(net.add("BATCH_MATMUL", x, weights, dtype="int32", adj_y=True))
    assert_matches(model, litert_reference, rng)
    assert not ringlet.verify(model, target="tflite")


def test_int32_sums_ignore_zero_points_which_litert_refuses():
    rng, net = np.random.default_rng(0), Builder()
    x, y = (net.input([5, 37], "int8", Quantization(0.1, 3)) for _ in range(2))
    model = net.model(net.add("BATCH_MATMUL", x, y, dtype="int32", adj_y=True))
    left, right = (random_values(rng, (5, 37), "int8") for _ in range(2))
    (sums,) = ringlet.compile(model).run(left, right)
    assert np.array_equal(sums, left.astype(int) @ right.astype(int).T)
    assert {each.code for each in ringlet.verify(model, target="tflite")} == {"target"}


def blockwise(rng, net, rows, block_size=32):
    """int4 weights with rows of 64, as a loaded file has them, and their real values."""
    codes = rng.integers(-8, 8, (rows, 64))
    scales = rng.uniform(0.01, 0.1, (rows, 2)).astype(np.float16)
    weights = net.constant(codes, "int4")
    fields = {"scales": net.constant(scales), "zero_points": -1, "block_size": block_size}
    weights.extras = {"quantization": {"details": Variant("BlockwiseQuantization", fields)}}
    return weights, (codes * scales.repeat(32, axis=1)).astype(np.float32)


def test_blockwise_weights(tmp_path):
    rng, net = np.random.default_rng(0), Builder()
    weights, reals = blockwise(rng, net, 5)
    model = net.model(net.add("FULLY_CONNECTED", net.input([3, 64]), weights, shape=[3, 5]))
    model.save(tmp_path / "blocks.tflite")
    model = ringlet.load(tmp_path / "blocks.tflite")
    assert_matches(model, lambda x: x @ reals.T, rng)
    # LiteRT rounds the input to 8 bits.
    assert_matches(model, litert, rng, tolerance=0.02)
    assert "target" in [each.code for each in ringlet.verify(model, target="tflite-micro")]


def test_blockwise_table():
    rng, net = np.random.default_rng(0), Builder()
    table, _ = blockwise(rng, net, 7)
    rows = net.add(
        "EMBEDDING_LOOKUP", net.input([3], "int32"), table, dtype="float32", shape=[3, 64]
    )
    assert_matches(net.model(rows), litert_reference, rng, [[np.int32([6, 0, 3])]])


@pytest.mark.parametrize("block_size", [0, 16, 48])
def test_blocks_that_do_not_fit_are_refused(block_size):
    net = Builder()
    weights, _ = blockwise(np.random.default_rng(0), net, 5, block_size)
    model = net.model(net.add("FULLY_CONNECTED", net.input([3, 64]), weights, shape=[3, 5]))
    assert error_codes(model)[0] == "constant"


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_basic_lstm(dtype):
    rng, net, units = np.random.default_rng(0), Builder(), 19
    weights = random_values(rng, (4 * units, 7 + units), dtype)
    if dtype == "float32":
        hidden, cell, bias = (dtype,), (dtype,), random_values(rng, 4 * units, dtype)
    else:
        hidden, cell = (dtype, Quantization(1 / 128, 128)), ("int16", Quantization(2**-11))
        # LiteRT has only its optimized kernel here, whose rounding a multiplier of 1 keeps out.
        weights = net.constant(weights // 8, dtype, Quantization(1 / 32, 16))
        codes = rng.integers(-9999, 9999, 4 * units)
        bias = net.constant(codes, "int32", Quantization(2**-12))
    x = net.input([2, 7], *hidden)
    # LiteRT starts a uint8 variable at the code 0, and not at real zero.
    state = net.variable if dtype == "float32" else net.input
    last_output, last_cell = state([2, units], *hidden), state([2, units], *cell)
    outputs = net.add("LSTM", x, last_output, weights, bias, last_cell, kernel_type="BASIC")
    model = net.model(*outputs[:2])
    assert_matches(model, litert_reference, rng, [random_inputs(rng, model) for _ in range(6)])


@pytest.mark.parametrize(
    ("stated", "severity"),
    [
        ((1, 1, 1, 4), "error"),
        ((2, 2, 1, 1), "error"),
        ((1, 4, 1, 1, 1), "error"),
        ((4, 1, 1), "warning"),
    ],
    ids=str,
)
def test_a_wrong_shape_of_the_right_size(stated, severity):
    net = Builder()
    x = net.input([1, 2, 2, 1])
    model = net.model(net.add("SPACE_TO_BATCH_ND", x, [2, 2], [[0, 0], [0, 0]], shape=stated))
    assert [(each.code, each.severity) for each in ringlet.verify(model)] == [("shape", severity)]
