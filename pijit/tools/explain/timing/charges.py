"""Charges each sample to a line of the program, and to one cause.

The line is that of the innermost code of the program's own, native or in CPython, so it includes
the libraries that it calls. The cause may lie further out. A helper that CPython runs only because
its caller is a generator is charged to the generator, since that is what there is to mend.
"""

from __future__ import annotations

import enum
import os
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pijit.driver.journal import Event
from pijit.errors import Location, Reason
from pijit.tools.explain.line_marks import Mark
from pijit.tools.explain.recording import Recording, Unit
from pijit.tools.explain.timing.positions import Position
from pijit.tools.explain.timing.samples import Frame, FunctionName, Sample, Stack
from pijit.tools.run.program import OWN_FOLDER

_DRIVER, _TOOLS = (OWN_FOLDER + name + os.sep for name in ("driver", "tools"))
_HANDING_OVER = (_DRIVER + "exits.py", _DRIVER + "osr.py")
_COMPILING = FunctionName(_DRIVER + "dispatcher.py", "Dispatcher.miss")
_RECORDING = f"{_TOOLS}explain{os.sep}recording.py"
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ", "<string>")
_INSTALLED = f"-packages{os.sep}"
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


class Runner(enum.Enum):
    NATIVE = "native code"
    LIBRARY = "library calls"
    PYTHON = "Python"


class Kind(enum.Enum):
    NATIVE = enum.auto()
    ROUTINE = enum.auto()  # a call of NumPy or SciPy
    BUILTIN = enum.auto()
    EVENT = enum.auto()  # a graph break or a side exit, with what CPython then runs
    GENERATOR = enum.auto()
    NO_GAIN = enum.auto()  # a function of which native code would save too little
    WAITING = enum.auto()  # one that has not yet earned its compile
    WARM_UP = enum.auto()  # CPython's time on a line that was compiled later
    HANDOVER = enum.auto()
    PAUSE = enum.auto()  # a safepoint
    ENTRY = enum.auto()  # guards, and the call itself
    COMPILE = enum.auto()
    RECORDING = enum.auto()  # what the report itself costs


@dataclass(frozen=True)
class Cause:
    """Charges with equal causes are added up. `subject` names a callee or a function."""

    kind: Kind
    subject: str = ""
    event: Event | None = None


@dataclass(frozen=True)
class Charge:
    """`within` is the installed package that the line had called, if any."""

    cause: Cause
    runner: Runner = Runner.PYTHON
    lines: tuple[Location, ...] = ()
    loops: tuple[Location, ...] = ()
    within: str = ""


def _package(file: str) -> str:
    """That of installed code, and nothing for the standard library's."""
    return file.rpartition(_INSTALLED)[2].partition(os.sep)[0] if _INSTALLED in file else ""


