"""Partial escape analysis and scalar replacement: an object exists only on paths where it escapes.

A tuple, list, closure or instance made during the call is virtual: capture holds its parts as
nodes, and reading or writing one emits nothing. `box` materialises it at the point where Python
could first see it, and `expect` unboxes what comes back, behind a check of its type.

    p = Point(x, y)          no op: p is a ref to the parts (%x, %y)
    if p.x < 0:              branch (less %x, 0), b1(), b2()
        log(p)               b1():  %p = a new Point, filled with box %x and box %y;  call log, %p
    return p.y               b2():  return box %y

It is sound because an object is materialised once, and its ref means the real object from then on.
Snapshots describe virtual objects, so deoptimisation makes them too. Objects that the caller
passes in, and instances of a class that has `__del__`, are never virtual.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, TypeGuard

import numpy as np

from pijit.capture.guards.class_lookup import is_known_by_identity
from pijit.capture.guards.inputs import LONGEST_GUARDED
from pijit.capture.observable.origins import sort_of
from pijit.capture.prelude.libraries.support import Proxy, made_real
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.mixed_numbers import (
    as_integer,
    flag_of,
    is_mixed,
    may_mix,
    mix,
)
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    StructClass,
    StructEscapes,
    StructNode,
    ValueNode,
    classes_among,
    parts_of,
    reachable,
)
from pijit.capture.values.type_hints import (
    remember,
    remember_closure,
    seen_as,
    seen_here,
    stop_for_profile,
)
from pijit.deopt.kinds import (
    CELL,
    DICT,
    EMPTY,
    FUNCTION,
    GENERATOR,
    INSTANCE,
    LIST,
    ROWS,
    SLICE,
    STACK,
    STACKED,
    TUPLE,
    ContainerClass,
    FunctionData,
    Same,
    Spent,
    Suspended,
    Unread,
    number_of_class,
)
from pijit.deopt.resume import is_prelude
from pijit.errors import Reason
from pijit.ir.analysis.control_flow import reach
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Const, Exit, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.objects import Role
from pijit.ir.types import FLOAT, INT, Array
from pijit.library.operand_types import ScalarClass
from pijit.profiling import questions
from pijit.profiling.patterns import Pattern, including
from pijit.profiling.profile import Expectation, Observer, Speculation, UnknownResults
from pijit.records import dataclass

_MOST_FORKS_ON_RETURN, _MOST_FORKS_ON_LOADS = 2, 3
# A graph that guesses is captured again after a profile, unless it is as small as this.
_STEPS_WORTH_A_PROFILE = 1000
_ROLES = {TUPLE: Role.MAKE_TUPLE, SLICE: Role.MAKE_TUPLE, GENERATOR: Role.MAKE_GENERATOR}
_CONSTRUCTORS = {
    LIST: "make_list",
    DICT: "make_dict",
    CELL: "make_cell",
    FUNCTION: "make_function",
    INSTANCE: "make_instance",
}


@dataclass(frozen=True, eq=False)
class Pending(ObjectNode):
    """A result to unbox once its instruction is over, so that CPython can go on from there."""

    pattern: Pattern | None = None
    site: Any = None


def has_own_ops(t: Tracer) -> bool:
    """Whether real objects may be made and changed by any op there is for that. A derivative and a
    sharded function follow values through calls, and only through the commonest of those ops."""
    return t.inputs.is_in_one_memory and not t.is_differentiating


def call_helper(t: Tracer, function: Callable[..., Any], *arguments: Value, **attrs: Role) -> Value:
    """Call a function that writes nothing, and can fail only as the user's own code would."""
    exit = t.exit(Reason.RAISE)
    return t.value("call_pure", constant_object(function), *arguments, exit=exit, **attrs)


def call_for_integer(t: Tracer, function: Callable[..., int], *arguments: Value) -> Value:
    result = call_helper(t, function, *arguments)
    return t.value("unbox", result, type=INT, python=True, exit=t.exit(Reason.TYPE))


def _construct(t: Tracer, virtual: Compound, *parts: Value) -> Value:
    make = functools.partial(virtual.kind.make, virtual.data)
    if virtual.kind is EMPTY and virtual.data == ContainerClass(set):
        make = functools.partial(set)
    return call_helper(t, make, *parts, role=_ROLES.get(virtual.kind, Role.MAKE_OBJECT))


