"""Lets CPython go on while LLVM finishes a long build, which it does without the GIL.

The clock then decides which calls run natively. So this is only for a graph that gives CPython's
very bits, and whose exits cannot lead to code that does not. It must have no loop either: a call
that began in CPython could not leave it, however long it ran.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from pijit import settings
from pijit.runtime.linker import MachineCode
from pijit.runtime.locking import compile_lock


class PendingCode:
    """The `objects` of machine code, and the function that makes its image."""

    def __init__(self, objects: tuple[Any, ...], make_image: Callable[[], bytes]) -> None:
        self.objects, self._make_image = objects, make_image
        self.listeners: list[Callable[[MachineCode], None]] = []

    def start(self) -> None:
        """Finish on another thread, which the process waits for before it ends."""
        try:
            threading.Thread(target=self.finish, name="pijit compiler", daemon=False).start()
        except RuntimeError:  # no thread can be had
            self.finish()

    def finish(self) -> None:
        """Give the listeners the code, unless that has been done."""
        with compile_lock():
            listeners, self.listeners = self.listeners, []
            try:
                code = MachineCode(self._make_image() if listeners else b"", self.objects)
                for listener in listeners:
                    listener(code)
            except Exception:
                settings.log.debug("compiler fault", exc_info=True)
