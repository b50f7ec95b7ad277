"""Reads and writes of attributes, following Python's descriptor protocol at capture."""

from __future__ import annotations

import _random
import cmath
import collections
import contextlib
import enum
import functools
import math
import types
from typing import Any

import numpy as np

from pijit import library
from pijit.bytecode.cfg import EVALUATORS
from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import call, call_special, intrinsic
from pijit.capture.calls.inlining import (
    EVALUATING_PACKAGES,
    Invoke,
    Result,
    function_of,
    giving,
    invoke,
    invoke_prelude,
)
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.calls.to_library import call_rule, from_operand, to_operand
from pijit.capture.collector import exact_class, fold_attribute, tells_its_class
from pijit.capture.containers.sequences import item_at
from pijit.capture.guards.class_lookup import (
    class_lookup,
    has_dict,
    is_immutable,
    is_mutable_class,
    stored_attribute,
)
from pijit.capture.guards.inputs import Source
from pijit.capture.guards.variable_reads import (
    as_constant,
    class_member,
    guard_bases,
    holds,
    read,
    read_global,
)
from pijit.capture.observable.lifetimes import overwrite
from pijit.capture.prelude import protocols
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box, expect, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    NONE,
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    StructNode,
    ValueNode,
    as_number,
    node_of,
    parts_of,
)
from pijit.capture.values.structs import read_field, write_field
from pijit.capture.values.type_hints import note_read, remember, seen_here
from pijit.deopt.kinds import INSTANCE, METHOD, RANGE, SLICE, SUPER
from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import FLOAT, INT
from pijit.library.protocol import Unsupported, WillRaise
from pijit.profiling import questions
from pijit.profiling.patterns import Pattern
from pijit.profiling.samples import is_users
from pijit.runtime.guards import LAZY_MODULES

_TUPLE_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_MODULES_OF_CONSTANTS = (np, math, cmath)
_KEEPING_OPS = ("box", "list_", "dict_", "struct_")
# Later versions of NumPy deprecate it, and only CPython gives that warning.
_SHAPE_IS_SET_QUIETLY = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
_BOUNDS = ("start", "stop", "step")
# Through these a program can change what capture takes to be fixed in such an object.
_OPENINGS: dict[type | None, tuple[str, ...]] = {
    np.ndarray: ("resize", "setflags", "flags", "__setstate__"),
    functools.partial: ("keywords", "__setstate__"),
}

_NUMBERS = Pattern(float, FLOAT), Pattern(int, INT)


def _name(t: Tracer, node: ValueNode) -> str:
    name = as_constant(t, node).info.value
    if type(name) is not str:
        raise Unsupported
    return name


def bound(member: Any, owner: ValueNode | None, cls: type) -> ValueNode:
    """What a class's function gives when it is read from the owner, or from the class itself."""
    if type(member) is staticmethod:
        return Constant(member.__func__)
    if type(member) is classmethod:
        return Compound(METHOD, (Constant(member.__func__), Constant(cls)))
    is_dispatcher = hasattr(type(member), "inlinable")
    if type(member) in _METHODS or is_dispatcher or library.look_up(member).purity:
        if class_lookup(type(member), "__get__") is UNKNOWN or owner is None:
            return Constant(member)
        return Compound(METHOD, (Constant(member), owner))
    raise Unsupported


def _is_descriptor(member: Any, protocol: str = "__get__") -> bool:
    return member is not UNKNOWN and class_lookup(type(member), protocol) is not UNKNOWN


def _is_slot(member: Any) -> bool:
    return type(member) is types.MemberDescriptorType and is_mutable_class(member.__objclass__)


def _hints(member: Any, is_inherited: bool = False) -> dict[str, Any]:
    """Where an attribute is likely to be, unless that is among the instance's values."""
    if _is_slot(member):
        return {"home": "slot"}
    return {"home": "class"} if is_inherited else {}


