"""Faults that quantizers have in the field. Most are silent, so each test compares numbers."""

import numpy as np
import pytest
from support.quantizing import (
    SCHEMES,
    classifier,
    decibels,
    dense,
    errors,
    in_litert,
    operators,
    predict,
    quality,
    steps_off,
    tensor,
    uniform,
)

import ringlet
from ringlet import Builder, DataError, LayerSetting, Model, OptionError, QuantizationError
from ringlet.graph import Signature
from ringlet.storage import to_bytes

LOWEST = float(np.finfo(np.float32).min)


def pointwise_convolution(weights, bias):
    b = Builder()
    return b.model(b.add("CONV_2D", b.input([1, 4, 4, 3]), weights, bias))


@pytest.mark.parametrize("dtype", SCHEMES)
def test_the_bias_of_a_nearly_dead_channel_fits(dtype):
    weights, bias = uniform(-1, 1, 4, 1, 1, 3), np.float32([0.1, -1.2, 0.3, 0])
    ordinary, samples = weights.copy(), uniform(0, 1, 10, 1, 4, 4, 3)
    weights[1] *= 1e-20
    model = pointwise_convolution(weights, bias)
    quantized = ringlet.quantize(model, samples, dtype)
    step = quantized.main.outputs[0].quant.scale
    assert np.abs(predict(quantized, samples)[0][..., 1] + 1.2).max() <= step
    if dtype in ("int8", "int16x8"):
        assert np.abs(in_litert(quantized, samples[:, None])[0][..., 1] + 1.2).max() <= step
        assert np.abs(quantized.main.nodes[0].inputs[2].data).max() < 2**31
    others = ringlet.quantize(pointwise_convolution(ordinary, bias), samples, dtype)
    scales = [each.main.nodes[0].inputs[1].quant.scales[[0, 2, 3]] for each in (quantized, others)]
    np.testing.assert_array_equal(*scales)


@pytest.mark.parametrize("dtype", SCHEMES)
def test_vanishing_ranges_get_normal_scales(dtype):
    weights = uniform(-1, 1, 4, 8)
    weights[0], weights[1] = 0, 1e-42
    b = Builder()
    x = b.input([1, 8])
    y = b.add("FULLY_CONNECTED", x, weights, None)
    dead = b.add("RELU", b.add("SUB", y, 100.0))
    model = b.model(y, b.add("ADD", dead, y))
    samples = uniform(-1, 1, 20, 1, 8)
    quantized = ringlet.quantize(model, samples, dtype)
    for each in quantized.main.used_tensors():
        assert (each.quant.scales >= np.finfo(np.float32).tiny).all()
        assert np.isfinite(each.quant.scales).all()
    assert quality(model, quantized, samples) > 35
    assert not predict(quantized, samples)[0][:, :2].any()


def test_a_shared_bias_is_copied_and_shared_weights_are_not():
    b = Builder()
    weights, bias = b.constant(uniform(-1, 1, 4, 8)), b.constant(uniform(-1, 1, 4))
    x, y = b.input([1, 8], name="x"), b.input([1, 8], name="y")
    model = b.model(*[b.add("FULLY_CONNECTED", each, weights, bias) for each in (x, y, x)])
    samples = {"x": uniform(-1, 1, 20, 1, 8), "y": uniform(-100, 100, 20, 1, 8)}
    quantized = ringlet.quantize(model, samples)
    first, second, third = (node.inputs for node in quantized.main.nodes)
    assert first[1] is second[1] and first[2] is not second[2] and first[2] is third[2]
    assert steps_off(model, quantized, samples) < 2


@pytest.mark.parametrize(
    ("dtype", "fill"), [*zip(SCHEMES, [LOWEST, -np.inf, LOWEST, -1e9], strict=True)]
)
def test_a_huge_fill_saturates(dtype, fill):
    b = Builder()
    padded = b.add("PADV2", b.input([1, 4, 4, 2]), [[0, 0], [1, 1], [1, 1], [0, 0]], fill)
    model = b.model(b.add("MAX_POOL_2D", padded, filter_height=3, filter_width=3, padding="VALID"))
    samples = uniform(-1, 1, 10, 1, 4, 4, 2)
    quantized, report, _ = ringlet.quantize_with_report(model, samples, dtype, keep_graph=True)
    step = quantized.main.inputs[0].quant.scale
    assert step <= 2 / 255
    assert np.abs(predict(quantized, samples)[0] - predict(model, samples)[0]).max() <= step
    assert "fill" in report.substitutions[0]


