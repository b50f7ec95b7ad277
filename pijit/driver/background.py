"""Replaces baseline machine code with optimised code, which LLVM builds on another thread.

Both come from one LLVM text, which allows no change in rounding. So they give the same bits and
take the same exits, and the clock may decide which of them a call runs.
"""

from __future__ import annotations

import collections
import threading
import time
import weakref

from pijit import settings
from pijit.runtime import _native, cache
from pijit.runtime.linker import MachineCode, Source
from pijit.runtime.locking import compile_lock

THREAD_NAME = "pijit optimiser"
# In seconds. Compiles come in bursts, which a build would hold up.
_QUIET, _NAP = 0.03, 0.005
# The process waits at its end for a build that has begun. So a longer one than this begins only
# when the baseline code has been in use for the difference.
_LONGEST_AT_ONCE = 1.0


class _Queue:
    """The compile lock protects it. A forked child has its parent's queue, but not the thread."""

    def __init__(self) -> None:
        self._waiting = collections.deque[tuple[weakref.ref[_native.Executable], Source, float]]()
        self._thread: threading.Thread | None = None

    def add(self, executable: _native.Executable, source: Source) -> None:
        due = time.monotonic() + _QUIET + max(source.seconds - _LONGEST_AT_ONCE, 0)
        self._waiting.append((weakref.ref(executable), source, due))
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=False)
            try:
                self._thread.start()
            except RuntimeError:  # no thread can be had
                while self._waiting:
                    _optimise(*self._waiting.popleft()[:2])

    def _serve(self) -> None:
        while True:
            time.sleep(_NAP)
            with compile_lock():
                if not (self._waiting and threading.main_thread().is_alive()):
                    self._thread = None
                    return
                first = min(self._waiting, key=lambda each: each[2])
                if first[2] > time.monotonic() and first[0]() is not None:
                    continue
                self._waiting.remove(first)
            _optimise(*first[:2])


_queue = _Queue()


def _optimise(reference: weakref.ref[_native.Executable], source: Source) -> None:
    """The executable is not held meanwhile, lest the program's objects die on this thread."""
    try:
        if reference() is None:
            return
        with compile_lock():
            from pijit.runtime import engine
        image = engine.optimised_image(source)
        with compile_lock():
            if executable := reference():
                code = MachineCode(image, ()).link()
                executable.replace(code.addresses[0], code)
    except Exception:
        settings.log.debug("compiler fault", exc_info=True)


def load(code: MachineCode) -> _native.Executable:
    """The optimised code if there is any. If not, the baseline code runs until there is."""
    if code.source and (image := cache.read(code.source.key)):
        code = MachineCode(image, code.objects)
    executable = code.load()
    if code.source:
        with compile_lock():
            _queue.add(executable, code.source)
    return executable
