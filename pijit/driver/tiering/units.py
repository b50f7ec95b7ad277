"""The functions that run beneath one decorated function, each of which may become a unit.

Whenever a call of the decorated function has frames in CPython, the frame hook counts them
(`runtime/c/monitor.c`). It asks here about each code object that it has not met. Functions are
known by their code, so closures that are made afresh share one unit.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Hashable, Iterable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pijit.bytecode.start import Start, parameters_of
from pijit.driver.policy import Policy
from pijit.driver.tiering.partition import Partition
from pijit.profiling.work import COPIES
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.profiling.patterns import Pattern

# What the hook does with a frame. `monitor.c` has the same numbers.
PROGRAM, LIBRARY, TRANSPARENT, UNSEEN = range(4)

# In nanoseconds: a call into a library, and a frame of a generator.
_LIBRARY_CALL, _GENERATOR_STEP = 1000, 150
# The same for the libraries whose every call goes through many frames.
_SLOW_LIBRARIES = {"pandas.": 5000, "xarray.": 5000, "scipy.stats.": 20_000}
# So many bytes of code are given probes as soon as they are met, and one more for so much work.
_PROBED_BYTES, _WORK_PER_PROBED_BYTE = 30_000, 100_000
# Once the hook has cost so many nanoseconds, it may soon be lifted, and so nothing waits.
_PATIENT_OVERHEAD = 25_000_000
# The instructions of a program that is split with no try at the whole, if it is better whole and if
# not, and how much the work grows before it is divided anew.
_LARGEST_WHOLE, _LARGEST_OF_OBJECTS, _GROWTH = 2400, 750, 1.2
# A program has arrays if this share of its operations give one, and generators if they do
# this share of its work.
_OF_ARRAYS, _OF_GENERATORS = 0.1, 0.25
_MUCH_DENSER = 1.5
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_STANDARD_FILES = (os.path.dirname(inspect.__file__) + os.sep, "<frozen ")


def _cost_of(function: FunctionType) -> int:
    module = str(function.__globals__.get("__name__"))
    costs = (cost for prefix, cost in _SLOW_LIBRARIES.items() if module.startswith(prefix))
    return next(costs, COPIES.get(id(function), _LIBRARY_CALL))


def _takes_integrand(function: FunctionType) -> bool:
    """Whether `quad` calls QUADPACK through it, with the parameters that `integrands.c` needs."""
    code, module = function.__code__, function.__globals__.get("__name__")
    is_quad = (module, code.co_name) == ("scipy.integrate._quadpack_py", "_quad")
    return is_quad and parameters_of(code)[:4] == ("func", "a", "b", "args")


def _low_level_integrand() -> Any:
    """The class's own constructor would import cffi, which takes longer than many integrals."""
    cls = sys.modules["scipy._lib._ccallback"].LowLevelCallable
    return tuple.__new__(cls, (_native.integrand, _native.integrand, None))


class Candidate(Protocol):
    """The tier of one function."""

    @property
    def counter(self) -> _native.FunctionCounter | None: ...
    def is_apart(self) -> bool: ...
    def is_awaited(self) -> bool: ...
    def is_untried_unit(self) -> bool: ...
    def give_up_if_worked(self, seconds: float) -> None: ...
    def count_calls(self) -> None: ...
    def count_steps(self) -> None: ...
    def iterations(self) -> Iterable[tuple[Hashable, float]]: ...
    def close(self, function: _native.CallTable) -> None: ...


