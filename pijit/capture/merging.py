"""Joins the states that reach one point. A fact holds there only if it holds on every way in."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pijit.capture.boxing import box, is_view
from pijit.capture.classes import PLAIN_CLASSES
from pijit.capture.decode import Decoded
from pijit.capture.effort import MOST_VERSIONS
from pijit.capture.instructions import Opcode
from pijit.capture.nodes import (
    TUPLE,
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    Ref,
    Same,
    ValueNode,
)
from pijit.capture.slots import Slot, is_same_leaf, slot_of
from pijit.capture.state import NULL, Frame, State
from pijit.capture.storage import CONTAINERS, admit, lower
from pijit.capture.tracer import Leave, Tracer
from pijit.capture.views import held_twice, keep_identities
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Block, Const, Edge, Op, Value

Path = tuple[Hashable, ...]


class Leaf(NamedTuple):
    path: Path
    node: ValueNode
    slot: Slot
    is_moving: bool = False


@dataclass(frozen=True)
class Flat:
    """A state as its structure, and the leaves that may differ between states of that structure."""

    state: State
    structure: Hashable
    variables: dict[Path, Hashable]
    leaves: list[Leaf]
    refs: list[Ref]
    depth: int  # the length of the longest path to an object


class _Walk:
    """Visits all that a state's live variables reach, in an order that only structure decides."""

    def __init__(
        self, state: State, keeps: set[tuple[int, str]], change: Callable[[Leaf], ValueNode]
    ) -> None:
        self.state, self.keeps, self.change = state, keeps, change
        self.numbers: dict[Ref, int] = {}
        self.heap: dict[Ref, ValueNode] = {}
        self.variables: dict[Path, Hashable] = {}
        self.tuples: dict[Compound, tuple[int, tuple[ValueNode, Hashable]]] = {}
        self.depth = 0
        self.compares_identity = _compares_identity(state.frame.decoded)

    def frames(self) -> list[Frame]:
        return [self._frame(depth, frame) for depth, frame in enumerate(self.state.frames)]

    def _frame(self, depth: int, frame: Frame) -> Frame:
        live, variables = frame.live(), {}
        kept = {name for code, name in self.keeps if code == id(frame.code) and frame.index}
        for name in sorted(frame.locals.keys() | kept):
            node = frame.locals.get(name)
            if name not in live:
                if name not in kept:
                    continue
                held = node and self.state.view(node)
                node = ObjectNode(
                    held.value if isinstance(held, ObjectNode) else constant_object(None)
                )
            if node is not None:
                variables[name] = self._variable((depth, name), node)
        stack = [self._variable((depth, index), node) for index, node in enumerate(frame.stack)]
        if frame.generator:
            self.numbers[frame.generator] = len(self.numbers)
            self.heap.setdefault(frame.generator, self.state.heap[frame.generator])
        return frame.holding(variables, stack)

    def _variable(self, path: Path, node: ValueNode) -> ValueNode:
        node, self.variables[path] = self._node(path, node, False)
        return node

    def _node(self, path: Path, node: ValueNode, is_moving: bool) -> tuple[ValueNode, Hashable]:
        if isinstance(node, Ref) and isinstance(self.state.heap[node], Compound):
            if node in self.numbers:
                return node, self.numbers[node]
            self.numbers[node], self.depth = len(self.numbers), max(self.depth, len(path))
            self.heap[node], structure = self._node(path, self.state.heap[node], False)
            return node, ("new", structure)
        node = self.state.view(node)
        if isinstance(node, Compound) and node.kind is TUPLE and self.compares_identity:
            if node not in self.tuples:
                self.tuples[node] = len(self.tuples), self._compound(path, node)
            number, (changed, structure) = self.tuples[node]
            origin = Same(node.origin.value) if isinstance(node.origin, Const) else node.origin
            return changed, (number, origin, structure)
        if isinstance(node, Compound):
            return self._compound(path, node)
        if slot := slot_of(node):
            return self.change(Leaf(path, node, slot, is_moving)), slot.family
        assert isinstance(node, Constant)
        return node, Same(node.value)

    def _compound(self, path: Path, node: Compound) -> tuple[ValueNode, Hashable]:
        moving = node.kind.moving
        pairs = [self._node((*path, n), part, n in moving) for n, part in enumerate(node.parts)]
        parts = tuple(part for part, _ in pairs)
        structure = node.kind, node.data, *(structure for _, structure in pairs)
        return (node if parts == node.parts else Compound(node.kind, parts, node.data)), structure


