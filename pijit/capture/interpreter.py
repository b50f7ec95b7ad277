"""The abstract interpreter: runs a frame's bytecode on ValueNodes, and emits IR as it goes.

Blocks are visited in topological order, with each loop as one unit, so a block runs once all its
incoming edges are known. Their states are joined first (`capture/control/join.py`), and a
loop is iterated to a fixed point (`capture/control/loop_fixpoint.py`). A call that is inlined runs
the callee's frame in the same way.

    def f(x, n):             b0(%0: float64, %1: int64):
        if n > 0:              %2: bool = greater %1, 0
            x = -x             branch %2, b1(), b2()
        return x + 1.0       b1():  %3 = negative %0;  jump b3(%3)
                             b2():  jump b3(%0)
                             b3(%4: float64):  %5 = add %4, 1.0 ...

It is sound because each opcode's handler either emits ops that do what CPython would, or ends the
path with a deoptimisation to an earlier instruction, from which CPython does it itself. Exception
handlers, and blocks that end in `raise`, are never captured.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from pijit.bytecode.cfg import Region, flow
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.phrases import construct_phrase
from pijit.bytecode.start import label_of
from pijit.capture import intrinsics, opcodes  # noqa: F401
from pijit.capture.calls.inlining import Invoke, call_context
from pijit.capture.calls.python_calls import recheck
from pijit.capture.containers.iterators import (
    LONGEST_UNROLLED,
    count_like_items,
    is_worth_unrolling,
)
from pijit.capture.control.join import merge
from pijit.capture.control.loop_fixpoint import LoopCapture
from pijit.capture.control.placeholders import give_placeholders, vacant_variables
from pijit.capture.control.recursion import Finished, Recursion
from pijit.capture.cost_model import weight_of
from pijit.capture.generators import closing, stacking
from pijit.capture.generators.advancing import after_step, holds_itself
from pijit.capture.generators.closing import abandoned, exit_if_abandoned
from pijit.capture.grad.call_marks import CallMarks
from pijit.capture.observable.frame_readers import expect_readers_in_handlers
from pijit.capture.observable.identity import with_origin
from pijit.capture.observable.lifetimes import Held, release_late
from pijit.capture.observable.view_identity import keep_identities
from pijit.capture.opcodes.table import HANDLERS, Finish, Jump, Outcome
from pijit.capture.restart_plans import LoopPlan, RecursionPlan, RestartCapture
from pijit.capture.state import CLOSING, OWNERS, State, nodes_in
from pijit.capture.tracer import Declined, Deoptimise, Fact, Tracer
from pijit.capture.values.escape import Pending, expect
from pijit.capture.values.nodes import ObjectNode, Ref, ValueNode, reachable
from pijit.errors import Reason

_MOVES = (Opcode.LOAD_LOCAL, Opcode.TAKE_LOCAL)
_FEWEST_ROLLED, _MOST_UNROLLED_STEPS = 4, 400
_DROPS_NOTHING = (Opcode.LOAD_LOCAL, Opcode.LOAD_CONST, Opcode.PUSH_NULL, Opcode.NOP, Opcode.JUMP)
_SHUFFLES = (*_DROPS_NOTHING[:-1], Opcode.STORE_LOCAL)
_WATCHED = OWNERS, CLOSING


def run_frame(t: Tracer, state: State) -> list[Finished]:
    """Each path on which the state's last frame returns or yields."""

    def walk_from(start: State) -> list[Finished]:
        walk = _Walk(t, start)
        walk.run_block([start])
        walk.run_parts(walk.flow.body)
        return walk.finished

    expect_readers_in_handlers(t, state)
    if outward := t.fuel.outward_calls(state.frame.decoded):
        t.retention.inspect_at(state.frame.decoded, outward)
    if state.frame.index or (state.frame.in_prelude and not stacking.is_advancing(state.frame)):
        return walk_from(state)
    context, undo = call_context(state.frames), t.savepoint([state])
    if context not in t.plans.flat_calls and _is_likely_to_recur(t, state):
        t.plans.recursions.setdefault(context, RecursionPlan(is_a_guess=True))
    while True:
        try:
            if (plan := t.plans.recursions.get(context)) and plan.is_uniform:
                return Recursion(t, plan, context).run(state.fork(), walk_from)
            return walk_from(state.fork())
        except RestartCapture as restart:
            if restart.scope != context:
                raise
            undo()


def _is_likely_to_recur(t: Tracer, state: State) -> bool:
    """A good guess spares a try that would only have got as far as the recursive call."""
    frame = state.frame
    if frame.in_prelude or frame.decoded.suspends or t.is_differentiating:
        return False
    is_outermost = not any(f.code is frame.code or f.calls for f in state.frames[:-1])
    return is_outermost and label_of(frame.code) in t.fuel.recursive


