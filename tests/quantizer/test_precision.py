"""Schemes, mixed precision, the types of inputs and outputs, and float islands."""

import json

import numpy as np
import pytest
from support.quantizing import (
    classifier,
    decibels,
    dense,
    errors,
    in_litert,
    operators,
    predict,
    quality,
    tensor,
    uniform,
)

import ringlet
from ringlet import Builder, LayerSetting, LayerSettings, OptionError, QuantizationError
from ringlet.storage import to_bytes

MODEL, SAMPLES = classifier()
LAYERS = ["CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]


@pytest.fixture(scope="module")
def quantize():
    ranges = ringlet.calibrate(MODEL, SAMPLES)
    return lambda *scheme, **options: ringlet.quantize(
        MODEL, None, *scheme, ranges=ranges, **options
    )


@pytest.mark.parametrize(
    ("dtype", "granularity", "least"),
    [
        ("int8", "channel", 30),
        ("int8", "layer", 30),
        ("int16x8", "channel", 40),
        ("uint8", "channel", 30),
        ("uint8", "layer", 30),
        ("int16", "channel", 65),
    ],
)
def test_each_scheme(quantize, dtype, granularity, least):
    before = to_bytes(MODEL, "circle")
    quantized = ringlet.load(to_bytes(quantize(dtype, granularity), "circle"))
    assert to_bytes(MODEL, "circle") == before
    assert operators(quantized) == LAYERS
    assert not errors(quantized, dtype=dtype, granularity=granularity)
    assert quality(MODEL, quantized, SAMPLES) > least


@pytest.mark.parametrize(("low", "units"), [(0, 4), (-1, 1), (-1, 64)])
def test_uint8_weights_of_one_sign_or_without_a_bias(low, units):
    b = Builder()
    weights = np.tile(uniform(low, 1, 1, 128), (units, 1))
    model = b.model(b.add("FULLY_CONNECTED", b.input([2, 128]), weights, None))
    samples = uniform(0, 1, 9, 2, 128)
    assert quality(model, ringlet.quantize(model, samples, "uint8"), samples) > 35


def test_int4_weights(quantize):
    quantized = quantize(weights="int4")
    assert quantized.main.nodes[0].inputs[1].dtype == "int4"
    assert decibels(predict(MODEL, SAMPLES)[0], in_litert(quantized, SAMPLES[:, None])[0]) > 15


@pytest.mark.parametrize(
    ("setting", "converted"),
    [
        (LayerSetting(name="head/logits", dtype="int16x8"), [3, 5]),
        (LayerSetting(pattern="head/*", dtype="int16x8"), [2, 5]),
        (LayerSetting(operator="Conv2D", dtype="int16x8"), [0, 2]),
        (LayerSetting(name="scores", dtype="int16x8"), [4, 6]),
        (LayerSetting(names=["body/conv", "body/pool"], dtype="float32"), [0, 3]),
    ],
)
def test_conversions_stand_only_around_the_chosen_layers(quantize, setting, converted):
    quantized = quantize(layers=[setting])
    assert [i for i, name in enumerate(operators(quantized)) if name not in LAYERS] == converted
    assert not errors(quantized, dtype="int8", layers=[setting], target="tflite")
    assert [each.name for each in quantized.main.outputs] == ["scores"]
    assert decibels(predict(MODEL, SAMPLES)[0], in_litert(quantized, SAMPLES[:, None])[0]) > 30


@pytest.mark.parametrize("alternate", [[{"old": "head/logits"}], {"1": ["head/logits"]}])
def test_ones_configuration_works_as_it_is(quantize, tmp_path, alternate):
    config = {
        "default_quantization_dtype": "uint8",
        "default_granularity": "layer",
        "layers": [
            {"names": ["old"], "alternate": alternate, "dtype": "int16", "granularity": "channel"}
        ],
    }
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")
    quantized = quantize(layers=path)
    assert (tensor(quantized, "head/logits").dtype, tensor(quantized, "scores").dtype) == (
        "int16",
        "uint8",
    )
    assert not quantized.main.nodes[0].inputs[1].quant.per_channel
    assert quantize(None, "channel", layers=path).main.nodes[0].inputs[1].quant.per_channel
    assert quality(MODEL, quantized, SAMPLES) > 30
    LayerSettings.load(path).save(path)
    assert to_bytes(quantize(layers=path), "circle") == to_bytes(quantized, "circle")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int16", "granularity": "layer"}, "no form per layer"),
        ({"dtype": "int7"}, "choose int8"),
        ({"metod": "minmax"}, 'did you mean "method"'),
        ({"threads": 0}, "at least 1"),
        ({"layers": [{"name": "head/logit", "dtype": "int8"}]}, 'did you mean "head/logits"'),
        ({"layers": [{"pattern": "tail/*", "dtype": "int8"}]}, "matches no layer"),
        ({"layers": [{"operator": "LSTM", "dtype": "int8"}]}, "choose CONV_2D"),
        ({"layers": [{"name": "scores", "dtype": "int16"}]}, "choose int8, int16x8 or float32"),
        ({"layers": [{"name": "scores", "type": "int8"}]}, 'the key "type"'),
        ({"input_type": "int8,int8"}, "has 1 input"),
        ({"output_type": "int32"}, "choose float32"),
    ],
)
def test_bad_options_are_named(quantize, options, message):
    with pytest.raises(OptionError, match=message):
        quantize(**options)


