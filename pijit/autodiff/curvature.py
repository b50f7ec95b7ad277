"""Gives a smooth function of a magnitude its true derivative where that magnitude is zero.

Near y = 0, a function of y = sqrt(s) is f(0) + f'(0) y + f''(0) s / 2. If f'(0) is zero it is
smooth in s, as `cos(sqrt(s))` and `abs(x) ** 2` are, but the chain rule loses the last term: it
multiplies f'(0) by a slope that is infinite, or zero by convention. So each elementwise op that
follows y adds its own share of that term to its tangent:

    y = sqrt(s)      dy = ds / (2 y)
    w = y * y        dw = 2 y dy + (ds if y == 0 else 0)

For `abs`, a norm or a tie, ds is zero too, so the term matters only to a second derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field

import numpy as np

from pijit.errors import GradientError
from pijit.ir.graph import Const, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.ops.arrays import EXTREMES
from pijit.ir.ops.partials import STEPS, is_sum_of_squares, name_of, tangent_of
from pijit.ir.terms import Tangents, Term, is_inexact, total, where
from pijit.records import dataclass

# How many ops a magnitude is followed through, in a first derivative and in a higher one.
_DEPTH, _DEPTH_IF_NESTED = 3, 8
_MAGNITUDES = ("absolute", "hypot")


@dataclass
class _Cusp:
    """Where a magnitude is at its cusp, and the tangent of its square. Both are made on demand.

    `slopes` holds the derivative by the magnitude of what follows it, and `depths` how far on.
    """

    is_reached: Callable[[], Term]
    change: Callable[[], Term | None]
    slopes: dict[Value, Term] = field(default_factory=dict)
    depths: dict[Value, int] = field(default_factory=dict)


class _Along(Tangents):
    """Applies the rules of elementwise ops to slopes."""

    def __init__(self, forward: Tangents, slopes: dict[Value, Term]) -> None:
        super().__init__(forward.graph, forward.block)
        self.where, self._slopes = forward.where, dict(slopes)

    def tangent(self, value: Value) -> Term | None:
        return self.wrap(self._slopes[value].value) if value in self._slopes else None

    def follow(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if self._slopes.keys().isdisjoint(op.operands) or not _is_smooth(op):
                continue
            if slope := tangent_of(self, op):
                self._slopes[op.result] = slope


def _is_smooth(op: Op) -> bool:
    is_elementwise = OPS[op.name].elementwise or op.name == "libm"
    return is_elementwise and is_inexact(op.result.type) and name_of(op) not in STEPS


def _is_positive(value: Value) -> bool:
    if isinstance(value, Const):
        return bool(value.value.real > 0)
    if value.op is None or value.op.name != "add":
        return value.op is not None and name_of(value.op) == "exp"
    operands = value.op.operands
    are_safe = (_is_positive(v) or is_sum_of_squares(v) for v in operands)
    return any(map(_is_positive, operands)) and all(are_safe)


def _is_root(op: Op) -> bool:
    is_half_power = name_of(op) == "power" and getattr(op.operands[1], "value", None) == 0.5
    return (is_half_power or name_of(op) == "sqrt") and not _is_positive(op.operands[0])


def _is_inverse_cosine(op: Op) -> bool:
    return name_of(op) in ("arcsin", "arccos", "arccosh") and op.operands[0].dtype.kind == "f"


def _has_cusp(op: Op, is_nested: bool) -> bool:
    if _is_root(op):
        return is_nested or not is_sum_of_squares(op.operands[0])
    return _is_inverse_cosine(op) or (is_nested and name_of(op) in (*_MAGNITUDES, *EXTREMES))


def is_near_cusp(value: Value, is_nested: bool) -> bool:
    """Whether an op that takes this value may need a correction."""
    values = {value}
    for _ in range(_DEPTH_IF_NESTED if is_nested else _DEPTH):
        ops = [each.op for each in values if each.op and _is_smooth(each.op)]
        if any(_has_cusp(op, is_nested) for op in ops):
            return True
        values = {operand for op in ops for operand in op.operands}
    return False


class Curvature:
    """Is shown each op as it gets its tangent. The linear ops that it adds are its `corrections`,
    and it puts the others among the `helpers`."""

    def __init__(self, forward: Tangents, helpers: set[Op], *, is_nested: bool) -> None:
        self._forward, self._helpers, self._is_nested = forward, helpers, is_nested
        self.corrections: set[Op] = set()
        self._cusps: dict[Value, list[_Cusp]] = {}

    def corrected(self, op: Op, tangent: Term) -> Term:
        if not _is_smooth(op):
            return tangent
        cusps = {id(cusp): cusp for value in op.operands for cusp in self._cusps.get(value, ())}
        for cusp in cusps.values():
            if share := self._share(cusp, op):
                tangent = tangent + share
        if own := self._cusp_of(op):
            own.slopes[op.result] = self._forward.number(1, op.result.dtype)
            own.depths[op.result] = 0
            self._cusps.setdefault(op.result, []).append(own)
        return tangent

    def _share(self, cusp: _Cusp, op: Op) -> Term | None:
        f = self._forward
        if op.name == "divide" and cusp.depths.get(op.operands[1]) == 0:
            return None  # a pole, at which nothing is smooth
        start = len(f.block.ops)
        slope, curvature = self._derivatives(cusp, op)
        self._helpers.update(f.block.ops[start:])
        depth = 1 + min(cusp.depths[value] for value in op.operands if value in cusp.depths)
        if slope and depth < (_DEPTH_IF_NESTED if self._is_nested else _DEPTH):
            cusp.slopes[op.result], cusp.depths[op.result] = slope, depth
            self._cusps.setdefault(op.result, []).append(cusp)
        if curvature is None or (change := cusp.change()) is None:
            return None
        curvature = f.wrap(curvature.value)
        half = where(cusp.is_reached() & np.isfinite(curvature), curvature / 2, 0)
        share = change * (f.term("stop_gradient", half) if self._is_nested else half)
        assert share.value.op
        self.corrections.add(share.value.op)
        return share.astype(op.result.dtype)

    def _derivatives(self, cusp: _Cusp, op: Op) -> tuple[Term | None, Term | None]:
        """The op's slope, and the slope of that with its operands' slopes held fixed."""
        along, ops = _Along(self._forward, cusp.slopes), self._forward.block.ops
        start = len(ops)
        try:
            along.follow([op])
            slope = along.tangent(op.result)
            along.follow(ops[start:])
        except (NotImplementedError, GradientError):
            return None, None
        return slope, slope and along.tangent(slope.value)

    def _cusp_of(self, op: Op) -> _Cusp | None:
        if not _has_cusp(op, self._is_nested):
            return None
        f, name = self._forward, name_of(op)
        y, x = f.wrap(op.result), f.wrap(op.operands[0])
        if _is_root(op):
            return _Cusp(lambda: y.equals(0), lambda: f.tangent(x.value))
        if _is_inverse_cosine(op):
            sign = 1 if name == "arccosh" else -1
            return _Cusp(lambda: (x * x).equals(1), lambda: self._of_squares([x], sign))
        if name in _MAGNITUDES:
            return _Cusp(lambda: y.equals(0), lambda: self._of_squares(map(f.wrap, op.operands)))
        other = f.wrap(op.operands[1])
        return _Cusp(lambda: x.equals(other), lambda: self._of_half_gap(x, other))

    def _of_squares(self, terms: Iterable[Term], sign: int = 1) -> Term | None:
        pairs = ((self._forward.tangent(term.value), term) for term in terms)
        return total([(t * (2 * sign * x.conj())).real for t, x in pairs if t])

    def _of_half_gap(self, first: Term, second: Term) -> Term | None:
        """A maximum is its operands' mean, and the magnitude of half of their difference."""
        gap = where(np.isfinite(first - second), (first - second) / 2, 0)
        ahead, behind = map(self._forward.tangent, (first.value, second.value))
        return total([ahead and ahead * gap, behind and behind * -gap])
