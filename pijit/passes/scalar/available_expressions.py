"""The scoped tables of value numbering: the available expressions, and the writes since each."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from pijit.ir.analysis.aliases import Places
from pijit.ir.graph import Op

Item = TypeVar("Item")

# Looking no further back than this keeps the work linear.
_LONGEST_MEMORY = 64


class ScopedTable(Generic[Item]):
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

    def is_untouched(
        self, places: Places, since: int, misses: Callable[[Op], bool] | None = None
    ) -> bool:
        """Whether no write since then may reach these places, unless it `misses` what matters."""
        if not places:
            return True
        return self.now - since <= _LONGEST_MEMORY and all(
            write.places.isdisjoint(places) or (write.op and misses and misses(write.op))
            for write in self._writes[since:]
        )
