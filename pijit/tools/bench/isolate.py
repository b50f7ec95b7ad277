"""Runs a task on a user's file in a new process, with no output and none of the user's caches."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

from pijit.tools.bench.results import Failure

T = TypeVar("T")
CACHE_VARIABLES = ("PIJIT_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
SECONDS_TO_EXIT = 2
# In seconds: `poll` takes its milliseconds as 32 bits.
LONGEST_WAIT = 2_000_000


@contextlib.contextmanager
def empty_cache() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="pijit-bench-") as folder:
        yield folder


def isolated(task: Callable[[Path], T], path: Path, cache: str, timeout: float) -> T | Failure:
    """`task(path)`, apart from every other task's thread pools, memory and crashes."""
    # A spawned child inherits sys.path, so it finds this pijit whatever the working folder holds.
    context = multiprocessing.get_context("spawn")
    answers, child_end = context.Pipe(duplex=False)
    with answers:
        child = context.Process(target=_serve, args=(task, path, cache, child_end))
        child.start()
        child_end.close()
        try:
            if not answers.poll(min(timeout, LONGEST_WAIT)):
                return Failure("timeout", f"no answer in {timeout:g} s")
            answer: T | Failure = answers.recv()
            child.join(SECONDS_TO_EXIT)
            return answer
        except EOFError:
            child.join(SECONDS_TO_EXIT)
            status = child.exitcode or 0
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Failure("crashed", f"the process ended: {cause}")
        finally:
            child.kill()
            child.join()


def _serve(task: Callable[[Path], object], path: Path, cache: str, answers: Connection) -> None:
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(silence, stream.fileno())
    os.environ.update(dict.fromkeys(CACHE_VARIABLES, cache))
    sys.argv = [str(path)]
    # Last, so that the file's neighbours can be imported but cannot shadow a compiler's imports.
    sys.path.append(str(path.resolve().parent))
    try:
        answer = task(path)
    except (Exception, SystemExit) as error:
        answer = Failure("raised", _one_line(error, path))
    answers.send(answer)


def _one_line(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message:.200}" + (f" (line {lines[-1]})" if lines else "")
