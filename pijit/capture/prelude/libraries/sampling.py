"""The wrappers of `rvs` and of the multivariate normal, which cost far more than the work.

The draw inside is SciPy's own `_rvs`, and a covariance is factored by SciPy.
"""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from pijit.capture.prelude.libraries.distributions import derived_normal
from pijit.capture.prelude.libraries.support import (
    SAMPLED,
    derivative_depth,
    is_doubles,
    is_real,
    scipy_class,
    vector_from,
)
from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_COUNTING = ("poisson_gen", "binom_gen", "bernoulli_gen")
_LOG_2PI = float(np.log(2 * np.pi))
_LARGEST_REMEMBERED = 64


def _is_number(value: Any) -> bool:
    return type(value) in (float, int, np.float64, np.int64)


def _is_size(size: Any) -> bool:
    sizes = size if type(size) is tuple else (size,)
    return len(sizes) > 0 and all([type(n) in (int, np.int64) for n in sizes])


def _are_valid(kind: str, shapes: Any, loc: Any, scale: Any) -> bool:
    if not all([_is_number(each) for each in (*shapes, loc, scale)]):
        return False
    if kind in _COUNTING and type(loc) is not int:
        return False
    if kind == "binom_gen" and type(shapes[0]) not in (int, np.int64):
        return False
    if (kind == "binom_gen" or kind == "bernoulli_gen") and shapes[-1] > 1:
        return False
    return all([0 < each < 1e18 for each in (*shapes, scale)])


def _parameters(count: int, self: Any, args: Any, options: Any) -> Any:
    named = {k: v for k, v in options.items() if k != "size" and k != "random_state"}
    return self._parse_args(*args[:count], **named)


def rvs(self: Any, /, *args: Any, _own: Any, **options: Any) -> Any:
    kind = scipy_class(self)
    shape_count = 0 if kind in SAMPLED[0] else 1 if kind in SAMPLED[1] else 2
    count = shape_count + (1 if kind in _COUNTING else 2)
    if kind in SAMPLED[shape_count] and len(args) + ("size" in options) <= count + 1:
        size = args[count] if len(args) > count else options.get("size")
        stream = options.get("random_state")
        stream = self._random_state if stream is None else stream
        is_stream = type(stream) is np.random.RandomState or type(stream) is np.random.Generator
        if is_stream and (size is None or _is_size(size)):
            shapes, loc, scale = _parameters(count, self, args, options)
            if _are_valid(kind, shapes, loc, scale):
                drawn = self._rvs(*shapes, size=size, random_state=stream)
                if kind in _COUNTING:
                    return int(drawn) + loc if size is None else drawn + loc
                return (np.float64(drawn) if size is None else drawn) * scale + loc
    return in_cpython(functools.partial(_own, self, *args, **options))


@functools.lru_cache(maxsize=64)
def _factored(entries: bytes) -> Any:
    count = math.isqrt(len(entries) // 8)
    normal = sys.modules["scipy.stats"].multivariate_normal
    factor = normal(None, np.frombuffer(entries).reshape(count, count)).cov_object
    return np.append(factor.whiten(np.eye(count)), factor.log_pdet)


def _whitening(cov: Any) -> Any:
    """The matrix that whitens a deviation, and then the logarithm of the determinant. It is empty
    if SciPy has anything to say of the covariance."""
    try:
        with np.errstate(all="raise"):
            return _factored(cov.tobytes()).copy()
    except (ValueError, FloatingPointError, np.linalg.LinAlgError):
        return np.empty(0)


def _is_numbers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all([_is_number(each) for each in value])
    return type(value) is np.ndarray and is_real(value)


def _are_points(x: Any, count: int) -> bool:
    """SciPy squeezes the result for a single row, and reads a vector of one dimension as many."""
    return count > 1 and (x.ndim == 1 or (x.ndim == 2 and len(x) > 1)) and x.shape[-1] == count


def _logs(x: Any, mean: Any, whitening: Any, log_determinant: Any) -> Any:
    distance = np.square((x - mean) @ whitening).sum(-1)
    return -0.5 * (len(mean) * _LOG_2PI + log_determinant + distance)


def _normal(own: Any, is_log: bool, self: Any, x: Any, mean: Any, cov: Any, singular: Any) -> Any:
    if derivative_depth():
        return derived_normal(own, is_log, self, x, mean, cov, singular)
    if _is_numbers(x) and _is_numbers(mean) and is_doubles(cov) and singular is False:
        points, centre = np.asarray(x, np.float64), np.asarray(mean, np.float64)
        count = centre.size
        is_small = centre.ndim == 1 and count <= _LARGEST_REMEMBERED
        if is_small and cov.shape == (count, count) and _are_points(points, count):
            table = vector_from(_whitening, cov)
            if len(table):
                logs = _logs(points, centre, table[:-1].reshape((count, count)), table[-1])
                return logs if is_log else np.exp(logs)
    return in_cpython(own, self, x, mean, cov, singular)


def normal_logpdf(
    self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False, *, _own: Any
) -> Any:
    return _normal(_own, True, self, x, mean, cov, allow_singular)


def normal_pdf(
    self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False, *, _own: Any
) -> Any:
    return _normal(_own, False, self, x, mean, cov, allow_singular)


def frozen_logpdf(self: Any, x: Any, *, _own: Any) -> Any:
    factor, mean = self.cov_object, self.mean
    if _is_numbers(x) and scipy_class(factor) == "CovViaPSD" and is_doubles(mean):
        points = np.asarray(x, np.float64)
        if factor._rank == len(mean) and _are_points(points, len(mean)):
            return _logs(points, mean, factor._LP, factor._log_pdet)
    return in_cpython(_own, self, x)
