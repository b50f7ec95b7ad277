"""The ConstantInfo collector: conditional constant propagation, over types and shapes as well.

Every ValueNode carries the facts that are known of it, as its `info`. The tables at the end of this
file hold the transfer functions, by opcode, attribute, builtin and library call. A rule is given
the facts of its inputs, never their nodes, and gives the facts of its result. If those include the
value, the instruction is folded and emits no IR. Otherwise it is lowered, and its node takes its
shape and dtype from the type of the IR value. A branch on a known truth has one successor.

    def f(x):                  x         type=ndarray shape=(None, 3) dtype=float64
        if x.ndim == 1:        x.ndim    type=int value=2
            x = x[None]        == 1      type=bool value=False, so this line is not captured
        return x * len(x[0])   x[0]      type=ndarray len=3 shape=(3,) dtype=float64
                               len(...)  type=int value=3

This is sound because an input's facts are guarded on entry, and a join or a loop header keeps only
the facts that hold on all its incoming edges. A class may be changed, so a rule that looks inside
one adds a guard. The contents of real mutable objects are left alone: they have no facts.
"""

from __future__ import annotations

import abc
import math
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.python_calls import Arguments, Keywords
from pijit.capture.guards.class_lookup import class_lookup, is_immutable
from pijit.capture.guards.variable_reads import class_member, guard_bases
from pijit.capture.prelude.libraries.support import Proxy
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import NO_INFO, UNKNOWN, ConstantInfo, info_of_scalar, info_of_value
from pijit.capture.values.nodes import Constant, ValueNode, computed, node_of, tuple_node
from pijit.deopt.kinds import Same
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.library.folding import call_quietly
from pijit.library.protocol import Unsupported, WillRaise
from pijit.library.registry import Entry, accepts
from pijit.library.unpatched_numpy import np
from pijit.library.versions import may_generate_functions
from pijit.profiling import questions

Rule = Callable[..., ConstantInfo]

_TRUE, _FALSE = info_of_value(True), info_of_value(False)
_SEQUENCE_FLAG, _MAPPING_FLAG = 1 << 5, 1 << 6
# Native code holds these by value, so equal ones need not be one object.
_HELD_BY_VALUE = (int, float, complex, np.number, tuple, slice)


def collect(t: Tracer, *inputs: ValueNode) -> ConstantInfo:
    """What is known of the current instruction's result, by the rule for its opcode."""
    return BY_OPCODE[t.frame.instruction.opcode](t, *map(t.state.info, inputs))


def fold_attribute(t: Tracer, owner: ValueNode, name: str) -> ValueNode | None:
    """An attribute of an array or a number, if its facts give the value."""
    info = t.state.info(owner)
    if name not in BY_ATTRIBUTE or info.dtype is None:
        return None
    return _folded(BY_ATTRIBUTE[name](t, _split_on_tag(t, info)))


