"""Makes and drops many engines, runs one many times, and shows what the process has gained.

Each kind of work first goes through a tenth as many rounds, which fill the allocators' pools.
Needs Linux.
"""

import argparse
import contextlib
import gc
import json
import os
import tempfile
import threading
from pathlib import Path

import numpy as np

import ringlet

_SELF = Path("/proc/self")
ROWS, BAD_ROWS = np.zeros(4, np.int32), np.full(4, -7, np.int32)


def usage():
    gc.collect()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            # Those of a dropped engine end by themselves.
            thread.join(5)
    return {
        "kibibytes": int((_SELF / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        >> 10,
        "objects": len(gc.get_objects()),
        "mappings": (_SELF / "maps").read_text().count("\n"),
        "files": len(list((_SELF / "fd").iterdir())),
        "threads": len(list((_SELF / "task").iterdir())),
    }


def growth(work, rounds):
    work(rounds // 10 + 1)
    before = usage()
    work(rounds)
    return {"rounds": rounds} | {name: now - before[name] for name, now in usage().items()}


def small_model():
    net = ringlet.Builder()
    return net.model(net.add("GATHER", np.arange(9.0, dtype=np.float32), net.input([4], "int32")))


def shared_model():
    """Threads share its work, and its file is large enough to be kept open."""
    net = ringlet.Builder()
    x = net.add("FULLY_CONNECTED", net.input([-1, 520]), np.ones((520, 520), np.float32))
    return net.model(
        net.add("FULLY_CONNECTED", net.add("TILE", x, [96, 1]), np.ones((520, 520), "f"))
    )


def engines(model, **options):
    def work(rounds):
        for _ in range(rounds):
            engine = ringlet.compile(model, **options)
            engine.run(*[np.zeros(port.shape, port.dtype.numpy) for port in engine.inputs])

    return work


def runs(model):
    """One in a hundred fails, and one takes the slow way in."""
    engine = ringlet.compile(model)

    def work(rounds):
        for number in range(rounds):
            with contextlib.suppress(ringlet.ExecutionError):
                engine.run({0: BAD_ROWS, 1: ROWS.tolist()}.get(number % 100, ROWS))

    return work


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", type=int, default=10_000, help="from the cache")
    parser.add_argument("--compilations", type=int, default=10_000, help="without the cache")
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RINGLET_CACHE_DIR"] = folder
        shared_model().save(path := Path(folder, "shared.tflite"))
        jobs = {
            "runs": (runs(small_model()), options.runs),
            "cached engines": (engines(small_model()), options.engines),
            "engines with threads": (engines(path, threads=2), options.engines),
            "compiled engines": (engines(small_model(), cache=False), options.compilations),
        }
        for name, job in jobs.items():
            print(json.dumps({"work": name} | growth(*job)), flush=True)


if __name__ == "__main__":
    main()
