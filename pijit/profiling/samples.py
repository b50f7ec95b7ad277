"""Which of a sequence's items capture takes as examples, and the cache must find again."""

from __future__ import annotations

from typing import Any

_SCANNED_ITEMS = 256
_MUTABILITY, _MUTABLE = 0b11 << 8, 1 << 9  # among a class's flags


def odd_positions(sequence: Any) -> list[int]:
    """Beside its first items, the samples of a list or tuple: one of each other class near its
    start, if that is int or float or was written in Python."""
    base: Any = list if issubclass(type(sequence), list) else tuple
    classes = [*map(type, base.__getitem__(sequence, slice(_SCANNED_ITEMS)))]
    firsts = {id(cls): n for n, cls in reversed([*enumerate(classes)]) if _is_sampled(cls)}
    return sorted(n for n in firsts.values() if n)


def _is_sampled(cls: type) -> bool:
    return cls is int or cls is float or is_users(cls)


def is_users(cls: type) -> bool:
    """Whether the class is one that a `class` statement could have made."""
    return bool(vars(type)["__flags__"].__get__(cls) & _MUTABILITY == _MUTABLE)
