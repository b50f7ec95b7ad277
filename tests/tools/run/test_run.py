"""`pijit run`, with `python` as the oracle for all that a user can see."""

import os
import py_compile
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import pijit
from pijit.driver.dispatcher import Dispatcher
from pijit.tools.run.budget import RunBudget
from pijit.tools.run.evidence import is_worth_compiling
from pijit.tools.run.outlines import outline
from pijit.tools.run.policy import RunPolicy
from pijit.tools.run.sampler import Sampler
from pijit.tools.run.toplevel import read_script


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    return write


def python(*words, **settings):
    environment = {**os.environ, **settings}
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment)
    return done.returncode, done.stdout, done.stderr


def run(*words, **settings):
    return python("-m", "pijit", "run", *words, **settings)


LOOKS_AROUND = """
    import sys, beside
    print(sys.argv, sys.path[0], __name__, __file__, __spec__ and __spec__.name)
    print(sys.modules["__main__"].__dict__ is globals(), beside.NAME, sorted(globals()))
    def fail():
        raise KeyError("lost")
    fail()
"""


@pytest.mark.parametrize("words", ["script.py -m --h -- x", "-m script --help", "folder 1"])
def test_arguments_and_tracebacks_are_pythons(write, words):
    for folder, name in (("", "script.py"), ("folder/", "__main__.py")):
        write(folder + name, LOOKS_AROUND)
        write(folder + "beside.py", f"NAME = {folder!r}")
    expected = python(*words.split())
    assert "KeyError" in expected[2]
    assert run(*words.split()) == expected


@pytest.mark.parametrize("text", ["raise SystemExit(3)", "raise KeyboardInterrupt", "x = = 1"])
def test_every_way_of_ending_is_pythons(write, text):
    write("script.py", text)
    assert run("script.py") == python("script.py")


def test_a_script_may_be_bytecode(write):
    write("script.py", "print(__file__, type(__loader__))\nraise KeyError")
    py_compile.compile("script.py", "script.pyc")
    assert run("script.pyc") == python("script.pyc")


def test_a_neighbour_comes_before_a_module_that_pijit_has_imported(write):
    write("folder/signal.py", "NAME = 'mine'")
    write("folder/script.py", "import signal; print(signal.NAME)")
    assert run("folder/script.py") == (0, "mine\n", "")


@pytest.mark.parametrize("words", ["", "missing.py", "--fast script.py"])
def test_a_mistake_gets_one_line(write, words):
    status, output, errors = run(*words.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)


def test_a_function_called_once_is_taken_over_in_its_loop(write):
    write(
        "script.py",
        """
        def count(n, *more, step=1):
            total = 0
            for weight in (1, 2):
                for i in range(n):
                    total += (i & step) * weight
            print(total, more)
            return total // (n - n)

        count(10**8, "more")
        """,
    )
    status, output, errors = run("script.py", PIJIT_LOG="1")
    assert errors.startswith("pijit: count is hot") and "Handover" not in errors
    assert (status, output) == (1, f"{3 * 10**8 // 2} ('more',)\n")
    places = [line.split(", ", 1)[1] for line in errors.splitlines() if "File" in line]
    assert places == ["line 10, in <module>", "line 8, in count"]


def test_a_loop_whose_work_is_all_in_its_callee_is_compiled_when_it_is_taken_over(write):
    write(
        "script.py",
        """
        import numpy as np

        def relax(u):
            u[1:-1] = 0.25 * (u[2:] + u[:-2] + u[1:-1] + u[1:-1])

        def main():
            u = np.ones(250_000)
            for _ in range(5000):
                relax(u)
            print(u[1])

        main()
        """,
    )
    status, output, errors = run("script.py", PIJIT_LOG="debug")
    assert (status, output) == (0, "1.0\n")
    assert ": built" in errors


@pytest.mark.parametrize("items", ["range(2)", "[0, 1]"])
def test_a_number_that_waits_on_the_stack_is_not_taken_for_a_position(write, items):
    write(
        "script.py",
        f"""
        def count(n, answer):
            total, items = 0, {items}
            try:
                return answer
            finally:
                for weight in items:
                    for i in range(n):
                        total += (i & 1) + weight
                print(total)

        print(count(10**8, 7))
        """,
    )
    assert run("script.py", PIJIT_LOG="1")[:2] == (0, f"{2 * 10**8}\n7\n")


def test_a_function_called_often_is_compiled_from_its_next_call(write):
    write(
        "library.py",
        """
        class Summer:
            def odd(self, *, n, **unused):
                total = i = 0
                while i < n:
                    total += i & 1
                    i += 1
                return total
        """,
    )
    write(
        "script.py",
        """
        import types, library
        total = sum(library.Summer().odd(n=10_000, colour="red") for _ in range(20_000))
        print(total, type(library.Summer.odd) is types.FunctionType)
        """,
    )
    status, output, errors = run("script.py", PIJIT_LOG="info")
    assert (status, output) == (0, "100000000 True\n")
    assert errors == "pijit: Summer.odd is hot, and will be compiled\n"


def test_a_function_of_operators_alone_is_seen_from_its_caller(write):
    write(
        "script.py",
        """
        import sys, numpy as np

        def step(u):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])

        def main(u):
            for _ in range(100_000):
                step(u)
                if "pijit.driver.compiler" in sys.modules:
                    return u.sum()

        print(main(np.ones(200_000)))
        """,
    )
    assert run("script.py") == (0, "200000.0\n", "")


