"""Goes on with a script's top level, from a running loop, as a function that can be compiled.

The function is made from the loop's source, with every variable declared global, and its frame has
the module's dictionary for its locals. It ends by tail-calling the statements that follow the loop.
"""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from types import CodeType, FrameType, FunctionType
from typing import Any

from pijit import settings
from pijit.bytecode.decode import Decoded, DecodeError, decode
from pijit.driver.osr import holding_signals
from pijit.runtime import _native
from pijit.tools.run.outlines import outline

_FUTURES = __future__.annotations.compiler_flag
# These would not find the variables of an inlined comprehension, which are renamed.
_REFLECTION = frozenset(("locals", "vars", "dir", "eval", "exec", "query", "f_locals"))
_OWN_LOCALS = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS
_GLOBAL_ACCESSES = ("_GLOBAL", "_NAME", "_OR_GLOBALS")
_ALLOWANCE = 100_000
_NAME, _REST = "<module>", "<the rest of the script>"


@dataclass(frozen=True)
class Script:
    """The statements that some module code was made from, and the names that its functions use."""

    code: CodeType
    statements: list[ast.stmt]
    shared: frozenset[str]


@dataclass(frozen=True)
class LoopFunction:
    """It goes on at offset `header`. No function of the script's names a `private` variable."""

    function: FunctionType
    decoded: Decoded
    header: int
    private: tuple[str, ...]
    rest: Script


def _compile(statements: list[ast.stmt], like: CodeType) -> CodeType:
    tree, futures = ast.Module(statements, []), like.co_flags & _FUTURES
    with settings.without_warnings():
        code: CodeType = compile(tree, like.co_filename, "exec", futures, dont_inherit=True)
    return code


def _children(code: CodeType) -> Iterator[CodeType]:
    return (each for each in code.co_consts if isinstance(each, CodeType))


def _shared_names(code: CodeType) -> Iterator[str]:
    """The globals that nested code names."""
    for child in _children(code):
        listing = dis.get_instructions(child)
        yield from (each.argval for each in listing if each.opname.endswith(_GLOBAL_ACCESSES))
        yield from _shared_names(child)


def read_script(code: CodeType) -> Script | None:
    """None if the file no longer holds this code."""
    try:
        with open(code.co_filename, "rb") as file, settings.without_warnings():
            statements = ast.parse(file.read()).body
        is_same = _compile(statements, code) == code
        return Script(code, statements, frozenset(_shared_names(code))) if is_same else None
    except (OSError, SyntaxError, ValueError):
        return None


def _spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _split(statements: list[ast.stmt], line: int) -> tuple[ast.stmt, list[ast.stmt]] | None:
    """The outermost loop around a line, if only `if` encloses it, and all that runs after it."""
    for position, statement in enumerate(statements):
        if _spans(statement, line):
            after = statements[position + 1 :]
            if isinstance(statement, ast.For | ast.While):
                return statement, after
            if isinstance(statement, ast.If):
                found = _split(statement.body, line) or _split(statement.orelse, line)
                return found and (found[0], found[1] + after)
    return None


def _define(loop: ast.stmt, names: Collection[str], like: CodeType) -> CodeType:
    definition: Any = ast.parse("def loop(): pass").body[0]
    definition.name = _NAME
    definition.body = [ast.Global(sorted(names))] if names else []
    definition.body += [loop, ast.Return(ast.Constant(_REST))]
    ast.fix_missing_locations(ast.copy_location(definition, loop))
    return _as_at_top_level(next(_children(_compile([definition], like))))


def _finish(code: CodeType, rest: _native.Continue) -> Decoded:
    """Before 3.13, a look at `f_locals` copies the frame's variables over those of its module, so
    a comprehension's get names that no script can use."""
    code = code.replace(
        co_consts=tuple(rest if type(c) is str and c == _REST else c for c in code.co_consts),
        co_varnames=tuple(f".{name}" for name in code.co_varnames),
        co_cellvars=tuple(f".{name}" for name in code.co_cellvars),
    )
    return replace(decode(code), code=code.replace(co_flags=code.co_flags & ~_OWN_LOCALS))


def _as_at_top_level(code: CodeType) -> CodeType:
    constants = (_as_at_top_level(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    name = code.co_qualname.removeprefix(f"{_NAME}.<locals>.")
    return code.replace(co_qualname=name, co_consts=tuple(constants))


def _headers(code: CodeType) -> dict[int, tuple[int, bool]]:
    """Each loop's header, in order, with its line and whether it is a `for`."""
    lines = [line or 0 for line, *_ in code.co_positions()]
    loops = sorted(outline(code).loops, key=lambda loop: loop.header)
    return {loop.header: (lines[loop.header // 2], loop.is_for) for loop in loops}


@holding_signals
def _run_watched(code: CodeType, scope: dict[str, Any]) -> _native.Continue:
    """The loop's calls may have lifted the hook, which must see a frame start to take it over."""
    _native.watch_more(_ALLOWANCE)
    return _native.Continue(FunctionType(code, scope), ())


def function_of(frame: FrameType, header: int, script: Script) -> LoopFunction | None:
    """What goes on from a loop's header in a module's frame, or None if only the frame can."""
    code, scope, headers = frame.f_code, frame.f_globals, _headers(frame.f_code)
    if frame.f_locals is not scope or not (found := _split(script.statements, headers[header][0])):
        return None
    loop, after = found
    if any(isinstance(node, ast.AnnAssign) for node in ast.walk(loop)):
        return None
    try:
        draft = _define(loop, (), code)
        assigned = {*draft.co_varnames, *draft.co_cellvars}
        made = _define(loop, assigned, code)
        # Without the `pass`, a string that follows the loop would become the docstring.
        rest = _compile([ast.copy_location(ast.Pass(), loop), *after], code)
        decoded = _finish(made, _native.Continue(_run_watched, (rest, scope)))
    except (SyntaxError, DecodeError):
        return None
    # From 3.14 the rest would replace the function that gives all the module's annotations.
    if "__annotate__" in rest.co_names or (made.co_varnames and _REFLECTION & {*made.co_names}):
        return None
    own = {offset: place for offset, place in headers.items() if _spans(loop, place[0])}
    if list(own.values()) != list((new := _headers(made)).values()):
        return None
    start = dict(zip(own, new, strict=True))[header]
    private = tuple(sorted((assigned & scope.keys()) - script.shared))
    function = FunctionType(decoded.code, scope)
    return LoopFunction(function, decoded, start, private, Script(rest, after, script.shared))
