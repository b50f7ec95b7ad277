"""Each shape rule, against NumPy on every size that the symbols may have."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pijit.symbolic import IntSymbol, shapes

SIZES = range(10)

# For each case: the rule on two sizes, and NumPy on arrays of those sizes.
CASES = {
    "broadcast": (
        lambda m, n: shapes.broadcast((m, 1), (3, n, m)),
        lambda m, n: np.empty((m, 1)) < np.empty((3, n, m)),
    ),
    "reshape": (
        lambda m, n: shapes.reshape((m, 6), (-1, n)),
        lambda m, n: np.empty((m, 6)).reshape(-1, n),
    ),
    "reshape to a known size": (
        lambda m, n: shapes.reshape((m, n, 4), (2, -1, m)),
        lambda m, n: np.empty((m, n, 4)).reshape(2, -1, m),
    ),
    "concatenate": (
        lambda m, n: shapes.concatenate([(m, m), (m, n), (n, m)], -1),
        lambda m, n: np.concatenate([np.empty(s) for s in ((m, m), (m, n), (n, m))], -1),
    ),
    "stack": (
        lambda m, n: shapes.stack([(m, 2), (n, 2)], -2),
        lambda m, n: np.stack([np.empty((m, 2)), np.empty((n, 2))], -2),
    ),
    "tile": (lambda m, n: shapes.tile((m,), (2, n)), lambda m, n: np.tile(np.empty(m), (2, n))),
    "pad": (lambda m, n: shapes.pad((m,), [(n, 1)]), lambda m, n: np.pad(np.empty(m), (n, 1))),
    "reduce": (
        lambda m, n: shapes.reduce((m, 2, n), (-1, 1), keepdims=True),
        lambda m, n: np.zeros((m, 2, n)).sum((-1, 1), keepdims=True),
    ),
    "matmul": (
        lambda m, n: shapes.matmul((m, 2, n), (n, n, m)),
        lambda m, n: np.zeros((m, 2, n)) @ np.zeros((n, n, m)),
    ),
    "vector product": (
        lambda m, n: shapes.matmul((m,), (n, 3)),
        lambda m, n: np.zeros(m) @ np.zeros((n, 3)),
    ),
    "gather": (
        lambda m, n: shapes.gather((2, 2, m), (m, 1), (n,)),
        lambda m, n: np.empty((2, 2, m))[np.zeros((m, 1), int), np.zeros(n, int)],
    ),
    "mask": (
        lambda m, n: shapes.mask((m, n, 2), (m, n)),
        lambda m, n: np.empty((m, n, 2))[np.arange(m * n).reshape(m, n) % 5 < n],
    ),
}


@st.composite
def sizes(draw, least=0):
    low, divisor = draw(st.integers(least, 4)), draw(st.integers(1, 4))
    high = draw(st.none() | st.integers(low + divisor, 9))
    return draw(st.sampled_from([low, *[IntSymbol(low, high, divisor, low % divisor)] * 3]))


def members(size, pool=SIZES):
    return [n for n in pool if n in size] if isinstance(size, IntSymbol) else [size]


def holds(answer, number):
    return number in answer if isinstance(answer, IntSymbol) else number == answer


@pytest.mark.parametrize("case", CASES)
@given(m=sizes(), n=sizes())
def test_a_rule_holds_for_every_call_that_numpy_accepts(case, m, n):
    rule, operation = CASES[case]
    answer = None
    with contextlib.suppress(ValueError):
        answer = rule(m, n)
    for concrete in itertools.product(members(m), members(n)):
        try:
            shape = operation(*concrete).shape
        except ValueError:
            continue
        assert all(holds(*pair) for pair in zip(answer, shape, strict=True))


ends = st.none() | st.integers(-11, 11) | sizes(-6)


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
@given(size=sizes(), start=ends, stop=ends)
def test_the_length_of_a_slice(step, size, start, stop):
    answer, pool = shapes.slice_length(size, start, stop, step), range(-12, 12)
    for n, a, b in itertools.product(members(size), members(start, pool), members(stop, pool)):
        assert holds(answer, len(range(n)[a:b:step]))


def test_rules_keep_divisors():
    rows = IntSymbol(10, None, 8, 2)
    found = [shapes.slice_length(rows, None, None, 2), shapes.reshape((rows, 6), (-1, 2))[0]]
    assert [(n.min, n.divisor, n.remainder) for n in found] == [(5, 4, 1), (30, 24, 6)]


def test_a_bad_axis_raises_numpy_s_error():
    with pytest.raises(np.exceptions.AxisError, match="axis -3 is out of bounds"):
        shapes.normalise_axis(-3, 2)
    with pytest.raises(ValueError, match="repeated axis"):
        shapes.normalise_axes((0, -2), 2)
