"""The lock that llvmlite takes for each call, whoever makes it. Numba is another user.

llvmlite has no fork handler, so a child could inherit the lock from a thread that it lacks, and
hang in its first compile. `import pijit` imports this module, which holds the lock across a fork.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

from pijit import platforms

_held: list[Any] = []


def llvm_lock() -> Any:
    return importlib.import_module("llvmlite.binding").ffi.lib._lock


def _acquire() -> None:
    if sys.modules.get("llvmlite.binding"):
        lock = llvm_lock()
        lock.__enter__()
        _held.append(lock)


def _release() -> None:
    if _held:
        _held.pop().__exit__(None, None, None)


platforms.at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
