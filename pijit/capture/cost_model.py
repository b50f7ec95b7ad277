"""The cost model: guesses what compiling an instruction saves, so that no compile is wasted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pijit.bytecode.instructions import Opcode
from pijit.capture.tracer import Fact, Tracer
from pijit.capture.values.nodes import Compound, Constant, ObjectNode, ValueNode
from pijit.deopt.kinds import COLUMN, ENCODED, GRID, LINE, PART, ROW, SERIES
from pijit.errors import Reason
from pijit.ir.graph import Graph, Op
from pijit.ir.ops import OPS
from pijit.ir.types import Array, Dict, List
from pijit.profiling import questions
from pijit.profiling.work import COPIES

# Nanoseconds that CPython and NumPy take, and that native code takes instead.
_INSTRUCTION, _OPERATION, _ON_NUMPY_SCALARS, _ON_ARRAYS = 3, 20, 70, 400
_ATTRIBUTE, _INLINED_CALL = 8, 60
_WRAPPERS = {PART: 70, ENCODED: 70, ROW: 600, COLUMN: 10_000, SERIES: 20_000, GRID: 20_000}
_WRAPPERS |= {LINE: 20_000}
_PER_ELEMENT, _UNKNOWN_SIZE = 0.2, 20_000
# With no loop, a saving smaller than this for each opaque call would never be noticed.
_LOST_BESIDE_OPAQUE_CALL = 1500
# What native code cannot shorten: a call of Python, one of a library, and one of a builtin.
_IN_PYTHON, _IN_LIBRARY, _IN_BUILTIN = 300, 1000, 50
# What each fake frame adds to an opaque call. The guards that run again after it take as long.
_FAKE_FRAME = 120
# What may run more often than this in one call is taken to be in a loop.
_SELDOM = 20
# A copy of a native container, for a pure call.
_COPY = 200
_GUARD_STEP = 3
_OF_A_COLD_PATH = 0.02
_CALLS, _PROBED = ("call", "call_pure"), (Opcode.CALL, Opcode.CALL_STAR, Opcode.APPLY)
# With no count, enough that a loop which gains outweighs any opaque calls around it.
_ITERATIONS = 1000
_OPERATIONS = (Opcode.APPLY, Opcode.CALL, Opcode.STORE_ITEM, Opcode.FOR_ITER, Opcode.UNPACK)


def _saving(fact: Fact) -> float:
    """A wrapper that stays virtual also saves what its library takes to make it."""
    is_made = fact.opcode in _OPERATIONS or fact.opcode is Opcode.LOAD_ATTRIBUTE
    spared = _WRAPPERS.get(fact.contents.kind, 0) if isinstance(fact.contents, Compound) else 0
    if fact.opcode is Opcode.CALL and not any(op.name == "call" for op in fact.ops):
        callees = (node.value for node in fact.inputs[:2] if type(node) is Constant)
        spared += sum(COPIES.get(id(callee), 0) for callee in callees)
    return _saving_of(fact.opcode, fact.inputs, fact.ops) + (spared if is_made else 0)


def _site_of(op: Op) -> Any:
    return op.attrs.get("site") if op.name == "call" else None


def _calls_unit(op: Op) -> bool:
    """A call of another unit makes no frames, and takes no longer than CPython's would."""
    return bool((site := _site_of(op)) and site.calls_unit)


def _native_time(op: Op) -> float:
    if op.name == "box" and op.attrs.get("copy") and isinstance(op.operands[0].type, List | Dict):
        return _COPY
    site = _site_of(op)
    if site and (site.calls_unit or site.only_reports):
        return 0  # a report is seldom reached, or else takes far longer than the way to it
    return OPS[op.name].nanoseconds + (_FAKE_FRAME * (len(site.links) + 1) if site else 0)


