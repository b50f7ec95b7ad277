"""The table that splits each CPython instruction into version-neutral pieces.

Every piece carries the real instructions that do exactly its work, so that CPython can resume
before any piece. Those never leave on the stack a slot that may or may not be NULL, a borrowed
reference or a tagged integer, so a resumed loop can also hand its stack back to native code.
"""

from __future__ import annotations

import dis
import inspect
import opcode
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pijit.bytecode import versions
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.versions import VERSION, Real
from pijit.records import dataclass


@dataclass(frozen=True)
class Piece:
    opcode: Opcode
    arg: Any = None
    real: tuple[Real, ...] = ()


@dataclass(frozen=True)
class Source:
    """An instruction, with the neighbours and the code object that some rules need."""

    code: types.CodeType
    listing: Sequence[dis.Instruction]
    position: int

    @property
    def name(self) -> str:
        return self.listing[self.position].opname

    @property
    def arg(self) -> int:
        return self.listing[self.position].arg or 0

    @property
    def value(self) -> Any:
        return self.listing[self.position].argval

    def beside(self, distance: int) -> Source:
        """A neighbour; at either end of the code, the instruction itself."""
        position = self.position + distance
        return replace(self, position=position) if 0 <= position < len(self.listing) else self

    def kept(self, neutral: Opcode, arg: Any = None) -> list[Piece]:
        """One piece, which CPython runs as the instruction that it already was."""
        return [Piece(neutral, arg, (Real(self.name, self.arg),))]


Rule = Callable[[Source], list[Piece]]

_NULL = Piece(Opcode.PUSH_NULL, None, (versions.PUSH_NULL,))
_SWAP = Piece(Opcode.SWAP, 2, (Real("SWAP", 2),))
_POP = Piece(Opcode.POP, None, (Real("POP_TOP"),))
_NOT = Piece(Opcode.APPLY, (operator.not_, 1), (*versions.TO_BOOL, Real("UNARY_NOT")))
_TRUTH = Piece(Opcode.APPLY, (operator.truth, 1), versions.TO_BOOL)
_SLICE = Piece(Opcode.APPLY, (slice, 2), (Real("BUILD_SLICE", 2),))
_GET_ITEM = Piece(Opcode.APPLY, (operator.getitem, 2), (versions.SUBSCRIPT,))
_STORE_ITEM = Piece(Opcode.STORE_ITEM, None, (Real("STORE_SUBSCR"),))
_RETURN = Piece(Opcode.RETURN, None, (Real("RETURN_VALUE"),))

# In the order of BINARY_OP's argument.
_ARITHMETIC = (
    *("add", "and", "floordiv", "lshift", "matmul", "mul", "mod"),
    *("or", "pow", "rshift", "sub", "truediv", "xor"),
)
_BINARY = (
    *(getattr(operator, f"__{name}__") for name in _ARITHMETIC),
    *(getattr(operator, f"__i{name}__") for name in _ARITHMETIC),
    operator.getitem,
)
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_AWAITS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE
_CONVERSIONS = (None, str, repr, ascii)
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 8: "closure", 16: "annotate"}
_INTRINSICS: dict[int, tuple[Opcode, Any]] = {
    5: (Opcode.APPLY, (operator.pos, 1)),
    6: (Opcode.LIST_TO_TUPLE, None),
}


def _fixed(neutral: Opcode, arg: Any = None) -> Rule:
    return lambda source: source.kept(neutral, arg)


def _valued(neutral: Opcode) -> Rule:
    return lambda source: source.kept(neutral, source.value)


def _adding(method: str) -> Rule:
    return lambda source: source.kept(Opcode.ADD_TO, (method, source.arg))


def _pieces(*pieces: Piece) -> Rule:
    return lambda source: list(pieces)


def _unsupported(source: Source) -> list[Piece]:
    return source.kept(Opcode.UNSUPPORTED, source.name)


def _load(name: str, slot: int) -> Piece:
    return Piece(Opcode.LOAD_LOCAL, name, (versions.load_local(slot),))


def _store(name: str, slot: int) -> Piece:
    return Piece(Opcode.STORE_LOCAL, name, (Real("STORE_FAST", slot),))


def _pair(first: Callable[[str, int], Piece], second: Callable[[str, int], Piece]) -> Rule:
    return lambda s: [first(s.value[0], s.arg >> 4), second(s.value[1], s.arg & 15)]


