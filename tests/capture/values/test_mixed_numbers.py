"""A number that may be an int or a float keeps its class, and costs no versions."""

import heapq
import itertools
import math
import operator

import numpy as np
import pytest

import pijit
from pijit.capture import entry

NUMBERS = [0, 0.0, -3, 2.5, 7, -0.0, math.inf, 1, -1.5] * 2
NUMPYS = [np.int64(0), np.float64(2.5), -3, np.int64(7), np.float64(-0.0)] * 4
OPERATORS = "add sub mul truediv mod le eq"


def exactly(function):
    """Gives each number with its class and the sign of its zero."""
    return lambda *args: repr(function(*args))


def ops_of(function, *args):
    captured = entry.capture(entry.Start.of(function), args, entry.Profile())
    return [op.name for op in captured.graph.ops()]


@pytest.mark.parametrize("name", OPERATORS.split())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_operators_give_what_python_does(agrees, name):
    apply, divides = getattr(operator, name), "div" in name or name == "mod"

    def table(numbers):
        found = []
        for a, b in itertools.product(numbers, numbers):
            if b or not divides:
                found.append((apply(a, b), apply(a, -2), apply(1.5, b)))
        return found

    agrees(exactly(table), (NUMBERS,), (NUMPYS,), whole=False, rounds=2)


def test_a_list_that_starts_with_integers_stays_native(agrees):
    def settle(n):
        speeds = [0] * n
        for i in range(0, n, 3):
            speeds[i] += 0.5 * i
            speeds[i - 1] += 1
        return speeds, sum(speeds), max(speeds), sorted(speeds), [s for s in speeds if s]

    assert not agrees(settle, (30,)).side_exits
    assert "object_set_item" not in ops_of(settle, 30)


def test_an_array_of_them_has_numpys_dtype(agrees):
    def collected(n, every):
        items = []
        for i in range(n):
            items.append(i if i % every else 0.5)
        return np.array(items[1:]), np.array([items[1], items[2]])

    agrees(collected, (9, 2), (9, 10), whole=False, rounds=3)


def test_costs_in_a_heap_and_a_dict(agrees):
    def search(weights):
        heap, cost = [(0, 0)], {0: 0}
        while heap:
            so_far, here = heapq.heappop(heap)
            for step in (1, 2):
                new = so_far + weights[here] + (1.5 if step == 2 else 1)
                if here + step < len(weights) and new < cost.get(here + step, math.inf):
                    cost[here + step] = new
                    heapq.heappush(heap, (new, here + step))
        return cost

    assert not agrees(search, (np.arange(40) * 7 % 5,)).side_exits


def test_a_dict_whose_keys_are_never_read_stays_native(agrees):
    def walk(start, n, shows):
        cost = {start: 0}
        for i in range(n):
            cost[i, i] = cost[start] + 0.5 * i
        return [*cost][-n - 1] if shows else cost[start]

    start = (int("900"), 1)
    agrees(lambda: (walk(start, 40, True) is start, walk(start, 40, False)), (), rounds=4)
    assert "dict_put" in ops_of(lambda start, n: walk(start, n, False), start, 40)


@pytest.mark.parametrize("large", [2**53 - 1, 2**53, 2**53 + 1, -(2**63), 2**70])
def test_large_integers_stay_exact(agrees, large):
    def grown(n, start, given):
        items = [0.5] * n
        items[1] = start
        for i in range(n):
            items[i] = items[i] + 1 if items[i] != 2**53 + 1 else items[i] * given[i]
        return items, [each + 1 for each in given]

    calls = (20, 3, NUMBERS * 2), (20, large, NUMBERS * 2), (20, 3, [*NUMBERS, large] * 2)
    agrees(grown, *calls, whole=False, rounds=4)


def test_loads_from_real_lists_make_no_versions(agrees):
    def drift(beads):
        total = 0.0
        for x, y, z, w in beads:
            total += 0.5 * x + y * 0.25 - z / 3.0 + (w > x)
        return total

    beads = [[0] * 4, [0.5] * 4, [1, 0.5, 2, 0.5]] * 9
    agrees(drift, (beads,), rounds=6)


def sums(x):
    a = b = c = d = e = 0
    pair = [0, 0]
    for value in x:
        a = a + value if value > 0.9 else a
        b = b + value if value < 0.1 else b + 1
        c = max(c, value - 2)
        d = d * value if value > 0.5 else 3
        e -= 1 if value > 0.3 else 0.5
        pair[0] += value if value > 0.7 else 0
    return a, b, c, d, e, pair


def test_variables_that_start_as_integers_make_few_versions(agrees):
    x = np.random.default_rng(0).random(40)
    assert not agrees(sums, (x,), (x[:0],), (x[:2],), (x * 0 + 0.4,)).side_exits
    assert ops_of(sums, x).count("poll") <= 2


def test_a_merge_that_meets_a_large_integer_keeps_it_exact(agrees):
    def chosen(n, x):
        a, b, c = (n if x > k else 0.5 for k in (1, 2, 3))
        d = n if x > 0 else 0.5
        return a + 1, b * 3, c - d

    calls = itertools.product((5, 2**52 + 1, 2**53 + 1, 2**62), (0, 2, 4))
    agrees(chosen, *calls, whole=False, rounds=3)


def test_they_may_go_into_a_derivative():
    def slopes(x, n):
        weights = [0] * n
        for i in range(0, n, 2):
            weights[i] = 0.5 * i
        total = 0.0
        for i in range(1, n):
            pair = weights[i], weights[i - 1]
            total += pijit.grad(lambda y, w: y * y * w[0] + y * w[1] + y * weights[2])(x, pair)
        return total

    compiled = pijit.jit(slopes)
    assert [compiled(1.5, 12) for _ in range(3)] == [3 * 15 + 15 + 11] * 3


def test_a_float_comes_back_as_itself(agrees):
    def picked(numbers):
        return [each for each in numbers if each > 0]

    numbers = [1, float("2.5"), 300, float("3.5")] * 9
    agrees(lambda: [a is b for a, b in zip(picked(numbers), numbers, strict=True)], ())
