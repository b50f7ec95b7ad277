"""The `pijit` command: one table of subcommands, and one-line errors for all of them."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pijit.errors import Error
from pijit.tools import bench, cache, run
from pijit.tools.explain import command as explain
from pijit.tools.output import discard_output

USAGE_ERROR = 2


@dataclass(frozen=True)
class Command:
    """A subcommand. `run` gives the exit status, or raises `Error` for the user's mistake.

    It may instead give the user's own program to call, whose exceptions are not ours to handle.
    """

    summary: str
    configure: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int | Callable[[], int]]


COMMANDS = {
    "run": Command("run a script, compiling its hot functions", run.configure, run.run),
    "explain": Command("show what became of each line, and why", explain.configure, explain.run),
    "bench": Command("race workloads against plain NumPy and peers", bench.configure, bench.run),
    "cache": Command("show or clear the cache of compiled code", cache.configure, cache.run),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An option of the user's script must not be taken for the start of one of ours.
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _ShowVersion(argparse.Action):
    """As argparse's own action, but reads the package's metadata only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from pijit.tools.machine import version_of

        print("pijit", version_of("pijit") or "(not installed)")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pijit", description="A compiler for unchanged Python and NumPy.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        description = f"{command.summary[0].upper()}{command.summary[1:]}."
        command.configure(
            subparsers.add_parser(name, help=command.summary, description=description)
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status = COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except Error as error:
        print(f"pijit {options.command}: {error}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        discard_output()
        return 128 + signal.SIGPIPE
    return status() if callable(status) else status