def _guarded_member(t: Tracer, cls: type, name: str) -> Any:
    """What the class holds. Plain data may change, so only its class is guarded."""
    member = class_lookup(cls, name)
    if member is UNKNOWN or _is_descriptor(member):
        class_member(t, cls, name)
    elif is_mutable_class(cls):
        guards = t.inputs.guards
        guards.has_class(guards.class_attribute(cls, name), type(member), t.stable)
    return member


def _from_module(t: Tracer, module: types.ModuleType, name: str) -> ValueNode:
    table = vars(module)
    if name not in table and table.get("__name__") in LAZY_MODULES:
        with contextlib.suppress(AttributeError):
            getattr(module, name)
    if name not in table:
        raise Unsupported
    if not t.frame.in_prelude:
        t.inputs.guards.has_class(t.inputs.guards.constant(module), types.ModuleType, t.stable)
    path = f"{table.get('__name__')}.{name}"
    owner = Source(t.inputs.guards.constant(table), table, path)
    source = t.inputs.lookup(owner, name, path)
    is_number = type(source.example) in (float, complex) and module in _MODULES_OF_CONSTANTS
    if is_number and t.is_unwritten(name) and t.inputs.fix_value(source, t.stable):
        return Constant(source.example)
    return read_global(t, source, table, name)


def _class_data(t: Tracer, cls: type, name: str) -> ValueNode:
    source = t.inputs.class_attribute(cls, name)
    if t.is_unwritten(name) and is_mutable_class(cls):
        return t.inputs.wrap(source, t.stable)
    if is_mutable_class(cls) and type(source.example) in (int, float):
        return _class_number(t, cls, name)
    if is_mutable_class(cls) or not is_immutable(source.example):
        raise Unsupported
    return node_of(source.example)


def _class_number(t: Tracer, cls: type, name: str) -> ValueNode:
    """A number that a class holds, such as a count of its instances, read as the code runs."""
    if t.has_failed(Reason.MISSING) or t.has_failed(Reason.TYPE) or not t.can_exit:
        raise Unsupported
    operands = constant_object(cls), constant_object(name)
    found = t.value("object_attribute", *operands, exit=t.exit(Reason.MISSING))
    if as_number(number := expect(t, found, (_guarded_member(t, cls, name),))) is None:
        raise Unsupported
    return number


def _store_in_class(t: Tracer, cls: type, name: str, value: ValueNode) -> ValueNode:
    """Only a number in place of a number, so that nothing dies and no method changes."""
    is_plain = class_member(t, type(cls), name) is UNKNOWN and not name.startswith("__")
    if not (is_plain and is_mutable_class(cls) and type(vars(cls).get(name)) in (int, float)):
        raise Unsupported
    if t.is_differentiating or t.state.class_of(value) is not type(vars(cls)[name]):
        raise Unsupported
    _class_number(t, cls, name)
    call_function(t, setattr, Constant(cls), Constant(name), value, trust=Trust.WRITES)
    t.mark_written(name)
    return NONE


def _from_class(t: Tracer, cls: type, name: str) -> ValueNode:
    if issubclass(cls, enum.Enum) and name in cls._member_map_:
        return Constant(cls._member_map_[name])
    if class_member(t, type(cls), "__getattribute__") is not type.__getattribute__:
        raise Unsupported
    member = class_lookup(cls, name)
    if member is UNKNOWN or _is_descriptor(_guarded_member(t, type(cls), name), "__set__"):
        raise Unsupported
    if type(member) is types.BuiltinFunctionType:
        return Constant(class_member(t, cls, name))
    if _is_descriptor(member):
        return bound(class_member(t, cls, name), None, cls)
    return _class_data(t, cls, name)


def _from_constant(t: Tracer, value: Any, name: str) -> ValueNode:
    if type(value) is types.ModuleType:
        return _from_module(t, value, name)
    if issubclass(type(value), type):
        return _from_class(t, value, name)
    is_field = issubclass(type(value), enum.Enum) and name in ("name", "value")
    if is_field and class_member(t, type(value), name) is class_lookup(enum.Enum, name):
        found = stored_attribute(value, f"_{name}_")
    elif type(value) is np.ufunc and name in ("reduce", "accumulate", "outer", "at", "reduceat"):
        return Constant(getattr(value, name))
    else:
        found = getattr(value, name, UNKNOWN) if is_immutable(value) else UNKNOWN
    if not is_immutable(found):
        raise Unsupported
    return node_of(found)


