"""What is asked of one mutated model."""

import contextlib
import tempfile
import warnings

import numpy as np

import ringlet
from fuzzing.guards import Guards
from fuzzing.mutations import awkward_values, damage, mutate, pick
from ringlet.storage import to_bytes
from ringlet.targets import available_isas

STAGES = ("tried", "loaded", "verified", "compiled", "ran", "quantized", "optimized", "exported")
# Larger models are only compiled: honest work on them would look like a hang.
_MOST_ELEMENTS, _MOST_CYCLES = 1 << 22, 1e9
_STRUCTURAL = ("graph", "operand-count", "type", "rank", "shape", "option", "limit")


def mutant(rng, seeds, kinds):
    """A file, or None if neither format can hold the model."""
    model = pick(rng, pick(rng, seeds)).copy()
    is_damaged = not kinds and rng.random() < 0.15
    if not is_damaged:
        mutate(rng, model, kinds)
    for format in rng.permutation(["circle", "tflite"]).tolist():
        with contextlib.suppress(ringlet.RingletError):
            content = to_bytes(model, format)
            return damage(rng, content) if is_damaged else content
    return None


def attempt(rng, content, is_wanted):
    """Yields each stage that the file passes. Only a RingletError may stop it.

    `is_wanted(stage, model)` says whether to go on to "verified", and to "compiled".
    """
    with contextlib.suppress(ringlet.RingletError), warnings.catch_warnings(action="error"):
        model = ringlet.load(content)
        yield "loaded"
        if not is_wanted("verified", model):
            return
        if rng.random() < 0.2:
            with contextlib.suppress(ringlet.RingletError):
                to_bytes(model, pick(rng, ("circle", "tflite")))
        dtype = pick(rng, ("int8", "int16x8", "uint8", "int16"))
        target = pick(rng, ("tflite", "tflite-micro", "one"))
        faults = ringlet.verify(model, dtype=pick(rng, (None, dtype)), target=target)
        if any(each.severity == "error" and each.code in _STRUCTURAL for each in faults):
            return
        yield "verified"
        if not is_wanted("compiled", model):
            return
        inputs = yield from _compile_and_run(rng, model)
        if inputs:
            yield from _transform(rng, model, inputs, dtype)


def _transform(rng, model, inputs, dtype):
    """Now and then, as each of these compiles several times."""
    draw = rng.random()
    if draw < 0.2:
        samples = {name: _as_sample(rng, values) for name, values in inputs.items()}
        result = ringlet.quantize(model, samples, dtype=dtype, fast=rng.random() < 0.7)
        yield "quantized"
        list(_compile_and_run(rng, ringlet.load(to_bytes(result, "circle"))))
    elif draw < 0.3:
        ringlet.optimize(model)
        yield "optimized"
    elif draw < 0.37:
        with tempfile.TemporaryDirectory() as folder:
            target = pick(rng, ("c", "cortex-m4", "cortex-m55"))
            ringlet.export(model, folder, name="net", target=target)
        yield "exported"


def _compile_and_run(rng, model):
    """Yields the stages, and returns the inputs by name if it ran."""
    with Guards(at_end=rng.random() < 0.7) as guards:
        engine = ringlet.compile(model, isa=pick(rng, available_isas()), cache=False)
        yield "compiled"
        if not _is_small(model, engine):
            return None
        inputs = [awkward_values(rng, port.shape, port.dtype) for port in engine.inputs]
        _run(engine, list(map(guards.holding, inputs)), guards)
        yield "ran"
    return {port.name: values for port, values in zip(engine.inputs, inputs, strict=True)}


def _as_sample(rng, values):
    """Mostly tame, or nearly every calibration would end at an infinity."""
    if values.dtype.kind == "f" and rng.random() < 0.8:
        values = np.nan_to_num(values).clip(-4, 4)
    return np.asarray(values)[np.newaxis]


def _is_small(model, engine):
    sizes = [np.prod(port.shape, dtype=float) for port in engine.inputs + engine.outputs]
    sizes += [tensor.size for tensor in model.main.used_tensors()]
    is_quick = engine._runner.cycles < _MOST_CYCLES
    return is_quick and max(engine.arena_bytes // 8, *sizes, 0) < _MOST_ELEMENTS


def _run(engine, inputs, guards):
    """Twice, with different junk in the arena."""
    given, results = [each.tobytes() for each in inputs], []
    for junk in (0xDB, 0x3C):
        guards.scramble(junk)
        engine.reset()
        try:
            results.append([each.tobytes() for each in engine.run(*inputs)])
        finally:
            guards.check()
    assert results[0] == results[1], "a result depends on what the arena held before"
    assert given == [each.tobytes() for each in inputs], "an input was changed"
