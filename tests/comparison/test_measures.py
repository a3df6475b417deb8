"""The figures of a comparison, against the same figures worked out from plain runs."""

import numpy as np
import pytest
from support.corpus import CORPUS, needs_corpus

import ringlet


def decibels(expected, found):
    return 10 * np.log10(np.sum(expected**2.0) / np.sum((found - expected) ** 2.0))


def up_to(model, position):
    model = model.copy()
    model.main.outputs = model.main.nodes[position].outputs
    return ringlet.compile(model)


def test_outputs_follow_ones_definitions(network, quantized, samples):
    a, b = (ringlet.compile(each).predict(samples).astype(float) for each in (network, quantized))
    labels = np.random.default_rng(2).integers(0, 8, len(a))
    labels[:50] = a[:50].argmax(axis=1)
    (output,) = ringlet.compare(network, quantized, iter(samples), labels).outputs

    def match(k):
        tops = [np.argsort(-each, kind="stable")[:, :k] for each in (a, b)]
        return np.mean([len(set(x) & set(y)) / k for x, y in zip(*tops, strict=True)])

    expected = {
        "mae": np.abs(a - b).mean(),
        "mse": np.mean((a - b) ** 2),
        "mape": 100 * np.abs((a - b) / a).mean(),
        "mpeir": np.mean(np.abs(a - b).max(axis=1) / np.ptp(a, axis=1)),
        "top1_match": match(1),
        "top5_match": match(5),
        "signal_to_noise_db": decibels(a, b),
        "float_accuracy": np.mean(a.argmax(axis=1) == labels),
        "quantized_accuracy": np.mean(b.argmax(axis=1) == labels),
    }
    assert {name: getattr(output, name) for name in expected} == pytest.approx(expected, rel=1e-3)


def test_a_layer_has_its_own_error_and_an_accumulated_one(network, quantized, samples):
    comparison = ringlet.compare(network, quantized, samples)
    before, found = (up_to(quantized, position).predict(samples) for position in (0, 1))
    exact = up_to(network, 1).predict(samples)
    local = np.maximum(before @ network.main.nodes[1].inputs[1].data.T, 0)
    layer = comparison.layers[2]
    assert (layer.index, layer.name, layer.clipped) == (1, "second", 0)
    assert layer.accumulated_db == pytest.approx(decibels(exact, found), abs=0.01)
    assert layer.own_db == pytest.approx(decibels(local, found), abs=0.1)
    assert layer.codes_used == len(np.unique(found))
    assert sum(layer.histogram.counts) == exact.size
    assert sum(each.blame for each in comparison.layers) == pytest.approx(1)
    assert [cost.constant_bytes for cost in comparison.costs][2] >= 8 * 16
    assert [cost.live_bytes for cost in comparison.costs] == [12 + 16, 16 + 16, 16 + 8]
    assert not (comparison.warnings or comparison.unmatched)


def test_two_integer_models_show_the_first_layer_that_differs(quantized, samples):
    assert ringlet.compare(quantized, quantized, samples).first_difference is None
    other = quantized.copy()
    weights = other.main.nodes[1].inputs[1]
    weights.data = weights.data & ~np.int8(1) | np.int8(1)
    comparison = ringlet.compare(quantized, other, samples)
    assert comparison.layers[comparison.first_difference].name == "second"
    assert comparison.layers[-1].own_db is None is not comparison.layers[-1].accumulated_db


@pytest.mark.parametrize("names", [("", "", ""), ("a", "a", "a"), ("p", "q", "r")])
def test_layers_match_whatever_their_names(make_network, quantized, samples, names):
    expected = ringlet.compare(make_network(), quantized, samples)
    renamed = quantized.copy()
    for node in renamed.main.nodes:
        node.outputs[0].name = "a"
    found = ringlet.compare(make_network(names), renamed, samples)
    assert [each.own_db for each in found.layers] == [each.own_db for each in expected.layers]


def test_conversions_match_what_they_convert(network, samples):
    layers = [{"name": "second", "dtype": "int16x8"}]
    mixed = ringlet.quantize(network, samples, fast=True, layers=layers, output_type="float32")
    comparison = ringlet.compare(network, mixed, samples)
    assert [(each.operator[:4], each.name) for each in comparison.layers[1:]] == [
        ("FULL", "first"),
        ("QUAN", "first"),
        ("FULL", "second"),
        ("QUAN", "second"),
        ("FULL", "scores"),
        ("DEQU", "scores"),
    ]
    assert min(each.accumulated_db for each in comparison.layers) > 30
    itself = ringlet.compare(mixed, mixed, samples)
    assert {(each.own_db, each.accumulated_db) for each in itself.layers[1:]} == {(None, None)}


def test_rescaled_channels_are_no_error(make_network, network, samples):
    rescaled = make_network(gains=np.geomspace(1.5, 5, 16))
    comparison = ringlet.compare(network, ringlet.quantize(rescaled, samples, fast=True), samples)
    assert [each.is_rescaled for each in comparison.layers] == [False, True, False, False]
    assert min(each.own_db for each in comparison.layers) > 30


def test_layers_without_a_counterpart_are_named(samples):
    def model(*operators):
        builder = ringlet.Builder()
        x = builder.input((1, 12))
        for name in operators:
            x = builder.add(name, x, name=name.lower())
        return builder.model(x)

    longer = ringlet.quantize(model("RELU", "RELU6"), samples, fast=True, keep_graph=True)
    comparison = ringlet.compare(model("RELU6"), longer, samples)
    assert comparison.unmatched == ['RELU "relu"']
    assert comparison.layers[-1].own_db > 40


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.zeros(79), "79 labels for 80"), (np.zeros(81), "81 labels"), (np.full(80, 8), "fit no")],
)
def test_wrong_labels_are_refused(network, quantized, samples, labels, message):
    with pytest.raises(ringlet.DataError, match=message):
        ringlet.compare(network, quantized, samples, labels)


def test_unrelated_or_swapped_models_are_refused(network, quantized, samples):
    with pytest.raises(ringlet.OptionError, match="swap them"):
        ringlet.compare(quantized, network, samples)
    shorter = network.copy()
    shorter.main.outputs = shorter.main.nodes[0].outputs
    with pytest.raises(ringlet.DataError, match=r"outputs differ.*\[1, 16\].*\[1, 8\]"):
        ringlet.compare(shorter, quantized, samples)


@needs_corpus
def test_another_quantizers_lstm_starts_afresh_for_each_sample():
    folder, data = CORPUS / "operators/tflite-micro", np.load(CORPUS / "data/mnist-test.npz")
    models = folder / "trained_lstm.tflite", folder / "trained_lstm_int8.tflite"
    comparison = ringlet.compare(*models, data["x"][:100] / 255, data["y"][:100])
    assert len(comparison.layers) == 5 and not comparison.unmatched
    assert comparison.outputs[0].quantized_accuracy > 0.95
