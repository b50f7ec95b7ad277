"""What stand-ins share."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

DENSITIES = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
# The distributions whose `rvs` is compiled, by their number of shapes.
SAMPLED = (
    ("norm_gen", "uniform_gen", "expon_gen", "laplace_gen", "logistic_gen"),
    ("gamma_gen", "t_gen", "chi2_gen", "lognorm_gen", "poisson_gen", "bernoulli_gen"),
    ("beta_gen", "binom_gen"),
)
NUDGE = 1e-7
_CONSTANT_FIELDS = ("success", "status", "message", "nfev", "njev", "nlu", "fun")


class Proxy:
    """Stands for an object of SciPy's while it is virtual.

    One that escapes, or is asked for its class, is replaced by the result of `_made_real`. That has
    no derivative, so a later use of it that needs one is refused.
    """

    __slots__ = ()

    def _made_real(self) -> Any:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return in_cpython(type, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return in_cpython(real_attribute, self, name)


def made_real(data: tuple[type, tuple[str, ...]], *parts: Any) -> Any:
    """SciPy's object, from the class and the attributes of its proxy."""
    proxy: Proxy = object.__new__(data[0])
    for name, part in zip(data[1], parts, strict=True):
        setattr(proxy, name, part)
    return proxy._made_real()


def real_attribute(owner: Any, name: str) -> Any:
    """The owner is still a proxy if CPython has taken over from native code."""
    return getattr(owner._made_real() if is_proxy(owner) else owner, name)


class Result(Proxy):
    """The result of a solver. The fields that are `_moved` have derivatives."""

    __slots__ = ("_moved", "_real")

    def __init__(self, real: Any, moved: dict[str, Any]) -> None:
        self._real, self._moved = real, moved

    def _made_real(self) -> Any:
        return type(self._real)(self._real, **self._moved)

    def __getitem__(self, name: str) -> Any:
        if name in self._moved:
            return self._moved[name]
        if name in _CONSTANT_FIELDS:
            return self._real[name]
        return in_cpython(real_attribute, self, "__getitem__")(name)

    def __getattr__(self, name: str) -> Any:
        if name in self._moved:
            return self._moved[name]
        if name in _CONSTANT_FIELDS:
            return getattr(self._real, name)
        return Proxy.__getattr__(self, name)


def is_proxy(value: Any) -> bool:
    """Capture folds this, where `type` would make the value real."""
    return issubclass(type(value), Proxy)


def restarts() -> bool:
    """Whether every later exit from the calling frame goes back to before this call.

    CPython is then told no. So is capture, once it has met an effect beneath that frame.
    """
    return False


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
