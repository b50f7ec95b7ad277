"""Hands frames that native code was running over to CPython, which goes on from the same place."""

from __future__ import annotations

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


def is_prelude(table: dict[str, Any]) -> bool:
    """Whether these are the globals of pijit's own Python, which is inlined without guards.

    A module says so of all its functions with `__pijit_prelude__ = True`.
    """
    return "__pijit_prelude__" in table


_Cache = dict[tuple[object, ...], tuple[FunctionType, object]]
_CACHE_ATTRIBUTE = "_continuations"
_UNOWNED: _Cache = {}
_UNOWNED_LIMIT = 512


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
    the instruction that called the next, with the operands popped, and goes on after it.

    On a loop's back edge a frame returns a tail call to `reenter(code, globals, index, names,
    nulls)`, passing the named locals and then the stack slots that `nulls` does not mark. A local
    that turns out to be unbound is passed as NULL. The frame stays in CPython if it is a generator
    or is handling an exception. `reenter` is asked once for each edge, when the code is assembled.
    """
    call = () if error is None else (_native.throw, strip_call_sites(error))
    function, state = _prepare(frames[-1], call, error is None, reenter)
    for frame in reversed(frames[:-1]):
        function, state = _prepare(frame, (_native.trampoline, function, state), True, reenter)
    return _native.Continue(function, (state,))


def suspended_generator(frame: Frame) -> Generator[Any, Any, Any]:
    """A generator that goes on before the frame's instruction when it is first advanced.

    Closing it or throwing into it before then runs no handler, so the frame must be in none.
    """
    function, state = _prepare(frame, (), True, None)
    generator: Generator[Any, Any, Any] = function(state)
    return generator
