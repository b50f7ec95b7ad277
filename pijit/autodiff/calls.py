"""Reads the calls that a graph makes to Python, and differentiates those that have a rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.autodiff.terms import Emitter, Term, is_array, where
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Op, Value
from pijit.ir.types import Array, Scalar, fresh

_REPORTING_MODULES = ("logging", "warnings", "_warnings", "time", "_io", "pprint")
_REPORTING_BUILTINS = (print, format, repr, str, ascii)


def callee_of(op: Op) -> tuple[Any, tuple[Value, ...]]:
    """The function, if it is known, and its arguments. A stand-in for the caller is looked past."""
    first, *rest = op.operands
    code = getattr(getattr(first, "value", None), "__code__", None)
    if code and code.co_varnames in (("callee", "args", "kwargs"), ("args", "kwargs")):
        if code.co_consts and type(code.co_consts[-1]) is object:
            first, *rest = rest
    return first.value if isinstance(first, Const) else None, tuple(rest)


def is_opaque(op: Op) -> bool:
    """Whether the op is a call that may keep or change what it is given. Logging does neither."""
    if op.name != "call":
        return False
    function, _ = callee_of(op)
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", None)
    is_report = any(function is builtin for builtin in _REPORTING_BUILTINS)
    return not (is_report or module in _REPORTING_MODULES)


def describe(op: Op) -> str:
    """What the user would call the op."""
    if op.name not in ("call", "call_pure"):
        return str(op.attrs.get("name", op.name))
    name = getattr(callee_of(op)[0], "__name__", None)
    return f"a call to {name}" if name else "a call"


def boxed_arrays(op: Op) -> Iterator[Value]:
    """The arrays that a call is given, directly or in tuples and lists."""
    for operand in op.operands:
        if operand.op and operand.op.name in ("make_tuple", "make_list"):
            yield from boxed_arrays(operand.op)
        elif operand.op and operand.op.name == "box" and is_array(operand.op.operands[0]):
            yield operand.op.operands[0]


@dataclass(frozen=True)
class ListedCall:
    """A call of a function that has a rule. Arguments are IR values, or else constants.

    The value in question is the call's `result`, or its item at `position`.
    """

    function: Any
    arguments: Mapping[str, Any]
    result: Value
    position: int | None

    def values(self) -> list[Value]:
        return [value for value in self.arguments.values() if isinstance(value, Value)]

    def item(self, emitter: Emitter, position: int, type: Array) -> Term:
        return emitter.unboxed(emitter.value("object_item", self.result, constant(position)), type)


def _unwrapped(value: Value) -> Any:
    if isinstance(value, Const):
        return value.value
    if (
        value.op
        and value.op.name == "box"
        and isinstance(value.op.operands[0].type, Array | Scalar)
    ):
        return value.op.operands[0]
    return value


def _name(function: Any) -> tuple[str, str]:
    module = str(getattr(function, "__module__", ""))
    return ".".join(module.split(".")[:2]), getattr(function, "__name__", "")


def listed_call(op: Op) -> ListedCall | None:
    """The call whose result this op unboxes, if there is a rule for it."""
    source = op.operands[0].op if op.name == "unbox" else None
    position = None
    if source and source.name == "object_item" and isinstance(source.operands[1], Const):
        source, position = source.operands[0].op, int(source.operands[1].value)
    if source is None or source.name != "call_pure":
        return None
    function, operands = callee_of(source)
    if not isinstance(function, LinearMap) and _name(function) not in RULES:
        return None
    keywords = source.attrs.get("keywords", ())
    split, given = len(operands) - len(keywords), [*map(_unwrapped, operands)]
    named = dict(zip(keywords, given[split:], strict=True))
    if isinstance(function, LinearMap):
        return ListedCall(function, {"array": given[0]}, source.result, position)
    arguments = inspect.signature(function).bind(*given[:split], **named).arguments
    first, *others = arguments.values()
    if not (isinstance(first, Value) and is_array(first)):
        return None
    if any(isinstance(other, Value) and other.type != constant(0).type for other in others):
        return None
    return ListedCall(function, arguments, source.result, position)


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A function that is linear in one array, and its adjoint. Each gives a new C-order array.

    Both also take the sizes that their result must have.
    """

    apply: Callable[..., Any]
    adjoint: Callable[..., Any]
    dtype: Any
    source_dtype: Any

    def __call__(self, array: Any, *sizes: Any) -> Any:
        result = self.apply(array, tuple(map(int, sizes)))
        kept = result if self.dtype.kind == "c" else np.real(result)
        return np.array(kept, self.dtype, order="C")

    def transposed(self) -> LinearMap:
        return LinearMap(self.adjoint, self.apply, self.source_dtype, self.dtype)

    def emit(self, emitter: Emitter, array: Term, sizes: list[Value]) -> Term:
        shape = [int(size.value) if isinstance(size, Const) else None for size in sizes]
        return emitter.unboxed(emitter.call(self, array, *sizes), fresh(self.dtype, shape))


