"""LLVM and assembly for a scheduled graph, with each instruction traced to its source lines.

The code is generated again with debug locations, whose "line" numbers a set of source lines.
"""

from __future__ import annotations

import re

from pijit.codegen import generate
from pijit.codegen.llvm import I32
from pijit.codegen.llvm.module import Block, Function, Module
from pijit.errors import Location
from pijit.ir.graph import Graph, Op
from pijit.ir.ops.subroutines import with_subroutines
from pijit.runtime import engine
from pijit.target import Target
from pijit.tools.explain.line_marks import lines_of
from pijit.tools.explain.recording import Row, Stage

_DEFINITION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(.*?line: (\d+)", re.MULTILINE)
_ATTACHED = re.compile(r",? !dbg !(\d+)")
_DIRECTIVE = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_NOISE = re.compile(r"\s*\.(cfi_|file\b)|\.L(tmp|func_begin)\d+:|\s*$")
_DEBUG_VERSION = 3


class _Tagger:
    """Gives every instruction written since the last op the location of this one."""

    def __init__(self) -> None:
        self.numbers: dict[frozenset[Location], int] = {frozenset(): 0}
        self._scopes: dict[Function, str] = {}
        self._lengths: dict[Block, tuple[int, bool]] = {}

    def _scope(self, module: Module, function: Function) -> str:
        if function not in self._scopes:
            file = module.metadata('!DIFile(filename: "graph", directory: "")')
            traits = f"language: DW_LANG_Python, file: {file}, emissionKind: LineTablesOnly"
            unit = module.metadata(f"distinct !DICompileUnit({traits})")
            if not self._scopes:
                flag = module.node(I32(2), '!"Debug Info Version"', I32(_DEBUG_VERSION))
                module.preamble.append(f"!llvm.dbg.cu = !{{{unit}}}")
                module.preamble.append(f"!llvm.module.flags = !{{{flag}}}")
            kind = module.metadata(f"!DISubroutineType(types: {module.node()})")
            traits = f"name: {function.name[1:]}, file: {file}, unit: {unit}, type: {kind}"
            scope = module.metadata(f"distinct !DISubprogram({traits}, isDefinition: true)")
            self._scopes[function], function.notes = scope, f" !dbg {scope}"
        return self._scopes[function]

    def __call__(self, module: Module, op: Op | None) -> None:
        number = self.numbers.setdefault(lines_of(op) if op else frozenset(), len(self.numbers))
        for function, block in ((f, b) for f in module.functions.values() for b in f.blocks):
            length = len(block.instructions), not block.terminator
            if self._lengths.get(block) == length:
                continue
            self._lengths[block] = length
            scope = self._scope(module, function)
            location = module.metadata(f"!DILocation(line: {number}, scope: {scope})")
            for instruction in block:
                if "!dbg" not in instruction.notes:
                    instruction.annotate("dbg", location)


def _llvm_rows(text: str, origins: list[frozenset[Location]]) -> list[Row]:
    numbers = {name: int(number) for name, number in _DEFINITION.findall(text)}
    rows = []
    for line in filter(None, text.splitlines()):
        if not line.startswith("!"):
            found = _ATTACHED.search(line)
            number = numbers.get(found[1], 0) if found else 0
            rows.append(Row(_ATTACHED.sub("", line), origins[number]))
    return rows


def _assembly_rows(text: str, origins: list[frozenset[Location]]) -> list[Row]:
    rows, number = [], 0
    for line in re.split(r"\n\s*\.section\s+\.debug_", text)[0].splitlines():
        if found := _DIRECTIVE.match(line):
            number = int(found[1])
        elif not _NOISE.match(line):
            is_instruction = line.startswith("\t") and not line.startswith("\t.")
            rows.append(Row(line.expandtabs(), origins[number if is_instruction else 0]))
    return rows


def machine_stages(graph: Graph) -> list[Stage]:
    tagger = _Tagger()
    for each in with_subroutines(graph):
        each.positions.clear()  # the stores that time the lines are no part of a normal run
    text = generate(graph, Target.host(), tagger).llvm
    origins = list(tagger.numbers)
    return [
        Stage("LLVM", _llvm_rows(engine.optimised(text), origins)),
        Stage("assembly", _assembly_rows(engine.assembly(text), origins)),
    ]
