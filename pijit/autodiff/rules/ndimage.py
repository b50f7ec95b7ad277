"""The linear filters of `scipy.ndimage` as linear maps.

Each extends its input past the edges, slides a kernel over that, and keeps the middle. Sliding a
kernel has as its adjoint the same filter seen in a mirror, so no kernel need be known.
"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from pijit.autodiff.rules.linear_map import Shape

# How `np.pad` extends an array in the same way as each mode, or None where it takes zeros.
_EXTENSIONS: dict[str, Any] = {
    **dict.fromkeys(("constant", "grid-constant")),
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}
_DEVIATIONS = 4.0


class Filter:
    """A call without its input. It raises for a form that has no derivative."""

    def __init__(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(function).bind(None, *args, **kwargs)
        named = {**given.arguments.pop("kwargs", {}), **dict(list(given.arguments.items())[1:])}
        # The caller may write to its kernel before the backward run.
        self._options: dict[str, Any] = {
            k: np.array(v) if np.ndim(v) else v for k, v in named.items()
        }
        self._function, self._mode = function, named.get("mode", "reflect")
        self._extension = _EXTENSIONS[self._mode]
        if np.iscomplexobj(named.get("weights", 0)) or named.get("output") is not None:
            raise NotImplementedError

    def run(self, array: Any, mode: str | None = None) -> Any:
        return self._function(array, **{**self._options, "mode": mode or self._mode, "cval": 0.0})

    def adjoint(self, g: Any) -> Any:
        reach = self._reach() if self._extension and g.size else 0
        spread = np.flip(self.run(np.flip(np.pad(g, reach)), "constant"))
        for axis in range(g.ndim) if reach else ():
            spread = np.moveaxis(self._folded(np.moveaxis(spread, axis, 0), reach), 0, axis)
        return spread

    def _reach(self) -> int:
        """No element of the result depends on one that is further away than this."""
        option = self._options.get
        width = np.max(option("sigma", 0)) * option("truncate", _DEVIATIONS)
        lengths = *np.ravel(option("size", 3)), *np.ravel(option("radius", 0))
        return int(max(width, *filter(None, lengths), *np.shape(option("weights", 0)))) + 2

    def _folded(self, extended: Any, reach: int) -> Any:
        """Give the rows beyond each edge back to those that they were copied from."""
        inner = extended[reach:-reach]
        sources = np.pad(np.arange(len(inner)), reach, self._extension)
        for row in (*range(reach), *range(-reach, 0)):
            inner[sources[row]] += extended[row]
        return inner


def apply_filter(array: Any, shape: Shape, bound: Filter) -> Any:
    return bound.run(array)


def apply_adjoint(g: Any, shape: Shape, bound: Filter) -> Any:
    return bound.adjoint(g)
