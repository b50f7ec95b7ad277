"""Writes LLVM's text form. Here are its types and constants; equal types are one object.

A program is generated on every start, since its text is its key in the disk cache. So each line is
formatted once, as it is made, which takes a fraction of the time of llvmlite's own builder.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_float
from struct import pack


class Type:
    """An integer has a `width`, a vector an `element` and a `count`, and a struct `fields`.

    `tag` is how the name of an overloaded intrinsic spells the type. Calling one gives a constant.
    """

    __slots__ = ("count", "element", "fields", "tag", "text", "width")

    def __init__(self, text: str, tag: str = "") -> None:
        self.text, self.tag = text, tag
        self.width = self.count = 0
        self.element = self
        self.fields: tuple[Type, ...] = ()

    def __repr__(self) -> str:
        return self.text

    def __call__(self, number: float) -> Constant:
        """The number, in every lane of a vector. A float is rounded to this type. An integer
        is wrapped and held as a signed one, since the type does not say how it will be read."""
        if self.count:
            scalar = self.element(number)
            made = Constant(self, f"splat ({scalar})")
            made.uniform = scalar
            return made
        if not self.width:
            number = c_float(number).value if self is F32 else float(number)
            return Constant(self, "0x" + pack(">d", number).hex(), number)
        half = 1 << self.width - 1
        number = (int(number) + half) % (2 * half) - half
        return Constant(self, str(number), number)

    def of(self, numbers: Sequence[int]) -> Constant:
        """A vector of integers."""
        element = self.element.text
        return Constant(self, f"<{', '.join([f'{element} {number}' for number in numbers])}>")

    @property
    def poison(self) -> Constant:
        return Constant(self, "poison")


class Value:
    """`number` is set on a scalar constant, and `uniform` on a vector of one scalar."""

    __slots__ = ("name", "number", "type", "uniform")

    def __init__(self, type: Type, name: str, number: float | None = None) -> None:
        self.type, self.name, self.number = type, name, number
        self.uniform: Value | None = None

    def __repr__(self) -> str:
        return f"{self.type.text} {self.name}"


class Constant(Value):
    __slots__ = ()


_TYPES: dict[str, Type] = {}


def _interned(text: str, tag: str = "") -> Type:
    return _TYPES.get(text) or _TYPES.setdefault(text, Type(text, tag))


def integer(width: int) -> Type:
    made = _interned(f"i{width}", f"i{width}")
    made.width = width
    return made


def vector(element: Type, count: int) -> Type:
    made = _interned(f"<{count} x {element.text}>", f"v{count}{element.tag}")
    made.element, made.count = element, count
    return made


def struct(*fields: Type) -> Type:
    made = _interned(f"{{{', '.join(field.text for field in fields)}}}")
    made.fields = fields
    return made


def array(element: Type, count: int) -> Type:
    """Only memory has such a type, and no value. So there may be many, and they are not kept."""
    return Type(f"[{count} x {element.text}]")


I1, I8, I32, I64 = map(integer, (1, 8, 32, 64))
F32, F64 = Type("float", "f32"), Type("double", "f64")
PTR, VOID = Type("ptr", "p0"), Type("void")
NULL = Constant(PTR, "null")
