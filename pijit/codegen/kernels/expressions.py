"""Emits a loop nest's expressions, within one iteration of its loops."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from pijit.codegen.counted_loops import loop, moved
from pijit.codegen.function import ArrayRef, Function, Int, Llvm, i64, parts_of
from pijit.codegen.kernels.linearise import POLYNOMIALS
from pijit.codegen.kernels.reductions import Accumulator, tested_afterwards
from pijit.codegen.kernels.searches import Search
from pijit.codegen.kernels.strips import Strip
from pijit.codegen.llvm import I8
from pijit.codegen.math import ErrorWatch, simd
from pijit.codegen.math.recomputation import Loads
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import FOLD_AXIS, ZERO, Kind, Node
from pijit.ir.types import DType
from pijit.records import dataclass
from pijit.settings import Optimisation

# The other kinds are cheap enough to be emitted where they are first used.
COMPUTED = (Kind.LOAD, Kind.APPLY, Kind.FOLD, Kind.SEARCH)


@dataclass(frozen=True)
class Operands:
    """A kernel's operands. Arrays are read through `sources`, which may be copies."""

    scalars: Mapping[Value, Any]
    arrays: Mapping[Value, ArrayRef]
    sources: Mapping[Value, ArrayRef]

    def with_arrays(self, arrays: Mapping[Value, ArrayRef]) -> Operands:
        return Operands(self.scalars, {**self.arrays, **arrays}, {**self.sources, **arrays})


