"""What a compile gives is data: it survives serialising, and holds nothing of the compiler's."""

import gc
import inspect
import runpy
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import pijit
from pijit.bytecode.start import Start
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ValueNode
from pijit.driver import dispatcher
from pijit.driver.compiler import compile
from pijit.driver.journal import Journal
from pijit.driver.options import Options
from pijit.driver.policy import Policy
from pijit.driver.serialisation import deserialise, serialise
from pijit.ir.graph import Snapshot
from pijit.profiling.profile import Profile
from pijit.runtime import engine
from pijit.tools.bench import workloads
from pijit.tools.compare import difference

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
FILES = [BENCHMARKS / f"{name}.py" for name in ("arrays", "loops", "programs", "steppers")]
FILES += sorted(BENCHMARKS.glob("kernels/*.py"))


def compiled(function, *arguments):
    profile, policy = Profile(), Policy(Options(), Journal())
    return compile(Start.of(function), arguments, profile, policy), profile


def reachable(root):
    """Stops at code and at namespaces, which lead everywhere."""
    waiting, seen = [root], set()
    while waiting:
        found = waiting.pop()
        is_namespace = type(found) is dict and "__builtins__" in found
        is_code = isinstance(found, type | types.ModuleType | types.FunctionType)
        if not (id(found) in seen or is_namespace or is_code):
            seen.add(id(found))
            yield found
            waiting += gc.get_referents(found)


def outline(exit):
    frames = [(f.code, f.index, list(f.locals), len(f.stack)) for f in exit.state.frames]
    return exit.reason, exit.where, exit.state.variables, frames, len(exit.state.heap)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_exits_of_every_benchmark_survive_serialising(path, monkeypatch):
    # No code is run here, so LLVM is spared.
    monkeypatch.setattr(engine, "build", lambda _, objects, **__: engine.MachineCode(b"", objects))
    count = 0
    for name in workloads.load(path):
        workload = workloads.build(path, name)
        bound = inspect.signature(workload.function).bind(*workload.arguments)
        bound.apply_defaults()
        arguments = tuple(bound.arguments.values())
        artifact, profile = compiled(workload.function, *arguments)
        stored = serialise(artifact, profile)
        held = reachable((artifact, stored.unnamed))
        assert not any(isinstance(each, ValueNode | Tracer | Snapshot) for each in held), name
        copied = deserialise(stored, Profile())
        assert list(map(outline, copied.exits)) == list(map(outline, artifact.exits)), name
        assert copied.assumptions == artifact.assumptions
        assert copied.guards.load().first_failure(arguments) is None, name
        count += len(copied.exits)
    assert count


MODEL = """
import collections

class Tally:
    def __init__(self):
        self.total = 1

def grow(tally, x):
    tally.total *= x

def product(values):
    tally, seen = Tally(), collections.deque()
    for value in values:
        seen.append(int(value))
        grow(tally, seen[-1])
    return tally.total, list(seen)
"""

COMPILE = """
    import pickle, numpy as np, model
    from pijit.bytecode.start import Start
    from pijit.driver import compiler, policy, serialisation
    from pijit.driver.journal import Journal
    from pijit.driver.options import Options
    from pijit.profiling.profile import Profile

    start, profile = Start.of(model.product), Profile()
    usual = policy.Policy(Options(), Journal())
    artifact = compiler.compile(start, (np.arange(1, 31),), profile, usual)
    with open("stored", "wb") as file:
        pickle.dump(serialisation.serialise(artifact, profile), file)
"""

LOAD = """
    import pickle, sys, numpy as np, model
    from pijit.deopt import materialise, resume
    from pijit.driver.serialisation import deserialise
    from pijit.profiling.profile import Profile
    from pijit.runtime import _native

    with open("stored", "rb") as file:
        artifact = deserialise(pickle.load(file), Profile())
    values = np.arange(1, 31)
    raw = artifact.code.load()(*artifact.guards.load().inputs((values,)))
    exit = artifact.exits[raw.number]
    frames = materialise.rebuild(exit.state, materialise.values_of(exit, raw.values))
    rest = resume.resume(frames, None, None)
    assert _native.trampoline(rest.callable, *rest.args) == model.product(values)
    print(exit.reason.name, *(frame.code.co_name for frame in frames))
    print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("pijit.")}))
"""


def test_another_process_runs_an_artifact_and_deoptimises_without_the_compiler(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    for script in (COMPILE, LOAD):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    taken, packages = done.stdout.splitlines()
    assert taken.startswith("OVERFLOW product")
    assert {"capture", "library", "passes", "codegen"}.isdisjoint(packages.split())


@pytest.fixture
def stored(monkeypatch):
    """From here on, what runs is a copy of each artifact. This lists their bytes."""

    def copied(start, arguments, profile, policy):
        found.append(serialise(compile(start, arguments, profile, policy), profile))
        return deserialise(found[-1], profile)

    found = []
    monkeypatch.setattr(dispatcher, "compile", copied)
    return found


def test_the_gradient_benchmarks_run_from_copies(stored):
    for make in runpy.run_path(str(BENCHMARKS / "gradients_objectives.py"))["OBJECTIVES"]:
        objective, before = make(), len(stored)
        function, x, data = objective.function, objective.x, objective.data
        value, slope = pijit.value_and_grad(function)(x, *data)
        step = 1e-6 * np.random.default_rng(0).normal(size=x.shape)
        change = function(x + step, *data) - function(x - step, *data)
        assert value == pytest.approx(function(x, *data)) and len(stored) > before
        assert 2 * np.vdot(slope, step) == pytest.approx(change, rel=1e-3), make.__name__


def test_an_object_with_no_name_keeps_its_identity(stored, native_runs):
    class Marker:
        pass

    def mark(x):
        total = 0
        for n in range(len(x)):
            total += int(x[n]) ** 3
        return Marker, total

    x = np.full(100, 2**20)
    assert difference(mark(x), pijit.jit(mark)(x)) is None
    assert native_runs() and Marker in stored[0].unnamed
