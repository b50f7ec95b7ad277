"""Guards: turns what a call can reach on entry into nodes, each behind the tests that it rests on.

A `Source` is a path from an argument, a global or a constant to an object. The guard program, in
C, follows each path before native code runs, tests the object, and passes it in as an input.

    def f(x):                    guards:  x is a float64 array of shape (3,), in C order
        return x * cfg.rate               cfg is a Config, and cfg.rate is a float
                                 graph:   b0(%x, %rate):  multiply %x, %rate

It is sound because a node gets a fact only together with the guard that checks it. Values are not
guarded unless a rule asks for one, and one that has been seen to vary is left as an input. A read
that may follow a write in the same call is made at run time instead.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pijit.capture.guards.class_lookup import (
    TUPLE_PROTOCOL,
    class_lookup,
    is_known_by_identity,
    is_plain_tuple,
    redefines_class_equality,
)
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NumberNode,
    ObjectNode,
    ValueNode,
    as_number,
)
from pijit.deopt.kinds import METHOD, PARTIAL, RANGE, SLICE, TUPLE, Kind
from pijit.ir.builder import constant, fold
from pijit.ir.graph import Const, Graph, Value
from pijit.ir.ops import OPS
from pijit.ir.types import OBJECT, Array, Scalar, Type, count_dense, is_native, type_of_array
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.library.operand_types import ScalarClass
from pijit.profiling import questions
from pijit.profiling.patterns import is_tree
from pijit.profiling.profile import Profile
from pijit.profiling.schemas import Schema, may_wrap
from pijit.profiling.work import LONGEST_GUARDED as LONGEST_GUARDED
from pijit.profiling.work import SMALL_SIZE
from pijit.records import dataclass
from pijit.runtime import _native
from pijit.runtime.guards import Guards

T = TypeVar("T")

CACHED_INTEGERS = range(-5, 257)
_MOST_IDENTITIES = 4
_DEEPEST_TUPLE, _SMALLEST_TABLE = 4, 8
_DEEPEST_EXPRESSION = 6


@dataclass(frozen=True)
class Source:
    """A guard register, the object that it holds in this call (or UNKNOWN), and its name.

    One that `is_variable` is a global, or a cell of a known function: its object seldom changes.
    """

    register: int
    example: Any
    path: str
    is_variable: bool = False


def _is_table(value: Any) -> bool:
    """Whether it is a tuple of many plain constants, which one test of identity can stand for."""
    level, count = [value], 0
    for _ in range(_DEEPEST_TUPLE):
        if any(type(each) is not tuple or len(each) > LONGEST_GUARDED for each in level):
            return False
        items = [item for each in level for item in each]
        level = [item for item in items if not _is_literal(item)]
        count += len(items)
    return not level and count >= _SMALLEST_TABLE


def _is_literal(value: Any) -> bool:
    cls = type(value)
    return value is None or cls is float or cls is str or (cls is int and value.bit_length() < 64)


class Inputs:
    """`shape_of(source)` gives the sizes of an array that the compiled code may rely on."""

    def __init__(self, graph: Graph, profile: Profile) -> None:
        self.graph, self.profile, self.guards = graph, profile, Guards()
        self.shape_of: Callable[[Source], tuple[int | None, ...]] = self._settled_shape
        self.fixes_integers = True
        # Whether a length or a text that has had one other value is taken to have many.
        self.expects_variety = False
        self.is_in_one_memory = self.opens_wrappers = True
        self.sources: dict[Value, Source] = {}
        # By a value, or by the site of a struct's field.
        self.examples: dict[Hashable, Any] = {}
        # One instance of each class, by its id, as a guess at the others' attributes.
        self.instances: dict[int, Any] = {}
        # Of the objects that wrap an array. `has_wrappers` is set once there is one, of any form.
        self.schemas: dict[Value | ValueNode, Schema] = {}
        self.has_wrappers = False
        self.fixed: dict[Value, Value] = {}
        self.origins: set[Value] = set()
        # The origins of the globals that hold an integer which CPython does not cache.
        self.sentinels: set[Value] = set()
        self.arguments: set[int] = set()
        self.questions: list[questions.Question] = []
        self._paths: dict[int, str] = {}
        self._by_register: dict[int, Source] = {}
        self._values: dict[tuple[int, Type], Value] = {}
        self._nodes: dict[tuple[int, bool], ValueNode] = {}

    def ask(self, question: Callable[..., T], *operands: Any) -> T:
        """One of `profiling/questions.py`. An operand that is a Source stands for its object."""
        given, kept = list(operands), list(operands)
        for position, operand in enumerate(operands):
            if type(operand) is Source:
                given[position], kept[position] = (
                    operand.example,
                    questions.Loaded(operand.register),
                )
            elif type(operand) is questions.Sample:
                given[position] = operand.value
        answer = question(self.profile, *given)
        self.questions.append(questions.Question(question, tuple(kept), answer))
        return answer

    def argument(self, index: int, name: str, example: Any) -> Source:
        self.arguments.add(register := self.guards.argument(index, name))
        return Source(register, example, name)

    def note(self, source: Source) -> None:
        """Tell the profile of an array's sizes, before any of this call's are assumed."""
        if type(source.example) is np.ndarray:
            self.ask(questions.note_shape, source.path, source)

    def example_of(self, node: ValueNode) -> Any:
        """The object that the node stood for in this call, or one like it, or UNKNOWN."""
        if isinstance(node, ObjectNode):
            example = self.examples.get(node.value, UNKNOWN)
            return example if node.cls is None or type(example) is node.cls else UNKNOWN
        return node.info.value

    def close(self) -> None:
        """Let go of the call's objects now, not when the collector finds the capture's cycles."""
        for table in (self.sources, self.examples, self.instances, self._by_register):
            table.clear()
        self.questions = []

    def is_watched(self, value: Value) -> bool:
        """Whether it could be seen if this input died late. A guard holds it to a false answer."""
        source = self.sources[value]
        if _native.is_watched(source.example):
            return True
        self.guards.unwatched(source.register)
        return False

    def drop(self, unused: set[Value]) -> None:
        """Take out inputs that the graph does not use."""
        for position, value in reversed(list(enumerate(self.graph.inputs))):
            if value in unused:
                del self.graph.inputs[position], self.sources[value]
                self.guards.drop_input(position)

    def is_plain_tuple(self, cls: type) -> bool:
        """As the function of that name. If so, guards keep it true for the whole call."""
        if not is_plain_tuple(cls):
            return False
        for name in TUPLE_PROTOCOL if cls is not tuple else ():
            self.fix_identity(self.class_attribute(cls, name), stable=True)
        return True

    def dead(self, source: Source) -> ValueNode:
        """An object that is never read, so that its class need not be guarded."""
        return ObjectNode(self._input(source, OBJECT, False))

    def source_of(self, node: ValueNode) -> Source | None:
        """Where the guards find this object, if they can."""
        if isinstance(node, Constant):
            path = self._paths.get(id(node.value)) or f"<{type(node.value).__name__}>"
            return Source(self.guards.constant(node.value), node.value, path)
        if isinstance(node, ObjectNode) and node.source is not None:
            return self._by_register[node.source]
        return None

    def global_(self, table: dict[str, Any], builtins: dict[str, Any], name: str) -> Source:
        example = table.get(name, builtins.get(name, UNKNOWN))
        path = f"{table.get('__name__')}.{name}"
        return Source(self.guards.global_(table, builtins, name), example, path, is_variable=True)

    def class_attribute(self, cls: type, name: str) -> Source:
        register = self.guards.class_attribute(cls, name)
        return Source(register, class_lookup(cls, name), f"{cls.__qualname__}.{name}")

    def attribute(self, owner: Source, name: str, example: Any) -> Source:
        return Source(self.guards.attribute(owner.register, name), example, f"{owner.path}.{name}")

    def item(self, owner: Source, index: int) -> Source:
        example = (list if type(owner.example) is list else tuple).__getitem__(owner.example, index)
        return Source(self.guards.item(owner.register, index), example, f"{owner.path}[{index}]")

    def lookup(self, owner: Source, key: Any, name: str | None = None) -> Source:
        register = self.guards.lookup(owner.register, key, name)
        return Source(register, dict.get(owner.example, key, UNKNOWN), f"{owner.path}[{key!r}]")

    def field(self, owner: Source, name: str) -> Source:
        example = getattr(owner.example, name)
        return Source(self.guards.field(owner.register, name), example, f"{owner.path}.{name}")

    def wrap(self, source: Source, stable: bool = False, depth: int = 0) -> ValueNode:
        """The node for a source that holds an object."""
        key = source.register, stable
        if key not in self._nodes:
            self._by_register[source.register] = source
            self._nodes[key] = self._wrap(source, stable, depth)
        return self._nodes[key]

    def _wrap(self, source: Source, stable: bool, depth: int) -> ValueNode:
        example, register, path = source.example, source.register, source.path
        cls = type(example)
        is_function = cls is types.FunctionType and source.is_variable
        by_identity = is_function or is_known_by_identity(example)
        may_fix = by_identity or cls is bool or (source.is_variable and _is_table(example))
        most = _MOST_IDENTITIES if by_identity else 1
        if example is None or (may_fix and self.ask(questions.fixes_identity, path, most, source)):
            cells = example.__closure__ or () if cls is types.FunctionType else ()
            for known in (example, *cells):
                self._paths.setdefault(id(known), path)
            self.guards.is_(register, example, stable)
            return Constant(example)
        if cls is int and 2**63 <= example <= 2**64 and self.fix_value(source, stable):
            return Constant(example)  # a mask or multiplier for 64-bit hashing
        if cls is np.ndarray and is_native(example.dtype):
            return self._array(source, stable)
        self.guards.has_class(register, cls, stable)
        if redefines_class_equality(cls):
            return ObjectNode(self._input(source, OBJECT, stable))
        if cls is np.ndarray:
            self.guards.foreign_array(register, example.dtype, stable)
        number = as_number(Constant(example)) if cls in PLAIN_CLASSES else None
        if number and number.scalar_class is ScalarClass.PYTHON and number.value.dtype.kind == "u":
            number = None
        if cls is int:
            (self.guards.fits_int64 if number else self.guards.not_int64)(register, stable)
        if number:
            value = self._input(source, number.value.type, stable)
            self.origins.add(origin := self._input(source, OBJECT, stable))
            if cls is int and source.is_variable and example not in CACHED_INTEGERS:
                self.sentinels.add(origin)
            return NumberNode(value, number.scalar_class, origin=origin)
        value = self._input(source, OBJECT, stable)
        self.examples[value] = example
        if may_wrap(cls):
            self.note_schema(value, self.ask(questions.schema_of_input, source))
        if depth < _DEEPEST_TUPLE and (compound := self._parts(source, stable)):
            kind, parts, data = compound
            nodes = tuple(self.wrap(part, stable, depth + 1) for part in parts)
            return Compound(kind, nodes, data, value)
        return ObjectNode(value, cls, register)

    def note_schema(self, value: Value | ValueNode, schema: Schema | None) -> None:
        if schema and self.opens_wrappers:
            self.schemas[value], self.has_wrappers = schema, True

    def guard_schema(self, source: Source, schema: Array | Scalar) -> None:
        if isinstance(schema, Array):
            layout = schema.shape, schema.order, schema.dense, schema.writeable
            self.guards.array(
                source.register, schema.dtype, *layout, False, schema.mapped, "schema"
            )
        elif schema.dtype.kind in "mM":
            self.guards.date(source.register, schema.dtype)

    def _parts(self, source: Source, stable: bool) -> tuple[Kind, list[Source], Any] | None:
        example = source.example
        cls = type(example)
        if self.is_plain_tuple(cls) and not is_tree(example) and self.fix_length(source, stable):
            return TUPLE, [self.item(source, index) for index in range(len(example))], cls
        if cls in (slice, range):
            bounds = [self.field(source, name) for name in ("start", "stop", "step")]
            return SLICE if cls is slice else RANGE, bounds, None
        if cls is types.MethodType:
            return METHOD, [self.field(source, name) for name in ("__func__", "__self__")], None
        if cls is functools.partial:
            function, args, named = (self.field(source, n) for n in ("func", "args", "keywords"))
            self.guards.length(args.register, len(args.example), stable)
            self.guards.keys(named.register, keys := tuple(named.example), stable)
            values = [self.item(args, index) for index in range(len(args.example))]
            return PARTIAL, [function, *values, *(self.lookup(named, key) for key in keys)], keys
        return None

    def fix_identity(self, source: Source, stable: bool) -> None:
        """Guard that it holds this very object, or else that it holds nothing."""
        if source.example is UNKNOWN:
            self.guards.missing(source.register, stable)
        else:
            self.guards.is_(source.register, source.example, stable)

    def fix_length(
        self, source: Source, stable: bool = False, longest: int = LONGEST_GUARDED
    ) -> bool:
        """Guard the length of a short sequence, unless it has been seen to vary."""
        length = len(source.example)
        most = _MOST_IDENTITIES if isinstance(source.example, tuple) else 2 - self.expects_variety
        if length > longest or not self.ask(questions.fixes_length, source.path, most, source):
            return False
        self.guards.length(source.register, length, stable)
        return True

    def fix_value(self, source: Source, stable: bool = False) -> bool:
        """Guard the value of a number or string, unless it has been seen to vary."""
        most = _MOST_IDENTITIES if type(source.example) is str and not self.expects_variety else 1
        if not self.ask(questions.fixes_value, source.path, most, source):
            return False
        self.guards.equals(source.register, source.example, stable)
        return True

    def _settled_shape(self, source: Source) -> tuple[int | None, ...]:
        return self.ask(questions.shape_to_assume, source.path, source)

    def _array(self, source: Source, stable: bool) -> ValueNode:
        exact = type_of_array(source.example)
        array: Array = replace(exact, shape=self.shape_of(source))
        # An axis that counts as packed only because its size is 1 stops doing so when it may grow.
        packed = [a for a in exact.packed_axes if exact.is_packed or exact.shape[a] != 1]
        array = replace(array, dense=count_dense(array.shape, array.order, packed))
        layout = array.shape, array.order, array.dense, array.writeable
        self.guards.array(source.register, array.dtype, *layout, stable, array.mapped)
        return ArrayNode(self._input(source, array, stable))

    def _input(self, source: Source, type: Type, stable: bool) -> Value:
        if (source.register, type) not in self._values:
            self.graph.inputs.append(value := Value(type))
            self.guards.input(source.register)
            self._values[source.register, type], self.sources[value] = value, source
        if stable:
            self.guards.pin(source.register)
        return self._values[source.register, type]

    def specialise(self, number: Value) -> Any | None:
        """Fix a scalar that is an input, or is computed from inputs alone."""
        used: list[Value] = []
        result = self._example(number, used, _DEEPEST_EXPRESSION)
        if result is None or (used and not self.fixes_integers and abs(result.value) > SMALL_SIZE):
            return None
        if not all(self.fix_value(self.sources[value]) for value in used):
            return None
        self.fixed |= {v: constant(self.sources[v].example, v.dtype) for v in used}
        return result.value.item()

    def _example(self, number: Value, used: list[Value], depth: int) -> Const | None:
        if isinstance(number, Const) or not isinstance(number.type, Scalar):
            return number if isinstance(number, Const) else None
        if number in self.sources:
            used.append(number)
            return constant(self.sources[number].example, number.dtype)
        if not (depth and number.op and OPS[number.op.name].elementwise):
            return None
        operands = [self._example(operand, used, depth - 1) for operand in number.op.operands]
        known = [operand for operand in operands if operand]
        return fold(number.op.name, known, number.op.attrs) if known == operands else None
