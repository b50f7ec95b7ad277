"""Reports as one HTML page. All that comes from the user's program passes through `escape`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from pijit.errors import Location
from pijit.fusion import describe
from pijit.tools.explain.drawing import drawing
from pijit.tools.explain.findings import Entry, ReportData, entry_of
from pijit.tools.explain.machine_code import machine_stages
from pijit.tools.explain.recording import Compiled, Row, Stage
from pijit.tools.explain.source import Line, Listing, text_of
from pijit.tools.explain.timing.charges import Runner
from pijit.tools.explain.timing.costs import Cost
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


def _paragraphs(texts: Iterable[object], kind: str = "") -> str:
    start = f'<p class="{kind}">' if kind else "<p>"
    return "".join(f"{start}{escape(str(text))}</p>" for text in texts)


def _bar(parts: Iterable[tuple[Runner, float]]) -> str:
    """Each part has its share of the bar's length."""
    spans = (
        f'<span class="by-{runner.name.lower()}" style="width:{share:.1%}" title="{runner.value}">'
        "</span>"
        for runner, share in parts
        if share
    )
    return f'<div class="bar">{"".join(spans)}</div>'


class _Writer:
    """An element's `data-at` lists the keys of the source lines that it came from."""

    def __init__(self, report: ReportData, number: int) -> None:
        self.report, self.name = report, f"report-{number}"
        self._timing = report.timing if report.timing and report.timing.shares else None
        lines = self._timing.lines.values() if self._timing else ()
        self._longest = max((line.seconds for line in lines), default=0)
        self._files: dict[str, int] = {}

    def _key(self, file: str, line: int) -> str:
        return f"{self._files.setdefault(file, len(self._files))}-{line}"

    def _at(self, origins: Iterable[Location | None]) -> str:
        keys = sorted({self._key(where.file, where.line) for where in origins if where})
        return f' data-at="{" ".join(keys)}"' if keys else ""

    def _times(self, line: Line) -> str:
        if not (timing := self._timing):
            return ""
        own = plain = bar = ""
        if time := self.report.time_of(line):
            plain = part_of(time.plain, timing.plain_seconds)
            if own := part_of(time.seconds, timing.seconds):
                bar = _bar((runner, time.of(runner) / self._longest) for runner in Runner)
        cells = f'<td class="time">{own}</td><td class="length">{bar}</td>'
        return f'<td class="time plain">{plain}</td>{cells}' if timing.plain_seconds else cells

    def _line(self, line: Line) -> str:
        marks = (f'<span class="{mark.name.lower()}">{mark.label}</span>' for mark in line.marks)
        return (
            f'<tr data-line="{self._key(line.file, line.number)}" tabindex="-1">{self._times(line)}'
            f'<td class="number">{line.number}</td><td><code>{escape(line.text)}</code></td>'
            f'<td class="marks">{" ".join(marks)}</td></tr>'
        )

    def _listing(self, listing: Listing) -> str:
        head = ""
        if self._timing:
            plain = '<th class="time plain">plain</th>' if self._timing.plain_seconds else ""
            head = f'{plain}<th class="time">time</th><td></td>'
        title = f"<h2>{escape(listing.name)} <small>{escape(short(listing.file))}</small></h2>"
        head = f'<thead><tr>{head}<td colspan="3">{title}</td></tr></thead>'
        return f'<table class="source">{head}{"".join(map(self._line, listing.lines))}</table>'

    def _item(self, where: Location | None, body: str) -> str:
        """One that has a line can be chosen with the keyboard."""
        keyboard = ' tabindex="0" role="button"' if where else ""
        return f'<div class="entry"{self._at([where])}{keyboard}>{body}</div>'

    def _entry(self, entry: Entry, start: str = "") -> str:
        if where := entry.where:
            name = escape(f"{os.path.basename(where.file)}:{where.line}")
            start += f'<b title="{escape(place(where))}">{name}</b> '
        remark = f"; {entry.remark}" if entry.remark else ""
        advice = f"<br><i>try:</i> {escape(entry.advice)}" if entry.advice else ""
        hottest = f"<br><small>hottest: {escape(entry.hottest)}</small>" if entry.hottest else ""
        return self._item(where, start + escape(entry.cause + remark) + hottest + advice)

    def _cost(self, cost: Cost) -> str:
        figures = f"<b>{cost.share:.0%}</b><span>{duration(cost.seconds, 2)}</span>"
        start = f'<div class="figures">{figures}{_bar([(cost.runner, cost.share)])}</div>'
        return self._entry(entry_of(cost), start)

    def _findings(self) -> Iterator[str]:
        report = self.report
        yield _section("Where the time goes", map(self._cost, report.costs))
        for title, entries in report.sections().items():
            yield _section(title, map(self._entry, entries))
        yield _section("Loops", (self._item(e.where, escape(str(e))) for e in report.loops))
        exchanges = (self._item(e.where, escape(str(e))) for e in report.exchanges)
        yield _section("Exchanges between shards", exchanges)
        yield _section("Output shapes", [_paragraphs(report.output_shapes)])
        yield _section("Notes", [_paragraphs((report.summary, *report.notes))])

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

    def _stages(self, compiled: Compiled) -> Iterator[tuple[str, str]]:
        """A pass that changed nothing has no text."""
        before = Stage("", [])
        machine = machine_stages(compiled.graph) if compiled.is_scheduled else []
        for stage in (*compiled.stages, *machine):
            if stage.rows == before.rows:
                yield f"{stage.name} (no change)", ""
            else:
                yield stage.name, self._code(stage.rows)
            before = stage

    def _overviews(self) -> Iterator[tuple[str, str]]:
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

    def _compiler(self) -> str:
        groups = [("All graphs", [(name, body) for name, body in self._overviews() if body])]
        for each in self.report.graphs:
            start = f", from line {each.lines[0].line}" if each.lines else ""
            groups.append((f"Stages of {each.graph.name}{start}", list(self._stages(each))))
        menu, views = "", list[str]()
        for title, members in groups:
            menu += f'<optgroup label="{escape(title)}">'
            for name, body in members:
                choice = f'value="{len(views)}"' if body else "disabled"
                menu += f"<option {choice}>{escape(name)}</option>"
                if body:
                    views.append(
                        f'<div class="view" tabindex="0"{" hidden" * bool(views)}>{body}</div>'
                    )
            menu += "</optgroup>"
        if not views:
            return "<p>Nothing was compiled.</p>"
        hint = '<span class="hint">Choose a source line to light up what came of it.</span>'
        chooser = f'<label>Show <select autocomplete="off">{menu}</select></label>'
        return f'<div class="chooser">{chooser}{hint}</div>{"".join(views)}'

    def _header(self) -> str:
        sentences, legend = headlines(self.report.timing), ""
        if self._timing:
            shares = self._timing.shares.items()
            keys = (
                f'<span><span class="key by-{runner.name.lower()}"></span>'
                f"{runner.value} {share:.0%}</span>"
                for runner, share in shares
            )
            sentences, legend = sentences[:-1], f'<div class="legend">{"".join(keys)}</div>'
            legend = f'<div class="split">{_bar(shares)}{legend}</div>'
        text = escape(" ".join(sentences) or self.report.summary)
        return f"<header><h1>{escape(self.report.name)}</h1><p>{text}</p>{legend}</header>"

    def article(self) -> str:
        source = "".join(map(self._listing, self.report.listings))
        tabs = panels = ""
        for title, body in (
            ("Findings", "".join(self._findings())),
            ("Compiler", self._compiler()),
        ):
            name, is_first = f"{self.name}-{title.lower()}", not tabs
            state = f'aria-selected="{str(is_first).lower()}" tabindex="{0 if is_first else -1}"'
            tabs += f'<button role="tab" aria-controls="{name}" {state}>{title}</button>'
            traits = f'id="{name}" class="{title.lower()}" aria-label="{title}"'
            panels += f'<div role="tabpanel" {traits}{"" if is_first else " hidden"}>{body}</div>'
        return (
            f'<article id="{self.name}">{self._header()}'
            f'<section class="listings" aria-label="Source">{source}</section>'
            f'<aside><div role="tablist">{tabs}</div>{panels}</aside></article>'
        )


def _contents(reports: Sequence[ReportData], overview: Overview | None) -> str:
    """What a script's page begins with."""
    text = ""
    if overview:
        text = f"<b>{escape(overview.name)}</b> {escape(' '.join(script_headlines(overview)))}"
        for where, seconds in overview.lines:
            line = f"<b>{escape(place(where))}</b> <code>{escape(text_of(where))}</code>"
            text += f"<br>{duration(seconds, 2)} in {line}"
    links = (
        f'<a href="#report-{number}">{escape(report.name)}</a>'
        for number, report in enumerate(reports if len(reports) > 1 else ())
    )
    body = "".join(f"<p>{part}</p>" for part in (text, " ".join(links)) if part)
    return body and f"<nav>{body}</nav>"


def page(reports: Sequence[ReportData], overview: Overview | None = None) -> str:
    folder = resources.files(__package__)
    articles = (_Writer(report, number).article() for number, report in enumerate(reports))
    return _TEMPLATE.format(
        title=escape("pijit: " + ", ".join(report.name for report in reports)),
        style=(folder / "page.css").read_text(encoding="utf-8"),
        script=(folder / "page.js").read_text(encoding="utf-8"),
        body=f"{_contents(reports, overview)}<main>{''.join(articles)}</main>",
    )
