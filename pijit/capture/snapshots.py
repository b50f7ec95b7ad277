"""Turns a checkpoint into an IR snapshot: the values that a deoptimisation needs.

Snapshots stay empty until the graph is whole. Only then is it known which dead variables they must
keep, and those of the tries that were thrown away cost nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.observable.dead_variables import Retention
from pijit.capture.observable.origins import origin_of
from pijit.capture.prelude.generators import REAL, advance_last
from pijit.capture.state import Checkpoint, Frame, State, is_between_items, nodes_in, suspend
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    reachable,
)
from pijit.ir.graph import Const, Graph, Snapshot, Value
from pijit.records import dataclass


@dataclass(frozen=True, eq=False)
class SnapshotState:
    """How to rebuild the frames. `values` are capture's own; passes rewrite the snapshot's.

    `origins` has the origin of each node that may have one. The `loose` ones among them can be done
    without, and may be None in the snapshot.
    """

    frames: tuple[Frame, ...]
    heap: Mapping[Ref, ValueNode]
    values: tuple[Value, ...]
    origins: Mapping[ValueNode, Value]
    loose: frozenset[Value]


def _has_called(frame: Frame) -> bool:
    return any(step.opcode is Opcode.CALL for step in frame.decoded.instructions[: frame.index])


def checkpoint_of(state: State, serial: int) -> Checkpoint | None:
    """A generator of the prelude becomes the builtin iterator that it replaces, if it can.

    There is none while such a generator calls a function, whose errors that iterator would outlive.
    """
    frames, heap = [*state.frames[:-1], state.frame.copy()], state.heap
    if frames[-1].code is advance_last.__code__ and _has_called(frames[-1]):
        return None  # CPython's call would have given another result
    while frames[-1].in_prelude and frames[-1].code in REAL and is_between_items(frames[-1]):
        if len(frames) == 1:
            break
        generator, ref = suspend(frames.pop()), frames[-1].iterator
        assert isinstance(ref, Ref)
        heap = {**heap, ref: generator}
    if any(f.in_prelude and f.decoded.suspends and not f.advances for f in frames[:-1]):
        return None
    return Checkpoint(tuple(frames), heap, state.boxes, serial)


class Snapshots:
    """The snapshots of one capture, each of which has its checkpoint as its state until filled."""

    def __init__(self) -> None:
        self._shared: dict[Checkpoint, Snapshot] = {}

    def at(self, checkpoint: Checkpoint, learns: Value | None = None) -> Snapshot:
        """The value that an exit `learns` from will follow the checkpoint's own."""
        if learns:
            return Snapshot((learns,), checkpoint)
        if checkpoint not in self._shared:
            self._shared[checkpoint] = Snapshot((), checkpoint)
        return self._shared[checkpoint]

    def fill(self, graph: Graph, retention: Retention) -> int:
        """Gives the number of values that they hold."""
        plans: dict[Checkpoint, SnapshotState] = {}
        for snapshot in (op.exit.snapshot for op in graph.ops() if op.exit):
            if not isinstance(checkpoint := snapshot.state, Checkpoint):
                continue
            if checkpoint not in plans:
                heap, frames = checkpoint.heap, checkpoint.frames
                kept = zip(frames, retention.kept(frames, heap), strict=True)
                trimmed = tuple(frame.holding(variables, frame.stack) for frame, variables in kept)
                plans[checkpoint] = _plan(trimmed, heap, checkpoint.boxes)
            snapshot.state = plans[checkpoint]
            snapshot.values = (*snapshot.state.values, *snapshot.values)
        return sum(len(plan.values) for plan in plans.values())


def _plan(
    frames: tuple[Frame, ...], heap: Mapping[Ref, ValueNode], boxes: Mapping[Any, Value]
) -> SnapshotState:
    origins: dict[ValueNode, Value] = {}
    stacks = [frame.calls for frame in frames if frame.calls]
    found: list[Value | None] = [v for s in stacks for v in (*s.lists.values(), *s.fixed)]
    for node in reachable(nodes_in(frames), heap, past_origins=False):
        if isinstance(node, NumberNode | Compound) and (origin := origin_of(node, boxes)):
            origins[node] = origin
        if isinstance(node, Compound):
            found.append(node.origin)
        elif isinstance(node, NumberNode):
            found += (node.value, node.tag)
        elif isinstance(node, ArrayNode) and node.value in boxes:
            origins[node] = boxes[node.value]  # a view is known by the ndarray that it was given
            found.append(origins[node])
        elif isinstance(node, ArrayNode | ObjectNode | NativeNode | StructNode):
            found.append(node.value)
    needed = dict.fromkeys((*found, *origins.values()))
    values = tuple(value for value in needed if value and not isinstance(value, Const))
    loose = frozenset(origins.values()).difference(found)
    return SnapshotState(frames, heap, values, origins, loose)
