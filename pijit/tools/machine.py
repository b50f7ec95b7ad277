"""Names the hardware and the package versions that a measurement was made with."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from pijit import settings


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(packages: Iterable[str]) -> dict[str, str]:
    facts = {
        "processor": _processor(),
        "threads": str(settings.thread_count()),
        "python": platform.python_version(),
    }
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts
