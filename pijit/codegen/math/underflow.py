"""Finds underflow, in the code that is compiled for an `np.errstate` that reports it.

Unlike other errors it cannot be told from a value: a tiny result may be exact, and a routine may
underflow on its way to an ordinary one. So values only say where to look, and there NumPy's own
loop is run again for its status flags. Where an op has no such loop, a tiny result counts as an
underflow. A false alarm costs only a side exit, after which NumPy has the last word.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from pijit.codegen.function import FPE_UNDERFLOW
from pijit.codegen.math.external import ask_loop
from pijit.codegen.math.fp_errors import ErrorTracker, either
from pijit.codegen.math.terms import Pair, Term, parts
from pijit.ir.ops import OPS
from pijit.ir.ops.elementwise import UFUNCS
from pijit.ir.ops.table import ROUTINE_WORK

# These take the exponential of a difference.
_ALWAYS_SUSPECT = ("logaddexp", "logaddexp2")


def watch_underflow(
    tracker: ErrorTracker, name: str, result: Term | Pair, operands: Sequence[Term | Pair]
) -> None:
    """For an op that has just been emitted."""
    given = [part for operand in operands for part in parts(operand) if part.dtype.kind == "f"]
    made = parts(result)
    if not given or made[0].dtype.kind != "f" or (name in OPS and not OPS[name].underflows):
        return
    if name == "cast":
        pairs = zip(made, given, strict=False)
        if made[0].bits < given[0].bits:
            tracker.fault(FPE_UNDERFLOW, either([_has_vanished(a, [b]) for a, b in pairs]))
    elif name == "multiply_add":
        is_lost = _has_vanished(given[0] * given[1], given[:2])
        tracker.fault(FPE_UNDERFLOW, is_lost & _is_tiny(made[0]))
    elif name not in UFUNCS or tracker.errors == "exit":
        tracker.fault(FPE_UNDERFLOW, _has_vanished(made[0], given))
    else:
        ask_loop(tracker, UFUNCS[name], _is_suspect(name, made, given, len(operands)), *operands)


def _is_suspect(name: str, made: Sequence[Term], given: Sequence[Term], count: int) -> Term:
    if name in _ALWAYS_SUSPECT:
        return made[0].is_finite()
    is_complex = len(given) > count
    suspects = [_has_vanished(part, given) for part in made]
    if is_complex or OPS[name].work >= ROUTINE_WORK:
        # Its steps may take a few powers of an operand.
        small = float(np.finfo(given[0].dtype).tiny) ** 0.25
        suspects += [(abs(part) < small) & part.ne(0) for part in given]
    return either(suspects)


def _has_vanished(result: Term, operands: Sequence[Term]) -> Term:
    """Whether a result is subnormal, or is zero though no operand is."""
    are_nonzero = functools.reduce(operator.and_, (operand.ne(0) for operand in operands))
    return _is_tiny(result) & (are_nonzero | result.ne(0))


def _is_tiny(x: Term) -> Term:
    return abs(x) <= float(np.finfo(x.dtype).tiny)
