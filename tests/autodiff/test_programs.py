"""Scalar functions of a 3 by 4 array, each leaning on one part of the differentiator."""

import collections
import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special as sp
from hypothesis import settings
from scipy.integrate import cumulative_trapezoid, simpson
from scipy.spatial.distance import cdist, pdist

X = np.random.default_rng(0).normal(size=(3, 4))
WEIGHTS = np.sin(np.arange(1.0, 201.0))
ROWS, COLUMNS = np.array([0, 2, 2, 1, 0]), np.array([1, 3, 3, 0, 1])
CONTROL, MEMORY, LIBRARY = {}, {}, {}


def program(table):
    return lambda function: table.setdefault(function.__name__, function)


def mixed(y):
    """A scalar that depends on each element in its own way."""
    flat = np.asarray(y).flatten()
    return np.sum(np.sin(flat) * WEIGHTS[: flat.size])


def positive_definite(x):
    return x @ x.T + np.eye(3)


@program(CONTROL)
def nested_loops_that_break(x):
    total = 0
    for row in x:
        for value in row:
            if value > 1.2:
                break
            if value < -1:
                continue
            total = total * 0.5 + math.sin(value) * row[0]
        else:
            total += row[1] ** 2
    return total


@program(CONTROL)
def while_on_data(x):
    y, steps = x[0], 0
    while np.abs(y).sum() > 0.05:
        y = 0.5 * np.tanh(y) * np.cos(x[steps % 3])
        steps += 1
    return mixed(y) * steps


@program(CONTROL)
def early_returns(x):
    for i in range(3):
        for j in range(4):
            if x[i, j] > 1.0:
                return x[i, j] * x[0, 1] * x[j % 3, i]
    return 0


@program(CONTROL)
def arrays_from_branches(x):
    y = np.exp(x) * x if x[0, 0] > 0 else x**2
    if x[1, 1] > 5:
        y = y + x
    return mixed(y)


def _tree_sum(values, low, high):
    if high - low == 1:
        return values[low]
    middle = (low + high) // 2
    return np.tanh(_tree_sum(values, low, middle)) * _tree_sum(values, middle, high) + values[low]


@program(CONTROL)
def recursion(x):
    return _tree_sum(x.ravel(), 0, x.size)


def _shrink(y):
    return y.sum() if np.abs(y).max() < 0.1 else _shrink(0.4 * np.sin(y)) * y[0] + y[1]


@program(CONTROL)
def recursion_on_data(x):
    return _shrink(x[1])


@program(CONTROL)
def triangular_loops(x):
    total = 0.0
    for i in range(x.shape[1]):
        inner = 1.0
        for j in range(i):
            inner = inner * x[j, i] + x[-1 - j, -i]
        total += inner * inner
    return total


@program(CONTROL)
def growing_arrays(x):
    y = x[0]
    for i in range(1, 20):
        y = np.concatenate([np.sin(y), y[:1] * x[i % 3, 0]])
    return mixed(y)


@dataclass
class _Particle:
    position: float
    speed: float

    def step(self, force):
        self.speed += 0.1 * force * math.cos(self.position)
        self.position += 0.1 * self.speed


@program(CONTROL)
def objects_and_generators(x):
    particle = _Particle(x[0, 0], 0.0)
    for force in (value**2 for value in x.ravel()):
        particle.step(force)
    return max(particle.position, particle.speed) + sum(v * v for v in x[0])


@program(MEMORY)
def overwrites_its_argument(x):
    x *= x[0]
    x[1] = np.sin(x[2]) * x[1]
    x[0, 0] = x[1, 1] * x[0, 0]
    return mixed(x)


@program(MEMORY)
def overlapping_slices(x):
    y = x.flatten()
    for _ in range(20):
        y[1:] = y[:-1] * np.cos(y[1:])
        y[::2] += 0.1 * y[1::2] ** 2
    return mixed(y)


@program(MEMORY)
def swapped_buffers(x):
    old, new = x.flatten(), np.zeros(12)
    for _ in range(21):
        for i in range(1, 11):
            new[i] = old[i] + 0.1 * old[i - 1] * np.sin(old[i + 1])
        old, new = new, old
    return mixed(old) + mixed(new)


@program(MEMORY)
def two_names_for_one_array(x):
    a, b = x[0].copy(), x[1].copy()
    for i in range(20):
        chosen = a if x[2, i % 4] > 0 else b
        chosen[i % 4] = np.sin(a[0] * b[1] + chosen[2])
        chosen *= np.cos(x[2])
    return mixed(a) + mixed(b) ** 2


