"""Simplifications from IR to IR. Each changes a graph in place; `PASSES` is their order."""

from __future__ import annotations

from collections.abc import Callable

from pijit.ir.graph import Graph

PASSES: tuple[Callable[[Graph], None], ...] = ()
