"""Capture's work stays in proportion to the program, and past a limit CPython takes over."""

import operator

import numpy as np
import pytest

import pijit
from pijit.bytecode.decode import decode
from pijit.capture import entry, fuel
from pijit.driver import policy
from pijit.errors import Reason


def defined(*lines, helpers=""):
    body = "".join(f"    {line}\n" for text in lines for line in text.splitlines())
    exec(f"{helpers}def f(x, n):\n{body}    return x\n", namespace := {"np": np})
    return namespace["f"]


def steps_to_capture(function, monkeypatch):
    monkeypatch.setattr(entry, "Fuel", lambda spent=fuel.Fuel(): spent)  # noqa: B008
    entry.capture(entry.Start.of(function), (0.5, 3), entry.Profile())
    return entry.Fuel().steps


RECURSIVE = "def down(n):\n    return 0.5 if n < 1 else down(n - 1) + n\n"
SECTIONS = {
    "a list that comes to hold floats": "v = [i for i in range(n)]\nv.append(0.5)\nx += v[n]",
    "a list that escapes": "v = [i for i in range(n)]\nnp.values = v",
    "a recursion": "x += down(n)",
}


@pytest.mark.parametrize("name", SECTIONS)
def test_changes_of_plan_do_not_multiply_the_work(name, monkeypatch):
    small, large = (
        steps_to_capture(defined(*[SECTIONS[name]] * count, helpers=RECURSIVE), monkeypatch)
        for count in (4, 16)
    )
    assert large <= 4.2 * small


def test_many_changes_of_plan_give_the_right_code(agrees):
    function = defined(*[SECTIONS["a list that comes to hold floats"]] * 6)
    assert agrees(function, (0.5, 3), (1.5, 40)).compiles == 1


def shifting(x, n):
    a = b = c = None
    for i in range(n):
        for j in range(n):
            a, b, c = b, c, (x if i > j else None)
    return a, b, c


def test_a_capture_that_repeats_itself_keeps_fewer_versions(agrees, monkeypatch):
    lavish = steps_to_capture(shifting, monkeypatch)
    monkeypatch.setattr(fuel, "_BEFORE_LOW_FUEL", (2, 0))
    assert steps_to_capture(shifting, monkeypatch) < lavish / 2
    agrees(shifting, (0.5, 4), (1.5, 2), whole=False)


def limits_met(function):
    compiled = pijit.jit(function)
    assert compiled(0.5, 3) == function(0.5, 3)
    report = str(pijit.explain(function, 0.5, 3))
    assert Reason.LIMIT.cause in report
    return compiled.stats().compiles, report


def test_a_function_too_long_is_not_interpreted(monkeypatch):
    monkeypatch.setattr(entry, "MOST_INSTRUCTIONS", 100)
    compiles, report = limits_met(defined(*["x = x * 0.5 + n"] * 30))
    assert not compiles and "more than 100 instructions" in report


def test_a_capture_that_goes_on_repeating_itself_is_given_up(monkeypatch):
    monkeypatch.setattr(fuel, "_BEFORE_LOW_FUEL", (2, 0))
    monkeypatch.setattr(fuel, "_BEFORE_GIVING_UP", (2, 0))
    monkeypatch.setattr(policy.Policy, "uses_cache", False)
    compiles, report = limits_met(shifting)
    assert not compiles and "too many combinations of types" in report


def test_calls_that_multiply_stop_being_inlined(monkeypatch):
    monkeypatch.setattr(fuel, "MOST_INSTRUCTIONS", 300)
    helpers = "def g0(x):\n    return x * 0.5 + 1\n" + "".join(
        f"def g{k + 1}(x):\n    return g{k}(g{k}(x))\n" for k in range(12)
    )
    function = defined("x = g12(x)", helpers=helpers)
    assert steps_to_capture(function, monkeypatch) < 400
    assert pijit.jit(function)(0.5, 3) == function(0.5, 3)


def item_or_default(a, i):
    try:
        return a[i] * 2
    except IndexError:
        return -1.0


