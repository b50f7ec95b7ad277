"""The lock that lets one thread at a time compile, or use LLVM."""

from __future__ import annotations

import threading

from pijit import platforms

_lock = threading.RLock()


def compile_lock() -> threading.RLock:
    """Ask for it at each use, since a forked child has another."""
    return _lock


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


# A fork waits for a compile in another thread, which may hold locks that the child would need:
# LLVM's, those of imports and, on Python 3.11, of every `cached_property`.
platforms.at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_renew,
)
