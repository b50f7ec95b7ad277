"""Lets opaque Python read its callers' variables, though native code has no frames.

Such code is called under fake frames (see `runtime/c/callers.c`). The `f_locals` of each is a
`Locals`, which rebuilds the variables from the call's exit descriptor when it is first read. That
is a lazy deoptimisation: native code leaves as soon as the callee returns, and CPython goes on with
the very objects that the callee was shown.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

from pijit.bytecode.decode import decode
from pijit.deopt import resume
from pijit.deopt.descriptors import ExitDescriptor, FrameState, ProgramState, Virtual
from pijit.deopt.fake_frames import ARGUMENT
from pijit.deopt.kinds import REMAINS
from pijit.deopt.materialise import Materialiser, values_of
from pijit.deopt.resume import is_prelude
from pijit.runtime import _native

# From 3.13 on, `f_locals` is a view of the variables and not a copy.
_WRITES_THROUGH = sys.version_info >= (3, 13)


class Inspection:
    """The variables of each of the user's frames, outermost first, and what has made them."""

    def __init__(self, state: ProgramState, values: tuple[Any, ...]) -> None:
        self.materialiser = Materialiser(state, values)
        users = (frame for frame in state.frames if not is_prelude(frame.globals))
        self.variables = [self._variables(frame) for frame in users]
        self.read: set[int] = set()
        self.assigned: list[dict[str, Any]] = [{} for _ in self.variables]

    def write_back(self, frames: Sequence[resume.Frame]) -> None:
        """Give the rebuilt frames what the callee has left in them: assignments, or a copy."""
        users = (frame for frame in frames if not is_prelude(frame.globals))
        for depth, (frame, assigned) in enumerate(zip(users, self.assigned, strict=False)):
            frame.copies_locals = depth in self.read and not _WRITES_THROUGH
            for name, value in assigned.items():
                if name in (*frame.code.co_cellvars, *frame.code.co_freevars):
                    cell = frame.locals.setdefault(name, types.CellType())
                    assert isinstance(cell, types.CellType)
                    cell.cell_contents = value
                elif name in frame.code.co_varnames:
                    frame.locals[name] = value

    def _variables(self, frame: FrameState) -> dict[str, Any]:
        found = {}
        for name in decode(frame.code).slots:
            held = frame.locals.get(name)
            if held is None or (
                isinstance(held, Virtual) and held.kind is REMAINS and not held.data
            ):
                continue
            value = self.materialiser.build(held)
            if name in (*frame.code.co_cellvars, *frame.code.co_freevars):
                value = _contents(value)
            if value is not resume.NULL:
                found[name] = value
        return found


def _contents(cell: Any) -> Any:
    """A cell variable is an ordinary one until its cell is made."""
    try:
        return cell.cell_contents if type(cell) is types.CellType else cell
    except ValueError:
        return resume.NULL


class Locals(_native.Locals, MutableMapping[str, Any]):
    """The `f_locals` of a fake frame."""

    __slots__ = ("_removed",)

    _removed: dict[str, Any]

    @property
    def _variables(self) -> dict[str, Any]:
        self._site.on_read()
        inspection = self._inspection()
        if not inspection:
            return {}
        inspection.read.add(self._depth)
        variables: dict[str, Any] = inspection.variables[self._depth]
        return variables

    def __getitem__(self, name: str) -> Any:
        return self._variables[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == ARGUMENT:
            # Older Pythons copy this in at each `f_locals`, when they refill a real frame's too.
            if removed := getattr(self, "_removed", None):
                self._variables.update(removed)
                removed.clear()
            return
        self._variables[name] = value
        if _WRITES_THROUGH and (inspection := self._inspection()):
            inspection.assigned[self._depth][name] = value

    def __delitem__(self, name: str) -> None:
        if _WRITES_THROUGH:
            raise ValueError("cannot remove local variables from FrameLocalsProxy")
        self._removed = getattr(self, "_removed", {}) | {name: self._variables.pop(name)}

    def clear(self) -> None:
        """Numexpr empties a mapping that has this method, and then reads the frame again."""
        if not _WRITES_THROUGH:
            super().clear()

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return repr(self._variables)

    def __or__(self, other: Any) -> Any:
        return self._variables | other

    def __ror__(self, other: Any) -> Any:
        return other | self._variables

    def copy(self) -> dict[str, Any]:
        return self._variables.copy()


class OpaqueSite(NamedTuple):
    """A place where native code calls opaque Python. C reads the first two fields."""

    links: tuple[tuple[types.CodeType, dict[str, Any]], ...]
    locals_class: type[Locals]
    on_read: Callable[[], None]
    calls_unit: bool  # whether the callee is another part of a split program
    only_reports: bool  # or else prints or logs

    def inspect(self, exit: ExitDescriptor, values: tuple[Any, ...]) -> Inspection:
        return Inspection(exit.state, values_of(exit, values))
