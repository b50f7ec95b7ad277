"""Every listed NumPy function, called with the first plain arguments that it accepts."""

import copy
import functools
import importlib
import warnings

import numpy as np
import pytest
from hypothesis import settings

import pijit
from pijit import library
from pijit.library.external.catalogue import MODULES
from pijit.tools.function_table import public_functions

MATRIX = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.25], [0.5, 0.25, 2.0]])
VECTOR, INTEGERS = np.array([0.125, 0.375, 0.5]), np.array([2, 0, 1])
ARGUMENTS = [
    *((x,) for x in (MATRIX, VECTOR, INTEGERS, 3, INTEGERS.astype(np.uint8), [VECTOR, VECTOR])),
    *((x, y) for x in (MATRIX, VECTOR, INTEGERS, 3) for y in (VECTOR, INTEGERS, 1, MATRIX, (3, 3))),
    *((MATRIX, 0, 1), (VECTOR, VECTOR, VECTOR), (VECTOR, VECTOR, 1), (VECTOR, INTEGERS, 1.0)),
    *((MATRIX, MATRIX > 1, 0.0), (INTEGERS, [VECTOR] * 3), ([VECTOR > 0.2], [VECTOR])),
]
UNDEFINED = ("empty", "empty_like")


def outcome(function, args):
    args = copy.deepcopy(args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args), args


def accepted(function):
    for args in ARGUMENTS:
        try:
            outcome(function, args)
        except Exception:
            continue
        return args
    return None


@functools.cache
def calls():
    modules = [n for n in MODULES if n.startswith("numpy") and n != "numpy.random"]
    owners = [np.ndarray, *map(importlib.import_module, modules)]
    functions = [
        f for owner in owners for _, f in public_functions(owner) if library.look_up(f).purity
    ]
    found = [(f, accepted(f)) for f in dict.fromkeys(functions) if f.__name__ not in UNDEFINED]
    return [(function, args) for function, args in found if args is not None]


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind in "fc":
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)
    else:
        np.testing.assert_array_equal(ours, theirs)


def test_the_sweep_reaches_most_of_numpy():
    assert len(calls()) > 500


# Each call is compiled, so only the long profile tries them all.
@pytest.mark.parametrize("part", range(20 if settings.default.max_examples > 1000 else 1))
def test_no_call_breaks_the_graph(part):
    failures = []
    for function, args in calls()[part::20]:

        def caller(*args, function=function):
            return function(*args)

        try:
            assert_alike(outcome(pijit.jit(caller, fullgraph=True), args), outcome(function, args))
        except Exception as error:
            failures.append(f"{function.__name__}: {error!r}")
    assert not failures, "\n".join(failures)


def half_precision(x):
    return np.sort(x.astype(np.float16)) * 2


def named_results(x):
    values, vectors = np.linalg.eigh(np.outer(x, x) + np.eye(3))
    return values @ abs(vectors), np.linalg.slogdet(MATRIX).logabsdet


def index_tricks(x):
    return np.r_[0, x, 1:3], np.c_[x, x], np.mgrid[0:2, 0 : len(x)], x[np.s_[1:]]


def streams(x):
    generator = np.random.default_rng(3)
    generator.shuffle(x)
    return x + generator.normal(size=3), generator.permutation(5), generator.integers(10)


def spectrum(x):
    return np.fft.irfft(np.fft.rfft(x, 8) * 2), np.median(x), np.percentile(x, [10, 90])


@pytest.mark.parametrize(
    "program", [half_precision, named_results, index_tricks, streams, spectrum]
)
def test_results_flow_on_without_a_break(program):
    compiled = pijit.jit(program, fullgraph=True)
    for _ in range(2):
        assert_alike(outcome(compiled, (VECTOR,)), outcome(program, (VECTOR,)))
