"""What all commands share: exit statuses, safe output, and manners in a terminal or a pipe."""

import os
import pkgutil
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

import ringlet
from ringlet import Builder, Quantization
from ringlet.cli import commands
from ringlet.cli.program import program

COMMANDS = [each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)]
PROGRAM = [sys.executable, "-m", "ringlet"]
QUANTIZE = "quantize net.tflite --data calibration.npy"


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("verify absent.tflite", 1, "cannot read absent.tflite"),
        ("inspect calibration.npy", 1, "NumPy array"),
        ("convert cut.tflite -o out.circle", 1, "cut.tflite"),
        ("bench unknown.tflite", 1, "error[unsupported-operator]"),
        ("quantize unknown.tflite -d calibration.npy -o out.tflite", 1, "Unheard"),
        ("quantize net.tflite -d nan.npy -o out.tflite", 1, "sample 0"),
        ("quantize net.tflite -d flat.npy -o out.tflite", 1, "[1, 8, 8, 1]"),
        ("quantize net.tflite -o out.tflite", 1, "weights only"),
        ("quantize sine.tflite -d flat.npy -o out.tflite", 1, "--allow-float"),
        ("run int8.tflite -d flat.npy -o out.npy", 1, "flat.npy"),
        ("quantize absent.tflite -d absent.npy -o absent/out.tflite", 1, "folder"),
        ("quantize absent.tflite -d absent.npy -o out.onnx", 2, ".tflite or .circle"),
        ("quantize absent.tflite --dtype int16 -o out.tflite", 2, ".circle"),
        (f"{QUANTIZE} -o ./net.tflite", 2, "also an input"),
        (f"{QUANTIZE} -o link.tflite", 2, "also an input"),
        ("run net.tflite -d test.npz -o test.npz", 2, "also an input"),
        (f"{QUANTIZE} -o out.tflite --dtype int7", 2, "int16x8"),
        (f"{QUANTIZE} -o out.tflite --layer absent=int16x8", 2, "absent"),
        (f"{QUANTIZE} -o out.tflite --layer int16x8", 2, "--layer"),
        (f"{QUANTIZE} -o out.tflite --max-percentile 90", 2, "--method percentile"),
        (f"{QUANTIZE} -o out.tflite --mean grey", 2, "--mean"),
        (f"{QUANTIZE} -o out.tflite --data test.npz", 2, "SIGNATURE=PATH"),
        (QUANTIZE, 2, "--output"),
        ("convert net.tflite", 2, "output"),
        ("run net.tflite", 2, "--data"),
        ("bench net.tflite --threads 0", 2, "threads"),
        ("bench net.tflite --isa z80", 2, "z80"),
        ("bench net.tflite --seconds nan", 2, "seconds"),
        ("verify net.tflite --target onnx --json", 2, "tflite-micro"),
        ("set-parameters int8.tflite --force x=1 -o out.tflite", 2, "zero point"),
        ("verfy net.tflite", 2, 'did you mean "verify"'),
        ("net.tflite", 2, "ringlet inspect net.tflite"),
        ("verify net.tflite --stirct", 2, "--strict"),
        ("run net.tflite test.npz", 2, "for example: ringlet run"),
        ("bench net.tflite --threads many", 2, "--threads"),
        ("demo -o .", 1, "test.npz exists already"),
        ("demo -o net.tflite", 1, "cannot write net.tflite"),
        (f"{QUANTIZE} -o out.tflite --save-ranges a.json --save-config ./a.json", 2, "one file"),
        ("completion csh", 2, "zsh"),
        ("verify net.tflite --dtype input_type", 2, "--dtype is 'input_type'"),
        (f"{QUANTIZE} -o out.tflite --shape absent=1,8,8,1", 2, "--shape"),
        ("run net.tflite -d data_format", 1, "data_format"),
    ],
)
def test_failures_explain_themselves_and_change_no_file(cli, line, status, words):
    Path("cut.tflite").write_bytes(Path("net.tflite").read_bytes()[:5000])
    Path("link.tflite").symlink_to("net.tflite")
    np.save("nan.npy", np.full((2, 8, 8, 1), np.nan))
    np.save("flat.npy", np.zeros((2, 64)))
    builder = Builder()
    model = builder.model(builder.add("SIN", builder.input([1, 64])))
    model.save("sine.tflite")
    model.main.nodes[0].operator, model.main.nodes[0].is_custom = "Unheard", True
    model.save("unknown.tflite")
    before = contents()
    outcome = cli(line)
    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "inspect hostile.tflite",
        "verify hostile.tflite --dtype int8",
        "bench hostile.tflite --runs 1",
        "run hostile.tflite -d x.npy",
        "run hostile.tflite -d calibration.npy",
        "quantize hostile.tflite -d x.npy --fast -o out.tflite",
    ],
)
def test_names_from_a_model_stay_text(cli, line):
    name, builder = "[red]x[/]:smile:\x1b[2J\x9b\r", Builder()
    model = builder.model(builder.add("RELU", builder.input([1, 2], name=name), name=f"{name}!"))
    model.description = model.main.name = name
    model.save("hostile.tflite")
    np.save("x.npy", np.ones((1, 2)))
    outcome = cli(line)
    text = outcome.out + outcome.err
    assert r"[red]x[/]:smile:\x1b[2J\x9b\r" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(cli, command):
    outcome = cli(f"{command} --help")
    assert outcome.status == 0
    assert f"ringlet {command}" in outcome.out.partition("Example")[2]
    assert re.search(rf"^  {command} .*\.$(?<!\.\.\.)", cli("--help").out, re.MULTILINE)
    assert f"`{command}`" in (Path(__file__).parents[2] / "docs" / "commands.md").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_help_have_flags_that_exist(command):
    context = click.Context(program)
    for example in program.get_command(context, command).examples:
        _, name, *arguments = shlex.split(re.split(" [|>] ", example)[0])
        assert program.get_command(context, name).make_context(name, arguments).params


