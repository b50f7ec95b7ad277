"""Runs one rule through the evaluator, and compares everything visible with the real call."""

import collections
import operator
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest

from pijit import library
from pijit.ir.builder import Builder
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.graph import Const, Exit, Graph, Snapshot
from pijit.ir.ops.objects import array_matches
from pijit.ir.types import BOOL, FLOAT, INT, Scalar, type_of_array
from pijit.ir.verifier import verify
from pijit.library.coercion import as_number, is_constant_number
from pijit.library.operand_types import Number, ScalarClass, Tensor
from pijit.library.protocol import Undecided, Unsupported, WillRaise


@dataclass(frozen=True)
class Mode:
    """How arguments reach a rule."""

    constant: bool = False
    dynamic: bool = False
    either: bool = False
    failed: bool = False


# Of so many calls of one function with random arguments, some must be generated.
FAIR_TRIAL = 25

MODES = {
    "inputs": Mode(),
    "constants": Mode(constant=True),
    "dynamic": Mode(dynamic=True),
    "either": Mode(either=True),
    "failed": Mode(dynamic=True, failed=True),
}


def walk(nest, visit):
    if type(nest) in (tuple, list):
        return type(nest)(walk(item, visit) for item in nest)
    if type(nest) is dict:
        return {key: walk(item, visit) for key, item in nest.items()}
    if type(nest) is slice:
        return slice(*walk((nest.start, nest.stop, nest.step), visit))
    return visit(nest)


def leaves(nest):
    found = []
    walk(nest, found.append)
    return found


def cloned(nest):
    """A deep copy in which views keep their strides and share memory as before."""
    made = {}

    def clone(array):
        if not isinstance(array, np.ndarray):
            return array
        if id(array) not in made and array.base is None:
            made[id(array)] = array.copy(order="K")
        elif id(array) not in made:
            memory = clone(array.base).ravel("K")
            offset = array.ctypes.data - array.base.ctypes.data if array.size else 0
            made[id(array)] = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
        made[id(array)].flags.writeable = array.flags.writeable
        return made[id(array)]

    return walk(nest, clone)


class Trial:
    """A Context for one call. Once it `foresees`, it decides a bool by running the graph so far."""

    is_differentiating = is_in_surrogate = is_vectorized = False

    def __init__(self, mode, foresees):
        self.mode, self.foresees = mode, foresees
        self.builder = Builder(Graph("trial"))
        self.passed, self.tensors = {}, {}

    def exit(self, reason):
        return Exit(Snapshot(()), reason)

    def has_failed(self, reason):
        return self.mode.failed

    def specialise(self, number):
        known = None if self.mode.dynamic else self.passed.get(number)
        return None if known is None else np.asarray(known).item()

    def decided(self, condition):
        if isinstance(condition, Const):
            return bool(condition.value)
        if not self.foresees:
            return None
        with warnings.catch_warnings(action="ignore"):
            outcome = self.run([condition], cloned(list(self.passed.values())))
        return not isinstance(outcome, Exited) and bool(outcome[0])

    def run(self, results, inputs):
        self.builder.emit("return", *results)
        verify(self.builder.graph)
        outcome = evaluate(self.builder.graph, *inputs)
        self.builder.block.ops.pop()
        return outcome

    def input(self, type, argument):
        self.passed[value := self.builder.input(type)] = argument
        return value

    def lift(self, argument):
        if isinstance(argument, np.ndarray):
            exact = type_of_array(argument)
            shape = tuple(None if self.mode.dynamic and n != 1 else n for n in exact.shape)
            if id(argument) not in self.tensors:
                self.tensors[id(argument)] = self.input(replace(exact, shape=shape), argument)
            return Tensor(self, self.tensors[id(argument)])
        if self.mode.constant or not is_constant_number(argument):
            return argument
        if type(argument) is int and argument >= 2**64:
            return argument
        model = as_number(self, argument)
        value = self.input(Scalar(model.dtype), argument)
        if self.mode.either and value.type in (BOOL, INT, FLOAT):
            tag = self.input(BOOL, model.scalar_class is ScalarClass.NUMPY)
            return Number(self, value, ScalarClass.EITHER, tag)
        return Number(self, value, model.scalar_class)

    def lower(self, result):
        """The Python objects that a rule's result stands for, or None after an exit."""
        operands = [leaf for leaf in leaves(result) if isinstance(leaf, Number | Tensor)]
        tags = [x.tag for x in operands if isinstance(x, Number) and x.tag]
        wanted = [x.value for x in operands] + tags
        outcome = self.run(wanted, self.passed.values())
        if isinstance(outcome, Exited):
            return None
        known = dict(zip(wanted, outcome, strict=True))

        def read(operand):
            if isinstance(operand, Tensor):
                # The evaluator's views come from `as_strided`, whose base is no ndarray.
                wanted = replace(operand.value.array, mapped=True)
                assert array_matches(known[operand.value], wanted)
                return known[operand.value]
            if not isinstance(operand, Number):
                return operand
            is_numpy = (
                known[operand.tag] if operand.tag else operand.scalar_class is ScalarClass.NUMPY
            )
            assert known[operand.value].dtype == operand.dtype
            return known[operand.value] if is_numpy else known[operand.value].item()

        return (walk(result, read),)


