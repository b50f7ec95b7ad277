"""A speculation belongs to its site, and a site has the same name in every compile."""

import gc
import threading

import numpy as np
import pytest

import pijit
from pijit.api import gradient_runner
from pijit.bytecode.decode import decode
from pijit.driver import pipeline
from pijit.driver.grad_policy import GradPolicy
from pijit.errors import Reason
from pijit.profiling.learning import HOT_EXITS
from pijit.profiling.profile import Profile, Speculation

SOURCE = "def f(x):\n    return (lambda: x + 1), (lambda: x + 1)\n"


def test_a_site_is_named_by_its_code_and_not_by_its_address():
    def names(source):
        function = compile(source, "model.py", "exec").co_consts[0]
        return [decode(each).name for each in function.co_consts if hasattr(each, "co_code")]

    first, second = names(SOURCE)
    assert first != second and names(SOURCE) == [first, second]
    assert first not in names(SOURCE.replace("x + 1", "x * 1"))


def test_a_kind_that_keeps_failing_is_dropped_everywhere():
    profile = Profile()
    profile.refute(Speculation.PREDICATION, "here")
    assert not profile.holds(Speculation.PREDICATION, "here")
    assert profile.holds(Speculation.PREDICATION, "there")
    profile.refute(Speculation.PREDICATION, "elsewhere")
    assert not profile.holds(Speculation.PREDICATION, "there")


def test_a_loop_whose_hoisted_check_fails_leaves_the_others_theirs():
    def smooth(x, n, m):
        first = second = 0.0
        for i in range(n):
            first = 0.5 * first + x[i]
        for i in range(m):
            second = 0.5 * second + x[i]
        return first, second

    def hoisted_sites():
        (variant,) = compiled._dispatcher.variants.of(compiled)
        return {exit.site for exit in variant.artifact.exits if exit.reason is Reason.HOISTED}

    compiled, x = pijit.jit(smooth), np.arange(50.0)
    assert compiled(x, 40, 30) == smooth(x, 40, 30) and len(hoisted_sites()) == 2
    for _ in range(HOT_EXITS):
        with pytest.raises(IndexError):
            compiled(x, 60, 30)
    assert compiled(x, 40, 30) == smooth(x, 40, 30) and len(hoisted_sites()) == 1


def test_a_bad_input_during_another_threads_compile_does_not_spoil_a_derivative(monkeypatch):
    def optimise_meanwhile(*arguments):
        if not others:
            others.append(threading.Thread(target=overflow))
            others[0].start()
            assert has_learned.wait(60)
        optimise(*arguments)

    def learn_and_tell(*arguments):
        is_stale = learn(*arguments)
        has_learned.set()
        return is_stale

    def overflow():
        try:
            slope(np.full(2, 1e200))
        except Exception as error:
            errors.append(type(error))

    slope = pijit.grad(lambda a: float(a[0]) ** 3.0)
    assert slope(np.ones(2)).tolist() == [3, 0]
    others, errors, has_learned = [], [], threading.Event()
    optimise, learn = pipeline.optimise, GradPolicy.learn
    monkeypatch.setattr(pipeline, "optimise", optimise_meanwhile)
    monkeypatch.setattr(GradPolicy, "learn", learn_and_tell)
    assert slope(np.ones(2, np.float32)).tolist() == [3, 0]
    others[0].join()
    assert errors == [OverflowError] and slope(np.ones(2)).tolist() == [3, 0]


def test_a_derivative_that_a_finaliser_revives_can_still_start_afresh():
    class Holder:
        def __del__(self):
            revived.append(self.slope)

    revived, holder = [], Holder()
    holder.cycle, holder.slope = holder, pijit.grad(lambda x, n: (x[n : n + 4] ** 2).sum())
    holder.slope(np.ones(8), 0)
    gradient_runner._kept.clear()
    del holder
    gc.collect()
    assert revived[0](np.ones(8), 6).tolist() == [0] * 6 + [2, 2]  # the slice is cut short


def test_a_bound_that_a_counter_is_taken_from_counts_from_the_start():
    def shifted(x):
        total = 0.0
        for level in range(2):
            total += x[1 - level : 10 - level].sum()
        return total

    compiled = pijit.jit(shifted, fullgraph=True)
    assert compiled(np.arange(10.0)) == shifted(np.arange(10.0))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)


def test_slices_that_are_cut_short_on_many_lines_take_few_compiles():
    def batches(x, n):
        total = x[n : n + 4].sum()
        total += x[n : n + 5].sum()
        total += x[n : n + 6].sum()
        total += x[n : n + 7].sum()
        total += x[n : n + 8].sum()
        total += x[n : n + 9].sum()
        return total

    compiled, x = pijit.jit(batches), np.arange(12.0)
    for n in [9, 10, 11] * 3:
        assert compiled(x, n) == batches(x, n)
    before = compiled.stats()
    assert compiled(x, 10) == batches(x, 10)
    assert before.compiles <= 4 and compiled.stats().side_exits == before.side_exits
