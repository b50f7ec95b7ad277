"""`pijit run`: runs a script or a module, and compiles the functions that turn out to be hot."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable

from pijit import settings
from pijit.tools.run import program

EPILOG = """Arguments, output, exit status and tracebacks are python's. Functions in your own
files are compiled, and loops at the script's top level, but not installed packages. PIJIT_LOG=info
tells which were."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EPILOG
    program.add_arguments(parser)


def _run(chosen: program.Program) -> int:
    from pijit.tools.run.sampler import Sampler

    sampler = Sampler(chosen.is_users)
    if not settings.disabled():
        sampler.start()
    try:
        chosen.run()
    finally:
        sampler.stop()
    return 0


def run(options: argparse.Namespace) -> Callable[[], int]:
    settings.start_logging()
    return functools.partial(_run, program.Program.of(options))
