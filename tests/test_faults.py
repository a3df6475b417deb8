"""A full disk or a kill leaves every folder as it was, and no output replaces an input."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import ringlet
from ringlet import FileError, demo
from ringlet.cli import main
from ringlet.files import replacing, write_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these faults are Linux's")

# Past this limit a write fails as on a full disk, or else the signal kills the writer.
LIMITED = """
import resource, signal, sys
from ringlet.cli import main

if sys.argv[1] == "kill":
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
main(sys.argv[2:])
"""
WRITERS = [
    "convert net.tflite -o new.circle",
    "convert net.tflite -o old.circle",
    "run net.tflite -d samples.npy -o new.npy",
    "run net.tflite -d samples.npy -o new.npz",
    "calibrate net.tflite -d samples.npy -o new.json",
    "compare net.tflite net.tflite -d samples.npy --limit 4 --html new.html",
    "pack net.tflite -o new.zip",
    "pack net.tflite -o new/package",
    "pack net.tflite -o package",
    "export net.tflite -o new --name net",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    demo.write_files(folder := tmp_path / "work")
    monkeypatch.chdir(folder)
    (folder / "old.circle").write_text("an older result")
    ringlet.pack("net.tflite", "package")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run_limited(fault, command, monkeypatch):
    # With no cache, the first write is the output's.
    monkeypatch.setenv("RINGLET_CACHE_DIR", "/dev/null")
    arguments = [sys.executable, "-B", "-c", LIMITED, fault, *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk(command, folder, monkeypatch):
    before = contents(folder)
    result = run_limited("full", command, monkeypatch)
    assert result.returncode == 1 and "cannot write" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr and "None" not in result.stderr
    assert contents(folder) == before


@pytest.mark.parametrize("command", [WRITERS[1], *WRITERS[-3:]])
def test_a_kill(command, folder, monkeypatch):
    before = contents(folder)
    assert run_limited("kill", command, monkeypatch).returncode == -signal.SIGXFSZ
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "convert net.tflite -o net.tflite",
        "convert net.tflite -o link.tflite",
        "convert package -o package/package.tflite",
        "quantize net.tflite -d samples.npy -o link.tflite",
        "run net.tflite -d samples.npy -o samples.npy",
        "run net.tflite -d . -o samples.npy",
        "pack net.tflite -o net.tflite",
        "pack package.tflite -o package.tflite/inner",
        "export net.tflite -o net.tflite --name net",
    ],
)
def test_an_output_never_replaces_an_input(command, folder, capsys):
    (folder / "link.tflite").symlink_to("net.tflite")
    shutil.copy("net.tflite", "package.tflite")
    (folder / "test.npz").unlink()
    before = contents(folder)
    with pytest.raises(SystemExit) as exit:
        main(command.split())
    assert exit.value.code in (1, 2) and contents(folder) == before, capsys.readouterr()


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_replacement_keeps_the_mode_and_the_link(has_nameless_files, tmp_path, monkeypatch):
    if not has_nameless_files:
        monkeypatch.setattr("ringlet.files._nameless_file", lambda _: None)
    (target := tmp_path / "target").touch(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(KeyboardInterrupt), replacing(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {target: b"", link: b""}
    write_folder(tmp_path, {"link": [b"who", b"le"]})
    assert contents(tmp_path) == {target: b"whole", link: b"whole"}
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.circle")
    with pytest.raises(FileError, match="no plain file"):
        ringlet.load(demo.MODEL).save(pipe)
    assert pipe.is_fifo()
