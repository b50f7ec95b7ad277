"""Shows a race's results in the terminal: a table, a chart and a summary."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.results import Failure, Results, Row, Timing
from pijit.tools.units import duration, size

HEADINGS = ("best", "spread", "speed-up", "first call", "peak RSS")
BAR_WIDTH = 30
# Runs of the same code differ by about this much even when each is steady.
NOISE = 0.05
# A pipe or a file has no edge to wrap at.
UNLIMITED_WIDTH = 200


def _style(engine: str) -> str:
    return "bold cyan" if ENGINES[engine].package == "pijit" else ""


def _change(now: Timing, before: Timing | None) -> Text:
    if before is None:
        return Text("new", "dim")
    ratio = max(now.best, before.best) / min(now.best, before.best)
    if ratio - 1 <= max(NOISE, now.spread, before.spread):
        return Text("same", "dim")
    word, colour = ("faster", "green") if now.best < before.best else ("slower", "red")
    return Text(f"{ratio:.2f}x {word}", colour)


def _cells(row: Row, engine: str, saved: Results | None) -> Iterator[str | Text]:
    score = row.scores[engine]
    if isinstance(score, Failure):
        yield Text(score.failure, "yellow" if ENGINES[engine].is_peer else "red")
        return
    yield duration(score.best)
    yield f"+{score.spread:.0%}"
    yield f"{row.speedup(engine):.2f}x"
    yield duration(score.first_call)
    yield size(score.peak_bytes)
    if saved:
        yield _change(score, saved.timing_like(row, engine))


def table(results: Results, saved: Results | None) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    grid.add_column("workload", overflow="fold")
    grid.add_column("engine", overflow="fold")
    for heading in (*HEADINGS, "vs saved") if saved else HEADINGS:
        grid.add_column(heading, justify="right", no_wrap=True)
    for row in results.rows:
        for engine in row.scores:
            name = row.name if engine == PLAIN else ""
            grid.add_row(name, engine, *_cells(row, engine, saved), style=_style(engine))
    return grid


def chart(results: Results, mark: str) -> Table | None:
    """Speed-ups as bars on a logarithmic scale, which starts at half the slowest."""
    bars = [
        (row.name, engine, speedup)
        for row in results.rows
        for engine in row.scores
        if (speedup := row.speedup(engine))
    ]
    if all(engine == PLAIN for _, engine, _ in bars):
        return None
    speedups = [speedup for _, _, speedup in bars]
    origin = min(speedups) / 2
    span = math.log(max(*speedups, 4) / origin)
    grid = Table.grid(padding=(0, 2))
    for name, engine, speedup in bars:
        length = max(1, round(BAR_WIDTH * math.log(speedup / origin) / span))
        bar = Text(f"{mark * length} {speedup:.2f}x", _style(engine) or "dim")
        grid.add_row(name if engine == PLAIN else "", engine, bar)
    return grid


def summary(results: Results, engines: Sequence[str]) -> Iterator[str]:
    for row in results.rows:
        for engine, score in row.scores.items():
            if isinstance(score, Failure):
                yield f"{engine} on {row.name}: {score.detail}"
    for engine in engines:
        if engine == PLAIN or (mean := results.geomean(engine)) is None:
            continue
        firsts = [timing.first_call for row in results.rows if (timing := row.timing(engine))]
        line = f"{engine}: {mean:.2f}x NumPy (geomean), {len(firsts)} of {len(results.rows)} right"
        if firsts:
            line += f", median first call {duration(statistics.median(firsts))}"
        yield line
    yield ", ".join(f"{key} {value}" for key, value in results.machine.items())


def show(results: Results, engines: Sequence[str], saved: Results | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    console.print(table(results, saved), "")
    if bars := chart(results, "#" if console.options.ascii_only else "━"):
        console.print("Speed-up over plain NumPy (log scale)", style="bold")
        console.print(bars, "")
    for line in summary(results, engines):
        console.print(line, soft_wrap=True)
    for key, before in saved.machine.items() if saved else ():
        if results.machine.get(key, before) != before:
            console.print(f"The saved results had {key} {before}.", style="yellow")
