"""Questions about an op that its row and its attributes answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from pijit.ir.graph import Block, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import SLOTS, Place

_FRESH = Effect.FRESH.value
_CHANGES = (Effect.WRITES | Effect.WRITES_HEAP | Effect.WORLD).value


def effect_bits(op: Op) -> int:
    """The op's `Effect` as an integer, which is many times faster to test than a flag."""
    return OPS[op.name].effect._value_


def needs_exit(op: Op) -> bool:
    """Whether the op is ill-formed without an exit."""
    if op.attrs.get("or_none"):
        return False
    return OPS[op.name].needs_exit or op.attrs.get("errors") == "exit"


def is_terminator(op: Op) -> bool:
    return OPS[op.name].edges is not None


def is_quiet(op: Op) -> bool:
    """Whether arithmetic errors neither warn nor exit."""
    return bool(op.attrs.get("errors", "ignore") == "ignore")


def can_warn(op: Op) -> bool:
    return op.attrs.get("errors") == "warn"


def has_effect(op: Op) -> bool:
    """Whether the op writes to an array, a container or the world."""
    return bool(effect_bits(op) & _CHANGES)


def is_fresh(op: Op | None) -> bool:
    """Whether the op allocates the array, container or object that it gives."""
    return op is not None and bool(effect_bits(op) & _FRESH)


def writes_elements(op: Op) -> bool:
    """Whether the op writes to the array that is its first operand."""
    return Place.ELEMENTS in OPS[op.name].writes


def stores_record(op: Op) -> bool:
    """Whether the op puts its last operands in the native container that is its first."""
    return Place.RECORDS in OPS[op.name].writes


def stores_member(op: Op) -> bool:
    """Whether the op puts its second operand in the struct that is its first."""
    return Place.MEMBERS in OPS[op.name].writes


def loads_record(op: Op) -> bool:
    return OPS[op.name].loads is Place.RECORDS


def slot_stored(op: Op) -> Place | None:
    """The kind of slot, if the op puts its last operand in the Python object that is its first."""
    row = OPS[op.name]
    return None if row.stores_nothing else next(filter(SLOTS.__contains__, row.writes), None)


def slot_loaded(op: Op) -> Place | None:
    """The kind of slot, if the op gives what the Python object that is its first operand holds."""
    place = OPS[op.name].loads
    return place if place in SLOTS else None


def holds_operands(op: Op) -> bool:
    """Whether the op leaves an operand in an object or a container, to be found again."""
    is_maker = op.name in ("make_list", "make_tuple", "make_instance")
    return is_maker or stores_record(op) or bool(slot_stored(op))


def uses(op: Op) -> tuple[Value, ...]:
    """The op's operands and the values of its snapshot."""
    return op.operands + op.exit.snapshot.values if op.exit else op.operands


def use_counts(blocks: Iterable[Block]) -> Counter[Value]:
    return Counter(value for block in blocks for value in uses_in(block))


def uses_in(block: Block) -> Iterator[Value]:
    """Every use of a value in the block and on its edges."""
    for op in block.ops:
        yield from uses(op)
    for edge in block.edges:
        yield from edge.arguments
