"""The LLVM function being written, and how IR values are held in it.

Pointers are opaque, so loads and address arithmetic go through `Function`. A bool is an i1 in a
register and an i8 in memory, and a complex number is a pair of values. No address is ever written
into code: C functions are named, and Python objects are loaded from the executable's table.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pijit import abi
from pijit.codegen import llvm
from pijit.codegen.llvm import F32, F64, I1, I8, I32, I64, NULL, PTR, VOID
from pijit.codegen.llvm.builder import Builder
from pijit.codegen.llvm.module import Block, Module
from pijit.ir.graph import Exit
from pijit.ir.types import Array, DType
from pijit.records import dataclass
from pijit.runtime.warning_locations import WarningLocations
from pijit.target import Target

Llvm = Any  # an `llvm.Value`, of whichever kind
Int = Any  # a Python int where the number is static, and otherwise an i64 value

FPE_DIVIDEBYZERO, FPE_OVERFLOW, FPE_UNDERFLOW, FPE_INVALID = 1, 2, 4, 8

# What other threads and signal handlers may change lies inside the region "shared".
_SHARED = ("data", "object", "count", "call")
# The C functions that are given the `Call`, and take the GIL back themselves if they need it.
_TAKE_THE_GIL = ("pijit_pause", "pijit_share_loop")
_MOST_STACK_SCRATCH = 4096
_CROWDED_BLOCKS = 300
_RARE = 1, 1 << 20  # the weights of a branch


def i64(number: Int) -> Llvm:
    return I64(number) if isinstance(number, int) else number


def part_type(dtype: DType) -> llvm.Type:
    """The register type of a scalar, or of each half of a complex one."""
    if dtype.kind in "fc":
        return F32 if dtype.char in "fF" else F64
    return I1 if dtype.kind == "b" else llvm.integer(8 * dtype.itemsize)


def parts_of(value: Any) -> tuple[Llvm, ...]:
    """The two halves of a complex value, or any other by itself."""
    return value if isinstance(value, tuple) else (value,)


def from_parts(parts: Iterable[Llvm]) -> Any:
    parts = tuple(parts)
    return parts if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class ArrayRef:
    """An array in registers. Strides are in bytes.

    `owner` keeps the memory alive, and is None for memory on the stack. `marks` is `abi.WHOLE`
    for the owner itself, `abi.READ_ONLY` for a view made so, or else 0. `region` is the alias class
    of the data.
    """

    type: Array
    owner: Llvm | None
    data: Llvm
    sizes: tuple[Int, ...]
    strides: tuple[Int, ...]
    marks: Int = 0
    region: str = "data"
    offset: Int = None  # from the start of its root, if that may be on the stack


class Function:
    """A function under construction, whose first parameter is the run's `Call`."""

    def __init__(
        self,
        module: Module,
        target: Target,
        name: str,
        result: Any = VOID,
        parameters: Sequence[Any] = (),
        parent: Function | None = None,
    ) -> None:
        self.module, self.target = module, target
        self.llvm = module.define(name, result, [PTR, *parameters])
        self.call, *self.arguments = self.llvm.arguments
        self.places: WarningLocations = parent.places if parent else WarningLocations()
        self.objects: list[Any] = parent.objects if parent else [self.places]
        self._positions: dict[int, int] = parent._positions if parent else {}
        self._tags: dict[str, str] = parent._tags if parent else {}
        self.sees_underflow: bool = parent.sees_underflow if parent else False
        self._table: Llvm = None
        self._position: Llvm = None
        self._spares: dict[tuple[int, str], Llvm] = {}
        # Whether what is being emitted may run many times in one call.
        self.is_hot = True
        # Whether it may run without the GIL.
        self.is_unlocked = False
        self.prologue = Builder(module, self.llvm, self.block())
        self.builder = Builder(module, self.llvm, self.block())
        self.prologue.branch(self.builder.block)
        # Only a graph's own function has these: the block that returns with a Python error set,
        # the block that takes an exit, and slots for references.
        self.failure: Any = None
        self.exit_block: Callable[[Exit], Any] | None = None
        self.hold: Callable[[Hashable, Llvm], None] | None = None

    def child(self, name: str, result: Any = VOID, parameters: Sequence[Any] = ()) -> Function:
        """A private function of the same module. Callers pass `call` first."""
        made = Function(self.module, self.target, name, result, parameters, self)
        made.llvm.prefix = "internal "
        return made

    @property
    def is_crowded(self) -> bool:
        """Whether the module is so long that a rare path's speed is worth less than LLVM's time."""
        blocks = sum(len(each.blocks) for each in self.module.functions.values())
        return self.module.has_many_kernels or blocks > _CROWDED_BLOCKS

    def block(self) -> Block:
        return self.llvm.block()

    def invoke(
        self,
        name: str,
        result: llvm.Type,
        *arguments: Any,
        region: str = "",
        traits: Sequence[str] = (),
    ) -> Llvm:
        """Call an intrinsic, a function of the C library, or one that the extension exports. It may
        touch only `region` if one is given. A Python int is passed as an i64."""
        values = [i64(argument) for argument in arguments]
        if name == "pijit_are_mirrors" or (name not in _TAKE_THE_GIL and self.call in values[:1]):
            self.hold_gil()
        return self.within(region, self.builder.invoke(name, result, values, traits))

    def hold_gil(self) -> None:
        if self.is_unlocked:
            self.within("shared", self.builder.invoke("pijit_hold_gil", VOID, [self.call]))

    def position_of(self, value: Any) -> int:
        """A Python object's place in the executable's table, which keeps it alive."""
        position = self._positions.setdefault(id(value), len(self.objects))
        if position == len(self.objects):
            self.objects.append(value)
        return position

    def object(self, value: Any) -> Llvm:
        """A borrowed pointer to a Python object."""
        position = self.position_of(value)
        if self._table is None:
            self._table = self.prologue.load(
                PTR, self.prologue.gep(self.call, I64(abi.CALL_OBJECTS))
            )
        table, found = self._table, self.field(PTR, self._table, abi.WORD * position)
        table.notes = ""
        for loaded in (table, found):
            loaded.annotate("invariant.load", self.module.node())
        table.annotate("dereferenceable", self.module.node(i64(abi.WORD * len(self.objects))))
        table.annotate("align", self.module.node(i64(abi.WORD)))
        return found

    def wanted_errors(self, kinds: Llvm) -> Llvm:
        """Those of the status flags from one of NumPy's loops that this code looks for."""
        return kinds if self.sees_underflow else self.builder.and_(kinds, I32(~FPE_UNDERFLOW))

    def note_fp(self, kinds: Any) -> None:
        """Record floating-point errors (FPE_* bits: an int or an i32), to be reported later."""
        kinds = I32(kinds) if isinstance(kinds, int) else kinds
        if place := self.places.current:
            is_clean = self.builder.icmp_unsigned("==", kinds, I32(0))
            kinds = self.builder.select(is_clean, kinds, self.builder.or_(kinds, I32(place)))
        self.store(self.builder.or_(self.load(I32, self.call, "call"), kinds), self.call, "call")

    def note_position(self, number: int) -> None:
        """For the profiler of `runtime/c/stack_samples.c` to read."""
        if self._position is None:
            self._position = self.prologue.invoke("pijit_position", PTR, [])
        self.within("position", self.builder.store_volatile(I64(number), self._position))

    # Memory

    def alloca(self, type: Any, count: int = 1, align: int | None = None) -> Llvm:
        """Stack memory that lasts for the whole call."""
        return self.prologue.alloca(type if count == 1 else llvm.array(type, count), align)

    def spare(self, nbytes: int, purpose: str, align: int = 16) -> Llvm:
        """Stack memory that is needed for a moment, and so shared by all with one purpose."""
        if (nbytes, purpose) not in self._spares:
            self._spares[nbytes, purpose] = self.alloca(I8, nbytes, align=align)
        return self._spares[nbytes, purpose]

    def offset(self, pointer: Llvm, nbytes: Int) -> Llvm:
        if isinstance(nbytes, int) and nbytes == 0:
            return pointer
        return self.builder.gep(pointer, i64(nbytes), inbounds=True)

    def within(self, region: str, instruction: Llvm) -> Llvm:
        """Say which memory an instruction may touch. Two regions overlap only if one's dotted name
        extends the other's, so "data" covers every array, and "data.3" is one buffer."""
        if region:
            if region not in self._tags:
                node = self._region_node(region)
                self._tags[region] = self.module.node(node, node, i64(0))
            instruction.annotate("tbaa", self._tags[region])
        return instruction

    def _region_node(self, region: str) -> str:
        if not region:
            return self.module.node('!"pijit"')
        outer = self._region_node("shared" if region in _SHARED else region.rpartition(".")[0])
        return self.module.node(f'!"{region}"', outer, i64(0))

    def load(self, type: Any, pointer: Llvm, region: str = "", align: int | None = None) -> Llvm:
        return self.within(region, self.builder.load(type, pointer, align))

    def field(self, type: Any, pointer: Llvm, nbytes: Int, region: str = "") -> Llvm:
        """Load what lies so many bytes past a pointer."""
        return self.load(type, self.offset(pointer, nbytes), region)

    def store(self, value: Llvm, pointer: Llvm, region: str = "") -> None:
        self.within(region, self.builder.store(value, pointer))

    def bounded(self, loaded: Llvm, bits: int) -> Llvm:
        """Say that a word which was loaded is not negative, and has at most so many bits."""
        loaded.annotate("range", self.module.node(i64(0), i64(1 << bits)))
        return loaded

    def copy(self, target: Llvm, source: Llvm, nbytes: Int) -> None:
        self.invoke("llvm.memcpy.p0.p0.i64", VOID, target, source, nbytes, I1(0))

    def fill(self, target: Llvm, nbytes: Int, *, on_entry: bool = False) -> None:
        builder = self.prologue if on_entry else self.builder
        builder.invoke("llvm.memset.p0.i64", VOID, [target, I8(0), i64(nbytes), I1(0)])

    def load_scalar(self, dtype: DType, pointer: Llvm, region: str = "") -> Any:
        if dtype.kind == "b":
            return self.builder.is_nonzero(self.load(I8, pointer, region))
        first = self.load(part_type(dtype), pointer, region)
        if dtype.kind != "c":
            return first
        return first, self.field(first.type, pointer, dtype.itemsize // 2, region)

    def store_scalar(self, dtype: DType, value: Any, pointer: Llvm, region: str = "") -> None:
        stored = self.builder.zext(value, I8) if dtype.kind == "b" else value
        for position, part in enumerate(parts_of(stored)):
            self.store(part, self.offset(pointer, position * dtype.itemsize // 2), region)

    # Sizes and addresses, folded where they are static

    def add(self, a: Int, b: Int) -> Int:
        if isinstance(a, int):
            a, b = b, a
        if isinstance(a, int):
            return a + b
        return a if isinstance(b, int) and b == 0 else self.builder.add_nsw(a, i64(b))

    def multiply(self, a: Int, b: Int) -> Int:
        if isinstance(a, int):
            a, b = b, a
        if isinstance(a, int):
            return a * b
        if isinstance(b, int) and b in (0, 1):
            return a if b else 0
        return self.builder.mul_nsw(a, i64(b))

    def product(self, numbers: Sequence[Int]) -> Int:
        return functools.reduce(self.multiply, numbers, 1)

    def bitwise_and(self, number: Int, mask: int) -> Int:
        return number & mask if isinstance(number, int) else self.builder.and_(number, I64(mask))

    def strides(
        self, type: Array, sizes: Sequence[Int], loose: Callable[[int], Int] | None = None
    ) -> tuple[Int, ...]:
        """Those of the packed axes follow from the sizes, and `loose` gives that of any other."""
        packed: dict[int, Int] = {}
        stride: Int = type.dtype.itemsize
        for axis in reversed(type.packed_axes):
            packed[axis] = stride
            if axis != type.packed_axes[0]:
                stride = self.multiply(stride, sizes[axis])
        return tuple(loose(a) if loose and a not in packed else packed[a] for a in range(type.ndim))

    def byte_count(self, array: ArrayRef) -> Int:
        return self.product([*array.sizes, array.type.dtype.itemsize])

    def address(self, array: ArrayRef, indices: Sequence[Int]) -> Llvm:
        """The address of an element, or of a subarray if only the leading indices are given."""
        pointer = array.data
        for axis in array.type.order:
            if axis < len(indices):
                pointer = self.offset(pointer, self.multiply(indices[axis], array.strides[axis]))
        return pointer

    # Control

    def leave_if(self, condition: Llvm, target: Any) -> None:
        """Branch to a block that is rarely reached, or else go on."""
        rest = self.block()
        self.builder.weigh(self.builder.cbranch(condition, target, rest), *_RARE)
        self.builder.block = rest

    def fail_if(self, condition: Llvm, exit: Exit | None = None) -> None:
        """If a call has set a Python error, throw it at the exit, or else just return."""
        assert self.exit_block
        self.leave_if(condition, self.exit_block(exit) if exit else self.failure)

    @contextmanager
    def rarely(self, condition: Llvm) -> Iterator[None]:
        """The body runs if the condition holds, which it seldom does."""
        body = self.block()
        self.leave_if(condition, body)
        with self.builder.inside(body, then=self.builder.block):
            yield

    def unless(self, condition: Llvm, usual: Any, otherwise: Callable[[], Any]) -> Any:
        """The usual value, or else one that is computed in the rare case that a condition holds."""
        builder, rare, after = self.builder, self.block(), self.block()
        builder.pass_to(after, *parts_of(usual))
        builder.weigh(builder.cbranch(condition, rare, after), *_RARE)
        builder.block = rare
        return from_parts(builder.enter(after, *parts_of(otherwise())))

    def is_null(self, pointer: Llvm) -> Llvm:
        return self.builder.icmp_unsigned("==", pointer, NULL)

    @contextmanager
    def scratch(self, nbytes: Int) -> Iterator[Llvm]:
        """Memory for the body. Only the graph's own function may ask."""
        if isinstance(nbytes, int) and nbytes <= _MOST_STACK_SCRATCH:
            yield self.alloca(I8, max(nbytes, 2), align=64)
            return
        owner = self.borrow(key := object(), nbytes)
        yield self.offset(owner, abi.BUFFER_DATA)
        self.give_back(key, owner)

    def borrow(self, key: Hashable, nbytes: Int) -> Llvm:
        """A buffer, which the frame holds in case the run ends before it is given back."""
        assert self.hold
        owner = self.invoke("pijit_allocate", PTR, self.call, nbytes)
        self.fail_if(self.is_null(owner))
        self.hold(key, owner)
        return owner

    def give_back(self, key: Hashable, owner: Llvm) -> None:
        assert self.hold
        self.hold(key, NULL)
        self.invoke("pijit_release", VOID, self.call, owner)


class Variable:
    """A value on the stack, which LLVM moves to registers."""

    def __init__(self, function: Function, value: Any) -> None:
        self._function = function
        self._slots = [(part.type, function.alloca(part.type)) for part in parts_of(value)]
        self.set(value)

    def get(self) -> Any:
        return from_parts(self._function.load(kind, slot) for kind, slot in self._slots)

    def set(self, value: Any) -> None:
        for part, (_, slot) in zip(parts_of(value), self._slots, strict=True):
            self._function.store(part, slot)
