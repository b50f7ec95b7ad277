"""The comparison that the semantic cases and `pijit bench` rest on must miss nothing."""

from dataclasses import dataclass

import numpy as np
import pytest

from pijit.tools.compare import difference, loosened


@dataclass
class Pair:
    left: object
    right: object


class Holder:
    def __init__(self, value):
        self.value = value


def advanced(steps):
    rng = np.random.default_rng(0)
    rng.random(steps)
    return rng


DIFFERENT = {
    "scalar class": (1.0, np.float64(1)),
    "bool and int": (1, True),
    "dtype": (np.ones(2), np.ones(2, np.float32)),
    "shape": (np.ones(2), np.ones((1, 2))),
    "large integers": (np.array([2**62]), np.array([2**62 + 1])),
    "floats": (1.0, 1.0 + 1e-12),
    "sign of zero": (0.0, -0.0),
    "nan": (np.array([np.nan]), np.array([1.0])),
    "infinities": (np.inf, -np.inf),
    "small beside huge": (np.array([1.0, 1.0, 1e300]), np.array([1.0, 2.0, 1e300])),
    "length": ([1], [1, 2]),
    "key order": ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "set": ({1, 2}, {1, 3}),
    "mask": (np.ma.array([0, 1], mask=[1, 0]), np.ma.array([0, 1], mask=[0, 0])),
    "dates": (np.array(["NaT"], "M8[D]"), np.array(["2020-01-01"], "M8[D]")),
    "objects": (np.array([1], object), np.array([1.0], object)),
    "message": (ValueError("a"), ValueError("b")),
    "stream": (advanced(1), advanced(2)),
    "field": (Pair(1, np.ones(2)), Pair(1, np.zeros(2))),
    "attribute": (Holder(1), Holder(2)),
}


@pytest.mark.parametrize(("want", "got"), DIFFERENT.values(), ids=DIFFERENT)
def test_tells_apart(want, got):
    assert difference(want, got)
    assert difference(want, want) is None


def test_allows_rounding():
    assert difference(np.array([0.1 + 0.2]), np.array([0.3])) is None
    assert difference(1.0, 1.0 + 1e-12, rtol=1e-9) is None


def test_names_the_place():
    assert difference(Pair(0, [1, 2]), Pair(0, [1, 3])) == "result.right[1]: 3, wanted 2"


def test_loosened_forgets_only_classes():
    assert difference(loosened((np.float64(1), np.array(2))), loosened([1.0, 2])) is None
    assert difference(loosened(np.float64(1)), loosened(2.0))
