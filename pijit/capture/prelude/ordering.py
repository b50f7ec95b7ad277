"""Sorting and bisection."""

from __future__ import annotations

import heapq
from typing import Any

from pijit.capture.prelude.containers import is_as_usual
from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

# CPython takes the parents of a longer heap in another order, which `__lt__` could see.
_LONGEST_IN_ORDER = 2500


def check_order(item: Any) -> None:
    """Native code deoptimises here if the item holds a NaN, which only CPython sorts rightly."""


def sort_natively(items: Any, reverse: bool) -> None:
    items.sort(reverse=reverse)


def sort(items: Any, reverse: bool) -> None:
    for item in items:
        check_order(item)
    sort_natively(items, reverse)


def sorted_(items: Any, key: Any, reverse: Any) -> list[Any]:
    made = list(items)
    made.sort(key=key, reverse=reverse)
    return made


def sorted_by(items: Any, key: Any, reverse: bool) -> list[Any]:
    before = list(items)
    keys = [key(item) for item in before]
    return [before[source] for source in order_of(keys, reverse)]


def order_of(keys: list[Any], reverse: bool) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def native_order(keys: list[Any], reverse: bool) -> list[int]:
    """Equal keys keep their order either way, so the position that breaks a tie follows suit."""
    for key in keys:
        check_order(key)
    pairs = [(key, -index if reverse else index) for index, key in enumerate(keys)]
    sort_natively(pairs, reverse)
    return [abs(index) for _, index in pairs]


def sort_by(items: list[Any], key: Any, reverse: bool) -> None:
    """As in CPython, the key function finds the list empty, and must leave it so."""
    ordered = list(items)
    items.clear()
    try:
        ordered = sorted_by(ordered, key, reverse)
    finally:
        added = len(items)
        items.clear()
        items.extend(ordered)
    if added:
        raise ValueError("list modified during sort")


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


def insort(search: Any, items: Any, item: Any, low: int, high: int) -> None:
    items.insert(search(items, item, low, high), item)


def precedes(heap: list[Any], first: int, second: int) -> Any:
    return is_before(heap, first, second)


def is_before(heap: list[Any], first: int, second: int) -> Any:
    size = len(heap)
    is_less = bool(heap[first] < heap[second])
    if len(heap) != size:
        raise RuntimeError("list changed size during iteration")
    return is_less


def swap(heap: list[Any], first: int, second: int) -> None:
    heap[first], heap[second] = heap[second], heap[first]


def rise(heap: list[Any], position: int, top: int) -> None:
    while position > top:
        parent = (position - 1) >> 1
        if not precedes(heap, position, parent):
            break
        swap(heap, position, parent)
        position = parent


def sink(heap: list[Any], top: int) -> None:
    """As in CPython, the item goes all the way down, and then rises to its place."""
    position, size = top, len(heap)
    while position < size >> 1:
        child = 2 * position + 1
        if child + 1 < size and not precedes(heap, child, child + 1):
            child += 1
        swap(heap, position, child)
        position = child
    rise(heap, position, top)


def push_object(heap: list[Any], item: Any) -> None:
    heap.append(item)
    rise(heap, len(heap) - 1, 0)


def pop_object(heap: list[Any]) -> Any:
    if not heap:
        raise IndexError("index out of range")
    swap(heap, 0, len(heap) - 1)
    least = heap.pop()
    sink(heap, 0)
    return least


def heapify_objects(heap: list[Any]) -> None:
    if not is_as_usual(len(heap) <= _LONGEST_IN_ORDER):
        in_cpython(heapq.heapify, heap)
        return
    for top in range((len(heap) >> 1) - 1, -1, -1):
        sink(heap, top)


def replace_object(heap: list[Any], item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least, heap[0] = heap[0], item
    sink(heap, 0)
    return least


def heap_replace(heap: Any, item: Any) -> Any:
    """`heappop` moves the last item to the top and sifts it, as `heapreplace` does a new one."""
    check_order(item)
    if not heap:
        raise IndexError("index out of range")
    heap.append(item)
    return heapq.heappop(heap)


def heap_push_pop(heap: Any, item: Any) -> Any:
    return heapq.heapreplace(heap, item) if heap and heap[0] < item else item
