"""Kernels and rules do no more work than NumPy, and hold no more memory."""

import math
import mmap
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

import pijit
from pijit.target import Target

RANDOM = np.random.default_rng(0)


def searches(flags):
    return flags.any(), flags.all(), flags.argmax(), flags.argmin(), np.count_nonzero(flags)


@pytest.mark.parametrize("size", [70, 1000, 3_000_000])
def test_searches_find_the_first_flag_wherever_it_is(size, native_runs):
    compiled = pijit.jit(searches, fullgraph=True, dynamic=size == 1000)
    places = [[], [0], [63, 64], [size // 3, size // 2], [size - 1]]
    for place in places:
        flags = np.zeros(size, bool)
        flags[place] = True
        assert compiled(flags) == searches(flags)
        assert compiled(~flags) == searches(~flags)
    assert native_runs() == 2 * len(places)


@pytest.mark.parametrize("dynamic", [False, True])
def test_searches_along_rows(checked, dynamic):
    def by_row(flags, x):
        return flags.any(1), (~flags).all(1), flags.argmax(1), (x < 0.995).argmin(1), flags.sum(1)

    x = RANDOM.random((40, 203))
    checked(by_row, x > 0.995, x, dynamic=dynamic)


def test_a_search_of_an_existing_array_has_its_own_kernel(fuse):
    fused = fuse(lambda flags: (flags.argmax(), flags.any()), np.ones(1000, bool))
    assert [bool(kernel.nests[0].search) for kernel in fused.kernels] == [True, True]


_UNREADABLE_TAIL = """
import ctypes, mmap, numpy as np, pijit

def with_unreadable_tail(dtype):
    array = np.frombuffer(mmap.mmap(-1, 1 << 25), dtype)
    tail = ctypes.c_void_p(array.ctypes.data + (1 << 22))
    assert ctypes.CDLL(None).mprotect(tail, ctypes.c_size_t(7 << 22), 0) == 0
    return array

flags, x = with_unreadable_tail(bool), with_unreadable_tail(float)
flags[300_000] = True
f = pijit.jit(lambda b: (b.argmax(), b.any(), b.all(), b.argmin()), fullgraph=True)
assert f(flags) == (300_000, True, False, 0)
mask = np.zeros(len(x), bool)
mask[7] = True
f = pijit.jit(lambda x, mask: (x[mask], np.exp(x[mask]).sum()), fullgraph=True)
assert f(x, mask) == ([0.0], 1.0)
"""


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
def test_what_cannot_matter_is_not_read():
    subprocess.run([sys.executable, "-c", _UNREADABLE_TAIL], check=True)


def through_masks(x, mask, rows, matrix):
    picked, total = x[mask], np.sqrt(x[mask]).sum()
    x[mask] = 1 / x[mask]
    np.sqrt(x, out=x, where=mask)
    matrix[rows] = 0.5
    return picked, total


@pytest.mark.parametrize("density", [0, 0.01, 0.9])
def test_masks_of_any_density(checked, density):
    mask = RANDOM.random(1003) < density
    x = np.where(mask, RANDOM.random(1003), -1.0)
    checked(through_masks, x, mask, mask[:50], np.ones((50, 40)), ulps=4)


def test_errors_outside_a_mask_are_still_reported(checked):
    checked(lambda x, mask: (1 / x)[mask], np.arange(1000.0), np.arange(1000) == 900)


@pytest.mark.parametrize("side", ["left", "right"])
def test_keys_in_any_order_in_a_long_table(checked, side):
    table = np.append(np.sort(RANDOM.integers(0, 900, 1000)).astype(float), [np.nan] * 3)
    rising = np.linspace(-5, 905, 1500)
    keys = np.concatenate([rising, rising.round(), [np.nan] * 9, rising[::-1], table, table[::40]])
    checked(lambda t, k: t.searchsorted(k, side), table, keys)


def test_interp_looks_only_where_few_keys_lead(native_runs):
    def curve(keys, knots):
        return np.interp(keys, knots, knots) + 1

    keys, knots = np.array([0.1, 0.2]), np.linspace(0, 1, 100_000)
    knots[-10] = 0  # a look at the whole table would find this, and leave native code
    compiled = pijit.jit(curve, fullgraph=True)
    np.testing.assert_array_equal(compiled(keys, knots), curve(keys, knots))
    assert (native_runs(), compiled.stats().side_exits) == (1, 0)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,kj,kl,il->", [(3000, 8)] * 4),
        ("ai,bi,ci,di->", [(3000, 8)] * 4),
        ("ij,kj->", [(3000, 8)] * 2),
        ("ab,ac,ad,bc,bd,cd->", [(200, 200)] * 6),
    ],
)
def test_einsum_stores_no_huge_product(fuse, subscripts, shapes):
    fused = fuse(lambda *x: np.einsum(subscripts, *x), *map(np.ones, shapes))
    assert max(map(math.prod, fused.allocations), default=0) <= math.prod(shapes[0])
    sizes = dict(zip(subscripts.replace(",", ""), sum(shapes, ()), strict=False))
    assert fused(*map(np.ones, shapes)) == (math.prod(sizes.values()),)


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: np.einsum("bij,jk->bik", a, b),
        lambda a, b: np.einsum("bij,jk->kbi", a, b),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_batched_product_is_not_copied(checked, product, dynamic):
    a, b = RANDOM.random((30, 40, 16)), RANDOM.random((16, 50))
    fused = checked(product, a, b, ulps=8, dynamic=dynamic)
    assert len(fused.allocations) == 1
    (result,) = fused(a, b)
    assert (result.base, result.strides) == (None, product(a, b).strides)


