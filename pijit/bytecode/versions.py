"""What differs between the bytecodes of CPython 3.11 to 3.15, for the decoder and the assembler."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Sequence

from pijit.records import dataclass

VERSION = sys.version_info[:2]
NULL_UNDER_CALLEE = VERSION < (3, 13)
# From 3.15 a loop holds an index, or NULL, above what it iterates.
ITERATOR_SLOTS = 2 if VERSION >= (3, 15) else 1
# END_FOR, where an exhausted loop lands, and the pop that goes with it.
LOOP_END_LENGTH = 2 if VERSION >= (3, 13) else 1


@dataclass(frozen=True, eq=False)
class Constant:
    """The argument of a LOAD_CONST whose value is not in the user's code object."""

    value: object


@dataclass(frozen=True)
class Real:
    """One instruction of the running CPython. The assembler fills in the argument of a jump."""

    name: str
    arg: int | Constant = 0


def has(name: str) -> bool:
    """Whether this CPython executes the opcode; its compiler has more, numbered from 256."""
    return dis.opmap.get(name, 256) < 256


@functools.cache
def takes_argument(name: str) -> bool:
    return dis.opmap[name] in vars(dis).get("hasarg", range(dis.HAVE_ARGUMENT, 256))


def stack_effect(real: Sequence[Real], jump: bool) -> int:
    effect = 0
    for each in real:
        arg = 0 if isinstance(each.arg, Constant) else each.arg
        given = arg if takes_argument(each.name) else None
        effect += dis.stack_effect(dis.opmap[each.name], given, jump=jump)
    return effect


def constant(value: object) -> Real:
    return Real("LOAD_CONST", Constant(value))


def load_local(slot: int) -> Real:
    """A load that raises when the local is unbound: resumed code voids the compiler's proofs."""
    return Real("LOAD_FAST_CHECK" if has("LOAD_FAST_CHECK") else "LOAD_FAST", slot)


def call(count: int) -> tuple[Real, ...]:
    return tuple(Real(name, count) for name in ("PRECALL", "CALL") if has(name))


def call_on_top(function: object) -> tuple[Real, ...]:
    """value -- function(value)"""
    return (constant(function), Real("SWAP", 2), *call(0))


def branch(when: bool) -> str:
    """The name of the conditional jump, which the assembler turns round on 3.11 if need be."""
    return f"POP_JUMP_{'FORWARD_' if VERSION < (3, 12) else ''}IF_{str(when).upper()}"


def directed(name: str, backward: bool) -> str:
    """The form of a jump that goes in the given direction."""
    if backward:
        return name.replace("FORWARD", "BACKWARD")
    return name.replace("BACKWARD", "FORWARD").removesuffix("_NO_INTERRUPT")


PUSH_NULL = Real("PUSH_NULL")
TO_BOOL = (Real("TO_BOOL"),) if has("TO_BOOL") else ()
SUBSCRIPT = Real("BINARY_SUBSCR") if has("BINARY_SUBSCR") else Real("BINARY_OP", 26)
# END_ASYNC_FOR has a target only so that monitoring tools can name its loop.
JUMPS = frozenset(dis.opname[number] for number in dis.hasjrel) - {"END_ASYNC_FOR"}
LOCAL_ACCESSES = frozenset(dis.opname[number] for number in (*dis.haslocal, *dis.hasfree))
