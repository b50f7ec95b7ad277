"""A generator that calls itself is compiled with a stack of the suspended ones."""

import itertools
import math
import sys
import traceback

import numpy as np
import pytest

import pijit


class Tree:
    def __init__(self, low, value, high):
        self.low, self.value, self.high = low, value, high

    def __iter__(self):
        if self.low:
            yield from self.low
        yield self.value
        if self.high:
            yield from self.high


def tree(first, stop):
    middle = (first + stop) // 2
    return Tree(tree(first, middle), middle, tree(middle + 1, stop)) if first < stop else None


TREE = tree(0, 6)


def splits(total, largest):
    if total == 0:
        yield 0, 0.0
    for part in range(1, min(total, largest) + 1):
        for count, energy in splits(total - part, part):
            yield count + 1, energy + math.sqrt(part)


def orders(items):
    if len(items) < 2:
        yield items
        return
    for position in range(len(items)):
        for rest in orders(items[:position] + items[position + 1 :]):
            yield [items[position]] + rest  # noqa: RUF005


def heights(size):
    """Of all binary trees, so that two children wait at once."""
    if not size:
        yield 0
    for left in range(size):
        for first in heights(left):
            for second in heights(size - 1 - left):
                yield 1 + max(first, second)


def moves(discs, source, target):
    if not discs:
        return 0
    before = yield from moves(discs - 1, source, 3 - source - target)
    yield source, target
    return before + 1 + (yield from moves(discs - 1, 3 - source - target, target))


def subsets(size):
    path = []

    def extend(first):
        yield sum(path)
        for item in range(first, size):
            path.append(item)
            yield from extend(item + 1)
            path.pop()

    return list(extend(0))


def evens(count):
    if count:
        yield count
        yield from (2 * value for value in odds(count - 1))


def odds(count):
    for number, value in enumerate(evens(count)):
        yield number - value


@pytest.mark.parametrize(
    "function",
    [
        lambda n: sum(count * energy for count, energy in splits(n, n)),
        lambda n: [order[0] * order[-1] for order in orders(list(range(1, n)) + [7])],  # noqa: RUF005
        lambda n: list(heights(n)),
        lambda n: list(itertools.islice(moves(n, 0, 2), 20)),
        lambda n: sum(value * n for value in TREE),
        lambda n: list(evens(n)),
        subsets,
    ],
    ids=["splits", "orders", "heights", "moves", "tree", "mutual", "subsets"],
)
def test_a_recursive_generator_stays_in_native_code(function, agrees):
    agrees(function, (5,), rounds=6)


def powers(depth, base, log):
    log.append(depth)
    if depth:
        for value in powers(depth - 1, base, log):
            yield value * base
            log.append(-depth)
        yield from powers(depth - 1, base, log)
    yield 1


def test_an_exit_rebuilds_the_generators_that_run_and_those_that_wait(agrees):
    def consume(base, scale, log):
        for value in powers(4, base, log):
            log.append(value * scale)

    agrees(consume, (3, 1, []), (2**20, 1, []), (2**10, 2**50, []))


def test_an_exit_rebuilds_the_generators_that_have_delegated(agrees):
    def scaled(depth, value, log):
        log.append(depth)
        yield value
        if depth:
            yield from scaled(depth - 1, value * 1000, log)
            for item in scaled(depth - 1, value + 1, log):
                yield -item

    def consume(value, scale, log):
        for item in scaled(3, value, log):
            log.append(item * scale)

    agrees(consume, (1, 1, []), (2**40, 1, []), (1, 2**40, []), whole=False)


def test_a_traceback_after_a_deep_exit_has_only_the_generators(native_runs):
    def chain(depth):
        if depth:
            yield from chain(depth - 1)
        yield 1 // depth

    def names(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(sys.getrecursionlimit() * 2 // 3)
        return [entry.name for entry in traceback.extract_tb(caught.tb)]

    def total(depth):
        for value in chain(depth):
            depth += value

    assert names(pijit.jit(total, fullgraph=True)) == names(total) and native_runs()


def merged(count):
    if count < 2:
        yield count
    else:
        for left, right in zip(merged(count - 1), merged(count - 2), strict=False):
            yield from (left, right)


def firsts(count):
    for value in firsts(count - 1) if count else ():
        yield value
        break
    yield count


@pytest.mark.parametrize("generator", [merged, firsts])
def test_children_that_take_turns_or_are_dropped_are_real(generator, agrees):
    agrees(lambda n: [v * 2 for v in generator(n)], (6,), whole=False, rounds=4, always_exits=True)


def test_the_recursion_limit_is_cpythons(native_runs):
    def chain(depth):
        if depth % 3:
            yield from chain(depth - 1)
        elif depth:
            for value in chain(depth - 1):
                yield value + 1
        else:
            yield from range(2)

    compiled, limit = pijit.jit(lambda depth: sum(chain(depth))), sys.getrecursionlimit()
    assert compiled(3) == 3 and native_runs()
    assert compiled(limit - 200) == sum(chain(limit - 200))
    with pytest.raises(RecursionError):
        compiled(limit + 10)


def test_a_gradient_goes_through_a_recursive_generator():
    def products(x, first):
        yield 1.0
        for position in range(first, len(x)):
            for rest in products(x, position + 1):
                yield x[position] * rest

    x = np.array([0.5, 1.5, -2.0, 3.0])
    found = pijit.grad(lambda x: sum(products(x, 0)))(x)
    assert found == pytest.approx(np.prod(1 + x) / (1 + x))
