"""The region of a graph that is differentiated, and SSA construction for its backward graph."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from pijit.errors import Location
from pijit.ir.analysis.aliases import root_of
from pijit.ir.analysis.control_flow import ControlFlow, control_flow, reach
from pijit.ir.builder import constant
from pijit.ir.edit import (
    block_of,
    copy_graph,
    insert_after,
    isolate,
    remove,
    replace_op,
    split_before,
)
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Value
from pijit.ir.ops.subroutines import Subroutine
from pijit.ir.subroutines import graph_like, returning_block
from pijit.ir.terms import Emitter, Term, is_array
from pijit.records import dataclass

CLOSINGS = ("derived", "push")


def after(emitter: Emitter, op: Op, block: Block | None = None) -> AbstractContextManager[None]:
    """Emit just after an op, whose block is looked for unless it is given."""
    block = block or block_of(emitter.graph, op)
    return emitter.before(block, block.ops[block.ops.index(op) + 1])


def element_count(emitter: Emitter, sizes: Iterable[Value]) -> Term:
    count = emitter.wrap(constant(1))
    for size in sizes:
        count = count * size
    return count


def users_of(graph: Graph, token: Value, *names: str) -> list[Op]:
    """The marks with these names that take a region's token."""
    return [op for op in graph.ops() if op.name in names and op.operands[0] is token]


def extent(graph: Graph, opening: Op, closings: Sequence[Op]) -> tuple[list[Op], list[Edge]]:
    """The ops from an opening to any of its closings, both included, and the edges among them."""
    first, lasts = block_of(graph, opening), [block_of(graph, op) for op in closings]
    ops, edges = list[Op](), list[Edge]()
    for block in control_flow(graph).between(first, lasts):
        start = block.ops.index(opening) if block is first else 0
        stop = next((n + 1 for n, op in enumerate(block.ops) if op in closings), None)
        ops += block.ops[start:stop]
        edges += block.edges if stop is None else ()
    return ops, edges


def _ordered_by(
    blocks: Sequence[Block],
    is_marked: Callable[[Op], bool],
    neighbours: Callable[[Block], Iterable[Block]],
    step: int,
) -> Callable[[Op], bool]:
    members, found = set(blocks), set[Op]()
    starts: list[Block] = []
    for block in blocks:
        ops = block.ops[::step]
        if (first := next((n for n, op in enumerate(ops) if is_marked(op)), None)) is not None:
            found.update(ops[first + 1 :])
            starts += neighbours(block)
    for block in reach(starts, lambda b: neighbours(b) if b in members else ()) & members:
        found.update(block.ops)
    return found.__contains__


def may_follow(blocks: Sequence[Block], is_marked: Callable[[Op], bool]) -> Callable[[Op], bool]:
    """Tells whether an op can run after a marked one, without leaving the blocks."""
    return _ordered_by(blocks, is_marked, lambda block: block.successors, 1)


def may_precede(
    flow: ControlFlow, blocks: Sequence[Block], is_marked: Callable[[Op], bool]
) -> Callable[[Op], bool]:
    return _ordered_by(blocks, is_marked, flow.predecessors, -1)


def remove_token(graph: Graph, op: Op) -> None:
    """Snapshots may still name it, for CPython, which cannot go on with it."""
    replace_op(graph, block_of(graph, op), op, constant(0))


def remove_region(graph: Graph, opening: Op) -> None:
    """The marks that are left once all its closings have been expanded."""
    watches = {op for op in graph.ops() if op.name == "watch" and op.operands[1] is opening.result}
    remove(graph.blocks(), watches.__contains__)
    graph.replace({op.result: op.operands[0] for op in watches})
    remove_token(graph, opening)


class Hazard(enum.Flag):
    """What may make a product in a derivative zero times infinity. See `singularities.py`."""

    NONE = 0
    STEEP = enum.auto()  # a slope may be infinite
    SINGULAR = enum.auto()  # a value may be infinite or NaN
    SKIPPING = enum.auto()  # some elements may go unused


@dataclass(frozen=True)
class CallDerivative:
    """What stands for an `invoke` in a derivative. See `subroutines.py`.

    `backward` is the stub that calls the backward run. `inputs`, `outputs` and `infinite` are
    positions among the call's operands or its results. `residuals` are positions among the operands
    and results of `forward`, taken together.
    """

    forward: Subroutine
    backward: Graph | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    residuals: tuple[int, ...]
    infinite: tuple[int, ...]


