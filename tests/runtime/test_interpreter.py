"""Native code keeps to the ways of the interpreter that it stands in for."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
import traceback
import warnings
import weakref

import numpy as np
import pytest

import pijit
from pijit.driver.dispatcher import Dispatcher


def spin(started, goes_on):
    state, started[0] = 1, 1
    while goes_on[0]:
        state = (state * 48271 + 11) % 2147483647
    return state


@pytest.mark.parametrize("function", [spin, pijit.jit(spin, fullgraph=True)], ids=["plain", "jit"])
def test_another_thread_can_raise_in_a_loop(function):
    started, goes_on, names = np.zeros(1), np.ones(1), []

    def work():
        try:
            function(started, goes_on)
        except TimeoutError as error:
            names.extend(place.name for place in traceback.extract_tb(error.__traceback__))

    (thread := threading.Thread(target=work)).start()
    try:
        while thread.is_alive() and not started[0]:
            thread.join(0.01)
        identity = ctypes.c_ulong(thread.ident)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(TimeoutError))
        thread.join(30)
    finally:
        goes_on[0] = 0
    assert names == ["work", "spin"]


STOP = False


def in_a_kernel(a, turns):
    while not STOP and turns[1]:
        a[:] = np.sqrt(a) + 1
        turns[0] += 1


def in_blas(a, turns):
    b = a[:40_000].reshape(200, 200)
    while not STOP and turns[1]:
        a[-1] = (b @ b)[5, 5]
        turns[0] += 1


def in_a_call(a, turns):
    while not STOP and turns[1]:
        a[0] = np.median(a)
        turns[0] += 1


@pytest.mark.parametrize("function", [in_a_kernel, in_blas, in_a_call])
def test_a_loop_sees_a_change_made_while_it_had_let_go_of_the_gil(function, monkeypatch):
    turns, compiled = np.array([0, 1]), pijit.jit(function, fullgraph=True)
    (thread := threading.Thread(target=compiled, args=(np.ones(10**6), turns))).start()
    try:
        while thread.is_alive() and not turns[0]:
            thread.join(0.001)
        monkeypatch.setitem(globals(), "STOP", True)
        thread.join(30)
        assert turns[0] and not thread.is_alive()
    finally:
        turns[1] = 0


class Simulation:
    def __init__(self):
        self.a, self.time, self.steps, self.is_stopped = np.ones(10**6), 0.0, [0], False

    def run(self, turns):
        self.time += 1
        self.steps.append(len(self.steps))
        while turns and not self.is_stopped:
            self.a = np.sqrt(self.a) + self.steps[0]
            self.time, turns = self.time + 0.5, turns - 1
        self.is_stopped = False
        return self.time


def test_what_a_function_itself_changes_does_not_end_its_loop():
    compiled = pijit.jit(Simulation.run, fullgraph=True)
    assert compiled(Simulation(), 60) == Simulation().run(60)
    assert compiled.stats().side_exits == 0


def test_an_exit_in_a_cycle_is_collected(monkeypatch):
    """One gets there through the traceback of an error that is raised while it is handled."""

    class Holder:
        pass

    def pick(x, holder):
        try:
            return x[len(x)]
        except IndexError:
            return holder

    def on_exit(compiler, variant, raw, arguments):
        arguments[1].exit = raw
        return real(compiler, variant, raw, arguments)

    real, holder = Dispatcher.on_exit, Holder()
    monkeypatch.setattr(Dispatcher, "on_exit", on_exit)
    assert pijit.jit(pick, fullgraph=True)(np.ones(3), holder) is holder
    assert any(value is holder for value in holder.exit.values)
    watched = weakref.ref(holder)
    del holder
    gc.collect()
    assert watched() is None


AT_SHUTDOWN = """
import numpy as np, pijit

@pijit.jit
def pick(a, i):
    try:
        return (a * 2 + 1)[i]
    except IndexError:
        return "none"

class Farewell:
    def __del__(self, small=np.ones(3), large=np.ones(10**6), whole=np.arange(3), pick=pick):
        print(pick(small, 1), pick(small, 7), pick(large, 1), pick(whole, 1))

pick(np.ones(3), 1), pick(np.ones(40), 1)
farewell = Farewell()
"""


def test_a_finaliser_may_call_it_while_python_shuts_down():
    def output(is_disabled):
        environment = {**os.environ, "PIJIT_DISABLE": is_disabled, "PIJIT_STRICT": ""}
        command = [sys.executable, "-c", AT_SHUTDOWN]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        return done.stdout, done.stderr

    assert output("0") == output("1") == ("3.0 none 3.0 3\n", "")


ALARMS = """
import signal, numpy as np, pijit

def ring(number, frame):
    if armed:
        counts[0] += armed.pop()
        raise TimeoutError

@pijit.jit
def spin(x, total):
    try:
        armed.append(1)
        while True:
            for i in range(10_000):
                total = (total + i * 3) % 7
            x[0] = np.unwrap(x)[1]
            try:
                x[total + 9] = 0
            except IndexError:
                pass
    except TimeoutError:
        counts[1] += 1

armed, counts = [], [0, 0]
signal.signal(signal.SIGALRM, ring)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
while counts[0] < 300:
    spin(np.ones(3), 1)
signal.setitimer(signal.ITIMER_REAL, 0)
print(*counts, spin.stats().side_exits > 300)
"""


def test_a_signals_exception_is_never_lost_and_meets_the_handlers():
    """The alarms come in compiles, in calls of NumPy, in exits and on the way back in."""
    done = subprocess.run([sys.executable, "-c", ALARMS], capture_output=True, timeout=30)
    assert done.stdout.split() == [b"300", b"300", b"True"], done.stderr


def test_a_compile_does_not_repeat_a_warning_that_is_shown_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for size in (3, 4):
            warnings.warn("once", UserWarning, stacklevel=1)
            pijit.jit(lambda x: np.unwrap(x) + 1, fullgraph=True)(np.ones(size))
    assert len(caught) == 1


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sys.monitoring is new in 3.12")
def test_a_debugger_that_uses_monitoring_is_seen(monkeypatch):
    monkeypatch.setenv("PIJIT_STRICT", "")
    double = pijit.jit(lambda x: x * 2)
    sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "debugger")
    try:
        assert (double(1), double.stats().compiles) == (2, 0)
    finally:
        sys.monitoring.free_tool_id(sys.monitoring.DEBUGGER_ID)
    assert (double(1), double.stats().compiles) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_fork_finds_no_idle_thread_to_warn_of():
    script = """if True:
        import os, numpy as np, pijit
        total, x = pijit.jit(lambda x: np.exp(x).sum()), np.zeros(10**6)
        total(x)
        if not os.fork():
            os._exit(0)
        os.wait()
        print(len(os.listdir("/proc/self/task")), total(x))
    """
    environment = {**os.environ, "PIJIT_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (done.stdout.split(), done.stderr) == ([b"1", b"1000000.0"], b"")
