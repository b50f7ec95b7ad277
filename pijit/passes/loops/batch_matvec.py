"""Batching: the matrix-vector products of a loop become one matrix product before it.

    loop %i in range(0, %n):                %all = matmul %rows[0:%n], transpose %m
      %y = matmul %m, %rows[%i]     ->      loop %i in range(0, %n):
                                              %y = copy of %all[%i]

A product with one vector reads the whole matrix for little arithmetic, and BLAS does many together
several times as fast. The loop must write neither operand. If the sizes do not suit, or a result is
not finite and so might have warned, a check deoptimises to before the loop.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from pijit.ir.analysis.control_flow import Loop, control_flow
from pijit.ir.analysis.induction import Induction, induction_of
from pijit.ir.builder import constant
from pijit.ir.edit import Emit, change, emit_before
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by, split_offset
from pijit.passes.loops.preheader import Preheader
from pijit.passes.range_analysis.analysis import Ranges

_FEWEST_ROWS, _FEWEST_ELEMENTS = 16, 4096
# All the products may take this many more elements than their operands do.
_SPARE_ELEMENTS = 1 << 21


class _Product(NamedTuple):
    """`row` takes a vector from one matrix, and `cut`, if any, a triangle's part of the other."""

    row: Op
    matrix: Value
    cut: Op | None
    kept_axis: int


def batch_products(graph: Graph) -> bool:
    flow = control_flow(graph)
    found = [
        (loop, block, op, product)
        for loop in flow.loops
        if loop.preheader and (induction := induction_of(loop)) and induction.step == 1
        for block in loop.blocks
        if block is not loop.header  # which runs once more, with the index past its range
        for op in block.ops
        if op.name == "matmul" and (product := _match(op, induction))
        if flow.loop_of[block] is loop and _is_profitable(product, loop)
        if loop.has_one_exit and flow.runs_every_iteration(loop, block)
    ]
    if not found:
        return False
    ranges, homes = Ranges(graph, flow), flow.homes()
    changed = False
    for loop, block, op, product in found:
        preheader = Preheader(graph, loop, ranges, homes)
        induction = preheader.induction
        assert induction is not None
        needed = product.row.operands[0], product.matrix, induction.limit
        is_steady = ranges.memory.written_in(loop.blocks).isdisjoint(ranges.memory.reads(op))
        if preheader.anchor and is_steady and all(map(preheader.is_invariant, needed)):
            _look_up(block, op, product, *_multiply_all(preheader, induction, op, product))
            changed = True
    return changed


def _match(op: Op, induction: Induction) -> _Product | None:
    vector, matrix, kept_axis = op.operands[0], op.operands[1], 1
    if vector.array.ndim != 1:
        vector, matrix, kept_axis = matrix, vector, 0
    row = made_by(vector, "index")
    if not row or (row.result.array.ndim, matrix.array.ndim) != (1, 2):
        return None
    if op.result.dtype.kind not in "fc" or split_offset(row.operands[1])[0] is not induction.index:
        return None
    cut = made_by(matrix, "slice")
    if cut and cut.attrs["axis"] == kept_axis and _follows(cut.operands[2], induction.index):
        matrix = cut.operands[0]
    else:
        cut = None
    return _Product(row, matrix, cut, kept_axis)


def _is_profitable(product: _Product, loop: Loop) -> bool:
    """Unknown sizes are taken to be large, unless the cost of being wrong would be paid often."""
    vectors, matrix = product.row.operands[0].array.shape, product.matrix.array.shape
    rows, columns = vectors[product.row.attrs["axis"]], matrix[product.kept_axis]
    if rows is None or columns is None or None in vectors + matrix:
        is_wide = all(size is None or size >= _FEWEST_ROWS for size in vectors + matrix)
        return is_wide and loop.parent is None
    elements = [math.prod(size or 0 for size in shape) for shape in (vectors, matrix)]
    has_room = rows * columns <= _SPARE_ELEMENTS + sum(elements)
    return rows >= _FEWEST_ROWS and elements[1] >= _FEWEST_ELEMENTS and has_room


def _follows(length: Value, index: Value) -> bool:
    """Whether a length grows or shrinks by one with each iteration."""
    base = split_offset(length)[0]
    if base and (op := made_by(base, "subtract")):
        whole = split_offset(op.operands[0])[0]
        if whole is None or made_by(whole, "size"):
            base = split_offset(op.operands[1])[0]
    return base is index


def _multiply_all(
    preheader: Preheader, induction: Induction, op: Op, product: _Product
) -> tuple[Value, Value]:
    """A row of results for each iteration, and the position of the first iteration's vector."""
    emit, (vectors, position) = preheader.emit, product.row.operands
    if product.row.attrs["axis"] == 1:
        vectors = emit("transpose", vectors, axes=(1, 0))
    matrix = product.matrix
    matrix = matrix if product.kept_axis == 1 else emit("transpose", matrix, axes=(1, 0))
    rows, terms, inner, columns = (_size(emit, a, k) for a in (vectors, matrix) for k in (0, 1))
    preheader.check(emit("equal", terms, inner), op.where)
    room = emit("multiply", emit("add", rows, columns), terms)
    room = emit("add", room, constant(_SPARE_ELEMENTS))
    preheader.check(emit("less_equal", emit("multiply", rows, columns), room), op.where)
    offset = constant(split_offset(position)[1])

    def clamped(index: Value, least: Value) -> Value:
        moved = emit("add", emit("minimum", index, emit("subtract", rows, offset)), offset)
        return emit("maximum", moved, least)

    first = clamped(induction.start, constant(0))
    count = emit("subtract", clamped(induction.limit, first), first)
    count = emit("add", count, constant(1)) if induction.inclusive else count
    count = emit("minimum", count, emit("subtract", rows, first))
    vectors = emit("slice", vectors, first, count, constant(1), axis=0)
    results = emit("matmul", vectors, matrix)
    # The loop may not need every result, so those that could have warned are left to it.
    is_finite = emit("reduce", emit("isfinite", results), axes=(0, 1), kind="logical_and")
    preheader.check(is_finite, op.where)
    return results, first


def _size(emit: Emit, array: Value, axis: int) -> Value:
    known = array.array.shape[axis]
    return emit("size", array, axis=axis) if known is None else constant(known)


def _look_up(block: Block, op: Op, product: _Product, results: Value, first: Value) -> None:
    emit = emit_before(block, op)
    row = emit("index", results, emit("subtract", product.row.operands[1], first), axis=0)
    if product.cut:
        row = emit("slice", row, *product.cut.operands[1:], axis=0)
    change(op, "cast", row, dtype=op.result.dtype)
