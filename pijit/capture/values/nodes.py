"""ValueNodes: the abstract values that capture keeps in place of a frame's objects.

A node says how its value is held: as a constant, in IR values, or as the parts of a virtual object.
Its `info` has the facts that follow from that, and its `opcode` and `inputs` say what made it.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pijit.bytecode.instructions import Opcode
from pijit.capture.values.facts import NO_INFO, UNKNOWN, ConstantInfo, info_of_scalar, info_of_value
from pijit.deopt.kinds import DICT, INSTANCE, SLICE, TUPLE, ContainerClass, Kind, Same
from pijit.ir.analysis.control_flow import depth_first
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Const, Value
from pijit.ir.types import DTYPES, is_native
from pijit.library.operand_types import ScalarClass
from pijit.profiling.patterns import Pattern
from pijit.records import dataclass

# A virtual object of one of these classes has a part for each item.
_SIZED_BY_PARTS = (tuple, list, dict, set, collections.deque, str)


@dataclass(eq=False)
class Definition:
    """One instruction on one path: the nodes that it took, and those that it gave."""

    opcode: Opcode
    inputs: tuple[ValueNode, ...]
    outputs: tuple[ValueNode, ...]

    def __post_init__(self) -> None:
        # Nodes refer to this weakly, since some, such as NONE, outlive the capture.
        for node in self.outputs:
            if node.definition is None:
                vars(node)["_definition"] = weakref.ref(self)


class ValueNode:
    """A value on the stack or in a variable. Nodes never change; a `Ref` names what does."""

    _definition: weakref.ref[Definition] | None = None

    @functools.cached_property
    def info(self) -> ConstantInfo:
        """A ref has no facts of its own: `State.info` gives those of its present contents."""
        return NO_INFO

    @property
    def definition(self) -> Definition | None:
        """The first instruction to give this node."""
        return self._definition() if self._definition else None

    @property
    def opcode(self) -> Opcode | None:
        return self.definition.opcode if self.definition else None

    @property
    def inputs(self) -> tuple[ValueNode, ...]:
        return self.definition.inputs if self.definition else ()


@dataclass(frozen=True, eq=False)
class Constant(ValueNode):
    """An immutable value, or an object known by identity."""

    value: Any

    @functools.cached_property
    def info(self) -> ConstantInfo:
        return info_of_value(self.value)


@dataclass(frozen=True, eq=False)
class NumberNode(ValueNode):
    """A machine scalar. When its `scalar_class` is EITHER, `tag` is true for NumPy's class.

    `origin` is its real object, if it has one. A `maybe_origin` is None at run time if it has not.
    """

    value: Value
    scalar_class: ScalarClass = ScalarClass.PYTHON
    tag: Value | None = None
    origin: Value | None = None
    maybe_origin: Value | None = None

    @property
    def is_numpy(self) -> Value:
        return self.tag or constant(self.scalar_class is ScalarClass.NUMPY)

    @functools.cached_property
    def info(self) -> ConstantInfo:
        if self.scalar_class is ScalarClass.EITHER:
            return ConstantInfo(dtype=self.value.dtype, tag=self.tag)
        return info_of_scalar(self.value.dtype, self.scalar_class is ScalarClass.NUMPY)


@dataclass(frozen=True, eq=False)
class ArrayNode(ValueNode):
    value: Value

    @functools.cached_property
    def info(self) -> ConstantInfo:
        shape, dtype = self.value.array.shape, self.value.dtype
        return ConstantInfo(np.ndarray, len=shape[0] if shape else None, shape=shape, dtype=dtype)


@dataclass(frozen=True, eq=False)
class ObjectNode(ValueNode):
    """A real object. One that the guards can reach on entry has their register as its `source`.

    One that has `patterns` is a union (see `unions.py`).
    """

    value: Value
    cls: type | None = None
    source: int | None = None
    patterns: tuple[Pattern, ...] | None = None

    @functools.cached_property
    def info(self) -> ConstantInfo:
        return ConstantInfo(self.cls)


@dataclass(frozen=True, eq=False)
class NativeNode(ValueNode):
    """A container that lives in native code, and the place where it was made."""

    value: Value
    container_class: ContainerClass
    site: Hashable

    @property
    def cls(self) -> type:
        return self.container_class.cls

    @functools.cached_property
    def info(self) -> ConstantInfo:
        return ConstantInfo(self.cls)


@dataclass(frozen=True)
class StructClass:
    """A class of instance, the cells of one variable, or the functions of one `def` or `lambda`."""

    real: Same
    variety: Hashable = None

    @property
    def cls(self) -> type:
        cls: type = self.real.target
        return cls


Choice = StructClass | Same
NO_STRUCT = Same(None)


@dataclass(frozen=True, eq=False)
class StructNode(ValueNode):
    """A struct of one of some classes, or one of some constants (see `structs.py`). Unlike a
    union's patterns, the `choices` are certain."""

    value: Value
    choices: tuple[Choice, ...]

    @property
    def struct_class(self) -> StructClass | None:
        first, *others = self.choices
        return first if isinstance(first, StructClass) and not others else None

    @functools.cached_property
    def info(self) -> ConstantInfo:
        return ConstantInfo(self.struct_class.cls) if self.struct_class else NO_INFO


