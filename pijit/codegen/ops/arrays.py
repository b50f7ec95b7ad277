"""Rules for new arrays, single elements, kernels, and views, which are only arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pijit import abi
from pijit.codegen.emitter import Emitter, static
from pijit.codegen.function import ArrayRef, Int, Llvm, i64
from pijit.codegen.overlap import are_mirrors, overlap
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Const, Op
from pijit.ir.types import Array

# An array literal with more constants than this starts as a copy of a table.
_MOST_STORED_CONSTANTS = 64


def has_buffer(op: Op) -> bool:
    """Whether a buffer's header can describe the op's result."""
    return not isinstance(op.result.type, Array) or op.result.type.ndim <= abi.BUFFER_RANK


@rule("empty", gives=Gives.ALLOCATED, accepts=has_buffer)
def _empty(emitter: Emitter, op: Op, *sizes: Llvm) -> ArrayRef:
    return emitter.allocate(op.result, sizes)


def _is_zeros(op: Op) -> bool:
    value = op.operands[0]
    return isinstance(value, Const) and not any(value.value.tobytes()) and has_buffer(op)


@rule("full", gives=Gives.ALLOCATED, accepts=_is_zeros)
def _zeros(emitter: Emitter, op: Op, _: Any, *sizes: Llvm) -> ArrayRef:
    """As in NumPy, the pages of a big one cost nothing until they are touched."""
    return emitter.allocate(op.result, sizes, zeroed=True)


@rule("pack", gives=Gives.ALLOCATED, accepts=has_buffer)
def _pack(emitter: Emitter, op: Op, *items: Any) -> ArrayRef:
    function, array = emitter.function, emitter.allocate(op.result, op.attrs["shape"])
    known = {n: value.value for n, value in enumerate(op.operands) if isinstance(value, Const)}
    if is_copied := len(known) > _MOST_STORED_CONSTANTS:
        table = np.zeros(len(items), array.type.dtype)
        table[list(known)] = list(known.values())
        first = function.address(array, [0] * array.type.ndim)
        function.copy(first, function.module.table(table.tobytes()), table.nbytes)
    for n, indices in enumerate(np.ndindex(*op.attrs["shape"])):
        if not (is_copied and n in known):
            place = function.address(array, indices)
            function.store_scalar(array.type.dtype, items[n], place, array.region)
    return array


@rule("size")
def _size(emitter: Emitter, op: Op, array: ArrayRef) -> Llvm:
    return i64(array.sizes[op.attrs["axis"]])


@rule("stride")
def _stride(emitter: Emitter, op: Op, array: ArrayRef) -> Llvm:
    return i64(array.strides[op.attrs["axis"]])


@rule("overlaps")
def _overlaps(emitter: Emitter, op: Op, a: ArrayRef, b: ArrayRef) -> Llvm:
    return overlap(emitter.function, a, b)


@rule("mirrors")
def _mirrors(emitter: Emitter, op: Op, a: ArrayRef, b: ArrayRef) -> Llvm:
    return are_mirrors(emitter.function, a, b)


@rule("load")
def _load(emitter: Emitter, op: Op, array: ArrayRef, *indices: Llvm) -> Any:
    address = emitter.function.address(array, list(map(static, indices)))
    return emitter.function.load_scalar(array.type.dtype, address, array.region)


@rule("store", accepts=lambda op: op.operands[0].dtype == op.operands[1].dtype)
def _store(emitter: Emitter, op: Op, array: ArrayRef, value: Any, *indices: Llvm) -> None:
    address = emitter.function.address(array, list(map(static, indices)))
    emitter.function.store_scalar(array.type.dtype, value, address, array.region)


@rule("kernel", yields=True)
def _kernel(emitter: Emitter, op: Op, *operands: Any) -> Any:
    # Imported late, since a program of scalars has no kernel.
    from pijit.codegen.kernels import emit_kernel
    from pijit.codegen.kernels.overflow_replay import emit_replayable

    def emit() -> list[Any]:
        return emit_kernel(emitter.function, op, operands, emitter.spend, emitter.in_loop)

    has_signed_sums = any(nest.signed_sums for nest in op.attrs["kernel"].nests)
    return emit_replayable(emitter, op, emit) if has_signed_sums else emit()


def _view(
    emitter: Emitter, op: Op, sizes: Sequence[Int], strides: Sequence[Int], shift: Int = 0
) -> ArrayRef:
    """A view of the op's first operand, which starts `shift` bytes into it."""
    function, type = emitter.function, op.result.array
    array: ArrayRef = emitter.get(op.operands[0])
    return replace(
        array,
        type=type,
        data=function.offset(array.data, shift),
        sizes=tuple(size if n is None else n for n, size in zip(type.shape, sizes, strict=True)),
        strides=tuple(strides),
        marks=function.bitwise_and(array.marks, abi.READ_ONLY),
        offset=None if array.offset is None else function.add(array.offset, shift),
    )


