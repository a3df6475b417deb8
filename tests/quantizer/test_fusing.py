"""Layers that an exporter left apart, as tico does."""

import numpy as np
import pytest
from support.quantizing import errors, operators, quality, tensor, uniform

import ringlet
from ringlet.storage import to_bytes

SAMPLES, UNSEEN = uniform(-1, 1, 48, 1, 4, 8, 8, seed=1), uniform(-1, 1, 40, 1, 4, 8, 8, seed=2)
SPREAD = np.geomspace(0.01, 10, 6, dtype=np.float32)
FUSED = ["TRANSPOSE", "CONV_2D", "CONV_2D"]
APART = ["TRANSPOSE", "CONV_2D", "TRANSPOSE", "MUL", "ADD", "RELU", "TRANSPOSE", "CONV_2D"]


def exported():
    """A batch norm evens out the channels, in PyTorch's layout."""
    b = ringlet.Builder()
    y = b.add("TRANSPOSE", b.input([1, 4, 8, 8]), [0, 2, 3, 1])
    weights = uniform(-1, 1, 6, 1, 1, 4) * SPREAD.reshape(6, 1, 1, 1)
    y = b.add("TRANSPOSE", b.add("CONV_2D", y, weights, 0 * SPREAD, name="raw"), [0, 3, 1, 2])
    y = b.add("MUL", y, (1 / SPREAD).reshape(6, 1, 1), name="scaled")
    y = b.add("RELU", b.add("ADD", y, uniform(0, 1, 6, 1, 1)), name="active")
    y = b.add("TRANSPOSE", y, [0, 2, 3, 1])
    return b.model(b.add("CONV_2D", y, uniform(-1, 1, 3, 1, 1, 6), np.zeros(3, "f")))


@pytest.mark.parametrize("fast", [False, True])
def test_they_are_fused_and_the_report_says_so(fast):
    model = exported()
    quantized, report, _ = ringlet.quantize_with_report(model, SAMPLES, fast=fast)
    assert operators(quantized) == FUSED
    assert "2 TRANSPOSE, 1 MUL, 1 ADD, 1 RELU" in report.substitutions[0]
    apart = ringlet.quantize(model, SAMPLES, fast=True, keep_graph=True)
    assert operators(apart) == APART
    assert quality(model, quantized, UNSEEN) > quality(model, apart, UNSEEN) + 20


def test_stored_ranges_of_either_graph_serve():
    model = exported()
    quantized, _, ranges = ringlet.quantize_with_report(model, SAMPLES, fast=True)
    assert to_bytes(ringlet.quantize(model, ranges=ranges), "tflite") == to_bytes(
        quantized, "tflite"
    )
    assert operators(ringlet.quantize(model, ranges=ringlet.calibrate(model, SAMPLES))) == APART


@pytest.mark.parametrize(
    "choice",
    [{"name": "raw"}, {"name": "active"}, {"pattern": "sc*"}, {"operator": "MUL"}],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["int16x8", "float32"])
def test_layer_settings_still_hold(choice, dtype):
    layers = [choice | {"dtype": dtype}]
    quantized = ringlet.quantize(exported(), SAMPLES, layers=layers)
    assert errors(quantized, dtype="int8", layers=layers) == []


def test_a_given_range_still_holds():
    quantized = ringlet.quantize(exported(), SAMPLES, ranges={"raw": [-51, 51]})
    assert tensor(quantized, "raw").quant.scale == pytest.approx(0.4)


def test_compare_finds_the_fused_layers():
    model = exported()
    comparison = ringlet.compare(model, ringlet.quantize(model, SAMPLES), UNSEEN)
    assert comparison.unmatched == []
    assert min(layer.own_db for layer in comparison.layers if layer.own_db) > 30
