"""Mask predication: works on `x[mask]` in place, lane by lane, without packing the elements.

It applies when the picked elements go through elementwise ops into a reduction, or are written back
through the same mask.

    %p = compress %x, %mask, %count         %q = masked %mask, %x {op=sqrt}
    %q = sqrt %p                      =>    %w = where %mask, %q, 0.0
    %s = reduce %q {kind=add}               %s = reduce %w {kind=add}

That is sound because the lanes that are off take the reduction's identity, or are not stored, and a
`masked` op warns of nothing in them. Nothing may write to the operands between the ops.

It leaves alone operands picked by different masks, products, complex reductions, and expressions
that cost too much to compute in every lane.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.cost import op_weight
from pijit.fusion.lower.index_maps import integer, size_node
from pijit.ir import edit
from pijit.ir.analysis.aliases import Aliases
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.ir.traits import can_warn
from pijit.ir.types import Array

# Every lane does the work, whatever the mask says, so it must not be much.
_MOST_WORK = 3 * ROUTINE_WORK


def predicate_masks(graph: Graph, block: Block) -> None:
    if not any(op.name == "compress" for op in block.ops):
        return
    memory = BlockMemory(block, Aliases(graph))
    builder = Builder(graph, block)
    for op in edit.refill(block):
        builder.where = op.where
        if op.name == "reduce":
            _add_reduction(builder, op, memory)
            continue
        if op.name == "scatter" and not op.attrs.get("kind"):
            op = _assignment(builder, op, memory) or op
        block.ops.append(op)


def _picked(value: Value, consumer: Op, memory: BlockMemory) -> list[Op] | None:
    """The ops, in order, that make a vector elementwise from others compressed by one mask."""
    found: set[Op] = set()
    pending = [value]
    while pending:
        value = pending.pop()
        op = value.op
        if isinstance(value.type, Array) and op not in found:
            if op not in memory.position or value.type.ndim != 1 or op.exit:
                return None
            if not memory.is_repeatable(op, memory.position[consumer]):
                return None
            if op.name != "compress" and not OPS[op.name].elementwise:
                return None
            found.add(op)
            pending.extend(() if op.name == "compress" else op.operands)
    masks = {op.operands[1] for op in found if op.name == "compress"}
    work = sum(op_weight(op) for op in found if op.name != "compress")
    is_worthwhile = len(masks) == 1 and work <= _MOST_WORK
    return sorted(found, key=memory.position.__getitem__) if is_worthwhile else None


def _unflattened(array: Value) -> Value:
    op = made_by(array, "reshape")
    return op.operands[0] if op and op.operands[0].array.ndim > array.array.ndim else array


def _shaped(builder: Builder, flat: Value, like: Value) -> Value:
    """A vector in the shape of an array, which is often the shape that it was flattened from."""
    if like.array.ndim == 1:
        return flat
    if _shape(_unflattened(flat)) == _shape(like):
        return _unflattened(flat)
    packed = flat if flat.array.is_packed else builder.value("cast", flat, dtype=flat.dtype)
    return builder.value("reshape", packed, *builder.sizes(like))


def _shape(array: Value) -> list[nodes.Node]:
    return [size_node(array, axis) for axis in range(array.array.ndim)]


def _predicated(builder: Builder, ops: Sequence[Op], like: Value) -> tuple[Value, Value]:
    """The mask, and the last op's result with an element for each of its bits."""
    mask = _shaped(builder, ops[0].operands[1], like)
    spread: dict[Value, Value] = {}
    for op in ops:
        operands = [spread.get(operand, operand) for operand in op.operands]
        attrs = {key: value for key, value in op.attrs.items() if key != "order"}
        if op.name == "compress":
            spread[op.result] = _shaped(builder, op.operands[0], like)
        elif can_warn(op):
            spread[op.result] = builder.value("masked", mask, *operands, op=op.name, **attrs)
            edit.stop_failing(op)  # its masked copy warns, so it may now be dead
        else:
            spread[op.result] = builder.value(op.name, *operands, **attrs)
    return mask, spread[ops[-1].result]


def _add_reduction(builder: Builder, op: Op, memory: BlockMemory) -> None:
    (source,), kind, block = op.operands, op.attrs["kind"], builder.block
    is_maskable = op.attrs["axes"] and source.dtype.kind != "c" and kind != "multiply"
    ops = _picked(source, op, memory) if is_maskable else None
    if not ops:
        block.ops.append(op)
        return
    # Standing above any check on the count, a reduction can share its pass with the counting.
    place = block.ops.index(ops[0]) if len(ops) == 1 else len(block.ops)
    block.ops, later = block.ops[:place], block.ops[place:]
    mask, value = _predicated(builder, ops, _unflattened(ops[0].operands[1]))
    neutral = constant(nodes.identity(kind, source.dtype).data)
    attrs = {**op.attrs, "axes": tuple(range(mask.array.ndim))}
    edit.change(op, "reduce", builder.value("where", mask, value, neutral), **attrs)
    block.ops += [op, *later]


def _assignment(builder: Builder, op: Op, memory: BlockMemory) -> Op | None:
    target, source, *picks = op.operands
    if len(picks) != target.array.ndim or not (ops := _picked(source, op, memory)):
        return None
    positions = _flat_positions(picks, target)
    if positions is None or not all(_picked(pick, op, memory) for pick in picks):
        return None
    counter, mask, _ = positions.operands
    size = functools.reduce(nodes.multiply, _shape(target))
    if mask is not ops[0].operands[1] or not made_by(counter, "iota"):
        return None
    if size_node(counter, 0) is not size:
        return None
    target = _unflattened(target)
    mask, value = _predicated(builder, ops, target)
    return Op("assign", (target, builder.value("where", mask, value, target), mask), where=op.where)


def _flat_positions(picks: Sequence[Value], target: Value) -> Op | None:
    """The `compress` whose numbers, read as places in the target in C order, give these indices."""
    rest = picks[0]
    for pick, size in zip(picks[1:], _shape(target)[1:], strict=True):
        quotient, remainder = rest.op, pick.op
        if quotient is None or remainder is None or quotient.operands[:1] != remainder.operands[:1]:
            return None
        for division, name in ((quotient, "floor_divide"), (remainder, "remainder")):
            if division.name != name or integer(division.operands[1]) is not size:
                return None
        rest = quotient.operands[0]
    return made_by(rest, "compress")
