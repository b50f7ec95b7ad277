"""What the passes make of loops as people write them, with static sizes and without."""

import copy
import itertools
import warnings

import numpy as np
import pytest

import pijit
from pijit.driver import pipeline
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.passes.range_analysis.symbolic_shapes import infer


@pytest.fixture
def compiled(monkeypatch):
    """Runs a function both ways, and gives what `look` sees in its first optimised graph."""

    def run(function, *arguments, look, **options):
        seen, optimise = [], pipeline.optimise

        def watching(graph, *others):
            optimise(graph, *others)
            seen.append(look(graph))

        monkeypatch.setattr(pipeline, "optimise", watching)
        theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
        # Warnings are recorded, since native code does not run while they would be errors.
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = pijit.jit(function, fullgraph=True, **options)(*ours)
        assert not caught
        np.testing.assert_equal((result, ours), (function(*theirs), theirs))
        return seen[0]

    return run


def inner_exits(graph):
    blocks = [b for loop in ControlFlow(graph).loops if not loop.children for b in loop.blocks]
    return [op.name for block in blocks for op in block.ops if op.exit]


def loops(graph):
    return len(ControlFlow(graph).loops)


def grids(count, n=12):
    return list(np.random.default_rng(count).uniform(1, 2, (count, n, n)))


def sweep(u, n):
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def back_substitute(upper, b):
    n = len(b)
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        total = b[i]
        for j in range(i + 1, n):
            total -= upper[i][j] * x[j]
        x[i] = total / upper[i, i]
    return x


def multiply(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [(sweep, (*grids(1), 12)), (back_substitute, (*grids(1), np.ones(12))), (multiply, grids(3))],
    ids=["stencil", "triangular solve", "matrix product"],
)
def test_inner_loops_hold_no_check(compiled, function, arguments, dynamic):
    assert compiled(function, *arguments, look=inner_exits, dynamic=dynamic) == []


def jacobi(u, new):
    change = 0.0
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
            change = max(change, abs(new[i, j] - u[i, j]))
    return change


def guarded_roots(x, out):
    count = 0
    for i in range(len(x)):
        for j in range(len(x)):
            shifted = x[j, i] - 1.5
            if shifted > 0:
                out[i, j] = np.sqrt(shifted)
                count += 1
    return count


def blur(image, weights, out):
    for i in range(1, len(image) - 1):
        for j in range(1, len(image) - 1):
            value = 0.0
            for di in range(3):
                for dj in range(3):
                    value += image[i + di - 1, j + dj - 1] * weights[di, dj]
            out[i, j] = np.sqrt(value * value)


def scaled_product(a, b, c):
    for i in range(len(a)):
        for j in range(len(a)):
            value = 0.0
            for k in range(len(a)):
                value += a[i, k] * b[k, j]
            c[i, j] = value * 1e300 / 3


def eliminate(a):
    for k in range(len(a)):
        for i in range(len(a)):
            factor = a[i, k] / a[k, k] / 4
            for j in range(len(a)):
                a[i, j] -= factor * a[k, j]


def total(x):
    result = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            result += x[i, j]
    return result


def exponentials(x, out):
    for i in range(len(x)):
        for j in range(len(x)):
            out[i, j] = np.exp(x[i, j])


