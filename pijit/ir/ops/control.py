"""Ops that end a block or may leave native code."""

from __future__ import annotations

import sys
import traceback
from typing import Any

import numpy as np

from pijit.ir.graph import Op
from pijit.ir.ops.table import (
    Effect,
    Needs,
    NoRule,
    Place,
    Row,
    define,
    gives,
    integers_from,
    require,
)
from pijit.ir.types import BOOL, INT


def _bound(index: np.int64, size: np.int64, *, wraps: bool = True) -> np.int64:
    require((-size if wraps else 0) <= index < size)
    return index + size if index < 0 else index


def _pinned(name: str, effect: Effect = Effect.NONE, **properties: Any) -> Row:
    return Row(name, gives(), lambda *_, **__: None, effect | Effect.PINNED, **properties)


def _takes_a_bool(op: Op) -> bool:
    return [value.type for value in op.operands] == [BOOL]


define(
    # branch(condition) takes the block's first edge if true; leave always takes its exit.
    _pinned("jump", edges=1),
    _pinned("branch", edges=2, accepts=_takes_a_bool),
    _pinned("return", edges=0),
    _pinned("leave", edges=0, needs_exit=True),
    Row("check", gives(), require, accepts=_takes_a_bool, needs_exit=True, needs=Needs.NOTHING),
    # bound(index, size) is the index counted from the start; a negative one fails unless it
    # `wraps`.
    Row(
        "bound",
        gives(INT),
        _bound,
        attrs=("wraps",),
        accepts=integers_from(0),
        needs_exit=True,
        needs=Needs.NOTHING,
    ),
    # How many more frames the recursion limit allows. Only opaque Python can change that.
    Row(
        "frames_left",
        gives(INT),
        lambda: np.int64(sys.getrecursionlimit() - sum(1 for _ in traceback.walk_stack(None))),
        Effect.READS_HEAP,
        reads=(Place.CLASSES,),
        needs=Needs.NOTHING,
    ),
    # A deoptimisation point just before a loop. It never fails: checks that are hoisted out of the
    # loop use its snapshot.
    _pinned("anchor", attrs=("must",), needs_exit=True),
    # A safepoint, at the head of a loop. Now and then it lets signals and other threads run, and
    # exits if a handler raised or a guarded value changed meanwhile. One that is `for_kernels` only
    # lends its exit to the kernels after it.
    _pinned("poll", attrs=("for_kernels",), needs_exit=True),
    # Follows opaque Python: exits if a guarded function, class or module changed, if floating-point
    # errors can now raise, or if the ndarray behind an operand has other data, sizes or flags.
    _pinned("recheck", Effect.READS_HEAP, needs_exit=True, nanoseconds=30),
    # Exits if an op with errors="warn" has had, since the last trap, an error that `np.errstate`
    # does not ignore. Its snapshot is from before those ops, so that NumPy itself reports it.
    _pinned("trap", needs_exit=True),
    # release(value) stands where CPython drops a reference to an object or array, which lives until
    # then. It exits if nothing else holds it and its death could be seen, so that CPython does the
    # dropping. A `displaced` one is about to be overwritten in the heap. With `owns_inputs`, no
    # caller holds the graph's inputs.
    _pinned("release", attrs=("displaced", "owns_inputs"), needs_exit=True, nanoseconds=1),
    # As release, where nothing follows that a finaliser could upset.
    _pinned("keep_alive"),
    derivative=NoRule.DISCRETE,
)
