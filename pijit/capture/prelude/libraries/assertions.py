"""The checks of `numpy.testing`. One that plainly passes is over; any other is NumPy's to make."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.capture.prelude.libraries.support import is_real
from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True


def _are_comparable(actual: Any, desired: Any, strict: Any = False) -> bool:
    if strict or not (is_real(actual) and is_real(desired)):
        return False
    return np.ndim(actual) == 0 or np.ndim(desired) == 0 or actual.shape == desired.shape


def _in_numpy(own: Any, strict: Any, *args: Any) -> Any:
    return in_cpython(functools.partial(own, strict=strict), *args)


def allclose(
    actual: Any,
    desired: Any,
    rtol: Any = 1e-7,
    atol: Any = 0,
    equal_nan: Any = True,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    strict: Any = False,
    _own: Any,
) -> None:
    if _are_comparable(actual, desired, strict) and is_real(rtol) and is_real(atol):
        if np.allclose(np.asarray(actual), np.asarray(desired), rtol, atol):
            return
    _in_numpy(_own, strict, actual, desired, rtol, atol, equal_nan, err_msg, verbose)


def array_equal(
    actual: Any,
    desired: Any,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    strict: Any = False,
    _own: Any,
) -> None:
    if _are_comparable(actual, desired, strict):
        if np.all(np.asarray(actual) == np.asarray(desired)):
            return
    _in_numpy(_own, strict, actual, desired, err_msg, verbose)


def equal(
    actual: Any,
    desired: Any,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    strict: Any = False,
    _own: Any,
) -> None:
    """It tells apart the zeros of two numbers, but not those of arrays."""
    if _are_comparable(actual, desired, strict):
        first, second = np.asarray(actual), np.asarray(desired)
        if np.all(first == second) and (
            first.ndim or np.all(np.signbit(first) == np.signbit(second))
        ):
            return
    _in_numpy(_own, strict, actual, desired, err_msg, verbose)


def array_less(
    x: Any, y: Any, err_msg: Any = "", verbose: Any = True, *, strict: Any = False, _own: Any
) -> None:
    if _are_comparable(x, y, strict):
        first, second = np.asarray(x), np.asarray(y)
        if np.all((first < second) & np.isfinite(first) & np.isfinite(second)):
            return
    _in_numpy(_own, strict, x, y, err_msg, verbose)


def _are_near(actual: Any, desired: Any, decimal: Any) -> bool:
    """The test is a little stricter than NumPy's, which rounds in several ways."""
    if not (_are_comparable(actual, desired) and type(decimal) is int and abs(decimal) < 30):
        return False
    first, second = np.asarray(actual), np.asarray(desired)
    if first.dtype != np.float64 or second.dtype != np.float64:
        return False
    return bool(np.all(np.isfinite(first)) and np.all(abs(second - first) < 1.49 * 10.0**-decimal))


def almost_equal(
    actual: Any,
    desired: Any,
    decimal: Any = 7,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    _own: Any,
) -> None:
    if not _are_near(actual, desired, decimal):
        in_cpython(_own, actual, desired, decimal, err_msg, verbose)


def array_almost_equal(
    actual: Any,
    desired: Any,
    decimal: Any = 6,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    _own: Any,
) -> None:
    almost_equal(actual, desired, decimal, err_msg, verbose, _own=_own)