@pytest.mark.parametrize(
    ("function", "arguments", "left"),
    [
        (jacobi, grids(2), 0),
        (guarded_roots, grids(2), 0),
        (blur, grids(3), 0),
        (eliminate, [grids(1, 32)[0] + 9 * np.eye(32)], 2),
        (scaled_product, grids(3, 32), 2),
        (multiply, grids(3, 32), 2),
        (sweep, (*grids(1), 12), 2),
        (total, grids(1), 2),
        (exponentials, grids(2), 2),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_nest_is_vectorised_only_if_every_bit_stays(compiled, function, arguments, left):
    assert compiled(function, *arguments, look=loops) == left


def test_a_vectorised_sum_warns_once_it_is_numpy_s():
    a, b, c = grids(3, 32)
    a[5, 7] = 1e100
    with pytest.warns(RuntimeWarning, match="overflow"):
        pijit.jit(scaled_product, fullgraph=True)(a, b, c)
    assert np.isinf(c).sum() == 32


def sums(a, b, out):
    for i in range(len(a)):
        out[i] = a[i] + b[i]


def differences(a, b, out):
    for i in range(len(a)):
        out[i] = a[i] - b[i]


def products(a, b, out):
    for i in range(len(a)):
        out[i] = a[i] * b[i] if b[i] != 3 else a[i] // 2


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize("function", [sums, differences, products])
def test_vectorised_integers_warn_just_when_scalars_overflow(compiled, function, dtype):
    def observe(run, a, b):
        arrays = np.full((3, 40), 2, dtype)
        arrays[:2, 37] = a, b
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run(*arrays)
        return arrays.tolist(), bool(caught)

    assert compiled(function, *np.ones((3, 40), dtype), look=loops) == 0
    fast, low, high = pijit.jit(function), np.iinfo(dtype).min, np.iinfo(dtype).max
    for pair in itertools.product(
        [low, low + 1, 0, 1, 2, 3, high // 2, high // 2 + 1, high], repeat=2
    ):
        assert observe(fast, *pair) == observe(function, *pair)


def test_a_vectorised_nest_notices_arrays_that_overlap():
    compiled = pijit.jit(jacobi)
    compiled(*grids(2))
    (ours,), (theirs,) = grids(1), grids(1)
    assert compiled(ours, ours[:]) == jacobi(theirs, theirs[:])
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: np.concatenate([x, y]), (4, 1, 25)),
        (lambda x, y: np.concatenate([x, x]), (16, 4, 20)),
        (lambda x, y: x[1:], (8, 1, 9)),
        (lambda x, y: x[::2], (4, 1, 5)),
        (lambda x, y: x.reshape(-1), (48, 12, 60)),
        (lambda x, y: x.reshape(-1, 2), (24, 6, 30)),
        (lambda x, y: np.tile(y, (3, 1)), (36, 9, 45)),
    ],
)
def test_declared_sizes_give_tight_shapes(compiled, function, expected):
    def first_size(graph):
        (boxed,) = (op for op in graph.ops() if op.name == "box")
        size = infer(graph).shape_of(boxed.operands[0])[0]
        return size.divisor, size.remainder, size.min

    m = pijit.Symbol("m", min=10, divisor=8, remainder=2)
    n = pijit.Symbol("n", min=15, divisor=12, remainder=3)
    arrays, shapes = (np.ones((18, 6)), np.ones((15, 6))), {"x": (m, 6), "y": (n, 6)}
    assert compiled(function, *arrays, look=first_size, shapes=shapes) == expected


def products_in_loops(graph):
    blocks = {block for loop in ControlFlow(graph).loops for block in loop.blocks}
    return sum(op.name == "matmul" for block in blocks for op in block.ops)


def whole_numbers(*shape):
    """Products of these are exact in any order."""
    return np.random.default_rng(0).integers(-9, 9, shape).astype(float)


def upper_gram(x, first, last):
    out = np.zeros((x.shape[1], x.shape[1]))
    for i in range(first, last):
        out[i, i + 1 :] = x[:, i] @ x[:, i + 1 :]
    return out


def layer(samples, weights):
    state, kept = np.zeros(len(weights)), []
    for sample in samples:
        hidden = weights @ sample
        hidden += state
        state = np.clip(hidden, -5, 5)
        kept.append(hidden)
    return kept


def learning_layer(samples, weights):
    for sample in samples:
        weights[:, 0] = np.sign(weights @ sample)


@pytest.mark.parametrize(
    "function", [lambda x: upper_gram(x, 0, 69), lambda x: upper_gram(x, 20, 45)]
)
def test_products_with_the_rows_of_a_matrix_are_made_at_once(compiled, function):
    assert compiled(function, whole_numbers(90, 70), look=products_in_loops) == 0


