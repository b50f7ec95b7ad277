"""Runs elementwise ops over arrays, one scalar or one masked vector at a time."""

import ctypes
import warnings

import numpy as np
import pytest
from llvmlite import binding

from pijit.codegen import llvm
from pijit.codegen.function import Function
from pijit.codegen.llvm import I32, I64, PTR
from pijit.codegen.llvm.module import Module
from pijit.codegen.math import ErrorWatch, emit_checked, simd
from pijit.runtime import _native
from pijit.target import Target

FAILED = 16
KINDS = {"divide by zero": 1, "overflow": 2, "invalid value": 8}


class Call(ctypes.Structure):
    _fields_ = [("kinds", ctypes.c_int), ("objects", ctypes.c_void_p)]


def machine():
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    for name, address in _native.symbols.items():
        binding.add_symbol(name, address)
    features = binding.get_host_cpu_features().flatten()
    return binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), features, opt=1, jit=True
    )


class Loop:
    """`body(emit, *operands)` over arrays of these dtypes. A NumPy scalar stands for a constant,
    and a dtype in a list for a scalar that is known only at run time."""

    def __init__(self, body, inputs, result, lanes=None, errors="warn"):
        self.result, self.lanes = np.dtype(result), lanes
        module = Module()
        self.function = function = Function(
            module, Target.host(), "step", I32, [I64] + [PTR] * (len(inputs) + 1)
        )
        builder = function.builder
        count, out, *pointers = function.arguments
        mask, failures = None, []
        if lanes:
            numbers = llvm.vector(I64, lanes).of(range(lanes))
            mask = builder.icmp_signed("<", numbers, simd.splat(builder, count, lanes))
        watch = ErrorWatch(function, lanes, mask)

        def emit(name, *operands, attrs=None):
            values, dtypes = zip(*operands, strict=True)
            attrs = {"errors": errors, **(attrs or {})}
            if errors != "exit":
                return watch.emit(name, attrs, values, dtypes)
            value, failed = emit_checked(function, name, attrs, values, dtypes)
            failures.append(failed)
            return value

        def operand(given, pointer):
            if isinstance(given, np.generic):
                return simd.constant(given.dtype, given.item(), lanes), given.dtype
            if isinstance(given, list):
                return simd.splat(builder, simd.load(builder, pointer, given[0]), lanes), given[0]
            return simd.load(builder, pointer, given, lanes, mask), given

        value = body(emit, *map(operand, inputs, pointers))
        watch.flush()
        simd.store(builder, value, out, self.result, mask)
        builder.ret(builder.select(failures[0], I32(FAILED), I32(0)) if failures else I32(0))
        parsed = binding.parse_assembly(str(module))
        parsed.verify()
        self.engine = binding.create_mcjit_compiler(parsed, machine())
        self.engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(inputs) + 3))
        self.step = signature(self.engine.get_function_address("step"))

    def __call__(self, *arrays, chunk=None):
        """The results, and the kinds of error in each run of `chunk` elements."""
        chunk, size = chunk or self.lanes or 1, max(array.size for array in arrays)
        objects = (ctypes.py_object * len(self.function.objects))(*self.function.objects)
        call, out, kinds = Call(0, ctypes.addressof(objects)), np.empty(size, self.result), []
        places = [(a.ctypes.data, a.itemsize * (a.size == size)) for a in (out, *arrays)]
        for start in range(0, size, chunk):
            call.kinds, pointers = 0, [first + start * step for first, step in places]
            failed = self.step(ctypes.addressof(call), min(chunk, size - start), *pointers)
            kinds.append(failed | call.kinds)
        return out, kinds


class Bench:
    Loop, FAILED = Loop, FAILED

    @staticmethod
    def op(name, inputs, result, lanes=None, errors="warn", attrs=None):
        return Loop(lambda emit, *xs: emit(name, *xs, attrs=attrs), inputs, result, lanes, errors)

    @staticmethod
    def watched(function, *arguments, **keywords):
        """What NumPy gives, and the kinds that it warns of."""
        with (
            warnings.catch_warnings(record=True) as caught,
            np.errstate(all="warn", under="ignore"),
        ):
            warnings.simplefilter("always")
            value = function(*arguments, **keywords)
        return value, sum(k for text, k in KINDS.items() if any(text in str(w) for w in caught))

    @staticmethod
    def edges(dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.array([False, True])
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            numbers = {low, low + 1, high, high - 1, high // 3, -7, -2, -1, 0, 1, 2, 3, 7, 31, 64}
            return np.array(sorted(n for n in numbers if low <= n <= high), dtype)
        limits = np.finfo(dtype)
        if dtype.kind == "c":
            sides = [0, 0.3, -2.7, float(limits.max), np.inf, np.nan]
            return np.array([complex(a, b) for a in sides for b in sides[:3] + sides[4:]], dtype)
        sizes = np.array([0, limits.smallest_subnormal, 0.1, 0.5, 1, 3, 1e9, limits.max, np.inf])
        return np.array([*sizes, *-sizes, np.nan], dtype)

    @classmethod
    def grid(cls, *dtypes):
        return [axis.ravel().copy() for axis in np.meshgrid(*map(cls.edges, dtypes))]

    @staticmethod
    def differ(got, wanted):
        """Where two arrays differ, counting the sign of zero but not that of NaN."""
        if got.dtype.kind == "c":
            return Bench.differ(got.real, wanted.real) | Bench.differ(got.imag, wanted.imag)
        same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
        return ~(same | ((got != got) & (wanted != wanted)))


@pytest.fixture
def bench():
    return Bench
