"""Bounds what one turn of a loop adds to an integer that only has constants added to it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.ir.dominance import ControlFlow, Incoming
from pijit.ir.graph import Op, Value
from pijit.ir.matching import made_by, number
from pijit.ir.types import BOOL

_DEEPEST_TRAIL = 12

# The least and the most that is added, or None if that is not known.
Drift = tuple[float, float] | None


class Drifts:
    """Every addition on the way exits on overflow, so a parameter that has a drift never wraps."""

    def __init__(self, flow: ControlFlow) -> None:
        self._flow = flow
        self._places = {p: (b, n) for b in flow.loop_of for n, p in enumerate(b.parameters)}
        self._drifts: dict[Value, Drift] = {}

    def of(self, parameter: Value) -> Drift:
        """For a parameter of a loop's header."""
        if parameter not in self._drifts:
            self._drifts[parameter] = self._find(parameter)
        return self._drifts[parameter]

    def _find(self, parameter: Value) -> Drift:
        flow, places = self._flow, self._places
        loop = flow.loop_of[places[parameter][0]]
        known: dict[Value, Drift] = {parameter: (0, 0)}

        def across(merge: Value, ways: Sequence[Incoming], depth: int) -> Drift:
            spans = [trace(edge.arguments[places[merge][1]], depth + 1) for _, edge in ways]
            found = [span for span in spans if span is not None]
            if len(found) < len(spans):
                return None
            return min(low for low, _ in found), max(high for _, high in found)

        def trace(value: Value, depth: int) -> Drift:
            if value not in known:
                known[value] = None
                known[value] = follow(value, depth) if depth < _DEEPEST_TRAIL else None
            return known[value]

        def follow(value: Value, depth: int) -> Drift:
            if value.op is not None:
                if not (value.op.exit and (step := step_range(value.op))):
                    return None
                span = trace(value.op.operands[0], depth + 1)
                return span and (span[0] + step[0], span[1] + step[1])
            block = places[value][0] if value in places else None
            if block is None or block is loop.header or block not in loop:
                return None
            inner = flow.loop_of[block]
            if inner.header is not block:
                return across(value, flow.incoming[block], depth)
            span = across(value, inner.entries, depth)
            turn = span and self.of(value)
            if not (span and turn):
                return None
            return span[0] if turn[0] >= 0 else -math.inf, span[1] if turn[1] <= 0 else math.inf

        return across(parameter, loop.back_edges, 0)


def step_range(op: Op) -> tuple[int, int] | None:
    """What an op adds to its first operand, if that is a constant or a bool."""
    if op.name not in ("add", "subtract"):
        return None
    sign, step = 1 if op.name == "add" else -1, op.operands[1]
    if (widened := made_by(step, "cast")) and widened.operands[0].type == BOOL:
        return min(sign, 0), max(sign, 0)
    return None if (known := number(step)) is None else (sign * known, sign * known)
