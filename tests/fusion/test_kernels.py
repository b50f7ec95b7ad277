"""Each kind of kernel gives NumPy's answer, at sizes that reach each form of its loops."""

import numpy as np
import pytest

NAN, INF = np.nan, np.inf
both_ways = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def numbers(*shape, dtype="f8", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    rng = np.random.default_rng(seed + sum(shape))
    values = rng.integers(0 if dtype[0] in "u?" else -9, 2 if dtype == "?" else 10, shape)
    return (values + 1j * rng.integers(-9, 10, shape) if dtype[0] == "c" else values).astype(dtype)


@pytest.mark.parametrize("size", [0, 1, 3, 8, 13, 67, 1001, 300_001])
def test_elementwise_at_every_size(checked, size):
    checked(lambda x, y: (x * 2 + y, x < y), numbers(size), numbers(size, seed=1))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "f8", "c8", "c16"])
def test_every_dtype_with_every_stride(fuse, dtype):
    def function(x):
        return x[::2] + x[1::2], x[::-1] * x, x[::3].copy(), x[::11].copy(), x[::-2].copy()

    fuse(function, x := numbers(154, dtype=dtype)).check(x)


def strided_complex_store(z):
    z[::3] = z[1::3] * 2


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda z: (z**2, z**3), [numbers(99, dtype="c16")]),
        (strided_complex_store, [numbers(300, dtype="c16")]),
        (np.searchsorted, [np.arange(-9, 9, 2), numbers(99, dtype="i8")]),
        (np.searchsorted, [np.arange(1, 250, 3, dtype="u1"), numbers(99, dtype="u1") * 25]),
    ],
)
def test_complex_powers_and_stores_and_integer_searches(checked, function, arguments):
    checked(lambda *given: function(*given), *arguments)


def test_one_dynamic_kernel_serves_every_size(fuse):
    def function(x):
        return np.exp(x[:, 0] * x[:, 2]), (x[:, 1] - 1).sum(), x[::-1] + 1

    fused = fuse(function, numbers(5, 3), dynamic=True)
    for size in (0, 1, 7, 8, 9, 33, 100_003):
        fused.check(numbers(size, 3) / 4, ulps=4)


@both_ways
def test_broadcasts_and_transposes(checked, dynamic):
    def function(a, b, c):
        return a[:, None, :] * b[None, :, :] + c, a.T * 2, a[:5, :5] + a[:5, :5].T

    checked(function, numbers(19, 5), numbers(11, 5), numbers(5), dynamic=dynamic)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "?"])
@pytest.mark.parametrize("rows", [21, 70_001])
def test_short_inner_axes(checked, dtype, rows):
    def function(x, w):
        return x * w, np.stack([x[:, 2], x[:, 0] * x[:, 1], x[:, 0]], axis=-1)

    checked(function, numbers(rows, 3, dtype=dtype), numbers(3, dtype=dtype))


SHAPES = [(3, 4), (40, 3), (3, 40), (30, 12), (12, 30), (50, 70), (300, 700), (2000, 5)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_along_each_axis(checked, shape):
    def function(x):
        return tuple(f(x, axis) for f in (np.sum, np.max, np.argmin) for axis in (None, 0, 1))

    checked(function, numbers(*shape))


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "f4", "c16"])
def test_reductions_of_each_dtype(checked, dtype):
    def function(x):
        ordered = (x.min(1), x.argmax(), x.argmax(0)) if dtype[0] != "c" else ()
        return x.sum(), x.sum(0), x.any(1), x.all(0), *ordered

    checked(function, numbers(23, 37, dtype=dtype))


def test_dynamic_reductions(fuse):
    def function(x):
        return x.sum(), x.sum(0), x.sum(1), x.max(0), x.argmax(0), x.argmax(1)

    fused = fuse(function, numbers(2, 2), dynamic=True)
    for shape in [(1, 1), (3, 40), (700, 600), (50_000, 3)]:
        fused.check(numbers(*shape))


@both_ways
def test_reductions_over_several_axes(checked, dynamic):
    def function(x):
        return x.sum((0, 2)), x.sum((0, 1)), x.max((1, 2)), x.sum(1), x[:, :3, :3].sum((1, 2))

    checked(function, numbers(9, 14, 11), dynamic=dynamic)


