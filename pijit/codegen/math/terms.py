"""Real, integer and bool LLVM values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from pijit.codegen.llvm.builder import Builder
from pijit.codegen.math import simd
from pijit.codegen.math.simd import Lanes, Value
from pijit.ir.types import DType

BOOL = np.dtype(bool)


def _operator(real: str, signed: str, unsigned: str) -> Callable[[Term, Term | float], Term]:
    """An operator, from the builder's instruction for each kind of dtype."""
    names = {"f": real, "i": signed, "u": unsigned, "b": unsigned}

    def emit(a: Term, b: Term | float) -> Term:
        return a._same(getattr(a.builder, names[a.dtype.kind])(a.value, a.like(b).value))

    return emit


def _comparison(relation: str) -> Callable[[Term, Term | float], Term]:
    real = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
    names = {"f": real, "i": "icmp_signed", "u": "icmp_unsigned", "b": "icmp_unsigned"}

    def emit(a: Term, b: Term | float) -> Term:
        compare = getattr(a.builder, names[a.dtype.kind])
        return Term(a.builder, compare(relation, a.value, a.like(b).value), BOOL)

    return emit


class Term:
    """A scalar or a vector. Operators emit one instruction, and take Python numbers as constants.

    Integers wrap. `/` and `%` on them truncate and, like the shifts, are LLVM's own: the caller
    keeps their operands in range. A comparison with NaN is false, except for `ne`.
    """

    __slots__ = ("builder", "dtype", "value")

    def __init__(self, builder: Builder, value: Value, dtype: DType) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    @property
    def lanes(self) -> Lanes:
        return simd.lanes_of(self.value)

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def lowest(self) -> int:
        """The least value of a signed dtype."""
        return -(1 << self.bits - 1)

    @property
    def fraction_bits(self) -> int:
        return 23 if self.bits == 32 else 52

    @property
    def bias(self) -> int:
        """That of a float's exponent."""
        return 127 if self.bits == 32 else 1023

    @property
    def uniform(self) -> Term | None:
        """The scalar that every lane is known to hold."""
        scalar = self.value if self.lanes is None else self.value.uniform
        return None if scalar is None else self._same(scalar)

    @property
    def number(self) -> float | None:
        """The constant that every lane is known to hold."""
        number: float | None = (self.value.uniform or self.value).number
        if number is None:
            return None
        return number % (1 << self.value.type.element.width) if self.dtype.kind in "ub" else number

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else self._same(self.value.type(other))

    def splat(self, lanes: Lanes) -> Term:
        return self._same(simd.splat(self.builder, self.value, lanes))

    def _same(self, value: Value) -> Term:
        return Term(self.builder, value, self.dtype)

    __add__ = _operator("fadd", "add", "add")
    __sub__ = _operator("fsub", "sub", "sub")
    __mul__ = _operator("fmul", "mul", "mul")
    __truediv__ = _operator("fdiv", "sdiv", "udiv")
    __mod__ = _operator("frem", "srem", "urem")
    __and__ = _operator("", "and_", "and_")
    __or__ = _operator("", "or_", "or_")
    __xor__ = _operator("", "xor", "xor")
    __lshift__ = _operator("", "shl", "shl")
    __rshift__ = _operator("", "ashr", "lshr")

    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    eq = _comparison("==")
    ne = _comparison("!=")
    ordered = _comparison("ord")  # whether neither is NaN

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self._same(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Term:
        return self ^ -1

    def __abs__(self) -> Term:
        if self.dtype.kind == "f":
            return self.apply("fabs")
        return (self < 0).pick(-self, self) if self.signed else self

    def is_nan(self) -> Term:
        return self.ne(self)

    def is_infinite(self) -> Term:
        return abs(self).eq(math.inf)

    def is_finite(self) -> Term:
        return abs(self) < math.inf

    def truth(self) -> Term:
        return self if self.dtype.kind == "b" else self.ne(0)

    def any(self) -> Term:
        return self._same(simd.any_lane(self.builder, self.value))

    def pick(self, chosen: Term | float, other: Term | float) -> Term:
        """`chosen` where this bool is true, and `other` elsewhere."""
        model = chosen if isinstance(chosen, Term) else other
        assert isinstance(model, Term)
        values = model.like(chosen).value, model.like(other).value
        return model._same(self.builder.select(self.value, *values))

    def at_least(self, bound: Term | float) -> Term:
        """The greater of the two, and this one if either is NaN."""
        return (self < bound).pick(bound, self)

    def at_most(self, bound: Term | float) -> Term:
        return (self > bound).pick(bound, self)

    def apply(self, intrinsic: str, *others: Term | float) -> Term:
        kind = self.value.type
        values = [self.value, *(self.like(other).value for other in others)]
        name = f"llvm.{intrinsic}.{kind.tag}"
        return self._same(self.builder.invoke(name, kind, values))

    def fma(self, factor: Term | float, addend: Term | float) -> Term:
        """`self * factor + addend`, rounded once."""
        return self.apply("fma", factor, addend)

    def sqrt(self) -> Term:
        return self.apply("sqrt")

    def copysign(self, sign: Term) -> Term:
        return self.apply("copysign", sign)

    def view(self, kind: str) -> Term:
        """The same bits as a float ("f"), or a signed ("i") or unsigned ("u") integer."""
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}")
        value = self.builder.bitcast(self.value, simd.register_type(dtype, self.lanes))
        return Term(self.builder, value, dtype)

    def to(self, dtype: DType) -> Term:
        """Convert to a real or an integer as C does. A float that does not fit gives poison."""
        grows = dtype.itemsize > self.dtype.itemsize or self.dtype.kind == "b"
        if self.dtype.kind == "f":
            resize = "fpext" if grows else "fptrunc"
            name = {"f": resize, "i": "fptosi", "u": "fptoui"}[dtype.kind]
        elif dtype.kind == "f":
            name = "sitofp" if self.signed else "uitofp"
        else:
            name = "trunc" if not grows else "sext" if self.signed else "zext"
        if (number := self.number) is not None and name.endswith(("ext", "itofp")):
            exact = self.dtype.type(number).astype(dtype).item()
            return Term(self.builder, simd.constant(dtype, exact, self.lanes), dtype)
        if self.lanes and (scalar := self.uniform):
            return scalar.to(dtype).splat(self.lanes)
        value = getattr(self.builder, name)(self.value, simd.register_type(dtype, self.lanes))
        return Term(self.builder, value, dtype)


Pair = tuple[Term, Term]


def where(condition: Term, chosen: Term | Pair, other: Term | Pair) -> Term | Pair:
    """`Term.pick`, for complex numbers too."""
    value = simd.select(condition.builder, condition.value, unwrap(chosen), unwrap(other))
    return wrap(condition.builder, value, dtype_of(chosen))


def wrap(builder: Builder, value: Value, dtype: DType) -> Term | Pair:
    if dtype.kind != "c":
        return Term(builder, value, dtype)
    part = simd.part_dtype(dtype)
    return Term(builder, value[0], part), Term(builder, value[1], part)


def unwrap(term: Term | Pair) -> Value:
    return term.value if isinstance(term, Term) else (term[0].value, term[1].value)


def parts(term: Term | Pair) -> Sequence[Term]:
    return (term,) if isinstance(term, Term) else term


def dtype_of(term: Term | Pair) -> DType:
    return term.dtype if isinstance(term, Term) else np.dtype(f"c{2 * term[0].dtype.itemsize}")
