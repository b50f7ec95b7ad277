"""Keeps a top-level loop's variables in native code, for as long as nobody can look for them.

A global that a loop assigns must be boxed and stored in each turn. Promotion gives the loop a
second decoded form, with the same instructions at the same indices, in which some globals are
locals:

    LOAD_GLOBAL total; ...; STORE_GLOBAL total    ->    LOAD_LOCAL <total>; ...; STORE_LOCAL <total>

Only native code runs that form. It is given the variables on entry, and every exit puts them back
before CPython goes on in the first form. Meanwhile the module holds stale values, which is sound
if no Python runs and native code does not read them:

- The top level makes no opaque call: each is an exit.
- There is no other thread and no signal handler. Starting either takes an opaque call.
- A graph that may reach the module by another way than a variable's name is refused.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from pijit.bytecode.decode import Decoded, Handler, Step, register
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.start import Start
from pijit.capture import handover
from pijit.capture.graphs import Capture
from pijit.capture.nodes import ObjectNode, ValueNode
from pijit.capture.tracer import Declined
from pijit.compiler import HOT_EXITS, Variant
from pijit.decorator import Jit
from pijit.deopt import resume
from pijit.deopt.fake_frames import call_site
from pijit.errors import Reason
from pijit.ir.graph import Const, Exit
from pijit.journal import Event
from pijit.reentry import FallBack, Miss, Reentry, holding_signals
from pijit.runtime import _native
from pijit.tools.run.budget import Bet, Budget
from pijit.tools.run.metering import MeteredCompiler
from pijit.tools.run.mortality import death_is_seen
from pijit.tools.run.toplevel import LoopFunction

if TYPE_CHECKING:
    from pijit.deopt.resume_code import Reenter

_PROMOTED = {Opcode.LOAD_GLOBAL: Opcode.LOAD_LOCAL, Opcode.STORE_GLOBAL: Opcode.STORE_LOCAL}
_END = "that ends the loop"
# What follows a graph break is compiled if CPython takes this long to finish the turn, and this
# share of the time that native code took.
_SLOW_SECONDS, _SLOW_SHARE = 150e-6, 0.25
# If so many entries in a row are this brief on average, they save less than their exits cost.
_ENTRIES_PER_REVIEW, _BRIEF_SECONDS = 500, 25e-6


def _local(name: str) -> str:
    return f"<{name}>"


def promoted(plain: Decoded, names: tuple[str, ...]) -> Decoded:
    """The form in which these globals are locals. A handler that reads them all, as a `finally`
    would, keeps them in every snapshot. The way on to the rest of the script is an exit."""
    instructions = []
    for each in plain.instructions:
        if each.opcode in _PROMOTED and each.arg in names:
            each = replace(each, opcode=_PROMOTED[each.opcode], arg=_local(each.arg))
        elif each.opcode is Opcode.LOAD_CONST and type(each.arg) is _native.Continue:
            each = replace(each, opcode=Opcode.UNSUPPORTED, arg=_END)
        instructions.append(replace(each, handled=True))
    handler, line = Handler(len(instructions), 0, False), plain.code.co_firstlineno
    reads = [Instruction(Opcode.LOAD_LOCAL, _local(name), line) for name in names]
    reads.append(Instruction(Opcode.RAISE, None, line))
    steps = [replace(step, handler=step.handler or handler) for step in plain.steps]
    steps += [Step(())] * len(reads)
    variables = (*plain.code.co_varnames, *map(_local, names))
    code = plain.code.replace(co_varnames=variables, co_nlocals=len(variables))
    return replace(plain, code=code, instructions=(*instructions, *reads), steps=tuple(steps))


def _nobody_else_runs() -> bool:
    """`signal.getsignal` would take a hundred times as long, making an enum of each answer."""
    handlers = map(_signal.getsignal, range(1, _signal.NSIG))
    is_default = (each is _signal.default_int_handler or not callable(each) for each in handlers)
    return _native.is_only_thread() and all(is_default)


def _is_unknown_namespace(node: ValueNode | None) -> bool:
    """Whether it is a module or dict that no guard has seen, and so may be the script's."""
    if not isinstance(node, ObjectNode):
        return False
    return node.cls is ModuleType or (node.cls is dict and node.source is None)


def _sees_stale_values(captured: Capture, scope: dict[str, Any], names: tuple[str, ...]) -> bool:
    """Whether the graph, with all that it has inlined, may use the module's own variables."""
    for kind, _, objects in captured.inputs.guards.steps():
        if kind == "global" and objects[1] is scope and objects[0] in names:
            return True
        if any(type(each) is ModuleType and vars(each) is scope for each in objects):
            return True
    for op in captured.graph.ops():
        if op.name == "recheck":  # it follows a call that may have run a finaliser
            return True
        constants = [each.value for each in op.operands[:2] if isinstance(each, Const)]
        if len(constants) == 2 and constants[0] is scope and constants[1] in names:
            return True
    if any(source.example is scope for source in captured.inputs.sources.values()):
        return True
    nodes = (node for fact in captured.facts for node in (*fact.inputs, fact.node))
    return any(map(_is_unknown_namespace, nodes))


class _Visible(Reentry):
    """An entry beneath a frame of the script's, for a signal handler or another thread to find."""

    def __init__(self, start: Start, miss: Miss, fall_back: FallBack) -> None:
        super().__init__(start, miss, fall_back)
        site = call_site([(start.code, start.globals, start.code.co_firstlineno)])
        table = functools.partial(site, self.table)
        self.enter = holding_signals(handover.taking_apart(table, self._count))


