"""Probes and loop counters for one code object, while CPython runs it.

A probe follows each operation. It counts the work of that operation, by the size of its result,
and tells the profile each new form that the result takes. So one run in CPython gives the types at
every site together. Probes slow a function by about half. They are taken out once it has been hot,
and what they found is then added to the fixed cost of each iteration and each call.
"""

from __future__ import annotations

import operator
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from pijit.bytecode.cfg import after_yields, flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.start import assigned_by
from pijit.deopt.counters import Counters
from pijit.profiling import questions
from pijit.profiling.patterns import including, loosened, pattern_of
from pijit.profiling.profile import Profile
from pijit.runtime import _native

# What a probe's value says of the work that gave it. `counters.c` has the same numbers.
_LOADS_VALUE, _MAY_COMPUTE, _COMPUTES, _IS_ARGUMENT = range(4)
_LOADS = (Opcode.LOAD_ATTRIBUTE, Opcode.LOAD_CELL, Opcode.FOR_ITER)
_CALLS = (Opcode.CALL, Opcode.CALL_STAR)
# In nanoseconds: an iteration by itself, and an operation that no probe has seen.
_ITERATION, _OPERATION = 20, 40
# An inner loop must run this much longer than the one around it, which makes less code.
_PER_DEPTH = 0.25
# A generator's next call would not be compiled either, so its stretches wait this much less.
_OF_STRETCH = 0.125
# Of the strings that an argument takes.
_MOST_NOTED, _LONGEST_TEXT = 8, 100
_WEAK_REFERENCES = (weakref.ref, weakref.finalize, *weakref.ProxyTypes)


def _has_finaliser(cls: type) -> bool:
    """One that is written in Python."""
    tables = map(vars(type)["__dict__"].__get__, vars(type)["__mro__"].__get__(cls))
    return any(type(table.get("__del__")) is types.FunctionType for table in tables)


def _may_be_fixed(value: Any) -> bool:
    cls = type(value)
    return (cls is int and value.bit_length() < 64) or (cls is str and len(value) <= _LONGEST_TEXT)


def _results(decoded: Decoded) -> Iterator[tuple[int, int, int]]:
    """The index of each operation, the depth of one of its results, and its probe's role."""
    for index, step in enumerate(decoded.instructions):
        if step.opcode is Opcode.APPLY and step.arg[0] is not slice:
            yield index, 0, _MAY_COMPUTE if step.arg[0] is operator.getitem else _COMPUTES
        elif step.opcode in (*_CALLS, *_LOADS):
            yield index, 0, _MAY_COMPUTE if step.opcode in _CALLS else _LOADS_VALUE
        elif step.opcode is Opcode.UNPACK:
            yield from ((index, depth, _LOADS_VALUE) for depth in range(step.arg))


