"""Conversions between dtypes."""

from __future__ import annotations

import numpy as np

from pijit.codegen.function import FPE_INVALID, FPE_OVERFLOW
from pijit.codegen.math import simd
from pijit.codegen.math.fp_errors import ErrorTracker, either
from pijit.codegen.math.terms import Pair, Term, parts
from pijit.ir.types import DType


def truth(x: Term | Pair) -> Term:
    return either([part.truth() for part in parts(x)])


def cast(tracker: ErrorTracker, x: Term | Pair, dtype: DType) -> Term | Pair:
    if dtype.kind == "b":
        return truth(x)
    if dtype.kind != "c":
        return _cast_real(tracker, parts(x)[0], dtype)
    real, *imag = (_cast_real(tracker, part, simd.part_dtype(dtype)) for part in parts(x))
    return real, imag[0] if imag else real.like(0)


def _cast_real(tracker: ErrorTracker, x: Term, dtype: DType) -> Term:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _truncated(tracker, x, dtype)
    result = x.to(dtype)
    if x.dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize and tracker.wanted:
        tracker.fault(FPE_OVERFLOW, result.is_infinite() & x.is_finite())
    if dtype.kind != "f" and tracker.errors == "exit" and not np.can_cast(x.dtype, dtype):
        limits, own = np.iinfo(dtype), np.iinfo(x.dtype)
        outside = (x < max(limits.min, own.min)) | (x > min(limits.max, own.max))
        tracker.fault(FPE_OVERFLOW, outside)
    return result


def _fits(x: Term, dtype: DType) -> Term:
    limits = np.iinfo(dtype)
    below = float(x.dtype.type(limits.min - 1))
    return (x > below if below < limits.min else x >= limits.min) & (x < limits.max + 1)


def _truncated(tracker: ErrorTracker, x: Term, dtype: DType) -> Term:
    """C leaves a float that does not fit undefined, and NumPy gives what the processor does."""
    if tracker.errors == "exit":
        tracker.fault(FPE_INVALID, ~_fits(x, dtype))
        return x.to(dtype)
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    if not tracker.function.target.x86:
        tracker.fault(FPE_INVALID, ~_fits(x, wide))
        kind = simd.register_type(wide, x.lanes)
        name = f"llvm.fpto{'s' if wide.kind == 'i' else 'u'}i.sat"
        name = ".".join((name, kind.tag, x.value.type.tag))
        return Term(x.builder, x.builder.invoke(name, kind, [x.value]), wide).to(dtype)
    if wide.kind == "i":
        return _x86_truncated(tracker, x, wide).to(dtype)
    if wide.itemsize == 4 and not x.lanes:
        return _x86_truncated(tracker, x, np.dtype(np.int64)).to(dtype)
    half = 1 << (8 * wide.itemsize - 1)
    upper = x >= half
    lower = _x86_truncated(tracker, upper.pick(x - half, x), np.dtype(f"i{wide.itemsize}"))
    return upper.pick(lower ^ half, lower).to(dtype)


def _x86_truncated(tracker: ErrorTracker, x: Term, dtype: DType) -> Term:
    fits = _fits(x, dtype)
    tracker.fault(FPE_INVALID, ~fits)
    return fits.pick(x.to(dtype), np.iinfo(dtype).min)
