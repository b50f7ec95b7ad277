"""Lets threadpoolctl, where it is installed, see and limit the threads that run kernels."""

from __future__ import annotations

import functools
import os
from typing import Any

from pijit import settings
from pijit.runtime import _native


@functools.cache
def join_threadpoolctl() -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "pijit"
        filename_prefixes = (os.path.basename(_native.__file__).lower(),)
        check_symbols = ("pijit_forget_thread_count",)

        def get_num_threads(self) -> int:
            return settings.thread_count()

        def set_num_threads(self, count: int) -> None:
            # Putting the default back lets the environment decide again.
            is_default = count < 1 or count == settings.default_thread_count()
            settings.thread_limit = None if is_default else count
            self.dynlib.pijit_forget_thread_count()

        def get_version(self) -> Any:
            return None

    register(Controller)
