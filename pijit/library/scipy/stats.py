"""The density and tails of `scipy.stats.norm`, whose wrappers cost far more than the work."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from pijit.library.coercion import as_array, expect, only_if, restated
from pijit.library.composite.shared import cast, is_real, laid_out, unwrapped
from pijit.library.operand_types import class_of
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np

_ROOT_OF_TWO_PI = np.sqrt(2 * np.pi)


def _below(context: Context, z: Any) -> Any:
    return apply(context, sys.modules["scipy.special"].ndtr, z)


# Each method in terms of the standard score and the scale, in SciPy's order of operations.
_FORMULAS: dict[str, Callable[[Context, Any, Any], Any]] = {
    "pdf": lambda _, z, scale: np.exp(-(z * z) / 2.0) / _ROOT_OF_TWO_PI / scale,
    "logpdf": lambda _, z, scale: -(z * z) / 2.0 - np.log(_ROOT_OF_TWO_PI) - np.log(scale),
    "cdf": lambda context, z, _: _below(context, z),
    "sf": lambda context, z, _: _below(context, -z),
}


def _method(
    formula: Callable[..., Any], context: Context, self: Any, x: Any, loc: Any = 0, scale: Any = 1
) -> Any:
    only_if(class_of(self) is type(sys.modules["scipy.stats"].norm), "another distribution")
    # SciPy makes arrays of Python's numbers, so they are not weak.
    arrays = [as_array(context, operand) for operand in (x, loc, scale)]
    only_if(is_real(*arrays) and all(a.dtype.itemsize >= 4 for a in arrays), "these dtypes")
    x, loc, scale = map(unwrapped, arrays)
    expect(context, scale > 0)
    restated(context)
    z = cast(apply(context, np.subtract, x, loc) / scale, np.float64)
    return laid_out(formula(context, z, scale))


for _name, _formula in _FORMULAS.items():
    rule(f"rv_continuous.{_name}")(functools.partial(_method, _formula))
