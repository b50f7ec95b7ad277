"""The op table: one row holds all that is known about an op."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pijit.ir.graph import Const, Op, Value
from pijit.ir.types import Type

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term

Attrs = Mapping[str, Any]
Operands = Sequence[Value]
# Gives the result's tangent, or None for zero, by ops that are linear in the operands' tangents.
# Reverse mode transposes those ops. It raises NotImplementedError for a form with no derivative.
Rule = Callable[["Tangents", Op], "Term | None"]


class NoRule(enum.Enum):
    """Why an op has no derivative rule. A tangent that needs one raises GradientError."""

    UNSAID = enum.auto()  # a test fails for such a row
    DISCRETE = enum.auto()  # it gives and writes no real number, or one that no operand moves
    FOLLOWED = enum.auto()  # it only moves values about, and `pijit.autodiff` follows them itself
    LATE = enum.auto()  # it is made only after derivatives have been taken


def quiet(op: Op) -> dict[str, Any]:
    """The op's attributes, for a copy that reports no errors."""
    return {key: value for key, value in op.attrs.items() if key != "errors"}


def linear_in(positions: slice) -> Rule:
    """The rule of an op that is linear in these operands together."""

    def rule(f: Tangents, op: Op) -> Term | None:
        operands = list(op.operands)
        operands[positions] = [f.tangent_or_zero(value).value for value in operands[positions]]
        return f.term(op.name, *operands, **quiet(op))

    return rule


LINEAR = linear_in(slice(1))


class Effect(enum.Flag):
    """What an op touches beside its operands' values."""

    NONE = 0
    READS = enum.auto()  # the contents of its array and container operands
    WRITES = enum.auto()  # the contents of its first operand
    FRESH = enum.auto()  # an array, container or object that it gives is new: two never merge
    VIEW = enum.auto()  # its result shares the memory of its first operand
    READS_HEAP = enum.auto()  # Python objects, and any array that Python can reach
    WRITES_HEAP = enum.auto()  # Python objects, but no array's contents
    WORLD = enum.auto()  # may run any code: writes every object and array that Python can reach
    PINNED = enum.auto()  # touches nothing, but stays where it is


class SizeOf(NamedTuple):
    """A result's size, given as an axis of an operand."""

    array: Value
    axis: int


Size = Value | SizeOf | int


class Failed(Exception):  # noqa: N818
    """Raised by a row's `evaluate` to take the op's exit, perhaps with an exception to throw."""

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error


@dataclass(frozen=True)
class Row:
    """`infer` gives the result types. `evaluate(*operands, **attrs)` is the op's meaning.

    An op that makes an array of a new shape takes the sizes as operands, already checked, so its
    shape rule, `sizes`, only points at them. With no rule, sizes are read from the array.
    """

    name: str
    infer: Callable[[Operands, Attrs], tuple[Type, ...]]
    evaluate: Callable[..., Any]
    effect: Effect = Effect.NONE
    sizes: Callable[[Operands, Attrs], Sequence[Size]] | None = None
    elementwise: bool = False
    derivative: Rule | NoRule = NoRule.UNSAID


OPS: dict[str, Row] = {}


def define(*rows: Row, derivative: NoRule = NoRule.UNSAID) -> None:
    """`derivative` speaks for the rows that say nothing themselves."""
    for row in rows:
        assert row.name not in OPS, row.name
        is_said = row.derivative is not NoRule.UNSAID
        OPS[row.name] = row if is_said else replace(row, derivative=derivative)


def gives(*types: Type) -> Callable[[Operands, Attrs], tuple[Type, ...]]:
    return lambda operands, attrs: types


def static(size: Size) -> int | None:
    """A size as a number, if it is known now."""
    if isinstance(size, SizeOf):
        return size.array.array.shape[size.axis]
    if isinstance(size, Value):
        return int(size.value) if isinstance(size, Const) else None
    return size


def sizes_of(array: Value) -> list[Size]:
    return [SizeOf(array, axis) for axis in range(array.array.ndim)]


def require(condition: Any) -> None:
    if not condition:
        raise Failed