def test_a_matrix_is_applied_at_once_only_if_the_loop_leaves_it_alone(compiled):
    arguments = whole_numbers(40, 64), whole_numbers(80, 64)
    assert compiled(layer, *arguments, look=products_in_loops) == 0
    assert compiled(layer, *arguments, look=products_in_loops, dynamic=True) == 0
    assert compiled(learning_layer, *arguments, look=products_in_loops) == 1


def test_a_product_before_the_test_of_its_loop_is_made_once_more():
    def total(samples, weights):
        turn, found = 0, 0.0
        while True:
            found += (weights @ samples[turn]).sum()
            if turn >= 20:
                return found
            turn += 1

    arguments = whole_numbers(40, 64), whole_numbers(80, 64)
    assert pijit.jit(total, fullgraph=True)(*arguments) == total(*arguments)


def test_products_made_at_once_warn_only_of_results_that_are_used():
    x = whole_numbers(90, 70)
    x[0, 5] = 1e300  # only its square overflows, and that is on the diagonal
    with warnings.catch_warnings(record=True, action="always") as caught:
        np.testing.assert_equal(pijit.jit(lambda x: upper_gram(x, 0, 69))(x), upper_gram(x, 0, 69))
    assert not caught
    x[0, 6] = 1e300
    with pytest.warns(RuntimeWarning, match="overflow"):
        pijit.jit(lambda x: upper_gram(x, 0, 69))(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, m: (a * 3 % m, a * 2, a + 1),
        lambda a, m: (a * 4 % m, abs(a), -a),
        lambda a, m: ((a * 5 + 1) % m, -(2**62) < a < 2**62),
    ],
)
def test_a_product_that_is_reduced_says_nothing_of_its_factors(function):
    compiled = pijit.jit(function, fullgraph=True)
    for arguments in (5, 7), (6, 11), (2**62 + 1, 1_000_003), (2**63 - 1, -13), (-(2**63), 13):
        assert compiled(*arguments) == function(*arguments)


def rolling_hash(values, base, modulus):
    total = 1
    for value in values:
        total = (total * base - 3 * total * total + int(value)) % modulus
    return total


@pytest.mark.parametrize("modulus", [2**61 - 1, -(2**59) - 5, 1_000_000_007])
def test_products_that_are_reduced_at_once_may_be_longer_than_a_word(modulus):
    arguments = np.arange(50), 1_234_567_891_234_567, modulus
    compiled = pijit.jit(rolling_hash, fullgraph=True)
    assert compiled(*arguments) == rolling_hash(*arguments)
    assert compiled.stats().side_exits == 0


@pytest.mark.parametrize(
    ("modulus", "error"), [(0, ZeroDivisionError), (np.int64(7), OverflowError)]
)
def test_a_long_product_fails_where_it_would_have(modulus, error):
    with pytest.raises(error):
        pijit.jit(lambda a, m: a * a % m)(2**40, modulus)


def test_a_short_last_batch_is_learned_at_once():
    def totals(x, batch):
        found = np.zeros(x.shape[1])
        for start in range(0, len(x), batch):
            found += x[start : start + batch].max(axis=0)
        return found

    compiled, x = pijit.jit(totals, fullgraph=True), whole_numbers(100, 3)
    for _ in range(5):
        np.testing.assert_array_equal(compiled(x, 16), totals(x, 16))
    assert compiled.stats().side_exits == 1


def count_down(a):
    total = 0
    for i in range(len(a)):
        total -= int(a[i] > 0)
    return total


def all_small(a):
    is_small = True
    for i in range(len(a)):
        if a[i] > 1.5:
            is_small = False
    return is_small


@pytest.mark.parametrize("function", [count_down, all_small])
@pytest.mark.parametrize("scale", [0.1, 1.0])
def test_a_difference_and_a_flag_are_reductions(compiled, function, scale):
    assert compiled(function, np.random.default_rng(0).normal(0, scale, 64), look=loops) == 0


def test_a_check_after_a_loop_leaves_it_vectorised():
    def squares(x, y):
        for i in range(len(x)):
            y[i] = x[i] * x[i]
        return y[int(x[0])]

    assert "1 kernel" in str(pijit.explain(squares, np.ones(100), np.ones(100)))
