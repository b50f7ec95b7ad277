"""Builds the code of the real generators that run in stretches (see `deopt/stretches.py`).

A *shell* takes the place of a generator that native code had kept virtual. It begins with a
stretch, and from its first `yield` on is the user's code.

A *stand-in* takes the place of a generator function. Its generators count their work, and leave for
native code after a `yield` or on a loop's back edge. One may run for as long as the program does,
so it also has a plain copy of the user's code, to which it moves once counting has proved useless.

A decorated generator is resumed by its consumer, outside any call of the decorated function. So
that what it calls can still be given units, each `f(x)` in its code becomes `through(f, x)`. The
empty slot beside the callee holds `through`, which makes it a call with one more argument.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

from pijit.bytecode import versions
from pijit.bytecode.assemble import ARGUMENT, assemble
from pijit.bytecode.cfg import after_yields, flow
from pijit.bytecode.decode import Decoded, Step
from pijit.bytecode.definite_assignment import stacks, yields_in_handlers
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.versions import Real
from pijit.deopt import resume_code
from pijit.deopt.counters import Counters
from pijit.deopt.stretches import add_landing
from pijit.deopt.stubs import JUMP, POP, QUIET_RESUME, Stub

_MAKE_GENERATOR = Real("RETURN_GENERATOR"), POP  # the first `next` pushes None


def shell(decoded: Decoded, globals: dict[str, Any]) -> FunctionType:
    """It takes a list, which by the first `next` must hold a stretch's tail call or its result."""
    steps = list(decoded.steps)
    landing = add_landing(decoded, steps)
    # CPython assumes that the cells are there, should anyone look at the frame.
    free, own = (
        [Real("MAKE_CELL", decoded.slots.index(name)) for name in names]
        for names in (decoded.free, decoded.code.co_cellvars)
    )
    inbox = Real("LOAD_FAST", ARGUMENT), Real("DELETE_FAST", ARGUMENT)
    real = (*free, *_MAKE_GENERATOR, QUIET_RESUME, *inbox, *own, JUMP)
    steps.append(Step(real, decoded.steps[0].position, jump=landing))
    code = assemble(decoded.code, steps, resume_code.room_for_stubs(decoded))
    return resume_code.function_of(decoded, code, globals)


def _empty_slots_of_calls(decoded: Decoded) -> Iterator[int]:
    """The instructions that push one. A call with star arguments needs its own to stay empty."""
    instructions = decoded.instructions
    depths = {index: len(stack) for index, stack in stacks(decoded).items()}
    for index in (n for n in depths if instructions[n].opcode is Opcode.PUSH_NULL):
        for later in (n for n in range(index + 1, len(instructions)) if n in depths):
            opcode = instructions[later].opcode
            if depths[later] <= depths[index] or opcode is Opcode.YIELD:
                break
            if opcode in (Opcode.CALL, Opcode.CALL_STAR) and depths[later + 1] <= depths[index] + 1:
                yield from [index] if opcode is Opcode.CALL else ()
                break


def _plain_steps(decoded: Decoded, through: Callable[..., Any] | None) -> list[Step]:
    steps = list(decoded.steps)
    real = versions.constant(through), *(() if versions.NULL_UNDER_CALLEE else [Real("SWAP", 2)])
    for index in _empty_slots_of_calls(decoded) if through else ():
        steps[index] = replace(steps[index], real=real)
    # Decoding leaves an empty step for each of these two, the first only if there are cells.
    empty = [n for n, step in enumerate(steps) if not step.real][: 1 + bool(decoded.free)]
    first = (Real("COPY_FREE_VARS", len(decoded.free)),), _MAKE_GENERATOR
    for index, instructions in zip(empty, first[-len(empty) :], strict=True):
        steps[index] = replace(steps[index], real=instructions)
    return steps


def _moved(steps: Sequence[Step], distance: int) -> Iterator[Step]:
    for step in steps:
        handler = step.handler and replace(step.handler, target=step.handler.target + distance)
        yield replace(
            step, handler=handler, jump=None if step.jump is None else step.jump + distance
        )


def plain_stand_in(
    decoded: Decoded, globals: dict[str, Any], through: Callable[..., Any]
) -> FunctionType | None:
    """One that counts nothing. None if the generator might notice that it has other code."""
    if flow(decoded).looks_at_frame:
        return None
    steps = [*_plain_steps(decoded, through), Step(())]
    return resume_code.function_of(decoded, assemble(decoded.code, steps, 0, True), globals)


def counting_stand_in(
    decoded: Decoded,
    globals: dict[str, Any],
    through: Callable[..., Any] | None,
    reenter: resume_code.Reenter | None,
    counters: Counters,
    is_over: object,
) -> FunctionType | None:
    """Its generators move to the plain copy at their next `yield` once `is_over` is true."""
    if not resume_code.may_stand_in(decoded) or yields_in_handlers(decoded):
        return None
    plain = _plain_steps(decoded, through)
    steps = [*plain, *_moved(plain, len(plain))]
    resume_code.add_probes(decoded, steps, counters._replace(arguments={}))
    tail_calls = []
    if reenter:
        start, landing = resume_code.at_start(decoded), add_landing(decoded, steps)
        entry_at = functools.partial(reenter, decoded.code, globals)
        tail_calls = resume_code.add_departures(start, steps, entry_at, counters.loops, landing)
    for index in after_yields(decoded):
        resuming, stub = steps[index - 1], Stub(steps, plain[index])
        stub.skip_if(False, versions.constant(is_over))
        stub.add(JUMP, jump=len(plain) + index)
        stub.add(JUMP, jump=index if resuming.jump is None else resuming.jump)
        steps[index - 1] = replace(resuming, real=(*plain[index - 1].real, JUMP), jump=stub.start)
    code = assemble(decoded.code, [*steps, Step(())], resume_code.room_for_stubs(decoded), True)
    return resume_code.function_of(decoded, code, globals, tail_calls)
