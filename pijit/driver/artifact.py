"""What one compile gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from pijit.deopt.descriptors import ExitDescriptor
from pijit.profiling.profile import Assumption
from pijit.runtime.guards import GuardProgram

Code = TypeVar("Code")


@dataclass(frozen=True)
class Artifact(Generic[Code]):
    """Frozen data, which holds no ValueNode or other working state of the compiler's.

    `code` serves the calls that `guards` admit, and is None if CPython would be as fast. It names
    an exit by its position in `exits`. `assumptions` are the speculations that a later compile
    could do without. `saving` guesses the nanoseconds gained per call. Code that `observes` meets
    objects of unknown type, and tells the profile what they are.
    """

    guards: GuardProgram
    code: Code | None
    exits: tuple[ExitDescriptor, ...]
    assumptions: frozenset[Assumption]
    saving: float
    observes: bool
