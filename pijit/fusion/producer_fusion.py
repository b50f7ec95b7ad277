"""Producer fusion: computes an array inside the loop nests that read it, and never stores it.

    %t = multiply %x, 2.0                for i0 < n:
    %r = slice %t, n - 1, n, -1    =>        store y[i0] <- (x[n - 1 - i0] * 2.0) + 1.0
    %y = add %r, 1.0

One backward walk over the block gathers the `Demand`s on each array, and inlines its op if that
computes each element once, or if the op is so cheap that repeats do not matter.

Inlining moves the op down to its readers. That is sound if nothing in between writes to its
operands, and nothing ever writes to its result. An op that may warn is inlined only if some reader
needs every element, so no warning is lost.

An array stays in memory if it leaves the block, is in a snapshot, or is used by an op that is no
kernel. It then gets a loop nest of its own, which `loop_fusion` may still merge with its readers'.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, replace

from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.cost import op_weight
from pijit.fusion.lower.forms import (
    EXPRESSIONS,
    Form,
    count,
    is_skinny_product,
    moving_axes,
    pairwise_ops,
    term_count,
)
from pijit.fusion.lower.index_maps import reach
from pijit.ir.graph import Block, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.ir.traits import can_warn
from pijit.ir.types import Array, Shape
from pijit.records import dataclass
from pijit.settings import Optimisation
from pijit.target import Target

_LOAD = 2
_FEW_PIECES = 4
# Building an element recurses through the ops inlined into it.
_DEEPEST = 40
# Where the indices, or the mask, begin among an op's operands.
_FIRST_INDEX = {"gather": 1, "compress": 1, "scatter": 2}


@dataclass(frozen=True)
class Demand:
    """How a kernel that runs at `position` reads an array."""

    position: int
    whole: bool = True  # it reads every element
    repeats: bool = False  # it may read an element many times, or without vectors
    copies: float = 1  # how many times the expression is written out
    looped: bool = False  # inside the loop of a FOLD node
    depth: int = 0


@dataclass
class Choices:
    """`stored` arrays are used by something that is not a kernel. No code runs for `dead` ops."""

    stored: set[Value]
    inlined: set[Op] = field(default_factory=set)
    dead: set[Op] = field(default_factory=set)


def choose(
    block: Block,
    forms: Mapping[Op, Form],
    memory: BlockMemory,
    exported: Collection[Value],
    target: Target,
) -> Choices:
    choices = Choices({v for op in block.ops for v in op.results if v in exported})
    cheap = _cheap_ops(block, forms, target.recomputed_weight)
    pairwise = {
        each for op in forms if forms[op] is Form.PAIRS for each in pairwise_ops(op, target)
    }
    demands: dict[Value, list[Demand]] = defaultdict(list)
    for position, op in reversed(list(enumerate(block.ops))):
        if op.exit:
            choices.stored.update(op.exit.snapshot.values)
        is_stored = not choices.stored.isdisjoint(op.results)
        if op not in forms:
            is_idle = Effect.VIEW in OPS[op.name].effect or op.name == "empty"
            if is_idle and not is_stored and not demands[op.result]:
                choices.dead.add(op)
                # A kernel that sees through the view still reads its positions.
                choices.stored.update(v for v in op.operands if not isinstance(v.type, Array))
            else:
                choices.stored.update(op.operands)
            # Each window would otherwise choose between the pieces of a padded array again.
            if op.name == "windows" and made_by(base := reach(op.result).base, "concatenate"):
                choices.stored.add(base)
            continue
        # Reading the target of a scatter inside it would need a copy of the whole target.
        own = Demand(position + 1 if op.name == "scatter" else position)
        if op.results and not is_stored and not op.exit:
            wanted = demands[op.result]
            if not wanted and not can_warn(op):
                choices.dead.add(op)
                continue
            # One iteration over a pair makes every use of its values, which share their nodes.
            is_shared = op in pairwise and len({demand.position for demand in wanted}) == 1
            is_cheap = op in cheap or is_shared
            if wanted and _may_inline(op, forms[op], wanted, is_cheap, memory, target):
                choices.inlined.add(op)
                own = wanted[0] if len(wanted) == 1 else _overall(wanted)
        for base, demand in _reads(op, forms[op], own):
            demands[base].append(demand)
        choices.stored.update(v for v in op.operands if not isinstance(v.type, Array))
        if op.name == "matmul" and is_skinny_product(op, target):
            choices.stored.add(reach(op.operands[0]).base)  # it is read for every vector of columns
        if op.name == "searchsorted":
            choices.stored.add(op.operands[0])
    return choices


def _overall(demands: list[Demand]) -> Demand:
    return Demand(
        position=max(demand.position for demand in demands),
        whole=any(demand.whole for demand in demands),
        repeats=True,
        copies=max(demand.copies for demand in demands),
        looped=any(demand.looped for demand in demands),
        depth=max(demand.depth for demand in demands),
    )


def _cheap_ops(block: Block, forms: Mapping[Op, Form], most: int) -> set[Op]:
    """The ops whose elements cost less to compute again, from the start, than to store and load."""
    cheap: dict[Op, tuple[int, set[Value]]] = {}
    for op in block.ops:
        if forms.get(op) is not Form.MAP or op.name in ("gather", "searchsorted"):
            continue
        work = _weight(op)
        leaves: set[Value] = set()
        for base in {reach(v).base for v in op.operands if isinstance(v.type, Array)}:
            if base.op and base.op in cheap:
                work += cheap[base.op][0]
                leaves |= cheap[base.op][1]
            else:
                # Inlining this op would put the costly one in memory in its place.
                if base.op and forms.get(base.op) in EXPRESSIONS:
                    work += most + 1
                leaves.add(base)
        if work + _LOAD * (len(leaves) - 1) <= most or work == 0:
            cheap[op] = work, leaves
    return set(cheap)


def _weight(op: Op) -> int:
    return op_weight(op) if OPS[op.name].elementwise else 0


def _is_interleaved(op: Op) -> bool:
    """Whether a concatenation is along a short innermost axis, which its readers will unroll."""
    result, axis = op.result.array, op.attrs["axis"]
    return moving_axes(result)[-1:] == [axis] and count([result.shape[axis]]) <= _FEW_PIECES


def _may_inline(
    op: Op, form: Form, demands: list[Demand], is_cheap: bool, memory: BlockMemory, target: Target
) -> bool:
    if form not in EXPRESSIONS or not isinstance(op.result.type, Array):
        return False
    overall = _overall(demands)
    if overall.depth > _DEEPEST or (can_warn(op) and not overall.whole):
        return False
    if not is_cheap and (len(demands) > 1 or demands[0].repeats):
        return False
    if form is Form.LOOPED:
        fits = overall.copies == 1 and not overall.looped
    elif form is Form.UNROLLED:
        fits = overall.copies * term_count(op) <= target.inlined_copies
    elif op.name in ("pack", "concatenate"):
        pieces = op.operands if op.name == "pack" else op.operands[1:]
        fits = len(pieces) <= _FEW_PIECES
    else:
        fits = _weight(op) < ROUTINE_WORK or overall.copies <= target.inlined_long_copies
    return (
        fits
        and Optimisation.PRODUCER_FUSION.is_on
        and memory.is_repeatable(op, overall.position)
        and not memory.is_written(op.result, memory.position[op], len(memory.position))
    )


def _reads(op: Op, form: Form, own: Demand) -> Iterator[tuple[Value, Demand]]:
    """Each array operand, with how it is read when the op's result is read in a given way."""
    own = replace(own, depth=own.depth + 1, looped=own.looped or form is Form.LOOPED)
    if form in (Form.UNROLLED, Form.SPREAD):
        copies = term_count(op) if form is Form.UNROLLED else count(op.result.array.shape)
        own = replace(own, copies=own.copies * copies)
    operands = dict.fromkeys(op.operands) if OPS[op.name].elementwise else op.operands
    for place, operand in enumerate(operands):
        if isinstance(operand.type, Array):
            base, whole, repeats = reach(operand)
            skips = op.name == "gather" or (op.name == "compress" and operand.type.ndim > 1)
            whole &= own.whole and not (skips and place == 0) and all(_times_read(op, place))
            repeats |= own.repeats or _repeats(op, form, place, is_inlined=own.depth > 1)
            yield base, replace(own, whole=whole, repeats=repeats)


def _times_read(op: Op, place: int) -> Shape:
    """The sizes, of other operands, for each of whose positions an operand is read again."""
    if op.name == "matmul":
        other = op.operands[1 - place].array
        return (other.shape[-1 - place],) if other.ndim > 1 else ()
    first_index = _FIRST_INDEX.get(op.name, len(op.operands))
    indexed = 1 if op.name == "compress" else len(op.operands) - first_index
    return op.operands[0].array.shape[indexed:] if place >= first_index else ()


def _repeats(op: Op, form: Form, place: int, is_inlined: bool) -> bool:
    is_read_again = count(_times_read(op, place)) != 1
    match op.name:
        case "scan" | "linalg":
            return True
        case "concatenate":  # every piece is computed in every lane, and one is chosen
            return is_inlined and not _is_interleaved(op)
        case "gather":
            return place == 0 or is_read_again
        case "compress":
            return place == 1 and op.operands[0].array.ndim > 1
        case "scatter":
            return bool(op.attrs.get("kind")) or is_read_again
    return is_read_again and form is not Form.SPREAD
