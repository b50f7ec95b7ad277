"""Functionalisation: an array that is written to becomes a series of nodes that are not."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.ir.ops import OPS
from pijit.ir.types import DType
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.trace import Indivisible, Trace

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def phantom(dtype: DType, shape: Sequence[int]) -> np.ndarray[Any, Any]:
    """An array of any size, for capture to take the type of. Pages never touched are free."""
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        if sys.platform == "win32":
            memory = mmap.mmap(-1, nbytes or 1)
        else:
            memory = mmap.mmap(-1, nbytes or 1, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError:
        # Address space is limited. Capture then assumes less of the strides.
        return np.broadcast_to(np.zeros((), dtype), shape)
    return np.ndarray(shape, dtype, memory)


def packed_strides(window: Window) -> tuple[int, ...]:
    """The window's strides, were its buffer packed. The array made here must never be read."""
    first = window.buffer.first
    strides, step = [0] * len(first.shape), first.dtype.itemsize
    for axis in reversed(first.order):
        strides[axis] = step
        step *= first.shape[axis] or 1
    whole = np.lib.stride_tricks.as_strided(np.empty(1, first.dtype), first.shape, strides)
    return window.of(whole).strides


@dataclass(eq=False)
class Buffer:
    """An allocation. One that `is_lent` may share memory with an object, and cannot be followed.

    An argument's `stores` say which of its elements have been written, by the view that was used.
    """

    first: Node
    is_argument: bool = False
    is_lent: bool = False
    stores: dict[Hashable, Store] = field(default_factory=dict)
    _contents: Node | None = field(init=False)

    def __post_init__(self) -> None:
        self._contents = self.first

    @property
    def contents(self) -> Node:
        if self._contents is None:
            raise Indivisible("it uses an array by another name after a loop that swaps it")
        return self._contents

    @contents.setter
    def contents(self, node: Node) -> None:
        self._contents = self.contents and node

    def give_up(self) -> None:
        """The memory now belongs to one of several other buffers, and it is not known to which."""
        self._contents = None


@dataclass(frozen=True)
class Store:
    """The elements of a window that a mask picks, or all of them."""

    window: Window
    mask: Node | None


@dataclass(eq=False)
class Window:
    """An array of the graph: a whole buffer, or the view op `name` of another window."""

    buffer: Buffer
    parent: Window | None = None
    name: str = ""
    numbers: tuple[Node, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    _seen: tuple[Node, Node] | None = None

    def view(self, name: str, numbers: tuple[Node, ...], attrs: dict[str, Any]) -> Window:
        return Window(self.buffer, self, name, numbers, attrs)

    def read(self, trace: Trace) -> Node:
        if self.parent is None:
            return self.buffer.contents
        whole = self.parent.read(trace)
        if self._seen is None or self._seen[0] is not whole:
            self._seen = whole, trace.run(self.name, [whole, *self.numbers], self.attrs)
        return self._seen[1]

    def write(self, trace: Trace, contents: Node) -> None:
        if self.buffer.is_lent:
            raise Indivisible("it writes to an array that a NumPy function has seen or made")
        if self.parent is None:
            self.buffer.contents = contents
        else:
            whole = self.parent.read(trace)
            self.parent.write(trace, _INVERSES[self.name](trace, whole, contents, self))

    def note_store(self, trace: Trace, mask: Node | None) -> None:
        """No other element may be written back, since someone else may be writing it."""
        if not self.buffer.is_argument:
            return
        if earlier := self.buffer.stores.get(key := self._key()):
            mask = mask and earlier.mask and trace.apply("logical_or", earlier.mask, mask)
        self.buffer.stores[key] = Store(self, mask)

    @property
    def is_stored_whole(self) -> bool:
        """Whether every element of this part of an argument is known to have been written."""
        store = self.buffer.stores.get(self._key())
        return store is not None and store.mask is None

    def _key(self) -> Hashable:
        numbers = tuple(int(node.value) for node in self.numbers)
        return self.parent and (self.parent._key(), self.name, numbers, *self.attrs.items())

    def covers_splits(self, trace: Trace) -> bool:
        """Whether the window has all of every split axis of its buffer, in order."""
        if self.parent is None:
            return True
        whole, axis = self.parent.read(trace), self.attrs.get("axis")
        is_partial = self.name == "diagonal" or axis in whole.domain
        if self.name == "slice":
            is_partial &= [node.value for node in self.numbers] != [0, whole.shape[axis or 0], 1]
        return not is_partial and self.parent.covers_splits(trace)

    def of(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The same view of a real array, which stands for the buffer."""
        if self.parent is None:
            return array
        numbers = [node.value for node in self.numbers]
        view: np.ndarray[Any, Any] = OPS[self.name].evaluate(
            self.parent.of(array), *numbers, **self.attrs
        )
        return view


def _unslice(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    start, _, step = (int(node.value) for node in view.numbers)
    return trace.replaced(whole, part, view.attrs["axis"], start, step)


def _unindex(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    axis = view.attrs["axis"]
    shape = *part.shape[:axis], 1, *part.shape[axis:]
    others = tuple(other for other in range(len(shape)) if other != axis)
    row = trace.apply("broadcast", part, *shape, axes=others)
    return trace.replaced(whole, row, axis, int(view.numbers[0].value), 1)


def _untranspose(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    return trace.apply("transpose", part, axes=tuple(np.argsort(view.attrs["axes"]).tolist()))


def _unshape(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    if part.nbytes != whole.nbytes:
        raise Indivisible("it writes to a broadcast array")
    return trace.apply("reshape", part, *whole.shape)


def _uncomponent(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    names = ("real", "imag")
    parts = [part if name == view.attrs["part"] else trace.apply(name, whole) for name in names]
    return trace.apply("complex", *parts)


def _undiagonal(trace: Trace, whole: Node, part: Node, view: Window) -> Node:
    return trace.scattered(whole, part, [trace.apply("iota", *part.shape)] * 2)


# Each gives the contents of a view's parent once the view has new contents.
_INVERSES: dict[str, Callable[[Trace, Node, Node, Window], Node]] = {
    "slice": _unslice,
    "index": _unindex,
    "transpose": _untranspose,
    "reshape": _unshape,
    "broadcast": _unshape,
    "component": _uncomponent,
    "diagonal": _undiagonal,
    "read_only": lambda trace, whole, part, view: part,
}
