"""Runs the bodies of `pijit.api.gradients`, which cannot fall back on CPython as others do."""

from __future__ import annotations

import collections
import functools
import threading
from typing import TYPE_CHECKING, Any

from pijit.capture.grad.primitives import Abandoned
from pijit.driver.function import Jit
from pijit.driver.journal import Stats
from pijit.driver.options import Options
from pijit.errors import GradientError

if TYPE_CHECKING:
    from pijit.driver.policy import Policy

# `pijit.grad(f)(x)` in a loop compiles once, as the runners of so many functions are kept.
_MOST_KEPT = 32

_kept: collections.OrderedDict[tuple[Any, ...], tuple[Any, Runner]] = collections.OrderedDict()
_lock = threading.Lock()


class _Body(Jit[..., Any]):
    # Holds each thread's record of effects. Set late, since plain `jit` imports this module.
    running: Any = None

    def _make_policy(self) -> Policy:
        from pijit.autodiff.replay.undo_log import running
        from pijit.driver.grad_policy import GradPolicy

        self.running = running
        return GradPolicy(self._journal)


class Runner:
    """The native code of one body for one function. No debugger or setting turns it off."""

    def __init__(self, body: Any) -> None:
        self._body = _Body(body, Options())
        self._body.runs_in_cpython, self._body.runs_under_tracers = False, True

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._body.__wrapped__,)

    def stats(self) -> Stats:
        return self._body.stats()

    def __call__(self, body: Any, /, *args: Any, **kwargs: Any) -> Any:
        native: Any = self._body
        try:
            result = native(*args, **kwargs)
            if native.running and native.running.record:
                native.running.record.finish()
            return result
        except Abandoned as error:
            event = self._body._journal.last
            if event is None:
                raise
            detail = f" ({event.detail})" if event.detail else ""
            raise GradientError(f"{event.where}: {event.reason.cause}{detail}: {error}") from None
        finally:
            if native.running:
                native.running.record = None


def _identity(function: Any) -> tuple[Any, ...]:
    """Bound methods and derivatives are made afresh, and are known by what they are made of."""
    if isinstance(function, functools.partial):
        parts = [part for part in (function.func, *function.args) if callable(part)]
        return tuple(_identity(part) for part in parts if not isinstance(part, Runner))
    return (id(getattr(function, "__func__", function)),)


def runner_for(body: Any, function: Any) -> Runner:
    key = body, _identity(function)
    with _lock:
        # The function is kept too, so that no other can take its identity.
        _, runner = _kept[key] = _kept.pop(key) if key in _kept else (function, Runner(body))
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return runner


def launch(body: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return runner_for(body, function)(body, function, *args, **kwargs)
