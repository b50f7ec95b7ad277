"""A strip: the elements that one iteration of a vector loop covers, with its loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pijit.codegen import llvm
from pijit.codegen.counted_loops import least, loop, moved
from pijit.codegen.function import Function, Int, Llvm, Variable, i64
from pijit.codegen.llvm import I1, I8, I32, I64, PTR, VOID
from pijit.codegen.math import simd
from pijit.ir.types import DType
from pijit.target import Target

_ONE_BY_ONE = 8
_BYTE = np.dtype(np.uint8)


def counting(element: llvm.Type, lanes: int, step: int = 1) -> Llvm:
    return llvm.vector(element, lanes).of([n * step for n in range(lanes)])


def _has_masked_store(dtype: DType, target: Target) -> bool:
    """Whether one instruction stores some lanes of a vector of these."""
    return target.avx512 or (target.vector_bytes >= 32 and dtype.itemsize >= 4)


class Strip:
    """`lanes` elements, of which the first `count` exist.

    A strip that is `exact` has a count that is known now, and moves just that many without masks.
    Those would keep a small array out of registers, and stall a load that follows the store.
    """

    def __init__(self, function: Function, lanes: int, count: Int, exact: bool = False) -> None:
        self.function, self.builder = function, function.builder
        self.lanes, self.count = lanes, count
        self.is_full = isinstance(count, int) and count == lanes
        self.exact = exact and isinstance(count, int)
        self.mask = self._first(count)
        # The lanes that exist, and that no earlier iteration has covered.
        self.unseen = self.mask

    def skip(self, count: Int) -> None:
        """Say that the first lanes of a full strip were in the last one too."""
        limit = simd.splat(self.builder, self.builder.trunc(i64(count), I32), self.lanes)
        self.unseen = self.builder.icmp_signed(">=", counting(I32, self.lanes), limit)

    def _first(self, count: Int) -> Llvm | None:
        """A mask of the first `count` lanes, which may be fewer than none or more than all."""
        if isinstance(count, int):
            flags = [int(lane < count) for lane in range(self.lanes)]
            return None if all(flags) else llvm.vector(I1, self.lanes).of(flags)
        limit = simd.splat(self.builder, self.builder.trunc(count, I32), self.lanes)
        return self.builder.icmp_signed("<", counting(I32, self.lanes), limit)

    def within(self, guard: Llvm | None) -> Llvm | None:
        """The lanes that exist, and in which a vector of bools holds."""
        if guard is None or self.mask is None:
            return self.mask if guard is None else guard
        return self.builder.and_(guard, self.mask)

    def _reversed(self, value: Llvm) -> Llvm:
        return value and simd.permuted(self.builder, value, range(self.lanes)[::-1])

    def _resized(self, value: Llvm, lanes: int) -> Llvm:
        if isinstance(value, tuple):
            return tuple(self._resized(part, lanes) for part in value)
        picks = [min(lane, value.type.count) for lane in range(lanes)]
        return self.builder.shuffle(value, value.type(0), picks)

    def _steps(self, stride: Int) -> Llvm:
        if isinstance(stride, int):
            return counting(I64, self.lanes, stride)
        spread = simd.splat(self.builder, stride, self.lanes)
        return self.builder.mul(spread, counting(I64, self.lanes))

    def _places(self, pointer: Llvm, stride: Int) -> list[Llvm]:
        """The address of each lane. Any that turns out not to exist has that of the last."""
        function = self.function
        if isinstance(self.count, int):
            lanes = list(range(self.count))
        else:
            last = function.add(self.count, -1)
            lanes = [least(function, lane, last) for lane in range(self.lanes)]
        return [moved(function, pointer, function.multiply(stride, lane)) for lane in lanes]

    def load(self, pointer: Llvm, stride: Int, dtype: DType, guard: Llvm | None = None) -> Llvm:
        """The elements that start at a pointer and lie `stride` bytes apart."""
        builder, lanes = self.builder, self.lanes
        step = stride / dtype.itemsize if isinstance(stride, int) else None
        if step == 1 and guard is None and self.exact and not self.is_full:
            return self._resized(simd.load(builder, pointer, dtype, self.count), lanes)
        is_few = self.exact and self.count <= _ONE_BY_ONE
        if step != 1 and guard is None and (is_few or (self.is_full and step != -1)):
            return self._one_by_one(self._places(pointer, stride), dtype)
        mask = self.within(guard)
        if step == 1:
            return simd.load(builder, self._if_used(pointer, guard), dtype, lanes, mask)
        if step == -1:
            last = self._if_used(moved(self.function, pointer, stride * (lanes - 1)), guard)
            return self._reversed(simd.load(builder, last, dtype, lanes, self._reversed(mask)))
        if guard is not None:
            return self.gather(pointer, self._steps(stride), dtype, mask)
        return self._one_by_one(self._places(pointer, stride), dtype)

    def _if_used(self, pointer: Llvm, guard: Llvm | None) -> Llvm:
        """With every lane off, a load may point far outside its array, as in `np.roll`. If no page
        is mapped there it takes a hundred cycles, so it is pointed at the stack instead."""
        if guard is None:
            return pointer
        is_used = simd.any_lane(self.builder, guard)
        return self.builder.select(is_used, pointer, self.function.alloca(I8, 16, align=16))

    def gather(self, pointer: Llvm, offsets: Llvm, dtype: DType, mask: Llvm | None = None) -> Llvm:
        """The elements at a vector of byte offsets. Lanes that are off read from the stack.

        The gather instruction is no quicker than this, and under some microcode four times slower.
        """
        builder, function = self.builder, self.function
        if mask is not None:
            harmless = builder.ptrtoint(function.alloca(I8, 16, align=16), I64)
            base = simd.splat(builder, builder.ptrtoint(pointer, I64), self.lanes)
            offsets = builder.add(offsets, base)
            offsets = builder.select(mask, offsets, simd.splat(builder, harmless, self.lanes))
        lanes = range(self.count if isinstance(self.count, int) else self.lanes)
        numbers = [builder.extract_element(offsets, lane) for lane in lanes]
        if mask is not None:
            return self._one_by_one([builder.inttoptr(n, PTR) for n in numbers], dtype)
        return self._one_by_one([moved(function, pointer, n) for n in numbers], dtype)

    def _one_by_one(self, places: Sequence[Llvm], dtype: DType) -> Llvm:
        if dtype.kind == "c":
            part = simd.part_dtype(dtype)
            seconds = [moved(self.function, place, part.itemsize) for place in places]
            return self._one_by_one(places, part), self._one_by_one(seconds, part)
        stored = _BYTE if dtype.kind == "b" else dtype
        vector = simd.constant(stored, 0, self.lanes)
        for lane, place in enumerate(places):
            element = simd.load(self.builder, place, stored)
            vector = self.builder.insert_element(vector, element, lane)
        return simd.from_memory(self.builder, vector, dtype)

    def store(self, value: Llvm, pointer: Llvm, stride: Int, dtype: DType, region: str) -> None:
        builder = self.builder
        step = stride / dtype.itemsize if isinstance(stride, int) else None
        if step == 1 and self.exact and not self.is_full:
            simd.store(builder, self._resized(value, self.count), pointer, dtype)
        elif step == 1:
            self.function.within(region, simd.store(builder, value, pointer, dtype, self.mask))
        elif self.exact and self.count <= _ONE_BY_ONE and dtype.kind != "c":
            for lane, place in enumerate(self._places(pointer, stride)):
                simd.store(builder, builder.extract_element(value, lane), place, dtype)
        elif step == -1:
            last = moved(self.function, pointer, stride * (self.lanes - 1))
            simd.store(builder, self._reversed(value), last, dtype, self._reversed(self.mask))
        else:
            simd.scatter(builder, value, pointer, self._steps(stride), dtype, self.mask)

    def store_where(
        self, value: Llvm, pointer: Llvm, stride: Int, dtype: DType, guard: Llvm
    ) -> None:
        """Write only the lanes in which the guard holds."""
        builder, mask = self.builder, self.within(guard)
        assert mask is not None
        is_packed = isinstance(stride, int) and stride == dtype.itemsize
        if is_packed and _has_masked_store(dtype, self.function.target):
            simd.store(builder, value, pointer, dtype, mask)
            return
        bits = builder.bitcast(mask, llvm.integer(self.lanes))
        if is_packed:
            is_whole = builder.icmp_signed("==", bits, bits.type(-1))
            with builder.if_then(is_whole):
                simd.store(builder, value, pointer, dtype)
            bits = builder.select(is_whole, bits.type(0), bits)
        self._store_lanes(value, pointer, stride, dtype, bits)

    def _store_lanes(
        self, value: Llvm, pointer: Llvm, stride: Int, dtype: DType, bits: Llvm
    ) -> None:
        """A loop over the bits that are set. LLVM's own form has a branch for every lane."""
        function, builder = self.function, self.builder
        bits = bits if bits.type == I64 else builder.zext(bits, I64)
        staged = function.spare(self.lanes * dtype.itemsize, "lanes")
        simd.store(builder, value, staged, dtype)
        left = Variable(function, bits)
        with loop(function, 0, function.invoke("llvm.ctpop.i64", I64, bits), may_unroll=False):
            bits = left.get()
            lane = function.invoke("llvm.cttz.i64", I64, bits, I1(1))
            left.set(builder.and_(bits, builder.add(bits, I64(-1))))
            element = moved(function, staged, function.multiply(lane, dtype.itemsize))
            place = moved(function, pointer, function.multiply(lane, stride))
            function.copy(place, element, dtype.itemsize)

    def _picked(self, sources: Sequence[Llvm], picks: Sequence[tuple[int, int]]) -> Llvm:
        """A vector that has, in each lane, the given lane of the given source."""
        first, *others = sorted({source for source, _ in picks})
        vector, places = sources[first], [lane if s == first else 0 for s, lane in picks]
        for other in others or [first]:
            chosen = [
                self.lanes + lane if source == other else place
                for (source, lane), place in zip(picks, places, strict=True)
            ]
            vector = self.builder.shuffle(vector, sources[other], chosen)
            places = list(range(self.lanes))
        return vector

    def load_fields(
        self, pointer: Llvm, step: int, fields: Sequence[int], dtype: DType
    ) -> list[Llvm]:
        """Some fields, the first at zero, of records that lie `step` elements apart."""
        function, lanes = self.function, self.lanes
        stored = _BYTE if dtype.kind == "b" else dtype
        # Nothing past the last field of the last record may be read, so the last piece overlaps.
        length = (lanes - 1) * step + fields[-1] + 1
        starts = [min(start, length - lanes) for start in range(0, length, lanes)]
        present = function.add(function.multiply(self.count, step), fields[-1] + 1 - step)
        pieces = []
        for start in starts:
            place, mask = moved(function, pointer, start * dtype.itemsize), None
            if not self.is_full:
                mask = self._first(function.add(present, -start))
            pieces.append(simd.load(self.builder, place, stored, lanes, mask))
        vectors = []
        for field in fields:
            places = range(field, length, step)[:lanes]
            picks = [(place // lanes, place - starts[place // lanes]) for place in places]
            vectors.append(simd.from_memory(self.builder, self._picked(pieces, picks), dtype))
        return vectors

    def store_records(self, fields: Sequence[Llvm], pointer: Llvm, dtype: DType) -> None:
        """Write adjacent records, given a vector for each of their fields."""
        function, lanes, step = self.function, self.lanes, len(fields)
        fields = [simd.to_memory(self.builder, field, dtype) for field in fields]
        stored, present = _BYTE if dtype.kind == "b" else dtype, function.multiply(self.count, step)
        for start in range(0, lanes * step, lanes):
            picks = [(n % step, n // step) for n in range(start, start + lanes)]
            piece = self._picked(fields, picks)
            place = moved(function, pointer, start * dtype.itemsize)
            mask = self._first(function.add(present, -start))
            simd.store(self.builder, piece, place, stored, mask)

    def store_kept(self, value: Llvm, pointer: Llvm, dtype: DType, guard: Llvm) -> Llvm:
        """Write the lanes in which the guard holds, next to each other, and give their number."""
        builder, mask = self.builder, self.within(guard)
        assert mask is not None
        stored = simd.to_memory(builder, value, dtype)
        width = stored.type.count // self.lanes
        bits = builder.bitcast(mask, llvm.integer(self.lanes))
        if self.function.target.avx512 and dtype.itemsize >= 4:
            wide = builder.shuffle(mask, mask, [n // width for n in range(stored.type.count)])
            name = f"llvm.masked.compressstore.{stored.type.tag}"
            self.function.invoke(name, VOID, stored, pointer, wide)
            return self.function.invoke("llvm.ctpop.i64", I64, builder.zext(bits, I64))
        # A mask that drops few elements, or drops them in runs, leaves most vectors whole.
        whole, part, after = (self.function.block() for _ in range(3))
        builder.cbranch(builder.icmp_signed("==", bits, bits.type(-1)), whole, part)
        builder.block = whole
        builder.store(stored, pointer, align=1)
        builder.jump(after, I64(self.lanes))
        builder.block = part
        (kept,) = builder.enter(after, self._store_picked(stored, pointer, dtype, bits))
        return kept

    def _store_picked(self, stored: Llvm, pointer: Llvm, dtype: DType, bits: Llvm) -> Llvm:
        """No branch depends on the bits: a lane that is off is written to the stack."""
        builder, width = self.builder, stored.type.count // self.lanes
        kept, harmless = I64(0), self.function.alloca(I8, 16, align=16)
        for lane in range(self.lanes):
            is_on = builder.trunc(builder.lshr(bits, bits.type(lane)), I1)
            place = moved(self.function, pointer, self.function.multiply(kept, dtype.itemsize))
            element = builder.shuffle(stored, stored, range(lane * width, (lane + 1) * width))
            builder.store(element, builder.select(is_on, place, harmless), align=dtype.alignment)
            kept = builder.add(kept, builder.zext(is_on, I64))
        return kept

    def positions(self, start: Int) -> Llvm:
        """The loop's counter in each lane."""
        spread = simd.splat(self.builder, i64(start), self.lanes)
        return self.builder.add(spread, counting(I64, self.lanes))
