"""NCHW images, and the folding of transposes. All but the last test run on the host."""

import numpy as np
import pytest
from support.corpus import CORPUS, needs_corpus
from support.devices import device
from support.differential import assert_matches, assert_same, random_inputs, random_values
from support.oracles import litert_reference

import ringlet
from ringlet import Builder, Quantization
from ringlet.formats import Format
from ringlet.formats.writer import write
from ringlet.passes import optimize
from ringlet.verification import resolved

NHWC, NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def convolved(b, rng, x, channels, **options):
    """As a converter writes one of PyTorch's convolutions."""
    weights = random_values(rng, (channels, 3, 3, x.shape[1]), "float32") / 5
    image = b.add("CONV_2D", b.add("TRANSPOSE", x, NHWC), weights, weights[:, 0, 0, 0], **options)
    return b.add("TRANSPOSE", image, NCHW)


def from_pytorch(rng):
    b = Builder()
    x = convolved(b, rng, b.input((1, 3, 9, 8), name="image"), 6)
    scaled = b.add("MUL", x, random_values(rng, (6, 1, 1), "float32"))
    padded = b.add("PAD", b.add("RELU", scaled), [[0, 0], [0, 0], [1, 0], [2, 1]])
    sliced = b.add("SLICE", convolved(b, rng, padded, 6), [0, 0, 1, 2], [-1, -1, 9, 8])
    x = b.add("ADD", x, sliced)
    gate = b.add("LOGISTIC", b.add("MEAN", x, [2, -1], keep_dims=True))
    first, second = b.add("SPLIT", 1, b.add("MUL", x, gate), num_splits=2)
    x = b.add("CONCATENATION", second, convolved(b, rng, first, 5), axis=-3)
    cut = [0, 1, 1, 0], [0, 0, 7, 0], [1, 1, 2, 1]
    x = convolved(b, rng, b.add("STRIDED_SLICE", x, *cut, begin_mask=4, end_mask=11), 4)
    return b.model(b.add("TANH", x, name="map"), b.add("REDUCE_MAX", x, [2, 3], name="peaks"))


def transposes(model):
    graph = resolved(model).main
    optimize(graph)
    return sum(node.operator == "TRANSPOSE" for node in graph.nodes)


def test_only_the_ends_of_a_model_from_pytorch_keep_their_transposes():
    rng = np.random.default_rng(0)
    model = from_pytorch(rng)
    assert transposes(model) == 2
    assert_matches(model, litert_reference, rng)


def test_a_folded_model_can_be_saved_and_keeps_its_integers():
    rng = np.random.default_rng(1)
    samples = random_values(rng, (4, 1, 3, 9, 8), "float32")
    model = ringlet.quantize(from_pytorch(rng), samples, fast=True, keep_graph=True)
    folded = resolved(model)
    ends = folded.main.inputs + folded.main.outputs
    optimize(folded.main)
    assert folded.main.inputs + folded.main.outputs == ends
    assert len(folded.main.nodes) < len(model.main.nodes)
    for each in (folded.main, *folded.main.nodes):
        each.extras = {}
    runs = [random_inputs(rng, model)]
    before, after = (litert_reference(to_bytes(each), runs)[0] for each in (model, folded))
    for ours, theirs in zip(after, before, strict=True):
        assert_same(ours, theirs)


def to_bytes(model):
    return write(model, Format.TFLITE)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_keep_their_values_and_transpose_no_more(seed):
    for rng in np.random.default_rng(seed).spawn(8):
        b = Builder()
        # Equal sizes let any two tensors meet, and hide no wrong order behind an error.
        tensors = [b.input((3, 3, 3), "int32") for _ in range(2)]
        values = random_inputs(rng, b.model(*tensors))
        for _ in range(12):
            i, j = rng.integers(max(len(tensors) - 4, 0), len(tensors), 2)
            order, axis = rng.permutation(3).tolist(), int(rng.integers(-3, 3))
            x, y, row = tensors[i], tensors[j], random_values(rng, 3, "int32")
            kind = rng.integers(7)
            if kind < 3:
                new = b.add("TRANSPOSE", x, order), values[i].transpose(order)
            elif kind == 3:
                new = b.add("SUB", x, y), values[i] - values[j]
            elif kind == 4:
                new = b.add("ADD", x, row), values[i] + row
            elif kind == 5:
                peak = b.add("REDUCE_MAX", y, [axis], keep_dims=bool(i % 2))
                new = b.add("SUB", x, peak), values[i] - values[j].max(axis, keepdims=bool(i % 2))
            else:
                new = b.add("CUMSUM", x, axis), values[i].cumsum(axis, np.int32)
            tensors.append(new[0])
            values.append(new[1])
        chosen = [-1, *rng.integers(len(tensors), size=2).tolist()]
        model = b.model(*[tensors[i] for i in chosen])
        assert transposes(model) <= sum(n.operator == "TRANSPOSE" for n in model.main.nodes)
        for ours, i in zip(ringlet.compile(model).run(*values[:2]), chosen, strict=True):
            assert_same(ours, values[i])


