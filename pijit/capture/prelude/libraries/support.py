"""What stand-ins share."""

from __future__ import annotations

from typing import Any

import numpy as np

__pijit_prelude__ = HIDES_ITS_FRAMES = True

DENSITIES = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")
NUDGE = 1e-7


class Result:
    """Stands for a result of SciPy's inside a derivative. Some of its fields have derivatives."""

    __slots__ = ("_moved", "_real")

    def __init__(self, real: Any, moved: dict[str, Any]) -> None:
        self._real, self._moved = real, moved

    def __getitem__(self, name: str) -> Any:
        return self._moved[name] if name in self._moved else self._real[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._moved[name] if name in self._moved else getattr(self._real, name)

    def __repr__(self) -> str:
        return repr(self._real)


def derivative_depth() -> int:
    """How many derivatives are being taken of this code. Capture folds this."""
    return 0


def may_move(value: Any) -> bool:
    """Whether capture can see that it holds an array made from what is differentiated."""
    return False


def constants(value: Any) -> Any:
    """Capture makes a copy with no derivative, which takes in the variables of closures."""
    return value


def nudged(value: Any) -> Any:
    """As `constants`, with each float that may vary raised by about `NUDGE` of its size."""
    return value


def scipy_class(value: Any) -> str:
    """The name of the value's class if SciPy defines it, and else nothing. Capture folds this."""
    return name_in_scipy(type(value))


def name_in_scipy(cls: type) -> str:
    return cls.__name__ if str(cls.__module__).startswith("scipy.") else ""


def gives_ndarrays(convert: Any) -> bool:
    """Whether this `asarray` is NumPy's, or SciPy's wrapper of that. Capture folds this."""
    return convert is np.asarray or ".array_api_compat.numpy" in str(convert.__module__)


def vector_from(function: Any, *args: Any) -> Any:
    """A call that runs none of the program's code, and gives a new vector of float64."""
    return function(*args)


def is_real(value: Any) -> bool:
    """Whether it is a number or a plain array, of floats or of signed integers."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "fi"
    return type(value) in (float, int, np.float64, np.float32, np.int64, np.int32)


def is_doubles(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.float64
