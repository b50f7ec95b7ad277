"""One sharded call: splits the inputs, unrolls the graph, runs the tasks and builds the result."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pijit.errors import ShardingError
from pijit.ir.ops import OPS
from pijit.ir.types import Array, Scalar, fresh
from pijit.runtime import _native
from pijit.sharding.arguments import Splits
from pijit.sharding.graph.functionalise import Buffer, Window
from pijit.sharding.graph.nodes import Node, domain_of, following, known
from pijit.sharding.graph.partial_eval import Unroller
from pijit.sharding.graph.splits import even_cuts, whole_box
from pijit.sharding.graph.trace import Indivisible
from pijit.sharding.plan.placement import task_for
from pijit.sharding.plan.tasks import Plan
from pijit.sharding.policy import Program
from pijit.sharding.run.task import Task
from pijit.sharding.run.worker import allocate, copied, lost_write

if TYPE_CHECKING:
    from pijit.sharding.run.cluster import Cluster

# A result of a chunked call that is no larger than this, and not split, comes back at once.
_SMALL_RESULT = 1 << 20
_PACKERS = ("box", "make_tuple", "make_list", "make_instance", "call_pure")


class Driver(Protocol):
    def run(
        self, wanted: Sequence[Task], done: Sequence[Task], kept: Collection[Task]
    ) -> list[Any]:
        """Give the results of `wanted`, wait for `done`, and hold on to those in `kept`."""


class Undriven(Exception):  # noqa: N818
    """A call that was only to be planned needs a value to go on."""


def input_nodes(
    program: Program,
    inputs: Sequence[Any],
    splits: Splits,
    chunked: Mapping[int, Any],
    cluster: Cluster | None,
    axis: int,
) -> list[Node]:
    """An array with no split of its own follows another on the first axis of the same size.

    If none has one, the largest is split on `axis`. `chunked` has each placeholder's dask.array.
    """
    types = [value.type for value in program.graph.inputs]
    arrays = {id(a): a for a, type in zip(inputs, types, strict=False) if isinstance(type, Array)}
    keys = {key: id(chunked.get(key, array)) for key, array in arrays.items()}
    grids = {key: splits.grids[own] for key, own in keys.items() if own in splits.grids}
    if not grids and arrays:
        largest = max(arrays.values(), key=lambda array: array.nbytes)
        counts = [splits.devices if a == axis else 1 for a in range(largest.ndim)]
        grids[id(largest)] = tuple(map(even_cuts, largest.shape, counts))
    followed = [domain_of(grid) for grid in grids.values()]
    nodes: dict[int, Node] = {}
    for key, array in arrays.items():
        domain = domain_of(grids[key]) if key in grids else following(array.shape, followed)
        if key in chunked:
            assert cluster
            nodes[key] = Node(fresh(array.dtype, array.shape), storage=cluster.take(chunked[key]))
        else:
            nodes[key] = known(array, fresh(array.dtype, array.shape))
        nodes[key].domain = domain if array.size else {}
    return [
        nodes[id(value)]
        if isinstance(type, Array)
        else known(type.dtype.type(value) if isinstance(type, Scalar) else value, type)
        for value, type in zip(inputs, types, strict=False)
    ]


class Call:
    """With no driver, the call is only planned. With a `cluster`, its results are dask.arrays."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Node],
        splits: Splits,
        driver: Driver | None,
        cluster: Cluster | None,
        shares_memory: bool,
    ) -> None:
        self.name, self.driver, self.cluster = program.graph.name, driver, cluster
        self.shares_memory = shares_memory
        self.plan = Plan(splits.options.parallel.stages, program.static_sizes, splits.symbols)
        self.unroller = Unroller(program.graph, inputs, self.resolve)
        self._finals: dict[Buffer | Window | Node, Node] = {}
        self._made: dict[Node | Window, Any] = {}
        self._recipes: dict[Node, tuple[Node, ...]] = {}

    def resolve(self, nodes: Sequence[Node], is_last: bool = False) -> None:
        """Bring these values to the caller, and make every check that has been put off."""
        nodes = [node for node in dict.fromkeys(nodes) if not node.is_known]
        owed = [node for node in self.unroller.obligations if node not in nodes]
        self.plan.require([*nodes, *owed])
        if self.driver is None:
            raise Undriven
        written = [node for node in nodes if node in self.plan.destinations]
        fetched = [node for node in nodes if node not in self.plan.destinations]
        wanted = [task_for(node, whole_box(node.shape)) for node in fetched]
        # At the end, only lazy results are left to read what is kept, and shards are best remade.
        alive = [n for n in self.plan.stored if not is_last or (self.cluster and _is_dear(n))]
        try:
            values = self.driver.run(wanted, _tasks([*owed, *written]), set(_tasks(alive)))
        except Exception:
            # What follows a failed check may fail in any way. The check says what happened.
            self.driver.run([], _tasks(owed), ())
            raise
        self.unroller.obligations.clear()
        for node, value in zip(fetched, values, strict=True):
            node.value = value
        for node in written:
            node.value = self.plan.destinations[node]

    def prepare(self) -> Node:
        """Unroll the graph and plan all its results. Gives the returned object."""
        returned = self.unroller.run()
        for root in (*self.unroller.packing, returned):
            self._collect(root)
        for buffer in self._written_arguments():
            self._final_contents(buffer)
            self._finals |= {s.mask: s.mask for s in buffer.stores.values() if s.mask}
        self.plan.require([*self._finals.values(), *self.unroller.obligations])
        if self._written_arguments() and any(e.kind != "combine" for e in self.plan.exchanges):
            raise ShardingError(
                f"{self.name} cannot be sharded: it writes to an argument, and its shards read"
                " across each other; return a new array instead"
            )
        return returned

    def finish(self, returned: Node) -> Any:
        self.resolve([node for node in self._finals.values() if self._comes_back(node)], True)
        for buffer in self._written_arguments():
            for store in buffer.stores.values():
                target = store.window.of(buffer.first.value)
                source = store.window.of(self._finals[buffer].value)
                np.copyto(target, source, where=store.mask.value if store.mask else True)
        for filling in self.unroller.packing:
            self._object(filling)
        return self._object(returned)

    def _comes_back(self, node: Node) -> bool:
        return not self.cluster or not (node.is_split or node.nbytes > _SMALL_RESULT)

    def _written_arguments(self) -> list[Buffer]:
        buffers = self.unroller.arguments.values()
        written = [buffer for buffer in buffers if buffer.contents is not buffer.first]
        if written and not self.shares_memory:
            raise lost_write(self.name)
        for buffer in written:
            others = (other.first.value for other in buffers if other is not buffer)
            if any(_may_overlap(buffer.first.value, other) for other in others):
                raise Indivisible("it writes to an argument that overlaps another")
        return written

    def _is_packer(self, node: Node) -> bool:
        return node.name in _PACKERS and not (node.is_leaf or node.failure)

    def _collect(self, node: Node) -> None:
        """Find what the caller needs to build this object."""
        if window := self.unroller.boxes.get(node):
            if self.cluster:
                self._finals[window] = window.read(self.unroller.trace)
            elif not window.buffer.is_argument:
                self._final_contents(window.buffer)
        elif self._is_packer(node):
            self._recipes[node] = node.operands
            for operand in node.operands:
                self._collect(operand)
        else:
            self._finals[node] = node

    def _final_contents(self, buffer: Buffer) -> None:
        if buffer in self._finals:
            return
        node, first = buffer.contents, buffer.first
        is_shared = self.shares_memory and node.is_split
        is_elsewhere = node.is_leaf or node.is_fold or node.name == "joined"
        if node is not first or (is_shared and is_elsewhere):
            node = self.unroller.trace.copy(node, first.order)
        if is_shared:
            self.plan.destinations[node] = allocate(fresh(node.dtype, node.shape, node.order))
        self._finals[buffer] = node

    def _object(self, node: Node) -> Any:
        window = self.unroller.boxes.get(node)
        if (key := window or node) not in self._made:
            self._made[key] = self._array(window) if window else self._built(node)
        return self._made[key]

    def _array(self, window: Window) -> Any:
        if self.cluster:
            node = self._finals[window]
            return self.cluster.wrap(node.value) if node.is_known else self.cluster.chunked(node)
        buffer = window.buffer
        if buffer.is_argument:
            return window.of(buffer.first.value)
        if (node := self._finals[buffer]) not in self._made:
            self._made[node] = _laid_out(node)
        return window.of(self._made[node])

    def _built(self, node: Node) -> Any:
        if node not in self._recipes:
            return node.value
        operands = [self._object(operand) for operand in self._recipes[node]]
        if node.name == "box" and self.cluster and not node.attrs.get("python"):
            return self.cluster.wrap(operands[0])
        return OPS[node.name].evaluate(*operands, **node.attrs)


def _is_dear(node: Node) -> bool:
    """Whether a stored node would cost more to compute again than to hold."""
    return not node.is_split or node.name in ("loop", "linalg")


def _may_overlap(first: Any, second: Any) -> bool:
    return bool(np.may_share_memory(first, second)) or _native.are_mirrors(first, second)


def _laid_out(node: Node) -> Any:
    """The node's value in memory that is the caller's own, whichever way it has travelled."""
    array = node.value
    is_ready = array.flags.writeable and array.transpose(node.order).flags.c_contiguous
    return array if is_ready or node.name == "unbox" else copied(array, node.dtype, node.order)


def _tasks(nodes: Sequence[Node]) -> list[Task]:
    chunks = (chunk for node in nodes if node.storage for chunk in node.storage.chunks)
    return list(dict.fromkeys(chunk.task for chunk in chunks))
