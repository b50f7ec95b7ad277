"""Puts the IR evaluator in the place of native code, under the real guards and the real exits."""

import contextlib
import ctypes
import math
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from pijit.capture.exit_descriptors import Describer
from pijit.deopt import resume
from pijit.deopt.materialise import rebuild, values_of
from pijit.driver import compiler, dispatcher, exits, pipeline, policy, variants
from pijit.driver.caching import artifacts
from pijit.driver.caching.routes import Call
from pijit.driver.caching.serialisation import Unstorable, deserialise, serialise
from pijit.driver.tiering import budget, efforts, partition, tier, units
from pijit.ir import evaluator
from pijit.ir.ops.table import Failed
from pijit.ir.verifier import verify
from pijit.runtime import _native, engine
from pijit.target import Target

_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.POINTER(ctypes.py_object))
_recheck = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_native.symbols["pijit_recheck"])


@contextlib.contextmanager
def eager():
    """Compile all that can be compiled, however little it would save."""
    with (
        mock.patch.object(exits, "COST_OF_AN_EXIT", -1e9),
        mock.patch.object(policy.Policy, "repays", lambda *_: True),
        mock.patch.object(tier, "_EAGER_LOOP", 0),
        mock.patch.object(efforts, "_FULL", math.inf),
        mock.patch.object(policy.Policy, "uses_cache", False),
    ):
        yield


@contextlib.contextmanager
def caching(obstacles):
    """Use the disk cache. What keeps an artifact out of it is counted."""
    serialise = artifacts.serialise

    def counted(*arguments):
        try:
            return serialise(*arguments)
        except Unstorable:
            obstacles["artifacts that could not be stored"] += 1
            raise

    with (
        mock.patch.object(policy.Policy, "uses_cache", True),
        mock.patch.object(artifacts, "serialise", counted),
    ):
        yield


