"""Lets derivative rules be written as NumPy expressions, which emit ops as they are evaluated."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit.errors import GradientError, Reason
from pijit.ir.builder import Builder, constant, constant_object
from pijit.ir.graph import Block, Const, Edge, Exit, Graph, Op, Snapshot, Value
from pijit.ir.ops.derivatives import packed
from pijit.ir.types import INT, Array, DType, Scalar, Type, fits
from pijit.records import dataclass

# The C library's names for the ufuncs that rules apply to scalars.
LIBM = {
    **{name: name for name in ("sin", "cos", "sinh", "cosh", "exp", "log")},
    "power": "pow",
}
_SINGULAR = "the derivative needs the inverse of a singular matrix"


def is_array(value: Value) -> bool:
    return isinstance(value.type, Array)


def is_inexact(type: Type) -> bool:
    return isinstance(type, Scalar | Array) and type.dtype.kind in "fc"


def refusal(op: Op, why: str) -> GradientError:
    """The error for an op that cannot be differentiated, which names the user's line."""
    return GradientError(f"{op.where}: {why}" if op.where else why)


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Any], Term]:
    def apply(self: Term, other: Any) -> Term:
        return self.emitter.apply(name, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Term:
    """A value with arithmetic. Arrays in one expression have one shape: nothing broadcasts."""

    emitter: Emitter
    value: Value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __pow__, equals = _operator("power"), _operator("equal")

    def __neg__(self) -> Term:
        return self.emitter.apply("negative", self)

    def __matmul__(self, other: Term) -> Term:
        return self.emitter.term("matmul", self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:
        name = ufunc.__name__
        if getattr(np, name, None) is ufunc:
            return self.emitter.apply(name, *operands)
        modules = ("scipy.special", "scipy.special._ufuncs")
        module = next(m for m in modules if getattr(sys.modules[m], name, None) is ufunc)
        return self.emitter.apply("ufunc", *operands, module=module, name=name)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return self.value.array.ndim if is_array(self.value) else 0

    @property
    def sizes(self) -> list[Value]:
        return self.emitter.sizes(self.value) if is_array(self.value) else []

    @property
    def number(self) -> Any:
        """The value of a constant, or else None."""
        return self.value.value if isinstance(self.value, Const) else None

    @property
    def T(self) -> Term:
        """The last two axes swapped."""
        *leading, rows, columns = range(self.ndim)
        return self.transpose([*leading, columns, rows])

    @property
    def real(self) -> Term:
        return self.emitter.term("real", self) if self.dtype.kind == "c" else self

    def conj(self) -> Term:
        return self.emitter.term("conjugate", self) if self.dtype.kind == "c" else self

    def astype(self, dtype: DType) -> Term:
        return self if self.dtype == dtype else self.emitter.term("cast", self, dtype=dtype)

    def copy(self, order: Sequence[int] | None = None) -> Term:
        if not is_array(self.value):
            return self
        order = tuple(self.value.array.order if order is None else order)
        return self.emitter.term("cast", self, dtype=self.dtype, order=order)

    def transpose(self, axes: Sequence[int]) -> Term:
        if list(axes) == sorted(axes):
            return self
        return self.emitter.term("transpose", self, axes=tuple(axes))

    def reshape(self, sizes: Sequence[Value]) -> Term:
        order = range(self.ndim)
        source = self if self.value.array.is_packed_as(order) else self.copy(order)
        return self.emitter.term("reshape", source, *sizes)

    def slice(self, axis: int, start: Any, length: Any, step: int = 1) -> Term:
        return self.emitter.term("slice", self, start, length, step, axis=axis)

    def at(self, axis: int, position: Any) -> Term:
        """One position along an axis: a view, or the element of a vector."""
        if self.ndim == 1:
            return self.emitter.term("load", self, position)
        return self.emitter.term("index", self, position, axis=axis)

    def flipped(self, axis: int) -> Term:
        size = Term(self.emitter, self.emitter.size(self.value, axis))
        return self.slice(axis, size - 1, size, -1)

    def sum(self, axes: Sequence[int] | None = None) -> Term:
        if not is_array(self.value) or (axes is not None and not axes):
            return self
        if not self.ndim:
            return self.emitter.term("load", self)
        over = tuple(range(self.ndim) if axes is None else axes)
        return self.emitter.term("reduce", self, kind="add", axes=over)

    def all(self) -> Term:
        if not self.ndim:
            return self.sum()
        return self.emitter.term("reduce", self, kind="logical_and", axes=tuple(range(self.ndim)))

    def spread(self, sizes: Sequence[Value], axes: Sequence[int]) -> Term:
        """Repeated along new axes, its own becoming `axes`. A scalar stands for that already."""
        if not is_array(self.value):
            return self
        return self.emitter.term("broadcast", self, *sizes, axes=tuple(axes))

    def filled(self, sizes: Sequence[Value], order: Sequence[int] | None = None) -> Term:
        """An array, even if this is a scalar that stands for one."""
        if is_array(self.value):
            return self
        axes = tuple(range(len(sizes)) if order is None else order)
        return self.emitter.term("full", self, *sizes, order=axes)


def where(condition: Term, chosen: Any, other: Any) -> Term:
    emitter = condition.emitter
    return emitter.term("where", condition, *emitter.promoted(chosen, other))


def total(terms: Sequence[Term | None]) -> Term | None:
    """The sum, in which None is zero."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


class Emitter(Builder):
    """A builder of terms. CPython cannot take over from its ops, so their exits raise."""

    def __init__(self, graph: Graph, block: Block | None = None) -> None:
        super().__init__(graph, block)
        self.uses_libm = False

    def failure(self, why: str = "a step of the derivative failed") -> Exit:
        return Exit(Snapshot(()), Reason.DERIVATIVE, self.where, detail=why)

    def check(self, condition: Term, why: str) -> None:
        self.emit("check", condition.value, exit=self.failure(why))

    def wrap(self, value: Value) -> Term:
        return Term(self, value)

    def plain(self, operand: Any) -> Value:
        if isinstance(operand, Term):
            return operand.value
        return operand if isinstance(operand, Value) else constant(operand)

    def do(self, name: str, /, *operands: Any, **attrs: Any) -> list[Term]:
        return [*map(self.wrap, self.emit(name, *map(self.plain, operands), **attrs))]

    def term(self, name: str, /, *operands: Any, **attrs: Any) -> Term:
        (result,) = self.do(name, *operands, **attrs)
        return result

    def promoted(self, *operands: Any) -> list[Term]:
        """The operands in one dtype, to which Python numbers adapt."""
        terms = [self.wrap(x) if isinstance(x, Value) else x for x in operands]
        dtype = np.result_type(*(x.dtype if isinstance(x, Term) else x for x in terms))
        return [x.astype(dtype) if isinstance(x, Term) else self.number(x, dtype) for x in terms]

    def number(self, value: Any, dtype: DType) -> Term:
        return self.wrap(constant(value, dtype))

    def apply(self, name: str, /, *operands: Any, **attrs: Any) -> Term:
        terms = self.promoted(*operands)
        if self.uses_libm and name in LIBM and not any(is_array(term.value) for term in terms):
            return self.term("libm", *terms, name=LIBM[name])
        return self.term(name, *terms, **attrs)

    def zeros(self, like: Value) -> Term:
        zero = self.number(0, like.dtype)
        return zero.filled(self.sizes(like), like.array.order) if is_array(like) else zero

    def conform(self, term: Term, like: Value, *, copy: bool = False) -> Term:
        """The term as a value that may be passed for a new one of the same type as `like`."""
        if not is_array(like):
            return term
        wanted = packed(like.type)
        if not is_array(term.value):
            term, copy = term.filled(self.sizes(like), like.array.order), False
        if copy or not fits(term.value.type, wanted) or term.value.array.order != like.array.order:
            term = term.copy(like.array.order)
            term.value.type = wanted
        return term

    def solve(self, matrix: Term, right: Term) -> Term:
        return self.term("linalg", matrix, right, name="solve", exit=self.failure(_SINGULAR))

    def inverse(self, matrix: Term) -> Term:
        return self.term("linalg", matrix, name="inv", exit=self.failure(_SINGULAR))

    def outer(self, column: Term, row: Term) -> Term:
        sizes = [*column.sizes, *row.sizes]
        left = column.spread(sizes, range(column.ndim))
        right = row.spread(sizes, range(column.ndim, len(sizes)))
        return self.term("multiply", left, right, order=tuple(range(len(sizes))))

    def above_diagonal(self, size: Value) -> Term:
        """For each element of a square matrix, its column less its row."""
        count = self.term("iota", size)
        return count.spread([size, size], [1]) - count.spread([size, size], [0])

    def boxed(self, operand: Any) -> Value:
        if not isinstance(operand, Term | Value):
            return constant_object(operand)
        value = self.plain(operand)
        return self.value("box", value) if isinstance(value.type, Scalar | Array) else value

    def call(self, function: Any, *arguments: Any, pure: bool = True) -> Value:
        operands = map(self.boxed, (function, *arguments))
        return self.value("call_pure" if pure else "call", *operands, exit=self.failure())

    def holds(self, test: Any, *arguments: Any) -> Term:
        """Whether a Python predicate gives True."""
        return self.term("same", self.call(test, *arguments), self.boxed(True))

    def unboxed(self, value: Value, type: Type) -> Term:
        return self.term("unbox", value, type=type, python=False, exit=self.failure())

    def go_on_in(self, block: Block, *arguments: Value) -> None:
        self.jump(block, *arguments)
        self.block = block

    @contextlib.contextmanager
    def repeat(self, start: Any, stop: Any) -> Iterator[Term]:
        """Emit the body of a loop over `range(start, stop)`."""
        header, body, after = Block([index := Value(INT)]), Block(), Block()
        self.go_on_in(header, self.plain(start))
        self.branch((self.wrap(index) < stop).value, Edge(body), Edge(after))
        self.block = body
        yield self.wrap(index)
        self.jump(header, (self.wrap(index) + 1).value)
        self.block = after

    @contextlib.contextmanager
    def only_if(self, condition: Term) -> Iterator[None]:
        body, after = Block(), Block()
        self.branch(condition.value, Edge(body), Edge(after))
        self.block = body
        yield
        self.go_on_in(after)

    @contextlib.contextmanager
    def before(self, block: Block, op: Op) -> Iterator[None]:
        """Emit before an op, which then follows in `self.block`: another one, after a loop."""
        position = block.ops.index(op)
        rest, edges = block.ops[position:], block.edges
        block.ops, block.edges = block.ops[:position], []
        self.block, self.where = block, op.where
        yield
        self.block.ops += rest
        self.block.edges = edges


class Tangents(Emitter):
    """What an op's derivative rule is given. Rows reach this module only through it, so that a
    program which takes no derivative never imports it."""

    select, total = staticmethod(where), staticmethod(total)

    def tangent(self, value: Value) -> Term | None:
        raise NotImplementedError

    def tangent_or_zero(self, value: Value) -> Term:
        raise NotImplementedError

    def may_overlap(self, first: Value, second: Value) -> bool:
        raise NotImplementedError
