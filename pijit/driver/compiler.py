"""One compile: from a start point, its arguments and a profile to an artifact."""

from __future__ import annotations

import contextlib
from typing import Any

from pijit.bytecode.start import Start
from pijit.capture.entry import Capture, capture
from pijit.driver import declared_shapes
from pijit.driver.artifact import Artifact
from pijit.driver.policy import Policy
from pijit.errors import Reason
from pijit.profiling.profile import Profile, Speculation


def compile(
    start: Start, arguments: tuple[Any, ...], profile: Profile, policy: Policy
) -> Artifact[Any]:
    """Raises Declined if the frame must run in CPython."""
    captured = _capture(start, arguments, profile, policy)
    with contextlib.closing(captured.inputs):
        policy.review(captured, start)
        declared_shapes.guard_declared(policy.options, captured.inputs)
        policy.journal.stats.compiles += 1
        captured.graph.counts_work = start.is_loop
        saving, assumptions = captured.saving, captured.assumed | profile.standing()
        repays = policy.repays(captured, start)
        code, exits = policy.build(captured, profile) if repays else (None, ())
        guards = captured.inputs.guards.finish(captured.graph.error_mode)
    observes = repays and captured.observes
    return Artifact(guards, code, exits, frozenset(assumptions), saving, observes)


def _capture(start: Start, arguments: tuple[Any, ...], profile: Profile, policy: Policy) -> Capture:
    captured = capture(
        start, arguments, profile, policy.is_whole, policy.configure, policy.unknown_results
    )
    if policy.is_whole or captured.returns or not profile.holds(Speculation.NO_OPAQUE_CALL):
        return captured
    if not (breaks := captured.exits(Reason.OPAQUE)):
        return captured
    # Every call would break, so there is no need to wait for the first.
    profile.refute(Speculation.NO_OPAQUE_CALL, breaks[0].site)
    captured.inputs.close()
    return _capture(start, arguments, profile, policy)
