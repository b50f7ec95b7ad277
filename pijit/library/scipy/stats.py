"""The densities and tails of `scipy.stats`, whose wrappers cost far more than the work.

Only the wrapper is restated here: it standardises the point, and fills in the result outside the
support. The formula inside is SciPy's own. Parameters that are not valid are left to SciPy.
"""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.types import FLOAT, INT
from pijit.library.coercion import (
    as_array,
    as_number,
    emit,
    expect,
    is_constant_number,
    is_number,
    only_if,
    speculate,
)
from pijit.library.composite.shared import cast, is_real, laid_out, unwrapped
from pijit.library.external.catalogue import is_distribution
from pijit.library.operand_types import Boxed, Tensor, class_of
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import apply, rule
from pijit.library.scipy.formulas import choose, run_formula
from pijit.library.unpatched_numpy import np

_NAN = np.float64("nan")
_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
# What each method gives below the support, and above it.
_OUTSIDE = {
    **dict.fromkeys(("pdf", "pmf"), (0.0, 0.0)),
    **dict.fromkeys(("logpdf", "logpmf"), (-math.inf, -math.inf)),
    **{"cdf": (0.0, 1.0), "logcdf": (-math.inf, 0.0), "sf": (1.0, 0.0), "logsf": (0.0, -math.inf)},
}


def _standard_instance(context: Context, self: Any, base: str) -> Any:
    """The instance that SciPy exports. A frozen distribution has another, with the same support."""
    cls, stats = class_of(self), sys.modules["scipy.stats"]
    only_if(cls and is_distribution(cls), "a distribution of yours")
    found = next((each for each in vars(stats).values() if type(each) is cls), None)
    only_if(isinstance(found, getattr(stats, base)), "a distribution of another kind")
    speculate(context, Reason.TYPE)
    owner = self.value if isinstance(self, Boxed) else constant_object(self)
    for name in ("a", "b", "badvalue"):
        wanted, exit = getattr(found, name), functools.partial(context.exit, Reason.TYPE)
        only_if(type(wanted) in (int, float), "this support")
        key, kind = constant_object(name), INT if type(wanted) is int else FLOAT
        held = context.builder.value("object_attribute", owner, key, exit=exit())
        number = emit(context, "unbox", held, type=kind, python=True, exit=exit())
        expect(context, number != number if name == "badvalue" else number == wanted, Reason.TYPE)
    return found


def _strong(context: Context, operand: Any) -> Any:
    """SciPy makes arrays of Python's numbers, so they are not weak."""
    if is_number(operand):
        value = apply(context, as_number(context, operand).dtype.type, operand)
    else:
        value = unwrapped(as_array(context, operand))
    only_if(is_real(value) and value.dtype.kind != "u", "these dtypes")
    return value


def _double(context: Context, operand: Any) -> Any:
    return cast(operand if isinstance(operand, Tensor) else as_number(context, operand), np.float64)


def _parameters(context: Context, found: Any, args: Any, kwargs: Any) -> tuple[list[Any], Any, Any]:
    """The shapes as float64, which must be valid, and the location and the scale."""
    try:
        shapes, loc, scale = found._parse_args(*args, **kwargs)
    except TypeError:
        raise Unsupported("these arguments have no generated form") from None
    shapes = [_strong(context, shape) for shape in shapes]
    only_if(all(shape.dtype.itemsize == 8 for shape in shapes), "a shape in single precision")
    shapes, scale = [_double(context, shape) for shape in shapes], _strong(context, scale)
    if type(found)._argcheck is sys.modules["scipy.stats"].rv_continuous._argcheck:
        conditions = [shape > 0 for shape in shapes]
    else:
        conditions = [run_formula(context, found, "_argcheck", *shapes)]
    for condition in (*conditions, scale > 0):
        expect(context, condition)
    return shapes, _strong(context, loc), scale


