"""Data on which a result, or a warning, depends on just how NumPy goes about its work."""

import copy
import operator
import warnings

import numpy as np
import pytest

import pijit

RANDOM = np.random.default_rng(0)


def seen(function, args):
    args = copy.deepcopy(args)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*args)
    kinds = {str(warning.message).split()[0] for warning in caught}
    return [repr(np.asarray(x).tolist()) for x in (result, *args)], kinds


@pytest.fixture
def matches(native_runs):
    """Usual arguments must stay in native code. The odd ones are tried until NumPy is called."""

    def check(function, usual, *odd):
        compiled = pijit.jit(function, fullgraph=True, dynamic=True)
        runs = native_runs()
        assert seen(compiled, usual) == seen(function, usual)
        assert native_runs() > runs and not compiled.stats().side_exits
        for args in odd * 4:
            assert seen(compiled, args) == seen(function, args)
        return compiled.stats()

    return check


@pytest.mark.parametrize("side", ["left", "right"])
def test_one_key_in_a_table_that_is_not_sorted(matches, side):
    def search(table, keys):
        return [np.searchsorted(table, key, side) for key in keys]

    keys = np.array([*range(10), np.nan])
    tables = [RANDOM.choice(keys, size) for size in (*range(2, 40), 1000)]
    assert not matches(search, (keys, keys), *((table, keys) for table in tables)).side_exits
    matches(search, (keys[:0], keys), (keys[3:4], keys))


def test_many_keys_in_a_table_that_is_not_sorted(matches):
    table, keys = np.append(np.arange(20.0), [np.nan] * 2), np.linspace(0, 19, 30)
    gapped = np.where(table == 7, np.nan, table)
    odd = [(each, keys) for each in (gapped, table[::-1].copy(), RANDOM.permutation(table))]
    matches(lambda a, v: np.searchsorted(a, v), (table, keys), *odd)


def test_a_long_table_is_not_checked_for_a_few_keys(declines):
    declines(np.searchsorted, np.arange(10_000), np.arange(3), modes=("inputs", "dynamic"))


def test_infinities_in_a_sum_of_triple_products(matches):
    def form(w, c, v):
        return np.einsum("i,ij,j->", w, c, v)

    w, c = np.array([2.0, -1.0]), np.ones((2, 2))
    matches(form, (w, c, w), (w, c, np.array([np.inf, 1.0])), (np.array([np.inf, 1.0]), c, w))


@pytest.mark.parametrize(
    "write",
    [
        lambda a, v: np.full(len(a), v[0], a.dtype),
        lambda a, v: operator.setitem(a, ..., v[0, ...]),
        lambda a, v: operator.setitem(a[:, None], ..., v[:1]),
        lambda a, v: operator.setitem(a, a > 0, v[0, ...]),
        lambda a, v: operator.setitem(a, np.flatnonzero(a), v[:1]),
        lambda a, v: np.nan_to_num(a, nan=v[0]),
    ],
)
def test_a_cast_that_writes_no_element(matches, write):
    ones, huge = np.ones(3, np.float32), np.array([1e300, 0.0])
    matches(write, (ones, huge * 0), (ones[:0], huge), (ones * 0, huge), (ones, huge))


@pytest.mark.parametrize(
    "function", [lambda row, m: row * 1e300 + m, lambda row, m: (row * 1e300) @ m.T]
)
def test_an_overflow_that_is_broadcast_over_no_rows(matches, function):
    row, matrix = np.full(3, 1e10), np.ones((5, 3))

    def with_rows(row, matrix, count):
        return function(row, matrix[:count])

    matches(with_rows, (row * 0, matrix, 4), (row, matrix, 0), (row, matrix, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.fmax(a, b),
        lambda a, b: np.fmin(a[::2], 0.0),
        lambda a, b: np.fmax(a[0], b[0]),
        lambda a, b: [np.nanmax(a), np.nanmin(b), np.fmax.accumulate(a)[-1]],
    ],
)
def test_ties_between_zeros(matches, function):
    zeros = [RANDOM.choice([0.0, -0.0], (2, size)) for size in (3, 3, 21, 70)]
    usual = np.array([0.0, np.nan, 3.0])
    matches(function, (usual, usual[::-1].copy()), *map(tuple, zeros))


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "int32", "uint64"])
def test_floats_that_an_integer_dtype_cannot_hold(matches, dtype):
    odd = RANDOM.choice([-1.5, -3e9, 5e9, 1e19, 1e30, np.nan, np.inf], 37)
    matches(lambda x: (x.astype(dtype), x[::2].astype(dtype))[1], (np.arange(37.0),), (odd,))
    matches(lambda x: x.astype(dtype), (np.arange(37.0),), (odd,), (odd.astype(np.float32),))


def test_errors_that_leave_a_finite_result(matches):
    huge = np.finfo(float).max
    matches(lambda x: np.logaddexp(x, -x), (np.float64(1),), (np.float64(huge),))
    matches(lambda z: z**z, (np.array([1j, 2]),), (np.array([huge * 1j, 2]),))


def sums(x, rows):
    first = [x.sum(), x.mean(), (x + 1j).sum().real, *rows.sum(1), (x - rows.mean(1)[0]).max()]
    x *= 0.75
    return [*first, x.sum()]


@pytest.mark.parametrize(("size", "dynamic"), [(40, False), (41, True), (200_000, True)])
def test_a_sum_that_overflows_only_in_another_order(size, dynamic, native_runs):
    """Neighbours cancel in NumPy's pairwise sum, and those further apart do not."""
    x = np.zeros(size)
    x[:4], x[4:8] = [1.5e308, -1.5e308] * 2, [1.5e308, -1.5e308] * 2
    compiled, args = pijit.jit(sums, fullgraph=True, dynamic=dynamic), (x, np.array([x, -x]))
    assert seen(compiled, args) == seen(sums, args)
    assert (native_runs(), compiled.stats().side_exits) == (1, 0)


@pytest.mark.parametrize("product", [np.dot, np.vdot, lambda a, b: np.einsum("i,i", a, b)])
def test_a_product_that_is_not_finite_is_numpy_s(product):
    compiled, ones = pijit.jit(lambda a, b: product(a, b), fullgraph=True), np.ones(64)
    for apart in (1, 2, 4, 8, 16):
        x = np.zeros(64)
        x[[0, 2 * apart]], x[[apart, 3 * apart]] = 2.0**1023, -(2.0**1023)
        with np.errstate(all="ignore"):
            assert repr(found := compiled(x, ones)) == repr(product(x, ones)) or found == 0
