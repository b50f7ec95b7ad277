"""The version-neutral instructions that the decoder gives and capture interprets.

The stack is CPython's own, slot for slot, NULLs included, so that a resume function can rebuild it.
Each comment gives the argument, then the stack before and after, with its top on the right.
"""

from __future__ import annotations

import enum
from typing import Any

from pijit.records import dataclass


class Null(enum.Enum):
    """CPython's empty stack slot, or the value of a variable that is unbound."""

    NULL = enum.auto()


NULL = Null.NULL


class Opcode(enum.Enum):
    NOP = enum.auto()
    POP = enum.auto()  # a --
    COPY = enum.auto()  # n: pushes the nth slot from the top, counting from 1
    SWAP = enum.auto()  # n: exchanges the top slot and the nth
    PUSH_NULL = enum.auto()  # -- NULL
    LOAD_CONST = enum.auto()  # value: -- value

    LOAD_LOCAL = enum.auto()  # name: -- value
    STORE_LOCAL = enum.auto()  # name: value -- ; storing NULL unbinds
    DELETE_LOCAL = enum.auto()  # name
    TAKE_LOCAL = enum.auto()  # name: -- value or NULL, and unbinds it
    # A cell variable is a local that holds the cell; LOAD_LOCAL pushes the cell itself. On entry
    # the locals are the parameters and the cells of the free variables.
    MAKE_CELL = enum.auto()  # name: wraps the local, bound or not, in a new cell
    LOAD_CELL = enum.auto()  # name: -- contents
    STORE_CELL = enum.auto()  # name: value --
    LOAD_GLOBAL = enum.auto()  # name: -- value
    STORE_GLOBAL = enum.auto()  # name: value --
    LOAD_ATTRIBUTE = enum.auto()  # name: owner -- value
    STORE_ATTRIBUTE = enum.auto()  # name: value owner --
    LOAD_SUPER = enum.auto()  # name: super class self -- value
    LOAD_SPECIAL = enum.auto()  # name: owner -- the method of its class, bound
    IMPORT = enum.auto()  # name: level fromlist -- module
    IMPORT_FROM = enum.auto()  # name: module -- module value

    # (function, n): n operands -- function(*operands). The function is one of `operator`'s, such as
    # add, iadd, lt, neg, not_, truth, is_, is_not or getitem, or `slice`, `str`, `repr`, `ascii` or
    # `format`. "a in b" is a SWAP and operator.contains, followed by not_ for "not in".
    APPLY = enum.auto()
    STORE_ITEM = enum.auto()  # value owner key --
    DELETE_ITEM = enum.auto()  # owner key --

    BUILD_TUPLE = enum.auto()  # n: items -- tuple
    BUILD_LIST = enum.auto()  # n
    BUILD_SET = enum.auto()  # n
    BUILD_DICT = enum.auto()  # n: key value key value -- dict
    BUILD_KEYED_DICT = enum.auto()  # n: values keys -- dict, with the keys in one constant tuple
    BUILD_STRING = enum.auto()  # n: strings -- string
    # (method, n): pops a value, or a key and a value for __setitem__, and calls the method of the
    # container that is then nth from the top: append, extend, add, update, __setitem__, or "merge",
    # an update that refuses a repeated key.
    ADD_TO = enum.auto()
    LIST_TO_TUPLE = enum.auto()  # list -- tuple
    UNPACK = enum.auto()  # n: sequence -- items, the first on top
    UNPACK_STAR = enum.auto()  # (before, after): sequence -- items and one list, the first on top

    # Of the two slots under a call's arguments, either one is NULL and the other is the callee, or
    # the lower is the callee and the upper its first argument.
    CALL = enum.auto()  # (n, keywords): slot slot arguments -- result; the last ones are named
    CALL_STAR = enum.auto()  # slot slot sequence (dict or NULL) -- result; no dict if arg is False
    # parts: values code -- function, where parts names each value, lowest first, as one of
    # "defaults", "kwdefaults", "annotations", "annotate" and "closure"
    MAKE_FUNCTION = enum.auto()
    SET_FUNCTION_PART = enum.auto()  # part: value function -- function
    RETURN = enum.auto()  # value --
    YIELD = enum.auto()  # value -- sent
    # (depth, dropped), in `yield from`: the iterator is `depth` slots from the top. Sends it the
    # top value, and puts its next item there. Or pops `dropped` slots, pushes its result and jumps.
    SEND = enum.auto()

    JUMP = enum.auto()
    BRANCH = enum.auto()  # when: value -- ; jumps if the value's truth equals `when`
    GET_ITER = enum.auto()  # iterable -- iterator
    # (depth, dropped): the iterator is `depth` slots from the top. Pushes the next item, or pops
    # `dropped` slots and jumps.
    FOR_ITER = enum.auto()
    ENTER_WITH = enum.auto()  # manager -- bound __exit__, result of __enter__

    GET_LENGTH = enum.auto()  # subject -- subject length
    MATCH_SEQUENCE = enum.auto()  # subject -- subject bool
    MATCH_MAPPING = enum.auto()  # subject -- subject bool
    MATCH_KEYS = enum.auto()  # subject keys -- subject keys (tuple or None)
    MATCH_CLASS = enum.auto()  # n positional: subject class names -- tuple or None

    RAISE = enum.auto()  # any instruction that always raises
    UNSUPPORTED = enum.auto()  # CPython's name for it


@dataclass(frozen=True)
class Instruction:
    """`target` is the index of the instruction jumped to.

    CPython can resume before any instruction. `handled` is set inside a `try` or `with`. Exception
    handlers are decoded too, but only CPython ever enters them.
    """

    opcode: Opcode
    arg: Any
    line: int
    target: int | None = None
    handled: bool = False
