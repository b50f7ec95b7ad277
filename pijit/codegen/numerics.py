"""Rules that call NumPy's own compiled routines: matrix products, LAPACK and random draws."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit import abi
from pijit.codegen.arrays import has_buffer
from pijit.codegen.context import F64, FPE_INVALID, I32, I64, PTR, VOID, ArrayRef, Int, Llvm, i64
from pijit.codegen.emitter import Emitter
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.types import FLOAT, INT, OBJECT, Array, DType, Scalar, fresh


def _loop(ufunc: Any, dtype: DType) -> int:
    """The number of the ufunc's inner loop for operands of one dtype."""
    return int(ufunc.types.index(f"{dtype.char * ufunc.nin}->{dtype.char}"))


def _output(emitter: Emitter, op: Op, sizes: Sequence[Int]) -> ArrayRef:
    """The op's result, or a place on the stack for it if it is a scalar."""
    if isinstance(op.result.type, Array):
        return emitter.allocate(op.result, sizes)
    type = fresh(op.result.dtype, ())
    return ArrayRef(type, None, emitter.stack_memory(type), (), ())


def _result(emitter: Emitter, op: Op, output: ArrayRef) -> Any:
    if isinstance(op.result.type, Array):
        return output
    return emitter.function.load_scalar(op.result.dtype, output.data)


def _note(emitter: Emitter, op: Op, kinds: Llvm) -> None:
    if op.attrs.get("errors") == "warn":
        emitter.function.note_fp(kinds)


@rule("matmul", gives=Gives.ALLOCATED, yields=True, accepts=has_buffer)
def _matmul(emitter: Emitter, op: Op, left: ArrayRef, right: ArrayRef) -> Any:
    function, dtype = emitter.function, op.result.dtype
    has_rows, has_columns = left.type.ndim > 1, right.type.ndim > 1
    # NumPy's loop takes the last axis of the stack, and loops here take the others.
    *looped, count = left.sizes[:-2] or (1,)
    output = _output(emitter, op, left.sizes[:-1] + right.sizes[-1:] * has_columns)
    with contextlib.ExitStack() as loops:
        indices = [loops.enter_context(function.repeat(size)) for size in looped]
        matrices = []
        for array, rows, columns in (
            (left, has_rows, True),
            (right, True, has_columns),
            (output, has_rows, has_columns),
        ):
            outer = array.type.ndim - rows - columns
            sizes, strides = (
                [numbers[outer] if rows else missing, numbers[-1] if columns else missing]
                for numbers, missing in ((array.sizes, 1), (array.strides, 0))
            )
            start = function.address(array, indices[len(indices) + 1 - outer :])
            matrices += [start, array.strides[outer - 1] if outer else 0, *sizes, *strides]
        staged = emitter.stage([(OBJECT, i64(word)) for word in matrices])
        blas_itemsize = dtype.itemsize if dtype.kind in "fc" else 0
        loop = function.object(np.matmul), _loop(np.matmul, dtype)
        kinds = function.invoke(
            "pijit_matmul", I32, function.call, *loop, count, blas_itemsize, staged
        )
        _note(emitter, op, emitter.check_status(kinds))
    emitter.spend(function.multiply(function.product(output.sizes), left.sizes[-1]))
    return _result(emitter, op, output)


def _is_double(op: Op) -> bool:
    """NumPy computes in double precision whatever it is given, and converts."""
    return all(value.dtype.char in "dD" for value in op.operands) and (
        len({value.dtype for value in op.operands}) == 1
    )


@rule("linalg", gives=Gives.ALLOCATED, yields=True, accepts=_is_double)
def _linalg(emitter: Emitter, op: Op, *operands: ArrayRef) -> Any:
    function, builder, name = emitter.function, emitter.builder, op.attrs["name"]
    last = operands[-1]
    routine = {"cholesky": "cholesky_lo", "solve": "solve" if last.type.ndim == 2 else "solve1"}
    ufunc = getattr(importlib.import_module("numpy.linalg._umath_linalg"), routine.get(name, name))
    output = _output(emitter, op, last.sizes)
    arrays = (*operands, output)
    sizes = [1, last.sizes[0], last.sizes[-1]]
    steps = [0] * len(arrays) + [stride for array in arrays for stride in array.strides]
    staged = emitter.stage([(OBJECT, i64(w)) for w in (*(a.data for a in arrays), *sizes, *steps)])
    tables = (function.offset(staged, abi.WORD * at) for at in (0, len(arrays), len(arrays) + 3))
    loop = _loop(ufunc, last.type.dtype)
    kinds = function.invoke("pijit_linalg", I32, function.object(ufunc), loop, *tables)
    if name == "det":
        _note(emitter, op, kinds)
    else:
        # The loop says that it failed by raising the invalid flag.
        emitter.exit_if(
            builder.icmp_signed("!=", builder.and_(kinds, I32(FPE_INVALID)), I32(0)), op
        )
    emitter.spend(function.product([64, *sizes[1:], sizes[1]]))
    return _result(emitter, op, output)


