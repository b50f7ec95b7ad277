"""Finds the variables of a loop that hold the greatest or the least float so far.

    header(%best, %is_numpys):
      %beats = greater %x, %best            as `max(best, x)` and `if x > best: best = x` give
      jump header(where(%beats, %x, %best), %is_numpys or %beats)

An iteration may start such a variable from any earlier value of it. Its result then beats the true
value just if one of its terms does, and is the first of the best terms, even among NaN and zeros.
A flag that is set whenever the variable changes, as its class is, comes out right too.
"""

from __future__ import annotations

from pijit.ir.analysis.carried import Accumulator, Fold
from pijit.ir.analysis.control_flow import Loop, reach
from pijit.ir.graph import Op, Value, arguments_in
from pijit.ir.matching import MIRRORED, made_by
from pijit.ir.types import BOOL, FLOAT

_FOLDS = {"greater": Fold.GREATEST_REAL, "less": Fold.LEAST_REAL}


def extreme_of(loop: Loop, variable: Value) -> Accumulator | None:
    arguments = arguments_in(loop.blocks)

    def earlier(value: Value) -> list[Value]:
        if choice := made_by(value, "where"):
            return list(choice.operands[2 if _test_of(choice) else 1 :])
        return arguments.get(value, [])

    totals = reach([variable], earlier)
    inner = totals - {variable}
    if variable.type != FLOAT or not inner.isdisjoint(loop.header.parameters):
        return None
    if not inner <= {value for block in loop.blocks for value in block.definitions()}:
        return None
    choices = [value.op for value in inner if value.op]
    tests = {op.operands[0]: test for op in choices if (test := _test_of(op))}
    if any(op.name != "where" for op in choices) or len(set(tests.values())) != 1:
        return None
    updates = [op for op in choices if op.operands[0] in tests]
    if any(op.operands[1] in totals for op in updates):
        return None
    flags = [p for p in loop.header.parameters if p.type == BOOL]
    setters = [op for flag in flags for op in _setters(loop, variable, flag)]
    allowed = {*choices, *setters, *(test.op for test in tests)}
    watched = totals | tests.keys()
    for block in loop.blocks:
        if any(op not in allowed and not watched.isdisjoint(op.operands) for op in block.ops):
            return None
        passes = (pair for edge in block.edges if edge.target in loop for pair in edge.bindings())
        if any(value in watched and parameter not in totals for value, parameter in passes):
            return None
    (test,) = set(tests.values())
    return Accumulator(test, _FOLDS[test], totals, updates, is_exact=True)


def _test_of(choice: Op) -> str | None:
    """How the first choice compares with the second, if that is what decides between them."""
    test = made_by(choice.operands[0], *_FOLDS) if choice.name == "where" else None
    if test and test.operands == choice.operands[1:]:
        return test.name
    return MIRRORED[test.name] if test and test.operands[::-1] == choice.operands[1:] else None


def _setters(loop: Loop, variable: Value, flag: Value) -> list[Op]:
    """The ops that set the flag, if they do so exactly when the variable changes."""
    arguments = arguments_in(loop.blocks)
    homes = {parameter: block for block in loop.blocks for parameter in block.parameters}
    found, pending, seen = [], [(variable, flag)], set()
    while pending:
        total, mark = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        choice, setter = total.op, mark.op
        if total in homes and homes[total] is homes.get(mark):
            pending += zip(arguments[total], arguments[mark], strict=True)
        elif not (choice and setter and choice.operands[0] in setter.operands):
            return []
        elif _test_of(choice) and setter.name == "logical_or":
            found.append(setter)
            pending += [
                (choice.operands[2], v) for v in setter.operands if v is not choice.operands[0]
            ]
        elif not _test_of(choice) and setter.name == "where":
            pending += zip(choice.operands[1:], setter.operands[1:], strict=True)
        else:
            return []
    return found
