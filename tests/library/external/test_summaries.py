"""Which calls are listed, whether they write, and what they are expected to give."""

import functools
import math
import operator
from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special

from pijit.ir.graph import Value
from pijit.ir.ops.objects import array_matches
from pijit.ir.types import FLOAT, INT, OBJECT, List, Record, type_of_array
from pijit.library import look_up
from pijit.library.external.summaries import summarise
from pijit.library.operand_types import Boxed, Items, Number, ScalarClass, Tensor
from pijit.profiling.patterns import Pattern, pattern_of

RNG = np.random.default_rng(0)
VECTOR, LONG, MATRIX = RNG.random(7), RNG.random(50_000), RNG.random((5, 4))
DEFINITE = MATRIX.T @ MATRIX
COUNT = Number(None, Value(INT), ScalarClass.PYTHON)


def tensor(array, dynamic=False):
    kind = type_of_array(array)
    return Tensor(None, Value(replace(kind, shape=(None,) * array.ndim) if dynamic else kind))


def boxed(example):
    return Boxed(None, Value(OBJECT), type(example), example)


def operand(value, dynamic=False):
    if isinstance(value, np.random.Generator):
        return boxed(value)
    if type(value) in (list, tuple):
        return type(value)(operand(item, dynamic) for item in value)
    return tensor(value, dynamic) if isinstance(value, np.ndarray) else value


def matches(value, pattern):
    if pattern.items is not None:
        pairs = zip(value, pattern.items, strict=True)
        return type(value) is pattern.cls and all(matches(*pair) for pair in pairs)
    if pattern.cls is np.ndarray:
        return array_matches(value, pattern.type)
    return pattern_of(value) == pattern


CALLS = [
    (np.sort, LONG),
    (np.sort, MATRIX.T),
    (np.median, MATRIX, 0),
    (np.percentile, LONG, [2.5, 97.5]),
    (np.fft.rfft, LONG),
    (np.fft.fft2, MATRIX[::2]),
    (np.linalg.cholesky, DEFINITE),
    (np.linalg.eigh, DEFINITE),
    (np.linalg.svd, MATRIX),
    (np.linalg.lstsq, MATRIX, VECTOR[:5]),
    (np.polyfit, LONG, LONG, 2),
    (np.unique, np.array([3, 1, 3, 3])),
    (np.nonzero, MATRIX > 0.5),
    (np.histogram, LONG, 20),
    (np.convolve, LONG, VECTOR),
    (np.hanning, 256),
    (np.ndarray.argsort, VECTOR),
    (np.add.reduceat, VECTOR, np.array([0, 4])),
    (np.lib.stride_tricks.sliding_window_view, LONG, 3),
    (np.random.Generator.choice, RNG, VECTOR, 3),
    (np.random.Generator.permutation, RNG, 1600),
    (np.random.uniform, -1, 1, (3,)),
    (operator.getitem, LONG, LONG > 0.5),
    (operator.getitem, LONG, slice(None, None, 1000)),
    (operator.getitem, np.r_, (VECTOR, 1.0)),
    (getattr, MATRIX, "strides"),
    (math.fsum, VECTOR),
    (scipy.special.logsumexp, MATRIX, 1),
    (scipy.signal.lfilter, VECTOR[:2], VECTOR[:3], LONG),
    (scipy.ndimage.gaussian_filter, MATRIX, 1.0),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_the_learned_pattern_holds(call, dynamic):
    function, *args = call
    found = summarise(look_up(function), operand(tuple(args), dynamic), {})
    assert matches(function(*args), found.result)


def test_sizes_are_static_only_when_shapes_fix_them():
    def shape(function, *args):
        return summarise(look_up(function), args, {}).result.type.shape

    assert shape(np.sort, tensor(LONG)) == LONG.shape
    assert shape(np.fft.rfft, tensor(VECTOR)) == (4,)
    assert shape(np.polyfit, tensor(LONG, True), tensor(LONG, True), 2) == (3,)
    assert shape(np.sort, tensor(LONG, True)) == (None,)
    assert shape(np.unique, tensor(VECTOR)) == (None,)
    assert shape(np.hanning, COUNT) == (None,)
    assert shape(np.arange, COUNT, COUNT) == (None,)
    assert shape(operator.getitem, tensor(VECTOR, True), slice(3)) == (None,)


def test_a_native_list_stands_for_any_length():
    values = Items(None, Value(List(Record((FLOAT,), "n"))))
    assert summarise(look_up(np.median), (values,), {}).result == Pattern(np.float64, FLOAT)
    assert summarise(look_up(np.sort), (values,), {}).result.type.shape == (None,)


def test_learning_leaves_every_stream_alone():
    generator = np.random.default_rng(5)
    before = generator.bit_generator.state, np.random.get_state()[1].tolist()
    assert summarise(look_up(np.random.Generator.gamma), (boxed(generator), 2.0), {}).writes
    assert summarise(look_up(np.random.randn), (3,), {}).writes
    assert summarise(look_up(np.random.seed), (3,), {}).writes
    assert (generator.bit_generator.state, np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "writes"),
    [
        (np.ndarray.sort, (VECTOR,), {}, True),
        (np.sort, (VECTOR,), {}, False),
        (np.add, (VECTOR, VECTOR, VECTOR), {}, True),
        (np.add, (VECTOR, VECTOR), {"out": None}, False),
        (np.dot, (DEFINITE, DEFINITE, DEFINITE), {}, True),
        (np.cumsum, (VECTOR,), {"out": VECTOR}, True),
        (np.median, (VECTOR,), {"overwrite_input": True}, True),
        (np.nan_to_num, (VECTOR, False), {}, True),
        (np.add.at, (VECTOR, [0], 1), {}, True),
        (operator.iadd, (VECTOR, 1), {}, True),
        (np.ndarray.__setitem__, (VECTOR, 0, 1), {}, True),
        (scipy.ndimage.sobel, (MATRIX, 0, MATRIX), {}, True),
    ],
)
def test_writes(function, args, kwargs, writes):
    keywords = {name: operand(value) for name, value in kwargs.items()}
    assert summarise(look_up(function), operand(args), keywords).writes is writes


