"""Inlining: chooses the Python functions to inline, and binds a call's arguments to a new frame.

The callee's bytecode is interpreted in the caller's state, so no call op is emitted, and virtual
objects and facts pass through. A generator becomes a virtual object that holds its frame.

    def norm(x, p=2): return abs(x) ** p        guards: norm is the same function, with the same
    y = norm(a)                                         code, and its default is an int
                                                %2 = absolute %a;  %3 = power %2, %p

It is sound because guards hold the function's code, globals, cells and defaults, and each snapshot
has a frame for every inlined call. Coroutines, generators that yield inside a handler, code
that looks at its own frame, and what `profiling/eligibility.py` rules out are called, not inlined.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from pijit.bytecode.cfg import EVALUATORS, flow, reads_signatures
from pijit.bytecode.decode import DecodeError, decode
from pijit.bytecode.definite_assignment import yields_in_handlers
from pijit.capture.calls.python_calls import Arguments, Keywords
from pijit.capture.calls.stand_ins import is_inlined_as_it_is, stand_in_for
from pijit.capture.guards.inputs import Source
from pijit.capture.guards.variable_reads import cell_contents
from pijit.capture.prelude.custom_rules import by_rule
from pijit.capture.restart_plans import RecursionPlan, RestartCapture
from pijit.capture.state import Frame, suspend
from pijit.capture.tracer import Declined, Tracer
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    Compound,
    Constant,
    Ref,
    StructNode,
    ValueNode,
    dict_node,
    node_of,
    parts_of,
    tuple_node,
)
from pijit.capture.values.structs import contents_of
from pijit.deopt.kinds import FUNCTION, TUPLE, FunctionData
from pijit.deopt.resume import is_prelude
from pijit.errors import Reason
from pijit.library.protocol import Unsupported, WillRaise
from pijit.profiling.eligibility import is_compilable
from pijit.records import dataclass

DEEPEST_INLINING = 48
MOST_PEELED_CALLS = 2
EVALUATING_PACKAGES = ("pandas", "numexpr", "xarray")

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


@dataclass(frozen=True)
class Invoke:
    """Asks the walker to run a frame. Its result is the instruction's, unless `gives` is set."""

    frame: Frame
    gives: ValueNode | None = None
    discards: bool = False
    repeats: bool = False
    recurs: bool = False
    advances: bool = False


Result = ValueNode | Invoke


def giving(value: ValueNode, result: Result) -> Result:
    """The value, in place of a call's own result. An inlined frame still runs."""
    return replace(result, gives=value, discards=True) if isinstance(result, Invoke) else value


@dataclass(frozen=True)
class Function:
    """A Python function's parts. `default` takes a position among the `default_count` positional
    defaults, or a keyword. It reads and guards one only when a call needs it."""

    code: types.CodeType
    globals: dict[str, Any]
    cells: Sequence[ValueNode]
    default_count: int
    default: Callable[[int | str], ValueNode | None]


def _made_function(t: Tracer, function: Compound) -> Function:
    assert isinstance(function.data, FunctionData)
    parts = dict(zip(function.data.parts, function.parts, strict=True))
    cells, defaults = (parts_of(parts.get(n, EMPTY_TUPLE), TUPLE) for n in ("closure", "defaults"))
    named = t.state.view(parts.get("kwdefaults", dict_node({})))
    if cells is None or defaults is None or not isinstance(named, Compound):
        raise Unsupported
    code, table = function.data.code.target, function.data.globals.target
    given = dict(enumerate(defaults)) | named.named
    return Function(code, table, cells, len(defaults), given.get)


def _existing_function(t: Tracer, source: Source, by_identity: bool) -> Function:
    real, inputs, guards, stable = source.example, t.inputs, t.inputs.guards, t.stable
    guards.is_(inputs.field(source, "__code__").register, real.__code__, stable)
    cells: list[ValueNode] = [Constant(cell) for cell in real.__closure__ or ()]
    if not by_identity and any(cell_contents(cell) is real for cell in real.__closure__ or ()):
        # Each depth of its recursion would otherwise reach the same cells by a longer path.
        guards.is_(source.register, real, stable)
    elif not by_identity:
        guards.is_(inputs.field(source, "__globals__").register, real.__globals__)
        closure = inputs.field(source, "__closure__")
        cells = [inputs.wrap(inputs.item(closure, index)) for index in range(len(cells))]

    def default(key: int | str) -> ValueNode | None:
        if isinstance(key, int):
            defaults = inputs.field(source, "__defaults__")
            guards.length(defaults.register, len(defaults.example), stable)
            return inputs.wrap(inputs.item(defaults, key), stable)
        if key not in (real.__kwdefaults__ or ()):
            return None
        return inputs.wrap(inputs.lookup(inputs.field(source, "__kwdefaults__"), key), stable)

    return Function(real.__code__, real.__globals__, cells, len(real.__defaults__ or ()), default)


def _own_function(function: Any, **keywords: Any) -> Function:
    """A function of the prelude, which needs no guards. The keywords get these defaults."""
    defaults = function.__defaults__ or ()
    given = dict(enumerate(defaults)) | (function.__kwdefaults__ or {}) | keywords
    nodes = {key: node_of(value) for key, value in given.items()}
    return Function(function.__code__, function.__globals__, (), len(defaults), nodes.get)


def _may_inline(t: Tracer, function: types.FunctionType) -> bool:
    homes = (frame.globals for frame in t.state.frames if not frame.in_prelude)
    home = next(homes, function.__globals__)
    return is_compilable(function, home) or is_inlined_as_it_is(function)


