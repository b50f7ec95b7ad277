"""Partial evaluation: follows a graph for one call, and gives what it computes as nodes.

Sizes and counters are plain numbers here, so loops unroll, unless they are long and `loops.py` can
keep them rolled. Work on arrays is only noted, until a branch, a size or an index needs its result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from pijit.errors import Reason, ShardingError
from pijit.ir.analysis.control_flow import Loop, control_flow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.containers import ListValue
from pijit.ir.ops.objects import Role
from pijit.ir.ops.table import Failed
from pijit.ir.types import BOOL, INT, OBJECT, Array, Dict, Scalar
from pijit.sharding.graph.axis_calls import split_call
from pijit.sharding.graph.functionalise import Buffer, Window, packed_strides
from pijit.sharding.graph.loops import FEWEST_ROLLED, Declined, LoopRoller
from pijit.sharding.graph.nodes import LONGEST_CHAIN, Node, known
from pijit.sharding.graph.trace import Indivisible, Trace

_MOST_STEPS = 100_000
_MOST_ELEMENT_ACCESSES = 1000
# A loop may decline to be rolled at first, while it still carries an argument.
_MOST_DECLINED = 4
# The position of the first operand that is a size or an index, and how many there are.
_NUMBERS = {
    **dict.fromkeys(("empty", "iota"), slice(0, None)),
    **dict.fromkeys(("full", "load"), slice(1, None)),
    "concatenate": slice(0, 1),
    "fourier": slice(2, None),
}
_LIST_OPS = ("list_length", "list_get", "list_set", "list_append", "list_insert", "list_pop")
_BOXED_RECORDS = {"a": False, "n": False, "p": True}


@dataclass
class Selection:
    """Rows that a mask keeps. Most are only reduced, so they are counted only when they must be."""

    op: Op
    operands: list[Node]
    window: Window | None = None


Held = Node | Window | Selection | ListValue


class Left(Exception):  # noqa: N818
    """The call took an op's exit. `last` is the last value of the exit's snapshot, if any."""

    def __init__(self, op: Op, last: Held | None) -> None:
        self.op, self.last = op, last


def refuse_effects(graph: Graph) -> None:
    for op in graph.ops():
        if OPS[op.name].effect & (Effect.WRITES_HEAP | Effect.WORLD):
            what = "draws random numbers" if op.name.startswith("draw") else "has a side effect"
            raise ShardingError(
                f"{graph.name} cannot be sharded: it {what} at {op.where}, and a shard may run"
                " elsewhere, or twice; move that out of the function"
            )


class Unroller:
    """`obligations` are the nodes that may exit: each must be computed, whether used or not.

    `packing` are the calls that fill a container, and `boxes` the array behind each box.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[Node], resolve: Callable[[Sequence[Node]], None]
    ) -> None:
        self.graph, self.trace = graph, Trace(resolve, inputs)
        self.obligations: list[Node] = []
        self.packing: list[Node] = []
        self.boxes: dict[Node, Window] = {}
        self.arguments: dict[Node, Buffer] = {}
        self._held: dict[Value, Held] = {}
        self._accesses = 0
        number = control_flow(graph).number
        self._headers = {s for b in number for s in b.successors if number[s] <= number[b]}
        self._loops = {loop.header: loop for loop in control_flow(graph).loops}
        self._iterations, self._declined = Counter[Block](), Counter[Block]()
        self._rounds_at: dict[Block, int] = {}
        self._made_in_shards: set[Node] = set()
        self._written: set[Buffer] = set()
        self._lent: dict[Node, list[Buffer]] = {}
        for value, node in zip(graph.inputs, inputs, strict=True):
            self._held[value] = node
            if isinstance(value.type, Array):
                buffer = self.arguments.setdefault(node, Buffer(node, is_argument=True))
                self._held[value] = Window(buffer)

    def run(self) -> Node:
        """Gives the returned object."""
        block, steps = self.graph.entry, 0
        while (steps := steps + len(block.ops)) < _MOST_STEPS:
            if (edge := self._roll(block) or self._run_block(block)) is None:
                return self.node(block.terminator.operands[0])
            if loop := self._loops.get(edge.target):
                done = self._iterations[loop.header]
                self._iterations[loop.header] = done + 1 if block in loop else 0
            passed = [self._hold(value) for value in edge.arguments]
            block = edge.target
            self._enter(block, passed)
            self._held.update(zip(block.parameters, passed, strict=True))
        raise Indivisible(f"its loops run more than {_MOST_STEPS} operations")

    def _run_block(self, block: Block) -> Edge | None:
        """Gives the edge that is taken, unless the block returns."""
        for op in block.ops[:-1]:
            self.trace.where = op.where or self.trace.where
            try:
                self._held.update(zip(op.results, self._op(op), strict=False))
            except Failed:
                self._leave(op)
        last = block.terminator
        if last.name == "leave":
            self._leave(last)
        if last.name == "return":
            return None
        is_taken = last.name == "jump" or self._numbers(last.operands)[0].value
        return block.edges[0 if is_taken else 1]

    def _roll(self, header: Block) -> Edge | None:
        """If all the rest of a loop can run in each shard's task, gives the edge that leaves it."""
        loop = self._loops.get(header)
        if loop is None or self._declined[header] >= _MOST_DECLINED or not self._is_long(loop):
            return None
        try:
            roller = LoopRoller(self.graph, loop, self.trace, self._node_or_window)
            left, rolled = roller.roll()
        except Declined:
            self._declined[header] += 1
            return None
        self._declined[header] = 0
        self._held.update(left)
        self._written.clear()
        # To bring a number to the caller is to run the loop, which must then leave all its results.
        may_fail = any(op.exit and op.name != "poll" for op in rolled.graph.ops())
        if may_fail or not all(node.is_split for node in rolled.results):
            self.obligations += rolled.results
        return roller.way_out

    def _is_long(self, loop: Loop) -> bool:
        counter = induction_of(loop)
        if counter and not any(counter.limit in block.definitions() for block in loop.blocks):
            index, limit = self.node(counter.index), self.node(counter.limit)
            if index.is_known and limit.is_known:
                return (int(limit.value) - int(index.value)) // counter.step >= FEWEST_ROLLED
        return self._iterations[loop.header] >= FEWEST_ROLLED

    def _node_or_window(self, value: Value) -> Node | Window:
        held = self._hold(value)
        return held if isinstance(held, Node) else self._window(held)

    def _enter(self, block: Block, passed: Sequence[Held]) -> None:
        """Keep the arrays that a loop carries, once it has waited for a value or grown long.

        Every iteration, or run of them, then has the same graph, and repeats none of the last.
        """
        rounds = self._rounds_at.get(block)
        self._rounds_at[block] = self.trace.rounds
        if rounds is None or block not in self._headers:
            return
        carried = {held.buffer for held in passed if isinstance(held, Window)} | self._written
        nodes = [buffer.contents.beneath_views() for buffer in carried]
        pending = [node for node in nodes if not node.stands_alone]
        if rounds < self.trace.rounds or any(n.chain > LONGEST_CHAIN // 4 for n in pending):
            self._written.clear()
            for node in pending:
                node.is_kept = True

    def _leave(self, op: Op) -> NoReturn:
        assert op.exit
        values = op.exit.snapshot.values
        raise Left(op, self._hold(values[-1]) if values else None)

    def _hold(self, value: Value) -> Held:
        if isinstance(value, Const):
            return Node(value.type, value=value.value, is_literal=isinstance(value.type, Scalar))
        return self._held[value]

    def _window(self, held: Held) -> Window:
        if isinstance(held, Selection):
            if held.window is None:
                array, mask, count = held.operands
                held.window = Window(Buffer(self.trace.compress(array, mask, count, held.op.attrs)))
            return held.window
        assert isinstance(held, Window)
        return held

    def _read(self, held: Held) -> Node:
        if isinstance(held, ListValue):
            raise Indivisible("it sorts a list, or keeps a heap")
        return held if isinstance(held, Node) else self._window(held).read(self.trace)

    def node(self, value: Value) -> Node:
        return self._read(self._hold(value))

    def _numbers(self, values: Sequence[Value]) -> tuple[Node, ...]:
        nodes = tuple(map(self.node, values))
        if unknown := [node for node in nodes if not node.is_known]:
            self.trace.resolve(unknown)
        return nodes

    def _op(self, op: Op) -> Sequence[Held]:
        if rule := _RULES.get(op.name):
            return rule(self, op)
        if any(isinstance(value.type, Dict) for value in op.results):
            raise Indivisible("it fills a dict of numbers")
        if Effect.VIEW in OPS[op.name].effect:
            window = self._window(self._hold(op.operands[0]))
            return [window.view(op.name, self._numbers(op.operands[1:]), op.attrs)]
        if Effect.WRITES in OPS[op.name].effect:
            raise Indivisible(f"it needs the operation `{op.name}`")
        if op.name in _NUMBERS:
            self._numbers(op.operands[_NUMBERS[op.name]])
        return [self._allocated(self._apply(op, list(map(self.node, op.operands))))]

    def _apply(self, op: Op, operands: Sequence[Node]) -> Node:
        attrs = op.attrs
        if OPS[op.name].elementwise and isinstance(op.result.type, Array):
            attrs = {**attrs, "order": op.result.type.order}
        if op.name == "load":
            self._count_access(operands[0])
        node = self.trace.run(op.name, operands, attrs, op.exit.reason if op.exit else None)
        if node.failure:
            self.obligations.append(node)
        return node

    def _allocated(self, node: Node) -> Held:
        return Window(Buffer(node)) if isinstance(node.type, Array) else node

    def _count_access(self, array: Node) -> None:
        if array.is_split or not array.is_known:
            self._accesses += 1
        if self._accesses > _MOST_ELEMENT_ACCESSES:
            raise Indivisible("it loops over the elements of a large array one at a time")

    def _size(self, op: Op) -> Sequence[Held]:
        held, axis = self._hold(op.operands[0]), op.attrs["axis"]
        if isinstance(held, Selection) and axis == 0:
            return [held.operands[2]]
        array = held.operands[0] if isinstance(held, Selection) else self._read(held)
        return [known(np.int64(array.shape[axis]), INT)]

    def _stride(self, op: Op) -> Sequence[Held]:
        window = self._window(self._hold(op.operands[0]))
        first = window.buffer.first
        if first.name == "unbox":
            raise Indivisible("it depends on the strides of an array that a NumPy function made")
        is_given = first.is_known and not first.name
        strides = window.of(first.value).strides if is_given else packed_strides(window)
        return [known(np.int64(strides[op.attrs["axis"]]), INT)]

    def _overlaps(self, op: Op) -> Sequence[Held]:
        # Arguments that overlap are not written to: the driver sees to that.
        first, second = (self._window(self._hold(value)).buffer for value in op.operands)
        return [known(np.bool_(first is second or first.is_lent or second.is_lent), BOOL)]

    def _compress(self, op: Op) -> Sequence[Held]:
        return [Selection(op, list(map(self.node, op.operands)))]

    def _reduce(self, op: Op) -> Sequence[Held]:
        held = self._hold(op.operands[0])
        if isinstance(held, Selection) and held.window is None and 0 in op.attrs["axes"]:
            array, mask, _ = held.operands
            return [self._allocated(self.trace.masked_reduce(array, mask, op.attrs))]
        return [self._allocated(self._apply(op, [self._read(held)]))]

    def _write(
        self, window: Window, contents: Node, mask: Node | None = None, is_in_place: bool = True
    ) -> None:
        buffer = window.buffer
        is_split = buffer.is_argument and buffer.first.is_split
        if is_split and not (is_in_place and window.covers_splits(self.trace)):
            raise ShardingError(
                f"{self.graph.name} cannot be sharded: at {self.trace.where} it writes to an"
                " argument across shards; return a new array instead"
            )
        window.write(self.trace, contents)
        window.note_store(self.trace, mask)
        self._written.add(buffer)

    def _assign(self, op: Op) -> Sequence[Held]:
        target, source = self._window(self._hold(op.operands[0])), self._hold(op.operands[1])
        if op.name == "copy_into" and self._window(source).buffer is target.buffer:
            raise Indivisible("it copies between overlapping parts of one vector")
        old, mask = target.read(self.trace), None
        if op.name == "assign" and op.operands[2:] and target.buffer.is_argument:
            mask = self.trace.spread(self.node(op.operands[2]), old)
        self._write(target, self.trace.spread(self._read(source), old), mask)
        return ()

    def _store(self, op: Op) -> Sequence[Held]:
        target = self._window(self._hold(op.operands[0]))
        self._count_access(target.read(self.trace))
        for index in self._numbers(op.operands[2:]):
            target = target.view("index", (index,), {"axis": 0})
        self._write(target, self.trace.apply("full", self.node(op.operands[1])))
        return ()

    def _scatter(self, op: Op) -> Sequence[Held]:
        target, source, *indices = map(self.node, op.operands)
        contents = self.trace.scattered(target, source, indices, **op.attrs)
        window, mask = self._window(self._hold(op.operands[0])), None
        if window.buffer.is_argument:
            nothing = self.trace.apply("full", known(np.False_, BOOL), *target.shape)
            mask = self.trace.scattered(nothing, known(np.True_, BOOL), indices)
        self._write(window, contents, mask, is_in_place=False)
        return ()

    def _boxed(self, held: Held, attrs: Mapping[str, Any]) -> Node:
        if isinstance(held, Node):
            return self.trace.run("box", [held], dict(attrs))
        if isinstance(held, ListValue):
            form = held.type.item.form
            if form not in _BOXED_RECORDS:
                raise Indivisible("it fills a list of tuples")
            items = [self._boxed(item, {"python": _BOXED_RECORDS[form]}) for (item,) in held.items]
            return self._packed("make_list", items, {})
        window = self._window(held)
        box = self.trace.node("box", [window.read(self.trace)], {}, OBJECT)
        self.boxes[box], self._lent[box] = window, [window.buffer]
        return box

    def _box(self, op: Op) -> Sequence[Held]:
        return [self._boxed(self._hold(op.operands[0]), op.attrs)]

    def _packed(self, name: str, operands: Sequence[Node], attrs: dict[str, Any]) -> Node:
        node = self.trace.run(name, operands, attrs)
        self._lent[node] = [buffer for each in operands for buffer in self._lent.get(each, ())]
        return node

    def _pack(self, op: Op) -> Sequence[Held]:
        return [self._packed(op.name, list(map(self.node, op.operands)), op.attrs)]

    def _call(self, op: Op) -> Sequence[Held]:
        """The calls with which capture builds a container are left for the caller to make."""
        operands = list(map(self.node, op.operands))
        role = op.attrs.get("role")
        if role in (None, Role.PROGRAM, Role.BOX_NUMBER):
            for buffer in (buffer for node in operands for buffer in self._lent.get(node, ())):
                buffer.is_lent = True
            return [self._apply(op, operands)]
        node = self._packed(op.name, operands, op.attrs)
        if role is Role.FILL and not node.is_known:
            self.packing.append(node)
        return [node]

    def _unbox(self, op: Op) -> Sequence[Held]:
        boxed, type = self.node(op.operands[0]), op.result.type
        if boxed in self._made_in_shards:
            return [self.boxes[boxed]]
        if isinstance(type, Array) and (array := split_call(self.trace, boxed, type)):
            self.obligations[:] = [node for node in self.obligations if node is not boxed]
            self._made_in_shards.add(boxed)
            return [self.boxes.setdefault(boxed, Window(Buffer(array, is_lent=True)))]
        if isinstance(type, Array) and None in type.shape and not boxed.is_known:
            measure = [known(np.shape, OBJECT), boxed]
            shape = self.trace.run("call_pure", measure, {}, Reason.TYPE)
            self.trace.resolve([shape])
            if len(shape.value) != type.ndim:
                self._leave(op)
            op = replace(op, attrs={**op.attrs, "type": replace(type, shape=shape.value)})
        node = self._apply(op, [boxed])
        if not isinstance(type, Array):
            return [node]
        window = Window(Buffer(node, is_lent=True))
        self.boxes.setdefault(boxed, window)
        return [window]

    def _list(self, op: Op) -> Sequence[Held]:
        """A list holds nodes and windows just as well as values."""
        operands: list[Any] = list(map(self._hold, op.operands))
        if op.name not in ("list_new", "list_length", "list_append"):
            operands[1] = self._numbers(op.operands[1:2])[0].value
        result = OPS[op.name].evaluate(*operands, **op.attrs)
        if op.name == "list_length":
            return [known(result, INT)]
        return [result] if len(op.results) == 1 else result or ()

    def _stack(self, op: Op) -> Sequence[Held]:
        values, (_, *sizes) = self._hold(op.operands[0]), self._numbers(op.operands[1:])
        assert isinstance(values, ListValue)
        shape, trace, rows = tuple(int(size.value) for size in sizes), self.trace, []
        for node in (self._read(item[0]) for item in values.items):
            if node.shape != shape or not isinstance(node.type, Scalar | Array):
                self._leave(op)
            array = node if isinstance(node.type, Array) else trace.apply("full", node)
            axes = tuple(range(1, len(shape) + 1))
            rows.append(trace.apply("broadcast", array, 1, *shape, axes=axes))
        if not rows:
            return [self._allocated(trace.apply("empty", 0, *shape, dtype=op.attrs["dtype"]))]
        return [self._allocated(trace.apply("concatenate", len(rows), *rows, axis=0))]


_RULES: dict[str, Callable[[Unroller, Op], Sequence[Held]]] = {
    **dict.fromkeys(("poll", "anchor", "recheck"), lambda unroller, op: ()),
    **dict.fromkeys(("assign", "copy_into"), Unroller._assign),
    **dict.fromkeys(("make_tuple", "make_list", "make_instance"), Unroller._pack),
    **dict.fromkeys(("list_new", *_LIST_OPS), Unroller._list),
    "size": Unroller._size,
    "stride": Unroller._stride,
    "overlaps": Unroller._overlaps,
    "mirrors": lambda unroller, op: [known(np.False_, BOOL)],
    "compress": Unroller._compress,
    "reduce": Unroller._reduce,
    "store": Unroller._store,
    "scatter": Unroller._scatter,
    "box": Unroller._box,
    "call_pure": Unroller._call,
    "unbox": Unroller._unbox,
    "list_stack": Unroller._stack,
}
