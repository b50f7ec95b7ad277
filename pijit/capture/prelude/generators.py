"""Generators that replace the iterators of the builtins, `itertools` and NumPy."""

from __future__ import annotations

import itertools
from typing import Any

from pijit.capture.prelude.containers import to_list

__pijit_prelude__ = HIDES_ITS_FRAMES = True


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


def zip_three(first: Any, second: Any, third: Any) -> Any:
    for (left, middle), right in zip_(zip_(first, second), third):
        yield left, middle, right


def islice(iterator: Any, start: int, stop: int) -> Any:
    """The first `start` items are taken even if none is given."""
    taken, most = 0, max(start, stop)
    if most:
        for item in iterator:
            taken += 1
            if taken > start:
                yield item
            if taken == most:
                return


def repeat(item: Any, times: int) -> Any:
    for _ in range(times):
        yield item


def cycle(items: Any) -> Any:
    while items:
        for item in items:  # noqa: UP028
            yield item


def over_copies(body: Any, *sequences: Any) -> Any:
    return body(*[to_list(items) for items in sequences])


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


def triples_of(items: Any) -> Any:
    for first in range(len(items)):
        for second in range(first + 1, len(items)):
            for third in range(second + 1, len(items)):
                yield items[first], items[second], items[third]


def pairwise(iterator: Any) -> Any:
    for previous in iterator:
        for item in iterator:
            yield previous, item
            previous = item
        return


def accumulate(iterator: Any) -> Any:
    for total in iterator:
        yield total
        for item in iterator:
            total = total + item
            yield total
        return


def chain(*iterables: Any) -> Any:
    for items in iterables:
        for item in items:  # noqa: UP028
            yield item


def count(value: int, step: int) -> Any:
    while True:
        yield value
        value += step


def advance_last(stack: Any, parent: int = -1) -> Any:
    """A step of a generator that calls itself (see `capture/generators/stacking.py`).

    While one runs, `parent` is the position of the generator that has delegated to it.
    """
    while True:
        step, goes_on = resume_last(stack)
        if not goes_on:
            return step


def resume_last(stack: Any) -> Any:
    return stack.run_last(), False


ZIPS = {2: zip_, 3: zip_three}
COMBINATIONS = {2: pairs_of, 3: triples_of}
PRODUCTS = {2: product_of_two, 3: product_of_three}

# Unlike a generator, these go on after their function raises, and end if it raises StopIteration.
# Between two items, each is the real iterator of its generator's arguments.
REAL = {
    map_.__code__: map,
    starmap.__code__: itertools.starmap,
    filter_.__code__: filter,
    **{body.__code__: zip for body in ZIPS.values()},
}
