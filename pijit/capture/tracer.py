"""The context of one capture: emits ops for the current state, and forks it by replay.

A handler or library rule that needs a run-time condition calls `decide`. If the path does not know
it yet, the instruction is abandoned, a branch is emitted, and the instruction is interpreted again
on each side, where `decide` now answers. So rules are written in direct style:

    if t.decide(t.value("less", i, n)):      %2 = less %0, %1
        return load(i)                       branch %2, b1(), b2()
    return None                              b1():  %3 = load ...

Replay is sound because a handler is deterministic: it asks for the same ops in the same order, and
those from before the fork are answered from a log, not emitted twice. The stack, the virtual heap
and the set of written locations are restored first. Guards and plans are not, as they only grow.

A failed check deoptimises to the last checkpoint, and CPython repeats the work since then. So a
checkpoint is dropped after any op whose effect could be seen, and no exit may cross such an op.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from pijit.abi import ErrorMode
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Opcode
from pijit.capture import allocation_check
from pijit.capture.fuel import Fuel, Work
from pijit.capture.guards.inputs import Inputs
from pijit.capture.observable.dead_variables import Retention
from pijit.capture.observable.origin_uses import Origins
from pijit.capture.prelude.surrogates import surrogate
from pijit.capture.prelude.vectorizing import restartable, vectorized
from pijit.capture.restart_plans import Plans, RestartCapture
from pijit.capture.safepoints import Safepoints
from pijit.capture.snapshots import Snapshots, checkpoint_of
from pijit.capture.state import ENTRIES, ITEMS, WORLD, Frame, Restart, State
from pijit.capture.values.facts import ConstantInfo
from pijit.capture.values.layouts import Slot
from pijit.capture.values.nodes import (
    Compound,
    Constant,
    Definition,
    Ref,
    StructClass,
    ValueNode,
    as_number,
    number_node,
)
from pijit.errors import CompilerError, GradientError, Location, Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Const, Edge, Exit, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.structs import Struct
from pijit.ir.ops.table import Size
from pijit.ir.traits import can_warn, effect_bits, has_effect, is_fresh, stores_member
from pijit.ir.types import INT, Array
from pijit.library.protocol import Undecided, Unsupported, WillRaise, decide
from pijit.library.registry import Entry, look_up
from pijit.profiling import questions
from pijit.profiling.patterns import Pattern
from pijit.profiling.profile import Assumption, Profile, Speculation, UnknownResults
from pijit.records import dataclass
from pijit.runtime.conditions import Condition

T = TypeVar("T")

_LONG_CAPTURE = 150
_CHANGES = Effect.WRITES | Effect.WRITES_HEAP | Effect.WORLD
_ON_OBJECTS = (Effect.WRITES_HEAP | Effect.WORLD).value


class Deoptimise(Exception):  # noqa: N818
    """Ends this path with a deoptimisation. The exit learns the type of the object `learns`."""

    def __init__(
        self, reason: Reason, detail: str = "", site: Any = None, learns: Value | None = None
    ) -> None:
        self.reason, self.detail, self.site, self.learns = reason, detail, site, learns
        self.is_certain = reason.is_break or reason is Reason.LEARNED  # and not a rare event


class Declined(Exception):  # noqa: N818
    """The whole function must run in CPython."""

    def __init__(self, reason: Reason, detail: str, where: Location | None = None) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.where = reason, detail, where


@dataclass(eq=False)
class Fact(Definition):
    """A vertex of the ValueNode graph, with what is known of its last output, and its IR.

    `contents` is that output, or what it holds if it is a ref. `weight` guesses how often the
    instruction runs in each call.
    """

    arg: Any
    where: Location
    contents: ValueNode | None
    ops: Sequence[Op]
    in_prelude: bool
    weight: float

    @property
    def info(self) -> ConstantInfo | None:
        return self.contents.info if self.contents else None

    @property
    def node(self) -> ValueNode | None:
        return self.outputs[-1] if self.outputs else None


class _ReplayingBuilder(Builder):
    """`log` holds the current instruction's ops, and `born` numbers every op in order."""

    def __init__(self, t: Tracer) -> None:
        super().__init__(t.graph)
        self.t = t
        self.log: list[tuple[str, tuple[Value, ...], Op | None]] = []
        self.position = 0
        self.born: dict[Op, int] = {}
        self.safepoints = Safepoints(t.graph, t.plans, t.snapshots)

    def emit(
        self, name: str, /, *operands: Value, exit: Exit | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        t = self.t
        t.before_op(name, operands, attrs)
        if self.position == len(self.log):
            if attrs.get("errors") == "warn" and t.is_differentiating:
                exit, attrs = t.error_reporting(exit, attrs)
            if self.graph.error_mode and OPS[name].effect & _CHANGES:
                t.trap_errors()
            ops = self.block.ops
            count = len(ops)
            results = super().emit(name, *operands, exit=exit, **attrs)
            op = ops[-1] if len(ops) > count else None
            if op:
                self.born[op] = len(self.born)
                has_arrays = Array in [type(value.type) for value in (*operands, *results)]
                if has_arrays and not self.graph.has_handlers:
                    self.graph.has_handlers = t.state.is_handled
                if has_arrays and (
                    safepoint := self.safepoints.before(op, t.state, self.block, t.site)
                ):
                    ops.insert(-1, safepoint)
                self.safepoints.after(op)
            self.log.append((name, results, op))
            t.fuel.charge(Work.LIBRARY_CALL if name == "call_pure" else Work.OP)
        logged, results, _ = self.log[self.position]
        if logged != name:
            raise CompilerError(f"an instruction emitted {logged}, and {name} when replayed")
        self.position += 1
        return results


class _Attempt:
    """See `Tracer.attempt`. `refusal` is the text of the `Unsupported` that ended it."""

    __slots__ = ("_before", "_builder", "_state", "refusal")

    def __init__(self, state: State, builder: _ReplayingBuilder) -> None:
        self._state, self._builder = state, builder
        emitted = len(state.block.ops), builder.log, builder.position
        self._before = emitted, state.heap, state.boxes, state.written

    def __enter__(self) -> _Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Unsupported):
            return False
        # On Python 3.12 it would be in a cycle with the frames that hold the call's arguments.
        error.__traceback__ = None
        state, self.refusal = self._state, str(error)
        (count, log, position), state.heap, state.boxes, state.written = self._before
        del state.block.ops[count:]
        undone = slice(position, self._builder.position)
        log[undone] = [(name, results, None) for name, results, _ in log[undone]]
        return True


