"""What is compiled, and when, under the policy that users have."""

import copy
import inspect
import io
import subprocess
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest

import pijit
from pijit.driver import pipeline, waiting
from pijit.driver.tiering import budget, efforts, partition, tier, units

pytestmark = pytest.mark.usefixtures("default_policy")

library = {"__name__": "numpy.installed"}  # so never inlined
exec("def same(x): return x\ndef drive(f, n): return sum(f(i) for i in range(n))", library)
same, drive = library["same"], library["drive"]


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    """A hundredth of the usual work is enough, for any build."""
    monkeypatch.setattr(tier, "_HOT", tier._HOT / 100)
    monkeypatch.setattr(tier, "_LONG", tier._LONG / 100)
    monkeypatch.setattr(efforts, "_WORK_PER_CAPTURE", efforts._WORK_PER_CAPTURE / 100)
    monkeypatch.setattr(budget, "_FUTURE", budget._FUTURE * 100)


def series(x, terms=40):
    total = 0.0
    for k in range(1, terms):
        total += x / (k * k + x)
    return total


def beneath_a_generator(n):
    def values():
        try:
            raise KeyError
        except KeyError:
            yield from (series(0.5 * i) for i in range(n))

    return sum(values())


def beneath_a_break(n):
    return eval("sum(map(series, range(n)))", {"series": series, "n": n, "range": range})


def beneath_a_library(n):
    scale = 0.25
    return drive(lambda i, *rest, bias=1.0, **named: series(i * scale + bias), n)


def beneath_scipy(n):
    optimize = pytest.importorskip("scipy.optimize")
    return sum(optimize.brentq(lambda x, c=c: series(x) - c, 0, 50) for c in np.linspace(1, 2, n))


@pytest.mark.parametrize(
    "function", [beneath_a_generator, beneath_a_break, beneath_a_library, beneath_scipy]
)
def test_hot_code_beneath_cpython_has_a_unit(function, native_runs):
    assert pijit.jit(function)(1500) == function(1500)
    assert native_runs() > 200


def test_a_long_loop_beneath_cpython_is_entered_as_it_runs(captures, native_runs):
    def once(n):
        if n < 0:
            late = 1
        for k in range(n):
            if k == n - 1:
                late = series(0.5, k)
        return late

    assert pijit.jit(lambda: drive(lambda _: once(200_000), 1))() == once(200_000)
    assert native_runs() and "once" in captures


def test_a_loop_with_no_calls_is_entered_in_a_split_program(captures, monkeypatch):
    def once(n):
        total = 0.0
        for k in range(n):
            total += k * 0.5
        return total

    monkeypatch.setattr(units, "_LARGEST_OF_OBJECTS", 0)
    assert pijit.jit(lambda: drive(lambda _: same(once)(200_000), 1))() == once(200_000)
    assert "once" in captures


def test_a_loop_that_is_told_to_wait_does_wait(monkeypatch):
    asked = []
    monkeypatch.setattr(
        tier.Tier, "wait_to_capture", lambda _, start, __: asked.append(start.index) or tier._LONG
    )

    def long(n):
        total = 0
        for k in range(n):
            total += same(k)
        return total

    assert pijit.jit(long)(20_000) == long(20_000)
    assert 1 < len(asked) < 30


class Left:
    step = 1


class Right:
    step = -1


def test_an_argument_of_another_class_is_no_edit_that_would_renew_the_budget():
    compiled = pijit.jit(lambda side, x: series(x + side.step + 2))
    compiled(Left(), 0.5)
    spent = compiled._dispatcher.units.budget.spent
    assert compiled(Right(), 0.5) == series(1.5)
    assert compiled._dispatcher.units.budget.spent > 1.5 * spent > 0


def test_cold_code_is_not_compiled(captures):
    assert pijit.jit(beneath_a_library)(2) == beneath_a_library(2)
    assert captures == ["beneath_a_library"]


