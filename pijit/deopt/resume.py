"""Hands frames that native code was running over to CPython, which goes on from the same place."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import NULL as NULL
from pijit.deopt.counters import Counters
from pijit.deopt.fake_frames import strip_call_sites
from pijit.records import dataclass
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.deopt.resume_code import Reenter


@dataclass
class Frame:
    """A cell variable is a local that holds the cell, and a local that is missing is unbound.

    `discards` drops the result of the next frame in. `reenter_at` is an instruction before which
    the frame leaves through `reenter`, as it does on a loop's back edge. One that `stays` does not
    leave from the loop whose header it starts at. One that `copies_locals` first makes the dict
    that older Pythons leave in a frame that has been looked at, which keeps its objects alive.
    One that `advances` a running generator has that at this position of its stack.
    """

    code: CodeType
    globals: dict[str, Any]
    index: int
    locals: dict[str, object]
    stack: list[Any]
    discards: bool = False
    reenter_at: int | None = None
    stays: bool = False
    copies_locals: bool = False
    counters: Counters | None = None
    advances: int | None = None


class WaitingGenerators:
    """Held by a frame that stands for those of the generators that have delegated to the next."""

    def frames_above(self, variables: dict[str, Any]) -> list[Frame]:
        """Those frames, outermost first, given the variables of the one that stands for them."""
        raise NotImplementedError


def is_prelude(table: dict[str, Any]) -> bool:
    """Whether these are the globals of pijit's own Python, which is inlined without guards.

    A module says so of all its functions with `__pijit_prelude__ = True`.
    """
    return "__pijit_prelude__" in table


_Cache = dict[tuple[object, ...], tuple[FunctionType, object]]
_CACHE_ATTRIBUTE = "_continuations"
_UNOWNED: _Cache = {}
_UNOWNED_LIMIT = 512
_INBOXES: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def _cache_of(reenter: Reenter | None) -> _Cache:
    """Kept on `reenter`, or on its instance, so that all that it leads to is collected with it."""
    if reenter is None:
        if len(_UNOWNED) > _UNOWNED_LIMIT:
            _UNOWNED.clear()
        return _UNOWNED
    cache: _Cache = vars(getattr(reenter, "__self__", reenter)).setdefault(_CACHE_ATTRIBUTE, {})
    return cache


def _prepare(
    frame: Frame, call: Sequence[object], returns: bool, reenter: Reenter | None
) -> tuple[Callable[[list[object]], Any], list[object]]:
    """The function that goes on with a frame, first making `call` if any, and its state."""
    names, nulls = tuple(frame.locals), tuple([slot is NULL for slot in frame.stack])
    leaving = frame.reenter_at, frame.stays, frame.copies_locals
    form = (frame.index, names, nulls, len(call), returns, frame.discards, *leaving)
    # An entry holds the code, the globals and the counters, so their ids cannot be reused.
    key = (
        id(frame.code),
        id(frame.globals),
        getattr(reenter, "__func__", None),
        id(frame.counters),
        *form,
    )
    cache = _cache_of(reenter)
    entry = cache.get(key)
    if entry is None:
        # Imported late: most calls never leave native code, and `bytecode` is slow to import.
        from pijit.deopt.resume_code import Pending, Point, continuation

        pending = Pending(len(call) - 1, returns, frame.discards) if call else None
        point = Point(decode(frame.code), frame.index, names, nulls, pending, *leaving)
        function = continuation(point, frame.globals, reenter, frame.counters)
        entry = cache[key] = function, (point.decoded, frame.counters)
    return entry[0], [*frame.locals.values(), *reversed(call), *reversed(frame.stack)]


def resume(
    frames: Sequence[Frame], error: BaseException | None, reenter: Reenter | None
) -> _native.Continue:
    """A tail call, good for one use, that runs the frames to the end. They come outermost first.

    The innermost goes on before its instruction, or throws `error` at it. Each other frame is at
    the instruction that called the next, with the operands popped, and goes on after it. One that
    was advancing a generator does so again, and the generator's frame is then the first to run.

    On a loop's back edge a frame returns a tail call to `reenter(code, globals, index, names,
    nulls)`, passing the named locals and then the stack slots that `nulls` does not mark. A local
    that turns out to be unbound is passed as NULL. The frame stays in CPython while it is
    handling an exception. `reenter` is asked once for each edge, when the code is assembled.
    """
    call: tuple[Any, ...] = () if error is None else (_native.throw, strip_call_sites(error))
    returns = error is None
    for frame in reversed(frames):
        if frame.advances is not None:
            _INBOXES.pop(frame.stack[frame.advances]).append(_native.Continue(call[1], call[2:]))
            call = ()
        function, state = _prepare(frame, call, returns, reenter)
        call, returns = (_native.trampoline, function, state), True
    return _native.Continue(function, (state,))


def _shell(code: CodeType, table: dict[str, Any], inbox: list[Any]) -> Generator[Any, Any, Any]:
    cache, key = _cache_of(None), (id(code), id(table))
    if (entry := cache.get(key)) is None:
        from pijit.deopt.generator_code import shell

        entry = cache[key] = shell(decode(code), table), code
    generator: Generator[Any, Any, Any] = entry[0](inbox)
    return generator


def running_generator(code: CodeType, table: dict[str, Any]) -> Generator[Any, Any, Any]:
    """One whose frame is about to be resumed, with that of its consumer."""
    inbox: list[Any] = []
    generator = _shell(code, table, inbox)
    _INBOXES[generator] = inbox
    return generator


def suspended_generator(frame: Frame) -> Generator[Any, Any, Any]:
    """A generator that has just run the `yield` before the frame's instruction.

    The top of the stack is what it is sent. Unless that is None, the next `next` stands for a
    `send` that was under way, and must come at once.
    """
    if frame.stack[-1] is not None:
        function, state = _prepare(frame, (), True, None)
        return _shell(frame.code, frame.globals, [_native.Continue(function, (state,))])
    variables = (frame.locals.get(name, NULL) for name in decode(frame.code).slots)
    values = (slot for slot in frame.stack if slot is not NULL)
    generator = _shell(frame.code, frame.globals, [(frame.index - 1, *variables, *values)])
    next(generator)
    return generator
