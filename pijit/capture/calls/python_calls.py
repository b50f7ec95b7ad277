"""Calls that native code makes through the C API: to the library's long tail, and opaque Python."""

from __future__ import annotations

import enum
import inspect
import types
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.bytecode.phrases import builtin_phrase, operator_phrase
from pijit.capture.guards.class_lookup import is_mutable_class
from pijit.capture.observable.frame_readers import chain_of, expect_reader, site_of
from pijit.capture.state import ENTRIES, ITEMS, OWNERS, WORLD
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import Pending, box, box_copy, call_helper
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    Ref,
    ValueNode,
    reachable,
)
from pijit.capture.values.type_hints import seen_here, stop_for_profile
from pijit.deopt.fake_frames import call_site, withholding_site
from pijit.deopt.kinds import Unread
from pijit.errors import OpaqueCall, Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.builder import constant_object
from pijit.ir.ops.objects import Role
from pijit.profiling.patterns import Pattern
from pijit.profiling.profile import Speculation
from pijit.runtime import _native

Arguments = Sequence[ValueNode]
Keywords = Mapping[str, ValueNode]

# The locations that a call may write through an argument of each class.
_WRITTEN: dict[type | None, tuple[str, ...]] = {list: (ITEMS, OWNERS), deque: (OWNERS,)}
_WRITTEN |= dict.fromkeys((dict, defaultdict, Counter, set), (ENTRIES, OWNERS))


class Trust(enum.Flag):
    """What a call may do. One that does none of it can be made again by CPython."""

    PURE = 0
    WARNS = enum.auto()  # may name its caller's line
    WRITES = enum.auto()  # may change the contents of its arguments
    SETS_ERRSTATE = enum.auto()
    RUNS_ANYTHING = enum.auto()
    FINALISES = enum.auto()  # may drop the last reference to an object, which then runs anything
    DISCARDS = WRITES | FINALISES
    OPAQUE = WARNS | WRITES | RUNS_ANYTHING


def describe(t: Tracer, callee: ValueNode, args: Arguments = ()) -> str:
    if isinstance(callee, Constant) and (phrase := operator_phrase(callee.info.value)):
        classes = dict.fromkeys(t.state.class_of(node) for node in args)
        names = [cls.__name__ if cls else "an object of unknown class" for cls in classes]
        return f"{phrase} on {' and '.join(names)}" if names else phrase
    if isinstance(callee, Constant) and (phrase := builtin_phrase(callee.info.value)):
        return phrase
    if callee.info.value is next and args and (iterator := t.state.class_of(args[0])):
        return f"the next item of a {iterator.__name__}"
    cls = t.state.class_of(callee)
    is_named = isinstance(callee, Constant) or cls is types.BuiltinFunctionType
    name = getattr(t.inputs.example_of(callee), "__name__", None) if is_named else None
    return f"a call to {name or (f'a {cls.__name__}' if cls else 'an unknown object')}"


def _is_harmless(t: Tracer, operands: Arguments) -> bool:
    """Whether boxing them leaves every container made here stored as it is."""
    mutable = (node for node in reachable(operands, {}) if isinstance(node, Ref | NativeNode))
    return all(isinstance(t.state.view(node), ObjectNode) for node in mutable)


def _refuse_repeated_output(t: Tracer, callee: ValueNode) -> None:
    """The derivative of a solver makes more calls of its callback than the program would."""
    if not any("REPEATS_CALLBACKS" in f.globals for f in t.state.frames if f.in_prelude):
        return
    function = t.inputs.example_of(callee)
    home = getattr(getattr(function, "__objclass__", function), "__module__", None)
    if function is print or home in ("logging", "pprint", "io", "_io"):
        raise Deoptimise(Reason.UNSUPPORTED, "output from a solver's callback")