@program(MEMORY)
def view_outlives_a_write(x):
    y = x * 2
    row, wide = y[1], np.broadcast_to(y[0], (3, 4))
    before = row * wide
    y.T[2] = y[:, 0] ** 2
    y.reshape(-1)[::5] *= 3
    return mixed(before + row * wide)


@program(MEMORY)
def repeated_indices(x):
    y = np.zeros((3, 4))
    y[ROWS, COLUMNS] = x.ravel()[:5] ** 2
    y[ROWS] += x[ROWS] * y[COLUMNS % 3]
    np.add.at(y, (ROWS, COLUMNS), x[COLUMNS % 3, ROWS])
    return mixed(y) + mixed(np.bincount(ROWS, weights=x.ravel()[3:8]))


@program(MEMORY)
def masks(x):
    y = x.copy()
    y[y < 0] = 0.1 * y[y < 0] ** 2
    y[x > 1] = x[0, 0]
    return mixed(y) + mixed(x[x > 0]) + mixed(np.where(x > 0, np.sqrt(np.abs(x)), x))


@program(MEMORY)
def appended_lists(x):
    state, numbers, arrays = x[0], [], []
    for i in range(20):
        state = np.tanh(state * x[i % 3] + 0.3)
        numbers.append(state[1] * (numbers[-1] if numbers else 1.0) + 0.5)
        arrays.append(state)
    return mixed(np.array(numbers)) + mixed(np.stack(arrays)) + arrays[3][0] * sum(numbers)


@program(MEMORY)
def lists_that_change(x):
    stack, window = [], collections.deque()
    for i in range(24):
        stack.append((x[i % 3, i % 4], i))
        window.append(x[0, i % 4] * stack[0][0])
        if i % 3 == 2:
            stack[0] = np.sin(stack.pop()[0] * window.popleft() + stack[0][0]), i
    return stack[0][0] * stack[-1][0] + window[2]


@program(MEMORY)
def arrays_written_inside_a_list(x):
    rows = []
    for i in range(20):
        rows.append(x[i % 3] * 0.5)
    for i in range(30):
        rows[i % 7] *= np.cos(rows[(3 * i + 1) % 20])
    return mixed(np.array(rows))


@program(MEMORY)
def dict_of_floats(x):
    table = {}
    for i in range(40):
        table[i % 5] = np.sin(table.get(i % 7, 0.3) + x[i % 3, i % 4])
    return sum(table.values())


@program(MEMORY)
def history_in_a_table(x):
    path = np.empty((20, 4))
    path[0] = x[0]
    for t in range(1, 20):
        path[t] = path[t - 1] + 0.1 * np.sin(path[t - 1][::-1]) * x[1]
    return mixed(path)


@program(MEMORY)
def a_fresh_buffer_each_turn(x):
    u = x.ravel()
    for _ in range(20):
        new = np.zeros_like(u)
        new[1:-1] = u[1:-1] + 0.1 * u[2:] * u[:-2]
        u = new
    return mixed(u)


@program(MEMORY)
def out_arguments(x):
    work = np.empty((3, 4))
    np.multiply(x, x[0], out=work)
    np.exp(work, out=work)
    work /= work.sum(axis=1, keepdims=True)
    np.fill_diagonal(work, x[0, 0])
    return mixed(work)


def _sorted_in_place(x):
    y = x.copy()
    y.sort(axis=0)
    return y


def _complex(x):
    z = np.exp(x[0] + 1j * x[1]) * x[2]
    z.imag[:] *= x[0]
    return np.abs(z) + (z / (2 + z.conj() ** 2)).real * z.imag + np.angle(z)


@dataclass
class Particle:
    position: np.ndarray
    mass: float


@program(MEMORY)
def objects_in_a_list(x):
    particles = []
    for k in range(int(4 + abs(x[0, 0]))):
        particles.append(replace(Particle(copy.copy(x[:, k]), 0.0), mass=x[0, k] ** 2))
    for particle in particles:
        particle.position *= particle.mass
    return mixed(particles[1].position * particles[-1].position)


@program(MEMORY)
def a_table_of_lists(x):
    table = [[1.0] * 5 for _ in range(20)]
    for i in range(1, 20):
        for j in range(1, 5):
            table[i][j] = x[i % 3, j - 1] + min(table[i - 1][j], table[i][j - 1]) / 2
    return table[-1][-1] + mixed(table)


