"""Leaves it to CPython to close a virtual generator, where that could be seen.

A generator is *open* while it waits inside `try`, `with` or `yield from`. When its last reference
goes, CPython runs its handlers and closes its delegate. Only CPython runs a handler, so the
instruction that drops such a generator is an exit:

    for x in lines(path):      if x > 9:  leave      ; to before `break`, with a real generator
        if x > 9: break

It is sound because a virtual generator's references are all known, and a variable that holds an
open one is never dropped as dead (see `capture/observable/dead_variables.py`).
"""

from __future__ import annotations

from collections.abc import Iterable

from pijit.bytecode.instructions import Opcode
from pijit.capture.generators.advancing import frame_of
from pijit.capture.state import OWNERS, State, is_watched
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.layouts import item_record
from pijit.capture.values.nodes import Compound, NativeNode, Ref, ValueNode, reachable
from pijit.deopt.kinds import GENERATOR, ITERATORS, STACKED
from pijit.errors import Reason
from pijit.ir.types import Scalar

DETAIL = "a generator is closed inside try, with or yield from"


def _closes_unseen(state: State, generator: Compound, held: set[ValueNode]) -> bool:
    """Whether it has no handler, and its delegate takes no notice or dies with it."""
    frame = frame_of(generator)
    before, waiting = frame.decoded.instructions[frame.index - 2 : frame.index]
    if waiting.handled or before.opcode is not Opcode.SEND:
        return False
    ref = frame.stack[-before.arg[0]]
    delegate = state.view(ref)
    if not isinstance(delegate, Compound):
        return False
    return delegate.kind in ITERATORS or (delegate.kind in (GENERATOR, STACKED) and ref not in held)


def _may_free_objects(state: State, stack: Ref) -> bool:
    """Whether the records on a stack may hold the last references to real objects."""
    lists = (node.value.type for node in reachable([stack], state.heap) if type(node) is NativeNode)
    fields = (field for each in lists for field in item_record(each).fields)
    return OWNERS in state.written and not all(isinstance(field, Scalar) for field in fields)


def abandoned(t: Tracer, state: State, roots: Iterable[ValueNode]) -> list[Ref]:
    """The generators that these nodes do not hold, and whose closing could be seen."""
    watched = {ref: each for ref, each in state.heap.items() if is_watched(each)}
    held, found = set(reachable(roots if watched else (), state.heap)), []
    for ref, generator in watched.items():
        assert isinstance(generator, Compound)
        if ref in held:
            continue
        if generator.kind is not STACKED:
            found += [] if _closes_unseen(state, generator, held) else [ref]
            continue
        stack = generator.parts[0]
        assert isinstance(stack, Ref)
        if stack in held:  # its records would be left above those of a generator that goes on
            raise t.plans.restart_as_real(stack.site)
        found += [ref] if _may_free_objects(state, stack) else []
    return found


def exit_if_abandoned(t: Tracer, roots: Iterable[ValueNode]) -> None:
    """For an instruction after which only these nodes are held."""
    for ref in abandoned(t, t.state, roots):
        if not t.can_exit:
            raise t.plans.restart_as_real(ref.site)
        raise Deoptimise(Reason.LIFETIME, DETAIL)