Rule = Callable[[Any, ListedCall, Term, Term, Term], Term | None]


def _slogdet(f: Any, call: ListedCall, t: Term, y: Term, a: Term) -> Term | None:
    if call.position == 0 and a.dtype.kind == "f":
        return None
    if call.position == 0 or a.ndim != 2:
        raise NotImplementedError
    return (t * f.inverse(a).T).sum().real


def _symmetric(f: Any, call: ListedCall, t: Term) -> Term:
    """The tangent of the Hermitian matrix of which one triangle was read."""
    if t.ndim != 2 or t.dtype.kind != "f":
        raise NotImplementedError
    offset = f.above_diagonal(t.sizes[0])
    is_read = offset >= 0 if call.arguments.get("UPLO", "L") in "Uu" else offset <= 0
    return where(is_read, t, t.T)


def _eigh(f: Any, call: ListedCall, t: Term, y: Term, a: Term) -> Term:
    change, size = _symmetric(f, call, t), a.sizes[0]
    if call.position is None:
        both = f.call(np.linalg.eigh, a, call.arguments.get("UPLO", "L"))
        call = ListedCall(np.linalg.eigh, {}, both, 0)
    vectors = call.item(f, 1, fresh(a.dtype, a.value.array.shape))
    if call.position == 0:
        return (vectors * (change @ vectors)).sum([0])
    values = call.item(f, 0, fresh(a.dtype, a.value.array.shape[:1]))
    gaps = values.spread([size, size], [1]) - values.spread([size, size], [0])
    is_diagonal = f.above_diagonal(size).equals(0)
    return vectors @ where(
        is_diagonal, 0, (vectors.T @ change @ vectors) / where(is_diagonal, 1, gaps)
    )


def _fitted(array: Any, shape: tuple[int, ...]) -> Any:
    """Cut, or padded with zeros, to the shape."""
    kept = array[tuple(slice(size) for size in shape)]
    return np.pad(kept, [(0, want - have) for want, have in zip(shape, kept.shape, strict=True)])


def _fourier(f: Any, call: ListedCall, t: Term, y: Term, a: Term) -> Term:
    name = call.function.__name__
    _, *others = call.arguments
    options = {key: call.arguments[key] for key in others}
    if any(isinstance(value, Value) for value in options.values()):
        raise NotImplementedError
    lengths = [options["n"]] if options.get("n") else options.get("s")
    if name.endswith("fft"):
        axes = [options.get("axis", -1)]
    else:
        count = 2 if name.endswith("2") else len(lengths or range(a.ndim))
        axes = list(options.get("axes") or range(-count, 0))
    # The adjoint of a transform is the opposite one, with the scaling on the other side.
    norm = {"forward": "backward", "ortho": "ortho"}.get(options.get("norm") or "", "forward")

    def adjoint(g: Any, shape: tuple[int, ...]) -> Any:
        if name.startswith("irfft"):
            half = np.fft.rfftn(g, axes=axes, norm=norm)
            np.moveaxis(half, axes[-1], 0)[1 : (g.shape[axes[-1]] + 1) // 2] *= 2
            return _fitted(half, shape)
        if name.startswith("ifft"):
            return _fitted(np.fft.fftn(g, axes=axes, norm=norm), shape)
        return _fitted(np.fft.ifftn(g, lengths or [shape[n] for n in axes], axes, norm), shape)

    linear = LinearMap(lambda x, _: call.function(x, **options), adjoint, y.dtype, a.dtype)
    return f.apply_linear(linear, t, y)  # type: ignore[no-any-return]


def _linear(f: Any, call: ListedCall, t: Term, y: Term, a: Term) -> Term:
    return f.apply_linear(call.function, t, y)  # type: ignore[no-any-return]


# A rule takes the linearizer, the call, the tangent of its first argument, the result and that
# argument. It raises NotImplementedError for a form that it does not cover.
RULES: dict[tuple[str, str], Rule] = {
    ("numpy.linalg", "slogdet"): _slogdet,
    ("numpy.linalg", "eigh"): _eigh,
    ("numpy.linalg", "eigvalsh"): _eigh,
    **{
        (module, f"{kind}fft{rank}"): _fourier
        for module in ("numpy.fft", "scipy.fft")
        for kind in ("", "i", "r", "ir")
        for rank in ("", "2", "n")
    },
}


def rule_of(call: ListedCall) -> Rule:
    return _linear if isinstance(call.function, LinearMap) else RULES[_name(call.function)]