def test_one_run_with_probes_settles_every_site(native_runs, monkeypatch):
    monkeypatch.setattr(tier, "_LONG", 1)

    def mixed(pairs, x):
        total = 0.0
        for pair in pairs:
            low, high = same(pair)
            y = same(x) * low
            total += y[0] * same(high)
            for k in range(20):
                total += k * high - y[1]
        return total

    pairs, compiled = [(1, 0.5), (2.5, 3)] * 20, pijit.jit(mixed)
    assert [compiled(pairs, np.ones(3)) for _ in range(8)] == [mixed(pairs, np.ones(3))] * 8
    assert (compiled.stats().native_builds, compiled.stats().side_exits) == (1, 0)
    assert native_runs() > 3


def test_a_size_that_varies_costs_a_unit_no_second_compile(captures):
    def head(x, count):
        return (np.hstack((np.zeros(count), x)) * 2.0 + 1.0)[-1]

    def run():
        return drive(lambda i: same(head)(np.ones(2 + i % 5), 1 + i % 3), 400)

    assert pijit.jit(run)() == run()
    assert captures.count("head") + captures.count("<lambda>") <= 2


def test_a_text_that_varies_costs_no_second_compile_though_a_closure_shares_it(captures):
    def scaled(name, table):
        return sum([table[name] * n for n in range(50)])

    def run():
        table = {str(n): n / 2 for n in range(9)}
        return drive(lambda i: same(scaled)(str(i % 9), table), 400)

    assert pijit.jit(run)() == run()
    assert captures.count("scaled") == 1


def sprawling(count):
    lines = [
        f"def g{k}(x):\n    for i in range(30):\n        x = x * 0.5 + i\n    return x"
        for k in range(count)
    ]
    calls = "".join(f"        x = g{k}(x)\n" for k in range(count))
    exec(
        "\n".join(lines) + f"\ndef f(x, n):\n    for _ in range(n):\n{calls}    return x",
        scope := {},
    )
    return scope["f"]


@pytest.fixture
def split(monkeypatch):
    """Each function that is not tiny becomes a unit."""
    monkeypatch.setattr(efforts, "_FULL", 0)
    monkeypatch.setattr(partition, "_LONG_CALL", 500)


def test_a_unit_over_its_budget_is_split_into_its_callees(split, captures, native_runs):
    compiled = pijit.jit(plain := sprawling(4))
    assert compiled(0.5, 2000) == plain(0.5, 2000)
    assert {"g0", "g1", "g2", "g3"} <= set(captures) and native_runs() > 4000
    assert "a limit of the compiler" in str(pijit.explain(plain, 0.5, 1))


def test_a_loop_is_a_unit_when_its_function_would_not_pay(native_runs):
    def uneven(n):
        total = 0.0
        for k in range(n):
            total += k * 0.5 / (1 + k)
        for k in range(3):
            for _ in range(2):
                same(same(k))
        return total

    compiled = pijit.jit(uneven)
    assert [compiled(60_000) for _ in range(3)] == [uneven(60_000)] * 3
    assert native_runs() >= 2 and not compiled.stats().side_exits


def test_code_that_would_gain_nothing_is_never_built():
    def forwards(n):
        for k in range(n):
            same(same(k))

    compiled = pijit.jit(forwards)
    for _ in range(10):
        compiled(5000)
    assert not compiled.stats().native_builds


def test_the_hook_is_lifted_when_it_does_not_pay():
    def generator(n):
        try:
            raise KeyError
        except KeyError:
            yield from range(n)

    compiled = pijit.jit(lambda n: sum(generator(n)))
    for _ in range(3):
        assert compiled(10**6) == sum(range(10**6))
    monitor = compiled._dispatcher.units.monitor
    assert monitor.overhead < 60 * 10**6


def test_a_profiled_frame_looks_like_the_functions_own():
    def look():
        frame = sys._getframe(1)
        return inspect.getargvalues(frame)[:3], frame.f_lineno, dict(frame.f_locals)

    def helper(a, /, b=2, *rest, c, **named):
        for _ in range(2):
            seen = same(look)()
        return seen, (lambda: a)()

    def run():
        return same(helper)(1, 2, 3, c=4, d=5)

    assert pijit.jit(run)() == run()


def test_an_error_in_a_unit_has_its_usual_traceback(native_runs):
    def share(i):
        return series(1.0) / (1000 - i)

    lines = []
    for function in (run := lambda: drive(share, 2000)), pijit.jit(run):
        with pytest.raises(ZeroDivisionError) as raised:
            function()
        lines.append([(f.name, f.lineno) for f in traceback.extract_tb(raised.tb)[1:]])
    assert lines[0] == lines[1] and native_runs() > 100


