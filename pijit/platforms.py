"""Which platforms get native code, and the services that differ between them.

`setup.py` runs this file too, so it imports nothing but the standard library.
`runtime/c/system.h` is its counterpart in C.
"""

from __future__ import annotations

import functools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ctypes
    from collections.abc import Callable

_NEWEST_PYTHON = (3, 14) if sys.platform == "win32" else (3, 15)
_NATIVE = (("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("win32", "x86_64"))


def machine() -> str:
    """What Python was built for. On Windows, `platform.machine` is slow and names the hardware."""
    if sys.platform == "win32":
        return "x86_64" if "(AMD64)" in sys.version else "arm64"
    return os.uname().machine


def glibc_version() -> tuple[int, ...] | None:
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (AttributeError, OSError, ValueError):
        return None
    return tuple(map(int, version.split()[1].split(".")[:2])) if version else None


def obstacle() -> str | None:
    """Why this interpreter can have no native code, if that is so."""
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {sys.implementation.name}"
    if sys.version_info[:2] > _NEWEST_PYTHON:
        return "it does not know the internals of Python {}.{} here".format(*sys.version_info)
    if "free-threading build" in sys.version:
        return "it does not support free-threaded Python"
    if sys.maxsize < 2**32:
        return "it needs a 64-bit Python"
    if (sys.platform, machine()) not in _NATIVE:
        return f"it does not support {sys.platform} on {machine()}"
    if sys.platform == "linux" and not glibc_version():
        return "on Linux it needs glibc"
    return None


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is such a thing as a fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


@functools.cache
def _c_libraries() -> tuple[ctypes.CDLL, ...]:
    import ctypes

    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase"), ctypes.pythonapi, ctypes.CDLL("ntdll")
    return (ctypes.CDLL(None),)


def c_function(name: str) -> int | None:
    """The address of a function of CPython, or of the C library that it uses."""
    import ctypes

    # Microsoft's headers define a few standard functions by way of such names as `_hypotf`.
    for spelling in (name, f"_{name}") if sys.platform == "win32" else (name,):
        for library in _c_libraries():
            if function := getattr(library, spelling, None):
                return ctypes.cast(function, ctypes.c_void_p).value
    return None
