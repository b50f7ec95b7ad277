"""The builtins that fold an iterable into one value."""

from __future__ import annotations

import math
from typing import Any

from pijit.capture.prelude.containers import extended
from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True


class Nothing:
    """The default of an argument that was not given."""


NOTHING = Nothing

# Newer interpreters keep the rounding error of each float that `sum` adds, and then of each int.
SUM_COMPENSATES = sum([1.0, 1e100, 1.0, -1e100]) == 2.0
SUM_COMPENSATES_INTS = sum([1e100, 1, -1e100]) == 1.0
ISFINITE = math.isfinite


def compensated_sum(items: Any, start: Any) -> Any:
    total, lost = start, 0.0
    for item in items:
        kind = type(item)
        if type(total) is not float:
            if kind is complex:
                return in_cpython(sum, extended([item], items), total)
            total = total + item
        elif kind is float or (SUM_COMPENSATES_INTS and (kind is int or kind is bool)):
            term = float(item)
            bigger = total + term
            lost += (total - bigger) + term if abs(total) >= abs(term) else (term - bigger) + total
            total = bigger
        elif kind is int or kind is bool:
            total = total + item
        else:
            total, lost = corrected(total, lost) + item, 0.0
    return corrected(total, lost) if type(total) is float else total


def corrected(total: float, lost: float) -> float:
    return total + lost if lost and ISFINITE(lost) else total


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(builtin: Any, beats: Any, items: Any, key: Any, default: Any) -> Any:
    """`min` or `max`: the first item that no later one beats."""
    items = iter(items)
    for best in items:
        best_score = best if key is None else key(best)
        for item in items:
            score = item if key is None else key(item)
            if beats(score, best_score):
                best, best_score = item, score
        return best
    return builtin(()) if default is NOTHING else default


def reduce(function: Any, items: Any, total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def next_(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is NOTHING:
        raise StopIteration
    return default
