"""`is`, `id` and the identity shortcut of containers answer as in CPython."""

import collections
import heapq
import itertools
import math

import numpy as np
import pytest

import pijit

FILL, ABSENT = float(-999), 10**9
Pair = collections.namedtuple("Pair", "x y")
POINTS = [(n % 5 / 2, n / 4) for n in range(40)]


def compiled_whole(function, *args):
    """The result of a call that never left native code."""
    compiled = pijit.jit(function, fullgraph=True)
    compiled(*args)
    before = compiled.stats().side_exits
    result = compiled(*args)
    assert compiled.stats().side_exits == before
    return result


@pytest.mark.parametrize("make", [lambda x: (x, 1.0), lambda x: Pair(x, 1.0), lambda x: x * 2.0])
def test_equal_values_made_apart_are_not_one_object(make):
    def f(n):
        items = [make(i // 2 * 1.0) for i in range(n)]
        return sum(a is b for a in items for b in items), sum(a == b for a in items for b in items)

    assert compiled_whole(f, 20) == f(20) == (20, 40)


def test_a_sentinel_is_told_from_an_equal_reading():
    def f(readings):
        last, count = FILL, 0
        for reading in readings:
            count += last is FILL
            last = max(reading * 1.0, FILL) if count % 2 else float(reading)
        return count

    readings = [FILL, -999.0, -1e4, 2.0, FILL] * 6
    assert compiled_whole(f, readings) == f(readings)


def test_large_integers_have_identities():
    def f(n):
        items = [10_000 + i // 2 for i in range(n)] + [7, 7]
        return sum(a is b for a in items for b in items)

    assert compiled_whole(f, 10) == f(10) == 14


def test_ids_of_tuples_and_floats_last_while_they_live():
    def f(n):
        items = [(i * 0.5, 1) for i in range(n)]
        places = {id(item): at for at, item in enumerate(items)}
        return [places[id(item)] for item in items], len({id(item[0]) for item in items})

    assert pijit.jit(f)(30) == (list(range(30)), 30)


def test_a_number_that_is_passed_through_is_the_same_object():
    def f(x, limit, n):
        best = math.inf
        for _ in range(n):
            x, best = x * 0.5, min(best, x)
        return x, best, max(limit, x), np.nan

    x, limit = float(3), float(9)
    assert all(
        map(lambda a, b: a is b, compiled_whole(f, x, limit, 0), (x, math.inf, limit, np.nan))
    )
    assert compiled_whole(f, x, limit, 1)[1] is x


def nearest(points):
    heap = []
    for point in points:
        heapq.heappush(heap, (point[0] + point[1], point))
    return [heapq.heappop(heap)[1] for _ in range(9)]


@pytest.mark.parametrize(
    "f",
    [
        sorted,
        nearest,
        lambda points: [point for point in points if point[0] > 0.4],
        lambda points: [max(points, key=lambda point: point[0] - point[1])],
        lambda points: [point[1] for point in points],
        lambda points: list({at: point for at, point in enumerate(points)}.values()),
    ],
)
def test_the_callers_items_come_back_as_themselves(f):
    def body(points):
        return f(points)

    assert list(map(id, compiled_whole(body, POINTS))) == list(map(id, f(POINTS)))


@pytest.mark.parametrize(
    "question",
    ["x in items", "items.count(x)", "items == list(items)", "len(set(items))", "(x,) == (y,)",
     "len({x: 1, y: 2})", "np.nan in items", "len({float('nan') for _ in range(n)})"],
)  # fmt: skip
@pytest.mark.parametrize("start", ["np.nan", "math.inf - n * math.inf"])
def test_a_nan_is_found_by_its_identity(question, start):
    scope = {"np": np, "math": math}
    source = f"""def f(n):
    x, y, items = {start}, 0.0, []
    for i in range(n):
        y = x
        items.append(x if i % 2 else i * 1.0)
    return {question}"""
    exec(source, scope)
    compiled = pijit.jit(scope["f"])
    assert [compiled(12) for _ in range(5)] == [scope["f"](12)] * 5


def test_code_after_a_break_sees_which_values_are_one():
    def f(m, n):
        first = second = third = None
        for i in range(n):
            first = second = (i * 0.5, m[i])
            third = first[1]
        locals()
        return first is second, third is second[1], first[0] is second[0]

    assert pijit.jit(f)(np.ones((9, 2)), 9) == (True, True, True)


def test_a_view_is_one_object_at_every_depth_of_a_recursion():
    def down(view, seen, depth):
        if depth:
            down(view, seen, depth - 1)
        seen.append(view)

    def f(a, seen):
        down(a[1:], seen, 4)
        return seen

    assert len(set(map(id, pijit.jit(f)(np.ones(5), [])))) == 1


@pytest.mark.parametrize(
    "made",
    ["iter([n])", "iter((n,))", "iter(range(n))", "reversed([n])", "iter({n: 1}.items())",
     "enumerate([n])", "iter('ab')", "iter(np.ones(n))", "itertools.islice([n, n], 1)",
     "itertools.product(range(n), (1,))", "itertools.repeat(n, 2)", "np.ndindex(n, 2)",
     "itertools.chain([n], [n])", "itertools.combinations(range(n), 2)"],
)  # fmt: skip
@pytest.mark.parametrize("stops", [False, True])
def test_an_iterator_keeps_its_class(made, stops):
    scope = {"np": np, "itertools": itertools}
    source = f"""def f(n, stops):
    items = {made}
    for _ in items:
        if stops:
            break
    try:
        return [][n]
    except IndexError:
        return type(items), len(list(items))"""
    exec(source, scope)
    assert pijit.jit(scope["f"])(3, stops) == scope["f"](3, stops)


@pytest.mark.parametrize(
    "ending",
    ["points.append(points[0])", "points = [first] * n", "points.append(first)",
     "points += [(0.0, 0.0) for _ in range(n)]", "first = points[n // 2]"],
)  # fmt: skip
def test_a_new_tuple_in_two_places_is_returned_as_one(ending):
    scope = {}
    source = f"""def f(n):
    first, points = (n * 0.5, 1.0), []
    for i in range(n):
        points.append((i * 0.5, 1.0))
    {ending}
    return first, points"""
    exec(source, scope)

    def pattern(first, points):
        places = [id(each) for each in (first, *points)]
        return [places.index(place) for place in places]

    assert pattern(*compiled_whole(scope["f"], 20)) == pattern(*scope["f"](20))


def test_a_constant_nan_that_is_sought_and_held_twice():
    def f(n, x):
        level = other = float("nan")
        for _ in range(n):
            level = other if x else level
        return [level] == [other]

    assert pijit.jit(f)(5, 0.5) is True


def test_equal_tuples_stay_apart_through_a_loop_a_branch_and_a_recursion():
    def walk(point, depth, root):
        if depth == 0:
            return int(point is root)
        return walk(point, depth - 1, root) + walk((point[0], point[1]), depth - 1, root)

    def in_a_recursion(x, n):
        root = (x, 1.0)
        return walk(root, n // 4, root)

    def in_a_loop(x, n):
        root = point = (x, 1.0)
        count = 0
        for _ in range(n):
            count += point is root
            point = (root[0], root[1])
        return count

    assert compiled_whole(in_a_recursion, 1.5, 20) == compiled_whole(in_a_loop, 1.5, 20) == 1


def test_an_integer_sentinel_comes_back_as_itself():
    def f(xs):
        first, places = ABSENT, [ABSENT] * len(xs)
        for i in range(len(xs)):
            if xs[i] < 0:
                first = places[i] = i
        return first, places

    first, places = compiled_whole(f, np.ones(20))
    assert first is ABSENT and all(place is ABSENT for place in places)
    assert compiled_whole(f, np.array([1.0, -1.0] * 10)) == (19, f([1, -1] * 10)[1])


def test_what_adds_nothing_gives_the_value_itself():
    def f(x):
        pair = (x * 2, 1.0)
        return (pair + ()) is pair, pair[0].real is pair[0]  # noqa: RUF005

    assert compiled_whole(f, 1.5) == f(1.5) == (True, True)


def test_a_derivative_knows_a_sentinel():
    def average(xs):
        level = np.nan
        for x in xs:
            level = x if level is np.nan else 0.5 * level + 0.5 * x
        return level

    assert pijit.grad(average)(np.ones(20)).tolist() == [0.5**19, *(0.5 ** np.arange(19, 0, -1))]


def pairs_of(make):
    def energy(w):
        items = [make(w, i) for i in range(len(w))]
        return sum(p[0] * q[0] for p in items for q in items if p is not q)

    return energy


def test_a_derivative_tells_arrays_apart():
    gradient = pijit.grad(pairs_of(lambda w, i: np.ones(1) * w[i]))
    assert gradient(np.ones(20)).tolist() == [38] * 20


@pytest.mark.parametrize("make", [lambda w, i: (w[i], 1.0), lambda w, i: w[i:]])
def test_a_derivative_refuses_the_identities_that_it_cannot_follow(make):
    with pytest.raises(pijit.GradientError, match="identity"):
        pijit.grad(pairs_of(make))(np.ones(20))


class Holder:
    def __init__(self, point):
        self.point = point


def test_a_new_tuple_that_an_attribute_holds_too_is_returned_as_one():
    def repeat(n):
        first, points = (n * 0.5, 1.0), []
        holder = Holder(first)
        for _ in range(n):
            points.append(holder.point)
        return first, points

    first, points = compiled_whole(repeat, 20)
    assert all(point is first for point in points)


def test_short_lists_that_hold_one_nan_are_equal(agrees):
    def f(x):
        levels = [x] * 3
        return levels == list(levels)

    agrees(f, (float("nan"),), whole=False)
