"""What happens when native code leaves by a side exit: learning, and going on in CPython."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import CodeType
from typing import Any

from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.start import Start
from pijit.deopt import resume
from pijit.deopt.materialise import rebuild, values_of
from pijit.driver.journal import Event
from pijit.driver.osr import Miss, OsrEntry
from pijit.driver.policy import COST_OF_AN_EXIT, Policy
from pijit.driver.tiering.tier import Tier
from pijit.driver.variants import Variant, Variants
from pijit.errors import Reason
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.profiling.learning import HOT_EXITS
from pijit.runtime import _native

# After each so many times through one exit, it is asked whether the variant is worth its exits: by
# the counts of its time in CPython, and by the cost model alone.
_EXITS_PER_COUNT, _EXITS_PER_REVIEW = 50, 1000


class Exits:
    """For the variants of one function. It owns the OSR entries by which its frames come back."""

    def __init__(self, policy: Policy, variants: Variants, tier: Tier, miss: Miss) -> None:
        self._policy, self._variants, self._tier, self._miss = policy, variants, tier, miss
        self._entries: dict[Any, OsrEntry] = {}

    def take(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        policy, artifact = self._policy, variant.artifact
        policy.note_exit()
        for entry in list(self._entries.values()):
            entry.note_exit(variant.table, raw.work)
        exit, error = artifact.exits[raw.number], raw.error
        raise_if_underivable(exit.reason, exit.where, exit.detail, error)
        values = values_of(exit, raw.values)
        if error is not None:
            exit = replace(exit, reason=Reason.RAISE)
        event = Event(exit.reason, exit.where, exit.detail)
        if exit.reason.is_break:
            policy.report(event, exit.site)
        elif exit.reason is not Reason.SPLIT:
            policy.journal.note(event)
        variant.taken[raw.number] += 1
        count = variant.taken[raw.number]
        is_stale = error is None and policy.learn(self._tier.profile, artifact, exit, values, count)
        if is_stale:
            self._variants.drop(variant, str(event))
            table = variant.table
            if table is not None and (again := policy.restart(table, artifact, arguments)):
                return again
        frames = rebuild(exit.state, values, raw.inspection and raw.inspection.materialiser)
        is_live = policy.retires and variant.executable is not None and variant in self._variants
        if is_live and count % _EXITS_PER_COUNT == 0 and self._tier.loses_by_exits(variant):
            self._retire(variant)
        elif exit.reason.is_break and variant in self._variants:
            self._after_break(variant, frames[-1], count)
        elif count % _EXITS_PER_REVIEW == 0 and self._mostly_exits(variant):
            if self._retire_unless_others_gain(variant):
                policy.journal.note(Event(Reason.UNPROFITABLE, exit.where, "most calls leave here"))
        if raw.inspection:
            raw.inspection.write_back(frames)
        elif policy.uses_osr:
            self._tier.note_exit([frame.code for frame in frames], is_stale)
        return self._resume(frames, error, stays=bool(raw.inspection))

    def _resume(
        self, frames: list[resume.Frame], error: BaseException | None = None, stays: bool = False
    ) -> _native.Continue:
        self._policy.before_resuming(frames)
        if stays or not self._policy.uses_osr:
            return resume.resume(frames, error, None)
        for frame in frames:
            frame.counters = self._tier.counts.of(frame.code).counters
        return resume.resume(frames, error, self.reenter)

    def _after_break(self, variant: Variant, frame: resume.Frame, count: int) -> None:
        """Capture what follows the break, or stop coming this way if nothing gains by it."""
        if not self._policy.follows_break(frame, count):
            return
        instructions = decode(frame.code).instructions
        step = instructions[frame.index]
        # What was loaded may look at this frame when it is called, or be written through.
        is_needed_later = step.opcode is Opcode.LOAD_ATTRIBUTE
        if step.target is None and not is_needed_later and frame.index + 1 < len(instructions):
            frame.reenter_at = frame.index + 1
        if count >= HOT_EXITS:
            self._retire_unless_others_gain(variant)

    def _mostly_exits(self, variant: Variant) -> bool:
        if self._policy.is_whole or variant.executable is None or variant not in self._variants:
            return False
        return bool(2 * variant.taken.total() > variant.executable.runs)

    def _retire_unless_others_gain(self, variant: Variant) -> bool:
        savings = (each.artifact.estimate.saving for each in self._variants if each.executable)
        if not self._policy.retires or any(saving > COST_OF_AN_EXIT for saving in savings):
            return False
        self._retire(variant)
        return True

    def _retire(self, variant: Variant) -> None:
        variant.executable = None
        self._variants.install(variant)
        self._tier.fall_back()

    def reenter(
        self,
        code: CodeType,
        table: dict[str, Any],
        index: int,
        names: tuple[str, ...],
        nulls: tuple[bool, ...],
    ) -> Callable[..., Any]:
        return self._policy.osr_entry(Start(code, table, index, names, nulls), self._entry_at)

    def _entry_at(self, start: Start, is_framed: bool = False) -> OsrEntry:
        key = id(start.code), id(start.globals), start.index, start.names, start.nulls
        if key not in self._entries:
            loop = self._tier.counts.loop_at(start)
            self._entries[key] = OsrEntry(start, loop, self._miss, self._resume, is_framed)
        return self._entries[key]
