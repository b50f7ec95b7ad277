"""A loop's fixed point: optimistic iteration, which widens the header until each back edge fits.

The first try assumes that the loop changes only the variables that it stores. If a back edge brings
a value that the header cannot hold, the loop's plan is widened, all that was emitted is thrown
away, and the loop is captured again. A back edge of another structure opens another version of the
header, which peels the loop.

    total = 0.0              first try:   b1(%total: float64, %i)          total is a Python float
    for i in range(n):       back edge:   total is a np.float64, and does not fit
        total += x[i]        second try:  b1(%total: float64, %tag: bool, %i)

It is sound because the try that is kept has checked every back edge against what the header
assumed. It ends because plans only widen, in a lattice of finite height, and versions are limited.
Trip counts play no part: only the interpreter unrolls, and only short loops over known items.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from pijit.bytecode.cfg import Region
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
    planned_slot,
    widen,
    with_parameters,
)
from pijit.capture.fuel import MOST_VERSIONS
from pijit.capture.observable.lifetimes import cells_of, needs_remains, remains
from pijit.capture.restart_plans import LoopPlan
from pijit.capture.state import Checkpoint, State
from pijit.capture.tracer import Tracer
from pijit.capture.values.layouts import Slot
from pijit.capture.values.native_containers import CONTAINERS, admit, lower
from pijit.capture.values.nodes import Compound, ValueNode
from pijit.errors import Reason
from pijit.ir import edit
from pijit.ir.graph import Block, Exit, Op
from pijit.profiling.profile import Speculation

# How many times its surroundings a loop's body is guessed to run: enough that a loop which gains
# outweighs any opaque calls around it.
_ITERATIONS = 1000
# So many iterations that each nest objects deeper are taken for a chain, as in `node = Node(node)`.
_ENDLESS_GROWTH = 3


@dataclass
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
    is_closed: bool = False
    growth: int = 0


@dataclass
class LoopCapture:
    """One try at a loop. `run_iteration` captures its body, and gives its back edges' states."""

    t: Tracer
    region: Region
    plan: LoopPlan
    run_iteration: Callable[[list[State]], list[State]]
    versions: dict[object, _Version] = field(default_factory=dict)
    is_stale: bool = False

    def run(self, arrivals: list[State]) -> bool:
        """False if the plan had to be widened, so that all that was emitted must be thrown away."""
        t = self.t
        waiting: list[tuple[State, _Version | None]] = [(s, None) for s in merge(t, arrivals)]
        # Any version may be entered from any other, so each knows only what every arrival knew.
        # A recursive call in the loop would come back without them.
        self.boxes = {} if self.t.recursions else common([state.boxes for state, _ in waiting])
        self.decided = common([state.decided for state, _ in waiting])
        while waiting and not self.is_stale:
            state, source = waiting.pop(0)
            self._prepare(state)
            if self.is_stale:
                break
            flat = flatten(t, state)
            grows = source is not None and flat.depth > source.entry.depth
            growth = source.growth + 1 if source and grows else 0
            if flat.structure in self.versions:
                self._close(flat, self.versions[flat.structure], is_back_edge=source is not None)
            elif self._found_growth(source, flat) or self._gives_up_types(flat, growth):
                self.is_stale = True
            elif len(self.versions) < MOST_VERSIONS:
                version, inside = self._open(flat)
                version.growth = growth
                ends = merge(t, self.run_iteration([inside]))
                waiting[:0] = [(end, version) for end in ends]
            else:
                t.abandon(state, Reason.LIMIT, f"more than {MOST_VERSIONS} versions of one loop")
        return not self.is_stale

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

    def _retire(self, state: State) -> None:
        """Give one form to the dead variables that the loop assigns, or else drop them."""
        t, frame = self.t, state.frame
        dead = self.region.stored - frame.live() - cells_of(frame)
        needed = {name for name in dead if needs_remains(t, state, frame, name)}
        self.is_stale |= bool(self.versions) and not needed <= self.plan.retired
        self.plan.retired |= needed
        for name in sorted(dead):
            if name in self.plan.retired:
                frame.locals[name] = remains(t, frame, name)
            else:
                frame.locals.pop(name, None)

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

    def _open(self, flat: Flat) -> tuple[_Version, State]:
        t, outside = self.t, flat.state
        slots = [self._slot(leaf, outside) for leaf in flat.leaves]
        inside = with_parameters(t, flat, slots)
        inside.boxes, inside.decided = self.boxes, self.decided
        inside.written |= self.plan.written
        inside.weight *= _ITERATIONS
        t.enter(outside)
        may_predicate = outside.checkpoint and t.profile.holds(Speculation.PREDICATION, t.site())
        anchor = t.exit(Reason.HOISTED) if may_predicate else None
        connect(t, flat, flat, slots, inside.block)
        # Inside a builtin or a generator, going back to before the call gives the exact error.
        is_hidden = inside.frame.in_prelude or any(frame.generator for frame in inside.frames)
        if self.plan.has_effects or not is_hidden:
            inside.checkpoint = None
        t.enter(inside)
        safepoint = t.exit(Reason.INTERRUPT) if inside.checkpoint else None
        kept = inside.checkpoint if inside.checkpoint is outside.checkpoint else None
        version = _Version(flat, slots, inside.block, inside.written, kept, anchor, safepoint)
        self.versions[flat.structure] = version
        return version, inside

    def _close(self, flat: Flat, version: _Version, is_back_edge: bool) -> None:
        plan, state = self.plan, flat.state
        self.is_stale |= widen(plan.slots, version.entry, version.slots, flat)
        if not state.written <= version.written:
            plan.written |= state.written
            self.is_stale = True
        if version.checkpoint and state.checkpoint is not version.checkpoint:
            plan.has_effects = self.is_stale = True
        if self.is_stale:
            return
        connect(self.t, flat, version.entry, version.slots, version.block)
        if is_back_edge and not version.is_closed:
            version.is_closed = True
            if version.anchor:
                edit.append(version.entry.state.block, _marker("anchor", version.anchor))
            if version.safepoint:
                version.block.ops.insert(0, _marker("poll", version.safepoint))
                self.t.note_safepoint(version.written)

    def _found_growth(self, source: _Version | None, flat: Flat) -> bool:
        """Find objects that an iteration materialised, and containers whose length it changed."""
        if source is None:
            return False
        known = len(self.plan.lowered)
        for ref in source.entry.refs:
            new = flat.state.heap.get(ref)
            if ref in self.t.escaped:
                self.plan.lowered.add(ref.site)
            elif isinstance(new, Compound) and _is_resized(source.entry.state.heap[ref], new):
                admit(self.t, ref, new)
                self.plan.lowered.add(ref.site)
        return len(self.plan.lowered) > known

    def _gives_up_types(self, flat: Flat, growth: int) -> bool:
        """Plan to box the variables that differ, if there are or will be too many versions."""
        if len(self.versions) < self.t.fuel.versions and growth < _ENDLESS_GROWTH:
            return False
        paths = differing_variables([flat, *(version.entry for version in self.versions.values())])
        is_news = not paths <= self.plan.boxed
        self.plan.boxed |= paths
        return is_news


def _is_resized(old: ValueNode, new: Compound) -> bool:
    """A dict whose keys are all strings stays virtual, as a record."""
    assert isinstance(old, Compound)
    is_record = isinstance(new.data, tuple) and all(type(key) is str for key in new.data)
    has_changed = (len(old.parts), old.data) != (len(new.parts), new.data)
    return old.kind in CONTAINERS and has_changed and not is_record


def _marker(name: str, exit: Exit) -> Op:
    return Op(name, (), exit=exit, where=exit.where)
