"""What an iteration of a loop does with a variable that the iteration before it has left.

    header(%i, %sum, %last):
      %x = load %a, %i
      %more = add %sum, %x          %sum is an accumulator: it is only combined with terms
      jump header(%j, %more, %x)    %last is overwritten, and never looked at

Uses by snapshots do not count, nor do values that only snapshots use.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable

from pijit.ir.analysis.control_flow import ControlFlow, Incoming, Loop, reach
from pijit.ir.analysis.induction import Induction, induction_of
from pijit.ir.graph import Block, Const, Op, Value, arguments_in
from pijit.ir.ops import OPS
from pijit.ir.traits import can_warn
from pijit.ir.types import BOOL, Scalar
from pijit.records import dataclass


class Fold(enum.IntEnum):
    """How a variable takes in what an iteration gives. `loops.c` has the same numbers."""

    LAST = 0
    ADD = enum.auto()
    MULTIPLY = enum.auto()
    ADD_FLOAT = enum.auto()
    MULTIPLY_FLOAT = enum.auto()
    ADD_INTEGER = enum.auto()
    LEAST = enum.auto()
    GREATEST = enum.auto()
    EITHER = enum.auto()
    LEAST_REAL = enum.auto()
    GREATEST_REAL = enum.auto()


_FOLDS = {
    ("add", "float64"): Fold.ADD,
    ("multiply", "float64"): Fold.MULTIPLY,
    ("add", "float32"): Fold.ADD_FLOAT,
    ("multiply", "float32"): Fold.MULTIPLY_FLOAT,
    ("add", "int64"): Fold.ADD_INTEGER,
    ("minimum", "int64"): Fold.LEAST,
    ("maximum", "int64"): Fold.GREATEST,
    ("logical_or", "bool"): Fold.EITHER,
}
_UPDATES = {"subtract": "add", **{kind: kind for kind, _ in _FOLDS}}


@dataclass(frozen=True)
class Accumulator:
    """`totals` are the values that the variable has in the course of an iteration.

    It `is_exact` if combining the variable with what the iteration makes of the identity gives the
    same bits and errors as the iteration does: if there is one term at most, or order is nothing.
    """

    kind: str
    fold: Fold
    totals: set[Value]
    updates: list[Op]
    is_exact: bool

    @property
    def identity(self) -> float | None:
        """None if the variable's own value serves, since taking that in twice changes nothing."""
        return {"add": -0.0, "multiply": 1.0}.get(self.kind)


class Carried:
    """`entered` collects the inner loops that the answers assume to run at least once."""

    def __init__(self, flow: ControlFlow, loop: Loop, is_invariant: Callable[[Value], bool]):
        self._flow, self._loop, self._is_invariant = flow, loop, is_invariant
        self.entered: list[Induction] = []
        self._users: dict[Value, list[tuple[Block, Op]]] = defaultdict(list)
        self._passes: dict[Value, list[tuple[Incoming, Value]]] = defaultdict(list)
        self._arguments = arguments_in(loop.blocks)
        for block in loop.blocks:
            for op in block.ops:
                for value in op.operands:
                    self._users[value].append((block, op))
            for edge in (edge for edge in block.edges if edge.target in loop):
                for argument, parameter in edge.bindings():
                    self._passes[argument].append((Incoming(block, edge), parameter))

    def is_unseen(self, values: Iterable[Value]) -> bool:
        """Whether nothing that the iteration does or leaves depends on these values."""
        # A value, and the inner loop in whose first iteration alone it is one of ours.
        pending: list[tuple[Value, Loop | None]] = [(value, None) for value in values]
        seen = set(pending)
        while pending:
            value, first_of = pending.pop()
            found: list[tuple[Value, Loop | None]] = []
            for block, op in self._users[value]:
                if not (first_of and self._is_after(first_of, block)):
                    if not _is_silent(op):
                        return False
                    found.append((op.result, None))
            for (source, edge), parameter in self._passes[value]:
                ends = first_of and source is first_of.header and edge.target not in first_of
                if ends or (first_of and self._is_after(first_of, source)):
                    continue
                if edge.target is self._loop.header:
                    return False
                found.append((parameter, self._entered_by(source, edge.target)))
            pending += [each for each in found if each not in seen]
            seen.update(found)
        return True

    def _entered_by(self, source: Block, target: Block) -> Loop | None:
        inner = self._flow.loop_of[target]
        is_entry = inner.header is target and source not in inner
        induction = induction_of(inner) if is_entry else None
        if not (induction and all(map(self._is_invariant, (induction.start, induction.limit)))):
            return None
        self.entered.append(induction)
        return inner

    def _is_after(self, inner: Loop, block: Block) -> bool:
        """Whether a block is reached only when an inner loop has run out."""
        (end,) = (target for target in inner.header.successors if target not in inner)
        return len(self._flow.incoming[end]) == 1 and self._flow.dominates(end, block)

    def accumulator(self, variable: Value) -> Accumulator | None:
        header = self._loop.header

        def following(value: Value) -> list[Value]:
            ops = (op for _, op in self._users[value] if op.name in (*_UPDATES, "where"))
            passes = (p for (_, edge), p in self._passes[value] if edge.target is not header)
            return [*(op.result for op in ops), *passes]

        def sources(value: Value) -> Iterable[Value]:
            if value is variable or value not in derived:
                return ()
            return value.op.operands if value.op else self._arguments[value]

        def is_total(value: Value) -> bool:
            """To set a flag is to `or` it."""
            is_true = isinstance(value, Const) and value.type == BOOL and bool(value.value)
            return value in totals or is_true

        ends, derived = self._loop.next_of(variable), reach([variable], following)
        totals = reach(ends, sources) & derived
        if variable not in totals or not all(map(is_total, ends)):
            return None
        updates, strays = [], []
        for value in totals:
            op = value.op
            if value.type != variable.type:
                return None
            if op and op.name != "where":
                places = [n for n, operand in enumerate(op.operands) if operand in totals]
                if places != [0] and (places != [1] or op.name == "subtract"):
                    return None
                updates.append(op)
            elif value is not variable:
                choices = op.operands[1:] if op else self._arguments[value]
                if (op and op.operands[0] in totals) or not all(map(is_total, choices)):
                    return None
            for _, user in self._users[value]:
                if totals.isdisjoint(user.results):
                    if not _is_silent(user):
                        return None
                    strays.append(user.result)
            passed = (p for _, p in self._passes[value] if p not in totals)
            strays += passed
        kinds = {_UPDATES[op.name] for op in updates} or {"logical_or"}
        fold = _FOLDS.get((kind := kinds.pop(), variable.dtype.name))
        if kinds or not fold or set(strays) & {*header.parameters} or not self.is_unseen(strays):
            return None
        is_real, warns = variable.dtype.kind == "f", any(map(can_warn, updates))
        if not is_real and any(can_warn(op) and op.name == "subtract" for op in updates):
            return None
        later = {v for op in updates for v in reach(following(op.result), following)}
        is_single = not any(op.result in later for op in updates)
        return Accumulator(kind, fold, totals, updates, is_single or not (is_real or warns))


def _is_silent(op: Op) -> bool:
    """Whether the op does nothing but give a number."""
    is_arithmetic = OPS[op.name].elementwise and isinstance(op.result.type, Scalar)
    return is_arithmetic and not (op.exit or can_warn(op))
