"""A variable that only a loop's exit reads does not make capture peel the first iteration."""

import sys

import numpy as np
import pytest

from pijit.capture import entry


def last_array(x, n):
    for i in range(n):
        y = np.tanh(x * i)
    return y


def last_transposed(x, n):
    for i in range(n):
        y = (np.tanh(x * i) * np.ones((2, 1))).T
    return y


def last_selection(x, n):
    kept = None
    for i, scale in enumerate(x[:n]):
        kept = np.tanh(x * scale)[x > i]
        if i > 3:
            break
    return kept


def last_numbers(x, n):
    for i in range(n):
        total, count = np.tanh(x[0] * i), i + 1
    return total, count


def last_of_inner_loop(x, n):
    found = 0.0
    for i in range(3):
        best = None
        for j in range(n - i):
            best = np.tanh(x * j)
        if best is not None:
            found += best[1]
    return found


LOOPS = [last_array, last_transposed, last_selection, last_numbers, last_of_inner_loop]
X = np.arange(40.0)


def copies_of_body(function):
    captured = entry.capture(entry.Start.of(function), (X, 30), entry.Profile())
    return sum(op.name == "tanh" for op in captured.graph.ops())


@pytest.mark.parametrize("function", LOOPS)
def test_the_body_is_captured_once(function, agrees):
    assert copies_of_body(function) == 1
    agrees(function, (X, 30), (X, 2), (X, 1), (X, 0))


def read_first(x, n):
    y = None
    for i in range(n):
        y = np.tanh(x * i) if y is None else y + 1
    return y


def read_by_handler(x, n):
    y = None
    try:
        for i in range(n):
            y = np.tanh(x * x[n + 30 + i])
    except IndexError:
        pass
    return y


@pytest.mark.parametrize("function", [read_first, read_by_handler])
def test_a_variable_that_the_first_iteration_may_read_keeps_its_value(function, agrees):
    agrees(function, (X, 3), (X, 20), (X, 0))


def callers_variable(name):
    return getattr(sys._getframe(1), "F_LOCALS".lower()).get(name)


def read_by_callee(x, n):
    seen = []
    for i in range(n):
        seen.append(callers_variable("y") is None)
        y = x * i
    return seen, y


def test_a_callee_is_never_shown_a_placeholder(agrees):
    agrees(read_by_callee, (X, 3), whole=False, always_exits=True)
