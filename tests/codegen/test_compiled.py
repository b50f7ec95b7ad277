"""What the code generator promises about whole decorated functions."""

import numpy as np
import pytest

import pijit
from pijit import abi
from pijit.driver import pipeline


@pytest.fixture
def programs(monkeypatch):
    made, generate = [], pipeline.generate

    def watched(*args, **kwargs):
        made.append(generate(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(pipeline, "generate", watched)
    return made


def test_a_stepper_on_small_arrays_allocates_nothing(programs):
    def orbit(position, velocity, steps):
        for _ in range(steps):
            velocity = velocity - 0.01 * position / (position @ position) ** 1.5
            position = position + 0.01 * velocity
        return position, velocity

    arguments = np.array([1.0, 0.0, 0.0]), np.array([0.0, 1.0, 0.1]), 500
    np.testing.assert_allclose(pijit.jit(orbit)(*arguments), orbit(*arguments))
    (program,) = programs
    assert "pijit_allocate" not in program.llvm and "pijit_call" not in program.llvm
    assert not program.llvm.startswith(abi.LOOP_PASSES)


def test_a_recurrence_gets_the_late_loop_passes(programs):
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = 0.5 * (x[i] + x[i - 1])
        return x

    np.testing.assert_array_equal(pijit.jit(smooth)(np.arange(99.0)), smooth(np.arange(99.0)))
    assert programs[0].llvm.startswith(abi.LOOP_PASSES)


def test_an_impossible_array_raises_inside_the_function():
    def corner(n):
        try:
            return np.zeros((n, n))[0]
        except (MemoryError, ValueError) as error:
            return repr(error)

    compiled = pijit.jit(corner)
    for n in (3, 4, 10**8, 10**12):
        assert str(compiled(n)) == str(corner(n))


def test_copies_of_a_large_kernel_share_their_code(programs):
    def root(x):
        return np.sqrt(x * 0.5 + 1)

    def both(x, y):
        return root(x), root(y)

    arrays = np.arange(5.0), np.arange(7.0)
    found = pijit.jit(both, fullgraph=True, dynamic=True)(*arrays)
    assert all(map(np.array_equal, found, both(*arrays)))
    assert programs[0].llvm.count('define internal void @"kernel') == 1
    assert programs[0].llvm.count('call i64 @"pijit_run_kernel"') == 2


def test_exits_read_from_memory_what_the_loop_does_not_change(programs):
    def drift(x, scale, first, second, third, steps):
        base, total = scale * 0.5, 1
        for outer in range(steps):
            shift = outer * first
            for inner in range(3):
                x[inner] += base
                total = total * second + shift
                x[inner] -= third
                total = total * 3 + inner
        return total, base, shift

    compiled = pijit.jit(drift)
    for steps in (2, 40):  # the second overflows
        ours, theirs = np.zeros(3), np.zeros(3)
        assert compiled(ours, 3.0, 5, 7, 0.25, steps) == drift(theirs, 3.0, 5, 7, 0.25, steps)
        assert ours.tolist() == theirs.tolist()
    assert compiled.stats().side_exits
    exits = [
        line for line in programs[0].llvm.splitlines() if '@"pijit_exit"(ptr %a0, i64 %' in line
    ]
    assert sum("%kept" in line for line in exits) >= 4


def test_only_a_tight_loop_gets_the_scalar_passes_for_long_code(programs, monkeypatch):
    monkeypatch.setattr("pijit.codegen.program._SHORT_ENTRY", 10)

    def long(x, steps):
        for _ in range(steps):
            x = x - x.mean()
            x = x / x.std()
            x = np.tanh(x) - x.max()
            x = x * np.abs(x).sum() / (x @ x)
        return x

    def tight(text, times):
        count = 0
        for _ in range(times):
            for letter in text:
                count += letter == "a"
        return count

    x = np.linspace(0.0, 1.0, 100_000)
    np.testing.assert_allclose(pijit.jit(long)(x, 2), long(x, 2))
    assert pijit.jit(tight)("banana", 5) == 15
    heads = [next(s for s in p.llvm.splitlines() if f'@"{abi.ENTRY}"' in s) for p in programs]
    assert [abi.SCALAR_PASSES in head for head in heads] == [False, True]
