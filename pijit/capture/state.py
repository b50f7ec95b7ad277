"""What capture knows at one point on one path: the inlined frames, and the objects made so far."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.capture.prelude.generators import REAL, advance_last
from pijit.capture.values.facts import ConstantInfo
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    ObjectNode,
    Ref,
    ValueNode,
    reachable,
)
from pijit.deopt import resume
from pijit.deopt.kinds import GENERATOR, STACKED, Same, Suspended
from pijit.deopt.resume import is_prelude
from pijit.ir.graph import Block, Const, Value
from pijit.ir.types import Record
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.records import dataclass

_DIFFERENTIATES = operator.attrgetter("differentiates")

NULL = Constant(resume.NULL)

# Besides the names of attributes, globals and cells, `State.written` holds these locations.
ITEMS = "<the items of a list>"
ENTRIES = "<the entries of a dict or set>"
WORLD = "<anything>"
OWNERS = "<who holds an object>"  # native code may now have the last reference to one
CLOSING = "<an open generator>"  # one may be waiting, whose handlers an exception would run


@dataclass(frozen=True)
class Waiting:
    """The frames of a recursive call that has not returned. `saved` are its record's fields."""

    frames: tuple[Frame, ...]
    heap: Mapping[Ref, ValueNode]
    record: Record | None
    saved: tuple[Value, ...]


@dataclass(frozen=True)
class CallStack:
    """The native lists of a recursion: first the numbers of the waiting calls, then their values.

    `fixed` values and `shared` objects are the same at every depth, and so are not saved.
    """

    lists: dict[Record, Value]
    fixed: tuple[Value, ...]
    shared: tuple[Ref, ...]
    waiting: list[Waiting]


@dataclass(frozen=True)
class Restart:
    """Every exit from beneath a frame goes back to this checkpoint from before its call.

    So nothing beneath it may have an effect. If it does, the call's `site` is planned as real.
    """

    checkpoint: Checkpoint
    site: Hashable


@dataclass(eq=False)
class Frame:
    """An inlined frame. While it calls the next one, `index` is the calling instruction.

    It then `discards` the result, or pushes it and goes on, or pushes it and `repeats` the
    instruction. Or it `advances` its iterator, in which the next frame runs. `calls` is set in the
    frame of a recursive function. A `resumed` frame is an OSR entry, which CPython had begun. A
    frame `differentiates` from the call that opens a derivative's region until it returns.
    """

    decoded: Decoded
    globals: dict[str, Any]
    locals: dict[str, ValueNode]
    stack: list[ValueNode] = field(default_factory=list)
    index: int = 0
    discards: bool = False
    repeats: bool = False
    advances: bool = False
    calls: CallStack | None = None
    resumed: bool = False
    differentiates: bool = False
    restart: Restart | None = None

    def __post_init__(self) -> None:
        self.in_prelude = is_prelude(self.globals)

    @property
    def code(self) -> types.CodeType:
        return self.decoded.code

    @property
    def instruction(self) -> Instruction:
        return self.decoded.instructions[self.index]

    @property
    def iterator(self) -> ValueNode:
        """That of the `FOR_ITER` or `SEND` at which it stands."""
        iterator: ValueNode = self.stack[-self.instruction.arg[0]]
        return iterator

    @property
    def nodes(self) -> tuple[ValueNode, ...]:
        return *self.locals.values(), *self.stack

    def copy(self) -> Frame:
        return self.holding(dict(self.locals), list(self.stack))

    def holding(self, variables: dict[str, ValueNode], stack: list[ValueNode]) -> Frame:
        """As `dataclasses.replace`, which is several times slower."""
        made = object.__new__(Frame)
        vars(made).update(vars(self), locals=variables, stack=stack)
        return made

    def returns_only_none(self) -> bool:
        steps = [step for step in self.decoded.instructions if step.opcode is not Opcode.NOP]
        return all(
            before.opcode is Opcode.LOAD_CONST and before.arg is None
            for before, step in itertools.pairwise(steps)
            if step.opcode is Opcode.RETURN
        )

    def live(self) -> frozenset[str]:
        """The locals that may still be read. `super()` reads the first one without naming it."""
        return _liveness(self.decoded)[self.index]


@functools.lru_cache(maxsize=256)
def _liveness(decoded: Decoded) -> Sequence[frozenset[str]]:
    live, always = flow(decoded).liveness, set[str]()
    if decoded.code in REAL or decoded.code is advance_last.__code__:
        always = set(decoded.parameters)
    elif "__class__" in decoded.free:
        always = {"__class__", *decoded.parameters[:1]}
    return [names | always for names in live] if always else live


def is_between_items(frame: Frame) -> bool:
    return not frame.index or frame.decoded.instructions[frame.index - 1].opcode is Opcode.YIELD


def nodes_in(frames: Iterable[Frame]) -> list[ValueNode]:
    return [node for frame in frames for node in frame.nodes]


def is_tracked_object(node: ValueNode) -> bool:
    """Whether it is a real object that is neither a constant nor a plain number or string."""
    is_object = isinstance(node, ObjectNode) and not isinstance(node.value, Const)
    return is_object and node.info.type not in PLAIN_CLASSES


