"""Instructions that call, jump, loop and return."""

from __future__ import annotations

import inspect
import operator
from dataclasses import replace
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import apply, call, split_keywords
from pijit.capture.calls.inlining import Invoke, function_of
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import call_python
from pijit.capture.collector import collect
from pijit.capture.containers.iterators import is_iterable
from pijit.capture.containers.sequences import spread_items
from pijit.capture.control.conditions import is_true
from pijit.capture.intrinsics.objects import FRAME_READERS
from pijit.capture.intrinsics.overloads import users_truth
from pijit.capture.intrinsics.tables import known_entries
from pijit.capture.opcodes.table import Jump, Outcome, handles, pop, push
from pijit.capture.opcodes.variables import special_method
from pijit.capture.state import NULL
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import as_seen, box_copy
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    NONE,
    NativeNode,
    ObjectNode,
    ValueNode,
    parts_of,
)
from pijit.capture.values.unions import narrow
from pijit.deopt.kinds import METHOD
from pijit.errors import Reason
from pijit.library.protocol import Unsupported, WillRaise


@handles(Opcode.APPLY)
def _apply(t: Tracer, arg: tuple[Any, int]) -> Outcome:
    result = apply(t, arg[0], *pop(t, arg[1]))
    is_item = arg[0] is operator.getitem and t.can_exit
    return push(t, as_seen(t, result, 0) if is_item and isinstance(result, ObjectNode) else result)


def _callee(t: Tracer) -> list[ValueNode]:
    """The callee, and its first argument if that stood beside it."""
    return [slot for slot in pop(t, 2) if slot is not NULL]


@handles(Opcode.CALL)
def _call(t: Tracer, arg: tuple[int, tuple[str, ...]]) -> Outcome:
    count, keywords = arg
    args, named = split_keywords(pop(t, count), keywords)
    callee, *first = _callee(t)
    return push(t, call(t, callee, [*first, *args], named))


def _parameters_left(t: Tracer, callee: ValueNode, given: int) -> int | None:
    """How many more arguments a Python function takes, if it takes no other number."""
    if method := parts_of(callee, METHOD):
        return _parameters_left(t, method[0], given + 1)
    with t.attempt():
        function = function_of(t, callee)
        code = function.code
        if not (code.co_flags & inspect.CO_VARARGS or function.default_count):
            return max(code.co_argcount + code.co_kwonlyargcount - given, 0)
    return None


def _call_spreading(
    t: Tracer, callee: ValueNode, first: list[ValueNode], sequence: ValueNode, table: ValueNode
) -> ValueNode:
    """An opaque call whose arguments are not known one by one."""
    is_plain_table = table is NULL or t.state.class_of(table) is dict
    needs_frame = any(callee.info.value is function for function in (super, *FRAME_READERS))
    if first or needs_frame or t.is_differentiating or t.fullgraph:
        raise Unsupported("star arguments of unknown length")
    if not (is_iterable(t, sequence) and is_plain_table):
        raise Unsupported("star arguments of this class")
    if isinstance(t.state.view(sequence), NativeNode) and is_plain(t, sequence, containers=True):
        sequence = ObjectNode(box_copy(t, sequence), list)  # so that the original may stay native
    return call_python(t, callee, [sequence, NONE if table is NULL else table], spreads=True)


@handles(Opcode.CALL_STAR)
def _call_star(t: Tracer, has_keywords: bool) -> Outcome:
    table = t.frame.stack.pop() if has_keywords is not False else NULL
    sequence = narrow(t, t.frame.stack.pop(), may_be_none=False)
    callee, *first = _callee(t)
    named: dict[Any, ValueNode] | None = {} if table is NULL else None
    with t.attempt():
        named = known_entries(t, table, may_guess=True) if named is None else named
    likely = None if named is None else _parameters_left(t, callee, len(first) + len(named))
    if named is None or (args := spread_items(t, sequence, likely)) is None:
        return push(t, _call_spreading(t, callee, first, sequence, table))
    if any(type(name) is not str for name in named):
        raise WillRaise
    return push(t, call(t, callee, [*first, *args], named))


@handles(Opcode.BRANCH)
def _branch(t: Tracer, when: bool) -> Outcome:
    condition = narrow(t, t.frame.stack.pop())
    if (truth := collect(t, condition).value) is UNKNOWN:
        with t.attempt():
            if isinstance(running := users_truth(t, condition), Invoke):
                return replace(running, repeats=True)
        truth = is_true(t, condition)
    return Jump() if truth == when else None


@handles(Opcode.ENTER_WITH)
def _enter_with(t: Tracer, _: None) -> Outcome:
    manager = narrow(t, t.frame.stack.pop(), may_be_none=False)
    enter, leave = (special_method(t, manager, name) for name in ("__enter__", "__exit__"))
    t.frame.stack.append(leave)
    return push(t, call(t, enter, ()))


@handles(Opcode.RAISE)
def _raise(t: Tracer, _: None) -> Outcome:
    raise WillRaise


@handles(Opcode.UNSUPPORTED)
def _unsupported(t: Tracer, name: str) -> Outcome:
    raise Deoptimise(Reason.UNSUPPORTED, f"the instruction {name}")
