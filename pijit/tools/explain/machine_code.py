"""LLVM and assembly for a scheduled graph, with each instruction traced to its source lines.

The code is generated again with debug locations, whose "line" numbers a set of source lines.
"""

from __future__ import annotations

import re
from typing import Any

from llvmlite import ir

from pijit.codegen import generate
from pijit.errors import Location
from pijit.ir.graph import Graph, Op
from pijit.runtime import engine
from pijit.tools.explain.marks import lines_of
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
        self._common: dict[str, Any] = {}
        self._lengths: dict[int, int] = {}

    def _scope(self, function: ir.Function) -> Any:
        module = function.module
        if not self._common:
            file = module.add_debug_info("DIFile", {"filename": "graph", "directory": ""})
            traits = {"language": ir.DIToken("DW_LANG_Python"), "file": file}
            traits["emissionKind"] = ir.DIToken("LineTablesOnly")
            unit = module.add_debug_info("DICompileUnit", traits, is_distinct=True)
            kind = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
            word = ir.IntType(32)
            module.add_named_metadata("llvm.dbg.cu", unit)
            flag = [word(2), "Debug Info Version", word(_DEBUG_VERSION)]
            module.add_named_metadata("llvm.module.flags", flag)
            self._common = {"file": file, "unit": unit, "type": kind}
        if "dbg" not in function.metadata:
            traits = {"name": function.name, "isDefinition": True, **self._common}
            scope = module.add_debug_info("DISubprogram", traits, is_distinct=True)
            function.set_metadata("dbg", scope)
        return function.metadata["dbg"]

    def __call__(self, module: ir.Module, op: Op | None) -> None:
        number = self.numbers.setdefault(lines_of(op) if op else frozenset(), len(self.numbers))
        for block in (block for function in module.functions for block in function.blocks):
            if op and self._lengths.get(id(block)) == len(block.instructions):
                continue
            self._lengths[id(block)] = len(block.instructions)
            traits = {"line": number, "scope": self._scope(block.function)}
            location = module.add_debug_info("DILocation", traits)
            for instruction in block.instructions:
                if "dbg" not in instruction.metadata:
                    instruction.set_metadata("dbg", location)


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
            rows.append(Row(line.expandtabs(), origins[number * is_instruction]))
    return rows


def machine_stages(graph: Graph) -> list[Stage]:
    tagger = _Tagger()
    llvm = generate(graph, tagger).llvm
    origins = list(tagger.numbers)
    return [
        Stage("LLVM", _llvm_rows(engine.optimised(llvm), origins)),
        Stage("assembly", _assembly_rows(engine.assembly(llvm), origins)),
    ]