class Region:
    """Runs from `first`, which starts with `derive`, to `last`, which holds only the closing op.

    Paths that leave native code, or close the region by another op, are not part of it.
    `calls` has the derivatives of its calls, and `infinite` the values that may be a pole's.

    One with an `ending` is the body of a subroutine, which that op returns from. The calling region
    has the `hazards`, and if this one `is_summed`, may add up the cotangents from several calls.
    """

    def __init__(self, graph: Graph, opening: Op, closing: Op) -> None:
        self.graph, self.opening, self.closing = graph, opening, closing
        self.first, self.last = split_before(graph, opening), isolate(graph, closing)
        self.followed: set[Op] = set()
        self.ending: Op | None = None
        self.is_summed, self.hazards = False, Hazard.NONE
        self.calls: dict[Op, CallDerivative] = {}
        self.infinite: set[Value] = set()
        self.refresh()

    def refresh(self) -> None:
        """Take note of new blocks and edges."""
        self.flow = ControlFlow(self.graph)
        self.blocks = self.flow.between(self.first, [self.last])
        self.members = set(self.blocks)

    @property
    def outputs(self) -> Sequence[Value]:
        return self.closing.operands[1:]

    @property
    def is_subroutine(self) -> bool:
        return self.ending is not None

    @property
    def results(self) -> Sequence[Value]:
        """The outputs, and whatever else a subroutine gives."""
        return self.ending.operands if self.ending else self.outputs

    @property
    def level(self) -> int | None:
        return self.opening.attrs.get("level")

    @functools.cached_property
    def is_nested(self) -> bool:
        """Whether another derivative will be taken of this one."""
        homes = {op: block for block in self.flow.blocks for op in block.ops}
        for closing in (op for op in homes if op.name in CLOSINGS):
            opening = closing.operands[0].op
            if opening in homes and opening is not self.opening:
                first, last = homes[opening], homes[closing]
                if self.last in self.flow.between(first, [last]):
                    return True
        return False

    @property
    def last_line(self) -> Location | None:
        """Where the function makes its result. The marks themselves have no line of the user's."""
        made = (value.op.where for value in self.outputs if value.op)
        others = (op.where for op in reversed([*self.ops()]) if op.where != self.closing.where)
        return next(filter(None, (*made, *others)), None)

    def runs_once(self, block: Block) -> bool:
        """Whether the block runs exactly once in each run of the region."""
        flow = self.flow
        is_repeated = flow.loop_of.get(block) is not flow.loop_of.get(self.first)
        return flow.is_reducible and not is_repeated and flow.dominates(block, self.last)

    def on_entry(self, op: Op) -> None:
        """Put an op at the region's start."""
        insert_after(self.first, self.opening, op)

    def ops(self) -> Iterator[Op]:
        return (op for block in self.blocks for op in block.ops)

    def edges(self, block: Block) -> list[Edge]:
        """The edges that stay inside."""
        return [] if block is self.last else [e for e in block.edges if e.target in self.members]

    def homes(self) -> dict[Value, Block]:
        return {value: block for block in self.blocks for value in block.definitions()}

    def outside_values(self) -> list[Value]:
        """The older values whose contents the region uses, other than through `watch`."""
        readers = [op for op in self.ops() if op.name not in ("watch", "size", "recheck")]
        used = [value for op in readers for value in op.operands]
        used += [v for block in self.blocks for e in self.edges(block) for v in e.arguments]
        homes = self.homes()
        return [v for v in dict.fromkeys(used) if v not in homes and not isinstance(v, Const)]

    def older_arrays(self) -> list[Value]:
        """The roots of the arrays from before the region that it uses or watches."""
        older = [*map(root_of, self.outside_values()), *(op.result for op in self.watches())]
        return [*filter(is_array, dict.fromkeys(older))]

    def at_start(self, emitter: Emitter) -> AbstractContextManager[None]:
        """Emit where the region's inputs have all been watched."""
        return after(emitter, (self.watches() or [self.opening])[-1], self.first)

    def watches(self) -> list[Op]:
        token = self.opening.result
        return [op for op in self.ops() if op.name == "watch" and op.operands[1] is token]


class Wrapped:
    """A copy of a subroutine that returns in one place, inside the marks of a region.

    `watches` are by the positions of the active inputs. `ending` returns all the results, after a
    `user` that stands for the later call of the backward run.
    """

    def __init__(
        self, callee: Subroutine, level: int | None, inputs: Sequence[int], outputs: Sequence[int]
    ) -> None:
        body, self.graph = callee.graph, graph_like(callee.graph, callee.graph.name)
        emitter = Emitter(self.graph)
        given = [emitter.input(value.type) for value in body.inputs]
        token = emitter.value("derive", level=level)
        self._opening = emitter.block.ops[-1]
        self.watches = {n: emitter.value("watch", given[n], token) for n in inputs}
        names = {value: self.watches.get(n, given[n]) for n, value in enumerate(body.inputs)}
        blocks = copy_graph(body, names)
        emitter.jump(blocks[0])
        last = returning_block(blocks)
        assert last
        self.ending = last.terminator
        with emitter.before(last, self.ending):
            closed = emitter.value("derived", token, *(self.ending.operands[n] for n in outputs))
            emitter.emit("suspend", closed, count=0)
            self._closing, self.user = last.ops[-2:]
        isolate(self.graph, self.user)

    def region(self, *, is_nested: bool = False) -> Region:
        region = Region(self.graph, self._opening, self._closing)
        region.ending, region.is_nested = self.ending, is_nested
        return region


class Variables:
    """Turns variables that are assigned in several blocks into block parameters."""

    def __init__(self) -> None:
        self._values: dict[tuple[Block, Value], Value] = {}
        self._unfilled: list[tuple[Block, Value]] = []

    def write(self, block: Block, variable: Value, value: Value) -> None:
        self._values[block, variable] = value

    def read(self, block: Block, variable: Value) -> Value:
        """What the variable holds at the present end of the block."""
        if (block, variable) not in self._values:
            self._values[block, variable] = parameter = Value(variable.type)
            block.parameters.append(parameter)
            self._unfilled.append((block, variable))
        return self._values[block, variable]

    def finish(self, graph: Graph) -> None:
        """Pass the arguments, once the graph has all its edges."""
        incoming = ControlFlow(graph).incoming
        for block, variable in self._unfilled:
            assert block is not graph.entry, "a variable is read before it is written"
            for source, edge in incoming[block]:
                edge.arguments += (self.read(source, variable),)
