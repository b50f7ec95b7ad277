"""Makes integer arrays warn of overflow, as NumPy's integer scalars do and its arrays do not."""

from __future__ import annotations

from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, INT, Array, limits_of
from pijit.passes.vectorise.iteration_space import Space

OVERFLOWING_OPS = ("add", "subtract", "multiply", "negative", "absolute")


def watch_overflow(space: Space, name: str, operands: list[Value], taken: Value | None) -> Value:
    """The op's wrapped result. One scalar addition warns if any that is taken overflows."""
    result = space.apply(name, *operands)
    wrapped = _has_wrapped(space, name, operands, result)
    if taken:
        wrapped = space.apply("logical_and", taken, wrapped)
    if isinstance(wrapped.type, Array):
        axes = tuple(range(wrapped.type.ndim))
        wrapped = space.value("reduce", wrapped, kind="logical_or", axes=axes)
    brink = space.value("where", wrapped, constant(limits_of(INT.dtype)[1]), constant(0))
    space.emit("add", brink, constant(1), errors="warn")
    return result


def _has_wrapped(space: Space, name: str, operands: list[Value], result: Value) -> Value:
    apply, dtype = space.apply, result.dtype
    if name in ("add", "subtract"):
        a, b = operands
        if dtype.kind == "u":
            return apply("less", *((result, a) if name == "add" else (a, b)))
        other = apply("bitwise_xor", b, result if name == "add" else a)
        signs = apply("bitwise_and", apply("bitwise_xor", a, result), other)
        return apply("less", signs, constant(0, dtype))
    # A result that has wrapped is out by 2**bits or more, which no rounding of a float can hide.
    *floats, got = (apply("cast", value, dtype=FLOAT.dtype) for value in (*operands, result))
    error = apply("absolute", apply("subtract", apply(name, *floats), got))
    return apply("greater", error, constant(2.0 ** (8 * dtype.itemsize - 1)))