@dataclass(eq=False, repr=False)
class Tracer:
    """Implements the library's `Context`. With `fullgraph`, opaque Python is a graph break."""

    inputs: Inputs
    plans: Plans
    fuel: Fuel
    state: State
    fullgraph: bool
    unknown_results: UnknownResults

    def __post_init__(self) -> None:
        self.graph: Graph = self.inputs.graph
        self.graph.error_mode |= self.plans.error_mode
        self.profile: Profile = self.inputs.profile
        self.retention = Retention(self.inputs, self.plans)
        self.snapshots = Snapshots()
        self.builder = _ReplayingBuilder(self)
        self.emit, self.value = self.builder.emit, self.builder.value
        self.origins = Origins(self.plans, self.inputs.origins, self.inputs.sentinels)
        self.interpreted: dict[Decoded, set[int]] = collections.defaultdict(set)
        self.facts: list[Fact] = []
        self.escaped: set[Ref] = set()
        self.merged_views: set[Value] = set()
        self.copies_views = self.has_prelude_iterators = self.has_restarts = self.observes = False
        self.hints: dict[Hashable, tuple[Pattern, ...]] = {}
        self.assumed: set[Assumption] = set()
        # The structs that ops have been emitted for, the plans of the sites that have been read,
        # and the count of `Plans.changes` at which both were last found to stand.
        self.structs: dict[StructClass, Struct] = {}
        self.sites_read: dict[Hashable, Hashable] = {}
        self.structs_checked_at = self.plans.changes
        self.admitting: set[Ref] = set()
        self.gapless: set[Hashable] = set()  # the native dicts that are iterated by position
        self.recursions: list[Any] = []
        self.loops: list[Any] = []
        self._ordinal = 0
        self.slots: dict[ValueNode, Slot | None] = {}  # of the leaves that joins have met
        self._entries: dict[int, Entry] = {}
        self._locations: dict[Hashable, Location] = {}
        self._watched: set[Hashable] = set()

    @property
    def frame(self) -> Frame:
        return self.state.frames[-1]

    @property
    def serial(self) -> int:
        return len(self.builder.born)

    def emitted(self) -> list[Op]:
        """The ops of the current instruction so far."""
        return [op for _, _, op in self.builder.log[: self.builder.position] if op]

    def where(self) -> Location:
        for frame in reversed(self.state.frames):
            if not frame.in_prelude:
                break
        line = frame.decoded.instructions[frame.index].line
        if (found := self._locations.get(key := (frame.decoded, line, id(frame.globals)))) is None:
            code, module = frame.code, str(frame.globals.get("__name__"))
            found = self._locations[key] = Location(code.co_filename, line, code.co_name, module)
        return found

    @property
    def root(self) -> Frame:
        return self.state.frames[0]

    def look_up(self, function: Any) -> Entry:
        """As the library's, whose answer holds for the whole capture."""
        if id(function) not in self._entries:
            self._entries[id(function)] = look_up(function)
        return self._entries[id(function)]

    def site(self) -> Hashable:
        """This instruction, wherever its function is inlined. The prelude counts as its caller."""
        path = []
        for frame in reversed(self.state.frames):
            path.append((frame.decoded.name, frame.index))
            if not frame.in_prelude:
                break
        return tuple(path)

    def next_site(self) -> Hashable:
        """A site of its own for each of several things that one instruction does."""
        self._ordinal += 1
        return self.site(), self._ordinal

    def allocate(self, contents: Compound) -> Ref:
        """A new mutable virtual object, whose allocation site is this instruction."""
        return self.state.allocate(self.state.context, contents)

    def enter(self, state: State) -> None:
        """Make this the current state, at the start of an instruction."""
        self.state, self._ordinal = state, 0
        builder = self.builder
        builder.block, builder.where = state.block, self.where()
        builder.log, builder.position = [], 0
        if self.plans.has_kernel_safepoints:
            builder.safepoints.enter(state, self.serial)
        if state.checkpoint is None:
            state.checkpoint = checkpoint_of(state, self.serial)

    @property
    def can_exit(self) -> bool:
        return self.state.checkpoint is not None and not self._has_visible_effect()

    def exit(
        self, reason: Reason, detail: str = "", site: Any = None, learns: Value | None = None
    ) -> Exit:
        if self.state.checkpoint is None:
            raise self.outside_generators()
        if self._has_visible_effect():
            raise Unsupported("a check follows a write in one instruction")
        restart = self._restart() if reason is not Reason.INTERRUPT else None
        snapshot = self.snapshots.at(
            restart.checkpoint if restart else self.state.checkpoint, learns
        )
        return Exit(snapshot, reason, self.builder.where, site or self.site(), detail)

    def offer_restart(self) -> Restart | None:
        """For a frame whose exits are to come back here, unless that has been tried."""
        site, checkpoint = ("restart", self.site()), self.state.checkpoint
        if not (checkpoint and self.can_exit) or site in self.plans.real or self.is_differentiating:
            return None
        self.has_restarts = True
        return Restart(checkpoint, site)

    def _restart(self) -> Restart | None:
        if not self.has_restarts:
            return None
        return next((frame.restart for frame in self.state.frames if frame.restart), None)

    def _keep_restartable(self, restart: Restart, name: str, operands: Sequence[Value]) -> None:
        """Only what has been made since the checkpoint may be written."""
        if (effect := OPS[name].effect) & _CHANGES:
            maker = viewed(operands[0]).op if effect & _CHANGES is Effect.WRITES else None
            is_new = maker and self.builder.born.get(maker, -1) >= restart.checkpoint.serial
            if not (is_new and is_fresh(maker)):
                raise self.plans.restart_as_real(restart.site)

    def throwing_exit(self, reason: Reason, detail: str = "") -> Exit:
        """An exit that throws at this very instruction, whose operands have been popped."""
        checkpoint = checkpoint_of(self.state, self.serial)
        if checkpoint is None or (self.frame.in_prelude and self.frame.decoded.suspends):
            raise self.outside_generators()
        snapshot = self.snapshots.at(checkpoint)
        return Exit(snapshot, reason, self.builder.where, self.site(), detail)

    def outside_generators(self) -> Exception:
        """CPython cannot take over here, so the running generators must be materialised."""
        advanced = (frame.iterator for frame in self.state.frames[:-1] if frame.advances)
        sites = {ref.site for ref in advanced if isinstance(ref, Ref)}
        if not sites:
            return CompilerError(f"no snapshot can be taken at {self.where()}")
        self.plans.real |= sites
        return RestartCapture()

    def check(self, condition: Value, reason: Reason) -> None:
        known = self.decided(condition)
        if known is None:
            self.emit("check", condition, exit=self.exit(reason))
        elif not known:
            raise Deoptimise(reason)

    def before_op(self, name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> None:
        """Add the guards and checks that must precede this op."""
        if restart := self._restart():
            self._keep_restartable(restart, name, operands)
        is_handled = self.state.is_handled and allocation_check.may_allocate(name, operands)
        if is_handled and not self.is_differentiating:  # a derivative has no other way to run
            self.inputs.guards.require(Condition.MEMORY_UNLIMITED)
        if allocation := allocation_check.allocation_to_check(name, operands, attrs, is_handled):
            self.check_allocation(*allocation)
        if self.graph.error_mode and attrs.get("errors") == "warn" and not self.is_differentiating:
            if OPS[name].effect & _CHANGES or self._has_visible_effect():
                raise Unsupported("a floating-point error would come after a write")
        if name == "ufunc":
            self.inputs.guards.require(Condition.SPECIAL_ERRORS_IGNORED)

    def check_allocation(self, itemsize: int, sizes: Sequence[Size]) -> None:
        state = self.state
        # A check in a generator's callee materialises the generator, which only a handler is worth.
        in_callee = state.checkpoint is None and any(frame.advances for frame in state.frames)
        if self.inputs.is_in_one_memory and (self.can_exit or (in_callee and state.is_handled)):
            fits = allocation_check.fits_in_memory(self.builder, itemsize, sizes, state.is_handled)
            self.check(fits, Reason.MEMORY)

    def trap_errors(self) -> None:
        """Deoptimise if this instruction has so far had a floating-point error to report.

        The trap stays out of the log, since a replay may see fewer ops that can warn.
        """
        if not any(map(can_warn, self.emitted())) or self.is_differentiating:
            return
        if not self._has_visible_effect():  # or else there is a trap before that effect
            exit = self.exit(Reason.ERRSTATE)
            self.builder.block.ops.append(Op("trap", (), exit=exit, where=exit.where))

    def expect_error_mode(self, mode: ErrorMode) -> None:
        """The function is about to set this mode for itself, so all of it is compiled for that."""
        if mode & ~self.graph.error_mode:
            self.plans.error_mode |= mode
            raise RestartCapture

    def error_reporting(self, exit: Exit | None, attrs: dict[str, Any]) -> tuple[Exit | None, Any]:
        """The exit and the attributes for an op that would warn, inside a derivative.

        Where an error may raise, the op gets an exit, which `pijit.autodiff.errstate` takes over.
        """
        if self.is_in_surrogate:
            return exit, {**attrs, "errors": "ignore"}
        if exit or not self.graph.error_mode:
            return exit, attrs
        if self.can_exit:
            return self.exit(Reason.ERRSTATE), attrs
        why = "a floating-point error is raised where CPython cannot take over"
        return Exit(Snapshot(()), Reason.DERIVATIVE, self.where(), detail=why), attrs

    def decided(self, condition: Value) -> bool | None:
        if isinstance(condition, Const):
            return bool(condition.value)
        return self.state.decided.get(condition)

    def decide(self, condition: Value) -> bool:
        return decide(self, condition)

    @property
    def is_differentiating(self) -> bool:
        return self.state.is_differentiating

    @property
    def is_in_surrogate(self) -> bool:
        return any(frame.code is surrogate.__code__ for frame in self.state.frames)

    @property
    def is_vectorized(self) -> bool:
        loops = vectorized.__code__, restartable.__code__
        return any(frame.code is loop for frame in self.state.frames for loop in loops)

    def specialise(self, number: Value) -> Any | None:
        return self.inputs.specialise(number)

    def require(self, node: ValueNode, *classes: type) -> None:
        if self.state.class_of(node) not in classes:
            raise Unsupported

    def has_failed(self, reason: Reason) -> bool:
        speculations: set[Assumption] = {(self.site(), reason)}
        if reason is Reason.BOUNDS:  # once hoisted, such a check is known only by its line
            is_subscript = self.frame.instruction.opcode in (Opcode.APPLY, Opcode.STORE_ITEM)
            if is_subscript and self.profile.has_many_short_slices():
                return True
            speculations.add((self.where(), reason))
        has_failed = not speculations.isdisjoint(self.profile.failed)
        self.assumed.update(() if has_failed else speculations)
        return has_failed

    def integer(self, node: ValueNode) -> Value:
        """The node as an int64, as `__index__` would give it."""
        number = as_number(node)
        kind = number.value.dtype.kind if number else ""
        if not number or not (kind in "iu" or self.state.class_of(node) is bool):
            raise Unsupported
        if number.value.type == INT:
            return self.inputs.fixed.get(number.value, number.value)
        exit = self.exit(Reason.OVERFLOW)
        return self.value("cast", number.value, dtype=INT.dtype, errors="exit", exit=exit)

    def integer_or(self, node: ValueNode, default: int) -> ValueNode:
        """An integer argument, for which None stands for the default."""
        return Constant(default) if node.info.value is None else number_node(self.integer(node))

    def offset(self, value: Value, amount: int) -> Value:
        """A position or count, moved by an amount too small to overflow it."""
        return self.value("add", value, constant(amount))

    def note_safepoint(self, written: frozenset[Hashable]) -> None:
        self.inputs.guards.note_poll(written, not written.isdisjoint((ITEMS, ENTRIES)))
        if WORLD in written and self.is_differentiating:
            self.inputs.guards.watch_only_stable()  # a needless exit would lose the derivative

    def mark_written(self, *locations: Hashable) -> None:
        self.state.written |= frozenset(locations)
        if watched := self._watched.intersection(locations):
            self.plans.assigned |= watched
            self.restart_soon()

    def is_unwritten(self, *locations: Hashable) -> bool:
        """Whether what the guards read under these locations still holds.

        Opaque Python seldom rebinds a name, so the guards are merely run again after it. That
        will not do for a name that the captured code assigns, or any that CPython has profiled.
        """
        written = self.state.written
        if not written.isdisjoint(locations):
            return False
        if WORLD in written:
            is_assigned = not {ITEMS, ENTRIES, *self.plans.assigned}.isdisjoint(locations)
            if is_assigned or not self.profile.holds(Speculation.STABLE_GUARDS):
                return False
            if any(self.inputs.ask(questions.is_stored, n) for n in locations if type(n) is str):
                return False
            self._watched.update(locations)
        return True

    @property
    def stable(self) -> bool:
        """Whether a guard used here must also hold after each call of opaque Python."""
        return WORLD in self.state.written

    def attempt(self) -> _Attempt:
        """Undo all that a `with` block did, and go on after it, if it raises `Unsupported`."""
        return _Attempt(self.state, self.builder)

    def savepoint(self, states: Sequence[State]) -> Callable[[], None]:
        """Gives a function that throws away whatever is emitted from these states on."""
        facts, ops = len(self.facts), [(s.block, len(s.block.ops)) for s in states]
        drops = self.retention.drops
        calls = [(recursion.calls, len(recursion.calls)) for recursion in self.recursions]

        def undo() -> None:
            del self.facts[facts:]
            self.retention.forget_drops(drops)
            for made, count in calls:
                del made[count:]
            for block, count in ops:
                del block.ops[count:]
                block.edges = []

        return undo

    def restart_soon(self) -> None:
        """A plan has changed. A long capture goes on to find the other changes, and is thrown away
        at its end. Else each container would cost a walk through all that precedes it."""
        if not self.plans.defers_restarts and len(self.facts) < _LONG_CAPTURE:
            raise RestartCapture
        self.plans.is_stale = True

    def will_restart(self, drops: int | None = None) -> bool:
        """Whether what is being emitted is sure to be thrown away, going by the first `drops`."""
        return self.plans.is_stale or self.retention.has_dropped_shown(drops)

    def finish(self) -> None:
        """Once the graph is whole, fill its snapshots and review what was dropped on the way."""
        self.retention.conclude()
        if not self.will_restart():
            self.fuel.charge(Work.SNAPSHOT_VALUE, self.snapshots.fill(self.graph, self.retention))
        self.retention.review()

    def explore(self, state: State, action: Callable[[], T]) -> Iterator[tuple[State, T]]:
        """Run the action on each path through it. Paths that deoptimise give nothing."""
        waiting: list[tuple[State, list[Any]]] = [(state, [])]
        while waiting:
            state, log = waiting.pop()
            self.enter(state)
            self.builder.log = log
            before = list(state.frames[-1].stack), state.heap, state.boxes, state.written
            try:
                result = action()
                if self.graph.error_mode:
                    self.trap_errors()
            except Undecided as fork:
                state.frame.stack, state.heap, state.boxes, state.written = before
                waiting += [(side, list(log)) for side in self._fork(fork.condition)[::-1]]
            except WillRaise:
                self.deoptimise(Deoptimise(Reason.RAISE))
            except Deoptimise as why:
                if why.reason.is_break and not self._has_visible_effect():
                    # Deoptimise to this very instruction, so that an OSR entry can follow it.
                    state.frame.stack, state.heap = before[:2]
                    state.checkpoint = checkpoint_of(state, self.serial) or state.checkpoint
                self.deoptimise(why)
            else:
                if self.builder.position and self._has_visible_effect():
                    state.checkpoint = None
                yield state, result

    def deoptimise(self, why: Deoptimise) -> None:
        is_inlined = self.is_differentiating and self.profile.holds(Speculation.INLINED_DERIVATIVE)
        if is_inlined and why.is_certain and not self.fullgraph:
            raise GradientError("this derivative must be compiled by itself")
        if self.fullgraph and self.root.resumed and why.reason.is_break:
            # A side exit materialises iterators and heaps, which is no fault of the function's.
            why = Deoptimise(Reason.TYPE, "an object that CPython has taken over")
        if why.is_certain:
            self.retention.expect_inspection(self.state.frames)  # what follows is not captured
        exit = self.exit(why.reason, why.detail, why.site, why.learns)
        self.state.block.ops.append(Op("leave", (), exit=exit, where=exit.where))

    def abandon(self, state: State, reason: Reason, detail: str = "") -> None:
        """End a path with a deoptimisation, before its next instruction."""
        self.enter(state)
        self.deoptimise(Deoptimise(reason, detail))

    def _fork(self, condition: Value) -> list[State]:
        state, sides = self.state, []
        for truth in (True, False):
            side = state.fork()
            side.block, side.weight = Block(), state.weight / 2
            side.decided = {**state.decided, condition: truth}
            sides.append(side)
        state.block.ops.append(Op("branch", (condition,), where=self.builder.where))
        state.block.edges = [Edge(side.block) for side in sides]
        return sides

    def _has_visible_effect(self) -> bool:
        for _, _, op in self.builder.log[: self.builder.position]:
            if op and has_effect(op) and self._is_visible(op):
                return True
        return False

    def _is_visible(self, op: Op) -> bool:
        """Whether CPython, starting again from the checkpoint, would see this op's effect."""
        if effect_bits(op) & _ON_OBJECTS and not stores_member(op):
            return True
        if self.state.checkpoint is None:
            return False
        maker = viewed(op.operands[0]).op
        if maker is None or not is_fresh(maker):
            return True
        return self.builder.born.get(maker, -1) < self.state.checkpoint.serial
