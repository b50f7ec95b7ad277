"""The compiler of a derivative: where a speculation fails, it compiles again and starts afresh."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from typing import Any

from pijit.capture import resume
from pijit.capture.feedback import Expectation
from pijit.capture.graphs import Capture, Start
from pijit.capture.snapshots import rebuild
from pijit.compiler import HOT_EXITS, MOST_VARIANTS, Compiler, Variant
from pijit.errors import GradientError, Reason
from pijit.ir.evaluator import exited
from pijit.ir.graph import Exit
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.journal import Event
from pijit.runtime import _native
from pijit.undoing import Undo, prepare_undo

# Exits that a function with no error in it takes, until it has been compiled again.
_LESSONS = (Reason.LEARNED, Reason.TYPE, Reason.BOUNDS)


class RetryingCompiler(Compiler):
    """A call starts afresh if it has changed nothing, or is the first and can be taken back.

    Opaque Python is repeated only to learn a type or a size. After any other exit CPython goes on,
    so that the function can raise its own exception.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.feedback.calls_opaque = self.feedback.calls_derivatives = True
        # For each thread whose present call compiled a variant, how to take its run back.
        self.undos: dict[int, tuple[Variant, list[Undo]]] = {}
        self._harmless: weakref.WeakSet[Variant] = weakref.WeakSet()
        self._calling: weakref.WeakSet[Variant] = weakref.WeakSet()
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
        if (steps := prepare_undo(captured)) is not None:
            self.undos[threading.get_ident()] = variant, steps
        if steps == []:
            self._harmless.add(variant)
        if any(op.name == "call" for op in captured.graph.ops()):
            self._calling.add(variant)
        super()._build(variant, captured)

    def _on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        exit = variant.exits[raw.number]
        raise_if_underivable(exit, raw.error)
        values = exited(exit, raw.values, raw.error).values
        self.journal.note(event := Event(exit.reason, exit.where, exit.detail))
        if raw.error is None and self._learn(variant, exit, values, HOT_EXITS):
            self._drop(variant, str(event))
            is_learning = exit.reason in _LESSONS or isinstance(exit.site, Expectation)
            if (is_learning or variant not in self._calling) and self._take_back(variant):
                return self._afresh(variant, arguments)
        return resume.resume(rebuild(exit.snapshot.state, values), raw.error, None)

    def _learn(self, variant: Variant, exit: Exit, values: tuple[Any, ...], count: int) -> bool:
        """A slice that is cut short by the end of its array is no error, so it must be compiled."""
        if exit.reason is not Reason.BOUNDS:
            return super()._learn(variant, exit, values, count)
        self.feedback.failed.add((exit.site, exit.reason))
        return (exit.site, exit.reason) in variant.assumed

    def _take_back(self, variant: Variant) -> bool:
        compiled, steps = self.undos.pop(threading.get_ident(), (None, []))
        for step in steps if compiled is variant else ():
            step()
        return compiled is variant or variant in self._harmless

    def _afresh(self, variant: Variant, arguments: tuple[Any, ...]) -> _native.Continue:
        count, flags = self.function.__code__.co_argcount, self.function.__code__.co_flags
        named = arguments[-1] if flags & inspect.CO_VARKEYWORDS else {}
        again = functools.partial(variant.table, **named)
        return _native.Continue(again, (*arguments[:count], *arguments[count]))
