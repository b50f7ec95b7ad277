"""The methods of lists, dicts and sets that loop."""

from __future__ import annotations

from typing import Any

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_FEW_ITEMS = 8


def extend_by_copy(target: Any, items: Any) -> None:
    extended(target, to_list(items))


def clear(items: Any) -> None:
    while items:
        items.pop()


def extended(target: Any, items: Any) -> Any:
    for item in items:
        target.append(item)
    return target


def to_list(items: Any) -> list[Any]:
    return [item for item in items]


def at_most(items: Any, count: int) -> list[Any]:
    """The items to unpack. One too many is all that CPython takes before it raises."""
    made: list[Any] = []
    for item in items:
        if len(made) == count:
            raise _too_many(items, count)
        made.append(item)
    return made


def _too_many(items: Any, count: int) -> Exception:
    try:
        unpacker(count)(items if type(items) is dict else iter(range(count + 1)))
    except ValueError as error:
        return ValueError(*error.args)
    raise AssertionError


def unpacker(count: int) -> Any:
    """A function that unpacks as the instruction does, with the same errors."""
    names = "".join(f"item{index}, " for index in range(count))
    scope: dict[str, Any] = {"HIDES_ITS_FRAMES": True}
    exec(f"def unpack(items):\n    ({names}) = items\n    return ({names})", scope)
    return scope["unpack"]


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


def concatenated(first: Any, second: Any) -> Any:
    made = list(first)
    made.extend(second)
    return made


def repeated(item: Any, count: int) -> list[Any]:
    return [item for _ in range(count)]


def _clamped(end: int, size: int, step: int) -> int:
    """One end of a slice, counted from the start of the sequence."""
    least = -int(step < 0)
    return max(end + size, least) if end < 0 else min(end, size + least)


def sliced(items: Any, start: int, stop: int, step: int) -> list[Any]:
    size = len(items)
    start, stop = _clamped(start, size, step), _clamped(stop, size, step)
    return [items[index] for index in range(start, stop, step)]


def is_as_usual(condition: bool) -> bool:
    """Native code takes this to hold, and has nothing for the other case, until it has failed."""
    return condition


def assign_slice(
    target: Any, start: int, stop: int, step: int, items: Any, is_likely_to_fit: bool
) -> None:
    size = len(target)
    first, last = _clamped(start, size, step), _clamped(stop, size, step)
    count = len(range(first, last, step))
    fits = (count == len(items)) & (items is not target)
    if is_as_usual(fits) if is_likely_to_fit else fits:
        for index in range(count):
            target[first + index * step] = items[index]
    else:
        _resize_slice(target, first, count, step, to_list(items))


def _resize_slice(target: Any, start: int, count: int, step: int, new: list[Any]) -> None:
    size = len(target)
    if count == len(new):  # the whole list is assigned to itself, perhaps in reverse
        if step < 0:
            reverse(target)
    elif step != 1:
        sizes = f"size {len(new)} to extended slice of size {count}"
        raise ValueError("attempt to assign sequence of " + sizes)
    elif count + len(new) <= _FEW_ITEMS:
        # Each of these moves the rest of the list as one block.
        for _ in range(count):
            target.pop(start)
        for index in range(len(new)):
            target.insert(start + index, new[index])
    else:
        for index in range(start + count, size):
            new.append(target[index])
        for _ in range(start, size):
            target.pop()
        extended(target, new)


def matches(item: Any, wanted: Any) -> Any:
    """Capture leaves out the test of identity where equality implies it."""
    return item is wanted or item == wanted


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if matches(item, wanted):
            return True
    return False


def index_of(items: Any, wanted: Any) -> int:
    for index, item in enumerate(items):
        if matches(item, wanted):
            return index
    return _missing(items, wanted)


def index_between(items: Any, wanted: Any, start: int, stop: int) -> int:
    index = max(start + len(items), 0) if start < 0 else start
    stop = stop + len(items) if stop < 0 else stop
    while index < stop and index < len(items):
        if matches(items[index], wanted):
            return index
        index += 1
    return _missing(items, wanted)


def _missing(items: Any, wanted: Any) -> int:
    return ().index(wanted) if isinstance(items, tuple) else [].index(wanted)


def remove(items: Any, wanted: Any) -> None:
    for index, item in enumerate(items):
        if matches(item, wanted):
            if index < len(items):  # `__eq__` may have shortened the list
                items.pop(index)
            return
    [].remove(wanted)


def count_of(items: Any, wanted: Any) -> int:
    count = 0
    for item in items:
        if matches(item, wanted):
            count += 1
    return count


def reverse(items: Any) -> None:
    last = len(items) - 1
    for index in range(len(items) // 2):
        items[index], items[last - index] = items[last - index], items[index]


def first_items(items: Any, count: int) -> Any:
    for index in range(count):
        yield items[index]


def counted(counts: Any, items: Any) -> Any:
    for item in items:
        counts[item] = counts.get(item, 0) + 1
    return counts
