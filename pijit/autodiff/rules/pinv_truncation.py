"""The part of a pseudo-inverse's derivative that is due to the singular values that it drops.

The usual formula takes them for zero. In the bases of the singular vectors, let P be the change of
the matrix, s a value that is kept and d one that is dropped. The formula then lacks, at the
positions (s, d) and (d, s), the term d (P + P.T d / s) / (s (s * s - d * d)).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.autodiff.rules.linear_map import Shape


class Truncation:
    """Holds the weights of P and of its transpose, unless no value was dropped."""

    def __init__(self, matrix: Any, inverse: Any) -> None:
        self.factors: tuple[Any, Any, Any, Any] | None = None
        trace = np.einsum("ij,ji", matrix, inverse)
        rank = round(trace) if np.isfinite(trace) else 0
        self._drops, self._noise = 0 < rank < min(matrix.shape), np.finfo(matrix.dtype).eps ** 0.6
        if not self._drops:
            return
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        kept, dropped = values[:rank, None], values[rank:]
        if dropped[0] <= kept[-1, 0] * self._noise:
            return
        direct, crossed = np.zeros((2, len(values), len(values)), values.dtype)
        with np.errstate(all="ignore"):
            direct[:rank, rank:] = dropped / kept / (kept - dropped) / (kept + dropped)
            crossed[:rank, rank:] = direct[:rank, rank:] * dropped / kept
        self.factors = left, right, direct + direct.T, crossed + crossed.T

    def is_negligible(self, *args: Any, **kwargs: Any) -> bool:
        """Whether the term vanishes nearby too, given the other arguments of `pinv`."""
        cutoffs = [each for each in (*args, *kwargs.values()) if not isinstance(each, bool | None)]
        return not self._drops or all(np.all(cutoff <= self._noise) for cutoff in cutoffs)


def apply_truncation(change: Any, shape: Shape, truncation: Truncation) -> Any:
    if truncation.factors is None:
        return np.zeros(shape)
    left, right, direct, crossed = truncation.factors
    inner = left.T @ change @ right.T
    return right.T @ (direct * inner + crossed * inner.T) @ left.T


def truncation_adjoint(g: Any, shape: Shape, truncation: Truncation) -> Any:
    """The weights are symmetric, so the map is its own adjoint but for transposes."""
    return apply_truncation(g.T, shape[::-1], truncation).T
