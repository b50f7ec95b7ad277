"""Runs the bodies of `pijit.api.gradients`, which cannot fall back on CPython as others do."""

from __future__ import annotations

import collections
import functools
import threading
import types
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.capture.grad.primitives import Abandoned
from pijit.driver.function import Jit
from pijit.driver.journal import Stats
from pijit.driver.options import Options
from pijit.errors import GradientError
from pijit.profiling.work import LONGEST_GUARDED, SMALL_SIZE

if TYPE_CHECKING:
    from pijit.driver.policy import Policy

# `pijit.grad(f)(x)` in a loop compiles once, as the runners of so many functions are kept.
_MOST_KEPT = 32
_DEEPEST_PART = 4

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


def _identity(function: Any, depth: int = _DEEPEST_PART) -> tuple[Any, ...]:
    """Closures, bound methods and derivatives are made afresh, and are known by their parts."""
    if isinstance(function, functools.partial):
        parts = [part for part in (function.func, *function.args) if callable(part)]
        return tuple(_identity(part) for part in parts if not isinstance(part, Runner))
    plain = getattr(function, "__func__", function)
    if type(plain) is not types.FunctionType or "<" not in plain.__qualname__ or not depth:
        return (id(plain),)
    named = map(plain.__globals__.get, plain.__code__.co_names)
    parts = [*map(_contents, plain.__closure__ or ()), *(plain.__defaults__ or ()), *named]
    return id(plain.__code__), *(_form(part, depth - 1) for part in parts)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _form(part: Any, depth: int) -> Hashable:
    """Alike for the objects that one compile can serve: data counts only by its type."""
    cls = type(part)
    if cls is np.ndarray:
        return part.dtype.num, part.shape
    if cls is float or issubclass(cls, np.generic) or (cls is int and abs(part) > SMALL_SIZE):
        return id(cls)
    if depth and (cls is tuple or cls is list or cls is dict) and len(part) <= LONGEST_GUARDED:
        return tuple(_form(item, depth - 1) for item in (part.values() if cls is dict else part))
    return _identity(part, depth) if cls is types.FunctionType else id(part)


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