_ARRAYS = {
    "arithmetic": lambda x: (x - x[0] / (3 + x[:, :1] ** 2)) ** 3 % 0.7 + abs(x) ** x[1],
    "trigonometry": lambda x: np.tan(x / 3) + np.arcsin(x / 3) * np.arccos(x / 3) + np.arctan(x),
    "hyperbolic": lambda x: np.sinh(x) / np.cosh(x) + np.arcsinh(x) + np.arctanh(x / 3),
    "logarithms": lambda x: np.log2(x * x) + np.log10(np.exp2(x)) * np.log1p(np.expm1(x) ** 2),
    "two_operands": lambda x: np.hypot(x, x[0]) + np.arctan2(x, x[1] + 1) + np.logaddexp(x, x[2]),
    "choices": lambda x: np.maximum(x, 0.2) * np.minimum(x, x[::-1] / 2) + np.clip(x, -1, 0.5),
    "roots": lambda x: np.cbrt(x) + np.arccosh(2 + x * x) + np.reciprocal(x) + np.floor(x) * x,
    "math": lambda x: math.erf(x[0, 0]) * math.lgamma(2 + x[0, 1]) + math.atan2(x[1, 1], x[2, 2]),
    "complex": _complex,
    "sums": lambda x: x.sum(0) * x.mean() + x.var(0) + x.std() * x.max(0) - x.min(),
    "products": lambda x: x.prod(0) + x.prod() + np.cumprod(x - np.diag(x[0])[:3], axis=1),
    "scans": lambda x: np.cumsum(x, axis=1) * np.maximum.accumulate(x) + x.cumsum()[3],
    "sort": lambda x: np.sort(x, axis=0) * np.sort(x) + np.sort(x, axis=None)[2],
    "sorted": lambda x: np.array(sorted(x.ravel())),
    "sort_in_place": _sorted_in_place,
    "quantiles": lambda x: np.median(x, axis=0) * np.median(x) + np.quantile(x[0], 0.3),
    "joining": lambda x: np.vstack([x, x[0] ** 2, np.ones(4), np.array([x[0, 0], 1, x[1, 1], 2])]),
    "moving": lambda x: np.roll(x, 1, 1) * np.flip(x) + np.diff(np.pad(x, 1), axis=0)[1:, 1:-1],
    "listed_copies": lambda x: np.pad(np.delete(x, 1, 0), 2, "reflect") ** 2,
    "strided_reshape": lambda x: x.T.reshape(2, 6) * x[:, ::2].ravel(),
    "matmul": lambda x: x @ x.T @ x[:, 0] + x[0] @ x.T + x[1] @ x[2],
    "stacked_matmul": lambda x: x.reshape(3, 2, 2) @ x[::-1].reshape(3, 2, 2) @ x[0, :2],
    "einsum": lambda x: np.einsum("ij,kj,kl->il", x, x, x) + np.einsum("ij,ij", x, x),
    "einsum_leftovers": lambda x: (
        np.einsum("ij,kj", x, x, optimize=True) * np.einsum("ii->i", x[:, 1:])
    ),
    "outer": lambda x: np.outer(x[0], x[1]) + np.trace(x) + np.kron(x[:2, :2], x[1:, 2:]),
    "solve": lambda x: (
        np.linalg.solve(x[:, :3] + 3 * np.eye(3), x) * np.linalg.solve(x[:, 1:], x[:, 0])[0]
    ),
    "inv_and_det": lambda x: np.linalg.inv(x[:, :3] + 3 * np.eye(3)) * np.linalg.det(x[:, 1:]),
    "slogdet": lambda x: np.linalg.slogdet(x[:, :3])[1] * np.linalg.slogdet(x[:, 1:]).sign,
    "cholesky": lambda x: np.linalg.cholesky(positive_definite(x) + np.triu(x[:, :3], 1)),
    "stacked_linalg": lambda x: (
        np.linalg.inv(x.reshape(3, 2, 2) + 3 * np.eye(2))[:, 0, 1]
        * np.linalg.det(x.reshape(3, 2, 2))
        + np.linalg.slogdet(x.reshape(3, 2, 2))[1]
    ),
    "eigh": lambda x: np.linalg.eigh(x[:, :3])[1] ** 2 * np.linalg.eigvalsh(x[:, 1:], "U"),
    "lstsq": lambda x: np.linalg.lstsq(x.T, x[0] ** 2)[0],
    "insertions": lambda x: np.block([[x, x**2], [np.insert(x[0], 1, x[1])]]),
    "pinv": lambda x: np.linalg.pinv(x) + np.linalg.pinv(x.T).T ** 2,
    "norms": lambda x: np.linalg.norm(x[:, None] - x[None], axis=2) + np.linalg.norm(x[0], 3),
    "cho_solve": lambda x: scipy.linalg.cho_solve(scipy.linalg.cho_factor(positive_definite(x)), x),
    "solve_triangular": lambda x: scipy.linalg.solve_triangular(
        x[:, :3] + 3 * np.eye(3), x, lower=True
    ),
    "expm": lambda x: scipy.linalg.expm(x[:, :3]),
    "fft": lambda x: (
        np.fft.irfft(np.fft.rfft(x.ravel()) ** 2) + np.fft.ifft(np.fft.fft(x[0], 12) ** 2).real
    ),
    "odd_fft": lambda x: np.fft.irfft(np.fft.rfft(x.ravel(), 7) ** 2, 9),
    "fft2": lambda x: np.fft.irfft2(np.fft.rfft2(x) ** 2) + np.abs(np.fft.fft2(x)),
    "qr": lambda x: np.linalg.qr(x.T)[0] @ np.linalg.qr(x.T)[1].T,
    "singular_vectors": lambda x: (
        np.linalg.svd(x)[0] ** 2 @ np.linalg.svd(x, full_matrices=False)[2] ** 2
    ),
    "hermitian": lambda x: np.linalg.eigvalsh(x[:, :3] + 1j * np.tril(x[:, 1:], -1)),
    "drawdown": lambda x: np.maximum.accumulate(np.cumprod(x, 1), 1) + np.logaddexp.accumulate(x),
    "draws": lambda x: np.random.default_rng(0).normal(x[0, 0], 3 + x[0, 1], 4),
    "lu": lambda x: scipy.linalg.lu_solve(scipy.linalg.lu_factor(x[:, :3]), x[:, 3]),
    "banded": lambda x: scipy.linalg.solve_banded((1, 1), x, x[0]),
    "filters": lambda x: scipy.signal.lfilter(
        x[0], [2, x[1, 0]], scipy.signal.convolve2d(x, x[:2, :2], "same").ravel()
    ),
    "distances": lambda x: scipy.linalg.block_diag(cdist(x, x + 1), pdist(x, "cityblock")),
    "quadrature": lambda x: (
        simpson(x[0], np.cumsum(3 + x[1])) * cumulative_trapezoid(x[2], initial=0)
    ),
    "convolve": lambda x: np.convolve(x.ravel(), x[0], "same"),
    "interp": lambda x: np.interp(x[0], np.linspace(-3, 3, 12), x.ravel()) + np.polyval(x[1], x[2]),
    "gamma_functions": lambda x: (
        sp.gammaln(3 + x) * sp.digamma(3 + x) + sp.betaln(3 + x, 4 - x) + sp.gamma(3 + x / 4)
    ),
    "error_functions": lambda x: (
        sp.erf(x) * sp.erfc(x) + sp.ndtri(sp.expit(x)) + sp.log_ndtr(x) * sp.ndtr(x)
    ),
    "entropies": lambda x: (
        sp.xlogy(x, 3 + x) + sp.entr(3 + x) + sp.logit(0.5 + x / 6) + sp.log_expit(x)
    ),
    "bessel": lambda x: sp.j0(x) * sp.i0(x) + sp.jv(2, x) + sp.gammainc(2.0, 3 + x),
    "softmax": lambda x: sp.softmax(x, axis=1) * sp.logsumexp(x, axis=0) + sp.log_softmax(x),
    "weighted_logsumexp": lambda x: sp.logsumexp(x, axis=1, b=x * x),
}


def _reduced(function):
    return lambda x: mixed(function(x))


LIBRARY.update({name: _reduced(function) for name, function in _ARRAYS.items()})

PROGRAMS = CONTROL | MEMORY | LIBRARY
IS_THOROUGH = settings().max_examples > 50


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes_agree_with_differences(oracle, name):
    gradient = oracle.reverse(PROGRAMS[name], X)
    # Reverse mode transposes a function's forward rule, so it has tested that rule too.
    if name not in LIBRARY or IS_THOROUGH:
        oracle.forward(PROGRAMS[name], X, gradient)


# A second derivative takes seconds to build, so the quick profile takes one program of each kind.
_SAMPLE = ("while_on_data", "two_names_for_one_array", "cholesky")


@pytest.mark.parametrize("name", PROGRAMS if IS_THOROUGH else _SAMPLE)
def test_second_order(oracle, name):
    oracle.second_order(PROGRAMS[name], X)


@pytest.mark.parametrize("name", ["recursion", "appended_lists"])
def test_native_code(native_oracle, name):
    native_oracle.reverse(PROGRAMS[name], X)
