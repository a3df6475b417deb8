"""Mutates models, and checks that whatever verifies is safe to compile and to run.

A case fails on an exception other than RingletError, a warning, an access outside a buffer, a
result that depends on uninitialized memory, or more time or memory than a small file deserves.
The options and its number decide a case, so `--first N --count 1` repeats it. Needs Linux.
"""

import argparse
import faulthandler
import itertools
import multiprocessing
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from fuzzing import process, seeds, trial
from fuzzing.mutations import KINDS

MOST_CPU_SECONDS = 10


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--count", type=int, default=1000, help="how many cases to try")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="models with these operators")
    parser.add_argument("--kinds", nargs="+", choices=sorted(set(KINDS)), help="of mutation")
    parser.add_argument("--no-compile", action="store_true", help="only load, verify and save")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write failing files here")
    parser.add_argument(
        "--from-tests",
        type=Path,
        metavar="FILE",
        help="also start from the models of tests/ops, which are collected into this file once",
    )
    return parser.parse_args()


def work(cases, models, options, deadline, parent):
    """In a process of its own. Tells the parent what it is at, since it may die there."""
    process.limit_memory()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)

    def is_wanted(stage, _):
        return not (options.no_compile and stage == "compiled")

    for case in itertools.takewhile(lambda _: time.monotonic() < deadline, cases):
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        rng = np.random.default_rng(case)
        parent.send(("tried", case))
        try:
            if content := trial.mutant(rng, models, options.kinds):
                parent.send(("file", content if options.keep else b""))
                for stage in trial.attempt(rng, content, is_wanted):
                    parent.send((stage, case))
        except Exception as error:
            parent.send(("failed", "".join(traceback.format_exception(error, limit=-4))))
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 > process.MOST_RESIDENT_BYTES:
            sys.exit("too much memory")


def supervise(models, options, deadline):
    """Counts the stages, and starts a new worker after each that dies."""
    counts, context = Counter(), multiprocessing.get_context("fork")
    cases = range(options.first, options.first + options.count)
    case, content = options.first, b""

    def report(failure):
        counts["failed"] += 1
        print(f"case {case} failed:\n{failure}", flush=True)
        if options.keep:
            options.keep.mkdir(exist_ok=True)
            (options.keep / f"{case}.bin").write_bytes(content)

    while True:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(cases, models, options, deadline, sender))
        worker.start()
        sender.close()
        for event, detail in messages(receiver):
            if event == "failed":
                report(detail)
            elif event == "file":
                content = detail
            else:
                counts[event] += 1
                case = detail
        worker.join()
        if not worker.exitcode:
            return counts
        cause = signal.Signals(-worker.exitcode).name if worker.exitcode < 0 else "an error"
        report("too much time" if cause == "SIGPROF" else f"the process died of {cause}")
        cases = range(case + 1, cases.stop)


def messages(receiver):
    with receiver:
        try:
            while True:
                yield receiver.recv()
        except EOFError:
            return


def main():
    options = arguments()
    deadline = time.monotonic() + options.seconds
    groups = seeds.by_operator(seeds.gathered(options.from_tests))
    if missing := set(options.only or ()) - groups.keys():
        sys.exit(f"no model has {', '.join(sorted(missing))}; add --from-tests")
    with process.prepared():
        counts = supervise([groups[name] for name in options.only or groups], options, deadline)
    print(", ".join(f"{counts[stage]:,} {stage}" for stage in (*trial.STAGES, "failed")))
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
