"""Passes arguments along edges: phis, the hand-over of references, and copies of local arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pijit import abi
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import ArrayRef, Llvm, i64, parts_of
from pijit.codegen.llvm import NULL
from pijit.codegen.stack_allocation import element_count
from pijit.ir.analysis.control_flow import Loop
from pijit.ir.graph import Block, Edge, Value
from pijit.ir.types import Array, Scalar


class Edges:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.function, self.builder = emitter, emitter.function, emitter.builder
        self.ownership, self.placement = emitter.ownership, emitter.placement
        self._starts: dict[Block, Any] = defaultdict(self.function.block)
        # The loop around each block that may run without the GIL.
        self.unlocked: dict[Block, Loop] = {}

    def enter(self, block: Block) -> None:
        """Start a block that some edge has been taken to."""
        self.builder.block = self._starts[block]
        phis = iter(self.builder.block.parameters)
        for parameter in block.parameters:
            self.emitter.values[parameter] = self._assemble(parameter, phis)

    def restart(self, header: Block, scalars: list[Any]) -> None:
        """Start a loop's header again, here, with these values. Its back edges will come here."""
        self._starts[header] = self.function.block()
        self.builder.jump(self._starts[header], *(part for v in scalars for part in parts_of(v)))
        self.enter(header)

    def leave(self, block: Block) -> None:
        if len(block.edges) == 1:
            return self.take(block, block.edges[0])
        ways = [self.function.block() for _ in block.edges]
        self.builder.cbranch(self.emitter.get(block.terminator.operands[0]), *ways)
        for way, edge in zip(ways, block.edges, strict=True):
            self.builder.block = way
            self.take(block, edge)

    def _is_at_home(self, value: Value) -> bool:
        return value in self.placement.local and value not in self.placement.mixed

    def _assemble(self, parameter: Value, parts: Iterator[Llvm]) -> Any:
        if not isinstance(type := parameter.type, Array):
            is_pair = isinstance(type, Scalar) and type.dtype.kind == "c"
            return (next(parts), next(parts)) if is_pair else next(parts)
        if self._is_at_home(parameter):
            owner, data, marks = None, self.emitter.home(parameter), abi.WHOLE
        else:
            owner, data, marks = next(parts), next(parts), next(parts)
        sizes = tuple(next(parts) if size is None else size for size in type.shape)
        strides = self.function.strides(type, sizes, lambda axis: next(parts))
        region = self.placement.regions[parameter]
        offset = 0 if parameter in self.placement.local else None
        return ArrayRef(type, owner, data, sizes, strides, marks, region, offset)

    def _parts(self, parameter: Value, argument: Value) -> list[Llvm]:
        value, type = self.emitter.get(argument), parameter.type
        if not isinstance(type, Array):
            return list(value) if isinstance(value, tuple) else [value]
        if self._is_at_home(parameter):
            return []
        data = value.data
        if argument in self.placement.local and argument is not parameter:
            data = self.emitter.home(parameter) if parameter in self.placement.local else NULL
            if argument in self.placement.mixed:
                data = self.builder.select(self.function.is_null(value.owner), data, value.data)
        sizes = [size for size, n in zip(value.sizes, type.shape, strict=True) if n is None]
        strides = [s for axis, s in enumerate(value.strides) if axis not in type.packed_axes]
        return [value.owner or NULL, data, *map(i64, (value.marks, *sizes, *strides))]

    def take(self, source: Block, edge: Edge) -> None:
        if source in self.unlocked and edge.target not in self.unlocked[source]:
            self.function.hold_gil()
        pairs = list(zip(edge.target.parameters, edge.arguments, strict=True))
        parts = [part for pair in pairs for part in self._parts(*pair)]
        owning = [(p, a) for p, a in pairs if self.ownership.owns(p) and self.ownership.is_used(p)]
        self._copy_home([(p, a) for p, a in owning if a in self.placement.local and a is not p])
        self._hand_over(source, edge, [(p, a) for p, a in owning if not self._is_at_home(p)])
        self.builder.jump(self._starts[edge.target], *parts)

    def _copy_home(self, pairs: list[tuple[Value, Value]]) -> None:
        """The copies happen at once, so a source that is also a target is saved first."""
        copies, targets = [], [parameter for parameter, _ in pairs]
        for parameter, argument in pairs:
            nbytes = element_count(parameter.array) * parameter.dtype.itemsize
            data = self.emitter.get(argument).data
            if argument in targets:
                self.function.copy(saved := self.emitter.stack_memory(argument.array), data, nbytes)
                data = saved
            copies.append((self.emitter.home(parameter), data, nbytes))
        for copy in copies:
            self.function.copy(*copy)

    def _hand_over(self, source: Block, edge: Edge, pairs: list[tuple[Value, Value]]) -> None:
        """A root that dies on the edge gives its reference to a parameter, where it can."""
        emitter, dropped = self.emitter, self.ownership.dropped(source, edge)
        held, moved = {}, []
        for parameter, argument in pairs:
            root, owner = self.ownership.root(argument), owner_of(emitter.get(argument))
            if root and root in dropped and argument not in self.ownership.borrowed:
                dropped.remove(root)
                if root is parameter:
                    continue
                if not self._is_at_home(root):
                    moved.append(root)
            else:
                emitter.retain(owner)
            held[parameter] = owner or NULL
        for root in dropped:
            emitter.drop(root)
        for root in moved:
            if root not in held:
                emitter.hold(root, NULL)
        for parameter, owner in held.items():
            emitter.hold(parameter, owner)
