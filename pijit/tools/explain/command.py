"""`pijit explain`: runs a script, and then reports on the functions that it called."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from pijit.errors import Error
from pijit.tools import output
from pijit.tools.run import program

EPILOG = """The script runs once. The report covers its decorated functions or, if it has none, each
function of yours that computes, with those that it calls. For a file of `pijit bench` workloads, it
covers those."""

_EXTRAS = {
    "guards": "what each compiled graph assumes of its call",
    "facts": "what is known of each opcode's result",
    "shapes": "the symbolic shape of each line's array",
    "ir": "the kernels and the final IR",
    "nodes": "the ValueNode graph, beside the IR that it was lowered to",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EPILOG
    add = parser.add_argument
    add("-k", default="", metavar="WORD", help="only functions or workloads whose name holds this")
    add("--html", type=Path, metavar="FILE", help="also write the reports as one page")
    add(
        "--profile",
        action="store_true",
        help="show the gain by a second run, without pijit: side effects happen twice",
    )
    for name, summary in _EXTRAS.items():
        add(f"--{name}", action="store_true", help=f"also show {summary}")
    program.add_arguments(parser)


def _explain(chosen: program.Program, options: argparse.Namespace, html: Path | None) -> int:
    # Imported before the script runs, whose folder may hold modules of the names that they need.
    from pijit.tools.explain import page, terminal
    from pijit.tools.explain.scripts import Observer

    observer, process, status = Observer(chosen, options.k, options.profile), os.getpid(), 0
    try:
        if options.profile:
            observer.run_plain()
    except Error as error:
        print(f"pijit explain: {error}", file=sys.stderr)
    try:
        observer.run()
    finally:
        # A child that the script forked comes this way too.
        overview, reports = observer.reports() if os.getpid() == process else (None, None)
        try:
            output.escape_output()
            if overview:
                print()
                terminal.show(terminal.rendered_overview(overview))
            for report in reports or ():
                print()
                report.show(**{name: getattr(options, name) for name in _EXTRAS})
            sys.stdout.flush()
        except BrokenPipeError:
            output.discard_output()
        try:
            if reports and html:
                output.write(html, page.page(reports, overview))
        except Error as error:
            print(f"pijit explain: {error}", file=sys.stderr)
            status = 1
    if reports == []:
        which = f"whose name holds {options.k!r}" if options.k else "that pijit could report on"
        print(f"pijit explain: {chosen.name} called no function {which}", file=sys.stderr)
        return 1
    return status


def run(options: argparse.Namespace) -> Callable[[], int]:
    chosen, html = program.Program.of(options), options.html
    if html:
        output.check_writable(html, "--html", "a page")
    if stray := {"--html", *(f"--{name}" for name in _EXTRAS)}.intersection(chosen.arguments):
        advice = f"{min(stray)} is passed to {chosen.name}; pijit's own options go before that name"
        print(f"pijit explain: {advice}", file=sys.stderr)
    return functools.partial(_explain, chosen, options, html and html.absolute())
