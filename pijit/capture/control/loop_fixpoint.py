"""A loop's fixed point: optimistic iteration, which widens the header until each back edge fits.

The first try assumes that the loop changes only the variables that it stores. If a back edge brings
a value that the header cannot hold, the loop's plan is widened, all that was emitted from that
header on is thrown away, and it is captured again. A back edge of another structure opens another
version of the header, which peels the loop.

    total = 0.0              first try:   b1(%total: float64, %i)          total is a Python float
    for i in range(n):       back edge:   total is a np.float64, and does not fit
        total += x[i]        second try:  b1(%total: float64, %tag: bool, %i)

It is sound because the try that is kept has checked every back edge against what the header
assumed. It ends because plans only widen, in a lattice of finite height, and versions are limited.
A failed try teaches all that its back edges show. If a loop around it, or the whole graph, is to be
captured again in any case, it is neither repeated nor peeled: capture goes on from its exits, to
learn from what follows.
Trip counts play no part: only the interpreter unrolls, and only short loops over known items.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import NamedTuple

from pijit.bytecode.cfg import Region, flow
from pijit.bytecode.instructions import Opcode
from pijit.capture.control.join import (
    Flat,
    Leaf,
    box_variables,
    common,
    connect,
    differing_variables,
    flatten,
    keep_shared_values,
    merge,
    most_versions,
    planned_slot,
    variable_at,
    widen,
    widen_leaf,
    with_parameters,
)
from pijit.capture.control.mixing import MOST_UNMIXED_VERSIONS, Path, mix_numbers, paths_to_mix
from pijit.capture.control.placeholders import placeholders_for
from pijit.capture.cost_model import iterations
from pijit.capture.fuel import MOST_VERSIONS
from pijit.capture.observable.dead_variables import cells_of
from pijit.capture.observable.lifetimes import is_better_kept, needs_remains, remains
from pijit.capture.restart_plans import LoopPlan
from pijit.capture.state import ENTRIES, ITEMS, OWNERS, WORLD, Checkpoint, Frame, State
from pijit.capture.tracer import Tracer
from pijit.capture.values.item_plans import CONTAINERS, admit
from pijit.capture.values.layouts import Slot
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import Compound, ObjectNode, ValueNode, reachable
from pijit.errors import Reason
from pijit.ir import edit
from pijit.ir.graph import Block, Exit, Op
from pijit.ir.types import Array
from pijit.profiling.profile import Speculation
from pijit.records import dataclass

# So many iterations that each nest objects deeper are taken for a chain, as in `node = Node(node)`.
_ENDLESS_GROWTH = 3
# A body of so many instructions is worth some trouble to capture only once.
_LONG_BODY = 200


@dataclass(eq=False)
class _Version:
    """The loop as compiled for one structure. `entry` is the state that it was made from.

    `anchor` deoptimises to before the loop, for checks that a pass hoists out of it.
    `growth` counts the iterations in a row, up to this version, that each nested objects deeper.
    """

    entry: Flat
    slots: list[Slot | None]
    block: Block
    written: frozenset[object]
    checkpoint: Checkpoint | None
    anchor: Exit | None
    safepoint: Exit | None
    growth: int
    before: _Progress
    first_fact: int
    variables: dict[str, ValueNode]


class _Progress(NamedTuple):
    """How far a try had come, and a function that throws away what was emitted since."""

    versions: dict[object, _Version]
    waiting: list[tuple[State, _Version | None]]
    closed: list[_Version]
    undo: Callable[[], None]


@dataclass
class LoopCapture:
    """`enter` readies an arrival. `run_iteration` captures the body, and gives its back edges.

    `waiting` are the states at the header, each with the version that it is a back edge of.
    The versions that a back edge goes to are `closed`. A try `is_stale` once the plan gives the
    header another structure.
    """

    t: Tracer
    region: Region
    plan: LoopPlan
    enter: Callable[[State], None]
    run_iteration: Callable[[list[State]], list[State]]
    savepoint: Callable[[Sequence[State]], Callable[[], None]]
    versions: dict[object, _Version] = field(default_factory=dict)
    waiting: list[tuple[State, _Version | None]] = field(default_factory=list)
    closed: list[_Version] = field(default_factory=list)
    is_stale: bool = False

    def run(self, arrivals: list[State]) -> None:
        t, undo = self.t, self.savepoint(arrivals)
        self.first_drop, self.enclosing = t.retention.drops, list(t.loops)
        if t.fuel.is_partial and not t.is_differentiating:
            self._expect_the_usual(arrivals[0].frame)
        t.loops.append(self)
        try:
            while not (self._try([state.fork() for state in arrivals]) or self._is_in_vain()):
                undo()
        finally:
            t.loops.pop()
        for version in dict.fromkeys(self.closed):
            if version.anchor:
                edit.append(version.entry.state.block, _marker("anchor", version.anchor))
            if version.safepoint:
                version.block.ops.insert(0, _marker("poll", version.safepoint))
                self.t.note_safepoint(version.written)

    def _expect_the_usual(self, frame: Frame) -> None:
        """A part of a large program works on real objects. So its first try does not assume that
        the loop leaves their attributes alone, or that its dead variables hold nothing."""
        plan, block_of = self.plan, flow(frame.decoded).block_of
        plan.written |= self.t.fuel.stored
        plan.retired |= self.region.stored - frame.live() - cells_of(frame)
        if any(block_of[n] in self.region.blocks for n in self.t.fuel.outward_calls(frame.decoded)):
            plan.written |= {WORLD, OWNERS, ITEMS, ENTRIES}

    def _is_in_vain(self) -> bool:
        """Whether all this is to be thrown away. If so, it is made sure that it will be."""
        t, plan = self.t, self.plan
        if t.will_restart(self.first_drop):
            t.plans.is_stale = True
            return True
        if any(recursion.is_stale for recursion in t.recursions):
            return True
        for outer in self.enclosing:
            known, lowered = outer.current.written, plan.lowered - outer.plan.lowered
            sites = (ref.site for ref in outer.current.entry.refs)
            if outer.is_stale or not plan.written <= known or not lowered.isdisjoint(sites):
                outer.plan.written |= plan.written
                outer.plan.lowered |= lowered.intersection(r.site for r in outer.current.entry.refs)
                outer.is_stale = True
                return True
        return False

    def _try(self, arrivals: list[State]) -> bool:
        t = self.t
        self.versions, self.closed, self.is_stale = {}, [], False
        for state in arrivals:
            self.enter(state)
        self.waiting = [(state, None) for state in merge(t, arrivals)]
        # Any version may be entered from any other, so each knows only what every arrival knew.
        # A recursive call in the loop would come back without them.
        self.boxes = {} if t.recursions else common([state.boxes for state, _ in self.waiting])
        self.decided = common([state.decided for state, _ in self.waiting])
        while self.waiting:
            state, source = self.waiting.pop(0)
            if self.is_stale and source is None:
                continue
            self._prepare(state)
            flat = flatten(t, state)
            grows = source is not None and flat.depth > source.entry.depth
            growth = source.growth + 1 if source and grows else 0
            if self.is_stale:
                self._learn(source, flat)
            elif flat.structure in self.versions:
                self._close(flat, self.versions[flat.structure], is_back_edge=source is not None)
            elif (
                self._found_growth(source, flat)
                or self._found_vacancies(source, flat)
                or self._found_numbers(source, flat)
                or self._gives_up_types(flat, growth)
            ):
                self.is_stale = True
                self._learn(source, flat)
            elif source and self._is_in_vain():
                self._learn(source, flat)
            elif len(self.versions) < MOST_VERSIONS:
                self._add_version(flat, growth)
            else:
                t.abandon(state, Reason.LIMIT, f"more than {MOST_VERSIONS} versions of one loop")
        return not self.is_stale

    def _add_version(self, flat: Flat, growth: int) -> None:
        undo = self.savepoint([flat.state, *(state for state, _ in self.waiting)])
        waiting = [(state.fork(), source) for state, source in self.waiting]
        before = _Progress(dict(self.versions), waiting, list(self.closed), undo)
        version, inside = self._open(flat, growth, before)
        self.current = version
        ends = merge(self.t, self.run_iteration([inside]))
        if not self.enclosing and self._is_long(version):
            self.t.retention.preview()
        self.waiting[:0] = [(end, version) for end in ends]

    def _learn(self, source: _Version | None, back: Flat) -> None:
        """Learn from a back edge of a stale try what the next try would otherwise fail on."""
        if source is None:
            return
        plan, entry = self.plan, source.entry
        self._found_growth(source, back)
        self._found_numbers(source, back)
        plan.placeholders |= placeholders_for(self.t, entry.state, back.state)
        plan.written |= back.state.written
        plan.has_effects |= _has_effects(source, back)
        # With any other difference the edge will open a version, which may have narrower slots.
        growing = {ref for ref in entry.refs if ref.site in plan.lowered}
        growing = {ref for ref in growing if isinstance(entry.state.heap[ref], Compound)}
        differing = _all_differing(entry, back)
        for path in differing:
            held = reachable(filter(None, [variable_at(entry.state, path)]), entry.state.heap)
            is_planned = path in plan.boxed or path in plan.mixed or self._is_placed(path, entry)
            if not is_planned and growing.isdisjoint(held):
                return
        pairs = zip(entry.leaves, source.slots, strict=True)
        firsts = {first.path: (first, slot) for first, slot in pairs}
        for leaf in back.leaves:
            if leaf.path[:2] not in differing and leaf.path in firsts:
                widen_leaf(plan.slots, *firsts[leaf.path], leaf)

    def _prepare(self, state: State) -> None:
        t = self.t
        t.enter(state)
        self._retire(state)
        for ref in flatten(t, state).refs if self.plan.lowered else ():
            if ref.site in self.plan.lowered:
                lower(t, ref)
        if self.plan.boxed:
            box_variables(t, [state], self.plan.boxed)
        keep_shared_values(t, state)
        if self.plan.mixed:
            mix_numbers(t, state, self.plan.mixed)

    def _retire(self, state: State) -> None:
        """Give one form to the dead variables that the loop assigns, or else drop them."""
        t, frame = self.t, state.frame
        dead = self.region.stored - frame.live() - cells_of(frame)
        needed = {name for name in dead if needs_remains(t, state, frame, name)}
        self.is_stale |= bool(self.versions) and not needed <= self.plan.retired
        self.plan.retired |= needed
        for name in sorted(dead):
            if name not in self.plan.retired:
                frame.locals.pop(name, None)
            elif not is_better_kept(t, frame, name):
                frame.locals[name] = remains(t, frame, name)

    def _slot(self, leaf: Leaf, state: State) -> Slot | None:
        """What the loop stores, and the position of its own iterator, change without a doubt."""
        if planned := planned_slot(self.plan.slots, leaf):
            return planned
        frame, (depth, name) = state.frame, leaf.path[:2]
        if depth != len(state.frames) - 1:
            return None
        step = frame.instruction
        is_own = step.opcode is Opcode.FOR_ITER and name == len(frame.stack) - step.arg[0]
        return leaf.slot if name in self.region.stored or (is_own and leaf.is_moving) else None

    def _open(self, flat: Flat, growth: int, before: _Progress) -> tuple[_Version, State]:
        t, outside = self.t, flat.state
        slots = [self._slot(leaf, outside) for leaf in flat.leaves]
        inside = with_parameters(t, flat, slots)
        inside.boxes, inside.decided = self.boxes, self.decided
        inside.written |= self.plan.written
        inside.weight *= iterations(t)
        t.enter(outside)
        may_predicate = outside.checkpoint and t.profile.holds(Speculation.PREDICATION, t.site())
        anchor = t.exit(Reason.HOISTED) if may_predicate else None
        connect(t, flat, flat, slots, inside.block)
        # Inside a builtin or a generator, going back to before the call gives the exact error.
        is_hidden = inside.frame.in_prelude or any(frame.advances for frame in inside.frames)
        if self.plan.has_effects or not is_hidden:
            inside.checkpoint = None
        t.enter(inside)
        safepoint = t.exit(Reason.INTERRUPT) if inside.checkpoint else None
        kept = inside.checkpoint if inside.checkpoint is outside.checkpoint else None
        version = _Version(
            *(flat, slots, inside.block, inside.written, kept, anchor, safepoint, growth, before),
            *(len(t.facts), dict(inside.frame.locals)),
        )
        self.versions[flat.structure] = version
        return version, inside

    def _close(self, flat: Flat, version: _Version, is_back_edge: bool) -> None:
        """Jump to the version's header, or else widen that and capture the version again."""
        t, plan, written = self.t, self.plan, flat.state.written
        is_too_narrow = widen(plan.slots, version.entry, version.slots, flat)
        if not written <= version.written:
            plan.written |= written
            is_too_narrow = True
        if _has_effects(version, flat):
            plan.has_effects = is_too_narrow = True
        if is_too_narrow and not self._is_in_vain():
            self.is_stale = t.retention.has_dropped_shown()
            if not self.is_stale:
                self.versions, self.waiting, self.closed, undo = version.before
                undo()
                self._add_version(flatten(t, version.entry.state), version.growth)
            return
        connect(t, flat, version.entry, version.slots, version.block)
        if is_back_edge:
            self.closed.append(version)

    def _found_growth(self, source: _Version | None, flat: Flat) -> bool:
        """Find objects that an iteration materialised, and containers whose length it changed."""
        if source is None:
            return False
        known = len(self.plan.lowered)
        for ref in source.entry.refs:
            new = flat.state.heap.get(ref)
            if ref in self.t.escaped:
                if isinstance(new, ObjectNode) and ref.site not in self.plan.lowered:
                    self.t.plans.admit(ref.site, None)
                self.plan.lowered.add(ref.site)
            elif isinstance(new, Compound) and _is_resized(source.entry.state.heap[ref], new):
                admit(self.t, ref, new)
                self.plan.lowered.add(ref.site)
        return len(self.plan.lowered) > known

    def _found_vacancies(self, source: _Version | None, flat: Flat) -> bool:
        """Whether placeholders are all that the header needs to take this back edge."""
        if source is None:
            return False
        found = placeholders_for(self.t, source.entry.state, flat.state)
        paths = {(len(flat.state.frames) - 1, name) for name in found}
        is_news = not found.keys() <= self.plan.placeholders.keys()
        return is_news and _all_differing(source.entry, flat) <= paths

    def _is_long(self, version: _Version) -> bool:
        return len(self.t.facts) - version.first_fact > _LONG_BODY

    def _found_numbers(self, source: _Version | None, flat: Flat) -> bool:
        """Plan to mix a variable such as a time that starts at 0, if that spares a long body its
        peeling. One that meets an array is left, since a branch on its class would stop fusion."""
        if source is None or self.t.is_differentiating or not self._is_long(source):
            return False
        paths = paths_to_mix([source.entry.state, flat.state], is_eager=True) - self.plan.mixed
        if not paths or not _all_differing(source.entry, flat) <= paths | self._retired(flat):
            return False
        nodes = [source.variables.get(str(path[1])) for path in paths]
        for fact in self.t.facts[source.first_fact :]:
            values = (value for op in fact.ops for value in (*op.operands, *op.results))
            if any(each in nodes for each in fact.inputs):
                if any(isinstance(value.type, Array) for value in values):
                    return False
                nodes += fact.outputs if fact.opcode is Opcode.APPLY else ()
        self.plan.mixed |= paths
        return True

    def _retired(self, flat: Flat) -> set[Path]:
        frame = flat.state.frame
        return {(len(flat.state.frames) - 1, name) for name in self.region.stored - frame.live()}

    def _is_placed(self, path: Path, entry: Flat) -> bool:
        """Whether the next try will give the variable its form on entry."""
        planned = self.plan.placeholders.keys() | self.plan.retired
        return path[0] == len(entry.state.frames) - 1 and path[1] in planned

    def _gives_up_types(self, flat: Flat, growth: int) -> bool:
        """Plan to mix or box the variables that differ, if there would be too many versions."""
        if len(self.versions) >= MOST_UNMIXED_VERSIONS and not self.t.is_differentiating:
            states = [flat.state, *(version.entry.state for version in self.versions.values())]
            if numbers := paths_to_mix(states) - self.plan.mixed:
                self.plan.mixed |= numbers
                return True
        flats = [flat, *(version.entry for version in self.versions.values())]
        if len(self.versions) < most_versions(self.t, flats) and growth < _ENDLESS_GROWTH:
            return False
        paths = differing_variables(flats)
        is_news = not paths <= self.plan.boxed
        self.plan.boxed |= paths
        return is_news


def _all_differing(a: Flat, b: Flat) -> set[Path]:
    """The variables that have another structure in each, or that only one has."""
    return differing_variables([a, b]) | (a.variables.keys() ^ b.variables.keys())


def _has_effects(version: _Version, back: Flat) -> bool:
    """Whether an iteration has passed an effect, though its exits go back to before the loop."""
    return version.checkpoint is not None and back.state.checkpoint is not version.checkpoint


def _is_resized(old: ValueNode, new: Compound) -> bool:
    """A dict whose keys are all strings stays virtual, as a record."""
    assert isinstance(old, Compound)
    is_record = isinstance(new.data, tuple) and all(type(key) is str for key in new.data)
    has_changed = (len(old.parts), old.data) != (len(new.parts), new.data)
    return old.kind in CONTAINERS and has_changed and not is_record


def _marker(name: str, exit: Exit) -> Op:
    return Op(name, (), exit=exit, where=exit.where)
