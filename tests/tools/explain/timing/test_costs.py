"""Where a report says that the time goes. One line of each program takes nearly all of it."""

import gc
import math
import signal
import sys
import threading
import time

import numpy as np
import pytest

import pijit
from pijit.errors import Reason
from pijit.tools.explain import calls
from pijit.tools.explain.timing import rounds
from pijit.tools.explain.timing.charges import Runner
from pijit.tools.explain.wording import headlines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lines are timed only on Linux")


@pytest.fixture(autouse=True)
def brief_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0.1)
    monkeypatch.setattr(calls, "HORIZON", 0.2)
    monkeypatch.setattr(calls, "_QUIET", 0.1)


@pytest.fixture(autouse=True)
def no_gc_callbacks():
    """Hypothesis leaves one behind, whose frames would be sampled with the program's."""
    callbacks = gc.callbacks.copy()
    gc.callbacks.clear()
    yield
    gc.callbacks.extend(callbacks)


def costliest_line(report):
    lines = (line for listing in report.listings for line in listing.lines)
    timed = [(time.seconds, line.text.strip()) for line in lines if (time := report.time_of(line))]
    return max(timed)[1]


def waits(x):
    time.sleep(0.01)
    y = x * 2
    time.sleep(0.3)
    return y


def test_advice_is_ranked_by_time_and_given_once():
    report = pijit.explain(waits, np.ones(3))
    assert costliest_line(report) == "time.sleep(0.3)"
    first = report.costs[0]
    assert (first.where, first.runner) == (report.breaks[-1].where, Runner.PYTHON)
    assert first.advice and str(report).count(f":{first.where.line}: {first.cause}") == 1
    assert report.timing.plain_seconds is None and report.timing.compile_seconds > 0
    assert sum(report.timing.shares.values()) == pytest.approx(1)


def orbit(x):
    return math.sin(math.exp(math.cos(x)))


def chained(n):
    x = 0.5
    for _ in range(100):
        x = x * 0.99 + 0.1
    for _ in range(n):
        x = orbit(x)
    return x


def independent(out):
    for i in range(len(out)):
        out[i] = orbit(i)


@pytest.mark.parametrize(("function", "work"), [(chained, 1_500_000), (independent, 2_000_000)])
def test_native_time_goes_to_the_line_of_an_inlined_helper(function, work):
    report = pijit.explain(function, work if function is chained else np.zeros(work))
    assert costliest_line(report) == "return math.sin(math.exp(math.cos(x)))"
    assert (report.costs[0].cause, report.costs[0].where.function) == ("native code", "orbit")
    assert any(loop.threaded for loop in report.loops) == (function is independent)


def test_a_routine_of_numpys_is_told_from_native_code():
    def ranks(x):
        y = x[:10] * 2
        order = np.argsort(x, kind="stable")
        return y, order

    first = pijit.explain(ranks, np.random.default_rng(0).random(600_000)).costs[0]
    assert first.runner is Runner.LIBRARY and "NumPy's or SciPy's own" in first.cause
    assert first.where.line == ranks.__code__.co_firstlineno + 2


def pause():
    time.sleep(0.2)


def test_a_helper_is_charged_to_the_generator_that_keeps_it_in_cpython():
    def source():
        yield
        yield pause()

    next(started := source())
    report = pijit.explain(lambda items: list(items), started)
    assert costliest_line(report) == "time.sleep(0.2)"
    assert "the generator" in report.costs[0].cause and "source" in report.costs[0].cause


def test_cpythons_time_after_a_side_exit_is_charged_to_the_exit():
    def guarded(x):
        try:
            return x[9]
        except IndexError:
            pause()

    first = pijit.explain(guarded, np.ones(2)).costs[0]
    assert first.event.reason in (Reason.BOUNDS, Reason.RAISE)
    assert first.spread.startswith(f"line {pause.__code__.co_firstlineno + 1} of pause")


def test_a_brief_call_gets_no_times_for_its_lines():
    timing = calls.Timing("This call took", 1e-6, 0.1)
    timing.add_charges([], [], [])
    assert (timing.lines, timing.costs, timing.shares) == ({}, [], {})
    assert "too brief to time" in headlines(timing)[0]


def test_profile_gives_each_call_its_own_arguments_and_counts_the_calls():
    seen = []

    def bump(x):
        seen.append(float(x[0]))
        x += 1
        time.sleep(0.01)

    x = np.zeros(3)
    report = pijit.profile(bump, x=x)
    assert set(seen) == {0} and not x.any() and f"{len(seen)} calls" in str(report)
    line = report.timing.lines[__file__, bump.__code__.co_firstlineno + 3]
    assert line.plain > report.timing.plain_seconds / 2 and line.python > report.timing.seconds / 2
    assert report.timing.gain == report.timing.plain_seconds / report.timing.seconds


def test_profile_makes_no_call_if_it_cannot_copy_the_arguments():
    seen = []
    with pytest.raises(pijit.Error, match="pass it from a lambda"):
        pijit.profile(lambda lock: seen.append(lock), threading.Lock())
    assert not seen


def test_profile_shows_the_units_beneath_cpython(monkeypatch):
    monkeypatch.delenv("PIJIT_STRICT")
    monkeypatch.setattr(calls, "HORIZON", 1.5)  # on a busy machine, one call outlasts a brief one

    def driver():
        return sum(eval("[chained(50_000) for _ in range(10)]"))

    report = pijit.profile(driver)
    assert "chained" in [each.graph.name.rpartition(".")[2] for each in report.graphs]
    assert (report.costs[0].runner, report.costs[0].where.function) == (Runner.NATIVE, "orbit")


def test_a_derivative_has_no_plain_time():
    timing = pijit.profile(pijit.grad(lambda x: x * x), 3.0).timing
    assert timing.seconds > 0 and timing.gain is None


def test_reports_may_be_nested_and_made_on_other_threads():
    inner = []

    def outer():
        thread = threading.Thread(target=lambda: inner.append(pijit.explain(chained, 1000)))
        thread.start()
        thread.join()
        pause()

    report = pijit.explain(outer)
    assert report.costs and inner[0].loops and not inner[0].costs


def test_frames_that_come_and_go_do_not_harm_the_sampler():
    def dive(depth):
        yield from dive(depth - 1) if depth else [eval("lambda: 1")()]

    def churn():
        return sum(sum(dive(300)) + gc.collect(0) * 0 for _ in range(500))

    sampler = calls.Sampler()
    assert sampler.run(lambda: calls.call(churn, (), {})) == 500
    names = {frame.where.function for each in sampler.samples for frame in each.stack.frames}
    assert names <= {"churn", "dive", "<genexpr>", "<lambda>", "<module>"} and "dive" in names


def test_a_safepoint_is_not_taken_for_native_code():
    def counting(box):
        while box[0] < 2:
            box[1] = orbit(box[1])

    def handle(*_):
        time.sleep(0.2)
        box[0] = 2.0

    compiled, sampler, box = (
        calls._Trial(counting, (), {}, calls.Watching),
        calls.Sampler(),
        [2.0, 0.5],
    )
    compiled.function(box)
    box[0], before = 0.0, signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        sampler.run(lambda: calls.call(compiled.function, (box,), {}))
    finally:
        signal.signal(signal.SIGALRM, before)
    stacks = [each.stack for each in sampler.samples if each.stack.above]
    assert stacks and all(stack.is_paused for stack in stacks)
    assert {stack.position for stack in stacks} <= compiled.recording.positions.keys()
