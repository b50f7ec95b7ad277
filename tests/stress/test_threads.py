"""Compiled code among other threads, and under Ctrl-C."""

import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pijit


def mixed(a, n):
    seen, total = [], 0
    for i in range(n):
        total += int((a * i + 1).sum())
        seen.append(total)
    try:
        return seen, a[n], a + total % 7
    except IndexError:
        return seen, None, a


def test_sixteen_threads_compile_and_call_one_function(is_long, native_runs):
    compiled, barrier = pijit.jit(mixed), threading.Barrier(16)

    def work(number):
        a = np.arange(5 + number % 2 * 300_000, dtype=(float, int)[number % 4 // 2])
        barrier.wait()
        for turn in range(400 if is_long else 12):
            got, wanted = compiled(a, turn % 8), mixed(a, turn % 8)
            assert got[:2] == wanted[:2]
            assert np.array_equal(got[2], wanted[2])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert native_runs() >= 16
    assert compiled.stats().compiles < 16


def spin(a, n):
    state = 1
    for _ in range(n):
        state = (state * 48271 + 11) % 2147483647
    return state


def nested(a, n):
    total = 0.0
    for _ in range(n):
        for i in range(3):
            total = total * 0.5 + a[i]
    return total


def counted(a, n):
    i = total = 0
    while i < n:
        i += 1
        total = total * 0.5 + 1.0
    return total


def sweeps(a, n):
    for _ in range(n):
        a[1:-1] = np.sqrt(a[2:] + a[:-2])
    return a[1]


def summed(a, n):
    return sum(i % 7 * 0.5 for i in range(n))


def forks(a, n):
    return 1 if n < 2 else forks(a, min(n, 80) - 1) + forks(a, min(n, 80) - 2)


def all_pairs(a, n):
    """A kernel runs to its end, as a ufunc does. Each of these takes milliseconds."""
    b = a[:2000]
    for _ in range(n):
        b = np.sin(b[:, None] - b).sum(axis=1)
    return b


ENDLESS = [spin, nested, counted, sweeps, summed, forks, all_pairs]


def warmed(function):
    compiled, a = pijit.jit(function, dynamic=True), np.ones(400_000)
    for n in (4, 5):
        compiled(a, n)
    return compiled, a


@pytest.mark.parametrize("function", ENDLESS)
def test_ctrl_c_is_answered_soon(function):
    """The clock is this thread's own, so a busy machine does not matter."""
    compiled, a = warmed(function)
    arguments = a, 4 * 10**9
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    began = time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt) as raised:
            compiled(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.thread_time() - began < 0.05 + 0.2
    assert function.__name__ in [frame.name for frame in traceback.extract_tb(raised.tb)]
    assert np.allclose(compiled(np.ones(400_000), 5), function(np.ones(400_000), 5))


@pytest.mark.parametrize("function", [sweeps, all_pairs])
def test_ctrl_c_among_kernels_always_names_the_function_once(function):
    compiled, a = warmed(function)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(20):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            with pytest.raises(KeyboardInterrupt) as raised:
                compiled(a, 4 * 10**9)
            names = [frame.name for frame in traceback.extract_tb(raised.tb)]
            assert names.count(function.__name__) == 1
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


class Flag:
    is_set = False


STOP = False


def waits_for_an_element(a, flag, items):
    while a[0] == 0:
        pass


def waits_for_an_attribute(a, flag, items):
    while not flag.is_set:
        pass


def waits_for_a_list(a, flag, items):
    while not items:
        pass


def waits_for_a_global(a, flag, items):
    while not STOP:
        pass


@pytest.mark.parametrize(
    "function", [waits_for_an_element, waits_for_an_attribute, waits_for_a_list, waits_for_a_global]
)
def test_a_loop_lets_another_thread_run_and_sees_what_it_did(function, monkeypatch):
    compiled, a, flag, items = pijit.jit(function), np.zeros(1), Flag(), []
    waiter = threading.Thread(target=compiled, args=(a, flag, items), daemon=True)
    waiter.start()
    while waiter.is_alive() and not compiled.stats().native_builds + compiled.stats().disk_hits:
        time.sleep(0.01)
    for _ in range(5):
        time.sleep(0.005)
    a[0], flag.is_set = 1, True
    items.append(1)
    monkeypatch.setitem(globals(), "STOP", True)
    waiter.join(20)
    assert not waiter.is_alive()
