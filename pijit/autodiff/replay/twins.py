"""Keeps an object that Python holds from an abandoned run equal to its counterpart in this one.

A skipped call may have kept a list or an array that the earlier run made. Native code works on the
new one and Python on the old, so each is brought up to date whenever control passes between them.
That is not enough if native code uses both and one changes: the derivative is then refused.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from pijit.autodiff.replay.places import Place, places_of
from pijit.errors import GradientError
from pijit.records import dataclass
from pijit.runtime.reachability import overlaps


def lost() -> GradientError:
    return GradientError(
        "the function had to be compiled again in mid-call, and an object that it shares with"
        " Python cannot be carried over; the next call gets further"
    )


def _is_same_memory(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return first is second or (are_arrays and overlaps(first, second))


@dataclass
class _Pair:
    old: Place
    new: Place
    state: Any


class Twins:
    """An iterator has no state that can be copied, so the old one is a proxy for the new."""

    def __init__(self) -> None:
        self._pairs: list[_Pair] = []
        self._new: dict[int, tuple[Any, Any]] = {}
        self._proxies: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._new)

    def pair(self, old: Any, new: Any) -> None:
        if id(old) in self._new or _is_same_memory(old, new):
            return
        self._new[id(old)] = old, new
        if hasattr(type(old), "__next__"):
            self._proxies[id(new)] = old
        for first, second in zip(places_of(old), places_of(new), strict=False):
            first.write(state := second.read())
            self._pairs.append(_Pair(first, second, state))

    def has_proxy(self, value: Any) -> bool:
        return id(value) in self._proxies

    def for_python(self, value: Any) -> Any:
        return self._proxies.get(id(value), value)

    def for_native_code(self, value: Any) -> Any:
        if type(value) is tuple and self._new:
            parts = tuple(map(self.for_native_code, value))
            return value if [*map(id, parts)] == [*map(id, value)] else parts
        return self._new[id(value)][1] if id(value) in self._new else value

    def after_native_code(self, used: Iterable[Place]) -> None:
        """`used` are the places that native code has read or written, other than its own."""
        for pair in self._pairs:
            if pair.old.differ(pair.state, pair.old.read()):
                raise lost()
            if pair.new.differ(pair.state, now := pair.new.read()):
                if any(_is_same_memory(place.owner, pair.old.owner) for place in used):
                    raise lost()
                pair.old.write(now)
                pair.state = now

    def after_python(self) -> None:
        for pair in self._pairs:
            states = (place.read() for place in (pair.old, pair.new))
            changed = [state for state in states if pair.old.differ(pair.state, state)]
            if len(changed) > 1:
                raise lost()
            if changed:
                pair.state = changed[0]
                pair.old.write(pair.state)
                pair.new.write(pair.state)
