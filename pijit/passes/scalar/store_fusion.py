"""Fuses a store to an object with the boxing of its number and the release of what it displaces.

    %b = box %x {python=True}
    %old = object_attribute %o, 'x' {or_none=True}
    release %old {displaced=True} else LIFETIME s    ->    object_set_attribute %o, 'x', %x
    object_set_attribute %o, 'x', %b                           {form='p'} else LIFETIME s

The fused store finds its place once, and can write the number into the object that is there if
nothing else holds that. It is sound because the box has no use before the store. Any later use
reads the object back, and so holds it against the next store. A new instance takes its numbers
unboxed too, and a store of one that has only numbers can likewise refill the instance that it would
displace, so `p.position = p.position + p.velocity * dt` allocates nothing.

It runs last, since every other pass and the derivatives follow a number through its `box`.
"""

from __future__ import annotations

from collections import Counter

from pijit.ir.edit import change, make
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.traits import use_counts, uses
from pijit.ir.types import FLOAT, INT
from pijit.passes.scalar.dce import remove_dead_code

_STORES = ("object_set_attribute", "object_set_item", "object_put")


def fuse_stores(graph: Graph) -> None:
    blocks = graph.blocks()
    if not any(op.name in _STORES or op.name == "make_instance" for op in graph.ops()):
        return
    counts, reloaded = use_counts(blocks), dict[Value, Value]()
    for block in blocks:
        _fuse_in(block, counts, reloaded)
    graph.replace(reloaded)
    remove_dead_code(graph)


def _fuse_in(block: Block, counts: Counter[Value], reloaded: dict[Value, Value]) -> None:
    unused: set[Value] = set()  # the new objects of this block that nothing has read so far
    ops, block.ops = block.ops, []
    for op in ops:
        if op.name in _STORES and block.ops and block.ops[-1].attrs.get("displaced"):
            release = block.ops.pop()
            op.exit, op.attrs = release.exit, op.attrs | release.attrs
            del op.attrs["displaced"]
        block.ops.append(op)
        if op.name in _STORES and (boxed := op.operands[-1]) in unused:
            load = _read_back(op)
            if not (op.exit and boxed in op.exit.snapshot.values) and _absorb(op, boxed):
                unused.remove(boxed)
                if counts[boxed] > 1:
                    block.ops.append(load)
                    reloaded[boxed] = load.result
        elif op.name == "make_instance":
            layout, *parts = op.operands
            pairs = [
                _unboxed(v) if v in unused and _is_lone_box(v, counts) else (v, "o") for v in parts
            ]
            op.operands = layout, *(value for value, _ in pairs)
            op.attrs = {"form": "".join(letter for _, letter in pairs)}
        if unused:
            unused.difference_update(uses(op))
        is_number = op.name == "box" and op.operands[0].type in (FLOAT, INT)
        if is_number or (op.name == "make_instance" and "o" not in op.attrs["form"]):
            unused.add(op.result)


def _absorb(store: Op, value: Value) -> bool:
    """Give the store the operands of the op that made its value, if it has a form for those."""
    *address, _ = store.operands
    if value in address:
        return False
    if (made := made_by(value, "make_instance")) is None:
        number, letter = _unboxed(value)
        change(store, store.name, *address, number, **store.attrs, form=letter)
    elif store.name == "object_set_attribute":
        change(store, "object_set_instance", *address, *made.operands, **store.attrs, **made.attrs)
    return made is None or store.name == "object_set_instance"


def _is_lone_box(value: Value, counts: Counter[Value]) -> bool:
    return counts[value] == 1 and made_by(value, "box") is not None


def _unboxed(boxed: Value) -> tuple[Value, str]:
    """The number, and the letter for its class."""
    box = made_by(boxed, "box")
    assert box
    return box.operands[0], "p" if box.attrs.get("python") else "n"


def _read_back(store: Op) -> Op:
    read_back = OPS[store.name].read_back
    assert read_back
    attrs = {"home": store.attrs["home"]} if "home" in store.attrs else {}
    attrs |= {"or_none": True} if OPS[read_back.load].needs_exit else {}
    return make(read_back.load, *store.operands[:-1], where=store.where, **attrs)