@contextlib.contextmanager
def tiered(choice):
    """Profile first, split, and compile beneath CPython, all after very little work."""
    hot, captures = (2e-7, 2e-6, 2e-5)[choice % 3], (math.inf, 0.004, 0.0)[choice // 3 % 3]
    start = policy.Policy.__init__

    def patiently(self, *arguments):
        start(self, *arguments)
        self.is_eager = False

    values = {
        **{"_HOT": hot, "_LONG": 2 * hot, "_THROUGH_GENERATOR": 0},
        **{"_CHEAP": 0, "_LEAST_SHARE": 0, "_THROUGH_HOOK": 0, "COST_OF_AN_EXIT": 100},
    }
    with (
        mock.patch.multiple(tier, **values, _LEAST_PART=0),
        mock.patch.object(partition, "_LONG_CALL", (0, 300)[choice // 9 % 2]),
        mock.patch.object(engine, "_SHORT_BUILD", (0, math.inf)[choice % 2]),
        mock.patch.multiple(efforts, _FULL=captures, _WORK_PER_CAPTURE=hot),
        mock.patch.object(policy.Policy, "__init__", patiently),
        mock.patch.object(budget.Budget, "wait_to_capture", lambda *_: 0),
        mock.patch.object(budget.Budget, "wait_to_build", lambda *_: 0),
    ):
        yield


def serialising():
    """Run a copy of each artifact, which has been through bytes."""

    def copied(start, arguments, profile, *order):
        call, forget_questions = Call(start, arguments, profile), profile.savepoint()
        artifact, asked = compiler.compile(start, arguments, profile, *order)
        code = artifact.code if isinstance(artifact.code, _Evaluated) else None
        try:
            stored = serialise(artifact._replace(code=None) if code else artifact, asked, call)
        except Unstorable:
            return artifact
        forget_questions()
        copy = deserialise(stored, call)
        assert copy, "an artifact does not fit the call that it was made for"
        if copy.refusal:
            forget_questions()
        return copy._replace(code=code) if code else copy

    return mock.patch.object(dispatcher, "obtain", copied)


# The least sizes at which each treatment of large arrays or long functions is tried.
_SMALL_MACHINE = replace(
    Target.host(),
    threaded_work=1,
    tiled_work=1,
    time_tiled_elements=2,
    time_tiled_strided_elements=2,
    time_tile_iterations=2,
)
_THRESHOLDS = {
    "pijit.fusion.safepoints._NOTICED_WORK": 0,
    "pijit.capture.safepoints._FEW_ELEMENTS": 0,
    "pijit.passes.loops.batch_matvec._FEWEST_ROWS": 2,
    "pijit.passes.loops.batch_matvec._FEWEST_ELEMENTS": 2,
    "pijit.codegen.kernels._CROWDED_BLOCKS": 50,
    "pijit.codegen.function._CROWDED_BLOCKS": 20,
    "pijit.codegen.kernels._SLIGHT_WORK": 0,
    "pijit.capture.entry._EAGER_RESTARTS": 0,
    "pijit.capture.fuel._BEFORE_LOW_FUEL": (2, 100),
}


@contextlib.contextmanager
def magnified():
    """Compile small programs and arrays as large ones are."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Target, "host", lambda: _SMALL_MACHINE))
        for target, value in _THRESHOLDS.items():
            stack.enter_context(mock.patch(target, value))
        yield


class Evaluation:
    """`passed` lists the ops that could have exited. The one at position `forced` does."""

    def __init__(self):
        self.passed, self.forced, self.calls, self.owners = [], None, [], {}

    @contextlib.contextmanager
    def installed(self):
        run_op, install = evaluator.run_op, variants.Variants.install

        def noting(owner, variant):
            self.owners[variant.artifact.code] = owner, variant
            install(owner, variant)

        def watched(op, operands):
            # A call's exit throws what the call raised, so it cannot be taken for no reason.
            if op.exit and op.name != "call":
                self.passed.append(op)
                if len(self.passed) - 1 == self.forced:
                    raise Failed
            if op.name == "recheck" and not _recheck(self.calls[-1]):
                raise Failed
            return run_op(op, operands)

        with (
            mock.patch.object(evaluator, "run_op", watched),
            mock.patch.object(policy.Policy, "build", lambda *args: self._build(*args)),
            mock.patch.object(variants.Variants, "install", noting),
            # The hook would take this harness for the program.
            mock.patch.object(units.Units, "open", lambda *_: None),
            serialising(),
        ):
            yield self

    def _build(self, owner, captured, profile):
        graph = captured.graph
        pipeline.optimise(graph)
        pipeline.schedule(graph, Target.host())
        verify(graph)
        owner.journal.stats.native_builds += 1
        exits = [op.exit for op in graph.ops() if op.exit]
        return _Evaluated(self, graph, exits), tuple(map(Describer().exit, exits))


class _Evaluated:
    """An artifact's code. It hands an exit's descriptor what native code would."""

    source = None

    def __init__(self, evaluation, graph, exits):
        self.evaluation, self.graph = evaluation, graph
        self.numbers = {id(exit): number for number, exit in enumerate(exits)}

    def run(self, inputs):
        evaluation, before = self.evaluation, len(self.evaluation.passed)
        with mock.patch.object(evaluator, "exited", evaluator.Exited):
            result = evaluator.evaluate(self.graph, *inputs)
        if isinstance(result, tuple):
            return result[0]
        number, owner, variant = self.numbers[id(result.exit)], *evaluation.owners[self]
        if evaluation.forced in range(before, len(evaluation.passed)):
            exit = variant.artifact.exits[number]
            return resume.resume(rebuild(exit.state, values_of(exit, result.values)), None, None)
        if result.error:  # Native code would have left no frame of its own.
            result.error.__traceback__ = result.error.__traceback__.tb_next
        taken = SimpleNamespace(number=number, inspection=None, work=0, **vars(result))
        return owner._on_exit(variant, taken, ())

    def load(self):
        @_ENTRY
        def entry(call, inputs):
            self.evaluation.calls.append(call)
            try:
                return self.run(inputs[: len(self.graph.inputs)])
            except BaseException as error:
                return _native.Continue(_native.throw, (error,))
            finally:
                self.evaluation.calls.pop()

        count = ctypes.c_int64(len(self.graph.inputs))
        address = ctypes.cast(entry, ctypes.c_void_p).value
        return _native.Executable(address, ctypes.addressof(count), (), entry)
