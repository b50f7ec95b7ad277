"""Calls of a function that is known only at run time, such as a closure held in an attribute.

It is most likely one that the compiled code has itself made, or one like an example from the
arguments. So the call tests its code against each of those, and inlines the one that it has, with
the real function's cells and defaults:

    y = unit.activation(x)       %f = object_attribute %unit, 'activation'
                                 check (same (function_part %f {part='__code__'}), <lambda>)
                                 %cell = object_item (function_part %f {part='__closure__'}), 0

Any other function exits, and once that has happened a few times it is an opaque call.
"""

from __future__ import annotations

import inspect
from types import CellType, FunctionType

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Function, Result, invoke, is_inlined_by_its_code
from pijit.capture.restart_plans import Closure
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect, has_own_ops, is_object
from pijit.capture.values.nodes import ObjectNode, ValueNode
from pijit.deopt.kinds import Same
from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Value
from pijit.library.protocol import Unsupported
from pijit.profiling import questions
from pijit.profiling.patterns import Pattern

_MOST_CANDIDATES = 4

# What a function's cells may hold, by name, and its defaults, by position.
Likely = dict[str | int, tuple[Pattern, ...]]


def _takes(closure: Closure, count: int) -> bool:
    code = closure.code.target
    most = count if code.co_flags & inspect.CO_VARARGS else code.co_argcount
    return bool(code.co_argcount - closure.default_count <= count <= most + code.co_kwonlyargcount)


def _candidates(t: Tracer, callee: ValueNode, count: int) -> dict[Closure, Likely]:
    t.plans.calls_closures = True
    found = {each: likely for each, likely in t.plans.closures.items() if _takes(each, count)}
    example = t.inputs.example_of(callee)
    if type(example) is FunctionType and is_inlined_by_its_code(t, example):
        cells, defaults = t.inputs.ask(questions.parts_of_closure, questions.Sample(example))
        parts: list[tuple[str | int, Pattern | None]] = [*enumerate(defaults)]
        parts += zip(example.__code__.co_freevars, cells, strict=True)
        closure = Closure(Same(example.__code__), Same(example.__globals__), len(defaults))
        found.setdefault(closure, {key: (pattern,) for key, pattern in parts if pattern})
    return found


def _parts_of(t: Tracer, function: Value, closure: Closure, likely: Likely) -> Function:
    code, table = closure.code.target, closure.globals.target

    def part(name: str) -> Value:
        return t.value("function_part", function, part=name)

    def cell(position: int, name: str) -> ValueNode:
        value = t.value("object_item", part("__closure__"), constant(position))
        t.hints[value] = likely.get(name, ())
        return ObjectNode(value, CellType)

    def default(key: int | str) -> ValueNode | None:
        if isinstance(key, str):
            return None
        defaults, count = part("__defaults__"), constant(closure.default_count)
        t.check(t.value("has_class", defaults, constant_object(tuple)), Reason.TYPE)
        t.check(t.value("equal", t.value("object_length", defaults), count), Reason.TYPE)
        return expect(t, t.value("object_item", defaults, constant(key)), (), likely.get(key, ()))

    t.check(is_object(t, part("__globals__"), table), Reason.TYPE)
    cells = [cell(*each) for each in enumerate(code.co_freevars)]
    return Function(code, table, cells, closure.default_count, default)


@intrinsic(vars(FunctionType)["__call__"], on=[FunctionType])
def _call(t: Tracer, callee: ValueNode, /, *args: ValueNode, **kwargs: ValueNode) -> Result:
    real = t.state.view(callee)
    if not isinstance(real, ObjectNode) or t.inputs.source_of(real):
        raise Unsupported
    if not (has_own_ops(t) and t.can_exit) or t.has_failed(Reason.TYPE):
        raise Unsupported
    candidates = _candidates(t, real, len(args) + len(kwargs))
    if not 0 < len(candidates) <= _MOST_CANDIDATES:
        raise Unsupported
    code = t.value("function_part", box(t, real), part="__code__")
    *others, last = candidates
    closure = next(
        (each for each in others if t.decide(is_object(t, code, each.code.target))), last
    )
    t.check(is_object(t, code, closure.code.target), Reason.TYPE)
    return invoke(t, _parts_of(t, real.value, closure, candidates[closure]), args, kwargs)