TOP_LEVEL = """
    "The docstring."
    import sys

    def peek():
        return seen

    N = int(sys.argv[1])
    if __name__ == "__main__":
        total = seen = 0
        for weight in (1, 2):
            for i in range(N):
                total += (i & 1) * weight + (i >> 40)
                if i < 0:
                    never = 1
            seen = [weight * k for k in (1, 2)]
            print(peek(), (lambda: 0).__qualname__)
        else:
            print("else")
        "Not the docstring."
        print(total == 3 * N // 2, i - N, weight, __doc__)
    try:
        never
    except NameError as error:
        print(error)
    import farewell
    left = 0
    while True:
        left += 1
        total += 1 // (N - left) + (left & 2)
"""
FAREWELL = """
    import atexit, sys
    atexit.register(lambda: print(sys.modules["__main__"].left == int(sys.argv[1])))
"""


def test_loops_at_the_top_level_are_taken_over(write):
    write("script.py", TOP_LEVEL)
    write("farewell.py", FAREWELL)
    # The budget goes by the clock, and on a busy machine the first loop's compiles would spend it.
    write(
        "generous.py",
        """
        import runpy
        from pijit.tools.run import budget
        budget._SLACK = 60
        runpy.run_module("pijit", run_name="__main__")
        """,
    )
    words = "generous.py", "run", "script.py", str(3 * 10**7)
    status, output, errors = python(*words, PIJIT_LOG="1")
    assert errors.count("pijit: <module> is hot") == 2
    traceback = "".join(line for line in errors.splitlines(True) if not line.startswith("pijit:"))
    assert (status, output, traceback) == python("script.py", "10")


def test_a_script_that_has_changed_is_left_as_it_is(write):
    write("script.py", "for i in range(9):\n    x = i")
    code = compile("for i in range(9):\n    x = i", "script.py", "exec")
    assert read_script(code)
    write("script.py", "for i in range(9):\n    x = -i")
    assert read_script(code) is None


def test_a_script_with_nothing_to_gain_never_loads_the_compiler(write):
    write(
        "script.py",
        """
        import sys, zlib
        from random import random

        def depth(n):
            return n and depth(n - 1)

        def shout(n):
            return len({f"{i}!".upper()[-3:] for i in range(n)})

        def guarded(n, total=0):
            try:
                while n := n - 1:
                    total += n % 2
            finally:
                print(total)

        def huge(a=0, b=1):
            while a.bit_length() < 80_000:
                a, b = b, a + b

        def checksum(data, total=0):
            while total < 4000:
                total = total + 1 + zlib.adler32(data) * 0

        def darts(hits=0):
            while hits < 400_000:
                x, y = random(), random()
                hits += x * x + y * y < 1

        def tally(words, counts):
            while word := words.pop():
                counts[word] = counts.get(word, 0) + 1

        huge(), checksum(bytes(100_000)), darts(), tally(["", *"ab" * 10**6], {})
        guarded(2_000_000)
        sys.setrecursionlimit(200_000)
        print(shout(700_000), depth(100_000), {"pijit.driver.compiler", "numpy"} & {*sys.modules})
        """,
    )
    assert run("script.py") == (0, "1000000\n110 0 set()\n", "")


@pytest.mark.parametrize("file", ["script.py", "<frozen importlib._bootstrap>"])
def test_a_tick_does_nothing_inside_the_import_system(file):
    asked = []
    sampler = Sampler(lambda scope, name: asked.append(name))
    exec(compile("tick(here())", file, "exec"), {"tick": sampler._on_tick, "here": sys._getframe})
    assert bool(asked) == (file == "script.py")


def test_a_lost_compile_must_be_earned_back_before_the_next(monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: now)
    now, budget = 0.1, RunBudget()
    assert 0 < budget.left() < budget.next_cost
    with budget.metering():
        now = 0.8
    assert budget.left() < 0 < budget.wait_to_capture(0.1)
    budget.ahead = 12
    assert budget.left() > 0
    budget.ahead, now = 0, 13
    assert budget.left() > 0


@pytest.mark.parametrize(("held", "is_sure"), [(1.5, False), (np.ones(3), True)])
def test_nothing_is_wagered_on_the_methods_of_small_objects(held, is_sure):
    class Vector:
        def dot(self, other):
            total = self.x * other.x + self.x * self.x * 2.0 - other.x / 3.0
            return judged(total)

    def judged(_):
        frame = sys._getframe(1)
        return is_worth_compiling(frame, None, lambda _, file: file == __file__, must_be_sure=True)

    vector, budget = Vector(), RunBudget()
    vector.x, budget.ahead = held, 10
    budget.is_sure = vector.dot(vector)
    assert budget.is_sure == is_sure
    assert (budget.left(0.9) > budget.left() + 5) == is_sure


def test_variants_stop_when_they_have_cost_too_much(native_runs):
    compiled, budget = pijit.jit(lambda x: x * x * x * x * x * x * x + x), RunBudget()
    budget.ahead = 60
    compiled._dispatcher = Dispatcher(policy := RunPolicy(compiled, budget))
    policy.is_eager = False
    assert compiled(np.ones(9)).sum() == 18 and not policy.has_failed(compiled._dispatcher.variants)
    budget._metered += time.thread_time() + 100
    assert compiled(np.ones((3, 3))).sum() == 18
    assert (compiled.stats().compiles, native_runs()) == (1, 1)


def test_an_iterator_is_only_read_where_the_loop_can_go_on():
    def search(items):
        try:
            for item in items:
                if item:
                    return "found"
        finally:
            print("after")

    code = search.__code__
    (loop,) = outline(code).loops
    starts = {line: start for start, _, line in reversed(list(code.co_lines())) if line}
    assert starts[code.co_firstlineno + 3] in loop
    assert starts[code.co_firstlineno + 4] not in loop
    assert starts[code.co_firstlineno + 6] not in loop
