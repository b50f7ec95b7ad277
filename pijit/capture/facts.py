"""ConstantInfo: what is known about a value at the opcode that produced it."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class _Unknown:
    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _Unknown()


@dataclass(frozen=True)
class ConstantInfo:
    """Facts that hold on every run that the guards admit. `type` is exact, never a base class.

    A `value` that is mutable, such as `os.environ`, is known by identity and says nothing of its
    contents. In `attrs`, a size of None is not known.
    """

    type: type | None = None
    value: Any = UNKNOWN
    len: int | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        known = {"type": self.type and self.type.__name__, "len": self.len, **self.attrs}
        if self.value is not UNKNOWN:
            # The repr of any other class could run the user's code.
            plain = type(self.value) in (bool, int, float, complex, str, bytes, tuple, type(None))
            known["value"] = reprlib.repr(self.value) if plain else "known"
        return " ".join(f"{name}={fact}" for name, fact in known.items() if fact is not None)