def _admit_opaque(t: Tracer, operands: Arguments, detail: str) -> None:
    """A call that would slow the code around it is a graph break until a first one is reached."""
    following = t.frame.decoded.instructions[t.frame.index + 1]
    is_free = following.opcode is Opcode.POP and _is_harmless(t, operands)
    # The callee could look at a script's variables, which only an exit puts back in its module.
    is_top_level = not t.root.code.co_flags & inspect.CO_OPTIMIZED
    # A part of a program is bound to make such calls, and only some kinds of them have probes.
    is_free |= t.fuel.is_partial and t.frame.instruction.opcode is not Opcode.CALL
    is_unlikely = not is_free and t.profile.holds(Speculation.NO_OPAQUE_CALL) and not seen_here(t)
    if t.fullgraph or is_top_level or is_unlikely:
        stop_for_profile(t)
        raise Deoptimise(Reason.OPAQUE, detail)
    if not t.fuel.is_other_part(t.inputs.example_of(operands[0])):
        call_helper(t, t.profile.reached.add, constant_object(OpaqueCall(t.where(), detail)))


def _note_writes(t: Tracer, args: Arguments, trust: Trust) -> None:
    finalises = Trust.FINALISES in trust and not t.is_differentiating
    if Trust.RUNS_ANYTHING in trust or finalises:
        t.mark_written(WORLD, OWNERS)
        t.state.needs_recheck = True
    for node in args:
        t.mark_written(*_WRITTEN.get(t.state.class_of(node), ()))
    t.state.needs_recheck |= Trust.SETS_ERRSTATE in trust


def call_python(
    t: Tracer,
    callee: ValueNode,
    args: Arguments,
    kwargs: Keywords | None = None,
    trust: Trust = Trust.OPAQUE,
    pattern: Pattern | None = None,
    spreads: bool = False,
) -> Pending:
    """If the call `spreads`, its `args` are a sequence, and a dict of keywords or None."""
    is_opaque, detail = Trust.RUNS_ANYTHING in trust, describe(t, callee, args)
    kwargs = kwargs or {}
    if is_opaque:
        _refuse_repeated_output(t, callee)
        _admit_opaque(t, (callee, *args, *kwargs.values()), detail)
    is_curious = is_opaque and expect_reader(t, (callee, *args, *kwargs.values()))
    is_pure = not trust & (Trust.WRITES | Trust.SETS_ERRSTATE)
    boxer = box_copy if is_pure else box
    operands = [box(t, callee), *(boxer(t, node) for node in (*args, *kwargs.values()))]
    if spreads:
        operands.insert(0, constant_object(_native.call_spreading))
    attrs: dict[str, Any] = {"role": Role.PROGRAM}
    if kwargs:
        attrs["keywords"] = tuple(kwargs)
    if Trust.WARNS in trust and (chain := chain_of(t.state)):
        make_site = withholding_site if is_curious and t.is_differentiating else call_site
        operands.insert(0, constant_object(make_site(chain)))
        attrs["framed"] = True
        if is_opaque and not t.is_differentiating:
            attrs["site"] = site_of(t, detail, callee)
    if is_pure:
        result = t.value("call_pure", *operands, exit=t.exit(Reason.RAISE, detail), **attrs)
    else:
        exit = t.throwing_exit(Reason.OPAQUE if is_opaque else Reason.RAISE, detail)
        result = t.value("call", *operands, exit=exit, **attrs)
        _note_writes(t, args, trust)
    return Pending(result, pattern=pattern, site=t.next_site())


def call_function(
    t: Tracer, function: Any, *args: ValueNode, trust: Trust = Trust.OPAQUE, cls: type | None = None
) -> Pending:
    """Call a known function, whose result is expected to be of the class `cls`."""
    return call_python(t, Constant(function), args, None, trust, Pattern(cls) if cls else None)


def recheck(t: Tracer) -> None:
    """After opaque Python, deoptimise if it has changed what native code takes for granted."""
    nodes = list(t.state.reachable())
    for node in nodes:
        if isinstance(node, Compound) and isinstance(node.data, Unread):
            raise t.plans.restart_as_real(node.data.site)  # the call may write to its column
    arrays = [node.value for node in nodes if isinstance(node, ArrayNode)]
    whole = [value for value in arrays if viewed(value) is value]
    shared = [v for v in whole if v in t.state.boxes or not v.op or v.op.name == "unbox"]
    t.emit("recheck", *dict.fromkeys(shared), exit=t.exit(Reason.CHANGED))
    for node in nodes if WORLD in t.state.written and not t.is_differentiating else ():
        if isinstance(node, ObjectNode) and node.cls and is_mutable_class(node.cls):
            t.check(t.value("has_class", node.value, constant_object(node.cls)), Reason.CHANGED)
