"""The valid models from which mutation starts."""

import contextlib
import pickle
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

import ringlet

TESTS = Path(__file__).parents[2] / "tests"
_LARGEST_FILE = 100_000
_MOST_OF_A_KIND = 4


def gathered(tests_cache):
    return generated() + (built_by_tests(tests_cache) if tests_cache else [])


def generated():
    """Those of the tests' generators, and the corpus's small ones if it is there."""
    from support import corpus, flow, movers, networks

    models = [
        movers.Case(name, seed, dtype).model
        for name in movers.CASES
        for seed, dtype in enumerate(["float32", "int8"][: 2 - name.endswith("SPARSE")])
    ]
    models += [networks.random_network(np.random.default_rng(seed), layers=3) for seed in range(8)]
    paths = [path for path in corpus.corpus_models() if path.stat().st_size < _LARGEST_FILE]
    return [*models, flow.accumulator(), flow.recurrent(), *map(ringlet.load, paths)]


def built_by_tests(cache):
    """Those that the operators' tests build. Collecting them is slow, so a file keeps them."""
    if not cache.exists():
        command = [sys.executable, "-m", "fuzzing.seeds", cache.resolve()]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    return pickle.loads(cache.read_bytes())


def by_operator(models):
    """So that each operator gets the same share, however many models have it."""
    groups = defaultdict(list)
    for model in models:
        for name in sorted({node.operator for graph in model.graphs for node in graph.nodes}):
            groups[name].append(model)
    return dict(groups)


def _collect(cache):
    """Runs the tests with nothing compiled or compared, and keeps what their builders make."""
    import pytest

    kinds, build = defaultdict(list), ringlet.Builder.model

    def keep(builder, *outputs):
        model = build(builder, *outputs)
        tensors = model.main.used_tensors()
        kind = *(node.operator for node in model.main.nodes), *(each.dtype for each in tensors)
        if sum(each.size for each in tensors) < _LARGEST_FILE:
            kinds[kind].append(model.copy())
        return model

    def skip(*_, **__):
        pytest.skip()

    replacements = {
        "ringlet.Builder.model": keep,
        "ringlet.compile": skip,
        "support.oracles.Oracle.__call__": skip,
        "support.differential.assert_matches": lambda *_, **__: None,
    }
    with contextlib.ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        stack.enter_context(contextlib.redirect_stdout(None))
        pytest.main([str(TESTS / "ops"), "-p", "no:terminal", "-p", "no:cacheprovider"])
    models = [model for alike in kinds.values() for model in alike[:_MOST_OF_A_KIND]]
    cache.write_bytes(pickle.dumps(models))


if __name__ == "__main__":
    _collect(Path(sys.argv[1]))