def masked_softmax(how, huge):
    b, is_open = Builder(), np.tril(np.ones((8, 8), bool))
    x = b.input([8, 8], name="x")
    samples = {"x": uniform(-5, 5, 20, 8, 8)}
    mask = np.where(is_open, 0, huge).astype(np.float32)
    if how == "select":
        y = b.add("SELECT_V2", is_open, x, huge)
    elif how == "product":
        samples["open"] = np.tile(is_open.astype(np.float32), (20, 1, 1))
        y = b.add("SUB", x, b.add("MUL", b.add("SUB", 1.0, b.input([8, 8], name="open")), -huge))
    elif how == "input":
        samples["mask"] = np.tile(mask, (20, 1, 1))
        y = b.add("ADD", x, b.input([8, 8], name="mask"))
    else:
        y = b.add("ADD", x, b.constant(mask, name="mask"))
    if how == "scaled":
        y = b.add("RESHAPE", b.add("MUL", y, 0.5), [2, 4, 8])
    return b.model(b.add("SOFTMAX", y, beta=1.0)), samples


@pytest.mark.parametrize(
    ("how", "huge"),
    [
        *[("sum", huge) for huge in (-1e4, -1e9, LOWEST, -np.inf)],
        ("select", -np.inf),
        ("product", -1e4),
        ("input", -1e9),
        ("scaled", -1e9),
    ],
)
def test_an_attention_mask_does_not_swamp_the_logits(how, huge):
    model, samples = masked_softmax(how, huge)
    quantized, report, _ = ringlet.quantize_with_report(model, samples)
    [expected], [found] = predict(model, samples), predict(quantized, samples)
    assert np.abs(found - expected).max() < 0.04
    assert not found[expected == 0].any()
    assert any("mask" in each for each in report.substitutions)


def test_the_caller_can_choose_the_mask_value():
    model, samples = masked_softmax("sum", -1e9)
    quantized = ringlet.quantize(model, samples, mask_value=-40)
    assert tensor(quantized, "mask").real_values().min() == pytest.approx(-40)
    assert quality(model, quantized, samples) > 25


def test_large_logits_are_not_taken_for_a_mask():
    b = Builder()
    model = b.model(b.add("SOFTMAX", b.input([1, 64]), beta=1.0))
    samples = uniform(-20000, 900, 20, 1, 64)
    [input] = ringlet.quantize(model, samples).main.inputs
    assert input.quant.scale == pytest.approx(np.ptp(samples) / 255)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_concatenated_tensors_agree_and_other_readers_lose_nothing(dtype):
    b = Builder()
    small, large = b.input([1, 8], name="small"), b.input([1, 8], name="large")
    model = b.model(b.add("CONCATENATION", small, large, axis=1), b.add("MUL", small, 2.0))
    samples = {"small": uniform(0, 1, 20, 1, 8), "large": uniform(-4, 4, 20, 1, 8)}
    quantized = ringlet.quantize(model, samples, dtype)
    assert operators(quantized) == ["QUANTIZE", "CONCATENATION", "MUL"]
    joining = quantized.main.nodes[1]
    assert len({each.quant for each in joining.inputs + joining.outputs}) == 1
    assert tensor(quantized, "small").quant.scale <= 1 / 255
    assert steps_off(model, quantized, samples) <= 1


def test_unlike_quantities_in_one_output_are_named_and_can_be_widened():
    b = Builder()
    boxes, logits = b.input([1, 4], name="boxes"), b.input([1, 4], name="logits")
    scores = b.add("LOGISTIC", logits, name="scores")
    model = b.model(b.add("CONCATENATION", boxes, scores, axis=1, name="tail"))
    samples = {"boxes": uniform(0, 320, 20, 1, 4), "logits": uniform(-4, 4, 20, 1, 4)}
    [warning] = ringlet.quantize_with_report(model, samples).report.warnings
    assert '"scores"' in warning and "int16x8" in warning
    wide = {"layers": [LayerSetting(name="tail", dtype="int16x8")], "output_type": "int16"}
    quantized, report, _ = ringlet.quantize_with_report(model, samples, **wide)
    assert not report.warnings
    assert np.abs(predict(quantized, samples)[0] - predict(model, samples)[0])[:, 4:].max() < 0.02


