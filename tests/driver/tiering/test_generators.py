"""A real generator runs natively from one `yield` to the next, and stays what it was."""

import gc
import inspect
import itertools
import traceback
import weakref

import numpy as np
import pytest

import pijit
from pijit.driver.tiering import budget, tier

pytestmark = pytest.mark.usefixtures("default_policy")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(tier, "_LONG", 0.002)
    monkeypatch.setattr(budget.Budget, "wait_to_build", lambda *_: 0)


def orbit(start, log):
    point, scale = start, 1
    try:
        for step in itertools.count():
            for _ in range(6):
                point = np.sqrt(point * point + step) * 0.5
            if step == 90:
                late = "bound"
            scale = max(scale, (yield point, 3 * scale) or 0)
            scale += 0 // (scale - 77)
    except KeyError:
        log.append(late)
    finally:
        log.append(step)
    yield None
    return scale


def drive(generator, count):
    found = [next(generator), *map(generator.send, [None, 2, 5] * count)]
    return [(point.tolist(), scale) for point, scale in found]


def test_it_is_sent_to_looked_at_and_thrown_into(native_runs):
    def use(function):
        generator = function(np.arange(3.0), log := [])
        found = drive(generator, 100)
        variables = repr(sorted(inspect.getgeneratorlocals(generator).items()))
        found += generator.gi_frame.f_lineno, variables, generator.send(2**62)[1]
        found += generator.send(None)[1], generator.throw(KeyError)
        with pytest.raises(StopIteration) as stop:
            next(generator)
        return found, log, stop.value.value

    assert use(pijit.jit(orbit)) == use(orbit) and native_runs() > 200


def test_an_error_in_a_stretch_has_the_same_traceback(native_runs):
    def use(function):
        generator = function(np.arange(3.0), log := [])
        drive(generator, 50)
        with pytest.raises(ZeroDivisionError) as caught:
            generator.send(77)
        return [(each.name, each.lineno) for each in traceback.extract_tb(caught.tb)[1:]], log

    assert use(pijit.jit(orbit)) == use(orbit) and native_runs() > 50


def test_it_outlives_its_function_and_is_closed_when_dropped():
    generator = pijit.jit(orbit)(np.arange(3.0), log := [])
    gc.collect()
    assert drive(generator, 50) == drive(orbit(np.arange(3.0), []), 50)
    del generator
    assert log == [150]


def test_a_variable_that_it_rebinds_lets_go_of_its_object(native_runs):
    def states(x):
        while True:
            x = np.sqrt(x * x + 1.0) * 0.5 + np.abs(x) * 0.25 - x * 0.125
            yield x

    compiled = pijit.jit(states)
    generator, last = compiled(np.ones(4)), lambda: None
    for _ in range(300):
        now = weakref.ref(next(generator))
        assert last() is None and now() is not None
        last = now
    assert native_runs() > 100


def test_a_long_loop_between_two_items_is_entered(native_runs):
    def rare(count):
        total = 0
        for step in range(count):
            if step % 3 == 0:
                third = step
                continue
            total += step * third % 7
            if step % 20_000 == 1:
                yield total

    compiled = pijit.jit(rare)
    assert list(compiled(60_000)) == list(rare(60_000)) and native_runs()


def test_one_that_a_library_consumes_has_stretches(native_runs):
    def use(start):
        return np.array([*itertools.starmap(np.multiply, itertools.islice(orbit(start, []), 400))])

    assert (pijit.jit(use)(np.arange(3.0)) == use(np.arange(3.0))).all() and native_runs() > 200


def test_probes_tell_the_types_inside_a_generator_expression(native_runs):
    def spread(rows):
        return sum(sum(row[k] * k for k in range(len(row))) for row in map(tuple, rows))

    compiled, rows = pijit.jit(spread), [list(range(n, n + 30)) for n in range(300)]
    assert [compiled(rows) for _ in range(20)] == [spread(rows)] * 20
    assert native_runs() and not compiled.stats().side_exits


def test_one_with_little_to_do_stops_counting():
    def naturals():
        count = 0
        while True:
            yield (count := count + 1)

    compiled = pijit.jit(naturals)
    generator = compiled()
    assert sum(itertools.islice(generator, 200_000)) == sum(range(200_001))
    counts = [loop.count for loop in compiled._dispatcher.tier.counts.loops()]
    assert not compiled.stats().native_builds and max(counts) < 100_000
