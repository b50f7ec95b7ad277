"""Finds the calls whose callees may read their callers' variables, as formulas and queries do.

`deopt/frame_locals.py` shows such a callee the variables in the call's snapshot. A snapshot holds
only those that are still needed. So before a call of code that is not known to leave frames alone,
every variable counts as needed.
"""

from __future__ import annotations

import functools
import io
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Opcode
from pijit.capture.state import State
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.nodes import Constant, ObjectNode, ValueNode, parts_of, reachable
from pijit.capture.values.type_hints import seen_here
from pijit.deopt.fake_frames import Chain, code_with_locals
from pijit.deopt.frame_locals import Locals, OpaqueSite
from pijit.deopt.kinds import FUNCTION, GENERATOR, INSTANCE
from pijit.errors import OpaqueCall, Reason

# These read no caller's variables. What they call back is judged by itself, as an argument.
_INCURIOUS_PACKAGES = frozenset(
    """builtins _operator _io _collections collections _heapq _bisect _random random math cmath time
    datetime logging warnings _warnings os posix pathlib re json string numpy scipy pijit
    matplotlib mpl_toolkits tqdm""".split()  # noqa: SIM905
)
_CURIOUS = (np.bmat, np.r_, np.c_, eval, exec, breakpoint)
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, type, types.ModuleType)


def _is_incurious_class(cls: type) -> bool:
    """An iterator, a proxy or a callable of unknown content may run any code."""
    if issubclass(cls, BaseException | io.IOBase):
        return True
    is_wrapper = any(hasattr(cls, name) for name in ("__next__", "__await__"))
    is_wrapper |= issubclass(cls, (*_CODE, np.vectorize))
    return not is_wrapper and str(cls.__module__).partition(".")[0] in _INCURIOUS_PACKAGES


def is_incurious(value: Any) -> bool:
    """Whether no use of the object is expected to read a caller's variables."""
    cls = type(value)
    if any(value is curious for curious in _CURIOUS):
        return False
    if cls is types.MethodType:
        return is_incurious(value.__func__) and is_incurious(value.__self__)
    if not issubclass(cls, _CODE):
        return _is_incurious_class(cls)
    if issubclass(cls, type) and issubclass(value, BaseException):
        return True
    home = vars(value).get("__name__") if cls is types.ModuleType else value.__module__
    return str(home or "builtins").partition(".")[0] in _INCURIOUS_PACKAGES


def _is_incurious_node(node: ValueNode) -> bool:
    """The node itself, whatever its parts."""
    if isinstance(node, Constant):
        return is_incurious(node.value)
    if isinstance(node, ObjectNode):
        cls = node.cls
        return cls is types.BuiltinFunctionType or (cls is not None and _is_incurious_class(cls))
    return parts_of(node, INSTANCE, FUNCTION, GENERATOR) is None


def _holds_reader(state: State, nodes: Iterable[ValueNode]) -> bool:
    return not all(map(_is_incurious_node, reachable(nodes, state.heap)))


def _only_reports(callee: ValueNode) -> bool:
    function = callee.value if isinstance(callee, Constant) else None
    is_python = type(function) is types.FunctionType
    return function is print or (is_python and function.__module__ == "logging")


def expect_reader(t: Tracer, operands: Sequence[ValueNode]) -> bool:
    """Note an opaque call of these operands. True if it may read the frames of its callers."""
    is_curious = _holds_reader(t.state, operands)
    if t.is_differentiating:
        return is_curious
    t.retention.calls_opaque |= is_curious or not _only_reports(operands[0])
    if is_curious:
        if any(frame.calls for frame in t.state.frames):
            if not t.fullgraph and (seen_here(t) or t.has_failed(Reason.FRAME)):
                raise t.recursions[-1].give_up()
            why = "a call from a recursion, whose waiting frames it may read"
            raise Deoptimise(Reason.FRAME, why)
        t.retention.expect_inspection(t.state.frames)
    return is_curious


@functools.lru_cache(maxsize=256)
def _uncaptured_globals(decoded: Decoded) -> tuple[tuple[int, str], ...]:
    """The globals that are loaded in a handler, or on the way to a `raise`."""
    steps, block_of = decoded.instructions, flow(decoded).block_of
    raising = {block_of.get(n) for n, step in enumerate(steps) if step.opcode is Opcode.RAISE}
    loads = ((n, step.arg) for n, step in enumerate(steps) if step.opcode is Opcode.LOAD_GLOBAL)
    return tuple((n, name) for n, name in loads if n not in block_of or block_of[n] in raising)


@functools.lru_cache(maxsize=256)
def _handlers_loads(decoded: Decoded) -> tuple[tuple[int, str | None], ...]:
    """The variables that are loaded in a handler, if one makes calls. None stands for what may be
    any code: an import, or a variable that is called."""
    steps, block_of = decoded.instructions, flow(decoded).block_of
    unseen = [(n, step) for n, step in enumerate(steps) if n not in block_of]
    if not any(step.opcode in (Opcode.CALL, Opcode.CALL_STAR) for _, step in unseen):
        return ()
    found: list[tuple[int, str | None]] = []
    for n, step in unseen:
        if step.opcode in (Opcode.LOAD_LOCAL, Opcode.LOAD_CELL):
            is_called = any(near.opcode is Opcode.PUSH_NULL for near in steps[n - 1 : n + 2])
            found.append((n, None if is_called else step.arg))
        elif step.opcode is Opcode.IMPORT:
            found.append((n, None))
    return tuple(found)


def _may_hold_a_reader(state: State, name: str | None) -> bool:
    """For a variable of a frame that is starting. A cell from outside is not looked into."""
    if name is None or name in state.frame.code.co_freevars:
        return True
    node = state.frame.locals.get(name) if name in state.frame.live() else None
    return node is not None and _holds_reader(state, [node])


def expect_readers_in_handlers(t: Tracer, state: State) -> None:
    """Only CPython runs a handler, so what one calls is judged by the variables that it names."""
    frame = state.frame
    if frame.in_prelude or state.is_differentiating:
        return
    loads = _uncaptured_globals(frame.decoded)
    curious = [n for n, name in loads if not is_incurious(frame.globals.get(name))]
    variables = _handlers_loads(frame.decoded)
    curious += [n for n, name in variables if _may_hold_a_reader(state, name)]
    if curious:
        t.retention.inspect_at(frame.decoded, curious)
        t.retention.expect_inspection(state.frames[:-1])


def chain_of(state: State) -> Chain:
    frames = (frame for frame in state.frames if not frame.in_prelude)
    return tuple((frame.code, frame.globals, frame.instruction.line) for frame in frames)


def site_of(t: Tracer, detail: str, callee: ValueNode) -> OpaqueSite:
    links = tuple((code_with_locals(code, line), table) for code, table, line in chain_of(t.state))
    on_read = functools.partial(t.profile.note_frame_reader, OpaqueCall(t.where(), detail))
    calls_unit = t.fuel.is_other_part(t.inputs.example_of(callee))
    return OpaqueSite(links, Locals, on_read, calls_unit, _only_reports(callee))
