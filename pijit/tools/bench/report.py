"""Shows a race's results in the terminal: tables, a chart and a summary."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.results import Failure, Measure, Results, Row, geomean
from pijit.tools.units import duration, size

DETAILS = ("best", "spread", "first call", "peak RSS")
BAR_WIDTH = 30
# Runs of the same code differ by about this much even when each is steady. A job is timed once.
NOISE = {Measure.COLD_JOB: 0.1, Measure.SECOND_RUN: 0.1, Measure.WARM_CALL: 0.05}
# A pipe or a file has no edge to wrap at.
UNLIMITED_WIDTH = 200


def _style(engine: str) -> str:
    return "bold cyan" if ENGINES[engine].package == "pijit" else ""


def _times(speedup: float | None) -> str:
    return f"{speedup:.2f}x" if speedup else ""


def _grid(headings: Sequence[str]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    grid.add_column("workload", overflow="fold")
    grid.add_column("engine", overflow="fold")
    for heading in headings:
        grid.add_column(heading, justify="right", no_wrap=True)
    return grid


def _mean_label(file: str) -> Text:
    return Text(f"{Path(file).name} geomean", "italic")


def _cells(row: Row, engine: str) -> Iterator[str | Text]:
    score = row.scores[engine]
    if isinstance(score, Failure):
        yield Text(score.failure, "yellow" if ENGINES[engine].is_peer else "red")
        return
    yield from (_times(row.speedup(engine, measure)) for measure in Measure)
    yield duration(score.best)
    yield f"+{score.spread:.0%}"
    yield duration(score.first_call)
    yield size(score.peak_bytes)


def table(results: Results) -> Table:
    headings = [*(measure.value for measure in Measure), *DETAILS]
    grid = _grid([heading.replace(" ", "\n") for heading in headings])
    for file, rows in results.by_file().items():
        for row in rows:
            for engine in row.scores:
                name = row.name if engine == PLAIN else ""
                grid.add_row(name, engine, *_cells(row, engine), style=_style(engine))
        for index, engine in enumerate(results.compilers):
            means = (_times(geomean(rows, engine, measure)) for measure in Measure)
            grid.add_row("" if index else _mean_label(file), engine, *means, style=_style(engine))
        grid.add_section()
    return grid


def _gain(row: Row, before: Row, engine: str, measure: Measure) -> float | None:
    if measure is Measure.WARM_CALL:
        now, then = row.seconds(engine, measure), before.seconds(engine, measure)
        return then / now if now and then else None
    # Two jobs of one length seldom have the same number of calls, so their seconds do not compare.
    now, then = row.speedup(engine, measure), before.speedup(engine, measure)
    return now / then if now and then else None


def _change(rows: Sequence[Row], saved: Results, engine: str, measure: Measure) -> Text:
    """The mean change over those of `rows` that have a time both now and in `saved`."""
    gains, spreads = [], []
    for row in rows:
        before = saved.row_like(row)
        if before and (gain := _gain(row, before, engine, measure)):
            gains.append(gain)
            timings = row.timing(engine), before.timing(engine)
            spreads.append(max(timing.spread for timing in timings if timing))
    if not gains:
        return Text("new" if any(row.timing(engine) for row in rows) else "failed", "dim")
    gain = statistics.geometric_mean(gains)
    ratio = max(gain, 1 / gain)
    if ratio - 1 <= max(NOISE[measure], statistics.median(spreads)):
        return Text("same", "dim")
    word, colour = ("faster", "green") if gain > 1 else ("slower", "red")
    return Text(f"{ratio:.2f}x {word}", colour)


def changes(results: Results, saved: Results) -> Table:
    """Jobs are compared only with jobs of the same length."""
    measures = list(Measure) if results.job_seconds == saved.job_seconds else [Measure.WARM_CALL]
    grid = _grid([measure.value for measure in measures])

    def add(label: str | Text, rows: Sequence[Row], engines: Sequence[str]) -> None:
        for index, engine in enumerate(engines):
            cells = [
                _change(rows, saved, engine, measure)
                if engine != PLAIN or measure is Measure.WARM_CALL
                else ""
                for measure in measures
            ]
            grid.add_row("" if index else label, engine, *cells, style=_style(engine))

    for file, rows in results.by_file().items():
        for row in rows:
            add(row.name, [row], list(row.scores))
        add(_mean_label(file), rows, results.compilers)
        grid.add_section()
    return grid


def chart(results: Results, mark: str) -> Table | None:
    """Warm speed-ups as bars on a logarithmic scale, which starts at half the slowest."""
    bars = [
        (row.name, engine, speedup)
        for row in results.rows
        for engine in row.scores
        if (speedup := row.speedup(engine, Measure.WARM_CALL))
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


def summary(results: Results) -> Iterator[str]:
    for row in results.rows:
        for engine, score in row.scores.items():
            if isinstance(score, Failure):
                yield f"{engine} on {row.name}: {score.detail}"
    for engine in results.compilers:
        means = ", ".join(
            f"{measure.value} {_times(mean)}"
            for measure in Measure
            if (mean := geomean(results.rows, engine, measure))
        )
        firsts = [timing.first_call for row in results.rows if (timing := row.timing(engine))]
        line = f"{engine}: {means} (geomeans), {len(firsts)} of {len(results.rows)} right"
        if firsts:
            line += f", median first call {duration(statistics.median(firsts))}"
        yield line
    yield ", ".join(f"{key} {value}" for key, value in results.machine.items())


def show(results: Results, saved: Results | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    console.print(table(results), "")
    if bars := chart(results, "#" if console.options.ascii_only else "━"):
        console.print("Speed-up of a warm call over plain NumPy (log scale)", style="bold")
        console.print(bars, "")
    for line in summary(results):
        console.print(line, soft_wrap=True)
    if saved is None:
        return
    console.print("\nChange vs saved results", style="bold")
    console.print(changes(results, saved))
    if saved.job_seconds != results.job_seconds:
        had = f"jobs of {saved.job_seconds:g} s" if saved.job_seconds else "no jobs"
        console.print(f"The saved results had {had}.", style="yellow")
    for key, before in saved.machine.items():
        if results.machine.get(key, before) != before:
            console.print(f"The saved results had {key} {before}.", style="yellow")
