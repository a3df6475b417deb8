"""ONE's formulas, against the values that its own arithmetic gives."""

import numpy as np
import pytest
from support.quantizing import classifier, quality, tensor, uniform

import ringlet
from ringlet import Builder, DType
from ringlet.graph import round_half_away
from ringlet.quantizer import formulas


@pytest.mark.parametrize(
    ("low", "high", "scale", "zero_point", "wide_scale"),
    [
        (-1, 1, 0.00784313772, 128, 3.05185094e-05),
        (-1, 3, 0.0156862754, 64, 9.15555283e-05),
        (2, 5.1, 0.02, 0, 1.55644389e-04),
        (-5.1, -2, 0.02, 255, 1.55644389e-04),
        (0, 0, 1e-5, 0, 1e-8),
        (-1e-4, 1e-4, 1e-5, 10, 1e-8),
    ],
)
def test_parameters_from_a_range(low, high, scale, zero_point, wide_scale):
    b = Builder()
    model = b.model(b.add("RESHAPE", b.input([2], name="x"), [1, 2]))
    narrow, wide = (
        ringlet.quantize(model, dtype=dtype, ranges={"x": (low, high)}).main.outputs[0].quant
        for dtype in ("uint8", "int16")
    )
    assert (narrow.scale, narrow.zero_point) == (pytest.approx(scale, 1e-7), zero_point)
    assert (wide.scale, wide.zero_point) == (pytest.approx(wide_scale, 1e-7), 0)


def test_negative_ties_round_up_in_a_constants_own_range_only():
    quant, values = ringlet.Quantization(0.5, 10), np.float32([-0.75, 0.75, -9, 999])
    assert formulas.encoded(values, quant, DType.UINT8, False).tolist() == [9, 12, 0, 255]
    assert formulas.encoded(values, quant, DType.UINT8, False, False).tolist() == [8, 12, 0, 255]


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_learned_parameters_are_exact_per_channel(dtype):
    b, alpha = Builder(), np.float32([0.25, -0.3, 0])
    model = b.model(b.add("PRELU", b.input([1, 4, 3]), b.constant(alpha, name="alpha")))
    samples = uniform(-1, 1, 9, 1, 4, 3)
    quantized = ringlet.quantize(model, samples, dtype)
    np.testing.assert_array_equal(tensor(quantized, "alpha").real_values(), alpha)
    assert tensor(quantized, "alpha").quant.scales.tolist() == pytest.approx([0.25, 0.3, 1])
    assert quality(model, quantized, samples) > 35


def test_a_whole_scale_never_clips():
    b = Builder()
    model = b.model(b.add("FLOOR", b.input([64])))
    samples = uniform(0, 380, 9, 64)
    quantized = ringlet.quantize(model, samples, "uint8")
    assert quantized.main.outputs[0].quant.scale == 2
    assert quality(model, quantized, samples) > 40


def test_pack_gives_its_range_to_its_inputs():
    b = Builder()
    x, y = b.input([2], name="x"), b.input([2], name="y")
    model = b.model(b.add("PACK", x, y, values_count=2, name="z"))
    ranges = {"x": (-0.5, 0.5), "y": (-1, 1), "z": (-1, 1)}
    quantized = ringlet.quantize(model, dtype="uint8", ranges=ranges)
    assert tensor(quantized, "x").quant == ringlet.Quantization(2 / 255, 128)


def test_a_max_pool_keeps_its_inputs_parameters_only_in_tf_style():
    model, samples = classifier()
    for is_tf_style in (False, True):
        quantized = ringlet.quantize(model, samples, "uint8", tf_style_maxpool=is_tf_style)
        conv, pool, flat = (
            tensor(quantized, n).quant for n in ("body/conv", "body/pool", "head/flat")
        )
        assert (conv == pool, pool == flat) == (is_tf_style, True)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_rounding_is_exact_beside_ties(kind):
    ties = np.concatenate([np.arange(300), 2.0 ** np.arange(9, np.finfo(kind).nmant)]) + 0.5
    ties = ties.astype(kind)
    for sign in (1, -1):
        assert np.array_equal(round_half_away(sign * ties), sign * (ties + 0.5))
        assert np.array_equal(round_half_away(sign * np.nextafter(ties, 0)), sign * (ties - 0.5))
