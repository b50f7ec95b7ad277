"""Expands a Jacobian into loops: by columns in forward mode, or by rows in reverse mode.

Rows cost one backward pass for each element of the result. Where the arguments have far fewer, the
region itself becomes the body of a loop, which pushes one unit tangent each time:

    %r = derive                         loop(%at):
    %x = watch %x0, %r                    %r = derive
    ...                          ->       %x = watch %x0, %r, (iota == %at)
    %e = derived %r, %y                   ...
    %j = jacobian %e, %x, %y              %table[%at] = push %r, %y

That repeats the function, so it is done only if the function writes nothing that is older than it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.autodiff.analysis.activity import is_from_heap
from pijit.autodiff.regions import CLOSINGS, Region, element_count, users_of
from pijit.ir.analysis.aliases import AliasClasses, is_container
from pijit.ir.builder import constant
from pijit.ir.edit import block_of, replace_op
from pijit.ir.graph import Block, Edge, Graph, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.terms import Emitter, Term, is_array
from pijit.ir.types import INT, fresh

# A forward pass repeats the function, and so costs about as much as this many backward ones.
_COST_OF_A_COLUMN = 2
# A size that varies is taken to be this.
_USUAL_SIZE = 256


def expand_jacobian(graph: Graph, op: Op) -> None:
    split = 1 + op.attrs["count"]
    inputs, outputs = op.operands[1:split], op.operands[split:]
    is_tall = _are_seedable(inputs) and _count(inputs) * _COST_OF_A_COLUMN < _count(outputs)
    if is_tall and (region := _repeatable_region(graph, op)):
        _by_columns(region, op, inputs)
    else:
        _by_rows(graph, op, inputs, outputs)


def _count(values: Sequence[Value]) -> int:
    shapes = (value.array.shape if is_array(value) else () for value in values)
    return sum(math.prod(_USUAL_SIZE if n is None else n for n in shape) for shape in shapes)


def _are_seedable(inputs: Sequence[Value]) -> bool:
    shapes = (value.array.shape for value in inputs if is_array(value))
    are_real = all(value.dtype.kind == "f" and value.op for value in inputs)
    return bool(inputs) and are_real and all(map(all, shapes))


def _repeatable_region(graph: Graph, op: Op) -> Region | None:
    closing = op.operands[0].op
    opening = closing.operands[0].op if closing and closing.name == "derived" else None
    if not (closing and opening) or users_of(graph, opening.result, *CLOSINGS) != [closing]:
        return None
    if any(value.dtype.kind != "f" for value in closing.operands[1:]):
        return None
    region = Region(graph, opening, closing)
    classes, older = AliasClasses(region.blocks), region.older_arrays()
    for each in region.ops():
        if each.name == "custom" or OPS[each.name].effect & (Effect.WORLD | Effect.WRITES_HEAP):
            return None
        older += [v for v in each.results if is_array(v) and is_from_heap(v)]
    if any(map(classes.is_written, older)) or any(map(is_container, region.outside_values())):
        return None
    return region


def _by_columns(region: Region, op: Op, inputs: Sequence[Value]) -> None:
    graph, outputs, counts = region.graph, region.outputs, [_count([v]) for v in inputs]
    emitter, starts = Emitter(graph), [sum(counts[:n]) for n in range(len(counts))]
    shapes = [value.array.shape if is_array(value) else () for value in outputs]
    # The sizes of the outputs may be known only after the first pass, which makes the tables.
    kinds = [fresh(v.dtype, (None,) * (len(n) + 1)) for v, n in zip(outputs, shapes, strict=True)]
    header = Block([index := Value(INT), *map(Value, kinds)])
    at = emitter.wrap(index)
    with emitter.before(region.first, region.opening):
        stubs = [emitter.value("empty", *[constant(0)] * k.ndim, dtype=k.dtype) for k in kinds]
        emitter.go_on_in(header, constant(0), *stubs)
        emitter.go_on_in(Block())
    for value, start, count in zip(inputs, starts, counts, strict=True):
        assert value.op
        with emitter.before(block_of(graph, value.op), value.op):
            places = emitter.term("iota", count) if is_array(value) else emitter.wrap(constant(0))
            unit = places.equals(at - start).astype(value.dtype)
            unit = unit.reshape(emitter.sizes(value)) if is_array(value) else unit
        value.op.operands += (unit.value,)
    with emitter.before(region.last, region.closing):
        columns = emitter.do("push", region.opening.result, *outputs)
        making, filling, after = Block(), Block([*map(Value, kinds)]), Block()
        emitter.branch(at.equals(0).value, Edge(making), Edge(filling, (*header.parameters[1:],)))
        emitter.block, total = making, constant(sum(counts))
        made = [emitter.value("empty", total, *c.sizes, dtype=c.dtype) for c in columns]
        emitter.go_on_in(filling, *made)
        for table, column in zip(filling.parameters, columns, strict=True):
            if is_array(column.value):
                emitter.do("assign", emitter.term("index", table, at, axis=0), column)
            else:
                emitter.do("store", table, column, at)
        again = Edge(header, ((at + 1).value, *filling.parameters))
        emitter.branch((at + 1 < total).value, again, Edge(after))
        emitter.block = after
    replace_op(graph, after, region.closing, constant(0))
    blocks, results = [], iter(op.results)
    with emitter.before(block_of(graph, op), op):
        for table, output in zip(filling.parameters, outputs, strict=True):
            for value, start, count in zip(inputs, starts, counts, strict=True):
                rows = emitter.wrap(table).slice(0, start, count)
                block = _block(rows, emitter.wrap(output), value)
                block.type = next(results).type
                blocks.append(block)
    replace_op(graph, emitter.block, op, *blocks)


def _block(columns: Term, output: Term, input: Value) -> Value:
    """The derivative of one output by one input, from a row for each element of the input."""
    if not (is_array(output.value) or is_array(input)):
        return columns.at(0, 0).astype(input.dtype).value
    turned = columns.transpose([*range(1, columns.ndim), 0]).astype(input.dtype)
    sizes = [*output.sizes, *output.emitter.wrap(input).sizes]
    return turned.reshape(sizes).copy(range(len(sizes))).value


def _by_rows(graph: Graph, op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Each row is the pullback of one element of one output."""
    emitter, token, blocks = Emitter(graph), op.operands[0], list[Value]()

    def pull(number: int, unit: Term) -> list[Term]:
        units = [unit if n == number else emitter.zeros(v) for n, v in enumerate(outputs)]
        return emitter.do("pull", token, *inputs, *units, count=len(inputs))[:-1]

    with emitter.before(block_of(graph, op), op):
        for number, output in enumerate(map(emitter.wrap, outputs)):
            if not is_array(output.value):
                rows = pull(number, emitter.number(1, output.dtype))
                blocks += [row.copy(range(row.ndim)).value for row in rows]
                continue
            count = element_count(emitter, output.sizes)
            sizes = [emitter.wrap(value).sizes for value in inputs]
            tables = [
                emitter.term("empty", count, *shape, dtype=value.dtype)
                for value, shape in zip(inputs, sizes, strict=True)
            ]
            with emitter.repeat(0, count) as at:
                unit = emitter.term("iota", count).equals(at).astype(output.dtype)
                rows = pull(number, unit.reshape(output.sizes))
                for table, row in zip(tables, rows, strict=True):
                    emitter.do("assign", emitter.term("index", table, at, axis=0), row)
            for table, shape in zip(tables, sizes, strict=True):
                blocks.append(table.reshape([*output.sizes, *shape]).value)
    replace_op(graph, emitter.block, op, *blocks)
