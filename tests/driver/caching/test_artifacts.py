"""A compile is found again whole, by another function object or process, and is never stale."""

import copyreg
import functools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pijit
from pijit.api import gradient_runner
from pijit.bytecode.start import Start
from pijit.driver.tiering import efforts
from pijit.runtime import engine
from pijit.tools.bench import workloads

BENCHMARKS = Path(__file__).resolve().parents[3] / "benchmarks"

MODEL = """
import collections.abc, enum
import numpy as np

SCALE = 2.0

class Mode(enum.Enum):
    FAST = 3

class Base:
    def weight(self):
        return 1.5

class Other:
    def weight(self):
        return 2.5

class Body(Base):
    LIMIT = 1000
    def __init__(self, mass):
        self.mass = mass
    @property
    def double(self):
        return 2 * self.mass
    @staticmethod
    def drag(v):
        return 0.25 * v

class Marked(collections.abc.Sized):
    pass

def adder(step):
    return lambda v, times=2: v + times * step

shift = adder(0.5)
Marked.register(Body)

def f(x):
    total = 0.0
    for v in x:
        body = Body(v)
        total += shift(body.double) * SCALE + Mode.FAST.value + body.weight() + Body.drag(v)
        total += np.sqrt(abs(v)) + Body.LIMIT + isinstance(body, Marked) + (shift is adder)
    return total
"""

EDITS = {
    "a constant of a helper": ("0.25 * v", "0.75 * v"),
    "a property": ("2 * self.mass", "3 * self.mass"),
    "a closure's code": ("v + times", "v - times"),
    "a closure's cell": ("adder(0.5)", "adder(4.5)"),
    "a default": ("times=2", "times=5"),
    "a global": ("SCALE = 2.0", "SCALE = 7"),
    "an enum's value": ("FAST = 3", "FAST = 4"),
    "a base class": ("Body(Base)", "Body(Other)"),
    "a class's data": ("LIMIT = 1000", "LIMIT = 2000"),
    "a registered subclass": ("Marked.register(Body)", "pass"),
    "a library's function": ("SCALE = 2.0", "SCALE = 2.0; import math as np"),
    "a builtin": ("SCALE = 2.0", "SCALE = 2.0; abs = lambda v: v * v"),
    "a method's kind": ("@staticmethod\n    def drag(v)", "@classmethod\n    def drag(c, v)"),
}
X = np.linspace(1, 3, 7)


def defined(text):
    exec(compile(text, "model.py", "exec"), scope := {"__name__": "model"})
    return scope["f"]


def test_a_module_that_is_run_again_captures_nothing(captures, native_runs):
    for _ in range(2):
        compiled = pijit.jit(plain := defined(MODEL))
        assert compiled(X) == plain(X)
    assert captures == ["f"] and native_runs() == 2
    assert (compiled.stats().compiles, compiled.stats().disk_hits) == (1, 1)


def test_no_edit_meets_stale_code(own_cache):
    before = pijit.jit(defined(MODEL))(X)
    for name, (old, new) in EDITS.items():
        plain = defined(MODEL.replace(old, new))
        found, wanted = pijit.jit(plain)(X), plain(X)
        assert (found, type(found)) == (wanted, type(wanted)), name
        assert wanted != before or name in ("a library's function", "a method's kind")


def test_a_patch_that_borrows_the_name_of_a_numpy_function_is_seen(own_cache, monkeypatch):
    assert pijit.jit(defined("import numpy as np\nf = lambda x: np.cumsum(x)[-1]"))(X) == X.sum()
    monkeypatch.setattr(np, "cumsum", functools.wraps(np.cumsum)(lambda x: -x))
    assert pijit.jit(defined("import numpy as np\nf = lambda x: np.cumsum(x)[-1]"))(X) == -3


@pytest.mark.parametrize("is_one_first", [True, False])
def test_objects_that_were_one_or_two_are_so_again(own_cache, is_one_first):
    text = "def made():\n    return lambda: 0\ng = made()\nh = {}\nf = lambda n: n * (g is h)"
    for is_one in (is_one_first, not is_one_first):
        assert pijit.jit(defined(text.format("g" if is_one else "made()")))(5) == 5 * is_one


def test_general_code_does_not_stand_in_for_what_a_compile_would_give(captures):
    def total(x):
        return x.sum()

    pijit.jit(total)(np.ones(400)[::2])
    pijit.jit(total)(np.ones(200))
    assert len(captures) == 2


def test_a_builtins_frame_is_the_same_when_it_comes_from_the_cache(own_cache):
    def frames():
        compiled = pijit.jit(lambda n, log: list(log.append(k) or k * n for k in range(n)))
        assert compiled(3, []) == [0, 3, 6]
        exits = (exit for each in compiled._dispatcher.variants for exit in each.artifact.exits)
        return compiled, {(id(f.code), id(f.globals)) for exit in exits for f in exit.state.frames}

    (_, first), (loaded, again) = frames(), frames()
    assert first == again and len(first) > 2 and loaded.stats().disk_hits


def test_a_closure_that_is_made_afresh_finds_its_code(captures, native_runs):
    def scaled(rate, offsets):
        return pijit.jit(lambda x: rate * x + offsets)

    for rate in (0.5, 1.5, 2.5):
        assert (scaled(rate, X * rate)(X) == rate * X + X * rate).all()
    assert len(captures) == 1 and native_runs() == 3