def _from_super(t: Tracer, start: Any, owner: ValueNode, name: str) -> ValueNode:
    cls = exact_class(t, owner)
    if not issubclass(type(start), type) or start not in cls.__mro__:
        raise Unsupported
    guard_bases(t, cls)
    member = class_lookup(cls, name, after=start)
    for base in cls.__mro__[cls.__mro__.index(start) + 1 :]:
        class_member(t, base, name)
    return bound(member, owner, cls)


def _link_patterns(t: Tracer, place: tuple[type | None, str], held: Any) -> tuple[Pattern, ...]:
    """An attribute that holds an object of its owner's class, or in a recursion None, is taken
    for a link of a tree or a chain, which may hold either."""
    seen = [p.cls for p in t.hints.get(place, ())] if held is UNKNOWN else [type(held)]
    is_link = place[0] in seen or (bool(t.recursions) and seen == [types.NoneType])
    return (Pattern(types.NoneType), Pattern(place[0])) if is_link and not seen_here(t) else ()


def _stored(t: Tracer, owner: ValueNode, name: str, member: Any) -> ValueNode | None:
    """What the instance itself holds under the name, or None if it is known to hold nothing."""
    contents = t.state.view(owner)
    if isinstance(contents, NativeNode):
        return None
    if isinstance(contents, StructNode):
        is_plain_load = t.frame.instruction.opcode is Opcode.LOAD_ATTRIBUTE
        return read_field(t, contents, name, is_expected=is_plain_load and member is UNKNOWN)
    if isinstance(contents, Compound):
        return contents.named.get(name) if contents.kind is INSTANCE else None
    example, source, cls = t.inputs.example_of(contents), None, t.state.class_of(owner)
    if example is not UNKNOWN:
        t.inputs.instances.setdefault(id(cls), example)
    elif (cls, name) not in t.hints:
        example = t.inputs.instances.get(id(cls), UNKNOWN)
    held = UNKNOWN if example is UNKNOWN else stored_attribute(example, name)
    if reached := t.inputs.source_of(contents):
        source = t.inputs.attribute(reached, name, held)
        if held is UNKNOWN and t.is_unwritten(name):
            t.inputs.guards.missing(source.register, t.stable)
            return None
    # With no sign that it is stored, an attribute more likely comes from `__getattr__`.
    is_unseen = held is UNKNOWN and member is UNKNOWN and (cls, name) not in t.hints
    if is_unseen and cls and class_lookup(cls, "__getattr__") is not UNKNOWN:
        raise Unsupported
    if t.has_failed(Reason.MISSING):
        raise Unsupported

    def load(is_inherited: bool = False) -> Value:
        operands, hints = (box(t, contents), constant_object(name)), _hints(member, is_inherited)
        return t.value("object_attribute", *operands, exit=t.exit(Reason.MISSING), **hints)

    if held is UNKNOWN and _is_descriptor(member) and not _is_descriptor(member, "__set__"):
        t.check(is_object(t, load(is_inherited=True), member), Reason.MISSING)
        return None
    place = cls, name
    note_read(t, place)
    is_class_data = member is not UNKNOWN and not _is_descriptor(member)
    if held is UNKNOWN and place not in t.hints and is_class_data:
        return expect(t, load(is_inherited=True), (member,))
    if _is_likely_to_vary(t, name, type(held)):
        source = None  # a guard would ask for a variant for each form
        if not seen_here(t) and t.inputs.ask(questions.holds_mixed_numbers, name):
            return expect(t, load(), (), _NUMBERS)
    if not (source and holds(t, source, name)) and (link := _link_patterns(t, place, held)):
        return expect(t, load(), (), link)
    return read(t, source, (name,), load, held, place)


