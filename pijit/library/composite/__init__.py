"""Rules for NumPy functions that are written in terms of the core rules, so that they fuse.

Each gives NumPy's types, layouts and warnings, and declines any form of call for which it could
not. Native code then calls NumPy itself, as a known-pure external call.
"""

# ruff: noqa: F401

from pijit.library.composite import (
    contractions,
    fourier,
    grids,
    joining,
    linalg,
    matrices,
    numerics,
    polynomials,
    quantiles,
    queries,
    rearranging,
    searching,
    signals,
    statistics,
    updates,
)
