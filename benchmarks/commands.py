"""The time and memory of every command, on a small and a large model.

    python benchmarks/commands.py CORPUS [--cpu]

The models are ResNet-8 with 200 samples and MobileNetV3-small with 100 photos. Each command runs
in a fresh process with an empty code cache, and the better of two runs counts. `--cpu` gives
processor time in place of wall time, for a busy machine.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from ringlet.cli.program import program

PROGRAM = [sys.executable, "-m", "ringlet"]
# The model, its data, and how to read that.
CASES = {
    "ResNet-8": ("mlperf-tiny/pretrainedResnet.tflite", "data/cifar10-calib.npz", ""),
    "MobileNetV3": (
        "mobile/mobilenet_v3_small_224_float.tflite",
        "data/imagenet-calib",
        "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
    ),
}
# In an order in which each finds its files.
LINES = {
    "--help": "",
    "completion": "bash",
    "devices": "",
    "demo": "",
    "quantize": "net.tflite {data} -o int8.tflite",
    "quantize --fast": "net.tflite {data} -o fast.tflite",
    "calibrate": "net.tflite {data} -o ranges.json",
    "merge-ranges": "ranges.json ranges.json -o merged.json",
    "quantize-weights": "net.tflite -o weights.tflite",
    "requantize": "fast.tflite --dtype uint8 -o uint8.circle",
    "fake-quantize": "int8.tflite -o fake.tflite",
    "set-parameters": "int8.tflite --force {input}=0.5,0 -o forced.tflite",
    "inspect": "int8.tflite",
    "verify": "int8.tflite --target tflite-micro",
    "run": "int8.tflite {data} -o scores.npy",
    "bench --runs 10": "int8.tflite",
    "compare": "net.tflite int8.tflite {data}",
    "compare --html report.html": "net.tflite int8.tflite {data}",
    "export": "int8.tflite -o firmware --target cortex-m4",
    "convert": "net.tflite -o net.circle",
    "optimize": "net.tflite -o optimized.tflite",
    "pack": "net.circle -o net.zip",
    "build": "model.cfg",
}
CONFIG = """
[onecc]
one-import-tflite=True
one-quantize=True

[one-import-tflite]
input_path=net.tflite
output_path=imported.circle

[one-quantize]
input_path=imported.circle
output_path=built.circle
"""


def measure(line, folder, counts_cpu):
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"RINGLET_CACHE_DIR": cache}
        if environment.pop("PYTHONDONTWRITEBYTECODE", None):
            environment["PYTHONPYCACHEPREFIX"] = str(folder.parent / "bytecode")
        command = [*PROGRAM, *shlex.split(line)]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"ringlet {line} failed")
    return usage.ru_utime + usage.ru_stime if counts_cpu else seconds, usage.ru_maxrss / 1000


def prepare(folder, corpus, model, data, flags):
    """Gives what the lines leave open."""
    folder.mkdir()
    shutil.copy(corpus / model, folder / "net.tflite")
    (folder / "model.cfg").write_text(CONFIG)
    # In another process, since a child's peak memory is never less than this one's.
    summary = subprocess.check_output([*PROGRAM, "inspect", corpus / model, "--json"])
    name = json.loads(summary)["subgraphs"][0]["inputs"][0]["name"]
    return {"data": f"--data {shlex.quote(str(corpus / data))} {flags}", "input": shlex.quote(name)}


def main(corpus, counts_cpu):
    timed = {label.split()[0] for label in LINES}
    if missing := set(program.list_commands(click.Context(program))) - timed:
        sys.exit(f"add {', '.join(sorted(missing))} to LINES")
    print("| Command |", *(f"{name}, s | MB |" for name in CASES))
    print("|---|" + "--:|--:|" * len(CASES))
    with tempfile.TemporaryDirectory() as scratch:
        folders = {Path(scratch, name): case for name, case in CASES.items()}
        blanks = {folder: prepare(folder, corpus, *case) for folder, case in folders.items()}
        for label, rest in LINES.items():
            cells = []
            for folder, filled in blanks.items():
                line = f"{label} {rest.format(**filled)}"
                seconds, megabytes = min(measure(line, folder, counts_cpu) for _ in range(2))
                cells.append(f"{seconds:.2f} | {megabytes:,.0f} |")
            print(f"| `{label}` |", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--cpu", action="store_true")
    arguments = parser.parse_args()
    main(arguments.corpus.resolve(), arguments.cpu)
