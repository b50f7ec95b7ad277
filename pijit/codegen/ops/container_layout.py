"""The memory of a native list or dict, and the code that orders its items."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.function import Function, Int, Llvm, i64
from pijit.codegen.llvm import I1, I32, I64, PTR, VOID
from pijit.codegen.math.terms import Term
from pijit.ir.types import DTYPES, Dict, List, Scalar, Type, width_of


class Layout:
    """Where the fields of a container's items lie. A dict's item is a key and then its value."""

    def __init__(self, type: Type) -> None:
        assert isinstance(type, List | Dict)
        self.records = (type.item,) if isinstance(type, List) else (type.key, type.value)
        self.fields = tuple(field for record in self.records for field in record.fields)
        *self.starts, total = itertools.accumulate(map(width_of, self.fields), initial=0)
        self.width = max(total, 1)
        self.key_width = len(type.key.fields) if isinstance(type, Dict) else -1
        self.owners = [
            start
            for start, field in zip(self.starts, self.fields, strict=True)
            if not isinstance(field, Scalar)
        ]
        # Containers whose items differ in form are never the same one.
        self.name = f"{zlib.crc32(repr(self.form()).encode()):x}"
        self.region = f"container.{self.name}"

    def form(self) -> list[int]:
        items = [code for record in self.records for code in words.record_form(record)]
        return [self.width, self.key_width, len(self.owners), *self.owners, *items]

    def header(self, function: Function, container: Llvm, offset: int) -> Llvm:
        kind = PTR if offset == abi.CONTAINER_ITEMS else I64
        value = function.field(kind, container, offset, f"{self.region}.{offset}")
        return function.bounded(value, 58) if kind is I64 else value

    def set_header(self, function: Function, container: Llvm, offset: int, value: Llvm) -> None:
        function.store(value, function.offset(container, offset), f"{self.region}.{offset}")

    def at(self, function: Function, items: Llvm, position: Int) -> Llvm:
        return function.offset(items, function.multiply(position, abi.WORD * self.width))

    def place(self, function: Function, container: Llvm, position: Int) -> Llvm:
        return self.at(function, self.header(function, container, abi.CONTAINER_ITEMS), position)

    def read(self, function: Function, place: Llvm) -> list[Any]:
        region = f"{self.region}.items"
        return [
            words.read(function, field, function.offset(place, abi.WORD * start), region)
            for field, start in zip(self.fields, self.starts, strict=True)
        ]

    def write(self, function: Function, place: Llvm, values: Sequence[Any]) -> None:
        for field, start, value in zip(self.fields, self.starts, values, strict=True):
            target = function.offset(place, abi.WORD * start)
            words.write(function, field, value, target, f"{self.region}.items")

    def read_owners(self, function: Function, place: Llvm) -> list[Llvm]:
        places = (function.offset(place, abi.WORD * start) for start in self.owners)
        return [function.load(PTR, owner, f"{self.region}.items") for owner in places]

    def less(self, function: Function, a: Sequence[Llvm], b: Sequence[Llvm]) -> Llvm:
        """Compare two items as Python compares the values that they stand for."""
        builder, is_less, is_tied = function.builder, I1(0), I1(1)
        letters = self.records[0].form.replace("(", "").replace(")", "").replace("e", "e-")
        for letter, field, x, y in zip(letters, self.fields, a, b, strict=True):
            if letter in "-iw":
                continue
            if isinstance(field, Scalar):
                ours, theirs = Term(builder, x, field.dtype), Term(builder, y, field.dtype)
            else:
                order = functools.partial(function.invoke, "PyUnicode_Compare", I32, x, y)
                ours = Term(builder, function.unless(is_tied, I32(0), order), DTYPES["int32"])
                theirs = ours.like(0)
            is_less = builder.or_(is_less, builder.and_(is_tied, (ours < theirs).value))
            is_tied = builder.and_(is_tied, ours.eq(theirs).value)
        return is_less

    def routine(self, parent: Function, name: str) -> Any:
        """One of the functions below, made once for each kind of item."""
        full_name = f"{name}.{self.name}"
        if full_name not in parent.module.functions:
            write, result, parameters = _ROUTINES[name]
            function = parent.child(full_name, result, parameters)
            function.llvm.attributes.add("noinline")
            write(self, function, *function.arguments)
        return parent.module.functions[full_name]

    def call(self, function: Function, name: str, *arguments: Int) -> None:
        given = [function.call, *map(i64, arguments)]
        done = function.builder.call(self.routine(function, name), given)
        function.within(f"{self.region}.items", done)


def _merge(
    is_reversed: bool, layout: Layout, function: Function, items: Llvm, left: Llvm, *counts: Llvm
) -> None:
    """Merge two sorted runs of `items`: its first `half`, which is copied to `left` unless the two
    are already in order, and the rest. Runs that overlap are merged without branching."""
    builder, again, (half, length) = function.builder, function.block(), counts

    def is_before(*places: Llvm) -> Llvm:
        pair = [layout.read(function, place) for place in places]
        return layout.less(function, *(pair[::-1] if is_reversed else pair))

    ends = (layout.at(function, items, at) for at in (half, function.add(half, -1)))
    with builder.if_then(builder.not_(is_before(*ends))):
        builder.ret()
    size = abi.WORD * layout.width
    function.copy(left, items, function.multiply(half, size))
    rest = builder.sub(length, half)
    with builder.if_then(is_before(layout.at(function, items, function.add(length, -1)), left)):
        moved = items, layout.at(function, items, half), function.multiply(rest, size)
        function.invoke("llvm.memmove.p0.p0.i64", VOID, *moved, I1(0))
        function.copy(layout.at(function, items, rest), left, function.multiply(half, size))
        builder.ret()
    taken, following = builder.enter(again, i64(0), half)
    target = layout.at(function, items, builder.sub(builder.add(taken, following), half))
    with builder.if_then(builder.icmp_signed("<", taken, half)):
        with builder.if_then(builder.icmp_signed("<", following, length)):
            places = layout.at(function, items, following), layout.at(function, left, taken)
            from_right = is_before(*places)
            chosen = builder.select(from_right, *places)
            chosen.annotate("unpredictable", function.module.node())
            layout.write(function, target, layout.read(function, chosen))
            step = builder.zext(from_right, I64)
            builder.jump(
                again, builder.sub(function.add(taken, 1), step), builder.add(following, step)
            )
        layout.write(function, target, layout.read(function, layout.at(function, left, taken)))
        builder.jump(again, function.add(taken, 1), following)
    builder.ret()


def _climb(layout: Layout, function: Function, items: Llvm, top: Llvm, at: Llvm, item: Any) -> None:
    """Move parents down into the hole `at` until the item fits, put it there and return."""
    builder, again = function.builder, function.block()
    (hole,) = builder.enter(again, at)
    place = layout.at(function, items, hole)
    with builder.if_then(builder.icmp_signed(">", hole, top)):
        above = builder.lshr(builder.sub(hole, i64(1)), i64(1))
        parent = layout.read(function, layout.at(function, items, above))
        with builder.if_then(layout.less(function, item, parent)):
            layout.write(function, place, parent)
            builder.jump(again, above)
    layout.write(function, place, item)
    builder.ret()


def _rise(layout: Layout, function: Function, items: Llvm, position: Llvm) -> None:
    item = layout.read(function, layout.at(function, items, position))
    _climb(layout, function, items, i64(0), position, item)


def _sink(
    layout: Layout, function: Function, items: Llvm, length: Llvm, top: Llvm, source: Llvm
) -> None:
    """Put the item at `source` into the heap under `top`. As in heapq, the hole first goes all the
    way down along the smaller children."""
    builder, again = function.builder, function.block()
    item = layout.read(function, layout.at(function, items, source))
    (hole,) = builder.enter(again, top)
    left = function.add(function.multiply(hole, 2), 1)
    with builder.if_then(builder.icmp_signed("<", left, length)):
        has_right = builder.icmp_signed("<", function.add(left, 1), length)
        right = builder.add(left, builder.zext(has_right, I64))
        children = [layout.read(function, layout.at(function, items, at)) for at in (left, right)]
        child = builder.select(layout.less(function, *children), left, right)
        child.annotate("unpredictable", function.module.node())
        chosen = layout.read(function, layout.at(function, items, child))
        layout.write(function, layout.at(function, items, hole), chosen)
        builder.jump(again, child)
    _climb(layout, function, items, top, hole, item)


_ROUTINES: dict[str, tuple[Any, Any, list[Any]]] = {
    "merge": (functools.partial(_merge, False), VOID, [PTR, PTR, I64, I64]),
    "merge_reversed": (functools.partial(_merge, True), VOID, [PTR, PTR, I64, I64]),
    "rise": (_rise, VOID, [PTR, I64]),
    "sink": (_sink, VOID, [PTR, I64, I64, I64]),
}
