"""Reads workloads from a user's file."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

PREFIX = "work_"
DEFAULT_RTOL = 1e-9


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    rtol: float = DEFAULT_RTOL


def load(path: Path, prefix: str = PREFIX) -> dict[str, Callable[..., Any]]:
    """Run a file as a new module and give its functions named `prefix...`, keyed by the rest."""
    # Not under the bare file name, which could displace a module that is in use.
    name = f"_loaded_{path.stem}"
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
    module = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # From bytes, so that Python itself honours a byte-order mark or a coding line.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return {
        name.removeprefix(prefix): value
        for name, value in vars(module).items()
        if name.startswith(prefix) and callable(value)
    }


def build(path: Path, name: str) -> Workload:
    match load(path)[name]():
        case (function, [*arguments]) if callable(function):
            return Workload(function, tuple(arguments))
        case (function, [*arguments], float() | int() as rtol) if callable(function):
            return Workload(function, tuple(arguments), rtol)
    raise TypeError(f"{PREFIX}{name} must return (function, args) or (function, args, rtol)")
