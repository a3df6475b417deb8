"""Loops that store into a list of tensors, in the form that TensorFlow's converter gives them."""

import numpy as np
import pytest
from support.differential import assert_matches, random_inputs
from support.flow import recurrent
from support.oracles import litert_reference, tflite_micro

import ringlet
from ringlet.micro import Firmware


@pytest.mark.parametrize("looks_back", [False, True])
def test_the_loop_is_compiled_whole(looks_back):
    model = recurrent(looks_back=looks_back)
    assert_matches(model, litert_reference, np.random.default_rng(0))
    assert "WHILE" in [name for layer in ringlet.compile(model).layers for name in layer.operators]


def test_firmware_keeps_one_copy_of_the_list_beside_the_output():
    list_bytes = 100 * 2 * 8 * 4
    assert Firmware(recurrent(100, 100)).needs.arena_bytes < 2.2 * list_bytes


def test_an_index_beyond_the_list_is_still_an_error():
    with pytest.raises(ringlet.ExecutionError, match="out of range; expected 0 to 3"):
        ringlet.compile(recurrent(room=4)).run(np.zeros((2, 8), np.float32))


def test_a_join_that_inserts_is_left_alone():
    assert_matches(recurrent(skipped=0), litert_reference, np.random.default_rng(0))


def test_the_quantized_loop_runs_in_tflite_micro():
    rng, model = np.random.default_rng(0), recurrent()
    samples = [random_inputs(rng, model)[0] for _ in range(8)]
    small = ringlet.quantize(model, samples, fast=True, keep_graph=True)
    operators = {node.operator for graph in small.graphs for node in graph.nodes}
    assert "DYNAMIC_UPDATE_SLICE" in operators and "SLICE" not in operators
    assert_matches(small, tflite_micro, rng)
