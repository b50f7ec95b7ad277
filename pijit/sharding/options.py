"""The public `Parallel`."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Parallel:
    """How a function is sharded.

    `strategy` gives, for some array parameters, the number of shards on each axis; pijit infers
    the rest, or with no strategy chooses all. `devices` is the number of threads, or of the
    workers' threads if `client` is a `distributed.Client`. They are divided among the `stages`.
    """

    strategy: Mapping[str, Sequence[int]] | None = None
    devices: int | None = None
    stages: int = 1
    client: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.strategy, Mapping | None):
            raise TypeError(
                f"strategy must map parameter names to splits, not be {self.strategy!r}"
            )
        if self.strategy is not None:
            checked = {name: _splits(name, splits) for name, splits in self.strategy.items()}
            object.__setattr__(self, "strategy", checked)
        if self.devices is not None:
            object.__setattr__(self, "devices", _count("devices", self.devices))
        object.__setattr__(self, "stages", _count("stages", self.stages))
        if not (self.client is None or hasattr(self.client, "nthreads")):
            kind = type(self.client).__name__
            raise TypeError(f"client must be a distributed.Client, not {kind}")


def _count(what: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{what} must be at least 1, not {value}")
    return operator.index(value)


def _splits(name: str, splits: Any) -> tuple[int, ...]:
    if not isinstance(splits, tuple | list):
        raise TypeError(f"the strategy for {name!r} must be a tuple of integers, not {splits!r}")
    return tuple(_count(f"a split of {name!r}", count) for count in splits)
