"""The optimisations happen: few kernels, no temporaries, vectors and threads. Nothing is timed."""

import re

import numpy as np
import pytest

from pijit.fusion import describe
from pijit.ir.evaluator import Exited
from pijit.target import Target

BIG = 10_000_000


def blank(*shape, dtype=float):
    """Never touched, so it takes no memory."""
    return np.empty(shape, dtype)


def chain(x, y):
    return np.sqrt(np.abs((x + y) * (x - y) / 3 + 1)) * 2 - np.minimum(x, 0.5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_chain_is_one_threaded_vector_kernel_that_allocates_only_its_result(fuse, dynamic):
    fused = fuse(chain, blank(BIG), blank(BIG), dynamic=dynamic)
    (kernel,) = describe(fused.graph)
    assert kernel.threaded
    assert kernel.operations == 10
    assert len(fused.allocations) == 1
    widths = re.findall(r"fmul <(\d+) x double>", fused.program.llvm)
    assert widths and min(map(int, widths)) >= Target.host().vector_bytes // 8
    assert "pijit_run_kernel" in fused.program.llvm


def test_small_work_is_inline_and_tiny_work_has_no_loop(fuse):
    small, tiny = (fuse(chain, blank(n), blank(n)) for n in (400, 3))
    assert "pijit_run_kernel" not in small.program.llvm + tiny.program.llvm
    assert not describe(small.graph)[0].threaded
    assert tiny.kernels[0].nests[0].extents == ()


def test_outputs_and_sums_share_one_pass_despite_the_scalar_work_between(fuse):
    def function(x, w):
        e = np.exp(x)
        loss = -np.sum(w * e) / 2
        return e + 1, loss, np.max(e / w) * 3, np.argmin(e)

    fused = fuse(function, blank(BIG), blank(BIG))
    assert [len(kernel.nests) for kernel in fused.kernels] == [1]
    assert fused.allocations == [(BIG,)]
    assert describe(fused.graph)[0].text.count("exp(") == 1


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [softmax, layer_norm])
@pytest.mark.parametrize("shape", [(1001, 301), (7, 90, 130)], ids=str)
def test_row_wise_work_runs_in_tiles(checked, function, shape):
    fused = checked(function, np.random.default_rng(0).normal(size=shape), ulps=16)
    assert len(fused.kernels) == 1
    assert fused.allocations == [shape]


def test_tiles_need_no_known_size(fuse):
    rng = np.random.default_rng(0)
    fused = fuse(softmax, blank(2, 2, 2), dynamic=True)
    assert fused.allocations == [(None, None, None)]
    for shape in [(7, 90, 130), (3, 1, 9000), (400, 50, 3), (2, 2, 2), (0, 4, 5)]:
        fused.check(rng.normal(size=shape), ulps=16)


def test_loops_of_unknown_extents_join_where_all_arrays_are_packed(fuse):
    def count_loops(*arrays):
        llvm = fuse(lambda x, y: x * y + 1, *arrays, dynamic=True).program.llvm
        return llvm.count("!llvm.loop")

    assert count_loops(blank(5, 6, 7), blank(5, 6, 7)) == count_loops(blank(5), blank(5))
    assert count_loops(blank(5, 6, 7), blank(5, 6, 9)[..., :7]) > count_loops(blank(5), blank(5))


def test_products_with_one_matrix_of_unknown_size_share_a_pass(fuse):
    rng = np.random.default_rng(0)
    arguments = rng.random((700, 300)), rng.random(300), rng.random(700)
    fused = fuse(lambda a, p, q: (q @ a, a @ p), *arguments, dynamic=True)
    assert len(fused.check(*arguments, ulps=16).kernels) == 1


def test_pairwise_distances_need_no_matrix(fuse):
    def nearest(a, b):
        return np.sqrt(((a[:, None] - b) ** 2).sum(-1)).argmin(1)

    assert fuse(nearest, blank(5000, 3), blank(500, 3)).allocations == [(5000,)]


def test_expensive_work_is_not_repeated_under_a_broadcast(fuse):
    fused = fuse(lambda x, y: x + np.exp(y), blank(300, 300), blank(300))
    assert sorted(fused.allocations) == [(300,), (300, 300)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.roll(x, 1) - np.roll(x, -1),
        lambda x: np.diff(x) * 2,
        lambda x: np.concatenate([x, x[::-1]]) + 1,
        lambda x: np.pad(x, 2)[1:] * 2,
    ],
)
def test_rearrangements_make_no_temporaries(fuse, function):
    assert len(fuse(function, blank(5000)).allocations) == 1


def test_masked_work_makes_no_temporaries(fuse):
    def function(z, c):
        inside = np.abs(z) < 2
        total = np.abs(c[inside]).sum()
        z[inside] = z[inside] ** 2 + c[inside]
        return total

    fused = fuse(function, blank(300, 300), blank(300, 300))
    assert len(fused.kernels) == 1
    assert not fused.allocations