class Scope:
    """The values known in one loop body. With a `strip`, those varying on `axis` are vectors."""

    def __init__(self, function: Function, operands: Operands, outer: Scope | None = None) -> None:
        self.function, self.builder, self.operands = function, function.builder, operands
        self.strip: Strip | None = outer.strip if outer else None
        self.axis: Node = outer.axis if outer else ZERO
        # Scalars, and lane zero of each polynomial.
        self._scalars: dict[Node, Any] = dict(outer._scalars) if outer else {}
        self._vectors: dict[Node, Any] = dict(outer._vectors) if outer else {}
        self._watches: dict[tuple[bool, Node | None], ErrorWatch] = {}
        self._loads: Loads = {}
        self.is_arithmetic: bool = outer.is_arithmetic if outer else False  # so it calls nothing

    def inner(self, axis: Node, counter: Int, strip: Strip | None = None) -> Scope:
        scope = Scope(self.function, self.operands, self)
        scope._scalars[axis] = counter
        if strip:
            scope.strip, scope.axis = strip, axis
        return scope

    def varies(self, node: Node) -> bool:
        return bool(node.axes & self.axis.axes)

    @property
    def lanes(self) -> int | None:
        return self.strip.lanes if self.strip else None

    def watch(self, is_vector: bool, guard: Node | None = None) -> ErrorWatch:
        if (is_vector, guard) not in self._watches:
            mask = self.mask(guard) if is_vector else guard and self.scalar(guard)
            lanes = self.lanes if is_vector else None
            watch = self._watches[is_vector, guard] = ErrorWatch(self.function, lanes, mask)
            watch.loads = self._loads
            watch.owns_flags = self.is_arithmetic and is_vector and guard is None
        return self._watches[is_vector, guard]

    def flush(self) -> None:
        for watch in self._watches.values():
            watch.flush()

    def forget_loads(self) -> None:
        """Before what was loaded is overwritten: the cold path of a test would read it again."""
        for watch in self._watches.values():
            if watch.recomputes:
                watch.flush()
        self._loads.clear()

    def mask(self, guard: Node | None = None) -> Llvm | None:
        return self.strip.within(guard and self.vector(guard)) if self.strip else None

    # Values

    def integer(self, node: Node) -> Int:
        """An index or a size, or its first lane. It is a Python int if it is known now."""
        if node not in self._scalars:
            self._scalars[node] = self._integer(node)
        return self._scalars[node]

    def _integer(self, node: Node) -> Int:
        match node.kind:
            case Kind.CONSTANT:
                return int(node.data)
            case Kind.SCALAR:
                return self.operands.scalars[node.data]
            case Kind.SIZE:
                return self.operands.arrays[node.data[0]].sizes[node.data[1]]
            case Kind.STRIDE:
                return self.operands.arrays[node.data[0]].strides[node.data[1]]
        assert node.kind in (Kind.SUM, Kind.PRODUCT), f"{node.kind} is used before it is computed"
        args = [self.integer(arg) for arg in node.args]
        if all(isinstance(arg, int) for arg in args):
            folded = nodes.rebuilt(node, list(map(nodes.constant, args)), None)
            return int(folded.data)
        return self._polynomial(node, list(map(i64, args)))

    def _polynomial(self, node: Node, args: list[Llvm]) -> Llvm:
        """This may wrap on the way, since an index's terms are expanded, so it has no flags."""
        builder, kind = self.builder, args[0].type
        if node.kind is Kind.SUM:
            factors, offset = node.data
            pairs = zip(args, factors, strict=True)
            args = [a if c == 1 else builder.mul(a, kind(c)) for a, c in pairs]
            if offset:
                args.insert(0, kind(offset))
        total = args.pop()
        for arg in reversed(args):
            total = builder.add(total, arg) if node.kind is Kind.SUM else builder.mul(total, arg)
        return total

    def scalar(self, node: Node) -> Any:
        if node.kind is Kind.CONSTANT:
            return simd.constant(node.dtype, node.data)
        return i64(self.integer(node))

    def vector(self, node: Node) -> Any:
        """A node's value in every lane, or its scalar value if there is no strip."""
        if self.strip is None:
            return self.scalar(node)
        if node not in self._vectors:
            if node.kind is Kind.CONSTANT:
                value = simd.constant(node.dtype, node.data, self.lanes)
            elif not self.varies(node):
                value = simd.splat(self.builder, self.scalar(node), self.lanes)
            elif node is self.axis:
                value = self.strip.positions(self.integer(node))
            else:
                value = self._polynomial(node, [self.vector(arg) for arg in node.args])
            self._vectors[node] = value
        return self._vectors[node]

    def compute(self, wanted: Iterable[Node]) -> None:
        """Emit some nodes of the COMPUTED kinds, which are given children first."""
        wanted = list(wanted)
        if self.strip and not self.strip.exact:
            self._load_records(wanted, self.strip)
        for node in wanted:
            is_vector = self.varies(node)
            known = self._vectors if is_vector else self._scalars
            if node not in known:
                known[node] = self._computed(node, is_vector)
            if is_vector and node.kind is Kind.LOAD and node.dtype.kind in "fc" and not node.guard:
                self._note_load(node)

    def _note_load(self, node: Node) -> None:
        array, (offset,) = self.operands.sources[node.data], node.args
        if (stride := nodes.slope(offset, self.axis)) is None:
            return

        def place(within: int) -> tuple[Llvm, Int]:
            pointer = self.address(array, nodes.linear([(offset, 1)], within))
            return pointer, self.integer(stride)

        for position, part in enumerate(parts_of(self._vectors[node])):
            self._loads[part] = functools.partial(place, position * node.dtype.itemsize // 2)

    def _computed(self, node: Node, is_vector: bool) -> Any:
        match node.kind:
            case Kind.LOAD:
                return self.load(self.operands.sources[node.data], node.args[0], node.guard)
            case Kind.FOLD:
                return self._fold(node, is_vector)
            case Kind.SEARCH:
                return self._search(node, is_vector)
        name, attrs = node.data
        args = list(map(self.vector if is_vector else self.scalar, node.args))
        dtypes = [arg.dtype for arg in node.args]
        return self.watch(is_vector, node.guard).emit(name, dict(attrs), args, dtypes)

    # Memory

    def address(self, array: ArrayRef, offset: Node) -> Llvm:
        """A constant is added last, so that neighbouring accesses share the rest."""
        rest = nodes.terms(offset)[1]
        pointer = moved(self.function, array.data, self.integer(nodes.linear([(offset, 1)], -rest)))
        return moved(self.function, pointer, rest)

    def guarded(self, pointer: Llvm, condition: Llvm) -> Llvm:
        """A pointer that is safe to use, and the given one if the condition holds."""
        return self.builder.select(condition, pointer, self.function.alloca(I8, 16, align=16))

    def load(self, array: ArrayRef, offset: Node, guard: Node | None = None) -> Any:
        """A vector if the offset or the guard varies, and otherwise a scalar."""
        dtype, strip = array.type.dtype, self.strip
        if strip is None or not self.varies(offset):
            pointer, is_spread = self.address(array, offset), guard and self.varies(guard)
            if guard is None:
                return self.function.load_scalar(dtype, pointer, array.region)
            holds = self.mask(guard) if is_spread else self.scalar(guard)
            is_used = simd.any_lane(self.builder, holds)
            value = self.function.load_scalar(dtype, self.guarded(pointer, is_used))
            return simd.splat(self.builder, value, self.lanes) if is_spread else value
        stride = nodes.slope(offset, self.axis)
        if stride is None:
            return strip.gather(array.data, self.vector(offset), dtype, self.mask(guard))
        pointer = self.address(array, offset)
        return strip.load(pointer, self.integer(stride), dtype, guard and self.vector(guard))

    def store(self, value: Any, array: ArrayRef, offset: Node, guard: Node | None = None) -> None:
        dtype, strip = array.type.dtype, self.strip
        if strip is None:
            pointer, region = self.address(array, offset), array.region
            if guard is not None:
                pointer, region = self.guarded(pointer, self.scalar(guard)), ""
            self.function.store_scalar(dtype, value, pointer, region)
        elif (stride := nodes.slope(offset, self.axis)) is None:
            offsets = self.vector(offset)
            simd.scatter(self.builder, value, array.data, offsets, dtype, self.mask(guard))
        elif guard is None:
            pointer = self.address(array, offset)
            strip.store(value, pointer, self.integer(stride), dtype, array.region)
        else:
            pointer = self.address(array, offset)
            strip.store_where(value, pointer, self.integer(stride), dtype, self.vector(guard))

    def record_field(self, offset: Node, dtype: DType) -> tuple[Node, int, int] | None:
        """If an access steps through small records: their base, their size and its place in one."""
        stride, rest = nodes.slope(offset, self.axis), nodes.terms(offset)[1]
        step, odd = divmod((stride and stride.number) or 0, dtype.itemsize)
        if odd or rest % dtype.itemsize or dtype.kind == "c":
            return None
        is_near = 1 < step <= self.function.target.widest_shuffle
        if not (is_near and Optimisation.INTERLEAVED_ACCESSES.is_on):
            return None
        return nodes.linear([(offset, 1)], -rest), step, rest // dtype.itemsize

    def _load_records(self, wanted: list[Node], strip: Strip) -> None:
        """Loads of the fields of one record share the vectors that are read."""
        groups: dict[tuple[Value, Node, int], dict[int, Node]] = defaultdict(dict)
        for node in (node for node in wanted if node not in self._vectors):
            is_plain = node.kind is Kind.LOAD and not node.guard and self.is_plain(node.args[0])
            if is_plain and (field := self.record_field(node.args[0], node.dtype)):
                groups[node.data, *field[:2]][field[2]] = node
        for (array, _, step), loads in groups.items():
            while loads:
                first = min(loads)
                fields = sorted(place - first for place in loads if place < first + step)
                pointer = self.address(self.operands.sources[array], loads[first].args[0])
                vectors = strip.load_fields(pointer, step, fields, array.dtype)
                for field_offset, vector in zip(fields, vectors, strict=True):
                    self._vectors[loads.pop(first + field_offset)] = vector

    def is_plain(self, offset: Node) -> bool:
        """Whether an offset needs no value that is still to be computed."""
        atoms = [f for atom in nodes.terms(offset)[0] for f in nodes.factors(atom)]
        late = (*COMPUTED, Kind.AXIS)
        return all(atom.kind not in late or atom in self._scalars for atom in atoms)

    # Expressions with loops in them

    def _fold(self, node: Node, is_vector: bool) -> Any:
        (kind, errors), (count, term) = node.data, node.args
        lanes = self.lanes if is_vector else None
        accumulator = Accumulator(self.function, kind, term.dtype, lanes, errors)
        inside = nodes.walk([term], stop=lambda child: not child.axes & FOLD_AXIS.axes)
        iterations = self.integer(count)
        sums: list[Any] = []
        testing = tested_afterwards(self.function, accumulator.variables, sums)
        # Lanes that are off may hold anything, and would make every sum run twice.
        is_deferred = accumulator.may_warn and node.guard is None
        with testing if is_deferred else nullcontext() as accumulator.is_retry:
            with loop(self.function, 0, iterations) as iteration:
                scope = self.inner(FOLD_AXIS, iteration)
                scope.compute(child for child in inside if child.kind not in POLYNOMIALS)
                value = scope.vector if is_vector else scope.scalar
                position = value(FOLD_AXIS) if kind.startswith("arg") else None
                accumulator.take(scope.watch(is_vector, node.guard), value(term), position)
                scope.flush()
            sums.append(accumulator.lanewise())
        return sums[0]

    def _search(self, node: Node, is_vector: bool) -> Llvm:
        array, side = node.data
        key = (self.vector if is_vector else self.scalar)(node.args[0])
        search = Search(self.function, self.operands.sources[array], side, key)
        return search.in_lanes(self.strip) if self.strip and is_vector else search.alone()
