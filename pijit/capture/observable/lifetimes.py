"""Makes each object whose death could be seen die when it would in CPython.

Native code lets go of a value after its last use, and runs no finaliser of its own accord. Two
things make that unseen. A dead variable is kept in snapshots while it holds a mortal value (see
`capture/observable/dead_variables.py`), so nothing dies sooner. And where CPython would drop a
reference that may be the last, a `release` op first asks whether the death would run any code. If
so it deoptimises, and CPython does the dropping:

    lease = Lease(used)        %1 = call Lease, %0
    most = max(most, used[0])  ...
    del lease                  release %1  ; exit to before `del lease`
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pijit.bytecode.definite_assignment import stacks_at_yields
from pijit.capture.observable.dead_variables import cells_of, leaves_of
from pijit.capture.state import ENTRIES, ITEMS, NULL, OWNERS, Frame, State, nodes_in
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, is_view, select_object
from pijit.capture.values.item_plans import admit_struct
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    as_number,
    number_node,
    parts_of,
)
from pijit.deopt.kinds import DEAD_NUMBERS, ENCODED, PART, REMAINS, ROW
from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.types import BOOL, FLOAT, INT, Array
from pijit.library.operand_types import PYTHON_CLASSES

_NO_NUMBER = Constant(0), Constant(0), Constant(0.0)


def begin(t: Tracer) -> None:
    """Tell the first state who holds the arguments, and what may not be an input."""
    state, inputs = t.state, t.inputs
    if t.plans.unheld:
        state.written |= {ITEMS, ENTRIES}
    if t.root.decoded.suspends:  # its variables go back to a real frame
        t.retention.inspect_at(t.root.decoded, stacks_at_yields(t.root.decoded))
    if t.root.resumed:
        t.retention.owns_arguments = True
        passed = leaves_of(t.root.nodes, state.heap)
        watched = [value for value in passed if inputs.is_watched(value)]
        state.written |= {OWNERS} if watched else set()


def overwrite(t: Tracer, name: str, *operands: Value, **hints: Any) -> None:
    """Emit an op that stores its last operand in a real object, over what was there."""
    if t.can_exit and not t.is_differentiating:
        attrs: dict[str, Any] = {} if name == "object_set_item" else {"or_none": True}
        read_back = OPS[name].read_back
        assert read_back
        old = t.value(read_back.load, *operands[:-1], **attrs, **hints)
        if not made_by(operands[-1], "box", "make_instance"):
            # In `node.left = insert(node.left, x)` the trial would walk a subtree for nothing.
            old = select_object(t, t.value("same", old, operands[-1]), constant_object(None), old)
        _release(t, old, displaced=True)
    t.emit(name, *operands, **hints)


def release_popped(t: Tracer, item: ValueNode) -> None:
    """An item is about to leave a real container. Native code does not follow the death of an
    array, so CPython takes out one that is watched and has no other holder."""
    if isinstance(item, ArrayNode) and (unboxing := made_by(item.value, "unbox")):
        _release(t, unboxing.operands[0], displaced=True)


def _release(t: Tracer, value: Value, **attrs: Any) -> None:
    if t.root.resumed:
        attrs["owns_inputs"] = True
    t.emit("release", value, exit=t.exit(Reason.LIFETIME), **attrs)


def _is_held_outside(t: Tracer, node: ValueNode) -> bool:
    """Whether the guards found it in a global, a cell or an attribute, which still has it."""
    source = t.inputs.sources.get(node.value) if isinstance(node, ObjectNode) else None
    return source is not None and source.register not in t.inputs.arguments


class Held:
    """What the running frame holds as an instruction begins, if it may hold a last reference."""

    def __init__(self, t: Tracer, stack: Sequence[ValueNode]) -> None:
        self._t, self._stack, self._heap = t, stack, t.state.heap
        self._frame = t.frame.copy()

    def _dropped(self, returns: bool) -> tuple[list[Value], dict[str, list[Value]]]:
        """The mortal values to which the instruction may have dropped a reference, and by variable
        the others, which may yet turn out to be mortal."""
        t, frame, now, heap = self._t, self._frame, self._t.frame, self._t.state.heap
        nodes = [n for n in self._stack if n not in now.stack and not _is_held_outside(t, n)]
        if self._heap is not heap:
            changed = [ref for ref, old in self._heap.items() if heap.get(ref) is not old]
            nodes += changed
            for ref in (ref for ref in changed if isinstance(heap.get(ref), Compound)):
                if any(map(t.retention.is_mortal, leaves_of([ref], heap))):
                    t.retention.note_filled(ref)
        found = list(filter(t.retention.is_mortal, leaves_of(nodes, self._heap))) if nodes else []
        doubtful = {}
        for name, node in frame.locals.items() if returns or frame.locals != now.locals else ():
            if returns or node is not now.locals.get(name):
                mortal, doubtful[name] = t.retention.sorted_out(frame, name, self._heap)
                found += mortal
        is_ours = t.root.resumed
        return [v for v in dict.fromkeys(found) if is_ours or v not in t.inputs.sources], doubtful

    def release_dropped(self, passed_on: Iterable[ValueNode], returns: bool) -> None:
        """Follow the instruction with a release of each value that it has let go."""
        t, state = self._t, self._t.state
        dropped, doubtful = self._dropped(returns)
        if not (unheld := set(dropped).union(*doubtful.values())):
            return
        frames = state.frames[:-1] if returns else state.frames
        # What is still held is most often near the top of the stack, so the search starts there.
        holders = *passed_on, *state.frame.stack, *nodes_in(frames)[::-1]
        for value in leaves_of(holders, state.heap):
            unheld.discard(value)
            if not unheld:
                return
        for name, values in doubtful.items():
            t.retention.ignore(self._frame, name, unheld.intersection(values))
        dropped = [value for value in dropped if value in unheld]
        # Only CPython knows the order in which several objects die.
        ends = returns and not (frames or state.frame.resumed or state.frame.calls)
        is_last = ends and len(dropped) == 1
        for value in dropped:
            if t.can_exit and not (is_last or t.is_differentiating):
                _release(t, value)
            elif not isinstance(value.type, Array) or not t.is_differentiating:
                t.emit("keep_alive", value)
                if t.root.resumed and not t.is_differentiating:
                    state.dropped += (value,)


def release_late(t: Tracer) -> None:
    """A resumed frame's input outlives its last use, so its death must be an exit, if only from
    the next instruction."""
    for value in t.state.dropped if t.can_exit else ():
        _release(t, value)


def _holders(t: Tracer, state: State, frame: Frame, name: str) -> list[Value]:
    """An input whose death nothing watches can do without the variable's reference."""
    inputs, mortals = t.inputs, t.retention.mortals(frame, name, state.heap)
    return [value for value in mortals if value not in inputs.sources or inputs.is_watched(value)]


