"""Models whose tensors are float16, against twins that hold the same values in float32."""

import numpy as np
import pytest
from support.devices import device
from support.differential import assert_same
from support.every_operator import CLASSES, NAMES, sample_in, side_by_side
from support.firmware import assert_exports_match_host

import ringlet
from ringlet import Builder, DType, Quantization

# They read bits, or have shapes that depend on data.
LEFT_OUT = ("BITCAST", "RANGE", "UNIQUE", "WHERE")
WIDENING = [
    name
    for name in NAMES
    if name not in LEFT_OUT and any(slot.types.widens_halves for slot in CLASSES[name].slots)
]
COMMON = ["CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL", "MEAN", "SOFTMAX", "QUANTIZE", "RNN"]


def with_floats(dtype, model, inputs):
    def rounded(values):
        return values.astype(np.float16).astype(dtype)

    for tensor in (each for graph in model.graphs for each in graph.tensors()):
        if tensor.dtype is DType.FLOAT32:
            tensor.dtype = DType(dtype)
            tensor.data = None if tensor.data is None else rounded(tensor.data)
    return model, [rounded(x) if x.dtype == np.float32 else x for x in inputs]


def samples(names, dtype):
    return [with_floats(dtype, *sample_in(name, "float32")) for name in names]


@np.errstate(over="ignore")
def assert_matches_twin(names, **options):
    halves, inputs = side_by_side(samples(names, "float16"))
    singles, single_inputs = side_by_side(samples(names, "float32"))
    actual = ringlet.compile(halves, **options).run(*inputs)
    assert any(each.dtype == np.float16 for each in actual)
    for ours, theirs in zip(actual, ringlet.compile(singles).run(*single_inputs), strict=True):
        assert_same(ours, theirs.astype(ours.dtype), tolerance=2e-3)


def test_every_operator_takes_them():
    for model, _ in samples([name for name in NAMES if name not in LEFT_OUT], "float16"):
        assert not [each for each in ringlet.verify(model) if each.severity == "error"]


def test_operators_that_compute_in_float32():
    assert_matches_twin(WIDENING)


@pytest.mark.parametrize("half", [False, True])
def test_on_a_device(half):
    assert_matches_twin(COMMON, device=device("opencl-as-gpu"), half=half)


def test_as_firmware():
    model, _ = side_by_side(samples(COMMON, "float16"))
    assert_exports_match_host([model], np.random.default_rng(0))


def test_fused_layers_round_each_tensor():
    b, codes = Builder(), np.arange(-128, 128, dtype=np.int8).reshape(4, 64)
    real = b.add("DEQUANTIZE", b.input(codes.shape, "int8", Quantization(1 / 3)), dtype="float16")
    product = b.add("FULLY_CONNECTED", real, np.eye(64, dtype=np.float16) * 3)
    fine = {"dtype": "int16", "quant": Quantization(2**-8)}
    results = [b.add("QUANTIZE", each, **fine) for each in (real, b.add("NEG", product))]
    halves = (codes * np.float32(1 / 3)).astype(np.float16)
    actual = ringlet.compile(b.model(*results)).run(codes)
    for ours, values in zip(actual, (halves, -halves * np.float16(3)), strict=True):
        steps = values.astype(float) * 256
        assert_same(ours, np.trunc(steps + np.copysign(0.5, steps)).clip(max=32767).astype("h"))


@pytest.mark.parametrize("name", ["CONV_2D", "SOFTMAX", "DEQUANTIZE"])
def test_verify_knows_that_litert_lacks_them(name):
    [(model, _)] = samples([name], "float16")
    assert "target" in [each.code for each in ringlet.verify(model, target="tflite")]
