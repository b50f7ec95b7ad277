"""The dispatcher, the frame hook and the trampoline, with callbacks in place of native code."""

import ctypes
import gc
import sys
import threading
import traceback
import warnings
import weakref

import numpy as np
import pytest

from pijit.abi import ErrorMode
from pijit.runtime import _native
from pijit.runtime.guards import Guards

ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.POINTER(ctypes.py_object))
RECHECK = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_native.symbols["pijit_recheck"])


def executable(body, count=0):
    """Runs `body(call, *inputs)` as if it were machine code."""
    code = ENTRY(lambda call, inputs: body(call, *inputs[:count])), ctypes.c_int64(count)
    entry = ctypes.cast(code[0], ctypes.c_void_p).value
    return _native.Executable(entry, ctypes.addressof(code[1]), (), code)


class Echo(_native.CallTable):
    """Compiles, for each class of first argument, code that gives back the bound arguments."""

    def __init__(self, function):
        super().__init__(function, type(self).compile)
        self.misses, self.runs_under_tracers = 0, True

    def compile(self, arguments):
        self.misses += 1
        guards = Guards()
        guards.has_class(guards.argument(0), type(arguments[0]))
        for index in range(len(arguments)):
            guards.input(guards.argument(index))
        native = executable(lambda call, *inputs: ("native", *inputs), len(arguments))
        self.add(guards.finish().load(), None if arguments[0] is None else native, None)
        return True


def plain(x):
    return "plain", x


def fixed(a, /, b=2, c=3, *, d=4):
    return "native", a, b, c, d


def starred(a, /, b=2, *rest, d, **named):
    return "native", a, b, d, rest, named


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        return str(error)


@pytest.mark.parametrize("function", [fixed, starred])
def test_arguments_bind_as_in_cpython(function):
    dispatcher = Echo(function)
    not_interned = "".join(["lo", "ng"])
    for count in range(5):
        for names in ("", "a", "b", "c", "d", "db", "ad", "dz", ["d", not_interned]):
            args, kwargs = range(10, 10 + count), dict(zip(names, range(20, 22), strict=False))
            assert outcome(dispatcher, args, kwargs) == outcome(function, args, kwargs)
    assert dispatcher.misses == 1


def test_changed_defaults_and_code_are_seen():
    def function(x=1):
        pass

    dispatcher = Echo(function)
    assert dispatcher() == ("native", 1)
    function.__defaults__ = (2,)
    assert dispatcher() == ("native", 2)
    function.__code__ = (lambda x, y: None).__code__
    assert dispatcher(1) == ("native", 1, 2)


def test_variants_are_chosen_by_their_guards():
    dispatcher = Echo(plain)
    for _ in range(2):
        assert [dispatcher(x)[0] for x in (1, 1.0, None)] == ["native", "native", "plain"]
    assert dispatcher.misses == 3
    dispatcher.runs_in_cpython = True
    assert dispatcher(1) == ("plain", 1)


@pytest.mark.parametrize("answer", [False, True])
def test_a_miss_that_adds_nothing_lets_the_frame_run(answer):
    assert _native.CallTable(plain, lambda table, arguments: answer)(1) == ("plain", 1)
    generator = _native.CallTable(lambda n: (yield from range(n)), lambda table, arguments: answer)
    assert list(generator(2)) == [0, 1]


def test_an_error_in_a_miss_reaches_the_caller():
    dispatcher = _native.CallTable(plain, lambda table, arguments: 1 / 0)
    dispatcher.runs_under_tracers = True
    with pytest.raises(ZeroDivisionError):
        dispatcher(1)


def test_an_abandoned_frame_lets_go_of_its_arguments():
    def function(x, *rest):
        return lambda: x

    value = object()
    before = sys.getrefcount(value)
    for _ in range(3):
        assert Echo(function)(value, value)[0] == "native"
    gc.collect()
    assert sys.getrefcount(value) == before


def test_the_hook_is_gone_before_any_python_code_runs():
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    evaluator = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
        ("_PyInterpreterState_GetEvalFrameFunc", ctypes.pythonapi)
    )
    seen = [evaluator(interpreter())]

    def look(*ignored):
        seen.append(evaluator(interpreter()))

    dispatcher = _native.CallTable(look, look)
    dispatcher.runs_under_tracers = True
    dispatcher()
    with pytest.raises(TypeError):
        dispatcher(unknown=1)
    look()
    assert seen == [seen[0]] * 4


