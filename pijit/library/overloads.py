"""Python's operators on operands, so that a rule can be written as plain NumPy code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import Array, DType
from pijit.library.protocol import Context, decide
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np

_ATTRIBUTES = frozenset(("shape", "size", "T", "mT", "real", "imag"))


def _unary(function: Any) -> Callable[[Any], Any]:
    return lambda self: apply(self.context, function, self)


def _forward(function: Any) -> Callable[[Any, Any], Any]:
    return lambda self, other: apply(self.context, function, self, other)


def _both_ways(function: Any) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _forward(function), lambda self, other: apply(self.context, function, other, self)


def _equality(function: Any) -> Callable[[Any, Any], Any]:
    def compare(self: Overloads, other: Any) -> Any:
        if isinstance(other, Overloads | int | float | complex | np.generic):
            return apply(self.context, function, self, other)
        return NotImplemented

    return compare


class Overloads:
    """Operators, array methods and NumPy's functions emit ops. `x += y` makes a new value."""

    context: Context
    value: Value

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __gt__ = _forward(operator.lt), _forward(operator.gt)
    __le__, __ge__ = _forward(operator.le), _forward(operator.ge)
    __eq__, __ne__ = _equality(operator.eq), _equality(operator.ne)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(abs), _unary(operator.invert)
    __getitem__ = _forward(operator.getitem)
    __hash__ = object.__hash__
    # Without this, Python would iterate through __getitem__ for ever.
    __iter__ = None

    def __setitem__(self, key: Any, value: Any) -> None:
        apply(self.context, operator.setitem, self, key, value)

    def __bool__(self) -> bool:
        truth = apply(self.context, operator.truth, self)
        return truth if isinstance(truth, bool) else decide(self.context, truth.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        # A NumPy scalar on the left of an operator arrives as an array with no axes.
        operands = (x[()] if type(x) is np.ndarray and not x.ndim else x for x in args)
        return apply(self.context, function, *operands, **kwargs)

    def __array_function__(self, function: Any, classes: Any, args: Any, kwargs: Any) -> Any:
        return apply(self.context, function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return apply(self.context, Overloads.__getattr__, self, name)
        if name.startswith("_") or not callable(method := getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return functools.partial(apply, self.context, method, self)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return self.value.type.ndim if isinstance(self.value.type, Array) else 0
