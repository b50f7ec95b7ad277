"""What must be the same of two objects, in two processes, for one to stand in for the other.

Capture reads some things of a constant without a guard, since they cannot change while it lives:
the instructions of a code object, the layout of a class, the value of a number. A fingerprint
holds just those. No code of the program's is run to take one.
"""

from __future__ import annotations

import enum
import hashlib
import marshal
import sys
import types
from typing import Any

import numpy as np

from pijit.runtime import _native

# These are told apart by their value, and may be copied.
_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...))
_VALUES = frozenset(map(id, (*_PLAIN, tuple, frozenset, range, slice)))
_NUMPYS = np.generic, np.dtype
_OF_TYPE = dict(vars(type))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_VOLATILE_FLAGS = 1 << 19  # whether the type has a version tag
# This version of the format shares nothing, so it does not depend on reference counts.
_MARSHAL_VERSION = 2
_MEMBERS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)


def is_value(value: Any) -> bool:
    """Whether an equal copy means the same, apart from its identity."""
    cls = type(value)
    return id(cls) in _VALUES or (issubclass(cls, _NUMPYS) and not is_mutable_class(cls))


def is_one_of(cls: type, classes: tuple[type, ...]) -> bool:
    """`in` would ask the metaclass."""
    return type(cls) is type and cls in classes


def is_mutable_class(cls: type) -> bool:
    return bool(_of_type(cls, "__flags__") & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE)


def _of_type(cls: type, name: str) -> Any:
    return _OF_TYPE[name].__get__(cls)


def class_name(cls: type) -> str:
    return f"{_of_type(cls, '__module__')}:{_of_type(cls, '__qualname__')}"


def is_compiled_function(cls: type) -> bool:
    """Each module of Cython's has a class of its own for them."""
    return bool(_of_type(cls, "__name__") == "cython_function_or_method")


def digest(value: Any) -> str:
    """Of a code object or plain data. Raises ValueError for anything else."""
    return hashlib.sha256(marshal.dumps(value, _MARSHAL_VERSION)).hexdigest()[:32]


def _release(module: object) -> Any:
    """A rule that restates a library's function holds for the release that was probed."""
    package = str(module).partition(".")[0]
    return vars(sys.modules[package]).get("__version__") if package == "scipy" else None


def _is_lasting(name: object, member: Any) -> bool:
    """Python itself adds some names that start with two underscores, as it first needs them."""
    return type(name) is str and (name[:2] != "__" or callable(member))


def _of_class(cls: type) -> Any:
    if not is_mutable_class(cls):
        return class_name(cls)
    bases = [base for base in _of_type(cls, "__mro__") if is_mutable_class(base)]
    tables = [_of_type(base, "__dict__") for base in bases]
    members = [
        sorted((n, class_name(type(v))) for n, v in table.items() if _is_lasting(n, v))
        for table in tables
    ]
    layout = [_of_type(cls, name) for name in ("__basicsize__", "__dictoffset__")]
    flags = _of_type(cls, "__flags__") & ~_VOLATILE_FLAGS
    fields = [list(table.get("__dataclass_fields__", ())) for table in tables]
    ancestry = [*map(class_name, (type(cls), *_of_type(cls, "__mro__")))]
    named = tables[0].get("_member_map_", {}) if issubclass(cls, enum.Enum) else {}
    values = [(name, fingerprint(vars(member).get("_value_"))) for name, member in named.items()]
    return digest((ancestry, members, layout, flags, fields, values))


def fingerprint(value: Any) -> Any:
    """Plain data. Raises ValueError for code that has no lasting form."""
    cls = type(value)
    return class_name(cls), _contents(value, cls)


def _contents(value: Any, cls: Any) -> Any:
    if is_one_of(cls, (*_PLAIN, types.CodeType)):
        return digest(value)
    if issubclass(cls, type):
        return _of_class(value)
    if issubclass(cls, enum.Enum):
        return _of_class(cls), [fingerprint(vars(value).get(n)) for n in ("_name_", "_value_")]
    if issubclass(cls, np.generic | np.dtype | np.finfo | np.iinfo) or cls is range:
        return repr(value), value.tobytes() if issubclass(cls, np.generic) else None
    if issubclass(cls, _native.CallTable):
        return value.inlinable, fingerprint(value.__wrapped__)
    if is_mutable_class(cls) and not is_compiled_function(cls):
        return _of_class(cls)
    return _of_builtin(value, cls)


def _of_builtin(value: Any, cls: Any) -> Any:
    if cls is types.FunctionType:
        home = value.__globals__.get("__name__")
        names = str(home), str(value.__module__), value.__qualname__, value.__name__
        return names, _release(home), digest(value.__code__)
    if cls in (tuple, types.UnionType):
        return [*map(fingerprint, value if cls is tuple else value.__args__)]
    if cls is frozenset:
        return sorted(map(repr, map(fingerprint, value)))
    if cls is slice:
        return fingerprint((value.start, value.stop, value.step))
    if cls in (types.BuiltinFunctionType, types.MethodType):
        owner = value.__self__
        function = value.__name__ if cls is types.BuiltinFunctionType else value.__func__
        return fingerprint(function), fingerprint(owner)
    if cls in (dict, types.ModuleType):
        name = (value if cls is dict else vars(value)).get("__name__")
        return (name, _release(name)) if type(name) is str else None
    if cls in _MEMBERS:
        return value.__name__, class_name(value.__objclass__)
    if cls is np.ufunc:
        return value.__name__, value.types, str(getattr(value, "__module__", None))
    if cls.__name__ == "_tuplegetter":
        return value.__reduce__()[1][0]
    return [str(getattr(value, name, None)) for name in ("__module__", "__qualname__")]
