"""Joins of abstract states, which is SSA construction with basic-block versioning.

A state is flattened into its structure (which virtual objects it holds, and how they nest) and its
leaves (numbers, arrays and real objects). States of one structure become one block, with a
parameter for each leaf that differs. Other structures get versions of their own, up to a limit,
beyond which containers are lowered and then variables are boxed until the states agree.

    p = (a, 1) if c else (b, 1)      b1():  jump b3(%a)
                                     b2():  jump b3(%b)
                                     b3(%p0):            p is the virtual tuple (%p0, 1)

It is sound because a parameter's slot is the join of its incoming slots, and a decided condition
or a boxed object is kept only if every incoming edge has it. Dead variables are left out, unless
`capture/observable/dead_variables.py` keeps them.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from pijit.capture.control.mixing import Path, mix_numbers, paths_to_mix
from pijit.capture.fuel import MOST_VERSIONS, Work
from pijit.capture.observable.lifetimes import retire_differing
from pijit.capture.observable.origins import NO_ORIGIN, origin_of, sort_of, with_known_origin
from pijit.capture.observable.view_identity import held_twice, keep_identities
from pijit.capture.state import NULL, Frame, State
from pijit.capture.tracer import Tracer
from pijit.capture.values import unions
from pijit.capture.values.escape import is_view
from pijit.capture.values.item_plans import CONTAINERS, admit
from pijit.capture.values.layouts import ORIGIN, Slot, is_same_leaf, slot_of
from pijit.capture.values.native_containers import keep_out_nan, keep_shared_tuples, lower
from pijit.capture.values.nodes import (
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    ValueNode,
    parts_of,
)
from pijit.deopt.kinds import BY_VALUE, METHOD, Same, Suspended
from pijit.errors import Reason
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.records import dataclass


@functools.cache
def _with_origin(number: Slot) -> Slot:
    return replace(number, has_origin=True)


@dataclass(frozen=True, eq=False)
class Leaf:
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
        self, t: Tracer, state: State, change: Callable[[Leaf], ValueNode] | None = None
    ) -> None:
        self.state, self.change = state, change
        self.retention, self.origins, self.slots, self.fuel = (
            t.retention,
            t.origins,
            t.slots,
            t.fuel,
        )
        self.numbers: dict[Ref, int] = {}
        self.heap: dict[Ref, ValueNode] = {}
        self.variables: dict[Path, Hashable] = {}
        self.leaves: list[Leaf] = []
        self.depth = 0

    def frames(self) -> list[Frame]:
        kept = self.retention.variables(self.state.frames, self.state.heap)
        frames = [self._frame(n, frame, kept[n]) for n, frame in enumerate(self.state.frames)]
        self.fuel.charge(Work.VISIT, len(self.leaves) + len(self.variables))
        return frames

    def _frame(self, depth: int, frame: Frame, kept: dict[str, ValueNode]) -> Frame:
        variables = {name: self._variable((depth, name), kept[name]) for name in sorted(kept)}
        stack = [self._variable((depth, index), node) for index, node in enumerate(frame.stack)]
        return frame.holding(variables, stack)

    def _variable(self, path: Path, node: ValueNode) -> ValueNode:
        node, self.variables[path] = self._node(path, node, False)
        return node

    def _node(self, path: Path, node: ValueNode, is_moving: bool) -> tuple[ValueNode, Hashable]:
        if isinstance(node, Ref):
            ref, node = node, self.state.heap[node]
            if ref in self.numbers:
                return ref, self.numbers[ref]
            if isinstance(node, Compound):
                self.numbers[ref], self.depth = len(self.numbers), max(self.depth, len(path))
                self.heap[ref], structure = self._compound(path, node)
                return ref, ("new", structure)
        if isinstance(node, Compound):
            return self._compound(path, node)
        if slot := self.slots.get(node) or self.slots.setdefault(node, slot_of(node)):
            return self._leaf(path, node, slot, is_moving), slot.family
        assert isinstance(node, Constant)
        return node, Same(node.value)

    def _leaf(self, path: Path, node: ValueNode, slot: Slot, is_moving: bool) -> ValueNode:
        known = node
        if slot.scalar_class and self.origins.is_followed(node, self.state.boxes):
            known, slot = with_known_origin(node, self.state.boxes), _with_origin(slot)
        self.leaves.append(leaf := Leaf(path, known, slot, is_moving))
        changed = self.change(leaf) if self.change else known
        return node if changed is known else changed

    def _compound(self, path: Path, node: Compound) -> tuple[ValueNode, Hashable]:
        """The origin of one that is not on the heap is a leaf, after its parts."""
        moving, found, structures = node.kind.moving, [], [node.kind, node.data]
        for position, part in enumerate(node.parts):
            part, inner = self._node((*path, position), part, position in moving)
            found.append(part)
            structures.append(inner)
        parts, structure = tuple(found), tuple(structures)
        origin = origin_of(node, self.state.boxes)
        if node.kind in BY_VALUE:
            held = ObjectNode(origin or NO_ORIGIN)
            changed = self._leaf((*path, "origin"), held, ORIGIN, False)
            if changed is not held and isinstance(changed, ObjectNode):
                return Compound(node.kind, parts, node.data, None, changed.value), structure
        if parts == node.parts:
            return node, structure
        return Compound(node.kind, parts, node.data, None, origin), structure


def flatten(t: Tracer, state: State) -> Flat:
    walk = _Walk(t, state)
    walk.frames()
    structure = state.frame.index, *walk.variables.items()
    return Flat(state, structure, walk.variables, walk.leaves, list(walk.numbers), walk.depth)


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
        if isinstance(leaf.node, ObjectNode):
            t.inputs.note_schema(values[0], t.inputs.schemas.get(leaf.node.value))
        return node

    walk = _Walk(t, flat.state, change)
    return replace(flat.state, frames=walk.frames(), heap=walk.heap, block=block)


def connect(t: Tracer, flat: Flat, model: Flat, slots: Sequence[Slot | None], block: Block) -> None:
    """Jump to the block that was made from the model."""
    arguments: list[Value] = []
    views: set[Value] = set()
    for leaf, first, slot in zip(flat.leaves, model.leaves, slots, strict=True):
        if slot and is_view(leaf.node, t.merged_views):
            t.merged_views.add(block.parameters[len(arguments)])
            views.add(leaf.node.value)
        arguments += slot.values(leaf.node) if slot else ()
        if isinstance(leaf.node, NativeNode) and isinstance(first.node, NativeNode):
            t.plans.unite(leaf.node.site, first.node.site)
    if views:
        t.copies_views |= not views.isdisjoint(held_twice(t, (leaf.node for leaf in flat.leaves)))
    t.origins.copies_floats = t.origins.copies_floats or bool(_floats_held_twice(flat.leaves))
    flat.state.block.ops.append(Op("jump", ()))
    flat.state.block.edges = [Edge(block, tuple(arguments))]


def planned_slot(plan: dict[Hashable, Slot], leaf: Leaf) -> Slot | None:
    """The leaf's parameter at the header of a loop or a recursion, if it is known to need one."""
    planned = plan.get((leaf.path, leaf.slot.family))
    return planned.join(leaf.slot) if planned else None