def box(t: Tracer, node: ValueNode, *, final: bool = False) -> Value:
    """The real object. A native container or a struct can have one only at the `final` return."""
    if isinstance(node, Constant):
        return constant_object(node.value)
    if isinstance(node, ObjectNode):
        return node.value
    if is_mixed(node):
        choices = (box(t, each, final=final) for each in (as_integer(t, node), node.parts[0]))
        return select_object(t, flag_of(node), *choices)
    if isinstance(node, NumberNode | Compound):
        return _box_value(t, node, final)
    if isinstance(node, Ref):
        return _escape(t, node, final)
    if isinstance(node, StructNode):
        return _box_struct(t, node, final)
    if isinstance(node, NativeNode) and not final:
        _refuse_structs(t, node)
        for site in reach([node.site], t.plans.nested_in):
            t.plans.admit(site, None)
        t.restart_soon()
        real = ObjectNode(t.value("box", node.value), node.cls)
        replace_container(t, node, real)
        return real.value
    if isinstance(node, ArrayNode) and not final:
        t.retention.expose(node.value)
        t.state.shown += (node.value,) if is_view(node, t.merged_views) else ()
    assert isinstance(node, ArrayNode | NativeNode)
    return _boxed_once(t, node)


def _box_struct(t: Tracer, node: StructNode, final: bool) -> Value:
    if not (classes := classes_among(node.choices)):
        return node.value
    if not final:
        raise StructEscapes
    for site in t.plans.sites_in(classes):
        t.origins.show_items(site)
    return t.value("box", node.value)


def _refuse_structs(t: Tracer, container: NativeNode) -> None:
    if t.plans.reached_from([container.site]):
        raise StructEscapes


def replace_container(t: Tracer, old: NativeNode, new: ValueNode) -> None:
    """Lets a capture that will be thrown away go on, with the container stored as now planned."""
    frame = t.frame
    t.state.rewrite(lambda node: new if node is old else node)
    # The instruction's handler may be holding on to the frame.
    frame.locals, frame.stack[:] = t.frame.locals, t.frame.stack
    t.state.frames[-1] = frame


def is_view(node: ValueNode, merged_views: set[Value]) -> TypeGuard[ArrayNode]:
    """Whether it is an array that native code, on some path here, is known to make as a view."""
    if not isinstance(node, ArrayNode):
        return False
    op = node.value.op
    return Effect.VIEW in OPS[op.name].effect if op else node.value in merged_views


def _boxed_once(t: Tracer, node: ArrayNode | NativeNode) -> Value:
    if node.value not in t.state.boxes:
        boxed = t.value("box", node.value)
        if isinstance(node, NativeNode):
            t.origins.show_items(node.site)
            boxed = _convert(t, node, boxed)
        t.state.boxes = {**t.state.boxes, node.value: boxed}
    return t.state.boxes[node.value]


def select_object(t: Tracer, test: Value, a: Value, b: Value) -> Value:
    if isinstance(test, Const) or a is b:
        return b if isinstance(test, Const) and not test.value else a
    return t.value("select_object", test, a, b)


def _box_value(t: Tracer, node: NumberNode | Compound, final: bool) -> Value:
    """Its origin, or else a new object, which is its origin from now on."""
    is_number = isinstance(node, NumberNode)
    if is_number and t.is_differentiating:
        t.origins.loses_in_derivative |= not final and bool(node.origin or node.maybe_origin)
        return _make(t, node, final)  # a derivative follows the number into its box
    if (boxed := node.origin or t.state.boxes.get(node)) is None:
        t.origins.show(node)
        t.origins.boxed |= set() if final else {sort_of(node)}
        boxed = _make(t, node, final)
        if node.maybe_origin and not t.is_differentiating:
            t.origins.use(node.maybe_origin)
            has_none = is_object(t, node.maybe_origin, None)
            boxed = select_object(t, has_none, boxed, node.maybe_origin)
        t.state.boxes = {**t.state.boxes, node: boxed}
    t.origins.use(boxed)
    return boxed


