"""Traces straight-line NumPy code, and checks its schedule and its native code against NumPy."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

from pijit.codegen import generate
from pijit.errors import Reason
from pijit.fusion import schedule
from pijit.ir.builder import Builder
from pijit.ir.evaluator import Exited, evaluate, exited
from pijit.ir.graph import Const, Exit, Graph, Snapshot
from pijit.ir.types import Array, Scalar, type_of_array
from pijit.ir.verifier import verify
from pijit.library.operand_types import Number, ScalarClass, Tensor
from pijit.passes.simplify import simplify
from pijit.runtime import _native, engine
from pijit.target import Target


class Tracer:
    """The library's Context. A check hands back whatever was last given to `keep`."""

    is_differentiating = is_in_surrogate = is_vectorized = False

    def __init__(self, dynamic):
        self.builder, self.dynamic = Builder(Graph("traced")), dynamic
        self.snapshot = Snapshot(())

    def exit(self, reason: Reason):
        return Exit(self.snapshot, reason)

    def keep(self, *operands):
        self.snapshot = Snapshot(tuple(operand.value for operand in operands))

    def has_failed(self, reason):
        return False

    def specialise(self, number):
        return None

    def decided(self, condition):
        return bool(condition.value) if isinstance(condition, Const) else None

    def lift(self, argument):
        if not isinstance(argument, np.ndarray):
            flavour = ScalarClass.NUMPY if isinstance(argument, np.generic) else ScalarClass.PYTHON
            return Number(self, self.builder.input(Scalar(np.asarray(argument).dtype)), flavour)
        exact = type_of_array(argument)
        shape = tuple(None if self.dynamic and n != 1 else n for n in exact.shape)
        return Tensor(self, self.builder.input(replace(exact, shape=shape)))


def as_tuple(result):
    return result if isinstance(result, tuple) else () if result is None else (result,)


def cloned(arguments):
    """Copies that keep their strides, and share memory as the originals do."""
    memories = {}

    def clone(array):
        if not isinstance(array, np.ndarray) or not array.size:
            return array
        owner = array if array.base is None else array.base
        memory = memories.setdefault(id(owner), owner.copy(order="K").ravel("K"))
        offset = array.ctypes.data - owner.ctypes.data
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)

    return [clone(argument) for argument in arguments]


def observed(run, arguments):
    given = cloned(arguments)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = run(*given)
    assert not isinstance(results, Exited), results.exit.reason
    return [*as_tuple(results), *given], {str(w.message).split()[0] for w in caught}


class Fused:
    """A function, traced for some arguments and scheduled."""

    def __init__(self, function, *arguments, dynamic=False, target=None):
        target = target or Target.host()
        tracer = Tracer(dynamic)
        results = as_tuple(function(*map(tracer.lift, arguments)))
        tracer.builder.emit("return", *(result.value for result in results))
        self.function, self.graph, self._count = function, tracer.builder.graph, len(results)
        simplify(self.graph)
        schedule(self.graph, target)
        verify(self.graph)
        self.program = generate(self.graph, target)
        self._executable = None

    def named(self, name):
        return [op for op in self.graph.ops() if op.name == name]

    @property
    def kernels(self):
        return [op.attrs["kernel"] for op in self.named("kernel")]

    @property
    def allocations(self):
        """The shape of each array that is made, by a kernel or otherwise."""
        made = [op for op in self.graph.ops() if op.name not in VIEWS]
        return [v.type.shape for op in made for v in op.results if isinstance(v.type, Array)]

    def __call__(self, *arguments):
        self._executable = (
            self._executable or engine.build(self.program.llvm, self.program.objects).load()
        )
        result = self._executable(*arguments)
        if isinstance(result, _native.Exit):
            return exited(self.program.exits[result.number], result.values, result.error)
        return (result,) if self._count == 1 else result

    def check(self, *arguments, ulps=0):
        """The scheduled graph and its native code do what NumPy does, warnings included."""
        wanted, wanted_warnings = observed(self.function, arguments)
        for run in (lambda *given: evaluate(self.graph, *given), self):
            found, found_warnings = observed(run, arguments)
            for ours, theirs in zip(found, wanted, strict=True):
                assert_close(np.asarray(ours), np.asarray(theirs), ulps)
            assert found_warnings == wanted_warnings
        return self


VIEWS = ("adopt", "slice", "index", "transpose", "broadcast", "reshape", "component", "diagonal")


def assert_close(ours, theirs, ulps):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ulps and ours.dtype.kind in "fc":
        tolerance = ulps * np.finfo(ours.dtype).eps
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="session")
def fuse():
    """`fuse(function, *arguments, dynamic=False)` schedules a function without running it."""
    return Fused


@pytest.fixture(scope="session")
def checked():
    """`checked(function, *arguments, ulps=0, dynamic=False)` also compares it with NumPy."""

    def fuse_and_check(function, *arguments, ulps=0, **options):
        return Fused(function, *arguments, **options).check(*arguments, ulps=ulps)

    return fuse_and_check
