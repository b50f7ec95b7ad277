"""Answers `is` and `id`, at capture where it can and otherwise by comparing real objects.

A value that native code holds unboxed has no identity but its origin (see `origins.py`). That is
enough if the other side is a real object. If neither is, the capture starts again with a plan to
give every float, tuple or view its real object as soon as it is made.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace

import numpy as np

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Opcode
from pijit.capture.guards.class_lookup import is_known_by_identity
from pijit.capture.guards.inputs import CACHED_INTEGERS
from pijit.capture.observable.dead_variables import is_break, is_from_container
from pijit.capture.observable.origins import NO_ORIGIN, USUAL_SORTS, origin_of, sort_of
from pijit.capture.observable.view_identity import may_be_view, review_copies, with_identity
from pijit.capture.prelude.generators import REAL
from pijit.capture.restart_plans import RestartCapture
from pijit.capture.snapshots import SnapshotState
from pijit.capture.state import Frame
from pijit.capture.tracer import Declined, Deoptimise, Tracer
from pijit.capture.values.escape import box, box_copy, is_object, is_prelude_iterator
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    as_number,
    reachable,
)
from pijit.deopt.kinds import TUPLE, Same, Suspended
from pijit.errors import Reason
from pijit.ir.analysis.aliases import sources_of
from pijit.ir.builder import constant
from pijit.ir.graph import Exit, Value
from pijit.ir.types import BOOL
from pijit.profiling import questions

_IN_DERIVATIVE = "the identity of a number or tuple inside a derivative"


def is_singleton(node: ValueNode) -> bool:
    if not isinstance(node, Constant):
        return False
    return type(node.value) in (bool, np.bool_) or is_known_by_identity(node.value)


def _identical_on_entry(t: Tracer, a: ValueNode, b: ValueNode) -> bool | None:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return None
    first, second = t.inputs.source_of(a), t.inputs.source_of(b)
    if first is None or second is None:
        return None
    is_same = first.example is second.example
    if not t.inputs.ask(questions.fixes_aliasing, f"{first.path} is {second.path}", first, second):
        return None
    t.inputs.guards.same(first.register, second.register, is_same)
    return is_same


def _identical_by_value(t: Tracer, left: ValueNode, right: ValueNode) -> Value | None:
    """For the numbers of which there is only ever one object."""
    first, second = as_number(left), as_number(right)
    if first is None or second is None or first.value.type != second.value.type:
        return None
    if first.value.type == BOOL:
        equal = t.value("equal", first.value, second.value)
        return t.value("logical_and", equal, t.value("equal", first.is_numpy, second.is_numpy))
    are_ints = all(t.state.class_of(node) is int for node in (left, right))
    if are_ints and any(t.specialise(n.value) in CACHED_INTEGERS for n in (second, first)):
        return t.value("equal", first.value, second.value)
    return None


def _lacks_origin(node: ValueNode) -> bool:
    return isinstance(node, NumberNode | Compound) and node.origin is None


def _plan(t: Tracer, real: Collection[Hashable] = (), *, views: bool = False) -> None:
    """Start again, unless origins are followed and these sorts of value are real from the start."""
    plans = t.plans
    is_planned = plans.compares_values and plans.real_values.issuperset(real)
    if not is_planned or (views and not plans.views_are_real):
        plans.compares_values = True
        plans.real_values.update(real)
        plans.views_are_real |= views
        raise RestartCapture


def _sorts_of(t: Tracer, node: ValueNode) -> set[Hashable]:
    """The sorts of unboxed value that the node is, or that it may have been boxed from."""
    if sort := sort_of(node):
        return {sort}
    cls = t.state.class_of(node)
    return set(USUAL_SORTS) if cls is None else {TUPLE} if issubclass(cls, tuple) else set()


def _identical_in_derivative(t: Tracer, left: ValueNode, right: ValueNode) -> Value:
    """A derivative gives no new value an origin, so one side must be older than the call."""
    origins = [_own_object(node) for node in (left, right)]
    pairs = zip((left, right), origins, strict=True)
    if not any(isinstance(node, Constant) or origin in t.inputs.sources for node, origin in pairs):
        raise Deoptimise(Reason.UNSUPPORTED, _IN_DERIVATIVE)
    _plan(t)
    t.origins.compares_in_derivative = True
    t.origins.use(*origins)
    return t.value("same", *origins)


def _own_object(node: ValueNode) -> Value:
    return node.value if isinstance(node, ObjectNode) else origin_of(node, {}) or NO_ORIGIN


def _is_struct(t: Tracer, link: StructNode, other: ValueNode) -> Value:
    if isinstance(other, Constant) and Same(other.value) in link.choices:
        return is_object(t, link.value, other.value)
    if isinstance(other, StructNode | ObjectNode):
        return t.value("same", link.value, other.value)
    return constant(False)


def identical(t: Tracer, a: ValueNode, b: ValueNode) -> Value:
    """`a is b`, for nodes whose facts do not settle it."""
    left, right = t.state.view(a), t.state.view(b)
    if a is b and _lacks_origin(a) and sort_of(a) in USUAL_SORTS and not t.is_differentiating:
        # A merge takes equal parts for one value, so only an origin shows that they are.
        _plan(t, _sorts_of(t, a))
    if a is b:
        return constant(True)
    if (guarded := _identical_on_entry(t, left, right)) is not None:
        return constant(guarded)
    if isinstance(left, NativeNode) and isinstance(right, NativeNode):
        alike = left.value.type == right.value.type
        return t.value("same", left.value, right.value) if alike else constant(False)
    for node, contents in ((a, left), (b, right)):
        is_virtual = isinstance(node, Ref) and isinstance(contents, Compound)
        if is_virtual or isinstance(contents, NativeNode):
            return constant(False)
    if isinstance(left, StructNode) or isinstance(right, StructNode):
        return _is_struct(t, left, right) if isinstance(left, StructNode) else identical(t, b, a)
    if (answer := _identical_by_value(t, left, right)) is not None:
        return answer
    if is_singleton(left) or is_singleton(right):
        if isinstance(left, Compound) or isinstance(right, Compound):
            return constant(False)
        return t.value("same", box_copy(t, a), box_copy(t, b))
    if sorts := _sorts_of(t, left) & _sorts_of(t, right):
        if t.is_differentiating and (sort_of(left) or sort_of(right)):
            return _identical_in_derivative(t, left, right)
        t.origins.compared |= sorts
        _plan(t, sorts if _lacks_origin(left) and _lacks_origin(right) else ())
    if may_be_view(t, left) and may_be_view(t, right):
        if arrays := {node.value for node in (left, right) if isinstance(node, ArrayNode)}:
            _plan(t, views=True)
            if t.is_differentiating:
                t.origins.compared_arrays |= arrays
    before = set(t.origins.boxed)
    operands = box(t, a), box(t, b)
    t.origins.boxed = before  # these two go no further
    return t.value("same", *operands)


def address_of(t: Tracer, node: ValueNode) -> Value:
    """The object whose `id` is asked for."""
    contents = t.state.view(node)
    is_view = isinstance(contents, ArrayNode) and may_be_view(t, contents)
    if t.is_differentiating and sort_of(contents) and not isinstance(contents, Constant):
        raise Deoptimise(Reason.UNSUPPORTED, _IN_DERIVATIVE)
    if (sorts := _sorts_of(t, contents)) or is_view:
        t.origins.compared |= sorts
        _plan(t, sorts if _lacks_origin(contents) else (), views=is_view)
    return box(t, node)


def with_origin(t: Tracer, node: ValueNode) -> ValueNode:
    """A value that has just been made, with its real object if it is planned to have one."""
    if isinstance(node, ArrayNode):
        # A derivative knows each of its inputs by the op that watches it.
        is_input = node.value.op is not None and node.value.op.name == "watch"
        return with_identity(t, node) if t.plans.views_are_real and not is_input else node
    if not (isinstance(node, NumberNode | Compound) and node.origin is None and t.can_exit):
        return node
    if isinstance(node, Compound) and node.kind is TUPLE:
        if any(t.state.class_of(part) is types.CellType for part in node.parts):
            return node  # a closure in the making
        parts = tuple(with_origin(t, part) for part in node.parts)
        node = node if parts == node.parts else replace(node, parts=parts)
    if sort_of(node) not in t.plans.real_values or t.is_differentiating:
        return node
    return replace(node, origin=box(t, node), maybe_origin=None)


@functools.lru_cache(maxsize=256)
def identity_tests(decoded: Decoded) -> frozenset[int]:
    """The instructions that load `id`, or apply `is` to anything but a constant."""
    steps, found = decoded.instructions, set()
    for index, step in enumerate(steps):
        is_test = step.opcode is Opcode.APPLY and step.arg[0] in (operator.is_, operator.is_not)
        is_id = step.opcode is Opcode.LOAD_GLOBAL and step.arg == "id"
        if is_id or (is_test and steps[index - 1].opcode is not Opcode.LOAD_CONST):
            found.add(index)
    return frozenset(found)


def _unseen_variables(frame: Frame, *, is_break: bool) -> Iterator[ValueNode]:
    """The variables that may be read after a break or in a handler, where capture has not been."""
    seen = flow(frame.decoded).block_of
    steps = (step for index, step in enumerate(frame.decoded.instructions) if index not in seen)
    names = {step.arg for step in steps if step.opcode in (Opcode.LOAD_LOCAL, Opcode.LOAD_CELL)}
    return (node for name, node in frame.locals.items() if is_break or name in names)


def _is_of_another_class(contents: ValueNode) -> bool:
    if not (isinstance(contents, Compound) and is_prelude_iterator(contents)):
        return False
    return not (isinstance(contents.data, Suspended) and contents.data.code.target in REAL)


def _review_prelude_iterators(t: Tracer, exit: Exit, *, is_break: bool) -> None:
    """A prelude iterator deoptimises to a generator, which will do only if it is just iterated."""
    plan: SnapshotState = exit.snapshot.state
    frames = (frame for frame in plan.frames if not frame.in_prelude)
    shown = (node for frame in frames for node in _unseen_variables(frame, is_break=is_break))
    for node in reachable(shown, plan.heap):
        if isinstance(node, Ref) and _is_of_another_class(plan.heap[node]):
            t.plans.is_stale |= node.site not in t.plans.real
            t.plans.real.add(node.site)


def _is_view_made_real(array: Value) -> bool:
    boxed = array.op.operands[0].op if array.op and array.op.name == "unbox" else None
    return boxed is not None and boxed.name == "box"


def _review_derivatives(t: Tracer) -> None:
    """A derivative sees through the ndarray of a view, which a merge or a container then loses."""
    origins = t.origins
    if origins.compares_in_derivative and origins.loses_in_derivative:
        raise Declined(Reason.UNSUPPORTED, _IN_DERIVATIVE)
    arguments = t.graph.arguments() if origins.compared_arrays else {}
    for array in origins.compared_arrays:
        sources = set(sources_of(array, arguments))
        if any(map(is_from_container, sources)):
            sources.update(*(sources_of(item, arguments) for item in t.retention.items()))
        if any(map(_is_view_made_real, sources - {array})):
            raise Declined(Reason.UNSUPPORTED, "the identity of a view inside a derivative")


def review_identities(t: Tracer) -> None:
    """Once the graph is whole, allow for what CPython may do in code that capture has not seen."""
    plans = t.plans
    _review_derivatives(t)
    breaks = t.origins.all_matter = t.retention.breaks
    for decoded, indices in t.interpreted.items():
        unseen = identity_tests(decoded) - indices
        if unseen and (breaks or not flow(decoded).block_of.keys() >= unseen):
            plans.is_stale |= not (plans.views_are_real and plans.real_values >= USUAL_SORTS)
            plans.compares_values = plans.views_are_real = True
            plans.real_values |= USUAL_SORTS
    for op in t.graph.ops() if t.has_prelude_iterators and not t.fullgraph else ():
        if op.exit:
            _review_prelude_iterators(t, op.exit, is_break=is_break(op))
    review_copies(t, shows_all=breaks)
    t.origins.review(t.graph)
    t.inputs.drop(t.origins.loose_inputs)