def _as_callee(load: Piece) -> list[Piece]:
    return [load, _NULL, _SWAP] if versions.NULL_UNDER_CALLEE else [load, _NULL]


def _load_const(source: Source) -> list[Piece]:
    if source.beside(1).name == "CALL_KW":
        return []
    return source.kept(Opcode.LOAD_CONST, source.value)


def _common_constant(source: Source) -> list[Piece]:
    return source.kept(Opcode.LOAD_CONST, vars(opcode)["_common_constants"][source.arg])


def _return_const(source: Source) -> list[Piece]:
    value = source.code.co_consts[source.arg]
    return [Piece(Opcode.LOAD_CONST, value, (Real("LOAD_CONST", source.arg),)), _RETURN]


def _load_global(source: Source) -> list[Piece]:
    load = Piece(Opcode.LOAD_GLOBAL, source.value, (Real("LOAD_GLOBAL", source.arg & ~1),))
    if not source.arg & 1:
        return [load]
    return [_NULL, load] if versions.NULL_UNDER_CALLEE else [load, _NULL]


def _load_attribute(source: Source) -> list[Piece]:
    if VERSION < (3, 12):
        is_method, arg = source.name == "LOAD_METHOD", source.arg
    else:
        is_method, arg = bool(source.arg & 1), source.arg & ~1
    load = Piece(Opcode.LOAD_ATTRIBUTE, source.value, (Real("LOAD_ATTR", arg),))
    return _as_callee(load) if is_method else [load]


def _load_super(source: Source) -> list[Piece]:
    load = Piece(Opcode.LOAD_SUPER, source.value, (Real(source.name, source.arg & ~1),))
    return _as_callee(load) if source.arg & 1 else [load]


def _bind(*found: Any) -> Any:
    """Joins what LOAD_SPECIAL found: an owner and its function, or a callable alone."""
    return types.MethodType(found[1], found[0]) if len(found) == 2 else found[0]


def _load_special(source: Source) -> list[Piece]:
    name = vars(opcode)["_special_method_names"][source.arg]
    binding = (versions.constant(_bind), Real("SWAP", 3), *versions.call(1))
    return [Piece(Opcode.LOAD_SPECIAL, name, (Real(source.name, source.arg), *binding)), _NULL]


def _truth(source: Source) -> list[Piece]:
    """Nothing where the next piece takes the truth itself, as it does before 3.13."""
    taken = source.beside(1).name in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "UNARY_NOT")
    return [] if taken else [_TRUTH]


def _compare(source: Source) -> list[Piece]:
    to_bool = source.arg & 16 if VERSION >= (3, 13) else 0
    function = getattr(operator, _COMPARISONS[source.value])
    compare = Piece(Opcode.APPLY, (function, 2), (Real("COMPARE_OP", source.arg - to_bool),))
    return [compare, *_truth(source)] if to_bool else [compare]


def _contains(source: Source) -> list[Piece]:
    test = Piece(Opcode.APPLY, (operator.contains, 2), (*_SWAP.real, Real("CONTAINS_OP")))
    return [_SWAP, test, _NOT] if source.arg else [_SWAP, test]


def _format_value(source: Source) -> list[Piece]:
    has_spec, conversion = source.arg & 4, _CONVERSIONS[source.arg & 3]
    formatting = Piece(Opcode.APPLY, (format, 2 if has_spec else 1), (Real(source.name, has_spec),))
    if conversion is None:
        return [formatting]
    convert = Piece(Opcode.APPLY, (conversion, 1), versions.call_on_top(conversion))
    return [_SWAP, convert, _SWAP, formatting] if has_spec else [convert, formatting]


def _call(source: Source) -> list[Piece]:
    names = source.beside(-2 if versions.has("PRECALL") else -1)
    real = (Real("CALL_KW", source.arg),) if source.name == "CALL_KW" else versions.call(source.arg)
    if source.name != "CALL_KW" and names.name != "KW_NAMES":
        return [Piece(Opcode.CALL, (source.arg, ()), real)]
    keywords = source.code.co_consts[names.arg]
    return [Piece(Opcode.CALL, (source.arg, keywords), (Real(names.name, names.arg), *real))]


def _make_function(source: Source) -> list[Piece]:
    parts = tuple(part for bit, part in _FUNCTION_PARTS.items() if source.arg & bit)
    return source.kept(Opcode.MAKE_FUNCTION, parts)


def _intrinsic(source: Source) -> list[Piece]:
    known = _INTRINSICS.get(source.arg)
    return source.kept(*known) if known else _unsupported(source)


