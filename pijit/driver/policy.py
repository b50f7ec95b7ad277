"""The decisions that the dispatcher and the compiler leave open, as `pijit.jit` takes them.

Derivatives, sharding, `explain` and `pijit run` each change a few in a subclass.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

from pijit import settings
from pijit.bytecode.start import Start
from pijit.driver import background, error_modes
from pijit.driver.artifact import Artifact, Estimate
from pijit.driver.journal import Event, Journal
from pijit.driver.options import Options
from pijit.driver.tiering.budget import Budget
from pijit.errors import GraphBreakError, Reason
from pijit.profiling import learning
from pijit.profiling.profile import Profile, Speculation, UnknownResults
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.capture.entry import Capture
    from pijit.capture.guards.inputs import Inputs
    from pijit.deopt import resume
    from pijit.deopt.descriptors import ExitDescriptor
    from pijit.driver.osr import OsrEntry
    from pijit.driver.pipeline import Watcher

MOST_VARIANTS = 16
MOST_COMPILES = 64
# LLVM's time to allocate registers grows much faster than this count, and past it is minutes.
MOST_HELD_VALUES = 40_000
_MOST_OBSERVING_COMPILES = 10
# The nanoseconds that native code must save to repay leaving it and coming back.
COST_OF_AN_EXIT = 20_000

Built = tuple[Any, tuple["ExitDescriptor", ...]]


class Policy:
    # The speculations that are never made.
    refuted: tuple[Speculation, ...] = ()
    # Whether a fault in the compiler leaves the call to CPython.
    tolerates_faults = True
    # Whether a full table drops its oldest variant, where it would else refuse a new one.
    evicts = False
    # Whether the function's calls come by way of the hook, and its loops are known to be hot.
    is_sampled = False
    # Whether each error mode gets variants of its own, where all would else get the quiet ones.
    follows_error_mode = True

    def __init__(self, options: Options, journal: Journal) -> None:
        self.options, self.journal = options, journal
        # Whether opaque Python is always a graph break.
        self.is_whole = options.fullgraph
        self.most_variants = MOST_VARIANTS * (4 if options.dynamic is False else 1)
        self.most_compiles: float = MOST_COMPILES + self.most_variants
        # Whether a table stays in CPython for good once a compile for it has been declined.
        self.gives_up = not options.shapes
        # Whether code that mostly exits is retired, and whether a resumed frame may come back.
        self.retires, self.uses_osr = True, True
        # Whether captures have a budget, and frames in CPython are counted and given units.
        self.is_tiered = not (options.fullgraph or options.shapes)
        # Whether a graph is built as soon as it is captured, with no wait for a profile or work.
        self.is_eager = settings.strict() or not self.is_tiered
        self.captures = 0

    def budget(self, monitor: _native.Monitor) -> Budget:
        return Budget(monitor)

    def beneath(self) -> Policy:
        """The policy for a function that runs beneath this one. They share their counts."""
        journal = Journal(self.journal.stats, on_capture=self.journal.on_capture)
        options = Options(dynamic=self.options.dynamic, reassociate=self.options.reassociate)
        policy = Policy(options, journal)
        policy.is_eager = False
        return policy

    @property
    def uses_cache(self) -> bool:
        """Whoever watches the stages of a compile needs a real one."""
        return self.journal.on_capture is None

    def outline(self) -> str:
        """All that the policy adds to a compile, in words that are the same in every process."""
        return repr((type(self).__name__, self.options.outline(), self.unknown_results))

    # Around a compile.

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        """Whether to compile for this call. False leaves the one call to CPython."""
        if not self.options.shapes or start.index:
            return True
        from pijit.driver import declared_shapes

        named = dict(zip(start.parameters, arguments, strict=True))
        declared_shapes.check_call(self.options, named)
        if not (is_guarded := declared_shapes.is_guarded(self.options, named)):
            self.report(Event(Reason.UNSUPPORTED, start.where, "a declared array's dtype"))
        return is_guarded

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def retreat(self, profile: Profile) -> bool:
        """After a GradientError, change the profile so that a compile may succeed, if it can."""
        if self.is_whole or not profile.holds(Speculation.INLINED_DERIVATIVE):
            return False
        # Compiled by itself, a derivative can learn what it lacks, or fail as it is called.
        profile.refute(Speculation.INLINED_DERIVATIVE)
        profile.refute(Speculation.NO_OPAQUE_CALL)
        return True

    def report(self, event: Event, site: object = None) -> None:
        """Tell of a graph break, or of a compile that was declined."""
        self.journal.note(event)
        if self.options.fullgraph:
            raise GraphBreakError(str(event))

    # The steps of a compile.

    @property
    def unknown_results(self) -> UnknownResults:
        is_early = self.captures < _MOST_OBSERVING_COMPILES
        return UnknownResults.OBSERVE if is_early else UnknownResults.IGNORE

    def configure(self, inputs: Inputs) -> None:
        from pijit.driver import declared_shapes

        if self.follows_error_mode:
            error_modes.choose(inputs.guards, inputs.graph, inputs.profile)
        inputs.graph.reassociates = self.options.reassociate
        declared_shapes.choose_sizes(self.options, inputs)

    def review(self, captured: Capture, start: Start) -> None:
        """May decline a graph that has just been captured."""

    def note_capture(self) -> None:
        """A graph has been captured, now or in an earlier run."""
        self.captures += 1
        self.journal.stats.compiles += 1

    def repays(self, estimate: Estimate, start: Start) -> bool:
        """A graph that never returns is still the way to the code after its break."""
        if self.options.fullgraph or not (estimate.returns or start.index):
            return True
        return estimate.saving + estimate.promise > (COST_OF_AN_EXIT / 10 if start.index else 0)

    def optimise(self, captured: Capture, profile: Profile, watch: Watcher | None) -> None:
        from pijit.capture.tracer import Declined
        from pijit.driver import pipeline

        pipeline.optimise(captured.graph, watch)
        snapshots = {op.exit.snapshot for op in captured.graph.ops() if op.exit}
        held = sum(len(snapshot.values) for snapshot in snapshots)
        if held > MOST_HELD_VALUES and not self.options.fullgraph:
            raise Declined(Reason.LIMIT, f"more than {MOST_HELD_VALUES} values held for side exits")

    def build(self, captured: Capture, profile: Profile) -> Built:
        """The artifact's code and exits."""
        from pijit.capture.exit_descriptors import Describer
        from pijit.driver import pipeline
        from pijit.ir.graph import Exit

        watch = self.journal.watcher(captured)
        self.optimise(captured, profile, watch)
        built, describer = pipeline.build(captured.graph, watch), Describer()
        self.journal.note_build(built.is_from_disk)
        # A call whose callee may read its frames has its exit at hand, to rebuild them.
        objects = (describer.exit(o) if type(o) is Exit else o for o in built.code.objects)
        return built.code._replace(objects=tuple(objects)), tuple(map(describer.exit, built.exits))

    def skip(self, captured: Capture) -> Built:
        """In place of `build`, for a graph that is not wanted."""
        return None, ()

    def load(self, code: Any) -> Any:
        return background.load(code)

    # At an exit.

    def note_exit(self) -> None:
        """Native code has just been left."""

    def learn(
        self,
        profile: Profile,
        artifact: Artifact[Any],
        exit: learning.TakenExit,
        values: tuple[Any, ...],
        count: int,
    ) -> bool:
        if self.follows_error_mode and error_modes.learn(profile, artifact.guards):
            return True
        return learning.learn(profile, artifact.assumptions, exit, values, count)

    def restart(
        self, table: Any, artifact: Artifact[Any], arguments: tuple[Any, ...]
    ) -> _native.Continue | None:
        """A tail call to make in place of resuming, once the artifact has been found stale."""
        return None

    def follows_break(self, frame: resume.Frame, count: int) -> bool:
        """Whether to compile what comes after a graph break that has been met so many times."""
        return True

    def before_resuming(self, frames: list[resume.Frame]) -> None:
        """May change the frames that CPython is about to go on with."""

    def resumed_as(self, code: CodeType) -> CodeType:
        """The code that CPython runs for a frame that native code ran as this."""
        return code

    def osr_entry(self, start: Start, entry_at: Callable[..., OsrEntry]) -> Callable[..., Any]:
        """What a resumed frame calls to come back to native code."""
        return entry_at(start).enter
