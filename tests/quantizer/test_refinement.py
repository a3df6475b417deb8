"""The default recipe, judged on samples that it never saw."""

import numpy as np
import pytest
from support.networks import random_network
from support.oracles import litert, tflite_micro
from support.quantizing import (
    SCHEMES,
    classifier,
    codes,
    decibels,
    errors,
    in_litert,
    operators,
    predict,
    quality,
    tensor,
    uniform,
)

import ringlet
from ringlet.quantizer.ranges import Span
from ringlet.quantizer.refinement import fitting
from ringlet.quantizer.refinement.clipping import choose_ranges
from ringlet.quantizer.refinement.draft import Draft
from ringlet.quantizer.refinement.equalizing import equalize, reaches
from ringlet.quantizer.refinement.linear import Linear
from ringlet.quantizer.refinement.observing import Observation, observe
from ringlet.quantizer.refinement.rewrites import rewrite
from ringlet.quantizer.refinement.walking import NodeRunner
from ringlet.quantizer.reservoir import Reservoir
from ringlet.schemes import Precision
from ringlet.storage import to_bytes

SAMPLES, UNSEEN = uniform(-1, 1, 48, 1, 8, 8, 4, seed=1), uniform(-1, 1, 40, 1, 8, 8, 4, seed=2)
SPREAD = np.geomspace(0.2, 20, 8, dtype=np.float32)


def spelled_out_hard_swish(b, x):
    gate = b.add("ADD", x, 3.0, fused_activation_function="RELU6")
    return b.add("MUL", b.add("MUL", gate, x), 1 / 6)


def with_shortcut(b, x):
    wider = b.add("PAD", b.add("RELU", x), [[0, 0], [0, 0], [0, 0], [0, 8]])
    both = b.add("ADD", wider, b.add("CONCATENATION", x, x, axis=3))
    return b.add("SLICE", both, [0, 0, 0, 0], [1, 8, 8, 8])


MIDDLES = {
    "RELU": lambda b, x: b.add("RELU", x),
    "PRELU": lambda b, x: b.add("PRELU", x, uniform(0, 0.5, 1, 1, 8)),
    "offset": lambda b, x: b.add("ADD", x, SPREAD / 2),
    "shortcut": with_shortcut,
    "HARD_SWISH": lambda b, x: b.add("HARD_SWISH", x, name="middle"),
    "spelled out": spelled_out_hard_swish,
    "swish": lambda b, x: b.add("MUL", x, b.add("LOGISTIC", x)),
}


def uneven(middle="RELU", spread=SPREAD):
    """Channels that differ widely in the middle, and all count alike in the end."""
    b = ringlet.Builder()
    weights = uniform(-1, 1, 8, 1, 1, 4) * spread.reshape(8, 1, 1, 1)
    y = b.add("CONV_2D", b.input([1, 8, 8, 4], name="x"), weights, 0.1 * spread, name="expand")
    taps = uniform(-1, 1, 1, 3, 3, 8) / spread
    y = b.add(
        "DEPTHWISE_CONV_2D", MIDDLES[middle](b, y), taps, np.zeros(8, "f"), depth_multiplier=1
    )
    return b.model(b.add("CONV_2D", y, uniform(-1, 1, 4, 1, 1, 8), np.zeros(4, "f"), name="y"))


def gain(model, samples=SAMPLES, unseen=UNSEEN, **options):
    refined, plain = (ringlet.quantize(model, samples, fast=f, **options) for f in (False, True))
    return quality(model, refined, unseen) - quality(model, plain, unseen)


@pytest.mark.parametrize("middle", MIDDLES)
def test_uneven_channels_are_equalized_through(middle):
    model = uneven(middle)
    refined = ringlet.quantize(model, SAMPLES)
    plain = ringlet.quantize(model, SAMPLES, fast=True, keep_graph=True)
    assert quality(model, refined, UNSEEN) > quality(model, plain, UNSEEN) + 10


@pytest.mark.parametrize(
    "options", [*({"dtype": each} for each in SCHEMES[1:]), {"granularity": "layer"}], ids=str
)
def test_other_schemes_gain_too(options):
    # 16 bits hold a hundredfold spread as it is.
    spread = SPREAD**2 if "int16" in options.get("dtype", "") else SPREAD
    assert gain(uneven("HARD_SWISH", spread), **options) > 6


