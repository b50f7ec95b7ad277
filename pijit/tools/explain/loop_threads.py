"""Says which written loops threads share, and why they do not share the others."""

from __future__ import annotations

from dataclasses import dataclass

from pijit.codegen.threads.plans import plan_loops
from pijit.errors import Location
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Graph
from pijit.settings import Optimisation


@dataclass(frozen=True)
class LoopInfo:
    """A native loop. One that is `threaded` is so when it is long, and any other has a `cause`."""

    where: Location
    cause: str = ""

    @property
    def threaded(self) -> bool:
        return not self.cause

    @property
    def remedy(self) -> str:
        """What the programmer could do to have threads share it, if anything."""
        if "reassociate" in self.cause:
            return "use pijit.prange or reassociate=True, if the order of its sum does not matter"
        if self.cause.startswith("another iteration"):
            return "use pijit.prange, if no iteration uses an element that another writes"
        return ""

    def __str__(self) -> str:
        verdict = "threaded" if self.threaded else f"one thread, since {self.cause}"
        return f"{self.where.function}, line {self.where.line}: {verdict}"


def describe_loops(graph: Graph) -> list[LoopInfo]:
    """For a scheduled graph. Of a loop's copies, one that is threaded speaks for all."""
    found: dict[Location, LoopInfo] = {}
    plans = plan_loops(graph, ControlFlow(graph)) if Optimisation.LOOP_THREADING.is_on else ()
    for loop, plan in plans:
        where = loop.header.terminator.where
        if where and not (where in found and isinstance(plan, str)):
            found[where] = LoopInfo(where, plan if isinstance(plan, str) else "")
    return sorted(found.values(), key=lambda each: (each.where.file, each.where.line))