def _is_likely_to_vary(t: Tracer, name: str, cls: type) -> bool:
    """A part of a program is called with many objects, whose links and flags differ."""
    if t.fuel.is_partial and (cls in (type(None), bool, tuple, list) or is_users(cls)):
        return True
    may_vary = cls is not np.ndarray or t.fuel.is_partial
    return may_vary and t.inputs.ask(questions.attribute_varies, name)


def _from_property(t: Tracer, owner: ValueNode, name: str, getter: ValueNode) -> Result:
    function = function_of(t, getter)
    fallback = class_member(t, exact_class(t, owner), "__getattr__")
    if fallback is UNKNOWN:
        return invoke(t, function, [owner], {})
    if type(fallback) is not types.FunctionType:
        raise Unsupported
    given = getter, Constant(fallback), owner, Constant(name)
    return invoke_prelude(t, protocols.property_or_fallback, *given)


def _is_namespace(t: Tracer, owner: ValueNode) -> bool:
    """Whether it is an object of a builtin class that takes any attribute."""
    cls, is_real = t.state.class_of(owner), not isinstance(t.state.view(owner), Compound)
    return cls is types.SimpleNamespace or (cls is types.FunctionType and is_real)


def _from_instance(t: Tracer, owner: ValueNode, name: str) -> Result | None:
    """None if the attribute is known to be missing."""
    cls = exact_class(t, owner)
    getter = class_member(t, cls, "__getattribute__")
    is_generic = type(getter) is types.WrapperDescriptorType
    if not is_generic or issubclass(cls, type | super | types.ModuleType | types.MethodType):
        raise Unsupported
    if is_mutable_class(cls) and getter.__objclass__ not in (object, tuple, list, dict):
        raise Unsupported
    member = _guarded_member(t, cls, name)
    if type(member) is property:
        return _from_property(t, owner, name, Constant(member.fget))
    if type(member) is _TUPLE_FIELD:
        return item_at(t, owner, constant(member.__reduce__()[1][0]))
    is_slot = _is_slot(member)
    if not is_slot and _is_descriptor(member, "__set__"):
        raise Unsupported
    if cls is types.NoneType and member is UNKNOWN:
        return None
    if not (is_mutable_class(cls) or _is_namespace(t, owner)) and member is UNKNOWN:
        raise Unsupported
    if (is_slot or has_dict(cls)) and (held := _stored(t, owner, name, member)) is not None:
        return held
    if is_slot or member is UNKNOWN:
        if class_member(t, cls, "__getattr__") is UNKNOWN:
            return None
        return call_special(t, cls, "__getattr__", owner, Constant(name))
    return bound(member, owner, cls) if _is_descriptor(member) else _class_data(t, cls, name)


def _refuse_frame_readers(t: Tracer, owner: ValueNode, name: str) -> None:
    if name == "__dict__" or name in _OPENINGS.get(t.state.class_of(owner), ()):
        raise Deoptimise(Reason.UNSUPPORTED, f"the attribute {name}")
    if name in EVALUATORS:
        cls, example = t.state.class_of(owner), t.inputs.example_of(owner)
        home = example.__name__ if cls is types.ModuleType else getattr(cls, "__module__", None)
        if home is None or home.partition(".")[0] in EVALUATING_PACKAGES:
            raise Deoptimise(Reason.FRAME, f"{name} may read its caller's variables")


def _find(t: Tracer, owner: ValueNode, name: str) -> Result | None:
    _refuse_frame_readers(t, owner, name)
    if folded := fold_attribute(t, owner, name):
        return folded
    if name == "real" and t.state.class_of(owner) in (int, float):
        return owner
    if isinstance(owner, ArrayNode | NumberNode):
        with t.attempt():
            return from_operand(t, library.attribute(t, to_operand(t, owner), name))
    if isinstance(owner, Constant):
        with t.attempt():
            return _from_constant(t, owner.value, name)
    if (bounds := parts_of(owner, SLICE, RANGE)) and name in _BOUNDS:
        return bounds[_BOUNDS.index(name)]
    if pair := parts_of(owner, SUPER):
        return _from_super(t, pair[0].info.value, pair[1], name)
    if name == "__class__" and tells_its_class(t, exact_class(t, owner)):
        return Constant(exact_class(t, owner))
    return _from_instance(t, owner, name)


