"""Outlining: the inlined calls of one large function become calls of one subroutine.

Capture inlines every call, which resolves closures and attributes to plain values, and marks the
long ones. Two calls have one signature if their ops differ only in what they use from outside
and in the real constants of their arithmetic. Those become inputs, captured values among them.

    call_begins else s0                         %y = invoke %x, %w1 {callee=@layer}
    %a = matmul %x, %w1;  %y = tanh %a          %z = invoke %y, %w2 {callee=@layer}
    call_ends                             ->
    call_begins else s1                         graph layer
    %b = matmul %y, %w2;  %z = tanh %b          b0(%0, %1):
    call_ends                                     %2 = matmul %0, %1;  %3 = tanh %2;  return %3

The largest calls go first, and those inside the one copy that is left are then counted again.
Costly work that is the same in every call, or in every iteration of a loop round them, stays in the
caller, where GVN and LICM can do it once. Calls that still have much work in common stay inlined.
LLVM's time grows faster than a function's length, so a graph that is still over its budget then
gives up calls that occur only once.

It is sound because a subroutine has no effect that its caller could see, so each exit may go back
to before the call. A call stays inlined if it uses a Python object but to call a library, may
write to an older array, takes or gives a native container, or gives an array that may not be new.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from pijit.ir.analysis.aliases import AliasClasses, is_container, is_view
from pijit.ir.analysis.control_flow import control_flow, depth_first
from pijit.ir.edit import copy_op, refill, remove
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Snapshot, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.objects import Role
from pijit.ir.ops.subroutines import Subroutine
from pijit.ir.subroutines import graph_like, make_call
from pijit.ir.traits import has_effect, uses_in
from pijit.ir.types import OBJECT, Array, Scalar
from pijit.settings import Optimisation

FEWEST_CALLS = 2
# These count the ops that compute on arrays: in one call, and in all the copies that are spared.
FEWEST_ARRAY_OPS, FEWEST_SPARED = 12, 40
# The budget of one graph, and the least that a call must take off it.
MOST_ARRAY_OPS, FEWEST_IF_ALONE = 200, 20
# Smaller arrays live in registers or on the stack, which they could not if they crossed a call.
FEWEST_ELEMENTS = 16
# The share of the calls' work that GVN would have spared.
_MOST_COMMON = 1 / 8

_MARKS = ("call_begins", "call_ends")
_CONTROL = ("jump", "branch", "leave", "anchor", "poll", "numpy_if", "invoke", *_MARKS)
_BEYOND_ARRAYS = Effect.READS_HEAP | Effect.WRITES_HEAP | Effect.WORLD | Effect.PINNED
_FUSIBLE = ("full", "iota", "concatenate", "size")
# A constant operand of these may differ from call to call.
_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_NO_SNAPSHOT = Snapshot(())


def outline_calls(graph: Graph) -> None:
    """Leave no marks."""
    marks = {op for op in graph.ops() if op.name == "call_begins"}
    counts = collections.Counter(mark.attrs["function"] for mark in marks)
    graphs, is_repeated = [graph], max(counts.values(), default=0) >= FEWEST_CALLS
    if (is_repeated or _work(graph.ops()) > MOST_ARRAY_OPS) and Optimisation.OUTLINING.is_on:
        _split_at_marks(graph)
        graphs += _share_repeated(
            graph, {m for m in marks if counts[m.attrs["function"]] >= FEWEST_CALLS}
        )
        graphs += [callee.graph for each in graphs for callee in _fit_budget(each, marks)]
    for each in graphs:
        drop_call_marks(each)


def drop_call_marks(graph: Graph) -> None:
    remove(graph.blocks(), lambda op: op.name in _MARKS)


def _share_repeated(graph: Graph, marks: set[Op]) -> list[Graph]:
    """Gives the graphs of the subroutines."""
    sizes, made = {call.mark: len(call.ops) for call in _calls_in(graph, marks)}, list[Graph]()
    for size in sorted(set(sizes.values()), reverse=True):
        wanted = {mark for mark in sizes if sizes[mark] == size}
        alike: dict[Hashable, list[_Call]] = collections.defaultdict(list)
        for call in (call for each in (graph, *made) for call in _calls_in(each, wanted)):
            if call.is_separable():
                alike[call.signature()].append(call)
        for calls in filter(_repays, alike.values()):
            _hoist_invariants(calls)
            if _common_share(calls) > _MOST_COMMON:
                # With no first mark, they are not outlined one by one either.
                for call in calls:
                    call.before.ops.remove(call.mark)
            elif _repays(calls) and (callee := _outline(calls)):
                made.append(callee.graph)
    return made


def _fit_budget(graph: Graph, marks: set[Op]) -> Iterator[Subroutine]:
    """Outline the largest calls that are within the budget, until the graph is too."""
    excess, gone = _work(graph.ops()) - MOST_ARRAY_OPS, set[Block]()
    works = {call: _work(call.ops) for call in (_calls_in(graph, marks) if excess > 0 else ())}
    for call in sorted(works, key=works.__getitem__, reverse=True):
        is_due = excess > 0 and FEWEST_IF_ALONE <= works[call] <= MOST_ARRAY_OPS
        if is_due and call.before not in gone and call.is_separable():
            _hoist_invariants([call])
            if callee := _outline([call]):
                excess -= works[call]
                gone.update(call.blocks)
                yield callee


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

    def _is_open(self) -> Callable[[Op | Edge, Value], bool]:
        """Tells whether another call with this signature may have another value at a use."""
        made = set(self.definitions())

        def is_open(user: Op | Edge, value: Value) -> bool:
            if not isinstance(value, Const):
                return value not in made
            if not isinstance(user, Op):
                return False
            if user.attrs.get("framed"):  # the frames under which a library warns
                return value is user.operands[0]
            return user.name in _ARITHMETIC and value.dtype.kind in "fc"

        return is_open

    def _uses(self) -> Iterator[tuple[Op | Edge, tuple[Value, ...]]]:
        yield from ((op, op.operands) for op in self.ops)
        yield from ((edge, edge.arguments) for block in self.blocks for edge in block.edges)

    def open_uses(self) -> list[Value]:
        is_open = self._is_open()
        return [value for user, used in self._uses() for value in used if is_open(user, value)]

    def fill_open_uses(self, values: Iterator[Value]) -> None:
        is_open = self._is_open()
        for user, used in self._uses():
            filled = tuple(next(values) if is_open(user, value) else value for value in used)
            if isinstance(user, Op):
                user.operands = filled
            else:
                user.arguments = filled

    def inputs(self) -> list[Value]:
        return [value for value in dict.fromkeys(self.open_uses()) if not isinstance(value, Const)]

    def is_separable(self) -> bool:
        inputs, made, classes = self.inputs(), self.definitions(), AliasClasses(self.blocks)
        for op in self.ops:
            if _learns(op) and op.name != "unbox":
                return False
            if _has_objects(op):
                if not _serves_library(op) or any(map(classes.is_written, op.results)):
                    return False
            elif (OPS[op.name].effect & _BEYOND_ARRAYS and op.name not in _CONTROL) or (
                op.name == "poll" and self.graph.has_handlers
            ):
                return False
        passed = [*inputs, *(value for block in self.blocks for value in block.parameters)]
        if any(value.type == OBJECT for value in passed) or self.graph.independent & {*made}:
            return False
        return not any(is_container(value) or classes.is_written(value) for value in inputs)

    def signature(self) -> Hashable:
        made, is_open = self.definitions(), self._is_open()
        numbers = {each: n for n, each in enumerate((*made, *self.blocks, self.after))}

        def name(user: Op | Edge, value: Value) -> Hashable:
            if is_open(user, value):
                return value.type
            return _bits(value) if isinstance(value, Const) else numbers[value]

        def form(op: Op) -> Hashable:
            if op.name in _MARKS:
                return op.name
            attrs = [(k, tuple(v) if type(v) is list else v) for k, v in sorted(op.attrs.items())]
            exit = op.exit and op.name != "unbox" and replace(op.exit, snapshot=_NO_SNAPSHOT)
            # The line of a jump may be the caller's.
            return op.name, *attrs, exit, op.name == "jump" or op.where

        uses = [tuple(name(user, value) for value in used) for user, used in self._uses()]
        targets = [tuple(numbers[each] for each in block.successors) for block in self.blocks]
        lengths = [(len(block.parameters), len(block.ops)) for block in self.blocks]
        return *(value.type for value in made), *lengths, *targets, *map(form, self.ops), *uses

    def first_ops(self) -> list[Op]:
        """The ops before any branch or merge."""
        flow, block, found = control_flow(self.graph), self.blocks[0], []
        while block is not self.after and len(flow.incoming[block]) == 1 and not block.parameters:
            found += block.ops
            if len(block.edges) != 1:
                break
            (block,) = block.successors
        return found


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _bits(value: Value) -> Hashable:
    """The same for equal constants."""
    if not isinstance(value, Const):
        return value
    if value.type == OBJECT:
        return repr(value.value) if _is_plain(value.value) else id(value.value)
    return value.type, value.value.tobytes()


def _learns(op: Op) -> bool:
    """An exit that learns a type lists the object after those that its frames need."""
    snapshot = op.exit.snapshot if op.exit else _NO_SNAPSHOT
    return bool(snapshot.state) and len(snapshot.values) > len(snapshot.state.values)


def _has_objects(op: Op) -> bool:
    return any(value.type == OBJECT for value in (*op.operands, *op.results))


def _serves_library(op: Op) -> bool:
    """Whether the op is part of a call of a pure function that takes numbers and arrays, and gives
    real or complex ones."""
    if op.name == "box":
        return not is_container(op.operands[0])
    if op.name == "unbox":
        is_inexact = not is_container(op.result) and op.result.dtype.kind in "fc"
        return is_inexact and bool(made_by(op.operands[0], "call_pure", "object_item"))
    if op.name == "object_item":
        return bool(made_by(op.operands[0], "call_pure"))
    if op.name == "make_tuple":
        arguments = list(op.operands)
    elif op.name == "call_pure" and op.attrs.get("role") is Role.PROGRAM:
        function, *arguments = op.operands[1:] if op.attrs.get("framed") else op.operands
        if not isinstance(function, Const):
            return False
    else:
        return op.name == "invoke"
    return all(
        _is_plain(v.value) if isinstance(v, Const) else made_by(v, "box", "make_tuple")
        for v in arguments
    )


def _is_array_work(op: Op) -> bool:
    shapes = [v.type.shape for v in (*op.operands, *op.results) if isinstance(v.type, Array)]
    sizes = (math.prod(FEWEST_ELEMENTS if n is None else n for n in shape) for shape in shapes)
    is_large = any(size >= FEWEST_ELEMENTS for size in sizes)
    return is_large and not is_view(op) and op.name not in ("size", "load", "store")


def _work(ops: Iterable[Op]) -> int:
    return sum(map(_is_array_work, ops))


def _repays(calls: Sequence[_Call]) -> bool:
    count = _work(calls[0].ops)
    is_large = count >= FEWEST_ARRAY_OPS and count * (len(calls) - 1) >= FEWEST_SPARED
    return is_large and len(calls) >= FEWEST_CALLS


def _common_share(calls: Sequence[_Call]) -> float:
    """The share of the ops on arrays that repeat those of an earlier call. What is left of the work
    that all the calls repeat is cheap, and does not count."""
    earlier: dict[Hashable, Op] = {}
    originals: dict[Value, Value] = {}
    repeats = collections.Counter[Op]()
    for call in calls:
        for position, op in enumerate(call.first_ops()):
            key = position, *(_bits(originals.get(value, value)) for value in op.operands)
            if (first := earlier.setdefault(key, op)) is not op:
                originals.update(zip(op.results, first.results, strict=True))
                repeats[first] += _is_array_work(op) and not has_effect(op)
    repeated = sum(count for count in repeats.values() if count < len(calls) - 1)
    return repeated / max(1, _work(calls[0].ops) * len(calls))


def _outline(calls: Sequence[_Call]) -> Subroutine | None:
    """The first call's blocks become the subroutine's."""
    outputs = _outputs(calls)
    model = calls[0]
    made = model.definitions()
    results = [made[n] for n in outputs.results]
    if not _are_new(model, results):
        return None
    views = [[copy_op(op, op.operands) for op in outputs.views_in(call)] for call in calls]
    body = graph_like(model.graph, model.mark.attrs["function"])
    inputs = _make_inputs(calls)
    body.entry = Block(list(inputs), [Op("jump", ())], [Edge(model.blocks[0])])
    last = Block([], [Op("return", tuple(results), where=model.mark.where)])
    for edge in (edge for block in model.blocks for edge in block.edges):
        edge.target = last if edge.target is model.after else edge.target
    snapshot = Snapshot(())
    for op in model.ops:
        op.exit = op.exit and replace(op.exit, snapshot=snapshot)
        if op.name == "unbox" and op.exit and model.mark.exit:
            # The exit cannot show what it found. It has the call inlined, where the next one can.
            op.exit = replace(op.exit, site=model.mark.exit.site)
    callee = Subroutine(body, tuple(value.type for value in results))
    renamed: dict[Graph, dict[Value, Value]] = collections.defaultdict(dict)
    for number, call in enumerate(calls):
        given = [values[number] for values in inputs.values()]
        op, made, new = make_call(callee, given, call.mark), call.definitions(), renamed[call.graph]
        new.update(zip((made[n] for n in outputs.results), op.results, strict=True))
        new.update(
            zip((made[n] for n in outputs.views), (v.result for v in views[number]), strict=True)
        )
        call.before.ops[-1:-1], call.before.edges = [op, *views[number]], [Edge(call.after)]
    for graph, new in renamed.items():
        graph.replace(new)
    return callee


def _make_inputs(calls: Sequence[_Call]) -> dict[Value, Sequence[Value]]:
    """Put new values in the first call, and give what each call passes for each. Two uses share
    one if they have one value in every call."""
    names: dict[Hashable, Value] = {}
    inputs: dict[Value, Sequence[Value]] = {}
    filling = []
    for values in zip(*(call.open_uses() for call in calls), strict=True):
        key, first = tuple(map(_bits, values)), values[0]
        if key not in names:
            is_fixed = isinstance(first, Const) and len(set(key)) == 1
            names[key] = first if is_fixed else Value(first.type)
            inputs.update({} if is_fixed else {names[key]: values})
        filling.append(names[key])
    calls[0].fill_open_uses(iter(filling))
    return inputs


class _Outputs:
    """By their positions among a call's definitions: the values that the subroutine gives, and the
    views that its callers make again, each after those that it needs."""

    def __init__(self, made: Sequence[Value], used: set[int]) -> None:
        self._positions = {value: n for n, value in enumerate(made)}
        self.results: list[int] = []
        self.views: list[int] = []
        for position in sorted(used):
            self._add(made[position])

    def views_in(self, call: _Call) -> list[Op]:
        made = call.definitions()
        return [op for position in self.views if (op := made[position].op)]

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
    older = call.inputs() + [op.result for op in call.ops if op.name == "unbox"]
    own = set(map(classes.of, arrays)).difference(map(classes.of, older))
    are_whole = all(value.array.is_packed and value.array.writeable for value in arrays)
    return (
        are_whole
        and len(own) == len(arrays)
        and all(isinstance(v.type, Array | Scalar) for v in results)
    )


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
    columns = list(zip(*(call.open_uses() for call in calls), strict=True))
    flows = [control_flow(call.graph) for call in calls]
    homes = {value: block for flow in set(flows) for value, block in flow.homes().items()}
    loops = [flow.loop_of.get(call.before) for flow, call in zip(flows, calls, strict=True)]

    def is_invariant(values: Sequence[Value]) -> bool:
        are_older = (
            loop and homes.get(v) not in loop for v, loop in zip(values, loops, strict=True)
        )
        return (len(calls) > 1 and len(set(map(_bits, values))) == 1) or all(are_older)

    varying = {values[0] for values in columns if not is_invariant(values)}
    invariant = set(model.inputs()) - varying
    classes, is_checked = AliasClasses(model.blocks), False
    positions: dict[Op, int] = {}
    for position, op in enumerate(ops):
        is_checked |= op.exit is not None and op.name not in _MARKS
        is_plain = not (op.exit or has_effect(op) or op.name in _CONTROL or _has_objects(op))
        if is_plain and all(v in invariant or isinstance(v, Const) for v in op.operands):
            is_kept = any(is_container(v) or classes.is_written(v) for v in op.results)
            if not is_kept and not (is_checked and _may_need_check(op)):
                invariant.update(op.results)
                positions[op] = position
    costly = [op for op in positions if _is_array_work(op) and not _is_cheap(op)]
    needed = depth_first(costly, lambda op: [v.op for v in op.operands if v.op in positions])
    return sorted(positions[op] for op in needed if op)


def _is_cheap(op: Op) -> bool:
    return OPS[op.name].is_cheap or op.name in _FUSIBLE


def _may_need_check(op: Op) -> bool:
    """Checks are of sizes and indices."""
    values = [value for value in (*op.operands, *op.results) if not isinstance(value, Const)]
    shapes = (value.type.shape for value in values if isinstance(value.type, Array))
    return any(None in shape for shape in shapes) or any(v.dtype.kind in "iu" for v in values)
