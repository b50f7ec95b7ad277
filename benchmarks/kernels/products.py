"""Rank-one updates, chains of matrix-vector products, and code that is all BLAS."""

import numpy as np


def work_rank_one_updates():
    """Keep an inverse up to date as observations arrive (Sherman-Morrison)."""

    def absorb(inverse, observations):
        for x in observations:
            gain = inverse @ x
            inverse -= np.outer(gain, gain) / (1 + x @ gain)

    return absorb, (np.eye(500), np.random.default_rng(541).standard_normal((120, 500))), 1e-7


def work_update_then_multiply():
    """Two outer products added to a matrix, which is then applied from both sides."""

    def apply(a, u, v, x, scale):
        a += np.outer(u, v) + np.outer(v, u)
        y = scale * (x @ a) + u
        return a @ y

    rng = np.random.default_rng(542)
    return apply, (rng.random((2500, 2500)), *rng.random((3, 2500)), 0.5)


def work_power_iteration():
    """The top singular vector. Both products of a step can share one pass over the matrix."""

    def dominant(a, x, steps):
        for _ in range(steps):
            x = a.T @ (a @ x)
            x /= np.linalg.norm(x)
        return x

    rng = np.random.default_rng(543)
    return dominant, (rng.random((4000, 2500)), rng.random(2500), 8)


def work_scaling_sweeps():
    """Balance a matrix's rows and columns: two independent products with the same matrix."""

    def balance(a, steps):
        rows, columns = np.ones(a.shape[0]), np.ones(a.shape[1])
        for _ in range(steps):
            rows, columns = np.sqrt(rows / (a @ columns)), np.sqrt(columns / (rows @ a))
        return rows, columns

    return balance, (np.random.default_rng(544).random((3000, 3000)), 8)


def work_matrix_chain():
    """Nearly all BLAS: there is nothing to gain, and nothing may be lost."""

    def chain(a, b, c, d):
        d[:] = 1.5 * (a @ b) @ c + 0.5 * d

    return chain, tuple(np.random.default_rng(545).random((4, 900, 900)))


def work_covariance():
    """A symmetric matrix, filled a row and a column at a time."""

    def covariance(samples):
        count, n = samples.shape
        centred = samples - samples.mean(axis=0)
        out = np.empty((n, n))
        for i in range(n):
            out[i, i:] = out[i:, i] = centred[:, i] @ centred[:, i:] / (count - 1)
        return out

    return covariance, (np.random.default_rng(546).standard_normal((1200, 700)),)
