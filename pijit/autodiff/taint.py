"""Keeps track, at run time, of the Python objects that may hold a differentiated value.

Activity analysis sees the values that a call is given. It cannot see that a callback reads the
buffer which the function has filled, or that two names lead to one sparse matrix. So whatever
receives a differentiated value is tainted, and a call whose result counts as a constant must be
shown to reach nothing tainted. `pijit.autodiff.escapes` puts the calls to these methods in a graph.
Each raises Leak to refuse the derivative.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.autodiff.reachability import (
    OUTSIDE,
    Reach,
    Walker,
    overlaps,
    owner_of,
    package_of,
    words,
)
from pijit.errors import GradientError

_CONTAINERS = ("builtins", "collections")
# These iterators give the items of what they are made from, and run no code to do so.
_PASSING_ITERATORS = words(
    """zip enumerate reversed combinations combinations_with_replacement permutations product
    pairwise islice cycle zip_longest"""
)


class Leak(Exception):  # noqa: N818
    """A differentiated value may reach the result by a way that has no derivative."""


class _Memory:
    """A set of arrays, in which those that overlap another can be found."""

    def __init__(self) -> None:
        self.by_owner: dict[int, dict[int, Any]] = defaultdict(dict)

    def add(self, array: Any) -> None:
        self.by_owner[id(owner_of(array))][id(array)] = array

    def overlapping(self, array: Any) -> Iterator[Any]:
        near = self.by_owner.get(id(owner_of(array)), {})
        return (other for other in near.values() if overlaps(array, other))

    def meets(self, array: Any) -> bool:
        return next(self.overlapping(array), None) is not None


@dataclass
class Loan:
    """What one call can reach, if that includes a differentiated value.

    `locked` are the arrays among that which native code may read afterwards.
    """

    why: str
    reaches: list[Reach] = field(default_factory=list)
    locked: list[Any] = field(default_factory=list)


def lend(loan: Loan, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make a call that may not write to the loan's arrays, even the values that they hold.

    They are read-only meanwhile. They are compared too, for compiled code that ignores the flag.
    """
    copies = [array.tobytes() for array in map(np.asarray, loan.locked)]
    flagged = [*filter(_can_be_unlocked, loan.locked)]
    for array in flagged:
        array.flags.writeable = False
    try:
        result = callee(*args, **kwargs)
    except BaseException as error:
        if flagged and isinstance(error, ValueError | TypeError) and _is_about_writing(error):
            raise GradientError(loan.why) from error
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise
    finally:
        # A view can be unlocked only after its base.
        for array in sorted(flagged, key=lambda array: isinstance(array.base, np.ndarray)):
            array.flags.writeable = True
    if copies != [array.tobytes() for array in map(np.asarray, loan.locked)]:
        raise GradientError(loan.why)
    return result


def _can_be_unlocked(array: Any) -> bool:
    try:
        if array.flags.writeable:
            array.flags.writeable = True
    except ValueError:
        return False
    return bool(array.flags.writeable)


def _is_about_writing(error: Exception) -> bool:
    return any(word in str(error).lower() for word in ("read-only", "readonly", "writ"))


def _only_moves(value: Any) -> bool:
    """Whether iterating over the value, or indexing it, runs none but Python's own plain code."""
    cls = type(value)
    if not hasattr(cls, "__next__"):
        return cls.__module__ in _CONTAINERS or isinstance(value, np.generic | tuple)
    if cls.__name__ in _PASSING_ITERATORS:
        return all(map(_only_moves, _iterators_in(value)))
    return cls.__module__.lstrip("_") in _CONTAINERS and "iterator" in cls.__name__


def _iterators_in(value: Any) -> Iterator[Any]:
    for part in gc.get_referents(value):
        yield from (p for p in (part if type(part) is tuple else [part]) if hasattr(p, "__next__"))