def _inside(context: Context, found: Any, name: str, z: Any, shapes: list[Any]) -> Any:
    try:
        return run_formula(context, found, f"_{name}", z, *shapes)
    except Unsupported:
        # Some densities are routines that have no derivative, but their logarithms are formulas.
        only_if(context.is_differentiating and name in ("pdf", "pmf"), "this distribution")
        return np.exp(run_formula(context, found, f"_log{name}", z, *shapes))


def _completed(
    context: Context, name: str, z: Any, is_inside: Any, is_low: Any, values: Any, *parameters: Any
) -> Any:
    below, above = map(np.float64, _OUTSIDE[name])
    outside = below if below == above else choose(context, is_low, below, above)
    result = choose(context, is_inside, values, choose(context, z != z, _NAN, outside))
    for parameter in parameters:
        if isinstance(parameter, Tensor):  # a formula need not use each, but the shape does
            result = choose(context, np.isnan(parameter), _NAN, result)
    return laid_out(np.float64(result) if is_constant_number(result) else result)


def _continuous(name: str, context: Context, self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    found = _standard_instance(context, self, "rv_continuous")
    shapes, loc, scale = _parameters(context, found, args, kwargs)
    shifted = apply(context, np.subtract, _strong(context, x), loc)
    z = _as_operand(context, _double(context, apply(context, np.divide, shifted, scale)))
    mask = "_support_mask" if name in _DENSITIES else "_open_support_mask"
    is_inside = run_formula(context, found, mask, z, *shapes)
    is_low = z <= run_formula(context, found, "_get_support", *shapes)[0]
    # NaN stands for the points outside, since it raises no floating-point error.
    values = _inside(context, found, name, choose(context, is_inside, z, _NAN), shapes)
    if name == "pdf":
        values = apply(context, np.divide, values, scale)
    elif name == "logpdf":
        values = apply(context, np.subtract, values, apply(context, np.log, scale))
    return _completed(context, name, z, is_inside, is_low, values, *shapes)


def _as_operand(context: Context, value: Any) -> Any:
    return as_number(context, value) if is_constant_number(value) else value


def _discrete(name: str, context: Context, self: Any, k: Any, *args: Any, **kwargs: Any) -> Any:
    found = _standard_instance(context, self, "rv_discrete")
    shapes, loc, _ = _parameters(context, found, args, kwargs)
    shifted = apply(context, np.subtract, _strong(context, k), loc)
    only_if(shifted.dtype.itemsize == 8, "counts in single precision")
    z = _as_operand(context, _double(context, shifted))
    low, high = run_formula(context, found, "_get_support", *shapes)
    if name in _DENSITIES:
        is_inside = (z >= low) & (z <= high) & run_formula(context, found, "_nonzero", z, *shapes)
    else:
        expect(context, ~np.isinf(z))
        is_inside = (z >= low) & (z < high)
    values = _inside(context, found, name, choose(context, is_inside, z, _NAN), shapes)
    if not name.startswith("log"):
        clipped = choose(context, values < 0, np.float64(0), values)
        values = choose(context, values > 1, np.float64(1), clipped)
    return _completed(context, name, z, is_inside, z < low, values, *shapes)


def _quantile(name: str, context: Context, self: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
    found = _standard_instance(context, self, "rv_continuous")
    shapes, loc, scale = _parameters(context, found, args, kwargs)
    share = _strong(context, q)
    only_if(share.dtype == FLOAT.dtype, "this dtype")
    expect(context, (share > 0) & (share < 1))
    values = run_formula(context, found, f"_{name}", _as_operand(context, share), *shapes)
    result = apply(context, np.add, apply(context, np.multiply, values, scale), loc)
    for shape in shapes:
        if isinstance(shape, Tensor):
            result = choose(context, np.isnan(shape), _NAN, result)
    return laid_out(result)


for _name in ("ppf", "isf"):
    rule(f"rv_continuous.{_name}")(functools.partial(_quantile, _name))
for _name in _OUTSIDE:
    if not _name.endswith("pmf"):
        rule(f"rv_continuous.{_name}")(functools.partial(_continuous, _name))
    if not _name.endswith("pdf"):
        rule(f"rv_discrete.{_name}")(functools.partial(_discrete, _name))
