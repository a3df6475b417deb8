"""Packages as folders and archives, sound and otherwise."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import ringlet
from ringlet.demo import MODEL


@pytest.fixture
def folder(tmp_path):
    ringlet.pack(ringlet.load(MODEL), tmp_path / "net")
    return tmp_path / "net"


def archive(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, content in files.items():
            file.writestr(name, content)
    return path


def test_both_forms_load_and_run(folder, tmp_path):
    ringlet.pack(folder, tmp_path / "other.zip")
    files = {".\\metadata\\MANIFEST": '{"models": ["m", "second"]}', "m": MODEL.read_bytes()}
    x = np.ones((1, 8, 8, 1), np.float32)
    expected = ringlet.compile(MODEL).run(x)
    for path in (folder, tmp_path / "other.zip", archive(tmp_path / "flat.zip", files)):
        np.testing.assert_array_equal(ringlet.compile(path).run(x), expected)
    assert ringlet.summarize(tmp_path / "other.zip").format == "circle"


def test_ones_runtime_loads_the_folder(folder):
    pytest.importorskip("onert")
    script = (
        "import sys, onert; print(onert.infer.session(sys.argv[1]).get_inputs_tensorinfo()[0].dims)"
    )
    result = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert "[1, 8, 8, 1]" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"models": ["../net/net.circle"]}, "outside the package"),
        ({"models": ["/net.circle"]}, "outside the package"),
        ({"models": ["..\\net.circle"]}, "outside the package"),
        ({"models": ["absent.circle"]}, "absent.circle"),
        ({"models": ["a", "b"], "model-connect": [{"from": "0:0:0"}]}, "2 models"),
        ([], 'no list of "models"'),
        ("x" * (1 << 20), "bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_manifests_are_refused(folder, tmp_path, manifest, words):
    (folder / "metadata/MANIFEST").write_text(text := json.dumps(manifest))
    for path in (folder, archive(tmp_path / "a.zip", {"net/metadata/MANIFEST": text})):
        with pytest.raises(ringlet.RingletError, match=words):
            ringlet.load(path)


def test_a_link_may_not_leave_the_package(folder, tmp_path):
    (folder / "net.circle").rename(tmp_path / "elsewhere")
    (folder / "net.circle").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ringlet.FormatError, match="out of the package"):
        ringlet.load(folder)


def test_an_archive_may_not_expand_without_bound(tmp_path):
    files = {"metadata/MANIFEST": '{"models": ["m"]}', "m": bytes(65 << 20)}
    with pytest.raises(ringlet.FormatError, match="the limit is"):
        ringlet.load(archive(tmp_path / "a.zip", files))


def test_a_failure_leaves_no_folder(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ringlet.FileError, match="No space left"):
        ringlet.pack(MODEL, tmp_path / "net")
    assert not list(tmp_path.iterdir())


def test_a_stored_model_is_checked(tmp_path):
    ringlet.pack(MODEL, tmp_path / "net.zip")
    assert zipfile.ZipFile(tmp_path / "net.zip").testzip() is None
    data = bytearray((tmp_path / "net.zip").read_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(ringlet.FormatError, match="checksum"):
        ringlet.load(data)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damaged_archives_raise_only_ringlets_errors(tmp_path, method):
    files = {"metadata/MANIFEST": '{"models": ["m"]}', "m": b"no model"}
    data, rng = archive(tmp_path / "a.zip", files, method).read_bytes(), np.random.default_rng(0)
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        with pytest.raises(ringlet.FormatError):
            ringlet.load(damaged)


def test_bytes_are_packed_and_nothing_else_loads(tmp_path):
    ringlet.pack(MODEL.read_bytes(), tmp_path / "net")
    assert (tmp_path / "net/net.tflite").read_bytes() == MODEL.read_bytes()
    with pytest.raises(ringlet.OptionError, match="cannot load NoneType"):
        ringlet.load(None)
