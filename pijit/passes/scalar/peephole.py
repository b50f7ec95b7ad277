"""Peephole rules for scalar ops, and for reaching an element through a view.

A rule gives a value with the same bits as the op's result for every operand, or None. It applies
only where the op can neither exit nor warn, so the op is dropped. Floating-point arithmetic has no
rules: `x + 0.0` and `x * 1.0` change the sign of zero or the bits of a NaN.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from pijit.ir.builder import constant
from pijit.ir.edit import Emit
from pijit.ir.graph import Const, Op, Value
from pijit.ir.matching import (
    CONJUNCTIONS,
    MIRRORED,
    OPPOSITE,
    ORDERINGS,
    is_integer,
    made_by,
    number,
    split_offset,
)
from pijit.ir.traits import is_quiet
from pijit.ir.types import BOOL, INT, Scalar

Rule = Callable[[Op, Emit], Value | None]
RULES: dict[str, list[Rule]] = defaultdict(list)

# The right operand that leaves an integer as it is, and the one that decides the result alone.
_NEUTRAL = {
    **dict.fromkeys(("add", "subtract", "bitwise_or", "bitwise_xor"), 0),
    **dict.fromkeys(("left_shift", "right_shift"), 0),
    **dict.fromkeys(("multiply", "floor_divide", "power"), 1),
    "bitwise_and": -1,
}
_DECISIVE = {"multiply": (0, 0), "bitwise_and": (0, 0), "remainder": (1, 0), "power": (0, 1)}

# The result when both operands are one integer; None stands for that integer.
_OF_EQUALS = {
    **dict.fromkeys(("subtract", "bitwise_xor", "less", "greater", "not_equal"), 0),
    **dict.fromkeys(("equal", "less_equal", "greater_equal"), 1),
    **dict.fromkeys(("minimum", "maximum", "bitwise_and", "bitwise_or"), None),
}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        for name in names:
            RULES[name].append(rule)
        return rule

    return add


@_rule(*_NEUTRAL)
def _neutral_operand(op: Op, emit: Emit) -> Value | None:
    return op.operands[0] if number(op.operands[1]) == _NEUTRAL[op.name] else None


@_rule(*_DECISIVE)
def _decisive_operand(op: Op, emit: Emit) -> Value | None:
    operand, result = _DECISIVE[op.name]
    return constant(result, op.result.dtype) if number(op.operands[1]) == operand else None


@_rule("add", "subtract")
def _two_offsets(op: Op, emit: Emit) -> Value | None:
    inner, second = split_offset(op.result)
    if inner is None or inner is op.result or inner.op is None or op.result.type != INT:
        return None
    base, first = split_offset(inner)
    if base is None or base is inner or abs(first + second) >= 1 << 62:
        return None
    if not (is_quiet(op) and is_quiet(inner.op)):
        return None
    return emit("add", base, constant(first + second))


@_rule(*_OF_EQUALS)
def _equal_operands(op: Op, emit: Emit) -> Value | None:
    left, right = op.operands
    if left is not right or not is_integer(left):
        return None
    result = _OF_EQUALS[op.name]
    return left if result is None else constant(result, op.result.dtype)


@_rule(*CONJUNCTIONS)
def _short_circuit(op: Op, emit: Emit) -> Value | None:
    left, right = op.operands
    if left.type != BOOL:
        return None
    if isinstance(right, Const):
        return left if right.value == CONJUNCTIONS[op.name] else right
    return left if left is right else None


@_rule("logical_not", "invert")
def _negation(op: Op, emit: Emit) -> Value | None:
    (operand,) = op.operands
    if operand.type != BOOL:
        return None
    if (inner := made_by(operand, "logical_not", "invert")) and inner.operands[0].type == BOOL:
        return inner.operands[0]
    if (inner := made_by(operand, *OPPOSITE)) and is_integer(inner.operands[0]):
        return emit(OPPOSITE[inner.name], *inner.operands)
    return None


@_rule("equal", "not_equal")
def _truth_of_bool(op: Op, emit: Emit) -> Value | None:
    """A bool, perhaps widened, compared with zero or one."""
    left, right = op.operands
    widened = made_by(left, "cast")
    flag = widened.operands[0] if widened and left.type != BOOL else left
    if flag.type != BOOL or not isinstance(right, Const) or right.value not in (0, 1):
        return None
    return flag if bool(right.value) == (op.name == "equal") else emit("logical_not", flag)


@_rule("cast")
def _needless_cast(op: Op, emit: Emit) -> Value | None:
    (operand,) = op.operands
    if operand.type == op.result.type:
        return operand
    inner = made_by(operand, "cast")
    if inner is None or inner.operands[0].type != op.result.type:
        return None
    source = inner.operands[0]
    if source.type == BOOL:
        return source
    is_wider = is_integer(operand) and operand.dtype.itemsize >= source.dtype.itemsize
    return source if is_integer(source) and is_wider and is_quiet(op) else None


@_rule("where")
def _decided_choice(op: Op, emit: Emit) -> Value | None:
    condition, chosen, other = op.operands
    if isinstance(condition, Const):
        return chosen if condition.value else other
    if chosen is other:
        return chosen
    if (negated := made_by(condition, "logical_not")) and negated.operands[0].type == BOOL:
        return emit("where", negated.operands[0], other, chosen)
    return None


@_rule("where")
def _choice_of_bools(op: Op, emit: Emit) -> Value | None:
    condition, chosen, other = op.operands
    if chosen.type != BOOL:
        return None
    if chosen is condition or (isinstance(chosen, Const) and chosen.value):
        return emit("logical_or", condition, other)
    if other is condition or (isinstance(other, Const) and not other.value):
        return emit("logical_and", condition, chosen)
    return None


@_rule("where")
def _extremum(op: Op, emit: Emit) -> Value | None:
    condition, chosen, other = op.operands
    test = made_by(condition, *ORDERINGS)
    if test is None or not is_integer(chosen) or {*test.operands} != {chosen, other}:
        return None
    name = test.name if test.operands[0] is chosen else MIRRORED[test.name]
    return emit("minimum" if name.startswith("less") else "maximum", chosen, other)


@_rule("same")
def _same_value(op: Op, emit: Emit) -> Value | None:
    left, right = op.operands
    is_known = left is right or (isinstance(left, Const) and isinstance(right, Const))
    return constant(left is right) if is_known else None


def simplified(op: Op, emit: Emit) -> Value | None:
    """What the first rule that applies makes of an op with a scalar result."""
    if op.name in RULES and isinstance(op.result.type, Scalar):
        for rule in RULES[op.name]:
            if (value := rule(op, emit)) is not None:
                return value
    return None


def look_through_views(op: Op, emit: Emit) -> None:
    """Make a load or store name the array under its view, so that the view need not exist."""
    first = 1 if op.name == "load" else 2
    array, indices = op.operands[0], list(op.operands[first:])
    while view := made_by(array, "index", "transpose", "slice"):
        array = view.operands[0]
        if view.name == "index":
            indices.insert(view.attrs["axis"], view.operands[1])
        elif view.name == "transpose":
            indices = [indices[view.attrs["axes"].index(axis)] for axis in range(len(indices))]
        else:
            axis, (_, start, _, step) = view.attrs["axis"], view.operands
            indices[axis] = emit("add", emit("multiply", indices[axis], step), start)
    op.operands = (array, *op.operands[1:first], *indices)
