"""The `pijit` command: one table of subcommands, and one-line errors for all of them."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from pijit import abi
from pijit.errors import Error
from pijit.runtime.installation import check_installation
from pijit.tools import bench, cache, run
from pijit.tools.explain import command as explain
from pijit.tools.output import discard_output

USAGE_ERROR = 2
BROKEN_PIPE = 141  # as a shell reports SIGPIPE, which Windows lacks


# Each module has `configure(parser)`, and `run(options)`, which gives the exit status or raises
# `Error` for the user's mistake. It may instead give the user's own program to call, whose
# exceptions are not ours to handle.
COMMANDS = {
    "run": (run, "run a script, compiling its hot functions"),
    "explain": (explain, "show where a script's time goes, line by line"),
    "bench": (bench, "race workloads against plain NumPy and peers"),
    "cache": (cache, "show or clear the cache of compiled code"),
}
_NEED_THE_COMPILER = ("explain", "bench")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An option of the user's script must not be taken for the start of one of ours.
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pijit", description="A compiler for unchanged Python and NumPy.")
    parser.add_argument("--version", action="version", version=f"pijit {abi.VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(name, help=summary, description=description)
        subparser.set_defaults(run=module.run)
        module.configure(subparser)
    return parser


def _check_compiler() -> None:
    try:
        check_installation()
    except ImportError as error:
        raise Error(f"pijit cannot load its compiler: {error}") from None


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        if options.command in _NEED_THE_COMPILER:
            _check_compiler()
        status: int | Callable[[], int] = options.run(options)
        sys.stdout.flush()
    except Error as error:
        print(f"pijit {options.command}: {error}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        discard_output()
        return BROKEN_PIPE
    return status() if callable(status) else status
