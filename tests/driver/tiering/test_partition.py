"""How a large program is divided into units, and how those call each other."""

import sys
import traceback
import types
import warnings

import pytest

import pijit
from pijit.driver.tiering import budget, efforts, partition, tier
from pijit.driver.tiering.partition import Partition
from pijit.runtime import _native

pytestmark = pytest.mark.usefixtures("default_policy")


def graph(functions, calls):
    """From each function's length, calls and nanoseconds, and the sites of each call."""
    counters = {}
    for name, (length, count, spent) in functions.items():
        exec(f"def {name}(x):\n" + "    x = x\n" * (length // 2), scope := {})
        counter = counters[name] = _native.FunctionCounter(scope[name].__code__, None, 0)
        counter.calls, counter.spent = count, spent
    for (caller, callee), sites in calls.items():
        known, code = counters[callee].callers, counters[caller].code
        known |= {len(known) + n: (code, code) for n in range(sites)}
    made = Partition(counters.values(), max(spent for *_, spent in functions.values()), ())
    names = {name: made.part_of(counter).inlined for name, counter in counters.items()}
    return {name: [label.split(":")[0] for label in labels] for name, labels in names.items()}


def test_a_unit_takes_callees_until_it_is_too_large():
    functions = {"render": (40, 1, 10**7), "trace": (300, 900, 9 * 10**6)}
    functions |= {"shade": (500, 900, 6 * 10**6), "dot": (20, 9000, 10**6)}
    units = graph(functions, {("render", "trace"): 1, ("trace", "shade"): 1, ("shade", "dot"): 9})
    assert (units["render"], units["shade"]) == (["render", "trace"], ["dot", "shade"])


@pytest.mark.parametrize(("count", "spent"), [(100, 10**4), (10, 9 * 10**6)])
def test_a_cold_callee_and_one_with_long_calls_are_not_inlined(count, spent):
    functions = {"main": (20, 1, 10**7), "other": (100, count, spent)}
    assert graph(functions, {("main", "other"): 1})["main"] == ["main"]


class Probe:
    """What the innermost unit does on its last call."""

    action = None


def inner(x, k, *, scale=0.5):
    for i in range(20):
        x = x * scale + i
    if k == 0 and Probe.action:
        return Probe.action(x)
    return x


class Middle:
    def run(self, x, k):
        near = x + 1
        for _ in range(3):
            x = inner(x, k, scale=0.25)
        return x + near


def outer(middle, count):
    far = total = 0.5
    for k in reversed(range(count)):
        total += middle.run(k * far, k)
    return total


@pytest.fixture
def units(monkeypatch, native_runs):
    """The program as three units."""
    monkeypatch.setattr(tier, "_HOT", 1e-4)
    monkeypatch.setattr(tier, "_LEAST_PART", 0)
    monkeypatch.setattr(tier.Tier, "wait_to_build", lambda *_: 0)
    monkeypatch.setattr(tier, "_THROUGH_HOOK", 0)
    monkeypatch.setattr(efforts, "_FULL", 0)
    monkeypatch.setattr(partition, "_LONG_CALL", 0)
    monkeypatch.setattr(budget.Budget, "wait_to_capture", lambda *_: 0)
    monkeypatch.setattr(Probe, "action", None)
    compiled = pijit.jit(outer)
    for _ in range(12):
        assert compiled(Middle(), 300) == outer(Middle(), 300)
    return compiled


def test_units_call_each_other_with_no_frames(units, native_runs):
    frames, middle = [], Middle()
    before = native_runs()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        found = units(middle, 300)
    finally:
        sys.setprofile(None)
    assert found == outer(middle, 300) and native_runs() - before == 1 + 300 + 900
    assert frames == []


def reads_frames(x):
    frames = list(map(sys._getframe, (1, 2, 3)))
    names = [frame.f_code.co_name for frame in frames]
    return x + frames[1].f_locals["near"] * frames[2].f_locals["far"] + len("".join(names))


def warns(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn("here", stacklevel=4)
    return x + caught[0].lineno


@pytest.mark.parametrize("action", [reads_frames, warns])
def test_python_beneath_units_sees_all_their_frames(units, action):
    Probe.action = staticmethod(action)
    for _ in range(5):
        assert units(Middle(), 300) == outer(Middle(), 300)


def test_an_error_beneath_units_has_its_usual_traceback(units):
    Probe.action, lines = staticmethod(lambda x: x / 0), []
    for function in (outer, *[units] * 5):
        with pytest.raises(ZeroDivisionError) as raised:
            function(Middle(), 300)
        lines.append([(f.name, f.lineno) for f in traceback.extract_tb(raised.tb)[1:]])
    assert lines == lines[:1] * 6


def test_a_unit_that_is_given_other_types_or_edited_is_right(units, monkeypatch):
    stranger = types.SimpleNamespace(run=lambda x, k: inner(1j * x, k))
    assert units(stranger, 50) == outer(stranger, 50)
    monkeypatch.setattr(inner, "__code__", (lambda x, k, *, scale: x - scale).__code__)
    assert units(Middle(), 300) == outer(Middle(), 300)


def offsets(centre, points):
    return min([abs(centre - point) for point in points])


def walk(depth, x):
    return walk(depth - 1, x * 0.5) + walk(depth - 1, x + 1) if depth else x


def survey(points):
    return sum(offsets(point, points) + walk(8, point) for point in points[:100])


def test_a_comprehension_and_a_recursion_of_short_calls_are_compiled(monkeypatch):
    monkeypatch.setattr(efforts, "_FULL", 0)
    monkeypatch.setattr(budget, "_SLACK", 10)
    compiled, points, frames = pijit.jit(survey), [k / 7 for k in range(3000)], set()
    for _ in range(12):
        assert compiled(points) == survey(points)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.add(frame.f_code.co_name))
    try:
        compiled(points)
    finally:
        sys.setprofile(None)
    assert frames.isdisjoint({"offsets", "<listcomp>", "walk"})
