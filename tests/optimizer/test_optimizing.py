"""What `optimize` keeps, and what it checks."""

import numpy as np
import pytest

import ringlet
from ringlet import Builder
from ringlet.graph import Signature
from ringlet.optimizer.catalogue import REWRITES
from ringlet.passes import fuse_layers
from ringlet.verification import resolved

WEIGHTS = np.arange(12, dtype=np.float32).reshape(2, 6)


@pytest.fixture
def model():
    """With an open batch, and shape arithmetic that depends on it."""
    builder = Builder()
    add, x = builder.add, builder.input((-1, 2, 3), name="x")
    shape = add("CONCATENATION", add("SLICE", add("SHAPE", x), [0], [1]), [6])
    dense = add("FULLY_CONNECTED", add("RESHAPE", x, shape), WEIGHTS)
    model = builder.model(add("RELU", dense, name="y"))
    graph = model.main
    model.signatures = [
        Signature("serve", graph, {"in": graph.inputs[0]}, {"out": graph.outputs[0]})
    ]
    model.metadata = [("author", b"me"), ("OfflineMemoryAllocation", b"stale")]
    return model


def test_signatures_metadata_and_an_open_batch_are_kept(model, tmp_path):
    result = ringlet.optimize_with_report(model)
    assert (result.report.rewrites, result.report.difference) == ({"fuse_activation": 1}, 0)
    assert len(model.main.nodes) == 6 and result.model.metadata == [("author", b"me")]
    result.model.save(tmp_path / "m.tflite")
    engine = ringlet.compile(tmp_path / "m.tflite", signature="serve")
    x = np.ones((3, 2, 3), np.float32)
    assert engine.outputs[0].name == "out"
    np.testing.assert_array_equal(engine.run({"in": x})[0], x.reshape(3, 6) @ WEIGHTS.T)


@pytest.mark.parametrize("options", [{"batch": 4}, {"input_shapes": {"in": (4, 2, 3)}}])
def test_fixed_shapes_fold_their_arithmetic(model, options):
    graph = ringlet.optimize(model, check=False, **options).main
    assert [node.operator for node in graph.nodes] == ["RESHAPE", "FULLY_CONNECTED"]
    assert (graph.outputs[0].shape, graph.inputs[0].shape_signature) == ((4, 2), None)


def test_a_rewrite_that_changes_results_is_caught(model, monkeypatch):
    def fuse_activation(editor, node):
        return node.inputs[0] if node.operator == "RELU" else None

    monkeypatch.setitem(REWRITES, "fuse_activation", fuse_activation)
    with pytest.raises(ringlet.OptimizationError, match=r'"out" would change.*fuse_activation'):
        ringlet.optimize(model)


def test_outputs_that_become_equal_stay_apart():
    builder = Builder()
    x = builder.input((1, 3))
    first, second = builder.add("EXP", x), builder.add("EXP", x)
    model = builder.model(first, second, builder.add("ADD", x, 0.0))
    assert len(ringlet.optimize(model).main.nodes) == 3


def test_a_mistyped_rewrite_gets_a_suggestion(model):
    with pytest.raises(ringlet.OptionError, match='did you mean "fuse_gelu"'):
        ringlet.optimize(model, disable=["fuse_gelo"])


def from_nchw(batch):
    builder = Builder()
    add, x = builder.add, builder.input((batch, 6, 2, 3), name="x")
    layer = add("CONV_2D", add("TRANSPOSE", x, [0, 2, 3, 1]), WEIGHTS.reshape(2, 1, 1, 6), name="c")
    scaled = add("MUL", add("TRANSPOSE", layer, [0, 3, 1, 2]), [[[2.0]], [[-0.1]]], name="norm")
    return builder.model(add("TANH", scaled, name="y"))


def test_ports_become_nhwc_under_their_names_with_the_batch_open():
    model = from_nchw(-1)
    graph = model.main
    model.signatures = [Signature("s", graph, {"in": graph.inputs[0]}, {"out": graph.outputs[0]})]
    result = ringlet.load(ringlet.storage.to_bytes(ringlet.optimize(model, nhwc="both"), "tflite"))
    assert [node.outputs[0].name for node in result.main.nodes] == ["norm", "y"]
    x = np.random.default_rng(0).normal(0, 0.01, (5, 6, 2, 3)).astype(np.float32)
    [y] = ringlet.compile(result, signature="s").run({"in": x.transpose(0, 2, 3, 1)})
    np.testing.assert_allclose(y.transpose(0, 3, 1, 2), ringlet.compile(model).run(x)[0], atol=1e-6)


def test_a_graph_marked_channels_first_gets_its_transposes():
    builder = Builder()
    x = builder.input((1, 6, 2, 3))
    y = builder.add("CONV_2D", x, WEIGHTS.reshape(2, 1, 1, 6), shape=(1, 2, 2, 3))
    model = builder.model(builder.add("RELU", y))
    model.main.extras = {"data_format": "CHANNELS_FIRST"}
    result = ringlet.optimize(model, nhwc="both")
    assert [node.operator for node in result.main.nodes] == ["CONV_2D"]
    ringlet.storage.to_bytes(result, "tflite")


@pytest.mark.parametrize(("names", "count"), [((), 1), (["norm"], 1), (["c"], 2)])
def test_the_quantizers_fusion_keeps_the_layers_that_are_named(names, count):
    graph = resolved(from_nchw(1)).main
    fuse_layers(graph, names)
    left = {tensor.name for tensor in graph.producers()}
    assert left >= set(names) and len(left & {"c", "norm"}) == count
