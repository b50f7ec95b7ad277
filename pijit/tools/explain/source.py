"""Finds the source of the functions that a report names, and puts the marks on its lines."""

from __future__ import annotations

import ast
import functools
import linecache
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from pijit.errors import Location
from pijit.tools.explain.line_marks import Mark, Marks, ordered
from pijit.tools.run.program import OWN_FOLDER

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class Listing:
    """A function's source."""

    name: str
    file: str
    lines: list[Line]


def text_of(where: Location) -> str:
    return linecache.getline(where.file, where.line).strip()


def _span(node: _Definition) -> range:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or node.lineno) + 1)


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[_Definition]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, _Definition)]


def _name(node: _Definition) -> str:
    return getattr(node, "name", "<lambda>")


def _enclosing(where: Location) -> _Definition | None:
    """The innermost function of the right name around a line; a comprehension has no name."""
    text = "".join(linecache.getlines(where.file))
    around = [node for node in _definitions(text) if where.line in _span(node)]
    named = [node for node in around if _name(node) == where.function]
    return min(named or around, key=lambda node: len(_span(node)), default=None)


def _statements(node: ast.AST) -> Iterator[int]:
    """The first line of each statement that does something."""
    for child in ast.iter_child_nodes(node):
        is_text = isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)
        is_silent = is_text or isinstance(child, ast.Global | ast.Nonlocal | ast.Pass | ast.Try)
        if isinstance(child, ast.stmt) and not is_silent:
            yield child.lineno
        yield from _statements(child)


def _rest_of_docstring(node: _Definition | None) -> range:
    """The lines that a listing leaves out: all but the first two and the last."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
        return range(node.body[0].lineno + 2, node.body[0].end_lineno or 0)
    return range(0)


def listings(marks: Marks, leaving: set[Location]) -> list[Listing]:
    """One for each function that has a marked line, in the order of the marks.

    A line with no mark is not reached if its function is native from its start, and has no line in
    a graph that is `leaving`. Otherwise CPython runs it.
    """
    by_line: dict[tuple[str, int], set[Mark]] = {}
    functions: dict[tuple[str, object], tuple[_Definition | None, list[Location]]] = {}
    for where, found in marks.items():
        if where.line and not where.file.startswith(OWN_FOLDER):
            by_line.setdefault((where.file, where.line), set()).update(found)
            node = _enclosing(where)
            functions.setdefault((where.file, node or where.function), (node, []))[1].append(where)
    spans = [(file, _span(node)) for (file, _), (node, _) in functions.items() if node]
    made: list[Listing] = []
    for (file, _), (node, places) in functions.items():
        numbers = _span(node) if node else sorted({where.line for where in places})
        if made and not linecache.getlines(file):
            continue  # a generated helper, such as a dataclass's __init__
        if node and any(f == file and s != numbers and {*numbers} <= {*s} for f, s in spans):
            continue
        statements = set(_statements(node)) if node else set()
        has_heading = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        first = min(statements, default=numbers[-1])
        body = first if has_heading and statements else 0
        texts = [linecache.getline(file, number).rstrip().expandtabs() for number in numbers]
        texts = textwrap.dedent("\n".join(texts)).split("\n")
        is_native = any(
            by_line.get((file, number), set()) - {Mark.PYTHON}
            for number in numbers
            if number <= first
        )
        is_closed = is_native and leaving.isdisjoint(places)
        unmarked, lines = {Mark.UNREACHED if is_closed else Mark.PYTHON}, []
        hidden = _rest_of_docstring(node)
        for number, text in zip(numbers, texts, strict=True):
            found = by_line.get((file, number)) or (unmarked if number in statements else set())
            if (file, number) in by_line and not by_line[file, number]:
                found = {Mark.PYTHON}
            shown = () if number < body else ordered(found)
            if number not in hidden:
                lines.append(Line(file, number, text if node or text else "(no source)", shown))
        made.append(Listing(_name(node) if node else places[0].function, file, lines))
    return made
