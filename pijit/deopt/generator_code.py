"""Builds a generator function that makes its calls by way of another callable.

A decorated generator is resumed by its consumer, outside any call of the decorated function. So
that what it calls can still be given units, each `f(x)` in its code becomes `through(f, x)`. The
empty slot beside the callee holds `through`, which makes it a call with one more argument.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any

from pijit.bytecode import versions
from pijit.bytecode.assemble import assemble
from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded, DecodeError, Step, decode
from pijit.bytecode.definite_assignment import Presence, propagate
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.versions import Real


def _empty_slots_of_calls(decoded: Decoded) -> Iterator[int]:
    """The instructions that push one. A call with star arguments needs its own to stay empty."""
    instructions = decoded.instructions
    states, _ = propagate(decoded, {0: Presence((), frozenset(), frozenset())})
    depths = {index: len(state.stack) for index, state in states.items()}
    for index in (n for n in depths if instructions[n].opcode is Opcode.PUSH_NULL):
        for later in (n for n in range(index + 1, len(instructions)) if n in depths):
            if depths[later] <= depths[index]:
                break
            opcode = instructions[later].opcode
            if opcode in (Opcode.CALL, Opcode.CALL_STAR) and depths[later + 1] <= depths[index] + 1:
                yield from [index] if opcode is Opcode.CALL else ()
                break


def calling_through(
    through: Callable[..., Any], code: CodeType, globals: dict[str, Any]
) -> FunctionType | None:
    """None if the generator might notice that it has other code."""
    try:
        decoded = decode(code)
    except DecodeError:
        return None
    if flow(decoded).looks_at_frame:
        return None
    steps = list(decoded.steps)
    real = versions.constant(through), *(() if versions.NULL_UNDER_CALLEE else [Real("SWAP", 2)])
    for index in _empty_slots_of_calls(decoded):
        steps[index] = replace(steps[index], real=real)
    # Decoding leaves an empty step for each of these two, the first only if there are cells.
    empty = [n for n, step in enumerate(steps) if not step.real][: 1 + bool(decoded.free)]
    making = Real("RETURN_GENERATOR"), Real("POP_TOP")  # the first `next` pushes None
    first = (Real("COPY_FREE_VARS", len(decoded.free)),), making
    for index, instructions in zip(empty, first[-len(empty) :], strict=True):
        steps[index] = replace(steps[index], real=instructions)
    made = assemble(code, [*steps, Step(())], 0, keeps_signature=True)
    return FunctionType(made, globals, closure=tuple(CellType() for _ in decoded.free))
