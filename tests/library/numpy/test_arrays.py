"""Indexing, views, creation, joining and reductions, over layouts and sizes."""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pijit.ir.types import type_of_array

MANY = settings(max_examples=3 * settings().max_examples)
DTYPE = st.sampled_from(["f8", "f8", "i8", "f4", "u1", "i2", "?", "c16"])
SIZE = st.sampled_from([3, 2, 4, 1, 3, 0])


@st.composite
def arrays(draw, shape=None, dtype=DTYPE):
    """Small whole numbers, so that sums are exact, in any order of axes and with any gaps."""
    shape = draw(st.lists(SIZE, max_size=3)) if shape is None else shape
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    sizes = [shape[axis] * abs(steps[axis]) for axis in order]
    base = (np.arange(math.prod(sizes)) * 5 % 7).reshape(sizes).astype(draw(dtype))
    return base.transpose(np.argsort(order))[*(slice(None, None, step) for step in steps), ...]


BOUND = st.none() | st.integers(-5, 5)
SLICE = st.builds(slice, BOUND, BOUND, st.sampled_from([None, None, 1, 2, -1, -2, 0]))
BASIC = st.one_of(st.integers(-3, 2), SLICE, st.sampled_from([slice(None), None, ...]))
PICKS = st.sampled_from(
    [
        *([0, 1], [1], np.array([1, -1]), np.array([0, 3]), np.array([1, 1], np.uint8)),
        *(np.array([[0], [1]]), np.array([[0, 1], [-2, 0]], order="F"), np.zeros(0, int)),
    ]
)
AXIS = st.none() | st.integers(-2, 2)


@st.composite
def subscripts(draw):
    array = draw(arrays(draw(st.lists(SIZE, min_size=1, max_size=3))))
    key = draw(st.lists(BASIC | PICKS, max_size=array.ndim))
    if draw(st.booleans()):
        first = draw(st.integers(0, array.ndim - 1))
        covered = array.shape[first : first + draw(st.integers(1, 3))]
        key = [*[slice(None)] * first, draw(arrays(covered, st.just("?"))), *key[first + 2 :]]
    return array, key[0] if len(key) == 1 else tuple(key)


@MANY
@given(subscripts())
def test_getitem(may_decline, subscript):
    may_decline(operator.getitem, *subscript)


@MANY
@given(subscripts(), st.data())
def test_setitem(may_decline, subscript, data):
    array, key = subscript
    try:
        shape = array[key].shape
    except (IndexError, ValueError):
        shape = ()
    shapes = st.sampled_from([shape, shape, shape[1:], (1, *shape), (1,), (2,)])
    numbers = st.sampled_from(
        [5, -1, 2.5, 300, True, math.nan, np.int64(300), np.float32(2), [1, 2]]
    )
    may_decline(operator.setitem, array, key, data.draw(shapes.flatmap(arrays) | numbers))


@given(st.integers(0, 6), SLICE)
def test_slices_run_whole(may_decline, size, key):
    whole = may_decline(operator.getitem, np.arange(size), key)
    assert key.step == 0 or {"constants", "failed"} <= whole


def test_a_window_has_a_constant_length(emitted):
    window, _ = emitted(lambda x, i: x[i : i + 3], np.ones(9), 2, mode="dynamic")
    assert window.value.array.shape == (3,)


def test_a_masked_store_of_a_scalar_is_a_select(emitted):
    _, ops = emitted(lambda x: operator.setitem(x, x < 0, 0), np.ones((2, 3)))
    assert ops == ["less", "where", "assign"]


def test_vectors_that_overlap_at_different_paces_are_left_to_numpy(emitted):
    _, ops = emitted(lambda x: operator.setitem(x, slice(1, 6), x[::2]), np.arange(10))
    assert ops[-1] == "copy_into"


@given(st.data())
def test_results_are_laid_out_as_numpy_does(agrees, data):
    a, b = (data.draw(arrays(shape)) for shape in ((2, 3, 4), data.draw(BROADCASTING)))
    assert "dynamic" in agrees(operator.mul, a, b)
    assert "dynamic" in agrees(np.where, b, a, 0)


