"""Strings that are made at run time from other strings and integers, as the keys of a dict are.

A piece that was itself made so is taken apart again, so that only the whole is allocated:

    "W" + str(layer)         %2 = make_text 'W', %layer
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pijit import abi
from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, has_own_ops
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import NumberNode, ObjectNode, ValueNode
from pijit.ir.graph import Value
from pijit.ir.matching import made_by
from pijit.ir.types import INT
from pijit.library.protocol import Unsupported


def _pieces_of(t: Tracer, node: ValueNode) -> Sequence[Value]:
    t.require(node, str)
    made = made_by(text := box(t, node), "make_text")
    return made.operands if made and 2 * len(made.operands) <= abi.MOST_PIECES else (text,)


def joined(t: Tracer, nodes: Sequence[ValueNode]) -> ValueNode:
    pieces = [piece for node in nodes for piece in _pieces_of(t, node)]
    if len(pieces) > abi.MOST_PIECES or not has_own_ops(t):
        raise Unsupported
    return ObjectNode(t.value("make_text", *pieces), str)


@intrinsic(operator.add, operator.iadd, on=[str])
def _add(t: Tracer, left: ValueNode, right: ValueNode, /) -> Result:
    if left.info.value is not UNKNOWN and right.info.value is not UNKNOWN:
        raise Unsupported  # it is folded
    return joined(t, (left, right))


@intrinsic(str, format, on=[str])
def _as_it_is(t: Tracer, text: ValueNode, /) -> Result:
    return text


@intrinsic(str, format, repr, on=[int])
def _digits(t: Tracer, number: ValueNode, /) -> Result:
    if not (isinstance(number, NumberNode) and number.value.type == INT and has_own_ops(t)):
        raise Unsupported
    return ObjectNode(t.value("make_text", number.value), str)