@pytest.mark.parametrize("oracle", [litert, tflite_micro], ids=str)
def test_other_runtimes_run_the_rewritten_model(oracle):
    model = uneven("HARD_SWISH")
    quantized, report, _ = ringlet.quantize_with_report(model, SAMPLES)
    assert "HARD_SWISH" not in operators(quantized)
    assert [each.split()[0] for each in report.refinement.rewrites] == ["HARD_SWISH"]
    ports = [(t.name, t.shape) for t in quantized.main.inputs + quantized.main.outputs]
    assert ports == [("x", (1, 8, 8, 4)), ("y", (1, 8, 8, 4))]
    [found] = in_litert(quantized, [[each] for each in UNSEEN], oracle)
    assert decibels(predict(model, UNSEEN)[0], found) > 25


def test_the_compiler_fuses_the_gate_and_keeps_its_bits():
    quantized = ringlet.quantize(uneven("HARD_SWISH"), SAMPLES)
    engine, runs = ringlet.compile(quantized), [codes(quantized, [2 * each]) for each in UNSEEN]
    assert (len(quantized.main.nodes), len(engine.layers)) == (5, 3)
    expected = tflite_micro(to_bytes(quantized, "tflite"), runs)
    assert np.array_equal([engine.run(*each) for each in runs], expected)


@pytest.mark.parametrize("seed", range(12))
def test_equalizing_keeps_the_function_of_a_random_network(seed):
    rng = np.random.default_rng(seed)
    model = random_network(rng)
    samples = rng.standard_normal((6, *model.main.inputs[0].shape), np.float32)
    graph, runner = model.main, NodeRunner()

    def outputs():
        values = {graph.inputs[0]: samples}
        for node in graph.nodes:
            values |= runner.run(node, values)
        return [values[each] for each in graph.outputs]

    expected, found = outputs(), observe(graph, [samples], runner, False, lambda: None)
    precisions = dict.fromkeys(graph.nodes, Precision.named("int8", "layer"))
    draft = Draft(graph, precisions, dict.fromkeys(found, (-9, 9)), found, set(), runner)
    draft.narrow_to_visible()
    list(rewrite(draft, graph.nodes))
    equalize(draft)
    assert min(map(decibels, expected, outputs())) > 100


def test_keep_graph_forbids_rewrites():
    model = uneven("HARD_SWISH")
    quantized, report, _ = ringlet.quantize_with_report(model, SAMPLES, keep_graph=True)
    assert operators(quantized) == operators(model)
    assert report.refinement.rewrites == []


@pytest.mark.parametrize("choice", [{"name": "middle"}, {"operator": "HARD_SWISH"}], ids=str)
def test_layer_settings_hold_through_rewrites(choice):
    layers = [choice | {"granularity": "layer"}]
    quantized = ringlet.quantize(uneven("HARD_SWISH"), SAMPLES, layers=layers)
    assert errors(quantized, dtype="int8", layers=layers) == []


def test_a_global_pool_gets_a_scale_of_its_own():
    b = ringlet.Builder()
    y = b.add(
        "AVERAGE_POOL_2D", b.input([1, 8, 8, 4]), filter_height=8, filter_width=8, padding="VALID"
    )
    model = b.model(b.add("FULLY_CONNECTED", y, uniform(-1, 1, 5, 4)))
    assert operators(ringlet.quantize(model, SAMPLES))[0] == "MEAN"
    assert gain(model) > 1


@pytest.mark.parametrize(("centre", "scale"), [(0, 1 / 127.5), (127.5, 1 / 127)])
def test_an_input_keeps_its_scale_unless_all_values_are_ties(centre, scale):
    pixels = np.random.default_rng(0).integers(0, 256, SAMPLES.shape)
    quantized = ringlet.quantize(uneven(), (pixels - centre) / 127.5)
    assert tensor(quantized, "x").quant.scale == pytest.approx(scale)


def test_the_callers_ranges_prevail():
    quantized = ringlet.quantize(uneven(), SAMPLES, ranges={"expand": [-51, 51]})
    assert tensor(quantized, "expand").quant.scale == pytest.approx(0.4)


def test_the_file_depends_on_the_set_of_samples_alone():
    model, samples = uneven("HARD_SWISH"), uniform(-1, 1, 700, 1, 8, 8, 4)
    expected = to_bytes(ringlet.quantize(model, samples, threads=1), "tflite")
    shuffled = iter(list(np.random.default_rng(0).permutation(samples)))
    assert to_bytes(ringlet.quantize(model, shuffled, threads=3), "tflite") == expected


def test_the_reservoir_is_bounded_and_sets_aside_no_duplicate():
    reservoir, samples = Reservoir(30, is_stream=False), uniform(0, 1, 500, 3)
    for _ in range(2):
        reservoir.add([samples], [2 * samples])
    learning, set_aside = reservoir.split()
    assert (len(learning.inputs[0]), len(set_aside.inputs[0])) == (25, 5)
    assert len(np.unique(np.concatenate([learning.inputs[0], set_aside.inputs[0]]), axis=0)) == 30
    assert np.array_equal(set_aside.outputs[0], 2 * set_aside.inputs[0])


