"""Captures a function whole, once for all the calls that its guards admit."""

from __future__ import annotations

from dataclasses import dataclass
from types import FunctionType
from typing import Any

from pijit import declarations, pipeline
from pijit.bytecode.start import Start
from pijit.capture.feedback import Feedback
from pijit.capture.graphs import capture
from pijit.capture.inputs import Inputs
from pijit.capture.tracer import Declined
from pijit.errors import ShardingError
from pijit.ir.graph import Graph
from pijit.ir.types import Array
from pijit.journal import Event, Journal
from pijit.options import Options
from pijit.parallel.trace import Indivisible
from pijit.parallel.unrolling import refuse_effects
from pijit.runtime import _native
from pijit.runtime.locking import compile_lock

_MOST_VARIANTS, _MOST_MISSES = 64, 8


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
    """With `is_chunked`, they serve calls whose arrays need not fit this machine's memory."""

    def __init__(self, function: FunctionType, journal: Journal, is_chunked: bool) -> None:
        self.function, self.journal, self.is_chunked = function, journal, is_chunked
        self.feedback = Feedback()
        self._variants: list[Variant] = []
        self._code = function.__code__

    def find(self, options: Options, arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]]:
        """A variant for the arguments, and the objects that are its graph's inputs."""
        if found := self._fitting(arguments):
            return found
        with compile_lock():
            # Another thread may add a variant meanwhile, or change what a new one rests on.
            for _ in range(_MOST_MISSES):
                if found := self._fitting(arguments):
                    return found
                self._add(options, arguments)
        raise Indivisible("what it reads keeps changing")

    def drop(self, variant: Variant) -> None:
        with compile_lock():
            self._variants = [each for each in self._variants if each is not variant]

    def _fitting(self, arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]] | None:
        """The list is replaced and never changed, so it is read without the lock."""
        for variant in self._variants if self._code is self.function.__code__ else ():
            if (inputs := variant.guards.inputs(arguments)) is not None:
                return variant, inputs
        return None

    def _add(self, options: Options, arguments: tuple[Any, ...]) -> None:
        if self._code is not self.function.__code__:
            self._variants, self._code = [], self.function.__code__
        if self._variants:
            newest = self._variants[0]
            failure = newest.guards.first_failure(arguments)
            self.journal.note_recompile(f"no longer true: {newest.tests[failure or 0]}")
        self._variants = [self._capture(options, arguments), *self._variants[:_MOST_VARIANTS]]

    def _capture(self, options: Options, arguments: tuple[Any, ...]) -> Variant:
        start = Start.of(self.function)

        def configure(inputs: Inputs) -> None:
            declarations.choose_sizes(options, inputs)
            inputs.is_in_one_memory = not self.is_chunked

        try:
            captured = capture(start, arguments, self.feedback, True, configure)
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
        if op.attrs.pop("framed", False):
            op.operands = op.operands[1:]


def _static_sizes(graph: Graph) -> frozenset[int]:
    """The sizes that are the same in every call, and so may be compiled into a stretch."""
    values = [*graph.inputs, *(value for op in graph.ops() for value in op.results)]
    shapes = [value.type.shape for value in values if isinstance(value.type, Array)]
    return frozenset({1, *(size for shape in shapes for size in shape if size is not None)})
