"""Time-stepping stencils, as slice assignments that read what they write and as written loops."""

import numpy as np


def work_diffusion_1d():
    """Explicit heat flow along a rod, between two buffers."""

    def diffuse(u, v, steps):
        for _ in range(steps):
            v[1:-1] = u[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
            u[1:-1] = v[1:-1] + 0.25 * (v[2:] - 2 * v[1:-1] + v[:-2])

    u = np.random.default_rng(501).random(20_000)
    return diffuse, (u, u.copy(), 800)


def plate(n):
    u = np.random.default_rng(502).random((n, n))
    u[0] = 1.0
    return u


def work_laplace_2d():
    """Jacobi relaxation in place: each sweep must read only the last sweep's values."""

    def relax(u, sweeps):
        for _ in range(sweeps):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    return relax, (plate(500), 80)


def work_laplace_2d_loops():
    """Jacobi relaxation as written loops, whose iterations are independent."""

    def relax(u, sweeps):
        rows, columns = u.shape
        new = u.copy()
        for _ in range(sweeps):
            for i in range(1, rows - 1):
                for j in range(1, columns - 1):
                    new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
            u, new = new, u
        return u

    return relax, (plate(200), 3)


def work_gauss_seidel_loops():
    """Over-relaxation in place. Each point reads new neighbours, so threads would be wrong."""

    def relax(u, omega, sweeps):
        for _ in range(sweeps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    mean = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                    u[i, j] += omega * (mean - u[i, j])

    return relax, (plate(160), 1.5, 5)


def work_heat_3d():
    """A seven-point stencil with an augmented assignment."""

    def conduct(u, alpha, steps):
        for _ in range(steps):
            centre = u[1:-1, 1:-1, 1:-1]
            u[1:-1, 1:-1, 1:-1] += alpha * (
                (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
                + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
                + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
            )

    return conduct, (np.random.default_rng(503).random((70, 70, 70)), 0.1, 20)


def work_maxwell_2d():
    """Three fields on a staggered grid, driven by a point source."""

    def propagate(ez, hx, hy, pulse, courant):
        middle = ez.shape[0] // 2
        for t in range(len(pulse)):
            hx -= courant * (ez[:, 1:] - ez[:, :-1])
            hy += courant * (ez[1:, :] - ez[:-1, :])
            curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
            ez[1:-1, 1:-1] += courant * curl
            ez[middle, middle] += pulse[t]

    n = 300
    fields = np.zeros((n, n)), np.zeros((n, n - 1)), np.zeros((n - 1, n))
    return propagate, (*fields, np.exp(-(((np.arange(120) - 30) / 10) ** 2)), 0.5)


def upwind(field, u, v, dt, dx, nu):
    centre = field[1:-1, 1:-1]
    carried = u * (centre - field[1:-1, :-2]) + v * (centre - field[:-2, 1:-1])
    around = field[1:-1, 2:] + field[1:-1, :-2] + field[2:, 1:-1] + field[:-2, 1:-1]
    return centre - dt / dx * carried + nu * dt / dx**2 * (around - 4 * centre)


def work_burgers_2d():
    """Coupled advection and diffusion, with copies of the old fields and boundary rows."""

    def flow(u, v, dt, dx, nu, steps):
        for _ in range(steps):
            old_u, old_v = u.copy(), v.copy()
            inner_u, inner_v = old_u[1:-1, 1:-1], old_v[1:-1, 1:-1]
            u[1:-1, 1:-1] = upwind(old_u, inner_u, inner_v, dt, dx, nu)
            v[1:-1, 1:-1] = upwind(old_v, inner_u, inner_v, dt, dx, nu)
            u[-1, :] = u[-2, :]
            v[:, -1] = v[:, -2]

    u, v = np.ones((2, 128, 128))
    u[30:60, 30:60] = v[30:60, 30:60] = 2.0
    return flow, (u, v, 5e-4, 2 / 127, 0.01, 250)
