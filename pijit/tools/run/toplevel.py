"""Goes on with a script's top level, from a running loop, as a function that can be compiled.

The function is made from the loop's source. Variables that only the loop uses are its locals, and
are written back when it ends. It then tail-calls the statements that follow the loop.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from pijit.runtime import _native
from pijit.tools.run.outlines import outline

_FUTURES = __future__.annotations.compiler_flag
# With one of these a script may reach a variable without naming it.
_REFLECTION = frozenset(
    """globals locals vars dir eval exec breakpoint __main__ modules __globals__ f_globals f_locals
    _getframe currentframe
    """.split()  # noqa: SIM905
)
_GLOBAL_ACCESSES = ("_GLOBAL", "_NAME", "_OR_GLOBALS")
_ALLOWANCE = 100_000
_EAGER = ("<listcomp>", "<setcomp>", "<dictcomp>")
_SCOPE, _REST, _NAME = ".scope", ".rest", "<module>"


@dataclass(frozen=True)
class Script:
    """The statements that some module code was made from, and the names that its functions use."""

    code: CodeType
    statements: list[ast.stmt]
    shared: frozenset[str]


@dataclass(frozen=True)
class LoopFunction:
    """`variables` are the function's locals at the loop header that is at offset `header`."""

    function: FunctionType
    header: int
    variables: dict[str, Any]
    rest: Script

    def take_variables(self) -> None:
        """Rather missing than stale, should anything look for them while the loop runs."""
        for name in self.variables:
            self.function.__globals__.pop(name, None)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """`catch_warnings` would make Python forget which warnings it has already shown."""
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(entry)


def _compile(statements: list[ast.stmt], like: CodeType) -> CodeType:
    tree, futures = ast.Module(statements, []), like.co_flags & _FUTURES
    with _silence():
        code: CodeType = compile(tree, like.co_filename, "exec", futures, dont_inherit=True)
    return code


def _children(code: CodeType) -> Iterator[CodeType]:
    return (each for each in code.co_consts if isinstance(each, CodeType))


def _family(code: CodeType) -> Iterator[CodeType]:
    yield code
    for child in _children(code):
        yield from _family(child)


def _shared_names(code: CodeType) -> Iterator[str]:
    """The globals named by nested code that can run at any time, as a comprehension cannot."""
    for child in _children(code):
        if child.co_name in _EAGER:
            yield from _shared_names(child)
            continue
        for member in _family(child):
            listing = dis.get_instructions(member)
            yield from (each.argval for each in listing if each.opname.endswith(_GLOBAL_ACCESSES))


def read_script(code: CodeType) -> Script | None:
    """None if the file no longer holds this code, or if its variables must all stay in sight."""
    if any(_REFLECTION.intersection(member.co_names) for member in _family(code)):
        return None
    try:
        with open(code.co_filename, "rb") as file, _silence():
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


def _define(loop: ast.stmt, private: list[str], shared: set[str], like: CodeType) -> CodeType:
    def load(name: str) -> ast.Name:
        return ast.Name(name, ast.Load())

    stores: list[ast.stmt] = [
        ast.Assign([ast.Subscript(load(_SCOPE), ast.Constant(name), ast.Store())], load(name))
        for name in private
    ]
    definition: Any = ast.parse("def loop(): pass").body[0]
    definition.name, definition.args.args = _NAME, list(map(ast.arg, (_SCOPE, _REST, *private)))
    definition.body = [ast.Global(sorted(shared))] if shared else []
    definition.body += [ast.Try([loop], [], [], stores or [ast.Pass()]), ast.Return(load(_REST))]
    ast.fix_missing_locations(ast.copy_location(definition, loop))
    return _as_at_top_level(next(_children(_compile([definition], like))))


def _as_at_top_level(code: CodeType) -> CodeType:
    constants = (_as_at_top_level(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    name = code.co_qualname.removeprefix(f"{_NAME}.<locals>.")
    return code.replace(co_qualname=name, co_consts=tuple(constants))


def _unbinds(loop: ast.stmt) -> Iterator[str]:
    for node in ast.walk(loop):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del):
            yield node.id
        elif isinstance(node, ast.ExceptHandler) and node.name:
            yield node.name


def _headers(code: CodeType) -> dict[int, tuple[int, bool]]:
    """Each loop's header, in order, with its line and whether it is a `for`."""
    lines = [line or 0 for line, *_ in code.co_positions()]
    loops = sorted(outline(code).loops, key=lambda loop: loop.header)
    return {loop.header: (lines[loop.header // 2], loop.is_for) for loop in loops}


def _is_imported(scope: dict[str, Any]) -> bool:
    """Whether another module holds the script, as after `import __main__`."""
    main = sys.modules.get("__main__")
    modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
    holds_main = (vars(module).get("__main__") is main for module in modules)
    return getattr(main, "__dict__", None) is not scope or any(holds_main)


def _run_watched(code: CodeType, scope: dict[str, Any]) -> _native.Continue:
    """The loop's calls may have lifted the hook, which must see a frame start to take it over."""
    _native.watch_more(_ALLOWANCE)
    return _native.Continue(exec, (code, scope))


def function_of(frame: FrameType, header: int, script: Script) -> LoopFunction | None:
    """What goes on from a loop's header in a module's frame, or None if only the frame can."""
    code, scope, headers = frame.f_code, frame.f_globals, _headers(frame.f_code)
    if _is_imported(scope) or not (found := _split(script.statements, headers[header][0])):
        return None
    loop, after = found
    if any(isinstance(node, ast.AnnAssign) for node in ast.walk(loop)):
        return None
    try:
        draft = _define(loop, [], set(), code)
        assigned = {*draft.co_varnames, *draft.co_cellvars} - {_SCOPE, _REST}
        # The first value of a local outlives the loop, so it must have no finaliser.
        bound = {name for name in assigned & scope.keys() if not _has_finaliser(scope[name])}
        private = sorted(bound - script.shared - set(_unbinds(loop)))
        made = _define(loop, private, assigned - set(private), code)
        # Without the `pass`, a string that follows the loop would become the docstring.
        rest = _compile([ast.copy_location(ast.Pass(), loop), *after], code)
    except SyntaxError:
        return None
    own = {offset: place for offset, place in headers.items() if _spans(loop, place[0])}
    if list(own.values()) != list((new := _headers(made)).values()):
        return None
    variables = {name: scope[name] for name in private}
    variables |= {name: CellType(scope[name]) for name in made.co_cellvars if name in private}
    variables |= {_SCOPE: scope, _REST: _native.Continue(_run_watched, (rest, scope))}
    start = dict(zip(own, new, strict=True))[header]
    function = FunctionType(made, scope)
    return LoopFunction(function, start, variables, Script(rest, after, script.shared))


def _has_finaliser(value: Any) -> bool:
    return any("__del__" in vars(base) for base in type(value).__mro__)