@pytest.mark.skipif(not Target.host().fma, reason="the product is left to BLAS")
@pytest.mark.parametrize(("rows", "dtype"), [(3, np.float64), (6, np.float32)])
def test_a_few_rows_meet_a_large_matrix_in_a_kernel(checked, rows, dtype):
    def layer(x, w):
        return np.maximum((2 * x) @ w - 1, 0)

    x, w = RANDOM.random((rows, 517), dtype), RANDOM.random((517, 523), dtype)
    fused = checked(layer, x, w, ulps=16)
    assert not fused.named("matmul")
    x[1, 70] = np.inf
    with warnings.catch_warnings(action="error"):
        assert np.isinf(fused(x, w)[0]).sum(axis=1).tolist() == [0, 523] + [0] * (rows - 2)
    w[70, 522] = 0  # NumPy misses this error if another of BLAS's threads has it
    with pytest.warns(RuntimeWarning, match="invalid"):
        assert np.argwhere(np.isnan(fused(x, w)[0])).tolist() == [[1, 522]]


@pytest.mark.parametrize("dtype", [np.int8, np.float64, np.complex128])
def test_a_mask_may_keep_whole_runs(dtype):
    x = np.arange(1003).astype(dtype)
    mask = (np.arange(1003) // 100 % 3 > 0) & (np.arange(1003) % 157 > 0)
    compiled = pijit.jit(lambda x, mask: x[mask], fullgraph=True)
    for each in (mask, ~mask, mask | True):
        np.testing.assert_array_equal(compiled(x, each), x[each])


def test_a_sum_under_a_computed_mask_skips_what_is_not_picked(native_runs):
    def ring(x, radius, low, high):
        picked = x[(low <= radius) & (radius < high)]
        return picked.sum(), len(picked)

    compiled, radius = pijit.jit(ring, fullgraph=True), RANDOM.random(200_003)
    x = RANDOM.integers(100, size=len(radius)).astype(float)
    x[radius > 0.9] = np.nan
    for bounds in [(0.2, 0.201), (0.0, 0.9), (2.0, 3.0)]:
        assert compiled(x, radius, *bounds) == ring(x, radius, *bounds)
    assert native_runs() == 3


def pull(position, mass):
    apart = position[None, :, :] - position[:, None, :]
    squared = (apart * apart).sum(axis=2) + 0.5
    return (apart * (mass / (squared * np.sqrt(squared)))[:, :, None]).sum(axis=1)


def farthest(position, mass):
    return ((position[:, None] - position[None, :150]) * mass[:, None, None]).max(axis=0)


@pytest.mark.parametrize(("function", "dimensions"), [(pull, 3), (farthest, 2)])
def test_a_sum_over_pairs_stores_none_and_keeps_its_order(checked, function, dimensions):
    position, mass = RANDOM.random((203, dimensions)), RANDOM.random(203)
    fused = checked(function, position, mass)
    assert max(map(math.prod, fused.allocations)) <= position.size
    assert not any(kernel.temporaries for kernel in fused.kernels)
    position[5, 0] = np.inf
    fused.check(position, mass)


def test_the_long_rows_of_a_large_matrix_are_multiplied_together(checked):
    def products(a, x, y):
        return (a @ x) @ a, y @ a

    target = replace(Target.host(), streamed_bytes=1 << 16)
    a, x, y = RANDOM.random((135, 301)), RANDOM.random(301), RANDOM.random(135)
    fused = checked(products, a, x, y, ulps=16, target=target)
    a[6, 300], x[300] = np.inf, 0
    with pytest.warns(RuntimeWarning, match="invalid"):
        first, second = fused(a, x, y)
    assert np.isnan(first).all() and np.flatnonzero(np.isinf(second)).tolist() == [300]
