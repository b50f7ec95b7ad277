"""The compiled backward half of a `vjp`, which is called after the forward half has returned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Location, Reason
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.runtime import _native
from pijit.runtime.engine import MachineCode

Failure = tuple[Reason, Location | None, str]


class Pullback:
    """It has `count` results, and one of the `failures` for each exit."""

    def __init__(self, code: MachineCode, count: int, failures: tuple[Failure, ...]) -> None:
        self._code, self._count, self._failures = code, count, failures
        self._executable = code.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pullback, (self._code, self._count, self._failures)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        result = self._executable(*inputs)
        if isinstance(result, _native.Exit):
            raise_if_underivable(*self._failures[result.number], result.error)
        return (result,) if self._count == 1 else result or ()
