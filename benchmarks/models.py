"""Long kernels of the kinds that ocean models have. Their coefficients are made up."""

import numpy as np

GRID = 128, 128, 16
TERMS = (3, 4, 5, 3, 4, 3, 5, 4, 3, 3, 4, 3)
# For each factor of the equation of state, a polynomial in temperature, highest power first.
POLYNOMIALS = tuple(
    tuple(1 / (number + 2) / 30.0**power for power in reversed(range(terms)))
    for number, terms in enumerate(TERMS)
)


def with_slope(coefficients, t):
    value, slope = coefficients[0] * t + coefficients[1], coefficients[0]
    for coefficient in coefficients[2:]:
        value, slope = value * t + coefficient, slope * t + value
    return value, slope


def salted(polynomials, s, root, t):
    """a + s (b + sqrt(s) c), and its derivatives in temperature and salinity."""
    (a, a_t), (b, b_t), (c, c_t) = (with_slope(each, t) for each in polynomials)
    return a + s * (b + root * c), a_t + s * (b_t + root * c_t), b + 1.5 * root * c


def enthalpy_slopes(s, t, p, xp=np):
    """Two derivatives of the integral over pressure of (a + b p) / (c + 2 d p + p**2 / 1000)."""
    root = xp.sqrt(s)
    a, a_t, a_s = salted(POLYNOMIALS[0:3], s, root, t)
    b, b_t, b_s = salted(POLYNOMIALS[3:6], s, root, t)
    c, c_t, c_s = salted(POLYNOMIALS[6:9], s, root, t)
    d, d_t, d_s = salted(POLYNOMIALS[9:12], s, root, t)
    gap = xp.sqrt(d * d - 1e-3 * c)
    near, far = d - gap, d + gap
    bottom = c + p * (2 * d + 1e-3 * p)
    whole = xp.log(bottom / c)
    ratio = xp.log((1 + 1e-3 * p / near) / (1 + 1e-3 * p / far))
    weight = (a - 1e3 * b * d) / (2 * gap)

    def slope(a_x, b_x, c_x, d_x):
        gap_x = (d * d_x - 5e-4 * c_x) / gap
        whole_x = (c_x + 2 * p * d_x) / bottom - c_x / c
        ratio_x = (d_x + gap_x) * p / (far * (1e3 * far + p))
        ratio_x = ratio_x - (d_x - gap_x) * p / (near * (1e3 * near + p))
        weight_x = (a_x - 1e3 * (b_x * d + b * d_x) - 2 * weight * gap_x) / (2 * gap)
        return 500 * (b_x * whole + b * whole_x) + weight_x * ratio + weight * ratio_x

    return slope(a_t, b_t, c_t, d_t), slope(a_s, b_s, c_s, d_s)


def work_equation_of_state():
    """One expression of three broadcast arrays, with about 300 temporaries."""
    rng = np.random.default_rng(611)
    salinity, temperature = rng.uniform(1, 35, GRID), rng.uniform(0, 25, GRID)
    return enthalpy_slopes, (salinity, temperature, rng.uniform(1, 1000, (1, 1, GRID[2]))), 1e-7


def gradients(field, wet, dx, dy, dz):
    east, north, up = (np.zeros(field.shape) for _ in range(3))
    east[:-1] = wet[:-1] * (field[1:] - field[:-1]) / dx[:-1, None, None]
    north[:, :-1] = wet[:, :-1] * (field[:, 1:] - field[:, :-1]) / dy[:-1, None]
    up[:, :, :-1] = wet[:, :, :-1] * (field[:, :, 1:] - field[:, :, :-1]) / dz[:-1]
    return east, north, up


def tapered_slope(along, up, xp=np):
    slope = -along / (xp.minimum(0.0, up) - 1e-12)
    return slope, 0.5 * (1 + xp.tanh((0.004 - xp.abs(slope)) / 0.002))


def mix(salt, heat, wet, kappa, dx, dy, dz):
    """The slopes of surfaces of equal density in each cell's triads, and the mixing along them."""
    by_heat, by_salt = -wet * (0.17 + 0.01 * heat[..., 0]), 0.78 * wet
    heat_x, heat_y, heat_z = gradients(heat[..., 0], wet, dx, dy, dz)
    salt_x, salt_y, salt_z = gradients(salt[..., 0], wet, dx, dy, dz)
    east, north = np.zeros((*wet.shape, 2, 2)), np.zeros((*wet.shape, 2, 2))
    mixing = np.zeros((*wet.shape, 3))
    n, m, depth = wet.shape
    for level in range(2):
        for side in range(2):
            cell = np.s_[1 : n - 1, 1 : m - 1, 1 - level : depth - level]
            top = np.s_[1 + side : n - 1 + side, 1 : m - 1, : depth - 1]
            at = np.s_[1 + side : n - 1 + side, 1 : m - 1, 1 - level : depth - level]
            along = by_heat[at] * heat_x[cell] + by_salt[at] * salt_x[cell]
            slope, taper = tapered_slope(
                along, by_heat[at] * heat_z[top] + by_salt[at] * salt_z[top]
            )
            east[*cell, side, level] = taper * slope * wet[cell]
            mixing[*cell, 0] += dz[:-1] * wet[cell] * np.maximum(50.0, kappa[cell] * taper)
            mixing[*cell, 2] += dx[1:-1, None, None] * kappa[cell] * taper * slope**2

            top = np.s_[1 : n - 1, 1 + side : m - 1 + side, : depth - 1]
            at = np.s_[1 : n - 1, 1 + side : m - 1 + side, 1 - level : depth - level]
            along = by_heat[at] * heat_y[cell] + by_salt[at] * salt_y[cell]
            slope, taper = tapered_slope(
                along, by_heat[at] * heat_z[top] + by_salt[at] * salt_z[top]
            )
            north[*cell, side, level] = taper * slope * wet[cell]
            mixing[*cell, 1] += dz[:-1] * wet[cell] * np.maximum(50.0, kappa[cell] * taper)
            mixing[*cell, 2] += dy[1:-1, None] * kappa[cell] * taper * slope**2
    mixing /= 4 * dz[:, None]
    return east, north, mixing


def work_ocean_mixing():
    """Some 30 statements over shifted slices of 3-D to 5-D arrays, whose last axes are short."""
    rng = np.random.default_rng(612)
    salt, heat = rng.normal(35, 1, (*GRID, 3)), rng.normal(10, 2, (*GRID, 3))
    wet, kappa = (rng.random(GRID) < 0.8) * 1.0, rng.uniform(100, 1000, GRID)
    steps = rng.uniform(900, 1100, GRID[0]), rng.uniform(900, 1100, GRID[1])
    return mix, (salt, heat, wet, kappa, *steps, rng.uniform(1, 5, GRID[2])), 1e-7
