"""The cold path finds the errors of values that the hot path did not keep."""

import warnings

import numpy as np
import pytest

import pijit


def rational(x, y, z):
    return np.sqrt(abs(-x) - 0.5) + 1 / (x * x) - z / (y - 2)


def in_place(x, y, z):
    x[:] = x * x / (y - 2) + z * z


def long_chain(x, y, z):
    a, b = x * y, z / y
    for _ in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8):
        a, b = np.maximum(a * b - b, x) / (b * b + a * a + 1), (b - a) * (a - z) / (y - 2)
    return a + b


def observed(function, arrays):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*arrays)
    return arrays[0] if result is None else result, {str(w.message).split()[0] for w in caught}


@pytest.mark.parametrize(
    ("function", "dtype", "step"),
    [
        (rational, "f4", 1),
        (rational, "f8", -3),
        (in_place, "f8", 1),
        (in_place, "c16", 1),
        (long_chain, "f8", 2),
    ],
)
def test_each_error_is_found_in_any_lane_and_beside_nan(function, dtype, step, native_runs):
    compiled, huge = pijit.jit(function, fullgraph=True), np.finfo(dtype).max / 4
    odd = [(1, 3, np.nan), (huge, 3, np.nan), (1, 2, 1), (0.25, 3, 1), (1, np.inf, np.inf)]
    for values in odd:
        for place in (0, 41, -1):
            given = [np.full((3, 67 * abs(step)), 1.25, dtype)[:, ::step] for _ in range(2)]
            for arrays in given:
                arrays[:, place] = values
            ours, theirs = observed(compiled, given[0]), observed(function, given[1])
            np.testing.assert_array_equal(ours[0], theirs[0])
            assert ours[1] == theirs[1], (values, place)
    assert native_runs() == 3 * len(odd)


def test_a_long_expression_is_one_loop_with_no_temporaries():
    x = np.ones(100_000)
    (kernel,) = pijit.explain(long_chain, x, x + 2, x + 1).kernels
    assert kernel.text.count("for ") == kernel.text.count("store") == 1
