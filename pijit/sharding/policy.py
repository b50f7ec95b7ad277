"""The policy for a sharded function, whose variants are whole graphs and not machine code."""

from __future__ import annotations

import math
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from pijit.bytecode.start import Start
from pijit.capture.entry import Capture
from pijit.capture.guards.inputs import Inputs
from pijit.driver import pipeline
from pijit.driver.artifact import Estimate
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.journal import Event, Journal
from pijit.driver.options import Options
from pijit.driver.policy import Built, Policy
from pijit.driver.variants import Variant
from pijit.errors import ShardingError
from pijit.ir.graph import Graph
from pijit.ir.types import Array
from pijit.passes.outlining import drop_call_marks
from pijit.profiling.profile import Profile
from pijit.runtime import _native
from pijit.runtime.locking import compile_lock
from pijit.sharding.graph.partial_eval import refuse_effects
from pijit.sharding.graph.trace import Indivisible

_MOST_VARIANTS, _MOST_MISSES = 64, 8


@dataclass(eq=False)
class Program:
    """`axis` is where automatic mode splits the largest input; `indivisible` says why it cannot.

    The `static_sizes` are the same in every call, and so may be compiled into a segment.
    """

    graph: Graph
    static_sizes: frozenset[int]
    axis: int | None = None
    indivisible: str | None = None


class _ShardingPolicy(Policy):
    tolerates_faults, evicts, follows_error_mode = False, True, False

    def __init__(self, name: str, journal: Journal, is_chunked: bool) -> None:
        super().__init__(Options(), journal)
        self._name, self._is_chunked = name, is_chunked
        self.is_whole, self.most_variants, self.most_compiles = True, _MOST_VARIANTS, math.inf
        self.is_tiered = False

    @property
    def uses_cache(self) -> bool:
        return False

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        return True

    def report(self, event: Event, site: object = None) -> None:
        raise ShardingError(
            f"{self._name} cannot be sharded, as all of it must be compiled. {event}"
        ) from None

    def configure(self, inputs: Inputs) -> None:
        super().configure(inputs)
        inputs.is_in_one_memory = not self._is_chunked
        inputs.opens_wrappers = False

    def repays(self, estimate: Estimate, start: Start) -> bool:
        return True

    def build(self, captured: Capture, profile: Profile) -> Built:
        captured.graph.likely_sizes = {}  # each call is planned with its own
        drop_call_marks(captured.graph)  # each op is split by itself
        pipeline.optimise(graph := captured.graph, self.journal.watcher(captured))
        refuse_effects(graph)
        for op in graph.ops():
            # Fake frames hold the user's globals, which must not travel to a worker.
            if op.attrs.pop("framed", False):
                op.operands = op.operands[1:]
        return graph, ()

    def load(self, code: Graph) -> Program:
        values = [*code.inputs, *(value for op in code.ops() for value in op.results)]
        shapes = [value.type.shape for value in values if isinstance(value.type, Array)]
        sizes = {size for shape in shapes for size in shape if size is not None}
        return Program(code, frozenset({1, *sizes}))


class Variants:
    """With `is_chunked`, they serve calls whose arrays need not fit this machine's memory.

    It is its dispatcher's table, and runs the guards from Python.
    """

    def __init__(self, function: FunctionType, journal: Journal, is_chunked: bool) -> None:
        self.dispatcher = Dispatcher(_ShardingPolicy(function.__name__, journal, is_chunked))
        self._function, self._code = function, function.__code__

    def add(self, *variant: object) -> None:
        """The dispatcher's own list is enough."""

    def remove(self, guards: _native.Guards) -> None:
        """The dispatcher's own list is enough."""

    def find(self, options: Options, arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]]:
        """A variant for the arguments, and the objects that are its graph's inputs."""
        if found := self._fitting(arguments):
            return found
        with compile_lock():
            if self._code is not self._function.__code__:
                self.dispatcher.variants.clear()
                self._code = self._function.__code__
            self.dispatcher.policy.options = options
            # Another thread may add a variant meanwhile, or change what a new one rests on.
            for _ in range(_MOST_MISSES):
                if found := self._fitting(arguments):
                    return found
                self.dispatcher.miss(self, Start.of(self._function), arguments)
        raise Indivisible("what it reads keeps changing")

    def _fitting(self, arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]] | None:
        if self._code is self._function.__code__:
            for variant in self.dispatcher.variants[::-1]:
                if (inputs := variant.guards.inputs(arguments)) is not None:
                    return variant, inputs
        return None
