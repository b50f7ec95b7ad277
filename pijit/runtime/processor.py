"""Tells apart the machines that cannot share machine code, without loading LLVM."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys

from pijit import platforms


def description() -> str:
    return repr((sys.platform, platforms.machine(), _processor(), _instruction_sets()))


def _instruction_sets() -> list[str]:
    """NumPy asks the processor, as LLVM does. Under an emulator, /proc describes another one."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return sorted(name for name, is_present in features.items() if is_present)


def _processor() -> list[str]:
    if sys.platform == "win32" and (model := os.environ.get("PROCESSOR_IDENTIFIER")):
        return [model]
    names = ("model name", "flags", "Features", "CPU implementer", "CPU part")
    found = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first_core = itertools.takewhile(str.strip, lines)
        found = [line for line in first_core if line.startswith(names)]
    if found:
        return found
    binding = importlib.import_module("llvmlite.binding")
    return [binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()]
