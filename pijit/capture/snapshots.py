"""Turns a checkpoint into an IR snapshot, and a snapshot's values back into real frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pijit.capture import resume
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
from pijit.capture.state import CallStack, Checkpoint, Frame, State, suspend
from pijit.ir.graph import Const, Snapshot, Value
from pijit.library.values import Flavour


@dataclass(frozen=True)
class Plan:
    """How to rebuild the frames. `values` are capture's own; passes rewrite the snapshot's."""

    frames: tuple[Frame, ...]
    heap: Mapping[Ref, ValueNode]
    values: tuple[Value, ...]


def checkpoint_of(state: State, serial: int) -> Checkpoint | None:
    """A running generator is handed back suspended, for its consumer to advance again.

    That cannot be done while the generator is itself calling a function.
    """
    frames, heap = [*state.frames[:-1], state.frame.copy()], state.heap
    while (ref := frames[-1].generator) is not None:
        heap = {**heap, ref: suspend(frames.pop())}
    if any(frame.generator for frame in frames):
        return None
    return Checkpoint(tuple(frames), heap, serial)


def snapshot_of(checkpoint: Checkpoint) -> Snapshot:
    if checkpoint.snapshot is None:
        frames = tuple(_pruned(frame, checkpoint.heap) for frame in checkpoint.frames)
        values = _leaves(frames, checkpoint.heap)
        checkpoint.snapshot = Snapshot(values, Plan(frames, checkpoint.heap, values))
    return checkpoint.snapshot


def _pruned(frame: Frame, heap: Mapping[Ref, ValueNode]) -> Frame:
    """Drop dead locals, except real objects: a program can see when those are destroyed."""
    live = frame.live()
    kept = {
        name: node
        for name, node in frame.locals.items()
        if name in live or isinstance(heap[node] if isinstance(node, Ref) else node, ObjectNode)
    }
    return frame.holding(kept, frame.stack)


def _leaves(frames: Sequence[Frame], heap: Mapping[Ref, ValueNode]) -> tuple[Value, ...]:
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
        if isinstance(node, Ref):
            waiting.append(heap[node])
        elif isinstance(node, Compound):
            found[node.origin] = None
            waiting.extend(() if node.origin else node.parts)
        elif isinstance(node, NumberNode):
            found[node.value] = found[node.tag] = None
        elif isinstance(node, ArrayNode | ObjectNode | NativeNode):
            found[node.value] = None
    return tuple(value for value in found if value and not isinstance(value, Const))


class _Rebuilder:
    def __init__(self, heap: Mapping[Ref, ValueNode], values: Mapping[Value, Any]) -> None:
        self.heap, self.values = heap, values
        self.made: dict[Any, Any] = {}

    def read(self, value: Value) -> Any:
        return value.value if isinstance(value, Const) else self.values[value]

    def build(self, node: ValueNode) -> Any:
        if isinstance(node, Constant):
            return node.value
        if isinstance(node, NumberNode):
            is_numpy = self.read(node.tag) if node.tag else node.flavour is Flavour.NUMPY
            number = self.read(node.value)
            # A container finds a NaN by identity, so one value becomes one object.
            key = node.value, bool(is_numpy)
            return self.made.setdefault(key, number if is_numpy else number.item())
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
        elif contents.origin:
            self.made[node] = self.read(contents.origin)
        elif fill := contents.kind.fill:
            self.made[node] = contents.kind.make(contents.data)
            fill(self.made[node], contents.data, *map(self.build, contents.parts))
        else:
            parts = [self.build(part) for part in contents.parts]
            if node not in self.made:  # a closure may have reached itself through its cell
                self.made[node] = contents.kind.make(contents.data, *parts)


def _real(frame: Frame, rebuilder: _Rebuilder, is_calling: bool = True) -> resume.Frame:
    return resume.Frame(
        frame.code,
        frame.globals,
        frame.index - (frame.repeats and is_calling),
        {name: rebuilder.build(node) for name, node in frame.locals.items()},
        [rebuilder.build(node) for node in frame.stack],
        discards=frame.discards,
    )


def _waiting_frames(stack: CallStack, shared: _Rebuilder) -> Iterator[resume.Frame]:
    """Each waiting call has values and objects of its own, beside those that all depths share."""
    lists = {record: iter(shared.read(value)) for record, value in stack.lists.items()}
    for number in next(iter(lists.values())):
        call = stack.waiting[number]
        saved = zip(call.saved, next(lists[call.record]) if call.record else (), strict=True)
        own = _Rebuilder(call.heap, {**shared.values, **dict(saved)})
        own.made = {ref: shared.build(ref) for ref in stack.shared if ref in shared.heap}
        yield from (_real(frame, own) for frame in call.frames)


def rebuild(
    plan: Plan, values: Sequence[Any], given: Mapping[Value, Any] | None = None
) -> list[resume.Frame]:
    """The real frames, outermost first. `given` holds the objects that some floats came from."""
    rebuilder = _Rebuilder(plan.heap, dict(zip(plan.values, values, strict=False)))
    for value, number in (given or {}).items():
        rebuilder.made[value, type(number) is not float] = number
    frames: list[resume.Frame] = []
    for frame in plan.frames:
        frames += _waiting_frames(frame.calls, rebuilder) if frame.calls else ()
        frames.append(_real(frame, rebuilder, frame is not plan.frames[-1]))
    return frames