# The parameters of each Generator method, as their defaults or None.
DISTRIBUTIONS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(
        ("normal", "uniform", "lognormal", "laplace", "logistic", "gumbel"), (0.0, 1.0)
    ),
    **dict.fromkeys(("exponential", "rayleigh", "poisson"), (1.0,)),
    **dict.fromkeys(("standard_gamma", "chisquare", "standard_t", "weibull"), (None,)),
    **dict.fromkeys(("pareto", "power", "geometric"), (None,)),
    **dict.fromkeys(("beta", "f", "vonmises", "wald"), (None, None)),
    "gamma": (None, 1.0),
    "triangular": (None, None, None),
}
_COUNTS = ("integers", "poisson", "geometric")
_FILLED = ("random", "standard_normal", "standard_exponential")
_UNMASKED = I32(0)  # a Generator rejects by multiplying, where RandomState masks


def _symbol(name: str) -> str:
    return "random_standard_uniform" if name == "random" else f"random_{name}"


def _is_drawn(op: Op) -> bool:
    name, fills = op.attrs["name"], op.name == "draw_into"
    given = [value.type for value in op.operands[1 + fills :]]
    drawn = Scalar((op.operands[0] if fills else op.result).dtype)
    if drawn != (INT if name in _COUNTS else FLOAT):
        return False
    if name == "integers":
        return given in ([INT], [INT, INT])
    wanted = DISTRIBUTIONS.get(name)
    if wanted is None or len(given) > len(wanted) or None in wanted[len(given) :]:
        return False
    return all(type in (INT, FLOAT) for type in given)


def _limits(emitter: Emitter, parameters: Sequence[Llvm]) -> tuple[Llvm, Llvm]:
    """The lowest integer that may be drawn, and how far above it the highest is."""
    low, high = (i64(0), *parameters)[-2:]
    return low, emitter.builder.sub(emitter.builder.sub(high, low), i64(1))


def _sample(emitter: Emitter, name: str, state: Llvm, parameters: Sequence[Llvm]) -> Llvm:
    function, builder = emitter.function, emitter.builder
    if name == "integers":
        arguments = state, *_limits(emitter, parameters), 0, _UNMASKED
        return function.invoke("random_bounded_uint64", I64, *arguments, region="random")
    given = [builder.sitofp(value, F64) if value.type == I64 else value for value in parameters]
    given += map(F64, DISTRIBUTIONS[name][len(given) :])
    if name == "uniform":
        given[1] = builder.fsub(given[1], given[0])
    result = I64 if name in _COUNTS else F64
    return function.invoke(_symbol(name), result, state, *given, region="random")


def _stream(emitter: Emitter, generator: Llvm) -> Llvm:
    """The state of a generator, whose lock is then held."""
    function, builder = emitter.function, emitter.builder
    fields = (function.offset(function.call, at) for at in (abi.CALL_GENERATOR, abi.CALL_STREAM))
    held, state = (function.load(PTR, field, "call.stream") for field in fields)
    return function.unless(
        builder.icmp_unsigned("!=", held, generator),
        state,
        lambda: emitter.checked(
            function.invoke("pijit_stream", PTR, function.call, generator, region="shared")
        ),
    )


@rule("draw", accepts=_is_drawn)
def _draw(emitter: Emitter, op: Op, generator: Llvm, *parameters: Llvm) -> Llvm:
    return _sample(emitter, op.attrs["name"], _stream(emitter, generator), parameters)


@rule("draw_into", accepts=_is_drawn)
def _draw_into(emitter: Emitter, op: Op, target: ArrayRef, generator: Llvm, *given: Llvm) -> None:
    function, state = emitter.function, _stream(emitter, generator)
    count = function.product(target.sizes)
    emitter.spend(function.multiply(count, 16))
    if (name := op.attrs["name"]) in _FILLED:
        function.invoke(f"{_symbol(name)}_fill", VOID, state, count, target.data)
    elif name == "integers":
        arguments = state, *_limits(emitter, given), count, _UNMASKED, target.data
        function.invoke("random_bounded_uint64_fill", VOID, *arguments)
    else:
        with function.repeat(count) as position:
            place = function.offset(target.data, function.multiply(position, abi.WORD))
            function.store(_sample(emitter, name, state, given), place, target.region)