BROADCASTING = st.sampled_from([(2, 3, 4), (3, 4), (2, 1, 4), (3, 1), (5, 1, 1, 4)])
OF_ONE_ARRAY = [
    *(np.ravel, np.ndarray.flatten, np.transpose, np.squeeze, np.copy, np.ndarray.copy, np.array),
    *(np.asarray, np.ascontiguousarray, np.asfortranarray, np.zeros_like, np.ones_like),
    *(np.shape, np.size, np.ndim, np.real, np.imag, np.ndarray.conj, np.ndarray.item),
]


@MANY
@given(st.sampled_from(OF_ONE_ARRAY), arrays())
def test_functions_of_one_array(may_decline, function, array):
    may_decline(function, array, modes=("inputs", "dynamic"))


@given(arrays(), st.lists(st.sampled_from([-1, -1, 1, 2, 3, 4, 6, 0]), max_size=3))
def test_reshape(may_decline, array, shape):
    may_decline(np.reshape, array, tuple(shape))
    may_decline(np.reshape, array, (-1, *array.shape[2:]))
    may_decline(np.broadcast_to, array, (*shape[:1], *array.shape))


@st.composite
def regroupings(draw):
    """An array, and a shape made of the same factors."""
    array = draw(arrays(draw(st.lists(SIZE | st.just(6), min_size=1, max_size=4)), st.just("f8")))
    factors = [n for size in array.shape for n in {4: (2, 2), 6: (2, 3)}.get(size, (size,))]
    factors = draw(st.just(factors) | st.permutations(factors))
    cuts = [0, *sorted(draw(st.lists(st.integers(0, len(factors)), max_size=3))), len(factors)]
    return array, tuple(math.prod(factors[a:b]) for a, b in itertools.pairwise(cuts))


@given(regroupings(), st.sampled_from("CF"))
@example((np.ones((0, 1, 4)), (1, 0, 2, 1)), "F")
def test_a_reshape_is_a_view_just_where_numpys_is(may_decline, regrouping, order):
    array, shape = regrouping
    modes = ("constants", "dynamic", "failed")
    whole = may_decline(np.reshape, array, shape, order=order, modes=modes)
    assert "constants" in whole or not (array.size and type_of_array(array).is_packed)
    may_decline(np.ravel, array, order, modes=modes)
    assert may_decline(np.ndarray.flatten, array, order, modes=("dynamic",))


@given(arrays(), st.integers(-3, 3), st.integers(-3, 3))
def test_moving_axes(may_decline, array, first, second):
    may_decline(np.swapaxes, array, first, second)
    may_decline(np.moveaxis, array, first, second)
    may_decline(np.expand_dims, array, (first, second))
    may_decline(np.squeeze, array, first)


@given(arrays(), DTYPE, st.sampled_from("CFK"), st.booleans())
def test_conversion(may_decline, array, dtype, order, copy):
    may_decline(np.ndarray.astype, array, dtype, order=order, copy=copy)
    may_decline(np.asarray, array, dtype, order)
    may_decline(np.full_like, array, 2.5, dtype, order)


REDUCTIONS = "sum prod min max any all mean argmin argmax"


@MANY
@given(st.sampled_from(REDUCTIONS.split()), arrays(), AXIS | st.just((0, -1)), st.booleans())
def test_reductions(may_decline, name, array, axis, keepdims):
    modes = ("constants", "dynamic")
    may_decline(getattr(np, name), array, axis=axis, keepdims=keepdims, modes=modes, ulps=4)


SCANS = [np.cumsum, np.cumprod, np.maximum.accumulate, np.add.reduce]


@given(st.sampled_from(SCANS), arrays(), AXIS)
def test_scans(may_decline, function, array, axis):
    may_decline(function, array, axis, ulps=4)


@given(st.data(), st.sampled_from([np.matmul, np.dot]))
def test_products(may_decline, data, function):
    left = data.draw(st.sampled_from([(3,), (2, 3), (0, 3), (4, 2, 3), (2, 1, 2, 3), (2,)]))
    right = data.draw(st.sampled_from([(3,), (3, 2), (3, 1), (4, 3, 2), ()]))
    may_decline(function, data.draw(arrays(left)), data.draw(arrays(right)), ulps=4)