def _box_number(t: Tracer, node: NumberNode, final: bool) -> Value:
    if node.tag is None:
        return t.value("box", node.value, python=node.scalar_class is ScalarClass.PYTHON)
    forks = sum(op.name == "box" for op in t.emitted())
    if t.decided(node.tag) is not None or (final and forks < _MOST_FORKS_ON_RETURN):
        return t.value("box", node.value, python=not t.decide(node.tag))
    number = t.value("box", node.value)
    if has_own_ops(t):
        return select_object(t, node.tag, number, t.value("box", node.value, python=True))
    return call_helper(t, number_of_class, number, t.value("box", node.tag), role=Role.BOX_NUMBER)


def _make(t: Tracer, node: NumberNode | Compound, final: bool) -> Value:
    if isinstance(node, NumberNode):
        return _box_number(t, node, final)
    if (value := node.info.value) is not UNKNOWN:
        return constant_object(value)
    if isinstance(node.data, Unread) and any(parts_of(n, ROWS) for n in t.state.reachable()):
        raise t.plans.restart_as_real(node.data.site)  # an iterator gives such items much sooner
    parts = [box(t, part, final=final) for part in node.parts]
    if node.data is tuple:
        return t.value("make_tuple", *parts)
    if node.kind is TUPLE and has_own_ops(t) and not final:
        return t.value("make_named_tuple", constant_object(node.data), *parts)
    return _construct(t, node, *parts)


def _convert(t: Tracer, node: NativeNode, boxed: Value) -> Value:
    if node.container_class.is_boxed_as_it_is:
        return boxed
    return call_helper(t, node.container_class.make, boxed)


def is_prelude_iterator(contents: Compound) -> bool:
    """Whether it is a generator that only replaces an iterator of another class."""
    if isinstance(contents.data, Suspended):
        return is_prelude(contents.data.globals.target)
    return contents.data is Spent.PRELUDE_ITERATOR


def _is_made_at_once(t: Tracer, virtual: Compound, final: bool) -> bool:
    """A derivative follows the parts of most objects into the call that fills them."""
    if virtual.kind is LIST and not any(isinstance(p, Ref | Compound) for p in virtual.parts):
        return True
    if virtual.kind is INSTANCE:
        return not t.is_differentiating
    is_function = isinstance(data := virtual.data, FunctionData)
    is_simple = is_function and set(data.parts) <= {"defaults", "closure"}  # type: ignore[attr-defined]
    has_op = virtual.kind in (LIST, DICT) or (virtual.kind is CELL and virtual.parts) or is_simple
    return bool(has_op) and has_own_ops(t) and not final


def _make_at_once(t: Tracer, virtual: Compound, parts: Sequence[Value]) -> Value:
    if isinstance(data := virtual.data, FunctionData):
        named, none = dict(zip(data.parts, parts, strict=True)), constant_object(None)
        fixed = constant_object(data.code.target), constant_object(data.globals.target)
        parts = *fixed, named.get("defaults", none), named.get("closure", none)
    elif virtual.kind in (INSTANCE, DICT):
        parts = constant_object(data), *parts
    return t.value(_CONSTRUCTORS[virtual.kind], *parts)


