"""Random graphs of reshapes, transposes and broadcasts, against NumPy."""

import os

import numpy as np
import pytest

import ringlet
from ringlet import Builder
from ringlet.optimizer.catalogue import REWRITES


def step(rng, add, x, values):
    """A tensor made from `x`, and its values."""
    shape, rank = values.shape, values.ndim
    some = [size if rng.integers(2) else 1 for size in shape[rng.integers(rank + 1) :]]
    constant, axis = rng.uniform(-2, 2, some).astype(np.float32), int(rng.integers(rank))
    sizes = [size for size in shape if size != 1]
    match rng.integers(9):
        case 0 | 1:
            order = rng.permutation(rank).tolist()
            return add("TRANSPOSE", x, order), values.transpose(order)
        case 2 | 3:
            sizes = rng.permutation(sizes).tolist() if rng.integers(4) == 0 else sizes
            while len(sizes) < rng.integers(2, 5):
                sizes.insert(rng.integers(len(sizes) + 1), 1)
            return add("RESHAPE", x, sizes), values.reshape(sizes)
        case 4:
            return add("MUL", x, constant), values * constant
        case 5:
            return add("SUB", constant, x), constant - values
        case 6:
            kept = values.mean(axis, keepdims=True)
            mean = add("RESHAPE", add("ADD", add("MEAN", x, [axis]), 0.5), kept.shape)
            return add("SUB", x, mean), values - (kept + 0.5)
        case 7:
            weights = rng.uniform(-1, 1, (shape[-1], shape[-1])).astype(np.float32)
            return add("FULLY_CONNECTED", x, weights, keep_num_dims=True), values @ weights.T
    return add("RELU", x), values.clip(0)


@pytest.mark.parametrize("seed", range(6 * int(os.environ.get("RINGLET_SEEDS", "1"))))
def test_results_are_kept(seed):
    rng, builder = np.random.default_rng(seed), Builder()
    given = rng.normal(size=(1, 2, 3, 4)).astype(np.float32)
    results = [(builder.input(given.shape), given)]
    for _ in range(30):
        results.append(step(rng, builder.add, *results[-1]))
    tensors, expected = zip(results[rng.integers(30)], results[-1], strict=True)
    model = builder.model(*tensors)
    optimized = ringlet.optimize(model, only=REWRITES if seed % 3 == 2 else None, check=False)
    for each in (model, optimized):
        for ours, theirs in zip(ringlet.compile(each).run(given), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
