"""Opaque Python: breaks, calls made from native code, and what those may change."""

import inspect
import logging
import traceback
import warnings
import weakref

import numpy as np
import pytest

import pijit
from pijit.errors import Reason

X = np.linspace(0.0, 1.0, 5000)
GAIN = 1.0
log = logging.getLogger("pijit_tests.opaque")


def opaque(function):
    """A C callable around the function, which capture cannot inline."""
    return np.frompyfunc(function, 1, 1)


def reasons(compiled):
    return {event.reason for event in compiled._journal.events}


def test_fullgraph_names_the_users_line():
    @pijit.jit(fullgraph=True)
    def noisy(x):
        print(x)

    line = noisy.__code__.co_firstlineno + 2
    with pytest.raises(pijit.GraphBreakError, match=f"test_opaque.py:{line}.*print"):
        noisy(X)


def test_a_path_never_taken_costs_nothing(agrees):
    def guarded(x):
        total = 0.0
        for value in x:
            if value > 5:
                print(f"{value:.3f} is too large", locals())
            total += value
        return total

    stats = agrees(guarded, (X,), rounds=3)
    assert (stats.compiles, stats.graph_breaks, stats.side_exits) == (1, 0, 0)


def test_a_logging_loop_stays_native_and_names_the_users_line(caplog):
    def report(i):
        log.warning("turn %d", i)

    @pijit.jit
    def looped(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * GAIN
            if i % 1000 == 0:
                report(i)
        return total

    assert looped(X) == sum(X)
    places = {(r.funcName, r.lineno, r.pathname) for r in caplog.records}
    assert places == {("report", report.__code__.co_firstlineno + 1, __file__)}
    assert [r.args[0] for r in caplog.records] == [0, 1000, 2000, 3000, 4000]
    stats = looped.stats()
    assert (stats.compiles, stats.graph_breaks, stats.side_exits) == (1, 1, 0)


def test_a_warning_can_name_an_inlined_caller():
    def helper():
        warnings.warn("careful", UserWarning, stacklevel=2)

    @pijit.jit
    def outer(x):
        helper()
        return np.sin(x) * 2

    with pytest.warns(UserWarning) as caught:
        outer(X)
    assert (caught[0].filename, caught[0].lineno) == (__file__, outer.__code__.co_firstlineno + 2)
    assert outer.stats().native_builds + outer.stats().disk_hits == 1


def test_an_opaque_exception_reaches_the_handlers_with_the_users_frames():
    def helper(text):
        return float.fromhex(text)

    def program(x, text):
        try:
            return np.sin(x) * helper(text)
        finally:
            x[0] += 1

    def frames(function):
        x = X.copy()
        function(x, "0x1p1")
        function(x, "0x1p1")
        with pytest.raises(ValueError, match="hexadecimal") as raised:
            function(x, "nonsense")
        return x[0], [(f.name, f.lineno) for f in traceback.extract_tb(raised.tb)[1:]]

    assert frames(pijit.jit(program)) == frames(program)


def test_the_type_of_an_opaque_result_is_learned_and_checked(agrees):
    source = opaque(lambda i: 1 if i == 4000 else 0.5)

    def program(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i] + x[i] * source(i) - x[i] / 3
        return total

    compiled = pijit.jit(program)
    assert [compiled(X) for _ in range(4)] == [program(X)] * 4
    before = compiled.stats()
    assert compiled(X) == program(X)
    assert compiled.stats() == before, "it has settled"
    assert Reason.UNPROFITABLE not in reasons(compiled)


def test_a_global_that_opaque_code_rebinds_is_read_again(monkeypatch):
    def bump(_):
        global GAIN
        GAIN += 1

    change = opaque(bump)

    def program(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * GAIN
            if i % 500 == 0:
                change(i)
        return total

    results = []
    for function in (program, *[pijit.jit(program)] * 3):
        monkeypatch.setitem(globals(), "GAIN", 1.0)
        results.append(function(X))
    assert len(set(results)) == 1


def test_an_array_that_opaque_code_reshapes_is_seen_afresh(agrees):
    def program(x):
        holder = [x]
        opaque(lambda _: holder[0].resize((50, 100), refcheck=False))(0)
        return np.sin(x) + x.shape[0]

    agrees(program, (X,), whole=False, rounds=3, always_exits=True)


def test_code_after_a_break_is_captured_in_turn(agrees):
    def program(x):
        names = sorted(locals())
        total = 0.0
        for value in x:
            total += value * value
        return names, total

    stats = agrees(program, (X,), whole=False, rounds=3)
    assert stats.native_builds + stats.disk_hits == 2


def test_breaking_on_every_turn_does_not_grow_the_stack():
    @pijit.jit
    def program(x):
        depths = set()
        for i in range(len(x)):
            x[i] += len(locals())
            depths.add(len(traceback.extract_stack()) if i % 500 == 0 else 0)
        return depths

    assert len(program(X.copy()) - {0}) <= 2


def test_a_dead_variable_keeps_its_object_alive(agrees):
    class Resource:
        pass

    make = opaque(lambda _: Resource())

    def program(x, flag):
        if flag:
            resource = make(0)
            probe = weakref.ref(resource)
        else:
            probe = weakref.ref(Resource)
        return np.sin(x).sum(), probe() is not None

    agrees(program, (X, 1), (X, 0), whole=False, rounds=3)


def test_a_function_that_cannot_gain_goes_back_to_cpython():
    @pijit.jit
    def chatty(text):
        log.debug(text)
        log.debug(text.title())

    chatty("a b")
    assert chatty.stats().native_builds == 0
    assert Reason.UNPROFITABLE in reasons(chatty)


def test_a_loop_that_lives_on_exceptions_stops_coming_back(agrees):
    def program(keys):
        counts = {}
        for key in keys:
            try:
                counts[int(key)] += 1
            except KeyError:
                counts[int(key)] = 1
        return counts

    assert agrees(program, (np.arange(20_000),), whole=False, always_exits=True).side_exits < 5000


def test_a_library_method_can_read_its_callers_variables(agrees):
    def query(self, name):
        return inspect.stack()[1].frame.f_locals[name]

    table = type("Table", (), {"query": query, "__module__": "pandas.core"})()

    def program(x):
        limit = np.sin(x).max()  # noqa: F841
        return table.query("limit")

    agrees(program, (X,), whole=False, rounds=2)
