"""The ValueNode graph as text: each node with its opcode, inputs and facts, beside its IR."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pijit.bytecode.instructions import Opcode
from pijit.capture.state import NULL
from pijit.capture.tracer import Fact
from pijit.capture.values.nodes import ValueNode
from pijit.errors import Location
from pijit.ir.graph import Block, Op


@dataclass(frozen=True)
class NodeRow:
    """An instruction that made a node or emitted IR. One that was folded has no `ir`."""

    where: Location
    text: str
    ir: tuple[str, ...]


def _title(fact: Fact) -> str:
    if fact.opcode is Opcode.APPLY:
        return f"APPLY {fact.arg[0].__name__}"
    is_named = isinstance(fact.arg, str) and fact.opcode is not Opcode.LOAD_CONST
    return f"{fact.opcode.name} {fact.arg}" if is_named else fact.opcode.name


def node_rows(facts: Sequence[Fact], texts: Mapping[Block | Op, str]) -> list[NodeRow]:
    """`texts` has the line of IR for each op. An op that two paths share is shown once."""
    numbers: dict[ValueNode, int] = {}
    unshown, rows = dict(texts), []

    def names(nodes: Iterable[ValueNode]) -> str:
        return ", ".join(f"v{numbers.setdefault(n, len(numbers))}" for n in nodes if n is not NULL)

    for fact in facts:
        made = [node for node in fact.outputs if node.definition is fact and node is not NULL]
        ir = tuple(unshown.pop(op) for op in fact.ops if op in unshown)
        if made or ir:
            text = f"{_title(fact)}({names(fact.inputs)})"
            if made:
                text = f"{names(made)} = {text}  {fact.info}".rstrip()
            rows.append(NodeRow(fact.where, text, ir))
    return rows
