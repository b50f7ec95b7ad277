"""Outlining: the inlined calls of one large function become calls of one subroutine.

Capture inlines every call, which resolves closures and attributes to plain values, and marks the
long ones. Two calls have one signature if their ops are the same but for the names of values. What
they use from outside, arguments and captured values alike, becomes the subroutine's inputs.

    call_begins else s0                         %y = invoke %x, %w1 {callee=@layer}
    %a = matmul %x, %w1;  %y = tanh %a          %z = invoke %y, %w2 {callee=@layer}
    call_ends                             ->
    call_begins else s1                         graph layer
    %b = matmul %y, %w2;  %z = tanh %b          b0(%0, %1):
    call_ends                                     %2 = matmul %0, %1;  %3 = tanh %2;  return %3

The largest calls go first, and those inside the one copy that is left are then counted again.
Costly work that is the same in every call, or in every iteration of a loop round them, stays in the
caller, where GVN and LICM can do it once.

It is sound because a subroutine has no effect that its caller could see, so each exit may go back
to before the call. A call stays inlined if it touches a Python object, may write to an older array,
takes or gives a native container, or gives an array that may be an older one or another result.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from pijit.ir.analysis.aliases import AliasClasses, is_container, is_view
from pijit.ir.analysis.control_flow import control_flow, depth_first
from pijit.ir.edit import copy_op, refill, remove
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.subroutines import Subroutine
from pijit.ir.subroutines import graph_like, make_call
from pijit.ir.traits import has_effect, uses_in
from pijit.ir.types import OBJECT, Array
from pijit.settings import Optimisation

FEWEST_CALLS = 2
# These count the ops that compute on arrays: in one call, and in all the copies that are spared.
FEWEST_ARRAY_OPS, FEWEST_SPARED = 12, 40
# Smaller arrays live in registers or on the stack, which they could not if they crossed a call.
FEWEST_ELEMENTS = 16

_MARKS = ("call_begins", "call_ends")
_CONTROL = ("jump", "branch", "leave", "anchor", "poll", "numpy_if", "invoke", *_MARKS)
_BEYOND_ARRAYS = Effect.READS_HEAP | Effect.WRITES_HEAP | Effect.WORLD | Effect.PINNED
_FUSIBLE = ("full", "iota", "concatenate", "size")


def outline_calls(graph: Graph) -> None:
    """Leave no marks."""
    marks = [op for op in graph.ops() if op.name == "call_begins"]
    counts = collections.Counter(op.attrs["function"] for op in marks)
    drop_call_marks(
        graph, {o.attrs["call"] for o in marks if counts[o.attrs["function"]] < FEWEST_CALLS}
    )
    if max(counts.values(), default=0) < FEWEST_CALLS or not Optimisation.OUTLINING.is_on:
        return drop_call_marks(graph)
    _split_at_marks(graph)
    graphs = [graph]
    sizes = {call.mark: len(call.ops) for call in _calls_in(graph, set(marks))}
    for size in sorted(set(sizes.values()), reverse=True):
        wanted = {mark for mark in sizes if sizes[mark] == size}
        alike: dict[Hashable, list[_Call]] = collections.defaultdict(list)
        for call in (call for each in graphs for call in _calls_in(each, wanted)):
            if call.is_separable():
                alike[call.signature()].append(call)
        for calls in alike.values():
            if _repays(calls) and (callee := _outline(calls)):
                graphs.append(callee.graph)
    for each in graphs:
        drop_call_marks(each)


def drop_call_marks(graph: Graph, calls: set[Hashable] | None = None) -> None:
    """Those of some calls, or of all."""
    remove(
        graph.blocks(),
        lambda op: op.name in _MARKS and (calls is None or op.attrs["call"] in calls),
    )


def _split_at_marks(graph: Graph) -> None:
    """Give each mark a block of its own."""
    for block in graph.blocks():
        edges = block.edges
        for op in refill(block):
            if op.name in _MARKS:
                own, rest = Block([], [op, Op("jump", (), where=op.where)]), Block()
                block.ops.append(Op("jump", (), where=op.where))
                block.edges, own.edges, block = [Edge(own)], [Edge(rest)], rest
            else:
                block.ops.append(op)
        block.edges = edges


def _calls_in(graph: Graph, marks: set[Op]) -> list[_Call]:
    """Those that are entered only at their first mark, and left at their second or by exits."""
    flow, found = control_flow(graph), []
    ends = {b.ops[0].attrs["call"]: b for b in flow.blocks if b.ops[0].name == "call_ends"}
    for before in (block for block in flow.blocks if block.ops[0] in marks):
        if after := ends.get(before.ops[0].attrs["call"]):
            call = _Call(graph, before, after)
            members = set(call.blocks)
            sources = {source for block in (*members, after) for source in flow.predecessors(block)}
            is_closed = all(block.terminator.name != "return" for block in members)
            if is_closed and before not in members and sources <= {before, *members}:
                found.append(call)
    return found


class _Call:
    """The blocks between those of two marks."""

    def __init__(self, graph: Graph, before: Block, after: Block) -> None:
        self.graph, self.before, self.after, self.mark = graph, before, after, before.ops[0]
        found = depth_first(before.successors, lambda b: () if b is after else b.successors)
        self.blocks = [block for block in found if block is not after]

    @property
    def ops(self) -> list[Op]:
        return [op for block in self.blocks for op in block.ops]

    def definitions(self) -> list[Value]:
        return [value for block in self.blocks for value in block.definitions()]

    def inputs(self) -> list[Value]:
        used = [value for op in self.ops for value in op.operands]
        used += [v for block in self.blocks for edge in block.edges for v in edge.arguments]
        made = set(self.definitions())
        return [v for v in dict.fromkeys(used) if v not in made and not isinstance(v, Const)]

    def is_separable(self) -> bool:
        for op in self.ops:
            if OPS[op.name].effect & _BEYOND_ARRAYS and op.name not in _CONTROL:
                return False
            # A signal's exception must be thrown under the handlers that are round its loop.
            if op.name == "poll" and self.graph.has_handlers:
                return False
            if any(value.type == OBJECT for value in (*op.operands, *op.results)):
                return False
        inputs, made, classes = self.inputs(), self.definitions(), AliasClasses(self.blocks)
        if any(value.type == OBJECT or value in self.graph.independent for value in inputs + made):
            return False
        return not any(is_container(value) or classes.is_written(value) for value in inputs)

    def signature(self) -> Hashable:
        values = [*self.inputs(), *self.definitions()]
        numbers = {each: n for n, each in enumerate((*values, *self.blocks, self.after))}

        def names(used: Iterable[Value]) -> Hashable:
            return tuple(
                (v.type, v.value.tobytes()) if type(v) is Const else numbers[v] for v in used
            )

        def form(op: Op) -> Hashable:
            if op.name in _MARKS:
                return op.name
            attrs = [(k, tuple(v) if type(v) is list else v) for k, v in sorted(op.attrs.items())]
            exit = op.exit and replace(op.exit, snapshot=_NO_SNAPSHOT)
            # The line of a jump may be the caller's.
            return op.name, names(op.operands), *attrs, exit, op.name == "jump" or op.where

        edges = [(numbers[e.target], names(e.arguments)) for b in self.blocks for e in b.edges]
        lengths = [(len(block.parameters), len(block.ops)) for block in self.blocks]
        return *(value.type for value in values), *lengths, *map(form, self.ops), *edges

    def first_ops(self) -> list[Op]:
        """The ops before any branch or merge."""
        flow, block, found = control_flow(self.graph), self.blocks[0], []
        while block is not self.after and len(flow.incoming[block]) == 1 and not block.parameters:
            found += block.ops
            if len(block.edges) != 1:
                break
            (block,) = block.successors
        return found


_NO_SNAPSHOT = Snapshot(())


def _is_array_work(op: Op) -> bool:
    shapes = [v.type.shape for v in (*op.operands, *op.results) if isinstance(v.type, Array)]
    sizes = (math.prod(FEWEST_ELEMENTS if n is None else n for n in shape) for shape in shapes)
    is_large = any(size >= FEWEST_ELEMENTS for size in sizes)
    return is_large and not is_view(op) and op.name not in ("size", "load", "store")


def _repays(calls: Sequence[_Call]) -> bool:
    count = sum(map(_is_array_work, calls[0].ops))
    is_large = count >= FEWEST_ARRAY_OPS and count * (len(calls) - 1) >= FEWEST_SPARED
    return is_large and len(calls) >= FEWEST_CALLS


def _outline(calls: Sequence[_Call]) -> Subroutine | None:
    """The first call's blocks become the subroutine's."""
    _hoist_invariants(calls)
    outputs = _outputs(calls)
    model = calls[0]
    made, operands = model.definitions(), [call.inputs() for call in calls]
    results = [made[n] for n in outputs.results]
    if not (_repays(calls) and _are_new(model, results)):
        return None
    # The subroutine gets new names for its inputs, and its callers new names for its results.
    body = graph_like(model.graph, model.mark.attrs["function"])
    names = {value: Value(value.type) for value in operands[0]}
    body.entry = Block(list(names.values()), [Op("jump", ())], [Edge(model.blocks[0])])
    last = Block([], [Op("return", tuple(results), where=model.mark.where)])
    for edge in (edge for block in model.blocks for edge in block.edges):
        edge.target = last if edge.target is model.after else edge.target
    snapshot = Snapshot(())
    for op in model.ops:
        op.exit = op.exit and replace(op.exit, snapshot=snapshot)
    callee = Subroutine(body, tuple(value.type for value in results))
    renamed: dict[Graph, dict[Value, Value]] = collections.defaultdict(dict)
    for call, given in zip(calls, operands, strict=True):
        op, made, new = make_call(callee, given, call.mark), call.definitions(), renamed[call.graph]
        new.update(zip((made[n] for n in outputs.results), op.results, strict=True))
        ops = [op]
        for view in (made[n] for n in outputs.views):
            assert view.op
            ops.append(copy_op(view.op, view.op.operands))
            new[view] = ops[-1].result
        call.before.ops[-1:-1], call.before.edges = ops, [Edge(call.after)]
    for graph, new in renamed.items():
        graph.replace(new)
    body.replace(names)
    return callee


class _Outputs:
    """By their positions among a call's definitions: the values that the subroutine gives, and the
    views that its callers make again, each after those that it needs."""

    def __init__(self, made: Sequence[Value], used: set[int]) -> None:
        self._positions = {value: n for n, value in enumerate(made)}
        self.results: list[int] = []
        self.views: list[int] = []
        for position in sorted(used):
            self._add(made[position])

    def _add(self, value: Value) -> None:
        position = self._positions.get(value)
        if position is None or position in self.results or position in self.views:
            return
        if value.op and is_view(value.op):
            for operand in value.op.operands:
                self._add(operand)
        (self.views if is_view(value.op) else self.results).append(position)


def _outputs(calls: Sequence[_Call]) -> _Outputs:
    """All that is used after any of the calls."""
    homes = {block: call for call in calls for block in call.blocks}
    places = {value: (call, n) for call in calls for n, value in enumerate(call.definitions())}
    used: set[int] = set()
    for block in (block for graph in {call.graph for call in calls} for block in graph.blocks()):
        values = uses_in(block) if block not in homes else _used_by_ops(block)
        found = (places[value] for value in values if value in places)
        used.update(n for call, n in found if call is not homes.get(block))
    return _Outputs(calls[0].definitions(), used)


def _used_by_ops(block: Block) -> list[Value]:
    """Without the values of snapshots, which a subroutine does not have."""
    operands = [value for op in block.ops for value in op.operands]
    return operands + [value for edge in block.edges for value in edge.arguments]


def _are_new(call: _Call, results: Sequence[Value]) -> bool:
    classes = AliasClasses(call.blocks)
    arrays = [value for value in results if isinstance(value.type, Array)]
    own = set(map(classes.of, arrays)).difference(map(classes.of, call.inputs()))
    are_whole = all(value.array.is_packed and value.array.writeable for value in arrays)
    return are_whole and len(own) == len(arrays) and not any(map(is_container, results))


def _hoist_invariants(calls: Sequence[_Call]) -> None:
    """Move the costly ops that need not be repeated, and those they need, before the calls."""
    positions = _invariant_positions(calls)
    for call in calls if positions else ():
        ops, copies = call.first_ops(), dict[Value, Value]()
        moved = {ops[n] for n in positions if not is_view(ops[n])}
        remove(call.blocks, moved.__contains__)
        for op in (ops[n] for n in positions):
            op_operands = tuple(copies.get(value, value) for value in op.operands)
            if op in moved:
                op.operands = op_operands
            else:
                # A view stays too, so that the subroutine sees what it is a view of.
                view, op = op.result, copy_op(op, op_operands)
                copies[view] = op.result
            call.before.ops.insert(-1, op)


def _invariant_positions(calls: Sequence[_Call]) -> list[int]:
    model, ops = calls[0], calls[0].first_ops()
    invariant = {
        v for v, *alike in zip(*(c.inputs() for c in calls), strict=True) if set(alike) == {v}
    }
    if len({call.graph for call in calls}) == 1:
        invariant |= _made_before_loops(calls)
    classes, is_checked = AliasClasses(model.blocks), False
    positions: dict[Op, int] = {}
    for position, op in enumerate(ops):
        is_checked |= op.exit is not None and op.name not in _MARKS
        is_plain = not (op.exit or has_effect(op) or op.name in _CONTROL)
        if is_plain and all(v in invariant or isinstance(v, Const) for v in op.operands):
            is_kept = any(is_container(v) or classes.is_written(v) for v in op.results)
            if not is_kept and not (is_checked and _may_need_check(op)):
                invariant.update(op.results)
                positions[op] = position
    costly = [op for op in positions if _is_array_work(op) and not _is_cheap(op)]
    needed = depth_first(costly, lambda op: [v.op for v in op.operands if v.op in positions])
    return sorted(positions[op] for op in needed if op)


def _made_before_loops(calls: Sequence[_Call]) -> set[Value]:
    """The first call's inputs that, in each call, come from before the innermost loop round it."""
    flow = control_flow(calls[0].graph)
    homes, loops = flow.homes(), [flow.loop_of.get(call.before) for call in calls]
    return {
        alike[0]
        for alike in zip(*(call.inputs() for call in calls), strict=True)
        if all(loop and homes[v] not in loop for v, loop in zip(alike, loops, strict=True))
    }


def _is_cheap(op: Op) -> bool:
    return OPS[op.name].is_cheap or op.name in _FUSIBLE


def _may_need_check(op: Op) -> bool:
    """Checks are of sizes and indices."""
    values = [value for value in (*op.operands, *op.results) if not isinstance(value, Const)]
    shapes = (value.type.shape for value in values if isinstance(value.type, Array))
    return any(None in shape for shape in shapes) or any(v.dtype.kind in "iu" for v in values)
