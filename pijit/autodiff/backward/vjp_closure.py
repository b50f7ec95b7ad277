"""Lets a backward graph run after the forward one has returned, as the pullback of `vjp` must."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pijit.autodiff.backward.transposition import Backward
from pijit.ir.analysis.aliases import field_types, is_container
from pijit.ir.edit import copy_graph
from pijit.ir.graph import Graph, Value
from pijit.ir.terms import Emitter, is_array
from pijit.ir.types import OBJECT, Type
from pijit.records import dataclass


@dataclass(frozen=True, eq=False)
class _Suspender:
    """Called by the forward run with its residuals. The graph is compiled when first needed."""

    graph: Graph
    compile: Callable[[Graph], Callable[..., Sequence[Any]]]
    __name__ = "vjp"

    @functools.cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        return self.compile(self.graph)

    def __call__(self, *residuals: Any) -> Callable[..., Sequence[Any]]:
        return lambda *cotangents: self.run(*cotangents, *residuals)


def suspend(emitter: Emitter, backward: Backward, compile: Callable[[Graph], Any]) -> Value:
    """Emit an object that takes the outputs' cotangents, and gives the inputs'."""
    boxed = []
    for value in backward.residuals:
        if is_container(value):
            boxed.append(emitter.value("box", value, copy=True))
        else:
            # The caller may write to its arrays before it pulls back.
            is_exposed = is_array(value) and value not in backward.shadows
            boxed.append(emitter.boxed(emitter.wrap(value).copy() if is_exposed else value))
    return emitter.call(_Suspender(_taking_objects(backward.graph), compile), *boxed)


def _taking_objects(backward: Graph) -> Graph:
    """The same graph, which takes its tapes as Python lists."""
    emitter, given = Emitter(Graph(backward.name)), {}
    for value in backward.inputs:
        given[value] = emitter.input(OBJECT if is_container(value) else value.type)
    for value in filter(is_container, backward.inputs):
        items, given[value] = given[value], emitter.value("list_new", type=value.type)
        with emitter.repeat(0, emitter.term("object_length", items)) as at:
            item = emitter.term("object_item", items, at)
            fields = [
                _unboxed(emitter, emitter.term("object_item", item, position).value, type)
                for position, type in enumerate(field_types(value))
            ]
            emitter.emit("list_append", given[value], *fields)
    emitter.jump(copy_graph(backward, given)[0])
    return emitter.graph


def _unboxed(emitter: Emitter, value: Value, type: Type) -> Value:
    return value if type == OBJECT else emitter.unboxed(value, type).value
