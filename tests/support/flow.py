"""Small models with subgraphs, variables and signatures."""

import numpy as np

from ringlet import Builder, Model
from ringlet.graph import Signature


def subgraph(forms, write):
    """The graph of `write(builder, *inputs)`, for inputs given as tensors or as (shape, type)."""
    b = Builder()
    forms = [each if isinstance(each, tuple) else (each.shape, each.dtype) for each in forms]
    outputs = write(b, *[b.input(*form) for form in forms])
    return b.graph(*(outputs if isinstance(outputs, list) else [outputs]))


def counted_loop(b, count, values, step):
    """Replaces the values by `step(builder, i, *values)` for each i below the tensor `count`."""
    carried = [b.constant(0), count, *values]
    condition = subgraph(carried, lambda b, i, count, *_: b.add("LESS", i, count))
    body = subgraph(
        carried, lambda b, i, count, *values: [b.add("ADD", i, 1), count, *step(b, i, *values)]
    )
    return b.add("WHILE", *carried, cond_subgraph=condition, body_subgraph=body)[2:]


def handle(b, name="total"):
    return b.add("VAR_HANDLE", shared_name=name)


def read(b, variable, shape):
    return b.add("READ_VARIABLE", variable, shape=shape)


def with_signatures(**graphs):
    """Each graph's tensors are called x0, x1... and y0, y1... in its signature."""
    entries = list(graphs.values())
    called = dict.fromkeys(sub for each in entries for n in each.nodes for sub in n.subgraphs())
    signatures = [
        Signature(
            key,
            graph,
            {f"x{i}": tensor for i, tensor in enumerate(graph.inputs)},
            {f"y{i}": tensor for i, tensor in enumerate(graph.outputs)},
        )
        for key, graph in graphs.items()
    ]
    return Model([*entries, *called], signatures).copy()


def accumulator(shape=(1, 3), start=10):
    """`add` adds its input to a variable, and gives the sum; `peek` gives it, times its input."""

    def initialize(b):
        b.add("ASSIGN_VARIABLE", handle(b), np.full(shape, start, np.float32))
        return []

    initializer = subgraph([], initialize)

    def add(b, x):
        b.add("CALL_ONCE", init_subgraph=initializer)
        variable = handle(b)
        total = b.add("ADD", read(b, variable, shape), x)
        b.add("ASSIGN_VARIABLE", variable, total)
        return total

    def peek(b, x):
        b.add("CALL_ONCE", init_subgraph=initializer)
        return b.add("MUL", read(b, handle(b), shape), x)

    form = [(shape, "float32")]
    return with_signatures(add=subgraph(form, add), peek=subgraph(form, peek))


def stored_at(b, items, i, item, skipped=1):
    def vector(index, rest):
        return b.add("CONCATENATION", b.add("RESHAPE", index, [1]), [rest] * 2, axis=0)

    def sliced(begin, size):
        part = b.add("SLICE", items, begin, size, shape=(1, *items.shape[1:]))
        part.shape_signature = (-1, *items.shape[1:])
        return part

    before = sliced([0, 0, 0], vector(i, -1))
    after = sliced(vector(b.add("ADD", i, skipped), 0), [-1, -1, -1])
    joined = b.add("CONCATENATION", before, b.add("EXPAND_DIMS", item, 0), after, axis=0)
    joined.shape, joined.shape_signature = items.shape, (-1, *items.shape[1:])
    return joined


def recurrent(steps=5, room=5, skipped=1, looks_back=False):
    """A loop that stores each step's result in a list, as TensorFlow's converter writes it."""
    b, weights = Builder(), np.random.default_rng(0).standard_normal((8, 8), "f") / 4

    def step(b, i, items, state):
        state = b.add("TANH", b.add("FULLY_CONNECTED", state, weights))
        updated = stored_at(b, items, i, state, skipped)
        return [updated, b.add("ADD", state, b.add("GATHER", items, i)) if looks_back else state]

    start = [b.constant(np.ones((room, 2, 8), np.float32)), b.input((2, 8))]
    return b.model(*counted_loop(b, b.constant(steps), start, step))
