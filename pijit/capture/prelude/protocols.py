"""Python's rules around the special methods of users' classes."""

from __future__ import annotations

import operator
from typing import Any

from pijit.capture.classes import is_mutable_class

HIDES_ITS_FRAMES = True

# Their `+` and `*` are tried only after every other method, and raise errors of their own.
_SEQUENCES = (str, bytes, list, tuple)


def in_cpython(function: Any, *args: Any) -> Any:
    """Capture makes this call opaque."""
    return function(*args)


def binary(method: Any, owner: Any, other: Any, operation: Any, left: Any, right: Any) -> Any:
    result = method(owner, other)
    if result is NotImplemented:
        return in_cpython(_after_declining, operation, left, right)
    return result


def _after_declining(operation: Any, left: Any, right: Any) -> Any:
    """Go on with an operator, asking no method twice. `operation` names those not yet asked."""
    function, ours, theirs = operation
    turns = [(name, left, right) for name in ours] + [(name, right, left) for name in theirs]
    for name, owner, other in turns:
        if hasattr(type(owner), name) and not isinstance(owner, _SEQUENCES):
            if (result := getattr(type(owner), name)(owner, other)) is not NotImplemented:
                return result
    if function in (operator.eq, operator.ne):
        return (left is right) == (function is operator.eq)
    return function(_mute(left), _mute(right))


def _mute(operand: Any) -> Any:
    """An object with no methods whose class has the same name, for Python's own error."""
    return type(type(operand).__name__, (), {})() if is_mutable_class(type(operand)) else operand


def checked_length(method: Any, owner: Any) -> int:
    length = method(owner)
    return length if type(length) is int and length >= 0 else in_cpython(_as_length, length)


def _as_length(given: Any) -> int:
    return len(type("Sized", (), {"__len__": lambda _: given})())


def property_or_fallback(getter: Any, fallback: Any, owner: Any, name: str) -> Any:
    try:
        return getter(owner)
    except AttributeError:
        pass
    return fallback(owner, name)


def truth_of(method: Any, owner: Any, item: Any) -> bool:
    return bool(method(owner, item))