def widen(
    plan: dict[Hashable, Slot], entry: Flat, slots: Sequence[Slot | None], back: Flat
) -> bool:
    """Plan a wider parameter for each leaf of a back edge that does not fit the header.

    Gives whether there was one, in which case the header must be captured again.
    """
    triples = zip(entry.leaves, slots, back.leaves, strict=True)
    return any([widen_leaf(plan, *triple) for triple in triples])


def widen_leaf(plan: dict[Hashable, Slot], first: Leaf, slot: Slot | None, leaf: Leaf) -> bool:
    wanted = (slot or first.slot).join(leaf.slot)
    if wanted == slot if slot else is_same_leaf(leaf.node, first.node):
        return False
    key = leaf.path, leaf.slot.family
    plan[key] = plan.get(key, wanted).join(wanted)
    return True


def _floats_held_twice(leaves: Sequence[Leaf]) -> list[ValueNode]:
    counts = collections.Counter(leaf.node for leaf in leaves if isinstance(leaf.node, NumberNode))
    return [node for node, count in counts.items() if count > 1 and sort_of(node) is float]


def keep_shared_values(t: Tracer, state: State) -> None:
    """A merge may part two copies of a tuple, a view or a NaN. Prevent that, if it is planned."""
    if t.plans.shared and not state.is_differentiating:
        t.enter(state)
        keep_shared_tuples(t)
    if t.plans.copied_views_are_real or t.plans.seeks_floats:
        t.enter(state)
        leaves = flatten(t, state).leaves
        keep_out_nan(t, _floats_held_twice(leaves))
        if t.plans.copied_views_are_real:
            state.shown += held_twice(t, (leaf.node for leaf in leaves))
            keep_identities(t)


def common(mappings: Sequence[Any]) -> dict[Any, Any]:
    first, *others = mappings
    return {k: v for k, v in first.items() if all(other.get(k) is v for other in others)}


