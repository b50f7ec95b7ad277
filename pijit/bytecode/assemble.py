"""Writes steps out as a code object with the names, lines and frame layout of the user's own."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Sequence
from types import CodeType

from bytecode import ConcreteBytecode, ConcreteInstr
from bytecode.concrete import ExceptionTableEntry
from bytecode.instr import UNSET, InstrLocation

from pijit.bytecode import versions
from pijit.bytecode.decode import Step
from pijit.bytecode.versions import Constant
from pijit.records import dataclass

ARGUMENT = -1

_CACHE = ConcreteInstr("CACHE", 0)


@dataclass
class _Placed:
    """A real instruction, the step that it belongs to, and its argument as far as it is known."""

    name: str
    arg: int
    step: int
    prefixes: int = 0

    @property
    def words(self) -> int:
        return self.prefixes + 1 + _cache_words(self.name)


def _concrete(
    name: str, arg: int, location: InstrLocation | None = None, prefixes: int | None = None
) -> ConcreteInstr:
    given = arg if versions.takes_argument(name) else UNSET
    return ConcreteInstr(name, given, location=location, extended_args=prefixes)


@functools.cache
def _cache_words(name: str) -> int:
    return _concrete(name, 0).use_cache_opcodes()


def _prefixes(arg: int) -> int:
    return max(arg.bit_length() - 1, 0) // 8


def _location(position: dis.Positions | None) -> InstrLocation:
    if position is None or position.lineno is None:
        return InstrLocation(None, None, None, None)
    if position.col_offset is None or position.end_col_offset is None:
        return InstrLocation(position.lineno, position.lineno, None, None)
    return InstrLocation(*position)


def _place(
    steps: Sequence[Step], order: Sequence[int], constants: list[object], shift: int
) -> list[_Placed]:
    rank = {index: number for number, index in enumerate(order)}
    placed = []
    for index in order:
        jump = steps[index].jump
        for real in steps[index].real:
            name, arg = real.name, real.arg
            if isinstance(arg, Constant):
                constants.append(arg.value)
                arg = len(constants) - 1
            elif name in versions.JUMPS and jump is not None:
                name, arg = versions.directed(name, backward=rank[jump] <= rank[index]), 0
            elif name in versions.LOCAL_ACCESSES:
                arg = 0 if arg == ARGUMENT else arg + shift
            placed.append(_Placed(name, arg, index, _prefixes(arg)))
    return placed


def _link(steps: Sequence[Step], order: Sequence[int], placed: list[_Placed]) -> dict[int, range]:
    """Fills in the jumps, widening them until all fit. Gives the words that each step takes."""
    while True:
        sizes = dict.fromkeys(order, 0)
        for each in placed:
            sizes[each.step] += each.words
        bounds = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
        spans = dict(zip(order, itertools.starmap(range, bounds), strict=True))
        offset, widened = 0, False
        for each in placed:
            offset += each.words
            if each.name in versions.JUMPS and (jump := steps[each.step].jump) is not None:
                each.arg = abs(spans[jump].start - offset)
                if _prefixes(each.arg) > each.prefixes:
                    each.prefixes, widened = _prefixes(each.arg), True
        if not widened:
            return spans


def _exception_table(steps: Sequence[Step], spans: dict[int, range]) -> list[ExceptionTableEntry]:
    table = []
    occupied = (index for index, span in spans.items() if span)
    for handler, group in itertools.groupby(occupied, lambda index: steps[index].handler):
        run = list(group)
        if handler is not None:
            first, last, target = spans[run[0]][0], spans[run[-1]][-1], spans[handler.target].start
            table.append(
                ExceptionTableEntry(first, last, target, handler.depth, handler.pushes_offset)
            )
    return table


def assemble(
    original: CodeType, steps: Sequence[Step], extra_stack: int, keeps_signature: bool = False
) -> CodeType:
    """Code that starts with the last step, and unless told, takes one argument in its first slot.

    The steps name slots, constants and names by the numbers that they have in `original`, or call
    the argument's slot ARGUMENT.
    """
    order = [len(steps) - 1, *range(len(steps) - 1)]
    constants: list[object] = list(original.co_consts)
    # Where there is no plain local to lend its slot to the argument, the cells move up by one.
    placed = _place(steps, order, constants, shift=0 if original.co_varnames else 1)
    spans = _link(steps, order, placed)

    locations = {position: _location(position) for position in {step.position for step in steps}}
    instructions = []
    for each in placed:
        location = locations[steps[each.step].position]
        instructions.append(_concrete(each.name, each.arg, location, each.prefixes))
        instructions += [_CACHE] * _cache_words(each.name)

    code = ConcreteBytecode(
        instructions,
        consts=tuple(constants),
        names=original.co_names,
        varnames=list(original.co_varnames or [".state"]),
        exception_table=_exception_table(steps, spans),
    )
    code.name, code.qualname = original.co_name, original.co_qualname
    code.filename, code.first_lineno = original.co_filename, original.co_firstlineno
    code.cellvars, code.freevars = list(original.co_cellvars), list(original.co_freevars)
    starred = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    code.flags = type(code.flags)(original.co_flags & ~(0 if keeps_signature else starred))
    code.argcount = 1
    if keeps_signature:
        code.argcount, code.posonlyargcount = original.co_argcount, original.co_posonlyargcount
        code.kwonlyargcount = original.co_kwonlyargcount
    # The library's own analysis of the stack goes wrong on code that starts inside a `try`.
    return code.to_code(original.co_stacksize + extra_stack, compute_exception_stack_depths=False)
