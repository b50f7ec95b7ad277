"""Divides a program that is too large for one compile into units, by its call graph.

The hook notes who calls whom, from how many places, and how much work each function does. Going
up from the leaves, a function inlines its callees until it is too large, and then leaves the
largest to units of their own. So it does with a callee whose calls are long or recursive, and one
that does hardly any work is left to CPython.

    render 40 -> trace 300 -> shade 500 -> dot 20 (from 9 places)
    units: shade with dot, 680; render with trace, 340
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable
from types import CodeType

from pijit.bytecode.start import assigned_by, is_comprehension, label_of
from pijit.profiling.profile import Part
from pijit.runtime._native import FunctionCounter

# In instructions, with all that is inlined: a unit, and a callee that is cheaper inlined anywhere.
_LARGEST_UNIT, _SMALL = 800, 60
_OF_ANY_COMPILE = 150
# A callee of this size is inlined however long its calls, if its arrays may fuse with the caller's.
_FUSED = 300
# The nanoseconds that a call must take in CPython: to be worth a call of a unit, to lose so little
# by one that units may be half the size, and to gain nothing by being inlined.
_SHORTEST_CALL, _AMPLE_CALL, _LONG_CALL = 1500, 7000, 50_000
# A function with less than this share of the work is not compiled.
_COLD = 0.01


def _length(code: CodeType) -> int:
    opcodes = code.co_code[::2]
    return len(opcodes) - opcodes.count(0)


def _labels(counters: Iterable[FunctionCounter]) -> tuple[str, ...]:
    return tuple(sorted(label_of(each.code) for each in counters))


class Partition:
    """The functions that are `apart` inline nothing but small callees."""

    def __init__(
        self,
        counters: Iterable[FunctionCounter],
        work: int,
        apart: Container[FunctionCounter],
        has_arrays: bool = False,
    ) -> None:
        self._work, self._apart, self._has_arrays = work, apart, has_arrays
        self._callees: dict[FunctionCounter, dict[FunctionCounter, int]] = {c: {} for c in counters}
        self._recursive: set[FunctionCounter] = set()
        by_code = {id(counter.code): counter for counter in self._callees}
        for callee in self._callees:
            # A function runs as several code objects, each of which may have every site.
            sites = collections.Counter((id(a), id(b)) for a, b in callee.callers.values())
            for (code, _), count in sites.items():
                if (caller := by_code.get(code)) is callee:
                    self._recursive.add(callee)
                elif caller:
                    known = self._callees[caller]
                    known[callee] = max(known.get(callee, 0), count)
        self._outlined: set[FunctionCounter] = set()
        order = self._bottom_up()
        self.whole_size = max(self._measure(order, may_outline=False).values(), default=0)
        self._sizes = sizes = self._measure(order, may_outline=True)
        self.recursive = _labels(self._recursive)
        self.has_long_recursion = any(sizes[each] > _SMALL for each in self._recursive)

    def _bottom_up(self) -> list[FunctionCounter]:
        order: list[FunctionCounter] = []
        seen: set[FunctionCounter] = set()
        path: list[FunctionCounter] = []
        while True:
            callees = self._callees[path[-1]] if path else self._callees
            if callee := next((each for each in callees if each not in seen), None):
                seen.add(callee)
                path.append(callee)
            elif path:
                order.append(path.pop())
            else:
                return order

    def _spent(self, counter: FunctionCounter) -> int:
        return counter.spent + (self._work - counter.entered_at if counter.active else 0)

    def _measure(self, order: list[FunctionCounter], may_outline: bool) -> dict[object, int]:
        """The size of each function with what it inlines. A recursive call adds nothing."""
        sizes: dict[object, int] = {}
        for caller in order:
            sites = self._callees[caller]
            added = {c: n * sizes.get(c, 0) for c, n in sites.items() if c not in self._outlined}
            size = _length(caller.code) + sum(added.values())
            for callee in sorted(added, key=added.__getitem__, reverse=True) if may_outline else ():
                if self._is_better_called(callee, sizes.get(callee, 0), caller, size):
                    self._outlined.add(callee)
                    size -= added[callee]
            sizes[caller] = size
        return sizes

    def _is_better_called(
        self, callee: FunctionCounter, size: int, caller: FunctionCounter, callers_size: int
    ) -> bool:
        spent = self._spent(callee)
        per_call, is_cold = spent / max(callee.calls, 1), spent < _COLD * self._work
        if is_comprehension(callee.code) and not is_cold:
            return False
        is_costly = is_cold or caller in self._apart or callee in self._recursive
        is_long = per_call > _LONG_CALL and (size > _FUSED or not self._has_arrays)
        if is_long or (size > _SMALL and is_costly):
            return True
        copies = sum(callees.get(callee, 0) for callees in self._callees.values())
        largest = min(_LARGEST_UNIT // (2 if per_call > _AMPLE_CALL else 1), self.whole_size / 3)
        is_large = callers_size > largest or size * (copies - 1) > largest / 2
        return size > _SMALL and per_call > _SHORTEST_CALL and (is_large or bool(callee.table))

    def _region(self, root: FunctionCounter) -> list[FunctionCounter]:
        found = [root]
        for caller in found:
            callees = self._callees.get(caller, ())
            found += (c for c in callees if c not in self._outlined and c not in found)
        return found

    def part_of(self, root: FunctionCounter) -> Part:
        region = self._region(root)
        called = {each for caller in region for each in self._callees.get(caller, ())} - {*region}
        outward = set(called)
        for caller in reversed(region * 2):
            outward |= set() if outward.isdisjoint(self._callees.get(caller, ())) else {caller}
        names = sorted({each.code.co_name for each in outward})
        stored = sorted({name for each in region for name in assigned_by(each.code)})
        return Part(_labels(region), _labels(called), tuple(names), tuple(stored))

    def is_inlined(self, counter: FunctionCounter) -> bool:
        """Whether it is part of its callers' units."""
        callers = (caller for caller, callees in self._callees.items() if counter in callees)
        takers = (c not in self._apart or is_comprehension(counter.code) for c in callers)
        return counter not in self._outlined and any(takers)

    def work_of(self, root: FunctionCounter) -> int:
        """The nanoseconds that CPython has spent on what would be this function's unit."""
        return min(sum(each.alone for each in self._region(root)), self._spent(root))

    def size_of(self, root: FunctionCounter) -> int:
        """The instructions of its unit, and as many as the rest of a compile is worth."""
        return self._sizes.get(root, 0) + _OF_ANY_COMPILE

    def density(self, root: FunctionCounter) -> float:
        return self.work_of(root) / self.size_of(root)
