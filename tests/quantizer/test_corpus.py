"""Published float models, quantized to int8 and run in other runtimes."""

import numpy as np
import pytest
from support.corpus import CORPUS, corpus_models, needs_corpus
from support.oracles import OracleRefused, litert, litert_reference, tflite_micro
from support.quantizing import codes, decibels, errors, in_litert, predict, quality

import ringlet
from ringlet import DataOptions, RingletError
from ringlet.data import Samples
from ringlet.quantizer.source import entries, first_quantized
from ringlet.storage import to_bytes

pytestmark = needs_corpus

REFUSED = {
    "audio_preprocessor_float.tflite": "Signal library",
    "audio_preprocessor_int8.tflite": "Signal library",
    "gru_float.circle": "GRU .* has no int8 form",
    "single_slice.tflite": "dimension 1 .* is open",
    "toy_model_with_kv_cache_multi_signature.tflite": "SIN .* has no int8 form",
    "while_000.circle": "BatchMatMulV2",
}
# One scale for each tensor, from its minimum and maximum, is too coarse for these.
HARD = {
    "mobilenet_v1_0.25_224_float.tflite",
    "mobilenet_v3_small_224_float.tflite",
    "selfie_segmentation_fp16.tflite",
}
# Under min/max its scores lie anywhere from 6 to 18 dB, moved by the last bits of the ranges.
REFINED = "face_detection_short_range_fp16.tflite"


def float_models():
    paths = [path for path in corpus_models() if path.parent.name != "invalid"]
    return [path for path in paths if not first_quantized(ringlet.load(path))]


def samples_for(entry):
    rng, count, samples = np.random.default_rng(0), 4, {}
    for port in entry.inputs:
        if (
            len(port.shape) == 4
            and port.shape[0] == 1
            and port.shape[1] >= 32
            and port.shape[3] == 3
        ):
            options = DataOptions(limit=count, std=1 if port.shape[1] == 32 else 255)
            pictures = Samples(CORPUS / "data/imagenet-calib", [port], options)
            samples[port.name] = np.stack([picture for [picture] in pictures])
        elif port.dtype.is_float:
            samples[port.name] = rng.uniform(0.1, 1, (count, *port.shape)).astype(np.float32)
        else:
            samples[port.name] = rng.integers(0, 2, (count, *port.shape)).astype(port.dtype.numpy)
    return samples


@pytest.mark.parametrize("path", float_models(), ids=lambda path: path.name)
def test_a_float_model_quantizes_or_is_refused_with_the_reason(path):
    model = ringlet.load(path)
    samples = {entry.key: samples_for(entry) for entry in entries(model)}
    data = samples if len(samples) > 1 else next(iter(samples.values()))
    if path.name in REFUSED:
        with pytest.raises(RingletError, match=REFUSED[path.name]):
            ringlet.quantize(model, data)
        return
    if path.name == REFINED:
        options = DataOptions(limit=32, std=255)
        quantized = ringlet.quantize(model, CORPUS / "data/imagenet-calib", data_options=options)
    else:
        quantized = ringlet.quantize(model, data, fast=True)
    assert not errors(quantized, dtype="int8", target="tflite")
    first = [array[0, ...] for array in next(iter(samples.values())).values()]
    found = in_litert(quantized, [first])
    if path.name in HARD:
        # Such models magnify the rounding of LiteRT's default kernels, too.
        found = in_litert(quantized, [first], litert_reference)
        [output] = quantized.main.outputs
        expected = [
            output.quant.dequantize(*ringlet.compile(quantized).run(*codes(quantized, first)))
        ]
    else:
        try:
            [expected] = litert(to_bytes(model, "tflite"), [first])
        except (OracleRefused, RingletError):
            expected = ringlet.compile(model).run(*first)
    assert min(map(decibels, expected, found)) > 12


def test_resnet_keeps_its_accuracy_and_tflite_micros_bits():
    model = CORPUS / "mlperf-tiny/pretrainedResnet.tflite"
    quantized = ringlet.quantize(model, CORPUS / "data/cifar10-calib.npz")
    test = np.load(CORPUS / "data/cifar10-test.npz")
    assert np.mean(predict(quantized, test["x"])[0].argmax(axis=1) == test["y"]) >= 0.87
    runs = [codes(quantized, [picture[None]]) for picture in test["x"][:30]]
    engine = ringlet.compile(quantized)
    expected = tflite_micro(to_bytes(quantized, "tflite"), runs)
    np.testing.assert_array_equal([engine.run(*inputs) for inputs in runs], expected)


def test_an_lstm_keeps_its_accuracy_in_tflite_micro():
    model = CORPUS / "operators/tflite-micro/trained_lstm.tflite"
    calibration, test = (np.load(CORPUS / f"data/mnist-{part}.npz") for part in ("calib", "test"))
    quantized = ringlet.quantize(model, calibration["x"] / 255)
    pictures = test["x"][:100, None] / 255
    found = [in_litert(quantized, [[picture]], tflite_micro)[0].argmax() for picture in pictures]
    assert np.mean(found == test["y"][:100]) >= 0.96


@pytest.mark.parametrize(("first", "count"), [(0, 4), (10, 10)])
def test_a_few_samples_leave_resnet_no_worse_than_min_max(first, count):
    model = CORPUS / "mlperf-tiny/pretrainedResnet.tflite"
    pictures, test = (
        np.load(CORPUS / f"data/cifar10-{part}.npz")["x"] for part in ("calib", "test")
    )
    samples = pictures[first : first + count]
    refined, plain = (ringlet.quantize(model, samples, fast=fast) for fast in (False, True))
    assert quality(model, refined, test[:200]) >= quality(model, plain, test[:200])
