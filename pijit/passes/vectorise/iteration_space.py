"""A nest's iteration space as an array, and the views that hold an element for each iteration."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pijit.errors import Location
from pijit.ir.analysis.induction import Induction
from pijit.ir.builder import constant, fold
from pijit.ir.edit import make
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.types import Array
from pijit.passes.vectorise.dependences import Access, NestSlopes
from pijit.passes.vectorise.nests import Nest


class Space:
    """Emits ops into the blocks from `entry` to `block`, which run only if the nest is entered.

    Level `levels[k]` of the nest is axis k of every array, and its index always rises along it.
    """

    def __init__(self, nest: Nest, slopes: NestSlopes, levels: list[int]) -> None:
        self.nest, self.slopes, self.levels = nest, slopes, levels
        self.entry = self.block = Block()
        self._views: dict[Access, Value | None] = {}
        self.where: Location | None = nest.outer.header.terminator.where
        self.counts = [self._count(induction) for induction in nest.inductions]
        self._origins = {
            induction.index: self._least(induction, count)
            for induction, count in zip(nest.inductions, self.counts, strict=True)
        }

    def emit(self, name: str, /, *operands: Value, **attrs: Any) -> Value:
        return fold(name, operands, attrs) or self.add(name, *operands, **attrs).result

    def add(self, name: str, /, *operands: Value, **attrs: Any) -> Op:
        self.block.ops.append(op := make(name, *operands, where=self.where, **attrs))
        return op

    def end_block(self, *edges: Edge, condition: Value | None = None) -> None:
        self.add("branch" if condition else "jump", *([condition] if condition else []))
        self.block.edges = list(edges)

    def bind(self, index: Value, value: Value) -> None:
        self._origins[index] = value

    @contextlib.contextmanager
    def iteration(self, index: Value, value: Value) -> Iterator[None]:
        """Give a serial loop's index its value, and afterwards forget all that followed from it."""
        origins, views = dict(self._origins), dict(self._views)
        self.bind(index, value)
        yield
        self._origins, self._views = origins, views

    def apply(self, name: str, /, *operands: Value, **attrs: Any) -> Value:
        """An elementwise op on scalars and arrays of this space."""
        if any(isinstance(value.type, Array) for value in operands):
            attrs["order"] = tuple(range(len(self.levels)))
        return self.emit(name, *operands, **attrs)

    def _count(self, induction: Induction) -> Value:
        start, limit, step = induction.start, induction.limit, induction.step
        span = self.emit("subtract", *((limit, start) if step > 0 else (start, limit)))
        if abs(step) == 1:
            return self.emit("add", span, constant(int(induction.inclusive)))
        last = self.emit("subtract", span, constant(int(not induction.inclusive)))
        return self.emit("add", self.emit("floor_divide", last, constant(abs(step))), constant(1))

    def _least(self, induction: Induction, count: Value) -> Value:
        if induction.step > 0:
            return induction.start
        steps = self.emit("subtract", count, constant(1))
        moved = self.emit("multiply", steps, constant(induction.step))
        return self.emit("add", induction.start, moved)

    def _at_origin(self, index: Value) -> Value:
        if self.nest.is_invariant(index):
            return index
        if index not in self._origins:
            assert index.op is not None
            operands = map(self._at_origin, index.op.operands)
            self._origins[index] = self.emit(index.op.name, *operands)
        return self._origins[index]

    def spread(self, value: Value, levels: list[int] | None = None) -> Value:
        """An array of the whole space, from a scalar or an array whose axes are these levels."""
        sizes = [self.counts[level] for level in self.levels]
        if not isinstance(value.type, Array):
            return self.emit("full", value, *sizes)
        if levels is None or levels == self.levels:
            return value
        axes = sorted(range(len(levels)), key=lambda axis: self.levels.index(levels[axis]))
        if axes != sorted(axes):
            value = self.emit("transpose", value, axes=tuple(axes))
        if len(levels) == len(self.levels):
            return value
        places = tuple(sorted(map(self.levels.index, levels)))
        return self.emit("broadcast", value, *sizes, axes=places)

    def indices(self, level: int) -> Value:
        induction = self.nest.inductions[level]
        values = self.emit("iota", self.counts[level])
        if abs(induction.step) > 1:
            values = self.emit("multiply", values, constant(abs(induction.step)))
        return self.spread(self.emit("add", values, self._origins[induction.index]), [level])

    def view(self, access: Access) -> Value | None:
        """The accessed elements, if they are evenly spaced. Those that never move are a scalar."""
        if access not in self._views:
            self._views[access] = self._view(access)
        return self._views[access]

    def _view(self, access: Access) -> Value | None:
        if (moves := self.slopes.strides(access)) is None:
            return None
        origins = [self._at_origin(index) for index in access.indices]
        if not any(moves):
            return self.emit("load", access.array, *origins)
        view = access.array
        for axis, move in reversed(list(enumerate(moves))):
            if move is None:
                view = self.emit("index", view, origins[axis], axis=axis)
            else:
                level, slope = move
                step = constant(slope * abs(self.nest.inductions[level].step))
                view = self.emit("slice", view, origins[axis], self.counts[level], step, axis=axis)
        return self.spread(view, [move[0] for move in moves if move])