class Instruments:
    """`counters` is what resumed code is to be assembled with."""

    def __init__(
        self, decoded: Decoded, profile: Profile, monitor: _native.Monitor, threshold: int
    ) -> None:
        self.decoded, self._profile, self._monitor = decoded, profile, monitor
        self.loops: dict[int, _native.LoopCounter] = {}
        self._innermost: dict[int, int] = {}
        self._outer: dict[int, int | None] = {}
        profile.stored.update(assigned_by(decoded.code))
        graph = flow(decoded)
        for region in graph.body.loops():
            depth = sum(region.header in outer.blocks for outer in graph.body.loops()) - 1
            loop = self.loops[region.header] = _native.LoopCounter()
            loop.cost, loop.threshold = _ITERATION, int(threshold * (1 + _PER_DEPTH * depth))
            self._outer[region.header] = self._innermost.get(region.header)
            self._innermost |= dict.fromkeys(region.blocks, region.header)
        # The work from one resumption of a generator to the next counts as a loop's iteration.
        self.resumptions = after_yields(decoded)
        for index in self.resumptions:
            loop = self.loops[index] = _native.LoopCounter()
            loop.cost, loop.threshold = _ITERATION, int(threshold * _OF_STRETCH)
        probes = {
            (index, depth): _native.Probe(self, (decoded.name, index, depth), role)
            for index, depth, role in _results(decoded)
        }
        arguments = {name: _native.Probe(self, name, _IS_ARGUMENT) for name in decoded.parameters}
        tests = {index: loop.test() for index, loop in self.loops.items()}
        self._probed, self._bare = Counters(tests, probes, arguments), Counters(tests, {}, {})
        self.counters = self._probed

    def __call__(self, key: Hashable, value: Any) -> None:
        """Note a result, or an argument of that name."""
        cls, seen = type(value), self._profile.seen
        if isinstance(key, str):
            return self._note_argument(key, value)
        seen[key] = including(seen.get(key, ()), loosened(pattern_of(value)))
        self._note_attribute(key, value)
        if _has_finaliser(cls) or issubclass(cls, _WEAK_REFERENCES):
            # A call through the hook holds its arguments until it returns, which could be seen.
            self._monitor.is_closed = True

    def _note_attribute(self, key: Any, value: Any) -> None:
        """So that no guard fixes what differs between its instances, or from call to call."""
        step, cls = self.decoded.instructions[key[1]], type(value)
        if step.opcode is Opcode.LOAD_ATTRIBUTE and cls is not types.MethodType:
            detail = len(value) if cls is list else value if cls is bool else None
            form = cls, value.shape if cls is np.ndarray else detail
            self._profile.forms.setdefault(step.arg, {})[form] = None

    def _note_argument(self, name: str, value: Any) -> None:
        """So that a capture fixes no size or number that varies."""
        if type(value) is np.ndarray:
            questions.note_shape(self._profile, name, value)
        elif type(value) is list:
            questions.fixes_length(self._profile, name, 2, value)
        elif type(value) is bool:
            questions.fixes_identity(self._profile, name, 1, value)
        elif _may_be_fixed(value):
            questions.fixes_value(self._profile, name, _MOST_NOTED, value)

    @property
    def is_probing(self) -> bool:
        return self.counters is self._probed

    def start_probing(self) -> None:
        self.counters = self._probed
        for loop in self.loops.values():
            loop.cost, loop.count = _ITERATION, 0
        for probe in self._probed.results.values():
            probe.work = probe.count = 0

    def stop_probing(self) -> int:
        """Gives the work that was counted outside all loops."""
        if not self.is_probing:
            return 0
        self.counters, outside, block_of = self._bare, 0, flow(self.decoded).block_of
        for (index, _), probe in self._probed.results.items():
            header = self._innermost.get(block_of.get(index, -1))
            if header is None:
                outside += probe.work
            else:
                loop = self.loops[header]
                loop.cost += probe.work // loop.count if loop.count else _OPERATION
        return outside

    def iterations(self, calls: int, has_returned: bool) -> Iterator[tuple[Hashable, float]]:
        """Of each loop, for one iteration of that around it or one of so many calls. A loop that
        has not run may be still to come, unless the function `has_returned`."""
        graph = flow(self.decoded)
        for region in graph.body.loops():
            header = region.header
            loop, outer = self.loops[header], self._outer[header]
            entries = calls if outer is None else self.loops[outer].count
            inside = (n for n in self.resumptions if graph.block_of[n] in region.blocks)
            entries += sum(self.loops[n].count for n in inside)
            if has_returned or (loop.count and outer is not None):
                yield (self.decoded.name, header), loop.count / max(entries, 1)

    @property
    def items(self) -> int:
        """How many times a generator has been resumed."""
        return sum(self.loops[index].count for index in self.resumptions)

    @property
    def probed_work(self) -> int:
        return sum(probe.work for probe in self._probed.results.values())

    @property
    def work_in_loops(self) -> int:
        """Once probing has stopped."""
        return sum(loop.cost * loop.count for loop in self.loops.values())
