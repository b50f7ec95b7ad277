"""The operators that need not know whether a mixed number is an int or a float."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pijit.capture.tracer import Tracer
from pijit.capture.values.mixed_numbers import (
    as_float,
    flag_of,
    is_mixed,
    may_mix,
    mix,
    mixed,
    number_of,
)
from pijit.capture.values.nodes import ValueNode, as_number, number_node
from pijit.deopt.kinds import Same
from pijit.ir.builder import constant
from pijit.ir.types import FLOAT, INT
from pijit.library.external.pure_builtins import COMPARISONS


def _operators(*names: str) -> frozenset[Same]:
    return frozenset(Same(getattr(operator, form + name)) for name in names for form in ("", "i"))


_COMPARISONS = frozenset(Same(getattr(operator, name)) for name in COMPARISONS)
# On floats that hold integers, these give the integer result unless it is too large.
_EXACT_ON_INTEGERS = _operators("add", "sub", "mul")
_ARITHMETIC = _EXACT_ON_INTEGERS | _operators("truediv", "floordiv", "mod")


def apply_to_mixed(
    t: Tracer, function: Any, args: Sequence[ValueNode], on_floats: Callable[..., ValueNode]
) -> ValueNode | None:
    """The result, if the operator can be applied to floats in place of its mixed operands."""
    key, others = Same(function), [as_number(node) for node in args if not is_mixed(node)]
    types = {number and number.value.type for number in others}
    if len(args) != 2 or len(others) == 2 or not types <= {INT, FLOAT}:
        return None
    if key in _COMPARISONS or (key in _ARITHMETIC and FLOAT in types):
        return on_floats(*map(as_float, args))
    if key not in _EXACT_ON_INTEGERS or not may_mix(t):
        return None
    if (a := mix(t, args[0])) is None or (b := mix(t, args[1])) is None:
        return None
    result = number_of(on_floats(as_float(a), as_float(b)))
    is_integer = t.value("logical_and", flag_of(a), flag_of(b))
    # An integer has no negative zero.
    real = t.value("where", is_integer, t.value("add", result.value, constant(0.0)), result.value)
    return mixed(t, number_node(real, result.scalar_class, result.tag), is_integer)