@pytest.mark.parametrize("kind", ["finaliser", "weak reference"])
def test_an_argument_dies_when_it_would_in_cpython(kind):
    class Lease:
        if kind == "finaliser":

            def __del__(self):
                log.append("returned")

    def lease():
        made = Lease()
        if kind != "finaliser":
            weakref.finalize(made, log.append, "returned")
        return made

    def use(held):
        del held
        log.append("used")

    logs = []
    for function in (run := lambda: drive(lambda _: use(lease()) or 0, 3)), pijit.jit(run):
        logs.append(log := [])
        function()
    assert logs[0] == logs[1]


def test_deep_recursion_beneath_reaches_the_usual_limit():
    def depth(n):
        return n and same(depth)(n - 1) + 1

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(50_000)
    try:
        assert pijit.jit(lambda: same(depth)(40_000))() == 40_000
    finally:
        sys.setrecursionlimit(limit)


def test_threads_share_units_and_leave_no_hook(native_runs):
    compiled, results = pijit.jit(beneath_a_library), []
    threads = [threading.Thread(target=lambda: results.append(compiled(2000))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [beneath_a_library(2000)] * 3 and native_runs()
    work = compiled._dispatcher.units.monitor.work
    beneath_a_library(10)
    assert compiled._dispatcher.units.monitor.work == work


def test_a_helper_may_be_edited_any_number_of_times(native_runs):
    exec("def f(n):\n    return sum(helper(k) for k in range(n))", scope := {})
    compiled = pijit.jit(scope["f"])
    compiled._get_dispatcher().policy.most_variants = 2
    compiled._get_dispatcher().policy.most_compiles = 3
    for edit in range(7):
        exec(f"def helper(k):\n    return k * {edit}", scope)
        assert compiled(10) == 45 * edit
    assert native_runs() == 7


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_says_so_on_a_terminal(is_terminal, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def flush(self):
            said.set()

    def slowly(*arguments):
        said.wait(5 * is_terminal)
        return build(*arguments)

    said, build = threading.Event(), pipeline.build
    monkeypatch.setattr(pipeline, "build", slowly)
    monkeypatch.setattr(waiting, "_PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    assert pijit.jit(series)(1.0) == series(1.0)
    assert ("still compiling series" in screen.getvalue()) is is_terminal


def test_a_decorated_generator_is_a_real_one_and_what_it_calls_has_units(native_runs):
    scale = 0.5

    def levels(count, *more, **named):
        try:
            for i in range(count):
                sent = yield series(i * scale, terms=max(*more)) if i else min(more, **named)
                log.append(sent)
        except KeyError:
            yield from (series(x) for x in more)
        finally:
            log.append("closed")

    outcomes = []
    for function in (levels, pijit.jit(levels)):
        log, generator = [], function(2000, 30, 40, key=abs)
        found = [next(generator), *map(generator.send, range(1500)), generator.throw(KeyError)]
        generator.close()
        outcomes.append((found, log, type(generator), generator.__qualname__))
    assert outcomes[0] == outcomes[1] and native_runs() > 500


def test_a_decorated_generator_stays_within_its_stack():
    text = "import pijit\n@pijit.jit\ndef halves(x):\n    yield x / 2\nprint(list(halves(3)))"
    done = subprocess.run([sys.executable, "-X", "dev", "-c", text], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[1.5]\n")


def test_a_function_that_only_copies_is_counted_as_the_work_that_it_is(native_runs):
    def breed(genome, n):
        return drive(lambda i: copy.deepcopy(genome)[0][i % 2], n)

    assert pijit.jit(breed)([[1, 2], {"weights": [0.5]}], 100) == 150
    assert native_runs() > 50


def test_the_callee_of_a_hopeless_graph_is_not_captured_again(captures):
    def relay(n):
        return same(same(same(n))) if n else [same(same(n)), same(n)]

    def main(n):
        return relay(n)

    compiled = pijit.jit(main)
    assert [compiled(20) for _ in range(2000)] == [20] * 2000
    assert "main" in captures and "relay" not in captures
