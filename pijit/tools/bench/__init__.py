"""`pijit bench`: races a file's workloads against plain NumPy and the peers that are installed."""

from __future__ import annotations

import argparse
import contextlib
import math
from pathlib import Path

from pijit.errors import Error
from pijit.tools import output
from pijit.tools.bench.engines import ENGINES, choose

EPILOG = """A workload is a function `work_NAME()` that returns `(function, args)`, seeded, with an
optional third item, the relative tolerance (1e-9). Only `function` is decorated. A time counts only
if the result and the arguments after the call match plain NumPy's. A job calls the function as
often as fits in --job seconds of plain NumPy, and is timed with importing, decorating and
compiling: in a new process with an empty cache (cold job), then in another with that cache (second
run). The best of the calls that follow is the warm call, and spread is how far their median lies
above it. The exit status is 1 if a workload fails under plain NumPy or pijit."""


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EPILOG
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="a Python file of workloads")
    add("-k", default="", metavar="WORD", help="only workloads whose name holds this")
    add("--engines", metavar="A,B", help=f"of {', '.join(ENGINES)} (default: those installed)")
    add("--job", type=_seconds, default=3.0, help="length of a job in plain NumPy (default: 3)")
    add("--seconds", type=_seconds, default=0.5, help="time to spend on warm calls (default: 0.5)")
    add("--timeout", type=_seconds, default=120.0, help="limit for one process (default: 120)")
    add("--json", action="store_true", help="print JSON in place of the table and chart")
    add("--save", type=Path, metavar="JSON", help="also write the results to this file")
    add("--compare", type=Path, metavar="JSON", help="show the change from saved results")


def run(options: argparse.Namespace) -> int:
    # Imported late, since every subcommand and every measuring process imports this module.
    from pijit.tools.bench import race, report, results

    engines = choose(options.engines)
    if options.json and options.compare:
        raise Error("--compare adds to the table, so it does not go with --json; use --save")
    saved = results.read(options.compare) if options.compare else None
    if options.save:
        output.check_writable(options.save, "--save", "a JSON file")
    workloads = race.discover(options.files, options.k)
    found = race.race(workloads, engines, options.job, options.seconds, options.timeout)
    try:
        if options.json:
            print(results.to_json(found))
        else:
            output.escape_output()
            report.show(found, saved)
    finally:
        # The reader of a pipe may have gone, and the results took long to get.
        if options.save:
            output.write(options.save, results.to_json(found) + "\n")
    judged = [engine for engine in engines if not ENGINES[engine].is_peer]
    return 0 if all(row.timing(engine) for row in found.rows for engine in judged) else 1
