"""Automatic mixed precision."""

import json

import numpy as np
import pytest
from support.oracles import tflite_micro
from support.quantizing import decibels, errors, in_litert, predict, quality, uniform

import ringlet
from ringlet.quantizer.refinement.scoring import Score
from ringlet.storage import to_bytes

SAMPLES, UNSEEN = uniform(-1, 1, 90, 1, 64, seed=1), uniform(-1, 1, 60, 1, 64, seed=2)


def layer(b, x, units, name, size=1.0, offset=0.0, **options):
    weights = size * uniform(-1, 1, units, x.shape[-1], seed=len(name)) / 4
    return b.add("FULLY_CONNECTED", x, weights, np.full(units, offset, "f"), name=name, **options)


def with_a_fragile_tensor():
    """Its small signal rides on a large offset, and the activation keeps that from fusing away."""
    b = ringlet.Builder()
    y = layer(b, b.input([1, 64]), 64, "wide")
    y = layer(b, y, 8, "raised", offset=100, fused_activation_function="RELU")
    return b.model(layer(b, b.add("SUB", y, 100.0, name="lowered"), 32, "last"))


def with_a_faint_branch():
    b = ringlet.Builder()
    x = b.input([1, 64])
    return b.model(b.add("ADD", layer(b, x, 64, "loud"), layer(b, x, 64, "faint", size=0.01)))


def names(report):
    return [setting.name for setting in report.configuration.layers]


def test_an_error_budget_promotes_only_the_fragile_layers(tmp_path):
    model, config = with_a_fragile_tensor(), tmp_path / "layers.json"
    assert quality(model, ringlet.quantize(model, SAMPLES), UNSEEN) < 27
    mixed, report, _ = ringlet.quantize_with_report(model, iter(SAMPLES), min_snr=30)
    assert names(report) == ["raised", "lowered"]
    [found] = in_litert(mixed, [[each] for each in UNSEEN])
    assert decibels(predict(model, UNSEEN)[0], found) > 29
    report.configuration.save(config)
    assert errors(mixed, layers=config) == []
    again = ringlet.quantize(model, SAMPLES, layers=config)
    assert to_bytes(again, "tflite") == to_bytes(mixed, "tflite")
    json.dumps(report.to_json())


def test_a_size_budget_takes_the_weights_that_matter_least():
    model = with_a_faint_branch()
    budget = len(to_bytes(ringlet.quantize(model, SAMPLES), "tflite")) - 1500
    mixed, report, _ = ringlet.quantize_with_report(model, SAMPLES, max_size=budget)
    assert names(report) == ["faint"]
    assert len(to_bytes(mixed, "tflite")) <= budget
    [found] = in_litert(mixed, [[each] for each in UNSEEN], tflite_micro)
    assert decibels(predict(model, UNSEEN)[0], found) > 30


@pytest.mark.parametrize("budget", [{"min_snr": 10}, {"max_size": 10**6}], ids=str)
def test_a_loose_budget_mixes_nothing(budget):
    assert (
        names(ringlet.quantize_with_report(with_a_faint_branch(), SAMPLES, **budget).report) == []
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_snr": 90}, "reaches .* dB.*output_type"),
        ({"max_size": 1000}, "the file has .* allow more"),
        ({"max_size": 1000, "dtype": "uint8"}, "needs int4 weights"),
        ({"min_snr": 20, "fast": True}, "fast leaves out"),
        ({"min_snr": 20, "max_size": 1000}, "both given"),
        ({"min_snr": float("nan")}, "number of decibels"),
    ],
)
def test_a_budget_that_cannot_be_met_is_an_error(options, message):
    with pytest.raises(ringlet.RingletError, match=message):
        ringlet.quantize(with_a_faint_branch(), SAMPLES, **options)


def test_a_budget_needs_samples_to_judge_by():
    with pytest.raises(ringlet.RingletError, match="at least 4 different samples"):
        ringlet.quantize(with_a_faint_branch(), SAMPLES[:2], min_snr=20)


def test_errors_that_few_samples_cause_get_a_wider_margin():
    even, rare = Score([np.full(100, 1e-4)]), Score([np.repeat([2e-3, 0], [5, 95])])
    assert [even.decibels(), even.decibels(3), rare.decibels()] == pytest.approx([40] * 3)
    assert rare.decibels(3) < rare.decibels() - 5
