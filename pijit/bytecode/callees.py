"""Finds, from the bytecode alone, which functions some calls are likely to be of."""

from __future__ import annotations

import functools
from types import CodeType

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.versions import stack_effect

_CALLEE_SLOTS = 2
_PADDING = (Opcode.NOP, Opcode.PUSH_NULL)
_SHUFFLES = (*_PADDING, Opcode.SWAP)
_NAMED_LOADS = (Opcode.LOAD_GLOBAL, Opcode.LOAD_ATTRIBUTE, Opcode.LOAD_CELL, Opcode.LOAD_LOCAL)


def iterated_callee(decoded: Decoded, header: int) -> list[str]:
    """["a", "b"] for the FOR_ITER of `for x in a.b(...)`, where `a` is a global. It is empty for
    any other loop, and for one whose iterable is computed with a branch."""
    instructions, start = decoded.instructions, flow(decoded).block_of.get(header - 1, header)
    earlier = [n for n in reversed(range(start, header)) if instructions[n].opcode not in _PADDING]
    if [instructions[n].opcode for n in earlier[:2]] != [Opcode.GET_ITER, Opcode.CALL]:
        return []
    call = earlier[1]
    # Going back from the call's result, `depth` is that of the stack after each instruction.
    depth = 1
    callee: list[Instruction] = []
    for index in range(call, start - 1, -1):
        each = instructions[index]
        is_last = index < call and depth <= _CALLEE_SLOTS and each.opcode not in _SHUFFLES
        if callee or is_last:
            callee.insert(0, each)
        depth -= stack_effect(decoded.steps[index].real, jump=False)
        if depth <= 0:
            break
    loads = [each for each in callee if each.opcode not in _SHUFFLES]
    wanted = [Opcode.LOAD_GLOBAL, *[Opcode.LOAD_ATTRIBUTE] * (len(loads) - 1)]
    is_named = depth == 0 and [each.opcode for each in loads] == wanted
    return [each.arg for each in loads] if is_named else []


@functools.lru_cache(maxsize=256)
def calls_by_name(decoded: Decoded, names: tuple[str, ...]) -> frozenset[int]:
    """The calls that come on the way from the load of such a name to the call of what it gave."""
    instructions, reached, found = decoded.instructions, flow(decoded).block_of, set()
    for start, load in enumerate(instructions):
        is_nested = load.opcode is Opcode.LOAD_CONST and isinstance(load.arg, CodeType)
        name = load.arg.co_name if is_nested else load.opcode in _NAMED_LOADS and load.arg
        depth = 0
        for index in range(start + 1, len(instructions)) if name in names else ():
            depth += stack_effect(decoded.steps[index].real, jump=False)
            is_call = instructions[index].opcode in (Opcode.CALL, Opcode.CALL_STAR)
            found |= {index} if is_call and index in reached else set()
            if depth < 0 or (is_call and depth == 0):
                break
    return frozenset(found)
