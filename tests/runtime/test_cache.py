"""The cache of compiled programs."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from support.differential import ISAS
from support.flow import accumulator

import ringlet
from ringlet import Builder, Quantization
from ringlet.ops.core import FLOAT, Elementwise, Input, Output, operator
from ringlet.runtime import building, cache

needs_permissions = pytest.mark.skipif(sys.platform == "win32", reason="there are no modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Says whether `ringlet.compile` had to compile."""
    builds, build = [], building.build
    monkeypatch.setattr(building, "build", lambda *given: builds.append(1) or build(*given))

    def compiles(model, **options):
        builds.clear()
        ringlet.compile(model, **options)
        return bool(builds)

    return compiles


def adding(value=1.0, shape=(-1, 2), activation="NONE", name="x"):
    b = Builder()
    x = b.input(shape, name=name)
    return b.model(b.add("ADD", x, np.float32([value]), fused_activation_function=activation))


def quantizing(scale=0.5, zero_point=0):
    b = Builder()
    return b.model(
        b.add("QUANTIZE", b.input([2]), dtype="int8", quant=Quantization(scale, zero_point))
    )


@pytest.mark.parametrize("make", [quantizing, accumulator, adding])
def test_a_hit_is_the_same_engine(make, compiles):
    fresh = ringlet.compile(make())
    assert not compiles(make(), threads=2)
    cached = ringlet.compile(make())
    for name in ("inputs", "outputs", "layers", "isa", "arena_bytes", "signatures", "is_stateful"):
        assert getattr(cached, name) == getattr(fresh, name)
    x = np.ones(fresh.inputs[0].shape)
    np.testing.assert_array_equal(cached.run(x), fresh.run(x))


def test_whatever_changes_the_code_misses(compiles, subtraction, monkeypatch):
    swapped = subtraction.copy()
    swapped.main.nodes[0].inputs.reverse()
    models = [
        adding(),
        adding(2),
        adding(shape=(1, 2)),
        adding(activation="RELU"),
        adding(name="y"),
    ]
    models += [quantizing(), quantizing(0.25), quantizing(zero_point=1), subtraction, swapped]
    assert all(map(compiles, [*models, accumulator(), accumulator(start=3)]))
    assert compiles(adding(), isa=ISAS[-1]) and compiles(adding(), shapes=(3, 2))
    assert compiles(accumulator(), signature="peek") and compiles(adding(), cache=False)
    assert not any(map(compiles, models))
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    for name, other in [("__version__", "99"), ("_processor", str), ("_stamps", lambda _: [])]:
        monkeypatch.setattr(cache, name, other)
        assert compiles(adding())


def test_an_edited_source_file_changes_its_stamp(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "add.py").write_text("a + b")
    before = list(cache._stamps(str(tmp_path)))
    os.utime(tmp_path / "ops" / "add.py", (1, 1))
    assert list(cache._stamps(str(tmp_path))) != before


def test_no_cache_writes_nothing(folder):
    ringlet.compile(quantizing(), cache=False).predict(np.ones((2, 2)))
    assert not folder.exists()


def test_a_users_operator_is_never_cached(compiles, monkeypatch):
    assert compiles(adding()) and compiles(quantizing())
    declared = import_module("ringlet.ops.core.operator")._declared
    monkeypatch.setitem(declared, ("ADD", False), declared["ADD", False])

    @operator("ADD")
    class Larger(Elementwise):
        a, b = Input(FLOAT), Input(FLOAT)
        output = Output(FLOAT)

        def formula(self, a, b):
            return a + b + 100.0

    assert ringlet.compile(adding()).run([[0, 1]])[0].tolist() == [[101, 102]]
    assert compiles(adding()) and not compiles(quantizing())


def test_damage_anywhere_only_costs_a_compilation(compiles, folder, rng):
    ringlet.compile(quantizing())
    [other] = folder.iterdir()
    ringlet.compile(accumulator())
    [entry] = set(folder.iterdir()) - {other}
    sound = entry.read_bytes()

    def flipped(at):
        return sound[:at] + bytes([sound[at] ^ 0x40]) + sound[at + 1 :]

    places = [0, 8, 15, 16, 20, 30, len(sound) - 1, *rng.integers(len(sound), size=4)]
    for content in [
        b"",
        sound[:10],
        sound[:-1],
        sound + b"!",
        other.read_bytes(),
        *map(flipped, places),
    ]:
        entry.write_bytes(content)
        assert compiles(accumulator())
    assert not compiles(accumulator())


def test_a_cache_that_cannot_be_written_is_no_error(compiles, folder, monkeypatch):
    folder.write_text("a file")
    assert compiles(adding()) and compiles(adding())
    folder.unlink()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "write_program", full_disk)
    assert compiles(adding()) and not any(folder.iterdir())


@pytest.mark.parametrize("variable", ["RINGLET_CACHE_DIR", "XDG_CACHE_HOME", "HOME"])
def test_the_cache_is_never_in_the_working_folder(variable, tmp_path, monkeypatch):
    (download := tmp_path / "download").mkdir()
    monkeypatch.chdir(download)
    monkeypatch.delenv("RINGLET_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, "cache")
    assert ringlet.compile(adding()).run([[1, 2]])[0].tolist() == [[2, 3]]
    assert not any(download.iterdir())


@needs_permissions
def test_only_a_private_cache_is_trusted(compiles, folder, monkeypatch):
    ringlet.compile(adding())
    [entry] = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert compiles(adding()) and not compiles(adding())
    folder.chmod(0o777)
    assert compiles(adding()) and compiles(adding(2)) and list(folder.iterdir()) == [entry]
    folder.chmod(0o500)
    assert not compiles(adding())
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert compiles(adding())


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_ENTRIES"])
def test_what_was_used_longest_ago_goes_first(limit, compiles, folder, monkeypatch):
    for value in (1, 2):
        ringlet.compile(adding(value))
    size = sum(entry.stat().st_size for entry in folder.iterdir())
    monkeypatch.setattr(cache, limit, size + 500 if limit == "MOST_BYTES" else 2)
    for name in ("notes.txt", "abandoned.ringlet-draft"):
        (folder / name).touch()
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))
    assert not compiles(adding(1)) and compiles(adding(3))
    assert not compiles(adding(1)) and compiles(adding(2))
    assert len(list(folder.iterdir())) == 3 and (folder / "notes.txt").exists()


def test_writers_may_contend(folder):
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(
            lambda _: ringlet.compile(adding()).run([[1, 2]])[0].tolist(), range(12)
        )
    assert list(results) == [[[2, 3]]] * 12 and len(list(folder.iterdir())) == 1


def test_a_hit_imports_neither_compiler_nor_reader(python, tmp_path):
    b = Builder()
    b.model(b.add("RELU", b.input([1, 2], "int8", Quantization(0.5)))).save(
        path := tmp_path / "m.tflite"
    )
    script = """
        import sys, numpy, ringlet

        print(ringlet.compile(sys.argv[1]).predict(numpy.float32([[-1, 2]])).tolist())
        heavy = ["compiler", "formats", "kernel", "ops", "runtime.staging", "verification"]
        print(any(name in sys.modules for name in ["llvmlite", *(f"ringlet.{n}" for n in heavy)]))
    """
    assert python(script, path) == "[[0.0, 2.0]]\nTrue"
    assert python(script, path) == "[[0.0, 2.0]]\nFalse"
