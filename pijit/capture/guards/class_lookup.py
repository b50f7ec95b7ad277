"""Questions about real classes and objects, answered without running the user's code."""

from __future__ import annotations

import collections
import enum
import os
import sys
import types
from typing import Any

import numpy as np

from pijit import library
from pijit.capture.values.facts import UNKNOWN
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.runtime import _native

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_HOLDERS = (np.ndarray, list, dict, set, collections.deque)

_NAMED_THINGS = (type, types.ModuleType, np.ufunc, np.dtype, enum.Enum, _native.CallTable)
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
# What capture takes for granted in a tuple. A subclass may define its own arithmetic and order.
TUPLE_PROTOCOL = (
    *("__getitem__", "__iter__", "__reversed__", "__len__", "__contains__", "__eq__", "__hash__"),
    *("__array__", "__array_ufunc__", "__array_function__", "__index__"),
)


def class_lookup(cls: type, name: str, after: type | None = None) -> Any:
    """What the first class in the method resolution order holds under the name, or UNKNOWN."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), UNKNOWN)


def is_mutable_class(cls: type) -> bool:
    return bool(cls.__flags__ & _HEAP_TYPE) and not cls.__flags__ & _IMMUTABLE_TYPE


def redefines_class_equality(cls: type) -> bool:
    """Capture compares classes with `==`, so it can take nothing for granted of such a class."""
    return class_lookup(type(cls), "__eq__") is not object.__eq__


def has_dict(cls: type) -> bool:
    return cls.__dictoffset__ != 0


def stored_attribute(owner: Any, name: str) -> Any:
    """What a slot or the instance's own dict holds, or UNKNOWN."""
    slot = class_lookup(type(owner), name)
    if type(slot) is types.MemberDescriptorType:
        try:
            return slot.__get__(owner)
        except AttributeError:
            return UNKNOWN
    table = class_lookup(type(owner), "__dict__")
    if type(table) in (types.GetSetDescriptorType, types.MemberDescriptorType):
        return _native.own_attribute(owner, name, UNKNOWN)
    return UNKNOWN


def is_plain_tuple(cls: type) -> bool:
    """Whether the class is `tuple`, or only adds names and methods to it, as a named tuple does."""
    if cls is tuple or not (issubclass(cls, tuple) and is_mutable_class(cls)) or has_dict(cls):
        return cls is tuple
    return all(class_lookup(cls, name) is class_lookup(tuple, name) for name in TUPLE_PROTOCOL)


def is_immutable(value: Any) -> bool:
    """Whether every operation on the value can be done once, at capture."""
    cls = type(value)
    if cls in (tuple, frozenset):
        return all(map(is_immutable, value))
    if cls is slice:
        return is_immutable((value.start, value.stop, value.step))
    if cls is type:
        return not is_mutable_class(value)
    if issubclass(cls, np.dtype):
        return value.names is None  # fields can be renamed
    return cls in PLAIN_CLASSES or issubclass(cls, np.finfo | np.iinfo) or value is sys.float_info


def _is_bound_to_mortal(method: Any) -> bool:
    """Whether a guard that held this method would keep alive an array, a container or a file."""
    if type(method) not in (types.BuiltinFunctionType, types.MethodType):
        return False
    owner = method.__self__
    if issubclass(type(owner), types.ModuleType | type):
        return False
    return issubclass(type(owner), _HOLDERS) or _native.is_watched(owner)


def is_known_by_identity(value: Any) -> bool:
    """Whether a guard asks for this very object. Any other may be replaced by a similar one."""
    cls = type(value)
    if redefines_class_equality(cls):
        return False
    if any(value is each for each in (None, ..., NotImplemented, os.environ, sys.float_info)):
        return True
    if cls is types.FunctionType:
        if _is_bound_to_mortal(vars(value).get("__wrapped__")):
            return False  # it has only borrowed the method's name
        return "<" not in value.__qualname__ or library.look_up(value).purity is not None
    if _is_bound_to_mortal(value):
        return False
    if issubclass(cls, (*_NAMED_THINGS, *_DESCRIPTORS, types.BuiltinFunctionType)):
        return True
    index_tricks = np.mgrid, np.ogrid, np.r_, np.c_, np.s_
    if any(value is each for each in (*index_tricks, np.apply_along_axis)):
        return True
    entry = library.look_up(value) if callable(value) else None
    return bool(entry and (entry.rule or entry.purity))