def test_a_masked_mean_counts_and_adds_in_one_pass(checked):
    fused = checked(lambda x: x[np.sqrt(x) > 9].mean(), np.arange(5000.0))
    assert len(fused.kernels) == 1
    assert not fused.allocations


def test_a_stack_times_one_matrix_is_one_product(checked):
    stack, matrix = np.arange(5 * 6 * 40.0).reshape(5, 6, 1, 40), np.arange(1200.0).reshape(40, 30)
    (product,) = checked(np.matmul, stack, matrix).named("matmul")
    assert product.result.type.shape == (30, 30)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="BLAS would go unused")
def test_a_stack_of_products_is_made_in_the_order_of_its_result(checked):
    heads = np.arange(2 * 200 * 4 * 16.0).reshape(2, 200, 4, 16) % 7
    assert len(checked(lambda q: np.einsum("bqhd,bkhd->bhqk", q, q), heads).allocations) == 1


def test_updates_in_place_share_one_store(checked):
    def function(x):
        x[1:] = x[1:] * x[1:]
        x[1:] = x[1:] + 2

    (kernel,) = describe(checked(function, np.arange(999.0)).graph)
    assert kernel.text.count("store") == 1


def test_updates_of_a_new_array_fuse(checked):
    def function(x):
        y = x * 2
        y[...] = y + x
        np.multiply(y, y, out=y)
        return y.sum()

    assert not checked(function, np.arange(1000.0)).allocations


def test_an_update_that_a_view_can_see_is_still_a_write(checked):
    def function(x):
        y = x * 2
        view = y[1:]
        y[...] = y + x
        return view + 0

    checked(function, np.arange(1000.0))


def test_only_a_write_that_may_overlap_its_source_is_tested(fuse):
    def own(x):
        x[...] = x * 2
        x[::2] = x[1::2] + 1

    def other(x, y):
        x[...] = y * 2

    assert "llvm.memcpy" not in (fused := fuse(own, blank(100))).program.llvm
    assert not fused.allocations
    assert "llvm.memcpy" in fuse(other, blank(100), blank(100)).program.llvm


def test_a_snapshot_keeps_a_recipe_and_not_the_array(fuse):
    def function(x, i):
        y = x * 2 + 1
        x.context.keep(y, y[1:], x)
        return (y * x[i]).sum()

    x = np.arange(1000.0)
    fused = fuse(function, x, 0)
    assert not fused.allocations
    outcome = fused(x, 5000)
    assert isinstance(outcome, Exited)
    y, view, same = outcome.values
    np.testing.assert_array_equal(y, x * 2 + 1)
    assert np.shares_memory(y, view)
    assert same is x


def test_an_array_is_made_before_its_ingredients_are_overwritten(fuse):
    def function(x, i):
        y = x * 2
        x[...] = 0
        x.context.keep(y)
        return (y * x[i]).sum()

    x = np.arange(1000.0)
    (y,) = fuse(function, x, 0)(x, 5000).values
    np.testing.assert_array_equal(y, np.arange(1000.0) * 2)


def test_a_write_waits_for_the_check_before_it(fuse):
    def function(x, y, i):
        x[...] = 1
        y[...] = y[i]

    x, y = np.zeros(100), np.arange(100.0)
    assert isinstance(fuse(function, x, y, 0)(x, y, 100), Exited)
    assert x.all()
    np.testing.assert_array_equal(y, np.arange(100.0))


def test_an_update_of_short_rows_fuses_with_the_nests_around_it(checked):
    def nearest(x, origin):
        apart = x - origin
        apart -= np.rint(apart)
        return (apart * apart).sum(axis=1)

    (kernel,) = checked(nearest, np.linspace(0, 9, 3003).reshape(-1, 3), np.ones(3)).kernels
    assert len(kernel.nests) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_nest_in_a_tile_takes_its_rows_as_one(checked, dynamic):
    def scaled(x):
        y = np.sqrt(x + 1.0)
        return y, y.max(axis=1)

    checked(scaled, np.linspace(0, 9, 70_000).reshape(-1, 35), dynamic=dynamic)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_length_is_compared_with_a_constant_by_its_square(checked, dtype):
    def near(x, z):
        return np.sqrt(abs(x)) < 1.7, np.sqrt(x * x) > 2.89, abs(z) <= 5

    edge = np.array(2.89, dtype)
    x = edge + np.arange(-10, 10, dtype=dtype) * np.spacing(edge)
    huge, z = np.finfo(dtype).max / 4, (x + 4j * x / edge)
    z[:6] = 3 + 4j, huge + huge * 1j, 1 / huge, complex(np.nan, 1), -5j, 0
    fused = checked(near, x, z)
    assert "sqrt" not in str(fused.kernels)
    z[0] = complex(np.nan, -np.inf)
    assert "absolute" not in str(checked(lambda z: abs(z) > 5, z).kernels)
