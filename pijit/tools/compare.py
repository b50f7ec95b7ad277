"""Finds the first visible difference between what plain Python and a compiler produced."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Room for reassociated sums and another libm, in units of the dtype's epsilon.
ULPS = 64
LOOSEST = 4e-3


def difference(want: Any, got: Any, rtol: float | None = None, at: str = "result") -> str | None:
    """A sentence naming the first difference, or None. Types must match exactly.

    Without `rtol`, floats may differ by a few units in the last place but not in a zero's sign.
    """
    if str(type(want)) != str(type(got)):  # By name: each run defines its local classes anew.
        return f"{at}: {type(got)}, wanted {type(want)}"
    if isinstance(want, (set, frozenset)):
        return difference(sorted(want, key=repr), sorted(got, key=repr), rtol, at)
    if isinstance(want, np.ma.MaskedArray):
        return difference(_unmasked(want), _unmasked(got), rtol, at)
    if isinstance(want, (np.ndarray, np.generic, float, complex)):
        return _array_difference(np.asarray(want), np.asarray(got), rtol, at)
    if isinstance(want, dict):
        return difference(list(want.items()), list(got.items()), rtol, at)
    if isinstance(want, (list, tuple)):
        if len(want) != len(got):
            return f"{at}: length {len(got)}, wanted {len(want)}"
        return _first(difference(want[i], got[i], rtol, f"{at}[{i}]") for i in range(len(want)))
    if isinstance(want, np.random.Generator):
        return difference(want.bit_generator.state, got.bit_generator.state, rtol, at)
    if isinstance(want, BaseException):
        return difference(str(want), str(got), rtol, at)
    if callable(want) and hasattr(want, "__name__"):
        return difference(want.__name__, got.__name__, rtol, at)
    if dataclasses.is_dataclass(want):
        return _first(
            difference(getattr(want, name), getattr(got, name), rtol, f"{at}.{name}")
            for name in (field.name for field in dataclasses.fields(want))
        )
    if hasattr(want, "__dict__") and _equals_only_itself(want):
        return difference(vars(want), vars(got), rtol, at)
    return None if want == got else f"{at}: {got!r:.80}, wanted {want!r:.80}"


def loosened(value: Any) -> Any:
    """Turn NumPy scalars and 0-d arrays into Python numbers, to judge a peer on values alone."""
    if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0:
        return value.item()
    if isinstance(value, dict):
        return {key: loosened(item) for key, item in value.items()}
    return [loosened(item) for item in value] if isinstance(value, (list, tuple)) else value


def _first(differences: Iterable[str | None]) -> str | None:
    return next(filter(None, differences), None)


def _equals_only_itself(value: object) -> bool:
    equality: object = type(value).__eq__
    return equality is object.__eq__


def _unmasked(array: Any) -> tuple[Any, Any]:
    return np.ma.getmaskarray(array), array.filled(0)


def _array_difference(
    want: NDArray[Any], got: NDArray[Any], rtol: float | None, at: str
) -> str | None:
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{at}: {got.dtype}{got.shape}, wanted {want.dtype}{want.shape}"
    if want.dtype.kind == "O":
        return difference(want.tolist(), got.tolist(), rtol, at)
    if want.dtype.kind not in "fc":
        dated = want.dtype.kind in "mM"  # NaT differs from itself.
        same = want.tolist() == got.tolist() if dated else np.array_equal(want, got)
        return None if same else f"{at}: values differ"
    if rtol is None:
        rtol = min(ULPS * float(np.finfo(want.dtype).eps), LOOSEST)
        zeros = (want == 0) & (got == 0)
        if want.dtype.kind == "f" and (np.signbit(want) != np.signbit(got))[zeros].any():
            return f"{at}: the sign of a zero differs"
    # Cancellation leaves small entries with the absolute error of typical ones.
    sizes = np.sort(np.abs(want[np.isfinite(want) & (want != 0)]))
    typical = float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0
    same = np.allclose(got, want, rtol=rtol, atol=rtol * typical, equal_nan=True)
    return None if same else f"{at}: values differ beyond {rtol:.1e}"