def needs_remains(t: Tracer, state: State, frame: Frame, name: str) -> bool:
    """Whether a dead variable matters. If not, it is taken to be dropped."""
    if name in t.retention.shown(frame) or _holders(t, state, frame, name):
        return True
    if t.retention.holds_watched_generator(frame.locals.get(name, NULL), state.heap):
        return True
    if t.retention.keeps_alias(state.frames, frame, name, state.heap):
        return True
    t.retention.note_dropped(frame, name)
    return False


def remains_of(held: ValueNode) -> Compound:
    """The remains of a variable whose very value is this real object."""
    return Compound(REMAINS, (held, *_NO_NUMBER), True)


def remains(t: Tracer, frame: Frame, name: str) -> Compound:
    """A dead variable of the current state, in a form that does not depend on what it holds."""
    node = frame.locals.get(name, NULL)
    if name in t.retention.shown(frame) or t.retention.holds_watched_generator(node, t.state.heap):
        return _exact_remains(t, node)
    t.retention.note_dropped(frame, name)
    holders = _holders(t, t.state, frame, name)
    is_shared = holders and isinstance(node, Ref) and _is_shared(t, node)
    if (
        len(holders) > 1
        or is_shared
        or t.retention.keeps_alias(t.state.frames, frame, name, t.state.heap)
    ):
        held = box(t, node)
    else:
        held = _object_of(t, holders[0]) if holders else constant_object(NULL.value)
    return Compound(REMAINS, (ObjectNode(held),), False)


