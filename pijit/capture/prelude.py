"""Builtins that loop, written as plain Python for capture to inline.

Where the builtin would raise, these call it, so that the error is its own. After a side exit they
also run in CPython.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

# The trampoline looks for this name, and takes these functions out of tracebacks.
HIDES_ITS_FRAMES = True

NOTHING = type("Nothing", (), {})

# Newer interpreters keep the rounding error of each float that `sum` adds, and then of each int.
SUM_COMPENSATES = sum([1.0, 1e100, 1.0, -1e100]) == 2.0
SUM_COMPENSATES_INTS = sum([1e100, 1, -1e100]) == 1.0
ISFINITE = math.isfinite

FEW_ITEMS = 8
NUMBERS = (int, float, complex, np.number, np.bool_)


def in_cpython(function: Any, *args: Any) -> Any:
    """Capture makes this call opaque."""
    return function(*args)


def binary(method: Any, owner: Any, other: Any, function: Any, left: Any, right: Any) -> Any:
    result = method(owner, other)
    return in_cpython(function, left, right) if result is NotImplemented else result


def checked_length(method: Any, owner: Any) -> int:
    length = method(owner)
    return length if type(length) is int and length >= 0 else in_cpython(len, owner)


def truth_of(method: Any, owner: Any, item: Any) -> bool:
    return bool(method(owner, item))


def extend(target: Any, items: Any) -> None:
    for item in items:
        target.append(item)


def extended(target: Any, items: Any) -> Any:
    for item in items:
        target.append(item)
    return target


def to_list(items: Any) -> list[Any]:
    made = []
    for item in items:
        made.append(item)
    return made


def at_most(items: Any, count: int) -> list[Any]:
    made = []
    for item in items:
        made.append(item)
        if len(made) == count:
            break
    return made


def to_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(to_list(items))


def added(target: Any, items: Any) -> Any:
    for item in items:
        target.add(item)
    return target


def updated(target: Any, pairs: Any) -> Any:
    for key, value in pairs:
        target[key] = value
    return target


def update(target: Any, pairs: Any) -> None:
    updated(target, pairs)


def concatenated(first: Any, second: Any) -> Any:
    return extended(to_list(first), second)


def repeated(item: Any, count: int) -> list[Any]:
    made = []
    for _ in range(count):
        made.append(item)
    return made


def sliced(items: Any, start: int, stop: int, step: int) -> list[Any]:
    size = len(items)
    start = max(start + size, 0) if start < 0 else start
    stop = stop + size if stop < 0 else min(stop, size)
    made = []
    for index in range(start, stop, step):
        made.append(items[index])
    return made


def replace_slice(target: Any, start: int, stop: int, step: int, items: Any) -> None:
    """The step is positive. The items are copied first, since they may be the target itself."""
    new, size = to_list(items), len(target)
    start = max(start + size, 0) if start < 0 else min(start, size)
    stop = max(stop + size if stop < 0 else min(stop, size), start)
    count = len(range(start, stop, step))
    if count == len(new):
        for index in range(count):
            target[start + index * step] = new[index]
    elif step != 1:
        sizes = f"size {len(new)} to extended slice of size {count}"
        raise ValueError("attempt to assign sequence of " + sizes)
    elif count + len(new) <= FEW_ITEMS:
        # Each of these moves the rest of the list as one block.
        for _ in range(count):
            target.pop(start)
        for index in range(len(new)):
            target.insert(start + index, new[index])
    else:
        for index in range(stop, size):
            new.append(target[index])
        for _ in range(start, size):
            target.pop()
        extend(target, new)


def vectorized(owner: Any, function: Any, dtype: Any, args: Any, model: Any, columns: Any) -> Any:
    """`columns` are the arguments, broadcast to the shape of `model` and flattened."""
    if owner.cache or owner.signature is not None or len(owner.excluded):
        return in_cpython(owner, *args)
    if dtype is None:
        first = function(*[column[0] for column in columns])
        if not isinstance(first, NUMBERS):
            return in_cpython(vectorized_after, function, first, args)
        dtype = np.asarray(first).dtype
    made = np.empty(model.shape, dtype)
    flat = made.reshape(-1)
    for index in range(len(flat)):
        flat[index] = function(*[column[index].item() for column in columns])
    return made


def vectorized_after(function: Any, first: Any, args: Any) -> Any:
    """The rest of the call, once the function has been tried for the types of its results."""
    results = first if isinstance(first, tuple) else (first,)
    kinds = "".join([np.asarray(result).dtype.char for result in results])
    return np.vectorize(function, otypes=kinds)(*args)


def backwards(items: Any) -> list[Any]:
    made = []
    for index in range(len(items) - 1, -1, -1):
        made.append(items[index])
    return made


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def index_of(items: Any, wanted: Any) -> int:
    for index, item in enumerate(items):
        if item == wanted:
            return index
    return ().index(wanted) if isinstance(items, tuple) else [].index(wanted)


def count_of(items: Any, wanted: Any) -> int:
    count = 0
    for item in items:
        if item == wanted:
            count += 1
    return count


def reverse(items: Any) -> None:
    last = len(items) - 1
    for index in range(len(items) // 2):
        items[index], items[last - index] = items[last - index], items[index]


def check_order(item: Any) -> None:
    """Capture leaves native code here if the item holds a NaN, which only CPython sorts rightly."""


def sort_natively(items: Any, reverse: bool) -> None:
    items.sort(reverse=reverse)


def sort(items: Any, reverse: bool) -> None:
    for item in items:
        check_order(item)
    sort_natively(items, reverse)


def first_items(items: Any, count: int) -> Any:
    for index in range(count):
        yield items[index]


def sorted_(items: Any, key: Any, reverse: Any) -> list[Any]:
    made = to_list(items)
    made.sort(key=key, reverse=reverse)
    return made


def order_of(keys: list[Any], reverse: bool) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def native_order(keys: list[Any], reverse: bool) -> list[int]:
    """Equal keys keep their order either way, so the position that breaks a tie follows suit."""
    for key in keys:
        check_order(key)
    pairs = []
    for index, key in enumerate(keys):
        pairs.append((key, -index if reverse else index))
    sort_natively(pairs, reverse)
    order = []
    for _, index in pairs:
        order.append(abs(index))
    return order


def sort_by(items: list[Any], key: Any, reverse: bool) -> None:
    before = to_list(items)
    keys = []
    for item in before:
        keys.append(key(item))
    for index, source in enumerate(order_of(keys, reverse)):
        items[index] = before[source]


def bisect_left(items: Any, wanted: Any, low: int, high: int) -> int:
    while low < high:
        middle = low + (high - low) // 2
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def bisect_right(items: Any, wanted: Any, low: int, high: int) -> int:
    while low < high:
        middle = low + (high - low) // 2
        if wanted < items[middle]:
            high = middle
        else:
            low = middle + 1
    return low


def counted(counts: Any, items: Any) -> Any:
    for item in items:
        counts[item] = counts.get(item, 0) + 1
    return counts


def sum_(items: Any, start: Any) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


def compensated_sum(items: Any, start: Any) -> Any:
    total, lost = start, 0.0
    for item in items:
        kind = type(item)
        if type(total) is not float:
            if kind is complex:
                return in_cpython(sum, joined(item, items), total)
            total = total + item
        elif kind is float or (SUM_COMPENSATES_INTS and (kind is int or kind is bool)):
            term = float(item)
            bigger = total + term
            lost += (total - bigger) + term if abs(total) >= abs(term) else (term - bigger) + total
            total = bigger
        elif kind is int or kind is bool:
            total = total + item
        else:
            total, lost = corrected(total, lost) + item, 0.0
    return corrected(total, lost) if type(total) is float else total


def joined(first: Any, rest: Any) -> list[Any]:
    return extended([first], rest)  # type: ignore[no-any-return]


def corrected(total: float, lost: float) -> float:
    return total + lost if lost and ISFINITE(lost) else total


def product(items: Any, start: Any) -> Any:
    total = start
    for item in items:
        total = total * item
    return total


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(builtin: Any, beats: Any, items: Any, key: Any, default: Any) -> Any:
    """`min` or `max`: the first item that no later one beats."""
    items = iter(items)
    for best in items:
        best_score = best if key is None else key(best)
        for item in items:
            score = item if key is None else key(item)
            if beats(score, best_score):
                best, best_score = item, score
        return best
    return builtin(()) if default is NOTHING else default


def reduce(function: Any, items: Any, total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def next_(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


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
