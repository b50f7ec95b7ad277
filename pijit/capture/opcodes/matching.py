"""The instructions of the `match` statement."""

from __future__ import annotations

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import apply_now
from pijit.capture.collector import collect, fold_call
from pijit.capture.containers import mappings
from pijit.capture.control.conditions import is_true
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.intrinsics.attributes import load
from pijit.capture.intrinsics.objects import is_registered
from pijit.capture.opcodes.table import Outcome, handles, pop, push
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import NONE, Constant, ValueNode, parts_of, tuple_node
from pijit.capture.values.unions import narrow
from pijit.deopt.kinds import TUPLE
from pijit.library.protocol import Unsupported, WillRaise

_MATCHES_SELF_FLAG = 1 << 22


@handles(Opcode.GET_LENGTH)
def _get_length(t: Tracer, _: None) -> Outcome:
    return push(t, apply_now(t, len, t.frame.stack[-1]))


@handles(Opcode.MATCH_SEQUENCE)
@handles(Opcode.MATCH_MAPPING)
def _match_kind(t: Tracer, _: None) -> Outcome:
    if (matches := collect(t, narrow(t, t.frame.stack[-1])).value) is UNKNOWN:
        raise Unsupported
    return push(t, Constant(matches))


@handles(Opcode.MATCH_KEYS)
def _match_keys(t: Tracer, _: None) -> Outcome:
    subject, keys = t.frame.stack[-2:]
    subject, known = narrow(t, subject), keys.info.value
    if t.state.class_of(subject) is not dict or known is UNKNOWN or len(set(known)) < len(known):
        raise Unsupported("this mapping pattern")
    values = []
    for key in parts_of(keys, TUPLE) or ():
        if (value := mappings.find(t, subject, key)) is None:
            return push(t, NONE)
        values.append(value)
    return push(t, tuple_node(values))


@handles(Opcode.MATCH_CLASS)
def _match_class(t: Tracer, count: int) -> Outcome:
    subject, pattern, keywords = pop(t, 3)
    subject, cls = narrow(t, subject), pattern.info.value
    if not isinstance(cls, type):
        raise Unsupported("a class pattern whose class is not known")
    matches = fold_call(t, isinstance, (subject, pattern), {}) or is_registered(t, subject, pattern)
    if not is_true(t, matches):
        return push(t, NONE)
    order, values = class_member(t, cls, "__match_args__") if count else (), []
    if order is UNKNOWN and count == 1 and cls.__flags__ & _MATCHES_SELF_FLAG:
        order, count, values = (), 0, [subject]
    if type(order) is not tuple or len(order) < count:
        raise WillRaise
    names = (*order[:count], *keywords.info.value)
    if any(type(name) is not str for name in names) or len(set(names)) < len(names):
        raise WillRaise
    for name in names:
        value = load(t, subject, Constant(name), missing := Constant(UNKNOWN))
        if value is missing:
            return push(t, NONE)
        assert isinstance(value, ValueNode)
        values.append(value)
    return push(t, tuple_node(values))
