"""The dependence DAG of a block: its steps, each an op or a kernel, and what must run before what.

A step depends on those that make its operands, and on earlier reads and writes of the same memory.
It stays after the last op that may exit. Writes also stay on their own side of every exit, since
CPython repeats all the work since the snapshot.

A loop nest may join an earlier kernel unless a path through some other step leads from one to the
other, which would make a cycle. So scalar arithmetic and checks split a kernel only when they use
one of its results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import field, replace

from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.loop_fusion import merge
from pijit.fusion.lower.index_maps import Sizes
from pijit.ir.graph import Op, Value
from pijit.ir.kernel.expr import Node
from pijit.ir.kernel.nest import LoopNest
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import uses
from pijit.records import dataclass
from pijit.target import Target

_ORDERED = Effect.WRITES | Effect.WRITES_HEAP | Effect.READS_HEAP | Effect.WORLD | Effect.PINNED
_CANDIDATES = 8

Places = Iterable[Hashable]


@dataclass(eq=False)
class Step:
    """An `op`, or else the `nests` that do the work of some `sources`. Those fill in the values
    `made`, and write to the `targets`, which exist already."""

    number: int
    op: Op | None = None
    nests: list[LoopNest] = field(default_factory=list)
    sources: set[Op] = field(default_factory=set)
    made: list[Value] = field(default_factory=list)
    targets: dict[Value, None] = field(default_factory=dict)
    sizes: dict[tuple[Value, int], Node] = field(default_factory=dict)  # as in a Kernel
    needs: set[Step] = field(default_factory=set)
    ancestors: int = 0  # a bit for each step that must run first


class DependenceDag:
    def __init__(self, memory: BlockMemory, sizes: Sizes, target: Target) -> None:
        self._memory, self._sizes, self._target = memory, sizes, target
        self._steps: list[Step] = []
        self._kernels: list[Step] = []
        self._makers: dict[Value, list[Step]] = defaultdict(list)
        self._writer: dict[Hashable, Step] = {}
        self._readers: dict[Hashable, set[Step]] = defaultdict(set)
        # The last op that may exit, the last that keeps its place, and the writes since that one.
        self._exit: list[Step] = []
        self._ordered: list[Step] = []
        self._effects: list[Step] = []

    def add_op(self, op: Op) -> None:
        effect, aliases = OPS[op.name].effect, self._memory.aliases
        reads, writes = aliases.reads(op), aliases.writes(op)
        needs = self._needs(uses(op), reads, writes)
        is_ordered = bool(op.exit or effect & _ORDERED)
        if Effect.WORLD in effect or op.name == "trap":
            needs.update(self._steps)  # errors come before what the call does, or the trap
        elif is_ordered:
            needs.update(self._ordered, self._effects)
        step = self._new(needs, op)
        self._record(step, op.results, reads, writes)
        if is_ordered:
            self._ordered, self._effects = [step], []
        if op.exit:
            self._exit = [step]

    def add_nest(
        self,
        nest: LoopNest,
        sources: Iterable[Op],
        made: Sequence[Value] = (),
        sizes: Sequence[Value] = (),
        alone: bool = False,
    ) -> None:
        """A loop nest that writes to arrays that exist, or else fills in the values `made`, which
        can be allocated once `sizes` are known."""
        targets = [sink.target for sink in nest.sinks if sink.target and not made]
        places = self._memory.aliases.places
        reads = {p for read in nest.reads if read.array for p in places(read.array)}
        writes = {p for target in targets for p in places(target)}
        needs = self._needs([*nest.operands, *made, *sizes], reads, writes)
        needs.update(self._ordered if targets else ())
        step = None if alone else self._join(nest, needs, [*nest.scalars, *sizes])
        if step is None:
            step = self._new(needs)
            step.nests = [nest]
            if not alone:
                self._kernels.append(step)
        step.sources.update(sources)
        step.made += made
        step.targets.update(dict.fromkeys(targets))
        self._name_sizes(step)
        self._record(step, made, reads, writes)
        if targets:
            self._effects.append(step)

    def _name_sizes(self, step: Step) -> None:
        """Give equal sizes one node. What later checks will show does not hold for this step."""
        find = self._sizes.find
        names: dict[Node, Node] = {}
        for extent in (extent for nest in step.nests for extent in nest.extents):
            if extent.number is None:
                names.setdefault(find(extent), extent)
        if not names:
            return
        step.sizes = {
            (array, axis): names[size]
            for nest in step.nests
            for array in nest.accesses
            for axis, known in enumerate(array.array.shape)
            if known is None and (size := self._sizes.of(array, axis)) in names
        }
        for place, nest in enumerate(step.nests):
            extents = tuple(n if n.number is not None else names[find(n)] for n in nest.extents)
            if extents != nest.extents:
                step.nests[place] = replace(nest, extents=extents)

    def _needs(self, operands: Iterable[Value], reads: Places, writes: Places) -> set[Step]:
        needs = {step for value in operands for step in self._makers.get(value, ())}
        needs.update(self._writer[place] for place in (*reads, *writes) if place in self._writer)
        needs.update(self._exit, *(self._readers.get(place, ()) for place in writes))
        return needs

    def _record(self, step: Step, made: Iterable[Value], reads: Places, writes: Places) -> None:
        for value in made:
            self._makers[value].append(step)
        for place in reads:
            self._readers[place].add(step)
        for place in writes:
            self._writer[place] = step
            self._readers.pop(place, None)

    def _new(self, needs: set[Step], op: Op | None = None) -> Step:
        self._steps.append(Step(len(self._steps), op, needs=needs, ancestors=_closure(needs)))
        return self._steps[-1]

    def _join(self, nest: LoopNest, needs: set[Step], early: list[Value]) -> Step | None:
        """Add the loop nest to a kernel that makes none of the values that it needs `early`."""
        indirect = 0
        for step in needs:
            indirect |= step.ancestors
        makers = {step for value in early for step in self._makers.get(value, ())}
        recent = self._kernels[: -_CANDIDATES - 1 : -1]
        for kernel in sorted(recent, key=lambda kernel: kernel not in needs):
            if indirect >> kernel.number & 1 or kernel in makers:
                continue
            if nests := merge(kernel.nests, nest, self._memory, self._sizes, self._target):
                kernel.nests = nests
                kernel.needs |= needs - {kernel}
                if gained := _closure(needs - {kernel}) & ~kernel.ancestors:
                    for step in self._steps:
                        if step is kernel or step.ancestors >> kernel.number & 1:
                            step.ancestors |= gained
                return kernel
        return None

    def in_order(self) -> list[Step]:
        """The steps as they came, but for those that a merged kernel needs early."""
        order: dict[Step, None] = {}
        stack = [(step, False) for step in reversed(self._steps)]
        while stack:
            step, is_ready = stack.pop()
            if is_ready:
                order[step] = None
            elif step not in order:
                early = sorted((s for s in step.needs if s not in order), key=lambda s: -s.number)
                stack += [(step, True), *((need, False) for need in early)]
        return list(order)


def _closure(steps: Iterable[Step]) -> int:
    bits = 0
    for step in steps:
        bits |= step.ancestors | 1 << step.number
    return bits
