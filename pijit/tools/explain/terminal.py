"""Lays a report out with Rich. Users' text goes in as `Text`, so it is never read as markup."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pijit.errors import Location
from pijit.fusion import KernelInfo
from pijit.tools.explain.findings import Finding, Recompile, ReportData
from pijit.tools.explain.source import Listing
from pijit.tools.units import counted

# Wide enough that printed text is never wrapped, and so can be searched.
_UNWRAPPED = 10_000
_NOTEBOOK_WIDTH = 110
_MOST_KERNELS = 20
_NOTEBOOK = '<pre style="white-space:pre-wrap;line-height:1.35;font-family:monospace">{code}</pre>'


@dataclass(frozen=True)
class Extras:
    guards: bool = False
    facts: bool = False
    shapes: bool = False
    ir: bool = False
    nodes: bool = False


def short(file: str) -> str:
    """A path from the working folder, if the file is under it."""
    return file.removeprefix(os.getcwd() + os.sep)


def place(where: Location | None) -> str:
    return f"{short(where.file)}:{where.line}" if where else "?"


def kernel_title(kernel: KernelInfo) -> str:
    lines = sorted({where.line for where in kernel.lines})
    parts = [counted(kernel.operations, "operation")]
    if lines:
        parts.append(f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines))}")
    if kernel.threaded:
        parts.append("threaded")
    return "; ".join(parts)


def _source(report: ReportData, listing: Listing, extras: Extras) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    asides: dict[tuple[str, int], list[str]] = {}
    for fact in report.facts if extras.facts else ():
        key = fact.where.file, fact.where.line
        asides.setdefault(key, []).append(f"{fact.opcode}: {fact.info}")
    for where, shape in report.shapes.items() if extras.shapes else ():
        asides.setdefault((where.file, where.line), []).append(f"array: {shape}")
    for line in listing.lines:
        marks = Text(", ").join(Text(mark.label, mark.colour) for mark in line.marks)
        table.add_row(str(line.number), marks, Text(line.text))
        indent = " " * (len(line.text) - len(line.text.lstrip()) + 2)
        for aside in dict.fromkeys(asides.get((line.file, line.number), ())):
            table.add_row("", "", Text(f"{indent}# {aside}", "dim"))
    return table


def _entries(items: Iterable[Finding | Recompile]) -> Iterator[RenderableType]:
    for item in items:
        if isinstance(item, Finding):
            start, end = (f"{place(item.where)}: ", "bold"), (f"; {item.frequency}", "dim")
            yield Text.assemble(start, item.cause, end)
        else:
            yield Text(item.cause)
        yield Text.assemble(("  try: ", "green"), item.advice)


def _kernels(report: ReportData, extras: Extras) -> Iterator[RenderableType]:
    shown = report.kernels if extras.ir else report.kernels[:_MOST_KERNELS]
    for number, kernel in enumerate(shown, 1):
        yield Text(f"{number}. {kernel_title(kernel)}")
        if extras.ir:
            yield Padding(Text(kernel.text, "dim"), (0, 0, 0, 3), expand=False)
    if rest := len(report.kernels) - len(shown):
        yield Text(f"and {rest} more")


def _nodes(report: ReportData) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="dim", no_wrap=True)
    for row in report.nodes:
        table.add_row(str(row.where.line), Text(row.text), Text("\n".join(row.ir), "cyan"))
    return table


def rendered(report: ReportData, extras: Extras) -> Group:
    sections: list[tuple[str, Iterable[RenderableType]]] = [
        (f"{each.name}, in {short(each.file)}", [_source(report, each, extras)])
        for each in report.listings
    ]
    sections += [
        ("Graph breaks", _entries(report.breaks)),
        ("Side exits", _entries(report.side_exits)),
        ("Recompiles", _entries(report.recompiles)),
        ("In earlier calls", _entries(report.earlier)),
        ("Kernels", _kernels(report, extras)),
        ("Loops", [Text(str(each)) for each in report.loops]),
        ("Exchanges between shards", [Text(str(each)) for each in report.exchanges]),
        ("Output shapes", [Text(str(shape)) for shape in report.output_shapes]),
        ("Guards", map(Text, report.guards if extras.guards else ())),
        ("ValueNodes and their IR", [_nodes(report)] if extras.nodes and report.nodes else ()),
        ("IR", [Text(report.ir.rstrip())] if extras.ir and report.ir else ()),
    ]
    parts: list[RenderableType] = [Text.assemble((report.name, "bold"), ": ", report.summary)]
    parts += [Text(note, "yellow") for note in report.notes]
    for title, body in sections:
        if items := list(body):
            indented = Padding(Group(*items), (0, 0, 0, 2), expand=False)
            parts += [Text(), Text(title, "bold underline"), indented]
    return Group(*parts)


def plain_text(report: ReportData, extras: Extras) -> str:
    file = io.StringIO()
    console = Console(file=file, width=_UNWRAPPED, color_system=None, force_jupyter=False)
    console.print(rendered(report, extras))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def notebook_html(report: ReportData) -> str:
    console = Console(file=io.StringIO(), width=_NOTEBOOK_WIDTH, record=True, force_jupyter=False)
    console.print(rendered(report, Extras()))
    return console.export_html(inline_styles=True, code_format=_NOTEBOOK)


def show(report: ReportData, extras: Extras) -> None:
    console = Console()
    if console.is_terminal or console.is_jupyter:
        console.print(rendered(report, extras))
    else:
        print(plain_text(report, extras))
