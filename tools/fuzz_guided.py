"""Fuzzes with atheris, guided by coverage of the reader, the verifier and the operators.

An input fails as a case of fuzz.py does. FOLDER keeps the corpus, the failing files and the counts,
so another run goes on where the last one stopped. Unknown options, such as -runs=N, go to
libFuzzer. Needs Linux and the extra `fuzz`.
"""

import argparse
import contextlib
import gc
import hashlib
import json
import sys
import time
import traceback
import zlib
from collections import Counter
from pathlib import Path
from types import FunctionType

import atheris
import numpy as np
from fuzzing import process, seeds, trial
from fuzzing.mutations import mutate
from fuzzing.novelty import outline

import ringlet
from ringlet.storage import to_bytes

READING = ("reader", "decoder", "operators", "constants", "appendix", "nnpackage", "archives")
WATCHED = (*(f"ringlet.formats.{name}" for name in READING), "ringlet.verification", "ringlet.ops")
TOO_HOT = ("_visit", "_charge", "__init__", "__get__")
LONGEST_INPUT = 6000
# A mutation of the graph costs as much as ten of the bytes.
STRUCTURED_SHARE = 0.04
# Of the models whose outline was seen before.
VERIFY_EVERY = 10


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--from-tests", type=Path, metavar="FILE", help="as for fuzz.py")
    parser.add_argument(
        "--compile-share", type=float, default=0.5, help="of the time, for compiling and running"
    )
    parser.add_argument("--repeat", type=Path, metavar="FILE", help="only try this file")
    return parser.parse_known_args()


class Campaign:
    def __init__(self, folder, groups, compile_share):
        self._groups, self._compile_share = groups, compile_share
        self._folder, self._ledger = folder, folder / "counts.json"
        self._counts = Counter(
            json.loads(self._ledger.read_text()) if self._ledger.exists() else {}
        )
        self._inputs, self._outlines, self._causes = set(), set(), set()
        self._start, self._seconds_compiling = None, 0.0
        self._is_new = False

    def mutant(self, content, most_bytes, seed):
        """libFuzzer's mutator."""
        self._start = self._start or time.process_time()
        if seed % 1000 < 1000 * STRUCTURED_SHARE:
            changed = self._structured(np.random.default_rng(seed), content)
            if changed and len(changed) <= most_bytes:
                return changed
        if seed // 1000 % 10 == 0 or len(content) < 64:
            return atheris.Mutate(content, most_bytes)
        # Offsets seldom survive a change of length.
        start = seed // 10_000 % (len(content) - 4) & ~3
        window = content[start : start + (4, 4, 8, 32)[seed % 4]]
        changed = atheris.Mutate(window, len(window))
        return content[:start] + changed + content[start + len(changed) :]

    def _structured(self, rng, content):
        if rng.random() < 0.7:
            return trial.mutant(rng, self._groups, None)
        # The mutations are written for valid models, which the corpus need not hold.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            model = ringlet.load(content)
            mutate(rng, model, None)
            return to_bytes(model, "circle")
        return None

    def attempt(self, content):
        """libFuzzer's target. Neither the stored corpus nor a repeated input is counted."""
        if hash(content) in self._inputs:
            return
        self._inputs.add(hash(content))
        counts = self._counts if self._start else Counter()
        counts["tried"] += 1
        verified_at = None
        try:
            for stage in trial.attempt(generator(content), content, self._is_wanted):
                counts[stage] += 1
                verified_at = time.process_time() if stage == "verified" else verified_at
        except Exception as error:
            counts["failed"] += 1
            self._report(error, content)
        if verified_at and self._start:
            self._seconds_compiling += time.process_time() - verified_at
        if counts["tried"] % 500 == 0:
            self._ledger.write_text(json.dumps(self._counts))

    def _is_wanted(self, stage, model):
        """Most mutations change a name or a weight, and compiling costs fifty times the rest."""
        if not self._start:
            return stage == "verified"
        if stage == "verified":
            self._is_new = (form := outline(model)) not in self._outlines
            self._outlines.add(form)
            return self._is_new or self._counts["loaded"] % VERIFY_EVERY == 0
        spent = time.process_time() - self._start
        return self._is_new and self._seconds_compiling < self._compile_share * spent

    def _report(self, error, content):
        """The first failure at each line of source."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if (cause := (frame.filename, frame.lineno)) not in self._causes:
            self._causes.add(cause)
            path = self._folder / f"failure-{file_name(content)}"
            path.write_bytes(content)
            print(f"{path} failed:", *traceback.format_exception(error, limit=-4), flush=True)


def generator(content):
    """The file decides every choice, so that it alone repeats a failure."""
    return np.random.default_rng(zlib.crc32(content))


def file_name(content):
    return hashlib.sha1(content).hexdigest()


def write_seeds(models, corpus):
    corpus.mkdir(parents=True)
    for number, model in enumerate(models):
        with contextlib.suppress(ringlet.RingletError):
            content = to_bytes(model, ("circle", "tflite")[number % 2])
            if len(content) <= LONGEST_INPUT:
                (corpus / file_name(content)).write_bytes(content)
    ringlet.pack(models[0], corpus / "package.zip")


def watch_branches():
    """Tracing comparisons too would halve the speed."""
    for function in (each for each in gc.get_objects() if type(each) is FunctionType):
        if (function.__module__ or "").startswith(WATCHED) and function.__name__ not in TOO_HOT:
            function.__code__ = atheris.patch_code(function.__code__, trace_dataflow=False)


def main():
    options, passed_on = arguments()
    with process.prepared():
        process.limit_memory()
        if options.repeat:
            content = options.repeat.read_bytes()
            print(*trial.attempt(generator(content), content, lambda *_: True))
            return
        models = seeds.gathered(options.from_tests)
        if not (corpus := options.folder / "corpus").exists():
            write_seeds(models, corpus)
        groups = list(seeds.by_operator(models).values())
        campaign = Campaign(options.folder, groups, options.compile_share)
        watch_branches()
        gc.freeze()
        flags = [
            *(f"-max_len={LONGEST_INPUT}", "-mutate_depth=2", "-reload=0", "-timeout=40"),
            "-entropic_scale_per_exec_time=1",
            f"-rss_limit_mb={process.MOST_RESIDENT_BYTES >> 20}",
            f"-artifact_prefix={options.folder}/",
        ]
        command = [sys.argv[0], *flags, *passed_on, str(corpus)]
        atheris.Setup(command, campaign.attempt, custom_mutator=campaign.mutant)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
