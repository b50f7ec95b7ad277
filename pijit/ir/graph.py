"""The IR's structure: values, operations, and blocks with parameters.

The ops of a block run in the order listed, and each op's row says what it reads and writes, so a
pass can see what may move. Native code has no exceptions: an op that can fail carries an `Exit`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any

from pijit.abi import ErrorMode
from pijit.errors import Location, Reason
from pijit.ir.types import Array, Scalar, Type
from pijit.records import dataclass


class Value:
    """An SSA value: the result of `op`, or a block's parameter when `op` is None."""

    __slots__ = ("op", "type")

    def __init__(self, type: Type, op: Op | None = None) -> None:
        self.type, self.op = type, op

    @property
    def array(self) -> Array:
        assert isinstance(self.type, Array), self.type
        return self.type

    @property
    def dtype(self) -> Any:
        assert isinstance(self.type, Scalar | Array), self.type
        return self.type.dtype


class Const(Value):
    """A NumPy scalar, or a Python object known by identity. It belongs to no block."""

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        self.type, self.op, self.value = type, None, value


@dataclass(eq=False)
class Snapshot:
    """What a deoptimisation needs: the live values, and capture's plan for rebuilding the frames.

    No effect lies between the point that a snapshot describes and an op that exits to it, so
    CPython may repeat all that lies between. When `recipe` is set, evaluating it on `values` gives
    the values that `state` expects: that is how an array that was fused away is rematerialised.
    """

    values: tuple[Value, ...]
    state: Any = None
    recipe: Graph | None = None


@dataclass(frozen=True)
class Exit:
    """How to deoptimise if an op fails. `site` names the speculation, so that it can be dropped.

    An overflow check that `may_be_removed` by a later pass proves nothing. One whose result
    `must_fit` stays, even if only the result's low bits are used.
    """

    snapshot: Snapshot
    reason: Reason
    where: Location | None = None
    site: Any = None
    detail: str = ""
    may_be_removed: bool = False
    must_fit: bool = False


@dataclass(eq=False)
class Op:
    name: str
    operands: tuple[Value, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    results: tuple[Value, ...] = ()
    exit: Exit | None = None
    where: Location | None = None

    @property
    def result(self) -> Value:
        (value,) = self.results
        return value


@dataclass(eq=False)
class Edge:
    """An edge of the control-flow graph. Each argument's type `fits` its parameter's."""

    target: Block
    arguments: tuple[Value, ...] = ()

    def bindings(self) -> Iterator[tuple[Value, Value]]:
        """Each argument with its parameter."""
        return zip(self.arguments, self.target.parameters, strict=True)


@dataclass(eq=False)
class Block:
    """Ops, of which the last is a terminator: `jump`, `branch`, `return` or `leave`."""

    parameters: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    @property
    def terminator(self) -> Op:
        return self.ops[-1]

    @property
    def successors(self) -> list[Block]:
        return [edge.target for edge in self.edges]

    def definitions(self) -> list[Value]:
        return [*self.parameters, *[value for op in self.ops for value in op.results]]


def arguments_in(blocks: Iterable[Block]) -> dict[Value, list[Value]]:
    """For each block parameter, what the edges out of these blocks pass for it."""
    found: dict[Value, list[Value]] = {}
    for block in blocks:
        for edge in block.edges:
            for argument, parameter in edge.bindings():
                found.setdefault(parameter, []).append(argument)
    return found


@dataclass(eq=False)
class Graph:
    """A function. Its inputs are the parameters of `entry`, to which no edge leads.

    `facts` holds what the guards promise about the inputs beyond their types: the symbols of an
    array's sizes. `speculative` is cleared once a check that was hoisted out of a loop has failed.
    Unless it `has_handlers`, an exception may leave the function from any op that reads an array,
    with no snapshot. If it `counts_work`, an exit says how much was done before it.
    If it `may_be_baseline`, its first machine code need not be optimised.
    Unless its `error_mode` is quiet, floating-point errors are for its `trap` ops to find.
    If it `reassociates`, a written sum may be taken in another order. `independent` has the indices
    of the loops over a `prange`. Code that is to be timed stores each of `positions` as it comes to
    that op. `likely_sizes` has, by input and axis, open sizes that are likely to stay as they are.
    If sizes are declared, none may be less than `least_declared_size`.
    """

    name: str
    entry: Block = field(default_factory=Block)
    facts: dict[Value, Any] = field(default_factory=dict)
    speculative: bool = True
    has_handlers: bool = True
    counts_work: bool = False
    may_be_baseline: bool = False
    error_mode: ErrorMode = ErrorMode.QUIET
    reassociates: bool = False
    independent: set[Value] = field(default_factory=set)
    positions: dict[Op, int] = field(default_factory=dict)
    likely_sizes: dict[Value, dict[int, int]] = field(default_factory=dict)
    least_declared_size: int | None = None
    cached_flow: object = field(default=None, init=False, repr=False)  # see `control_flow`

    @property
    def inputs(self) -> list[Value]:
        return self.entry.parameters

    def may_reorder(self, index: Value) -> bool:
        """Whether the loop that has this index may take its sums in another order."""
        return self.reassociates or index in self.independent

    def blocks(self) -> list[Block]:
        """The reachable blocks in reverse postorder, so a definition comes before its uses."""
        order: list[Block] = []
        seen = {self.entry}
        path = [(self.entry, reversed(self.entry.successors))]
        while path:
            block, successors = path[-1]
            for successor in successors:
                if successor not in seen:
                    seen.add(successor)
                    path.append((successor, reversed(successor.successors)))
                    break
            else:
                order.append(block)
                path.pop()
        return order[::-1]

    def ops(self) -> Iterator[Op]:
        for block in self.blocks():
            yield from block.ops

    def arguments(self) -> dict[Value, list[Value]]:
        return arguments_in(self.blocks())

    def replace(self, mapping: Mapping[Value, Value]) -> None:
        """Rewrite every use of each key, following chains, snapshots included."""

        def final(value: Value) -> Value:
            while value in mapping:
                value = mapping[value]
            return value

        done: set[Snapshot] = set()
        for block in self.blocks() if mapping else ():
            for op in block.ops:
                op.operands = tuple(map(final, op.operands))
                if op.exit and (snapshot := op.exit.snapshot) not in done:
                    done.add(snapshot)
                    snapshot.values = tuple(map(final, snapshot.values))
            for edge in block.edges:
                edge.arguments = tuple(map(final, edge.arguments))
