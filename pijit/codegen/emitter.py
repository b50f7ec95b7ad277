"""What the rules share while a graph is emitted: values, references, allocation and exits.

Each root that holds a reference keeps it in a slot of the frame, and the function's one epilogue
releases whatever the frame still holds. So an exit or a failure needs no clean-up of its own.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pijit import abi
from pijit.codegen import llvm, words
from pijit.codegen.exit_words import KeptWords
from pijit.codegen.function import (
    ArrayRef,
    Function,
    Int,
    Llvm,
    Variable,
    i64,
    part_type,
)
from pijit.codegen.llvm import I8, I32, I64, NULL, PTR, VOID, module
from pijit.codegen.math import ErrorWatch, simd
from pijit.codegen.refcounts import Ownership
from pijit.codegen.rules import Gives, Rule
from pijit.codegen.stack_allocation import Placement, element_count
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Block, Const, Exit, Op, Snapshot, Value
from pijit.ir.types import OBJECT, Array, Scalar, Type, width_of

# The work between two safepoints that read the clock.
ALLOWANCE = 1 << 21
# What a call of Python adds to the work that an exit reports, and the most that it reports.
_CALL_WORK, _MOST_WORK = 100, 1 << 30
# An array this small may live in registers, so C is never shown its address.
_MOST_IN_REGISTERS = 64
# A fast path saves a call of C, and costs LLVM four blocks.
_MOST_FAST_PATHS = 40
# Letting go of an object that has other holders is inline for so many, in the deepest loops.
_MOST_INLINE_DROPS = 24


def owner_of(value: Any) -> Llvm:
    return value.owner if isinstance(value, ArrayRef) else value


def static(number: Llvm) -> Int:
    return number if number.number is None else number.number


def _looping(flow: ControlFlow) -> list[Block]:
    """The blocks of loops, from the deepest outwards."""
    depths = collections.Counter(block for loop in flow.loops for block in loop.blocks)
    return sorted(filter(depths.get, flow.blocks), key=lambda block: -depths[block])


def _worth_inlining(flow: ControlFlow, rules: Mapping[Op, Rule]) -> set[Op]:
    """The ops whose fast paths are written out."""
    ops = (op for block in _looping(flow) for op in block.ops if rules[op].has_fast_path(op))
    return set(itertools.islice(ops, _MOST_FAST_PATHS))


def _likely_shared(flow: ControlFlow, rules: Mapping[Op, Rule], ownership: Ownership) -> set[Value]:
    """The objects that loops take from others, or pass round, and so seldom hold alone."""

    def taken_in(block: Block) -> Iterator[Value]:
        yield from block.parameters
        yield from (v for op in block.ops if rules[op].gives is Gives.LENT for v in op.results)

    values = (value for block in _looping(flow) for value in taken_in(block))
    owned = (value for value in values if value.type == OBJECT and ownership.owns(value))
    return set(itertools.islice(owned, _MOST_INLINE_DROPS))


class Emitter:
    def __init__(
        self, function: Function, flow: ControlFlow, rules: Mapping[Op, Rule], counts_work: bool
    ) -> None:
        self.function, self.builder = function, function.builder
        self.ownership = Ownership(flow, rules)
        self.placement = Placement(flow, rules, self.ownership)
        self.counts_work = counts_work
        self.inlined = _worth_inlining(flow, rules)
        self._dropped_inline = _likely_shared(flow, rules, self.ownership)
        self.values: dict[Value, Any] = {}
        self.exits: list[Exit] = []
        self.watch = ErrorWatch(function)
        self.kept = KeptWords(function)
        self.in_loop = False
        self.allowance = Variable(function, i64(ALLOWANCE))
        self._work = Variable(function, i64(0)) if counts_work else None
        # The sizes of these are known only at the end.
        self.frame, self._words = llvm.Value(PTR, "%frame"), llvm.Value(PTR, "%words")
        self._slots: dict[object, int] = {}
        self._word_count = 1
        self._homes: dict[Value, Llvm] = {}
        self._made_once_in: dict[Value, module.Block] = {}
        self._spans: dict[Value, Llvm] = {}
        # By the identity of an exit, and by a snapshot.
        self._exit_blocks: dict[int | Snapshot, module.Block] = {}
        self._spilled: dict[Value, Any] = {}
        self._epilogue, function.failure = function.block(), function.block()
        function.exit_block, function.hold = self.exit_block, self.hold
        with self.builder.inside(function.failure):
            self.finish(NULL)

    def get(self, value: Value) -> Any:
        if not isinstance(value, Const):
            return self._spilled.get(value) or self.values[value]
        if isinstance(value.type, Scalar):
            return simd.constant(value.dtype, value.dtype.type(value.value))
        return self.function.object(value.value)

    def finish(self, result: Llvm) -> None:
        """Return a new reference, or null if an error is set."""
        self.builder.jump(self._epilogue, result)

    def close(self) -> None:
        function, count = self.function, len(self._slots)
        function.prologue.define_first(self._words, "alloca", llvm.array(I64, self._word_count))
        function.prologue.define_first(self.frame, "alloca", llvm.array(PTR, count))
        self.kept.close()
        self.builder.block = self._epilogue
        if count:
            function.invoke("pijit_release_all", VOID, function.call, self.frame, count)
            function.fill(self.frame, abi.WORD * count, on_entry=True)
        self.builder.ret(*self._epilogue.parameters)

    def spend(self, work: Int = None, counted: Int = None) -> None:
        """Count work towards the next safepoint. Give none for a call, which may take any time.

        An exit reports the same amount, unless another is to be `counted`.
        """
        if not self.in_loop:
            return
        spent, usual = (ALLOWANCE, _CALL_WORK) if work is None else (work, work)
        counted = usual if counted is None else counted
        self.allowance.set(self.builder.sub(self.allowance.get(), i64(spent)))
        if self._work:
            self._work.set(self.builder.add(self._work.get(), i64(counted)))

    @property
    def work(self) -> Llvm:
        return self._work.get() if self._work else i64(0)

    def pause(self, op: Op) -> None:
        """What a safepoint does once the allowance is spent."""
        function = self.function
        self.allowance.set(i64(ALLOWANCE))
        arguments = function.call, int(function.is_unlocked)
        status = function.invoke("pijit_pause", I32, *arguments, traits=["cold"], region="shared")
        self.exit_if(self.builder.is_nonzero(status), op)

    def _with_work(self, number: Llvm) -> Llvm:
        """An exit's number, with the work done in its upper half."""
        if not self._work:
            return number
        work = self.function.invoke("llvm.umin.i64", I64, self._work.get(), _MOST_WORK)
        return self.builder.or_(number, self.builder.shl(work, i64(32)))

    # References

    def hold(self, key: object, owner: Llvm) -> None:
        """Put a reference in the frame, or null once it has been given away."""
        slot = self._slots.setdefault(key, len(self._slots))
        self.function.store(owner, self.function.offset(self.frame, abi.WORD * slot), "frame")

    def held_slots(self, op: Op) -> tuple[Llvm, Llvm]:
        """For C: the frame, and a table of the slots that may hold a reference as an op begins."""
        if not self.in_loop:
            return self.frame, words.form_table(self.function, [-len(self._slots)])
        live = [self._slots[root] for root in self.ownership.needed(op) if root in self._slots]
        return self.frame, words.form_table(self.function, [len(live), *live])

    def retain(self, owner: Llvm) -> Llvm:
        count = self.function.load(I32, owner, "count")
        is_mortal = self.builder.zext(self.builder.icmp_signed(">=", count, I32(0)), I32)
        self.function.store(self.builder.add(count, is_mortal), owner, "count")
        return owner

    def release(self, owner: Llvm) -> None:
        self.function.invoke("pijit_release", VOID, self.function.call, owner)

    def drop(self, root: Value) -> None:
        """Release a root that has died."""
        if root in self.placement.mixed:
            owner = self.values[root].owner
            with self.function.rarely(self.builder.not_(self.function.is_null(owner))):
                self.function.give_back(root, owner)
        elif root in self._dropped_inline and self.in_loop and not self.function.is_unlocked:
            self._drop_inline(root)
        elif root not in self.placement.local:
            self.function.give_back(root, owner_of(self.values[root]))

    def _drop_inline(self, root: Value) -> None:
        function, builder, held = self.function, self.builder, self.values[root]
        self.hold(root, NULL)
        count = function.load(I32, held, "count")
        is_shared = builder.icmp_signed(">", count, I32(1))
        function.store(builder.sub(count, builder.zext(is_shared, I32)), held, "count")
        with function.rarely(builder.icmp_signed("==", count, I32(1))):
            self.release(held)

    def checked(self, pointer: Llvm) -> Llvm:
        """A pointer from C, which is null if an error is set."""
        self.function.fail_if(self.function.is_null(pointer))
        return pointer

    def check_status(self, status: Llvm) -> Llvm:
        """A number from C, which is negative if an error is set."""
        self.function.fail_if(self.builder.icmp_signed("<", status, status.type(0)))
        return status

    # Arrays

    def stack_memory(self, array: Array) -> Llvm:
        kind = I8 if array.dtype.kind == "b" else part_type(array.dtype)
        count = element_count(array) * (2 if array.dtype.kind == "c" else 1)
        return self.function.alloca(kind, count, align=16)

    def home(self, root: Value) -> Llvm:
        if root not in self._homes:
            home = self._homes[root] = self.stack_memory(root.array)
            # LLVM may delete code that branches on a register which was never written.
            if root.op and (count := element_count(root.array)) <= _MOST_IN_REGISTERS:
                self.function.fill(home, count * root.dtype.itemsize, on_entry=True)
        return self._homes[root]

    def allocate(self, result: Value, sizes: Sequence[Int], *, zeroed: bool = False) -> ArrayRef:
        """Memory for an op's result, held from now on."""
        function, array = self.function, result.array
        sizes = tuple(size if n is None else n for n, size in zip(array.shape, sizes, strict=True))
        region = self.placement.regions[result]
        nbytes = self._byte_count(array, sizes)
        if result in self.placement.local:
            if zeroed:
                function.fill(self.home(result), nbytes)
            strides = function.strides(array, sizes)
            return ArrayRef(array, None, self.home(result), sizes, strides, abi.WHOLE, region, 0)
        # Zeroing writes the data, so it has no narrow region.
        name, touched = ("pijit_allocate_zeroed", "") if zeroed else ("pijit_allocate", "count")
        owner = function.invoke(
            name, PTR, function.call, nbytes, region=touched, traits=["noalias"]
        )
        self.hold(result, self.checked(owner))
        return self.own(owner, array, sizes, region)

    def own(self, owner: Llvm, array: Array, sizes: Sequence[Int], region: str) -> ArrayRef:
        """Make a buffer that has not been boxed into an array of this type and these sizes."""
        function, strides = self.function, self.function.strides(array, sizes)
        order = sum(axis << 4 * rank for rank, axis in enumerate(array.order))
        layout = array.dtype.num | array.ndim << 8 | order << 16
        header = function.offset(owner, abi.BUFFER_LAYOUT)
        words.write_words(function, (layout, *sizes), header, "header")
        data = function.offset(owner, abi.BUFFER_DATA)
        return ArrayRef(array, owner, data, tuple(sizes), strides, abi.WHOLE, region)

    def _byte_count(self, array: Array, sizes: Sequence[Int]) -> Int:
        """It is negative if it overflows."""
        total = self.function.product([array.dtype.itemsize, *filter(None, array.shape)])
        if 0 in array.shape or total >= 1 << 63:
            return 0 if 0 in array.shape else -1
        for size in (size for size, n in zip(sizes, array.shape, strict=True) if n is None):
            product, overflowed = self.builder.with_overflow("umul", i64(total), i64(size))
            total = self.builder.select(overflowed, i64(-1), product)
        return total

    def spill(self, root: Value, used: set[Value]) -> None:
        """Move a local array to the heap for the rest of a final block, which uses these values."""
        if root in self._spilled:
            return
        owner = self.box(root.type, self._shown(root))
        self.hold(object(), owner)
        data = words.read_ndarray(self.function, root.array, owner).data
        for value, old in self.values.items():
            if value is root or (value in used and self.ownership.root(value) is root):
                start = self.function.offset(data, old.offset)
                marks = abi.WHOLE if value is root else old.marks
                moved = ArrayRef(old.type, owner, start, old.sizes, old.strides, marks)
                self._spilled[value] = moved
        self._exit_blocks.clear()

    def forget_spills(self) -> None:
        if self._spilled:
            self._spilled.clear()
            self._exit_blocks.clear()

    def _shown(self, root: Value) -> ArrayRef:
        """A local array, at an address that C may be given."""
        array: ArrayRef = self.values[root]
        count = element_count(root.array)
        if root in self.placement.mixed or count > _MOST_IN_REGISTERS:
            return array
        copy = self.stack_memory(root.array)
        self.function.copy(copy, array.data, count * root.dtype.itemsize)
        return replace(array, data=copy)

    # Boxing and exits

    def stage(self, given: Sequence[Int]) -> Llvm:
        """Write words for the next call to read."""
        words.write_words(self.function, given, self._words)
        self._word_count = max(self._word_count, len(given))
        return self._words

    def define(self, value: Value, held: Any) -> None:
        self.values[value] = held
        if not self.in_loop:
            self._made_once_in[value] = self.builder.block

    def span(self, array: Value) -> Llvm:
        """An array as words, for the next call. If it is made once, they are written once."""
        if array not in self._made_once_in or array in self._spilled:
            return self.stage(words.split(self.function, array.type, self.get(array)))
        if array not in self._spans:
            self._spans[array] = self.function.alloca(I64, width_of(array.type))
            with self.builder.inside(self._made_once_in[array]):
                words.write(self.function, array.type, self.values[array], self._spans[array])
        return self._spans[array]

    def box(self, type: Type, value: Any, letter: str = "n") -> Llvm:
        """A new reference to the object that a value stands for."""
        function = self.function
        if owner := _whole_owner(type, value):
            return self.checked(function.invoke("pijit_box_owner", PTR, function.call, owner))
        form = [0, *words.form_of(type, letter)]
        made = words.pass_words(function, "pijit_box", (), form, words.split(function, type, value))
        return self.checked(function.within("count" if isinstance(type, Scalar) else "", made))

    def _describe(self, values: Sequence[Value]) -> tuple[list[int], list[Int]]:
        """The form and the words from which C makes a tuple of these values."""
        local = self.placement.local
        roots = (root for value in values if (root := self.ownership.root(value)) in local)
        hidden = [root for root in dict.fromkeys(roots) if root and root not in self._spilled]
        form = [len(hidden), words.TUPLE, len(hidden) + len(values)]
        typed: list[tuple[Type, Any]] = []
        items: dict[Value | None, int] = {}
        for item, value in enumerate((*hidden, *values)):
            if isinstance(value, Const):
                form += [words.CONSTANT, self.function.position_of(value.value)]
            elif items.setdefault(value, item) != item:
                form += [words.REPEAT, items[value]]
            elif item < len(hidden):
                form += words.form_of(value.type)
                typed.append((value.type, self._shown(value)))
            elif (root := self.ownership.root(value)) in hidden:
                form += [words.VIEW, *words.form_of(value.type)[1:], items[root]]
                view = self.get(value)
                typed.append((value.type, replace(view, data=view.offset)))
            elif owner := _whole_owner(value.type, self.get(value)):
                form.append(words.OWNER)
                typed.append((OBJECT, owner))
            else:
                form += words.form_of(value.type)
                typed.append((value.type, self.get(value)))
        return form, [word for pair in typed for word in words.split(self.function, *pair)]

    def box_all(self, values: Sequence[Value]) -> Llvm:
        """A new tuple of these values."""
        made = words.pass_words(self.function, "pijit_box", (), *self._describe(values))
        return self.checked(made)

    def exit_if(self, condition: Llvm, op: Op) -> None:
        assert op.exit, f"{op.name} has no exit"
        self.function.leave_if(condition, self.exit_block(op.exit))

    def call_with_exit(self, name: str, arguments: Sequence[Llvm], exit: Exit) -> Llvm:
        """Call a C function that is also given all that it needs to take an exit by itself."""
        leading = [*arguments, self.function.object(exit), self._with_work(i64(len(self.exits)))]
        self.exits.append(exit)
        return self._hand_over(name, leading, exit.snapshot)

    def _hand_over(self, name: str, leading: Sequence[Llvm], snapshot: Snapshot) -> Llvm:
        form, given = self._describe(snapshot.values)
        return words.pass_words(self.function, name, leading, form, given, self.kept)

    def exit_block(self, exit: Exit) -> module.Block:
        """Exits that share a snapshot share the block that boxes it, and pass it their numbers."""
        blocks, snapshot = self._exit_blocks, exit.snapshot
        if id(exit) not in blocks:
            shared = blocks[snapshot] = blocks.get(snapshot) or self.function.block()
            blocks[id(exit)] = self.function.block()
            with self.builder.inside(blocks[id(exit)]):
                (number,) = self.builder.enter(shared, i64(len(self.exits)))
                if not shared.terminator:
                    self.finish(self._hand_over("pijit_exit", [self._with_work(number)], snapshot))
            self.exits.append(exit)
        return blocks[id(exit)]


def _whole_owner(type: Type, value: Any) -> Llvm | None:
    """The owner, if that alone says all about the value."""
    if not isinstance(type, Array):
        return None if isinstance(type, Scalar) else value
    is_whole = isinstance(value.marks, int) and value.marks == abi.WHOLE
    return value.owner if is_whole and value.offset is None else None
