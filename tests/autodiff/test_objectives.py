"""Scalar objectives as people write them, and some whose gradient is easily lost or made NaN.

Each case gives a function, its arguments, and perhaps the weights that it captures.
"""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import pijit

RIGHT, REFUSED = [], []
STEP = 1e-6


def case(table):
    return lambda make: table.append(make) or make


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@case(RIGHT)
def rosenbrock():
    def rosenbrock(x):
        return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return rosenbrock, (0.5 * normal(2000),)


@case(RIGHT)
def softmax_regression():
    def loss(w, features, labels):
        logits = features @ w
        logits -= logits.max(axis=1, keepdims=True)
        log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return -log_p[np.arange(len(labels)), labels].mean() + 1e-3 * np.sum(w * w)

    labels = np.random.default_rng(1).integers(0, 10, 500)
    return loss, (0.1 * normal(40, 10), normal(500, 40, seed=2), labels)


@case(RIGHT)
def diffusion_in_place():
    def misfit(kappa, target):
        u = np.sin(np.linspace(0.0, np.pi, kappa.size + 2))
        for _ in range(300):
            u[1:-1] += 0.2 * kappa * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum((u - target) ** 2)

    return misfit, (1 + 0.1 * normal(200), 0.3 * normal(202, seed=1))


@case(RIGHT)
def garch_likelihood():
    def minus_log_likelihood(theta, returns):
        omega, alpha, beta = theta
        variance = np.empty_like(returns)
        variance[0] = returns.var()
        for t in range(1, len(returns)):
            variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
        return 0.5 * np.sum(np.log(variance) + returns**2 / variance)

    return minus_log_likelihood, (np.array([0.1, 0.1, 0.7]), normal(2000))


@case(RIGHT)
def newton_until_converged():
    def total_anomaly(mean_anomaly, eccentricity):
        total = 0.0
        for m in mean_anomaly:
            e = m
            while True:
                step = (e - eccentricity * np.sin(e) - m) / (1 - eccentricity * np.cos(e))
                e -= step
                if abs(step) < 1e-13:
                    break
            total += e * e
        return total

    return total_anomaly, (normal(2000), 0.4)


@case(RIGHT)
def huber_with_branches():
    def loss(line, xs, ys):
        total = 0
        for x, y in zip(xs, ys, strict=True):
            residual = abs(line[0] * x + line[1] - y)
            if residual > 4.0:
                continue
            total += 0.5 * residual**2 if residual < 1.0 else residual - 0.5
        return total / len(xs)

    return loss, (np.array([0.7, 0.2]), normal(500), normal(500, seed=1))


@case(RIGHT)
def network_weights_in_attributes():
    @dataclass
    class Dense:
        w: np.ndarray
        b: np.ndarray

        def __call__(self, x):
            return np.tanh(x @ self.w + self.b)

    layers = [Dense(0.2 * normal(32, 32, seed=k), 0.1 * normal(32, seed=9 + k)) for k in range(3)]

    def loss(x):
        for layer in layers:
            x = layer(x)
        return np.mean(x**2)

    return loss, (normal(256, 32),), [a for layer in layers for a in (layer.w, layer.b)]


@case(RIGHT)
def recurrent_weights_in_closure():
    recurrent, readout, unused = 0.2 * normal(12, 12), normal(12, seed=1), normal(3, seed=2)

    def loss(inputs):
        def cell(state, x):
            return np.tanh(recurrent @ state + x)

        state, outputs = np.zeros(12), []
        for x in inputs:
            state = cell(state, x)
            outputs.append(readout @ state)
        return np.sum(np.array(outputs) ** 2)

    return loss, (normal(400, 12, seed=3),), [recurrent, readout, unused]


@case(RIGHT)
def gaussian_process_evidence():
    def minus_evidence(log_theta, x, y):
        scale, length, noise = np.exp(log_theta)
        k = scale * np.exp(-0.5 * ((x[:, None] - x[None, :]) / length) ** 2)
        k[np.diag_indices_from(k)] += noise
        return 0.5 * y @ np.linalg.solve(k, y) + np.log(np.diag(np.linalg.cholesky(k))).sum()

    x = np.linspace(0, 5, 150)
    return minus_evidence, (np.array([0.1, -0.3, -2.0]), x, np.sin(x) + 0.1 * normal(150))


@case(RIGHT)
def gather_with_repeats():
    def energy(positions, bonds):
        lengths = np.linalg.norm(positions[bonds[:, 0]] - positions[bonds[:, 1]], axis=1)
        return np.sum(np.where(lengths > 1.0, (lengths - 1.0) ** 2, 0.0))

    first = np.random.default_rng(1).integers(0, 999, 2000)
    return energy, (normal(1000, 3), np.stack([first, first + 1], axis=1))


