"""What an instruction or an operator is called in the source, for messages to the programmer."""

from __future__ import annotations

import operator
from typing import Any

from pijit.bytecode.instructions import Opcode

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_SYMBOLS |= {"pow": "**", "matmul": "@", "lshift": "<<", "rshift": ">>"}
_SYMBOLS |= {"and_": "&", "or_": "|", "xor": "^"}
_SYMBOLS |= {f"i{name.rstrip('_')}": f"{symbol}=" for name, symbol in _SYMBOLS.items()}
_SYMBOLS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_SYMBOLS |= {"neg": "-", "pos": "+", "invert": "~", "not_": "not", "contains": "in"}
_OPERATORS = {name: f"the operator {symbol}" for name, symbol in _SYMBOLS.items()}
_OPERATORS |= {"getitem": "a subscript", "setitem": "an assignment to a subscript"}
_OPERATORS |= {"delitem": "a del of a subscript", "truth": "a test for truth"}

_BUILTINS = (
    (format, "formatting a value as text"),
    (getattr, "reading an attribute"),
    (setattr, "setting an attribute"),
)

# By the first word of an opcode's name that is here.
_CONSTRUCTS = {
    "MATCH": "this match statement",
    "GLOBAL": "this use of a global variable",
    "CELL": "this use of an enclosing function's variable",
    "LOCAL": "this use of a variable",
    "ATTRIBUTE": "this use of an attribute",
    "SUPER": "this use of super",
    "IMPORT": "this import",
    "ITEM": "this subscript",
    "APPLY": "this operator",
    "STRING": "this f-string",
    "BUILD": "this literal",
    "ADD": "this literal or comprehension",
    "UNPACK": "this unpacking",
    "CALL": "this call",
    "FUNCTION": "this def or lambda",
    "ITER": "this loop",
    "WITH": "this with statement",
    "SPECIAL": "this with statement",
    "YIELD": "this yield",
    "BRANCH": "this condition",
}


def operator_phrase(function: Any) -> str | None:
    """For a function of the module `operator`."""
    if type(function) is type(operator.add) and function.__module__ == operator.add.__module__:
        return _OPERATORS.get(function.__name__)
    return None


def builtin_phrase(function: Any) -> str | None:
    """For a builtin that stands for syntax."""
    return next((text for builtin, text in _BUILTINS if function is builtin), None)


def construct_phrase(opcode: Opcode) -> str:
    words = opcode.name.split("_")
    return next((text for word, text in _CONSTRUCTS.items() if word in words), "this statement")
