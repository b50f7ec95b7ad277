"""Keeps a top-level loop's variables in native code, for as long as nobody can look for them.

A global that a loop assigns must be boxed and stored in each iteration. Promotion gives the loop a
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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType, ModuleType
from typing import Any

from pijit.bytecode.decode import Decoded, Handler, Step, decode, register
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.start import Start
from pijit.capture.entry import Capture
from pijit.capture.tracer import Declined
from pijit.capture.values.nodes import ObjectNode, ValueNode
from pijit.deopt import resume
from pijit.driver.artifact import Artifact, Estimate
from pijit.driver.function import Jit
from pijit.driver.journal import Event
from pijit.driver.osr import OsrEntry, holding_signals
from pijit.driver.variants import Variant
from pijit.errors import Reason
from pijit.ir.graph import Const
from pijit.profiling.learning import HOT_EXITS, TakenExit
from pijit.profiling.profile import Profile, Speculation
from pijit.runtime import _native
from pijit.tools.run.budget import RunBudget
from pijit.tools.run.mortality import death_is_seen
from pijit.tools.run.policy import RunPolicy
from pijit.tools.run.toplevel import LoopFunction

_PROMOTED = {Opcode.LOAD_GLOBAL: Opcode.LOAD_LOCAL, Opcode.STORE_GLOBAL: Opcode.STORE_LOCAL}
# What follows a graph break is compiled if CPython takes this long to finish the iteration, and
# this share of the time that native code took.
_SLOW_SECONDS, _SLOW_SHARE = 150e-6, 0.25
# If so many entries in a row are this brief on average, they save less than their exits cost.
_ENTRIES_PER_REVIEW, _BRIEF_SECONDS = 500, 25e-6


def _local(name: str) -> str:
    return f"<{name}>"


def _is_end(step: Instruction) -> bool:
    return step.opcode is Opcode.LOAD_CONST and type(step.arg) is _native.Continue


def promoted(plain: Decoded, names: tuple[str, ...]) -> Decoded:
    """The form in which these globals are locals. A handler that reads them all, as a `finally`
    would, keeps them in every snapshot. The way on to the rest of the script is an exit."""
    instructions = []
    for each in plain.instructions:
        if each.opcode in _PROMOTED and each.arg in names:
            each = replace(each, opcode=_PROMOTED[each.opcode], arg=_local(each.arg))
        elif _is_end(each):
            each = replace(each, opcode=Opcode.UNSUPPORTED, arg="that ends the loop")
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


class LoopPolicy(RunPolicy):
    """Serves one top-level loop, in its plain form and in a promoted one for each set of names."""

    # No capture is to be repeated in the hope of an opaque call.
    refuted = (Speculation.NO_OPAQUE_CALL,)

    def __init__(self, loop: LoopFunction, compiled: Jit[..., Any], budget: RunBudget) -> None:
        super().__init__(compiled, budget)
        self.retires = False  # the visits are timed instead
        self._plain, self._scope = loop.decoded, loop.function.__globals__
        self._private = loop.private
        self._forms: dict[tuple[str, ...], Decoded] = {}
        self._ends = [n for n, step in enumerate(self._plain.instructions) if _is_end(step)]
        self._visits = _Visits()
        self._followed: set[tuple[str, int]] = set()
        register(self._plain)

    def _promoted_in(self, code: CodeType) -> tuple[str, ...]:
        return next((names for names, form in self._forms.items() if form.code is code), ())

    def _promotable(self) -> tuple[str, ...]:
        """The module keeps a variable's first value until the next exit, so that must not show."""
        if not (self._private and _nobody_else_runs()):
            return ()
        bound = (name for name in self._private if name in self._scope)
        return tuple(name for name in bound if not death_is_seen(self._scope[name]))

    def osr_entry(self, start: Start, entry_at: Callable[..., OsrEntry]) -> Callable[..., Any]:
        if start.code is not self._plain.code:
            return super().osr_entry(start, entry_at)

        @functools.cache
        def entry_for(chosen: tuple[str, ...]) -> OsrEntry:
            if not chosen:
                return entry_at(start, is_framed=True)
            if chosen not in self._forms:
                register(self._forms.setdefault(chosen, promoted(self._plain, chosen)))
            names = *map(_local, chosen), *(start.names or ())
            return entry_at(replace(start, code=self._forms[chosen].code, names=names))

        @holding_signals
        def enter(*values: Any) -> _native.Continue:
            self._visits.note_entry()
            self.uses_osr, chosen = self._visits.are_worthwhile, self._promotable()
            variables = (self._scope[name] for name in chosen)
            return _native.Continue(entry_for(chosen).enter, (*variables, *values))

        return enter

    @property
    def uses_cache(self) -> bool:
        """Its code is made for each run, and `review` must see each graph."""
        return False

    def resumed_as(self, code: CodeType) -> CodeType:
        return self._plain.code if self._promoted_in(code) else code

    def before_resuming(self, frames: list[resume.Frame]) -> None:
        top = frames[0]
        if names := self._promoted_in(top.code):
            top.code = self._plain.code
            # If promotion was refused, the plain form has yet to be tried.
            top.stays &= bool(self._private)
            for name in names:
                self._scope[name] = top.locals.pop(_local(name))

    def note_exit(self) -> None:
        self._visits.note_exit()

    def review(self, captured: Capture, start: Start) -> None:
        names = self._promoted_in(start.code)
        if names and _sees_stale_values(captured, self._scope, names):
            self._private = ()
            raise Declined(Reason.FRAME, "the script's variables must stay in its module")

    def learn(
        self,
        profile: Profile,
        artifact: Artifact[Any],
        exit: TakenExit,
        values: tuple[Any, ...],
        count: int,
    ) -> bool:
        """Compiled again, the top level would still exit for an opaque call."""
        if exit.reason is Reason.OPAQUE:
            return False
        return super().learn(profile, artifact, exit, values, count)

    def follows_break(self, frame: resume.Frame, count: int) -> bool:
        place = decode(frame.code).name, frame.index
        if count >= HOT_EXITS and self._visits.cpython_is_slow:
            self._followed.add(place)
        return place in self._followed

    def repays(self, estimate: Estimate, start: Start) -> bool:
        """A graph that soon breaks is still the way to the code after its break."""
        return estimate.breaks or super().repays(estimate, start)

    def report(self, event: Event, site: object = None) -> None:
        """The end of the loop is no graph break of the user's."""
        if not any(site == ((form.name, n),) for form in self._forms.values() for n in self._ends):
            super().report(event, site)

    def has_failed(self, variants: Sequence[Variant]) -> bool:
        return not self._visits.are_worthwhile or super().has_failed(variants)
