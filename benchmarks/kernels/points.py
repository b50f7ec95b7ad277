"""Escape-time iteration on complex arrays, and forces between all pairs of particles."""

import numpy as np


def complex_plane(n):
    return np.linspace(-2, 0.6, n) + 1j * np.linspace(-1.3, 1.3, n)[:, None]


def work_mandelbrot():
    """Iterate only the points that a mask says have not escaped."""

    def escape_times(c, limit):
        z, times = np.zeros_like(c), np.zeros(c.shape, dtype=np.int64)
        for step in range(limit):
            inside = np.abs(z) < 2
            times[inside] = step
            z[inside] = z[inside] ** 2 + c[inside]
        return times

    return escape_times, (complex_plane(400), 60)


def work_mandelbrot_loops():
    """The same picture, one point at a time."""

    def escape_times(c, limit):
        times = np.zeros(c.shape, dtype=np.int64)
        for i in range(c.shape[0]):
            for j in range(c.shape[1]):
                z, step = 0j, 0
                while step < limit and z.real * z.real + z.imag * z.imag < 4:
                    z = z * z + c[i, j]
                    step += 1
                times[i, j] = step
        return times

    return escape_times, (complex_plane(90), 60)


def cluster(n):
    rng = np.random.default_rng(531)
    return rng.standard_normal((n, 3)), rng.normal(0, 0.1, (n, 3)), rng.uniform(0.5, 1.5, n) / n


def accelerations(position, mass, softening):
    apart = position[None, :, :] - position[:, None, :]
    weight = ((apart**2).sum(axis=2) + softening**2) ** -1.5 * mass
    return (apart * weight[:, :, None]).sum(axis=1)


def work_gravity():
    """Leapfrog steps, with every pair's separation broadcast into one array."""

    def evolve(position, velocity, mass, dt, steps):
        for _ in range(steps):
            position += dt / 2 * velocity
            velocity += dt * accelerations(position, mass, 0.05)
            position += dt / 2 * velocity

    return evolve, (*cluster(400), 0.01, 10)


def work_gravity_loops():
    """One evaluation of the same forces, pair by pair."""

    def pull(position, mass, softening):
        out = np.zeros_like(position)
        for i in range(len(mass)):
            for j in range(len(mass)):
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                squared = dx * dx + dy * dy + dz * dz + softening**2
                weight = mass[j] / (squared * np.sqrt(squared))
                out[i, 0] += weight * dx
                out[i, 1] += weight * dy
                out[i, 2] += weight * dz
        return out

    position, _, mass = cluster(190)
    return pull, (position, mass, 0.05)


def work_lennard_jones():
    """Forces in a periodic box, each pair once, with a cut-off."""

    def forces(position, box, cutoff):
        force, energy = np.zeros_like(position), 0.0
        for i in range(len(position) - 1):
            apart = position[i + 1 :] - position[i]
            apart -= box * np.round(apart / box)
            squared = (apart * apart).sum(axis=1)
            sixth = np.where(squared < cutoff**2, 1 / squared**3, 0.0)
            energy += 4 * np.sum(sixth * (sixth - 1))
            push = (24 * sixth * (2 * sixth - 1) / squared)[:, None] * apart
            force[i + 1 :] += push
            force[i] -= push.sum(axis=0)
        return force, energy

    lattice = 1.2 * np.indices((11, 11, 11)).reshape(3, -1).T
    position = np.random.default_rng(532).normal(0, 0.05, lattice.shape) + lattice
    return forces, (position, 1.2 * 11, 2.5)
