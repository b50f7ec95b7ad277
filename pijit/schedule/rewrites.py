"""Rewrites of a block that keep its meaning and leave fewer arrays that must be in memory.

The main one is functionalisation, which turns an update in place into a new array that can fuse:

    %y = multiply %x, 2.0           %y0 = multiply %x, 2.0
    %z = add %y, 1.0          =>    %z = add %y0, 1.0
    assign %y, %z                   %y = cast %z

That is sound while nothing can tell: `%y` was made in this block, no op has kept it, and no view of
it is used later.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection

from pijit.ir import edit
from pijit.ir.aliases import Aliases, viewed
from pijit.ir.builder import Builder, known_size
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import SizeOf
from pijit.ir.traits import uses, uses_in
from pijit.ir.types import Array
from pijit.schedule.forms import Form, form_of
from pijit.target import Target

_ONLY_LOOK = ("size", "load", "store", "matmul", "linalg", "draw_into")


def forward_sizes(graph: Graph) -> None:
    """Ask no array for a size that was given to it, since the array may never be made."""
    known: dict[Value, Value] = {}
    for block in graph.blocks():
        for op in block.ops:
            if op.name == "size":
                size = known_size(op.operands[0], op.attrs["axis"])
                if isinstance(size, SizeOf):
                    edit.change(op, "size", size.array, axis=size.axis)
                else:
                    known[op.result] = size
    if known:
        edit.remove(graph.blocks(), lambda op: op.name == "size" and op.result in known)
        graph.replace(known)


def drop_unused_views(graph: Graph) -> None:
    """Kernels reach through views, also those of other blocks, and so leave some with no use."""
    blocks = graph.blocks()
    counts = Counter(value for block in blocks for value in uses_in(block))
    for block in reversed(blocks):
        kept = []
        for op in reversed(block.ops):
            if (op.name == "size" or Effect.VIEW in OPS[op.name].effect) and not counts[op.result]:
                counts.subtract(op.operands)
            else:
                kept.append(op)
        block.ops = kept[::-1]


def flatten_stacks(graph: Graph, block: Block, target: Target) -> None:
    """Multiply a stack of matrices by one matrix as a single tall product, which BLAS does best."""
    builder = Builder(graph, block)
    for op in edit.refill(block):
        is_product = op.name == "matmul" and form_of(op, target) is not Form.UNROLLED
        if is_product and (right := _shared_matrix(op)):
            left, result, builder.where = op.operands[0], op.result, op.where
            *outer, inner = builder.sizes(left)
            rows = functools.reduce(functools.partial(builder.value, "multiply"), outer)
            tall = builder.value("reshape", left, rows, inner)
            errors = op.attrs.get("errors", "ignore")
            product = builder.value("matmul", tall, right, errors=errors)
            stack = builder.value("reshape", product, *outer, builder.size(right, 1))
            edit.change(op, "cast", stack, dtype=result.dtype, order=result.array.order)
        block.ops.append(op)


def _shared_matrix(op: Op) -> Value | None:
    """The matrix that a product applies to a whole contiguous stack."""
    left, right = op.operands
    rank = left.array.ndim
    if (spread := made_by(right, "broadcast")) and spread.attrs["axes"] == (rank - 2, rank - 1):
        source = spread.operands[0]
        right = source if source.array.shape == right.array.shape[-2:] else right
    is_filled = 0 not in left.array.shape + right.array.shape
    is_stack = rank > 2 and left.array.is_packed_as(range(rank))
    return right if is_filled and is_stack and right.array.ndim == 2 else None


def drop_private_masks(graph: Graph, blocks: Collection[Block]) -> None:
    """Store every element of an array that nothing else can see, which is quicker than some."""
    masked = [op for b in blocks for op in b.ops if op.name == "assign" and len(op.operands) > 2]
    if not masked:
        return
    aliases = Aliases(graph)
    for op in masked:
        if not aliases.is_visible(op.operands[0]):
            op.operands = op.operands[:2]


def _rename(op: Op, old: Value, new: Value) -> None:
    op.operands = tuple(new if value is old else value for value in op.operands)
    if op.exit:
        snapshot = op.exit.snapshot
        snapshot.values = tuple(new if value is old else value for value in snapshot.values)


def functionalise(graph: Graph, block: Block, exported: Collection[Value], target: Target) -> None:
    """Turn an assignment to the whole of a new array, which nothing else can see, into a new array.

    The new op takes over the array's name, so only the uses before it change.
    """
    last_use = {value: n for n, op in enumerate(block.ops) for value in uses(op)}
    users: dict[Value, list[Op]] = defaultdict(list)
    private: set[Value] = set()
    builder = Builder(graph, block)
    for position, op in enumerate(edit.refill(block)):
        if op.name == "assign" and (array := op.operands[0]) in private:
            views = [user.result for user in users[array] if Effect.VIEW in OPS[user.name].effect]
            if not any(view in exported or last_use.get(view, 0) > position for view in views):
                op = _as_new_array(builder, op, users) or op
        block.ops.append(op)
        is_plain = (
            form_of(op, target) or op.name in _ONLY_LOOK or Effect.VIEW in OPS[op.name].effect
        )
        for value in dict.fromkeys(viewed(value) for value in uses(op)):
            users[value].append(op)
        if not is_plain:
            private.difference_update(map(viewed, op.operands))
        elif form_of(op, target):
            private.update(op.results)
        if op.name == "empty":
            private.add(op.result)


def _as_new_array(builder: Builder, op: Op, users: dict[Value, list[Op]]) -> Op | None:
    target, source = op.operands[:2]
    builder.where, order = op.where, target.array.order
    if isinstance(source.type, Array):
        made = edit.make("cast", source, where=op.where, dtype=target.dtype, order=order)
    else:
        made = edit.make("full", source, *builder.sizes(target), where=op.where, order=order)
    if made.result.type != target.type:
        return None
    assert target.op is not None
    before = Value(target.type, target.op)
    target.op.results, target.op, made.results = (before,), made, (target,)
    users[before] = users.pop(target)
    for user in (*users[before], made):
        _rename(user, target, before)
    return made
