"""Captures a function whole, once for all the calls that its guards admit."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from pijit import declarations, pipeline
from pijit.capture.callsite import is_call_site
from pijit.capture.feedback import Feedback
from pijit.capture.graphs import Start, capture
from pijit.capture.tracer import Declined
from pijit.errors import ShardingError
from pijit.ir.graph import Const, Graph
from pijit.ir.types import Array
from pijit.journal import Event, Journal
from pijit.options import Options
from pijit.parallel.unrolling import refuse_effects
from pijit.runtime import _native

_MOST_VARIANTS = 64


@dataclass(eq=False)
class Variant:
    """`axis` is where automatic mode splits the largest input; `indivisible` says why it cannot."""

    graph: Graph
    guards: _native.Guards
    tests: list[str]
    static_sizes: frozenset[int]
    axis: int | None = None
    indivisible: str | None = None


class Variants:
    def __init__(self, function: FunctionType, journal: Journal) -> None:
        self.function, self.journal = function, journal
        self.feedback = Feedback()
        self._variants: list[Variant] = []
        self._code = function.__code__
        self._lock = threading.RLock()

    def find(self, options: Options, arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]]:
        """A variant for the arguments, and the objects that are its graph's inputs."""
        with self._lock:
            if self._code is not self.function.__code__:
                self._code, self._variants = self.function.__code__, []
            for variant in self._variants:
                if (inputs := variant.guards.inputs(arguments)) is not None:
                    return variant, inputs
            if self._variants:
                newest = self._variants[0]
                failure = newest.guards.first_failure(arguments)
                self.journal.note_recompile(f"no longer true: {newest.tests[failure or 0]}")
            variant = self._capture(options, arguments)
            self._variants = [variant, *self._variants[:_MOST_VARIANTS]]
            inputs = variant.guards.inputs(arguments)
            assert inputs is not None
            return variant, inputs

    def drop(self, variant: Variant) -> None:
        with self._lock:
            self._variants = [each for each in self._variants if each is not variant]

    def _capture(self, options: Options, arguments: tuple[Any, ...]) -> Variant:
        start = Start.of(self.function)
        choose_sizes = functools.partial(declarations.choose_sizes, options)
        try:
            captured = capture(start, arguments, self.feedback, True, choose_sizes)
        except Declined as declined:
            event = Event(declined.reason, declined.where or start.where, declined.detail)
            raise refusal(start.code.co_name, event) from None
        graph, inputs = captured.graph, captured.inputs
        try:
            declarations.guard_declared(options, inputs)
            guards, tests = inputs.guards.finish(), inputs.guards.describe()
            self.journal.stats.compiles += 1
            pipeline.optimise(graph, self.journal.on_capture(captured))
        finally:
            inputs.release()
        refuse_effects(graph)
        _drop_call_sites(graph)
        return Variant(graph, guards, tests, _static_sizes(graph))


def refusal(name: str, event: Event) -> ShardingError:
    return ShardingError(f"{name} cannot be sharded, as all of it must be compiled. {event}")


def _drop_call_sites(graph: Graph) -> None:
    """They hold the user's globals, which must not travel to a worker."""
    for op in graph.ops():
        first = op.operands[0] if op.name == "call_pure" else None
        if isinstance(first, Const) and is_call_site(first.value):
            op.operands = op.operands[1:]


def _static_sizes(graph: Graph) -> frozenset[int]:
    """The sizes that are the same in every call, and so may be compiled into a stretch."""
    values = [*graph.inputs, *(value for op in graph.ops() for value in op.results)]
    shapes = [value.type.shape for value in values if isinstance(value.type, Array)]
    return frozenset({1, *(size for shape in shapes for size in shape if size is not None)})
