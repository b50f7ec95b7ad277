"""Dependence analysis for threads: whether an iteration touches an element that another writes.

Each access is traced through the loop's views to an array from before the loop. A written array is
safe if all its accesses have, on some one axis, the same index, which differs in each iteration.

    %row = index %out, %i {axis=0}          %out, with %i on axis 0
    store %row, %x, %j                      %out, with %i on axis 0
    %y = load %out, %i, %k                  %out, with %i on axis 0
    %z = load %a, %j, %k                    %a must not overlap %out, which is tested at run time
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from pijit.ir.analysis.aliases import Aliases, viewed
from pijit.ir.analysis.control_flow import Loop
from pijit.ir.analysis.induction import Slopes
from pijit.ir.graph import Op, Value
from pijit.ir.kernel.expr import Kind
from pijit.ir.matching import made_by, number
from pijit.records import dataclass

# With less than this, an index that is in range cannot have wrapped round.
_STEEPEST = 1 << 24
_ONE_TO_ONE = ("index", "slice", "transpose", "reshape", "component", "adopt")


class Declined(Exception):  # noqa: N818
    """The loop stays in one thread. The message says why, for `explain`."""


@dataclass(frozen=True)
class Access:
    """`indices` has the axes of the array that have one position throughout the op."""

    op: Op
    operand: Value
    array: Value
    indices: frozenset[tuple[int, Value]]
    writes: bool


def shared_accesses(loop: Loop, is_invariant: Callable[[Value], bool]) -> list[Access]:
    """The accesses to arrays that the iteration has not made itself."""
    found = []
    for op in (op for block in loop.blocks for op in block.ops):
        for operand, positions, writes in _touched(op):
            array, indices = operand, list(positions)
            while not is_invariant(array) and viewed(array) is not array and (view := array.op):
                array, indices = view.operands[0], _in_source(view, indices)
            if is_invariant(array):
                known = frozenset((axis, index) for axis, index in enumerate(indices) if index)
                found.append(Access(op, operand, array, known, writes))
    return found


def _touched(op: Op) -> Iterator[tuple[Value, Sequence[Value | None], bool]]:
    if op.name in ("load", "store"):
        yield op.operands[0], op.operands[1 if op.name == "load" else 2 :], op.name == "store"
    elif op.name == "kernel":
        kernel = op.attrs["kernel"]
        given = dict(zip(kernel.inputs, op.operands, strict=True))
        for array, accesses in (item for nest in kernel.nests for item in nest.accesses.items()):
            for access in accesses if array in given else ():
                indices = [
                    given.get(n.data) if n.kind is Kind.SCALAR else None for n in access.indices
                ]
                yield given[array], indices or [None] * array.array.ndim, bool(access.sink)


def _in_source(view: Op, indices: list[Value | None]) -> list[Value | None]:
    axis = view.attrs.get("axis", 0)
    if view.name == "index":
        return [*indices[:axis], view.operands[1], *indices[axis:]]
    if view.name == "slice":
        return [*indices[:axis], None, *indices[axis + 1 :]]
    if view.name == "transpose":
        return [indices[view.attrs["axes"].index(axis)] for axis in range(len(indices))]
    return [None] * view.operands[0].array.ndim


def prove_apart(
    accesses: list[Access], index: Value, is_invariant: Callable[[Value], bool]
) -> set[Op]:
    """Gives the ops that wrap a negative index, and must not: -1 is the same as the last."""
    slopes, unwrapped = Slopes([index], is_invariant), set[Op]()

    def moves(value: Value) -> bool:
        slope = slopes.constant(_before_wrapping(value))
        return bool(slope and 0 < abs(slope.terms.get(0, 0)) < _STEEPEST)

    for array, store in {access.array: access for access in accesses if access.writes}.items():
        common = store.indices.intersection(*(a.indices for a in accesses if a.array is array))
        keys = [value for _, value in sorted(common, key=lambda pair: pair[0]) if moves(value)]
        if not (keys and _has_distinct_elements(array)):
            line = f" on line {store.op.where.line}" if store.op.where else ""
            raise Declined(f"another iteration may use an element that is written{line}")
        if keys[0].op and _before_wrapping(keys[0]) is not keys[0]:
            unwrapped.add(keys[0].op)
    return unwrapped


def _before_wrapping(index: Value) -> Value:
    """The index as it was before a negative one was counted from the end."""
    if bound := made_by(index, "bound"):
        return bound.operands[0]
    choice = made_by(index, "where")
    test = made_by(choice.operands[0], "less") if choice else None
    if choice and test and test.operands[0] is choice.operands[2] and number(test.operands[1]) == 0:
        return choice.operands[2]
    return index


def _has_distinct_elements(array: Value) -> bool:
    while not array.array.is_packed and (view := made_by(array, *_ONE_TO_ONE)):
        array = view.operands[0]
    # An argument is writeable only if its guard has found its elements apart.
    return array.array.is_packed or (array.op is None and array.array.writeable)


def may_overlap(accesses: list[Access], aliases: Aliases) -> list[tuple[Value, Value]]:
    """The pairs of arrays that must be found apart at run time."""
    arrays = list(dict.fromkeys(access.array for access in accesses))
    written = {access.array for access in accesses if access.writes}
    pairs = [(a, b) for n, a in enumerate(arrays) for b in arrays[:n] if {a, b} & written]
    return [pair for pair in pairs if aliases.may_alias(*pair)]
