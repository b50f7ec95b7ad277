"""Decides which dead variables are kept: those that no instruction reads again, and yet matter.

A dead variable matters in two ways. It may hold a *mortal* value, whose death a program could see:
any real object but a number or string, an array that came from Python, or one that Python has been
given. Or it may be *shown*: a callee further on could read it from the frame. A variable that
shares a virtual object with a live one may yet come to hold a mortal value, and is kept likewise.

Both are learned as capture goes, so an earlier merge may already have dropped such a variable. Each
variable that is dropped is noted, and `review` plans to keep the ones that turned out to matter.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from pijit.bytecode.cfg import flow, liveness
from pijit.bytecode.decode import Decoded
from pijit.capture.guards.inputs import Inputs
from pijit.capture.restart_plans import Plans
from pijit.capture.state import Frame, is_tracked_object, is_watched
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    NativeNode,
    ObjectNode,
    Ref,
    ValueNode,
    parts_of,
    reachable,
)
from pijit.deopt.kinds import DICT, EMPTY, INSTANCE, LIST, REMAINS
from pijit.errors import Reason
from pijit.ir.analysis.aliases import sources_of, viewed
from pijit.ir.graph import Const, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Array, Dict, List, Scalar
from pijit.library.external.catalogue import PLAIN_CLASSES

Heap = Mapping[Ref, ValueNode]
Variable = tuple[str, str]

_HOLDERS = ArrayNode, ObjectNode, Ref, Compound
_FILLABLE = INSTANCE, LIST, DICT, EMPTY
_liveness = functools.lru_cache(maxsize=256)(liveness)


def cells_of(frame: Frame) -> set[str]:
    """CPython trusts that these variables hold cells, so they are never retired."""
    return {*frame.code.co_cellvars, *frame.code.co_freevars}


def leaves_of(nodes: Iterable[ValueNode], heap: Heap) -> Iterator[Value]:
    """The real objects and the arrays that these nodes hold, in order."""
    waiting, seen = list(nodes)[::-1], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ArrayNode):
            yield viewed(node.value)
        elif isinstance(node, ObjectNode):
            if is_tracked_object(node):
                yield node.value
        elif isinstance(node, (Ref, Compound)) and node not in seen:
            seen.add(node)
            if isinstance(node, Ref):
                waiting.append(heap[node])
            elif node.origin and any(leaves_of(node.parts, heap)):
                yield node.origin
            else:
                waiting += node.parts[::-1]
                if node.maybe_origin and any(leaves_of(node.parts, heap)):
                    yield node.maybe_origin


class Retention:
    """`owns_arguments` is set for a resumed frame, whose variables no caller holds.

    `breaks` is set by `review` if the graph has a graph break.
    `calls_opaque` is set by any opaque call that does more than print or log. Without one, or a
    graph break, nothing can keep the address of an array or a weak reference to it.
    """

    def __init__(self, inputs: Inputs, plans: Plans) -> None:
        self._inputs, self._plans = inputs, plans
        self.owns_arguments = self.calls_opaque = self.breaks = False
        self.watches_generators = False
        self._inspects_recursion = False
        self._arguments: Mapping[Value, list[Value]] | None = None  # once deaths could be seen
        self._mortal_parameters: dict[Value, bool] = {}
        self._waiting: list[Frame] = []
        self._exposed: set[Value] = set()
        self._ignored: dict[Variable, set[Value]] = collections.defaultdict(set)
        # The dead variables that were dropped though they shared virtual objects, from these sites.
        self._aliases: dict[Variable, set[Hashable]] = collections.defaultdict(set)
        self._filled: set[Hashable] = set()
        self._items: dict[Hashable, set[Value]] = collections.defaultdict(set)
        self._dropped: list[tuple[Decoded, int, Iterable[str]]] = []

    def expose(self, array: Value) -> None:
        """Python has been given the array, and may keep its address or a weak reference to it."""
        self._exposed.add(viewed(array))

    def note_filled(self, ref: Ref) -> None:
        """A virtual object has been given a mortal value, or has escaped and so may be."""
        self._filled.add(ref.site)

    def keeps_alias(self, frames: Sequence[Frame], frame: Frame, name: str, heap: Heap) -> bool:
        """Whether a dead variable must keep a virtual object that a live one may yet fill."""
        if not isinstance(node := frame.locals.get(name), Ref | Compound):
            return False
        # A closure sees what is stored in a frame's own cell, and so keeps nothing by that.
        cells = {each.locals.get(n) for each in frames for n in cells_of(each)}
        inner = {ref: held for ref, held in heap.items() if ref not in cells}
        refs = [n for n in reachable([node], inner) if isinstance(n, Ref) and n in inner]
        if not (fillable := {ref for ref in refs if parts_of(heap[ref], *_FILLABLE) is not None}):
            return False
        live = [each.locals[n] for each in frames for n in each.live() if n in each.locals]
        stacks = [n for each in frames for n in each.stack]
        if not (shared := fillable.intersection(reachable([*live, *stacks], heap))):
            return False
        self._aliases[variable := (frame.decoded.name, name)].update(ref.site for ref in shared)
        return variable in self._plans.kept

    def note_item(self, site: Hashable, array: Value) -> None:
        self._items[site].add(array)

    def items(self) -> set[Value]:
        """The arrays that go into native containers."""
        return set().union(*self._items.values())

    def is_mortal(self, value: Value) -> bool:
        if source := self._inputs.sources.get(value):
            return self.owns_arguments or source.register not in self._inputs.arguments
        if isinstance(value, Const):
            return False
        if not isinstance(value.type, Array):
            return True
        is_watched = value in self._exposed and (self.calls_opaque or self.breaks)
        return is_watched or bool(value.op and self._is_from_python(value))

    def _is_from_python(self, value: Value) -> bool:
        """What a pure call makes of native code's own arrays is as unknown to Python as they."""
        if isinstance(value, Const) or isinstance(value.type, Scalar):
            return False
        if value.op and value.op.name in ("unbox", "box", "call_pure", "object_item"):
            return any(self._is_from_python(viewed(each)) for each in value.op.operands)
        return self.is_mortal(value) if not (value.op and isinstance(value.type, Array)) else False

    def _may_be_mortal(self, value: Value) -> bool:
        """Once the graph is whole, a block's parameter is as mortal as what is passed for it."""
        if self._arguments is None or value not in self._arguments:
            return self.is_mortal(value)
        if value not in self._mortal_parameters:
            passed = value, *sources_of(value, self._arguments)
            self._mortal_parameters[value] = any(map(self.is_mortal, passed))
        return self._mortal_parameters[value]

    def sorted_out(self, frame: Frame, name: str, heap: Heap) -> tuple[list[Value], list[Value]]:
        """The values that a variable holds: the mortal ones, and those not yet known to be."""
        node = frame.locals.get(name)
        if not isinstance(node, _HOLDERS):
            return [], []
        is_kept = (frame.decoded.name, name) in self._plans.kept
        mortal, others = [], []
        for value in dict.fromkeys(leaves_of([node], heap)):
            if self._may_be_mortal(value) or (is_kept and value not in self._inputs.sources):
                mortal.append(value)
            elif not is_kept:
                others.append(value)
        return mortal, others

    def ignore(self, frame: Frame, name: str, values: Collection[Value]) -> None:
        """The variable lets go of these as if no one could see them die."""
        if values:
            self._ignored[frame.decoded.name, name].update(values)

    def mortals(self, frame: Frame, name: str, heap: Heap) -> list[Value]:
        """The mortal values that a variable holds. The others are ignored."""
        mortal, others = self.sorted_out(frame, name, heap)
        self.ignore(frame, name, others)
        return mortal

    def holds_watched_generator(self, node: ValueNode, heap: Heap) -> bool:
        return self.watches_generators and any(map(is_watched, reachable([node], heap)))

    def shown(self, frame: Frame) -> frozenset[str]:
        """The locals that a callee may yet read from the frame."""
        inspected = self._plans.inspected.get(frame.decoded)
        return _liveness(frame.decoded, inspected)[frame.index] if inspected else frozenset()

    def expect_inspection(self, frames: Iterable[Frame]) -> None:
        """Code that is called here may read the variables of these frames."""
        for frame in frames:
            self._inspects_recursion |= frame.calls is not None
            if not frame.in_prelude:
                self.inspect_at(frame.decoded, [frame.index])

    def note_waiting(self, frames: Iterable[Frame]) -> None:
        """These frames wait for a recursive call, beneath whatever that calls."""
        self._waiting += (frame.copy() for frame in frames)

    def inspect_at(self, decoded: Decoded, indices: Collection[int]) -> None:
        known = self._plans.inspected.get(decoded, frozenset())
        if not known.issuperset(indices):
            self._plans.inspected[decoded] = known.union(indices)

    def note_dropped(self, frame: Frame, name: str) -> None:
        if name in frame.locals:
            self._dropped.append((frame.decoded, frame.index, (name,)))

    @property
    def drops(self) -> int:
        """How many times variables have been dropped so far."""
        return len(self._dropped)

    def forget_drops(self, since: int) -> None:
        del self._dropped[since:]

    def _needed(self, frame: Frame, heap: Heap) -> dict[str, ValueNode]:
        """The frame's locals that matter for what they hold now."""
        live, shown = frame.live(), self.shown(frame)
        return {
            name: node
            for name, node in frame.locals.items()
            if name in live
            or name in shown
            or (isinstance(node, Compound) and node.kind is REMAINS)
            or (isinstance(node, _HOLDERS) and self.mortals(frame, name, heap))
            or (self.watches_generators and self.holds_watched_generator(node, heap))
        }

    def kept(self, frames: Sequence[Frame], heap: Heap) -> list[dict[str, ValueNode]]:
        """The locals of each frame that a snapshot must keep."""
        kept = [self._needed(frame, heap) for frame in frames]
        if self.calls_opaque or self.breaks:
            for depth, name in _dead_aliases(frames, kept, heap):
                kept[depth][name] = frames[depth].locals[name]
        return kept

    def variables(self, frames: Sequence[Frame], heap: Heap) -> list[dict[str, ValueNode]]:
        """As `kept`, for a merge, which drops the others.

        An alias in the running frame may differ between the edges, and so split the merge. It is
        kept only once it is known that its object could be given a mortal value, unless it is a
        parameter that is never assigned.
        """
        kept = [self._needed(frame, heap) for frame in frames]
        for depth, name in _dead_aliases(frames, kept, heap):
            variable = frames[depth].decoded.name, name
            is_assigned = depth == len(frames) - 1 and name in flow(frames[-1].decoded).body.stored
            if not is_assigned or variable in self._plans.kept:
                kept[depth][name] = frames[depth].locals[name]
            elif isinstance(ref := frames[depth].locals[name], Ref):
                self._aliases[variable].add(ref.site)
        for frame, variables in zip(frames, kept, strict=True):
            if len(variables) < len(frame.locals):
                self._dropped.append((frame.decoded, frame.index, frame.locals.keys() - variables))
        return kept

    def has_dropped_shown(self, drops: int | None = None) -> bool:
        """Whether a variable was dropped before it was known that a callee may read it."""
        inspected = self._plans.inspected
        return bool(inspected) and any(
            not _liveness(decoded, inspected[decoded])[index].isdisjoint(names)
            for decoded, index, names in self._dropped[:drops]
            if decoded in inspected
        )

    def conclude(self) -> None:
        """Work out what only the whole graph tells: which arrays are mortal, and what is shown."""
        self.expect_inspection(self._waiting if self._inspects_recursion else ())
        self._trace_exposure()

    def preview(self) -> None:
        """As `review`, for the graph so far. What it finds spares the rest a second capture."""
        before = self._exposed, self.breaks
        self._trace_exposure()
        self._review_arrays()
        (self._exposed, self.breaks), self._arguments = before, None

    def _trace_exposure(self) -> None:
        graph = self._inputs.graph
        self.breaks = any(map(is_break, graph.ops()))
        if self.breaks or self.calls_opaque or any(op.name == "release" for op in graph.ops()):
            self._arguments = arguments = graph.arguments()
            sources = (each for value in self._exposed for each in sources_of(value, arguments))
            self._exposed = self._exposed.union(sources)

    def review(self) -> None:
        """Once the graph is whole, plan again if anything was let go that should not have been."""
        self._plans.is_stale |= self.has_dropped_shown()
        self._review_arrays()
        if self.calls_opaque:
            self._review_inputs()
        elif self._items:
            self._review_stored_inputs()
        aliases = {
            v
            for v, sites in self._aliases.items()
            if self.calls_opaque or self.breaks or sites & self._filled
        }
        self._plans.is_stale |= not aliases <= self._plans.kept
        self._plans.kept |= aliases

    def _review_arrays(self) -> None:
        if (arguments := self._arguments) is None:
            return
        plans = self._plans

        def any_is_mortal(values: Iterable[Value]) -> bool:
            sources = (each for value in values for each in sources_of(value, arguments))
            return any(self.is_mortal(source) for source in sources)

        ignored = (each for each in self._ignored.items() if each[0] not in plans.kept)
        kept = {variable for variable, held in ignored if any_is_mortal(held)}
        plans.is_stale |= bool(kept)
        plans.kept |= kept
        shows_items = any(map(is_from_container, self._exposed))
        for site, items in self._items.items() if self.calls_opaque else ():
            if shows_items or any_is_mortal(items):
                plans.admit(site, None)
                plans.is_stale = True

    def _review_stored_inputs(self) -> None:
        """A native container drops its arrays untested, so it holds no input that is watched and
        may lose its other holders."""
        inputs, graph = self._inputs, self._inputs.graph
        if not any(op.exit and op.exit.reason is Reason.LIFETIME for op in graph.ops()):
            return
        arguments = graph.arguments()
        for site, items in self._items.items():
            held = {each for item in items for each in sources_of(item, arguments)}
            mortals = (value for value in inputs.sources if value in held and self.is_mortal(value))
            if any(map(inputs.is_watched, mortals)):
                self._plans.admit(site, None)
                self._plans.is_stale = True

    def _review_inputs(self) -> None:
        """Opaque Python may drop the last reference to an input, and expect it to be gone."""
        inputs, plans = self._inputs, self._plans
        for value, source in list(inputs.sources.items()):
            is_code = isinstance(source.example, types.FunctionType | types.MethodType)
            if source.register in inputs.arguments or is_code or source.path in plans.unheld:
                continue
            if type(source.example) not in PLAIN_CLASSES and inputs.is_watched(value):
                plans.unheld.add(source.path)
                plans.is_stale = True


def _dead_aliases(
    frames: Sequence[Frame], kept: Sequence[Mapping[str, ValueNode]], heap: Heap
) -> list[tuple[int, str]]:
    """The variables that are not `kept`, and hold a container or an instance that is."""
    dead = [
        (depth, name, node)
        for depth, frame in enumerate(frames)
        if len(kept[depth]) < len(frame.locals) and not frame.in_prelude
        for name, node in frame.locals.items()
        if isinstance(node, Ref | NativeNode) and name not in kept[depth]
    ]
    if not dead:
        return []
    held = zip(frames, kept, strict=True)
    live = set(reachable([n for frame, own in held for n in (*own.values(), *frame.stack)], heap))
    return [(depth, name) for depth, name, node in dead if node in live]


def is_break(op: Op) -> bool:
    return op.name == "leave" and op.exit is not None and op.exit.reason.is_break


def is_from_container(array: Value) -> bool:
    if array.op is None or Effect.FRESH in OPS[array.op.name].effect:
        return False
    return array.op.name == "struct_get" or isinstance(array.op.operands[0].type, List | Dict)
