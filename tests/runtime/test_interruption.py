"""Ctrl-C stops generated code, and the engine works afterwards."""

import signal
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support.flow import counted_loop

import ringlet
from ringlet import Builder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no timer for signals")

SIDE = 256
IDENTITY = np.eye(SIDE, dtype=np.float32)
# Each job here takes at least several times as many seconds of CPU if nothing stops it.
MOST_SECONDS = 2


@contextmanager
def signalled(handler, seconds=0.2):
    """After so much CPU time, which does not depend on what else the machine does."""
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def assert_stops(job):
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
        job()
    # Workers that went on would add to the time.
    time.sleep(0.1)
    stopped = time.process_time()
    time.sleep(0.1)
    assert stopped - start < MOST_SECONDS and time.process_time() - stopped < 0.02


def loop(is_on_host=False):
    def step(b, i, x, codes):
        product = b.add("FULLY_CONNECTED", x, IDENTITY)
        return [product, b.add("UNIQUE", codes)[0] if is_on_host else codes]

    b = Builder()
    count, x = b.input([], "int32"), b.input([SIDE, SIDE])
    return b.model(counted_loop(b, count, [x, b.constant([4, 4])], step)[0])


def products(side, count):
    """Few bytes of input and of memory, and much work."""
    b = Builder()
    x = b.add("FILL", [side, side], b.input([]))
    for _ in range(count):
        x = b.add("BATCH_MATMUL", x, x)
    return b.model(b.add("SUM", x, [0, 1]))


def samples(counts):
    return [np.int32(counts), np.stack([IDENTITY] * len(counts))]


ENDLESS = 30_000
CALLS = {
    "run": lambda engine: engine.run(ENDLESS, IDENTITY),
    "run_batch": lambda engine: engine.run_batch(samples([ENDLESS])),
    "time_layers": lambda engine: engine.time_layers([ENDLESS, IDENTITY]),
    "predict": lambda engine: engine.predict(
        dict(zip([port.name for port in engine.inputs], samples([ENDLESS] * 3), strict=True))
    ),
}


@pytest.mark.parametrize("is_on_host", [False, True])
@pytest.mark.parametrize("call", CALLS)
def test_a_loop_stops(call, is_on_host):
    engine = ringlet.compile(loop(is_on_host), threads=2)
    engine.run(3, IDENTITY)
    assert_stops(lambda: CALLS[call](engine))
    np.testing.assert_array_equal(engine.run(2, IDENTITY)[0], IDENTITY)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("side", "count"), [(8192, 1), (2048, 60)])
def test_long_layers_and_many_layers_stop(side, count, threads):
    engine = ringlet.compile(products(side, count), threads=threads)
    assert_stops(lambda: engine.run(0.0))


@pytest.mark.parametrize("threads", [1, 2])
def test_many_short_samples_stop(threads):
    engine = ringlet.compile(products(256, 1), threads=threads)
    assert_stops(lambda: engine.run_batch(np.ones(100_000, np.float32)))
    assert engine.run(1.0)[0] == 256**3


@pytest.mark.parametrize("threads", [1, 2])
def test_a_handler_that_returns_changes_no_result(threads):
    engine, handled = ringlet.compile(products(3072, 1), threads=threads), []
    with signalled(lambda *_: handled.append(True), 0.02):
        [total] = engine.run(0.5)
    assert handled and total == pytest.approx(3072**3 / 4, rel=1e-3)


def test_python_can_exit_while_a_daemon_thread_loops(python, tmp_path):
    loop().save(path := tmp_path / "loop.tflite")
    script = """
        import sys, threading, time, numpy as np, ringlet

        inputs = 1_000_000, np.eye(256, dtype=np.float32)
        threading.Thread(target=ringlet.compile(sys.argv[1]).run, args=inputs, daemon=True).start()
        time.sleep(0.3)
        print("leaving")
    """
    assert python(script, path) == "leaving"
