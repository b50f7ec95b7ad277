"""Dataclasses that are quick to define and to make, for the compiler's own classes.

The standard decorator compiles up to six methods for each class, which was a third of the time to
import the compiler, and its frozen classes are several times slower to make than others. Here only
`__init__` is compiled, when the first instance is made, and `frozen` is left to the type checker to
enforce. The classes are still dataclasses, so `replace` and `fields` work on them.
"""

from __future__ import annotations

import dataclasses
import operator
import reprlib
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

_MISSING = dataclasses.MISSING


def _compiled_init(cls: Any) -> Any:
    names: dict[str, Any] = {"_MISSING": _MISSING}
    parameters, body = ["self"], []
    for field in dataclasses.fields(cls):
        name = value = parameter = field.name
        if field.default is not _MISSING:
            names[default := f"_default_{name}"] = field.default
            parameter, value = f"{name}={default}", name if field.init else default
        elif field.default_factory is not _MISSING:
            names[f"_make_{name}"] = field.default_factory
            made, parameter = f"_make_{name}()", f"{name}=_MISSING"
            value = f"{made} if {name} is _MISSING else {name}" if field.init else made
        elif not field.init:
            continue
        parameters += [parameter] if field.init else []
        body.append(f"self.{name} = {value}")
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", names)
    names["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return names.pop("__init__")


def _add_init(cls: Any) -> None:
    def first_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        cls.__init__ = _compiled_init(cls)
        cls.__init__(self, *args, **kwargs)

    cls.__init__ = first_init


def _add_comparison(cls: Any, is_hashable: bool) -> None:
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    # With a single name, a getter would not give a tuple.
    padded = names * 2 if len(names) == 1 else names
    key = operator.attrgetter(*padded) if names else lambda record: ()

    def equals(self: Any, other: Any) -> Any:
        if other.__class__ is not self.__class__:
            return NotImplemented
        return self is other or key(self) == key(other)

    if "__eq__" not in vars(cls):
        cls.__eq__ = equals
    if vars(cls).get("__hash__") is None:
        cls.__hash__ = (lambda self: hash(key(self))) if is_hashable else None


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _dataclass(cls: Any = None, *, frozen: bool = False, eq: bool = True, repr: bool = True) -> Any:
    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
        dataclasses.dataclass(cls, init=False, repr=False, eq=False)
        _add_init(cls)
        if eq:
            _add_comparison(cls, frozen)
        if repr and "__repr__" not in vars(cls):
            cls.__repr__ = _repr
        return cls

    return define if cls is None else define(cls)


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
