"""Bounds-check elimination, and the rest that ranges decide: overflow checks, branches and clamps.

    loop %i in range(0, size %a):                   loop %i in range(0, size %a):
      %j = bound %i, size %a else BOUNDS              %x = load %a, %i
      %x = load %a, %j                      ->        %half = right_shift %i, 1
      %half = floor_divide %i, 2 else ...

Each op is judged by the facts that hold just before it. A check that is removed was implied by
those, so later proofs that rest on it still stand. A division whose operands are not negative also
becomes a shift, a mask or an unsigned division.

Nothing here speculates. A check that cannot be proved stays, for loop predication to try.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.builder import constant
from pijit.ir.edit import Emit, change, emit_before, remove, stop_failing
from pijit.ir.graph import Const, Graph, Op, Value
from pijit.ir.matching import CONJUNCTIONS, is_integer
from pijit.ir.traits import is_quiet
from pijit.ir.types import INT, Array, Scalar, limits_of
from pijit.passes.range_analysis.analysis import Ranges
from pijit.passes.range_analysis.array_ranges import ElementRanges
from pijit.symbolic.linear import Linear

_ZERO = constant(0)
_UNSIGNED = np.dtype("uint64")
_CONDITIONAL = ("check", "branch", "where")
_CHOICES = ("minimum", "maximum", "where", "absolute", "remainder", "bitwise_and")


def remove_checks(graph: Graph) -> bool:
    flow = control_flow(graph)
    ranges = Ranges(graph, flow)
    spans = ElementRanges(ranges)
    replaced: dict[Value, Value] = {}
    changed = False
    for block in flow.blocks:
        for op in list(block.ops):
            before = op.operands, op.attrs
            ranges.before(op)
            if op.name in ("where", "reduce") and isinstance(op.operands[0].type, Array):
                value = _rewrite_masked(spans, op)
            else:
                value = _rewrite(ranges, op, emit_before(block, op))
            if value is None:
                changed = changed or before != (op.operands, op.attrs)
            else:
                replaced[op.result] = value
    if replaced:
        remove(flow.blocks, {value.op for value in replaced}.__contains__)
        graph.replace(replaced)
    return changed or bool(replaced)


def _rewrite(ranges: Ranges, op: Op, emit: Emit) -> Value | None:
    """Change the op in place, or give the value that takes its place."""
    if op.name in _CONDITIONAL and not isinstance(op.operands[0], Const):
        is_scalar = not op.results or isinstance(op.result.type, Scalar)
        if is_scalar and (truth := ranges.decide(op.operands[0])) is not None:
            op.operands = (constant(truth), *op.operands[1:])
            return None
    elif op.name == "bound":
        return _unchecked(ranges, op, emit)
    elif op.name == "equal" and is_integer(op.operands[0]) and is_integer(op.operands[1]):
        truth = ranges.compare(op.name, *op.operands)
        return None if truth is None else constant(truth)
    if op not in ranges.exact:
        return None
    if not is_quiet(op):
        stop_failing(op)
    form, (low, high) = ranges.form(op.result), limits_of(op.result.dtype)
    if form.number is not None and low <= form.number <= high:
        return constant(form.number, op.result.dtype)
    if op.name in _CHOICES:
        for operand in op.operands:
            if operand.type == op.result.type and ranges.form(operand) == form:
                return operand
    return _DIVISIONS[op.name](ranges, op, emit) if op.name in _DIVISIONS else None


def _rewrite_masked(spans: ElementRanges, op: Op) -> Value | None:
    """Decide a `where`, `all` or `any` whose mask is the same everywhere."""
    mask = op.operands[0]
    if mask.dtype.kind != "b" or (truth := spans.decide(mask)) is None:
        return None
    if op.name == "reduce":
        is_neutral = CONJUNCTIONS.get(op.attrs["kind"]) is truth
        return constant(truth) if is_neutral and isinstance(op.result.type, Scalar) else None
    chosen = op.operands[1 if truth else 2]
    if isinstance(chosen.type, Array):
        change(op, "cast", chosen, dtype=chosen.dtype, order=op.result.array.order)
    return None


def _unchecked(ranges: Ranges, op: Op, emit: Emit) -> Value | None:
    index, size = map(ranges.form, op.operands)
    is_natural, wraps = ranges.proves(index), op.attrs.get("wraps", True)
    if (is_natural or (wraps and ranges.proves(index + size))) and ranges.proves(size - index - 1):
        return position(ranges, op, emit)
    if is_natural and wraps:
        op.attrs = {"wraps": False}
    return None


def position(ranges: Ranges, bound: Op, emit: Emit) -> Value:
    """The result of a `bound` that is sure not to fail."""
    index, size = bound.operands
    if not bound.attrs.get("wraps", True) or ranges.proves(ranges.form(index)):
        return index
    from_end = emit("add", index, size)
    if ranges.proves(-ranges.form(index) - 1):
        return from_end
    return emit("where", emit("less", index, _ZERO), from_end, index)


def _power_of_two(form: Linear) -> int | None:
    number = form.number or 0
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None


def _unsigned(ranges: Ranges, op: Op, emit: Emit) -> Value | None:
    """Division needs no correction of its rounding when neither side is negative."""
    if op.result.type != INT or not ranges.proves(ranges.form(op.operands[0])):
        return None
    operands = [emit("cast", value, dtype=_UNSIGNED) for value in op.operands]
    return emit("cast", emit(op.name, *operands), dtype=INT.dtype)


def _cheap_quotient(ranges: Ranges, op: Op, emit: Emit) -> Value | None:
    if (bits := _power_of_two(ranges.form(op.operands[1]))) is not None:
        return emit("right_shift", op.operands[0], constant(bits, op.result.dtype))
    return _unsigned(ranges, op, emit)


def _cheap_remainder(ranges: Ranges, op: Op, emit: Emit) -> Value | None:
    value, modulus = op.operands
    a, b = ranges.form(value), ranges.form(modulus)
    if (bits := _power_of_two(b)) is not None:
        return emit("bitwise_and", value, constant((1 << bits) - 1, op.result.dtype))
    if op.result.type == INT and ranges.is_index(a, b * 2):
        return emit("where", emit("less", value, modulus), value, emit("subtract", value, modulus))
    if op.result.type == INT and ranges.is_index(a + b, b * 2):
        return emit("where", emit("less", value, _ZERO), emit("add", value, modulus), value)
    return _unsigned(ranges, op, emit)


_DIVISIONS: dict[str, Callable[[Ranges, Op, Emit], Value | None]] = {
    "floor_divide": _cheap_quotient,
    "remainder": _cheap_remainder,
}
