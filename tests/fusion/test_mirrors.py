"""Two maps of one file are the same memory at different addresses."""

import mmap
import tempfile

import numpy as np
import pytest

import pijit

LENGTH = 2 * mmap.PAGESIZE


def file_of(values):
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(values.tobytes())
    file.flush()
    return file


def mapped(file, access=mmap.ACCESS_WRITE, offset=0):
    memory = mmap.mmap(file.fileno(), LENGTH * 4, access=access, offset=offset)
    return np.frombuffer(memory, np.int32)


def two_maps(*, files=1, offset=0, access=mmap.ACCESS_WRITE):
    with file_of(values := np.arange(3 * LENGTH, dtype=np.int32)) as a, file_of(values) as b:
        return mapped(a), mapped(a if files == 1 else b, access, offset)


def ramp(target, source):
    for i in range(1, len(target)):
        target[i] = source[i - 1] ^ 5


def ramp_in_a_list(target, source):
    arrays = [target]
    for _ in range(len(source) // LENGTH):
        arrays.append(source)
    ramp(arrays[0], arrays[-1])


def fused(target, source):
    target[1:] = source[:-1] * 2 + 1


def reversed_after_a_write(target, source):
    target += 5
    return source[::-1] * 2


def repeated(target, source):
    for _ in range(20):
        target[:-1] = source[1:] // 2 + 7


def unbuffered(target, source):
    np.add(source[:-1], 2, out=target[1:])


FUNCTIONS = [ramp, ramp_in_a_list, fused, reversed_after_a_write, repeated, unbuffered]


def outcome(function, arrays):
    return np.asarray(function(*arrays)).tolist(), arrays[0].tolist()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_write_through_one_map_is_seen_through_the_other(function):
    compiled = pijit.jit(function, fullgraph=True)
    outcome(compiled, [array.copy() for array in two_maps()])
    for _ in range(8):
        exits = compiled.stats().side_exits
        assert outcome(compiled, two_maps()) == outcome(function, two_maps())
    assert compiled.stats().side_exits == exits


def test_maps_that_start_at_different_places():
    def spread(target, source):
        target[:] = source[::-1] + 1

    compiled = pijit.jit(spread, fullgraph=True)
    for offset in (mmap.PAGESIZE, LENGTH * 4):
        found, wanted = (
            outcome(f, two_maps(offset=offset, access=mmap.ACCESS_READ)) for f in (compiled, spread)
        )
        assert found == wanted


@pytest.mark.parametrize("function", [ramp, repeated, unbuffered])
@pytest.mark.parametrize("apart", [{"files": 2}, {"offset": LENGTH * 4}])
def test_maps_of_different_bytes_keep_the_quick_code(function, apart):
    compiled = pijit.jit(function, fullgraph=True)
    assert outcome(compiled, two_maps(**apart)) == outcome(function, two_maps(**apart))
    assert compiled.stats().side_exits == 0


def test_a_view_that_numpy_makes_of_a_map_is_a_map():
    def shifted(target, source):
        ramp(target, np.require(source, np.int32))

    compiled = pijit.jit(shifted, fullgraph=True)
    for _ in range(10):
        exits = compiled.stats().side_exits
        assert outcome(compiled, two_maps()) == outcome(shifted, two_maps())
    assert compiled.stats().side_exits == exits
