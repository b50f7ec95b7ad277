"""Python's rules around the special methods of users' classes."""

from __future__ import annotations

import collections
import operator
from typing import Any

from pijit.capture.guards.class_lookup import class_lookup, is_mutable_class
from pijit.capture.prelude.containers import is_as_usual
from pijit.capture.values.facts import UNKNOWN

__pijit_prelude__ = HIDES_ITS_FRAMES = True

# These are tried only after every other method, and raise errors of their own.
_SEQUENCE_METHODS = [
    class_lookup(cls, name)
    for cls in (str, bytes, bytearray, list, tuple, collections.deque)
    for name in ("__add__", "__mul__", "__rmul__", "__iadd__", "__imul__")
]


def in_cpython(function: Any, *args: Any) -> Any:
    """Capture makes this call opaque."""
    return function(*args)


def call_cdata(function: Any, *args: Any) -> Any:
    """Names the intrinsic for a call of cffi's, whose classes cannot be imported."""
    return function(*args)


def binary(method: Any, owner: Any, other: Any, operation: Any, left: Any, right: Any) -> Any:
    result = method(owner, other)
    if result is NotImplemented:
        return in_cpython(_after_declining, operation, left, right)
    return result


def unequal(owner: Any, other: Any) -> Any:
    """As `object.__ne__`."""
    cls: Any = type(owner)
    result = cls.__eq__(owner, other)
    return result if result is NotImplemented else not result


def _after_declining(operation: Any, left: Any, right: Any) -> Any:
    """Go on with an operator, asking no method twice. `operation` names those not yet asked."""
    function, ours, theirs = operation
    attempts = [(name, left, right) for name in ours] + [(name, right, left) for name in theirs]
    for name, owner, other in attempts:
        method = class_lookup(type(owner), name)
        if not any(method is each for each in (UNKNOWN, *_SEQUENCE_METHODS)):
            if (result := getattr(type(owner), name)(owner, other)) is not NotImplemented:
                return result
    if function in (operator.eq, operator.ne):
        return (left is right) == (function is operator.eq)
    return function(_mute(left), _mute(right))


def _mute(operand: Any) -> Any:
    return _namesake(operand) if is_mutable_class(type(operand)) else operand


def _namesake(owner: Any, **methods: Any) -> Any:
    """An object with only these methods, whose class has the same name, for Python's own error."""
    cls = type(owner)
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (), names | methods)()


def checked_length(method: Any, owner: Any) -> int:
    length = method(owner)
    is_valid = type(length) is int and is_as_usual(length >= 0)
    checked: int = length if is_valid else in_cpython(_as_length, owner, length)
    return checked


def _as_length(owner: Any, given: Any) -> int:
    return len(_namesake(owner, __len__=lambda _: given))


def property_or_fallback(getter: Any, fallback: Any, owner: Any, name: str) -> Any:
    try:
        return getter(owner)
    except AttributeError:
        pass
    return fallback(owner, name)


def truth_of(method: Any, owner: Any, item: Any) -> bool:
    return bool(method(owner, item))


def checked_truth(method: Any, owner: Any) -> bool:
    truth = method(owner)
    return truth if type(truth) is bool else in_cpython(_as_truth, owner, truth)


def _as_truth(owner: Any, given: Any) -> bool:
    return bool(_namesake(owner, __bool__=lambda _: given))


def has_length(method: Any, owner: Any) -> bool:
    return checked_length(method, owner) > 0


def is_false(owner: Any) -> bool:
    return not bool(owner)


def compare_from_instances(
    function: Any, is_equality: bool, a: Any, b: Any, left: Any, right: Any
) -> Any:
    """Compares two tuples that are equal up to `a` and `b`, and go on as `left` and `right`."""
    if a is b or a == b:
        return function(left, right)
    return function(0, 1) if is_equality else function(a, b)
