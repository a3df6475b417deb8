"""Division and square root for devices that do not round them correctly, against NumPy's."""

from dataclasses import replace

import numpy as np
import pytest
from support.devices import device

import ringlet
from ringlet import Builder
from ringlet.kernel import const
from ringlet.targets.opencl.rounding import quotient, square_root

EDGES = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 4e-45, 1.1754944e-38, 3.4028235e38])
EDGES = np.concatenate([EDGES, np.float32([0.5, 0.99999994, 1, -1, 2, 4])])


def operands(count):
    """Any bits; small subnormals over small integers, which give ties; and all pairs of edges."""
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, (2, count), np.uint32).view(np.float32)
    ties = np.arange(count, dtype=np.uint32).view(np.float32), rng.integers(1, 9, count)
    edges = np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))
    return np.concatenate([anything, ties, edges], axis=1, dtype=np.float32)


def assert_same_bits(actual, expected):
    is_number = ~np.isnan(expected)
    assert np.isnan(actual[~is_number]).all()
    np.testing.assert_array_equal(actual[is_number].view("i"), expected[is_number].view("i"))


@np.errstate(all="ignore")
def test_the_formulas():
    a, b = operands(200_000)
    assert_same_bits(quotient(const(a), const(b)).value, a / b)
    assert_same_bits(square_root(const(a)).value, np.sqrt(a))


@pytest.mark.parametrize("name", ["opencl", "opencl-as-gpu"])
@np.errstate(all="ignore")
def test_a_layer_that_makes_integers_uses_them(name):
    (x, y), b = operands(1000), Builder()
    dividend, divisor = b.input(x.shape), b.input(y.shape)
    floats = [b.add("DIV", dividend, divisor), b.add("SQRT", dividend)]
    model = b.model(*floats, *[b.add("CAST", each, dtype="int32") for each in floats])
    loose = replace(device(name), has_exact_division=False, has_subnormals=True)
    engine = ringlet.compile(model, device=loose)
    assert b" sqrt(" not in engine._runner._program.code
    quotients, roots, *_ = engine.run(x, y)
    assert_same_bits(quotients, x / y)
    assert_same_bits(roots, np.sqrt(x))