class StructEscapes(Exception):  # noqa: N818
    """Python would need the real object of a struct while native code goes on."""


def classes_among(choices: Iterable[Choice] | None) -> list[StructClass]:
    return [each for each in choices or () if isinstance(each, StructClass)]


@dataclass(frozen=True, eq=False)
class Compound(ValueNode):
    """A virtual object, replaced by its parts. Its origin is as a number's."""

    kind: Kind
    parts: tuple[ValueNode, ...]
    data: Hashable = None
    origin: Value | None = None
    maybe_origin: Value | None = None

    @property
    def named(self) -> dict[Any, ValueNode]:
        """A dict's values by key, or an instance's attributes by name."""
        data: Any = self.data
        return dict(zip(data[1] if self.kind is INSTANCE else data, self.parts, strict=True))

    @functools.cached_property
    def info(self) -> ConstantInfo:
        cls, value = self.kind.cls(self.data), UNKNOWN
        if cls is tuple or cls is slice:
            items = [part.info.value for part in self.parts]
            if all(item is not UNKNOWN for item in items):
                value = tuple(items) if cls is tuple else slice(*items)
        is_sized = cls is not None and issubclass(cls, _SIZED_BY_PARTS)
        return ConstantInfo(cls, value, len(self.parts) if is_sized else None)


@dataclass(frozen=True, eq=False)
class Ref(ValueNode):
    """The identity of a mutable virtual object. A state's heap holds its contents."""

    site: Hashable


NONE, FALSE, ZERO, ONE = Constant(None), Constant(False), Constant(0), Constant(1)


EMPTY_TUPLE = Compound(TUPLE, (), tuple)
LONGEST_TUPLE = 64


def node_of(value: Any) -> ValueNode:
    """A constant. Short tuples and slices are always compounds, so each has one form."""
    if type(value) is tuple and len(value) <= LONGEST_TUPLE:
        return Compound(TUPLE, tuple(map(node_of, value)), tuple, constant_object(value))
    if type(value) is slice:
        return Compound(SLICE, tuple(map(node_of, (value.start, value.stop, value.step))))
    return Constant(value)


def tuple_node(items: Iterable[ValueNode], cls: type = tuple) -> Compound:
    return Compound(TUPLE, tuple(items), cls)


def dict_node(entries: Mapping[Any, ValueNode]) -> Compound:
    return Compound(DICT, tuple(entries.values()), tuple(entries))


def number_node(
    value: Value, scalar_class: ScalarClass = ScalarClass.PYTHON, tag: Value | None = None
) -> ValueNode:
    if isinstance(tag, Const):
        scalar_class, tag = ScalarClass.of(tag.value), None
    if isinstance(value, Const) and scalar_class is not ScalarClass.EITHER:
        return Constant(value.value.item() if scalar_class is ScalarClass.PYTHON else value.value)
    return NumberNode(value, scalar_class, tag)


def computed(value: Any) -> ValueNode:
    """A result that is known at capture. Each NaN that is computed is an object of its own."""
    number = as_number(node := node_of(value))
    return number if number and value != value else node


def as_number(node: ValueNode) -> NumberNode | None:
    """The node as a machine scalar, if it is one or is a constant that fits one."""
    if not isinstance(node, Constant):
        return node if isinstance(node, NumberNode) else None
    value, cls = node.value, type(node.value)
    if cls in (bool, float, complex) or (cls is int and -(2**63) <= value < 2**63):
        return NumberNode(constant(value))
    if cls is int and 0 < value < 2**64:
        return NumberNode(constant(value, DTYPES["uint64"]))
    if cls in np.ScalarType and issubclass(cls, np.generic) and is_native(value.dtype):
        return NumberNode(constant(value), ScalarClass.NUMPY)
    return None


def parts_of(node: ValueNode, *kinds: Kind) -> Sequence[ValueNode] | None:
    return node.parts if isinstance(node, Compound) and node.kind in kinds else None


def reachable(
    roots: Iterable[ValueNode], heap: Mapping[Ref, ValueNode], *, past_origins: bool = True
) -> list[ValueNode]:
    """The roots, their parts, and what their refs hold in this heap, once each.

    Unless it goes `past_origins`, the walk stops at a compound that has its real object.
    """

    def held_by(node: ValueNode) -> Sequence[ValueNode]:
        if isinstance(node, Compound) and (past_origins or not node.origin):
            return node.parts
        return (heap[node],) if isinstance(node, Ref) and node in heap else ()

    return depth_first(roots, held_by)
