"""Lays a report out with Rich. Users' text goes in as `Text`, so it is never read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pijit.tools.explain.findings import Entry, ReportData, entry_of
from pijit.tools.explain.source import Listing, text_of
from pijit.tools.explain.timing.whole_script import Overview
from pijit.tools.explain.wording import (
    headlines,
    kernel_title,
    part_of,
    place,
    script_headlines,
    short,
)
from pijit.tools.units import duration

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


def _source(report: ReportData, listing: Listing, extras: Extras) -> Table:
    timing = report.timing if report.timing and report.timing.shares else None
    titles = ["time", "plain"][: 1 + bool(timing.plain_seconds)] if timing else []
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="dim", no_wrap=True)
    for style in ("bold", "dim")[: len(titles)]:
        table.add_column(justify="right", style=style, no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    asides: dict[tuple[str, int], list[str]] = {}
    for fact in report.facts if extras.facts else ():
        key = fact.where.file, fact.where.line
        asides.setdefault(key, []).append(f"{fact.opcode}: {fact.info}")
    for where, shape in report.shapes.items() if extras.shapes else ():
        asides.setdefault((where.file, where.line), []).append(f"array: {shape}")
    for line in listing.lines:
        times = titles if line is listing.lines[0] else [""] * len(titles)
        if timing and (time := report.time_of(line)):
            own = [part_of(time.seconds, timing.seconds), part_of(time.plain, timing.plain_seconds)]
            times = own[: len(titles)] if any(own) else times
        marks = Text(", ").join(Text(mark.label, mark.colour) for mark in line.marks)
        table.add_row(str(line.number), *times, marks, Text(line.text))
        indent = " " * (len(line.text) - len(line.text.lstrip()) + 2)
        for aside in dict.fromkeys(asides.get((line.file, line.number), ())):
            table.add_row(*[""] * (2 + len(titles)), Text(f"{indent}# {aside}", "dim"))
    return table


def _ranking(rows: Iterable[tuple[float, float, Entry]]) -> list[Table]:
    """Each row has its share of the time, and its seconds."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for share, seconds, entry in rows:
        table.add_row(f"{share:.0%}", duration(seconds, 2), Text("\n").join(_entries([entry])))
    return [table] if table.row_count else []


def _entries(entries: Iterable[Entry]) -> Iterator[Text]:
    for entry in entries:
        start = f"{place(entry.where)}: " if entry.where else ""
        end = f"; {entry.remark}" if entry.remark else ""
        yield Text.assemble((start, "bold"), entry.cause, (end, "dim"))
        if entry.hottest:
            yield Text.assemble(("  hottest: ", "dim"), entry.hottest)
        if entry.advice:
            yield Text.assemble(("  try: ", "green"), entry.advice)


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


def _indented(items: Iterable[RenderableType]) -> Padding:
    return Padding(Group(*items), (0, 0, 0, 2), expand=False)


def rendered(report: ReportData, extras: Extras) -> Group:
    costs = ((c.share, c.seconds, entry_of(c)) for c in report.costs)
    sections: list[tuple[str, Iterable[RenderableType]]] = [
        ("Where the time goes", _ranking(costs)),
        *((f"{e.name}, in {short(e.file)}", [_source(report, e, extras)]) for e in report.listings),
        *((title, _entries(entries)) for title, entries in report.sections().items()),
        ("Kernels", _kernels(report, extras)),
        ("Loops", [Text(str(each)) for each in report.loops]),
        ("Exchanges between shards", [Text(str(each)) for each in report.exchanges]),
        ("Output shapes", [Text(str(shape)) for shape in report.output_shapes]),
        ("Guards", map(Text, report.guards if extras.guards else ())),
        ("ValueNodes and their IR", [_nodes(report)] if extras.nodes and report.nodes else ()),
        ("IR", [Text(report.ir.rstrip())] if extras.ir and report.ir else ()),
    ]
    parts: list[RenderableType] = [Text.assemble((report.name, "bold"), ": ", report.summary)]
    parts += map(Text, headlines(report.timing))
    parts += [Text(note, "yellow") for note in report.notes]
    for title, body in sections:
        if items := list(body):
            parts += [Text(), Text(title, "bold underline"), _indented(items)]
    return Group(*parts)


def rendered_overview(overview: Overview) -> Group:
    rows = (
        (seconds / overview.seconds, seconds, Entry(where, text_of(where), "", ""))
        for where, seconds in overview.lines
    )
    lines = map(Text, script_headlines(overview))
    return Group(Text(overview.name, "bold"), *lines, _indented(_ranking(rows)))


def plain_text(content: Group) -> str:
    file = io.StringIO()
    console = Console(file=file, width=_UNWRAPPED, color_system=None, force_jupyter=False)
    console.print(content)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def notebook_html(content: Group) -> str:
    console = Console(file=io.StringIO(), width=_NOTEBOOK_WIDTH, record=True, force_jupyter=False)
    console.print(content)
    return console.export_html(inline_styles=True, code_format=_NOTEBOOK)


def show(content: Group) -> None:
    console = Console()
    if console.is_terminal or console.is_jupyter:
        console.print(content)
    else:
        print(plain_text(content))
