"""Which error mode a variant is compiled for.

A guard holds it to the mode that it was entered with, so each mode has its own variants, and the
quiet ones pay nothing for the others. Its code is also ready for any mode that the function has
been seen to set for itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pijit.abi import ErrorMode
from pijit.profiling.profile import Profile, Speculation
from pijit.runtime.conditions import error_mode

if TYPE_CHECKING:
    from pijit.ir.graph import Graph
    from pijit.runtime.guards import GuardProgram, Guards


def choose(guards: Guards, graph: Graph, profile: Profile) -> None:
    """For a graph that is about to be captured."""
    guards.error_mode(present := error_mode())
    met = [flag for flag in ErrorMode if (flag.name, Speculation.SAME_ERROR_MODE) in profile.failed]
    graph.error_mode = present | sum(met)


def learn(profile: Profile, guards: GuardProgram) -> bool:
    """At an exit. True if the function has set a mode for which its code was not ready."""
    missing = error_mode() & ~guards.error_mode
    for flag in missing:
        profile.refute(Speculation.SAME_ERROR_MODE, flag.name)
    return bool(missing)
