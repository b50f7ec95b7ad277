"""Rules that call NumPy's own routines: matrix products, LAPACK and Fourier transforms."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit import abi
from pijit.codegen import counted_loops
from pijit.codegen.emitter import Emitter
from pijit.codegen.function import FPE_INVALID, ArrayRef, Int, Llvm
from pijit.codegen.llvm import I32
from pijit.codegen.ops.arrays import has_buffer
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.ops import fourier
from pijit.ir.types import FLOAT, Array, DType, fresh


def _loop(ufunc: Any, dtype: DType) -> int:
    """The number of the ufunc's inner loop for operands of one dtype."""
    return int(ufunc.types.index(f"{dtype.char * ufunc.nin}->{dtype.char}"))


def _output(emitter: Emitter, op: Op, sizes: Sequence[Int]) -> ArrayRef:
    """The op's result, or a place on the stack for it if it is a scalar."""
    if isinstance(op.result.type, Array):
        return emitter.allocate(op.result, sizes)
    return _on_stack(emitter, op.result.dtype)


def _on_stack(emitter: Emitter, dtype: DType) -> ArrayRef:
    type = fresh(dtype, ())
    return ArrayRef(type, None, emitter.stack_memory(type), (), ())


def _result(emitter: Emitter, op: Op, output: ArrayRef) -> Any:
    if isinstance(op.result.type, Array):
        return output
    return emitter.function.load_scalar(op.result.dtype, output.data)


def _note(emitter: Emitter, op: Op, kinds: Llvm) -> None:
    if op.attrs.get("errors") == "warn":
        emitter.function.note_fp(emitter.function.wanted_errors(kinds))


@rule("matmul", gives=Gives.ALLOCATED, yields=True, accepts=has_buffer)
def _matmul(emitter: Emitter, op: Op, left: ArrayRef, right: ArrayRef) -> Any:
    function, dtype = emitter.function, op.result.dtype
    has_rows, has_columns = left.type.ndim > 1, right.type.ndim > 1
    # NumPy's loop takes the last axis of the stack, and loops here take the others.
    *looped, count = left.sizes[:-2] or (1,)
    output = _output(emitter, op, left.sizes[:-1] + (right.sizes[-1:] if has_columns else ()))
    with contextlib.ExitStack() as loops:
        indices = [
            loops.enter_context(counted_loops.loop(function, 0, size, may_unroll=False))
            for size in looped
        ]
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
        staged = emitter.stage(matrices)
        blas_itemsize = dtype.itemsize if dtype.kind in "fc" else 0
        loop = function.object(np.matmul), _loop(np.matmul, dtype)
        kinds = function.invoke(
            "pijit_matmul", I32, function.call, *loop, count, blas_itemsize, staged
        )
        _note(emitter, op, emitter.check_status(kinds))
    emitter.spend(function.multiply(function.product(output.sizes), left.sizes[-1]))
    return _result(emitter, op, output)


def _run_once(
    emitter: Emitter, ufunc: Any, loop: int, arrays: Sequence[ArrayRef], sizes: Sequence[Int]
) -> Llvm:
    """Run a generalised ufunc's loop on one set of operands. Gives its floating-point errors."""
    function, data = emitter.function, [array.data for array in arrays]
    steps = [0] * len(arrays) + [stride for array in arrays for stride in array.strides]
    staged = emitter.stage((*data, 1, *sizes, *steps))
    starts = 0, len(data), len(data) + 1 + len(sizes)
    tables = (function.offset(staged, abi.WORD * start) for start in starts)
    kinds = function.invoke("pijit_linalg", I32, function.object(ufunc), loop, *tables)
    return emitter.check_status(kinds)


def _is_one_double(op: Op) -> bool:
    """NumPy computes in double precision whatever it is given, and converts."""
    chars = {value.dtype.char for value in op.operands}
    return op.operands[0].array.ndim <= 2 and chars in ({"d"}, {"D"})


@rule("linalg", gives=Gives.ALLOCATED, yields=True, accepts=_is_one_double)
def _linalg(emitter: Emitter, op: Op, *operands: ArrayRef) -> Any:
    function, builder, name = emitter.function, emitter.builder, op.attrs["name"]
    last = operands[-1]
    routine = {"cholesky": "cholesky_lo", "solve": "solve" if last.type.ndim == 2 else "solve1"}
    ufunc = getattr(importlib.import_module("numpy.linalg._umath_linalg"), routine.get(name, name))
    output = _output(emitter, op, last.sizes)
    side, columns = last.sizes[0], last.sizes[-1]
    loop = _loop(ufunc, last.type.dtype)
    kinds = _run_once(emitter, ufunc, loop, (*operands, output), (side, columns))
    if name == "det":
        _note(emitter, op, kinds)
    else:
        # The loop says that it failed by raising the invalid flag.
        emitter.exit_if(builder.is_nonzero(builder.and_(kinds, I32(FPE_INVALID))), op)
    emitter.spend(function.product([64, side, side, columns]))
    return _result(emitter, op, output)


@rule("fourier", gives=Gives.ALLOCATED, yields=True)
def _fourier(emitter: Emitter, op: Op, vector: ArrayRef, factor: Llvm, length: Llvm) -> ArrayRef:
    function, ufunc = emitter.function, fourier.routine(op.attrs["name"])
    output = emitter.allocate(op.result, [length])
    loop = ufunc.types.index(f"{vector.type.dtype.char}d->{op.result.dtype.char}")
    scale = _on_stack(emitter, FLOAT.dtype)
    function.store(factor, scale.data)
    kinds = _run_once(emitter, ufunc, loop, (vector, scale, output), vector.sizes + output.sizes)
    _note(emitter, op, kinds)
    emitter.spend(function.multiply(length, 16))
    return output
