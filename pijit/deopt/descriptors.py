"""Exit descriptors: frozen data that says how to rebuild the frames at a side exit.

They play the part of LuaJIT's snapshots and HotSpot's scope descriptors. Native code hands over a
tuple of boxed values, and the descriptor says where each belongs:

    total = 0.0                  variables: (7, 9, 4)
    for i in range(n):           locals:    total = Number(7), x = Boxed(4)
        total += x[i]  # exits   stack:     a Mutable, whose heap entry is
                                            Virtual(RANGE_ITERATOR, (Number(9), ...))

A description stands for one object, so two variables that share it are rebuilt as aliases. The
exits of one artifact share their descriptions and the numbering of their variables.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import CodeType
from typing import Any

from pijit.deopt.kinds import ContainerClass, Kind
from pijit.errors import Location, Reason
from pijit.ir.graph import Graph
from pijit.records import dataclass

Variable = int


@dataclass(frozen=True, eq=False)
class Literal:
    value: Any


Operand = Variable | Literal


@dataclass(frozen=True, eq=False)
class Boxed:
    """An object that native code hands over as it is."""

    value: Operand


@dataclass(frozen=True, eq=False)
class Number:
    """It is handed over as a NumPy scalar. `origin` gives the object that it was unboxed from, or
    None at run time if there is none."""

    value: Operand
    is_numpy: Operand
    origin: Operand | None


@dataclass(frozen=True, eq=False)
class Container:
    """A native set, deque or the like, which is handed over as a list or dict of its items."""

    value: Operand
    container_class: ContainerClass


@dataclass(frozen=True, eq=False)
class Virtual:
    """An object that was never allocated, unless it has an `origin` at run time."""

    kind: Kind
    data: Hashable
    parts: tuple[Description, ...]
    origin: Operand | None


@dataclass(frozen=True, eq=False)
class Mutable:
    """A virtual object that may change or contain itself. A heap describes its contents."""


Description = Literal | Boxed | Number | Container | Virtual | Mutable
Heap = Mapping[Mutable, Description]


@dataclass(frozen=True)
class FrameState:
    """One inlined frame. All but the innermost are at the instruction that called the next.

    Such a frame `discards` the result, or pushes it and goes on, or pushes it and `repeats` the
    instruction. Or it `advances` the generator at that position of its stack, in which the next
    frame runs. A recursive function's frame comes after those of its `waiting` calls.
    """

    code: CodeType
    globals: dict[str, Any]
    index: int
    locals: Mapping[str, Description]
    stack: tuple[Description, ...]
    discards: bool
    repeats: bool
    advances: int | None
    waiting: WaitingCalls | None


@dataclass(frozen=True)
class RecursiveCall:
    """A place that calls. Each call from it adds a tuple of its `saved` variables to `records`."""

    frames: tuple[FrameState, ...]
    heap: Heap
    records: Variable | None
    saved: tuple[Variable, ...]


@dataclass(frozen=True)
class WaitingCalls:
    """`numbers` is the list of the unfinished calls, as positions in `places`. The `shared` objects
    are the same at every depth."""

    numbers: Variable
    places: tuple[RecursiveCall, ...]
    shared: tuple[Mutable, ...]


@dataclass(frozen=True)
class ProgramState:
    """The frames, outermost first. `variables` names the values that are handed over, in order.

    `origins` gives the object that a description has been boxed as, on the way to this exit.
    """

    variables: tuple[Variable, ...]
    frames: tuple[FrameState, ...]
    heap: Heap
    origins: Mapping[Description, Operand]


@dataclass(frozen=True)
class ExitDescriptor:
    """`site` names the speculation that failed. An array that was fused away is rematerialised by
    `recipe`, which turns the values that native code gives into those that `state` expects."""

    reason: Reason
    where: Location | None
    site: Hashable
    detail: str
    state: ProgramState
    recipe: Graph | None
