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