class _Walk:
    def __init__(self, t: Tracer, state: State) -> None:
        self.t, self.flow = t, flow(state.frame.decoded)
        self.instructions = state.frame.decoded.instructions
        self.pending: dict[int, list[State]] = collections.defaultdict(list)
        self.finished: list[Finished] = []
        self.reached = t.fuel.reached_in(call_context(state.frames))
        self.interpreted = t.interpreted[state.frame.decoded]

    def run_parts(self, region: Region) -> None:
        for part in region.parts:
            if isinstance(part, Region):
                self.run_loop(part)
            elif part != region.header or region is self.flow.body:
                self.run_block(merge(self.t, self.pending.pop(part, [])))

    def run_iteration(self, region: Region, states: list[State]) -> list[State]:
        self.run_block(states)
        self.run_parts(region)
        return self.pending.pop(region.header, [])

    def run_loop(self, region: Region) -> None:
        # A generator or a resumed frame may start in the middle of an iteration.
        arrivals = self.pending.pop(region.header, [])
        if not region.blocks.isdisjoint(self.pending):
            arrivals += self.run_iteration(region, [])
        for _ in range(LONGEST_UNROLLED + 1):
            arrivals = merge(self.t, arrivals)
            if not arrivals or not all(self._unrolls(region, state) for state in arrivals):
                break
            if (following := self._unroll_once(region, arrivals)) is None:
                break
            arrivals = following
        if arrivals:
            self._run_to_fixed_point(region, arrivals)

    def _unroll_once(self, region: Region, arrivals: list[State]) -> list[State] | None:
        """None, with nothing emitted, if the copies of the body would be too large."""
        t, frame = self.t, arrivals[0].frame
        t.enter(arrivals[0])
        count = count_like_items(t, frame.stack[-frame.instruction.arg[0]])
        # A part of a large program has little time for copies, whatever its items are.
        may_roll = t.fuel.is_partial and not (frame.in_prelude or t.is_differentiating)
        if count < _FEWEST_ROLLED and not may_roll:
            return self.run_iteration(region, arrivals)
        plan = t.plans.loops.setdefault(t.state.context, LoopPlan())
        if plan.is_too_large_to_unroll:
            return None
        undo, first = self._savepoint(arrivals), len(t.facts)
        following = self.run_iteration(region, [state.fork() for state in arrivals])
        body = t.facts[first:]
        turns = sum(fact.opcode is Opcode.FOR_ITER for fact in body)
        # Work on arrays may need its constants, as for an axis, and gains more from fusion.
        makes_arrays = any(fact.info and fact.info.shape and fact.ops for fact in body)
        is_rollable = not makes_arrays or (turns > len(arrivals) and not _takes_objects(body))
        copies = max(count, 2)
        plan.is_too_large_to_unroll = is_rollable and len(body) * copies > _MOST_UNROLLED_STEPS
        if plan.is_too_large_to_unroll:
            undo()
        return None if plan.is_too_large_to_unroll else following

    def _unrolls(self, region: Region, state: State) -> bool:
        step = state.frame.instruction
        if step.opcode is not Opcode.FOR_ITER:
            return False
        builds = (region.builds or state.frame.in_prelude) and next(region.loops(), None) is None
        self.t.enter(state)
        return is_worth_unrolling(self.t, state.frame.stack[-step.arg[0]], builds)

    def _run_to_fixed_point(self, region: Region, arrivals: list[State]) -> None:
        t = self.t
        t.enter(arrivals[0])
        plan = t.plans.loops.setdefault(t.state.context, LoopPlan())
        earlier = {state for states in self.pending.values() for state in states}
        iterate = functools.partial(self.run_iteration, region)
        enter = functools.partial(self._enter_loop, plan)
        LoopCapture(t, region, plan, enter, iterate, self._savepoint).run(arrivals)
        # What follows the loop runs no more often than what came before it.
        most = sum(state.weight for state in arrivals)
        following = [state for states in self.pending.values() for state in states]
        for state in following + [state for state, _ in self.finished]:
            if state not in earlier:
                state.weight = min(state.weight, most)

    def _enter_loop(self, plan: LoopPlan, state: State) -> None:
        """Give the state its placeholders, after a test that there is a first iteration."""
        t, header = self.t, state.frame.index
        vacant = vacant_variables(t, state) if plan.placeholders else ()
        if not (slots := {name: s for name, s in plan.placeholders.items() if name in vacant}):
            return
        undo, trial = self._savepoint([state]), state.fork()
        trial.checkpoint = None
        t.enter(trial)
        start, outcomes = trial.checkpoint, self._step(trial)
        entered = [after for after in outcomes if after.frame.index == header + 1]
        if len(entered) != 1 or start is None or entered[0].checkpoint is not start:
            return undo()
        for after in outcomes:
            if after is not entered[0]:
                self.pending[after.frame.index].append(after)
        state.block = entered[0].block
        give_placeholders(t, state, slots)

    def _savepoint(self, states: Sequence[State]) -> Callable[[], None]:
        """As `Tracer.savepoint`, and also for the paths that reach other blocks or return."""
        pending = {index: list(waiting) for index, waiting in self.pending.items()}
        undo_ops, finished = self.t.savepoint(states), len(self.finished)

        def undo() -> None:
            self.pending.clear()
            self.pending.update({index: list(waiting) for index, waiting in pending.items()})
            del self.finished[finished:]
            undo_ops()

        return undo

    def run_block(self, states: list[State]) -> None:
        if states and len(states[0].frames) == 1 and self.t.fuel.excludes(states[0].frame.index):
            for state in states:
                self.t.abandon(state, Reason.SPLIT)
            return
        if states and self._always_raises(states[0].frame.index):
            for state in states:
                self.t.abandon(state, Reason.RAISE)
            return
        while states:
            staying: list[State] = []
            for state in states:
                for after in self._step(state):
                    index = after.frames[-1].index
                    (self.pending[index] if index in self.flow.starts else staying).append(after)
            states = merge(self.t, staying) if len(staying) > len(states) else staying

    def _always_raises(self, start: int) -> bool:
        """What such a block does on the way, such as formatting a message, is left to CPython."""
        if start == 0 or start not in self.flow.starts:
            return False
        index = start
        while self.flow.block_of.get(index + 1) == start:
            index += 1
        return self.instructions[index].opcode is Opcode.RAISE

    def _interpret(self) -> Outcome:
        t, state = self.t, self.t.state
        frame = state.frames[-1]
        step, before = self.instructions[frame.index], list(frame.stack)
        may_release = OWNERS in state.written and step.opcode not in _DROPS_NOTHING
        held = Held(t, before) if may_release else None
        with t.attempt() as attempt:
            outcome = HANDLERS[step.opcode](t, step.arg)
            stack = state.frames[-1].stack
            if holds_itself(state):
                raise t.outside_generators()
            if (t.plans.views_are_real or t.plans.real_values) and step.opcode not in _MOVES:
                stack[:] = [node if node in before else with_origin(t, node) for node in stack]
            if CLOSING in state.written and step.opcode not in _DROPS_NOTHING:
                exit_if_abandoned(t, _held_after(state, step, outcome))
            if held:
                held.release_dropped(_passed_on(outcome), step.opcode is Opcode.RETURN)
            self._record(step, before)
            return outcome
        raise Deoptimise(Reason.UNSUPPORTED, attempt.refusal or construct_phrase(step.opcode))

    def _record(self, step: Instruction, before: list[ValueNode]) -> None:
        """Add the instruction to the ValueNode graph. Its inputs are the slots that it replaced."""
        t, state = self.t, self.t.state
        frame, builder = state.frames[-1], t.builder
        after = frame.stack
        kept = min(len(before), len(after))
        while kept and before[:kept] != after[:kept]:
            kept -= 1
        inputs, outputs = tuple(before[kept:]), tuple(after[kept:])
        where, ops = builder.where or t.where(), t.emitted() if builder.position else ()
        last = state.view(outputs[-1]) if outputs else None
        details = step.arg, where, last, ops, frame.in_prelude, weight_of(t, ops)
        t.facts.append(Fact(step.opcode, inputs, outputs, *details))

    def _step(self, state: State) -> list[State]:
        t, frame = self.t, state.frames[-1]
        step = self.instructions[frame.index]
        if limit := t.fuel.spend(self.reached, frame.index, len(t.facts)):
            raise Declined(Reason.LIMIT, limit)
        self.interpreted.add(frame.index)
        if step.opcode in _SHUFFLES and self._only_shuffles(state, step):
            return [state]
        following = []
        for after, outcome in t.explore(state, self._interpret):
            if outcome is None or isinstance(outcome, Jump):
                if outcome and step.opcode is Opcode.FOR_ITER:
                    _leave_loop(after)
                frame, target = after.frames[-1], step.target if outcome else None
                frame.index = frame.index + 1 if target is None else target
                if step.opcode is Opcode.GET_ITER and t.plans.unshared:
                    if stacking.delegates(t, after):
                        self.finished.append((after, Finish()))
                        continue
                    stacking.stack_if_planned(t, after)
                is_unsettled = after.needs_recheck or after.shown or after.dropped
                if is_unsettled or Pending in map(type, frame.stack):
                    following += self._settle(after)
                else:
                    following.append(after)
                continue
            after.dropped = ()
            if isinstance(outcome, Finish):
                self.finished.append((after, outcome))
            else:
                following += self._inline(after, outcome)
        return following

    def _only_shuffles(self, state: State, step: Instruction) -> bool:
        """Take a shortcut for the commonest instructions, if nothing can come of this one."""
        t, frame, plans = self.t, state.frames[-1], self.t.plans
        if step.opcode is Opcode.LOAD_LOCAL:
            node = frame.locals.get(step.arg)
            if node is None or type(node) is Ref or type(node) is Pending:
                return False
        elif plans.views_are_real or plans.real_values:
            return False
        may_drop = step.opcode is Opcode.STORE_LOCAL and not state.written.isdisjoint(_WATCHED)
        if may_drop or state.needs_recheck or state.shown or state.dropped:
            return False
        t.enter(state)
        before = list(frame.stack)
        HANDLERS[step.opcode](t, step.arg)
        self._record(step, before)
        frame.index += 1
        return True

    def _settle(self, state: State) -> list[State]:
        """After an opaque call, check what it may have changed and learn what it gave."""
        t, frame = self.t, state.frame
        opcode = frame.instruction.opcode
        is_result = opcode is Opcode.RETURN and len(state.frames) == 1 and not frame.calls
        is_unused = opcode is Opcode.POP or is_result

        def settle() -> None:
            stack = t.frame.stack
            release_late(t)
            if t.state.needs_recheck:
                recheck(t)
            for index, node in enumerate(stack):
                if isinstance(node, Pending) and not (is_unused and index == len(stack) - 1):
                    stack[index] = expect(t, node.value, (), [node.pattern], node.site)
            if t.state.shown:
                keep_identities(t)

        settled = [after for after, _ in t.explore(state, settle)]
        for after in settled:
            after.needs_recheck, after.dropped = False, ()
        return settled

    def _inline(self, state: State, call: Invoke) -> list[State]:
        caller = state.frame
        caller.discards, caller.repeats = call.discards, call.repeats
        caller.advances = call.advances
        if call.gives:
            caller.stack.append(call.gives)
        if call.recurs:
            results = self.t.recursions[-1].call(state, call.frame)
            following = [self._returned(after, call, result) for after, result in results]
        else:
            state.frames = [*state.frames, call.frame]
            marks = CallMarks(self.t, state)
            finished = run_frame(self.t, state)
            marks.close([after for after, _ in finished])
            following = [each for after, how in finished for each in self._leave(after, call, how)]
        if not call.repeats:
            return following
        return [after for state in merge(self.t, following) for after in self._step(state)]

    def _leave(self, state: State, call: Invoke, how: Finish) -> list[State]:
        """The caller's state, unless CPython must close a generator on the way there."""
        t, result = self.t, state.frame.stack[-1]
        if call.advances and state.frame.decoded.suspends:
            after = after_step(t, state, how.yields)
        else:
            if stacking.is_stacked_frame(state):
                result = stacking.result_of_step(t, state, how.yields)
            after = self._returned(replace(state, frames=state.frames[:-1]), call, result)
        if CLOSING in after.written and abandoned(t, after, nodes_in(after.frames)):
            t.abandon(state, Reason.LIFETIME, closing.DETAIL)
            return []
        return [after]

    def _returned(self, state: State, call: Invoke, result: ValueNode) -> State:
        """The state's last frame is the caller's."""
        state.frames = [*state.frames[:-1], caller := state.frame.copy()]
        if call.advances:
            return stacking.after_stacked_step(self.t, state, result)
        caller.discards = caller.repeats = False
        if not call.discards:
            caller.stack.append(result)
        if not call.repeats:
            caller.index += 1
        return state


def _takes_objects(body: Sequence[Fact]) -> bool:
    """Whether an iteration's item holds a real object."""
    nodes = reachable(body[0].outputs[-1:], {}) if body else ()
    return any(isinstance(node, ObjectNode) for node in nodes)


def _leave_loop(state: State) -> None:
    """A later exit must not go back to the loop's header, which would keep its index in use."""
    frames = state.checkpoint.frames if state.checkpoint else ()
    if len(frames) == len(state.frames) and frames[-1].index == state.frame.index:
        state.checkpoint = None


def _held_after(state: State, step: Instruction, outcome: Outcome) -> list[ValueNode]:
    """A generator's variables are let go by `_leave`, since its consumer may keep some."""
    if step.opcode is Opcode.RETURN and not (len(state.frames) > 1 and state.frames[-2].advances):
        return [*nodes_in(state.frames[:-1]), *state.frame.stack[-1:]]
    return [*nodes_in(state.frames), *_passed_on(outcome)]


def _passed_on(outcome: Outcome) -> list[ValueNode]:
    """What an instruction hands to the frame that it starts."""
    if not isinstance(outcome, Invoke):
        return []
    return [*outcome.frame.nodes, *filter(None, [outcome.gives])]
