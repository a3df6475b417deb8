"""`ringlet run` reads and writes the files of circle-interpreter."""

from pathlib import Path

import numpy as np
import pytest

from ringlet import Builder, Quantization
from ringlet.cli import main

CODES, FLOATS = np.uint8([[0, 7, 255]]), np.float32([-1.5, 2])


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = Builder()
    codes, floats = builder.input((1, 3), "uint8", Quantization(0.1, 3)), builder.input((2,))
    outputs = builder.add("NEG", floats), builder.add("TILE", codes, [2, 1])
    builder.model(*outputs).save("m.circle")
    CODES.tofile("m.circle.input0")
    FLOATS.tofile("m.circle.input1")


def run(prefix):
    with pytest.raises(SystemExit) as exit:
        main(["run", "m.circle", "--data", "m.circle.input", "--output-prefix", prefix])
    return exit.value.code


def test_each_file_holds_its_tensors_own_type():
    assert run("m.circle.output") == 0
    assert Path("m.circle.output0").read_bytes() == (-FLOATS).tobytes()
    assert Path("m.circle.output1").read_bytes() == 2 * CODES.tobytes()


def test_inputs_are_not_replaced(capsys):
    assert run("m.circle.input") == 2 and "also an input" in capsys.readouterr().err


def test_a_file_of_the_wrong_size_is_named(capsys):
    CODES.astype(np.float32).tofile("m.circle.input0")
    assert run("out") == 1 and "m.circle.input0 has 12 bytes" in capsys.readouterr().err
    assert not list(Path().glob("out*"))
