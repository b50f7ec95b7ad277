"""Baseline machine code, and the optimised code that replaces it."""

import threading

import numpy as np
import pytest

import pijit
from pijit.driver import background
from pijit.runtime import engine, linker

pytestmark = pytest.mark.usefixtures("default_policy")

X = np.random.default_rng(1).normal(size=5000)


def smooth(x):
    return (np.tanh(x) * np.exp(-x * x)).sum() + x[1:] - x[:-1]


def spin(x, n):
    for _ in range(n):
        x = x * 0.5 + 1
    return x


def finish_builds():
    for thread in threading.enumerate():
        if thread.name == background.THREAD_NAME:
            thread.join()


@pytest.fixture(autouse=True)
def linked(monkeypatch, tmp_path):
    """Whether each image that has been put in memory was baseline code."""
    found, link = [], linker.MachineCode.link
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(engine, "_SHORT_BUILD", 0)
    monkeypatch.setattr(
        linker.MachineCode, "link", lambda code: found.append(bool(code.source)) or link(code)
    )
    yield found
    finish_builds()


def test_optimised_code_takes_over_with_the_same_bits(linked, monkeypatch, native_runs):
    monkeypatch.setattr(background, "_QUIET", 0)
    compiled = pijit.jit(smooth)
    with background.compile_lock():
        first = compiled(X)
        assert linked == [True]
    finish_builds()
    assert linked == [True, False] and compiled(X).tobytes() == first.tobytes()
    assert first == pytest.approx(smooth(X)) and compiled.stats().native_builds == 1
    again = pijit.jit(smooth)
    assert again(X).tobytes() == first.tobytes() and again.stats().disk_hits == 1
    assert linked == [True, False, False] and native_runs() == 3


def test_code_that_has_died_is_not_optimised(linked):
    with background.compile_lock():
        assert pijit.jit(smooth)(X) == pytest.approx(smooth(X))
    finish_builds()
    assert linked == [True]


def test_a_call_of_unknown_length_waits_for_optimised_code(linked, native_runs):
    assert pijit.jit(spin)(1.0, 1000) == spin(1.0, 1000)
    assert linked == [False] and native_runs() == 1


def test_a_compile_does_not_wait_for_the_optimiser(linked, monkeypatch):
    began, may_end, store = threading.Event(), threading.Event(), engine._store_optimised
    compiled, seen = pijit.jit(spin), []

    def slowly(*args):
        if threading.current_thread().name == background.THREAD_NAME:
            seen.append((compiled(1.0, 9), compiled.stats().compiles))  # as a finaliser might
            began.set()
            seen.append(may_end.wait(60))
        return store(*args)

    monkeypatch.setattr(engine, "_store_optimised", slowly)
    kept = pijit.jit(smooth)
    assert kept(X) == pytest.approx(smooth(X)) and began.wait(60)
    assert compiled(1.0, 1000) == spin(1.0, 1000) and linked == [True, False]
    may_end.set()
    finish_builds()
    assert seen == [(spin(1.0, 9), 0), True] and linked == [True, False, False]
