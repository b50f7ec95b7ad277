"""Reports as one HTML page. All that comes from the user's program passes through `escape`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from pijit.errors import Location
from pijit.fusion import describe
from pijit.tools.explain.drawing import drawing
from pijit.tools.explain.findings import Finding, Recompile, ReportData
from pijit.tools.explain.machine_code import machine_stages
from pijit.tools.explain.recording import Row, Stage
from pijit.tools.explain.source import Line
from pijit.tools.explain.terminal import kernel_title, place, short

_TEMPLATE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{title}</title>
<style>{style}</style></head>
<body>{body}<script>{script}</script></body></html>
"""


def _section(title: str, items: Iterable[str]) -> str:
    body = "".join(items)
    return body and f"<h2>{escape(title)}</h2>{body}"


class _Writer:
    """An element's `data-at` lists the keys of the source lines that it came from."""

    def __init__(self, report: ReportData) -> None:
        self.report = report
        self._files: dict[str, int] = {}

    def _key(self, file: str, line: int) -> str:
        return f"{self._files.setdefault(file, len(self._files))}-{line}"

    def _at(self, origins: Iterable[Location | None]) -> str:
        keys = sorted({self._key(where.file, where.line) for where in origins if where})
        return f' data-at="{" ".join(keys)}"' if keys else ""

    def _line(self, line: Line) -> str:
        marks = (f'<span class="{mark.name.lower()}">{mark.label}</span>' for mark in line.marks)
        return (
            f'<tr data-line="{self._key(line.file, line.number)}" tabindex="0">'
            f'<td class="number">{line.number}</td><td class="marks">{" ".join(marks)}</td>'
            f"<td><code>{escape(line.text)}</code></td></tr>"
        )

    def _entry(self, item: Finding | Recompile) -> str:
        advice = f"<br><i>try:</i> {escape(item.advice)}</p>"
        if isinstance(item, Recompile):
            return f"<p>{escape(item.cause)}{advice}"
        start = f"<p{self._at([item.where])}><b>{escape(place(item.where))}</b>"
        return f"{start} {escape(item.cause)}; {item.frequency}{advice}"

    def _findings(self) -> Iterator[str]:
        report = self.report
        yield from (f'<p class="note">{escape(note)}</p>' for note in report.notes)
        for listing in report.listings:
            table = f'<table class="source">{"".join(map(self._line, listing.lines))}</table>'
            yield _section(f"{listing.name}, in {short(listing.file)}", [table])
        yield _section("Graph breaks", map(self._entry, report.breaks))
        yield _section("Side exits", map(self._entry, report.side_exits))
        yield _section("Recompiles", map(self._entry, report.recompiles))
        yield _section("In earlier calls", map(self._entry, report.earlier))
        loops = (f"<p{self._at([e.where])}>{escape(str(e))}</p>" for e in report.loops)
        yield _section("Loops", loops)
        exchanges = (f"<p{self._at([e.where])}>{escape(str(e))}</p>" for e in report.exchanges)
        yield _section("Exchanges between shards", exchanges)
        yield _section("Output shapes", (f"<p>{escape(str(s))}</p>" for s in report.output_shapes))

    def _code(self, rows: Iterable[Row]) -> str:
        lines = "".join(f"<div{self._at(row.origins)}>{escape(row.text)}</div>" for row in rows)
        return lines and f'<div class="code">{lines}</div>'

    def _nodes(self) -> str:
        rows = ""
        for row in self.report.nodes:
            cells = (escape(text) for text in (row.text, "\n".join(row.ir)))
            rows += f"<tr{self._at([row.where])}><td>{'</td><td>'.join(cells)}</td></tr>"
        return rows and f'<table class="code nodes">{rows}</table>'

    def _drawings(self) -> Iterator[str]:
        first = 1
        for compiled in self.report.graphs:
            if compiled.is_scheduled or self.report.is_sharded:
                yield drawing(compiled.graph, first, self._at)
                first += len(describe(compiled.graph))

    def _stages(self) -> Iterator[tuple[str, str]]:
        for number, compiled in enumerate(self.report.graphs, 1):
            suffix = f" ({number})" if len(self.report.graphs) > 1 else ""
            machine = machine_stages(compiled.graph) if compiled.is_scheduled else []
            before = Stage("", [])
            for stage in (*compiled.stages, *machine):
                is_same = stage.rows == before.rows
                unchanged = f'<p class="same">{escape(stage.name)} changed nothing.</p>'
                yield stage.name + suffix, (unchanged if is_same else "") + self._code(stage.rows)
                before = stage

    def _panels(self) -> Iterator[tuple[str, str]]:
        report, kernels = self.report, []
        for number, kernel in enumerate(report.kernels, 1):
            text = f"# kernel {number}: {kernel_title(kernel)}\n{kernel.text}"
            kernels += [Row(text, frozenset(kernel.lines)), Row(" ")]
        facts = [(f.where, f"{f.opcode}: {f.info}") for f in report.facts]
        yield "graph", "".join(self._drawings())
        yield "kernels", self._code(kernels)
        yield "guards", self._code(map(Row, report.guards))
        for name, pairs in (("facts", facts), ("shapes", list(report.shapes.items()))):
            yield name, self._code(Row(f"{place(w)}  {text}", frozenset([w])) for w, text in pairs)
        yield "nodes", self._nodes()
        yield from self._stages()

    def article(self) -> str:
        tabs: list[str] = []
        panels: list[str] = []
        for name, body in self._panels():
            if body:
                kind = ' class="same"' if body.startswith('<p class="same"') else ""
                chosen = f'aria-selected="{str(not tabs).lower()}"'
                tabs.append(f'<button role="tab" {chosen}{kind}>{escape(name)}</button>')
                hidden = " hidden" if panels else ""
                panels.append(f'<div role="tabpanel"{hidden}>{body}</div>')
        heading = f"<h1>{escape(self.report.name)}</h1><p>{self.report.summary}</p>"
        hint = '<p class="hint">Choose a line to light up what came of it.</p>' if tabs else ""
        return (
            f"<article><header>{heading}{hint}</header><main>{''.join(self._findings())}</main>"
            f'<aside><nav role="tablist">{"".join(tabs)}</nav>{"".join(panels)}</aside></article>'
        )


def page(reports: Sequence[ReportData]) -> str:
    folder = resources.files(__package__)
    return _TEMPLATE.format(
        title=escape("pijit: " + ", ".join(report.name for report in reports)),
        style=(folder / "page.css").read_text(encoding="utf-8"),
        script=(folder / "page.js").read_text(encoding="utf-8"),
        body="".join(_Writer(report).article() for report in reports),
    )
