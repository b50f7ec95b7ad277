"""The real libraries are the oracle: classes, values, flags, labels, errors and warnings."""

import copy
import warnings

import numpy as np
import pytest

import pijit
from pijit.capture.calls import python_calls
from pijit.driver.policy import Policy


def described(value):
    """Plain data that is equal only for results that a program could not tell apart."""
    cls = type(value)
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.names:
            items = [described(array[name]) for name in array.dtype.names]
        else:
            items = repr(
                array.tolist() if array.dtype.kind not in "mM" else array.view("i8").tolist()
            )
        return cls, repr(array.dtype), array.shape, items, array.flags.writeable
    if isinstance(value, (tuple, list)):
        return cls.__name__, getattr(value, "_fields", None), [*map(described, value)]
    if cls.__name__ == "DataFrame":
        return cls, [described(value.iloc[:, k]) for k in range(value.shape[1])]
    if cls.__name__ == "Series":
        labels = repr((value.name, value.index, value.dtype, value.attrs, value.flags))
        return cls, labels, described(value.to_numpy())
    if cls.__name__ == "DataArray":
        coords = {k: (v.dims, v.values.tolist(), v.attrs) for k, v in value.coords.items()}
        labels = repr((value.name, value.dims, coords, value.attrs, value.encoding, value.xindexes))
        return cls, labels, described(value.values)
    return cls, repr(value)


def observe(function, make):
    args = make() if callable(make) else copy.deepcopy(make)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except pijit.Error:
            raise
        except Exception as error:
            result = error
    return described(result), described(args), {each.category for each in caught}


@pytest.fixture
def same(native_runs, monkeypatch):
    """Compares a function plain and compiled on each tuple of arguments, or on what each function
    gives. Native code must run. If it is `generated`, it takes no exit and calls no library."""
    monkeypatch.setattr(Policy, "repays", lambda *_: True)
    called, describe = [], python_calls.describe
    monkeypatch.setattr(
        python_calls, "describe", lambda *a: called.append(describe(*a)) or called[-1]
    )

    def check(function, *calls, generated=True, rounds=1):
        compiled, runs = pijit.jit(function), native_runs()
        called.clear()
        for make in [*calls] * rounds:
            assert observe(compiled, make) == observe(function, make)
        assert native_runs() > runs
        if generated:
            assert (called, compiled.stats().side_exits) == ([], 0)
        return compiled.stats()

    return check