def generated(function, arguments, mode, foresees=False):
    """A lambda is traced, and any other function goes by its rule."""
    trial = Trial(mode, foresees)
    args, kwargs = walk(arguments, trial.lift)
    try:
        if getattr(function, "__name__", None) == "<lambda>":
            return trial.lower(function(*args, **kwargs))
        return trial.lower(library.call(trial, library.look_up(function), args, kwargs))
    except Undecided:
        assert not foresees
        return generated(function, arguments, mode, foresees=True)
    except (Unsupported, WillRaise):
        return None


def assert_same(ours: Any, theirs: Any, ulps):
    assert type(ours) is type(theirs)
    if type(ours) in (tuple, list, dict, slice):
        for pair in zip(leaves(ours), leaves(theirs), strict=True):
            assert_same(*pair, ulps)
        return
    if not isinstance(ours, np.ndarray | np.generic | float | complex):
        assert ours == theirs
        return
    a, b = np.asarray(ours), np.asarray(theirs)
    assert (a.dtype, a.shape, a.flags.writeable) == (b.dtype, b.shape, b.flags.writeable)
    if ulps and a.dtype.kind in "fc":
        np.testing.assert_allclose(a, b, rtol=ulps * np.finfo(a.dtype).eps)
    else:
        assert repr(a.tolist()) == repr(b.tolist())
    if a.size:
        long = [axis for axis, size in enumerate(a.shape) if size > 1]
        assert [a.strides[axis] for axis in long] == [b.strides[axis] for axis in long]


def sharing(result, arguments):
    results, given = (
        [x for x in leaves(n) if isinstance(x, np.ndarray)] for n in (result, arguments)
    )
    return [(a is b, np.shares_memory(a, b)) for a in results for b in given]


def owning(result, arguments):
    """Which of the new arrays own their memory."""
    arrays = [
        x for x in leaves(result) if isinstance(x, np.ndarray) and x.size and x.flags.writeable
    ]
    return [x.flags.owndata for x in arrays if not any(x is given for given in leaves(arguments))]


def kinds(caught):
    return {str(warning.message).split(" encountered")[0] for warning in caught}


def agree(function, args, kwargs, mode, ulps):
    """Whether the rule ran to its end. If it did not, it must have changed nothing."""
    ours, theirs = cloned((args, kwargs)), cloned((args, kwargs))
    with warnings.catch_warnings(record=True, action="always") as our_warnings:
        outcome = generated(function, ours, mode)
    if outcome is None:
        assert_same(ours, (args, kwargs), 0)
        return False
    with warnings.catch_warnings(record=True, action="always") as their_warnings:
        expected = function(*theirs[0], **theirs[1])
    assert_same(outcome[0], expected, ulps)
    assert_same(ours, theirs, ulps)
    assert sharing(outcome[0], ours) == sharing(expected, theirs)
    assert all(map(operator.ge, owning(outcome[0], ours), owning(expected, theirs)))
    assert kinds(our_warnings) == kinds(their_warnings)
    return True


def in_every_mode(function, /, *args, ulps=0, modes=tuple(MODES), **kwargs):
    """Fail on any difference from the real call, and give the names of the modes in which the call
    was generated and ran to its end."""
    whole = set()
    for name in modes:
        try:
            if agree(function, args, kwargs, MODES[name], ulps):
                whole.add(name)
        except Exception as error:
            error.add_note(f"{name}: {function} of {args} {kwargs}")
            raise
    return whole


@pytest.fixture(scope="session")
def agrees():
    """As `in_every_mode`, for a call that some mode must generate."""

    def check(function, /, *args, **kwargs):
        whole = in_every_mode(function, *args, **kwargs)
        assert whole, f"{function} was not generated"
        return whole

    return check


@pytest.fixture(scope="session")
def declines():
    """For a call that every mode must leave to the real function, having changed nothing."""

    def check(function, /, *args, **kwargs):
        assert not in_every_mode(function, *args, **kwargs)

    return check


class Sample:
    """As `in_every_mode`, for many calls of which any may be declined, but not all."""

    def __init__(self):
        self.calls, self.generated = collections.Counter(), set()

    def __call__(self, function, /, *args, **kwargs):
        self.calls[function] += 1
        if whole := in_every_mode(function, *args, **kwargs):
            self.generated.add(function)
        return whole

    def finish(self):
        """A test that draws its function from many has a companion that tries each of them."""
        calls, generated = self.calls, self.generated
        self.calls, self.generated = collections.Counter(), set()
        assert generated or not calls, "no call was generated"
        assert {function for function in calls if calls[function] >= FAIR_TRIAL} <= generated


@pytest.fixture(scope="session")
def may_decline():
    return Sample()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    sample = getattr(item, "funcargs", {}).get("may_decline")
    try:
        return (yield)
    finally:
        if sample:
            sample.finish()


@pytest.fixture(scope="session")
def emitted():
    """`emitted(body, *args)` gives what a body makes of operands, and the names of its ops."""

    def trace(body, *args, mode="inputs"):
        trial = Trial(MODES[mode], foresees=False)
        return body(*walk(args, trial.lift)), [op.name for op in trial.builder.block.ops]

    return trace
