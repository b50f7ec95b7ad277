"""Native code keeps to the ways of the interpreter that it stands in for."""

import ctypes
import gc
import threading
import traceback
import weakref

import numpy as np
import pytest

import pijit
from pijit.compiler import Compiler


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

    real, holder = Compiler._on_exit, Holder()
    monkeypatch.setattr(Compiler, "_on_exit", on_exit)
    assert pijit.jit(pick, fullgraph=True)(np.ones(3), holder) is holder
    assert any(value is holder for value in holder.exit.values)
    watched = weakref.ref(holder)
    del holder
    gc.collect()
    assert watched() is None
