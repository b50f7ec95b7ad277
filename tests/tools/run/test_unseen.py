"""What a script can see of `pijit run` from its helpers, threads and handlers: nothing."""

import os
import subprocess
import sys
import textwrap

import pytest

HELPER = """
    import sys

    def by_module(name):
        return getattr(sys.modules["__main__"], name, "missing")
    def by_frame(name):
        return getattr(sys._getframe(1), "f_locals").get(name, "missing")
    def bump():
        import __main__
        __main__.total += 1
    class Spy:
        def __init__(self):
            self.scope = sys._getframe(1).f_globals
        def index(self):
            return self.scope["i"]
"""


@pytest.fixture
def run(tmp_path):
    def run(text, compiled="<module>"):
        """The script's output. It must have been taken over."""
        (tmp_path / "helper.py").write_text(textwrap.dedent(HELPER))
        (tmp_path / "script.py").write_text(textwrap.dedent(text))
        command = [sys.executable, "-m", "pijit", "run", tmp_path / "script.py"]
        environment = {**os.environ, "PIJIT_LOG": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
        assert (f"pijit: {compiled} is hot" if compiled else "") in done.stderr, done.stderr
        errors = [line for line in done.stderr.splitlines() if not line.startswith("pijit:")]
        return done.stdout.split() + errors[-1:]

    return run


def test_opaque_code_sees_and_sets_the_variables_of_a_loop_that_keeps_its_speed(run):
    """CPython would take minutes over so many turns."""
    text = """
        import atexit, helper
        atexit.register(lambda: print(helper.by_module("total") - helper.by_module("i")))
        total, order = 0, None
        for i in range(4 * 10**9):
            total += 1 + (i >> 40) * 3
            if i & (2**28 - 1) == 2**28 - 1:
                order = order or list(globals())
                print(helper.by_frame("total") - i, eval("total - i"), order == list(globals()))
                exec("total += 1")
                if i > 2**29:
                    total //= i - i
    """
    seen = "1 1 True 2 2 True 3 3 True 4".split()  # noqa: SIM905
    *printed, error = run(text)
    assert printed == seen and error.startswith("ZeroDivisionError")


@pytest.mark.parametrize(
    "turn",
    [
        "total += helper.by_module('i') - i + 1",
        "total += spy.index() - i + 1",
        "helper.bump()",
    ],
)
def test_a_helper_that_is_inlined_sees_and_sets_them(run, turn):
    text = f"""
        import helper
        spy, total, other = helper.Spy(), 0, 0
        i = 0
        while i < 1_000_000:
            for j in range(2):
                other = (other * 3 + j + 1) % 7 + 2 * j - 1
            i += 1
            {turn}
        print(total)
    """
    assert run(text) == ["1000000"]


WATCHED = """
    import signal, sys, threading, time
    def look(scope):
        if scope["count"] > 10**7:
            scope["goes_on"] = False
    def watch():
        while sys.modules["__main__"].goes_on:
            time.sleep(0.01), look(vars(sys.modules["__main__"]))
    count, total, goes_on = 0, 0, True
    {start}
    while goes_on:
        count += 1
        total = (total + count * 3) % 7
    signal.setitimer(signal.ITIMER_REAL, 0)
    print("stopped")
"""


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=watch).start()",
        "signal.signal(signal.SIGALRM, lambda number, frame: look(frame.f_globals));"
        " signal.setitimer(signal.ITIMER_REAL, 0.037, 0.037)",
    ],
    ids=["thread", "handler"],
)
def test_another_thread_or_a_handler_sees_and_sets_them(run, start):
    assert run(WATCHED.format(start=start)) == ["stopped"]


def test_a_handlers_exception_is_not_lost_while_the_compiler_loads(run):
    text = """
        import signal, sys
        def ring(number, frame):
            if "numpy" in sys.modules:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError("once")
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.037, 0.037)
        total = 0
        while total >= 0:
            total = (total * 3 + 1) % 7
    """
    assert run(text) == ["TimeoutError: once"]


def test_the_sampler_leaves_no_trace(run):
    text = """
        import os, signal, sys
        ticks, (reader, writer) = [], os.pipe2(os.O_NONBLOCK)
        print(signal.getsignal(signal.SIGURG) == signal.SIG_DFL, sys._getframe().f_back)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
            signal.signal(number, lambda number, frame: ticks.append(number))
        signal.set_wakeup_fd(writer)
        if not os.fork():
            os._exit(0)
        def count(n, total=0, tracers=0):
            for weight in (1, 2):
                for i in range(n):
                    total += (i & 1) * weight
                    if not i & 1023:
                        tracers += sys.gettrace() is not None
            return total, tracers
        def depth():
            try:
                return depth() + 1
            except RecursionError:
                return 1
        print(*count(10**7), len(ticks), depth())
    """
    assert run(text, compiled="count") == ["True", "None", "15000000", "0", "0", "999"]


def test_a_closure_dies_when_it_would(run):
    text = """
        class Lease:
            step = 1
            def __del__(self):
                print("released")
        def work(lease):
            def count(n, total=0):
                for i in range(n):
                    total += (i & 1) * 2 - 1
                return total + lease.step
            return sum(count(10**5) for _ in range(80))
        print(work(Lease()))
    """
    assert run(text, compiled=None) == ["released", "80"]


def test_a_running_function_whose_code_is_replaced_finishes_its_own_loop(run):
    text = """
        def work(count):
            work.__code__ = (lambda count: None).__code__
            total = 0
            for i in range(count):
                total += i % 7 * 2 + 1
            return total

        print(work(7 * 2 * 10**6))
    """
    assert run(text, compiled=None) == [str(49 * 2 * 10**6)]
