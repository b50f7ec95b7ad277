"""Conversions between dtypes."""

from __future__ import annotations

import numpy as np

from pijit.codegen.context import FPE_INVALID, FPE_OVERFLOW
from pijit.codegen.math import lanes as simd
from pijit.codegen.math.ledger import Ledger, either
from pijit.codegen.math.terms import Pair, Term, parts
from pijit.ir.types import DType


def truth(x: Term | Pair) -> Term:
    return either([part.truth() for part in parts(x)])


def cast(ledger: Ledger, x: Term | Pair, dtype: DType) -> Term | Pair:
    if dtype.kind == "b":
        return truth(x)
    if dtype.kind != "c":
        return _cast_real(ledger, parts(x)[0], dtype)
    real, *imag = (_cast_real(ledger, part, simd.part_dtype(dtype)) for part in parts(x))
    return real, imag[0] if imag else real.like(0)


def _cast_real(ledger: Ledger, x: Term, dtype: DType) -> Term:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _truncated(ledger, x, dtype)
    result = x.to(dtype)
    if x.dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize and ledger.wanted:
        ledger.fault(FPE_OVERFLOW, result.is_infinite() & x.is_finite())
    if dtype.kind != "f" and ledger.errors == "exit" and not np.can_cast(x.dtype, dtype):
        limits, own = np.iinfo(dtype), np.iinfo(x.dtype)
        outside = (x < max(limits.min, own.min)) | (x > min(limits.max, own.max))
        ledger.fault(FPE_OVERFLOW, outside)
    return result


def _fits(x: Term, dtype: DType) -> Term:
    limits = np.iinfo(dtype)
    below = float(x.dtype.type(limits.min - 1))
    return (x > below if below < limits.min else x >= limits.min) & (x < limits.max + 1)


def _truncated(ledger: Ledger, x: Term, dtype: DType) -> Term:
    """C leaves a float that does not fit undefined, and NumPy gives what the processor does."""
    if ledger.errors == "exit":
        ledger.fault(FPE_INVALID, ~_fits(x, dtype))
        return x.to(dtype)
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    if not ledger.function.target.x86:
        ledger.fault(FPE_INVALID, ~_fits(x, wide))
        kind = simd.register_type(wide, x.lanes)
        name = f"llvm.fpto{'s' if wide.kind == 'i' else 'u'}i.sat"
        name = ".".join((name, kind.tag, x.value.type.tag))
        return Term(x.builder, x.builder.invoke(name, kind, [x.value]), wide).to(dtype)
    if wide.kind == "i":
        return _x86_truncated(ledger, x, wide).to(dtype)
    if wide.itemsize == 4 and not x.lanes:
        return _x86_truncated(ledger, x, np.dtype(np.int64)).to(dtype)
    half = 1 << (8 * wide.itemsize - 1)
    upper = x >= half
    lower = _x86_truncated(ledger, upper.pick(x - half, x), np.dtype(f"i{wide.itemsize}"))
    return upper.pick(lower ^ half, lower).to(dtype)


def _x86_truncated(ledger: Ledger, x: Term, dtype: DType) -> Term:
    fits = _fits(x, dtype)
    ledger.fault(FPE_INVALID, ~fits)
    return fits.pick(x.to(dtype), np.iinfo(dtype).min)
