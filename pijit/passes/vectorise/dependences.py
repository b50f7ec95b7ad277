"""Dependence analysis: the elements that a nest accesses, and whether its iterations conflict."""

from __future__ import annotations

import math
from dataclasses import field

from pijit.ir.analysis.induction import Slopes
from pijit.ir.graph import Op, Value
from pijit.passes.range_analysis.analysis import Ranges
from pijit.passes.vectorise.nests import Declined, Nest
from pijit.records import dataclass


@dataclass(frozen=True)
class Access:
    """One element in each iteration. Ops that name it with the same values make equal accesses."""

    array: Value
    indices: tuple[Value, ...]

    @classmethod
    def of(cls, op: Op) -> Access:
        return cls(op.operands[0], op.operands[1 if op.name == "load" else 2 :])


class NestSlopes(Slopes):
    """The indices of the nest's loops have the first levels, and those of serial loops the rest."""

    def __init__(self, nest: Nest) -> None:
        indices = [induction.index for induction in (*nest.inductions, *nest.serial.values())]
        super().__init__(indices, nest.is_invariant)
        self._nest = nest

    def is_serial(self, index: Value) -> bool:
        """Whether the index may change from one iteration of a serial loop to the next."""
        slope = self.constant(index)
        return slope is None or any(level >= len(self._nest.loops) for level in slope.terms)

    def strides(self, access: Access) -> list[tuple[int, int] | None] | None:
        """For each axis, the level that moves along it and how fast, if the access is a view."""
        moves = []
        for index in access.indices:
            if (slope := self.constant(index)) is None:
                return None
            terms = [term for term in slope.terms.items() if term[0] < len(self._nest.loops)]
            if len(terms) > 1:
                return None
            moves.append(terms[0] if terms else None)
        levels = [move[0] for move in moves if move]
        return moves if len(levels) == len(set(levels)) else None


@dataclass
class Dependences:
    """On what terms no iteration of a nest touches an element that another one writes."""

    written: set[Value] = field(default_factory=set)
    # Arrays that must not overlap.
    apart: list[tuple[Value, Value]] = field(default_factory=list)
    # Accesses that may meet, but only within an iteration, where their order must be kept.
    ordered: set[frozenset[Access]] = field(default_factory=set)


def find_dependences(nest: Nest, slopes: NestSlopes, ops: list[Op], ranges: Ranges) -> Dependences:
    accesses, found = dict.fromkeys(Access.of(op) for op in ops), Dependences()
    for store in dict.fromkeys(Access.of(op) for op in ops if op.name == "store"):
        array, moves = store.array, slopes.strides(store)
        # An array with gaps may have any strides, even those that make two indices one element.
        if not (moves and array.array.is_packed):
            raise Declined
        moving = [axis for axis, move in enumerate(moves) if move]
        if len(moving) < len(nest.loops) or any(slopes.is_serial(store.indices[a]) for a in moving):
            raise Declined
        found.written.add(array)
        for other in accesses:
            if other.array is not array:
                is_new = not {(array, other.array), (other.array, array)} & {*found.apart}
                if is_new and ranges.memory.may_alias(array, other.array):
                    found.apart.append((array, other.array))
                continue
            pairs = list(zip(store.indices, other.indices, strict=True))
            if other != store and not any(_never_meet(nest, slopes, ranges, *p) for p in pairs):
                if any(pairs[axis][0] is not pairs[axis][1] for axis in moving):
                    raise Declined
                found.ordered.add(frozenset({store, other}))
    return found


def _never_meet(nest: Nest, slopes: NestSlopes, ranges: Ranges, a: Value, b: Value) -> bool:
    """Whether two indices differ, whichever iterations they are taken from."""
    first, second = slopes.constant(a), slopes.constant(b)
    if first is None or second is None or slopes.is_serial(a) or slopes.is_serial(b):
        return False
    if not (first.terms and second.terms):
        return ranges.compare("equal", a, b) is False
    steps = [
        slope * nest.inductions[level].step
        for s in (first, second)
        for level, slope in s.terms.items()
    ]
    gap = ranges.form(a) - ranges.form(b)
    period = math.gcd(*steps, gap.divisor)
    return gap.constant % period != 0
