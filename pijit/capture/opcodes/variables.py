"""Instructions that move values between the stack, variables, attributes and items."""

from __future__ import annotations

import operator
import sys
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import apply
from pijit.capture.collector import exact_class
from pijit.capture.guards.inputs import Source
from pijit.capture.guards.variable_reads import (
    class_member,
    load_cell,
    load_global,
    store_cell,
    store_global,
)
from pijit.capture.intrinsics.attributes import bound
from pijit.capture.intrinsics.objects import make_super
from pijit.capture.opcodes.table import Outcome, drop, handles, pop, push
from pijit.capture.state import NULL
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import Compound, Constant, ValueNode, node_of
from pijit.capture.values.unions import narrow
from pijit.deopt.kinds import CELL
from pijit.library.protocol import Unsupported, WillRaise


@handles(Opcode.POP)
def _pop(t: Tracer, _: None) -> None:
    t.frame.stack.pop()


@handles(Opcode.COPY)
def _copy(t: Tracer, depth: int) -> Outcome:
    return push(t, t.frame.stack[-depth])


@handles(Opcode.SWAP)
def _swap(t: Tracer, depth: int) -> None:
    stack = t.frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handles(Opcode.PUSH_NULL)
def _push_null(t: Tracer, _: None) -> Outcome:
    return push(t, NULL)


@handles(Opcode.LOAD_CONST)
def _load_constant(t: Tracer, value: Any) -> Outcome:
    return push(t, node_of(value))


@handles(Opcode.LOAD_LOCAL)
def _load_local(t: Tracer, name: str) -> Outcome:
    if name not in t.frame.locals:
        raise WillRaise
    return push(t, t.frame.locals[name])


@handles(Opcode.STORE_LOCAL)
def _store_local(t: Tracer, name: str) -> None:
    if (value := t.frame.stack.pop()) is NULL:
        t.frame.locals.pop(name, None)
    else:
        t.frame.locals[name] = value


@handles(Opcode.DELETE_LOCAL)
def _delete_local(t: Tracer, name: str) -> None:
    if t.frame.locals.pop(name, None) is None:
        raise WillRaise


@handles(Opcode.TAKE_LOCAL)
def _take_local(t: Tracer, name: str) -> Outcome:
    return push(t, t.frame.locals.pop(name, NULL))


@handles(Opcode.MAKE_CELL)
def _make_cell(t: Tracer, name: str) -> None:
    contents = (t.frame.locals[name],) if name in t.frame.locals else ()
    t.frame.locals[name] = t.allocate(Compound(CELL, contents))


@handles(Opcode.LOAD_CELL)
def _load_cell(t: Tracer, name: str) -> Outcome:
    return push(t, load_cell(t, t.frame.locals[name], name))


@handles(Opcode.STORE_CELL)
def _store_cell(t: Tracer, name: str) -> None:
    store_cell(t, t.frame.locals[name], name, t.frame.stack.pop())


@handles(Opcode.LOAD_GLOBAL)
def _load_global(t: Tracer, name: str) -> Outcome:
    return push(t, load_global(t, name))


@handles(Opcode.STORE_GLOBAL)
def _store_global(t: Tracer, name: str) -> None:
    store_global(t, name, t.frame.stack.pop())


@handles(Opcode.LOAD_ATTRIBUTE)
def _load_attribute(t: Tracer, name: str) -> Outcome:
    return push(t, apply(t, getattr, t.frame.stack.pop(), Constant(name)))


@handles(Opcode.STORE_ATTRIBUTE)
def _store_attribute(t: Tracer, name: str) -> Outcome:
    value, owner = pop(t, 2)
    return drop(apply(t, setattr, owner, Constant(name), value))


@handles(Opcode.LOAD_SUPER)
def _load_super(t: Tracer, name: str) -> Outcome:
    builtin, cls, owner = pop(t, 3)
    owner = narrow(t, owner, may_be_none=False)
    proxy = make_super(t, cls, owner) if builtin.info.value is super else None
    if not isinstance(proxy, Compound):
        raise Unsupported("this use of super")
    return push(t, apply(t, getattr, proxy, Constant(name)))


def special_method(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    cls = exact_class(t, owner)
    if (member := class_member(t, cls, name)) is UNKNOWN:
        raise WillRaise
    return bound(member, owner, cls)


@handles(Opcode.LOAD_SPECIAL)
def _load_special(t: Tracer, name: str) -> Outcome:
    return push(t, special_method(t, narrow(t, t.frame.stack.pop(), may_be_none=False), name))


@handles(Opcode.STORE_ITEM)
def _store_item(t: Tracer, _: None) -> Outcome:
    value, owner, key = pop(t, 3)
    return drop(apply(t, operator.setitem, owner, key, value))


@handles(Opcode.DELETE_ITEM)
def _delete_item(t: Tracer, _: None) -> Outcome:
    return drop(apply(t, operator.delitem, *pop(t, 2)))


@handles(Opcode.IMPORT)
def _import(t: Tracer, name: str) -> Outcome:
    """An absolute import of a module that is already loaded only reads `sys.modules`."""
    level, names = (node.info.value for node in pop(t, 2))
    module = sys.modules.get(name)
    if level or module is None or any(each not in vars(module) for each in names or ()):
        raise Unsupported(f"the first import of {name}")
    if getattr(module.__spec__, "_initializing", False):
        raise Unsupported(f"the import of {name}")
    modules = Source(t.inputs.guards.constant(sys.modules), sys.modules, "sys.modules")
    t.inputs.guards.is_(t.inputs.lookup(modules, name).register, module, t.stable)
    given = t.inputs.lookup(modules, name if names else name.partition(".")[0])
    return push(t, t.inputs.wrap(given, t.stable))


@handles(Opcode.IMPORT_FROM)
def _import_from(t: Tracer, name: str) -> Outcome:
    return push(t, apply(t, getattr, t.frame.stack[-1], Constant(name)))
