"""Keeps track, at run time, of the Python objects that may hold a differentiated value.

Activity analysis sees the values that a call is given. It cannot see that a callback reads the
buffer which the function has filled, or that two names lead to one sparse matrix. So whatever
receives a differentiated value is tainted, and a call whose result counts as a constant must be
shown to reach nothing tainted. `watch_escapes` puts the calls to these methods in a graph.
Each raises Leak to refuse the derivative.
"""

from __future__ import annotations

import collections
import gc
import logging
import logging.handlers
import operator
import types
from collections.abc import Hashable
from dataclasses import field
from typing import Any

import numpy as np

from pijit.errors import GradientError
from pijit.records import dataclass
from pijit.runtime.reachability import OUTSIDE, ArraySet, Reach, Walker, package_of, words

_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.Counter)
# Keys, counts, functions to sort by, and what cannot have changed since it was made.
_NOT_CONTAINERS = (
    *(int, float, complex, str, bytes, np.number, np.bool_, slice, range, tuple, frozenset),
    *(type(None), types.FunctionType, types.BuiltinFunctionType),
)
# Like iterators, these give the items of what they are made from, and run no code to do so.
_PASSING = words(
    """zip enumerate reversed combinations combinations_with_replacement permutations product
    pairwise islice cycle zip_longest dict_values dict_keys dict_items"""
)
_SUBSCRIPTS = (operator.getitem, operator.setitem, operator.delitem)


class Leak(Exception):  # noqa: N818
    """A differentiated value may reach the result by a way that has no derivative."""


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


def _containers_of(value: Any) -> list[Any] | None:
    """The containers whose items are had from the value, or None if getting them may run code."""
    cls = type(value)
    if cls in _CONTAINERS:
        return [value]
    if cls is collections.defaultdict:
        return [value] if value.default_factory in (None, list, dict, set, int, float) else None
    if issubclass(cls, _NOT_CONTAINERS):
        return []
    is_plain = cls.__module__.lstrip("_") in ("builtins", "collections", "itertools")
    if not (is_plain and (cls.__name__ in _PASSING or cls.__name__.endswith("iterator"))):
        return None
    parts = [
        p for part in gc.get_referents(value) for p in (part if type(part) is tuple else [part])
    ]
    inner = [_containers_of(p) for p in parts if type(p) in _CONTAINERS or hasattr(p, "__next__")]
    if None in inner or cls.__name__ in ("iterator", "callable_iterator", "memory_iterator"):
        return None
    return [container for found in inner for container in found or ()]


def _keepers_of(logger: Any) -> list[Any]:
    """The handlers and filters that a record may pass, apart from those that only write it out."""
    while isinstance(logger, logging.LoggerAdapter):
        logger = logger.logger
    logger = logger if isinstance(logger, logging.Logger) else logging.root
    found = [*logger.filters]
    while logger:
        for handler in logger.handlers:
            found += (handler, *handler.filters)
        logger = logger.propagate and logger.parent
    keeping = (logging.handlers.BufferingHandler, logging.handlers.QueueHandler)
    return [e for e in found if isinstance(e, keeping) or package_of(type(e)) != "logging"]


class Taint:
    """The state of one run of a region. It keeps what it knows by identity alive."""

    def __init__(self) -> None:
        self._walk = Walker()
        self._objects: dict[int, Any] = {}
        self._entries: set[Hashable] = set()
        self._logged: set[Hashable] = set()
        self._spread: dict[int, Reach] = {}
        self._written, self._read, self._results = ArraySet(), ArraySet(), ArraySet()
        self._lendable = ArraySet()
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
        # A method of a container reads or changes that alone, and so does a subscript.
        is_of_first = call[0] in _SUBSCRIPTS or hasattr(call[0], "__objclass__")
        found = [*map(_containers_of, call[1:2] if is_of_first else call[1:])]
        if None in found:
            loan = self.before_call(why, is_given, is_needed, *call)
            # A buffer, unlike an array, cannot be locked.
            if loan.locked and call[0] is operator.setitem:
                raise Leak
            return loan
        containers = [container for each in found for container in each or ()]
        if is_given and is_of_first and containers:
            self.store(containers[0], call[2] if len(call) > 2 else None, is_number=False)
        elif is_needed and not (is_given or self._objects.keys().isdisjoint(map(id, containers))):
            raise Leak
        return Loan(why)

    def before_call(self, why: str, is_given: bool, is_needed: bool, *call: Any) -> Loan:
        """The call may be given a differentiated value. If not, its result may be needed."""
        reaches = self._walk(call) if is_given or self._is_any_tainted else []
        if not (is_given or any(map(self._is_tainted, reaches))):
            return Loan(why)
        if is_needed and not is_given:
            raise Leak
        return self._loan(why, reaches)

    def before_log(self, why: str, is_given: bool, is_needed: bool, *call: Any) -> Loan:
        """`logging` is given a differentiated value, which a handler or a filter may keep."""
        if not (keepers := _keepers_of(call[1] if len(call) > 1 else None)):
            return Loan(why)
        reaches = self._walk([*keepers, *(getattr(each, "__dict__", None) for each in keepers)])
        reaches[0].objects |= {id(each): each for each in keepers}
        for reach in reaches:
            self._logged.update(reach.objects, reach.entries)
        return self._loan(why, reaches)

    def check_unlogged(self, owner: Any, key: Any) -> None:
        """The result depends on an item or attribute of this object, or on this global."""
        if id(owner) in self._logged or (type(key) is str and (id(owner), key) in self._logged):
            raise Leak

    def _loan(self, why: str, reaches: list[Reach]) -> Loan:
        arrays = {id(a): a for reach in reaches for a in self._lendable.within(reach)}
        for views in (views for reach in reaches for views in reach.arrays.by_owner.values()):
            arrays |= {id(view): view for view in views.values() if self._lendable.meets(view)}
        return Loan(why, reaches, [*arrays.values()])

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
        return next(self._written.within(reach), None) is not None


def _only_computes(reach: Reach, result: Any, callee: Any) -> bool:
    """NumPy's and SciPy's functions that keep something give nothing, or the object that keeps."""
    if reach.has_unknown_code or OUTSIDE in reach.entries:
        return False
    is_function = hasattr(callee, "__name__")
    home = getattr(callee, "__objclass__", None) or (callee if is_function else type(callee))
    is_library = package_of(home) in ("numpy", "scipy", "math", "_operator")
    return is_library and result is not None and id(result) not in reach.objects
