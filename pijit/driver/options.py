"""The arguments of `jit`, checked when the function is decorated."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import EllipsisType, FunctionType
from typing import Any

from pijit.symbolic.declared import Symbol

DeclaredShape = tuple[Symbol | int | None, ...] | EllipsisType


@dataclass(frozen=True)
class Options:
    fullgraph: bool = False
    shapes: Mapping[str, DeclaredShape] | None = None
    dynamic: bool | None = None
    parallel: Any = None
    reassociate: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.fullgraph, bool):
            raise TypeError(f"fullgraph must be True or False, not {self.fullgraph!r}")
        if not isinstance(self.reassociate, bool):
            raise TypeError(f"reassociate must be True or False, not {self.reassociate!r}")
        if not isinstance(self.dynamic, bool | None):
            raise TypeError(f"dynamic must be True, False or None, not {self.dynamic!r}")
        if not isinstance(self.shapes, Mapping | None):
            raise TypeError(f"shapes must map parameter names to shapes, not be {self.shapes!r}")
        if self.shapes is not None:
            checked = {name: _checked(name, shape) for name, shape in self.shapes.items()}
            object.__setattr__(self, "shapes", checked)

    def outline(self) -> str:
        """The options that shape a graph, in words that are the same in every process."""
        symbols: dict[Symbol, int] = {}

        def describe(size: Symbol | int | None) -> Any:
            if not isinstance(size, Symbol):
                return size
            number = symbols.setdefault(size, len(symbols))
            return number, size.name, size.min, size.max, size.divisor, size.remainder

        declared = (self.shapes or {}).items()
        shapes = [(name, shape is ... or [*map(describe, shape)]) for name, shape in declared]
        return repr((self.fullgraph, self.dynamic, self.reassociate, self.shapes is None, shapes))

    def check_names(self, function: FunctionType) -> None:
        code = function.__code__
        names = inspect.getargs(code).args
        for name in self.shapes or ():
            if name not in names:
                raise ValueError(
                    f"shapes names {name!r}, which is not a parameter of {code.co_name}"
                    f" ({', '.join(names) or 'it has none'})"
                )


def _checked(name: str, shape: Any) -> DeclaredShape:
    if shape is ...:
        return ...
    if not isinstance(shape, tuple | list):
        raise TypeError(f"the shape of {name!r} must be a tuple or ..., not {shape!r}")
    for size in shape:
        if size is None or isinstance(size, Symbol):
            continue
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(
                f"a size of {name!r} must be an integer, a Symbol or None, not {size!r}"
            )
        if size < 0:
            raise ValueError(f"a size of {name!r} is {size}; write None for any size")
    return tuple(size if isinstance(size, Symbol | None) else int(size) for size in shape)