def _saving_of(opcode: Opcode, operands: Sequence[ValueNode], ops: Sequence[Op]) -> float:
    cost = sum(map(_native_time, ops)) if ops else 0
    if opcode in (Opcode.LOAD_ATTRIBUTE, Opcode.STORE_ATTRIBUTE):
        return _ATTRIBUTE - cost
    if opcode not in _OPERATIONS or any(op.name in _CALLS for op in ops):
        return _INSTRUCTION - cost
    elements = [_elements(v.type) for op in ops for v in op.results if isinstance(v.type, Array)]
    if elements or any(op.name in ("reduce", "assign", "matmul") for op in ops):
        return _ON_ARRAYS + _PER_ELEMENT * max(elements, default=0) - cost
    if opcode is Opcode.CALL and not any(op.results for op in ops):
        return _INLINED_CALL - cost
    is_numpys = any(node.info.dtype is not None for node in operands)
    return (_ON_NUMPY_SCALARS if is_numpys else _OPERATION) - cost


def _promise_of(opcode: Opcode, operands: Sequence[ValueNode]) -> float:
    is_unknown = any(isinstance(node, ObjectNode) and node.cls is None for node in operands)
    is_operator = opcode in (Opcode.APPLY, Opcode.STORE_ITEM, Opcode.BRANCH, Opcode.UNPACK)
    return _ON_ARRAYS if is_unknown and is_operator else 0


def iterations(t: Tracer) -> int:
    """How many times its surroundings the body of the loop at this header is taken to run."""
    counted = t.inputs.ask(questions.iterations_of, (t.frame.decoded.name, t.frame.index))
    return _ITERATIONS if counted is None else counted


def weight_of(t: Tracer, ops: Sequence[Op]) -> float:
    """How often the instruction that has emitted these is taken to run. A call on a path that
    CPython never took, such as one that reports an error, is not held against the graph."""
    if not (ops and any(op.name in _CALLS for op in ops)):
        return t.state.weight
    frames = (frame for frame in t.state.frames if not frame.in_prelude)
    sites = [(f.decoded.name, f.index) for f in frames if f.instruction.opcode in _PROBED]
    is_cold = any(t.inputs.ask(questions.was_passed_over, *site) for site in sites)
    return t.state.weight * (_OF_A_COLD_PATH if is_cold else 1)


class Costs(NamedTuple):
    """The nanoseconds of one call: in CPython, and saved by native code. `outside_loops` has the
    same two for the part that runs seldom."""

    plain: float
    saving: float
    outside_loops: tuple[float, float]


def costs(facts: Sequence[Fact], graph: Graph, guard_steps: int) -> Costs:
    """The guards run on entry, and most of them again after each opaque call."""
    plain, saved, checks = [0.0, 0.0], [0.0, 0.0], 1.0
    for fact in facts:
        saving, is_seldom = _saving(fact), fact.weight <= _SELDOM
        native = sum([_native_time(op) + _kept_by(op) for op in fact.ops]) if fact.ops else 0
        saved[is_seldom] += fact.weight * saving
        plain[is_seldom] += fact.weight * (saving + native)
        if is_seldom and fact.ops and any("site" in op.attrs for op in fact.ops):
            checks += fact.weight
    outside = plain[True], saved[True] - _GUARD_STEP * guard_steps * checks
    return Costs(sum(plain), sum(saved) - _lost_beside_calls(facts, graph), outside)


def _leaves_for_python(op: Op) -> bool:
    is_opaque = op.name == "call" and op.exit is not None and op.exit.reason is Reason.OPAQUE
    return is_opaque and not _calls_unit(op)


def _lost_beside_calls(facts: Sequence[Fact], graph: Graph) -> float:
    if any(op.name == "poll" for op in graph.ops()):
        return 0
    calls = sum(fact.weight for fact in facts for op in fact.ops if _leaves_for_python(op))
    return _LOST_BESIDE_OPAQUE_CALL * calls


def promise(facts: Sequence[Fact]) -> float:
    """What more may be saved once the types of the observed objects are known."""
    return sum(fact.weight * _promise_of(fact.opcode, fact.inputs) for fact in facts)


def _kept_by(op: Op) -> float:
    if op.name == "call":
        return 0 if _calls_unit(op) else _IN_PYTHON
    if op.name == "call_pure":
        return _IN_LIBRARY if op.attrs.get("framed") else _IN_BUILTIN
    return 0


def _elements(array: Array) -> float:
    return math.prod((_UNKNOWN_SIZE if size is None else size for size in array.shape), start=1.0)
