"""Runs a graph natively, and checks it against the evaluator."""

import copy
import warnings

import numpy as np
import pytest

from pijit.codegen import generate
from pijit.ir.evaluator import Exited, evaluate, exited
from pijit.ir.parser import parse_graph
from pijit.runtime import _native, engine
from pijit.target import Target


class Native:
    """A compiled graph, whose calls give what `evaluate` gives."""

    def __init__(self, graph, **objects):
        self.graph = parse_graph(graph, objects) if isinstance(graph, str) else graph
        self.program = generate(self.graph, Target.host())
        self.executable = engine.build(self.program.llvm, self.program.objects).load()

    def __call__(self, *inputs):
        result = self.executable(*inputs)
        if isinstance(result, _native.Exit):
            return exited(self.program.exits[result.number], result.values, result.error)
        returns = (op for op in self.graph.ops() if op.name == "return")
        return (result,) if len(next(returns).operands) == 1 else result

    def agrees(self, *inputs):
        """Both give the same results and warnings, and change their inputs alike."""
        outcomes = []
        for run in (self, lambda *values: evaluate(self.graph, *values)):
            given = copy.deepcopy(inputs)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                warnings.simplefilter("ignore", ResourceWarning)  # of other tests' garbage
                result = run(*given)
            kinds = {str(warning.message).split()[0] for warning in caught}
            if isinstance(result, Exited):
                outcomes.append(((result.values, given), kinds, result.exit, repr(result.error)))
            else:
                outcomes.append(((result, given), kinds))
        (found, *found_rest), (wanted, *wanted_rest) = outcomes
        assert found_rest == wanted_rest
        assert describe(found, []) == describe(wanted, [])
        return found[0]

    def calls(self, name):
        return self.program.llvm.count(f'@"{name}"(') - (f'@"{name}"(' in self.program.llvm)


def describe(value, memories):
    """Classes, contents and layout, and which arrays share memory."""
    if isinstance(value, tuple | list):
        return type(value), [describe(item, memories) for item in value]
    if isinstance(value, dict):
        return dict, describe(list(value.items()), memories)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if not isinstance(value, np.ndarray):
        return type(value), repr(value)
    shared = [np.shares_memory(value, other) for other in memories]
    memories.append(value)
    strides = [s for s, n in zip(value.strides, value.shape, strict=True) if n > 1 and value.size]
    return value.dtype, value.shape, strides, repr(value.tolist()), shared


@pytest.fixture(scope="session")
def native():
    return Native
