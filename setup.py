"""Builds the C extension. Everything else about the package is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup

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
