"""Tells from a running frame's values whether compiled code would do its work any faster.

Bytecode cannot: `a + b` may join strings or add huge integers. No code of the user's is run here.
"""

from __future__ import annotations

import builtins
import gc
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FrameType, ModuleType, NoneType
from typing import Any

from pijit.tools.run.hook import hook
from pijit.tools.run.outlines import Mix, outline, slot_names

# Given a module's globals and a file's name.
IsUsers = Callable[[dict[str, Any], str], bool]

_LARGE = 10_000
# Costs, where an operator on other things than machine numbers is 1: a call out of native code, a
# use of text, a table or a changing object, and a use of a list. Native code gains little on them.
_CALL, _OBJECT, _LIST = 2, 0.5, 0.2
# Their routines are compiled, or so quick that the code around them matters more.
_QUICK_PACKAGES = frozenset(
    "builtins numpy math cmath collections heapq _heapq bisect _bisect".split()  # noqa: SIM905
)
_SLOW_BUILTINS = frozenset({"sorted", "print", "hash", "repr", "str", "bytes", "pow", "eval"})


def _variables(frame: FrameType) -> dict[str, Any]:
    """Unlike `f_locals`, this keeps nothing alive. An unbound variable is None."""
    values = map(_contents, hook.frame_slots(frame, 0, None))
    return dict(zip(slot_names(frame.f_code), values, strict=True))


def _contents(value: Any) -> Any:
    try:
        return value.cell_contents if type(value) is CellType else value
    except ValueError:
        return None


def _package(value: Any, is_users: IsUsers) -> str:
    """Where a value comes from, unless that is the user's own code, which has no package."""
    kind = type(value)
    if kind is ModuleType:
        name = vars(value).get("__name__")
    elif kind is type or kind is BuiltinFunctionType:
        name = value.__module__ or type(getattr(value, "__self__", None)).__module__
    else:
        name = vars(type)["__module__"].__get__(kind)
    module = sys.modules.get(str(name))
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return "" if file and is_users(vars(module), file) else str(name).partition(".")[0]


def numpy_class(name: str) -> Any:
    """None until the script has imported NumPy."""
    return vars(sys.modules["numpy"]).get(name) if sys.modules.get("numpy") else None


def _is_machine_number(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return int.bit_length(value) <= 64
    if kind is numpy_class("ndarray") or numpy_class("generic") in kind.__mro__:
        return value.dtype.kind in "biufc"
    return kind in (bool, float, complex, NoneType)


def _is_slow_call(name: str, callee: Any, is_users: IsUsers) -> bool:
    if name in _SLOW_BUILTINS and callee is vars(builtins).get(name):
        return True
    return type(callee) in (str, bytes) or _package(callee, is_users) not in (*_QUICK_PACKAGES, "")


def _has_small_objects(variables: dict[str, Any], is_users: IsUsers) -> bool:
    """Whether there are instances with no arrays, as in the methods of a program made of such."""
    own = [value for value in variables.values() if not _package(value, is_users)]
    held = (*variables.values(), *gc.get_referents(*own))
    return bool(own) and not any(type(value) is numpy_class("ndarray") for value in held)


def _cost_of_using(name: str, value: Any, mix: Mix) -> float:
    """One object that is used again and again, such as `self`, costs nothing."""
    if type(value) in (list, tuple):
        return _OBJECT if name in mix.always_called else _LIST
    if issubclass(type(value), (str, bytes, dict, set, frozenset)):
        return _OBJECT
    return _OBJECT if name in mix.stored and not _is_machine_number(value) else 0


def is_worth_compiling(
    frame: FrameType, returned: CodeType | None, is_users: IsUsers, must_be_sure: bool
) -> bool:
    """Whether the time that this frame has just spent went to work that native code shortens.

    Operators look for no signal, so a function made only of them is seen once it has `returned`.
    Arithmetic among many containers may or may not gain, which is not enough if it `must_be_sure`.
    """
    mix = work = outline(frame.f_code).mix_at(frame.f_lasti)
    # A signal is seen as a call returns, so a frame that stands at one has been waiting for it.
    called = mix.callees.get(frame.f_lasti)
    if called and returned and not (mix.is_numeric or outline(returned).loops):
        work = outline(returned).mix
    if not work.is_numeric:
        return False
    variables, scope = _variables(frame), frame.f_globals

    def value_of(name: str) -> Any:
        return variables[name] if name in variables else scope.get(name, vars(builtins).get(name))

    values = list(map(value_of, mix.loaded))
    arrays = (value for value in values if type(value) is numpy_class("ndarray"))
    if work.calls_libraries and any(array.size > _LARGE for array in arrays):
        return False
    if called and _is_slow_call(called, value_of(called), is_users):
        return False
    if work is not mix:
        return all(_is_machine_number(value) for value in values if type(value) is int)
    # The operators of the user's own classes are sampled in their own frames.
    others = [value for value in map(value_of, mix.operands) if not _is_machine_number(value)]
    slow_calls = sum(_is_slow_call(name, value_of(name), is_users) for name in mix.always_called)
    cost: float = sum(bool(_package(value, is_users)) for value in others) + _CALL * slow_calls
    if must_be_sure:
        if not outline(frame.f_code).loops and _has_small_objects(variables, is_users):
            return False
        cost += sum(_cost_of_using(name, value_of(name), mix) for name in mix.loaded)
    return mix.outweighs(cost)
