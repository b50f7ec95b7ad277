"""The op table. One `Row` holds all that is known about an op, and every stage asks the row.

A property that is left out takes its cautious default, so it may cost speed but not soundness. The
two that have no cautious default, what an op writes and what its derivative is, must be stated.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pijit.ir.graph import Const, Op, Value
from pijit.ir.types import INT, Type
from pijit.records import dataclass

Attrs = Mapping[str, Any]
Operands = Sequence[Value]
# A JVP rule takes an `ir.terms.Tangents` and the op. It gives the result's tangent as a `Term`,
# or None for zero, by ops that are linear in the operands' tangents. Reverse mode transposes those
# ops. It raises NotImplementedError for a form with no derivative.
Rule = Callable[[Any, Op], Any]


class NoRule(enum.Enum):
    """Why an op has no derivative rule. A tangent that needs one raises GradientError."""

    UNSAID = enum.auto()  # `define` refuses such a row
    DISCRETE = enum.auto()  # it gives and writes no real number, or one that no operand moves
    FOLLOWED = enum.auto()  # it only moves values about, and `pijit.autodiff` follows them itself
    LATE = enum.auto()  # it is made only after derivatives have been taken


def quiet(op: Op) -> dict[str, Any]:
    """The op's attributes, for a copy that reports no errors."""
    return {key: value for key, value in op.attrs.items() if key != "errors"}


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


class Place(enum.IntEnum):
    """A kind of mutable state."""

    # Of an op's first operand.
    ELEMENTS = enum.auto()  # an array's elements
    RECORDS = enum.auto()  # a record of a native container, whose fields are the op's last values
    REMOVAL = enum.auto()  # whether a native container still holds a record
    ORDER = enum.auto()  # the order of a native list, as the values of its records decide it
    # Of Python's heap.
    SEQUENCES = enum.auto()
    DICTS = enum.auto()
    ATTRIBUTES = enum.auto()
    CELLS = enum.auto()
    CLASSES = enum.auto()  # classes, and the sizes and flags of ndarrays
    MEMBERS = enum.auto()  # of structs, which Python cannot reach
    BUFFERS = enum.auto()  # the items of an array.array or bytearray, which an ndarray may view
    COUNTS = enum.auto()  # the hits and misses of a `functools.cache`, and an `itertools.count`
    RANDOM = enum.auto()  # the states of random generators
    ENVIRONMENTS = enum.auto()


CONTENTS = frozenset({Place.ELEMENTS, Place.RECORDS, Place.REMOVAL, Place.ORDER})
HEAP = frozenset(Place) - CONTENTS
# The places in which one Python object holds another.
SLOTS = frozenset({Place.SEQUENCES, Place.DICTS, Place.ATTRIBUTES, Place.CELLS})


class Needs(enum.Enum):
    """What must hold of an op's operands wherever it runs, and so wherever it is moved to."""

    NOTHING = enum.auto()  # their types are enough, or the op checks them itself
    CLASS = enum.auto()  # its first operand is of the class that the op was made for
    PROOF = enum.auto()  # more, such as indices in range, which range analysis must prove


class ReadBack(NamedTuple):
    """After a write, the op `load` on its other operands gives the `stored` ones."""

    load: str
    stored: slice


class SizeOf(NamedTuple):
    """A result's size, given as an axis of an operand."""

    array: Value
    axis: int


Size = Value | SizeOf | int


class Failed(Exception):  # noqa: N818
    """Raised by a row's `evaluate` to take the op's exit, perhaps with an exception to throw."""

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error


# `Row.work` of an op that calls a routine, and the most that is cheaper to repeat than to store.
ROUTINE_WORK, _CHEAP_WORK = 40, 2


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
    derivative: Rule | NoRule = NoRule.UNSAID
    elementwise: bool = False
    commutative: bool = False  # on integers and bools
    underflows: bool = True  # unless its small results are exact
    is_index_map: bool = False  # a view whose indices are affine in its operand's

    # Its form, to which the verifier holds it.
    attrs: tuple[str, ...] = ()  # the attributes that it may have
    accepts: Callable[[Op], bool] | None = None  # tests what `infer` does not of its operands
    needs_exit: bool = False
    edges: int | None = None  # how many its block has, if it is a terminator

    # Its effects in detail.
    reads: tuple[Place, ...] = ()  # narrows `READS_HEAP`
    writes: tuple[Place, ...] = ()  # spells out `WRITES` and `WRITES_HEAP`
    loads: Place | None = None  # it gives what a write stored in such a place of its first operand
    read_back: ReadBack | None = None
    stores_nothing: bool = False  # it only takes items out of a Python object, or moves them in it
    drops_nothing: bool = False  # all that a Python object held, it holds afterwards
    passes_on: bool = False  # its result may be or hold an object that its operands are or hold
    needs: Needs = Needs.PROOF

    # Its cost.
    work: int = ROUTINE_WORK  # of an elementwise op on one real element, in additions
    nanoseconds: int = 0  # of an op on Python objects

    @property
    def is_cheap(self) -> bool:
        return self.work <= _CHEAP_WORK


OPS: dict[str, Row] = {}


def define(*rows: Row, derivative: NoRule = NoRule.UNSAID) -> None:
    """`derivative` speaks for the rows that say nothing themselves."""
    for row in rows:
        if row.derivative is NoRule.UNSAID:
            row = replace(row, derivative=derivative)
        if fault := _fault(row):
            raise ValueError(f"the op {row.name} {fault}")
        OPS[row.name] = row


def _fault(row: Row) -> str | None:
    if row.name in OPS:
        return "is defined twice"
    if row.derivative is NoRule.UNSAID:
        return "needs a derivative, or a NoRule that says why it has none"
    for effect, places in ((Effect.WRITES, CONTENTS), (Effect.WRITES_HEAP, HEAP)):
        if (effect in row.effect) == places.isdisjoint(row.writes):
            return f"must have {effect.name} exactly if `writes` names such a place"
    return None


def integers_from(first: int) -> Callable[[Op], bool]:
    """For `Row.accepts`: the operands from this position on are sizes or indices."""
    return lambda op: all(value.type == INT for value in op.operands[first:])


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
