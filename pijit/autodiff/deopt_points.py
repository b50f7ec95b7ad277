"""Deoptimisation from a derivative that is part of a larger graph.

CPython cannot finish a derivative from its middle. So these exits are redirected to before its
call, which CPython then makes, and which compiles the derivative by itself. That is sound only if
the derivative has changed nothing that is older than it.
"""

from __future__ import annotations

from dataclasses import replace

from pijit.autodiff.analysis.activity import is_from_heap
from pijit.autodiff.regions import CLOSINGS
from pijit.ir.analysis.aliases import AliasClasses, is_container, root_of
from pijit.ir.analysis.control_flow import reach
from pijit.ir.edit import block_of, replace_op, split_before
from pijit.ir.graph import Block, Const, Graph, Op, Snapshot
from pijit.ir.ops import OPS, Effect
from pijit.ir.terms import is_array, refusal
from pijit.ir.traits import has_effect


def redirect_exits(graph: Graph) -> None:
    """Capture leaves an `anchor` before each such call. One that `must` not be left is refused."""
    for anchor in [op for op in graph.ops() if op.name == "anchor" and "must" in op.attrs]:
        blocks = _blocks_after(graph, anchor)
        if not _changes_what_is_older(blocks):
            for op in (op for block in blocks for op in block.ops):
                _redirect(op, anchor)
        elif anchor.attrs["must"]:
            raise refusal(anchor, "a derivative with side effects must be compiled by itself")
        replace_op(graph, block_of(graph, anchor), anchor)


def _blocks_after(graph: Graph, anchor: Op) -> list[Block]:
    """From the anchor to the end of the first region that follows it."""
    first = split_before(graph, anchor)
    later = reach([first], lambda block: [] if _opening(block) else block.successors)
    tokens = {op.result for op in map(_opening, later) if op}
    closings = [op for op in graph.ops() if op.name in CLOSINGS]
    ends = {split_before(graph, op) for op in closings if op.operands[0] in tokens}
    inside = reach([first], lambda block: [b for b in block.successors if b not in ends])
    return [block for block in graph.blocks() if block in inside]


def _opening(block: Block) -> Op | None:
    return next((op for op in block.ops if op.name == "derive"), None)


def _changes_what_is_older(blocks: list[Block]) -> bool:
    classes, ops = AliasClasses(blocks), [op for block in blocks for op in block.ops]
    made = {value for block in blocks for value in block.parameters}
    made.update(value for op in ops if op.name != "watch" for value in op.results)
    used = [value for op in ops for value in op.operands if not isinstance(value, Const)]
    used += [value for block in blocks for edge in block.edges for value in edge.arguments]
    older = [v for v in used if root_of(v) not in made or (is_array(v) and is_from_heap(v))]
    older_classes = set(map(classes.of, older))
    # What is taken from an older container is older too.
    reads_older = any(map(is_container, older))
    return any(
        OPS[op.name].effect & (Effect.WRITES_HEAP | Effect.WORLD)
        or reads_older
        or classes.of(op.operands[0]) in older_classes
        for op in filter(has_effect, ops)
    )


def _redirect(op: Op, anchor: Op) -> None:
    # A safepoint may throw a signal's exception, which belongs where it was met.
    if op.exit and anchor.exit and op.name != "poll":
        # An exit that learns a type lists the object after those that its frames need.
        learned = op.exit.snapshot.values[len(op.exit.snapshot.state.values) :]
        before = anchor.exit.snapshot
        op.exit = replace(op.exit, snapshot=Snapshot((*before.values, *learned), before.state))