def suspend(frame: Frame, kept: Iterable[str] = ()) -> Compound:
    """The generator of a frame that is between two items, with these of its dead variables."""
    needed = frame.live() if frame.index else frozenset(frame.locals)
    if not frame.in_prelude:
        needed = needed.union(frame.decoded.parameters, kept)
    names = tuple(sorted(needed & frame.locals.keys()))
    last = frame.decoded.instructions[frame.index - 2 : frame.index] if frame.index else ()
    is_open = bool(last) and (last[0].opcode is Opcode.SEND or last[1].handled)
    code, table = Same(frame.code), Same(frame.globals)
    data = Suspended(code, table, frame.index, names, REAL.get(frame.code), is_open)
    return Compound(GENERATOR, (*(frame.locals[name] for name in names), *frame.stack), data)


def is_open(contents: ValueNode) -> bool:
    """Whether it is a generator whose closing may do more than drop its variables."""
    data = contents.data if isinstance(contents, Compound) else None
    return isinstance(data, Suspended) and data.is_open


def is_watched(contents: ValueNode) -> bool:
    """Whether it is a generator whose death capture must notice."""
    return is_open(contents) or (isinstance(contents, Compound) and contents.kind is STACKED)


@dataclass(eq=False)
class Checkpoint:
    """A point to which native code can deoptimise, and how many ops had been emitted by then."""

    frames: tuple[Frame, ...]
    heap: Mapping[Ref, ValueNode]
    boxes: Mapping[Any, Value]
    serial: int


@dataclass(eq=False)
class State:
    """Only the last frame is ever changed in place; the mappings are replaced, so forks share them.

    The heap holds each ref's virtual object, or else the real or native object that it has become.
    `written` says which of the values read by the guards may since have changed. `weight` guesses
    how often this point runs in one call. `shown` are the views that an instruction gave away,
    and `dropped` the mortal values that it let go after a write, when it could no longer exit.
    """

    frames: list[Frame]
    block: Block
    heap: Mapping[Ref, ValueNode] = field(default_factory=dict)
    written: frozenset[Hashable] = frozenset()
    decided: Mapping[Value, bool] = field(default_factory=dict)
    boxes: Mapping[Any, Value] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    weight: float = 1.0
    needs_recheck: bool = False
    shown: tuple[Value, ...] = ()
    dropped: tuple[Value, ...] = ()

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def context(self) -> Hashable:
        """This instruction, as reached through these calls."""
        return tuple([(frame.decoded.name, frame.index) for frame in self.frames])

    @property
    def is_differentiating(self) -> bool:
        return True in map(_DIFFERENTIATES, self.frames)

    @property
    def derivative_depth(self) -> int:
        return sum(map(_DIFFERENTIATES, self.frames))

    def fork(self) -> State:
        made = object.__new__(State)
        vars(made).update(vars(self), frames=[*self.frames[:-1], self.frame.copy()])
        return made

    def allocate(self, site: Hashable, contents: ValueNode) -> Ref:
        self.update(ref := Ref(site), contents)
        return ref

    def update(self, ref: ValueNode, contents: ValueNode) -> None:
        assert isinstance(ref, Ref)
        self.heap = {**self.heap, ref: contents}

    @property
    def is_handled(self) -> bool:
        """Whether an exception here would meet a `try` or `with` in some frame."""
        handled = [frame.decoded.instructions[frame.index].handled for frame in self.frames]
        return True in handled or (
            CLOSING in self.written and any(map(is_open, self.heap.values()))
        )

    def view(self, node: ValueNode) -> ValueNode:
        """The node itself, or what a ref now holds."""
        return self.heap[node] if isinstance(node, Ref) else node

    def rewrite(self, change: Callable[[ValueNode], ValueNode]) -> None:
        """Put `change(node)` for every node, parts first. Compounds that were one stay one."""

        @functools.cache
        def visit(node: ValueNode) -> ValueNode:
            if isinstance(node, Compound):
                parts = tuple(map(visit, node.parts))
                node = node if parts == node.parts else replace(node, parts=parts)
            return change(node)

        self.frames = [frame.copy() for frame in self.frames]
        for frame in self.frames:
            frame.locals = {name: visit(node) for name, node in frame.locals.items()}
            frame.stack = list(map(visit, frame.stack))
        self.heap = {ref: visit(contents) for ref, contents in self.heap.items()}

    def replace_arrays(self, nodes: Mapping[Value, ValueNode]) -> None:
        self.rewrite(lambda old: nodes.get(old.value, old) if isinstance(old, ArrayNode) else old)

    def reachable(self) -> list[ValueNode]:
        return reachable(nodes_in(self.frames), self.heap)

    def parts(self) -> list[ValueNode]:
        """All that the mutable virtual objects hold."""
        return [part for held in self.heap.values() for part in getattr(held, "parts", ())]

    def info(self, node: ValueNode) -> ConstantInfo:
        return self.view(node).info

    def class_of(self, node: ValueNode) -> type | None:
        """The exact class, if it is known."""
        return self.view(node).info.type