def test_an_ambiguous_layer_name_is_refused():
    model = MODEL.copy()
    tensor(model, "body/pool").name = "body/conv"
    with pytest.raises(OptionError, match="2 layers are named"):
        ringlet.quantize(model, SAMPLES, layers=[LayerSetting(name="body/conv", dtype="int16x8")])


@pytest.mark.parametrize(
    ("dtype", "outer"),
    [("int8", "float32"), ("int8", "uint8"), ("int8", "int16"), ("int16x8", "uint8")],
)
def test_the_types_of_inputs_and_outputs(quantize, dtype, outer):
    quantized = quantize(dtype, input_type=outer, output_type=outer)
    ports = quantized.main.inputs + quantized.main.outputs
    assert [(each.name, each.dtype) for each in ports] == [("image", outer), ("scores", outer)]
    assert decibels(predict(MODEL, SAMPLES)[0], in_litert(quantized, SAMPLES[:, None])[0]) > 30


def test_types_as_lists_and_integers_left_alone():
    b = Builder()
    x, count = b.input([1, 8], name="x"), b.input([2], "int64", name="count")
    y = dense(b, x, 4)
    model = b.model(y, b.add("MUL", count, count), b.add("ARG_MAX", y, 1), y)
    samples = {"x": uniform(-1, 1, 9, 1, 8), "count": np.full((9, 2), 2**20)}
    types = ["float32", "int64", "int32", "int8"]
    quantized = ringlet.quantize(model, samples, input_type="uint8, int64", output_type=types)
    assert [each.dtype for each in quantized.main.outputs] == types
    assert (predict(quantized, samples)[1] == 2**40).all()
    with pytest.raises(OptionError, match='int64 input "count"'):
        ringlet.quantize(model, samples, input_type=["int8", "int8"])


def test_an_operator_without_a_form_is_named_or_becomes_an_island():
    b = Builder()
    model = b.model(
        dense(b, b.add("COS", b.add("SIN", dense(b, b.input([1, 8]), 8), name="wave")), 4)
    )
    samples = uniform(-1, 1, 20, 1, 8)
    with pytest.raises(
        QuantizationError, match=r'(?s)SIN "wave" has no int8 form.*COS.*allow_float'
    ):
        ringlet.quantize(model, samples)
    quantized, report, _ = ringlet.quantize_with_report(model, samples, allow_float=True)
    assert operators(quantized)[1:-1] == ["DEQUANTIZE", "SIN", "COS", "QUANTIZE"]
    assert len(report.float_layers) == len(report.warnings) == 2
    assert decibels(predict(model, samples)[0], in_litert(quantized, samples[:, None])[0]) > 30
    assert "DEQUANTIZE" not in operators(ringlet.quantize(model, samples, "uint8"))


def test_a_quantized_model_is_refused(quantize):
    with pytest.raises(QuantizationError, match='already quantized: "image" is int8'):
        ringlet.quantize(quantize(), SAMPLES)


def test_stale_metadata_goes_and_the_rest_stays():
    model = MODEL.copy()
    stale = ["OfflineMemoryAllocation", "min_runtime_version", "ONE_op_table"]
    model.metadata = [(name, b"1234") for name in [*stale, "TFLITE_METADATA"]]
    model.description, model.appendix = "mine", b"labels"
    quantized = ringlet.quantize(model, SAMPLES)
    assert quantized.metadata == [("TFLITE_METADATA", b"1234")]
    assert (quantized.description, quantized.appendix) == ("mine", b"labels")


def test_the_report_is_json_and_progress_is_announced():
    calls = []
    quantized, report, _ = ringlet.quantize_with_report(
        MODEL, SAMPLES, fast=True, progress=lambda *call: calls.append(call)
    )
    assert ("calibrating", 20, 20) in calls
    fields = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert fields["quantized_bytes"] == len(to_bytes(quantized, "tflite"))
    assert (fields["inputs"][0]["min"], fields["samples"]) == (SAMPLES.min(), 20)
    measured = fields["outputs"][0]["error"]["signal_to_noise_db"]
    assert measured == pytest.approx(quality(MODEL, quantized, SAMPLES), abs=0.01)
