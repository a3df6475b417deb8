"""The examples of every page run, in a folder with the files that they name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from support.devices import device
from support.firmware import needs_emulator
from support.manual import PAGES, ROOT, examples

import ringlet
from ringlet.demo import write_files
from ringlet.graph import Signature

MARKS = {"microcontrollers.md": needs_emulator}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_files(folder)
    model, samples = ringlet.load(folder / "net.tflite"), np.load(folder / "samples.npy")[:40]
    model.save(folder / "net.circle")
    small = ringlet.quantize(model, samples, fast=True)
    small.save(folder / "net.int8.tflite")
    np.save(folder / "day.npy", samples[:20])
    np.save(folder / "night.npy", samples[20:] / 2)
    samples[0].tofile(folder / "net.input0")
    (folder / "photos").mkdir()
    with h5py.File(folder / "calibration.h5", "w") as file:
        for number, sample in enumerate(samples):
            file[f"value/{number}/0"] = sample[np.newaxis]
            Image.fromarray(np.uint8(sample[..., 0] * 255)).save(folder / f"photos/{number}.png")
    np.savez(folder / "device.npz", **tensors_of_one_inference(small))
    with_wrong_bias(small).save(folder / "faulty.tflite")
    for name in ("nchw.circle", "resnet18.tflite", "resnet18.circle"):
        channels_first().save(folder / name)
    decoder().save(folder / "decoder.tflite")
    return folder


def with_wrong_bias(model):
    model = model.copy()
    bias = model.main.nodes[0].inputs[2]
    bias.quant = ringlet.Quantization(2 * bias.quant.scales)
    return model


def channels_first():
    """Stands in for what PyTorch's exporters write."""
    net = ringlet.Builder()
    image = net.add("TRANSPOSE", net.input([-1, 3, 96, 96], name="x"), [0, 2, 3, 1])
    weights = np.random.default_rng(0).standard_normal((4, 1, 1, 3), np.float32)
    return net.model(net.add("MEAN", net.add("CONV_2D", image, weights), [1, 2]))


def decoder():
    signatures = []
    for key, name, length in (("prefill", "tokens", 3), ("decode", "token", 1)):
        net = ringlet.Builder()
        tokens = net.input([1, length], "int32")
        logits = net.add("GATHER", np.eye(64, dtype=np.float32), tokens)
        signatures.append(Signature(key, net.graph(logits), {name: tokens}, {"logits": logits}))
    return ringlet.Model([each.graph for each in signatures], signatures)


def tensors_of_one_inference(model):
    engine, codes = ringlet.compile(model), np.zeros((1, 8, 8, 1), np.int8)
    return {
        engine.inputs[0].tensor_name: codes,
        engine.outputs[0].tensor_name: engine.run(codes)[0],
    }


@pytest.fixture(scope="module")
def run_page(files, tmp_path_factory):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "tests"),
    }
    # Dozens of processes start, and none should compile the source anew.
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = str(tmp_path_factory.mktemp("bytecode"))

    def run(page):
        """In a process of its own, since a page may declare operators."""
        folder = shutil.copytree(files, tmp_path_factory.mktemp("page"), dirs_exist_ok=True)
        line = [sys.executable, "-m", "support.manual", page]
        return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=MARKS.get(page.name, ()))
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(run_page, page):
    if page.name == "gpu.md":
        device("opencl")
    done = run_page(page)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "```python\nringlet.gone()\n```",
        "```sh\nringlet verify --gone net.tflite\ntrue\n```",
        "```console\nringlet --version\n```",
        "```console\n$ echo one\n```\n\n<!-- output -->\n```text\ntwo\n```",
    ],
)
def test_a_stale_example_fails_and_names_its_place(run_page, tmp_path, text):
    (tmp_path / "stale.md").write_text(text)
    done = run_page(tmp_path / "stale.md")
    assert done.returncode == 1
    assert "stale.md" in done.stderr
