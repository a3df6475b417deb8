"""Threads inside an inference, threads that share an engine, and forks."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.flow import accumulator

import ringlet
from ringlet import ExecutionError


def start_team(model, inputs, threads=2):
    before = set(threading.enumerate())
    engine = ringlet.compile(model, threads=threads)
    engine.run(*inputs)
    workers = set(threading.enumerate()) - before
    assert len(workers) == threads - 1
    return engine, workers


@pytest.mark.parametrize("threads", [2, 3])
def test_a_team_gives_the_same_bits(heavy, threads):
    model, inputs = heavy
    [expected] = ringlet.compile(model).run(*inputs)
    engine, _ = start_team(model, inputs, threads)
    for _ in range(20):
        engine.scramble()
        np.testing.assert_array_equal(engine.run(*inputs)[0], expected)
    np.testing.assert_array_equal(
        engine.run_batch([np.stack([x, x]) for x in inputs])[0][1], expected
    )


def test_a_team_does_without_threads_that_cannot_start(heavy, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    model, inputs = heavy
    [expected], engine = ringlet.compile(model).run(*inputs), ringlet.compile(model, threads=3)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(engine.run(*inputs)[0], expected)


def test_a_failure_in_any_thread_is_raised_and_forgotten(heavy):
    model, (x, rows) = heavy
    engine, _ = start_team(model, [x, rows])
    [expected] = engine.run(x, rows)
    for position in (0, 2047, 2048, 4095):
        with pytest.raises(ExecutionError, match="GATHER"):
            engine.run(x, np.where(np.arange(4096) == position, 10**6, rows))
        np.testing.assert_array_equal(engine.run(x, rows)[0], expected)


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="threads have no clocks")
def test_workers_sleep_when_idle_and_end_with_the_engine(heavy):
    engine, [worker] = start_team(*heavy)
    clock = time.pthread_getcpuclockid(worker.ident)
    before = time.clock_gettime(clock)
    time.sleep(0.3)
    assert time.clock_gettime(clock) - before < 0.02
    del engine
    worker.join(10)
    assert not worker.is_alive()


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_may_share_an_engine(heavy, threads):
    model, (x, rows) = heavy
    engine = ringlet.compile(model, threads=threads)
    expected = [engine.run(x * k, rows)[0] for k in range(4)]

    def agrees(k):
        return all(np.array_equal(engine.run(x * k, rows)[0], expected[k]) for _ in range(15))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(agrees, range(4)))


def test_threads_take_turns_with_state():
    shape = (1, 50_000)
    engine, ones = ringlet.compile(accumulator(shape, start=0)), np.ones(shape, np.float32)
    with ThreadPoolExecutor(4) as callers:
        totals = callers.map(lambda _: engine.run(ones)[0][0, -1], range(1000))
    assert sorted(totals) == list(range(1, 1001))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_engines_work_after_a_fork_even_in_mid_run(heavy, python, tmp_path):
    heavy[0].save(tmp_path / "heavy.tflite")
    accumulator().save(tmp_path / "state.tflite")
    script = """
        import os, signal, sys, threading, numpy as np, ringlet

        team, stateful = ringlet.compile(sys.argv[1], threads=2), ringlet.compile(sys.argv[2])
        inputs = [np.ones(port.shape, port.dtype.numpy) for port in team.inputs]
        [expected], held = team.run(*inputs), threading.Event()

        def stalling_samples():
            held.set()
            threading.Event().wait()
            yield

        threading.Thread(target=stateful.predict, args=[stalling_samples()], daemon=True).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(30)
            [total] = stateful.run([[1, 1, 1]])
            print(np.array_equal(team.run(*inputs)[0], expected), total[0, 0])
            print(threading.active_count(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(script, tmp_path / "heavy.tflite", tmp_path / "state.tflite") == "True 11.0\n2"
