"""What the generated files promise to those who build them into firmware."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from support.firmware import WARNINGS, needs, needs_emulator

import ringlet
from ringlet import Builder, FileError, OptionError, demo
from ringlet.micro import Device, export_array
from ringlet.micro.emulator import BOARDS


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "digits.int8.tflite"
    ringlet.quantize(ringlet.load(demo.MODEL), np.load(demo.DATA)["calibration"]).save(path)
    return path


def shell(folder, *command):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command(*arguments, **options):
    line = [sys.executable, "-m", "ringlet", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


@needs_emulator
@pytest.mark.parametrize("target", ["c", *BOARDS])
def test_an_integer_model_has_no_warnings_no_statics_and_no_floats(digits, tmp_path, target):
    ringlet.export(digits, tmp_path, target=target)
    flags = BOARDS[target].flags if target in BOARDS else ["-mcpu=cortex-m0"]
    shell(tmp_path, "arm-none-eabi-g++", *flags, *WARNINGS, "-xc++", "-fsyntax-only", "net.c")
    section = '-DNET_WEIGHTS_ATTRIBUTE=__attribute__((section(".weights")))'
    options = [*flags, *WARNINGS, "-std=c99", "-Os", section]
    shell(tmp_path, "arm-none-eabi-gcc", *options, "-c", "net.c")
    sizes = dict(
        re.findall(r"(\.\w+) +(\d+)", shell(tmp_path, "arm-none-eabi-size", "-A", "net.o"))
    )
    assert sizes[".data"] == sizes[".bss"] == "0" and int(sizes[".weights"]) > 5000
    symbols = shell(tmp_path, "arm-none-eabi-nm", "--extern-only", "net.o").split()
    names = {each for each in symbols if len(each) > 1 and not re.fullmatch("[0-9a-f]{8}", each)}
    allowed = (
        r"net_(run|reset|input0|output0)|mem(set|cpy)|__aeabi_[ilu]\w+|__clz\w+|__gnu_thumb\w+"
    )
    assert "net_run" in names and all(re.fullmatch(allowed, each) for each in names), names
    assert not re.search(r"\b(float|double)\b", (tmp_path / "net.c").read_text())


@needs("g++")
def test_hooks_see_every_layer_and_its_result(tmp_path):
    b = Builder()
    x = b.input((2, 2), "int32", name="a */ b ??/\n\\")
    ringlet.export(b.model(b.add("CUMSUM", b.add("NEG", x), 1)), tmp_path, "sums")
    (tmp_path / "hooks.h").write_text(
        "#include <stdio.h>\n"
        '#define SUMS_LAYER_BEGIN(layer) printf("(%d", layer)\n'
        '#define SUMS_LAYER_END(layer) printf(")")\n'
        '#define SUMS_LAYER_RESULT(l, data, bytes) printf("%d/%d", ((int32_t *)(data))[1], bytes)\n'
    )
    (tmp_path / "main.cc").write_text(
        '#include "sums.h"\n'
        "static int32_t arena[SUMS_ARENA_BYTES / 4];\n"
        "int main() {\n"
        "    for (int i = 0; i < SUMS_INPUT0_SIZE; ++i) sums_input0(arena)[i] = i + 1;\n"
        "    return sums_run(arena);\n"
        "}\n"
    )
    shell(tmp_path, "g++", *WARNINGS, '-DSUMS_CONFIG_HEADER="hooks.h"', "sums.c", "main.cc")
    assert re.fullmatch(r"(\(0\))+-2/16(\(1\))+-3/16", shell(tmp_path, "./a.out"))


@needs("cmake", "make")
def test_the_self_test_builds_with_cmake(digits, tmp_path):
    ringlet.export(digits, tmp_path, "digits", self_test=True)
    shell(tmp_path, "cmake", "-B", "build", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}")
    shell(tmp_path, "cmake", "--build", "build")
    assert shell(tmp_path, "build/digits_self_test") == "digits: passed\n"


@needs("gcc")
@pytest.mark.parametrize("is_float", [False, True])
def test_the_self_test_notices_a_wrong_result(digits, tmp_path, is_float):
    ringlet.export(demo.MODEL if is_float else digits, tmp_path, self_test=True)
    spoil = '-DNET_LAYER_RESULT(layer, data, bytes)=if (getenv("SPOIL")) memset(data, 1, bytes)'
    options = [*WARNINGS, "-std=c99", "-DNET_SELF_TEST_MAIN", "-include", "stdlib.h", spoil]
    shell(tmp_path, "gcc", *options, "net.c", "net_self_test.c", "-lm")
    assert shell(tmp_path, "./a.out") == "net: passed\n"
    assert subprocess.run([tmp_path / "a.out"], env={"SPOIL": "1"}).returncode == 1


@needs("g++")
def test_the_array_is_the_aligned_model(digits, tmp_path):
    _, faults = export_array(digits, tmp_path)
    (tmp_path / "main.cc").write_text(
        '#include <stdint.h>\n#include <stdio.h>\n#include "net_model.h"\n'
        'int main() { fwrite(net_model, 1, NET_MODEL_BYTES, fopen("copy", "wb"));\n'
        "return (uintptr_t)net_model % 16; }\n"
    )
    shell(tmp_path, "g++", *WARNINGS, "net_model.c", "main.cc")
    shell(tmp_path, "./a.out")
    assert (tmp_path / "copy").read_bytes() == digits.read_bytes() and not faults


def test_exports_repeat_exactly_and_spare_files_that_people_wrote(digits, tmp_path):
    first = [path.read_text() for path in ringlet.export(digits, tmp_path).paths]
    assert [path.read_text() for path in ringlet.export(digits, tmp_path).paths] == first
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    with pytest.raises(FileError, match=r"CMakeLists\.txt exists"):
        ringlet.export(digits, tmp_path, "other", self_test=True)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["CMakeLists.txt", "net.c", "net.h"]


@pytest.mark.parametrize("option", [{"name": "../a"}, {"name": "1a"}, {"target": "m0"}, {"ram": 0}])
def test_bad_options_write_nothing(digits, tmp_path, option):
    with pytest.raises(OptionError):
        ringlet.export(digits, tmp_path / "out", **option)
    assert not (tmp_path / "out").exists()


def test_export_and_inspect_agree_and_a_missed_budget_is_explained(digits, tmp_path):
    exported = json.loads(command("export", digits, "-o", tmp_path, "--json").stdout)
    inspected = json.loads(command("inspect", digits, "--json").stdout)["export"]
    assert inspected.items() <= exported.items() and inspected["peak_layers"]
    assert f"NET_ARENA_BYTES {exported['arena_bytes']}\n" in (tmp_path / "net.h").read_text()
    refused = command("export", digits, "-o", tmp_path / "small", "--ram", 100)
    assert refused.returncode == 1 and "the peak is at operator" in refused.stderr


@needs_emulator
def test_run_and_bench_on_a_core(digits):
    run = ["run", digits, "--data", demo.DATA, "--limit", 20, "--json"]
    host, core = (json.loads(command(*run, *more).stdout) for more in ([], ["--target=cortex-m55"]))
    assert host.items() <= core.items()
    bench = json.loads(command("bench", digits, "--target", "cortex-m55", "--json").stdout)
    by_layer = sum(layer["instructions"] for layer in bench["layers"])
    assert bench["instructions"] == pytest.approx(core["instructions"], rel=0.01)
    assert bench["instructions"] == pytest.approx(by_layer, rel=0.05)
    assert all(bench[key] == core[key] > 0 for key in ("stack_bytes", "flash_bytes", "arena_bytes"))


@needs_emulator
def test_the_guards_notice_an_arena_that_is_too_small(digits, monkeypatch):
    device = Device(digits)
    files, size = device.firmware.files(), device.firmware.needs.arena_bytes
    files["net.h"] = files["net.h"].replace(f"ARENA_BYTES {size}", f"ARENA_BYTES {size - 16}")
    monkeypatch.setattr(device.firmware, "files", lambda: files)
    with pytest.raises(ringlet.ExecutionError, match="outside its arena"):
        device.run(np.zeros((1, 8, 8, 1), np.int8))


def test_a_missing_tool_comes_with_the_way_to_install_it(digits, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ringlet.ExportError, match="apt install gcc-arm-none-eabi"):
        Device(digits)
