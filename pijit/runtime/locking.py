"""The locks that let one thread at a time compile, and one optimise in the background.

A fork waits for both kinds of work, which may hold locks that the child would need: LLVM's, those
of imports and, on Python 3.11, of every `cached_property`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from pijit import platforms


def _lock_across_forks() -> Callable[[], threading.RLock]:
    """Ask for the lock at each use, since a forked child has another."""
    held = [threading.RLock()]
    platforms.at_fork(
        before=lambda: held[0].acquire(),
        after_in_parent=lambda: held[0].release(),
        after_in_child=lambda: held.__setitem__(0, threading.RLock()),
    )
    return lambda: held[0]


# A thread that needs both takes the compile lock first, and so does a fork.
optimiser_lock, compile_lock = _lock_across_forks(), _lock_across_forks()


def is_optimising() -> bool:
    """The collector may run the program's finalisers on that thread. They must not wait for a
    compile, which may be waiting for LLVM."""
    lock: Any = optimiser_lock()
    return bool(lock._is_owned())