def test_an_outlier_is_reported_and_can_be_clipped():
    b = Builder()
    model = b.model(dense(b, b.input([1, 8], name="x"), 4))
    samples = uniform(-1, 1, 300, 1, 8)
    usual = samples[1:].copy()
    samples[0, 0, 0] = 1000
    plain, report, _ = ringlet.quantize_with_report(model, samples, fast=True)
    assert any("percentile" in each and '"x"' in each for each in report.warnings)
    clipped, report, _ = ringlet.quantize_with_report(model, samples, method="percentile")
    assert quality(model, plain, usual) < 10 < 25 < quality(model, clipped, usual)
    assert (report.clipped[0].tensor, report.clipped[0].seen[1]) == ("x", 1000)
    assert report.clipped[0].kept[1] <= 1


@pytest.mark.parametrize("bias", [None, np.ones(2, np.float32)])
def test_long_sums_of_16_bit_activations_do_not_overflow(bias):
    b = Builder()
    model = b.model(
        b.add("FULLY_CONNECTED", b.input([1, 1024]), np.ones((2, 1024), np.float32), bias)
    )
    samples = np.ones((1, 1, 1024), np.float32)
    quantized = ringlet.quantize(model, samples, "int16x8")
    assert steps_off(model, quantized, samples) <= 1
    np.testing.assert_allclose(
        in_litert(quantized, [samples])[0][0], predict(model, samples)[0], 1e-4
    )


def test_no_samples_never_give_a_half_quantized_model():
    model, samples = classifier()
    with pytest.raises(QuantizationError, match="give the option samples"):
        ringlet.quantize(model)
    half, report, _ = ringlet.quantize_weights_with_report(model, evaluation=samples)
    assert len(report.float_layers) == 2 and "quantize with samples" in report.warnings[0]
    assert report.outputs[0].error.signal_to_noise_db == pytest.approx(
        quality(model, half, samples)
    )


def flattening(shape):
    b = Builder()
    x = b.input(shape, name="x")
    batch = b.add("STRIDED_SLICE", b.add("SHAPE", x), [0], [1], [1], shrink_axis_mask=1)
    return b.model(dense(b, b.add("RESHAPE", x, b.add("PACK", batch, -1, values_count=2)), 4))


def test_an_open_batch_is_fixed_and_its_arithmetic_folded():
    model, samples = flattening([-1, 24, 3]), uniform(-1, 1, 20, 1, 24, 3)
    quantized = ringlet.quantize(model, samples)
    assert operators(quantized) == ["RESHAPE", "FULLY_CONNECTED"]
    shape = quantized.main.nodes[0].inputs[1]
    assert (shape.dtype, shape.quant, quantized.main.inputs[0].shape_signature) == (
        "int32",
        None,
        None,
    )
    assert quality(model, quantized, samples) > 35
    assert ringlet.quantize(model, samples.reshape(5, 4, 24, 3), batch=4).main.outputs[0].shape == (
        4,
        4,
    )


def test_another_open_dimension_is_named():
    b = Builder()
    model = b.model(b.add("TANH", b.input([-1, -1, 3], name="x")))
    samples = uniform(-1, 1, 5, 1, 7, 3)
    with pytest.raises(OptionError, match=r'dimension 1 of the input "x".*input_shapes'):
        ringlet.quantize(model, samples)
    quantized = ringlet.quantize(model, samples, input_shapes={"x": [1, 7, 3]})
    assert decibels(np.tanh(samples), predict(quantized, samples)[0]) > 35


def test_a_model_without_signatures_takes_a_bare_array():
    model, samples = classifier()
    assert not model.signatures
    assert quality(model, ringlet.quantize(model, samples), samples) > 30


def test_every_signature_is_quantized_with_its_own_samples():
    weights, graphs = uniform(-1, 1, 16, 64), []
    for _ in range(2):
        b = Builder()
        x = b.input([1, 64])
        y = b.add("FULLY_CONNECTED", x, ringlet.Tensor.constant("weights", weights), None)
        graphs.append(b.graph(y))
    samples = {"near": uniform(-1, 1, 9, 1, 64), "far": uniform(-100, 100, 9, 1, 64)}
    signatures = [
        Signature(key, graph, {"x": graph.inputs[0]}, {"y": graph.outputs[0]})
        for key, graph in zip(samples, graphs, strict=True)
    ]
    model = Model(graphs, signatures)
    stored = to_bytes(ringlet.quantize(model, samples, output_type="float32"), "tflite")
    quantized = ringlet.load(stored)
    assert stored.count(quantized.main.nodes[0].inputs[1].data.tobytes()) == 1
    for each in quantized.signatures:
        assert (each.inputs["x"].dtype, each.outputs["y"].dtype) == ("int8", "float32")
        [found] = predict(quantized, samples[each.key], signature=each.key)
        assert decibels(samples[each.key] @ weights.T, found) > 35
    with pytest.raises(DataError, match='signature "far"'):
        ringlet.quantize(model, {"near": samples["near"]})


