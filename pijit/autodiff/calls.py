"""Reads the calls that a graph makes to Python."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pijit.ir.graph import Const, Op, Value
from pijit.ir.terms import is_array

_REPORTING_MODULES = ("logging", "warnings", "_warnings", "time", "_io", "pprint")
_REPORTING_BUILTINS = (print, format, repr, str, ascii)


def callee_of(op: Op) -> tuple[Any, tuple[Value, ...]]:
    """The function, if it is known, and its arguments. A stand-in for the caller is looked past."""
    first, *rest = op.operands
    code = getattr(getattr(first, "value", None), "__code__", None)
    if code and code.co_varnames in (("callee", "args", "kwargs"), ("args", "kwargs")):
        if code.co_consts and type(code.co_consts[-1]) is object:
            first, *rest = rest
    return first.value if isinstance(first, Const) else None, tuple(rest)


def is_opaque(op: Op) -> bool:
    """Whether the op is a call that may keep or change what it is given. Logging does neither."""
    if op.name != "call":
        return False
    function, _ = callee_of(op)
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", None)
    is_report = any(function is builtin for builtin in _REPORTING_BUILTINS)
    return not (is_report or module in _REPORTING_MODULES)


def describe(op: Op) -> str:
    """What the user would call the op."""
    if op.name not in ("call", "call_pure"):
        return str(op.attrs.get("name", op.name))
    name = getattr(callee_of(op)[0], "__name__", None)
    return f"a call to {name}" if name else "a call"


def boxed_arrays(op: Op) -> Iterator[Value]:
    """The arrays that a call is given, directly or in tuples and lists."""
    for operand in op.operands:
        if operand.op and operand.op.name in ("make_tuple", "make_list"):
            yield from boxed_arrays(operand.op)
        elif operand.op and operand.op.name == "box" and is_array(operand.op.operands[0]):
            yield operand.op.operands[0]
