"""What instrumented bytecode counts with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Counters(NamedTuple):
    """Objects that resumed code holds as constants.

    It leaves by a back edge only when the truth of the header's test in `loops` says so. It asks
    whether each result is `in` its probe, by its instruction and depth, and so for `arguments`.
    """

    loops: Mapping[int, object]
    results: Mapping[tuple[int, int], Any]
    arguments: Mapping[str, object]
