"""Writes to an array in which two indices may name one element."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import pijit


def adds(v):
    v += 1


def shifts(v):
    v[1:] = v[:-1] * 2


def stores_then_loads(v):
    before = v[1, 0]
    v[0, 1] = 50
    return before, v[1, 0]


def from_a_list(v):
    return [adds(each) for each in [v]]


@pytest.mark.parametrize("function", [adds, shifts, stores_then_loads, from_a_list])
def test_an_array_that_overlaps_itself_is_written_as_numpy_writes_it(function):
    compiled = pijit.jit(function)
    for strides in (32, 8), (8, 8), (16, 8), (0, 8), (32, 8):
        ours, theirs = np.arange(16.0), np.arange(16.0)
        found = compiled(as_strided(ours, (4, 3), strides))
        assert found == function(as_strided(theirs, (4, 3), strides))
        assert ours.tolist() == theirs.tolist()


def test_such_an_array_is_still_read_natively():
    windows = as_strided(np.arange(16.0), (14, 3), (8, 8))
    compiled = pijit.jit(lambda v: (v.sum(axis=1), v[1:]), fullgraph=True)
    sums, view = compiled(windows)
    assert sums.tolist() == windows.sum(axis=1).tolist()
    assert view.flags.writeable and not compiled.stats().side_exits