def _escape(t: Tracer, ref: Ref, final: bool) -> Value:
    contents = t.state.heap[ref]
    if not isinstance(contents, Compound):
        return box(t, contents, final=final)
    kind, data = contents.kind, contents.data
    has_begun = isinstance(data, Suspended) and data.index != 0
    if has_begun or kind in (STACK, STACKED) or is_prelude_iterator(contents):
        raise t.plans.restart_as_real(ref.site)

    if issubclass(contents.info.type or object, Proxy):
        parts = [box(t, part, final=final) for part in contents.parts]
        t.state.update(
            ref, real := ObjectNode(call_helper(t, made_real, constant_object(data), *parts))
        )
        return real.value

    def become(value: Value) -> Value:
        t.state.update(ref, ObjectNode(value, kind.cls(data)))
        t.escaped.add(ref)
        if not final:
            t.retention.note_filled(ref)
        if not final and any(ref.site in plan.lowered for plan in t.plans.loops.values()):
            t.plans.admit(ref.site, None)  # it is virtual only in a try that will be thrown away
        if kind is INSTANCE and not final:
            t.plans.real.add(StructClass(Same(kind.cls(data))))  # unless it has structs by now
        t.inputs.note_schema(value, t.inputs.schemas.get(ref))
        for key, part in contents.named.items() if kind is INSTANCE else enumerate(contents.parts):
            remember(t, (kind.cls(data), key) if kind is INSTANCE else value, part)
        return value

    if isinstance(data, FunctionData) and has_own_ops(t) and not final:
        remember_closure(t, data, dict(zip(data.parts, contents.parts, strict=True)))
    # A cycle needs one of its objects to be made before its parts.
    if _is_made_at_once(t, contents, final) and ref not in reachable(contents.parts, t.state.heap):
        return become(_make_at_once(t, contents, [box(t, p, final=final) for p in contents.parts]))
    if kind.fill:
        made = become(_construct(t, contents))
        if parts := [box(t, part, final=final) for part in contents.parts]:
            call_helper(t, kind.fill, made, constant_object(data), *parts, role=Role.FILL)
        return made
    parts = [box(t, part, final=final) for part in contents.parts]
    if isinstance(now := t.state.heap[ref], ObjectNode):  # a closure reached itself by its cell
        return now.value
    return become(_construct(t, contents, *parts))


def box_copy(t: Tracer, node: ValueNode) -> Value:
    """An equal object, for a call that only reads it. Lists stay as they are stored."""
    contents = t.state.view(node)
    if isinstance(contents, NativeNode):
        _refuse_structs(t, contents)
        return _convert(t, contents, t.value("box", contents.value, copy=True))
    if isinstance(contents, ArrayNode):
        return _boxed_once(t, contents)
    if isinstance(contents, NumberNode) and not t.plans.seeks_floats:
        return _box_number(t, contents, False)
    info = contents.info
    if isinstance(contents, Compound) and info.type in (list, tuple) and info.value is UNKNOWN:
        t.origins.copies_floats |= any(sort_of(part) is float for part in contents.parts)
        parts = [box_copy(t, part) for part in contents.parts]
        return t.value("make_list" if contents.kind is LIST else "make_tuple", *parts)
    return box(t, node)


def is_object(t: Tracer, value: Value, known: Any) -> Value:
    if isinstance(value, Const):
        return constant(value.value is known)
    return t.value("same", value, constant_object(known))


def expect(
    t: Tracer,
    value: Value,
    examples: Sequence[Any] = (),
    likely: Sequence[Pattern | None] = (),
    site: Any = None,
    is_operand: bool = False,
) -> ValueNode:
    """Unbox an object as what has been seen here before, or else as its examples or `likely`.

    One of several classes is a union, unless it `is_operand`, or is a number or an array and among
    the first few that its instruction loads.
    """
    is_result, site = site is not None, site or t.next_site()
    example = examples[0] if examples else UNKNOWN
    t.inputs.instances |= {id(type(each)): each for each in examples}
    patterns = t.inputs.ask(questions.learned_at, site)
    is_alone = len(examples) == 1 and all(not p or p.cls is type(example) for p in likely)
    if patterns is None and is_alone and is_known_by_identity(example):
        only = t.inputs.ask(questions.pattern_of_sample, True, questions.Sample(example))
        if seen_as(t, site, [only], is_result) == (only,):
            if_other = t.exit(Reason.TYPE, site=Expectation(site, ()), learns=value)
            t.emit("check", is_object(t, value, example), exit=if_other)
            return Constant(example)
    if patterns is None:
        patterns = tuple(pattern for pattern in likely if pattern and pattern.cls)
        is_exact = len(examples) == 1 and t.profile.holds(Speculation.FIXED_SIZES)
        for each in examples:
            found = t.inputs.ask(questions.pattern_of_sample, is_exact, questions.Sample(each))
            patterns = including(patterns, found)
        patterns = patterns if is_operand else seen_as(t, site, patterns, is_result)
    expectation = Expectation(site, patterns)
    if t.fuel.steps > _STEPS_WORTH_A_PROFILE:
        stop_for_profile(t)
    if not patterns:
        return _observe(t, value, expectation)
    is_link = all(p.type is None for p in patterns) or any(p.cls is tuple for p in patterns)
    is_crowded = site[-1] > _MOST_FORKS_ON_LOADS
    is_varied = len(patterns) > 1 or len(patterns[0].functions) > 1
    if is_varied and (is_link or is_crowded) and not (is_operand or t.is_differentiating):
        if example is not UNKNOWN:
            t.inputs.examples[value] = example
        return ObjectNode(value, patterns=patterns)
    is_shallow = is_operand or (bool(t.recursions) and not t.is_differentiating)
    # Every check exits with the whole object, for the exit to learn from.
    exit = functools.cache(lambda: t.exit(Reason.TYPE, site=expectation, learns=value))
    tests = ((p, t.value("has_class", value, constant_object(p.cls))) for p in patterns[:-1])
    pattern = next((each for each, test in tests if t.decide(test)), patterns[-1])
    node = _unbox(t, value, pattern, example, exit, is_shallow)
    # As mixed numbers, an int and a float meet again after this instruction.
    are_mixed = {each.type for each in patterns} == {INT, FLOAT} and not is_operand
    return (mix(t, node) or node) if are_mixed and may_mix(t) else node