@given(st.data(), st.lists(SIZE, max_size=3), AXIS)
def test_joining(may_decline, data, shape, axis):
    parts = data.draw(st.lists(arrays(shape), min_size=1, max_size=3))
    may_decline(np.concatenate, parts, axis)
    may_decline(np.stack, parts, axis or 0)
    may_decline(np.array, parts)


LEAF = st.sampled_from([1, -2, 300, 2.5, True, 1j, np.float32(1), np.int8(3), np.uint64(4), 2**63])


@given(
    st.recursive(LEAF, lambda inner: st.lists(inner, max_size=3), max_leaves=5), st.none() | DTYPE
)
def test_displays(may_decline, nest, dtype):
    may_decline(np.array, nest, dtype)
    may_decline(np.full, (2, 1), nest, dtype)


END = st.integers(-6, 300) | st.sampled_from([0.1, 2.5, -1.3, -0.0, np.float64(7), np.int64(4)])


@given(st.lists(END, min_size=1, max_size=3), st.none() | DTYPE)
def test_arange(may_decline, bounds, dtype):
    may_decline(np.arange, *bounds, dtype=dtype)


@given(END, END, st.integers(-1, 9), st.booleans(), st.none() | DTYPE)
def test_linspace(may_decline, start, stop, num, endpoint, dtype):
    may_decline(np.linspace, start, stop, num, endpoint, dtype=dtype)


@given(st.integers(-1, 3), st.integers(0, 3), st.integers(-2, 2), DTYPE, st.sampled_from("CF"))
def test_constant_arrays(may_decline, rows, columns, k, dtype, order):
    may_decline(np.eye, rows, columns, k, dtype)
    may_decline(np.ones, (rows, columns), dtype, order)


GRID = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (np.ravel, (GRID[:, :2],)),
        (np.reshape, (GRID[:, :2], -1)),
        (np.reshape, (GRID.T, -1)),
        (np.reshape, (GRID, (-1, 2))),
        (np.linspace, (0, 1.5, 7)),
        (np.arange, (0.5, 3, 0.25)),
        (np.arange, (9, 0, -2)),
        (np.arange, (np.int32(4),)),
        (np.array, (range(1, 8, 2),)),
        (np.eye, (3,)),
        (np.dot, (GRID, GRID.T)),
        (np.matmul, (GRID, GRID.T)),
        (np.array, ([GRID[0], [1, 2, 3, 4]],)),
        (np.concatenate, (([1.0], GRID[0]),)),
        (operator.getitem, (GRID, GRID > 4)),
        (operator.getitem, (GRID, (np.arange(3), np.array([0, -1, 2])))),
        (operator.setitem, (GRID, GRID > 9, np.ones(2))),
    ],
)
def test_common_calls_run_whole(agrees, function, args):
    assert {"inputs", "constants"} <= agrees(function, *args)


def test_each_function_is_generated(agrees):
    for function in (*OF_ONE_ARRAY, *SCANS, *(getattr(np, name) for name in REDUCTIONS.split())):
        assert "inputs" in agrees(function, GRID[:1, :1] if function is np.ndarray.item else GRID)


def test_keywords_run_whole(agrees):
    assert agrees(np.sum, GRID, axis=0, where=GRID > 4)
    assert agrees(np.sum, GRID, axis=1, out=np.empty(3))
    assert agrees(np.clip, GRID, min=2)
    assert agrees(np.clip, GRID, a_min=2, a_max=None)


@pytest.mark.parametrize("use", [np.copy, np.zeros_like, np.negative])
def test_a_stretched_axis_is_laid_out_as_numpy_does(emitted, use):
    def body(row):
        return use(np.broadcast_to(row, (2, 3, 4))[1, 1:])

    result, _ = emitted(body, GRID[0])
    assert result.value.array.order == type_of_array(body(GRID[0])).order