def test_the_derivative_of_a_fresh_lambda_finds_its_code(captures):
    slopes = [pijit.grad(lambda w, data=X * n: (w * data).sum()) for n in (1.0, 2.0, 3.0)]
    assert [slope(X)[0] for slope in slopes] == [1, 2, 3]
    assert len(captures) == slopes[-1].stats().compiles == 1


def test_lambdas_of_one_text_over_many_functions_all_have_derivatives(own_cache):
    pairs = [(np.sin, np.cos), (np.exp, np.exp), (np.sinh, np.cosh), (np.cosh, np.sinh)]
    for function, slope in [*pairs, (np.log, np.reciprocal), (np.square, lambda x: 2 * x)]:
        assert pijit.grad(lambda x, f=function: f(x))(0.5) == pytest.approx(slope(0.5))


def test_a_refusal_is_remembered(captures, monkeypatch):
    monkeypatch.setattr(efforts, "_FULL", 0.001)
    for _ in range(2):
        compiled = pijit.jit(plain := defined(MODEL))
        assert compiled(X) == plain(X) and compiled.runs_in_cpython
    assert captures == ["f"]


@pytest.mark.parametrize("kind", ["arrays", "loops", "programs", "steppers"])
def test_every_benchmark_is_stored_and_fits_its_next_run(kind, captures, monkeypatch):
    # No code is run here, so LLVM is spared.
    monkeypatch.setattr(engine, "build", lambda _, objects, *__: engine.MachineCode(b"", objects))
    monkeypatch.setattr(engine.MachineCode, "load", lambda _: None)
    path = BENCHMARKS / f"{kind}.py"
    for name in workloads.load(path):
        outlines, before = [], len(captures)
        for _ in range(2):
            workload = workloads.build(path, name)
            compiled = pijit.jit(workload.function)
            defaults = workload.function.__defaults__ or ()
            missing = workload.function.__code__.co_argcount - len(workload.arguments)
            arguments = *workload.arguments, *defaults[len(defaults) - missing :]
            compiled._get_dispatcher().miss(compiled, Start.of(workload.function), arguments)
            (variant,) = compiled._dispatcher.variants
            outlines.append(
                [(e.reason, e.where, e.state.variables) for e in variant.artifact.exits]
            )
        assert len(captures) == before + 1 and outlines[0] == outlines[1], name


def test_the_gradient_benchmarks_run_from_the_cache(captures):
    for _ in range(2):
        before = len(captures)
        gradient_runner._kept.clear()
        for make in runpy.run_path(str(BENCHMARKS / "gradients_objectives.py"))["OBJECTIVES"]:
            objective = make()
            function, x, data = objective.function, objective.x, objective.data
            value, slope = pijit.value_and_grad(function)(x, *data)
            step = 1e-6 * np.random.default_rng(0).normal(size=x.shape)
            change = function(x + step, *data) - function(x - step, *data)
            assert value == pytest.approx(function(x, *data))
            assert 2 * np.vdot(slope, step) == pytest.approx(change, rel=1e-3), make.__name__
    assert len(captures) == before


SCRIPT = """
import json, sys
import numpy as np, pijit

def product(values):
    total = 1
    for value in values:
        total *= int(value)
    return total

def energy(x):
    return np.exp(-x * x).sum()

def states(x):
    try:
        while True:
            x = np.roll(x, 1) * 0.999
            yield energy(x)
    finally:
        pass

def job(x, steps):
    return sum(level for _, level in zip(range(steps), states(x)))

x = np.random.default_rng(0).normal(size=500)
compiled = [pijit.jit(product), pijit.jit(job)]
results = [compiled[0](np.arange(1, 31)), compiled[1](x, 3000).hex(), compiled[1](x, 9000).hex()]
results.append(pijit.grad(energy)(x).sum().hex())
counts = [vars(each.stats()) for each in compiled]
heavy = "llvmlite pijit.capture.interpreter pijit.library pijit.passes pijit.codegen".split()
print(json.dumps([results, counts, [name for name in heavy if name in sys.modules]]))
"""


def test_a_second_process_gives_the_same_bits_without_the_compiler(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {**os.environ, "PIJIT_CACHE_DIR": str(tmp_path / "cache"), "PIJIT_STRICT": ""}
    runs = []
    for _ in range(2):
        command = [sys.executable, str(tmp_path / "script.py")]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        runs.append(json.loads(done.stdout))
    (results, first, _), (again, second, loaded) = runs
    assert again == results and not loaded
    assert second[0]["side_exits"] == 1
    for cold, warm in zip(first, second, strict=True):
        assert warm["disk_hits"] == cold["native_builds"] > 0 == warm["native_builds"]


def test_a_table_of_the_standard_library_is_read_and_not_copied(captures, monkeypatch):
    text = (
        "import copy\nclass P: pass\ndef f(n):\n    return [copy.copy(P()) for _ in range(n)][-1]"
    )
    for _ in range(2):
        assert type(pijit.jit(defined(text))(9)).__name__ == "P"
    assert captures == ["f"]
    plain = defined(text)
    monkeypatch.setitem(copyreg.dispatch_table, plain.__globals__["P"], lambda _: (int, ()))
    assert pijit.jit(plain)(9) == 0