def as_seen(t: Tracer, result: ValueNode, depth: int) -> ValueNode:
    """One of this instruction's results, unboxed if only probes have told its class."""
    if type(result) is not ObjectNode or result.cls or result.patterns or t.frame.in_prelude:
        return result
    seen = seen_here(t, depth)
    return expect(t, result.value, likely=seen) if seen and seen[0].cls else result


def _observe(t: Tracer, value: Value, expectation: Expectation) -> ValueNode:
    if t.fullgraph or t.unknown_results is UnknownResults.EXIT:
        raise Deoptimise(Reason.LEARNED, site=expectation, learns=value)
    stop_for_profile(t)
    if t.unknown_results is UnknownResults.OBSERVE:
        t.observes = True
        goes_on = call_helper(t, Observer(t.profile, expectation, t.fuel.is_partial), value)
        t.check(is_object(t, goes_on, True), Reason.LEARNED)
    return ObjectNode(value)


def _unbox(
    t: Tracer,
    value: Value,
    pattern: Pattern,
    example: Any,
    exit: Callable[[], Exit],
    is_shallow: bool = False,
) -> ValueNode:
    """A tuple's item is left a union if it has had several classes, or if this `is_shallow`."""
    if (cls := pattern.cls) is None:
        return ObjectNode(value)
    if pattern.type is not None:
        is_numpy = issubclass(cls, np.generic | np.ndarray)
        plain = t.value("unbox", value, type=pattern.type, python=not is_numpy, exit=exit())
        if isinstance(pattern.type, Array):
            return ArrayNode(plain)
        return NumberNode(plain, ScalarClass.of(is_numpy), origin=value)
    if functions := pattern.functions:
        for function in functions[:-1]:
            if t.decide(is_object(t, value, function)):
                return Constant(function)
        t.emit("check", is_object(t, value, functions[-1]), exit=exit())
        return Constant(functions[-1])
    t.emit("check", t.value("has_class", value, constant_object(cls)), exit=exit())
    if cls is type(None):
        return Constant(None)
    t.inputs.note_schema(value, pattern.schema)
    example = example if type(example) is cls else UNKNOWN
    items = pattern.items
    if items is None or len(items) > LONGEST_GUARDED or not t.inputs.is_plain_tuple(cls):
        if example is not UNKNOWN:
            t.inputs.examples[value] = example
        return ObjectNode(value, cls)
    length = t.value("object_length", value)
    t.emit("check", t.value("equal", length, constant(len(items))), exit=exit())
    examples = example if example is not UNKNOWN and len(example) == len(items) else None
    parts: list[ValueNode] = []
    for n, each in enumerate(examples or [UNKNOWN] * len(items)):
        item = t.value("object_item", value, constant(n))
        is_varied = items[n].cls is None or len(items[n].functions) > 1
        if is_varied or (is_shallow and items[n].cls in (tuple, NoneType)):
            parts.append(
                ObjectNode(item, patterns=(items[n],) if items[n].cls else items[n].choices)
            )
        else:
            parts.append(_unbox(t, item, items[n], each, exit))
    return Compound(TUPLE, tuple(parts), cls, value)
