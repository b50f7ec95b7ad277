"""Environment conversion: replaces the ops on environments with plain values, or with handles.

An environment that is used only in the block that makes it leaves nothing behind. Any other becomes
an integer handle, also where a list or a tuple holds it, and each key becomes a native dict from
handles to values. Those dicts belong to the call, so like any container they are released after the
outputs are made, and on every exit. No handle is ever returned.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable

from pijit.autodiff.jvp import record_of
from pijit.errors import CompilerError
from pijit.ir.analysis.aliases import AliasClasses, item_of
from pijit.ir.edit import refill, remove
from pijit.ir.graph import Block, Edge, Graph, Op, Value
from pijit.ir.matching import made_by, number
from pijit.ir.terms import Emitter, is_array
from pijit.ir.traits import uses
from pijit.ir.types import INT, OBJECT, Dict, List, Type, join
from pijit.passes.scalar.dce import remove_dead_code

_ACCESSES = ("env_set", "env_add", "env_get")


class Holds(enum.Enum):
    NUMBER = enum.auto()
    ARRAY = enum.auto()
    ENVIRONMENT = enum.auto()


def convert_environments(graph: Graph) -> None:
    if not any(op.name == "env_new" for op in graph.ops()):
        return
    _drop_tokens(graph)
    number_keys(graph)
    _open_tuples(graph)
    while _dissolve(graph):
        pass
    if any(op.name == "env_new" for op in graph.ops()):
        _Handles(graph).convert()


def _drop_tokens(graph: Graph) -> None:
    """The ops of a block already run in order, so a set that carries no value says nothing more."""
    remove(graph.blocks(), _is_token)


def _is_token(op: Op) -> bool:
    return op.name == "env_set" and getattr(op.operands[1], "value", True) is None


def number_keys(graph: Graph) -> None:
    numbers: dict[Hashable, int] = {}
    for op in (op for op in graph.ops() if op.name in _ACCESSES):
        value = op.operands[1]
        holds = Holds.ARRAY if is_array(value) else Holds.NUMBER
        key = numbers.setdefault(op.attrs["key"], len(numbers))
        op.attrs = {"key": key, "holds": Holds.ENVIRONMENT if value.type == OBJECT else holds}


def _open_tuples(graph: Graph) -> None:
    """Read the items of a tuple made here from its operands, so that they are not objects in it."""
    items: dict[Value, Value] = {}
    for op in (op for op in graph.ops() if op.name == "object_item"):
        made = made_by(items.get(op.operands[0], op.operands[0]), "make_tuple")
        if made and (position := number(op.operands[1])) is not None:
            items[op.result] = items.get(made.operands[position], made.operands[position])
    graph.replace(items)
    remove_dead_code(graph)


def _dissolve(graph: Graph) -> bool:
    """Replace the environments that do not escape their block. One may free those that it holds."""
    homes = {op.result: b for b in graph.blocks() for op in b.ops if op.name == "env_new"}
    for block in graph.blocks():
        escaping = [value for edge in block.edges for value in edge.arguments]
        for op in block.ops:
            is_local = op.name in _ACCESSES and homes.get(op.operands[0]) is block
            escaping += uses(op)[1:] if is_local else uses(op)
        for value in escaping:
            homes.pop(value, None)
    found: dict[Value, Value] = {}
    for block in dict.fromkeys(homes.values()):
        emitter, held = Emitter(graph, block), dict[Hashable, Value]()
        for op in refill(block):
            if op.name == "env_new" and op.result in homes:
                continue
            if op.name not in _ACCESSES or op.operands[0] not in homes:
                block.ops.append(op)
                continue
            place, value = (op.operands[0], op.attrs["key"]), op.operands[1]
            if op.name == "env_get":
                found[op.result] = held.get(place, value)
            elif op.name == "env_add" and place in held:
                held[place] = (emitter.wrap(held[place]) + value).value
            else:
                held[place] = value
    graph.replace(found)
    return bool(homes)


class _Handles:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.emitter = graph, Emitter(graph)
        self.accesses = [op for op in graph.ops() if op.name in _ACCESSES]

    def convert(self) -> None:
        emitter, entry = self.emitter, self.graph.entry
        self._retype()
        with emitter.before(entry, entry.ops[0]):
            made = emitter.value("list_new", type=List(record_of([INT])))
            tables = {
                key: emitter.value("dict_new", type=Dict(record_of([INT]), record_of([type])))
                for key, type in self._value_types().items()
            }
        found: dict[Value, Value] = {}
        for block in self.graph.blocks():
            emitter.block = block
            for op in [op for op in block.ops if op.name in (*_ACCESSES, "env_new")]:
                with emitter.before(emitter.block, op):
                    if op.name == "env_new":
                        found[op.result] = emitter.value("list_length", made)
                        emitter.emit("list_append", made, found[op.result])
                    else:
                        found |= self._access(op, tables[op.attrs["key"]])
                emitter.block.ops.remove(op)
        self.graph.replace(found)

    def _retype(self) -> None:
        """Make an integer of each value, and each field of a list, that is an environment."""
        blocks = self.graph.blocks()
        classes, ops = AliasClasses(blocks), list(self.graph.ops())
        handles = {classes.of(op.result) for op in ops if op.name == "env_new"}
        handles |= {classes.of(op.operands[0]) for op in self.accesses}
        nested = [op for op in self.accesses if op.attrs["holds"] is Holds.ENVIRONMENT]
        handles |= {classes.of(value) for op in nested for value in (op.operands[1], *op.results)}
        for op in ops:
            allowed = op.operands if op.name in _ACCESSES else item_of(op)
            if any(classes.of(value) in handles and value not in allowed for value in uses(op)):
                raise CompilerError(f"an environment escapes by way of {op.name}")
        for value in (value for block in blocks for value in block.definitions()):
            if isinstance(value.type, List):
                fields = enumerate(value.type.item.fields)
                held = [INT if classes.field(value, n) in handles else type for n, type in fields]
                if tuple(held) != value.type.item.fields:
                    value.type = List(record_of(held))
                    if value.op:
                        value.op.attrs["type"] = value.type
            elif classes.of(value) in handles:
                value.type = INT

    def _value_types(self) -> dict[int, Type]:
        types: dict[int, Type] = {}
        for op in self.accesses:
            key, type = op.attrs["key"], op.operands[1].type
            if (joined := join(types.get(key, type), type)) is None:
                raise CompilerError("one key of an environment holds values of two types")
            types[key] = joined
        return types

    def _access(self, op: Op, table: Value) -> dict[Value, Value]:
        emitter, (handle, value) = self.emitter, op.operands
        if op.name == "env_set":
            emitter.emit("dict_put", table, handle, value)
            return {}
        assert isinstance(table.type, Dict)
        position = emitter.term("dict_find", table, handle)
        present, after = Block(), Block([result := Value(table.type.value.fields[0])])
        emitter.branch((position >= 0).value, Edge(present), Edge(after, (value,)))
        emitter.block = present
        held = emitter.do("dict_entry", table, position)[1]
        if op.name == "env_add":
            held = emitter.conform(held + value, result)
        emitter.go_on_in(after, held.value)
        if op.name == "env_get":
            return {op.result: result}
        emitter.emit("dict_put", table, handle, result)
        return {}
