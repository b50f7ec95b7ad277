"""Ops that end a block or may leave native code."""

from __future__ import annotations

import numpy as np

from pijit.ir.ops.table import Effect, NoRule, Row, define, gives, require
from pijit.ir.types import INT

TERMINATORS = ("jump", "branch", "return", "leave")


def _bound(index: np.int64, size: np.int64, *, wraps: bool = True) -> np.int64:
    require((-size if wraps else 0) <= index < size)
    return index + size if index < 0 else index


def _nothing(*operands: object, **attrs: object) -> None:
    return None


define(
    # branch(condition) takes the block's first edge if true; leave always takes its exit.
    *(Row(name, gives(), _nothing, Effect.PINNED) for name in TERMINATORS),
    Row("check", gives(), require),
    # bound(index, size) is the index counted from the start; a negative one fails unless it
    # `wraps`.
    Row("bound", gives(INT), _bound),
    # Stands just before a loop and never fails: checks hoisted out of the loop use its snapshot.
    Row("anchor", gives(), _nothing, Effect.PINNED),
    # Stands at the head of a loop. Now and then it lets signals and other threads run, and exits if
    # a handler raised or a guarded value changed meanwhile. One that is `for_kernels` only lends
    # its exit to the kernels after it.
    Row("poll", gives(), _nothing, Effect.PINNED),
    # Follows opaque Python: exits if a guarded function, class or module changed, if floating-point
    # errors can now raise, or if the ndarray behind an operand has other data, sizes or flags.
    Row("recheck", gives(), _nothing, Effect.READS_HEAP | Effect.PINNED),
    # release(value) stands where CPython drops a reference to an object or array, which lives until
    # then. It exits if nothing else holds it and its death could be seen, so that CPython does the
    # dropping. A `displaced` one is about to be overwritten in the heap. With `owns_inputs`, no
    # caller holds the graph's inputs.
    Row("release", gives(), _nothing, Effect.PINNED),
    # As release, where nothing follows that a finaliser could upset.
    Row("keep_alive", gives(), _nothing, Effect.PINNED),
    derivative=NoRule.DISCRETE,
)
