"""Reads the calls that a graph makes to Python."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import operator
import types
from typing import Any

import numpy as np

from pijit.autodiff.heap.taint import Taint, lend
from pijit.autodiff.rules.sparse import USES, Use
from pijit.ir.graph import Const, Op, Value
from pijit.ir.matching import array_in, made_by
from pijit.ir.ops.objects import Role
from pijit.ir.terms import is_inexact

_REPORTING_MODULES = ("logging", "warnings", "_warnings", "time", "pprint")
_OUTPUT_METHODS = ("open", "write", "writelines", "flush", "close", "__enter__", "__exit__")
_REPORTING_BUILTINS = (print, format, repr, str, ascii)

# These give, or store, the very items of the containers that they are given.
_MOVERS = (
    *(iter, next, zip, enumerate, reversed, list, tuple, sorted, min, max, len, bool),
    *(operator.getitem, operator.setitem, operator.delitem, collections.deque),
    *(itertools.combinations, itertools.combinations_with_replacement, itertools.permutations),
    *(itertools.product, itertools.pairwise, itertools.islice, itertools.cycle),
    itertools.zip_longest,
)
_PLAIN_MODULES = ("builtins", "itertools", "collections")
_STORING_METHODS = ("append", "appendleft", "insert", "setdefault", "get")

# Goes before the callee of a call that moves differentiated objects, and only passes the call on.
CARRY = functools.partial(operator.call)
# Goes, with a loan, before the callee of a call that may reach a differentiated value.
LEND = lend


class Moves(enum.Enum):
    """What a call that computes no number passes on."""

    ARGUMENTS = enum.auto()
    ITEMS = enum.auto()  # provided that its arguments are Python's own containers


def carries(op: Op) -> bool:
    """Whether the call moves objects that a derivative follows by their identity."""
    return any(getattr(value, "value", None) is CARRY for value in op.operands[: prefix_of(op)])


def prefix_of(op: Op) -> int:
    """How many of a call's first operands were put there for a derivative."""
    count = 0
    while (first := getattr(op.operands[count], "value", None)) is CARRY or first is LEND:
        count += 1 if first is CARRY else 2
    return count


def is_bookkeeping(op: Op) -> bool:
    """Whether the op only tells a `Taint` of something."""
    function = callee_of(op)[0] if op.name == "call_pure" else None
    return getattr(function, "__module__", None) == Taint.__module__


def callee_of(op: Op) -> tuple[Any, tuple[Value, ...]]:
    """The function, if it is known, and its arguments. The maker of fake frames is skipped."""
    first, *rest = op.operands[prefix_of(op) :]
    if op.attrs.get("framed"):
        first, *rest = rest
    return first.value if isinstance(first, Const) else None, tuple(rest)


def qualified_name(function: Any) -> str:
    """The name by which tables know a library's function or method, such as `numpy.linalg.qr`."""
    owner = getattr(function, "__objclass__", None)
    module = ".".join(str(getattr(owner or function, "__module__", "")).split(".")[:2])
    return f"{owner.__name__ if owner else module}.{getattr(function, '__name__', '')}"


def qualified(prefix: str, names: str) -> list[str]:
    return [f"{prefix}.{name}" for name in names.split()]


def sparse_use(op: Op) -> tuple[Use, Value, Value] | None:
    """What a call does with an array and an object, if the object is a sparse matrix."""
    function, arguments = callee_of(op)
    arrays = [*map(array_in, arguments)]
    if len(arguments) != 2 or "keywords" in op.attrs or all(arrays):
        return None
    position = 0 if arrays[0] else 1
    use, array = USES.get((qualified_name(function), position)), arrays[position]
    return (use, array, arguments[1 - position]) if use and array else None


def is_opaque(op: Op) -> bool:
    """Whether the op is a call that may keep or change what it is given. Logging does neither."""
    if op.name != "call" or sparse_use(op):
        return False
    function, _ = callee_of(op)
    is_report = any(function is builtin for builtin in _REPORTING_BUILTINS)
    return not (is_report or is_output(op) or _module_of(function) in _REPORTING_MODULES)


def is_log(op: Op) -> bool:
    """Whether the op is a call to `logging`, whose handlers may be the program's own."""
    return op.name == "call" and _module_of(callee_of(op)[0]) == "logging"


