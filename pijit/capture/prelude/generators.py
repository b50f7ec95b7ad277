"""Generators that stand in for the iterators of the builtins, `itertools` and NumPy."""

from __future__ import annotations

import itertools
from typing import Any

HIDES_ITS_FRAMES = True


def map_(function: Any, iterator: Any) -> Any:
    for item in iterator:
        yield function(item)


def starmap(function: Any, iterator: Any) -> Any:
    for items in iterator:
        yield function(*items)


def filter_(function: Any, iterator: Any) -> Any:
    for item in iterator:
        if item if function is None else function(item):
            yield item


def enumerate_(iterator: Any, count: int) -> Any:
    for item in iterator:
        yield count, item
        count += 1


def zip_(first: Any, second: Any) -> Any:
    for left in first:
        for right in second:
            yield left, right
            break
        else:
            return


def product_of_one(items: Any) -> Any:
    for item in items:
        yield (item,)


def product_of_two(first: Any, second: Any) -> Any:
    for left in first:
        for right in second:
            yield left, right


def product_of_three(first: Any, second: Any, third: Any) -> Any:
    for left in first:
        for middle in second:
            for right in third:
                yield left, middle, right


def indexed(indices: Any, array: Any) -> Any:
    for index in indices:
        yield index, array[index]


def pairs_of(items: Any) -> Any:
    for first in range(len(items)):
        for second in range(first + 1, len(items)):
            yield items[first], items[second]


def pairwise(iterator: Any) -> Any:
    for previous in iterator:
        for item in iterator:
            yield previous, item
            previous = item


def chain(*iterables: Any) -> Any:
    for items in iterables:
        for item in items:  # noqa: UP028
            yield item


def count(value: int, step: int) -> Any:
    while True:
        yield value
        value += step


PRODUCTS = {1: product_of_one, 2: product_of_two, 3: product_of_three}

# Unlike a generator, these go on after their function raises, and end if it raises StopIteration.
# Between two items, each is the real iterator of its stand-in's arguments.
REAL = {map_.__code__: map, starmap.__code__: itertools.starmap, filter_.__code__: filter}
