"""`itertools`, `heapq` and `bisect` run natively, and take no more from their arguments."""

import bisect
import heapq
import itertools

import numpy as np
import pytest

import pijit

VALUES = np.random.default_rng(0).integers(0, 9, 40)


def keeps_the_largest(values, count):
    heap, dropped = [], 0
    for value in values:
        if len(heap) < count:
            heapq.heappush(heap, value)
        else:
            dropped += heapq.heappushpop(heap, value)
    return heapq.heapreplace(heap, values[0]), heap, dropped


def slides_a_sorted_window(values, count):
    window = []
    for index, value in enumerate(values):
        bisect.insort(window, (value, index % 2))
        if index >= count:
            del window[bisect.bisect_left(window, (values[index - count], (index - count) % 2))]
    return window


def removes_the_first_match(values, count):
    recent = [value for value in values]
    recent.remove(count + 6)
    del recent[count]
    return recent


def slices_an_iterator(values, count):
    rest = (value * 2 for value in values)
    head = sum(itertools.islice(rest, count))
    return head, list(itertools.islice(rest, 5, count)), sum(itertools.islice(rest, 1, None))


def zips_three(values, count):
    rest = (value for value in values)
    rows = zip(rest, itertools.cycle((1, -1)), itertools.repeat(0.5, count), strict=False)
    return sum(a * b * c for a, b, c in rows), sum(rest)


def combines_a_list_that_changes(values, count):
    items, total = [value for value in values[:9]], 0
    for a, b, c in itertools.combinations(items, 3):
        items[count] += 1
        total += a * b - c
    for a, b in itertools.product(items, values[:count]):
        items[-1] = 0
        total += a * b
    return total


def searches_breadth_first(values, count):
    seen, frontier, order = {count}, {count}, []
    while frontier:
        found = set()
        for node in frontier:
            order.append(node)
            for step in (node * 3 % 40, int(values[node])):
                if step not in seen:
                    seen.add(step)
                    found.add(step)
        frontier = found
    return order


def zips_indices_strictly(values, count):
    indices = np.ndindex(len(values))
    total = sum(values[at] * count for at, _ in zip(indices, values, strict=True))
    rest = np.ndindex(count + 1)
    next(rest)
    return total, list(rest)


PROGRAMS = [
    zips_indices_strictly,
    keeps_the_largest,
    slides_a_sorted_window,
    removes_the_first_match,
    slices_an_iterator,
    zips_three,
    combines_a_list_that_changes,
    searches_breadth_first,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_runs_natively(function, agrees):
    assert not agrees(function, (VALUES, 2), (VALUES, 1)).side_exits
    agrees(function, (VALUES, 0), (VALUES, 7), (VALUES, -1))


@pytest.mark.parametrize("step", [1, 3, -1, -4, -(2**63)])
def test_a_number_is_sought_in_a_range_with_no_call(agrees, step):
    def f(start, stop):
        return [(n in range(start, stop, step), n not in range(8)) for n in range(-12, 12)]

    agrees(f, (-7, 9), (9, -7), (2, 2), (2**63 - 1, -(2**63)))
    assert "call_pure" not in pijit.explain(f, -7, 9).ir
