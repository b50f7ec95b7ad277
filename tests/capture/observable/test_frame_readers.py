"""Code that reads its callers' variables sees them, dead or alive, at any depth."""

import functools
import inspect
import sys

import numpy as np
import pytest

import pijit

hidden = functools.lru_cache(maxsize=0)
k = "a global"


def frame_at(depth):
    return sys._getframe(depth + 1)


@hidden
def evaluate(text, level=0):
    frame = frame_at(level + 1)
    return eval(text, frame.f_globals, frame.f_locals)


def agrees(function, *args):
    compiled, wanted = pijit.jit(function), repr(function(*args))
    assert [repr(compiled(*args)) for _ in range(3)] == [wanted] * 3
    assert compiled.stats().native_builds + compiled.stats().disk_hits
    return compiled


def test_variables_that_are_never_read_again_are_seen():
    def f(x, n):
        for k in range(n):
            scaled, pair, half, items = x * k, (k, x[0]), x[k] / 2, [k]  # noqa: F841
            if k > n:
                never = 1  # noqa: F841
        return evaluate("sorted(locals().items())")

    agrees(f, np.arange(5.0), 4)


def test_a_helper_may_ask_for_its_callers_variables():
    def ask(text):
        k = "the helper's"  # noqa: F841
        return evaluate(text), evaluate(text, level=1)

    def f(n):
        found = []
        for k in range(n):  # noqa: B007
            found.append(ask("k"))
        return found

    agrees(f, 3)


def test_what_the_reader_changes_stays_changed():
    def f(n):
        items, small = [], np.zeros(3)
        for i in range(n):
            items.append(i)
            evaluate("items.append(-1), small.fill(i)")
            items.append(sum(int(small[0]) * k for k in range(500)))
        return items

    agrees(f, 4)


def test_a_reader_that_seldom_looks_is_served_when_it_does():
    @hidden
    def rarely(now):
        return evaluate("k", level=1) if now else None

    def f(n, when):
        total = 0
        for k in range(n):
            total += k * k
        return total, rarely(when)

    compiled = pijit.jit(f)
    assert [compiled(9, when)[1] for when in (0, 0, 0, 1, 0, 1)] == [None, None, None, 8, None, 8]


def test_a_frame_that_is_kept_can_be_read_later():
    def f(n):
        k = sum(i * i for i in range(n))  # noqa: F841
        frame = hidden(frame_at)(0)
        return hidden(lambda: frame.f_locals["k"])()

    agrees(f, 9)


def test_a_handler_sees_them_too():
    def f(x, n):
        for k in range(n):
            x[0] += k
        try:
            return x[n]
        except IndexError:
            return evaluate("k")

    assert pijit.jit(f)(np.ones(2), 5) == 4


def test_a_recursion_shows_each_of_its_frames():
    def down(k):
        return down(k - 1) + 1 if k else evaluate("k", level=2)

    agrees(lambda n: down(n), 6)


def test_a_callee_that_never_looks_costs_no_exit():
    double = hidden(lambda value: 2 * value)

    def f(x, n):
        total = 0.0
        for i in range(n):
            scaled = x * i
            total += double(i) + scaled.sum()
        return total

    compiled = agrees(f, np.ones(9), 50)
    before = compiled.stats().side_exits
    compiled(np.ones(9), 50)
    assert compiled.stats().side_exits == before and not compiled.runs_in_cpython


def test_pandas_finds_a_variable_one_level_up():
    pandas = pytest.importorskip("pandas")

    def select(table, text):
        return table.query(text, level=1)

    def f(table, n):
        sizes = []
        for k in range(n):  # noqa: B007
            sizes.append(len(select(table, "a > @k")))
        return sizes

    agrees(f, pandas.DataFrame({"a": range(5)}), 4)


def test_a_derivative_refuses_to_show_its_variables():
    def f(x):
        k = 3 * x  # noqa: F841
        return x * len(str(evaluate("k")))

    with pytest.raises(pijit.GradientError, match="variables"):
        pijit.grad(f)(2.0)


def busy(n):
    total = 0.0
    for i in range(n):
        total += i * 0.5
    return total


def test_a_reader_may_empty_its_copy_and_read_again():
    """As numexpr does."""

    @hidden
    def twice(name):
        if hasattr(variables := frame_at(1).f_locals, "clear"):
            variables.clear()
        return frame_at(1).f_locals.get(name, k)

    def f(n):
        k = busy(n)  # noqa: F841
        return twice("k")

    agrees(f, 50)


def test_a_write_to_the_variables_does_what_it_does_in_cpython():
    @hidden
    def assign(name):
        frame_at(1).f_locals[name] = 7

    def f(n):
        k = busy(n)
        assign("k")
        return k

    agrees(f, 50)


def test_a_handler_may_call_a_reader_that_it_was_given():
    def f(x, n, reader):
        k = 2 * n  # noqa: F841
        total = busy(n)
        try:
            return x[n] + total
        except IndexError:
            return reader("k")

    agrees(f, np.ones(3), 50, evaluate)


def parameters():
    found = inspect.getargvalues(inspect.currentframe().f_back)
    return {name: found.locals[name] for name in found.args}


def test_a_callee_finds_the_names_of_the_parameters():
    compiled = pijit.jit(lambda n, k=3: (busy(n), parameters()))
    assert [compiled(5) for _ in range(3)] == [(5.0, {"n": 5, "k": 3})] * 3


def test_what_exec_assigns_outlasts_a_loop():
    def f(n):
        exec("made = n + 1")
        total = 0.0
        for i in range(n):
            total += i
        return locals().get("made"), total

    agrees(f, 5000)


def test_a_frame_that_was_read_keeps_its_objects_as_long_as_in_cpython():
    class Lease:
        def __del__(self):
            log.append("returned")

    def variables():
        return sys._getframe(2).f_locals

    def peek():
        return functools.cache(variables)()["count"]

    def borrow(count):
        lease = Lease()
        log.append(functools.cache(peek)())
        del lease
        log.append(sum(k * k for k in range(count)))

    logs = []
    for function in (borrow, pijit.jit(borrow)):
        logs.append(log := [])
        function(1000)
    assert logs[0] == logs[1] and function.stats().native_builds
