"""Safepoints in kernels: which kernels a signal may stop, and where its exception is then thrown.

In a function with no handlers, the exception just leaves the function. In one that has some,
capture puts a safepoint, a `poll` that is `for_kernels`, at each place where it may be thrown. Such
a safepoint keeps no ops from fusing, and costs nothing at run time: it is dropped, and a kernel
takes over its exit if exactly the effects before the safepoint have been done.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from pijit.fusion import cost
from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.cpu_schedule import CpuSchedule, Stops
from pijit.fusion.dependence_dag import Step
from pijit.ir.graph import Exit, Op, Value
from pijit.ir.kernel.nest import Mode
from pijit.ir.traits import has_effect

# Less than this is over before anyone could press a key.
_NOTICED_WORK = 1 << 21
# An iteration with less work than this is not worth saving the element that it overwrites.
_WORK_PER_SAVED_ELEMENT = 512
# Rematerialising these at an exit may take longer than the kernel that was stopped.
_SLOW_TO_RECOMPUTE = ("broadcast", "windows", "matmul")

# When a kernel may be stopped, and the exit at which it then throws.
Stop = tuple[CpuSchedule, Exit | None]
_NEVER: Stop = CpuSchedule(), None


def is_safepoint(op: Op) -> bool:
    return op.name == "poll" and "for_kernels" in op.attrs


def stops_of(
    order: Sequence[Step], safepoints: Sequence[Op], memory: BlockMemory, has_handlers: bool
) -> Iterator[Stop]:
    """How each of a block's steps may be stopped, given the order in which they run."""
    position = memory.position
    effects = [[position[op] for op in _effects(step)] for step in order]
    firsts = (min(own, default=math.inf) for own in reversed(effects))
    first_pending = [*itertools.accumulate(firsts, min)][::-1]
    last_done = itertools.accumulate((max(own, default=-1) for own in effects), max, initial=-1)
    finished = {value: number for number, step in enumerate(order) for value in _results(step)}
    for number, (step, done) in enumerate(zip(order, last_done, strict=False)):
        pending = first_pending[number]
        if done > pending or cost.most_work(*step.nests) <= _NOTICED_WORK:
            yield _NEVER
        elif not has_handlers:
            yield _stop(step, list(filter(memory.aliases.is_visible, step.targets)))
        else:
            exits = [
                safepoint.exit
                for safepoint in _safepoints_over(step, safepoints, memory)
                if safepoint.exit
                and done < position[safepoint] < pending
                and _is_quick(safepoint.exit)
                if all(finished.get(value, -1) < number for value in safepoint.exit.snapshot.values)
            ]
            yield _stop(step, step.targets, exits[-1]) if exits else _NEVER


def _effects(step: Step) -> list[Op]:
    if step.op:
        return [step.op] if has_effect(step.op) else []
    return [op for op in step.sources if has_effect(op)] if step.targets else []


def _results(step: Step) -> Collection[Value]:
    return step.op.results if step.op else step.made


def _safepoints_over(step: Step, safepoints: Sequence[Op], memory: BlockMemory) -> Sequence[Op]:
    """The safepoints under whose handlers some of a kernel's work is."""
    places = [memory.position[op] for op in step.sources]
    before = [safepoint for safepoint in safepoints if memory.position[safepoint] < min(places)]
    return before[-1:] + [m for m in safepoints if min(places) < memory.position[m] < max(places)]


def _is_quick(exit: Exit) -> bool:
    recipe = exit.snapshot.recipe
    return not (recipe and any(op.name in _SLOW_TO_RECOMPUTE for op in recipe.ops()))


def _stop(step: Step, visible: Collection[Value], exit: Exit | None = None) -> Stop:
    has_loops_inside = any(
        nest.folds or any(sink.mode not in (Mode.STORE, Mode.DROP) for sink in nest.sinks)
        for nest in step.nests
    )
    is_heavy = has_loops_inside or sum(map(cost.weight, step.nests)) >= _WORK_PER_SAVED_ELEMENT
    if visible and not (is_heavy and _can_undo(step, visible)):
        return CpuSchedule(stops=Stops.AT_START), exit
    return CpuSchedule(stops=Stops.ANYWHERE, visible=tuple(visible)), exit


def _can_undo(step: Step, visible: Collection[Value]) -> bool:
    """Undoing puts back whole regions, so the kernel must store every element of them. And no
    other process may be watching, for it would see values come and go."""
    if any(array.array.mapped for array in visible):
        return False
    sinks = [sink for nest in step.nests for sink in nest.sinks if sink.target in visible]
    return not any(sink.guard or sink.scattered for sink in sinks)