def is_output(op: Op) -> bool:
    """Whether the op is a call that opens or writes a file, and changes nothing else."""
    function, _ = callee_of(op) if op.name == "call" else (None, ())
    name = getattr(function, "__name__", "")
    if function is print:
        return "file" in op.attrs.get("keywords", ())
    return _module_of(function) in ("io", "_io") and name in _OUTPUT_METHODS


def _module_of(function: Any) -> Any:
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    return getattr(function, "__module__", None) or getattr(owner, "__module__", None)


def fills(op: Op) -> bool:
    """Whether the op gives a new object, its first argument, the parts that capture kept of it."""
    return op.attrs.get("role") is Role.FILL


def moves(op: Op) -> Moves | None:
    """None unless the op is a call that only moves objects about."""
    if op.name not in ("call", "call_pure"):
        return None
    function, arguments = callee_of(op)
    role = op.attrs.get("role")
    is_method = getattr(function, "__objclass__", None) in (list, dict, collections.deque)
    if role in (Role.FILL, Role.MAKE_TUPLE) or (
        is_method and function.__name__ in _STORING_METHODS
    ):
        return Moves.ARGUMENTS
    if function is types.SimpleNamespace:
        return Moves.ARGUMENTS
    if any(map(array_in, arguments)):
        return None
    if role is Role.MAKE_OBJECT:
        return Moves.ARGUMENTS
    if any(isinstance(v, Const) and not are_plain(v.value) for v in arguments[:1]):
        return None
    return Moves.ITEMS if is_method or any(function is each for each in _MOVERS) else None


def are_plain(*values: Any) -> bool:
    """Whether indexing these objects, or iterating over them, makes no new numbers."""
    return all(type(v).__module__ in _PLAIN_MODULES or isinstance(v, np.integer) for v in values)


def number_boxed_by(op: Op) -> Value | None:
    """The number, if the op is the call that boxes one which may be Python's or NumPy's."""
    if op.attrs.get("role") is not Role.BOX_NUMBER:
        return None
    box = made_by(callee_of(op)[1][0], "box")
    return box.operands[0] if box else None


def may_keep(op: Op) -> bool:
    """Whether the call may put one of its arguments, or what it computes, in another."""
    if not is_opaque(op):
        return False
    module = str(getattr(callee_of(op)[0], "__module__", ""))
    return module.partition(".")[0] not in ("numpy", "scipy")


def may_remember(op: Op) -> bool:
    """Whether the call runs Python that may keep a value by itself, and give it out later."""
    compiled = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
    return may_keep(op) and not moves(op) and not isinstance(callee_of(op)[0], compiled)


def describe(op: Op) -> str:
    """What the user would call the op."""
    if op.name not in ("call", "call_pure"):
        return str(op.attrs.get("name", op.name))
    name = getattr(callee_of(op)[0], "__name__", None)
    return f"a call to {name}" if name else "a call"


_OUTPUTS = ("out", "output")
# The library's functions that write, each with how many of its first arguments may be the target.
_WRITERS = {
    **dict.fromkeys(qualified("numpy", "put putmask place put_along_axis fill_diagonal copyto"), 1),
    **dict.fromkeys(qualified("ndarray", "put sort partition fill __setitem__"), 1),
    **dict.fromkeys(qualified("_operator", "setitem iadd isub imul itruediv imatmul ipow"), 1),
    **dict.fromkeys(("numpy.random.shuffle", "ufunc.at"), 2),
}


def is_known_to_write(op: Op) -> bool:
    """Whether a call writes to an array of real or complex numbers, whatever the values."""
    function, arguments = callee_of(op)
    keywords = op.attrs.get("keywords", ())
    named = zip(reversed(keywords), reversed(arguments), strict=False)
    targets = [value for keyword, value in named if keyword in _OUTPUTS]
    targets += arguments[: _WRITERS.get(qualified_name(function), 0)]
    return any(array and is_inexact(array.type) for array in map(_array_under, targets))


def _array_under(boxed: Value) -> Value | None:
    """The array that an object is, or that a call such as `memoryview` made it from."""
    call = made_by(boxed, "call", "call_pure")
    arguments = callee_of(call)[1] if call and not moves(call) else ()
    return array_in(arguments[0] if arguments else boxed)
