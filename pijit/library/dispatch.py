"""The entry point for the program's own calls. Rules also use the methods of arrays on scalars."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

from pijit.library.coercion import PYTHON_NUMBERS, only_if, settled
from pijit.library.external.probe_inputs import leaves
from pijit.library.numpy.overlaps import expect_no_mirrors
from pijit.library.operand_types import Boxed, Tensor, class_of
from pijit.library.protocol import Context
from pijit.library.registry import Entry, apply
from pijit.library.unpatched_numpy import np
from pijit.library.versions import may_generate_functions

_MOST_AXES = 64
_SETTLED = ("operator", "builtins", "math", "cmath", "class")
_METHOD_OWNERS = (np.ndarray, np.generic, *PYTHON_NUMBERS)


def _is_numpys_to_change(entry: Entry) -> bool:
    """Whether this is a function or method, as opposed to an operator, a ufunc or a class."""
    is_ufunc = type(entry.function) is np.ufunc
    return entry.purity is not None and entry.purity.owner not in _SETTLED and not is_ufunc


def call(context: Context, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Emit a call's ops and give its result. Raises Unsupported, WillRaise or Undecided."""
    function = entry.function
    if not may_generate_functions(context):
        only_if(not _is_numpys_to_change(entry), "a function of an untested NumPy")
    is_method = type(function) is types.MethodDescriptorType
    if is_method and issubclass(function.__objclass__, _METHOD_OWNERS):
        is_unboxed = args and not isinstance(args[0], Boxed)
        cls = class_of(settled(context, args[0])) if is_unboxed else None
        only_if(cls and issubclass(cls, function.__objclass__), "a method of another class")
    operands = leaves([*args, *kwargs.values()])
    expect_no_mirrors(context, (x.value for x in operands if isinstance(x, Tensor)))
    result = apply(context, function, *args, **kwargs)
    only_if(not isinstance(result, Tensor) or result.ndim <= _MOST_AXES, "too many axes")
    return result
