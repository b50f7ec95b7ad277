"""Fake frames, which native code puts beneath a callee that may look at who called it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

from pijit.errors import GradientError

_MARK = object()
ARGUMENT = ".call"
Chain = Sequence[tuple[CodeType, dict[str, Any], int]]


def _templates(inner: Callable[..., Any]) -> tuple[CodeType, CodeType]:
    """Each lambda is on one line, so moving its first line moves all of it."""
    return (
        (lambda callee, /, *args, **kwargs: callee(*args, **kwargs)).__code__,
        (lambda *args, **kwargs: inner(*args, **kwargs)).__code__,
    )


_INNERMOST, _OUTER = _templates(print)


def _disguise(template: CodeType, code: CodeType, line: int) -> CodeType:
    return template.replace(
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=code.co_filename,
        co_firstlineno=line,
        co_consts=(*template.co_consts, _MARK),
    )


def code_with_locals(code: CodeType, line: int) -> CodeType:
    """Code that calls its one argument, in a frame whose `f_locals` may be any mapping."""
    template = (lambda call: call()).__code__
    flags = template.co_flags & ~(inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS)
    return _disguise(template.replace(co_flags=flags, co_varnames=(ARGUMENT,)), code, line)


def call_site(chain: Chain) -> Callable[..., Any]:
    """Gives `site(callee, *args, **kwargs)`, which calls under one real frame for each link.

    The links are (code, globals, line), outermost first. Warnings and logging, which walk the
    stack, then name the user's lines.
    """
    code, globals, line = chain[-1]
    site = FunctionType(_disguise(_INNERMOST, code, line), globals)
    for code, globals, line in reversed(chain[:-1]):
        site = FunctionType(_disguise(_OUTER, code, line), globals, closure=(CellType(site),))
    return site


class _Withheld(Mapping[str, Any]):
    """The `f_locals` of a frame inside a derivative. It only gives its fake frame what to call."""

    def __init__(self, call: Callable[[], Any], code: CodeType, line: int) -> None:
        self._call, self._code, self._line = call, code, line

    def _refuse(self) -> NoReturn:
        why = "a derivative cannot show its variables to code that reads its caller's"
        raise GradientError(f"{self._code.co_filename}:{self._line}: {why}")

    def __getitem__(self, name: str) -> Any:
        if name == ARGUMENT:
            return self._call
        if name in (*self._code.co_varnames, *self._code.co_cellvars, *self._code.co_freevars):
            self._refuse()
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()


def withholding_site(chain: Chain) -> Callable[..., Any]:
    """As `call_site`, but a callee that asks for the frames' variables gets a GradientError."""
    template = compile("call()", "", "eval").replace(co_names=(ARGUMENT,))
    links = [(_disguise(template, code, line), table, code, line) for code, table, line in chain]

    def nested(call: Callable[[], Any]) -> Callable[[], Any]:
        for link, table, code, line in reversed(links):
            call = functools.partial(eval, link, table, _Withheld(call, code, line))
        return call

    def site(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        return nested(functools.partial(callee, *args, **kwargs))()

    site.__code__ = site.__code__.replace(co_consts=(*site.__code__.co_consts, _MARK))
    return site


def is_fake(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def strip_call_sites(error: BaseException) -> BaseException:
    """Drops fake frames from a traceback: the resumed frames are about to take their place."""
    entry = error.__traceback__
    while entry is not None and is_fake(entry.tb_frame.f_code):
        entry = entry.tb_next
    error.__traceback__ = entry
    return error
