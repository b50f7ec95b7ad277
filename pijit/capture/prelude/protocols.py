"""Python's rules around the special methods of users' classes."""

from __future__ import annotations

from typing import Any

HIDES_ITS_FRAMES = True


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
