"""`pijit run`, with `python` as the oracle for all that a user can see."""

import os
import subprocess
import sys
import textwrap

import pytest

from pijit.tools.run.outlines import outline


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
    print(sys.modules["__main__"].__dict__ is globals(), beside.NAME)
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
        total = 0
        for _ in range(20_000):
            total += library.Summer().odd(n=10_000, colour="red")
        print(total, type(library.Summer.odd) is types.FunctionType)
        """,
    )
    status, output, errors = run("script.py", PIJIT_LOG="info")
    assert (status, output) == (0, "100000000 True\n")
    assert errors == "pijit: Summer.odd is hot, and will be compiled\n"


def test_a_script_with_nothing_to_gain_never_loads_the_compiler(write):
    write(
        "script.py",
        """
        import sys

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

        guarded(4_000_000)
        sys.setrecursionlimit(200_000)
        print(shout(700_000), depth(100_000), "pijit.compiler" in sys.modules)
        """,
    )
    assert run("script.py") == (0, "2000000\n110 0 False\n", "")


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
