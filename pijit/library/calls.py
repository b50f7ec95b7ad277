"""The way in for the program's own calls. Rules also use the methods of arrays on scalars."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

from pijit.library.operands import PYTHON_NUMBERS, only_if, settled
from pijit.library.pristine import np
from pijit.library.protocol import Context
from pijit.library.registry import apply
from pijit.library.values import Flavour, Number, Tensor

_MOST_AXES = 64
_METHOD_OWNERS = (np.ndarray, np.generic, *PYTHON_NUMBERS)


def _class_of(operand: Any) -> type:
    if not isinstance(operand, Number):
        return np.ndarray if isinstance(operand, Tensor) else type(operand)
    zero = operand.dtype.type(0)
    return type(zero.item() if operand.flavour is Flavour.PYTHON else zero)


def call(context: Context, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Emit a call's ops and give its result. Raises Unsupported, WillRaise or Undecided."""
    if type(function) is types.MethodDescriptorType:
        owner = function.__objclass__
        if issubclass(owner, _METHOD_OWNERS):
            fits = args and issubclass(_class_of(settled(context, args[0])), owner)
            only_if(fits, "a method of another class")
    result = apply(context, function, *args, **kwargs)
    only_if(not isinstance(result, Tensor) or result.ndim <= _MOST_AXES, "too many axes")
    return result
