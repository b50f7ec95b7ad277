"""A function that is known only at run time is inlined behind a test of its code."""

import types

import pytest

import pijit

pytestmark = pytest.mark.usefixtures("real_instances")

GAIN = 2.0


class Unit:
    def __init__(self, weight):
        count = 0

        def counted(x, offset=weight):
            nonlocal count
            count += 1
            return x * GAIN + count + offset

        self.act = counted if weight > 1 else lambda x: x * weight


def run(units, steps):
    x = 0.5
    for _ in range(steps):
        for unit in units:
            x = unit.act(x) % 3
    return x


def test_closures_that_the_function_makes_keep_their_own_cells(agrees):
    def f(count):
        return run([Unit(n / 4) for n in range(count)], 20)

    agrees(f, (40,), rounds=2)


@pytest.mark.parametrize(
    "change",
    [
        lambda act: setattr(act, "__defaults__", (1.0, 7.0)) or act,
        lambda act: setattr(act, "__code__", act.__code__.replace(co_consts=(None, 5))) or act,
        lambda act: types.FunctionType(act.__code__, {"GAIN": 9.0}, None, (1.0,), act.__closure__),
        lambda act: abs,
    ],
)
def test_one_that_differs_from_the_example_is_not_taken_for_it(change, native_runs):
    def units(is_changed):
        made = [Unit(2.0 + n) for n in range(40)]
        made[20].act = change(made[20].act) if is_changed else made[20].act
        return made

    compiled = pijit.jit(run)
    for is_changed in (False, False, False, True):
        runs = native_runs()
        assert compiled(units(is_changed), 9) == run(units(is_changed), 9)
    assert native_runs() > runs


def test_a_derivative_uses_what_closures_computed():
    @pijit.jit
    def f(x, count):
        scale = run([Unit(n / 4) for n in range(count)], 2)
        return pijit.grad(lambda y: scale * y * y)(x), 2 * scale * x

    found, wanted = f(1.5, 40)
    assert found == pytest.approx(wanted)
