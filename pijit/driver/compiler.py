"""One compile: from a start point, its arguments and a profile to an artifact."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from pijit.bytecode.cfg import Region, flow
from pijit.bytecode.decode import decode
from pijit.bytecode.start import Start
from pijit.capture import cost_model
from pijit.capture.entry import Capture, capture
from pijit.capture.fuel import SECONDS_PER_STEP, Fuel
from pijit.capture.guards.inputs import Inputs
from pijit.capture.tracer import Declined
from pijit.driver import declared_shapes
from pijit.driver.artifact import Artifact, Effort, Estimate, Extent, Wants
from pijit.driver.build_cost import build_seconds
from pijit.driver.journal import Event
from pijit.driver.policy import Policy
from pijit.errors import Reason
from pijit.ir.graph import Graph, Op
from pijit.profiling import questions
from pijit.profiling.profile import Expectation, Part, Profile, Speculation, UnknownResults
from pijit.profiling.questions import Question
from pijit.runtime.guards import Guards

# The seconds of a build that is not waited for, even if a call may be in baseline code for long.
_LONGEST_BUILD = 2.5


def compile(
    start: Start,
    arguments: tuple[Any, ...],
    profile: Profile,
    policy: Policy,
    effort: Effort,
    wants: Wants,
) -> tuple[Artifact[Any], Sequence[Question]]:
    """The artifact, and the questions on whose answers it rests."""
    fuel, forget_questions = _fuel(start, effort), profile.savepoint()
    attempts: list[tuple[Guards, list[Question]]] = [(Guards(), [])]

    def configure(inputs: Inputs) -> None:
        attempts.append((inputs.guards, inputs.questions))
        policy.configure(inputs)

    def run() -> Capture:
        unknown = UnknownResults.PROFILE if effort.may_profile else policy.unknown_results
        return capture(start, arguments, profile, policy.is_whole, configure, unknown, fuel)

    try:
        captured, asked = run(), []
        if not (policy.is_whole or captured.returns):
            breaks = captured.exits(Reason.OPAQUE)
            if breaks and profile.holds(Speculation.NO_OPAQUE_CALL):
                # Every call would break, so there is no need to wait for the first.
                captured.inputs.close()
                forget_questions()
                questions.refute(
                    profile, *(operands := (Speculation.NO_OPAQUE_CALL, breaks[0].site))
                )
                captured, asked = run(), [Question(questions.refute, operands, None)]
        with contextlib.closing(captured.inputs):
            artifact = _finish(captured, start, profile, policy, effort, wants)
            asked += captured.inputs.questions
    except Declined as declined:
        forget_questions()
        guards, asked = max(attempts, key=lambda attempt: len(attempt[0].steps()))
        refusal = Event(declined.reason, declined.where or start.where, declined.detail)
        artifact = Artifact(guards.finish(), 0, refusal=refusal)
    seconds = fuel.steps * SECONDS_PER_STEP
    return artifact._replace(capture_seconds=seconds, has_lost_structs=fuel.has_lost_structs), asked


def _loop_at(start: Start) -> Region | None:
    loops = flow(decode(start.code)).body.loops()
    return next((loop for loop in loops if loop.header == start.index), None)


def _fuel(start: Start, effort: Effort) -> Fuel:
    loop = _loop_at(start) if effort.extent is Extent.LOOP else None
    blocks = loop.blocks if loop else None
    part = None if effort.extent is Extent.WHOLE else effort.part or Part()
    fuel = Fuel(effort.seconds / SECONDS_PER_STEP, part, blocks, effort.recursive)
    # With no profile, capture gets far only if all types are known, and then it gains much.
    fuel.extra_steps = 2 * fuel.most_steps if effort.may_profile else 0
    return fuel


def _is_opaque(op: Op) -> bool:
    return op.name == "call" and op.exit is not None and op.exit.reason is Reason.OPAQUE


def _estimate(captured: Capture) -> Estimate:
    graph, facts = captured.graph, captured.facts
    ops = list(graph.ops())
    costs = cost_model.costs(facts, graph, captured.inputs.guards.steps_per_call())
    exits = [op.exit for op in ops if op.exit]
    return Estimate(
        plain=costs.plain,
        saving=costs.saving,
        promise=cost_model.promise(facts) if captured.observes else 0,
        outside_loops=costs.outside_loops,
        build_seconds=build_seconds(graph),
        returns=captured.returns,
        observes=captured.observes,
        calls_python=any(map(_is_opaque, ops)),
        needs_frames=any(_is_opaque(op) and "site" not in op.attrs for op in ops),
        guesses=any(isinstance(exit.site, Expectation) for exit in exits),
        calls=sum(op.name in ("call", "call_pure") for op in ops),
        breaks=any(
            op.name == "leave" and op.exit and op.exit.reason is Reason.OPAQUE for op in ops
        ),
    )


def _may_be_baseline(graph: Graph, effort: Effort) -> bool:
    """A call that has begun in baseline code stays there. See `driver/background.py`."""
    if effort.has_short_calls is None:
        return False
    has_loops = any(op.name == "poll" for op in graph.ops())
    return effort.has_short_calls or not has_loops or build_seconds(graph) > _LONGEST_BUILD


def _finish(
    captured: Capture, start: Start, profile: Profile, policy: Policy, effort: Effort, wants: Wants
) -> Artifact[Any]:
    policy.review(captured, start)
    declared_shapes.guard_declared(policy.options, captured.inputs)
    declared_shapes.note_likely_sizes(policy.options, captured.inputs)
    policy.note_capture()
    captured.graph.counts_work = _loop_at(start) is not None
    captured.graph.may_be_baseline = _may_be_baseline(captured.graph, effort)
    estimate, assumptions = _estimate(captured), captured.assumed | profile.standing()
    if not wants(estimate):
        code, exits = policy.skip(captured)
    else:
        code, exits = policy.build(captured, profile)
    guards = captured.inputs.guards.finish(captured.graph.error_mode, estimate.calls_python)
    return Artifact(guards, 0, estimate, code, exits, frozenset(assumptions))
