"""An engine on OpenCL: launches, state, errors, batches, precision, and what stays on the host."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import flow
from support.corpus import CORPUS, needs_corpus
from support.devices import device
from support.differential import assert_same, random_inputs, random_values

import ringlet
from ringlet import Builder, ExecutionError, OptionError, Quantization
from ringlet.cli import main
from ringlet.opencl import compiling, driver
from ringlet.opencl.plan import Plan
from ringlet.runtime import stages

GPU = "opencl-as-gpu"


def on(name, model, **options):
    return ringlet.compile(model, device=device(name), **options)


def plan(engine):
    return Plan.decoded(engine._runner._program.code)


def small_network(rng):
    b = Builder()
    weights = random_values(rng, (8, 3, 3, 3), "float32") / 4
    x = b.add("CONV_2D", b.input((1, 12, 12, 3)), weights, weights[:, 0, 0, 0])
    x = b.add("DEPTHWISE_CONV_2D", b.add("RELU", x), weights.T[:1], weights[:, 1, 1, 1])
    return b.model(b.add("FULLY_CONNECTED", x, random_values(rng, (5, x.size), "float32") / 30))


def test_predict_runs_batches_and_threads_share_an_engine():
    rng = np.random.default_rng(0)
    model, samples = small_network(rng), random_values(rng, (70, 12, 12, 3), "float32")
    engine, expected = on(GPU, model), ringlet.compile(model).predict(samples)
    assert engine._runner.batch == 64
    assert_same(engine.predict(samples), expected)
    with ThreadPoolExecutor(3) as pool:
        single = list(pool.map(lambda x: engine.run(x[None])[0][0], samples[:12]))
    assert_same(np.stack(single), expected[:12])


def test_half_precision_is_opt_in_and_within_its_tolerance():
    rng = np.random.default_rng(0)
    model = small_network(rng)
    inputs, full, half = random_inputs(rng, model), on(GPU, model), on(GPU, model, half=True)
    [exact], [rounded] = full.run(*inputs), half.run(*inputs)
    assert_same(rounded, exact, tolerance=2e-3)
    assert not np.array_equal(rounded, exact)
    assert half.arena_bytes < 0.7 * full.arena_bytes
    with pytest.raises(OptionError, match="half is for OpenCL"):
        ringlet.compile(model, half=True)


def test_a_larger_gpu_gets_more_tiles():
    rng, b = np.random.default_rng(0), Builder()
    weights = random_values(rng, (64, 32), "float32")
    model = b.model(b.add("FULLY_CONNECTED", b.input((256, 32)), weights))
    inputs = random_inputs(rng, model)
    engines = [ringlet.compile(model, device=replace(device(GPU), compute_units=n)) for n in (1, 8)]
    few, many = (plan(engine).steps[-1].size for engine in engines)
    assert 256 <= few < 1024 <= many
    assert_same(engines[1].run(*inputs)[0], engines[0].run(*inputs)[0])


def test_a_second_engine_is_not_compiled(monkeypatch):
    rng = np.random.default_rng(0)
    model = small_network(rng)
    inputs = random_inputs(rng, model)
    first = on(GPU, model).run(*inputs)
    monkeypatch.setattr(compiling, "compile_graph", None)
    assert_same(on(GPU, model).run(*inputs)[0], first[0], tolerance=0)
    with pytest.raises(TypeError):
        ringlet.compile(model, device=replace(device(GPU), driver="another"))


def test_large_loops_and_branches_are_launched_by_the_host():
    b = Builder()
    x, count = b.input((200, 300)), b.input((), "int32")
    branches = {
        f"{key}_subgraph": flow.subgraph([x], lambda b, x, name=name: b.add(name, x, 2.0))
        for key, name in (("then", "ADD"), ("else", "MUL"))
    }

    def step(b, i, x):
        return [b.add("IF", b.add("LESS", i, 2), x, **branches)]

    engine = on(GPU, b.model(*flow.counted_loop(b, count, [x], step)))
    assert sum(not step.kernel for step in plan(engine).steps) == 4
    values = random_values(np.random.default_rng(0), x.shape, "float32")
    assert_same(engine.run(values, 0)[0], values)
    assert_same(engine.run(values, 5)[0], (values + 2 + 2) * 8)


def test_the_steps_of_a_large_recurrent_layer_are_launches():
    rng, b = np.random.default_rng(0), Builder()
    weights = [random_values(rng, shape, "float32") / 30 for shape in ((384, 4), (384, 384), 384)]
    state = b.variable((1, 384))
    model = b.model(b.add("UNIDIRECTIONAL_SEQUENCE_RNN", b.input((1, 5, 4)), *weights, state))
    engine, host, inputs = on(GPU, model), ringlet.compile(model), random_inputs(rng, model)
    assert not all(step.kernel for step in plan(engine).steps)
    for _ in range(2):
        assert_same(engine.run(*inputs)[0], host.run(*inputs)[0])


def test_state_is_shared_by_signatures_and_can_be_reset():
    engine, ones = on("opencl", flow.accumulator()), np.ones((1, 3), np.float32)
    assert engine.predict(np.ones((3, 3)))[:, 0].tolist() == [11, 12, 13]
    assert engine.signature("peek").run(2 * ones)[0].tolist() == [[26] * 3]
    engine.reset()
    assert engine.run(ones)[0].tolist() == [[11] * 3]


def transfers(monkeypatch, direction):
    """Collects their sizes in bytes."""
    sizes, transfer = [], getattr(driver.Memory, direction)

    def counted(memory, places):
        sizes.extend(array.nbytes for array, _ in places)
        return transfer(memory, places)

    monkeypatch.setattr(driver.Memory, direction, counted)
    return sizes


def test_state_stays_on_the_device(monkeypatch):
    engine, ones = on("opencl", flow.accumulator()), np.ones((1, 3), np.float32)
    engine.run(ones)
    writes, reads = transfers(monkeypatch, "write"), transfers(monkeypatch, "read")
    engine.scramble()
    assert engine.run(ones)[0].tolist() == [[12] * 3]
    # The input or the output, and the status.
    assert sorted(writes) == sorted(reads) == [4, ones.nbytes]


def test_state_passes_between_the_device_and_the_host():
    b = Builder()
    x, total = b.input((3,)), b.add("VAR_HANDLE", shared_name="total")

    def divide(b):
        handle = b.add("VAR_HANDLE", shared_name="total")
        old = b.add("READ_VARIABLE", handle, shape=(3,))
        b.add("ASSIGN_VARIABLE", handle, b.add("FLOOR_DIV", old, 2.0))
        return old

    b.add("ASSIGN_VARIABLE", total, b.add("ADD", x, b.add("READ_VARIABLE", total, shape=(3,))))
    branch, condition = flow.subgraph([], divide), b.input((), "bool")
    model = b.model(b.add("IF", condition, then_subgraph=branch, else_subgraph=branch))
    engine = ringlet.compile(model, device=replace(device(GPU), has_float64=False))
    inputs = [np.float32([8, 16, 32]), np.array(True)]
    assert [engine.run(*inputs)[0][0] for _ in range(3)] == [8, 12, 14]
    assert hosted(engine, inputs) == ["IF"]


def test_a_failure_names_its_operator_and_spoils_nothing():
    b, table = Builder(), np.arange(12, dtype=np.int32).reshape(4, 3)
    indices = b.add("ABS", b.input((-1,), "int32"))
    engine = on(GPU, b.model(b.add("GATHER", table, indices)))
    good = np.arange(900, dtype=np.int32) % 4
    with pytest.raises(ExecutionError, match=r"operator 1 \(GATHER\)"):
        engine.run(np.where(np.arange(900) == 777, 2**30, good).astype(np.int32))
    assert_same(engine.run(good)[0], table[good])


def hosted(engine, inputs):
    engine.time_layers(inputs)
    return [name for layer in engine.layers if layer.is_on_host for name in layer.operators]


def partly_hosted_model():
    b = Builder()
    x = b.add("FLOOR_DIV", b.add("ABS", b.input((9,))), 0.3)
    codes = b.add("QUANTIZE", x, dtype="int8", quant=Quantization(0.7))
    constant = b.add("NEG", np.float32([1, 2]))
    return b.model(b.add("ADD", codes, codes), b.add("GREATER", x, 9.0), constant)


@pytest.mark.parametrize("lack", ["has_float64", "has_exact_division", "has_subnormals"])
def test_what_a_device_cannot_compute_exactly_runs_on_the_host(lack):
    model, inputs = partly_hosted_model(), [np.linspace(-9, 9, 9, dtype="f")]
    lacking = replace(device(GPU), **{lack: False})
    engine = ringlet.compile(model, device=lacking)
    assert_same(engine.run(*inputs)[0], ringlet.compile(model).run(*inputs)[0])
    on_device = {"FLOOR_DIV": lacking.has_float64, "GREATER": lacking.has_subnormals}
    assert hosted(engine, inputs) == [name for name in on_device if not on_device[name]]


def test_a_model_with_layers_on_the_host_is_batched_and_cached(monkeypatch):
    model, lacking = partly_hosted_model(), replace(device(GPU), has_float64=False)
    samples = random_values(np.random.default_rng(0), (65, 9), "float32") * 4
    expected = ringlet.compile(model).run_batch(samples)
    ringlet.compile(model, device=lacking).run(samples[0])
    monkeypatch.setattr(compiling, "compile_graph", None)
    monkeypatch.setattr(stages, "compile_graph", None)
    writes = transfers(monkeypatch, "write")
    actual = ringlet.compile(model, device=lacking).run_batch(samples)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs)
    assert writes.count(64 * samples[0].nbytes) == 2


def test_bench_lists_what_runs_on_the_host(tmp_path, capsys):
    b, path, name = Builder(), tmp_path / "where.tflite", f"opencl:{device('opencl').number}"
    b.model(b.add("WHERE", b.add("GREATER", b.input((9,), "int32"), 0))).save(path)
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(path), "--device", name, "--runs", "2", "--brief"])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["on", "the", "host", "WHERE"] in lines


def test_a_model_that_does_not_fit_is_refused():
    small = replace(device(GPU), largest_buffer_bytes=20_000)
    with pytest.raises(ExecutionError, match=r"weights take [\d,]+ bytes.*at most 20,000"):
        ringlet.compile(small_network(np.random.default_rng(0)), device=small)


def test_devices_are_listed_and_a_wrong_one_is_refused(capsys):
    first = device("opencl")
    with pytest.raises(SystemExit, match="0"):
        main(["devices", "--json"])
    assert json.loads(capsys.readouterr().out)["opencl"][0]["name"] == first.name
    with pytest.raises(OptionError, match="opencl:0"):
        ringlet.compile(flow.accumulator(), device="opencl:99")


def python(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.stderr


def test_without_a_driver_or_the_package_the_error_says_what_to_install(tmp_path):
    script = "import ringlet; ringlet.compile(b'', device='opencl')"
    device("opencl")
    assert "apt install pocl-opencl-icd" in python(script, OCL_ICD_VENDORS=str(tmp_path))
    assert "install pyopencl" in python(f"import sys; sys.modules['pyopencl'] = None; {script}")


def test_a_forked_process_gets_an_error_and_does_not_hang(monkeypatch):
    engine = on("opencl", flow.accumulator())
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(ExecutionError, match="after a fork"):
        engine.run(np.ones((1, 3), np.float32))


@needs_corpus
@pytest.mark.parametrize(("stem", "name"), [("kws_ref_model", GPU), ("ad01_int8", "opencl")])
def test_published_models_give_the_hosts_bits_in_few_launches(stem, name):
    model = ringlet.load(CORPUS / "mlperf-tiny" / f"{stem}.tflite")
    model.main.outputs.append(model.main.nodes[-2].outputs[0])
    inputs, engine = random_inputs(np.random.default_rng(0), model), on(name, model)
    for ours, theirs in zip(engine.run(*inputs), ringlet.compile(model).run(*inputs), strict=True):
        assert_same(ours, theirs)
    assert len(plan(engine).steps) <= 2 * len(model.main.nodes)