@pytest.mark.parametrize(("period", "exits"), [(1, 1000), (3, 1200)])
def test_a_small_function_that_mostly_exits_is_left_to_cpython(period, exits):
    compiled, a = pijit.jit(item_or_default), np.arange(3.0)
    for turn in range(1200 * period):
        assert compiled(a, 1 if turn % period else 7) == (2 if turn % period else -1)
    assert compiled.stats().side_exits == exits


def test_a_graph_that_holds_too_much_for_its_exits_is_left_to_cpython(monkeypatch):
    monkeypatch.setattr(policy, "MOST_HELD_VALUES", 1)
    function = defined("for i in range(n):\n    x += 1 / (i + x)")
    assert pijit.jit(function)(0.5, 3) == function(0.5, 3)
    assert [each.reason for each in pijit.explain(function, 0.5, 3).breaks] == [Reason.LIMIT]


def test_a_chain_that_grows_each_turn_is_soon_made_real(monkeypatch, agrees):
    turn = "    v = map(sum, zip(v, (k for k in range(n)), v))"
    function = defined("v = iter(range(9))", "for i in range(n):", turn, "x += sum(v)")
    with monkeypatch.context() as patch:
        assert steps_to_capture(function, patch) < 2000
    agrees(function, (0.5, 2), whole=False, always_exits=True)


def test_a_window_of_objects_is_no_chain(agrees):
    def lagged(n):
        a = b = c = d = None
        total = 0
        for i in range(n):
            a, b, c, d = Held(i), a, b, c
            if d is not None:
                total += d.value * a.value
        return total

    class Held:
        def __init__(self, value):
            self.value = value

    agrees(lagged, (9,), (2,))


def tries_of_body(function, monkeypatch):
    """How many times capture interprets the function's one multiplication."""
    counted, spend = [], fuel.Fuel.spend
    steps = decode(function.__code__).instructions
    (index,) = (n for n, step in enumerate(steps) if step.arg == (operator.mul, 2))

    def counting(self, reached, position, size):
        counted.append(position == index)
        return spend(self, reached, position, size)

    with monkeypatch.context() as patch:
        patch.setattr(fuel.Fuel, "spend", counting)
        entry.capture(entry.Start.of(function), (0.5, 3), entry.Profile())
    return sum(counted)


def test_one_failed_try_teaches_a_loop_all_its_changes(monkeypatch, agrees):
    turn = "    x = x * 0.5 + np.float64(i)\n    seen.append(i)\n    state['sum'] += 1"
    lines = "seen, state = [], {'sum': 0}", "for i in range(n):", turn, "x += len(seen)"
    function = defined(*lines, "x += state['sum']")
    assert tries_of_body(function, monkeypatch) == 2
    agrees(function, (0.5, 3), (1.5, 0))


def test_a_peeled_iteration_is_kept_when_the_next_is_widened(monkeypatch, agrees):
    turn = "    x = x * 0.5\n    if last is not None:\n        later[0] += last\n    last = i"
    function = defined("last, later = None, [0]", "for i in range(n):", turn, "x += later[0]")
    assert tries_of_body(function, monkeypatch) == 3
    agrees(function, (0.5, 3), (1.5, 1), (2.5, 0))


def test_min_and_max_are_captured_once(monkeypatch):
    function = defined("x += min([x * i for i in range(n)])")
    assert steps_to_capture(function, monkeypatch) < 400


def test_a_large_body_with_loops_is_not_unrolled(monkeypatch, agrees):
    def over(count):
        ponds = [(k, 0.5 * k) if k % 2 else (0.5, k) for k in range(count)]
        inner = "    x += min([(a - i) * (b - x) for i in range(n)]) + max(i * b for i in range(n))"
        return defined(f"for a, b in {ponds}:", inner)

    few, many = (steps_to_capture(over(count), monkeypatch) for count in (4, 12))
    assert many < 1.3 * few
    agrees(over(6), (0.5, 3), whole=False)
