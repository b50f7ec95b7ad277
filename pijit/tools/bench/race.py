"""Finds the workloads in some files and runs each under each engine, showing progress."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pijit.errors import Error
from pijit.tools import machine
from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.isolate import empty_cache, isolated
from pijit.tools.bench.measure import Run, measure
from pijit.tools.bench.results import Failure, Job, Results, Row, Score, Timing
from pijit.tools.bench.workloads import PREFIX, load

SECONDS_TO_IMPORT = 120


def _names(path: Path) -> list[str]:
    return list(load(path))


def discover(paths: Sequence[Path], word: str) -> list[tuple[Path, str]]:
    for path in paths:
        if not path.is_file():
            raise Error(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    found: list[tuple[Path, str]] = []
    for path in dict.fromkeys(paths):
        with empty_cache() as cache:
            names = isolated(_names, path, cache, SECONDS_TO_IMPORT)
        if isinstance(names, Failure):
            raise Error(f"cannot load {path}: {names.detail}")
        found += [(path, name) for name in names]
    if not found:
        raise Error(f"no workloads: define `{PREFIX}NAME()` to return (function, args)")
    if chosen := [(path, name) for path, name in found if word in name]:
        return chosen
    raise Error(f"no workload has {word!r} in its name")


def _timing(cold: Run, second: Run) -> Timing:
    warm = second.warm_calls
    return Timing(
        best=min(warm),
        median=statistics.median(warm),
        worst=max(warm),
        runs=len(warm),
        first_call=cold.first_call,
        peak_bytes=max(cold.peak_bytes, second.peak_bytes),
        job=Job(cold.calls, cold.job, second.job),
    )


def _plain_score(row: Row, job_seconds: float, warm_seconds: float, timeout: float) -> Score:
    """Finds how many calls make a job. Plain NumPy has no cache, so one run stands for both."""
    task = partial(
        measure,
        name=row.name,
        engine_name=PLAIN,
        job_seconds=job_seconds,
        warm_seconds=warm_seconds,
    )
    with empty_cache() as cache:
        run = isolated(task, Path(row.file), cache, timeout)
    return run if isinstance(run, Failure) else _timing(run, run)


def _score(row: Row, engine: str, calls: int, warm_seconds: float, timeout: float) -> Score:
    """Warm calls follow the second run, so that its cache holds only what the cold job left."""
    task = partial(measure, name=row.name, engine_name=engine, calls=calls)
    with empty_cache() as cache:
        cold = isolated(task, Path(row.file), cache, timeout)
        if isinstance(cold, Failure):
            return cold
        second = isolated(partial(task, warm_seconds=warm_seconds), Path(row.file), cache, timeout)
    if isinstance(second, Failure):
        return Failure(second.failure, f"in the second run: {second.detail}")
    return _timing(cold, second)


def race(
    workloads: Sequence[tuple[Path, str]],
    engines: Sequence[str],
    job_seconds: float,
    warm_seconds: float,
    timeout: float,
) -> Results:
    facts = machine.describe(ENGINES[engine].package for engine in engines)
    results = Results(facts, [], job_seconds)
    console = Console(stderr=True, markup=False, highlight=False)
    label = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), label
    # Redrawn once a second only: the display shares its cores with what is being timed.
    progress = Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=1,
        disable=not console.is_terminal,
    )
    with progress:
        task = progress.add_task("", total=len(workloads) * len(engines))
        for number, (path, name) in enumerate(workloads, start=1):
            if not console.is_terminal:
                console.print(f"[{number}/{len(workloads)}] {name}")
            row = Row(str(path), name, {})
            for engine in engines:
                progress.update(task, description=f"{name} under {engine}", refresh=True)
                if engine == PLAIN:
                    row.scores[engine] = _plain_score(row, job_seconds, warm_seconds, timeout)
                elif (plain := row.timing(PLAIN)) and plain.job:
                    row.scores[engine] = _score(row, engine, plain.job.calls, warm_seconds, timeout)
                progress.advance(task)
            results.rows.append(row)
    return results
