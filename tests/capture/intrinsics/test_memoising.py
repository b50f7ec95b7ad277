"""Functions under `functools.cache`, whose cache compiled and plain callers share."""

import functools

import numpy as np
import pytest

import pijit
from pijit.driver.policy import Policy
from pijit.tools.compare import difference


@pytest.fixture
def shares(native_runs, monkeypatch):
    """Compares results and counts, from an empty cache and then from what the calls left."""
    monkeypatch.setattr(Policy, "repays", lambda *_: True)

    def history(function, cached, calls):
        cached.cache_clear()
        found = []
        for args in calls:
            try:
                found.append(function(*args))
            except (ArithmeticError, TypeError) as error:
                found.append(error)
            found.append(tuple(cached.cache_info()))
        return found

    def check(function, cached, *calls):
        compiled, runs = pijit.jit(function), native_runs()
        wanted = history(function, cached, calls)
        for _ in range(2):
            assert difference(wanted, history(compiled, cached, calls)) is None
        assert native_runs() > runs

    return check


def test_hits_and_misses_are_native_and_counted(shares):
    @functools.cache
    def weight(k):
        return 1 / (k - 30)

    def total(n):
        found = 0.0
        for i in range(3 * n):
            found += weight(i % n) * i
        return found

    shares(total, weight, (10,), (20,), (40,), (20,))
    ir = pijit.explain(total, 10).ir
    assert "cache_count" in ir and "role='program'" not in ir


def test_recursion_through_the_cache(shares):
    @functools.cache
    def routes(a, b):
        return routes(a - 1, b) + routes(a, b - 1) if a and b else 1

    def across(n):
        return routes(n, n)

    shares(across, routes, (6,), (9,), (40,))  # the last is beyond 64 bits


def test_keys_are_those_of_the_wrapper(shares):
    @functools.cache
    def echo(x):
        return x

    def twice(x):
        return echo(x), echo(x * 1)

    keys = 1, 1.0, True, np.int64(1), (1,), "a", 0.0, -0.0, float("nan"), []
    shares(twice, echo, *((key,) for key in keys))


def test_a_cached_array_is_one_object(shares):
    @functools.cache
    def scratch(n):
        return np.zeros(n)

    def bump(n):
        for i in range(6):
            scratch(n + i % 2)[0] += i
        return scratch(n).copy(), scratch(n) is scratch(n)

    shares(bump, scratch, (2,), (3,))


def test_another_kind_of_cache_is_not_taken_for_it():
    def half(k):
        return k / 2

    def total(cached):
        return sum([cached(i % 5) + cached(2.0) + cached(2) for i in range(20)])

    compiled = pijit.jit(total)
    for options in ((None,), (None,), (3,), (None, True), (0,)):
        ours, theirs = (functools.lru_cache(*options)(half) for _ in range(2))
        assert compiled(ours) == total(theirs)
        assert ours.cache_info() == theirs.cache_info()
    assert compiled.stats().compiles