class Accountant:
    """For the functions whose compiles these recordings hold."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._positions = {n: p for each in recordings for n, p in each.positions.items()}
        self._units = {name: unit for each in recordings for name, unit in each.units.items()}
        self._built: dict[tuple[str, int], float] = {}
        self._calls: dict[tuple[str, int], Position] = {}
        for compiled in (graph for each in recordings for graph in each.graphs):
            self._calls |= {(p.lines[0].file, p.lines[0].line): p for p in compiled.calls()}
            for line in ((w.file, w.line) for w in compiled.lines if compiled.built_at):
                self._built[line] = min(self._built.get(line, compiled.built_at), compiled.built_at)
        self._files = {name.file for name in self._units} | {file for file, _ in self._built}

    def _is_programs(self, frame: Frame) -> bool:
        """Installed code counts if pijit has tried to compile it."""
        file = frame.where.file
        if frame.is_fake or file.startswith(OWN_FOLDER):
            return False
        return file in self._files or not (file.startswith(_STANDARD) or _INSTALLED in file)

    def _owners(self, stack: Stack) -> Iterator[tuple[int, Frame | Position]]:
        """The program's own code, innermost first, each with the number of frames inside it."""
        position = self._positions.get(stack.position or 0)
        for depth in range(len(stack.frames) + 1):
            if position and depth == stack.above:
                yield depth, position
            if depth < len(stack.frames) and self._is_programs(stack.frames[depth]):
                yield depth, stack.frames[depth]

    def charges(self, samples: Sequence[Sample]) -> list[tuple[Charge, float]]:
        return [(self.charge(sample), sample.seconds) for sample in samples]

    def charge(self, sample: Sample) -> Charge:
        stack = sample.stack
        owners = list(self._owners(stack))
        depth, owner = owners[0] if owners else (len(stack.frames), None)
        inside = [frame for frame in stack.frames[:depth] if not frame.is_fake]
        if overhead := _overhead(stack, inside):
            if overhead is Kind.HANDOVER and isinstance(owner, Frame):
                return Charge(Cause(overhead), lines=(owner.where,))
            return Charge(Cause(overhead))
        if owner is None:
            runner = Runner.PYTHON if stack.position is None else Runner.NATIVE
            return Charge(Cause(Kind.ENTRY), runner)
        callee = next(
            (f for f in reversed(inside) if not f.where.file.startswith(OWN_FOLDER)), None
        )
        library = _package(callee.where.file) if callee else ""
        if isinstance(owner, Position) and stack.is_paused:
            return Charge(Cause(Kind.PAUSE), lines=owner.lines)
        if isinstance(owner, Position):
            runners = {None: Runner.NATIVE, Mark.PYTHON: Runner.PYTHON}
            runner = runners.get(owner.mark, Runner.LIBRARY)
            return Charge(_cause_at(owner), runner, owner.lines, owner.loops, library)
        if stack.position is not None and stack.above <= depth and not inside:
            # Native code that tells no position, such as that of another decorated function.
            return Charge(Cause(Kind.NATIVE), Runner.NATIVE, (owner.where,))
        line = owner.where.file, owner.where.line
        if sample.ended >= self._built.get(line, 0):
            cause = self._why_cpython([each for _, each in owners])
        elif callee and line in self._calls:
            cause = _cause_at(self._calls[line])  # it will take as long once the line is compiled
        else:
            cause = Cause(Kind.WARM_UP)
        runner = Runner.LIBRARY if cause.kind in (Kind.ROUTINE, Kind.BUILTIN) else Runner.PYTHON
        return Charge(cause, runner, (owner.where,), within=library)

    def _why_cpython(self, owners: list[Frame | Position]) -> Cause:
        for owner in owners:
            if isinstance(owner, Position):
                return _cause_at(owner)
            if owner.where.function in _COMPREHENSIONS and owner is not owners[-1]:
                continue
            name = owner.function.qualified.rpartition("<locals>.")[2]
            unit = self._units.get(owner.function)
            if owner.is_generator and owner.where.function != "<genexpr>":
                return Cause(Kind.GENERATOR, subject=name)
            if unit and (event := unit.obstacle()):
                return Cause(Kind.EVENT, event=event)
            if unit and unit.saves_too_little:
                # Native code would have to make the calls on this line too.
                call = self._calls.get((owner.where.file, owner.where.line))
                return _cause_at(call) if call else Cause(Kind.NO_GAIN, subject=name)
            if unit and unit.is_waiting:
                return Cause(Kind.WAITING, subject=name)
        assert isinstance(owner, Frame)
        return Cause(_last_resort(self._units.get(owner.function)), subject=name)


def _last_resort(unit: Unit | None) -> Kind:
    return Kind.NO_GAIN if unit and unit.is_refused else Kind.WAITING


def _cause_at(position: Position) -> Cause:
    where = position.lines[0]
    if position.mark is None:
        return Cause(Kind.NATIVE)
    if position.mark is Mark.PYTHON:
        return Cause(Kind.EVENT, event=Event(Reason.OPAQUE, where, position.callee))
    kind = Kind.ROUTINE if position.mark is Mark.NUMPY else Kind.BUILTIN
    return Cause(kind, position.callee)


def _overhead(stack: Stack, inside: list[Frame]) -> Kind | None:
    """Whether pijit itself was at work, in the frames `inside` the program's innermost."""
    files = [frame.where.file for frame in inside]
    if _RECORDING in files:
        return Kind.RECORDING
    if any(frame.function == _COMPILING for frame in stack.frames):
        return Kind.COMPILE
    if any(file.startswith(_TOOLS) for file in files):
        return Kind.RECORDING
    if not stack.is_whole and any(file.startswith(OWN_FOLDER) for file in files):
        return Kind.COMPILE  # nothing else of pijit's goes so deep
    if not any(file.startswith(_DRIVER) for file in files):
        return None
    is_importing = any(file.startswith("<frozen importlib") for file in files)
    is_exit = any(file in _HANDING_OVER for file in files)
    return Kind.HANDOVER if is_exit and not is_importing else Kind.COMPILE
