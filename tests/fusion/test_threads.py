"""The thread pool changes no result, and survives other callers and a fork."""

import contextlib
import ctypes
import os
import platform
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pijit
from pijit.errors import Error


def totals(x):
    return x.sum(), x.sum(0), x.sum(1), x[:, 0] @ x, np.sin(x), x.argmax()


@pytest.fixture(scope="module")
def matrix():
    return np.random.default_rng(0).normal(size=(1203, 777))


@pytest.fixture(scope="module")
def fused(fuse, matrix):
    return fuse(totals, matrix)


def bits(results):
    return [result.tobytes() for result in results]


def test_results_are_the_same_for_any_number_of_threads(fused, matrix, monkeypatch):
    seen = []
    for threads in ("1", "2", "3", "7"):
        monkeypatch.setenv("PIJIT_NUM_THREADS", threads)
        seen.append(bits(fused(matrix)))
    assert all(results == seen[0] for results in seen)


def test_callers_in_several_threads(fused, matrix, monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")
    wanted = bits(fused(matrix))
    with ThreadPoolExecutor(4) as callers:
        assert all(bits(found) == wanted for found in callers.map(fused, [matrix] * 12))


def test_a_forked_child_has_a_pool_of_its_own(fused, matrix, monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "2")
    wanted = bits(fused(matrix))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os._exit(bits(fused(matrix)) != wanted)
    assert os.waitpid(child, 0)[1] == 0


def test_a_warning_in_any_thread_is_reported(fuse, monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "4")
    x = np.ones(2_000_000)
    x[-1] = 0
    reciprocal = fuse(lambda x: 1 / x, x)
    for _ in range(5):
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            reciprocal(x)


def test_a_bad_thread_count_is_an_error(fused, matrix, monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "many")
    with pytest.raises(Error, match="PIJIT_NUM_THREADS"):
        fused(matrix)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_threads_start_with_the_first_large_kernel():
    script = """if True:
        import os, numpy as np, pijit
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        pijit.jit(lambda x: np.exp(x) + x)(np.ones(100))
        assert count() == before
        pijit.jit(lambda x: np.exp(x) + x)(np.ones(1_000_000))
        assert count() == before + 2
    """
    settings = {**os.environ, "PIJIT_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True)


@contextlib.contextmanager
def control_bits(bits):
    """Sets bits of this thread's MXCSR, which is the last word of glibc's `fenv_t`."""
    library, words = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    library.fegetenv(words)
    library.fesetenv((ctypes.c_uint32 * 8)(*words[:7], words[7] | bits))
    try:
        yield
    finally:
        library.fesetenv(words)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets MXCSR")
@pytest.mark.parametrize(("bits", "exits"), [(0x8000, 0), (0x6000, 5)], ids=["flush", "truncate"])
def test_every_thread_follows_the_caller_s_floating_point_mode(monkeypatch, bits, exits):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "4")
    third, x = pijit.jit(lambda x: x / 3.0), np.linspace(3e-308, 4e-308, 4_000_000)
    before = third(x)
    with control_bits(bits):
        expected = (x / 3.0).tobytes()
        assert all(third(x).tobytes() == expected for _ in range(5))
    assert expected != before.tobytes() and third.stats().side_exits == exits