def test_a_transpose_that_rescales_stays():
    b = Builder()
    x = b.input((2, 3), "int8", Quantization(1.0))
    y = b.add("TRANSPOSE", b.add("TRANSPOSE", x, [1, 0], quant=Quantization(2.0)), [1, 0])
    codes = np.arange(0, 12, 2, np.int8).reshape(2, 3)
    assert_same(ringlet.compile(b.model(y)).run(codes)[0], codes // 2)


def image_model(rng, height=7):
    b = Builder()
    weights = random_values(rng, (5, 3, 2, 3), "float32")
    x = b.add("CONV_2D", b.input((1, height, 6, 3), name="image"), weights, None)
    return b.model(x, b.add("MEAN", x, [1, 2]))


def test_an_engine_takes_and_gives_either_layout():
    rng = np.random.default_rng(2)
    for model, other, order in (
        (image_model(rng), "nchw", NCHW),
        (from_pytorch(rng), "nhwc", NHWC),
    ):
        [x], plain = random_inputs(rng, model), ringlet.compile(model)
        image, vector = plain.run(x)
        engine = ringlet.compile(model, layout=other)
        assert [port.name for port in engine.outputs] == [port.name for port in plain.outputs]
        ours = engine.run(image=x.transpose(order))
        assert_same(ours[0], image.transpose(order))
        assert_same(ours[1], vector)
        own = ringlet.compile(model, layout="nchw" if other == "nhwc" else "nhwc")
        assert (own.inputs, own.outputs) == (plain.inputs, plain.outputs)
    assert not any("TRANSPOSE" in layer.operators for layer in engine.layers)
    with pytest.raises(ringlet.OptionError, match='"nchw" or "nhwc"'):
        ringlet.compile(model, layout="chw")


def test_open_shapes_follow_the_callers_layout():
    rng = np.random.default_rng(3)
    model, x = image_model(rng, height=-1), random_values(rng, (1, 3, 4, 6), "float32")
    engine = ringlet.compile(model, layout="nchw")
    assert engine.inputs[0].shape_signature == (1, 3, -1, 6)
    expected = ringlet.compile(model).run(x.transpose(NHWC))[0]
    assert_same(engine.run(x)[0], expected.transpose(NCHW))


def marked_channels_first(model):
    """The twin of a model that has only operators on images and elementwise ones."""
    model = model.copy()
    for tensor in model.main.used_tensors():
        if not tensor.is_constant:
            tensor.shape = tuple(tensor.shape[axis] for axis in NCHW)
    for node in model.main.nodes:
        if node.operator == "TRANSPOSE_CONV":
            node.inputs[0].data = node.inputs[0].data[NCHW]
    model.main.extras = {"data_format": "CHANNELS_FIRST"}
    return model


def test_a_circle_file_that_is_marked_channels_first(tmp_path):
    rng, b = np.random.default_rng(4), Builder()
    weights = random_values(rng, (4, 3, 3, 4), "float32")
    x = b.add("CONV_2D", b.input((1, 6, 10, 4)), weights, weights[0, 0, 0])
    x = b.add("ADD", x, b.add("DEPTHWISE_CONV_2D", b.add("RELU", x), weights[:1], weights[1, 0, 0]))
    x = b.add("MAX_POOL_2D", x, filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    x = b.add("TRANSPOSE_CONV", [1, 6, 10, 4], weights, x, stride_h=2, stride_w=2)
    x = b.add("RESIZE_BILINEAR", b.add("SPACE_TO_DEPTH", x, block_size=2), [5, 7])
    model, path = b.model(x), tmp_path / "nchw.circle"
    marked_channels_first(model).save(path)
    assert not [each for each in ringlet.verify(path) if each.severity == "error"]
    [image] = random_inputs(rng, model)
    [[expected]] = litert_reference(to_bytes(model), [[image]])
    engine = ringlet.compile(path)
    assert_same(engine.run(image.transpose(NCHW))[0], expected.transpose(NCHW))
    assert sum("TRANSPOSE" in layer.operators for layer in engine.layers) == 2
    assert_same(ringlet.compile(path, layout="nhwc").run(image)[0], expected)


@needs_corpus
def test_a_published_model_from_onnx_needs_no_transpose_for_nhwc_images():
    engine = ringlet.compile(CORPUS / "circle" / "test_onnx.circle", layout="nhwc")
    assert engine.inputs[0].shape == (1, 224, 224, 3)
    assert not any("TRANSPOSE" in layer.operators for layer in engine.layers)


def test_a_model_from_pytorch_on_opencl():
    rng = np.random.default_rng(5)
    model = from_pytorch(rng)
    inputs = random_inputs(rng, model)
    actual = ringlet.compile(model, device=device("opencl-as-gpu")).run(*inputs)
    for ours, theirs in zip(actual, litert_reference(to_bytes(model), [inputs])[0], strict=True):
        assert_same(ours, theirs)