@case(RIGHT)
def rows_joined():
    """Roughness of a periodic grid, whose last and first rows are joined on with np.r_."""

    def roughness(u):
        padded = np.r_[u[-1:], u, u[:1]]
        return np.sum((padded[2:] - 2 * u + padded[:-2]) ** 2)

    return roughness, (np.random.default_rng(0).normal(size=(30, 20)),)


@case(RIGHT)
def logistic_tail_one_point_at_a_time():
    """Fit the same logistic curve in a loop over the points."""

    def misfit(p, doses):
        total = 0.0
        for dose in doses:
            total += (1 / (1 + np.exp(-p[0] * (dose - p[1]))) - 0.5) ** 2
        return total

    return misfit, (np.array([2.0, 0.1]), np.array([-400.0, -1.0, 0.5, 2.0]))


@case(RIGHT)
def ridge_penalty_from_a_zero_start():
    """Start a ridge regression, whose penalty is a squared norm, from weights of zero."""

    def loss(w, features, targets):
        return np.sum((features @ w - targets) ** 2) + 0.1 * np.linalg.norm(w) ** 2

    return loss, (np.zeros(4), normal(20, 4), normal(20, seed=1))


@case(RIGHT)
def spread_from_time_zero():
    """Fit a diffusion constant to widths that grow as a square root, from a first time of zero."""

    def misfit(rate, times, widths):
        return np.sum((np.sqrt(2 * rate[0] * times) - widths) ** 2)

    return misfit, (np.array([0.7]), np.arange(4.0), np.array([0.1, 1.0, 1.5, 2.1]))


@case(REFUSED)
def whitening_with_equal_variances():
    """Take the square root of a rotated covariance whose variances are 2, 2 and 3."""

    def overlap(covariance, target):
        values, vectors = np.linalg.eigh((covariance + covariance.T) / 2)
        return np.sum((vectors * np.sqrt(values)) @ vectors.T * target)

    turn = np.linalg.qr(normal(3, 3, seed=4))[0]
    return overlap, (turn @ np.diag([2.0, 2.0, 3.0]) @ turn.T, normal(3, 3))


@case(REFUSED)
def sparse_entries():
    """The parameters are written into a sparse matrix's entries before it is used."""
    matrix, ones = scipy.sparse.csr_matrix(np.eye(4)), np.ones(4)

    def loss(w):
        matrix.data[:] = w
        return (matrix @ ones).sum()

    return loss, (np.arange(1.0, 5),)


@case(REFUSED)
def buffer_read_by_a_callback():
    """A root finder's callback reads the parameters from an array that the objective fills."""
    parameters = np.zeros(4)

    def residual(y):
        return y**3 - parameters[0]

    def loss(w):
        parameters[:] = w
        return scipy.optimize.brentq(residual, 0, 9, xtol=1e-14)

    return loss, (np.arange(1.0, 5),)


@case(RIGHT)
def truncated_pinv():
    """A pseudo-inverse that drops a large singular value."""
    a = np.random.default_rng(0).normal(size=(6, 4))
    return lambda w: np.linalg.pinv(a * w, rcond=0.4).sum(), (np.arange(1.0, 5),)


def slope(function, args, point, direction):
    """The point is an argument or a weight, so it is moved in place."""
    start, values = point.copy(), []
    for sign in (1, -1):
        point[...] = start + sign * STEP * direction
        values.append(function(*args))
    point[...] = start
    return (values[0] - values[1]) / (2 * STEP)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("make", RIGHT)
def test_value_and_gradient_agree_with_the_plain_function(make):
    function, args, *rest = make()
    weights = rest[0] if rest else []
    value, (of_first, of_weights) = pijit.value_and_grad(function, weights=weights)(*args)
    assert_allclose(value, function(*args), rtol=1e-9)
    for point, gradient in zip([args[0], *weights], [of_first, *of_weights], strict=True):
        assert (gradient.shape, gradient.dtype) == (point.shape, point.dtype)
        direction = normal(*point.shape, seed=7)
        wanted, room = slope(function, args, point, direction), 1e-5 * np.linalg.norm(gradient)
        assert_allclose(np.vdot(gradient, direction), wanted, rtol=1e-5, atol=room)


@pytest.mark.parametrize("make", REFUSED)
def test_a_gradient_that_cannot_be_had_is_refused(make):
    function, args = make()
    assert np.isfinite(function(*args))
    with pytest.raises(pijit.GradientError, match=r"test_objectives.py:\d+"):
        pijit.grad(function)(*args)
