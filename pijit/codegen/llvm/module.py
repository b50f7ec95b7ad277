"""A module, its functions, their blocks and instructions, and the text of them all."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import field

from pijit.codegen.llvm import PTR, Constant, Type, Value
from pijit.records import dataclass

_ESCAPES = [f"\\{byte:02x}" for byte in range(256)]


class Instruction(Value):
    """`text` is the whole line but for `notes`, its metadata. Only some list their `operands`."""

    __slots__ = ("block", "notes", "opcode", "operands", "text")

    def __init__(
        self, type: Type, name: str, opcode: str, rest: str, block: Block, operands: Sequence[Value]
    ) -> None:
        self.type, self.name, self.number, self.uniform = type, name, None, None
        self.text = f"{name} = {opcode} {rest}" if name else f"{opcode} {rest}"
        self.notes, self.block, self.opcode, self.operands = "", block, opcode, operands

    def annotate(self, kind: str, node: str) -> None:
        self.notes += f", !{kind} {node}"


@dataclass(eq=False)
class Block:
    """Instructions may be added after the `terminator` has been, and come before it. The first of
    them are its `parameters`, which LLVM calls phis."""

    name: str
    parameters: list[Instruction] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    terminator: Instruction | None = None

    def __iter__(self) -> Iterator[Instruction]:
        return iter([*self.instructions, self.terminator] if self.terminator else self.instructions)


class Function(Constant):
    """With no blocks it is only declared. The `prefix` has its linkage and its result's traits."""

    def __init__(
        self, name: str, result: Type, parameters: Sequence[Type], is_variadic: bool = False
    ) -> None:
        super().__init__(PTR, f'@"{name}"')
        self.result, self.is_variadic = result, is_variadic
        self.arguments = [Value(kind, f"%a{n}") for n, kind in enumerate(parameters)]
        self.prefix = self.notes = ""
        self.attributes = {"nounwind"}
        self.blocks: list[Block] = []
        self.numbers = itertools.count()

    def block(self) -> Block:
        self.blocks.append(made := Block(f"b{len(self.blocks)}"))
        return made

    @property
    def signature(self) -> str:
        """What a call says of its callee."""
        if not self.is_variadic:
            return self.result.text
        return f"{self.result.text} ({''.join(f'{a.type.text}, ' for a in self.arguments)}...)"

    def lines(self) -> list[str]:
        parameters = ", ".join(map(str, self.arguments)) + (", ..." if self.is_variadic else "")
        attributes = " ".join(sorted(self.attributes))
        head = f"{self.prefix}{self.result.text} {self.name}({parameters}) {attributes}"
        if not self.blocks:
            return [f"declare {head}"]
        lines = [f"define {head}{self.notes} {{"]
        for block in self.blocks:
            lines.append(f"{block.name}:")
            lines += [f"  {each.text}{each.notes}" for each in block]
        return [*lines, "}"]


class Module:
    """`preamble` has the lines that come before the functions, such as those of its data."""

    def __init__(self) -> None:
        self.preamble = ['target datalayout = ""']
        self.has_many_kernels = False
        self.functions: dict[str, Function] = {}
        self._tables: dict[bytes, Constant] = {}
        self._finished: dict[str, Function] = {}
        self._nodes: dict[str, str] = {}
        self._names: Counter[str] = Counter()

    def define(self, name: str, result: Type, parameters: Sequence[Type]) -> Function:
        """A new function, with a number after its name if that is taken."""
        taken = self._names[name]
        self._names[name] += 1
        name = f"{name}.{taken}" if taken else name
        made = self.functions[name] = Function(name, result, parameters)
        return made

    def deduplicated(self, function: Function) -> Function:
        """A finished function that nothing calls yet, or in its place an earlier one like it."""
        text = "\n".join(function.lines()).replace(function.name, "", 1)
        if (first := self._finished.setdefault(text, function)) is not function:
            del self.functions[function.name[2:-1]]
        return first

    def table(self, content: bytes) -> Constant:
        """A pointer to constant bytes, aligned to 8."""
        if content not in self._tables:
            made = self._tables[content] = Constant(PTR, f"@table.{len(self._tables)}")
            data = f'[{len(content)} x i8] c"{"".join(map(_ESCAPES.__getitem__, content))}"'
            self.preamble.append(f"{made.name} = private constant {data}, align 8")
        return self._tables[content]

    def variable(self, words: Sequence[int]) -> Constant:
        """A pointer to words that the code may change. Each load of the module has its own."""
        made = Constant(PTR, f"@variable.{len(self.preamble)}")
        data = f"[{len(words)} x i64] [{', '.join([f'i64 {word}' for word in words])}]"
        self.preamble.append(f"{made.name} = private global {data}, align 8")
        return made

    def metadata(self, text: str) -> str:
        """The name of a node, for which `{self}` in its text stands."""
        return self._nodes.setdefault(text, f"!{len(self._nodes)}")

    def node(self, *items: str | Value) -> str:
        """A tuple of constants, other nodes, and strings written as `!"this"`."""
        return self.metadata(f"!{{{', '.join(map(str, items))}}}")

    def __str__(self) -> str:
        lines = list(self.preamble)
        for function in self.functions.values():
            lines += function.lines()
        lines += [f"{name} = {text.replace('{self}', name)}" for text, name in self._nodes.items()]
        return "\n".join(lines) + "\n"