def is_better_kept(t: Tracer, frame: Frame, name: str) -> bool:
    """Whether it is a record, a date or a row whose remains would be its real object. A second
    version of a loop costs less than making that in every iteration."""
    if parts_of(frame.locals.get(name, NULL), ENCODED, PART, ROW) is None:
        return False
    return name in t.retention.shown(frame) or len(_holders(t, t.state, frame, name)) > 1


def _is_shared(t: Tracer, ref: Ref) -> bool:
    """Whether what the object holds may yet be changed under another name."""
    return nodes_in(t.state.frames).count(ref) > 1 or ref in t.state.parts()


def _object_of(t: Tracer, value: Value) -> Value:
    if not isinstance(value.type, Array):
        return value
    if value.op and value.op.name == "unbox":
        return value.op.operands[0]
    return box(t, ArrayNode(value))


def _is_whole_array(t: Tracer, node: ValueNode) -> bool:
    return isinstance(node, ArrayNode) and not is_view(node, t.merged_views)


def _exact_remains(t: Tracer, node: ValueNode) -> Compound:
    """The usual numbers stay unboxed, so that a loop need not allocate for what it leaves."""
    if isinstance(node, Compound) and node.kind is REMAINS:
        return node if node.data else remains_of(node.parts[0])
    if isinstance(t.state.view(node), StructNode) or admit_struct(t, node):
        struct = lower(t, node)
        assert isinstance(struct, StructNode)
        return remains_of(ObjectNode(struct.value))  # which only an exit or a release is given
    number = as_number(node)
    if number is None or number.value.type not in (BOOL, INT, FLOAT):
        # Only a callee that reads the frame sees it, and native code is then left.
        return remains_of(ObjectNode(box(t, node, final=_is_whole_array(t, node))))
    dtype = number.value.dtype
    first = constant(DEAD_NUMBERS.index(PYTHON_CLASSES[dtype.kind]))
    tag = t.value("add", first, t.value("cast", number.is_numpy, dtype=INT.dtype))
    _, integer, real = _NO_NUMBER
    held = ObjectNode(constant_object(None))
    if dtype.kind == "f":
        return Compound(REMAINS, (held, number_node(tag), integer, number_node(number.value)), True)
    whole = number_node(t.value("cast", number.value, dtype=INT.dtype))
    return Compound(REMAINS, (held, number_node(tag), whole, real), True)


def retire_differing(t: Tracer, states: Sequence[State]) -> None:
    """Before a merge, give one form to each dead variable that is not the same on every edge."""
    for depth, first in enumerate(states[0].frames):
        frames = [state.frames[depth] for state in states]
        if all(frame is first for frame in frames):
            continue
        names = {name for frame in frames for name in frame.locals} - cells_of(first)
        names = names.difference(*(frame.live() for frame in frames))
        for name in sorted(names):
            if any(frame.locals.get(name) is not first.locals.get(name) for frame in frames):
                _retire(t, states, depth, name)


def _retire(t: Tracer, states: Sequence[State], depth: int, name: str) -> None:
    needs = [needs_remains(t, state, state.frames[depth], name) for state in states]
    for state in states:
        frame = state.frames[depth]
        if any(needs):
            t.enter(state)
            variables = frame.locals | {name: remains(t, frame, name)}
        else:
            variables = {other: node for other, node in frame.locals.items() if other != name}
        changed = frame.holding(variables, frame.stack)
        state.frames = [*state.frames[:depth], changed, *state.frames[depth + 1 :]]
