"""Makes a derivative obey `np.errstate` and warnings filters that make an error raise.

Other compiled code leaves every error to CPython by a `trap`, but a derivative must go on after one
that only warns or calls back. Instead each op of the function that could have an error is done
again by NumPy, just before its result is used. If that raises, a side exit has CPython repeat the
line, so the exception comes from the user's own frame, after the same writes. A real scalar is done
again only if it is not a normal number.

    %y = log %x {errors: warn} exit      %y = log %x
                                    =>   call_pure Redo(log), box %x  exit

The ops that make the derivative itself report nothing.
"""

from __future__ import annotations

import sys
import warnings
from dataclasses import field
from typing import Any

import numpy as np

from pijit.autodiff.regions import after
from pijit.autodiff.replay.undo_log import is_repeated
from pijit.ir.graph import Graph, Op
from pijit.ir.ops import OPS
from pijit.ir.ops.table import quiet
from pijit.ir.terms import Emitter, Term, is_array, is_inexact
from pijit.ir.traits import can_warn, has_effect
from pijit.records import dataclass

_KINDS = {
    "divide by zero": "divide",
    "overflow": "over",
    "underflow": "under",
    "invalid value": "invalid",
}


@dataclass(eq=False)
class Redo:
    """Does an op with NumPy, for the sake of its errors."""

    name: str
    attrs: dict[str, Any]
    writes: bool
    where: Any
    registry: dict[Any, Any] = field(default_factory=dict)

    def __call__(self, *operands: Any) -> None:
        found: list[str] = []
        with np.errstate(all="call", call=lambda kind, _: found.append(kind)):
            self._evaluate(operands)
        if not found or is_repeated(self.where):
            return
        modes: dict[str, Any] = dict(np.geterr())
        # NumPy would name this module in a warning, and filters may go by the user's.
        with np.errstate(**{kind: "ignore" for kind in modes if modes[kind] == "warn"}):  # type: ignore[arg-type]
            self._evaluate(operands)
        for kind in found:
            if modes[_KINDS[kind]] == "warn":
                self._warn(f"{kind} encountered in {self.attrs.get('name', self.name)}")

    def _evaluate(self, operands: tuple[Any, ...]) -> None:
        first = operands[0].copy() if self.writes else operands[0]
        OPS[self.name].evaluate(first, *operands[1:], **self.attrs)

    def _warn(self, text: str) -> None:
        where, module = self.where, sys.modules.get(self.where.module)
        registry = vars(module).setdefault("__warningregistry__", {}) if module else self.registry
        warnings.warn_explicit(text, RuntimeWarning, where.file, where.line, where.module, registry)


def check_errors(graph: Graph) -> None:
    """For a graph with an error mode, before any pass. Capture gave a derivative's ops exits."""
    emitter = Emitter(graph)
    for block in graph.blocks():
        for op in [op for op in reversed(block.ops) if can_warn(op) and op.exit]:
            if op.results and _is_real_scalar(op):
                with after(emitter, op, block), emitter.only_if(_is_suspect(emitter, op)):
                    _redo(emitter, op)
            else:
                with emitter.before(block, op):
                    _redo(emitter, op)
            op.attrs = quiet(op)
            op.exit = op.exit if op.name == "linalg" else None


def _is_real_scalar(op: Op) -> bool:
    if any(map(is_array, (*op.operands, op.result))):
        return False
    return is_inexact(op.result.type) and op.result.dtype.kind == "f"


def _is_suspect(emitter: Emitter, op: Op) -> Term:
    size = np.absolute(emitter.wrap(op.result))
    is_huge: Term = np.logical_not(np.isfinite(size))
    if not OPS[op.name].underflows:
        return is_huge
    is_tiny: Term = size < float(np.finfo(size.dtype).tiny)
    for factor in op.operands if op.name == "multiply" else ():
        is_tiny = is_tiny & emitter.apply("not_equal", factor, 0)
    return is_huge | is_tiny


def _redo(emitter: Emitter, op: Op) -> None:
    redo = Redo(op.name, dict(op.attrs), has_effect(op), op.where)
    emitter.emit("call_pure", *map(emitter.boxed, (redo, *op.operands)), exit=op.exit)
