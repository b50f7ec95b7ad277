"""The decisions that the dispatcher and the compiler leave open, as `pijit.jit` takes them.

Derivatives, sharding, `explain` and `pijit run` each change a few in a subclass.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pijit.bytecode.decode import decode
from pijit.bytecode.start import Start
from pijit.capture.entry import Capture
from pijit.capture.exit_descriptors import Describer
from pijit.capture.guards.inputs import Inputs
from pijit.capture.tracer import Declined
from pijit.deopt import resume
from pijit.deopt.descriptors import ExitDescriptor
from pijit.driver import declared_shapes, error_modes, pipeline
from pijit.driver.artifact import Artifact
from pijit.driver.journal import Event, Journal
from pijit.driver.options import Options
from pijit.driver.osr import OsrEntry
from pijit.errors import GraphBreakError, Reason
from pijit.ir.graph import Exit
from pijit.profiling import learning
from pijit.profiling.profile import Profile, Speculation, UnknownResults
from pijit.runtime import _native

MOST_VARIANTS = 16
MOST_COMPILES = 64
# LLVM's time to allocate registers grows much faster than this count, and past it is minutes.
MOST_HELD_VALUES = 40_000
_MOST_OBSERVING_COMPILES = 10
# The nanoseconds that native code must save to repay leaving it and coming back.
COST_OF_AN_EXIT = 20_000

Built = tuple[Any, tuple[ExitDescriptor, ...]]


class Policy:
    # The speculations that are never made.
    refuted: tuple[Speculation, ...] = ()
    # Whether a fault in the compiler leaves the call to CPython.
    tolerates_faults = True
    # Whether a full table drops its oldest variant, where it would else refuse a new one.
    evicts = False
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

    # Around a compile.

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        """Whether to compile for this call. False leaves the one call to CPython."""
        if not self.options.shapes or start.index:
            return True
        named = dict(zip(decode(start.code).parameters, arguments, strict=True))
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
        is_early = self.journal.stats.compiles < _MOST_OBSERVING_COMPILES
        return UnknownResults.OBSERVE if is_early else UnknownResults.IGNORE

    def configure(self, inputs: Inputs) -> None:
        if self.follows_error_mode:
            error_modes.choose(inputs.guards, inputs.graph, inputs.profile)
        declared_shapes.choose_sizes(self.options, inputs)

    def review(self, captured: Capture, start: Start) -> None:
        """May decline a graph that has just been captured."""

    def repays(self, captured: Capture, start: Start) -> bool:
        """A graph that never returns is still the way to the code after its break."""
        if self.options.fullgraph or not (captured.returns or start.index):
            return True
        return captured.saving + captured.promise > (COST_OF_AN_EXIT / 10 if start.index else 0)

    def optimise(self, captured: Capture, profile: Profile, watch: pipeline.Watcher | None) -> None:
        pipeline.optimise(captured.graph, watch)
        snapshots = {op.exit.snapshot for op in captured.graph.ops() if op.exit}
        held = sum(len(snapshot.values) for snapshot in snapshots)
        if held > MOST_HELD_VALUES and not self.options.fullgraph:
            raise Declined(Reason.LIMIT, f"more than {MOST_HELD_VALUES} values held for side exits")

    def build(self, captured: Capture, profile: Profile) -> Built:
        """The artifact's code and exits."""
        watch = self.journal.on_capture(captured)
        self.optimise(captured, profile, watch)
        built, describer = pipeline.build(captured.graph, watch), Describer()
        self.journal.note_build(built.is_from_disk)
        # A call whose callee may read its frames has its exit at hand, to rebuild them.
        objects = (describer.exit(o) if type(o) is Exit else o for o in built.code.objects)
        return replace(built.code, objects=tuple(objects)), tuple(map(describer.exit, built.exits))

    def load(self, code: Any) -> Any:
        return code.load()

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

    def osr_entry(self, start: Start, entry_at: Callable[..., OsrEntry]) -> Callable[..., Any]:
        """What a resumed frame calls to come back to native code."""
        return entry_at(start).enter
