"""Shapes that depend on data."""

import numpy as np
import pytest
from support.differential import assert_matches, random_values
from support.flow import counted_loop, handle, read, subgraph
from support.oracles import litert_reference

import ringlet
from ringlet import Builder, ExecutionError
from ringlet.runtime import stages


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def compiled(monkeypatch):
    """The operators of each segment that is compiled."""
    segments, compile_graph = [], stages.compile_graph

    def record(graph, *rest):
        segments.append([node.operator for node in graph.nodes])
        return compile_graph(graph, *rest)

    monkeypatch.setattr(stages, "compile_graph", record)
    return segments


def reshaping():
    b = Builder()
    x, shape = b.input([12]), b.input([2], "int32")
    reshaped = b.add("RESHAPE", b.add("ABS", x), shape, shape=[1, 12])
    return b.model(b.add("SUM", reshaped, [1]))


def selecting():
    b = Builder()
    x = b.input([1, 6])
    chosen = b.add("GATHER_ND", x, b.add("WHERE", b.add("GREATER", x, 0.0)))
    chosen.shape, chosen.shape_signature = (1,), (-1,)
    return b.model(chosen, b.add("NEG", x))


def test_each_value_compiles_once_and_only_what_it_decides(compiled, rng):
    engine, x = ringlet.compile(reshaping()), random_values(rng, (12,), "float32")
    for shape in ([3, 4], [2, 6], [3, 4], [-1, 4]):
        np.testing.assert_allclose(engine.run(x, shape)[0], abs(x).reshape(shape).sum(1), 1e-6)
    assert compiled == [["ABS"], ["RESHAPE"], ["SUM"], ["RESHAPE"], ["SUM"], ["RESHAPE"]]


def test_a_bad_value_names_the_operator_and_harms_nothing():
    engine, x = ringlet.compile(reshaping()), np.ones(12, np.float32)
    for shape in ([5, 5], [-1, -1], [2**31 - 1] * 2):
        with pytest.raises(ExecutionError, match=r"operator 1 \(RESHAPE\)"):
            engine.run(x, shape)
    assert engine.run(x, [2, 6])[0].tolist() == [6, 6]


def test_programs_are_kept_within_a_bound(monkeypatch, compiled):
    monkeypatch.setattr(stages, "_MOST_BYTES_KEPT", 2 * stages._LEAST_BYTES)
    b = Builder()
    engine = ringlet.compile(b.model(b.add("FILL", b.input([1], "int32"), 1.0, shape=[1])))
    for size in (1, 2, 1, 3, 1, 2):
        assert engine.run([size])[0].tolist() == [1] * size
    assert len(compiled) == 4


def test_operators_after_where_take_any_number_of_rows(rng):
    runs = [[np.float32([row])] for row in ([1, -1, 2, -2, 3, 4], [-1] * 6, [1] * 6)]
    assert_matches(selecting(), lambda x: [x[x > 0], -x], rng, runs)


def test_predict_gives_an_array_of_arrays_where_shapes_differ():
    engine = ringlet.compile(selecting())
    samples = np.float32([[1, 0, 0, 0, 0, 0], [0, 2, 3, 0, 0, 0]])
    chosen, negated = engine.predict(samples)
    assert [each.tolist() for each in chosen] == [[1], [2, 3]]
    np.testing.assert_array_equal(negated, -samples)
    assert engine.predict(samples[:1])[0].shape == (1, 1)


def test_layers_are_timed():
    engine = ringlet.compile(selecting())
    seconds = engine.time_layers(np.ones((1, 6), np.float32))
    assert len(seconds) == len(engine.layers)
    assert {"WHERE", "NEG"} <= {name for layer in engine.layers for name in layer.operators}


