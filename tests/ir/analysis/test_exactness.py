"""A graph is said to give plain Python's bits only if nothing in it may round otherwise."""

import math

import numpy as np
import pytest

import pijit
from pijit.driver.policy import Policy
from pijit.ir.analysis.exactness import gives_same_bits
from pijit.ir.ops.table import Row, gives
from pijit.tools.compare import difference

X = np.random.default_rng(0).random(100)


def written_loop(x):
    total, seen = 0.0, {}
    for i in range(len(x)):
        total += math.exp(x[i]) * np.sin(x[i]) + float(x[i]) ** 1.5
        seen[i % 7] = total
    return total, seen[3]


EXACT = {
    "a written loop": written_loop,
    "arithmetic on arrays": lambda x: np.sqrt(x[1:] ** 2 + 1) / x[:-1],
    "a count": lambda x: (x > 0.5).sum() + x.argmax(),
    "a running sum": lambda x: x.cumsum(),
}
INEXACT = {
    "a sum": lambda x: x.sum(),
    "a product": lambda x: x @ x,
    "a routine on an array": lambda x: np.exp(x),
    "NumPy's square": lambda x: x[0] ** 2,
    "Python's square": lambda x: float(x[0]) ** 2,
    "a power that may be a square": lambda x: x[0] ** x[1],
    "complex products": lambda x: (x + 1j) * (x - 2j),
    "a small inverse": lambda x: np.linalg.inv(x[:4].reshape(2, 2)),
    "a convolution": lambda x: np.convolve(x, x[:3], "valid"),
    "einsum": lambda x: np.einsum("i,i,i->i", x, x, x),
}


@pytest.fixture
def verdicts(monkeypatch):
    found = []
    monkeypatch.setattr(Policy, "review", lambda _, c, s: found.append(gives_same_bits(c.graph)))
    return found


@pytest.mark.parametrize("name", EXACT)
def test_exact_programs_are_recognised_and_are_exact(name, verdicts, native_runs):
    got = pijit.jit(EXACT[name], fullgraph=True)(X)
    assert verdicts == [True]
    assert native_runs() == 1
    assert difference(EXACT[name](X), got, 0.0) is None


@pytest.mark.parametrize("name", INEXACT)
def test_what_may_round_otherwise_is_refused(name, verdicts):
    pijit.jit(INEXACT[name], fullgraph=True)(X)
    assert verdicts == [False]


def test_a_row_that_says_nothing_is_not_exact():
    assert not Row("silent", gives(), print).is_exact(None)
