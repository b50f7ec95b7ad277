"""Calls a function again and again, each time on a fresh copy of its arguments, and times it."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pijit.errors import Error
from pijit.tools.explain.timing.samples import Sample, Sampler, call

ROUND_SECONDS = 0.25


@dataclass
class Rounds:
    """`result` is that of the last call. `elapsed` includes the copying."""

    times: list[float] = field(default_factory=list)
    sampler: Sampler = field(default_factory=Sampler)
    elapsed: float = 0
    result: Any = None

    @property
    def samples(self) -> list[Sample]:
        return self.sampler.samples

    @property
    def seconds(self) -> float:
        """The lower quartile, since a busy machine only ever makes a call slower."""
        return sorted(self.times)[len(self.times) // 4]

    def add(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """One round has at least one call."""

        def repeat() -> None:
            began = ended = time.perf_counter()
            while ended - began < ROUND_SECONDS:
                self.result, fresh = None, _copied((args, kwargs))
                called = time.perf_counter()
                self.result = call(function, *fresh)
                ended = time.perf_counter()
                self.times.append(ended - called)
            self.elapsed += ended - began

        self.sampler.run(repeat)


def _copied(arguments: Any) -> Any:
    try:
        return copy.deepcopy(arguments)
    except Exception as error:
        raise Error(
            f"pijit.profile gives each call a copy of the arguments, and cannot make one: {error}."
            " If the calls may share an argument, pass it from a lambda"
        ) from error
