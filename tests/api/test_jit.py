"""`jit` and its options: when a function is compiled, and when it is not compiled again."""

import asyncio
import dataclasses
import functools
import gc
import inspect
import types
import weakref
from unittest import mock

import numpy as np
import pytest

import pijit
from pijit.driver import pipeline, policy
from pijit.profiling.learning import HOT_EXITS


def centred(x):
    return x - x.mean()


@pytest.fixture
def compiles_over(native_runs):
    def count(function, calls, **options):
        compiled, before = pijit.jit(function, fullgraph=True, **options), native_runs()
        for args in calls:
            np.testing.assert_allclose(compiled(*args), function(*args), atol=1e-12)
        assert (native_runs() - before, compiled.stats().side_exits) == (len(calls), 0)
        return compiled.stats().compiles

    return count


SIZES = [(np.arange(float(n)),) for n in range(1, 201)]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 2),
        ({"dynamic": True}, 1),
        ({"shapes": {"x": (None,)}}, 1),
        ({"shapes": {"x": (pijit.Symbol("n"),)}}, 1),
        ({"shapes": {"x": ...}}, 1),
    ],
)
def test_many_sizes_share_a_compile(options, count, compiles_over):
    assert compiles_over(centred, SIZES, **options) == count


def test_each_size_has_its_own_compile_when_asked(compiles_over):
    assert compiles_over(centred, SIZES[3:6] * 2, dynamic=False) == 3


def test_a_changed_float_or_a_similar_object_does_not_recompile(compiles_over):
    @dataclasses.dataclass
    class Settings:
        gain: float
        table: np.ndarray

    def apply(settings, offset, shape):
        return shape(settings.table * settings.gain + offset)

    calls = [
        (Settings(k / 3, np.full(9, k + 0.5)), k / 7, lambda v, k=k / 2: v + k) for k in range(9)
    ]
    assert compiles_over(apply, calls) == 1


def test_a_size_of_one_learns_to_broadcast():
    add = pijit.jit(lambda a, b: a + b, fullgraph=True, dynamic=True)
    for _ in range(10):
        np.testing.assert_array_equal(add(np.ones(1), np.arange(5.0)), np.arange(1.0, 6.0))
    assert add.stats().side_exits <= HOT_EXITS


def test_variants_are_capped(monkeypatch, native_runs):
    monkeypatch.setattr(policy, "MOST_VARIANTS", 2)
    double = pijit.jit(lambda x: x * 2)
    for code in ("i1", "i2", "i4", "i8", "f4", "i1"):
        result = double(np.ones(3, code))
        assert (result.dtype, result.tolist()) == (code, [2, 2, 2])
    assert (double.stats().compiles, native_runs()) == (2, 3)


N = pijit.Symbol("n", min=10, max=90, divisor=8, remainder=2)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((11, 6), 11, r"'x', axis 0, has size 11: n must be a multiple of 8 plus 2"),
        ((2, 6), 2, r"'x', axis 0, has size 2: n must be at least 10"),
        ((98, 6), 98, r"'x', axis 0, has size 98: n must be at most 90"),
        ((18, 5), 18, r"'x', axis 1, has size 5: it must be 6"),
        ((18, 6), 26, r"'y', axis 0, has size 26: n is 18 on axis 0 of 'x'"),
        ((18,), 18, r"'x' has shape \(18,\), but is declared with 2 axes"),
    ],
)
def test_a_call_that_breaks_a_declaration_is_refused(x, y, message):
    weigh = pijit.jit(lambda x, y: y @ x, shapes={"x": (N, 6), "y": (N,)})
    assert weigh(np.ones((10, 6)), np.ones(10)).tolist() == [10] * 6
    with pytest.raises(pijit.ShapeError, match=message) as raised:
        weigh(np.ones(x), np.ones(y))
    assert isinstance(raised.value, ValueError)


