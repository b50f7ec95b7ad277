"""Which Python functions of NumPy and SciPy are inlined, as they are or as a stand-in.

Their Python is not compiled as a rule, since it mostly checks arguments and calls C that has no
generated form. A stand-in is a function of the prelude that does the same work for the usual forms
of call. It reads the object's attributes as any code does, so guards hold them:

    spline(x)        guards: spline is a CubicSpline; spline.c is float64[4, 39]; ...
                     %i = searchsorted %knots, %x;  ...
"""

from __future__ import annotations

import enum
import importlib
from types import FunctionType
from typing import Any

from pijit.records import dataclass


class Where(enum.Enum):
    EVERYWHERE = enum.auto()
    IN_DERIVATIVES = enum.auto()
    OUTSIDE_DERIVATIVES = enum.auto()


@dataclass(frozen=True)
class StandIn:
    """A function of a module in `capture/prelude/libraries`, which is imported on first use."""

    module: str
    name: str
    where: Where = Where.EVERYWHERE


_ASSERTIONS = "allclose array_equal equal array_less almost_equal array_almost_equal"
_STAND_INS = {
    "scipy.interpolate._interpolate._PPolyBase.__call__": StandIn("splines", "piecewise"),
    "scipy.interpolate._bsplines.BSpline.__call__": StandIn("splines", "b_spline"),
    # A derivative would tape each entry of each product, where SciPy's transpose needs nothing.
    **dict.fromkeys(
        (
            "scipy.sparse._base._spbase.__matmul__",
            "scipy.sparse._base._spbase.dot",
            "scipy.sparse._matrix.spmatrix.__mul__",
        ),
        StandIn("sparse", "product", Where.OUTSIDE_DERIVATIVES),
    ),
    **{
        f"numpy.testing._private.utils.assert_{name}": StandIn("assertions", name)
        for name in _ASSERTIONS.split()
    },
}
# These only pass their arguments on.
_INLINED = frozenset(
    f"scipy.stats._distn_infrastructure.{owner}.{name}"
    for owner in ("rv_frozen", "rv_continuous_frozen", "rv_discrete_frozen")
    for name in ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
)


def _name_of(function: FunctionType) -> str:
    """A wrapper may borrow a function's name, but not that of its code."""
    return f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"


def is_inlined_as_it_is(function: FunctionType) -> bool:
    return _name_of(function) in _INLINED


def stand_in_for(function: FunctionType, is_differentiating: bool) -> Any | None:
    found = _STAND_INS.get(_name_of(function))
    here = Where.IN_DERIVATIVES if is_differentiating else Where.OUTSIDE_DERIVATIVES
    if found is None or found.where not in (here, Where.EVERYWHERE):
        return None
    module = importlib.import_module(f"pijit.capture.prelude.libraries.{found.module}")
    return getattr(module, found.name)
