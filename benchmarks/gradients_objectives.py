"""Scalar objectives in plain NumPy, each with its rewrites for JAX and for PyTorch.

A rewrite is what a user of that library would write: loops become `scan` or whole-array code, and
captured weights become an argument. Each takes the list of differentiated arrays, then the data.
"""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Objective:
    """`function(x, *data)` is differentiated by `x`, and by the `weights` that it captures."""

    function: object
    x: np.ndarray
    data: tuple
    for_jax: object
    for_torch: object
    weights: list = field(default_factory=list)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def rosenbrock():
    def plain(x):
        return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def rewritten(_, params):
        (x,) = params
        return (100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return Objective(plain, 0.5 * normal(200_000), (), rewritten, rewritten)


def softmax_regression():
    def plain(w, features, labels):
        logits = features @ w
        logits -= logits.max(axis=1, keepdims=True)
        log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return -log_p[np.arange(len(labels)), labels].mean() + 1e-3 * np.sum(w * w)

    def for_jax(jax, params, features, labels):
        (w,) = params
        log_p = jax.nn.log_softmax(features @ w)
        return -jax.numpy.take_along_axis(log_p, labels[:, None], 1).mean() + 1e-3 * (w * w).sum()

    def for_torch(torch, params, features, labels):
        (w,) = params
        return torch.nn.functional.cross_entropy(features @ w, labels) + 1e-3 * (w * w).sum()

    data = normal(5000, 40, seed=2), np.random.default_rng(1).integers(0, 10, 5000)
    return Objective(plain, 0.1 * normal(40, 10), data, for_jax, for_torch)


def diffusion_in_place():
    def plain(kappa, target):
        u = np.sin(np.linspace(0.0, np.pi, kappa.size + 2))
        for _ in range(300):
            u[1:-1] += 0.2 * kappa * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum((u - target) ** 2)

    def for_jax(jax, params, target):
        (kappa,), jnp = params, jax.numpy

        def step(_, u):
            return u.at[1:-1].add(0.2 * kappa * (u[2:] - 2 * u[1:-1] + u[:-2]))

        u = jax.lax.fori_loop(0, 300, step, jnp.sin(jnp.linspace(0.0, np.pi, kappa.size + 2)))
        return jnp.sum((u - target) ** 2)

    def for_torch(torch, params, target):
        (kappa,) = params
        u, rate = torch.sin(torch.linspace(0.0, np.pi, len(kappa) + 2)), 0.2 * kappa
        for _ in range(300):
            u = u + torch.nn.functional.pad(rate * torch.diff(u, n=2), (1, 1))
        return torch.sum((u - target) ** 2)

    return Objective(plain, 1 + 0.1 * normal(200), (0.3 * normal(202, seed=1),), for_jax, for_torch)


def garch_likelihood():
    def plain(theta, returns):
        omega, alpha, beta = theta
        variance = np.empty_like(returns)
        variance[0] = returns.var()
        for t in range(1, len(returns)):
            variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
        return 0.5 * np.sum(np.log(variance) + returns**2 / variance)

    def for_jax(jax, params, returns):
        ((omega, alpha, beta),), jnp = params, jax.numpy
        drive = omega + alpha * returns**2
        _, variance = jax.lax.scan(lambda v, d: (d + beta * v, v), returns.var(), drive)
        return 0.5 * jnp.sum(jnp.log(variance) + returns**2 / variance)

    def for_torch(torch, params, returns):
        ((omega, alpha, beta),) = params
        variances = [returns.var(correction=0)]
        for drive in (omega + alpha * returns[:-1] ** 2).unbind():
            variances.append(drive + beta * variances[-1])
        variance = torch.stack(variances)
        return 0.5 * torch.sum(torch.log(variance) + returns**2 / variance)

    return Objective(plain, np.array([0.1, 0.1, 0.7]), (normal(20_000),), for_jax, for_torch)


def newton_until_converged():
    def plain(mean_anomaly, eccentricity):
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

    def newton_step(xp, e, m, eccentricity):
        return (e - eccentricity * xp.sin(e) - m) / (1 - eccentricity * xp.cos(e))

    # JAX cannot reverse a while loop. Both rewrites converge first, and differentiate a last step.
    def for_jax(jax, params, eccentricity):
        (m,), jnp = params, jax.numpy
        fixed = jax.lax.stop_gradient(m)

        def improve(state):
            step = newton_step(jnp, state[0], fixed, eccentricity)
            return state[0] - step, jnp.abs(step).max()

        e, _ = jax.lax.while_loop(lambda state: state[1] >= 1e-13, improve, (fixed, 1.0))
        return jnp.sum((e - newton_step(jnp, e, m, eccentricity)) ** 2)

    def for_torch(torch, params, eccentricity):
        (m,) = params
        with torch.no_grad():
            e = m
            while (step := newton_step(torch, e, m, eccentricity)).abs().max() >= 1e-13:
                e = e - step
        e = e.detach()
        return torch.sum((e - newton_step(torch, e, m, eccentricity)) ** 2)

    return Objective(plain, normal(2000), (0.4,), for_jax, for_torch)


def huber_with_branches():
    def plain(line, xs, ys):
        total = 0
        for x, y in zip(xs, ys):
            residual = abs(line[0] * x + line[1] - y)
            if residual > 4.0:
                continue
            total += 0.5 * residual**2 if residual < 1.0 else residual - 0.5
        return total / len(xs)

    def for_torch(xp, params, xs, ys):
        (line,) = params
        residual = abs(line[0] * xs + line[1] - ys)
        loss = xp.where(residual < 1.0, 0.5 * residual**2, residual - 0.5)
        return xp.where(residual > 4.0, 0.0, loss).mean()

    def for_jax(jax, *args):
        return for_torch(jax.numpy, *args)

    data = normal(5000), normal(5000, seed=1)
    return Objective(plain, np.array([0.7, 0.2]), data, for_jax, for_torch)


def network_weights_in_attributes():
    @dataclass
    class Dense:
        w: np.ndarray
        b: np.ndarray

        def __call__(self, x):
            return np.tanh(x @ self.w + self.b)

    layers = [Dense(0.2 * normal(32, 32, seed=k), 0.1 * normal(32, seed=9 + k)) for k in range(3)]

    def plain(x):
        for layer in layers:
            x = layer(x)
        return np.mean(x**2)

    def for_torch(xp, params):
        x, *weights = params
        for w, b in zip(weights[::2], weights[1::2], strict=True):
            x = xp.tanh(x @ w + b)
        return xp.mean(x**2)

    weights = [array for layer in layers for array in (layer.w, layer.b)]
    for_jax = lambda jax, params: for_torch(jax.numpy, params)  # noqa: E731
    return Objective(plain, normal(256, 32), (), for_jax, for_torch, weights)


def recurrent_weights_in_closure():
    recurrent, readout = 0.2 * normal(12, 12), normal(12, seed=1)

    def plain(inputs):
        state, outputs = np.zeros(12), []
        for x in inputs:
            state = np.tanh(recurrent @ state + x)
            outputs.append(readout @ state)
        return np.sum(np.array(outputs) ** 2)

    def for_jax(jax, params):
        (inputs, recurrent, readout), jnp = params, jax.numpy

        def cell(state, x):
            state = jnp.tanh(recurrent @ state + x)
            return state, state

        return jnp.sum((jax.lax.scan(cell, jnp.zeros(12), inputs)[1] @ readout) ** 2)

    def for_torch(torch, params):
        inputs, recurrent, readout = params
        states = [torch.zeros(12)]
        for x in inputs.unbind():
            states.append(torch.tanh(torch.addmv(x, recurrent, states[-1])))
        return torch.sum((torch.stack(states[1:]) @ readout) ** 2)

    return Objective(plain, normal(400, 12, seed=3), (), for_jax, for_torch, [recurrent, readout])


def gaussian_process_evidence():
    def plain(log_theta, x, y):
        scale, length, noise = np.exp(log_theta)
        k = scale * np.exp(-0.5 * ((x[:, None] - x[None, :]) / length) ** 2)
        k[np.diag_indices_from(k)] += noise
        return 0.5 * y @ np.linalg.solve(k, y) + np.log(np.diag(np.linalg.cholesky(k))).sum()

    def for_torch(xp, params, x, y):
        scale, length, noise = xp.exp(params[0])
        k = scale * xp.exp(-0.5 * ((x[:, None] - x[None, :]) / length) ** 2)
        k = k + noise * xp.eye(len(x))
        return 0.5 * y @ xp.linalg.solve(k, y) + xp.log(xp.diag(xp.linalg.cholesky(k))).sum()

    x = np.linspace(0, 5, 150)
    data = x, np.sin(x) + 0.1 * normal(150)
    for_jax = lambda jax, *args: for_torch(jax.numpy, *args)  # noqa: E731
    return Objective(plain, np.array([0.1, -0.3, -2.0]), data, for_jax, for_torch)


def gather_with_repeats():
    def plain(positions, bonds):
        lengths = np.linalg.norm(positions[bonds[:, 0]] - positions[bonds[:, 1]], axis=1)
        return np.sum(np.where(lengths > 1.0, (lengths - 1.0) ** 2, 0.0))

    def for_torch(xp, params, bonds):
        (positions,) = params
        lengths = xp.linalg.norm(positions[bonds[:, 0]] - positions[bonds[:, 1]], axis=1)
        return xp.sum(xp.where(lengths > 1.0, (lengths - 1.0) ** 2, 0.0))

    first = np.random.default_rng(1).integers(0, 999, 20_000)
    data = (np.stack([first, first + 1], axis=1),)
    for_jax = lambda jax, *args: for_torch(jax.numpy, *args)  # noqa: E731
    return Objective(plain, normal(1000, 3), data, for_jax, for_torch)


OBJECTIVES = (
    rosenbrock,
    softmax_regression,
    diffusion_in_place,
    garch_likelihood,
    newton_until_converged,
    huber_with_branches,
    network_weights_in_attributes,
    recurrent_weights_in_closure,
    gaussian_process_evidence,
    gather_with_repeats,
)
