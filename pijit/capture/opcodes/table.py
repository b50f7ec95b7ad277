"""The table of what each instruction does to the abstract state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.inlining import Invoke, Result
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ValueNode
from pijit.records import dataclass


@dataclass(frozen=True)
class Jump:
    """Go to the instruction's target."""


@dataclass(frozen=True)
class Finish:
    """The frame returns, or yields, the value on top of its stack."""

    yields: bool = False


Outcome = Jump | Finish | Invoke | None
Handler = Callable[[Tracer, Any], Outcome]

HANDLERS: dict[Opcode, Handler] = {
    Opcode.NOP: lambda t, _: None,
    Opcode.JUMP: lambda t, _: Jump(),
    Opcode.RETURN: lambda t, _: Finish(),
    Opcode.YIELD: lambda t, _: Finish(yields=True),
}


def handles(opcode: Opcode) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[opcode] = handler
        return handler

    return register


def pop(t: Tracer, count: int) -> list[ValueNode]:
    """The top slots, the lowest first."""
    stack = t.frame.stack
    taken = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return taken


def push(t: Tracer, result: Result) -> Invoke | None:
    if isinstance(result, Invoke):
        return result
    t.frame.stack.append(result)
    return None


def drop(result: Result) -> Invoke | None:
    return replace(result, gives=None, discards=True) if isinstance(result, Invoke) else None
