"""Binary searches, with no branch on the data.

In a sorted table every search gives one answer, and the library checks that the table is sorted
before it looks up an array of keys. For one key that check would cost more than the search, so that
search probes the same entries as NumPy's, and gives NumPy's answer in any table.

Keys often come in order. So in a long table, a vector of them is first looked for in a window that
starts where the last vector ended, and a pass over sorted keys takes linear time, as NumPy's does.
"""

from __future__ import annotations

import numpy as np

from pijit import abi
from pijit.codegen.counted_loops import bit_length, greatest, least, loop, moved
from pijit.codegen.function import ArrayRef, Function, Int, Llvm, Variable, i64
from pijit.codegen.kernels.strips import Strip
from pijit.codegen.llvm import I64
from pijit.codegen.math import simd
from pijit.ir.types import BOOL
from pijit.records import dataclass

_WINDOW, _SHORT_TABLE = 32, 512

# NumPy 2.5 changed its search. Only the new one looks at the fourth of these entries.
_NUMPY_HALVES_LENGTHS = np.searchsorted([0, 0, 0, 2, 0], 1) == 3


@dataclass(frozen=True)
class Search:
    """`key` is a scalar, or a vector of keys."""

    function: Function
    table: ArrayRef
    side: str
    key: Llvm

    def in_lanes(self, strip: Strip) -> Llvm:
        function, builder, table = self.function, self.function.builder, self.table
        size = table.sizes[0]
        if isinstance(size, int) and size <= _SHORT_TABLE:
            return self._among(strip, 0, size)
        last = function.alloca(I64)
        function.fill(last, abi.WORD, on_entry=True)
        first, count = Variable(function, I64(0)), Variable(function, i64(size))
        with builder.if_then(builder.icmp_signed(">", i64(size), I64(_SHORT_TABLE))):
            start = least(function, function.load(I64, last), function.add(size, -_WINDOW))
            is_near = self._are_between(strip, start, function.add(start, _WINDOW - 1))
            first.set(builder.select(is_near, start, I64(0)))
            count.set(builder.select(is_near, I64(_WINDOW - 1), i64(size)))
        found = self._among(strip, first.get(), count.get())
        before = function.add(builder.extract_element(found, strip.lanes - 1), -1)
        function.store(greatest(function, before, 0), last)
        return found

    def _are_between(self, strip: Strip, low: Llvm, high: Llvm) -> Llvm:
        """Whether every key belongs after one entry, and not after another."""
        builder = self.function.builder
        yes, no = (simd.constant(BOOL.dtype, flag, strip.lanes) for flag in (True, False))
        lower, upper = (simd.splat(builder, self._entry(at), strip.lanes) for at in (low, high))
        is_outside = self._choose(lower, self._choose(upper, yes, no), yes)
        return builder.not_(simd.any_lane(builder, is_outside))

    def _among(self, strip: Strip, first: Int, count: Int) -> Llvm:
        """The places of keys that belong just before, among or just after some entries."""
        function, builder, table = self.function, self.function.builder, self.table
        found = Variable(function, simd.splat(builder, i64(first), strip.lanes))
        candidates = Variable(function, i64(function.add(count, 1)))
        stride = simd.splat(builder, i64(table.strides[0]), strip.lanes)
        before_first = moved(function, table.data, function.multiply(table.strides[0], -1))
        with loop(function, 0, bit_length(function, count)):
            half = builder.lshr(candidates.get(), I64(1))
            candidates.set(builder.sub(candidates.get(), half))
            probe = builder.add(found.get(), simd.splat(builder, half, strip.lanes))
            entry = strip.gather(before_first, builder.mul(probe, stride), table.type.dtype)
            found.set(self._choose(entry, probe, found.get()))
        return found.get()

    def alone(self) -> Llvm:
        return self._halving_lengths() if _NUMPY_HALVES_LENGTHS else self._closing_in()

    def _closing_in(self) -> Llvm:
        """Each probe is the middle of the entries left, and is itself ruled out."""
        function, builder, size = self.function, self.function.builder, self.table.sizes[0]
        low, high = Variable(function, I64(0)), Variable(function, i64(size))
        with (
            loop(function, 0, bit_length(function, size)),
            builder.if_then(builder.icmp_signed("<", low.get(), high.get())),
        ):
            middle = builder.lshr(builder.add(low.get(), high.get()), I64(1))
            entry = self._entry(middle)
            low.set(self._choose(entry, builder.add(middle, I64(1)), low.get()))
            high.set(self._choose(entry, high.get(), middle))
        return low.get()

    def _halving_lengths(self) -> Llvm:
        """Each probe keeps the larger half of a length, and a last one tests the entry left."""
        function, builder, size = self.function, self.function.builder, self.table.sizes[0]
        base, length = Variable(function, I64(0)), Variable(function, i64(size))
        with builder.if_then(builder.icmp_signed(">", i64(size), I64(0))):
            with loop(function, 0, bit_length(function, function.add(size, -1))):
                half = builder.lshr(length.get(), I64(1))
                length.set(builder.sub(length.get(), half))
                probe = builder.add(base.get(), half)
                base.set(self._choose(self._entry(probe), probe, base.get()))
            last = base.get()
            base.set(self._choose(self._entry(last), builder.add(last, I64(1)), last))
        return base.get()

    def _entry(self, position: Llvm) -> Llvm:
        table = self.table
        place = self.function.address(table, [position])
        return self.function.load_scalar(table.type.dtype, place, table.region)

    def _choose(self, entry: Llvm, if_after: Llvm, otherwise: Llvm) -> Llvm:
        """The first value where the key belongs after the entry."""
        select = self.function.builder.select
        if self.side == "left":
            return select(self._sorts_before(entry, self.key), if_after, otherwise)
        return select(self._sorts_before(self.key, entry), otherwise, if_after)

    def _sorts_before(self, a: Llvm, b: Llvm) -> Llvm:
        builder, kind = self.function.builder, self.table.type.dtype.kind
        if kind == "f":  # NaN sorts last
            is_less = builder.fcmp_unordered("<", a, b)
            return builder.and_(is_less, builder.fcmp_ordered("ord", a, a))
        return (builder.icmp_signed if kind == "i" else builder.icmp_unsigned)("<", a, b)
