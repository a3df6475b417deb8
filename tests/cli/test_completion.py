"""Pressing Tab in real shells."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import ringlet
from ringlet.cli.program import program

SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(ringlet completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -uD; eval "$(ringlet completion zsh)"'),
    "fish": (["--no-config", "-i"], "ringlet completion fish | source"),
}
TYPED = {
    "ringlet veri": "ringlet verify",
    "ringlet verify in": "ringlet verify int8.tflite",
    "ringlet verify int8.tflite --stri": "ringlet verify int8.tflite --strict",
    "ringlet verify --target tflite-": "ringlet verify --target tflite-micro",
    "ringlet quantize net.tflite -d cal": "ringlet quantize net.tflite -d calibration.npy",
    "ringlet run named.tflite --signature d": "ringlet run named.tflite --signature decode",
}
TAB, LINE_START, LINE_END = "\t", "\x01", "\x05"


def save_with_signatures(*keys):
    model = ringlet.load("net.tflite")
    model.signatures = [ringlet.graph.Signature(key, model.main, {}, {}) for key in keys]
    model.save("named.tflite")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_files(cli, shell, tmp_path_factory):
    pty = pytest.importorskip("pty")
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    # Were the second offered, Tab would stop after "de".
    save_with_signatures("decode", "de;reboot")
    flags, setup = SHELLS[shell]
    lines = [f"{start}{TAB}{LINE_START}echo >>lines {LINE_END}" for start in TYPED]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "TERM": "dumb" if shell == "fish" else "xterm",
        "EDITOR": "",
        "VISUAL": "",
    }
    keyboard, device = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", "--wait", shell, *flags],
        stdin=device,
        stdout=device,
        stderr=device,
        env=environment,
    ):
        os.close(device)
        os.write(keyboard, "\n".join([setup, *lines, "exit\n"]).encode())
        with open(keyboard, "rb", buffering=0) as screen, pytest.raises(OSError):  # noqa: PTH123
            while True:
                screen.read(4096)
    assert Path("lines").read_text().splitlines() == list(TYPED.values())


@pytest.mark.parametrize(
    "line",
    [
        "quantize net.tflite -d calibration.npy --fast -o out.circle --dtype",
        "quantize net.tflite -d calibration.npy --fast -o out.circle --input-type",
        "calibrate net.tflite -d calibration.npy -o out.json --method",
        "quantize-weights net.tflite -o out.circle --dtype",
        "verify net.tflite --target",
        "inspect int8.tflite --target",
        "run int8.tflite -d calibration.npy --resize",
        "run int8.tflite -d calibration.npy --data-format",
    ],
)
def test_offered_values_are_the_ones_that_an_error_lists(cli, line):
    name, *_, flag = line.split()
    context = click.Context(program)
    [option] = [each for each in program.get_command(context, name).params if flag in each.opts]
    offers = [each.value for each in option.shell_complete(context, "")]
    listed = cli(f"{line} unheard").err.replace(",", " ").replace('"', " ").replace(";", " ")
    assert offers and set(offers) <= set(listed.split())
