"""Each command does what its Python call does, and says so."""

import json
from pathlib import Path

import numpy as np
import pytest

import ringlet
from ringlet import Builder, Quantization

QUANTIZE = "quantize net.tflite --fast --data calibration.npy"


def types_of(path, operator):
    nodes = [node for node in ringlet.load(path).main.nodes if node.operator == operator]
    return {node.outputs[0].dtype for node in nodes}


def test_quantize_writes_what_python_does_and_says_what_it_cost(cli):
    outcome = cli(f"{QUANTIZE} -o out.tflite")
    assert (outcome.status, outcome.err) == (0, "")
    assert Path("out.tflite").read_bytes() == Path("int8.tflite").read_bytes()
    assert all(word in outcome.out for word in ("40 samples", "x smaller", "dB", "0 to 1"))
    report = cli(f"{QUANTIZE} -o out.circle --test-data test.npz --json").json
    assert report["quantized_bytes"] == Path("out.circle").stat().st_size
    assert report["outputs"][0]["error"]["samples"] == 100


def test_quantize_and_verify_take_the_same_settings(cli):
    Path("mixed.json").write_text('{"layers": [{"operator": "Conv2D", "dtype": "int16"}]}')
    settings = "--dtype uint8 --granularity layer --input-type float32 --output-type int16"
    layers = "--config mixed.json --layer op:SOFTMAX=float32"
    assert cli(f"{QUANTIZE} -o out.circle {settings} {layers}").status == 0
    assert types_of("out.circle", "CONV_2D") == {"int16"}
    assert types_of("out.circle", "SOFTMAX") == {"float32"}
    assert cli(f"verify out.circle {settings} {layers} --target one").status == 0
    assert cli(f"verify out.circle {settings}").status == 1


def test_calibration_and_data_flags_reach_the_quantizer(cli):
    flags = "--method percentile --max-percentile 50 --limit 9 --mean 0.5 --std 0.25"
    report = cli(f"{QUANTIZE} -o out.tflite {flags} --json").json
    assert (report["samples"], report["inputs"][0]["min"]) == (9, -2)
    assert report["clipped"]


def test_data_for_each_signature(cli):
    graphs = []
    for _ in range(2):
        builder = Builder()
        graphs.append(builder.graph(builder.add("RELU", builder.input([1, 2]))))
    signatures = [
        ringlet.graph.Signature(key, graph, {"x": graph.inputs[0]}, {"y": graph.outputs[0]})
        for key, graph in zip("ab", graphs, strict=True)
    ]
    ringlet.Model(graphs, signatures).save("two.tflite")
    np.save("a.npy", np.full((3, 2), 1.0))
    np.save("b=.npy", np.full((3, 2), 100.0))
    report = cli("quantize two.tflite -d a=a.npy -d b=b=.npy --fast -o out.tflite --json").json
    assert [(each["signature"], each["max"]) for each in report["inputs"]] == [("a", 1), ("b", 100)]
    outputs = cli("run out.tflite --signature b -d b=.npy --json").json["outputs"]
    np.testing.assert_allclose(outputs["y"], np.full((3, 2), 100), rtol=1e-6)


def test_ranges_are_saved_merged_and_reused(cli):
    samples = np.load("calibration.npy")
    for name, half in (("a", samples[:20]), ("b", samples[20:])):
        np.save(name, half)
        assert cli(f"calibrate net.tflite --data {name}.npy -o {name}.json").status == 0
    assert cli("merge-ranges a.json b.json -o all.json --json").json["tensors"] > 1
    line = "quantize net.tflite --fast --ranges a.json --ranges b.json --save-ranges used.json"
    assert cli(f"{line} -o out.tflite").status == 0
    assert json.loads(Path("used.json").read_text()) == json.loads(Path("all.json").read_text())
    assert Path("out.tflite").read_bytes() == Path("int8.tflite").read_bytes()


@pytest.mark.parametrize(
    ("line", "dtype"),
    [
        ("quantize-weights net.tflite --test-data test.npz", "float32"),
        ("quantize-weights net.tflite --dtype float16", "float32"),
        ("requantize int8.tflite --dtype uint8", "uint8"),
        ("fake-quantize int8.tflite", "float32"),
        ("convert int8.tflite", "int8"),
    ],
)
def test_other_modes_keep_the_accuracy(cli, line, dtype):
    assert cli(f"{line} -o out.circle").status == 0
    summary = cli("inspect out.circle --json").json
    assert (summary["format"], summary["subgraphs"][0]["inputs"][0]["dtype"]) == ("circle", dtype)
    assert cli("run out.circle --data test.npz --json").json["accuracy"] > 0.95


def test_set_parameters(cli):
    builder = Builder()
    inputs = [builder.input([2], "int8", Quantization(0.1), name) for name in "ab"]
    builder.model(builder.add("ADD", *inputs)).save("add.tflite")
    assert cli("set-parameters add.tflite --force a=0.25,-3 --copy b=a -o out.tflite").status == 0
    assert {each.quant for each in ringlet.load("out.tflite").main.inputs} == {
        Quantization(0.25, -3)
    }


