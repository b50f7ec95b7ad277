"""Distributions that are frozen inside the function, and the derivatives of multivariate ones."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.capture.prelude.libraries.support import (
    DENSITIES,
    SAMPLED,
    Proxy,
    constants,
    real_attribute,
    scipy_class,
)
from pijit.capture.prelude.protocols import in_cpython
from pijit.library.decompositions.markers import derived_as, detached, special_function

__pijit_prelude__ = HIDES_ITS_FRAMES = True


_SAMPLED = sum(SAMPLED, ())


class Frozen(Proxy):
    """Stands for a frozen distribution, which SciPy takes far longer to make than to use."""

    __slots__ = ("_args", "_family", "_freeze", "_kwargs")

    def __init__(self, freeze: Any, family: Any, args: Any, kwargs: Any) -> None:
        self._freeze, self._family, self._args, self._kwargs = freeze, family, args, kwargs

    def _made_real(self) -> Any:
        return self._freeze(self._family, *self._args, **self._kwargs)

    def __getattr__(self, name: str) -> Any:
        """A method holds the parts, since the proxy itself may become real before it is called."""
        if name in DENSITIES:
            return functools.partial(
                _at, name, self._freeze, self._family, self._args, self._kwargs
            )
        if name == "rvs" and scipy_class(self._family) in _SAMPLED:
            return functools.partial(_draw, self._family, self._args, self._kwargs)
        return Proxy.__getattr__(self, name)


def _at(
    name: str, freeze: Any, family: Any, args: Any, kwargs: Any, /, *x: Any, **named: Any
) -> Any:
    if len(x) != 1 or named:
        return in_cpython(real_attribute, Frozen(freeze, family, args, kwargs), name)(*x, **named)
    return getattr(family, name)(x[0], *args, **kwargs)


def _draw(
    family: Any, args: Any, kwargs: Any, /, size: Any = None, random_state: Any = None
) -> Any:
    """A frozen distribution has the global stream, whichever its family has been given."""
    stream = np.random.mtrand._rand if random_state is None else random_state
    return family.rvs(*args, size=size, random_state=stream, **kwargs)


def _is_unseeded(family: Any) -> bool:
    return scipy_class(family) not in _SAMPLED or family._ctor_param["seed"] is None


def frozen(self: Any, /, *args: Any, _own: Any, **kwargs: Any) -> Any:
    has_settings = (
        "seed" in kwargs or "maxpts" in kwargs or "abseps" in kwargs or "releps" in kwargs
    )
    if scipy_class(self) and not has_settings and _is_unseeded(self):
        return Frozen(_own, self, args, kwargs)
    return in_cpython(functools.partial(_own, self, *args, **kwargs))


def _normal_logs(x: Any, mean: Any, cov: Any) -> Any:
    """Like SciPy, this reads the lower triangle of the covariance."""
    spread = np.asarray(cov, np.float64)
    count = len(spread) if spread.ndim else np.size(mean)
    lower = np.linalg.cholesky(spread if spread.ndim == 2 else np.eye(count) * spread)
    gaps = np.asarray(x, np.float64).reshape((-1, count)) - np.asarray(mean)
    squares = (np.linalg.solve(lower, gaps.T) ** 2).sum(0)
    return -(squares + count * np.log(2 * np.pi)) / 2 - np.log(np.diag(lower)).sum()


def derived_normal(
    own: Any, is_log: bool, self: Any, x: Any, mean: Any, cov: Any, singular: Any
) -> Any:
    if singular or scipy_class(cov):
        return in_cpython(own, self, x, mean, cov, singular)
    value = detached(in_cpython(own, self, *constants((x, mean, cov))))
    logs = _normal_logs(x, 0.0 if mean is None else mean, cov).reshape(np.shape(value))
    return derived_as(value, logs if is_log else np.exp(logs))


def _dirichlet(own: Any, is_log: bool, self: Any, x: Any, alpha: Any) -> Any:
    """The components are along the first axis, and the last of them may be left out."""
    value = detached(in_cpython(own, self, *constants((x, alpha))))
    shares, counts = np.asarray(x, np.float64), np.asarray(alpha, np.float64)
    gammaln, xlogy = special_function("gammaln"), special_function("xlogy")
    columns = shares.reshape((len(shares), -1))
    logs = xlogy(counts[: len(shares), None] - 1, columns).sum(0)
    if len(shares) < len(counts):
        logs = logs + xlogy(counts[-1] - 1, 1 - columns.sum(0))
    logs = (logs + gammaln(counts.sum()) - gammaln(counts).sum()).reshape(np.shape(value))
    return derived_as(value, logs if is_log else np.exp(logs))


def dirichlet_logpdf(self: Any, x: Any, alpha: Any, *, _own: Any) -> Any:
    return _dirichlet(_own, True, self, x, alpha)


def dirichlet_pdf(self: Any, x: Any, alpha: Any, *, _own: Any) -> Any:
    return _dirichlet(_own, False, self, x, alpha)
