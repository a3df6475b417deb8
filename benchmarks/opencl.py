"""Times models on OpenCL beside Ringlet's own CPU code, in turns, and compares their outputs.

python benchmarks/opencl.py ../shared/corpus/mobile/*.tflite
"""

import argparse
import os
import statistics
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import ringlet
from ringlet.data import DataOptions
from ringlet.timing import random_inputs


def difference(actual, expected):
    """For floats, as a share of the largest magnitude or of 1. For integers, in steps."""
    gap = np.abs(actual.astype(float) - expected).max(initial=0)
    return gap / np.abs(expected).max(initial=1) if expected.dtype.kind == "f" else gap


def outputs_for_photos(engine, folder):
    outputs = engine.predict(folder, DataOptions(mean=127.5, std=127.5, limit=40))
    return outputs if isinstance(outputs, list) else [outputs]


def fastest(engines, inputs, rounds, clock):
    """Other work on the machine only ever adds time."""
    times = np.zeros((rounds, len(engines)))
    for turn, number in np.ndindex(times.shape):
        start = clock()
        engines[number].run_batch(inputs)
        times[turn, number] = clock() - start
    return times.min(axis=0) / len(inputs[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--threads", type=int, default=1, help="for the CPU, and for PoCL")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--photos", type=Path, help="compare outputs on 40 of these, not on noise")
    parser.add_argument(
        "--processor-time", action="store_true", help="for PoCL on a busy machine: not wall time"
    )
    options = parser.parse_args()
    clock = process_time if options.processor_time else perf_counter
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ[name] = str(options.threads)

    print("| Model | CPU, us | OpenCL, us | Ratio | Largest difference |\n|---|---|---|---|---|")
    ratios = []
    for path in options.models:
        host = ringlet.compile(path, threads=options.threads)
        device = ringlet.compile(path, device=options.device, half=options.half)
        sample = random_inputs(host.inputs)
        outputs = [
            outputs_for_photos(engine, options.photos) if options.photos else engine.run(*sample)
            for engine in (device, host)
        ]
        gap = max(map(difference, *outputs))
        batch = [np.stack([values] * options.batch) for values in sample]
        cpu, opencl = fastest([host, device], batch, options.rounds, clock) * 1e6
        ratios.append(opencl / cpu)
        row = f"| {path.stem} | {cpu:,.0f} | {opencl:,.0f} | {ratios[-1]:.1f} | {gap:.2g} |"
        print(row, flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