@dataclass
class _Visits:
    """The time that the loop spends on each side of its entries and exits."""

    changed_at: float = field(default_factory=time.perf_counter)
    last_in_cpython: float = 0.0
    last_in_native_code: float = 0.0
    recent_in_native_code: float = 0.0
    count: int = 0
    are_worthwhile: bool = True

    def note_entry(self) -> None:
        self.last_in_cpython = self._lap()
        self.count += 1
        if self.count % _ENTRIES_PER_REVIEW == 0:
            self.are_worthwhile = self.recent_in_native_code > _ENTRIES_PER_REVIEW * _BRIEF_SECONDS
            self.recent_in_native_code = 0.0

    def note_exit(self) -> None:
        self.last_in_native_code = self._lap()
        self.recent_in_native_code += self.last_in_native_code

    @property
    def cpython_is_slow(self) -> bool:
        return self.last_in_cpython > max(_SLOW_SECONDS, _SLOW_SHARE * self.last_in_native_code)

    def _lap(self) -> float:
        before, self.changed_at = self.changed_at, time.perf_counter()
        return self.changed_at - before


class LoopCompiler(MeteredCompiler):
    """Serves one top-level loop, in its plain form and in a promoted one for each set of names."""

    def __init__(
        self, loop: LoopFunction, compiled: Jit[..., Any], budget: Budget, bet: Bet
    ) -> None:
        super().__init__(compiled, budget, bet)
        self._plain, self._scope = loop.decoded, loop.function.__globals__
        self._private = loop.private
        self._forms: dict[tuple[str, ...], Decoded] = {}
        self._visits = _Visits()
        self._followed: set[tuple[int, int]] = set()
        # No capture is to be repeated in the hope of an opaque call.
        self.feedback.calls_opaque = True
        register(self._plain)

    def _promoted_in(self, code: CodeType) -> tuple[str, ...]:
        return next((names for names, form in self._forms.items() if form.code is code), ())

    def _promotable(self) -> tuple[str, ...]:
        """The module keeps a variable's first value until the next exit, so that must not show."""
        if not (self._private and _nobody_else_runs()):
            return ()
        bound = (name for name in self._private if name in self._scope)
        return tuple(name for name in bound if not death_is_seen(self._scope[name]))

    def reenter(
        self,
        code: CodeType,
        table: dict[str, Any],
        index: int,
        names: tuple[str, ...],
        nulls: tuple[bool, ...],
    ) -> Callable[..., Any]:
        if code is not self._plain.code:
            return super().reenter(code, table, index, names, nulls)

        @holding_signals
        def enter(*values: Any) -> _native.Continue:
            self._visits.note_entry()
            chosen = self._promotable()
            entry = self._entry(chosen, index, names, nulls)
            return _native.Continue(entry.enter, (*(table[name] for name in chosen), *values))

        return enter

    def _entry(
        self, chosen: tuple[str, ...], index: int, names: tuple[str, ...], nulls: tuple[bool, ...]
    ) -> Reentry:
        if chosen and chosen not in self._forms:
            register(self._forms.setdefault(chosen, promoted(self._plain, chosen)))
        if (key := (chosen, index, names, nulls)) not in self._entries:
            code = self._forms.get(chosen, self._plain).code
            start = Start(code, self._scope, index, (*map(_local, chosen), *names), nulls)
            kind = Reentry if chosen else _Visible
            self._entries[key] = kind(start, self.miss, self._fall_back)
        return self._entries[key]

    def _fall_back(self, frames: list[resume.Frame]) -> _native.Continue:
        if self._promoted_in(frames[0].code) and not self._private:
            frames[0].stays = False  # promotion was refused, and the plain form has yet to be tried
        return self._resume(frames, None, self.reenter)

    def _resume(
        self, frames: list[resume.Frame], error: BaseException | None, reenter: Reenter | None
    ) -> _native.Continue:
        if names := self._promoted_in(frames[0].code):
            frames[0].code = self._plain.code
            for name in names:
                self._scope[name] = frames[0].locals.pop(_local(name))
        return super()._resume(frames, error, reenter if self._visits.are_worthwhile else None)

    def _on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        self._visits.note_exit()
        return super()._on_exit(variant, raw, arguments)

    def _capture(self, start: Start, arguments: tuple[Any, ...]) -> Capture:
        captured = super()._capture(start, arguments)
        names = self._promoted_in(start.code)
        if names and _sees_stale_values(captured, self._scope, names):
            captured.inputs.release()
            self._private = ()
            raise Declined(Reason.FRAME, "the script's variables must stay in its module")
        return captured

    def _learn(self, variant: Variant, exit: Exit, values: tuple[Any, ...], count: int) -> bool:
        """Compiled again, the top level would still exit for an opaque call."""
        return exit.reason is not Reason.OPAQUE and super()._learn(variant, exit, values, count)

    def _after_break(self, variant: Variant, frame: resume.Frame, count: int) -> None:
        if count >= HOT_EXITS and self._visits.cpython_is_slow:
            self._followed.add((id(frame.code), frame.index))
        if (id(frame.code), frame.index) in self._followed:
            super()._after_break(variant, frame, count)

    def _repays(self, captured: Capture, start: Start) -> bool:
        """A graph that soon breaks is still the way to the code after its break."""
        return bool(captured.exits(Reason.OPAQUE)) or super()._repays(captured, start)

    def _retire_unless_others_gain(self, variant: Variant) -> None:
        """The visits are timed instead."""

    def _refuse(self, event: Event) -> None:
        if not event.detail.endswith(_END):
            super()._refuse(event)

    @property
    def has_failed(self) -> bool:
        return not self._visits.are_worthwhile or super().has_failed
