"""Puts the IR evaluator in the place of native code, under the real guards and the real exits."""

import contextlib
import ctypes
from types import SimpleNamespace
from unittest import mock

from pijit import compiler, pipeline, reentry
from pijit.capture.snapshots import rebuild
from pijit.deopt import resume
from pijit.ir import evaluator
from pijit.ir.ops.table import Failed
from pijit.ir.verifier import verify
from pijit.runtime import _native

_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.POINTER(ctypes.py_object))
_recheck = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_native.symbols["pijit_recheck"])


@contextlib.contextmanager
def eager():
    """Compile all that can be compiled, however little it would save."""
    with (
        mock.patch.object(compiler, "_COST_OF_AN_EXIT", -1e9),
        mock.patch.object(compiler.Compiler, "_repays", lambda *_: True),
        mock.patch.object(reentry, "_HOT_SECONDS", 0),
    ):
        yield


# The least sizes at which each treatment of large arrays or long functions is tried.
_THRESHOLDS = {
    "pijit.ir.kernel.THREADED_WORK": 1,
    "pijit.schedule.blocks.THREADED_WORK": 1,
    "pijit.schedule.merging._TILED_WORK": 1,
    "pijit.schedule.repeating._FEWEST_ELEMENTS": 2,
    "pijit.schedule.repeating._FEWEST_STRIDED_ELEMENTS": 2,
    "pijit.schedule.repeating._FEWEST_TURNS": 2,
    "pijit.schedule.interrupts._NOTICED_WORK": 0,
    "pijit.capture.stopping._FEW_ELEMENTS": 0,
    "pijit.passes.batching._FEWEST_ROWS": 2,
    "pijit.passes.batching._FEWEST_ELEMENTS": 2,
    "pijit.codegen.kernels._CROWDED_BLOCKS": 50,
    "pijit.codegen.context._CROWDED_BLOCKS": 20,
    "pijit.codegen.kernels._SLIGHT_WORK": 0,
    "pijit.capture.graphs._EAGER_RESTARTS": 0,
    "pijit.capture.effort._BEFORE_THRIFT": (2, 100),
}


@contextlib.contextmanager
def magnified():
    """Compile small programs and arrays as large ones are."""
    with contextlib.ExitStack() as stack:
        for target, value in _THRESHOLDS.items():
            stack.enter_context(mock.patch(target, value))
        yield


class Evaluation:
    """`passed` lists the ops that could have exited. The one at position `forced` does."""

    def __init__(self):
        self.passed, self.forced, self.calls = [], None, []

    @contextlib.contextmanager
    def installed(self):
        run_op = evaluator.run_op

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
            mock.patch.object(compiler.Compiler, "_build", lambda *args: self._build(*args)),
        ):
            yield self

    def _build(self, owner, variant, captured):
        graph = captured.graph
        pipeline.optimise(graph)
        pipeline.schedule(graph)
        verify(graph)
        exits = [op.exit for op in graph.ops() if op.exit]
        numbers = {id(exit): number for number, exit in enumerate(exits)}

        def run(inputs):
            before = len(self.passed)
            result = evaluator.evaluate(graph, *inputs)
            if isinstance(result, tuple):
                return result[0]
            if self.forced in range(before, len(self.passed)):
                return resume.resume(rebuild(result.exit.snapshot.state, result.values), None, None)
            if result.error:  # Native code would have left no frame of its own.
                result.error.__traceback__ = result.error.__traceback__.tb_next
            taken = SimpleNamespace(
                number=numbers[id(result.exit)], inspection=None, work=0, **vars(result)
            )
            with mock.patch.object(compiler, "exited", lambda *_: result):
                return owner._on_exit(variant, taken, ())

        @_ENTRY
        def entry(call, inputs):
            self.calls.append(call)
            try:
                return run(inputs[: len(graph.inputs)])
            except BaseException as error:
                return _native.Continue(_native.throw, (error,))
            finally:
                self.calls.pop()

        count = ctypes.c_int64(len(graph.inputs))
        address = ctypes.cast(entry, ctypes.c_void_p).value
        variant.executable = _native.Executable(address, ctypes.addressof(count), (), entry)
        variant.exits, variant.observes = tuple(exits), captured.observes
        variant.assumed = captured.assumed
        owner.journal.stats.native_builds += 1