class Taint:
    """The state of one run of a region. It keeps what it knows by identity alive."""

    def __init__(self) -> None:
        self._walk = Walker()
        self._objects: dict[int, Any] = {}
        self._entries: set[Hashable] = set()
        self._spread: dict[int, Reach] = {}
        self._written, self._read, self._results = _Memory(), _Memory(), _Memory()
        self._lendable = _Memory()
        self._is_everywhere = False

    def store(self, owner: Any, key: Any, is_number: bool) -> None:
        """Native code has put a differentiated value in an object."""
        self._objects[id(owner)] = owner
        if type(key) is str:
            self._entries.add((id(owner), key))
        if not is_number:
            self._walk.forget()

    def use(self, array: Any, is_written: bool, is_result: bool) -> None:
        """Native code reads an array that Python can reach, or writes differentiated values to it.

        What a call gives is taken for an array of its own, so it may overlap no written one.
        """
        if is_result:
            rivals = [self._written, *([self._read] if is_written else [])]
        else:
            rivals = [self._results] if is_written else []
        if any(memory.meets(array) for memory in rivals):
            raise Leak
        if not is_result and any(map(self._written.meets, self._results.overlapping(array))):
            raise Leak
        self._read.add(array)
        if is_written:
            self._written.add(array)
        if is_result:
            self._results.add(array)

    def protect(self, array: Any) -> None:
        """Native code may read the array after a call that can reach it."""
        self._lendable.add(array)

    def check(self, *operands: Any) -> None:
        """These count as constants, and the result depends on them."""
        if self._is_any_tainted and any(map(self._is_tainted, self._walk(operands))):
            raise Leak

    def before_move(self, why: str, is_given: bool, is_needed: bool, *call: Any) -> Loan:
        """As `before_call`, for one that only moves items if its arguments are Python's own."""
        if not all(map(_only_moves, call[1:])):
            return self.before_call(why, is_given, is_needed, *call)
        if is_given and len(call) > 1:
            self.store(call[1], call[2] if len(call) > 2 else None, is_number=False)
        return Loan(why)

    def before_call(self, why: str, is_given: bool, is_needed: bool, *call: Any) -> Loan:
        """The call may be given a differentiated value. If not, its result may be needed."""
        reaches = self._walk(call) if is_given or self._is_any_tainted else []
        if not (is_given or any(map(self._is_tainted, reaches))):
            return Loan(why)
        if is_needed and not is_given:
            raise Leak
        arrays = {id(a): a for reach in reaches for views in reach.arrays.values() for a in views}
        return Loan(why, reaches, [*filter(self._lendable.meets, arrays.values())])

    def after_call(self, loan: Loan, result: Any, callee: Any) -> None:
        """All that the call could reach is tainted now, unless it is known only to compute."""
        if not loan.reaches or _only_computes(loan.reaches[0], result, callee):
            return
        locked = set(map(id, loan.locked))
        for reach in loan.reaches:
            if id(reach) in self._spread:
                continue
            if reach is not loan.reaches[0]:
                self._spread[id(reach)] = reach
            self._is_everywhere |= reach.is_blind
            self._entries |= reach.entries
            for key, each in reach.objects.items():
                if not isinstance(each, np.ndarray):
                    self._objects[key] = each
                elif key not in locked and each.flags.writeable:
                    self._written.add(each)

    @property
    def _is_any_tainted(self) -> bool:
        return bool(self._objects or self._entries or self._written.by_owner)

    def _is_tainted(self, reach: Reach) -> bool:
        if reach.is_blind or (self._is_everywhere and reach.has_unknown_code):
            return True
        if not self._entries.isdisjoint(reach.entries):
            return True
        if not self._objects.keys().isdisjoint(reach.objects.keys()):
            return True
        written = self._written.by_owner
        owners = (reach.objects.keys() & written.keys()) | (reach.arrays.keys() & written.keys())
        return any(reach.includes(array) for owner in owners for array in written[owner].values())


def _only_computes(reach: Reach, result: Any, callee: Any) -> bool:
    """NumPy's and SciPy's functions that keep something give nothing, or the object that keeps."""
    if reach.has_unknown_code or OUTSIDE in reach.entries:
        return False
    is_function = hasattr(callee, "__name__")
    home = getattr(callee, "__objclass__", None) or (callee if is_function else type(callee))
    is_library = package_of(home) in ("numpy", "scipy", "math", "_operator")
    return is_library and result is not None and id(result) not in reach.objects