def _reads_callers_locals(function: Any) -> bool:
    package = str(function.__module__).partition(".")[0]
    is_evaluator = function.__name__ in EVALUATORS and package in EVALUATING_PACKAGES
    code = function.__code__
    return is_evaluator or "f_locals" in code.co_names or reads_signatures(code)


def is_inlined_by_its_code(t: Tracer, function: types.FunctionType) -> bool:
    """Whether any function with this one's code and globals may be inlined as it is."""
    is_special = stand_in_for(t, function) or _reads_callers_locals(function)
    return not is_special and _may_inline(t, function)


def function_of(t: Tracer, callee: ValueNode) -> Function:
    """Raises Unsupported unless the callee is a Python function to inline."""
    callee = t.state.view(callee)
    if isinstance(callee, StructNode) and callee.info.type is types.FunctionType:
        callee = contents_of(t, callee)
    if isinstance(callee, Compound) and callee.kind is FUNCTION:
        return _made_function(t, callee)
    source = t.inputs.source_of(callee) if t.state.class_of(callee) is types.FunctionType else None
    if source and is_prelude(source.example.__globals__):
        if source.example.__closure__:  # a comprehension, on the stack of a resumed frame
            return _existing_function(t, source, isinstance(callee, Constant))
        return _own_function(source.example)
    if source and (stand_in := stand_in_for(t, source.example)):
        t.inputs.fix_identity(source, t.stable)
        return _own_function(stand_in, _own=source.example)
    if source and _reads_callers_locals(source.example):
        detail = f"{source.example.__name__} reads its caller's variables"
        raise Declined(Reason.FRAME, detail, t.where())
    if source is None or not _may_inline(t, source.example):
        raise Unsupported
    return _existing_function(t, source, isinstance(callee, Constant))


def bind(t: Tracer, function: Function, args: Arguments, kwargs: Keywords) -> dict[str, ValueNode]:
    code = function.code
    count, names = code.co_argcount, code.co_varnames
    named = names[: count + code.co_kwonlyargcount]
    starred = iter(names[len(named) :])
    bound = dict(zip(names[:count], args, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(starred)] = tuple_node(args[count:])
    elif len(args) > count:
        raise Unsupported
    extra = {k: v for k, v in kwargs.items() if k not in named[code.co_posonlyargcount :]}
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(starred)] = t.allocate(dict_node(extra))
    elif extra:
        raise Unsupported
    for name in (name for name in kwargs if name not in extra):
        if name in bound:
            raise WillRaise
        bound[name] = kwargs[name]
    positions = dict(zip(names[:count][::-1], range(function.default_count)[::-1], strict=False))
    for name in (name for name in named if name not in bound):
        if (default := function.default(positions.get(name, name))) is None:
            raise Unsupported
        bound[name] = default
    return bound | dict(zip(code.co_freevars, function.cells, strict=True))


def invoke(t: Tracer, function: Function, args: Arguments, kwargs: Keywords) -> Invoke | Ref:
    """A frame to run, or the generator that the call makes."""
    try:
        decoded = decode(function.code)
    except DecodeError:
        raise Unsupported from None
    if function.code.co_flags & _ASYNCHRONOUS or len(t.state.frames) >= DEEPEST_INLINING:
        raise Unsupported
    if flow(decoded).looks_at_frame or flow(decoded).irreducible:
        raise Unsupported
    is_affordable = t.fuel.may_inline(decoded)
    if not (is_affordable or is_prelude(function.globals)):
        raise Unsupported
    frame = Frame(decoded, function.globals, bind(t, function, args, kwargs))
    if function.code.co_flags & inspect.CO_GENERATOR:
        if t.state.context in t.plans.real or yields_in_handlers(decoded):
            raise Unsupported
        t.has_prelude_iterators |= frame.in_prelude
        return t.allocate(suspend(frame))
    return Invoke(frame) if frame.in_prelude else Invoke(frame, recurs=_recurs(t, frame))


def _recurs(t: Tracer, callee: Frame) -> bool:
    """Whether the call goes back to the start of a function that is compiled as a recursion."""
    frames = t.state.frames
    alike = [n for n, f in enumerate(frames) if f.code is callee.code and not f.resumed]
    # The rule of a `custom_jvp` calls itself only once for each derivative around it.
    rules = [n for n, f in enumerate(frames) if f.code is by_rule.__code__]
    alike = [n for n in alike if n > max(rules, default=-1)]
    for depth in alike:
        frame, context = frames[depth], call_context(frames[: depth + 1])
        if frame.calls:
            if frame.globals is not callee.globals or any(f.calls for f in frames[depth + 1 :]):
                raise Unsupported
            return True
        if context not in t.plans.recursions:
            t.plans.recursions[context] = RecursionPlan()
            raise RestartCapture(context)
        if t.plans.recursions[context].is_opaque:
            raise Unsupported
    if len(alike) > MOST_PEELED_CALLS:
        raise Unsupported
    return False


def call_context(frames: Sequence[Frame]) -> Hashable:
    """The last frame, as reached through these calls."""
    return *((frame.decoded.name, frame.index) for frame in frames[:-1]), frames[-1].decoded.name


def invoke_prelude(t: Tracer, function: Any, *args: ValueNode, **kwargs: ValueNode) -> Invoke | Ref:
    return invoke(t, _own_function(function), args, kwargs)