def _join(t: Tracer, flats: Sequence[Flat]) -> State:
    slots: list[Slot | None] = []
    for first, *others in zip(*(flat.leaves for flat in flats), strict=True):
        if all(first.node is o.node or is_same_leaf(first.node, o.node) for o in others):
            slots.append(None)
        else:
            slots.append(functools.reduce(Slot.join, (leaf.slot for leaf in others), first.slot))
    merged = with_parameters(t, flats[0], slots)
    states = [flat.state for flat in flats]
    for flat in flats:
        connect(t, flat, flats[0], slots, merged.block)
    merged.written = frozenset().union(*(state.written for state in states))
    merged.decided = common([state.decided for state in states])
    merged.boxes = common([state.boxes for state in states])
    merged.weight = sum(state.weight for state in states)
    if any(state.checkpoint is not merged.checkpoint for state in states):
        merged.checkpoint = None
    return merged


def _grouped(t: Tracer, states: Sequence[State]) -> list[list[Flat]]:
    groups: dict[Hashable, list[Flat]] = {}
    for state in states:
        flat = flatten(t, state)
        groups.setdefault(flat.structure, []).append(flat)
    return list(groups.values())


def most_versions(t: Tracer, flats: Sequence[Flat]) -> int:
    """Of one block, before variables are boxed. A generator needs one for each place at which it
    waits, and could not be boxed without being real from the start. A method that is about to be
    called needs one for each class, and could not be inlined once it was boxed."""

    def places(flat: Flat) -> Hashable:
        held = (getattr(flat.state.heap[ref], "data", None) for ref in flat.refs)
        stacked = (parts_of(node, METHOD) for frame in flat.state.frames for node in frame.stack)
        owners = (flat.state.class_of(parts[1]) for parts in stacked if parts)
        return *owners, *((each.code, each.index) for each in held if isinstance(each, Suspended))

    return min(t.fuel.versions - 1 + len(set(map(places, flats))), MOST_VERSIONS)


def merge(t: Tracer, states: Sequence[State]) -> list[State]:
    """One state for each structure among these, after making them more alike if there are many."""
    if len(states) < 2:
        return list(states)
    retire_differing(t, states)
    for state in states:
        keep_shared_values(t, state)
    groups = _grouped(t, states)
    if len(groups) > 1 and (paths := paths_to_mix([group[0].state for group in groups])):
        for state in states:
            mix_numbers(t, state, paths)
        groups = _grouped(t, states)
    for coarsen in (_lower_containers, box_variables):
        if len(groups) > most_versions(t, [group[0] for group in groups]):
            flats = [flat for group in groups for flat in group]
            coarsen(t, [flat.state for flat in flats], differing_variables(flats))
            groups = _grouped(t, states)
    for flat in (flat for group in groups[MOST_VERSIONS:] for flat in group):
        t.abandon(flat.state, Reason.LIMIT, f"more than {MOST_VERSIONS} versions of one block")
    return [_join(t, g) if len(g) > 1 else g[0].state for g in groups[:MOST_VERSIONS]]


def differing_variables(flats: Sequence[Flat]) -> set[Path]:
    first = flats[0].variables
    others = (each for flat in flats for each in flat.variables.items())
    return {path for path, structure in others if first.get(path, structure) != structure}


def variable_at(state: State, path: Path) -> ValueNode | None:
    depth, key = path
    assert isinstance(depth, int)
    frame = state.frames[depth]
    return frame.stack[key] if isinstance(key, int) else frame.locals.get(str(key))


def _lower_containers(t: Tracer, states: Sequence[State], paths: set[Path]) -> None:
    found = []
    for state, path in itertools.product(states, sorted(paths, key=str)):
        ref = variable_at(state, path)
        if isinstance(ref, Ref) and getattr(state.heap[ref], "kind", None) in CONTAINERS:
            t.enter(state)
            admit(t, ref, state.heap[ref])
            found.append((state, ref))
    for state, ref in found:
        t.enter(state)
        lower(t, ref)


def box_variables(t: Tracer, states: Sequence[State], paths: set[Path]) -> None:
    """Make each of these variables a union."""
    for state in states:
        t.enter(state)
        state.frames = [frame.copy() for frame in state.frames]
        for path in sorted(paths, key=str):
            if (node := variable_at(state, path)) is not None and node is not NULL:
                frame, boxed = state.frames[path[0]], unions.widen(t, node)  # type: ignore[call-overload]
                (frame.stack if isinstance(path[1], int) else frame.locals)[path[1]] = boxed
