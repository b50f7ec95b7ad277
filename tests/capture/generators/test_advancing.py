"""Generators are compiled with their consumers, and are real ones wherever that could be seen."""

import functools
import inspect
import itertools
import traceback

import numpy as np
import pytest

import pijit

opaque = functools.lru_cache(maxsize=0)(lambda value: value)


def guarded(count, log):
    try:
        for step in range(count):
            log.append(step)
            yield step * step
    finally:
        log.append("closed")


def averaging():
    total, count = 0.0, 0
    while True:
        value = yield total / max(count, 1)
        total, count = total + value, count + 1


def counting(count):
    yield from range(count)
    return count * 10


def delegating(count):
    first = yield from counting(count)
    yield first
    yield from (value + 1 for value in counting(first % 7))


def sends(count):
    mean = averaging()
    found = next(mean)
    for value in range(count):
        found += mean.send(value * 0.5)
    mean.close()
    return found, next(mean, None)


def finishes(count):
    log = []
    return sum(guarded(count, log)), log


def delegates(count):
    return list(delegating(count))


def sends_through(count):
    def relay():
        yield from averaging()

    mean = relay()
    return [mean.send(None), *(mean.send(float(value)) for value in range(count))]


def stops_early(count):
    for value in delegating(count):
        if value > 2:
            return value
    return -1


def recurs_through(depth):
    return 1 + sum(recurs_through(less) for less in range(depth))


@pytest.mark.parametrize(
    "function", [sends, finishes, delegates, sends_through, stops_early, recurs_through]
)
def test_a_generator_stays_in_native_code(function, agrees):
    assert not agrees(function, (6,)).side_exits


def breaks(log):
    for value in guarded(9, log):
        if value > 3:
            break
    log.append("after")


def is_outlasted(log):
    for _ in zip(range(3), guarded(9, log), strict=False):
        log.append("item")
    log.append("after")


def is_kept_until_the_end(log):
    values = guarded(9, log)
    next(values)
    for step in range(3):
        log.append(-step)


def is_rebound(log):
    for step in range(3):
        values = guarded(9, log)
        log.append((step, next(values)))
    log.append("after")


def is_closed(log):
    values = guarded(9, log)
    next(values)
    values.close()
    log.append(list(values))


def closes_its_delegate(log):
    def relay(values):
        yield from values

    values = (step for step in range(5))
    log.append(next(relay(values)))
    log.append(list(values))


def is_held_by_another(log):
    def outer():
        inner = guarded(9, log)
        yield next(inner)
        yield 5
        log.append("ending")

    for value in outer():
        log.append(value)
    log.append("after")


def meets_an_error(log):
    for value in guarded(9, log):
        log.append(1 // (4 - value))


@pytest.mark.parametrize(
    "function",
    [
        *(breaks, is_outlasted, is_kept_until_the_end, is_rebound, is_closed),
        *(closes_its_delegate, is_held_by_another, meets_an_error),
    ],
)
def test_a_generator_is_closed_when_cpython_would_close_it(function, agrees):
    agrees(function, ([],), whole=False, rounds=2, always_exits=True)


def test_an_exit_in_a_generators_callee_goes_on_there(agrees):
    def grown(value, log):
        log.append(value)
        return value * 10**6

    def values(log):
        value = 1
        while value < 10**40:
            try:
                yield max(1, (yield (value := grown(value, log))) or 0)
            finally:
                log.append("step")

    def consume(log):
        for number, value in enumerate(values(log)):
            log.append((number, value))

    assert agrees(consume, ([],), always_exits=True).side_exits


def test_an_opaque_error_meets_the_generators_handler(agrees):
    inverse = functools.lru_cache(maxsize=0)(lambda value: 1 / value)

    def inverses(values):
        for value in values:
            try:
                found = inverse(value)
            except ZeroDivisionError:
                found = -1.0
            yield found

    agrees(lambda values: list(inverses(values)), ([1, 2],), ([4, 0, 2],), whole=False, rounds=4)


def test_a_traceback_has_the_generators_frames_once(native_runs):
    def inner(log):
        for value in range(5):
            log.append(value)
            yield 1 // (3 - value)

    def outer(log):
        yield from inner(log)

    def consume(log):
        return sum(outer(log))

    def lines(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function([])
        return [(frame.name, frame.lineno) for frame in traceback.extract_tb(caught.tb)[1:]]

    assert lines(pijit.jit(consume, fullgraph=True)) == lines(consume) and native_runs()


def test_a_generator_that_an_exit_has_made_is_a_real_one(native_runs):
    def begin(log, scale):
        values = guarded(9, log)
        next(values)
        log.append(scale * scale)
        return values if scale > 2**40 else list(values)

    compiled, log = pijit.jit(lambda log, scale: begin(log, scale) if scale * scale else None), []
    values, plain = compiled(log, 2**41), begin([], 2**41)
    assert inspect.getgeneratorstate(values) == "GEN_SUSPENDED" and native_runs()
    assert values.gi_frame.f_lineno == plain.gi_frame.f_lineno
    with pytest.raises(KeyError):
        values.throw(KeyError)
    assert log == [0, 2**82, "closed"]


def test_errstate_in_a_generator_holds_until_it_is_closed(agrees):
    def chain(x):
        with np.errstate(divide="ignore"):
            while True:
                x = 1 / x
                yield x

    def run(x):
        total = 0.0
        for point in itertools.islice(chain(x), 4):
            total += point[1]
        return total, np.geterr()["divide"]

    agrees(run, (np.arange(3.0),), whole=False, rounds=2, always_exits=True)


def test_a_generators_result_is_in_its_stop_iteration(agrees):
    def result(count):
        values, total = counting(count), sum(range(count))
        try:
            while True:
                total += next(values)
        except StopIteration as stop:
            return total, stop.value

    agrees(result, (3,), whole=False, rounds=3, always_exits=True)


def test_gradients_go_through_generators():
    def scaled(x):
        total = 0.0
        try:
            while True:
                if (weight := (yield total)) is None:
                    return total
                total = total * x + weight
        finally:
            pass

    def powers(x):
        with np.errstate(over="ignore"):
            yield from (x**k for k in range(4))

    def evaluated(x):
        yield (yield from scaled(x))

    def loss(x):
        horner = evaluated(x)
        next(horner)
        for weight in powers(x):
            horner.send(weight)
        return sum(horner, 0.0)

    assert pijit.grad(loss)(1.5) == pytest.approx(4 * 3 * 1.5**2)
