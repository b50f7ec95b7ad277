"""The kernels of `models.py` as a user of JAX would write them, in double precision."""

import functools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
MODELS = runpy.run_path(str(Path(__file__).resolve().parent.parent / "models.py"))


def prepare(arguments):
    """The arguments are JAX's own arrays before the clock starts."""
    return tuple(map(jnp.asarray, arguments))


def compiled(function):
    jitted = jax.jit(function)
    return lambda *arguments: tuple(
        map(np.asarray, jitted(*arguments))
    )  # waits, and copies nothing


equation_of_state = compiled(functools.partial(MODELS["enthalpy_slopes"], xp=jnp))


def gradients(field, wet, steps):
    """Along each axis, with zero at its far end."""
    found = []
    for axis, step in enumerate(steps):
        change = jnp.diff(field, axis=axis, append=jnp.take(field, jnp.array([-1]), axis))
        found.append(wet * change / jnp.expand_dims(step, [a for a in range(3) if a != axis]))
    return found


@compiled
def ocean_mixing(salt, heat, wet, kappa, dx, dy, dz):
    by_heat, by_salt = -wet * (0.17 + 0.01 * heat[..., 0]), 0.78 * wet
    *heat_along, heat_z = gradients(heat[..., 0], wet, (dx, dy, dz))
    *salt_along, salt_z = gradients(salt[..., 0], wet, (dx, dy, dz))
    triads, mixing = [jnp.zeros((*wet.shape, 2, 2))] * 2, jnp.zeros((*wet.shape, 3))
    n, m, depth = wet.shape
    widths = dx[1:-1, None, None], dy[1:-1, None]
    for level, side, axis in np.ndindex(2, 2, 2):
        i, j = side * (axis == 0), side * (axis == 1)
        rows = np.s_[1 + i : n - 1 + i, 1 + j : m - 1 + j]
        levels = slice(1 - level, depth - level)
        cell, at, top = np.s_[1:-1, 1:-1, levels], (*rows, levels), (*rows, slice(-1))
        along = by_heat[at] * heat_along[axis][cell] + by_salt[at] * salt_along[axis][cell]
        up = by_heat[at] * heat_z[top] + by_salt[at] * salt_z[top]
        slope, taper = MODELS["tapered_slope"](along, up, jnp)
        triads[axis] = triads[axis].at[*cell, side, level].set(taper * slope * wet[cell])
        least = jnp.maximum(50.0, kappa[cell] * taper)
        mixing = mixing.at[*cell, axis].add(dz[:-1] * wet[cell] * least)
        mixing = mixing.at[*cell, 2].add(widths[axis] * kappa[cell] * taper * slope**2)
    return *triads, mixing / (4 * dz[:, None])