def _branch_on(when: bool) -> Piece:
    return Piece(Opcode.BRANCH, when, (*versions.TO_BOOL, Real(versions.branch(when))))


def _branch(source: Source) -> list[Piece]:
    if source.name.endswith("NONE"):
        none = Piece(Opcode.LOAD_CONST, None, (versions.constant(None),))
        test = Piece(Opcode.APPLY, (operator.is_, 2), (Real("IS_OP"),))
        return [none, test, _branch_on("NOT" not in source.name)]
    jump = _branch_on("TRUE" in source.name)
    if source.name.endswith("OR_POP"):
        return [Piece(Opcode.COPY, 1, (Real("COPY", 1),)), jump, _POP]
    return [jump]


def _get_iter(source: Source) -> list[Piece]:
    is_delegate = source.arg or source.name == "GET_YIELD_FROM_ITER"
    if (
        is_delegate and source.code.co_flags & _AWAITS
    ):  # it may be a coroutine, which `iter` refuses
        return _unsupported(source)
    if versions.ITERATOR_SLOTS == 1:
        return source.kept(Opcode.GET_ITER)
    return [Piece(Opcode.GET_ITER, None, versions.call_on_top(iter)), _NULL]


def _send(source: Source) -> list[Piece]:
    depth = versions.ITERATOR_SLOTS + 1
    return source.kept(Opcode.SEND, (depth, 1 if versions.has("END_SEND") else depth))


def _end_send(source: Source) -> list[Piece]:
    depth = versions.ITERATOR_SLOTS + 1
    return [Piece(Opcode.SWAP, depth, (Real("SWAP", depth),)), *[_POP] * (depth - 1)]


def _end_for(source: Source) -> list[Piece]:
    """Only CPython passes here: the neutral FOR_ITER pops the iterator and jumps beyond."""
    tail = (source.beside(distance) for distance in range(versions.LOOP_END_LENGTH))
    return [Piece(Opcode.NOP, None, tuple(Real(each.name) for each in tail))]


def _pop(source: Source) -> list[Piece]:
    before = source.beside(-1).name
    if before == "RETURN_GENERATOR" or (before == "END_FOR" and versions.LOOP_END_LENGTH == 2):
        return []
    return [_POP] * (versions.ITERATOR_SLOTS if source.name == "POP_ITER" else 1)


# The instructions that have a neutral opcode of the same name and meaning.
_KEPT = "LIST_TO_TUPLE MATCH_SEQUENCE MATCH_MAPPING MATCH_KEYS"
_KEPT_WITH_ARGUMENT = """COPY SWAP MAKE_CELL STORE_GLOBAL IMPORT_FROM MATCH_CLASS
    BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_STRING"""