def test_it_binds_as_a_method_and_is_collected():
    class Owner:
        method = Echo(plain)

    owner = Owner()
    bound = owner.method
    assert owner.method() == bound() == Owner.method(owner) == ("native", owner)
    reference = weakref.ref(Owner.method)
    del Owner, owner, bound
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("errors", "action", "mode"),
    [
        ({}, "default", ErrorMode.QUIET),
        ({}, "error", ErrorMode.TRAPS),
        ({"all": "ignore"}, "error", ErrorMode.QUIET),
        ({"divide": "raise"}, "ignore", ErrorMode.TRAPS),
        ({"over": "print"}, "ignore", ErrorMode.TRAPS | ErrorMode.CALLBACKS),
        ({"under": "warn"}, "ignore", ErrorMode.TRAPS | ErrorMode.UNDERFLOW),
    ],
)
def test_a_guard_admits_one_error_mode(errors, action, mode):
    guards = Guards()
    guards.error_mode(mode)
    loaded = guards.finish(mode).load()
    with np.errstate(**errors), warnings.catch_warnings():
        warnings.simplefilter(action, RuntimeWarning)
        warnings.simplefilter("error", UserWarning)
        assert loaded.first_failure(()) is None
    assert loaded.first_failure(()) == (0 if mode else None)


def test_a_trace_function_sees_plain_python_unless_strict():
    dispatcher, previous = Echo(plain), sys.gettrace()
    sys.settrace(lambda *event: None)
    try:
        kinds = [dispatcher(1)[0] for dispatcher.runs_under_tracers in (False, True)]
    finally:
        sys.settrace(previous)
    assert kinds == ["plain", "native"]


@pytest.mark.parametrize(("key", "holds"), [("loose", 1), ("stable", 0), ("pinned", 0)])
def test_a_recheck_looks_at_stable_and_pinned_loads(key, holds):
    table, guards = {"loose": 1, "stable": 1, "pinned": []}, Guards()
    owner = guards.argument(0)
    guards.equals(guards.lookup(owner, "loose"), 1)
    guards.equals(guards.lookup(owner, "stable"), 1, stable=True)
    guards.pin(guards.lookup(owner, "pinned"))
    program, dispatcher = guards.finish().load(), Echo(plain)

    def body(call):
        dispatcher.remove(program)
        before = RECHECK(call)
        table[key] = []
        return before, RECHECK(call)

    dispatcher.add(program, executable(body), None)
    assert dispatcher(table) == (1, holds)
    assert dispatcher(table) == ("native", table)


def test_an_entry_gives_tail_calls_that_the_trampoline_makes():
    def miss(table, arguments):
        guards = Guards()
        guards.has_class(guards.argument(0), int)
        guards.input(guards.argument(0))
        step = executable(lambda call, n: _native.Continue(entry, (n - 1 or "end",)), 1)
        entry.add(guards.finish().load(), step, None)
        return arguments != ("end",)

    entry = _native.Entry(miss)
    entry.fallback, entry.runs_under_tracers = plain, True
    assert entry(5).args == (4,)
    assert _native.trampoline(entry, 5000) == ("plain", "end")


@pytest.mark.parametrize("in_thread", [False, True])
def test_only_the_recursion_limit_bounds_recursion(in_thread):
    def count(n):
        return n and dispatcher(n - 1) + 1

    def run():
        results.append(dispatcher(60_000))
        with pytest.raises(RecursionError):
            dispatcher(-1)
        results.append(dispatcher(3))

    dispatcher, results, limit = (
        _native.CallTable(count, lambda *_: False),
        [],
        sys.getrecursionlimit(),
    )
    sys.setrecursionlimit(70_000)
    try:
        thread = threading.Thread(target=run)
        (thread.start(), thread.join()) if in_thread else run()
    finally:
        sys.setrecursionlimit(limit)
    assert results == [60_000, 3]


def test_threads_miss_at_once():
    def work(number):
        for _ in range(100):
            value = type("Fresh", (), {})()
            results[number] += Echo(plain)(value) == shared(value) == ("native", value)

    shared, results, interval = Echo(plain), [0] * 4, sys.getswitchinterval()
    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == [100] * 4


def test_no_frame_of_the_dispatcher_shows_in_a_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        Echo(lambda x: 1 / 0)(None)
    assert [place.name for place in traceback.extract_tb(caught.tb)][1:] == ["<lambda>"]