def test_a_declaration_holds_where_the_function_runs_in_cpython():
    double = pijit.jit(lambda x: x * 2, shapes={"x": (N,)})
    assert double(np.ones(10, np.float16)).sum() == 20
    for errors in ("warn", "raise"):
        with np.errstate(all=errors), pytest.raises(pijit.ShapeError):
            double(np.ones(11, np.float16))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shapes": {"z": (3,)}}, ValueError, "'z', which is not a parameter of centred"),
        ({"shapes": {"x": (-1,)}}, ValueError, "write None"),
        ({"shapes": {"x": (2.5,)}}, TypeError, "must be an integer"),
        ({"shapes": {"x": 3}}, TypeError, "must be a tuple"),
        ({"dynamic": "yes"}, TypeError, "dynamic must be"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        pijit.jit(centred, **options)


def test_a_fault_in_the_compiler_falls_back_unless_strict(monkeypatch):
    def broken(graph):
        raise RuntimeError("planted")

    monkeypatch.setattr(pipeline, "PASSES", (broken,))
    x = np.arange(3.0)
    with pytest.raises(RuntimeError, match="planted"):
        pijit.jit(centred)(x)
    monkeypatch.delenv("PIJIT_STRICT")
    with pytest.raises(pijit.GraphBreakError, match="planted"):
        pijit.jit(centred, fullgraph=True)(x)
    lenient = pijit.jit(centred)
    assert lenient(x).tolist() == [-1, 0, 1]
    assert lenient.stats().graph_breaks == 1


def test_generator_and_coroutine_functions_stay_what_they_are():
    @pijit.jit
    def halves(x):
        yield x / 2

    @pijit.jit
    async def later(x):
        return x + 1

    assert inspect.isgeneratorfunction(halves)
    assert inspect.iscoroutinefunction(later)
    assert (list(halves(3)), asyncio.run(later(1))) == ([1.5], 2)


def test_a_decorated_callee_is_compiled_into_its_caller(native_runs):
    inner = pijit.jit(centred)
    outer = pijit.jit(lambda x: inner(x) * 2, fullgraph=True)
    assert outer(np.arange(3.0)).tolist() == [-2, 0, 2]
    assert (inner.stats().compiles, native_runs()) == (0, 1)


def test_a_class_statement_wraps_special_methods_as_it_wraps_functions(native_runs):
    class Model:
        @pijit.jit
        def __new__(cls, *sizes):
            return super().__new__(cls)

        @pijit.jit
        def __init_subclass__(cls, count=3):
            cls.weights = np.ones(count) / count

        @pijit.jit
        def __class_getitem__(cls, count):
            return cls, np.arange(count).sum()

    class Linear(Model, count=2):
        pass

    assert Linear.weights.tolist() == [0.5, 0.5]
    before = native_runs()
    assert Linear[4] == (Linear, 6) and native_runs() == before + 1
    assert type(Linear().__new__(Model)) is Model


def test_what_looks_for_functions_finds_a_decorated_one():
    class Shape:
        @pijit.jit
        def area(self, scale):
            return scale * 2.0

    assert inspect.getmembers(Shape, inspect.isfunction) == [("area", Shape.area)]
    (double := mock.create_autospec(Shape)()).area(3)
    double.area.assert_called_once_with(3)
    assert all(name.startswith("__") for name in vars(functools.wraps(Shape.area)(lambda: 0)))
    assert pijit.jit(lambda f, x: x + isinstance(f, types.FunctionType))(Shape.area, 1) == 2


def test_cloudpickle_keeps_the_decorator(native_runs):
    cloudpickle = pytest.importorskip("cloudpickle")
    copy = cloudpickle.loads(cloudpickle.dumps(pijit.jit(lambda x: x * 2.5)))
    assert copy(2) == 5 and native_runs() == 1


class Resource:
    scale = 3


@pytest.mark.parametrize("count", [0, 10, 10**5], ids=["never called", "native", "resumed"])
def test_what_a_dropped_closure_holds_dies_at_once(count):
    def make(resource, table):
        def total(n):
            found = 1
            for i in range(n):
                found += int(table[i % 8]) * resource.scale
                if i == 50:
                    found += 2**70 // 2**69 + len(repr(resource))
            return found

        return pijit.jit(total)

    held = Resource(), np.arange(8.0)
    compiled, watched = make(*held), list(map(weakref.ref, held))
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # no collection starts by itself
    try:
        for _ in range(5 if count else 0):
            assert compiled(count) == compiled.__wrapped__(count)
        assert bool(count) == bool(compiled.stats().native_builds + compiled.stats().disk_hits)
        del compiled, held
        assert [each() for each in watched] == [None, None]
    finally:
        gc.set_threshold(*thresholds)


def test_a_finaliser_may_call_a_function_that_is_collected_with_it():
    class Holder:
        def __del__(self):
            results.extend([self.function(np.ones(3), 2), self.function(np.ones((1, 1)), 2**40)])

    results, holder = [], Holder()
    holder.cycle, holder.function = holder, pijit.jit(lambda x, n: x.sum() + n * n)
    holder.function(np.ones(3), 1)
    del holder
    gc.collect()
    assert results == [7.0, 1.0 + 2**80]


def test_a_function_that_a_finaliser_revives_still_checks_its_shapes():
    class Holder:
        def __del__(self):
            revived.append(self.function)

    revived, holder = [], Holder()
    holder.cycle, holder.function = holder, pijit.jit(lambda x: x.sum(), shapes={"x": (3,)})
    holder.function(np.ones(3))
    del holder
    gc.collect()
    assert revived[0](np.ones(3, np.float32)) == 3
    with pytest.raises(pijit.ShapeError):
        revived[0](np.ones(8))
