"""Cotangent accumulation: what each tangent has gathered, at one point of the backward run.

A cotangent stays a plain value for as long as it can, so that the scheduler can fuse it. It moves
into a buffer, which belongs to the root of its views, when only a part of the array is addressed.
An array that is written under two names at once has a shadow for its buffer: an array of zeros that
the forward run makes and passes along in place of the tangent, so that it has both names too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from pijit.autodiff.analysis.overwrites import Overwrites
from pijit.autodiff.backward.tape import Recall
from pijit.ir.analysis.aliases import is_view, root_of
from pijit.ir.graph import Const, Op, Value
from pijit.ir.ops.derivatives import packed
from pijit.ir.terms import Term, is_array, total
from pijit.ir.traits import is_fresh
from pijit.ir.types import fits


def repeats_elements(op: Op) -> bool:
    """Whether the op is a view in which elements repeat."""
    return op.name == "windows" or (op.name == "broadcast" and bool(_repeated_axes(op)))


def _repeated_axes(op: Op) -> list[int]:
    moving = [
        a for a, n in zip(op.attrs["axes"], op.operands[0].array.shape, strict=True) if n != 1
    ]
    return [a for a, n in enumerate(op.result.array.shape) if a not in moving and n != 1]


def views_of(value: Value) -> list[Op]:
    """The ops that lead from the root to this view."""
    return [*views_of(value.op.operands[0]), value.op] if value.op and is_view(value.op) else []


def _unbroadcast(recall: Recall, op: Op, g: Term) -> Term:
    source, axes = op.operands[0], op.attrs["axes"]
    moving = [k for k, size in enumerate(source.array.shape) if size != 1]
    summed = [a for a in range(op.result.array.ndim) if a not in [axes[k] for k in moving]]
    if not is_array(g.value):
        sizes = recall.sizes(op.result)
        for axis in _repeated_axes(op):
            g = g * g.emitter.wrap(sizes[axis]).astype(g.dtype)
        return g
    if not _repeated_axes(op):
        for axis in reversed(summed):
            g = g.emitter.term("index", g, 0, axis=axis)
    else:
        g = g.sum(summed)
    ranked = sorted(moving, key=axes.__getitem__)
    if is_array(g.value) and ranked == list(range(source.array.ndim)):
        return g
    return g.spread(recall.sizes(source), ranked)


def _unwindow(recall: Recall, op: Op, g: Term) -> Term:
    """Each element gathers the shares of all the windows that hold it."""
    source, axis, emitter = op.operands[0], op.attrs["axis"], g.emitter
    sizes, rank = recall.sizes(op.result), source.array.ndim
    others, pair = [a for a in range(rank) if a != axis], [sizes[axis], sizes[rank]]
    start, offset = (emitter.term("iota", size).spread(pair, [n]) for n, size in enumerate(pair))
    sums = emitter.number(0, g.dtype).filled(recall.sizes(source), source.array.order)
    shares = g.filled(sizes).transpose([axis, rank, *others])
    emitter.do("scatter", sums.transpose([axis, *others]), shares, start + offset, kind="add")
    return sums


def _untranspose(recall: Recall, op: Op, g: Term) -> Term:
    return g.transpose(np.argsort(op.attrs["axes"]).tolist()) if is_array(g.value) else g


def _unreshape(recall: Recall, op: Op, g: Term) -> Term:
    return g.reshape(recall.sizes(op.operands[0])) if is_array(g.value) else g


# The views that cover their source, so that a cotangent goes back through them as a value.
_INVERSES: dict[str, Callable[[Recall, Op, Term], Term]] = {
    "broadcast": _unbroadcast,
    "windows": _unwindow,
    "transpose": _untranspose,
    "reshape": _unreshape,
}


class Adjoints:
    """An array's pending cotangent may be a scalar, which then stands for every element."""

    def __init__(self, recall: Recall, overwrites: Overwrites) -> None:
        self.recall, self.overwrites, self.emitter = recall, overwrites, recall.emitter
        self._pending: dict[Value, dict[Value, Term]] = {}
        self._buffers: dict[Value, Term] = {}
        # A view whose elements count as zero, and the value that the buffer still holds there.
        self._cleared: dict[Value, tuple[Value, Term]] = {}
        self._canonical: dict[Hashable, Value] = {}
        self._released: set[Value] = set()
        self._held: list[Term] = []

    def fork(self) -> Adjoints:
        other = Adjoints(self.recall, self.overwrites)
        other._pending = {root: dict(views) for root, views in self._pending.items()}
        other._buffers, other._cleared = dict(self._buffers), dict(self._cleared)
        other._canonical, other._released = dict(self._canonical), set(self._released)
        return other

    def next_op(self) -> None:
        """Nothing that was taken is still in a rule's hands."""
        self._held.clear()

    def add(self, value: Value, g: Term | None) -> None:
        if g is not None and value in self.recall.forward.linear:
            views, value = self._pending.setdefault(root_of(value), {}), self._first_like(value)
            views[value] = views[value] + g if value in views else g

    def own(self, root: Value, g: Term) -> None:
        """Start from a value that nothing else refers to."""
        if is_array(root):
            self._buffers[root] = g
        else:
            self.add(root, g)

    def take(self, root: Value) -> Term | None:
        """All of a root's cotangent, which is zero afterwards."""
        if self.overwrites.is_shared(root):
            return self.overwrite(root)
        self._settle_views(root)
        buffer = self._buffers.pop(root, None)
        if buffer:
            self._released.add(buffer.value)
        g = total([buffer, self._pending.pop(root, {}).get(root)])
        self._held += [g] if g else []
        return g

    def give_up(self, root: Value) -> Value:
        """A root's cotangent, as an argument for a parameter that will own it."""
        if not is_array(root):
            return (self.take(root) or self.emitter.number(0, root.dtype)).value
        self._flush(root)
        buffer = self._buffer(root)
        del self._buffers[root]
        self._held.append(buffer)
        if fits(buffer.value.type, packed(root.type)):
            return buffer.value
        return self.emitter.conform(buffer, root).value

    def current(self, view: Value) -> Term | None:
        """The view of the buffer, with all that was gathered in it, unless nothing was."""
        root = root_of(view)
        if self.overwrites.is_shared(root):
            self._flush_shared()
        elif root not in self._buffers and not self._pending.get(root):
            return None
        self._flush(root)
        return self._viewed(self._buffer(root), views_of(view))

    def overwrite(self, view: Value) -> Term | None:
        """The cotangent of a view's elements, which is zero afterwards."""
        is_shared, root = self.overwrites.is_shared(view), root_of(view)
        if view is root and not is_shared:
            return self.take(root)
        if (place := self.current(view)) is None:
            return None
        self._held.append(g := place.copy())
        if is_shared:
            self.emitter.do("assign", place, self.emitter.number(0, g.dtype))
        else:
            self._cleared[root] = self._first_like(view), g
        return g

    @contextlib.contextmanager
    def target(self, view: Value) -> Iterator[Term]:
        """A place to which the block adds a share of the view's cotangent."""
        ops = views_of(view)
        last = max((n for n, op in enumerate(ops) if repeats_elements(op)), default=None)
        if last is None:
            yield self._viewed(self._buffer(root_of(view)), ops)
        else:
            whole = self._zeros(ops[last].result)
            yield self._viewed(whole, ops[last + 1 :])
            self.add(ops[last].result, whole)

    def end_block(self) -> None:
        """Views and shadows are found by values that do not exist before their block."""
        for root in [*self._pending, *self._cleared]:
            self._settle_views(root)
        self._flush_shared()
        self._canonical.clear()

    def _flush_shared(self) -> None:
        for root in [root for root in self._pending if self.overwrites.is_shared(root)]:
            self._flush(root)

    def _first_like(self, value: Value) -> Value:
        """One value for all the views that are made alike."""
        op = value.op
        if op is None or not is_view(op):
            return value
        numbers = [int(v.value) if isinstance(v, Const) else v for v in op.operands[1:]]
        key = op.name, self._first_like(op.operands[0]), *numbers, repr(op.attrs)
        return self._canonical.setdefault(key, value)

    def _viewed(self, array: Term, ops: list[Op]) -> Term:
        for op in ops:
            array = self.emitter.term(
                op.name, array, *map(self.recall, op.operands[1:]), **op.attrs
            )
        return array

    def _zeros(self, like: Value) -> Term:
        return self.emitter.number(0, like.dtype).filled(self.recall.sizes(like), like.array.order)

    def _buffer(self, root: Value) -> Term:
        if self.overwrites.is_shared(root):
            return self.recall(root)
        if root in self._cleared:
            self._clear(root)
        if root not in self._buffers:
            g = self._pending.get(root, {}).pop(root, None)
            if g is None:
                g = self._zeros(root)
            elif not is_array(g.value):
                g = g.filled(self.recall.sizes(root), root.array.order)
            elif not self._is_spare(g.value, root):
                g = g.copy(root.array.order)
            self._buffers[root] = g
        return self._buffers[root]

    def _clear(self, root: Value) -> None:
        view, old = self._cleared.pop(root)
        new = self._pending.get(root, {}).pop(view, self.emitter.number(0, view.dtype))
        if new.value is not old.value:
            self.emitter.do("assign", self._viewed(self._buffers[root], views_of(view)), new)

    def _is_spare(self, array: Value, root: Value) -> bool:
        """Whether an array may become the root's buffer, since nothing else will read it."""
        if not (is_fresh(array.op) or array in self._released):
            return False
        others = [g for views in self._pending.values() for g in views.values()]
        others += [*self._held, *self._buffers.values(), *(g for _, g in self._cleared.values())]
        is_read = any(root_of(g.value) is array for g in others)
        return not is_read and array.array.is_packed and array.array.order == root.array.order

    def _settle_views(self, root: Value) -> None:
        if root in self._cleared:
            self._clear(root)
        pending = self._pending.get(root, {})
        while views := [view for view in pending if view is not root]:
            view = max(views, key=lambda view: len(views_of(view)))
            assert view.op
            if view.op.name in _INVERSES:
                g = _INVERSES[view.op.name](self.recall, view.op, pending.pop(view))
                self.add(view.op.operands[0], g)
                continue
            with self.target(view) as place:
                self.emitter.do("assign", place, place + pending.pop(view))

    def _flush(self, root: Value) -> None:
        self._settle_views(root)
        if root in self._pending.get(root, ()):
            buffer = self._buffer(root)
            if g := self._pending[root].pop(root, None):
                self.emitter.do("assign", buffer, buffer + g)
        self._pending.pop(root, None)
