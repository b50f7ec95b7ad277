"""Runs a script in another process with pijit switched off, and samples it there."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from pijit.errors import Error
from pijit.runtime import _native
from pijit.tools.explain.timing.samples import Sample, Sampler, call
from pijit.tools.run.program import Program


class Meetings(dict[FunctionType, Any]):
    """The frame hook asks this about each function that it has not met. That keeps them alive, so
    that a sample of a module's top level can still be named once it has ended."""

    def __init__(self, meet: Callable[[FunctionType], None]) -> None:
        super().__init__()
        self._meet = meet

    def __missing__(self, function: FunctionType) -> None:
        self[function] = None
        self._meet(function)


def plain_samples(program: Program) -> list[Sample]:
    """The script reads no input, and its output is dropped."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples")
        words = [str(path), "-m" * program.is_module, program.name, *program.arguments]
        done = subprocess.run(
            [sys.executable, "-m", __name__, *words],
            env={**os.environ, "PIJIT_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if done.returncode or not path.exists():
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            why = last or f"its exit status was {done.returncode}"
            raise Error(f"there is no gain to show, as {program.name} failed without pijit: {why}")
        samples: list[Sample] = pickle.loads(path.read_bytes())
        return samples


def _main(path: str, dash_m: str, name: str, *arguments: str) -> None:
    program, sampler, process = Program(name, [*arguments], bool(dash_m)), Sampler(), os.getpid()

    def meet(function: FunctionType) -> None:
        if function.__globals__ is vars(program.main):
            _native.watch(None, 0)

    _native.watch(meetings := Meetings(meet), 1)
    try:
        sampler.run(lambda: call(program.run, (), {}))
    finally:
        meetings.clear()
        if os.getpid() == process:
            Path(path).write_bytes(pickle.dumps(sampler.samples))


if __name__ == "__main__":
    _main(*sys.argv[1:])
