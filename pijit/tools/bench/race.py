"""Finds the workloads in some files and runs each under each engine, showing progress."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pijit.errors import Error
from pijit.tools import machine
from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.isolate import isolated
from pijit.tools.bench.measure import measure
from pijit.tools.bench.results import Failure, Results, Row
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
        names = isolated(_names, path, SECONDS_TO_IMPORT)
        if isinstance(names, Failure):
            raise Error(f"cannot load {path}: {names.detail}")
        found += [(path, name) for name in names]
    if not found:
        raise Error(f"no workloads: define `{PREFIX}NAME()` to return (function, args)")
    if chosen := [(path, name) for path, name in found if word in name]:
        return chosen
    raise Error(f"no workload has {word!r} in its name")


def race(
    workloads: Sequence[tuple[Path, str]], engines: Sequence[str], seconds: float, timeout: float
) -> Results:
    results = Results(machine.describe(ENGINES[engine].package for engine in engines), [])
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
                if engine == PLAIN or row.timing(PLAIN):
                    job = partial(measure, name=name, engine_name=engine, seconds=seconds)
                    row.scores[engine] = isolated(job, path, timeout)
                progress.advance(task)
            results.rows.append(row)
    return results
