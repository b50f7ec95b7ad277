"""Peephole rewrites around fusion: of sizes, unused views, products and masked stores."""

from __future__ import annotations

import functools

import numpy as np

from pijit import abi
from pijit.fusion.lower.forms import Form, count, form_of
from pijit.ir import edit
from pijit.ir.analysis.aliases import Aliases
from pijit.ir.builder import Builder, known_size
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import SizeOf
from pijit.ir.traits import use_counts
from pijit.ir.types import Array
from pijit.target import Target

# From this release on, NumPy's loop gives BLAS a buffer for a result whose strides it cannot take.
_BUFFERS_PRODUCTS = np.lib.NumpyVersion(np.__version__) >= "2.3.0"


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


def elide_copies(graph: Graph, block: Block, target: Target) -> None:
    """A copy that only gives another shape to a large product from BLAS takes over its memory.

    %p = matmul %tall, %m                %p = matmul %tall, %m
    %s = reshape %p, %a, %b, %c    =>    %s = reshape %p, %a, %b, %c
    %r = cast %s                         %r = adopt %s
    """
    copies = [op for op in block.ops if _reshaping_chain(op, target)]
    if not copies:
        return
    counts, here = use_counts(graph.blocks()), set(block.ops)
    for op in copies:
        if all(counts[value] == 1 and value.op in here for value in _reshaping_chain(op, target)):
            edit.change(op, "adopt", *op.operands, order=op.result.array.order)


def lay_out_products(graph: Graph, block: Block, target: Target) -> None:
    """A large stack of products that Python is given in another order is made in that order, a
    matrix at a time, so that it is never in memory twice.

    %p = matmul %a, %b
    %r = cast %p {order=(0, 2, 3, 1)}    =>    %r = matmul %a, %b {order=(0, 2, 3, 1)}
    """
    copies = [op for op in block.ops if op.name == "cast" and made_by(op.operands[0], "matmul")]
    if not (copies and _BUFFERS_PRODUCTS):
        return
    counts = use_counts(graph.blocks())
    boxed = {v for op in graph.ops() if op.name in ("box", "return") for v in op.operands}
    for op in (op for op in copies if op.result in boxed and isinstance(op.result.type, Array)):
        (source,), result = op.operands, op.result.array
        product = source.op
        is_large = result.ndim > 2 and count(result.shape) > target.cached_elements
        is_copy = source.dtype == result.dtype and counts[source] == 1
        if is_large and is_copy and product in block.ops and form_of(product, target) is None:
            product.attrs, source.type = {**product.attrs, "order": result.order}, result
            block.ops.remove(op)
            graph.replace({op.result: source})


def _reshaping_chain(op: Op, target: Target) -> list[Value]:
    """If the op copies a product from BLAS as it lies in memory, the views between and that."""
    if op.name != "cast" or not isinstance(result := op.result.type, Array):
        return []
    chain = [*op.operands]
    is_large = count(result.shape) > target.cached_elements
    if not (
        is_large and chain[0].dtype == result.dtype and chain[0].array.is_packed_as(result.order)
    ):
        return []
    while (view := chain[-1].op) and _keeps_every_element(view):
        chain.append(view.operands[0])
    product = made_by(chain[-1], "matmul")
    has_headers = max(result.ndim, chain[-1].array.ndim) <= abi.BUFFER_RANK
    return chain if product and form_of(product, target) is None and has_headers else []


def _keeps_every_element(op: Op) -> bool:
    if op.name == "index":
        return bool(op.operands[0].array.shape[op.attrs["axis"]] == 1)
    return op.name in ("reshape", "transpose")


def drop_private_masks(block: Block, aliases: Aliases) -> None:
    """Store every element of an array that nothing else can see, which is quicker than some."""
    for op in block.ops:
        if op.name == "assign" and len(op.operands) > 2 and not aliases.is_visible(op.operands[0]):
            op.operands = op.operands[:2]
