"""Nothing grows with use, and sizes beyond 32 bits work."""

import ctypes
import gc
import os
import sys
import weakref

import numpy as np
import pytest

import pijit
from pijit.codegen import generate
from pijit.driver.exits import Exits
from pijit.ir.parser import parse_graph
from pijit.runtime import engine
from pijit.target import Target


def allocated():
    """Python's blocks, and the bytes of the C library's heap."""

    class Totals(ctypes.Structure):
        _fields_ = [("sizes", ctypes.c_size_t * 10)]

    gc.collect()
    if not (ask := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        return sys.getallocatedblocks(), 0
    ask.restype = Totals
    sizes = ask().sizes
    return sys.getallocatedblocks(), sizes[4] + sizes[7]


@pytest.fixture(scope="module", autouse=True)
def interned_strings_have_room():
    """As strings come and go, CPython rebuilds its table of interned ones at three times their
    number. The first time, that adds a megabyte, which would pass for a leak."""
    pijit.jit(lambda a: a * 2)(np.ones(3))
    for number in range(500_000):
        sys.intern(f"passing{number}")


def assert_no_growth(action, count):
    for _ in range(count // 10):
        action()
    before = allocated()
    for _ in range(count):
        action()
    blocks, size = np.subtract(allocated(), before)
    assert blocks < count / 10
    assert size < 100_000


class Holder:
    values = None


def returns(a, holder, i):
    rows = [[0.5] * 3 for _ in range(i)]
    holder.values = a * 2 + 1
    return a[1:], rows, {i: a.sum()}, np.sort(a)


def handles(a, holder, i):
    b, found, table = a * 2, [], {}
    for n in range(3):
        found.append(n)
        table[n] = b[n]
    try:
        return b[i * 1000]
    except IndexError:
        return b, found, table, holder


def raises(a, holder, i):
    b = np.cumsum(a)
    holder.values = b[::2]
    return b[i * 1000]


def breaks(a, holder, i):
    b = a * 2
    holder.values = locals()["b"], repr(i)
    return (b + 1).sum()


@pytest.mark.parametrize("function", [returns, handles, raises, breaks])
def test_calls_and_exits_leave_nothing_behind(function, is_long, native_runs, monkeypatch):
    # A function that gains so little beside its break would be left to CPython.
    monkeypatch.setattr(Exits, "_retire_unless_others_gain", lambda *_: None)
    compiled = pijit.jit(function, fullgraph=function is not breaks)
    a, holder, count = np.arange(600.0), Holder(), 1_000_000 if is_long else 3000

    def call():
        try:
            compiled(a, holder, 3)
        except IndexError:
            assert function is raises

    call()
    references = sys.getrefcount(a), sys.getrefcount(holder)
    assert_no_growth(call, count)
    assert (sys.getrefcount(a), sys.getrefcount(holder)) == references
    assert compiled.stats().compiles < 5 and native_runs() > count
    assert (compiled.stats().side_exits > count) == (function in (handles, raises))


def mapped_code():
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if "x" in line.split()[1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


SHORT_LIVED = """
def scaled(a, i):
    try:
        return (a * 2)[i]
    except IndexError:
        return -1.0
"""


def test_short_lived_functions_are_freed_with_their_code(is_long):
    a, watched = np.arange(100.0), weakref.WeakSet()

    def live_briefly():
        exec(SHORT_LIVED, namespace := {})
        compiled = pijit.jit(namespace["scaled"])
        assert (compiled(a, 70), compiled(a, 700)) == (140, -1)
        watched.update(
            [compiled, compiled.__wrapped__, compiled._dispatcher.variants[0].executable]
        )

    live_briefly()
    gc.collect()
    before = mapped_code()
    if is_long:
        assert_no_growth(live_briefly, 10_000)
    for _ in range(30):
        live_briefly()
    gc.collect()
    assert not watched
    assert mapped_code() <= before


def test_a_build_leaves_only_what_llvmlite_cannot_free(monkeypatch, is_long):
    """It keeps the callbacks of each pass builder, about 1.4 kB, and this build uses two."""
    monkeypatch.setenv("PIJIT_CACHE_DIR", os.devnull)
    program = generate(parse_graph("b0(%x: int64):\n%y = add %x, 1\nreturn %y"), Target.host())
    count, sizes = 1000 if is_long else 20, []
    for _ in range(2):
        for _ in range(count):
            assert engine.build(program.llvm, program.objects).load()(1) == 2
        sizes.append(allocated()[1])
    assert sizes[1] - sizes[0] < 4000 * count


def far(a):
    tail = a[2**31 :]
    tail += 3
    a[-1] = 9
    return len(a), a[2**31 + 1], (a[:: 2**30] * 2).tolist(), tail.sum()


def whole(a):
    total = 0
    for i in range(len(a)):
        total += i if a[i] else 0
    return total, (a + 1).sum(), a.argmax(), np.count_nonzero(a)


def test_more_elements_than_32_bits_count(is_long):
    """Pages of zeros that are never written take no memory."""
    size = 2**31 + 5
    a = np.zeros(size, np.uint8)
    assert pijit.jit(far)(a) == (size, 3, [0, 0, 6], 21)
    if is_long:
        assert pijit.jit(whole, fullgraph=True)(a) == (5 * 2**31 + 10, size + 21, size - 1, 5)
