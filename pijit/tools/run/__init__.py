"""`pijit run`: runs a script or a module, and compiles the functions that turn out to be hot."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from pijit import settings
from pijit.runtime.installation import check_installation
from pijit.tools.run import program

if TYPE_CHECKING:
    from pijit.tools.run.sampler import Sampler

EPILOG = """Arguments, output, exit status and tracebacks are python's. Functions in your own
files are compiled, and loops at the script's top level, but not installed packages. PIJIT_LOG=info
tells which were."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EPILOG
    program.add_arguments(parser)


def _start_sampler(chosen: program.Program) -> Sampler | None:
    try:
        check_installation()
        from pijit.tools.run.sampler import Sampler
    except ImportError as error:
        settings.warn_of_no_compiler(str(error))
        return None
    sampler = Sampler(chosen.is_users)
    sampler.start()
    return sampler


def _run(chosen: program.Program) -> int:
    sampler = None if settings.disabled() else _start_sampler(chosen)
    try:
        chosen.run()
    finally:
        if sampler:
            sampler.stop()
    return 0


def run(options: argparse.Namespace) -> Callable[[], int]:
    settings.start_logging()
    return functools.partial(_run, program.Program.of(options))