@functools.lru_cache(maxsize=256)
def _compares_identity(decoded: Decoded) -> bool:
    """Whether `is` stands between two variables, so that which tuples are one object matters."""
    return any(
        step.opcode is Opcode.APPLY
        and step.arg[0] in (operator.is_, operator.is_not)
        and before.opcode is Opcode.LOAD_LOCAL
        for before, step in itertools.pairwise(decoded.instructions)
    )


def flatten(t: Tracer, state: State) -> Flat:
    leaves: list[Leaf] = []

    def note(leaf: Leaf) -> ValueNode:
        leaves.append(leaf)
        return leaf.node

    walk = _Walk(state, t.plans.kept, note)
    walk.frames()
    structure = state.frame.index, *walk.variables.items()
    return Flat(state, structure, walk.variables, leaves, list(walk.numbers), walk.depth)


def note_lifetime(t: Tracer, name: str, node: ValueNode) -> None:
    """A variable that holds an unknown object keeps it alive, even when it is never read again."""
    if isinstance(node, ObjectNode) and node.source is None and node.cls not in PLAIN_CLASSES:
        if node.cls not in (list, dict, set, tuple):
            t.plans.kept.add((id(t.frame.code), name))


def with_parameters(t: Tracer, flat: Flat, slots: Sequence[Slot | None]) -> State:
    """The state in a new block, where each leaf that is given a slot is a parameter."""
    block, remaining = Block(), iter(slots)

    def change(leaf: Leaf) -> ValueNode:
        if (slot := next(remaining)) is None:
            return leaf.node
        block.parameters += (values := [Value(type) for type in slot.types])
        site = leaf.slot.site
        node = (slot if slot.site is site else replace(slot, site=site)).node(iter(values))
        if isinstance(leaf.node, ObjectNode) and leaf.node.value in t.inputs.examples:
            t.inputs.examples[values[0]] = t.inputs.examples[leaf.node.value]
        return node

    walk = _Walk(flat.state, t.plans.kept, change)
    return replace(flat.state, frames=walk.frames(), heap=walk.heap, block=block)


def connect(t: Tracer, flat: Flat, model: Flat, slots: Sequence[Slot | None], block: Block) -> None:
    """Jump to the block that was made from the model."""
    arguments: list[Value] = []
    views: set[Value] = set()
    for leaf, first, slot in zip(flat.leaves, model.leaves, slots, strict=True):
        if slot and isinstance(leaf.node, ArrayNode) and is_view(t, leaf.node):
            t.merged_views.add(block.parameters[len(arguments)])
            views.add(leaf.node.value)
        arguments += slot.values(leaf.node) if slot else ()
        if isinstance(leaf.node, NativeNode) and isinstance(first.node, NativeNode):
            t.plans.unite(leaf.node.site, first.node.site)
    if views:
        t.copies_views |= not views.isdisjoint(held_twice(t, (leaf.node for leaf in flat.leaves)))
    flat.state.block.ops.append(Op("jump", ()))
    flat.state.block.edges = [Edge(block, tuple(arguments))]


def keep_shared_views(t: Tracer, state: State) -> None:
    """A view in two places gets its ndarray before a merge can part them, if that is planned."""
    if t.plans.copied_views_are_real:
        t.enter(state)
        state.shown += held_twice(t, (leaf.node for leaf in flatten(t, state).leaves))
        keep_identities(t)


def common(mappings: Sequence[Any]) -> dict[Any, Any]:
    first, *others = mappings
    return {k: v for k, v in first.items() if all(other.get(k) is v for other in others)}