@pytest.mark.parametrize(
    "function",
    [
        np.save,
        np.seterr,
        np.apply_along_axis,
        np.vectorize,
        np.ndarray.resize,
        np.ndarray.tofile,
        print,
        np.frompyfunc(abs, 1, 1),
        np.frompyfunc(abs, 1, 1).reduce,
        lambda: 0,
        list.sort,
    ],
)
def test_functions_with_effects_are_not_listed(function):
    assert not look_up(function).purity


def test_a_patched_function_is_not_listed(monkeypatch):
    original = np.median
    monkeypatch.setattr(np, "median", functools.wraps(original)(lambda x: original(x)))
    assert not look_up(np.median).purity


def test_operands_that_could_run_python_are_refused():
    class Mine:
        pass

    unknown = Boxed(None, Value(OBJECT))
    for value in (unknown, boxed(Mine()), [Mine()], boxed([Mine()]), boxed(np.array([None]))):
        assert summarise(look_up(np.sort), (value,), {}) is None
    assert summarise(look_up(np.full), (3, None), {}) is None
    assert summarise(look_up(np.pad), (tensor(VECTOR), 1, lambda *_: 0), {}) is None
    assert summarise(look_up(operator.iadd), ([1], tensor(VECTOR)), {}) is None
    halves = summarise(look_up(np.sort), (boxed(np.ones(3, np.float16)),), {}).result
    assert (halves.cls, halves.type, halves.schema.dtype) == (np.ndarray, None, np.float16)


def test_foldable():
    def foldable(function):
        return (purity := look_up(function).purity) and purity.is_foldable

    assert all(map(foldable, (np.dtype, np.finfo, np.result_type, math.comb)))
    assert not any(map(foldable, (np.zeros, np.log, np.random.rand, print)))