def test_a_loop_may_grow_a_tensor_and_slice_by_its_counter(rng):
    def step(b, i, x, history):
        begin = b.add("RESHAPE", i, [1])
        row = b.add("STRIDED_SLICE", x, begin, b.add("ADD", begin, 1), [1], shape=[1, 3])
        count = b.add("CAST", b.add("GATHER", b.add("SHAPE", history), 0), dtype="float32")
        return [x, b.add("CONCATENATION", history, b.add("MUL", row, count), axis=0)]

    b = Builder()
    count, x, first = b.input([], "int32"), b.input([4, 3]), b.input([1, 3])
    history = counted_loop(b, count, [x, first], step)[1]
    model = b.model(b.add("NEG", history))
    runs = [
        [np.array(n, np.int32), *(random_values(rng, (r, 3), "float32") for r in (4, 1))]
        for n in (3, 0, 4)
    ]
    assert_matches(model, litert_reference, rng, runs)


def test_growth_alone_unfolds_shape_arithmetic(rng):
    def step(b, i, x):
        size = b.add("CAST", b.add("SHAPE", x), dtype="float32")
        flat = b.add("RESHAPE", x, b.add("SHAPE", x))
        return [b.add("CONCATENATION", flat, size, axis=0)]

    b = Builder()
    model = b.model(*counted_loop(b, b.constant(3), [b.input([2])], step))
    assert ringlet.compile(model).run([7, 8])[0].tolist() == [7, 8, 2, 3, 4]


def test_branches_may_differ_in_shape_for_some_inputs(rng):
    b = Builder()
    condition, x = b.input([], "bool"), b.input([6])
    chosen = b.add("GATHER_ND", x, b.add("WHERE", b.add("GREATER", x, 0.0)))
    yes = subgraph([chosen], lambda b, x: b.add("NEG", x))
    no = subgraph([chosen], lambda b, x: b.constant([5.0, 6.0]))
    model = b.model(b.add("IF", condition, chosen, then_subgraph=yes, else_subgraph=no))
    rows = np.float32([[1, 2, 0, 0, 0, 0], [1, 2, 3, 0, 0, 0]])
    runs = [[np.array(c), row] for row in rows for c in (True, False)]
    assert_matches(model, lambda c, x: -x[x > 0] if c else np.float32([5, 6]), rng, runs)


def test_state_outlives_a_segment_and_its_specialisations():
    def initialize(b):
        b.add(
            "ASSIGN_VARIABLE",
            handle(b),
            b.add(
                "SUM", b.add("CAST", b.add("WHERE", [False, True, True]), dtype="float32"), [0, 1]
            ),
        )
        return []

    b = Builder()
    b.add("CALL_ONCE", init_subgraph=subgraph([], initialize))
    ones = b.add("FILL", b.input([1], "int32"), 1.0, shape=[1])
    total = b.add("ADD", read(b, handle(b), []), b.add("SUM", ones, [0]))
    b.add("ASSIGN_VARIABLE", handle(b), total)
    engine = ringlet.compile(b.model(total))
    assert engine.is_stateful
    assert engine.predict(np.int32([[2], [5], [2]])).tolist() == [5, 10, 12]
    engine.reset()
    assert engine.run([1])[0] == 4


def test_a_random_stream_continues_across_shapes():
    b = Builder()
    engine = ringlet.compile(
        b.model(b.add("RANDOM_UNIFORM", b.input([1], "int32"), shape=[1], seed=1))
    )
    parts = np.concatenate([engine.run([4])[0], engine.run([8])[0]])
    assert len(set(parts.tolist())) == 12


def test_an_endless_loop_on_the_host_ends_with_an_error(monkeypatch):
    monkeypatch.setattr("ringlet.ops.control_flow.MOST_ITERATIONS", 50)
    b = Builder()
    count, x = b.input([], "int32"), b.input([3], "int32")
    engine = ringlet.compile(
        b.model(*counted_loop(b, count, [x], lambda b, i, x: b.add("UNIQUE", x)[:1]))
    )
    assert engine.run(50, [4, 4, 5])[0].tolist() == [4, 5]
    with pytest.raises(ExecutionError, match=r"operator 0 \(WHILE\): the loop has not ended"):
        engine.run(51, [4, 4, 5])
