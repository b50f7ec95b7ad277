"""A nest's iteration space as an array, and the views that hold an element for each iteration."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pijit.ir.analysis.induction import Induction
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Array
from pijit.passes.vectorise.dependences import Access, NestSlopes
from pijit.passes.vectorise.nests import Nest


class Space(Builder):
    """Builds the blocks that take the nest's place, which run only if the nest is entered.

    Level `levels[k]` of the nest is axis k of every array, and its index always rises along it.
    """

    def __init__(
        self, nest: Nest, slopes: NestSlopes, levels: list[int], may_reorder: bool
    ) -> None:
        super().__init__(Graph("vectorised"))
        self.may_reorder = may_reorder
        self.nest, self.slopes, self.levels = nest, slopes, levels
        self._views: dict[Access, Value | None] = {}
        self.where = nest.outer.header.terminator.where
        self.counts = [self._count(induction) for induction in nest.inductions]
        self._origins = {
            induction.index: self._least(induction, count)
            for induction, count in zip(nest.inductions, self.counts, strict=True)
        }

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
        return self.value(name, *operands, **attrs)

    def _count(self, induction: Induction) -> Value:
        start, limit, step = induction.start, induction.limit, induction.step
        span = self.value("subtract", *((limit, start) if step > 0 else (start, limit)))
        if abs(step) == 1:
            return self.value("add", span, constant(int(induction.inclusive)))
        last = self.value("subtract", span, constant(int(not induction.inclusive)))
        return self.value("add", self.value("floor_divide", last, constant(abs(step))), constant(1))

    def _least(self, induction: Induction, count: Value) -> Value:
        if induction.step > 0:
            return induction.start
        steps = self.value("subtract", count, constant(1))
        moved = self.value("multiply", steps, constant(induction.step))
        return self.value("add", induction.start, moved)

    def _at_origin(self, index: Value) -> Value:
        if self.nest.is_invariant(index):
            return index
        if index not in self._origins:
            assert index.op is not None
            operands = map(self._at_origin, index.op.operands)
            self._origins[index] = self.value(index.op.name, *operands)
        return self._origins[index]

    def spread(self, value: Value, levels: list[int] | None = None) -> Value:
        """An array of the whole space, from a scalar or an array whose axes are these levels."""
        sizes = [self.counts[level] for level in self.levels]
        if not isinstance(value.type, Array):
            return self.value("full", value, *sizes)
        if levels is None or levels == self.levels:
            return value
        axes = sorted(range(len(levels)), key=lambda axis: self.levels.index(levels[axis]))
        if axes != sorted(axes):
            value = self.value("transpose", value, axes=tuple(axes))
        if len(levels) == len(self.levels):
            return value
        places = tuple(sorted(map(self.levels.index, levels)))
        return self.value("broadcast", value, *sizes, axes=places)

    def indices(self, level: int) -> Value:
        induction = self.nest.inductions[level]
        values = self.value("iota", self.counts[level])
        if abs(induction.step) > 1:
            values = self.value("multiply", values, constant(abs(induction.step)))
        return self.spread(self.value("add", values, self._origins[induction.index]), [level])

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
            return self.value("load", access.array, *origins)
        view = access.array
        for axis, move in reversed(list(enumerate(moves))):
            if move is None:
                view = self.value("index", view, origins[axis], axis=axis)
            else:
                level, slope = move
                step = constant(slope * abs(self.nest.inductions[level].step))
                view = self.value("slice", view, origins[axis], self.counts[level], step, axis=axis)
        return self.spread(view, [move[0] for move in moves if move])
