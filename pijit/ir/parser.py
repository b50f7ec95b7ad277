"""Reads the text form of a graph. Names are free, and the types of results are optional."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pijit.errors import CompilerError, Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS
from pijit.ir.types import DTYPES, OBJECT, Array, Dict, List, Record, Scalar, Type

Item = TypeVar("Item")

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NUMBER = r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf\b|nan\b)"
_TOKEN = re.compile(rf"#.*|<(?:{_STRING}|[^>]*)>|{_STRING}|{_NUMBER}|%?\w+|\S")
_WORDS = {"True": True, "False": False, "None": None}


def parse_graph(text: str, objects: Mapping[str, Any] | None = None) -> Graph:
    """Build a graph. A constant `<name>` is looked up in `objects`, unless it is a literal.

    A value is defined above its uses, as in the order that `format_graph` prints.
    """
    parser = _Parser(objects or {})
    for number, line in enumerate(text.splitlines(), start=1):
        parser.tokens = [token for token in _TOKEN.findall(line) if token[0] != "#"][::-1]
        try:
            parser.line()
        except (
            AssertionError,
            AttributeError,
            LookupError,
            SyntaxError,
            TypeError,
            ValueError,
        ) as error:
            raise CompilerError(f"line {number}, `{line.strip()}`: {error!r}") from None
    for label, block in parser.blocks.items():
        if not block.ops:
            raise CompilerError(f"block {label} has no ops")
    return parser.graph


class _Parser:
    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects = objects
        self.graph = Graph("")
        self.block = self.graph.entry
        self.blocks: dict[str, Block] = {}
        self.values: dict[str, Value] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.tokens: list[str] = []  # the rest of the line, last token first

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self) -> str:
        if not self.tokens:
            raise SyntaxError("the line ends too soon")
        return self.tokens.pop()

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise SyntaxError(f"expected {token}")

    def separated(self, item: Callable[[], Item], *ends: str) -> list[Item]:
        items = [] if self.peek() in ends else [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self, item: Callable[[], Item], brackets: str = "()") -> list[Item]:
        self.expect(brackets[0])
        items = self.separated(item, brackets[1])
        self.expect(brackets[1])
        return items

    def line(self) -> None:
        if self.accept("graph"):
            self.graph.name, self.tokens = "".join(reversed(self.tokens)), []
        elif self.tokens and self.tokens[0] == ":":
            self.header()
        elif self.tokens:
            self.op()
        if self.tokens:
            raise SyntaxError(f"unexpected {self.peek()}")

    def labelled(self, label: str) -> Block:
        return self.blocks.setdefault(label, Block() if self.blocks else self.graph.entry)

    def header(self) -> None:
        self.block = self.labelled(self.take())
        for name, type in self.bracketed(self.definition):
            if type is None:
                raise SyntaxError(f"the parameter {name} has no type")
            self.block.parameters.append(self.define(name, Value(type)))
        self.expect(":")

    def definition(self) -> tuple[str, Type | None]:
        return self.take(), self.type() if self.accept(":") else None

    def define(self, name: str, value: Value) -> Value:
        if self.values.setdefault(name, value) is not value:
            raise SyntaxError(f"{name} is defined twice")
        return value

    def op(self) -> None:
        results = []
        if self.peek().startswith("%"):
            results = self.separated(self.definition)
            self.expect("=")
        name, items = self.take(), self.separated(self.operand_or_edge, "", "{", "else")
        operands = tuple(item for item in items if isinstance(item, Value))
        attrs = dict(self.bracketed(self.attribute, "{}")) if self.peek() == "{" else {}
        op = Op(name, operands, attrs, exit=self.exit() if self.accept("else") else None)
        pairs = zip(results, OPS[name].infer(operands, attrs), strict=True)
        op.results = tuple(self.define(n, Value(told or type, op)) for (n, told), type in pairs)
        self.block.ops.append(op)
        self.block.edges += [item for item in items if isinstance(item, Edge)]

    def exit(self) -> Exit:
        reason, name = Reason[self.take()], self.take()
        if self.peek() == "(":
            self.snapshots[name] = Snapshot(tuple(self.bracketed(self.value)))
        return Exit(self.snapshots[name], reason)

    def operand_or_edge(self) -> Value | Edge:
        if self.tokens[-2:-1] == ["("] and self.peek() not in DTYPES:
            return Edge(self.labelled(self.take()), tuple(self.bracketed(self.value)))
        return self.value()

    def value(self) -> Value:
        if self.peek().startswith("%"):
            return self.values[self.take()]
        if self.peek().startswith("<"):
            text = self.take()[1:-1]
            return constant_object(self.objects[text] if text in self.objects else _literal(text))
        if self.peek() not in DTYPES:
            return constant(_literal(self.take()))
        dtype, parts = DTYPES[self.take()], self.bracketed(lambda: _literal(self.take()))
        return constant(complex(*parts) if dtype.kind == "c" else parts[0], dtype)

    def attribute(self) -> tuple[str, Any]:
        key = self.take()
        self.expect("=")
        return key, self.datum()

    def datum(self) -> Any:
        if self.accept("type"):
            return self.type()
        if self.peek() == "(":
            return tuple(self.bracketed(self.datum))
        return DTYPES[self.take()] if self.peek() in DTYPES else _literal(self.take())

    def type(self) -> Type:
        name = self.take()
        if name == "object":
            return OBJECT
        if name in ("list", "dict"):
            records = self.bracketed(self.record, "[]")
            return List(*records) if name == "list" else Dict(*records)
        return self.array(name) if self.accept("[") else Scalar(DTYPES[name])

    def record(self) -> Record:
        form = _literal(self.take())
        return Record(tuple(self.bracketed(self.type)), form)

    def array(self, dtype: str) -> Array:
        shape = self.separated(lambda: None if self.accept("?") else int(self.take()), ";", "]")
        options: dict[str, list[int]] = {}
        while self.accept(";"):
            numbers = options[self.take()] = []
            self.accept("=")
            while self.peek().isdigit():
                numbers.append(int(self.take()))
        self.expect("]")
        order = tuple(options.pop("order", range(len(shape))))
        (dense,) = options.pop("dense", [len(shape)])
        writeable = options.pop("readonly", None) is None
        mapped = options.pop("mapped", None) is not None
        if options:
            raise SyntaxError(f"an array has no {', '.join(options)}")
        return Array(DTYPES[dtype], tuple(shape), order, dense, writeable, mapped)


def _literal(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    return float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