def _join(t: Tracer, flats: Sequence[Flat]) -> State:
    slots: list[Slot | None] = []
    for first, *others in zip(*(flat.leaves for flat in flats), strict=True):
        slot = first.slot
        for leaf in others:
            slot = slot.join(leaf.slot)
        slots.append(None if all(is_same_leaf(first.node, o.node) for o in others) else slot)
    merged = with_parameters(t, flats[0], slots)
    states = [flat.state for flat in flats]
    _forget_origins(merged, states)
    for flat in flats:
        connect(t, flat, flats[0], slots, merged.block)
    merged.written = frozenset().union(*(state.written for state in states))
    merged.decided = common([state.decided for state in states])
    merged.boxes = common([state.boxes for state in states])
    merged.weight = sum(state.weight for state in states)
    if any(state.checkpoint is not merged.checkpoint for state in states):
        merged.checkpoint = None
    return merged


def _forget_origins(merged: State, states: Sequence[State]) -> None:
    """Equal compounds may have come from different real objects, on the different ways in."""
    origins = [{n.origin for n in s.reachable() if isinstance(n, Compound)} for s in states]
    forget_origins(merged, origins[0] - set.intersection(*origins))


def forget_origins(state: State, lost: set[Value | None]) -> None:
    def without(node: ValueNode) -> ValueNode:
        if isinstance(node, Compound) and node.origin in lost:
            return replace(node, origin=None)
        return node

    if lost := lost - {None}:
        state.rewrite(without)


def _grouped(t: Tracer, states: Sequence[State]) -> list[list[Flat]]:
    groups: dict[Hashable, list[Flat]] = {}
    for state in states:
        flat = flatten(t, state)
        groups.setdefault(flat.structure, []).append(flat)
    return list(groups.values())


def merge(t: Tracer, states: Sequence[State]) -> list[State]:
    """One state for each structure among these, after making them more alike if there are many."""
    if len(states) < 2:
        return list(states)
    for state in states:
        keep_shared_views(t, state)
    groups = _grouped(t, states)
    for coarsen in (_lower_containers, _box_variables):
        if len(groups) > t.effort.versions:
            flats = [flat for group in groups for flat in group]
            coarsen(t, flats, differing_variables(flats))
            groups = _grouped(t, states)
    for flat in (flat for group in groups[MOST_VERSIONS:] for flat in group):
        t.enter(flat.state)
        t.leave(Leave(Reason.LIMIT, f"more than {MOST_VERSIONS} versions of one block"))
    return [_join(t, g) if len(g) > 1 else g[0].state for g in groups[:MOST_VERSIONS]]


def differing_variables(flats: Sequence[Flat]) -> set[Path]:
    first = flats[0].variables
    return {
        path
        for flat in flats
        for path in flat.variables.keys() & first.keys()
        if flat.variables[path] != first[path]
    }


def _variable(state: State, path: Path) -> ValueNode | None:
    depth, key = path
    assert isinstance(depth, int)
    frame = state.frames[depth]
    return frame.stack[key] if isinstance(key, int) else frame.locals.get(str(key))


def _lower_containers(t: Tracer, flats: Sequence[Flat], paths: set[Path]) -> None:
    found = []
    for state, path in ((flat.state, path) for flat in flats for path in sorted(paths, key=str)):
        ref = _variable(state, path)
        if isinstance(ref, Ref) and getattr(state.heap[ref], "kind", None) in CONTAINERS:
            t.enter(state)
            admit(t, ref, state.heap[ref])
            found.append((state, ref))
    for state, ref in found:
        t.enter(state)
        lower(t, ref)


def _box_variables(t: Tracer, flats: Sequence[Flat], paths: set[Path]) -> None:
    for flat in flats:
        box_variables(t, flat.state, paths)


def box_variables(t: Tracer, state: State, paths: set[Path]) -> None:
    """Make each of these variables a real object of unknown class."""
    t.enter(state)
    state.frames = [frame.copy() for frame in state.frames]
    for path in sorted(paths, key=str):
        if (node := _variable(state, path)) is not None and node is not NULL:
            frame, boxed = state.frames[path[0]], ObjectNode(box(t, node))  # type: ignore[call-overload]
            (frame.stack if isinstance(path[1], int) else frame.locals)[path[1]] = boxed