def test_help_is_a_command_too(cli):
    assert cli("help verify") == cli("verify --help")
    assert cli("help").out == cli("--help").out == cli("").err


def test_version(cli):
    assert cli("--version").out == f"ringlet {ringlet.__version__}\n"


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert not re.search(r"\| +(numpy|rich|llvmlite)$", imports, re.MULTILINE)


def in_terminal(arguments, interrupt_at=None, **environment):
    """The exit status, and all that a terminal is sent."""
    pty = pytest.importorskip("pty")
    screen, device = pty.openpty()
    environment = {"PATH": "", "TERM": "xterm", "COLUMNS": "80"} | environment
    environment["RINGLET_CACHE_DIR"] = os.environ["RINGLET_CACHE_DIR"]
    with subprocess.Popen(
        PROGRAM + arguments.split(),
        stdout=device,
        stderr=device,
        env=environment,
        # A shell has its background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(device)
        shown = b""
        with open(screen, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PTH123
            while True:
                shown += terminal.read(4096)
                if interrupt_at and interrupt_at in shown:
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
    return process.returncode, shown.decode()


def test_a_terminal_gets_colour_unless_told_and_lines_that_fit(cli):
    builder, colour = Builder(), r"\x1b\[(\d+;)*3\d[;m]"
    x = builder.input([1, 2], "int8", Quantization(0.5))
    builder.model(builder.add("RELU", x, name="long/" * 40 + "end")).save("long.tflite")
    _, text = in_terminal("inspect long.tflite")
    assert re.search(colour, text)
    rows = [row for row in re.sub(r"\x1b\[[\d;]*m", "", text).splitlines() if "int8[" in row]
    assert max(map(len, rows)) == 80
    assert rows[-1].endswith("long/end")
    assert not re.search(colour, in_terminal("inspect long.tflite", NO_COLOR="1")[1])


def test_an_interrupt_under_the_progress_bar_leaves_nothing_behind(cli):
    before = contents()
    status, text = in_terminal(f"{QUANTIZE} -o out.tflite", interrupt_at=b"compiling")
    assert (status, contents()) == (130, before)
    assert "Traceback" not in text


@pytest.mark.parametrize("line", ["inspect net.tflite", "verify net.tflite --json"])
def test_a_closed_pipe_is_no_cause_for_a_traceback(cli, line):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(PROGRAM + line.split(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [(">/dev/full", 1, "error: [Errno 28] No space left on device\n"), (">&- 2>&-", 0, "")],
)
def test_output_that_cannot_be_written_is_no_cause_either(cli, redirection, status, message):
    line = f"{shlex.join(PROGRAM)} calibrate net.tflite -d calibration.npy -o r.json {redirection}"
    result = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (status, message)
    assert Path("r.json").exists()


@pytest.mark.parametrize("data", ["set", "list.txt"])
def test_an_output_never_replaces_a_sample_of_a_folder_or_list(cli, data):
    sample = np.load("calibration.npy")[0]
    Path("set/7").mkdir(parents=True)
    np.save("set/7/a.npy", sample)
    Path("list.txt").write_text("set/7/a.npy\n")
    assert cli(f"run net.tflite -d {data} -o set/7/a.npy").status == 2
    np.testing.assert_array_equal(np.load("set/7/a.npy"), sample)
    assert [cli(f"run net.tflite -d {data} -o out.npy").status for _ in "ab"] == [0, 0]
