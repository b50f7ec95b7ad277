"""The builtins that ask about an object's class, wrap functions, or reach for the frame."""

from __future__ import annotations

import functools
import random
import sys
import time
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function, call_python
from pijit.capture.collector import classes_in, exact_class, tells_its_class
from pijit.capture.guards.class_lookup import class_lookup
from pijit.capture.guards.variable_reads import class_member, guard_bases, load_cell
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import NONE, Compound, Constant, ObjectNode, ValueNode, number_node
from pijit.capture.values.unions import narrow
from pijit.deopt.kinds import PARTIAL, SLICE, SUPER
from pijit.errors import Reason
from pijit.ir.types import FLOAT
from pijit.library.protocol import Unsupported
from pijit.profiling.patterns import Pattern
from pijit.runtime.conditions import mode_set_by

FRAME_READERS = (locals, globals, vars, dir, eval, exec, breakpoint, sys._getframe)
_MAKERS = [(name, vars(random.Random)[name]) for name in ("__init__", "seed")]


@intrinsic(isinstance)
def is_registered(t: Tracer, node: ValueNode, classes: ValueNode, /) -> ValueNode:
    """What the facts leave open: whether the class has since been given an abstract base."""
    wanted, cls = classes_in(classes.info.value), exact_class(t, node)
    if not tells_its_class(t, cls):
        raise Unsupported
    answer = call_function(t, issubclass, Constant(cls), Constant(wanted), trust=Trust.PURE)
    if not t.has_failed(Reason.TYPE):
        t.check(is_object(t, answer.value, False), Reason.TYPE)
        return Constant(False)
    return number_node(is_object(t, answer.value, True))


@intrinsic(slice)
def _slice(t: Tracer, first: ValueNode, second: Any = None, step: ValueNode = NONE, /) -> Result:
    return Compound(SLICE, (NONE, first, step) if second is None else (first, second, step))


@intrinsic(functools.partial)
def _partial(t: Tracer, function: ValueNode, /, *args: ValueNode, **named: ValueNode) -> Result:
    cls = t.state.class_of(function) or object
    if class_lookup(cls, "__call__") is UNKNOWN or cls is functools.partial:
        raise Unsupported
    return Compound(PARTIAL, (function, *args, *named.values()), tuple(named))


@intrinsic(super)
def make_super(t: Tracer, *args: ValueNode) -> Result:
    if not args:
        frame = t.frame
        first = frame.decoded.parameters[0] if frame.code.co_argcount else None
        if first not in frame.locals or "__class__" not in frame.locals:
            raise Deoptimise(Reason.RAISE)
        owner = frame.locals[first]
        owner = load_cell(t, owner, first) if first in frame.code.co_cellvars else owner
        owner = narrow(t, owner, may_be_none=False)
        args = (load_cell(t, frame.locals["__class__"], "__class__"), owner)
    start, cls = args[0].info.value, t.state.class_of(args[-1])
    if len(args) != 2 or cls is None or not any(base is start for base in cls.__mro__):
        return call_function(t, super, *args)
    guard_bases(t, cls)
    return Compound(SUPER, args)


@intrinsic(object.__init__)
def _initialise_nothing(t: Tracer, owner: ValueNode, /) -> Result:
    return NONE


@intrinsic(np.errstate)
def _errstate(t: Tracer, **modes: ValueNode) -> Result:
    if not all(is_plain(t, mode) for mode in modes.values()):
        raise Unsupported
    t.expect_error_mode(mode_set_by({kind: mode.info.value for kind, mode in modes.items()}))
    made = call_python(t, Constant(np.errstate), (), modes, Trust.PURE)
    return ObjectNode(made.value, np.errstate)


def _switch_errstate(method: Any, t: Tracer, state: ValueNode, /, *args: ValueNode) -> Result:
    call_function(t, method, state, *args, trust=Trust.SETS_ERRSTATE)
    return NONE


def _read_float(function: Any, t: Tracer, /) -> Result:
    """A clock: outside the library, but known to run no Python."""
    if t.fullgraph:
        raise Unsupported
    return call_python(t, Constant(function), (), None, Trust.WRITES, Pattern(float, FLOAT))


@intrinsic(random.Random)
def _new_stream(t: Tracer, seed: ValueNode = NONE, /) -> Result:
    if not is_plain(t, seed) or any(class_member(t, random.Random, n) is not f for n, f in _MAKERS):
        raise Unsupported
    return call_function(t, random.Random, seed, trust=Trust.WRITES, cls=random.Random)


@intrinsic(random.Random.seed, on=[random.Random])
def _seed(t: Tracer, stream: ValueNode, /, a: ValueNode = NONE) -> Result:
    if not is_plain(t, a):
        raise Unsupported
    call_function(t, dict(_MAKERS)["seed"], stream, a, trust=Trust.WRITES)
    t.mark_written("gauss_next")
    return NONE


def _looks_at_frame(name: str, t: Tracer, /, *args: ValueNode, **named: ValueNode) -> Result:
    raise Deoptimise(Reason.FRAME, f"a call to {name}")


for _reader in (time.time, time.perf_counter, time.monotonic, time.process_time):
    intrinsic(_reader)(functools.partial(_read_float, _reader))
for _method in (np.errstate.__enter__, np.errstate.__exit__):
    intrinsic(_method, on=[np.errstate])(functools.partial(_switch_errstate, _method))
for _function in FRAME_READERS:
    intrinsic(_function)(functools.partial(_looks_at_frame, _function.__name__))