def test_the_report_measures_on_the_samples_set_aside():
    report = ringlet.quantize_with_report(uneven(), SAMPLES, keep_graph=True).report
    refinement, error = report.refinement, report.outputs[0].error
    assert (refinement.learning_samples, refinement.samples_set_aside, error.samples) == (40, 8, 8)
    assert error.signal_to_noise_db == pytest.approx(refinement.signal_to_noise_db, abs=0.01)
    assert refinement.signal_to_noise_db > refinement.plain_signal_to_noise_db + 10


@pytest.mark.parametrize("count", [10, 1000])
def test_it_is_no_worse_than_min_max(count):
    samples, unseen = (uniform(-1, 1, n, 1, 6, 6, 3, seed=n) for n in (count, 300))
    assert gain(classifier()[0], samples, unseen) > -0.1


def test_too_few_samples_give_min_max():
    refined, plain = (ringlet.quantize(uneven(), SAMPLES[:3], fast=f) for f in (False, True))
    assert to_bytes(refined, "tflite") == to_bytes(plain, "tflite")


def test_one_wild_sample_wrecks_nothing():
    samples = uniform(-1, 1, 300, 1, 8, 8, 4)
    samples[17, 0, 0, 0, 0] = 1000
    model = uneven()
    assert quality(model, ringlet.quantize(model, samples), UNSEEN) > 25


@pytest.mark.parametrize(
    ("operator", "weights", "options"),
    [
        ("CONV_2D", (6, 3, 2, 4), {"stride_h": 2, "dilation_w_factor": 3}),
        ("CONV_2D", (6, 3, 3, 2), {"stride_h": 3, "stride_w": 2, "padding": "VALID"}),
        ("DEPTHWISE_CONV_2D", (1, 5, 3, 4), {"stride_w": 2, "fused_activation_function": "RELU"}),
        ("DEPTHWISE_CONV_2D", (1, 2, 2, 8), {"depth_multiplier": 2}),
        ("FULLY_CONNECTED", (3, 32), {}),
    ],
)
def test_layers_as_regressions_agree_with_the_engine(operator, weights, options):
    b = ringlet.Builder()
    y = b.add(operator, b.input([1, 8, 8, 4]), uniform(-1, 1, *weights), **options)
    model = b.model(y)
    layer, [expected] = Linear.of(model.main.nodes[0]), ringlet.compile(model).run_batch([SAMPLES])
    np.testing.assert_allclose(layer.apply(SAMPLES), expected, atol=1e-4)
    expected = expected.reshape(-1, layer.channels)
    sums = layer.rows(SAMPLES, np.arange(len(expected))) @ layer.matrix.mT
    sums = sums.transpose(1, 0, 2).reshape(expected.shape)
    np.testing.assert_allclose(sums.clip(expected.min()), expected, atol=1e-4)


def test_compensated_rounding_beats_the_nearest_codes():
    rng = np.random.default_rng(0)
    rows = np.float32(rng.normal(size=(1, 4000, 20)) @ rng.normal(size=(20, 150)))
    steps, limit = np.float32(rng.uniform(-6, 6, (1, 10, 150))), np.full((1, 10, 1), 7)
    codes = fitting.rounded(rows, steps, -limit, limit)
    assert np.array_equal(codes, np.rint(codes).clip(-7, 7))
    compensated, nearest = (np.square(rows @ (c - steps).mT).sum() for c in (codes, np.rint(steps)))
    assert compensated < nearest / 2


@pytest.mark.parametrize("count", [4, 10])
def test_a_few_samples_do_not_stretch_ranges(count):
    b = ringlet.Builder()
    y = b.add("FULLY_CONNECTED", b.input([1, 32]), uniform(-1, 1, 64, 32), name="y")
    graph, samples = b.graph(b.add("TANH", b.add("SQUARE", y))), uniform(-1, 1, count, 1, 32)
    found = observe(graph, [samples], runner := NodeRunner(), False, lambda: None)
    seen = {each: Span.of(found[each].rows) for each in found}
    precisions = dict.fromkeys(graph.nodes, Precision.named("int8"))
    choose_ranges(draft := Draft(graph, precisions, dict(seen), found, set(), runner))
    assert draft.spans[y] == seen[y]


def test_channels_that_answer_to_rare_things_keep_room_for_them():
    rng = np.random.default_rng(0)
    usual = np.float32(rng.uniform(0, 1, (60, 4, 200)))
    rare = usual * np.where(rng.random((60, 1, 200)) < 0.01, 40, 1)
    assert np.max(reaches(Observation.of(usual))[1]) < 1.2
    assert np.min(reaches(Observation.of(rare))[1]) > 10