@pytest.mark.parametrize("size", [5, 100, 200_000])
def test_nan_wins_and_the_first_tie_wins(fuse, size):
    fused = fuse(lambda x: (x.max(), x.min(), x.argmax(), x.argmin()), np.zeros(size))
    for places, special in [
        ([], 0),
        ([0], NAN),
        ([-1], NAN),
        ([size // 2, 1], NAN),
        ([-1, 2], INF),
    ]:
        for x in (numbers(size), np.full(size, -INF)):
            x[places] = special
            fused.check(x)


def test_products_and_outer_sums_keep_their_order(checked):
    x = np.random.default_rng(1).uniform(0.9, 1.1, (3000, 40))
    checked(lambda x: (x.prod(1), x.prod(0), x.sum(0), x[:, :3].sum(0), x.cumsum(1)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [100, 5000, 1_000_003])
def test_sums_are_as_accurate_as_pairwise(fuse, dtype, size):
    x = np.full(size, 0.1, dtype)
    exact = np.longdouble(x[0]) * size
    (total,) = fuse(np.sum, x)(x)
    assert abs(total - exact) <= max(abs(x.sum() - exact), np.spacing(total))


@pytest.mark.parametrize("size", [3, 20, 30_000])
def test_warnings_come_from_values(fuse, size):
    def function(x, y):
        return (x / y)[1:] + 1, x.sum(), np.where(y > 0, np.sqrt(y), 0)

    fused = fuse(function, np.ones(size), np.ones(size))
    for x, y in [(1, 1), (1, 0), (0, 0), (1, -1), (NAN, 1), (INF, 1)]:
        arguments = np.ones((2, size))
        arguments[:, 0] = x, y
        fused.check(*arguments)
    fused.check(np.full(size, 1e308), np.ones(size))


def test_an_unused_op_still_warns(checked):
    checked(lambda x: (1 / x, x + 1)[1], np.arange(50.0))


@both_ways
@pytest.mark.parametrize("size", [5, 50, 200_000])
def test_assignment_reads_before_it_writes(checked, size, dynamic):
    def function(x):
        x[1:] = x[:-1] * 1
        x[2:] = x[2:] + x[:-2]
        x[:] = x[::-1]
        x[::2] = x[::2] * 3

    checked(function, numbers(size), dynamic=dynamic)


@pytest.mark.parametrize("size", [40, 60_000])
def test_arguments_may_overlap(fuse, size):
    def function(a, b):
        before = b * 2
        a[:] = a + b
        return before, b + 1

    x = numbers(2 * size)
    fused = fuse(function, x[:size], x[size:])
    for start in (0, 1, 7, size - 1, size):
        fused.check(x[start:][:size], x[:size])
        fused.check(x[:size], x[start:][:size])


def test_rows_and_columns_of_one_matrix(fuse):
    def function(a, i, j):
        a[i] = a[i] - 2 * a[j, ::-1]
        a[:, i] = a[:, j] + a[i]
        a[i:, j:] = a[i:, j:] - a[i:, 1, None] * a[2, j:]

    fused = fuse(function, numbers(20, 20), 0, 0)
    for i, j in [(3, 3), (3, 2), (0, 0), (19, 4), (2, 7)]:
        fused.check(numbers(20, 20), i, j)


@both_ways
@pytest.mark.parametrize("size", [2, 37])
def test_concatenations(checked, size, dynamic):
    def function(x):
        padded = np.pad(x, 1, mode="edge")
        rolled = np.roll(x, 1, 1) - np.roll(x, -1, 0)
        return padded[2:, 1:-1] - padded[1:-1, :-2], rolled, np.concatenate([1 / x, -x], axis=1)

    checked(function, numbers(size, size + 1), dynamic=dynamic)


@both_ways
def test_gathers_and_scatters(checked, dynamic):
    def function(x, m, i):
        x[i] = x[i[::-1]] * 2
        np.add.at(x, i, 1.5)
        m[i] = m[i] + 1
        return m[i] * 2, m[i, i % 3], np.bincount(i, x[i])

    picks = np.random.default_rng(2).integers(0, 30, 45)
    checked(function, numbers(30), numbers(30, 7), picks, dynamic=dynamic)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "c16"])
def test_masks(checked, dtype):
    def function(x, m):
        return x[m], x[:, 0][m], (x[:, 1] * 2)[m].sum()

    checked(function, numbers(101, 5, dtype=dtype), numbers(101, dtype="?"))


@both_ways
def test_scans(checked, dynamic):
    def function(x):
        return x.cumsum(0), (x * 2).cumsum(1), np.maximum.accumulate(x[0]), (x * 0).cumsum()

    checked(function, numbers(13, 21), dynamic=dynamic)


@both_ways
def test_searchsorted(checked, dynamic):
    def function(table, keys):
        return tuple(
            np.searchsorted(table, k, s) for k in (keys, keys[3]) for s in ("left", "right")
        )

    keys = np.append(numbers(40), [NAN, INF, -INF])
    checked(function, np.sort(keys[25:]), keys, dynamic=dynamic)


PRODUCTS = [
    *[((3,), (3,)), ((300,), (300,)), ((4, 4), (4, 4)), ((6,), (6, 6)), ((100, 5), (5,))],
    *[((100,), (100, 5)), ((700, 600), (600,)), ((700,), (700, 600)), ((4, 10), (10, 7))],
    *[((3, 900), (900, 3)), ((900, 3), (3, 3)), ((5, 2, 3), (5, 3, 2)), ((4, 9, 20), (20,))],
]


@pytest.mark.parametrize(("left", "right"), PRODUCTS, ids=str)
def test_matrix_products(checked, left, right):
    assert not checked(np.matmul, numbers(*left), numbers(*right)).named("matmul")


@pytest.mark.parametrize("dtype", ["i4", "c8"])
def test_products_of_other_dtypes(checked, dtype):
    a, b = numbers(30, 20, dtype=dtype), numbers(20, 30, dtype=dtype)
    checked(lambda a, b: (a @ b, a @ a.T, a @ b[:, 0], a[0] @ b), a, b)


@pytest.mark.parametrize("side", [1, 2, 4])
def test_small_linear_algebra(checked, side):
    def function(a, b):
        linalg = np.linalg
        return linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.cholesky(a @ a.T)

    a = np.random.default_rng(3).normal(size=(side, side)) + 3 * np.eye(side)[::-1]
    assert not checked(function, a, numbers(side), ulps=64).named("linalg")


def test_a_singular_matrix_is_left_to_numpy(fuse):
    singular = np.arange(1.0, 10).reshape(3, 3)
    assert fuse(np.linalg.inv, singular)(singular).exit


@both_ways
@pytest.mark.parametrize("shape", [(70,), (9, 30)], ids=str)
def test_masked_work_warns_only_where_the_mask_holds(checked, shape, dynamic):
    def function(x, y):
        m = x > 0
        total = np.sqrt(x[m]).sum()
        x[m] = y[m] / x[m] + 1
        return total

    checked(function, numbers(*shape), numbers(*shape, seed=1), dynamic=dynamic, ulps=4)


@both_ways
def test_a_row_and_a_column_broadcast_over_their_matrix(checked, dynamic):
    def function(d):
        d[:] = np.minimum(d, d[:, 3, None] + d[None, 3, :])

    checked(function, numbers(30, 30), dynamic=dynamic)


def test_products_from_both_sides_share_one_pass(checked):
    def function(a, x, y):
        return (a @ x) @ a, y @ a

    fused = checked(function, numbers(1500, 333), numbers(333), numbers(1500))
    assert len(fused.kernels) == 1


@both_ways
@pytest.mark.parametrize("shape", [(100_001, 1), (700, 301), (9, 20_000), (30_000, 3)], ids=str)
def test_a_stencil_in_place_is_written_back_a_tile_late(checked, shape, dynamic, monkeypatch):
    def function(u, f):
        u[2:-1] = u[:-3] - u[3:, ::-1] * 2 + f[2:-1]

    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")
    u = numbers(*shape)
    fused = checked(function, u, numbers(*shape, seed=1), dynamic=dynamic).check(u, u)
    assert [op.attrs["schedule"].lag for op in fused.named("kernel")] == [2]


@both_ways
def test_a_search_for_one_bool_may_stop_early(fuse, dynamic):
    searches = [lambda m: m.any(), lambda m: (~m).all(), lambda m: m.argmax()]
    for search in searches:
        fused = fuse(search, np.zeros(300_007, bool), dynamic=dynamic)
        for places in ([], [0], [300_006], [200_001, 70, 65]):
            mask = np.zeros(300_007, bool)
            mask[places] = True
            fused.check(mask)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_array_with_no_elements_gives_no_warning(checked, dynamic):
    def spread(column, empty):
        return np.log(column[:, None] * np.ones_like(empty))

    checked(spread, np.zeros(3), np.zeros(0), dynamic=dynamic)


def test_an_array_warns_though_it_is_then_broadcast_over_nothing(checked):
    checked(lambda row, empty: empty[:, None] + row * 10, np.full(3, 1e308), np.zeros(0))