class Units:
    """Their profiles share what probes have found, since any may inline any other."""

    def __init__(self, make_unit: Callable[[Start], Candidate], policy: Policy) -> None:
        self._make_unit = make_unit
        self.monitor = _native.Monitor()
        self.budget = policy.budget(self.monitor)
        self.seen: dict[Hashable, tuple[Pattern, ...]] = {}
        self.stored: set[str] = set()
        self.forms: dict[str, dict[tuple[type, Any], None]] = {}
        self.iterations: dict[Hashable, float] = {}
        self._members: list[Candidate] = []
        self._home: dict[str, Any] | None = None
        self._probed_bytes = 0
        self._partition: Partition | None = None
        self._partitioned_at = 0

    def open(self, root: Candidate, home: dict[str, Any]) -> None:
        """Start to look beneath the decorated function, which has these globals."""
        if self._home is None:
            self._home, self.monitor.meet = home, self._meet
            self._members.append(root)

    def close(self) -> list[Candidate]:
        members, self._members, self.monitor.meet = self._members, [], None
        self.seen.clear()
        self.forms.clear()
        self.repartition()
        return members

    @property
    def partition(self) -> Partition:
        """It is made again once there has been a compile, or a good deal more work."""
        work = self.monitor.work
        if self._partition is None or work > _GROWTH * self._partitioned_at:
            counted = {each.counter: each for each in list(self._members) if each.counter}
            apart = {counter for counter, member in counted.items() if member.is_apart()}
            found = [bool(seen) and seen[0].cls is np.ndarray for seen in list(self.seen.values())]
            self.budget.has_arrays = sum(found) > _OF_ARRAYS * len(found)
            resumed = (each.alone for each in counted if each.code.co_flags & _SUSPENDS)
            self.budget.has_generators = sum(resumed) > _OF_GENERATORS * work
            self._partition = Partition(counted, work, apart, self.budget.has_arrays)
            self._partitioned_at, self.budget.recurs = work, self._partition.has_long_recursion
        return self._partition

    def repartition(self) -> None:
        self._partition = None

    @property
    def is_split(self) -> bool:
        """Objects and recursions are captured many times over before they settle, and so have less
        room than arrays."""
        if not (budget := self.budget).is_split:
            size = self.partition.whole_size
            is_hard = budget.recurs or not budget.is_better_whole
            largest = _LARGEST_OF_OBJECTS if is_hard else _LARGEST_WHOLE
            budget.is_split = (is_hard and budget.has_failed) or size > largest
        return budget.is_split

    def is_awaited_above(self, member: Candidate) -> bool:
        """Whether a caller is about to be compiled, and so to take this function with it."""
        can_wait = not self.is_split and self.monitor.overhead < _PATIENT_OVERHEAD
        others = list(self._members) if can_wait else ()
        return any(other is not member and other.is_awaited() for other in others)

    def has_better_unit(self, counter: _native.FunctionCounter) -> bool:
        """Whether another would save much more for the length of its compile, and so goes first."""
        density = self.partition.density
        least, others = _MUCH_DENSER * density(counter), list(self._members)
        return any(
            each.counter and density(each.counter) > least and each.is_untried_unit()
            for each in others
        )

    def members_among(self, codes: Iterable[object]) -> list[Candidate]:
        wanted = set(map(id, codes))
        return [m for m in list(self._members) if m.counter and id(m.counter.code) in wanted]

    def note_iterations(self) -> None:
        for member in list(self._members):
            self.iterations.update(member.iterations())

    def may_probe(self, code: CodeType) -> bool:
        """Whether code that is not yet known to be hot is worth the time to instrument."""
        size = len(code.co_code)
        if self._probed_bytes + size > _PROBED_BYTES + self.monitor.work / _WORK_PER_PROBED_BYTE:
            return False
        self._probed_bytes += size
        return True

    def add(
        self, code: CodeType, table: dict[str, Any] | None, kind: int
    ) -> _native.FunctionCounter:
        counter = self.monitor.add(_native.FunctionCounter(code, table, kind))
        file = code.co_filename
        counter.is_installed = file.startswith(_STANDARD_FILES) or "-packages" + os.sep in file
        return counter

    def _meet(self, function: FunctionType, code: CodeType) -> None:
        from pijit.profiling.eligibility import is_driver

        kind = self._kind_of(function, code)
        suspends = code.co_flags & _SUSPENDS
        is_followed = suspends == inspect.CO_GENERATOR
        if kind == PROGRAM and (not suspends or (is_followed and self.may_probe(code))):
            names = (*parameters_of(code), *code.co_freevars)
            member = self._make_unit(Start(code, function.__globals__, 0, names))
            self._members.append(member)
            (member.count_steps if suspends else member.count_calls)()
            if is_driver(function):
                self.add(code, None, kind).is_installed = False
        else:
            self.add(code, None, kind).cost = (
                _cost_of(function) if kind == LIBRARY else _GENERATOR_STEP
            )
            if _takes_integrand(function):
                self.add(code, None, kind).low_level = _low_level_integrand()

    def _kind_of(self, function: FunctionType, code: CodeType) -> int:
        from pijit.profiling.eligibility import is_compilable

        table = function.__globals__
        is_fake_frame = bool(code.co_consts) and type(code.co_consts[-1]) is object
        home, is_module = str(table.get("__name__")), not code.co_flags & inspect.CO_OPTIMIZED
        is_resumed = "tail_calls" in vars(function) or "HIDES_ITS_FRAMES" in table
        if is_fake_frame or is_resumed or is_module or home == "pijit.driver.function":
            return TRANSPARENT
        # What these run depends on what the compiler has done before, and so on the cache.
        if home.startswith("pijit.") or "importlib" in code.co_filename:
            return UNSEEN
        is_plain = function.__code__ is code and type(table) is dict
        return PROGRAM if is_plain and is_compilable(function, self._home) else LIBRARY