def test_verify_fails_on_errors_and_if_strict_on_warnings(cli):
    assert cli("verify int8.tflite --dtype int8 --target tflite-micro").status == 0
    outcome = cli("verify int8.tflite --dtype uint8 --json")
    assert (outcome.status, outcome.json["passes"]) == (1, False)
    expected = ringlet.verify("int8.tflite", "uint8")
    assert [each["message"] for each in outcome.json["diagnostics"]] == [
        e.message for e in expected
    ]
    cli("quantize-weights net.tflite -o half.tflite")
    assert "warning[weights-only]" in cli("verify half.tflite").out
    assert [cli(f"verify half.tflite {flag}").status for flag in ("", "--strict")] == [0, 1]


def test_run_gives_real_values_or_codes(cli):
    engine, images = ringlet.compile("int8.tflite"), np.load("test.npz")["x"]
    assert "top-1 accuracy" in cli("run int8.tflite --data test.npz -o real.npy").out
    np.testing.assert_array_equal(np.load("real.npy"), engine.predict(images))
    codes = engine.inputs[0].quant.quantize(images, engine.inputs[0].dtype)
    np.save("codes.npy", codes)
    expected = np.concatenate([engine.run(each[np.newaxis])[0] for each in codes])
    for flags in ("--data codes.npy --raw", "--data test.npz --raw-output"):
        assert cli(f"run int8.tflite {flags} -o out.npz").status == 0
        with np.load("out.npz") as saved:
            np.testing.assert_array_equal(saved[engine.outputs[0].name], expected, strict=True)
    assert "the first 10 of 100 samples" in cli("run int8.tflite --data test.npz").out


@pytest.mark.parametrize(
    ("names", "keys"), [(["file", "a/b"], ["file", "a/b"]), (["../x", "y"], ["arr_0", "arr_1"])]
)
def test_run_saves_several_outputs_by_name(cli, names, keys):
    builder = Builder()
    x = builder.input([1, 2])
    outputs = builder.add("NEG", x, name=names[0]), builder.add("LOG", x, name=names[1])
    builder.model(*outputs).save("two.tflite")
    np.save("x.npy", [[1.0, -2.0]])
    assert cli("run two.tflite -d x.npy -o out.npy").status == 2
    assert cli("run two.tflite -d x.npy -o out.npz").status == 0
    with np.load("out.npz") as saved:
        assert (list(saved), saved[keys[0]].tolist()) == (keys, [[-1, 2]])
    assert cli("run two.tflite -d x.npy --json").json["outputs"][names[1]] == [[0, None]]


def test_run_needs_no_data_for_a_model_without_inputs(cli):
    builder = Builder()
    builder.model(builder.add("NEG", [1.0, 2.0], name="y")).save("constant.tflite")
    assert cli("run constant.tflite --json").json["outputs"] == {"y": [[-1, -2]]}


def test_bench(cli):
    isa = ringlet.targets.available_isas()[-1]
    timing = cli(f"bench int8.tflite --runs 7 --threads 2 --isa {isa} --json").json
    assert (timing["runs"], timing["threads"], timing["isa"]) == (7, 2, isa)
    assert 0 < timing["fastest_seconds"] <= timing["median_seconds"] <= timing["p90_seconds"]
    assert sum(layer["multiply_adds"] for layer in timing["layers"]) == timing["multiply_adds"] > 0
    assert "CONV_2D" in cli("bench int8.tflite --seconds 0.01 --data test.npz").out
    assert "CONV_2D" not in cli("bench int8.tflite --runs 1 --brief").out


def test_inspect_shows_every_layer_of_even_an_invalid_model(cli):
    model = ringlet.load("int8.tflite")
    model.main.nodes[0].operator, model.main.nodes[0].is_custom = "Unheard", True
    model.main.nodes[0].options = {}
    model.save("odd.tflite")
    text = cli("inspect odd.tflite").out
    assert all(node.operator in text and node.outputs[0].name in text for node in model.main.nodes)
    summary = cli("inspect odd.tflite --json").json
    assert summary["file_bytes"] == Path("odd.tflite").stat().st_size > summary["constant_bytes"]


def test_convert_round_trips(cli):
    assert cli("convert int8.tflite out.circle").status == 0
    assert cli("convert out.circle -o back.tflite").status == 0
    assert Path("back.tflite").read_bytes() == Path("int8.tflite").read_bytes()


def test_demo(cli):
    demo = cli("demo --json").json
    assert demo["int8"]["accuracy"] > demo["float32"]["accuracy"] - 0.01 > 0.95
    assert demo["int8"]["file_bytes"] < demo["float32"]["file_bytes"] / 2
    assert f"{demo['int8']['accuracy']:.1%}" in cli("demo -o tour").out
    assert cli("run tour/net.tflite -d tour/test.npz --json").json["samples"] == 500


@pytest.mark.parametrize("options", [{"runs": 1.5}, {"seconds": "1"}, {"engine": "net.tflite"}])
def test_benchmark_refuses_what_it_cannot_time(files, options):
    with pytest.raises(ringlet.OptionError):
        ringlet.benchmark(**{"engine": ringlet.compile(files / "int8.tflite")} | options)
