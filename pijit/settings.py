"""The PIJIT_* environment variables, read when they are needed."""

from __future__ import annotations

import logging
import os

from pijit.errors import Error

log = logging.getLogger("pijit")


def _flag(name: str) -> bool:
    return os.environ.get(name, "").lower() not in ("", "0", "false", "no", "off")


def disabled() -> bool:
    return _flag("PIJIT_DISABLE")


def strict() -> bool:
    return _flag("PIJIT_STRICT")


def thread_count() -> int:
    text = os.environ.get("PIJIT_NUM_THREADS")
    if not text:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if not text.isdecimal() or int(text) < 1:
        raise Error(f"PIJIT_NUM_THREADS must be a positive integer, not {text!r}")
    return int(text)
