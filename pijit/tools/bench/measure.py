"""Times one workload under one engine, in this process, and checks what it computed."""

from __future__ import annotations

import copy
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.results import Failure, Score, Timing
from pijit.tools.bench.workloads import Workload, build
from pijit.tools.compare import difference, loosened

FEWEST_RUNS = 4
CLOCK_TICK = time.get_clock_info("perf_counter").resolution


@dataclass(frozen=True)
class Call:
    seconds: float
    result: Any
    arguments: tuple[Any, ...]


def _call(function: Callable[..., Any], workload: Workload) -> Call:
    arguments = copy.deepcopy(workload.arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return Call(max(time.perf_counter() - start, CLOCK_TICK), result, arguments)


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _fault(want: Call, got: Call, rtol: float, exact_types: bool) -> str | None:
    for part in ("result", "arguments"):
        pair = getattr(want, part), getattr(got, part)
        wanted, found = pair if exact_types else loosened(pair)
        if fault := difference(wanted, found, rtol, at=part):
            return fault
    return None


def measure(path: Path, name: str, engine_name: str, seconds: float) -> Score:
    engine, workload = ENGINES[engine_name], build(path, name)
    function = engine.load()(workload.function)
    first = _call(function, workload)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS - 1 or time.perf_counter() < deadline:
        times.append(_call(function, workload).seconds)
    last = _call(function, workload)
    times.append(last.seconds)
    peak = _peak_bytes()

    # The reference runs last, so that its temporaries do not count towards the engine's peak.
    # Plain NumPy is held against itself, so that an unseeded workload is not blamed on a compiler.
    want = first if engine_name == PLAIN else _call(workload.function, workload)
    for got in (first, last):
        if fault := _fault(want, got, workload.rtol, exact_types=not engine.is_peer):
            prefix = "two plain calls disagree: " if engine_name == PLAIN else ""
            return Failure("wrong", prefix + fault)
    return Timing(min(times), statistics.median(times), max(times), len(times), first.seconds, peak)
