"""Fusion, layouts and the arena, on random networks."""

import os

import numpy as np
import pytest
from support.differential import ISAS, assert_matches
from support.networks import random_network
from support.oracles import litert_reference, tflite_micro

import ringlet

SEEDS = range(6 * int(os.environ.get("RINGLET_SEEDS", "1")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("dtype", "oracle"),
    [("float32", litert_reference), ("int8", tflite_micro), ("int16x8", tflite_micro)],
    ids=["float32", "int8", "int16x8"],
)
def test_random_network(dtype, oracle, seed):
    rng = np.random.default_rng(seed)
    assert_matches(random_network(rng, dtype), oracle, rng, isa=ISAS[seed % len(ISAS)])


def test_elementwise_chains_and_movers_take_no_layer_of_their_own():
    net = ringlet.Builder()
    x = net.input((1, 8, 8, 16))
    a, b = (net.add("CONV_2D", x, np.full((16, 1, 1, 16), k, np.float32)) for k in (1, 2))
    swish = net.add("MUL", a, net.add("LOGISTIC", a))
    joined = net.add("RESHAPE", net.add("CONCATENATION", swish, b, axis=3), [1, -1])
    layers = ringlet.compile(net.model(joined)).layers
    assert [each.operators for each in layers] == [["CONV_2D", "LOGISTIC", "MUL"], ["CONV_2D"]]
