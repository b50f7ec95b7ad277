"""The classic kernels rewritten by hand for Numba: loops, no temporaries, threads and fast math."""

import numpy as np
from numba import njit, prange

serial, threaded = njit(fastmath=True), njit(fastmath=True, parallel=True)


@serial
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


@serial
def doolittle_lu(a):
    n = len(a)
    for k in range(n):
        for j in range(k, n):
            total = 0.0
            for m in range(k):
                total += a[k, m] * a[m, j]
            a[k, j] -= total
        for i in range(k + 1, n):
            total = 0.0
            for m in range(k):
                total += a[i, m] * a[m, k]
            a[i, k] = (a[i, k] - total) / a[k, k]


@serial
def pivoted_elimination(a, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        for j in range(n):
            a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
        b[k], b[pivot] = b[pivot], b[k]
        top = a[k, k + 1 :]
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            row, weight = a[i, k + 1 :], a[i, k]
            for j in range(len(row)):
                row[j] -= weight * top[j]
            b[i] -= weight * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@serial
def gram_schmidt(a):
    rows, n = a.shape
    q, r = a.copy(), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.sqrt((q[:, k] ** 2).sum())
        q[:, k] /= r[k, k]
        for j in range(k + 1, n):
            total = 0.0
            for i in range(rows):
                total += q[i, k] * q[i, j]
            r[k, j] = total
            for i in range(rows):
                q[i, j] -= total * q[i, k]
    return q, r


@serial
def levinson(correlation):
    order = len(correlation) - 1
    coefficients, error = np.zeros(order), correlation[0]
    for k in range(order):
        rest = correlation[k + 1]
        for j in range(k):
            rest -= coefficients[j] * correlation[k - j]
        reflection = rest / error
        for j in range((k + 1) // 2):
            low, high = coefficients[j], coefficients[k - 1 - j]
            coefficients[j] = low - reflection * high
            coefficients[k - 1 - j] = high - reflection * low
        coefficients[k] = reflection
        error *= 1 - reflection**2
    return coefficients, error


@serial
def tridiagonal_sweeps(below, diagonal, above, rhs):
    n, width = rhs.shape
    for i in range(1, n):
        for j in range(width):
            weight = below[i, j] / diagonal[i - 1, j]
            diagonal[i, j] -= weight * above[i - 1, j]
            rhs[i, j] -= weight * rhs[i - 1, j]
    x = np.empty_like(rhs)
    x[-1] = rhs[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        for j in range(width):
            x[i, j] = (rhs[i, j] - above[i, j] * x[i + 1, j]) / diagonal[i, j]
    return x


@threaded
def shortest_paths(distance):
    n = len(distance)
    for k in range(n):
        onward = distance[k].copy()
        for i in prange(n):
            first = distance[i, k]
            for j in range(n):
                distance[i, j] = min(distance[i, j], np.int32(first + onward[j]))


@threaded
def mandelbrot(c, limit):
    times = np.zeros(c.shape, dtype=np.int64)
    for i in prange(c.shape[0]):
        for j in range(c.shape[1]):
            z = 0j
            for step in range(limit):
                if z.real * z.real + z.imag * z.imag >= 4:
                    break
                times[i, j] = step
                z = z * z + c[i, j]
    return times


@threaded
def gravity(position, velocity, mass, dt, steps):
    for _ in range(steps):
        position += dt / 2 * velocity
        x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
        for i in prange(len(mass)):
            ax = ay = az = 0.0
            for j in range(len(mass)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + 0.05**2
                weight = mass[j] / (squared * np.sqrt(squared))
                ax, ay, az = ax + weight * dx, ay + weight * dy, az + weight * dz
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az
        position += dt / 2 * velocity


@serial
def lennard_jones(position, box, cutoff):
    force, energy, apart = np.zeros_like(position), 0.0, np.empty(3)
    for i in range(len(position) - 1):
        for j in range(i + 1, len(position)):
            squared = 0.0
            for axis in range(3):
                gap = position[j, axis] - position[i, axis]
                apart[axis] = gap - box * np.rint(gap / box)
                squared += apart[axis] ** 2
            if squared < cutoff**2:
                sixth = 1 / squared**3
                energy += 4 * sixth * (sixth - 1)
                for axis in range(3):
                    push = 24 * sixth * (2 * sixth - 1) / squared * apart[axis]
                    force[j, axis] += push
                    force[i, axis] -= push
    return force, energy


@threaded
def rank_one_updates(inverse, observations):
    n = len(inverse)
    gain = np.empty(n)
    for x in observations:
        for i in prange(n):
            total = 0.0
            for j in range(n):
                total += inverse[i, j] * x[j]
            gain[i] = total
        scale = 1 / (1 + x @ gain)
        for i in prange(n):
            weight = gain[i] * scale
            for j in range(n):
                inverse[i, j] -= weight * gain[j]


@threaded
def update_then_multiply(a, u, v, x, scale):
    for i in prange(len(a)):
        for j in range(len(a)):
            a[i, j] += u[i] * v[j] + v[i] * u[j]
    return a @ (scale * (x @ a) + u)


@serial
def power_iteration(a, x, steps):
    for _ in range(steps):
        x = (a @ x) @ a
        x /= np.linalg.norm(x)
    return x


@serial
def scaling_sweeps(a, steps):
    rows, columns = np.ones(a.shape[0]), np.ones(a.shape[1])
    for _ in range(steps):
        rows, columns = np.sqrt(rows / (a @ columns)), np.sqrt(columns / (rows @ a))
    return rows, columns


@serial
def matrix_chain(a, b, c, d):
    d[:] = 1.5 * ((a @ b) @ c) + 0.5 * d


@threaded
def covariance(samples):
    count, n = samples.shape
    centred = np.ascontiguousarray((samples - samples.sum(axis=0) / count).T)
    out = np.empty((n, n))
    for i in prange(n):
        for j in range(i, n):
            total = 0.0
            for k in range(count):
                total += centred[i, k] * centred[j, k]
            out[i, j] = out[j, i] = total / (count - 1)
    return out


@serial
def diffusion_1d(u, v, steps):
    for _ in range(steps):
        for old, new in ((u, v), (v, u)):
            for i in range(len(u) - 2):
                new[i + 1] = old[i + 1] + 0.25 * (old[i + 2] - 2 * old[i + 1] + old[i])


@threaded
def laplace_2d(u, sweeps):
    old, new = u.copy(), u.copy()
    for _ in range(sweeps):
        for i in prange(len(u) - 2):
            for j in range(u.shape[1] - 2):
                around = old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2]
                new[i + 1, j + 1] = 0.25 * around
        old, new = new, old
    u[:] = old


@threaded
def heat_3d(u, alpha, steps):
    old, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                for k in range(u.shape[2] - 2):
                    centre = old[i + 1, j + 1, k + 1]
                    around = old[i, j + 1, k + 1] + old[i + 2, j + 1, k + 1]
                    around += old[i + 1, j, k + 1] + old[i + 1, j + 2, k + 1]
                    around += old[i + 1, j + 1, k] + old[i + 1, j + 1, k + 2]
                    new[i + 1, j + 1, k + 1] = centre + alpha * (around - 6 * centre)
        old, new = new, old
    u[:] = old


@threaded
def maxwell_2d(ez, hx, hy, pulse, courant):
    n = len(ez)
    for t in range(len(pulse)):
        for i in prange(n):
            for j in range(n - 1):
                hx[i, j] -= courant * (ez[i, j + 1] - ez[i, j])
            if i < n - 1:
                for j in range(n):
                    hy[i, j] += courant * (ez[i + 1, j] - ez[i, j])
        for i in prange(n - 2):
            for j in range(n - 2):
                curl = (hy[i + 1, j + 1] - hy[i, j + 1]) - (hx[i + 1, j + 1] - hx[i + 1, j])
                ez[i + 1, j + 1] += courant * curl
        ez[n // 2, n // 2] += pulse[t]


@serial
def burgers_2d(u, v, dt, dx, nu, steps):
    for _ in range(steps):
        old_u, old_v = u.copy(), v.copy()
        for old, new in ((old_u, u), (old_v, v)):
            for i in range(len(u) - 2):
                for j in range(len(u) - 2):
                    centre, left, above = old[i + 1, j + 1], old[i + 1, j], old[i, j + 1]
                    carried = old_u[i + 1, j + 1] * (centre - left)
                    carried += old_v[i + 1, j + 1] * (centre - above)
                    around = old[i + 1, j + 2] + left + old[i + 2, j + 1] + above - 4 * centre
                    new[i + 1, j + 1] = centre - dt / dx * carried + nu * dt / dx**2 * around
        u[-1, :] = u[-2, :]
        v[:, -1] = v[:, -2]


@threaded
def convolution(images, filters, bias):
    batch, height, width, depth = images.shape
    side, channels = filters.shape[0], filters.shape[3]
    out = np.zeros((batch, height - side + 1, width - side + 1, channels), images.dtype)
    for n in prange(batch):
        for y, x in np.ndindex(out.shape[1:3]):
            totals = out[n, y, x]
            for i, j, k in np.ndindex(side, side, depth):
                pixel = images[n, y + i, x + j, k]
                for channel in range(channels):
                    totals[channel] += pixel * filters[i, j, k, channel]
            for channel in range(channels):
                totals[channel] = max(totals[channel] + bias[channel], 0)
    return out


@threaded
def max_pool(images):
    batch, height, width, channels = images.shape
    out = np.empty((batch, height // 2, width // 2, channels), images.dtype)
    for n in prange(batch):
        for y in range(height // 2):
            for x in range(width // 2):
                for k in range(channels):
                    upper = max(images[n, 2 * y, 2 * x, k], images[n, 2 * y, 2 * x + 1, k])
                    lower = max(images[n, 2 * y + 1, 2 * x, k], images[n, 2 * y + 1, 2 * x + 1, k])
                    out[n, y, x, k] = max(upper, lower)
    return out


@threaded
def image_filter(image, weights):
    (height, width), side = image.shape, len(weights)
    out = np.zeros_like(image)
    for y in prange(height):
        for x in range(width):
            total = 0.0
            for i in range(side):
                row = min(max(y + i - side // 2, 0), height - 1)
                for j in range(side):
                    total += image[row, min(max(x + j - side // 2, 0), width - 1)] * weights[i, j]
            out[y, x] = total
    return out


@threaded
def sparse_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in prange(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y
