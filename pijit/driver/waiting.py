"""Tells a person at a terminal why a call is taking so long."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from pijit.bytecode.start import Start

_PATIENCE_SECONDS = 2.0


def _say(start: Start) -> None:
    with contextlib.suppress(OSError, ValueError):
        text = f"pijit: still compiling {start.code.co_qualname} ({start.where})"
        print(text, file=sys.stderr, flush=True)


def _is_terminal() -> bool:
    try:
        return bool(sys.stderr.isatty())
    except (AttributeError, OSError, ValueError):
        return False


@contextlib.contextmanager
def announcing_delay(start: Start) -> Iterator[None]:
    timer = threading.Timer(_PATIENCE_SECONDS, _say, (start,)) if _is_terminal() else None
    try:
        if timer:
            timer.start()
    except RuntimeError:  # no thread can be had
        timer = None
    try:
        yield
    finally:
        if timer:
            timer.cancel()
            timer.join()
