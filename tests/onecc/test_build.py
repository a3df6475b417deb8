"""onecc files run as they are, or are refused before anything is written."""

import json
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

import ringlet
from ringlet.cli import main
from ringlet.onecc.passes import PASSES
from ringlet.optimizer.catalogue import REWRITES

SAMPLES = np.random.default_rng(0).normal(size=(20, 1, 6)).astype(np.float32)
PIPELINE = """\
; Steps that are off may say anything.
[onecc]
one-import-tf=False
one-import-tflite=True
one-optimize=True
one-quantize=True
one-pack=True

[one-import-tf]
input_arrays=x

[one-import-tflite]
input_path=net.tflite
output_path=net.circle

[one-optimize]
input_path=net.circle
output_path=net.opt.circle
fuse_activation_function=True
fuse_bcq=False

[one-quantize]
input_path=net.opt.circle
output_path=net.q8.circle
input_data=data.h5
evaluate_result=True
test_data=data.h5
print_mae=True

[one-pack]
input_path=net.q8.circle
output_path=packs
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = ringlet.Builder()
    dense = builder.add("FULLY_CONNECTED", builder.input((1, 6), name="x"), SAMPLES[:5, 0])
    builder.model(builder.add("RELU", dense, name="y")).save("net.tflite")
    with h5py.File("data.h5", "w") as file:
        for index, sample in enumerate(SAMPLES):
            file[f"value/{index}/0"] = sample


def step(name, source="net.tflite", output="out.circle", **keys):
    lines = [
        "[onecc]",
        f"{name}=True",
        f"[{name}]",
        f"input_path={source}",
        f"output_path={output}",
    ]
    Path("step.cfg").write_text("\n".join(lines + [f"{key}={keys[key]}" for key in keys]))
    (report,) = ringlet.build("step.cfg")
    return ringlet.load(report.output), report


def test_a_pipeline_has_ones_defaults(capsys):
    Path("net.cfg").write_text(PIPELINE, "utf-8-sig", newline="\r\n")
    with pytest.raises(SystemExit, match="0"):
        main(["build", "net.cfg"])
    assert "y: MAE" in capsys.readouterr().out
    assert Path("packs/net.q8/net.q8.circle").read_bytes()[4:8] == b"CIR0"
    (node,) = ringlet.load("packs/net.q8").main.nodes
    x, weights = node.inputs[:2]
    assert (x.dtype, weights.dtype, weights.quant.per_channel) == ("uint8", "uint8", False)
    low, high = np.percentile(SAMPLES.min((1, 2)), 1), np.percentile(SAMPLES.max((1, 2)), 99)
    assert x.quant.scale == pytest.approx((high - low) / 255, rel=1e-6)


def test_all_faults_are_named_before_any_step_runs():
    changes = {
        "one-import-tf=False": "one-import-tf=True",
        "fuse_bcq=False": "fuse_bcq=True",
        "print_mae=True": "granularty=channel\nmax_percentile=101\nbisection_type=x\nmode=entropy",
        "test_data=data.h5": "test_data=absent.h5\nquantized_dtype=int16",
        "[one-import-tf]": "[one-quantise]",
        "output_path=net.circle": "output_path=net.tflite",
    }
    text = PIPELINE
    for old, new in changes.items():
        text = text.replace(old, new)
    Path("net.cfg").write_text(text)
    before = set(Path().iterdir())
    with pytest.raises(ringlet.OptionError) as error:
        ringlet.build("net.cfg")
    named = {line.split(":")[0].split()[-1] for line in str(error.value).splitlines()[1:]}
    assert named == {
        *("one-import-tf", "fuse_bcq", "granularty", "max_percentile", "bisection_type", "mode"),
        *("test_data", "granularity", "[one-quantise]", "output_path", "input_path"),
    }
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"one-pack=True", "no section headers"),
        (b"[onecc]\na=1\na=2", "already exists"),
        (b"[one-pack]", r"no section \[onecc\]"),
        (b"[onecc]\none-pack=True", r"no section \[one-pack\]"),
        (b"[onecc]\none-pack=False", "no step is on"),
        ("[onecc]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_malformed_files_are_refused(content, words):
    Path("net.cfg").write_bytes(content)
    with pytest.raises(ringlet.OptionError, match=words):
        ringlet.build("net.cfg")


def test_a_quant_config_gives_the_defaults_and_random_data_a_warning():
    config = {"default_quantization_dtype": "int16", "default_granularity": "channel", "layers": []}
    Path("q.json").write_text(json.dumps(config))
    model, report = step("one-quantize", quant_config="q.json", input_type="float32")
    assert (model.main.inputs[0].dtype, model.main.outputs[0].dtype) == ("float32", "int16")
    assert "3 random samples" in report.warnings[0]


def test_the_modes_that_edit_a_quantized_model():
    ringlet.quantize("net.tflite", SAMPLES, fast=True).save("q.circle")

    def edited(**keys):
        return step("one-quantize", "q.circle", **keys)[0].main

    forced = edited(force_quantparam=True, tensor_name="x", scale=0.5, zero_point=3)
    assert forced.inputs[0].quant == ringlet.Quantization(0.5, 3)
    copied = edited(copy_quantparam=True, src_tensor_name="y", dst_tensor_name="x")
    assert copied.inputs[0].quant == copied.outputs[0].quant
    assert edited(fake_quantize=True).inputs[0].dtype == "float32"
    shifted = edited(requantize=True, input_model_dtype="int8", quantized_dtype="uint8")
    assert shifted.outputs[0].dtype == "uint8"


def test_ranges_are_recorded_with_rounded_weights_and_intermediates_are_kept():
    keys = {"input_data": "data.h5", "min_percentile": 0, "max_percentile": 100}
    model, _ = step("one-quantize", save_intermediate=True, **keys)
    weights = model.main.nodes[0].inputs[1].real_values()
    peak = (SAMPLES[:, 0] @ weights.T).max()
    assert peak != pytest.approx((SAMPLES[:, 0] @ SAMPLES[:5, 0].T).max(), rel=1e-4)
    assert model.main.outputs[0].quant.scale == pytest.approx(peak / 255, rel=1e-5)
    rounded = ringlet.load("net.weights_fake_quant.circle")
    np.testing.assert_array_equal(rounded.main.nodes[0].inputs[1].data, weights)
    recorded = ringlet.load("net.minmax_recorded.circle")
    assert recorded.main.outputs[0].observed_range[1] == pytest.approx(peak, rel=1e-5)
    fake, real = (ringlet.compile(m).predict(SAMPLES) for m in ("net.fake_quant.circle", model))
    np.testing.assert_allclose(fake, real, atol=peak / 255 * 1.01)


def wide_layers(model):
    nodes = [node for node in model.main.nodes if node.operator != "QUANTIZE"]
    return [node.outputs[0].dtype == "int16" for node in nodes]


@pytest.mark.parametrize("side", ["i16_front", "i16_back", "auto"])
def test_bisection_meets_its_target_with_one_cut(side):
    builder, rng = ringlet.Builder(), np.random.default_rng(1)
    x = builder.input((1, 6))
    for _ in range(6):
        x = builder.add("FULLY_CONNECTED", x, np.linalg.qr(rng.normal(size=(6, 6)))[0].astype("f"))
    builder.model(x).save("net.tflite")
    expected = ringlet.compile("net.tflite").predict(SAMPLES)
    keys = {"input_data": "data.h5", "min_percentile": 0, "max_percentile": 100, "ampq": True}

    def mixed(ratio):
        model, _ = step("one-quantize", **keys, bisection_type=side, ampq_qerror_ratio=ratio)
        return wide_layers(model), np.abs(ringlet.compile(model).predict(SAMPLES) - expected).mean()

    (none, worst), (some, error) = mixed(1), mixed(0.5)
    assert not any(none) and any(some) and not all(some) and error < 0.85 * worst
    orders = {"i16_front": [True], "i16_back": [False], "auto": [True, False]}[side]
    assert some in [sorted(some, reverse=order) for order in orders]


def test_patterns_get_int16_and_are_saved_as_a_quant_config():
    builder = ringlet.Builder()
    add, x = builder.add, builder.input((1, 6))
    x = add("SUB", x, add("MEAN", x, [1], keep_dims=True))
    variance = add("MEAN", add("MUL", x, x), [1], keep_dims=True)
    x = add("MUL", x, add("RSQRT", add("ADD", variance, 1e-3)))
    builder.model(add("SOFTMAX", x, beta=1.0)).save("net.tflite")
    step("one-optimize", output="net.circle", decompose_softmax=True)
    keys = {"u8_layernorm_with_s16_variance": True, "u8_softmax_with_s16_sub_exp": True}
    keys |= {"ampq": True, "ampq_algorithm": "pattern", "save_intermediate": True}
    model, _ = step("one-quantize", "net.circle", input_data="data.h5", **keys)
    assert wide_layers(model)[:11] == [0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 0]
    again, _ = step("one-quantize", "net.circle", input_data="data.h5", quant_config="net.mpq.json")
    assert ringlet.storage.to_bytes(again, "circle") == ringlet.storage.to_bytes(model, "circle")


def test_profile_tables_lead_back_to_the_first_model():
    step("one-optimize", output="a.circle", include="O1", generate_profile_data=True)
    keys = {"generate_profile_data": True, "input_type": "float32"}
    tables = dict(step("one-quantize", "a.circle", **keys)[0].metadata)
    assert tables["ONE_source_table"].endswith(struct.pack("<2I", 1, 2) + b"y\0")
    # Both the QUANTIZE and the fused layer stand for both of the first model's operators.
    assert np.frombuffer(tables["ONE_op_table"], "<u4").tolist() == [2, 0, 2, 0, 1, 1, 2, 0, 1]


def test_resizing_and_the_preset():
    assert step("one-resize", input_shapes="[7,6]")[0].main.outputs[0].shape == (7, 5)
    assert len(step("one-optimize")[0].main.nodes) == 2
    assert len(step("one-optimize", include="O1")[0].main.nodes) == 1
    assert {name for names in PASSES.values() for name in names} <= REWRITES.keys()
