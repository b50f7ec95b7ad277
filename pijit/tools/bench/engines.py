"""The contestants: each is a decorator, put on the user's function with no other change to it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pijit.errors import Error

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PLAIN = "numpy"


@dataclass(frozen=True)
class Engine:
    package: str
    decorator: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    by_default: bool = True

    @property
    def is_peer(self) -> bool:
        """A peer may return another scalar type than NumPy does, and may fail; pijit may not."""
        return self.package not in (PLAIN, "pijit")

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def load(self) -> Decorator:
        if self.decorator is None:
            return lambda function: function
        decorator = getattr(importlib.import_module(self.package), self.decorator)
        return functools.partial(decorator, **self.options)


ENGINES = {
    PLAIN: Engine("numpy"),
    "pijit": Engine("pijit", "jit"),
    "pijit-whole": Engine("pijit", "jit", {"fullgraph": True}, by_default=False),
    # Numba keeps nothing for a second run unless it is asked to.
    "numba": Engine("numba", "njit", {"cache": True}),
    "numba-parallel": Engine("numba", "njit", {"cache": True, "parallel": True}),
    "torch": Engine("torch", "compile"),
}


def choose(listed: str | None) -> list[str]:
    """The engines in a comma-separated list, or else all that are installed; plain NumPy first."""
    if listed is None:
        return [name for name, engine in ENGINES.items() if engine.by_default and engine.installed]
    names = [name.strip() for name in listed.split(",")]
    for name in names:
        if name not in ENGINES:
            raise Error(f"unknown engine {name!r}; choose from {', '.join(ENGINES)}")
        if not ENGINES[name].installed:
            raise Error(f"engine {name!r} needs a package: pip install {ENGINES[name].package}")
    return list(dict.fromkeys([PLAIN, *names]))