_RULES: dict[str, Rule] = {
    # The prologue of a resume function does the work of the last two.
    **dict.fromkeys(("NOP", "NOT_TAKEN", "PRECALL", "KW_NAMES"), _pieces()),
    **dict.fromkeys(("COPY_FREE_VARS", "RETURN_GENERATOR"), _pieces(Piece(Opcode.NOP))),
    "RESUME": _fixed(Opcode.NOP),
    **dict.fromkeys(("POP_TOP", "POP_ITER"), _pop),
    **{name: _valued(Opcode[name]) for name in _KEPT_WITH_ARGUMENT.split()},
    **{name: _fixed(Opcode[name]) for name in _KEPT.split()},
    "PUSH_NULL": _pieces(_NULL),
    "LOAD_CONST": _load_const,
    "LOAD_SMALL_INT": _valued(Opcode.LOAD_CONST),
    "LOAD_COMMON_CONSTANT": _common_constant,
    "LOAD_ASSERTION_ERROR": _fixed(Opcode.LOAD_CONST, AssertionError),
    **dict.fromkeys(
        ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"),
        lambda s: [_load(s.value, s.arg)],
    ),
    "LOAD_FAST_LOAD_FAST": _pair(_load, _load),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": _pair(_load, _load),
    "STORE_FAST_LOAD_FAST": _pair(_store, _load),
    "STORE_FAST_STORE_FAST": _pair(_store, _store),
    "STORE_FAST": _valued(Opcode.STORE_LOCAL),
    "DELETE_FAST": _valued(Opcode.DELETE_LOCAL),
    "LOAD_FAST_AND_CLEAR": _valued(Opcode.TAKE_LOCAL),
    "LOAD_DEREF": _valued(Opcode.LOAD_CELL),
    "STORE_DEREF": _valued(Opcode.STORE_CELL),
    "LOAD_GLOBAL": _load_global,
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), _load_attribute),
    "STORE_ATTR": _valued(Opcode.STORE_ATTRIBUTE),
    "LOAD_SUPER_ATTR": _load_super,
    "LOAD_SPECIAL": _load_special,
    "IMPORT_NAME": _valued(Opcode.IMPORT),
    "BINARY_OP": lambda s: s.kept(Opcode.APPLY, (_BINARY[s.arg], 2)),
    "BINARY_SUBSCR": _pieces(_GET_ITEM),
    "BINARY_SLICE": _pieces(_SLICE, _GET_ITEM),
    "BUILD_SLICE": lambda s: s.kept(Opcode.APPLY, (slice, s.arg)),
    "UNARY_POSITIVE": _fixed(Opcode.APPLY, (operator.pos, 1)),
    "UNARY_NEGATIVE": _fixed(Opcode.APPLY, (operator.neg, 1)),
    "UNARY_INVERT": _fixed(Opcode.APPLY, (operator.invert, 1)),
    "UNARY_NOT": _pieces(_NOT),
    "TO_BOOL": _truth,
    "COMPARE_OP": _compare,
    "IS_OP": lambda s: s.kept(Opcode.APPLY, (operator.is_not if s.arg else operator.is_, 2)),
    "CONTAINS_OP": _contains,
    "FORMAT_VALUE": _format_value,
    "CONVERT_VALUE": lambda s: s.kept(Opcode.APPLY, (_CONVERSIONS[s.arg], 1)),
    "FORMAT_SIMPLE": _fixed(Opcode.APPLY, (format, 1)),
    "FORMAT_WITH_SPEC": _fixed(Opcode.APPLY, (format, 2)),
    "CALL_INTRINSIC_1": _intrinsic,
    "STORE_SUBSCR": _pieces(_STORE_ITEM),
    "STORE_SLICE": _pieces(_SLICE, _STORE_ITEM),
    "DELETE_SUBSCR": _fixed(Opcode.DELETE_ITEM),
    "BUILD_MAP": _valued(Opcode.BUILD_DICT),
    "BUILD_CONST_KEY_MAP": _valued(Opcode.BUILD_KEYED_DICT),
    "LIST_APPEND": _adding("append"),
    "LIST_EXTEND": _adding("extend"),
    "SET_ADD": _adding("add"),
    "SET_UPDATE": _adding("update"),
    "DICT_UPDATE": _adding("update"),
    "DICT_MERGE": _adding("merge"),
    "MAP_ADD": _adding("__setitem__"),
    "UNPACK_SEQUENCE": _valued(Opcode.UNPACK),
    "UNPACK_EX": lambda s: s.kept(Opcode.UNPACK_STAR, (s.arg & 255, s.arg >> 8)),
    **dict.fromkeys(("CALL", "CALL_KW"), _call),
    "CALL_FUNCTION_EX": lambda s: s.kept(Opcode.CALL_STAR, VERSION >= (3, 14) or bool(s.arg & 1)),
    "MAKE_FUNCTION": _make_function,
    "SET_FUNCTION_ATTRIBUTE": lambda s: s.kept(Opcode.SET_FUNCTION_PART, _FUNCTION_PARTS[s.arg]),
    "RETURN_VALUE": _pieces(_RETURN),
    "RETURN_CONST": _return_const,
    "YIELD_VALUE": _fixed(Opcode.YIELD),
    "SEND": _send,
    "END_SEND": _end_send,
    **dict.fromkeys(
        ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), _fixed(Opcode.JUMP)
    ),
    **{name: _branch for name in versions.JUMPS if "_IF_" in name},
    **dict.fromkeys(("GET_ITER", "GET_YIELD_FROM_ITER"), _get_iter),
    "FOR_ITER": _fixed(Opcode.FOR_ITER, (versions.ITERATOR_SLOTS, versions.ITERATOR_SLOTS)),
    "END_FOR": _end_for,
    "BEFORE_WITH": _fixed(Opcode.ENTER_WITH),
    "GET_LEN": _fixed(Opcode.GET_LENGTH),
    **dict.fromkeys(("RAISE_VARARGS", "RERAISE"), _fixed(Opcode.RAISE)),
}


def translate(source: Source) -> list[Piece]:
    return _RULES.get(source.name, _unsupported)(source)
