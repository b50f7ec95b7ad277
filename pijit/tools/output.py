"""Care for the files and the pipe that a command writes to."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path

from pijit.errors import Error


def check_writable(path: Path, option: str, what: str) -> None:
    """Asked before the work, so that minutes of it are not lost to a slip of the hand."""
    if path.suffix == ".py":
        raise Error(f"{option} takes the name of {what} to write, not the script {path}")
    try:
        is_new = not path.exists()
        is_in_place = path.parent.is_dir() if is_new else not path.is_dir()
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    if not (is_in_place and os.access(path.parent if is_new else path, os.W_OK)):
        raise Error(f"cannot write {path}")


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def escape_output() -> None:
    """The user's names and source may hold characters that the output's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_output() -> None:
    """Once the reader has gone, as in `pijit bench ... | head`, even the last flush would fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
