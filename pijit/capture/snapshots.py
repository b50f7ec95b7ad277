"""Turns a checkpoint into an IR snapshot, and a snapshot's values back into real frames."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pijit.capture.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    ValueNode,
)
from pijit.capture.origins import origin_of
from pijit.capture.retention import Retention
from pijit.capture.state import CallStack, Checkpoint, Frame, State, suspend
from pijit.deopt import resume
from pijit.ir.graph import Const, Snapshot, Value
from pijit.library.values import Flavour


@dataclass(frozen=True)
class Plan:
    """How to rebuild the frames. `values` are capture's own; passes rewrite the snapshot's.

    `origins` has the origin of each node that may have one. The `loose` ones among them can be done
    without, and may be None in the snapshot.
    """

    frames: tuple[Frame, ...]
    heap: Mapping[Ref, ValueNode]
    values: tuple[Value, ...]
    origins: Mapping[ValueNode, Value]
    loose: frozenset[Value]


def checkpoint_of(state: State, serial: int) -> Checkpoint | None:
    """A running generator is handed back suspended, for its consumer to advance again.

    That cannot be done while the generator is itself calling a function.
    """
    frames, heap = [*state.frames[:-1], state.frame.copy()], state.heap
    while (ref := frames[-1].generator) is not None:
        heap = {**heap, ref: suspend(frames.pop())}
    if any(frame.generator for frame in frames):
        return None
    return Checkpoint(tuple(frames), heap, state.boxes, serial)


def snapshot_of(checkpoint: Checkpoint, retention: Retention) -> Snapshot:
    if checkpoint.snapshot is None:
        frames = tuple(
            frame.holding(retention.variables(frame, checkpoint.heap), frame.stack)
            for frame in checkpoint.frames
        )
        plan = _plan(frames, checkpoint.heap, checkpoint.boxes)
        checkpoint.snapshot = Snapshot(plan.values, plan)
    return checkpoint.snapshot


def _plan(
    frames: tuple[Frame, ...], heap: Mapping[Ref, ValueNode], boxes: Mapping[Any, Value]
) -> Plan:
    origins: dict[ValueNode, Value] = {}
    waiting = [node for frame in frames for node in (*frame.locals.values(), *frame.stack)]
    seen: set[ValueNode] = set()
    stacks = [frame.calls for frame in frames if frame.calls]
    found: dict[Value | None, None] = {
        v: None for s in stacks for v in (*s.lists.values(), *s.fixed)
    }
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, NumberNode | Compound) and (origin := origin_of(node, boxes)):
            origins[node] = origin
        if isinstance(node, Ref):
            waiting.append(heap[node])
        elif isinstance(node, Compound):
            found[node.origin] = None
            waiting.extend(() if node.origin else node.parts)
        elif isinstance(node, NumberNode):
            found[node.value] = found[node.tag] = None
        elif isinstance(node, ArrayNode) and node.value in boxes:
            origins[node] = boxes[node.value]  # a view is known by the ndarray that it was given
            found[origins[node]] = None
        elif isinstance(node, ArrayNode | ObjectNode | NativeNode):
            found[node.value] = None
    loose = [value for value in dict.fromkeys(origins.values()) if value not in found]
    values = tuple(value for value in (*found, *loose) if value and not isinstance(value, Const))
    return Plan(frames, heap, values, origins, frozenset(loose))


class Rebuilder:
    """Makes the real object for each node once, from the values of a snapshot."""

    def __init__(self, plan: Plan, values: Sequence[Any]) -> None:
        self.heap, self.origins = plan.heap, plan.origins
        self.values = dict(zip(plan.values, values, strict=False))
        self.made: dict[Any, Any] = {}

    def read(self, value: Value) -> Any:
        return value.value if isinstance(value, Const) else self.values[value]

    def build(self, node: ValueNode) -> Any:
        if isinstance(node, Constant):
            return node.value
        origin = self.origins.get(node) or origin_of(node, {})
        if origin and (real := self.read(origin)) is not None:
            return real
        if isinstance(node, NumberNode):
            is_numpy = self.read(node.tag) if node.tag else node.flavour is Flavour.NUMPY
            number = self.read(node.value)
            return self.made.setdefault(node, number if is_numpy else number.item())
        if isinstance(node, NativeNode) and not node.species.is_boxed_as_it_is:
            boxed = self.read(node.value)
            if id(boxed) not in self.made:
                self.made[id(boxed)] = node.species.make(boxed)
            return self.made[id(boxed)]
        if isinstance(node, ArrayNode | ObjectNode | NativeNode):
            return self.read(node.value)
        if node not in self.made:
            self._make(node)
        return self.made[node]

    def _make(self, node: ValueNode) -> None:
        contents = self.heap[node] if isinstance(node, Ref) else node
        if not isinstance(contents, Compound):
            self.made[node] = self.build(contents)
        elif fill := contents.kind.fill:
            self.made[node] = contents.kind.make(contents.data)
            fill(self.made[node], contents.data, *map(self.build, contents.parts))
        else:
            parts = [self.build(part) for part in contents.parts]
            if node not in self.made:  # a closure may have reached itself through its cell
                self.made[node] = contents.kind.make(contents.data, *parts)


def _real(frame: Frame, rebuilder: Rebuilder, is_calling: bool = True) -> resume.Frame:
    variables = {name: rebuilder.build(node) for name, node in frame.locals.items()}
    return resume.Frame(
        frame.code,
        frame.globals,
        frame.index - (frame.repeats and is_calling),
        {name: value for name, value in variables.items() if value is not resume.NULL},
        [rebuilder.build(node) for node in frame.stack],
        discards=frame.discards,
    )


def _waiting_frames(stack: CallStack, shared: Rebuilder) -> Iterator[resume.Frame]:
    """Each waiting call has values and objects of its own, beside those that all depths share."""
    lists = {record: iter(shared.read(value)) for record, value in stack.lists.items()}
    for number in next(iter(lists.values())):
        call = stack.waiting[number]
        saved = zip(call.saved, next(lists[call.record]) if call.record else (), strict=True)
        own = copy.copy(shared)
        own.heap, own.values = call.heap, shared.values | dict(saved)
        own.made = {ref: shared.build(ref) for ref in stack.shared if ref in shared.heap}
        yield from (_real(frame, own) for frame in call.frames)


def rebuild(
    plan: Plan, values: Sequence[Any], earlier: Rebuilder | None = None
) -> list[resume.Frame]:
    """The real frames, outermost first. They share the objects that an `earlier` rebuilder has
    made during the same instruction."""
    rebuilder = Rebuilder(plan, values)
    if earlier:
        rebuilder.values.update(earlier.values)
        changed = {ref for ref, held in earlier.heap.items() if plan.heap.get(ref) is not held}
        rebuilder.made = {key: made for key, made in earlier.made.items() if key not in changed}
    frames: list[resume.Frame] = []
    for frame in plan.frames:
        frames += _waiting_frames(frame.calls, rebuilder) if frame.calls else ()
        frames.append(_real(frame, rebuilder, frame is not plan.frames[-1]))
    return frames
