"""Fuses a store to an object with the boxing of its number and the release of what it displaces.

    %b = box %x {python=True}
    %old = object_attribute %o, 'x' {or_none=True}
    release %old {displaced=True} else LIFETIME s    ->    object_set_attribute %o, 'x', %x
    object_set_attribute %o, 'x', %b                           {form='p'} else LIFETIME s

The fused store finds its place once, and can write the number into the object that is there if
nothing else holds that. It is sound because the box has no use before the store. Any later use
reads the object back, and so holds it against the next store. A new instance takes its numbers
unboxed too.

It runs last, since every other pass and the derivatives follow a number through its `box`.
"""

from __future__ import annotations

from collections import Counter

from pijit.ir.edit import make
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.traits import use_counts, uses
from pijit.ir.types import FLOAT, INT
from pijit.passes.scalar.dce import remove_dead_code

_STORES = ("object_set_attribute", "object_set_item")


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
    unused: set[Value] = set()  # the boxes of this block that nothing has read so far
    ops, block.ops = block.ops, []
    for op in ops:
        if op.name in _STORES and block.ops and block.ops[-1].attrs.get("displaced"):
            release = block.ops.pop()
            op.exit, op.attrs = release.exit, op.attrs | release.attrs
            del op.attrs["displaced"]
        block.ops.append(op)
        if op.name in _STORES and (boxed := op.operands[-1]) in unused:
            *address, _ = op.operands
            number, letter = _unboxed(boxed)
            op.operands, op.attrs = (*address, number), op.attrs | {"form": letter}
            unused.remove(boxed)
            if counts[boxed] > 1:
                block.ops.append(_read_back(op))
                reloaded[boxed] = block.ops[-1].result
        elif op.name == "make_instance":
            layout, *parts = op.operands
            pairs = [_unboxed(v) if v in unused and counts[v] == 1 else (v, "o") for v in parts]
            op.operands = layout, *(value for value, _ in pairs)
            op.attrs = {"form": "".join(letter for _, letter in pairs)}
        if unused:
            unused.difference_update(uses(op))
        if op.name == "box" and op.operands[0].type in (FLOAT, INT):
            unused.add(op.result)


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
