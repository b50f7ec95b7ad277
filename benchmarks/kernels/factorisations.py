"""Factorisations and recurrences: loop-dependent slices and short dot products."""

import numpy as np


def positive_definite(n):
    root = np.random.default_rng(511).standard_normal((n, n))
    return root @ root.T + n * np.eye(n)


def work_cholesky():
    """One short dot product for each entry of the lower triangle."""

    def factor(a):
        lower = np.zeros_like(a)
        for i in range(len(a)):
            for j in range(i):
                lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
            lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
        return lower

    return factor, (positive_definite(320),)


def work_cholesky_loops():
    """The same factor with the dot product written out."""

    def factor(a):
        lower = np.zeros_like(a)
        for i in range(len(a)):
            for j in range(i + 1):
                rest = a[i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        return lower

    return factor, (positive_definite(120),)


def work_doolittle_lu():
    """LU in place, with dot products of a row and a strided column."""

    def factor(a):
        n = a.shape[0]
        for k in range(n):
            for j in range(k, n):
                a[k, j] -= a[k, :k] @ a[:k, j]
            for i in range(k + 1, n):
                a[i, k] = (a[i, k] - a[i, :k] @ a[:k, k]) / a[k, k]

    return factor, (positive_definite(220),)


def work_pivoted_elimination():
    """Gaussian elimination by rank-one updates of a shrinking corner, then back substitution."""

    def solve(a, b):
        n = len(b)
        for k in range(n - 1):
            pivot = k + np.argmax(np.abs(a[k:, k]))
            if pivot != k:
                a[[k, pivot]] = a[[pivot, k]]
                b[k], b[pivot] = b[pivot], b[k]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
            b[k + 1 :] -= a[k + 1 :, k] * b[k]
        x = np.zeros(n)
        for i in range(n - 1, -1, -1):
            x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        return x

    rng = np.random.default_rng(512)
    return solve, (rng.standard_normal((400, 400)), rng.standard_normal(400)), 1e-7


def work_gram_schmidt():
    """QR by modified Gram-Schmidt, a column at a time."""

    def orthogonalise(a):
        n = a.shape[1]
        q, r = a.copy(), np.zeros((n, n))
        for k in range(n):
            r[k, k] = np.linalg.norm(q[:, k])
            q[:, k] /= r[k, k]
            for j in range(k + 1, n):
                r[k, j] = q[:, k] @ q[:, j]
                q[:, j] -= r[k, j] * q[:, k]
        return q, r

    return orthogonalise, (np.random.default_rng(513).standard_normal((240, 170)),)


def work_levinson():
    """Autoregressive coefficients: a recurrence over growing, reversed slices."""

    def fit(correlation):
        order = len(correlation) - 1
        coefficients, error = np.zeros(order), correlation[0]
        for k in range(order):
            reflection = (correlation[k + 1] - coefficients[:k] @ correlation[k:0:-1]) / error
            coefficients[:k] -= reflection * coefficients[:k][::-1]
            coefficients[k] = reflection
            error *= 1 - reflection**2
        return coefficients, error

    return fit, (1 / (1 + np.arange(5000.0)),), 1e-7


def work_tridiagonal_sweeps():
    """Many tridiagonal systems at once: a recurrence down the rows, and back up."""

    def solve(below, diagonal, above, rhs):
        n = len(rhs)
        for i in range(1, n):
            weight = below[i] / diagonal[i - 1]
            diagonal[i] -= weight * above[i - 1]
            rhs[i] -= weight * rhs[i - 1]
        x = np.empty_like(rhs)
        x[-1] = rhs[-1] / diagonal[-1]
        for i in range(n - 2, -1, -1):
            x[i] = (rhs[i] - above[i] * x[i + 1]) / diagonal[i]
        return x

    below, diagonal, above, rhs = np.random.default_rng(514).random((4, 6000, 200))
    return solve, (below, diagonal + 2, above, rhs)


def work_shortest_paths():
    """Floyd-Warshall, relaxing the whole matrix through one vertex at a time."""

    def close(distance):
        for k in range(len(distance)):
            distance[:] = np.minimum(distance, distance[:, k, None] + distance[None, k, :])

    distance = np.random.default_rng(515).integers(1, 1000, (400, 400), dtype=np.int32)
    np.fill_diagonal(distance, 0)
    return close, (distance,)
