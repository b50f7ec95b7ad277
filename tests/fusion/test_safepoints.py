"""A signal stops a long kernel soon, and leaves only what plain NumPy could have left.

The timers count this thread's own time, so a busy machine does not matter.
"""

import contextlib
import ctypes
import functools
import signal
import sys
import time

import numpy as np
import pytest

import pijit

DELAY = 0.01

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a timer of processor time")


@functools.cache
def timer():
    """Unlike those of `signal.setitimer`, it can send SIGINT."""
    made, event = ctypes.c_void_p(), (ctypes.c_int * 16)(0, 0, signal.SIGINT)
    clock = time.CLOCK_THREAD_CPUTIME_ID
    assert not ctypes.CDLL("librt.so.1").timer_create(clock, event, ctypes.byref(made))
    return functools.partial(ctypes.CDLL("librt.so.1").timer_settime, made, 0)


def interrupt_every(seconds):
    assert not timer()((ctypes.c_long * 4)(0, int(seconds * 1e9), 0, int(seconds * 1e9)), None)


@contextlib.contextmanager
def ctrl_c(handler=signal.default_int_handler):
    """Sends the real signal, again and again."""
    previous = signal.signal(signal.SIGINT, handler)
    try:
        interrupt_every(DELAY)
        yield
    finally:
        interrupt_every(0)
        signal.signal(signal.SIGINT, previous)


def once(signum, frame):
    interrupt_every(0)
    raise KeyboardInterrupt


def ones(*shape):
    return np.ones(shape, np.float32)


def warmed(function):
    compiled = pijit.jit(function, fullgraph=True, dynamic=True)
    compiled(ones(9), ones(3, 9), [])
    return compiled


def pairs(x):
    return np.exp(x[:, None] - x)


def total(x, out, log):
    return pairs(x).sum()


def greatest(x, out, log):
    return pairs(x).max()


def rows(x, out, log):
    return pairs(x).sum(axis=1)


def columns(x, out, log):
    return pairs(x).sum(axis=0)


def weighted(x, out, log):
    return x @ pairs(x)


def in_place(x, out, log):
    out[1] += pairs(x).sum(axis=1)
    return out[1]


KERNELS = [total, greatest, rows, columns, weighted, in_place]


@pytest.mark.parametrize("function", KERNELS)
def test_ctrl_c_stops_a_kernel_that_would_take_minutes(function):
    compiled, x, out = warmed(function), ones(400_000), ones(3, 400_000)
    began = time.thread_time()
    with pytest.raises(KeyboardInterrupt), ctrl_c(once):
        compiled(x, out, [])
    assert time.thread_time() - began < DELAY + 0.2
    assert (out == 1).all()


@pytest.mark.parametrize("function", KERNELS)
def test_neither_threads_nor_a_handler_that_returns_change_a_result(function, monkeypatch):
    """The elements repeat, so the oracle needs no huge array."""
    few, copies, calls = np.float32([0.5, 0.25, 2.0]), 4000, []
    compiled, x = warmed(function), np.tile(few, copies)
    with ctrl_c(lambda *_: calls.append(None)):
        found = compiled(x, 0 * ones(3, len(x)), [])
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")
    assert calls
    assert found.tobytes() == compiled(x, 0 * ones(3, len(x)), []).tobytes()
    wanted = function(few, 0 * ones(3, 3), [])
    if function is not greatest:
        wanted = wanted * copies**2 if function is total else np.tile(wanted, copies) * copies
    np.testing.assert_allclose(found, wanted, rtol=1e-3)


def squashed(x):
    return np.exp(-np.exp(-np.exp(-np.exp(-np.exp(-np.exp(-np.exp(-x)))))))


def overwrites(x, out, log):
    out[1, ::2] = squashed(squashed(out[1, ::2]))


def test_a_long_kernel_puts_back_what_it_overwrote(monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "1")
    compiled, out = warmed(overwrites), ones(3, 8_000_000)
    with pytest.raises(KeyboardInterrupt), ctrl_c(once):
        compiled(ones(9), out, [])
    assert (out == 1).all()


def test_a_handler_sees_no_array_half_written(monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "1")
    compiled, out, seen = warmed(overwrites), ones(3, 8_000_000), []

    def look(signum, frame):
        interrupt_every(0)
        seen.append((out == 1).all())

    with ctrl_c(look):
        compiled(ones(9), out, [])
    overwrites(None, wanted := ones(3, 2), [])
    assert seen and all(seen)
    assert np.abs(out.reshape(3, -1, 2) - wanted[:, None]).max() < 1e-6


def overwrites_some(x, out, log):
    np.copyto(out[1], squashed(squashed(out[1])), where=out[0] > 0)


@pytest.mark.parametrize("function", [overwrites, overwrites_some])
def test_nothing_is_put_back_that_someone_else_may_be_using(function, monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "1")
    out = ones(2, 8_000_000)
    if function is overwrites:
        out = np.frombuffer(bytearray(out), np.float32).reshape(2, -1)
    compiled = pijit.jit(function, fullgraph=True)
    compiled(ones(9), out, [])
    out[1] = 1
    with pytest.raises(KeyboardInterrupt), ctrl_c(once):
        compiled(ones(9), out, [])
    assert (out[1, ::2] < 1).all()


def decays(x, out, log):
    for _ in range(len(x)):
        x[:] = squashed(x)


def test_a_loop_that_runs_in_tiles_takes_fewer_iterations_at_once_on_larger_arrays():
    compiled, x = warmed(decays), ones(8_000_000)
    began = time.thread_time()
    with pytest.raises(KeyboardInterrupt), ctrl_c(once):
        compiled(x, ones(3, 9), [])
    assert time.thread_time() - began < DELAY + 0.2
    assert np.ptp(x) == 0


class Noted:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, kind, error, traceback):
        self.log.append(kind)


def caught(x, out, log):
    step = x * 2
    try:
        out[0] = 1
        out[1] += squashed(pairs(step)).sum(axis=1)
    except KeyboardInterrupt:
        log.append(step.sum() / len(x))
        raise


def managed(x, out, log):
    out[0] = 1
    with Noted(log):
        return squashed(pairs(x)).sum()


def before_a_handler(x, out, log):
    out[0] = 1
    out[1] = squashed(pairs(x)).sum(axis=1)
    return managed(x, out, log)


def after_a_handler(x, out, log):
    try:
        out[0] = x
    except KeyboardInterrupt:
        log.append("caught")
    return squashed(pairs(x)).sum()


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (caught, [2.0]),
        (managed, ["enter", KeyboardInterrupt]),
        (before_a_handler, []),
        (after_a_handler, []),
    ],
)
def test_just_the_handlers_around_a_stopped_kernel_run(function, wanted):
    compiled, x, out, log = warmed(function), ones(16_000), 0 * ones(3, 16_000), []
    began = time.thread_time()
    with pytest.raises(KeyboardInterrupt) as raised, ctrl_c(once):
        compiled(x, out, log)
    assert time.thread_time() - began < DELAY + 0.2
    assert function.__name__ in [entry.name for entry in raised.traceback]
    assert log == wanted
    assert out.sum(axis=1).tolist() == [len(x), 0, 0]