@intrinsic(getattr)
def load(
    t: Tracer, owner: ValueNode, name: ValueNode, default: ValueNode | None = None, /
) -> Result:
    found = _find(t, owner, _name(t, name))
    if isinstance(found, Invoke) and default is not None:
        raise Unsupported
    if (result := found or default) is None:
        raise WillRaise
    return result


@intrinsic(hasattr)
def _has(t: Tracer, owner: ValueNode, name: ValueNode, /) -> Result:
    if isinstance(found := _find(t, owner, _name(t, name)), Invoke):
        raise Unsupported
    return Constant(found is not None)


@intrinsic(object.__setattr__)
def _store_plainly(t: Tracer, owner: ValueNode, key: ValueNode, value: ValueNode, /) -> Result:
    cls, name = exact_class(t, owner), _name(t, key)
    member = _guarded_member(t, cls, name)
    if type(member) is property and member.fset:
        return giving(NONE, invoke(t, function_of(t, Constant(member.fset)), [owner, value], {}))
    is_slot = _is_slot(member)
    if not is_slot and (_is_descriptor(member, "__set__") or not has_dict(cls)):
        raise Unsupported
    builtin_bases = {base for base in cls.__mro__ if not is_mutable_class(base)}
    is_plain = builtin_bases <= {object, types.SimpleNamespace, _random.Random}
    if not (is_plain or _is_namespace(t, owner)):
        raise Unsupported
    contents = t.state.view(owner)
    if isinstance(contents, Compound) and contents.kind is INSTANCE:
        held = contents.named | {name: value}
        t.state.update(owner, Compound(INSTANCE, tuple(held.values()), (cls, tuple(held))))
    elif isinstance(contents, StructNode):
        write_field(t, contents, name, value)
    else:
        operands = box(t, owner), constant_object(name), box(t, value)
        overwrite(t, "object_set_attribute", *operands, **_hints(member))
        remember(t, (cls, name), value)
        t.mark_written(name)
    return NONE


def _reshape_in_place(t: Tracer, array: Value, shape: ValueNode) -> Result:
    """Only for an array made in this block and kept nowhere, whose every alias is then in sight."""
    ops = t.state.block.ops
    is_made = array.op in ops and bool(OPS[array.op.name].effect & (Effect.FRESH | Effect.VIEW))
    is_kept = any(array in op.operands and op.name.startswith(_KEEPING_OPS) for op in ops)
    if not is_made or is_kept or not array.array.is_packed_as(range(array.array.ndim)):
        raise Unsupported
    reshaped = call_rule(t, library.look_up(np.ndarray.reshape), [ArrayNode(array), shape], {})

    t.state.replace_arrays({array: reshaped})
    return NONE


@intrinsic(setattr)
def store(t: Tracer, owner: ValueNode, name: ValueNode, value: ValueNode, /) -> Result:
    if isinstance(owner, ArrayNode) and _name(t, name) == "shape" and _SHAPE_IS_SET_QUIETLY:
        with t.attempt():
            return _reshape_in_place(t, owner.value, value)
    if isinstance(owner, ArrayNode) and _name(t, name) not in ("real", "imag", "flat"):
        raise Deoptimise(Reason.UNSUPPORTED, f"setting an array's {_name(t, name)}")
    if name.info.value in ("__class__", "__dict__", "__bases__"):
        raise Deoptimise(Reason.UNSUPPORTED, f"setting {_name(t, name)}")
    setter = class_member(t, cls := exact_class(t, owner), "__setattr__")
    if setter is object.__setattr__ or cls is types.SimpleNamespace:
        return _store_plainly(t, owner, name, value)
    if setter is type.__setattr__ and isinstance(owner, Constant):
        return _store_in_class(t, owner.value, _name(t, name), value)
    if type(setter) is not types.FunctionType:
        raise Unsupported
    return giving(NONE, call(t, Constant(setter), [owner, name, value]))
