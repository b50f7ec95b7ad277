"""Times one job under one engine, in this process, and checks what it computed."""

from __future__ import annotations

import copy
import ctypes
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pijit.tools.bench.engines import ENGINES, PLAIN
from pijit.tools.bench.results import Failure
from pijit.tools.bench.workloads import Workload, build
from pijit.tools.compare import difference, loosened

FEWEST_RUNS = 4
# Each call gets a copy of the arguments, untimed. Where that is slower than the call, a job is cut
# short once it has taken this many times its length.
LONGEST_JOB = 2
CLOCK_TICK = time.get_clock_info("perf_counter").resolution


@dataclass(frozen=True)
class Call:
    seconds: float
    result: Any
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Run:
    """What one process measured, in seconds: a job of so many calls, then any warm calls."""

    calls: int
    job: float
    first_call: float
    warm_calls: list[float]
    peak_bytes: int


def _call(function: Callable[..., Any], workload: Workload) -> Call:
    arguments = copy.deepcopy(workload.arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return Call(max(time.perf_counter() - start, CLOCK_TICK), result, arguments)


def _peak_bytes() -> int:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS, in words. The second is the peak of the working set.
        counters, this_process = (ctypes.c_size_t * 9)(), ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _fault(want: Call, got: Call, rtol: float, exact_types: bool) -> str | None:
    for part in ("result", "arguments"):
        pair = getattr(want, part), getattr(got, part)
        wanted, found = pair if exact_types else loosened(pair)
        if fault := difference(wanted, found, rtol, at=part):
            return fault
    return None


def measure(
    path: Path,
    name: str,
    engine_name: str,
    *,
    calls: int = 1,
    job_seconds: float = 0.0,
    warm_seconds: float = 0.0,
) -> Run | Failure:
    """A job of at least `calls` calls and `job_seconds`, then warm calls for `warm_seconds`."""
    engine, workload = ENGINES[engine_name], build(path, name)
    start = time.perf_counter()
    function = engine.load()(workload.function)
    job = time.perf_counter() - start
    first = last = _call(function, workload)
    job += first.seconds
    made, deadline = 1, start + LONGEST_JOB * job_seconds
    while made < calls or (job < job_seconds and time.perf_counter() < deadline):
        del last  # Its arguments and result would count towards the next call's peak.
        last = _call(function, workload)
        job += last.seconds
        made += 1

    warm: list[float] = []
    deadline = time.perf_counter() + warm_seconds
    while warm_seconds and (len(warm) < FEWEST_RUNS or time.perf_counter() < deadline):
        del last
        last = _call(function, workload)
        warm.append(last.seconds)
    peak = _peak_bytes()

    # The reference runs last, so that its temporaries do not count towards the engine's peak.
    # Plain NumPy is held against itself, so that an unseeded workload is not blamed on a compiler.
    want = first if engine_name == PLAIN else _call(workload.function, workload)
    for got in (first, last):
        if fault := _fault(want, got, workload.rtol, exact_types=not engine.is_peer):
            prefix = "two plain calls disagree: " if engine_name == PLAIN else ""
            return Failure("wrong", prefix + fault)
    return Run(made, job, first.seconds, warm, peak)
