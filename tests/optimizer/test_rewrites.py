"""Each rewrite leaves the operators that it should, and the results as they were."""

import math

import numpy as np
import pytest

import ringlet
from ringlet import Builder, Quantization
from ringlet.optimizer.catalogue import REWRITES

SHAPE = (1, 4, 5, 3)
NCHW, NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
RELU = {"fused_activation_function": "RELU"}
CASES = []


def case(expected, **options):
    def register(function):
        CASES.append(pytest.param(function, expected.split(), options, id=function.__name__))

    return register


def floats(*shape):
    return np.random.default_rng(sum(shape)).uniform(0.5, 2, shape).astype(np.float32)


def conv(add, x, **options):
    return add("CONV_2D", x, floats(3, 1, 1, 3) - 1.2, floats(3) - 1, **options)


def batch_norm(add, x):
    return add("RELU6", add("ADD", floats(1, 1, 3), add("MUL", x, floats(3))))


@case("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def batch_norms(add, x):
    x = batch_norm(add, conv(add, x))
    x = batch_norm(add, add("DEPTHWISE_CONV_2D", x, floats(1, 3, 3, 3) - 1.3))
    return batch_norm(add, add("TRANSPOSE_CONV", SHAPE, floats(3, 1, 1, 3) - 1.3, x))


@case("FULLY_CONNECTED")
def division_and_subtraction(add, x):
    return add("SUB", add("DIV", add("FULLY_CONNECTED", x, floats(2, 60)), 3.0), floats(2), **RELU)


@case("CONV_2D MUL CONV_2D MUL CONV_2D SUB CONV_2D RELU ADD")
def what_must_not_be_fused(add, x):
    x = add("MUL", conv(add, x, **RELU), -2.0)
    x = add("SUB", 1.0, conv(add, add("MUL", conv(add, x), floats(5, 1))))
    return add("ADD", add("RELU", x := conv(add, x)), x)


@case("RELU6 NEG RELU_N1_TO_1")
def clamps(add, x):
    x = add("NEG", add("RELU", add("MINIMUM", x, 6.0)))
    return add("MINIMUM", 1.0, add("MAXIMUM", x, -1.0))


@case("MEAN")
def means(add, x):
    return add("MEAN", add("MEAN", add("TRANSPOSE", x, NCHW), [2]), [-1])


@case("MUL")
def constants_and_identities(add, x):
    x = add("RESHAPE", add("ADD", x, 0.0), add("SHAPE", x))
    x = add("SLICE", add("RESHAPE", add("RESHAPE", x, [60]), SHAPE), [0] * 4, SHAPE)
    return add("MUL", add("MUL", x, add("EXP", conv(add, floats(1, 1, 1, 3)))), 1.0)


@case("STRIDED_SLICE")
def a_reversal_is_no_identity(add, x):
    return add("STRIDED_SLICE", x, [0] * 4, [0] * 4, [1, -1, 1, 1], begin_mask=15, end_mask=15)


@case("ADD ADD MUL SUB")
def subexpressions(add, x):
    return add("SUB", add("MUL", add("ADD", x, 2.0), add("ADD", x, 3.0)), add("ADD", x, 2.0))


@case("ADD GELU GELU")
def gelus(add, x):
    x = add("ADD", x, floats(3))
    x = add("MUL", add("MUL", x, 0.5), add("ADD", add("Erf", add("DIV", x, math.sqrt(2))), 1.0))
    inner = add("MUL", add("ADD", x, add("MUL", 0.044715, add("POW", x, 3.0))), 0.7978846)
    return add("MUL", x, add("MUL", add("ADD", 1.0, add("TANH", inner)), 0.5))


@case("MUL Erf ADD MUL MUL")
def another_curve_is_no_gelu(add, x):
    return add("MUL", add("MUL", add("ADD", add("Erf", add("MUL", x, 0.7)), 1.0), x), 0.5)


@case("PRELU PRELU")
def prelus(add, x):
    negative = add("MUL", add("MUL", add("SUB", x, add("ABS", x)), floats(3)), 0.5)
    x = add("ADD", add("RELU", x), negative)
    return add("ADD", add("MUL", -floats(1, 1, 3), add("RELU", add("NEG", x))), add("RELU", x))


@case("INSTANCE_NORM INSTANCE_NORM", format="circle")
def instance_norms(add, x):
    def average(x):
        return add("MEAN", x, [1, 2], keep_dims=True)

    variance = average(add("SQUARED_DIFFERENCE", x, mean := average(x)))
    gain = add("MUL", add("RSQRT", add("ADD", variance, 1e-3)), floats(3))
    x = add("ADD", add("MUL", x, gain), add("SUB", floats(1, 3), add("MUL", mean, gain)), **RELU)
    centred = add("SUB", x, average(x))
    deviation = add("SQRT", add("ADD", average(add("MUL", centred, centred)), 1e-5))
    return batch_norm(add, add("DIV", centred, deviation))


@case("PAD CONV_2D ADD LOGISTIC CONCATENATION MEAN", nhwc="inputs")
def nchw(add, x):
    def convolved(x):
        layer = add("CONV_2D", add("TRANSPOSE", x, NHWC), floats(4, 2, 1, 4), padding="VALID")
        return add("TRANSPOSE", layer, NCHW)

    y = convolved(add("PAD", x, [[0, 0], [0, 0], [1, 0], [0, 0]]))
    y = add("ADD", add("RELU", add("MUL", y, floats(4, 1, 1))), x)
    return add("MEAN", add("CONCATENATION", y, add("LOGISTIC", x), axis=1), [2, 3])


@case("TRANSPOSE EXP TANH SOFTMAX SOFTMAX ADD")
def transposes_do_not_multiply(add, x):
    x = add("TRANSPOSE", x, NCHW)
    a, b = add("EXP", x), add("TANH", x)
    return add("ADD", add("SOFTMAX", a, beta=1.0), add("SOFTMAX", b, beta=1.0))


@case("QUANTIZE DEQUANTIZE")
def exact_conversions(add, x):
    codes = {"dtype": "int8", "quant": Quantization(0.1, 3)}
    x = add("QUANTIZE", add("DEQUANTIZE", add("QUANTIZE", x, **codes)), **codes)
    return add("DEQUANTIZE", add("QUANTIZE", x, **codes))


@case("EXP", enable=["remove_round_trips", "merge_conversions", "remove_fake_quant"])
def inexact_conversions(add, x):
    x = add("FAKE_QUANT", x, min=-8.0, max=8.0, num_bits=16)
    for scale in (0.0002, 0.0003):
        x = add("QUANTIZE", x, dtype="int16", quant=Quantization(scale))
    return add("EXP", add("DEQUANTIZE", x))


@case(
    "PAD ADD SPLIT RESHAPE RESHAPE BATCH_MATMUL ADD", enable=[n for n in REWRITES if n[:3] == "use"]
)
def substitutions(add, x):
    x = add("SUB", add("PADV2", x, [[0, 0], [0, 0], [0, 1], [0, 0]], 0.0), floats(3))
    a, b = add("SPLIT_V", x, [2, 2], 1, num_splits=2)
    a = add("RESHAPE", add("TRANSPOSE", add("SQUEEZE", a), [0, 1, 2]), [12, 3])
    return add("FULLY_CONNECTED", b, a, floats(12), **RELU)


@case("CONV_2D", enable=["unpack_weights"])
def half_precision_weights(add, x):
    weights = add("DEQUANTIZE", floats(3, 1, 1, 3).astype(np.float16))
    return batch_norm(add, add("CONV_2D", x, weights))


@case("ADD HARD_SWISH HARD_SWISH ADD MUL DIV")
def hard_swishes(add, x):
    x, six = add("ADD", x, floats(3)), {"fused_activation_function": "RELU6"}
    x = add("DIV", add("MUL", x, add("ADD", x, 3.0, **six)), 6.0)
    x = add("MUL", add("MUL", add("RELU6", add("ADD", 3.0, x)), 1 / 6), x)
    return add("DIV", add("MUL", x, add("ADD", x, 2.0, **six)), 6.0)


def padded(add, x, rows, columns, value=None):
    margins = [[0, 0], rows, columns, [0, 0]]
    return add("PAD", x, margins) if value is None else add("PADV2", x, margins, value)


def pooled(add, x, stride=1, operator="MAX_POOL_2D"):
    steps = {"stride_h": stride, "stride_w": stride, "filter_height": 3, "filter_width": 3}
    return add(operator, x, padding="VALID", **steps)


@case("CONV_2D MAX_POOL_2D DEPTHWISE_CONV_2D")
def pads_that_are_same(add, x):
    x = add("CONV_2D", padded(add, x, [1, 1], [0, 1]), floats(3, 3, 2, 3) - 1.3, padding="VALID")
    x = padded(add, pooled(add, padded(add, x, [1, 1], [1, 1], -np.inf)), [0, 2], [1, 1])
    steps = {"padding": "VALID", "stride_h": 3, "stride_w": 2}
    return add("DEPTHWISE_CONV_2D", x, floats(1, 2, 3, 3), **steps)


@case("PAD MAX_POOL_2D PAD AVERAGE_POOL_2D PADV2 CONV_2D PADV2 MAX_POOL_2D")
def pads_that_are_not(add, x):
    x = pooled(add, padded(add, x, [1, 1], [1, 1]))
    x = pooled(add, padded(add, x, [1, 1], [1, 1]), operator="AVERAGE_POOL_2D")
    x = padded(add, x, [1, 1], [1, 1], 1.0)
    x = add("CONV_2D", x, -floats(3, 3, 3, 3), padding="VALID")
    return pooled(add, padded(add, x, [1, 1], [1, 1], -np.inf), stride=2)


@case("CONV_2D PAD MAX_POOL_2D")
def pytorchs_max_pool(add, x):
    return pooled(add, padded(add, conv(add, x, **RELU), [1, 1], [1, 1], -np.inf), stride=2)


@case("CONV_2D MEAN CONV_2D MUL CONV_2D")
def squeeze_and_excite_with_reshapes_for_transposes(add, x):
    x = add("TRANSPOSE", conv(add, x), NCHW)
    x = add("ADD", add("MUL", x, floats(1, 3, 1, 1)), floats(3, 1, 1), **RELU)
    gate = conv(add, add("RESHAPE", add("MEAN", x, [2, 3], keep_dims=True), [1, 1, 1, 3]))
    return conv(add, add("TRANSPOSE", add("MUL", x, add("RESHAPE", gate, [1, 3, 1, 1])), NHWC))


@case("TRANSPOSE_CONV TRANSPOSE_CONV SLICE")
def crops(add, x):
    steps = {"padding": "VALID", "stride_h": 2, "stride_w": 2}
    x = add("TRANSPOSE_CONV", [1, 10, 12, 3], floats(3, 4, 4, 3) - 1.3, x, **steps)
    x = batch_norm(add, add("SLICE", x, [0, 1, 1, 0], [1, 8, 10, 3]))
    x = add("TRANSPOSE_CONV", [1, 17, 21, 3], floats(3, 3, 3, 3) - 1.3, x, **steps)
    return add("SLICE", x, [0, 1, 1, 0], [1, 16, 20, 3])


@case("RESHAPE CONV_2D CONV_2D TRANSPOSE RESHAPE")
def batch_norms_in_one_dimension(add, x):
    x = add("RESHAPE", x, [1, 1, 20, 3])
    for is_last in (False, True):
        x = add("RESHAPE", add("TRANSPOSE", conv(add, x), NCHW), [1, 3, 20])
        x = add("RELU", add("ADD", add("MUL", x, floats(1, 3, 1)), floats(3, 1)))
        x = x if is_last else add("TRANSPOSE", add("RESHAPE", x, [1, 3, 1, 20]), NHWC)
    return x


@case("CONV_2D INSTANCE_NORM CONV_2D", format="circle")
def an_instance_norm_in_nchw_that_drops_its_axes(add, x):
    x = add("TRANSPOSE", conv(add, x), NCHW)
    x = add("SUB", x, add("MEAN", x, [0, 2, 3], keep_dims=True))
    variance = add("ADD", add("MEAN", add("MUL", x, x), [0, 2, 3]), 1e-5)
    x = add("MUL", x, add("RSQRT", add("RESHAPE", variance, [1, 3, 1, 1])))
    return conv(add, add("TRANSPOSE", add("MUL", x, floats(1, 3, 1, 1)), NHWC))


@case("FULLY_CONNECTED")
def parallel_layers(add, x):
    first = add("FULLY_CONNECTED", x, floats(2, 60) - 1.3, floats(2))
    return add("ADD", first, add("FULLY_CONNECTED", x, floats(2, 60)[::-1].copy()), **RELU)


@case("RMS_NORM", enable=["fuse_rms_norm", "merge_scales"])
def rms_norm(add, x):
    root = add("SQRT", add("ADD", add("MEAN", add("MUL", x, x), [-1], keep_dims=True), 1e-3))
    return add("MUL", add("DIV", x, root), floats(3))


@case("MUL EXP RSQRT MUL", enable=["merge_scales", "use_rsqrt"])
def scales_and_roots(add, x):
    x = add("DIV", add("MUL", x, floats(3)), 3.0)
    return add("DIV", x, add("SQRT", add("EXP", x)))


@case("DEPTHWISE_CONV_2D", enable=["use_depthwise_convolution"])
def a_lone_batch_norm(add, x):
    return batch_norm(add, x)


@case(
    "ADD MUL MUL REDUCE_MAX SUB MUL EXP SUM DIV",
    enable=["split_hard_swish", "split_softmax", "expand_constants"],
)
def splitting(add, x):
    return add("SOFTMAX", add("HARD_SWISH", x), beta=0.5)


@pytest.mark.parametrize(("build", "expected", "options"), CASES)
def test_rewrite(build, expected, options, tmp_path):
    builder = Builder()
    model = builder.model(build(builder.add, builder.input(SHAPE)))
    ringlet.optimize(model, check=False, **options).save(tmp_path / "m.circle")
    result = ringlet.load(tmp_path / "m.circle")
    assert [node.operator for node in result.main.nodes] == expected
    assert result.main.outputs[0].name == model.main.outputs[0].name
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    given = np.ascontiguousarray(x.transpose(NHWC)) if "nhwc" in options else x
    before, after = ringlet.compile(model).run(x), ringlet.compile(result).run(given)
    np.testing.assert_allclose(after, before, rtol=5e-4, atol=1e-5)


def random_model(rng):
    """Every axis has the same size, so that any two results can be combined."""
    builder = Builder()
    add, tensors = builder.add, [builder.input((2, 2, 2, 2))]

    def some():
        return tensors[-min(rng.geometric(0.7), len(tensors))]

    def constant():
        shape = [(), (2,), (2, 1), (2, 1, 1), (1, 1, 1, 2)][rng.integers(5)]
        return np.float32(rng.choice([0, 1, 6, -1.5], shape))

    def fused():
        return {"fused_activation_function": str(rng.choice(["NONE", "NONE", "RELU"]))}

    makers = [
        lambda: add("TRANSPOSE", some(), [NCHW, NHWC, [0, 1, 3, 2]][rng.integers(3)]),
        lambda: add("TRANSPOSE", some(), NHWC),
        lambda: add(str(rng.choice(["RELU", "RELU6", "NEG", "ABS", "TANH"])), some()),
        lambda: add(str(rng.choice(["ADD", "SUB", "MUL"])), some(), constant(), **fused()),
        lambda: add(str(rng.choice(["SUB", "MINIMUM", "MAXIMUM"])), constant(), some()),
        lambda: add(str(rng.choice(["ADD", "SUB"])), some(), some(), **fused()),
        lambda: add("CONV_2D", some(), floats(2, 1, 1, 2) - 1, floats(2), **fused()),
        lambda: add("RESHAPE", add("NEG", add("RESHAPE", some(), [4, 4])), [2] * 4),
        lambda: add("SUM", add("MUL", add("EXPAND_DIMS", some(), 0), constant()), [0]),
        lambda: add("ADD", add("MEAN", some(), [rng.integers(4)], keep_dims=True), some()),
        lambda: add("ADD", add("SUM", some(), [rng.integers(4)]), some()),
    ]
    for _ in range(25):
        tensors.append(makers[rng.integers(len(makers))]())
    return builder.model(*dict.fromkeys([tensors[-1], some(), tensors[12]]))


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_keep_their_results(seed):
    rng = np.random.default_rng(seed)
    model, x = random_model(rng), rng.normal(size=(2, 2, 2, 2)).astype(np.float32)
    result = ringlet.optimize(model, only=REWRITES if seed % 2 else None, check=False)
    before, after = (ringlet.compile(each).run(x) for each in (model, result))
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-3)
