"""What the library asks of capture, and how it declines."""

from __future__ import annotations

from typing import Any, Protocol

from pijit.errors import Reason
from pijit.ir.builder import Builder
from pijit.ir.graph import Exit, Value


class Unsupported(Exception):  # noqa: N818
    """The library has no generated form for this call, so Python is called for it.

    Capture drops every op that the rule had emitted.
    """


class WillRaise(Exception):  # noqa: N818
    """The call raises whatever the data, so CPython takes over and raises it."""


class Undecided(Exception):  # noqa: N818
    """The outcome's type depends on a bool value. Capture branches on it and asks again twice."""

    def __init__(self, condition: Value) -> None:
        self.condition = condition


class Context(Protocol):
    """The place in a capture at which a rule emits its ops."""

    @property
    def builder(self) -> Builder: ...

    @property
    def is_differentiating(self) -> bool:
        """Whether a derivative will be taken of the ops."""

    @property
    def is_in_surrogate(self) -> bool:
        """Whether the ops give only a derivative, for a value that the library itself computes."""

    @property
    def is_vectorized(self) -> bool:
        """Whether the code runs under `np.vectorize`, which warns of Python's arithmetic too."""

    def exit(self, reason: Reason) -> Exit:
        """An exit to before the call. A rule makes all its checks before it writes anything."""

    def decided(self, condition: Value) -> bool | None:
        """The value of a bool, if it is constant or this path branched on it after `Undecided`."""

    def specialise(self, number: Value) -> Any | None:
        """Fix a scalar input to its present value, behind a guard, and give it as a Python number.

        Gives None for a computed value, or for an input that has been seen to change.
        """

    def has_failed(self, reason: Reason) -> bool:
        """Whether exits for this reason were hot here, so that the speculation must go."""


def decide(context: Context, condition: Value) -> bool:
    """The value of a bool on this path. If that is not yet known, capture branches on it."""
    if (known := context.decided(condition)) is None:
        raise Undecided(condition)
    return known
