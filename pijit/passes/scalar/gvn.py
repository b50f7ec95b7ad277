"""Global value numbering (GVN), with constant folding, branch pruning and store-to-load forwarding.

One walk down the dominator tree keeps a scoped table of the ops that it has seen. An op whose name,
operands and attributes are in the table is replaced by the earlier one. Folding happens on the way,
so a constant that is found at the top reaches the bottom in the same walk.

    %i = bound %k, %n else ...              %i = bound %k, %n else ...
    store %a, %x, %i                        store %a, %x, %i
    %j = bound %k, %n else ...      ->      return %x
    %y = load %a, %j
    return %y

The earlier op dominates the later, so it has run and has not failed. An op that reads memory is
reused only if no write since then may reach what it reads, and entering a merge or a loop counts as
all the writes that may lie before it. Two new arrays become one only if neither is ever written and
no program could see that they are the same object.

It does not reorder floating-point arithmetic, move any op, or find values that are equal only
around a loop or on some paths.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pijit.errors import Location
from pijit.ir.analysis.aliases import NOWHERE, Places
from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.builder import constant, constant_object, fold
from pijit.ir.edit import change, make, set_jump
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Snapshot, Value
from pijit.ir.matching import CONJUNCTIONS, is_integer, made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.table import Place, SizeOf
from pijit.ir.traits import stores_member
from pijit.ir.types import BOOL, Array, Scalar, fits
from pijit.passes.memory_dependence import Memory, is_fresh_array, is_repeatable
from pijit.passes.range_analysis.size_origins import Sizes
from pijit.passes.scalar.available_expressions import ScopedTable, WriteLog
from pijit.passes.scalar.peephole import look_through_views, simplified
from pijit.passes.scalar.phi_elimination import Constants
from pijit.passes.scalar.small_arrays import elements_of, scalar_from_elements

# These do not change an op's result. A load `or_none` is followed by a store to the same place, so
# it never stands in for a load that would have exited.
_IMMATERIAL = (("errors", "ignore"), ("or_none", True), ("home", "slot"), ("home", "class"))
_IDENTITIES = frozenset({Place.CLASSES})
_TRUTHS = {truth: constant(truth) for truth in (False, True)}


class Known(NamedTuple):
    """Values that were right at a time of the write log, and the op that gave them."""

    values: Sequence[Value]
    time: int
    op: Op


def number_values(graph: Graph) -> None:
    walk = _Numbering(graph)
    for block, entering in walk.flow.walk():
        if entering:
            walk.enter(block)
        else:
            walk.leave()


class _Numbering:
    def __init__(self, graph: Graph) -> None:
        self.flow = control_flow(graph)
        self.memory, self.sizes = Memory(graph, self.flow), Sizes(self.flow)
        self.intern = Constants()
        self.replaced: dict[Value, Value] = {}
        self.rank: dict[Value, int] = {}
        self.snapshots: set[Snapshot] = set()
        self.taken: set[Edge] = set()
        # What a check or branch has shown a value to equal. Snapshots are shared with ops that the
        # check does not dominate, so only operands take this up.
        self.equal: ScopedTable[Value] = ScopedTable()
        self.known: ScopedTable[Known] = ScopedTable()
        self.log = WriteLog()
        self.ops: list[Op] = []
        self.where: Location | None = None

    def enter(self, block: Block) -> None:
        for scoped in (self.equal, self.known, self.log):
            scoped.enter()
        incoming = self.flow.incoming[block]
        live = [each for each in incoming if each.edge in self.taken]
        if incoming and not live and self.flow.is_reducible:
            return
        self._refine_parameters(block)
        if len(incoming) > 1:
            self.log.add(self._written_before(block))
        elif live and len(live[0].source.edges) == 2:
            source, edge = live[0]
            self._assume(source.terminator.operands[0], edge is source.edges[0])
        self.ops = []
        for op in block.ops:
            self.where = op.where
            self._update_operands(op)
            if _is_sure_to_fail(op):
                self.ops.append(Op("leave", (), exit=op.exit, where=op.where))
                block.edges = []
                break
            if values := self._add(op):
                self.replaced.update(zip(op.results, values, strict=True))
        block.ops = self.ops
        self._update_edges(block)

    def leave(self) -> None:
        for scoped in (self.equal, self.known, self.log):
            scoped.leave()

    def _written_before(self, merge: Block) -> Places:
        """What may be written between the merge's dominator and the merge."""
        if not self.memory.written:
            return NOWHERE
        _, *others = self.flow.between(self.flow.dominator[merge], self.flow.predecessors(merge))
        return self.memory.written_in(others)

    def _refine_parameters(self, block: Block) -> None:
        if not block.parameters:
            return
        is_forward = self.flow.is_reducible and not self.flow.heads_a_cycle(block)
        live = [edge for _, edge in self.flow.incoming[block] if edge in self.taken]
        for n, parameter in enumerate(block.parameters):
            self.rank[parameter] = len(self.rank)
            if isinstance(parameter.type, Array) and None in parameter.type.shape:
                origins = [self.sizes.origin(parameter, a) for a in range(parameter.type.ndim)]
                shape = tuple(size if isinstance(size, int) else None for size in origins)
                parameter.type = replace(parameter.type, shape=shape)
            if is_forward and len(sources := {edge.arguments[n] for edge in live}) == 1:
                self.replaced[parameter] = sources.pop()

    def _current(self, value: Value) -> Value:
        if value in self.replaced:
            return self.replaced[value]
        if isinstance(value, Const):
            self.replaced[value] = self.intern(value)
            return self.replaced[value]
        return value

    def _update_operands(self, op: Op) -> None:
        equal = self.equal.get
        op.operands = tuple([equal(v) or v for v in map(self._current, op.operands)])
        if op.exit and (snapshot := op.exit.snapshot) not in self.snapshots:
            self.snapshots.add(snapshot)
            snapshot.values = tuple(map(self._current, snapshot.values))

    def _update_edges(self, block: Block) -> None:
        if len(block.edges) == 2:
            (condition,) = block.terminator.operands
            if isinstance(condition, Const):
                set_jump(block, block.edges[0 if condition.value else 1])
            elif (inner := made_by(condition, "logical_not")) and inner.operands[0].type == BOOL:
                block.terminator.operands = inner.operands
                block.edges.reverse()
        for edge in block.edges:
            edge.arguments = tuple(map(self._current, edge.arguments))
            self.taken.add(edge)

    def _emit(self, name: str, /, *operands: Value, **attrs: Any) -> Value:
        op = make(name, *map(self._current, operands), where=self.where, **attrs)
        return (self._add(op) or op.results)[0]

    def _add(self, op: Op) -> Sequence[Value] | None:
        """Keep the op, or give the values that stand for its results."""
        if op.name == "check":
            self._add_check(op)
            return None
        if op.name in ("load", "store"):
            look_through_views(op, self._emit)
        if not is_repeatable(op):
            self._keep(op)
            self._note_write(op)
            return None
        if len(op.results) == 1 and (value := self._simplify(op)) is not None:
            return (self._current(value),)
        key = _key(op.name, op.operands, op.attrs)
        if (found := self.known.get(key)) and self._may_reuse(found, op):
            return found.values
        self._keep(op)
        self.known[key] = Known(op.results, self.log.now, op)
        if op.name in ("object_lookup", "object_contains") and op.exit:
            is_plain = Known([self._current(_TRUTHS[True])], self.log.now, op)
            self.known[_key("is_plain_lookup", op.operands, {})] = is_plain
        gives_array = len(op.results) == 1 and isinstance(op.result.type, Array)
        if gives_array and (elements := elements_of(op, self._elements, self._emit)):
            self.known[op.result] = Known(elements, self.log.now, op)
        return None

    def _keep(self, op: Op) -> None:
        self.ops.append(op)
        for result in op.results:
            self.rank[result] = len(self.rank)

    def _may_reuse(self, found: Known, op: Op) -> bool:
        if found.time < self.log.now:
            misses = functools.partial(self.memory.misses, reader=op)
            if not self.log.is_untouched(self.memory.reads(op), found.time, misses):
                return False
        if found.op.name == op.name:
            return self.memory.merge(found.op, op)
        return all(fits(v.type, r.type) for v, r in zip(found.values, op.results, strict=True))

    def _elements(self, array: Value) -> Sequence[Value] | None:
        found = self.known.get(array)
        if found and self.log.is_untouched(self.memory.aliases.places(array), found.time):
            return found.values
        return None

    def _simplify(self, op: Op) -> Value | None:
        if op.name == "unbox":
            return self._unboxed(op)
        if op.name == "select_object" and isinstance(test := op.operands[0], Const):
            return op.operands[1 if test.value else 2]
        if isinstance(op.result.type, Array):
            _refine_type(op)
            return None
        if op.name == "size":
            origin = self.sizes.origin(op.operands[0], op.attrs["axis"])
            if not isinstance(origin, SizeOf):
                return origin if isinstance(origin, Value) else constant(origin)
            array = self._current(origin.array)
            if array is not origin.array:
                return self._emit("size", array, axis=origin.axis)
            if (size := array.array.shape[origin.axis]) is not None:
                return constant(size)
            change(op, "size", array, axis=origin.axis)
            return None
        if op.name == "overlaps" and not self.memory.may_alias(*op.operands):
            return constant(False)
        if op.name in ("load", "reduce"):
            return scalar_from_elements(op, self._elements, self._emit)
        if op.operands and isinstance(op.operands[0], Const):
            if folded := fold(op.name, op.operands, op.attrs):
                return folded
            if OPS[op.name].commutative and op.operands[0].dtype.kind in "biu":
                op.operands = op.operands[::-1]
        return simplified(op, self._emit)

    def _unboxed(self, op: Op) -> Value | None:
        """What an object was made from, if it is sure to unbox as that."""
        found = self.known.get(op.operands[0])
        if found is None or found.op.attrs.get("python", False) != op.attrs.get("python", False):
            return None
        (value,) = found.values
        if isinstance(value.type, Array):
            # Each boxing of a view makes another ndarray, and a parameter may be a view.
            has_one_box = is_fresh_array(value) or made_by(value, "unbox")
            if not (has_one_box and self.log.is_untouched(_IDENTITIES, found.time)):
                return None
        return value if fits(value.type, op.result.type) else None

    def _note_write(self, op: Op) -> None:
        self.log.add(self.memory.writes(op), op)
        if op.name == "box" and isinstance(op.operands[0].type, Scalar | Array):
            self.known[op.result] = Known(op.operands, self.log.now, op)
        elif op.name == "make_instance" and isinstance(layout := op.operands[0], Const):
            cls, names = layout.value
            reads = [("has_class", cls), *(("object_attribute", name) for name in names)]
            for (read, key), value in zip(reads, (_TRUTHS[True], *op.operands[1:]), strict=True):
                address = [op.result, self._current(constant_object(key))]
                self.known[_key(read, address, {})] = Known(
                    [self._current(value)], self.log.now, op
                )
        elif read_back := OPS[op.name].read_back:
            address, stored = list(op.operands), op.operands[read_back.stored]
            del address[read_back.stored]
            attrs = op.attrs if stores_member(op) else {}
            self.known[_key(read_back.load, address, attrs)] = Known(stored, self.log.now, op)

    def _add_check(self, op: Op) -> None:
        (condition,) = op.operands
        if isinstance(condition, Const) and condition.value:
            return
        both = made_by(condition, "logical_and", "bitwise_and")
        if both and both.operands[0].type == BOOL:
            # Apart, each half may be proved or hoisted.
            for half in both.operands:
                self._add_check(replace(op, operands=(self.equal.get(half) or half,)))
            return
        self._keep(op)
        self._assume(condition, True)
        if (test := made_by(condition, "equal")) and is_integer(test.operands[0]):
            earlier, later = sorted(test.operands, key=lambda value: self.rank.get(value, -1))
            if made_by(later, "size"):
                self.equal[later] = earlier

    def _assume(self, condition: Value, truth: bool) -> None:
        pending = [condition]
        while pending:
            value = pending.pop()
            if value.type == BOOL and not self.equal.get(value) and not isinstance(value, Const):
                self.equal[value] = self._current(_TRUTHS[truth])
                if value.op is not None and CONJUNCTIONS.get(value.op.name) is truth:
                    pending += value.op.operands


def _key(name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> Hashable:
    if OPS[name].commutative and operands[0].dtype.kind in "biu":
        operands = sorted(operands, key=id)
    if not attrs:
        return name, *operands
    pairs = [(key, tuple(v) if isinstance(v, list) else v) for key, v in sorted(attrs.items())]
    return name, *operands, *[pair for pair in pairs if pair not in _IMMATERIAL]


def _is_sure_to_fail(op: Op) -> bool:
    if op.name == "check":
        return isinstance(condition := op.operands[0], Const) and not condition.value
    is_known = op.name == "bound" and all(isinstance(v, Const) for v in op.operands)
    return is_known and fold(op.name, op.operands, op.attrs) is None


def _refine_type(op: Op) -> None:
    """Take up what is now known of the operands. The order of the axes is settled, and stays."""
    old = op.result.array
    if None in old.shape or not old.is_packed:
        (new,) = OPS[op.name].infer(op.operands, op.attrs)
        assert isinstance(new, Array)
        if new != old:
            shape = tuple(n if m is None else m for m, n in zip(old.shape, new.shape, strict=True))
            dense = max(old.dense, new.dense) if new.order == old.order else old.dense
            op.result.type = replace(old, shape=shape, dense=dense)
