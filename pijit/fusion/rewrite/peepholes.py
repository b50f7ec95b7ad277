"""Peephole rewrites around fusion: of sizes, unused views, stacked products and masked stores."""

from __future__ import annotations

import functools

from pijit.fusion.lower.forms import Form, form_of
from pijit.ir import edit
from pijit.ir.analysis.aliases import Aliases
from pijit.ir.builder import Builder, known_size
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import SizeOf
from pijit.ir.traits import use_counts
from pijit.target import Target


def forward_sizes(graph: Graph) -> None:
    """Ask no array for a size that was given to it, since the array may never be made."""
    known: dict[Value, Value] = {}
    for op in graph.ops():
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
    counts = use_counts(blocks)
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


def drop_private_masks(block: Block, aliases: Aliases) -> None:
    """Store every element of an array that nothing else can see, which is quicker than some."""
    for op in block.ops:
        if op.name == "assign" and len(op.operands) > 2 and not aliases.is_visible(op.operands[0]):
            op.operands = op.operands[:2]
