"""Remembers, on the way down the dominator tree, what was computed and what was written since."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from pijit.ir.aliases import Places
from pijit.ir.graph import Op
from pijit.passes.editing import split_offset

Item = TypeVar("Item")

# Looking no further back than this keeps the work linear.
_LONGEST_MEMORY = 64


class Scoped(Generic[Item]):
    """A table whose entries vanish with the scope in which they were made."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Item | None] = {}
        self._undo: list[list[tuple[Hashable, Item | None]]] = []
        self.get = self._items.get

    def enter(self) -> None:
        self._undo.append([])

    def leave(self) -> None:
        self._items.update(reversed(self._undo.pop()))

    def __setitem__(self, key: Hashable, item: Item) -> None:
        self._undo[-1].append((key, self._items.get(key)))
        self._items[key] = item


class Write(NamedTuple):
    places: Places
    op: Op | None  # None for all that the paths into a merge may write


class WriteLog:
    """The writes on the way to the present op. A time is a length that the log once had."""

    def __init__(self) -> None:
        self._writes: list[Write] = []
        self._marks: list[int] = []

    @property
    def now(self) -> int:
        return len(self._writes)

    def enter(self) -> None:
        self._marks.append(self.now)

    def leave(self) -> None:
        del self._writes[self._marks.pop() :]

    def add(self, places: Places, op: Op | None = None) -> None:
        if places:
            self._writes.append(Write(places, op))

    def is_untouched(self, places: Places, since: int, reader: Op | None = None) -> bool:
        if not places:
            return True
        return self.now - since <= _LONGEST_MEMORY and all(
            write.places.isdisjoint(places) or _misses(write.op, reader)
            for write in self._writes[since:]
        )


def _misses(store: Op | None, load: Op | None) -> bool:
    """Whether a store and a load are sure to name different elements of one array."""
    if not (store and load and store.name == "store" and load.name == "load"):
        return False
    array = load.operands[0]
    if store.operands[0] is not array or not array.array.is_packed:
        return False
    pairs = zip(
        map(split_offset, store.operands[2:]), map(split_offset, load.operands[1:]), strict=True
    )
    return any(a[0] is b[0] and (a[1] - b[1]) % (1 << 64) for a, b in pairs)