def fold_call(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode | None:
    """The result of a call, if the function's rule gives its value."""
    rule = BY_BUILTIN.get(key := Same(function))
    if key in BY_LIBRARY_CALL and may_generate_functions(t):
        rule = BY_LIBRARY_CALL[key]
    if rule is None or kwargs or not accepts(rule, len(args), ()):
        return None
    return _folded(rule(t, *map(t.state.info, args)))


def evaluate(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> ValueNode:
    """The rule for any pure function: if every argument is an immutable constant, call it now."""
    values = [t.state.info(node).value for node in (*args, *kwargs.values())]
    if not all(map(is_immutable, values)):
        raise Unsupported
    try:
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        result = call_quietly(entry, values[: len(args)], named)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise WillRaise from None
    if not is_immutable(result) or (type(result) is str and _has_print_options(values)):
        raise Unsupported
    # Hashes, and so the order of a set, change from one process to the next.
    is_ordered = frozenset in map(type, values) and type(result) not in (bool, int, frozenset)
    if is_ordered or getattr(entry.function, "__name__", None) in ("hash", "__hash__"):
        raise Unsupported
    is_operand = any(result is value for value in values)
    return node_of(result) if is_operand else computed(result)


def _has_print_options(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_print_options, value))
    return isinstance(value, np.generic)


def _folded(info: ConstantInfo) -> ValueNode | None:
    if info.value is UNKNOWN:
        return None
    return tuple_node(map(Constant, info.value)) if info.type is tuple else Constant(info.value)


def _split_on_tag(t: Tracer, info: ConstantInfo) -> ConstantInfo:
    """Fork the path for a number that may be Python's or NumPy's, so that its type is known."""
    return info_of_scalar(info.dtype, t.decide(info.tag)) if info.tag else info


def exact_class(t: Tracer, node: ValueNode) -> type:
    if (cls := _split_on_tag(t, t.state.info(node)).type) is None:
        raise Unsupported
    return cls


def tells_its_class(t: Tracer, cls: type) -> bool:
    """Whether `__class__` gives an instance's real class, as a proxy's or a mock's does not."""
    return (
        cls not in weakref.ProxyTypes
        and class_member(t, cls, "__class__") is vars(object)["__class__"]
        and type(class_member(t, cls, "__getattribute__")) is types.WrapperDescriptorType
    )


def classes_in(wanted: Any) -> tuple[type, ...]:
    """The second argument of `isinstance`, flattened, if no class has a check of its own."""
    if type(wanted) in (tuple, types.UnionType):
        members = wanted if type(wanted) is tuple else wanted.__args__
        return tuple(cls for member in members for cls in classes_in(member))
    check = class_lookup(type(wanted), "__instancecheck__")
    if check not in (vars(type)["__instancecheck__"], abc.ABCMeta.__instancecheck__):
        raise Unsupported
    return (wanted,)


def _type(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    cls = _split_on_tag(t, x).type
    return info_of_value(cls) if cls and not issubclass(cls, Proxy) else NO_INFO


def _callable(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    cls = _split_on_tag(t, x).type
    return info_of_value(class_member(t, cls, "__call__") is not UNKNOWN) if cls else NO_INFO


def _isinstance(t: Tracer, x: ConstantInfo, classes: ConstantInfo) -> ConstantInfo:
    wanted = classes_in(classes.value)
    guard_bases(t, *x.classes)
    if x.classes and all(t.inputs.ask(questions.is_subclass, cls, wanted) for cls in x.classes):
        return _TRUE
    if x.tag:
        return _isinstance(t, _split_on_tag(t, x), classes)
    # A class can be registered with an abstract one at any time, though never taken off it.
    is_abstract = any(isinstance(each, abc.ABCMeta) for each in wanted)
    return _FALSE if x.type and tells_its_class(t, x.type) and not is_abstract else NO_INFO


def _is(t: Tracer, a: ConstantInfo, b: ConstantInfo) -> ConstantInfo:
    if a.classes and b.classes and set(a.classes).isdisjoint(b.classes):
        return _FALSE
    if a.value is UNKNOWN or b.value is UNKNOWN or issubclass(type(a.value), _HELD_BY_VALUE):
        return NO_INFO
    return info_of_value(a.value is b.value)


def _truth(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    if x.value is not NotImplemented and is_immutable(x.value):
        return info_of_value(bool(x.value))
    if x.type is None or class_member(t, x.type, "__bool__") is not UNKNOWN:
        return NO_INFO
    if class_member(t, x.type, "__len__") is UNKNOWN:
        return _TRUE
    return NO_INFO if x.len is None else info_of_value(x.len > 0)


def _negated(rule: Rule, t: Tracer, *inputs: ConstantInfo) -> ConstantInfo:
    answer = rule(t, *inputs).value
    return NO_INFO if answer is UNKNOWN else info_of_value(not answer)


def _len(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    return NO_INFO if x.len is None else info_of_value(x.len)


def _shape(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    return NO_INFO if x.shape is None or None in x.shape else info_of_value(x.shape)


def _ndim(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    return NO_INFO if x.shape is None else info_of_value(len(x.shape))


def _size(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    shape = _shape(t, x).value
    return NO_INFO if shape is UNKNOWN else info_of_value(math.prod(shape))


def _dtype(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    return NO_INFO if x.dtype is None else info_of_value(x.dtype)


def _itemsize(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    return NO_INFO if x.dtype is None else info_of_value(x.dtype.itemsize)


def _is_scalar(t: Tracer, x: ConstantInfo) -> ConstantInfo:
    if x.type in (np.ndarray, list, tuple):
        return _FALSE
    is_number = x.type in PLAIN_CLASSES and issubclass(x.type, int | float | complex | np.generic)
    return _TRUE if is_number or x.tag else NO_INFO


def _joined(t: Tracer, *pieces: ConstantInfo) -> ConstantInfo:
    if any(piece.value is UNKNOWN for piece in pieces):
        return ConstantInfo(str)
    return info_of_value("".join(piece.value for piece in pieces))


def _has_flag(t: Tracer, x: ConstantInfo, flag: int) -> ConstantInfo:
    cls = _split_on_tag(t, x).type
    return info_of_value(bool(cls.__flags__ & flag)) if cls else NO_INFO


# Operators are calls of the functions of `operator`. Tuples and lists need no rule: their nodes
# hold their items, and so give their own facts.
BY_OPCODE: dict[Opcode, Rule] = {
    Opcode.BRANCH: _truth,
    Opcode.BUILD_STRING: _joined,
    Opcode.BUILD_SET: lambda t, *items: ConstantInfo(set),
    Opcode.BUILD_DICT: lambda t, *parts: ConstantInfo(dict),
    Opcode.BUILD_KEYED_DICT: lambda t, *parts: ConstantInfo(dict),
    Opcode.MATCH_SEQUENCE: lambda t, subject: _has_flag(t, subject, _SEQUENCE_FLAG),
    Opcode.MATCH_MAPPING: lambda t, subject: _has_flag(t, subject, _MAPPING_FLAG),
}
BY_ATTRIBUTE: dict[str, Rule] = {
    "shape": _shape,
    "ndim": _ndim,
    "size": _size,
    "dtype": _dtype,
    "itemsize": _itemsize,
}
BY_BUILTIN: dict[Same, Rule] = {
    Same(type): _type,
    Same(callable): _callable,
    Same(isinstance): _isinstance,
    Same(len): _len,
    Same(bool): _truth,
    Same(operator.truth): _truth,
    Same(operator.not_): lambda t, x: _negated(_truth, t, x),
    Same(operator.is_): _is,
    Same(operator.is_not): lambda t, a, b: _negated(_is, t, a, b),
}
BY_LIBRARY_CALL: dict[Same, Rule] = {
    Same(np.shape): _shape,
    Same(np.ndim): _ndim,
    Same(np.size): _size,
    Same(np.isscalar): _is_scalar,
}
