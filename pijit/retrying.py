"""The compiler of a derivative: where a speculation fails, it compiles again and starts afresh."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

from pijit.autodiff.families import Families
from pijit.capture import resume
from pijit.capture.feedback import Expectation
from pijit.capture.graphs import Capture, Start
from pijit.capture.snapshots import rebuild
from pijit.compiler import HOT_EXITS, MOST_VARIANTS, Compiler, Variant
from pijit.errors import GradientError, Reason
from pijit.ir.evaluator import exited
from pijit.ir.graph import Graph
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.journal import Event
from pijit.runtime import _native


def _changes_numbers(graph: Graph) -> bool:
    """Whether a run writes to the caller's arrays or moves a random stream."""
    families = Families(graph.blocks())
    watched = [op.result for op in graph.ops() if op.name == "watch"]
    draws = any(op.name in ("draw", "draw_into") for op in graph.ops())
    return draws or any(map(families.is_written, [*graph.inputs, *watched]))


def _changes_objects(graph: Graph) -> bool:
    changes = Effect.WRITES_HEAP | Effect.WORLD
    return any(OPS[op.name].effect & changes for op in graph.ops() if op.name != "env_get")


class RetryingCompiler(Compiler):
    """A call starts afresh only if that cannot be seen, or else to learn what opaque Python gives.

    After any other exit CPython goes on, so that the function can raise its own exception.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.feedback.calls_opaque = self.feedback.calls_derivatives = True
        self._changes: weakref.WeakKeyDictionary[Variant, tuple[bool, bool]]
        self._changes = weakref.WeakKeyDictionary()
        self._observes = False

    def _repays(self, captured: Capture, start: Start) -> bool:
        return True

    def _stop_compiling(self, table: Any) -> None:
        """CPython is no way to a derivative, so the next call tries again."""

    def _compile(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> None:
        if len(self.variants) == MOST_VARIANTS:
            self._drop(self.variants[0], Reason.LIMIT.cause)
        self._observes = False
        try:
            super()._compile(table, start, arguments)
        except GradientError:
            if not self._observes:
                raise
            # What looks opaque may be arithmetic on a result whose type is not known yet.
            self.feedback.learns_first = True
            try:
                super()._compile(table, start, arguments)
            finally:
                self.feedback.learns_first = False

    def _build(self, variant: Variant, captured: Capture) -> None:
        self._observes = captured.observes
        self._changes[variant] = _changes_numbers(captured.graph), _changes_objects(captured.graph)
        super()._build(variant, captured)

    def _on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        exit = variant.exits[raw.number]
        raise_if_underivable(exit, raw.error)
        values = exited(exit, raw.values, raw.error).values
        self.journal.note(event := Event(exit.reason, exit.where, exit.detail))
        if raw.error is None and self._learn(variant, exit, values, HOT_EXITS):
            self._drop(variant, str(event))
            changes_numbers, changes_objects = self._changes[variant]
            is_learning = exit.reason is Reason.LEARNED or isinstance(exit.site, Expectation)
            if not changes_numbers and (is_learning or not changes_objects):
                return self._afresh(variant, arguments)
        return resume.resume(rebuild(exit.snapshot.state, values), raw.error, None)

    def _afresh(self, variant: Variant, arguments: tuple[Any, ...]) -> _native.Continue:
        count, flags = self.function.__code__.co_argcount, self.function.__code__.co_flags
        named = arguments[-1] if flags & inspect.CO_VARKEYWORDS else {}
        again = functools.partial(variant.table, **named)
        return _native.Continue(again, (*arguments[:count], *arguments[count]))