def test_samples_are_bound_by_name():
    b = Builder()
    first, second = b.input([1, 20]), b.input([1, 20])
    model = b.model(b.add("SUB", first, second))
    small, large = model.main.inputs
    model.signatures = [Signature("serve", model.main, {"b": large, "a": small}, {})]
    samples = {"b": uniform(0, 100, 9, 1, 20), "a": uniform(0, 1, 9, 1, 20)}
    quantized = ringlet.quantize(model, samples)
    assert [round(255 * each.quant.scale) for each in quantized.main.inputs] == [1, 100]
    assert steps_off(model, quantized, samples) < 2
    with pytest.raises(DataError, match=r'"a".*\[1, 20\]'):
        ringlet.quantize(model, {"a": samples["a"], "c": samples["b"]})


def test_wrong_normalisation_shows_as_saturation():
    b = Builder()
    model = b.model(b.add("DIV", b.add("SUB", b.input([1, 16]), 127.5), 127.5))
    pixels = uniform(0, 255, 20, 1, 16)
    report = ringlet.quantize_with_report(model, pixels / 255, evaluation=pixels).report
    [seen] = report.inputs
    assert 0 <= seen.min < seen.max <= 1 and seen.saturated > 0.98
    assert any("saturate" in each for each in report.warnings)
    report = ringlet.quantize_with_report(model, pixels, evaluation=pixels).report
    assert not report.warnings and report.outputs[0].error.signal_to_noise_db > 40


def test_a_wrong_layout_is_refused_and_harmless_differences_are_not():
    model, samples = classifier()
    with pytest.raises(DataError, match=r"3, 6, 6"):
        ringlet.quantize(model, samples.transpose(0, 1, 4, 2, 3))
    expected = to_bytes(ringlet.quantize(model, samples), "tflite")
    assert to_bytes(ringlet.quantize(model, samples[:, 0].astype(float)), "tflite") == expected
    pixels = (samples * 100 + 128).astype(np.uint8)
    assert "uint8" in ringlet.quantize_with_report(model, pixels).report.data_notes[0]


def test_non_finite_or_missing_data_is_named():
    model, samples = classifier()
    with pytest.raises(DataError, match="no samples"):
        ringlet.quantize(model, samples[:0])
    samples[7, 0, 0, 0, 0] = np.nan
    with pytest.raises(DataError, match=r'(?=.*sample 7)(?=.*"image")'):
        ringlet.quantize(model, samples)


@pytest.mark.parametrize("value", [-1, 0])
def test_the_first_tensor_that_becomes_non_finite_is_named(value):
    b = Builder()
    model = b.model(b.add("TANH", b.add("LOG", b.input([1, 70]), name="log")))
    samples = uniform(1, 2, 100, 1, 70)
    samples[83, 0, 69] = value
    with pytest.raises(DataError, match=r'sample 83 .* "log"'):
        ringlet.quantize(model, samples)


def test_order_batching_and_threads_do_not_matter():
    model, samples = classifier()
    samples[0] = 0
    sources = [samples, samples[::-1], iter(samples)]
    files = [
        to_bytes(ringlet.quantize(model, source, threads=threads), "tflite")
        for threads, source in enumerate(sources, 1)
    ]
    assert len(set(files)) == 1
    assert not errors(files[0], dtype="int8")


@pytest.mark.parametrize("is_composite", [False, True])
def test_an_infinite_constant_is_blamed_and_not_the_sample(is_composite):
    b, inner = Builder(), Builder()
    operands = b.input([2]), b.constant(np.float32([0, -np.inf]), name="offsets")
    if is_composite:
        body = inner.graph(inner.add("ADD", inner.input([2]), inner.input([2])))
        y = b.add("STABLEHLO_COMPOSITE", *operands, decomposition_subgraph=body)
    else:
        y = b.add("ADD", *operands)
    with pytest.raises(ringlet.RingletError, match=r'constant "offsets" holds NaN or infinity'):
        ringlet.quantize(b.model(y), uniform(0, 1, 5, 2))


def test_an_infinite_constant_gives_no_infinite_scale():
    b = Builder()
    table = b.constant(np.float32([0, np.inf]), name="table")
    model = b.model(b.add("TANH", b.input([2])), b.add("SQUARE", table, name="folded"))
    with pytest.raises(ringlet.RingletError, match='constant "folded" holds inf'):
        ringlet.quantize(model, uniform(0, 1, 5, 2))