@rule("slice", gives=Gives.VIEW)
def _slice(emitter: Emitter, op: Op, array: ArrayRef, start: Llvm, size: Llvm, step: Llvm) -> Any:
    axis, multiply = op.attrs["axis"], emitter.function.multiply
    sizes, strides = list(array.sizes), list(array.strides)
    shift = multiply(static(start), strides[axis])
    sizes[axis] = static(size)
    # A huge step leaves at most one element, and its stride may wrap.
    if isinstance(known := static(step), int) and abs(known) < 1 << 16:
        strides[axis] = multiply(strides[axis], known)
    else:
        strides[axis] = emitter.builder.mul(i64(strides[axis]), step)
    return _view(emitter, op, sizes, strides, shift)


@rule("index", gives=Gives.VIEW)
def _index(emitter: Emitter, op: Op, array: ArrayRef, position: Llvm) -> ArrayRef:
    sizes, strides = list(array.sizes), list(array.strides)
    del sizes[op.attrs["axis"]]
    shift = emitter.function.multiply(static(position), strides.pop(op.attrs["axis"]))
    return _view(emitter, op, sizes, strides, shift)


@rule("transpose", gives=Gives.VIEW)
def _transpose(emitter: Emitter, op: Op, array: ArrayRef) -> ArrayRef:
    sizes, strides = ([of[a] for a in op.attrs["axes"]] for of in (array.sizes, array.strides))
    return _view(emitter, op, sizes, strides)


@rule("broadcast", gives=Gives.VIEW)
def _broadcast(emitter: Emitter, op: Op, array: ArrayRef, *sizes: Llvm) -> ArrayRef:
    strides: list[Int] = [0] * len(sizes)
    for size, stride, axis in zip(array.type.shape, array.strides, op.attrs["axes"], strict=True):
        if size != 1 or op.result.array.shape[axis] == 1:
            strides[axis] = stride
    return _view(emitter, op, sizes, strides)


@rule("windows", gives=Gives.VIEW)
def _windows(emitter: Emitter, op: Op, array: ArrayRef, count: Llvm, length: Llvm) -> ArrayRef:
    axis, sizes = op.attrs["axis"], [*array.sizes, length]
    sizes[axis] = count
    return _view(emitter, op, sizes, [*array.strides, array.strides[axis]])


@rule("reshape", gives=Gives.VIEW)
def _reshape(emitter: Emitter, op: Op, array: ArrayRef, *sizes: Llvm) -> ArrayRef:
    strides = emitter.function.strides(op.result.array, list(map(static, sizes)))
    return _view(emitter, op, sizes, strides)


@rule("adopt", gives=Gives.VIEW)
def _adopt(emitter: Emitter, op: Op, view: ArrayRef) -> ArrayRef:
    return emitter.own(view.owner, op.result.array, view.sizes, view.region)


@rule("read_only", gives=Gives.VIEW)
def _read_only(emitter: Emitter, op: Op, array: ArrayRef) -> ArrayRef:
    return replace(array, type=op.result.array, marks=abi.READ_ONLY)


@rule("narrow", gives=Gives.VIEW)
def _narrow(emitter: Emitter, op: Op, array: ArrayRef, *given: Llvm) -> ArrayRef:
    type, sizes = op.result.array, tuple(map(static, given))
    strides = emitter.function.strides(type, sizes, array.strides.__getitem__)
    return replace(array, type=type, sizes=sizes, strides=strides)


@rule("component", gives=Gives.VIEW)
def _component(emitter: Emitter, op: Op, array: ArrayRef) -> ArrayRef:
    shift = op.result.dtype.itemsize if op.attrs["part"] == "imag" else 0
    return _view(emitter, op, array.sizes, array.strides, shift)


@rule("diagonal", gives=Gives.VIEW)
def _diagonal(emitter: Emitter, op: Op, matrix: ArrayRef, length: Llvm) -> ArrayRef:
    return _view(emitter, op, [length], [emitter.function.add(*matrix.strides)])
