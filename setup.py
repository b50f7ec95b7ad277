"""Builds the C extension. Everything else about the package is in pyproject.toml."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup

# The extension reads the interpreter's own frames, which differ in each version.
if sys.implementation.name != "cpython" or sys.version_info[1] not in range(11, 16):
    found = f"{platform.python_implementation()} {platform.python_version()}"
    sys.exit(f"pijit needs CPython 3.11 to 3.15, and this is {found}")

import numpy

SOURCES = Path("pijit", "runtime", "c")

setup(
    ext_modules=[
        Extension(
            "pijit.runtime._native",
            sources=sorted(map(str, SOURCES.glob("*.c"))),
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            include_dirs=[numpy.get_include()],
            extra_compile_args=["-O2", "-std=gnu11", "-ffp-contract=off", "-fvisibility=hidden"],
        )
    ]
)
